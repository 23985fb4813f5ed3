"""Collect the counts, samples and notes that the report shows."""

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fractal_librarian.archive import audit
from fractal_librarian.archive.index import ArchiveIndex, logs_digest
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.plan.names import is_sidecar
from fractal_librarian.archive.problems import LastCheck
from fractal_librarian.archive.records import UNCERTAIN, DateClass, ManifestRecord, Placement

_SAMPLES_PER_CLASS = 12
_SAMPLES_PER_GROUP = 6
_GROUPS_WITH_SAMPLES = 100
_WHY_UNCERTAIN = {
    DateSource.EDIT: "It says when it was edited, but not when it was taken",
    DateSource.FILENAME: "Its best date is in its name",
    DateSource.FOLDER: "Its best date is in the name of its folder",
    DateSource.UNCONFIRMED: "Its date may come from a clock that restarted, or an upload",
    DateSource.FILESYSTEM: "It has no plausible date, so the file's own time was used",
    None: "It has no date at all",
}


@dataclass(frozen=True)
class SampleFile:
    run: audit.SourceRun
    record: ManifestRecord


@dataclass(frozen=True)
class FileNote:
    """One file that a person may want to look at."""

    path: str
    destination: str
    detail: str


@dataclass
class UncertainGroup:
    """The files of one folder under `_uncertain` that share a source folder and a reason.

    `refile` means that their date has become reliable since they were copied.
    """

    folder: str
    origin: str
    why: str
    refile: bool
    files: list[FileNote] = field(default_factory=list)
    samples: list[SampleFile] = field(default_factory=list)


@dataclass(frozen=True)
class RunStatus:
    """`checked` is the source's last check, or None if the archive has changed since then."""

    name: str
    source: str
    records: int
    classified: bool
    active: bool
    checked: LastCheck | None


@dataclass
class ReportData:
    runs: list[RunStatus] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    placements: Counter[str] = field(default_factory=Counter)
    to_copy: set[bytes] = field(default_factory=set)
    lost: dict[bytes, str] = field(default_factory=dict)
    """The last known path of each content that is no longer in any source."""
    months: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """The number of distinct files by month ("2020-11"), then by class."""
    samples: defaultdict[str, list[SampleFile]] = field(default_factory=lambda: defaultdict(list))
    notes: defaultdict[str, defaultdict[str, list[FileNote]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    """Notes on the files outside `_uncertain`, by class, then by reason."""
    uncertain: dict[tuple[str, str, str], UncertainGroup] = field(default_factory=dict)
    groups_in: Counter[str] = field(default_factory=Counter)
    """The number of groups in each folder under `_uncertain`."""

    @property
    def records(self) -> int:
        return self.classes.total()

    @property
    def groups(self) -> list[UncertainGroup]:
        """Return the groups under `_uncertain`, the largest first."""
        return sorted(self.uncertain.values(), key=lambda group: (-len(group.files), group.folder))

    @property
    def pictured(self) -> list[SampleFile]:
        groups = (group.samples for group in self.groups[:_GROUPS_WITH_SAMPLES])
        return [sample for some in (*self.samples.values(), *groups) for sample in some]

    def command(self, archive: str, group: UncertainGroup) -> str:
        """Return the command that moves this group, and no other, out of `_uncertain`."""
        if group.refile:
            return shlex.join(("librarian", "archive", "refile", archive))
        # A year's folder may have months in it.
        alone = self.groups_in[group.folder] == 1 and not any(
            other.startswith(f"{group.folder}/") for other in self.groups_in
        )
        paths = [group.folder] if alone else [note.destination for note in group.files]
        return shlex.join(("librarian", "archive", "redate", archive, *paths, "--date", "YYYY-MM"))

    def add_run(self, index: ArchiveIndex, run: audit.SourceRun) -> None:
        before = self.records
        for record in run.read(audit.MANIFEST, ManifestRecord):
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
        self.runs.append(RunStatus(run.name, str(run.source), records, classified, active, checked))

    def _add(self, run: audit.SourceRun, record: ManifestRecord) -> None:
        self.classes[record.class_] += 1
        uncertain = (record.destination or "").startswith(f"{UNCERTAIN}/")
        if uncertain and record.duplicate_of is None:
            self._add_uncertain(run, record)
        elif not uncertain and record.class_ is not DateClass.RELIABLE:
            self.notes[record.class_][_why(record)].append(_note(record))
        if record.placement is None:
            return
        self.placements[record.placement] += 1
        if record.placement is not Placement.DUPLICATE:
            if record.taken:
                self.months[record.taken[:7]][record.class_] += 1
            if not uncertain:
                self._add_sample(SampleFile(run, record))

    def _add_uncertain(self, run: audit.SourceRun, record: ManifestRecord) -> None:
        folder, origin = (record.destination or "").rpartition("/")[0], run.source / record.path
        key = folder, str(origin.parent), _why(record)
        if key not in self.uncertain:
            self.uncertain[key] = UncertainGroup(*key, refile=record.class_ is DateClass.RELIABLE)
            self.groups_in[folder] += 1
        group = self.uncertain[key]
        group.files.append(_note(record))
        if len(group.samples) < _SAMPLES_PER_GROUP and not is_sidecar(record.path, record.class_):
            group.samples.append(SampleFile(run, record))

    def _add_sample(self, sample: SampleFile) -> None:
        """Keep the samples with the lowest hashes, which is a varied but repeatable choice."""
        kept = self.samples[sample.record.class_]
        if len(kept) < _SAMPLES_PER_CLASS or _hash(sample) < _hash(kept[-1]):
            kept[:] = sorted([*kept, sample], key=_hash)[:_SAMPLES_PER_CLASS]


def _hash(sample: SampleFile) -> str:
    return sample.record.blake3 or ""


def _note(record: ManifestRecord) -> FileNote:
    detail = " ".join(filter(None, [(record.taken or "")[:10], *record.conflicts]))
    return FileNote(record.path, record.destination or "", detail)


def _why(record: ManifestRecord) -> str:
    if record.class_ is DateClass.RELIABLE:
        return "A reliable date was found after it was copied"
    if record.class_ is DateClass.FALLBACK:
        return _WHY_UNCERTAIN.get(record.date_source, "Its date is not reliable")
    reason = record.reason or "No reason is on record"
    return reason[:1].upper() + reason[1:]
