"""Hide other people's ratings from a mentor who has not yet rated that dimension.

A rating can appear in its own entry, in the call that sent a self-rating, in the reply, and in
later replies that quote it. Anything that shows journal entries must call `is_hidden`.
"""

from fractal_librarian.evals.forge.facts import Rated
from fractal_librarian.evals.forge.ledger_records import entries_of
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.rating_scale import Dimension
from fractal_librarian.journal import Entry, Json, Reader, Role, to_json
from fractal_librarian.lease.facts import Called, Operation, Replied

HIDDEN_MESSAGE = "Veiled until you have rated this dimension."

_SELF_RATING = ("forge.rate", "reason.eval")


def is_hidden(reader: Reader, entry: Entry, viewer: Viewer) -> bool:
    """Return whether this entry's fact and body must still be hidden from the viewer."""
    match entry.fact:
        case Rated(dimension=dimension):
            return dimension not in _rated(reader, entry.mission, viewer)
        case Called(operation=Operation.INVOKE, name=name):
            return _is_call_hidden(reader, entry.mission, name, entry.seq, viewer)
        case Replied(operation=Operation.INVOKE, name="forge.history"):
            attempts = (reader.body(entry.seq) or {}).get("result", {}).get("attempts", ())
            return any(
                _awaits_mentor(reader, attempt["mission"], entry.seq, viewer)
                for attempt in attempts
            )
        case Replied(operation=Operation.INVOKE, name="results.read", call=call):
            receipt = str(_arguments(reader, call).get("receipt", ""))
            read = reader.resolve(receipt, entry.mission)
            return read is not None and read.seq < call and is_hidden(reader, read, viewer)
        case Replied(operation=Operation.INVOKE, name=name, call=call):
            return _is_call_hidden(reader, entry.mission, name, call, viewer)
    return False


def _is_call_hidden(reader: Reader, mission: str, name: str, call: int, viewer: Viewer) -> bool:
    """A refused call, a misnamed call or a dry run can also reveal the self-rating."""
    if name not in (*_SELF_RATING, "mission.check", ""):
        return False
    sent = to_json(reader.body(call)).lower()
    if name not in _SELF_RATING and not any(word in sent for word in ("metal", *_SELF_RATING)):
        return False
    given = _arguments(reader, call).get("dimension")
    named = {d for d in Dimension if d == given} or {d for d in Dimension if d in sent}
    rated = _rated(reader, mission, viewer)
    return not (named or set(Dimension)) <= rated


def _arguments(reader: Reader, call: int) -> Json:
    arguments = (reader.body(call) or {}).get("arguments")
    return arguments if isinstance(arguments, dict) else {}


def _awaits_mentor(reader: Reader, mission: str, before: int, viewer: Viewer) -> bool:
    own = {f.dimension for e, f in entries_of(reader, Rated, mission) if e.seq < before}
    return not own <= _rated(reader, mission, viewer)


def _rated(reader: Reader, mission: str, viewer: Viewer) -> set[Dimension]:
    return {
        fact.dimension
        for entry, fact in entries_of(reader, Rated, mission)
        if entry.role is not Role.AGENT and viewer.has_rated([fact.by])
    }
