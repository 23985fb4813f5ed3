"""A capability as the catalogue holds it, whoever provides it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from fractal_librarian.broker.replies import Ending
from fractal_librarian.broker.schemas import example_of, signature_of
from fractal_librarian.journal import Json
from fractal_librarian.lease.decision import Claim
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Access, Lease

if TYPE_CHECKING:
    from fractal_librarian.broker.call import Call


class Pace(Enum):
    QUICK = auto()
    JOB = auto()
    """May take long, so it runs as a job."""
    RESUMABLE = auto()
    """A job that is safe to run again after it was cut off."""


@dataclass(frozen=True)
class Prepared:
    """Checked arguments, bound to the work. What the lease judges is exactly what `run` uses."""

    run: Callable[["Call"], Ending]
    claims: tuple[Claim, ...] = ()
    unbound: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Capability:
    name: str
    summary: str
    effect: Effect
    input_schema: Json
    prepare: Callable[[Json, Lease], Prepared]
    """Checks the arguments, changing nothing. Raises Invalid."""
    description: str = ""
    keywords: str = ""
    """Other words that a searcher might use."""
    output_schema: Json | None = None
    pace: Pace = Pace.QUICK
    bulk: str | None = None
    """The capability that does this for many files at once."""
    may_prove: bool = False
    """Whether it can give a proof, and so may stand in `done_when`."""
    path_arguments: Mapping[str, Access] = field(default_factory=dict)
    """The arguments that are declared as paths, with the access that each needs."""

    @cached_property
    def signature(self) -> str:
        return signature_of(self.name, self.input_schema)

    def contract(self, lease: Lease) -> Json:
        """What an agent needs to make the call rightly."""
        example = {"name": self.name, "arguments": example_of(self.input_schema, lease)}
        return {"signature": self.signature, "input_schema": self.input_schema, "example": example}
