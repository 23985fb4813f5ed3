"""Pupils over time: what needs a rating, one pupil's grids, and a series with all its pupils."""

from collections import defaultdict
from collections.abc import Sequence

from fastapi import APIRouter, HTTPException
from starlette.responses import Response

from fractal_librarian.evals import lesson_selection
from fractal_librarian.evals.forge import attempts, series_findings
from fractal_librarian.evals.forge.attempt_index import IndexedAttempt, select, unrated
from fractal_librarian.evals.review import claims
from fractal_librarian.service.console.mentor.paging import PageNumber, page_of
from fractal_librarian.service.console.sessions import LoggedIn

router = APIRouter()

_ATTEMPTS_PER_GRID_PAGE = 10
_UNRATED_PER_PAGE = 25
_NAMES_SHOWN = 12
_PUPILS_PER_PAGE = 4
_ATTEMPTS_PLOTTED = 24
_LESSONS_COMPARED = 5


@router.get("/pupils")
def pupils(
    visit: LoggedIn, pupil: str | None = None, series: str | None = None, page: PageNumber = 1
) -> Response:
    """Show a pupil's latest attempts. By default, the latest pupil; "" is the unnamed one."""
    with visit.journal.reading() as reader:
        known = visit.attempts.current(reader)
        names = _latest_pupils(known)
        if pupil is None:
            pupil = next(iter(names), "")
        own = select(known, pupil=pupil, series=series)
        if known and not own:
            raise HTTPException(404, "No lease names this pupil in this series.")
        shown = page_of(visit, own[::-1], page, _ATTEMPTS_PER_GRID_PAGE)
        return visit.render(
            "mentor/pupils.html",
            names=sorted({pupil, *names[:_NAMES_SHOWN]}),
            pupil=pupil,
            page=shown,
            grids=attempts.grids_of(reader, visit.viewer, own, shown.items[::-1]),
            to_rate=len(unrated(known, visit.viewer)),
        )


@router.get("/unrated")
def need_rating(visit: LoggedIn, page: PageNumber = 1) -> Response:
    with visit.journal.reading() as reader:
        waiting = unrated(visit.attempts.current(reader), visit.viewer)
        shown = page_of(visit, waiting[::-1], page, _UNRATED_PER_PAGE)
        found = attempts.read(reader, visit.viewer, shown.items)
    return visit.render("mentor/unrated.html", page=shown, attempts=found, to_rate=shown.total)


@router.get("/series")
def all_series(visit: LoggedIn, page: PageNumber = 1) -> Response:
    with visit.journal.reading() as reader:
        known = visit.attempts.current(reader)
    groups = defaultdict(list)
    for each in reversed(known):
        groups[each.series].append(each)
    shown = page_of(visit, list(groups.values()), page, _UNRATED_PER_PAGE)
    return visit.render(
        "mentor/all_series.html",
        page=shown,
        rows=[(group[0], len(group), _latest_pupils(group[::-1])) for group in shown.items],
        to_rate=len(unrated(known, visit.viewer)),
    )


@router.get("/series/compare")
def one_series(
    visit: LoggedIn, series: str, page: PageNumber = 1, plot: PageNumber = 1
) -> Response:
    """Show the series' pupils side by side, and the findings of its latest attempts."""
    with visit.journal.reading() as reader:
        everything = visit.attempts.current(reader)
        if not (known := select(everything, series=series)):
            raise HTTPException(404, "No lease names this series.")
        names = page_of(visit, _latest_pupils(known), page, _PUPILS_PER_PAGE)
        latest = [select(known, pupil=name)[-1] for name in names.items]
        grids = attempts.grids_of(reader, visit.viewer, known, latest)
        rated = {name for grid in grids for trend in grid.trends for name in trend.missions[-1:]}
        compared = attempts.read(reader, visit.viewer, [a for a in known if a.mission in rated])
        window = page_of(visit, known[::-1], plot, _ATTEMPTS_PLOTTED, "plot")
        plotted = window.items[::-1]
        end = next((a.seq for a in known if a.seq > plotted[-1].seq), reader.head()[0] + 1)
        taught = claims.current_lessons(reader, series, brief=True)
        marked = [lesson for lesson in taught if plotted[0].seq < lesson.seq < end]
        coming = lesson_selection.next_lessons(reader, latest, taught)
        return visit.render(
            "mentor/series.html",
            series=series,
            window=window,
            page=names,
            grids=grids,
            rated={attempt.mission: attempt for attempt in compared},
            coming={pupil: one for one in taught for pupil in coming.get(one.id, ())},
            findings=series_findings.count(reader, plotted, marked),
            lessons_compared=_LESSONS_COMPARED,
            to_rate=len(unrated(everything, visit.viewer)),
        )


def _latest_pupils(known: Sequence[IndexedAttempt]) -> list[str]:
    return list(dict.fromkeys([each.pupil or "" for each in reversed(known)]))
