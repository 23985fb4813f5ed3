"""Writes a run's manifest, samples and summary from the plan."""

import json
import os
from bisect import insort
from collections import Counter
from collections.abc import Iterator

import msgspec
from blake3 import blake3

from fractal_librarian.archive import audit
from fractal_librarian.archive.index import ArchiveIndex, described_by
from fractal_librarian.archive.records import (
    VERSION,
    DateClass,
    ManifestRecord,
    Observation,
    Placement,
    RecordCounts,
    RunSummary,
    encode,
)
from fractal_librarian.archive.supervisor import PhaseCounter
from fractal_librarian.base.text import valid_text

_SAMPLES_PER_CLASS = 12
_RECORDS = """
SELECT path, coalesce(redated.class, files.class), size, hash, format, width, height,
       iif(redated.file, redated.taken, files.taken),
       iif(redated.file, redated.date_source, files.date_source),
       iif(redated.file, redated.date_tag, files.date_tag),
       iif(redated.file, redated.conflicts, files.conflicts), mtime, mtime_ns,
       iif(redated.file, redated.reason, files.reason), gone,
       placement, destination, first_path, first_run, date_file
FROM files JOIN places ON places.file = id LEFT JOIN redated ON redated.file = id
WHERE run = ? AND (NOT gone OR destination NOT NULL) ORDER BY folder, path
"""
_PLACEMENTS = {str(each): each for each in Placement}


def write_manifest(index: ArchiveIndex, run: audit.SourceRun, walk_ended: bool, lost: int) -> None:
    """Replace the manifest, samples and summary.

    The summary is published last, so a leftover draft of it marks an interrupted change.
    """
    tally, digest, total_bytes = Counter[str](), blake3(), 0
    # The lowest hashes are a varied but repeatable choice.
    samples: dict[str, list[tuple[str, bytes]]] = {str(class_): [] for class_ in DateClass}
    phase = PhaseCounter(index.archive.supervisor, "writing the manifest", stride=256)
    run.append(audit.OBSERVATIONS, b"")  # Sync the log before the manifest that depends on it.
    with run.draft(audit.MANIFEST) as stream:
        for record in _records(index, run):
            stream.write(line := encode(record))
            digest.update(line)
            total_bytes += record.size or 0
            tally[record.class_] += 1
            if record.placement:
                tally[record.placement] += 1
            chosen, candidate = samples[record.class_], (record.blake3 or "", line)
            wanted = len(chosen) < _SAMPLES_PER_CLASS or candidate < chosen[-1]
            if wanted and record.placement is not Placement.DUPLICATE:
                insort(chosen, candidate)
                del chosen[_SAMPLES_PER_CLASS:]
            phase.step()
    decoded = {class_: [json.loads(line) for _, line in some] for class_, some in samples.items()}
    sampled = json.dumps({"version": VERSION, "samples": decoded}, indent=1).encode() + b"\n"
    with run.draft(audit.SAMPLES) as stream:
        stream.write(sampled)
    summary = RunSummary(
        run=run.name,
        source=run.origin.source,
        records=phase.done,
        counts=RecordCounts(**tally),
        total_bytes=total_bytes,
        lost=lost,
        walk_ended=walk_ended,
        complete=walk_ended and not tally[DateClass.UNREADABLE],
        observed_bytes=run.size(audit.OBSERVATIONS) or 0,
        manifest_blake3=digest.hexdigest(),
        samples_blake3=blake3(sampled).hexdigest(),
    )
    with run.draft(audit.SUMMARY) as stream:
        stream.write(encode(summary))
    run.publish(audit.MANIFEST, audit.SAMPLES, audit.SUMMARY)


def restore_log_from_manifest(index: ArchiveIndex, run: audit.SourceRun) -> None:
    """Restore lines that the observation log has lost, before the manifest is replaced."""
    summary = run.summary()
    if summary is None:
        return
    short = summary.observed_bytes > (run.size(audit.OBSERVATIONS) or 0)
    damaged = any(path == run.path(audit.OBSERVATIONS) for path, _ in index.damaged)
    if (short or damaged) and summary.manifest_blake3 == run.digest(audit.MANIFEST):
        query = "SELECT 1 FROM files WHERE (run, folder, path) = (?, ?, ?)"
        missing = [
            msgspec.convert(record, Observation, from_attributes=True)
            for record in run.read(audit.MANIFEST, ManifestRecord)
            if not index.value(
                query, run.name, *map(os.fsencode, (record.path.rpartition("/")[0], record.path))
            )
        ]
        index.log_observations(run, missing)


def _records(index: ArchiveIndex, run: audit.SourceRun) -> Iterator[ManifestRecord]:
    for row in index.execute(_RECORDS, (run.name,)):
        placement, destination, first_path, first_run, date_file = row[15:]
        yield ManifestRecord(
            **described_by(row),
            placement=_PLACEMENTS.get(placement),
            destination=destination and os.fsdecode(destination),
            duplicate_of=first_path and valid_text(os.fsdecode(first_path)),
            duplicate_run=first_run,
            date_file=date_file and valid_text(os.fsdecode(date_file)),
        )
