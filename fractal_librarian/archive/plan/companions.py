"""Group companion files, such as a RAW, its JPEG and their sidecars, and share their dates.

The files of one stem are a family. Each sidecar first joins the photo that it describes, and these
units then merge unless their dates, devices or formats show that they are unrelated.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fractal_librarian.archive.folders import folded
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.media.dates import WEAK_TAGS
from fractal_librarian.archive.media.sidecars import ICLOUD_TAG, TAKEOUT
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.path_dates import DAY, taken_at, with_note
from fractal_librarian.archive.records import DateClass, Observation
from fractal_librarian.base.text import valid_text

RANKS: dict[str | None, int] = {source: rank for rank, source in enumerate(DateSource)}
RANKS[None] = len(DateSource)
# No camera writes these beside a photo, so the same name alone does not make one a companion.
_STAND_ALONE = frozenset(("PNG", "GIF", "BMP", "WEBP", "AVI", "MKV", "WEBM", "WMV", "MPEG", "M2TS"))


class PlannedFile(Struct, frozen=True):
    """`subject` is the path that a sidecar describes, without the part of an export.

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


class CompanionGroup(Struct, frozen=True):
    """Files that stay together. `leader` determines their folder and their order in the plan."""

    leader: PlannedFile
    files: Sequence[PlannedFile]


class ListedDates:
    """The dates that a folder's lists, such as iCloud's `Photo Details.csv`, give to its files."""

    def __init__(self, lists: Iterable[Observation]) -> None:
        self._rows = defaultdict[bytes, list[tuple[str, str]]](list)
        for each in lists:
            for name, taken in each.hints.listed:
                self._rows[folded(name)].append((taken, each.path))

    def apply(self, file: PlannedFile) -> PlannedFile:
        """Date a file that has no capture date, or only a weak one that the list contradicts."""
        seen = file.seen
        rows = self._rows and self._rows.get(folded(seen.path.rpartition("/")[2]))
        if not rows or not _readable(file) or (file.reliable and seen.date_tag not in WEAK_TAGS):
            return file
        if len({taken[:10] for taken, _ in rows}) > 1:
            return replace(file, seen=with_note(seen, "Its name is listed with several dates"))
        taken, path = min(rows)
        dated = replace(
            seen,
            class_=DateClass.RELIABLE,
            taken=taken,
            date_source=DateSource.SIDECAR,
            date_tag=ICLOUD_TAG,
        )
        listed = PlannedFile(dated, file.subject, path)
        return file if file.reliable and not _disagree(file, listed) else listed


def set_apart(seen: Observation) -> Observation:
    """Keep a thumbnail, a preview or a deleted file away from the photos."""
    if seen.class_ is DateClass.UNSUPPORTED or not (reason := names.why_set_apart(seen.path)):
        return seen
    no_date = {"taken": None, "date_source": None, "date_tag": None}
    return replace(seen, class_=DateClass.UNSUPPORTED, reason=reason, **no_date)


def dated_by_owner(group: CompanionGroup, taken: str) -> CompanionGroup:
    """Give the owner's date to the whole group, and note a reliable date that it replaces."""

    def dated(file: PlannedFile) -> PlannedFile:
        seen = file.seen
        if file.reliable and not (seen.taken or "").startswith(taken):
            seen = with_note(seen, f"{seen.date_tag} says {seen.taken}, which the owner corrected")
        date = {"taken": taken, "date_source": DateSource.OWNER, "date_tag": "redate"}
        return PlannedFile(replace(seen, class_=DateClass.RELIABLE, **date), file.subject)

    return CompanionGroup(dated(group.leader), [dated(file) for file in group.files])


def groups(family: Sequence[PlannedFile]) -> list[CompanionGroup]:
    """Split the files of one folder and stem into groups. Their order does not matter."""
    if len(family) == 1:
        return [CompanionGroup(family[0], family)]
    files = sorted(family, key=_priority)
    units = [[file] for file in files if not file.sidecar]
    strays: list[list[PlannedFile]] = []
    for sidecar in (file for file in files if file.sidecar):
        _join([sidecar], _described(sidecar, units), strays)
    merged: list[list[PlannedFile]] = []
    for unit in sorted(units, key=lambda unit: _priority(_leader(unit))):
        _join(unit, [host for host in merged if _related(unit, host)], merged)
    for unit in strays:
        _join(unit, [host for host in merged if _dates_agree(unit, host)], merged)
    return [_share_date([_with_conflict_notes(f, each, files) for f in each]) for each in merged]


def _join(
    unit: list[PlannedFile], hosts: list[list[PlannedFile]], otherwise: list[list[PlannedFile]]
) -> None:
    for host in hosts:
        if not any(_clash(a, b) or _different_devices(a, b) for a in unit for b in host):
            host.extend(unit)
            return
    otherwise.append(unit)


def _described(sidecar: PlannedFile, units: list[list[PlannedFile]]) -> list[list[PlannedFile]]:
    """Return the units whose photo the sidecar may describe, the likeliest first."""

    def paths(unit: list[PlannedFile]) -> tuple[str, str]:
        path = names.without_part(unit[0].seen.path)
        return path, names.without_extension(path)

    def doubts(unit: list[PlannedFile]) -> tuple[bool, ...]:
        photo = unit[0]
        return (
            photo.seen.path.rpartition("/")[0] != sidecar.seen.path.rpartition("/")[0],
            sidecar.subject not in paths(unit),
            not photo.reliable or _disagree(sidecar, photo),
        )

    subject = folded(sidecar.subject or "")
    return sorted((unit for unit in units if subject in map(folded, paths(unit))), key=doubts)


def _related(unit: list[PlannedFile], host: list[PlannedFile]) -> bool:
    """A file that is not readable media keeps its sidecars, but has no other companions."""
    photo, other = unit[0], host[0]
    if not (_readable(photo) and _readable(other) and _dates_agree(unit, host)):
        return False
    leader = _leader(host)
    if _leader(unit).reliable or not leader.reliable:
        return True
    # The photo would take its date from the host, so nothing may speak against that.
    has_date = photo.seen.date_source in (DateSource.EDIT, DateSource.FILENAME)
    if has_date and taken_at(photo.seen) + 2 * DAY < min(
        taken_at(f.seen) for f in host if f.reliable
    ):
        return False
    stems = {
        folded(names.without_extension(names.default_name(f.seen.path))) for f in (photo, other)
    }
    return len(stems) > 1 or _STAND_ALONE.isdisjoint((photo.seen.format, other.seen.format))


def _dates_agree(a: list[PlannedFile], b: list[PlannedFile]) -> bool:
    """Compare corrected dates. If only one is corrected, the cameras' dates may agree instead."""
    first, second = _correction(a), _correction(b)
    if not _disagree(first or _leader(a), second or _leader(b)):
        return True
    return not (first and second) and not _disagree(_leader(a), _leader(b))


def _correction(files: Sequence[PlannedFile]) -> PlannedFile | None:
    """Return the sidecar in which the owner gave the photo another date. XMP comes first."""
    camera = _leader(files)
    if camera.sidecar or not camera.reliable:
        return None
    photos = [file for file in files if file.reliable and not file.sidecar]
    corrections = (file for file in files if all(_corrects(file, photo) for photo in photos))
    return min(corrections, key=lambda f: (f.seen.format != "XMP", f.seen.path), default=None)


def _corrects(sidecar: PlannedFile, photo: PlannedFile) -> bool:
    seen = sidecar.seen
    if seen.format not in ("XMP", TAKEOUT) or seen.date_tag in WEAK_TAGS or not sidecar.reliable:
        return False
    if seen.format == TAKEOUT or seen.hints.zone_assumed:  # A few hours may be only the zone.
        return _disagree(sidecar, photo)
    return taken_at(seen).date() != taken_at(photo.seen).date()


def _share_date(files: list[PlannedFile]) -> CompanionGroup:
    if correction := _correction(files):
        return CompanionGroup(correction, [_corrected(file, correction) for file in files])
    leader = _leader(files)
    return CompanionGroup(leader, [_inherit_date(file, leader) for file in files])


def _corrected(file: PlannedFile, correction: PlannedFile) -> PlannedFile:
    if file is correction:
        return file
    seen = file.seen
    if file.reliable:
        name = valid_text(correction.seen.path.rpartition("/")[2])
        seen = with_note(seen, f"{seen.date_tag} says {seen.taken}, which {name} corrects")
    return _with_date_of(replace(file, seen=seen), correction)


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
    return _with_date_of(file, leader)


def _with_date_of(file: PlannedFile, leader: PlannedFile) -> PlannedFile:
    seen = replace(
        file.seen,
        class_=leader.seen.class_,
        taken=leader.seen.taken,
        date_source=DateSource.SIDECAR if leader.reliable else leader.seen.date_source,
        date_tag=leader.seen.date_tag,
    )
    return PlannedFile(seen, file.subject, leader.date_file or leader.seen.path)


def _with_conflict_notes(
    file: PlannedFile, group: Sequence[PlannedFile], family: Sequence[PlannedFile]
) -> PlannedFile:
    seen = file.seen
    for other in family:
        if _disagree(file, other) and other not in group:
            name = valid_text(other.seen.path.rpartition("/")[2])
            seen = with_note(seen, f"{name} says {other.seen.taken}, over a day away: kept apart")
    return file if seen is file.seen else replace(file, seen=seen)


def _different_devices(a: PlannedFile, b: PlannedFile) -> bool:
    """A video may give only the make, so one name may be the start of the other."""
    words = ((file.seen.hints.device or "").casefold().split() for file in (a, b))
    return any(first != second for first, second in zip(*words, strict=False))


def _disagree(a: PlannedFile, b: PlannedFile) -> bool:
    return a.reliable and b.reliable and abs(taken_at(a.seen) - taken_at(b.seen)) > DAY


def _clash(a: PlannedFile, b: PlannedFile) -> bool:
    """Whether the names differ only as `x.JPG` and `x.jpg` do, so cannot share a folder."""
    return folded(names.default_name(a.seen.path)) == folded(names.default_name(b.seen.path))


def _readable(file: PlannedFile) -> bool:
    return file.seen.class_ is not DateClass.UNSUPPORTED


def _priority(file: PlannedFile) -> tuple[int, bool, str, str]:
    """A photo's local time comes before its video's, whose zone may be only assumed."""
    seen = file.seen
    return file.rank, seen.date_tag in WEAK_TAGS, (seen.taken or "")[:19], seen.path
