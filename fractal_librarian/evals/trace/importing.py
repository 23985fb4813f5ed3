"""A transcript's copies of calls and turns that the journal has already. The journal governs.

Transcripts from files into the journal, as reported and not witnessed.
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
from fractal_librarian.evals.trace.classify import DEFAULT, Table, classify
from fractal_librarian.evals.trace.events import (
    Action,
    Event,
    Move,
    Outcome,
    Reported,
    Said,
    Transcript,
    Turn,
)
from fractal_librarian.evals.trace.formats.records import word
from fractal_librarian.journal import Entry, Journal, Json, Reader, Role, Writer
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, Granted, Imported, Operation
from fractal_librarian.lease.terms import Lease

# Runtimes put a server's name before an operation's, and OpenAPI clients a method after it.
_OPERATION = re.compile(r"(?:^|[_./:-])(discover|inspect|invoke)(?:_post)?$")
_CLEARED = "cleared"


def echoes(reader: Reader, mission: str, events: Sequence[Event]) -> set[int]:
    """Their places among the events. Each entry in the journal accounts for one copy."""
    unmatched: Counter[tuple[str, str]] = Counter()
    for entry in reader.entries(mission, [Called, Said]):
        body = reader.body(entry.seq) or {}
        match entry.fact:
            case Called(runtime=str(tool)):
                unmatched[_CLEARED, tool] += 1
            case Called(operation=operation, name=name):
                unmatched[_mark(operation, body.get("name", name))] += 1
            # Turns that an operator imported are told apart by their keys instead.
            case Said(speaker=speaker) if entry.role is not Role.OPERATOR:
                unmatched[speaker, body.get("text", "").strip()] += 1
    found = set()
    for place, event in enumerate(events):
        if unmatched[mark := _mark_of(event)]:
            unmatched[mark] -= 1
            found.add(place)
    return found


def _mark_of(event: Event) -> tuple[str, str]:
    if isinstance(event, Turn):
        return event.speaker, event.text
    named = _OPERATION.search(event.tool)
    return _mark(named[1], event.arguments.get("name")) if named else (_CLEARED, event.tool)


def _mark(operation: str, name: object) -> tuple[str, str]:
    return operation, word(name).strip() if operation != Operation.DISCOVER else ""


LARGEST_FILE = 200_000_000

_LONGEST_TEXT = 100_000
_LONGEST_NAME = 200
_BATCH = 500
"""Entries in one transaction, so that a long import does not hold up a running broker."""


@dataclass(frozen=True)
class Labels:
    """What an imported mission is filed under."""

    pupil: str | None = None
    series: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Recorded:
    mission: str | None
    """None for an empty conversation."""
    added: int
    witnessed: int
    """Calls and turns that were left out because the journal took them as they happened."""


@dataclass(frozen=True)
class _Report:
    fact: Said | Reported
    body: Json


def read_transcripts(path: Path, format: str | None = None) -> list[Transcript]:
    """Every conversation in the file."""
    return formats.parse_all(read_text(path, LARGEST_FILE), str(path), format)


def record(
    journal: Journal, transcript: Transcript, path: Path, labels: Labels, table: Table = DEFAULT
) -> Recorded:
    """As a mission of its own, or as more of the one that holds its beginning."""
    if not (reports := _reports(transcript, table)):
        return Recorded(None, 0, 0)
    with journal.writing() as writer:
        mission = _earlier(writer, reports) or _begin(writer, transcript, path, labels, reports[0])
        added = _append(writer, mission, reports[:_BATCH], _by_key(writer, mission))
    return Recorded(mission, added + _append_all(journal, mission, reports[_BATCH:]), 0)


def attach(journal: Journal, transcript: Transcript, name: str, table: Table = DEFAULT) -> Recorded:
    """Add to an existing mission what its journal does not hold."""
    with journal.reading() as reader:
        mission = operator_actions.find(reader, name).id
        copies = echoes(reader, mission, transcript.events)
    reports = [report for at, report in enumerate(_reports(transcript, table)) if at not in copies]
    return Recorded(mission, _append_all(journal, mission, reports), len(copies))


def _reports(transcript: Transcript, table: Table) -> list[_Report]:
    """Each key covers all that came before, so a repeated call is not taken for the first."""

    moves = (classed.move for classed in classify(transcript.actions, table))
    source = transcript.format
    key = fingerprint([source, transcript.session])
    reports = []
    for event in transcript.events:
        key = fingerprint([key, _identity(event)])
        if isinstance(event, Turn):
            said = Said(speaker=event.speaker, source=source, key=key)
            reports.append(_Report(said, {"text": _capped(event.text)}))
        else:
            reports.append(_call_report(event, next(moves), source, key))
    return reports


def _identity(event: Event) -> list[object]:
    return [event.speaker, event.text] if isinstance(event, Turn) else [event.tool, event.arguments]


def _call_report(action: Action, move: Move, source: str, key: str) -> _Report:
    fact = Reported(
        tool=_name(action.tool),
        outcome=action.outcome,
        move=move,
        fingerprint=fingerprint(_identity(action)),
        source=source,
        key=key,
    )
    arguments = {k: _capped(v) if isinstance(v, str) else v for k, v in action.arguments.items()}
    return _Report(fact, {"arguments": arguments, "output": _capped(action.output)})


def _capped(text: str) -> str:
    """The journal would keep only the start of an oversized body, and none of its fields."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n…\n{text[-half:]}"


def _name(text: str) -> str:
    return text.encode(errors="replace").decode().strip()[:_LONGEST_NAME]


def _earlier(reader: Reader, reports: Sequence[_Report]) -> str | None:
    """The imported mission that agrees with these reports as far as both go."""
    for entry in list(reader.entries(None, [Imported])):
        if isinstance(entry.fact, Imported) and entry.fact.opening == reports[0].fact.key:
            pairs = zip(_by_key(reader, entry.mission).items(), reports, strict=False)
            if all(key == new.fact.key and _agree(old, new) for (key, old), new in pairs):
                return entry.mission
    return None


def _agree(old: Entry, new: _Report) -> bool:
    facts = (old.fact, new.fact)
    return len({f.outcome for f in facts if isinstance(f, Reported)} - {Outcome.UNKNOWN}) <= 1


def _begin(
    writer: Writer, transcript: Transcript, path: Path, labels: Labels, opening: _Report
) -> str:
    terms: Json = {
        "name": _name(path.stem) or transcript.format,
        "goal": "Imported from a transcript: reported, not witnessed.",
        "allow": [],
        "pupil": labels.pupil,
        "series": labels.series,
        "model": labels.model or _name(transcript.model or "") or None,
    }
    lease = validate(Lease, terms, "The options")
    mission = operator_actions.fresh_id(writer, lease.name)
    granted = Granted(lease=lease, digest=lease.digest(), expires_at=datetime.now(UTC), private=())
    writer.append(mission, Role.OPERATOR, granted)
    imported = Imported(source=transcript.format, opening=opening.fact.key)
    writer.append(mission, Role.OPERATOR, imported, {"file": str(path)})
    return mission


def _by_key(reader: Reader, mission: str, after: int = 0) -> dict[str, Entry]:
    entries = reader.entries(mission, [Said, Reported], after=after)
    return {entry.fact.key: entry for entry in entries if isinstance(entry.fact, Said | Reported)}


def _append_all(journal: Journal, mission: str, reports: Sequence[_Report]) -> int:
    known: dict[str, Entry] = {}
    added = seen = 0
    for start in range(0, len(reports), _BATCH):
        with journal.writing() as writer:
            known |= _by_key(writer, mission, seen)
            added += _append(writer, mission, reports[start : start + _BATCH], known)
            seen, _ = writer.head()
    return added


def _append(
    writer: Writer, mission: str, reports: Sequence[_Report], known: dict[str, Entry]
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
    return isinstance(fact, Reported) and fact.outcome is Outcome.UNKNOWN
