"""Group companion files, such as a RAW, its JPEG and their sidecars, and share their dates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.names import date_in_name
from fractal_librarian.archive.records import DateClass, Observation
from fractal_librarian.base.text import valid_text

RANKS: dict[str | None, int] = {source: rank for rank, source in enumerate(DateSource)}
RANKS[None] = len(DateSource)
_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class PlannedFile:
    """`subject` is the path that a sidecar describes.

    `date_file` is the file that gave the date.
    """

    seen: Observation
    subject: str | None = None
    date_file: str | None = None

    @property
    def sidecar(self) -> bool:
        return self.subject is not None

    @property
    def reliable(self) -> bool:
        return self.seen.class_ is DateClass.RELIABLE

    @property
    def rank(self) -> int:
        """Whatever its tag, a sidecar's date ranks after a photo's own."""
        return RANKS[
            DateSource.SIDECAR if self.sidecar and self.reliable else self.seen.date_source
        ]


@dataclass(frozen=True, slots=True)
class CompanionGroup:
    """Files that stay together. `leader` determines their folder and their order in the plan."""

    leader: PlannedFile
    files: Sequence[PlannedFile]


def dated_by_name(seen: Observation, began: str) -> Observation:
    """Prefer a date in the name to the file's time, and note a conflict with a capture date.

    A date is in the future if it is after both the run's start and the file's time. The current
    time is not used.
    """
    when = date_in_name(seen.path.rpartition("/")[2])
    if when is None or seen.class_ is DateClass.UNSUPPORTED:
        return seen
    if (when - _DAY).isoformat() > max(began, seen.mtime or ""):
        return _with_note(seen, f"The name says {when.date()}, which is in the future")
    if RANKS[seen.date_source] > RANKS[DateSource.FILENAME]:
        taken = when.isoformat()
        return structs.replace(seen, taken=taken, date_source=DateSource.FILENAME, date_tag="name")
    if seen.class_ is DateClass.RELIABLE and abs(_taken_at(seen).date() - when.date()) > _DAY:
        return _with_note(seen, f"The name says {when.date()}, over a day from {seen.date_tag}")
    return seen


def groups(family: Sequence[PlannedFile]) -> list[CompanionGroup]:
    """Split the files of one folder and stem into groups. Their order does not matter."""
    if len(family) == 1:
        return [CompanionGroup(family[0], family)]
    files = sorted(family, key=lambda file: (file.sidecar, *_priority(file)))
    units: list[list[PlannedFile]] = []
    for file in files:
        named = sorted(
            (unit for unit in units if _describes(file, unit[0])),
            key=lambda unit: unit[0].seen.path != file.subject,
        )
        _join([file], named, units)
    merged: list[list[PlannedFile]] = []
    for unit in sorted(units, key=lambda unit: (unit[0].sidecar, *_priority(_leader(unit)))):
        # A file that is not readable media keeps its sidecars, but has no other companions.
        if unit[0].sidecar:
            hosts = merged
        else:
            hosts = [each for each in merged if _readable(each[0]) and _readable(unit[0])]
        _join(unit, hosts, merged)
    return [_share_date([_with_conflict_notes(f, each, files) for f in each]) for each in merged]


def _join(
    unit: list[PlannedFile], hosts: list[list[PlannedFile]], everyone: list[list[PlannedFile]]
) -> None:
    for host in hosts:
        if not any(_disagree(a, b) or _clash(a, b) for a in unit for b in host):
            host.extend(unit)
            return
    everyone.append(unit)


def _share_date(files: list[PlannedFile]) -> CompanionGroup:
    leader = _leader(files)
    return CompanionGroup(leader, [_inherit_date(file, leader) for file in files])


def _leader(files: Sequence[PlannedFile]) -> PlannedFile:
    """Return the file with the best date.

    A sidecar's unreliable date does not apply to the photo.
    """
    if not files[0].sidecar and not _readable(files[0]):
        return files[0]
    return min(files, key=lambda file: (file.sidecar and not file.reliable, *_priority(file)))


def _inherit_date(file: PlannedFile, leader: PlannedFile) -> PlannedFile:
    if file is leader or file.reliable or not _readable(leader):
        return file
    if not (leader.reliable or file.sidecar):
        return file
    seen = structs.replace(
        file.seen,
        class_=leader.seen.class_,
        taken=leader.seen.taken,
        date_source=DateSource.SIDECAR if leader.reliable else leader.seen.date_source,
        date_tag=leader.seen.date_tag,
    )
    return PlannedFile(seen, file.subject, leader.seen.path)


def _with_conflict_notes(
    file: PlannedFile, group: Sequence[PlannedFile], family: Sequence[PlannedFile]
) -> PlannedFile:
    seen = file.seen
    for other in family:
        if _disagree(file, other) and other not in group:
            name = valid_text(other.seen.path.rpartition("/")[2])
            seen = _with_note(seen, f"{name} says {other.seen.taken}, over a day away: kept apart")
    return file if seen is file.seen else replace(file, seen=seen)


def _describes(sidecar: PlannedFile, file: PlannedFile) -> bool:
    subject = sidecar.subject
    return subject is not None and folded(subject) == folded(file.seen.path)


def _disagree(a: PlannedFile, b: PlannedFile) -> bool:
    return a.reliable and b.reliable and abs(_taken_at(a.seen) - _taken_at(b.seen)) > _DAY


def _clash(a: PlannedFile, b: PlannedFile) -> bool:
    """Whether the names differ only as `x.JPG` and `x.jpg` do, so cannot share a folder."""
    return folded(names.default_name(a.seen.path)) == folded(names.default_name(b.seen.path))


def _readable(file: PlannedFile) -> bool:
    return file.seen.class_ is not DateClass.UNSUPPORTED


def _priority(file: PlannedFile) -> tuple[int, str, str]:
    return file.rank, (file.seen.taken or "")[:19], file.seen.path


def _taken_at(seen: Observation) -> datetime:
    try:
        return datetime.fromisoformat((seen.taken or "")[:19]).replace(tzinfo=None)
    except ValueError:  # The log is not trusted.
        return datetime.min


def _with_note(seen: Observation, note: str) -> Observation:
    return structs.replace(seen, conflicts=(*seen.conflicts, note))
