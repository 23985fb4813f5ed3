"""Export the whole ledger as one document, or mentors' advice as training examples.

Exports are for the operator, so no rating is hidden. The names and docstrings of the classes that
`Ledger` contains appear in forge-ledger.schema.json, so those names must not change.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic.json_schema import GenerateJsonSchema

from fractal_librarian.evals.forge.attempts import Attempt, Trend, grids
from fractal_librarian.evals.forge.ledger_records import entries_of
from fractal_librarian.evals.forge.lessons import Lesson, lessons
from fractal_librarian.evals.forge.ratings import EXPORT
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.evals.trace.events import CallReported
from fractal_librarian.journal import Entry, Json, Reader, Value
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import MissionStatus, load

CALLS_AROUND = 8


class ExampleCall(Value):
    receipt: str
    operation: str
    name: str
    status: str
    sent: Json | None
    got: Json | None
    witnessed: bool


class TrainingExample(Value):
    """One piece of advice, with the calls made before and after it."""

    version: Literal[1] = 1
    receipt: str
    mission: str
    pupil: str | None
    goal: str
    before: tuple[ExampleCall, ...]
    question: Json | None
    correction: str
    mentor: str
    model_labelled: bool
    after: tuple[ExampleCall, ...]
    """The calls up to the next advice. They are not necessarily correct."""


def examples(reader: Reader) -> Iterator[TrainingExample]:
    """Yield one example for each piece of advice whose text has not been erased."""
    for entry, fact in list(entries_of(reader, Advised, None)):
        if not (text := (reader.body(entry.seq) or {}).get("text")):
            continue
        mission, calls = entry.mission, (Replied, CallReported)
        following = next(reader.entries(mission, [Advised], after=entry.seq, limit=1), None)
        end = following.seq if following else reader.head()[0] + 1
        before = reader.entries(
            mission, calls, before=entry.seq, newest_first=True, limit=CALLS_AROUND
        )
        after = reader.entries(mission, calls, after=entry.seq, before=end, limit=CALLS_AROUND)
        lease = load(reader, mission).lease
        yield TrainingExample(
            receipt=entry.receipt,
            mission=mission,
            pupil=lease.pupil,
            goal=lease.goal,
            before=tuple(_example_calls(reader, before))[::-1],
            question=reader.body(fact.question) if fact.question else None,
            correction=text,
            mentor=fact.mentor,
            model_labelled=fact.model,
            after=tuple(_example_calls(reader, after)),
        )


def _example_calls(reader: Reader, entries: Iterable[Entry]) -> Iterator[ExampleCall]:
    for entry in entries:
        body = reader.body(entry.seq)
        match entry.fact:
            case Replied() as reply:
                yield ExampleCall(
                    receipt=entry.receipt,
                    operation=reply.operation,
                    name=reply.name,
                    status=reply.status,
                    sent=reader.body(reply.call),
                    got=body,
                    witnessed=not reply.runtime,
                )
            case CallReported(tool=tool, outcome=outcome):
                yield ExampleCall(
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
    """The contents of forge-ledger.json. The scale is ordinal: do not average it."""

    format: Literal["forge-ledger"]
    version: Literal[1]
    journal_head: str
    """The hash of the last journal entry at the time of the export."""
    attempts: tuple[Attempt, ...]
    lessons: tuple[Lesson, ...]
    trends: tuple[SeriesTrend, ...]


def ledger(reader: Reader) -> Ledger:
    found = grids(reader, EXPORT)
    attempts = (each for grid in found for each in grid.attempts)
    return Ledger(
        format="forge-ledger",
        version=1,
        journal_head=reader.head()[1],
        attempts=tuple(sorted(attempts, key=lambda each: load(reader, each.mission).grant.seq)),
        lessons=lessons(reader),
        trends=tuple(
            SeriesTrend(pupil=grid.pupil, series=grid.series, **dict(trend))
            for grid in found
            for trend in grid.trends
            if trend.missions
        ),
    )


def schema_text() -> str:
    """Return the expected contents of forge-ledger.schema.json."""
    schema = {"$schema": GenerateJsonSchema.schema_dialect, **Ledger.model_json_schema()}
    # The published schema calls this type "State".
    return json.dumps(schema, indent=2).replace(MissionStatus.__name__, "State") + "\n"
