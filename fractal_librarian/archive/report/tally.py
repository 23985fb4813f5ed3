"""Counts an archive's records for the report."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fractal_librarian.archive import audit
from fractal_librarian.archive.findings import LastCheck
from fractal_librarian.archive.index import Index, logs_digest
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.records import DateClass, Placement, Record

_SAMPLES_A_CLASS = 12
_WHY_UNCERTAIN = {
    DateSource.EDIT: "It says when it was edited, but not when it was taken",
    DateSource.FILENAME: "Its only date is in its name",
    DateSource.FILESYSTEM: "It holds no believable date, so the file's own time was used",
    None: "It has no date at all",
}


@dataclass(frozen=True)
class Sample:
    run: audit.Run
    record: Record


@dataclass(frozen=True)
class Note:
    """One file that a person may want to look at."""

    path: str
    destination: str
    detail: str


@dataclass(frozen=True)
class RunLine:
    """`checked` is the source's last check, unless the archive has changed since."""

    name: str
    source: str
    records: int
    classified: bool
    active: bool
    checked: LastCheck | None


@dataclass
class Tally:
    runs: list[RunLine] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    placements: Counter[str] = field(default_factory=Counter)
    to_copy: set[bytes] = field(default_factory=set)
    lost: dict[bytes, str] = field(default_factory=dict)
    """The path that each content had, for those that no source has any more."""
    months: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Distinct files by "2020-11", then by class."""
    samples: defaultdict[str, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    notes: defaultdict[str, defaultdict[str, list[Note]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    """By class, then by the reason that the files share."""

    @property
    def records(self) -> int:
        return self.classes.total()

    def add_run(self, index: Index, run: audit.Run) -> None:
        before = self.records
        for record in run.read(audit.MANIFEST, Record):
            self._add(run, record)
        self.lost |= {each.hash: f"{run.source}/{each.path}" for each in index.lost(run)}
        unstored = {each.hash for each in index.unstored(run)}
        self.to_copy |= unstored - self.lost.keys()
        checked = next(run.read(audit.LAST_CHECK, LastCheck), None)
        if checked and (checked.logs != logs_digest(index.archive) or (checked.safe and unstored)):
            checked = None
        summary, records = run.summary(), self.records - before
        classified = summary is not None and summary.complete and summary.records == records
        active = index.archive.is_active(run)
        self.runs.append(RunLine(run.name, str(run.source), records, classified, active, checked))

    def _add(self, run: audit.Run, record: Record) -> None:
        self.classes[record.class_] += 1
        if record.class_ is not DateClass.RELIABLE:
            detail = " ".join(filter(None, [(record.taken or "")[:10], *record.conflicts]))
            note = Note(record.path, record.destination or "", detail)
            self.notes[record.class_][_why(record)].append(note)
        if record.placement is None:
            return
        self.placements[record.placement] += 1
        if record.placement is not Placement.DUPLICATE:
            if record.taken:
                self.months[record.taken[:7]][record.class_] += 1
            self._offer(Sample(run, record))

    def _offer(self, sample: Sample) -> None:
        """Keep those with the lowest hashes: spread widely, yet the same each time."""
        kept = self.samples[sample.record.class_]
        if len(kept) < _SAMPLES_A_CLASS or _hash(sample) < _hash(kept[-1]):
            kept[:] = sorted([*kept, sample], key=_hash)[:_SAMPLES_A_CLASS]


def _hash(sample: Sample) -> str:
    return sample.record.blake3 or ""


def _why(record: Record) -> str:
    if record.class_ is DateClass.FALLBACK:
        return _WHY_UNCERTAIN.get(record.date_source, "Its date is a weak one")
    reason = record.reason or "No reason is on record"
    return reason[:1].upper() + reason[1:]
