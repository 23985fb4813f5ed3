"""The veto, which denies a mission's first change until the agent has checked something.

Each call is reduced to marks. A mark is a digest of a path or other target, so that permanent facts
contain no text from the agent. A read verifies a change if they share a mark, and a check such as a
test run verifies any change. The first-mutate evaluation compares the same marks, so the two always
agree.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from posixpath import normpath

from fractal_librarian.journal import Json, Value
from fractal_librarian.lease.terms import Lease

VETO = "veto"
"""The rule's name."""

CHECKED = "checked"
"""The mark of a check, which verifies any change."""

_MAX_READS = 100
_MAX_SUFFIX_PARTS = 8


class VetoArm(StrEnum):
    """The side of the A/B comparison to which a mission was randomly assigned."""

    VETO = "veto"
    CONTROL = "control"


class VetoMarks(Value):
    """The marks of one call. Stored as the call's `bearing`."""

    gives: tuple[str, ...] = ()
    """The marks of what it reads before it changes anything."""
    needs: tuple[str, ...] = ()
    """Any one of these marks verifies its change. Empty if it changes nothing."""


class VetoState(Value):
    """An armed veto, from the grant until the first change is allowed."""

    seen: tuple[tuple[int, str], ...] = ()
    """The latest calls, each with its marks in one string, which is cheap to store."""
    vetoed: bool = False

    def verifies(self, marks: VetoMarks) -> bool:
        seen = (mark for _, marks in self.seen for mark in marks.split())
        return not {*marks.gives, *seen}.isdisjoint(marks.needs)

    def after_read(self, call: int, marks: Iterable[str]) -> "VetoState":
        seen = (*self.seen, (call, " ".join(marks)))
        checks = [pair for pair in seen if pair[1] == CHECKED]
        reads = [pair for pair in seen if pair[1] not in (CHECKED, "")]
        return self.but(seen=(*checks[:1], *checks[1:][-1:], *reads[-_MAX_READS:]))

    def after_failure(self, call: int, *, ran: bool) -> "VetoState":
        """Forget a failed read. After a veto it still counts, since a new file cannot be read."""
        if self.vetoed:
            return self
        kept = (pair for pair in self.seen if pair[0] != call or (ran and pair[1] == CHECKED))
        return self.but(seen=tuple(kept))


@dataclass(frozen=True)
class VetoCheck:
    """The call that a vetoed agent is told to make before it tries its change again."""

    name: str
    arguments: Json = field(default_factory=dict)
    path_argument: str | None = None
    """The argument that takes the path being changed, if the check needs one."""


def candidate_checks(
    lease: Lease, declared: VetoCheck | None, paths: Iterable[str], marks: VetoMarks
) -> Iterator[tuple[str, Json]]:
    """Yield the name and arguments of each call that would verify a change, best first."""
    for path in paths:
        if declared and declared.path_argument:
            yield declared.name, declared.arguments | {declared.path_argument: path}
        elif not marks_of_read([normpath(path)]).isdisjoint(marks.needs):
            yield "files.read", {"path": path}
    if declared and not declared.path_argument:
        yield declared.name, declared.arguments
    for name, effect in lease.effects.items():
        if effect == "check" and {*name}.isdisjoint("*?["):
            yield name, {}


def marks_of_read(targets: Iterable[str]) -> set[str]:
    return {m for t in targets for m in (_mark("is", t), *(_mark("ends", e) for e in _suffixes(t)))}


def marks_of_change(targets: Iterable[str]) -> set[str]:
    """A relative path matches any absolute path that ends with it."""
    return {
        mark
        for target in targets
        for mark in (_mark("ends", target), *(_mark("is", e) for e in (target, *_suffixes(target))))
    }


def _suffixes(path: str) -> list[str]:
    parts = path.split("/")[1:][-_MAX_SUFFIX_PARTS:] if path.startswith("/") else []
    return ["/".join(parts[n:]) for n in range(len(parts))]


def _mark(relation: str, target: str) -> str:
    return hashlib.sha256(f"{relation} {target}".encode(errors="replace")).hexdigest()[:12]
