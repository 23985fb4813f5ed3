"""The whole ledger as one document, for the operator. Nothing in it is veiled."""

import json
from typing import Literal

from pydantic.json_schema import GenerateJsonSchema

from fractal_librarian.evals.forge.attempts import Attempt
from fractal_librarian.evals.forge.lessons import Lesson, lessons
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.forge.trends import Trend, grids, in_order
from fractal_librarian.journal import Reader, Value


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
