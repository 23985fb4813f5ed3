"""What a lease adds to a capability whose provider cannot be taken at its word."""

from fractal_librarian.broker.contracts import Capability
from fractal_librarian.broker.shapes import Shape
from fractal_librarian.journal import Json
from fractal_librarian.lease.binding import Bindings, stated_effect
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.terms import Lease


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
