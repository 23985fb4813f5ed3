"""A capability as the catalogue holds it, whoever provides it.

What a lease adds to a capability whose provider cannot be taken at its word.
"""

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


from fractal_librarian.broker.schemas import Shape
from fractal_librarian.lease.argument_rules import Bindings, stated_effect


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


def effect_under(lease: Lease, found: Capability) -> Effect:
    """A lease fills in an unknown effect, and never changes a declared one."""
    return stated_effect(lease, found.name) if found.effect is Effect.UNKNOWN else found.effect


def terms_under(lease: Lease, found: Capability) -> Json:
    """For inspect: the effect, the rules for its arguments, and the strings that lack one."""
    terms: Json = {"effect": effect_under(lease, found)}
    bindings, shape = Bindings(lease, found.name), Shape.of(found.input_schema)
    said = {
        rule.argument: rule.describe()
        for rule in bindings.restrictive
        if not rule.exact or shape.types_at(rule.argument)
    }
    for place in shape.texts() if found.effect is Effect.UNKNOWN else ():
        rule = bindings.of(place)
        said[place] = rule.describe() if rule else "not bound: a call that gives it is denied"
    return terms | {"bindings": said} if said else terms
