"""Checks a run's manifest against its log of observations, its samples and its summary."""

import os
from collections import Counter

from fractal_librarian.archive import audit
from fractal_librarian.archive.index import COLUMNS, ArchiveIndex, observation_of
from fractal_librarian.archive.media import DateSource
from fractal_librarian.archive.problems import ArchiveProblems, ProblemFix, ProblemKind
from fractal_librarian.archive.records import (
    WITH_NAME,
    DateClass,
    FileDescription,
    ManifestRecord,
    RunSummary,
    SetApart,
    decode,
)
from fractal_librarian.archive.supervisor import PhaseCounter

_BYTES = "bytes"
_NOT_OBSERVED = (DateSource.OWNER, DateSource.FILENAME, DateSource.FOLDER, DateSource.UNCONFIRMED)
_OBSERVED = f"SELECT {COLUMNS}, id FROM files WHERE (run, folder, path) = (?, ?, ?)"


class ManifestCheck:
    """Checks one run. The index must just have been rebuilt from the logs."""

    def __init__(
        self, index: ArchiveIndex, run: audit.SourceRun, problems: ArchiveProblems
    ) -> None:
        self._index, self._run, self._problems = index, run, problems
        self._summary = run.summary()
        logged = run.size(audit.OBSERVATIONS)
        self._up_to_date = self._summary is not None and self._summary.observed_bytes == logged
        self.digest = run.digest(audit.MANIFEST)

    def check(self) -> int:
        """Report any problems, and return the number of records."""
        run = self._run
        begun = any(run.size(file) for file in (audit.MANIFEST, audit.SUMMARY, audit.COPIES))
        if not begun or run.size(audit.SUMMARY + audit.DRAFT) is not None:
            return 0  # A command was interrupted before it had written all three files.
        for file in (audit.OBSERVATIONS, audit.MANIFEST, audit.SAMPLES, audit.SUMMARY):
            if run.size(file) is None:
                self._report(ProblemKind.MISSING_AUDIT_FILE, run.path(file), "It is missing.")
        tally = self._check_lines()
        records = sum(tally[class_] for class_ in DateClass)
        if self._summary:
            self._check_summary(self._summary, records, tally)
        elif run.size(audit.SUMMARY) is not None:
            self._report(
                ProblemKind.SUMMARY_DISAGREES, run.path(audit.SUMMARY), "It cannot be read."
            )
        return records

    def _check_lines(self) -> Counter[str]:
        index, run, tally = self._index, self._run, Counter[str]()
        index.working_table("listed", "(id INTEGER PRIMARY KEY)")
        index.working_table("given_dates", "(taken PRIMARY KEY) WITHOUT ROWID")
        index.execute("INSERT OR IGNORE INTO given_dates SELECT taken FROM owner_dates")
        phase = PhaseCounter(index.archive.supervisor, "checking the manifest", stride=256)
        for number, line in enumerate(run.lines(audit.MANIFEST), 1):
            phase.step()
            try:
                record = decode(ManifestRecord, line)
            except ValueError as error:
                message = f"Line {number} cannot be read: {error}."
                self._report(ProblemKind.TORN_LINE, run.path(audit.MANIFEST), message)
                continue
            tally.update(filter(None, (record.class_, record.placement)))
            tally[_BYTES] += record.size or 0
            if self._up_to_date:
                self._check_record(number, record)
        unlisted = "SELECT path FROM files WHERE run = ? AND NOT gone AND id NOT IN listed"
        for (path,) in index.execute(unlisted, (run.name,)) if self._up_to_date else ():
            message = "It was observed, but the manifest has no line for it."
            self._report(ProblemKind.MISSING_LINE, os.fsdecode(path), message)
        return tally

    def _check_record(self, number: int, record: ManifestRecord) -> None:
        index, key = self._index, os.fsencode(record.path)
        row = index.execute(_OBSERVED, (self._run.name, key.rpartition(b"/")[0], key)).fetchone()
        if row and not index.execute("INSERT OR IGNORE INTO listed VALUES (?)", row[-1:]).rowcount:
            message = f"Line {number} of the manifest repeats an earlier one."
            self._report(ProblemKind.REPEATED_LINE, record.path, message)
        elif (
            not (row and _agrees(record, observation_of(row)))
            or self._misplaced(record)
            or self._misdated(record)
        ):
            message = f"Line {number} of the manifest is not what the logs say."
            self._report(ProblemKind.EDITED_LINE, record.path, message)

    def _misdated(self, record: ManifestRecord) -> bool:
        """Whether the record claims a date from the owner that is not in their log."""
        if record.date_source is not DateSource.OWNER:
            return False
        return not self._index.value("SELECT 1 FROM given_dates WHERE taken = ?", record.taken)

    def _misplaced(self, record: ManifestRecord) -> bool:
        """Whether the manifest was edited and the record's path is not in the copy logs."""
        if not record.blake3 or (self._summary and self._summary.manifest_blake3 == self.digest):
            return False
        query = "SELECT max(destination = ?) FROM copies WHERE hash = ?"
        given = os.fsencode(record.destination or ""), bytes.fromhex(record.blake3)
        return bool(self._index.value(query, *given) == 0)

    def _check_summary(self, summary: RunSummary, records: int, tally: Counter[str]) -> None:
        run = self._run
        agreements = {
            "the number of records": summary.records == records,
            "the counts": all(tally[key] == count for key, count in vars(summary.counts).items()),
            "the total size": summary.total_bytes == tally[_BYTES],
            "whether the run is complete": summary.complete
            == (summary.walk_ended and not tally[DateClass.UNREADABLE]),
            "the length of the log": summary.observed_bytes <= (run.size(audit.OBSERVATIONS) or 0),
            "the manifest's hash": summary.manifest_blake3 == self.digest,
            "the samples' hash": summary.samples_blake3 == run.digest(audit.SAMPLES),
            "the run's name": summary.run == run.name,
            "the source": summary.source == run.origin.source,
        }
        if wrong := [subject for subject, agrees in agreements.items() if not agrees]:
            message = f"It disagrees with the run's files on {', '.join(wrong)}."
            self._report(ProblemKind.SUMMARY_DISAGREES, run.path(audit.SUMMARY), message)

    def _report(self, kind: ProblemKind, path: str, what: str) -> None:
        self._problems.add(kind, path, f"{what} Copy again, which rebuilds it.", ProblemFix.COPY)


def _agrees(record: ManifestRecord, seen: FileDescription) -> bool:
    """Compare a record with its observation.

    What a path or a companion says is not in the log. The summary's hash protects that.
    """
    apart = record.reason in tuple(SetApart)
    by_path = record.date_source in _NOT_OBSERVED or (record.date_tag or "").endswith(WITH_NAME)
    fields = ("size", "blake3", "mtime_ns", "format", "gone", *(() if apart else ("reason",)))
    dated = () if apart or by_path or record.date_file else ("class_", "date_source", "taken")
    return all(getattr(record, name) == getattr(seen, name) for name in (*fields, *dated))
