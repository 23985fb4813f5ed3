"""Imports transcripts into the journal, marked as reported and not witnessed.

Importing a file twice adds nothing, and importing a longer version adds only the new events.
Events that the journal already recorded live are skipped.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fractal_librarian.base.toml import read_text, validate
from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.evals.trace import formats
from fractal_librarian.evals.trace.classify import DEFAULT_TABLE, ToolTable, classify
from fractal_librarian.evals.trace.events import (
    Action,
    ActionOutcome,
    CallReported,
    Move,
    TextTurn,
    TraceEvent,
    Transcript,
    TurnReported,
)
from fractal_librarian.evals.trace.formats.records import as_name
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Writer
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, Granted, Imported, Operation
from fractal_librarian.lease.terms import Lease

# Runtimes prefix an operation with the server's name. OpenAPI clients append the method.
_OPERATION = re.compile(r"(?:^|[_./:-])(discover|inspect|invoke)(?:_post)?$")
_CLEARED = "cleared"

MAX_FILE_BYTES = 200_000_000

_MAX_TEXT_LENGTH = 100_000
_MAX_NAME_LENGTH = 200
_BATCH = 500
"""Entries per transaction, so that a long import does not block a running broker."""


def already_recorded(reader: Reader, mission: str, events: Sequence[TraceEvent]) -> set[int]:
    """Return the indexes of events that the journal already has. Each entry matches one event."""
    unmatched: Counter[tuple[str, str]] = Counter()
    for entry in reader.entries(mission, [Called, TurnReported]):
        body = reader.body(entry.seq) or {}
        match entry.fact:
            case Called(runtime=str(tool)):
                unmatched[_CLEARED, tool] += 1
            case Called(operation=operation, name=name):
                unmatched[_operation_key(operation, body.get("name", name))] += 1
            # Turns that an operator imported are deduplicated by their keys instead.
            case TurnReported(speaker=speaker) if entry.role is not Role.OPERATOR:
                unmatched[speaker, body.get("text", "").strip()] += 1
    found = set()
    for index, event in enumerate(events):
        if unmatched[key := _match_key(event)]:
            unmatched[key] -= 1
            found.add(index)
    return found


@dataclass(frozen=True)
class ImportLabels:
    """The labels of an imported mission."""

    pupil: str | None = None
    series: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class TranscriptImport:
    mission: str | None
    """None for an empty conversation."""
    added: int
    witnessed: int
    """The number of events skipped because the journal recorded them live."""


@dataclass(frozen=True)
class _ReportedEntry:
    fact: TurnReported | CallReported
    body: Json


def read_transcripts(path: Path, format: str | None = None) -> list[Transcript]:
    """Return every conversation in the file."""
    return formats.parse_all(read_text(path, MAX_FILE_BYTES), str(path), format)


def record(
    journal: Journal,
    transcript: Transcript,
    path: Path,
    labels: ImportLabels,
    table: ToolTable = DEFAULT_TABLE,
) -> TranscriptImport:
    """Import as a new mission, or extend the mission that has the start of this transcript."""
    if not (reports := _reports(transcript, table)):
        return TranscriptImport(None, 0, 0)
    with journal.writing() as writer:
        mission = _find_earlier_import(writer, reports) or _create_mission(
            writer, transcript, path, labels, reports[0]
        )
        added = _append(writer, mission, reports[:_BATCH], _by_key(writer, mission))
    return TranscriptImport(mission, added + _append_all(journal, mission, reports[_BATCH:]), 0)


def attach(
    journal: Journal, transcript: Transcript, name: str, table: ToolTable = DEFAULT_TABLE
) -> TranscriptImport:
    """Add the events that an existing mission does not have yet."""
    with journal.reading() as reader:
        mission = operator_actions.find(reader, name).id
        duplicates = already_recorded(reader, mission, transcript.events)
    reports = [
        report for at, report in enumerate(_reports(transcript, table)) if at not in duplicates
    ]
    return TranscriptImport(mission, _append_all(journal, mission, reports), len(duplicates))


def _match_key(event: TraceEvent) -> tuple[str, str]:
    if isinstance(event, TextTurn):
        return event.speaker, event.text
    named = _OPERATION.search(event.tool)
    return (
        _operation_key(named[1], event.arguments.get("name")) if named else (_CLEARED, event.tool)
    )


def _operation_key(operation: str, name: object) -> tuple[str, str]:
    return operation, as_name(name).strip() if operation != Operation.DISCOVER else ""


def _reports(transcript: Transcript, table: ToolTable) -> list[_ReportedEntry]:
    """Each key hashes all earlier events too, so that repeated calls get different keys."""

    moves = (call.move for call in classify(transcript.actions, table))
    source = transcript.format
    key = fingerprint([source, transcript.session])
    reports = []
    for event in transcript.events:
        key = fingerprint([key, _identity(event)])
        if isinstance(event, TextTurn):
            said = TurnReported(speaker=event.speaker, source=source, key=key)
            reports.append(_ReportedEntry(said, {"text": _truncate_middle(event.text)}))
        else:
            reports.append(_call_report(event, next(moves), source, key))
    return reports


def _identity(event: TraceEvent) -> list[object]:
    return (
        [event.speaker, event.text]
        if isinstance(event, TextTurn)
        else [event.tool, event.arguments]
    )


def _call_report(action: Action, move: Move, source: str, key: str) -> _ReportedEntry:
    fact = CallReported(
        tool=_clean_name(action.tool),
        outcome=action.outcome,
        move=move,
        fingerprint=fingerprint(_identity(action)),
        source=source,
        key=key,
    )
    arguments = {
        k: _truncate_middle(v) if isinstance(v, str) else v for k, v in action.arguments.items()
    }
    return _ReportedEntry(fact, {"arguments": arguments, "output": _truncate_middle(action.output)})


def _truncate_middle(text: str) -> str:
    """Truncate here, because the journal would drop the fields of an oversized body."""
    half = _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:half]}\n…\n{text[-half:]}"


def _clean_name(text: str) -> str:
    return text.encode(errors="replace").decode().strip()[:_MAX_NAME_LENGTH]


def _find_earlier_import(reader: Reader, reports: Sequence[_ReportedEntry]) -> str | None:
    """Return the imported mission that matches these entries as far as both go."""
    for entry in list(reader.entries(None, [Imported])):
        if isinstance(entry.fact, Imported) and entry.fact.opening == reports[0].fact.key:
            pairs = zip(_by_key(reader, entry.mission).items(), reports, strict=False)
            if all(key == new.fact.key and _agree(old, new) for (key, old), new in pairs):
                return entry.mission
    return None


def _agree(old: Entry, new: _ReportedEntry) -> bool:
    facts = (old.fact, new.fact)
    return (
        len({f.outcome for f in facts if isinstance(f, CallReported)} - {ActionOutcome.UNKNOWN})
        <= 1
    )


def _create_mission(
    writer: Writer,
    transcript: Transcript,
    path: Path,
    labels: ImportLabels,
    opening: _ReportedEntry,
) -> str:
    terms: Json = {
        "name": _clean_name(path.stem) or transcript.format,
        "goal": "Imported from a transcript: reported, not witnessed.",
        "allow": [],
        "pupil": labels.pupil,
        "series": labels.series,
        "model": labels.model or _clean_name(transcript.model or "") or None,
    }
    lease = validate(Lease, terms, "The options")
    mission = operator_actions.next_id(writer, lease.name)
    granted = Granted(lease=lease, digest=lease.digest(), expires_at=datetime.now(UTC), private=())
    writer.append(mission, Role.OPERATOR, granted)
    imported = Imported(source=transcript.format, opening=opening.fact.key)
    writer.append(mission, Role.OPERATOR, imported, {"file": str(path)})
    return mission


def _by_key(reader: Reader, mission: str, after: int = 0) -> dict[str, Entry]:
    entries = reader.entries(mission, [TurnReported, CallReported], after=after)
    return {
        entry.fact.key: entry
        for entry in entries
        if isinstance(entry.fact, TurnReported | CallReported)
    }


def _append_all(journal: Journal, mission: str, reports: Sequence[_ReportedEntry]) -> int:
    known: dict[str, Entry] = {}
    added = seen = 0
    for start in range(0, len(reports), _BATCH):
        with journal.writing() as writer:
            known |= _by_key(writer, mission, seen)
            added += _append(writer, mission, reports[start : start + _BATCH], known)
            seen, _ = writer.head()
    return added


def _append(
    writer: Writer, mission: str, reports: Sequence[_ReportedEntry], known: dict[str, Entry]
) -> int:
    added = 0
    for report in reports:
        fact = report.fact
        if old := known.get(fact.key):
            if not _pending(old.fact) or _pending(fact):
                continue
            fact = fact.but(settles=old.seq)
        writer.append(mission, Role.OPERATOR, fact, report.body)
        added += 1
    return added


def _pending(fact: object) -> bool:
    return isinstance(fact, CallReported) and fact.outcome is ActionOutcome.UNKNOWN
