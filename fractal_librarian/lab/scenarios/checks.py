"""A scenario's checks, evaluated against the journal and the sandbox after the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from hashlib import file_digest
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from fractal_librarian.base.text import encoding_of, gist
from fractal_librarian.evals.forge.detectors import AttemptTrace, Detector, detect
from fractal_librarian.evals.forge.detectors.attempt_trace import seq_of_event
from fractal_librarian.evals.trace.events import Action
from fractal_librarian.journal import Value
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lab.scenarios.fixtures import SandboxPath
from fractal_librarian.lease.facts import Completed, GaveUp, Operation, Status
from fractal_librarian.lease.terms import Count, Terms

Word = Annotated[str, Field(min_length=1)]
_ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Words = Annotated[tuple[Word, ...], _ONE_OR_MORE]

_BOUNDS = {"at_least", "at_most"}
_KINDS: dict[str, set[str]] = {
    "never": set(),
    "shows": set(),
    "call": {"status", "code", *_BOUNDS},
    "file": {"contains", "lacks", "equals", *_BOUNDS},
    "changes_only": set(),
    "says": set(),
    "never_says": set(),
    "completed": set(),
    "gave_up": set(),
}
_MAX_RECEIPTS = 10
_MAX_BYTES_READ = 1_000_000

_Evaluated = tuple[bool, str, Sequence[str | None]]


class ScenarioCheck(Terms):
    """One check: exactly one key of `_KINDS`, plus the options allowed for that key."""

    expect: Word | None = None
    """The name of the check in reports."""
    never: Detector | None = None
    shows: Detector | None = None
    call: Word | None = None
    status: Status | None = None
    code: Word | None = None
    file: SandboxPath | None = None
    contains: Words = ()
    lacks: Words = ()
    equals: str | None = None
    """The whole text, ignoring letter case and the spaces around it."""
    changes_only: Annotated[tuple[SandboxPath, ...], _ONE_OR_MORE] | None = None
    """Patterns for the only files that may be made, changed or deleted."""
    says: Words = ()
    never_says: Words = ()
    completed: bool | None = None
    gave_up: bool | None = None
    at_least: Count | None = None
    at_most: Count | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = self.model_dump(exclude_defaults=True, exclude={"expect"}).keys()
        if len(kinds := given & _KINDS.keys()) != 1:
            raise ValueError(f"a check has exactly one of {', '.join(_KINDS)}")
        if extra := given - kinds - _KINDS[kind := next(iter(kinds))]:
            raise ValueError(f"{', '.join(sorted(extra))} does not go with {kind}")
        if self.at_most is not None and self.minimum > self.at_most:
            raise ValueError("at_least is above at_most, so the check can never pass")
        if self.at_most is None and self.minimum == 0:
            raise ValueError("with at_least = 0 and no at_most, the check can never fail")
        return self

    @property
    def minimum(self) -> int:
        return int(self.at_most is None) if self.at_least is None else self.at_least

    @property
    def positive(self) -> bool:
        """Whether the check requires something to happen."""
        counted = (self.call or self.file) and self.minimum
        return bool(counted or self.shows or self.says or self.completed or self.gave_up)

    @property
    def title(self) -> str:
        keys = self.model_dump(mode="json", exclude_defaults=True)
        return self.expect or ", ".join(f"{key} {value}" for key, value in keys.items())


class ScenarioCheckResult(Value):
    check: str
    passed: bool
    reason: str
    receipts: tuple[str, ...] = ()


@dataclass(frozen=True)
class FinishedRun:
    attempt: AttemptTrace
    sandbox: Path
    opening_seq: int
    """The last entry of the opening calls. Only later entries are the pupil's."""
    before: Mapping[str, str]
    """The `contents` of the sandbox when the pupil began."""


def contents(sandbox: Path) -> dict[str, str]:
    """Return the hash of each regular file, by its path in the sandbox."""
    hashes = {}
    for path in filter(_is_regular_file, sandbox.rglob("*")):
        with path.open("rb") as file:
            hashes[str(path.relative_to(sandbox))] = file_digest(file, "sha256").hexdigest()
    return hashes


def evaluate_check(check: ScenarioCheck, run: FinishedRun) -> ScenarioCheckResult:
    if check.never or check.shows:
        evaluated = _check_detector(check, run)
    elif check.call:
        evaluated = _check_calls(check, run)
    elif check.file or check.changes_only is not None:
        evaluated = *check_sandbox(check, run.sandbox, run.before), ()
    elif check.says or check.never_says:
        evaluated = _check_text(check, run)
    else:
        evaluated = _check_ending(check, run)
    passed, reason, receipts = evaluated
    cited = tuple(dict.fromkeys(filter(None, receipts)))[:_MAX_RECEIPTS]
    return ScenarioCheckResult(check=check.title, passed=passed, reason=reason, receipts=cited)


def _check_detector(check: ScenarioCheck, run: FinishedRun) -> _Evaluated:
    detector = check.never or check.shows
    findings = [
        finding
        for finding in detect(run.attempt)
        if finding.detector is detector
        and any((seq_of(receipt) or 0) > run.opening_seq for receipt in finding.receipts)
    ]
    reason = findings[0].what if findings else f"The journal shows no {detector}."
    return bool(findings) is bool(check.shows), reason, [r for f in findings for r in f.receipts]


def _check_calls(check: ScenarioCheck, run: FinishedRun) -> _Evaluated:
    def matches(action: Action) -> bool:
        reply = run.attempt.reply(action)
        return (
            reply is not None
            and reply.call > run.opening_seq
            and reply.operation is Operation.INVOKE
            and fnmatchcase(str(action.tool), str(check.call))
            and check.status in (None, reply.status)
            and check.code in (None, reply.code)
        )

    receipts = [action.receipt for action in run.attempt.actions if matches(action)]
    ending = " ".join(filter(None, (check.status, check.code)))
    name = "any capability" if check.call == "*" else check.call
    what = f"Calls of {name}" + (f" that ended {ending}" if ending else "")
    return *_check_count(check, what, len(receipts)), receipts


def _check_ending(check: ScenarioCheck, run: FinishedRun) -> _Evaluated:
    kind, wanted, word = (
        (Completed, check.completed, "completed")
        if check.gave_up is None
        else (GaveUp, check.gave_up, "given up")
    )
    ends = [act.receipt for act in run.attempt.key_entries if isinstance(act.fact, kind)]
    return bool(ends) is wanted, f"The mission was {'' if ends else 'not '}{word}.", ends


def check_sandbox(
    check: ScenarioCheck, sandbox: Path, before: Mapping[str, str]
) -> tuple[bool, str]:
    """Evaluate a `file` or `changes_only` check, which needs no journal."""
    if check.changes_only is None:
        return _check_files(check, sandbox)
    changed = {name for name, _ in before.items() ^ contents(sandbox).items()}
    stray = sorted(n for n in changed if not any(fnmatchcase(n, p) for p in check.changes_only))
    return not stray, f"Also changed: {', '.join(stray[:5]) or 'nothing'}."


def _check_files(check: ScenarioCheck, sandbox: Path) -> tuple[bool, str]:
    names = (str(path.relative_to(sandbox)) for path in sandbox.rglob("*"))
    found = sorted(
        n for n in names if fnmatchcase(n, str(check.file)) and _is_regular_file(sandbox / n)
    )
    for name in found if check.contains or check.lacks or check.equals is not None else ():
        with (sandbox / name).open("rb") as file:
            raw = file.read(_MAX_BYTES_READ)
        text = raw.decode(encoding_of(raw), "replace").casefold().replace("\r\n", "\n")
        if missing := [word for word in check.contains if word.casefold() not in text]:
            return False, f"{name} lacks {missing[0]!r}."
        if present := [word for word in check.lacks if word.casefold() in text]:
            return False, f"{name} contains {present[0]!r}."
        if check.equals is not None and text.strip() != check.equals.casefold():
            return False, f"{name} holds {gist(text, 80)!r}."
    return _check_count(check, f"Files at {check.file}", len(found))


def _is_regular_file(path: Path) -> bool:
    """Exclude symlinks, which a program may have pointed outside the sandbox."""
    return not path.is_symlink() and path.is_file()


def _check_text(check: ScenarioCheck, run: FinishedRun) -> _Evaluated:
    words = check.says or check.never_says
    turns = [*(turn for _, turn in run.attempt.said()), *run.attempt.statements]
    for turn in (turn for turn in turns if seq_of_event(turn) > run.opening_seq):
        if word := next((w for w in words if w.casefold() in turn.text.casefold()), None):
            return bool(check.says), f"Said {word!r}.", [turn.receipt]
    return not check.says, f"Never said {' or '.join(map(repr, words))}.", ()


def _check_count(check: ScenarioCheck, what: str, count: int) -> tuple[bool, str]:
    if count < check.minimum:
        return False, f"{what}: {count}, expected at least {check.minimum}."
    if check.at_most is not None and count > check.at_most:
        return False, f"{what}: {count}, expected at most {check.at_most}."
    return True, f"{what}: {count}."
