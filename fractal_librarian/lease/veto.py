"""What a mission has looked at, for the veto on an unchecked first change.

A mark is a digest of something that was read, so that facts hold no agent's words. A read verifies
a change if they share a mark. The verdict compares the same marks.
"""

import hashlib
from collections.abc import Iterable
from enum import StrEnum

from fractal_librarian.journal import Value

VETO = "veto"
"""The rule's name."""

CHECKED = "checked"
"""The mark of a check, which verifies any change."""

_REMEMBERED = 100
_DEEPEST_ENDING = 8


class Arm(StrEnum):
    """The side of an A/B comparison that a mission drew."""

    VETO = "veto"
    CONTROL = "control"


class Bearing(Value):
    """What one call means to the veto."""

    gives: tuple[str, ...] = ()
    """The marks of what it looks at, before it changes anything."""
    needs: tuple[str, ...] = ()
    """The marks of which any one verifies its change. Empty if it changes nothing."""


class Watch(Value):
    """An armed veto, from the grant until the first change is let through."""

    seen: tuple[tuple[int, str], ...] = ()
    """The latest calls, each with its marks in one string, which is cheap to store."""
    vetoed: bool = False

    def verifies(self, bearing: Bearing) -> bool:
        seen = (mark for _, marks in self.seen for mark in marks.split())
        return not {*bearing.gives, *seen}.isdisjoint(bearing.needs)

    def after_look(self, call: int, marks: Iterable[str]) -> "Watch":
        seen = (*self.seen, (call, " ".join(marks)))
        checks = [pair for pair in seen if pair[1] == CHECKED]
        reads = [pair for pair in seen if pair[1] not in (CHECKED, "")]
        return self.but(seen=(*checks[:1], *checks[1:][-1:], *reads[-_REMEMBERED:]))

    def after_failure(self, call: int, *, ran: bool) -> "Watch":
        """After a veto, trying is enough: a file that is yet to be made cannot be read."""
        if self.vetoed:
            return self
        kept = (pair for pair in self.seen if pair[0] != call or (ran and pair[1] == CHECKED))
        return self.but(seen=tuple(kept))


def marks_of_read(targets: Iterable[str]) -> set[str]:
    return {m for t in targets for m in (_mark("is", t), *(_mark("ends", e) for e in _endings(t)))}


def marks_of_change(targets: Iterable[str]) -> set[str]:
    """A relative path is taken for the absolute one that ends in it."""
    return {
        mark
        for target in targets
        for mark in (_mark("ends", target), *(_mark("is", e) for e in (target, *_endings(target))))
    }


def _endings(path: str) -> list[str]:
    parts = path.split("/")[1:][-_DEEPEST_ENDING:] if path.startswith("/") else []
    return ["/".join(parts[n:]) for n in range(len(parts))]


def _mark(relation: str, target: str) -> str:
    return hashlib.sha256(f"{relation} {target}".encode(errors="replace")).hexdigest()[:12]
