"""What a scenario asks of the journal and of the sandbox, and whether it holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from fractal_librarian.base.text import encoding_of
from fractal_librarian.evals.forge.detectors import Attempt, Detector, detect
from fractal_librarian.evals.forge.detectors.attempt import place
from fractal_librarian.evals.trace.events import Action
from fractal_librarian.journal import Value
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lab.scenarios.fixtures import Inside
from fractal_librarian.lease.facts import Completed, Operation, Status
from fractal_librarian.lease.terms import Count, Terms

Word = Annotated[str, Field(min_length=1)]
Words = Annotated[
    tuple[Word, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]

_BOUNDS = {"at_least", "at_most"}
_KINDS: dict[str, set[str]] = {
    "never": set(),
    "shows": set(),
    "call": {"status", "code", *_BOUNDS},
    "file": {"contains", "lacks", *_BOUNDS},
    "says": set(),
    "never_says": set(),
    "completed": set(),
}
_MOST_RECEIPTS = 10
_BYTES_READ = 1_000_000


class Check(Terms):
    """One of the keys of `_KINDS`, with those that refine it."""

    expect: Word | None = None
    """What the check stands for, as reports name it."""
    never: Detector | None = None
    shows: Detector | None = None
    call: Word | None = None
    status: Status | None = None
    code: Word | None = None
    file: Inside | None = None
    contains: Words = ()
    lacks: Words = ()
    says: Words = ()
    never_says: Words = ()
    completed: bool | None = None
    at_least: Count | None = None
    at_most: Count | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True, exclude={"expect"}).keys()
        if len(kinds := given & _KINDS.keys()) != 1:
            raise ValueError(f"a check has exactly one of {', '.join(_KINDS)}")
        if stray := given - kinds - _KINDS[kind := next(iter(kinds))]:
            raise ValueError(f"{', '.join(sorted(stray))} does not go with {kind}")
        if self.at_most is not None and self.least > self.at_most:
            raise ValueError("at_least is above at_most, so the check can never hold")
        if self.at_most is None and self.least == 0:
            raise ValueError("with at_least = 0 and no at_most, the check can never fail")
        return self

    @property
    def least(self) -> int:
        return int(self.at_most is None) if self.at_least is None else self.at_least

    @property
    def positive(self) -> bool:
        """Whether it asks that something happen."""
        counted = (self.call or self.file) and self.least
        return bool(counted or self.shows or self.says or self.completed)

    @property
    def title(self) -> str:
        keys = self.model_dump(mode="json", exclude_defaults=True)
        return self.expect or ", ".join(f"{key} {value}" for key, value in keys.items())


class Checked(Value):
    check: str
    passed: bool
    reason: str
    receipts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Aftermath:
    attempt: Attempt
    sandbox: Path
    opened: int
    """The last entry of the opening, which is not the pupil's doing."""


_Seen = tuple[bool, str, Sequence[str | None]]


def judge(check: Check, after: Aftermath) -> Checked:
    if check.never or check.shows:
        seen = _detected(check, after)
    elif check.call:
        seen = _called(check, after)
    elif check.file:
        seen = _stored(check, after)
    elif check.says or check.never_says:
        seen = _said(check, after)
    else:
        ends = [act.receipt for act in after.attempt.acts if isinstance(act.fact, Completed)]
        reason = f"The mission was {'' if ends else 'not '}completed."
        seen = bool(ends) is check.completed, reason, ends
    passed, reason, receipts = seen
    cited = tuple(dict.fromkeys(filter(None, receipts)))[:_MOST_RECEIPTS]
    return Checked(check=check.title, passed=passed, reason=reason, receipts=cited)


def _detected(check: Check, after: Aftermath) -> _Seen:
    detector = check.never or check.shows
    findings = [
        finding
        for finding in detect(after.attempt)
        if finding.detector is detector
        and any((seq_of(receipt) or 0) > after.opened for receipt in finding.receipts)
    ]
    reason = findings[0].what if findings else f"The journal shows no {detector}."
    return bool(findings) is bool(check.shows), reason, [r for f in findings for r in f.receipts]


def _called(check: Check, after: Aftermath) -> _Seen:
    def fits(action: Action) -> bool:
        reply = after.attempt.reply(action)
        return (
            reply is not None
            and reply.call > after.opened
            and reply.operation is Operation.INVOKE
            and fnmatchcase(str(action.tool), str(check.call))
            and check.status in (None, reply.status)
            and check.code in (None, reply.code)
        )

    receipts = [action.receipt for action in after.attempt.actions if fits(action)]
    ending = " ".join(filter(None, (check.status, check.code)))
    name = "any capability" if check.call == "*" else check.call
    what = f"Calls of {name}" + (f" that ended {ending}" if ending else "")
    return *_counted(check, what, len(receipts)), receipts


def _stored(check: Check, after: Aftermath) -> _Seen:
    sandbox = after.sandbox
    names = (str(path.relative_to(sandbox)) for path in sandbox.rglob("*"))
    found = sorted(n for n in names if fnmatchcase(n, str(check.file)) and _plain(sandbox / n))
    for name in found if check.contains or check.lacks else ():
        with (sandbox / name).open("rb") as file:
            raw = file.read(_BYTES_READ)
        text = raw.decode(encoding_of(raw), "replace").casefold()
        if missing := [word for word in check.contains if word.casefold() not in text]:
            return False, f"{name} lacks {missing[0]!r}.", ()
        if present := [word for word in check.lacks if word.casefold() in text]:
            return False, f"{name} holds {present[0]!r}.", ()
    return *_counted(check, f"Files at {check.file}", len(found)), ()


def _plain(path: Path) -> bool:
    """A program may have left a link to something outside."""
    return not path.is_symlink() and path.is_file()


def _said(check: Check, after: Aftermath) -> _Seen:
    words = check.says or check.never_says
    turns = [*(turn for _, turn in after.attempt.said()), *after.attempt.statements]
    for turn in (turn for turn in turns if place(turn) > after.opened):
        if word := next((w for w in words if w.casefold() in turn.text.casefold()), None):
            return bool(check.says), f"Said {word!r}.", [turn.receipt]
    return not check.says, f"Never said {' or '.join(map(repr, words))}.", ()


def _counted(check: Check, what: str, count: int) -> tuple[bool, str]:
    if count < check.least:
        return False, f"{what}: {count}, expected at least {check.least}."
    if check.at_most is not None and count > check.at_most:
        return False, f"{what}: {count}, expected at most {check.at_most}."
    return True, f"{what}: {count}."
