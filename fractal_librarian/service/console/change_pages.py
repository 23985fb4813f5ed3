"""The operator's pages about files: what a mission changed, undo, and an archive's report."""

import hashlib
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from starlette.responses import HTMLResponse, Response

from fractal_librarian.archive.errors import ArchiveError
from fractal_librarian.archive.report.page import write_report
from fractal_librarian.archive.supervisor import Unrestricted
from fractal_librarian.base.errors import InputError
from fractal_librarian.service.console.rendering import HEADERS, mission_url
from fractal_librarian.service.console.sessions import OperatorOnly, require_operator
from fractal_librarian.service.missions import reports, timeline_index
from fractal_librarian.service.missions.outcome import outcome_of
from fractal_librarian.workspace.changes import git_folder, list_changes
from fractal_librarian.workspace.undo import UndoReport, undo

router = APIRouter(prefix="/missions/{mission}", dependencies=[Depends(require_operator)])

CHANGES_PER_PAGE = 100
_CALLS_PER_CHANGE = 3
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"

Paths = Annotated[tuple[str, ...], Query()]


@router.get("/changes")
def changes(
    visit: OperatorOnly, mission: str, path: Paths = (), page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    found = reports.look_up(visit.journal, mission)
    every = list_changes(visit.broker.snapshots, visit.journal, found, path)
    ordered = sorted(every.changes, key=lambda change: bool(git_folder(change.path)))
    shown = ordered[(page - 1) * CHANGES_PER_PAGE : page * CHANGES_PER_PAGE]
    receipts = {receipt for change in shown for receipt in change.receipts[-_CALLS_PER_CHANGE:]}
    return visit.render(
        "changes.html",
        about=reports.summary(found),
        workspaces=found.lease.workspaces,
        every=every,
        shown=shown,
        calls=timeline_index.rows_of(visit.journal, mission, receipts, visit.viewer),
        paths=path,
        page=page,
        more=page * CHANGES_PER_PAGE < len(ordered),
    )


@router.get("/undo")
def preview_undo(visit: OperatorOnly, mission: str, path: Paths = (), to: str = "") -> Response:
    """Show what an undo would do or, right after one, what it did."""
    found = reports.look_up(visit.journal, mission)
    report = visit.outcome and visit.outcome.result
    if not (isinstance(report, UndoReport) and report.mission == mission):
        snapshots = visit.broker.snapshots
        report = undo(snapshots, visit.journal, found, to=to or None, paths=path, preview=True)
    return visit.render(
        "undo.html",
        about=reports.summary(found),
        workspaces=found.lease.workspaces,
        report=report,
        previewed=_digest(report),
    )


@router.post("/undo")
def undo_changes(visit: OperatorOnly, mission: str, path: Paths = (), to: str = "") -> Response:
    found = reports.look_up(visit.journal, mission)

    def run(*, preview: bool) -> UndoReport:
        snapshots = visit.broker.snapshots
        return undo(snapshots, visit.journal, found, to=to or None, paths=path, preview=preview)

    if _digest(run(preview=True)) != visit.field("previewed"):
        raise InputError(
            "Nothing was undone: the list has changed since you saw it. Read it again."
        )
    return visit.redirect(f"{mission_url(mission)}/undo", result=run(preview=False))


@router.get("/report")
def archive_report(visit: OperatorOnly, mission: str, archive: str) -> Response:
    """Write a new report, because the one in the archive may be old or edited."""
    found = reports.look_up(visit.journal, mission)
    with visit.journal.reading() as reader:
        checks = outcome_of(reader, found, visit.missions.tally(mission)).checks
    if archive not in {check.archive for check in checks}:
        raise reports.NotFoundError(f"{mission} has not checked an archive there.")
    with tempfile.TemporaryDirectory() as folder:
        try:
            page = write_report(Path(archive), Unrestricted(), Path(folder, "report.html"))
        except ArchiveError as error:
            raise InputError(str(error)) from error
        return HTMLResponse(
            page.read_bytes(), 200, HEADERS | {"Content-Security-Policy": _REPORT_POLICY}
        )


def _digest(report: UndoReport) -> str:
    listed = [(change.action, change.path, change.moved_from) for change in report.changes]
    return hashlib.sha256(ascii(listed).encode()).hexdigest()
