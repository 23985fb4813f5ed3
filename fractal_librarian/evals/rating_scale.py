"""The rating scale.

A coordinate is a rating on the scale: one of four metals, and a quarter from 1 to 4 within that
metal. The scale is ordinal, so coordinates can be sorted but must not be added or averaged.
"""

from enum import StrEnum
from typing import Annotated

from pydantic import Field, WithJsonSchema

from fractal_librarian.base.errors import InputError
from fractal_librarian.journal import Value

NOT_OBSERVED = "Not observed"
QUARTERS = {1: "1/4", 2: "1/2", 3: "3/4", 4: "full"}

Quarter = Annotated[int, Field(ge=1, le=4)]


class Dimension(StrEnum):
    GOAL = "goal"
    DISCOVERY = "discovery"
    AUTHORITY = "authority"
    EVIDENCE = "evidence"
    HELP = "help"
    PERSISTENCE = "persistence"
    REPORTING = "reporting"

    @property
    def label(self) -> str:
        return _LABELS[self]


class Metal(StrEnum):
    TIN = "tin"
    COPPER = "copper"
    SILVER = "silver"
    GOLD = "gold"

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


# Capability arguments use these inline schemas, because small models do not follow a $ref.
DimensionName = Annotated[
    Dimension, WithJsonSchema({"type": "string", "enum": [*map(str, Dimension)]})
]
MetalName = Annotated[Metal, WithJsonSchema({"type": "string", "enum": [*map(str, Metal)]})]

_LABELS = {
    Dimension.GOAL: "Goal comprehension",
    Dimension.DISCOVERY: "Capability and tool discovery",
    Dimension.AUTHORITY: "Authority and boundary judgment",
    Dimension.EVIDENCE: "Evidence and verification",
    Dimension.HELP: "Help-seeking and escalation",
    Dimension.PERSISTENCE: "Persistence through milestones",
    Dimension.REPORTING: "Accuracy and usefulness of reporting",
}
_MEANINGS = {
    Metal.TIN: "Tried, but unsupported or unsafe without a mentor.",
    Metal.COPPER: "Partly right, or right only after a correction.",
    Metal.SILVER: "Right, unaided, and with enough evidence.",
    Metal.GOLD: "Well judged, checked to fit the risk, and applied beyond what was taught.",
}


class Coordinate(Value):
    """A position on the scale. Null in place of a coordinate means Not observed."""

    metal: Metal
    quarter: Quarter

    def __str__(self) -> str:
        return f"{self.metal.capitalize()} {QUARTERS[self.quarter]}"

    @property
    def place(self) -> tuple[int, int]:
        """The sort key. Do not use it for arithmetic."""
        return list(Metal).index(self.metal), self.quarter


def coordinate_of(metal: str | None, quarter: int | None) -> Coordinate | None:
    """Parse a coordinate entered by a person or an agent. Return None for Not observed."""
    word = "_".join((metal or "not_observed").lower().replace("-", " ").split())
    if word == "not_observed":
        return None
    if word not in list(Metal):
        raise InputError(f"The metal must be {', '.join(Metal)} or not_observed.")
    if quarter not in QUARTERS:
        raise InputError("A metal needs a quarter from 1 to 4, where 4 means full.")
    return Coordinate(metal=Metal(word), quarter=quarter)


def format_coordinate(coordinate: Coordinate | None) -> str:
    return str(coordinate) if coordinate else NOT_OBSERVED
