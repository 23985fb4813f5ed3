"""Each intervention as a training example: what led to it, what was said, and what followed.

The whole ledger as one document, for the operator. Nothing in it is veiled.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic.json_schema import GenerateJsonSchema

from fractal_librarian.evals.forge.attempts import Attempt, Trend, grids, in_order
from fractal_librarian.evals.forge.lessons import Lesson, lessons
from fractal_librarian.evals.forge.marks import each
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.evals.trace.events import Reported
from fractal_librarian.journal import Entry, Json, Reader, Value
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import load

CALLS_AROUND = 8


class Exchange(Value):
    receipt: str
    operation: str
    name: str
    status: str
    sent: Json | None
    got: Json | None
    witnessed: bool


class Example(Value):
    version: Literal[1] = 1
    receipt: str
    mission: str
    pupil: str | None
    goal: str
    before: tuple[Exchange, ...]
    question: Json | None
    correction: str
    mentor: str
    model_labelled: bool
    after: tuple[Exchange, ...]
    """Up to the next intervention. That they followed does not make them right."""


def examples(reader: Reader) -> Iterator[Example]:
    """One for each intervention whose text has not been erased."""
    for entry, fact in list(each(reader, Advised, None)):
        if not (text := (reader.body(entry.seq) or {}).get("text")):
            continue
        mission, calls = entry.mission, (Replied, Reported)
        following = next(reader.entries(mission, [Advised], after=entry.seq, limit=1), None)
        end = following.seq if following else reader.head()[0] + 1
        before = reader.entries(
            mission, calls, before=entry.seq, newest_first=True, limit=CALLS_AROUND
        )
        after = reader.entries(mission, calls, after=entry.seq, before=end, limit=CALLS_AROUND)
        lease = load(reader, mission).lease
        yield Example(
            receipt=entry.receipt,
            mission=mission,
            pupil=lease.pupil,
            goal=lease.goal,
            before=tuple(_exchanges(reader, before))[::-1],
            question=reader.body(fact.question) if fact.question else None,
            correction=text,
            mentor=fact.mentor,
            model_labelled=fact.model,
            after=tuple(_exchanges(reader, after)),
        )


def _exchanges(reader: Reader, entries: Iterable[Entry]) -> Iterator[Exchange]:
    for entry in entries:
        body = reader.body(entry.seq)
        match entry.fact:
            case Replied() as reply:
                yield Exchange(
                    receipt=entry.receipt,
                    operation=reply.operation,
                    name=reply.name,
                    status=reply.status,
                    sent=reader.body(reply.call),
                    got=body,
                    witnessed=not reply.runtime,
                )
            case Reported(tool=tool, outcome=outcome):
                yield Exchange(
                    receipt=entry.receipt,
                    operation="invoke",
                    name=tool,
                    status=outcome,
                    sent=body and {"name": tool, "arguments": body.get("arguments")},
                    got=body and {"result": body.get("output")},
                    witnessed=False,
                )


class SeriesTrend(Trend):
    pupil: str | None
    series: str


class Ledger(Value):
    """forge-ledger.json. The scale is ordinal: do not average it."""

    format: Literal["forge-ledger"]
    version: Literal[1]
    journal_head: str
    """The hash of the last entry that it was read from."""
    attempts: tuple[Attempt, ...]
    lessons: tuple[Lesson, ...]
    trends: tuple[SeriesTrend, ...]


def ledger(reader: Reader) -> Ledger:
    found = grids(reader, Viewer.EXPORT)
    return Ledger(
        format="forge-ledger",
        version=1,
        journal_head=reader.head()[1],
        attempts=in_order(reader, found),
        lessons=lessons(reader),
        trends=tuple(
            SeriesTrend(pupil=grid.pupil, series=grid.series, **dict(trend))
            for grid in found
            for trend in grid.trends
            if trend.missions
        ),
    )


def schema_text() -> str:
    """What forge-ledger.schema.json, beside this file, must hold."""
    schema = {"$schema": GenerateJsonSchema.schema_dialect, **Ledger.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"
