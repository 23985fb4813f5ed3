"""Pre-registration: locks a plan and its questions by hash, and records later amendments.

Each lock's digest covers the previous one, so editing an earlier lock is detected.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import validate
from fractal_librarian.evals import reason
from fractal_librarian.journal import Journal, Json, to_json
from fractal_librarian.journal.entries import digest
from fractal_librarian.lab.experiments import designs, questions
from fractal_librarian.lab.experiments.designs import ExperimentCell
from fractal_librarian.lab.experiments.plan import ExperimentKind, ExperimentPlan, read_plan
from fractal_librarian.lab.experiments.storage import (
    ExperimentFolder,
    ExperimentQuestion,
    RowFile,
    TimestampedRow,
)

OpenJournal = Callable[[], Journal]


class PlanLock(TimestampedRow):
    """A folder's first row is the original lock. Each later row is an amendment."""

    plan: Json
    questions: str
    loop_version: int
    reason: str = ""
    changed: tuple[str, ...] = ()
    after_data: bool = False
    digest: str = ""

    def with_digest(self, previous: str) -> "PlanLock":
        content = self.model_dump(mode="json", exclude={"digest"})
        return self.but(digest=digest(to_json([previous, content])))


@dataclass(frozen=True)
class LockedPlan:
    plan: ExperimentPlan
    questions: tuple[ExperimentQuestion, ...]
    locks: tuple[PlanLock, ...]

    @property
    def lock(self) -> PlanLock:
        return self.locks[-1]

    @property
    def stale(self) -> bool:
        return (
            self.plan.kind is ExperimentKind.REASONING
            and self.lock.loop_version != reason.LOOP_VERSION
        )

    def cells(self) -> list[ExperimentCell]:
        """Return all cells, shuffled by the seed so that arms and models are interleaved."""
        stored = self.lock.plan
        loop = self.lock.loop_version if self.plan.kind is ExperimentKind.REASONING else None
        cells = []
        for question in self.questions:
            asked = _digest_of([question])
            for model, spec in sorted(stored["models"].items()):
                for arm in sorted(self.plan.arms):
                    inputs = to_json([asked, arm, model, spec, stored["context"], loop])
                    cells.append(ExperimentCell(digest(inputs)[:20], question, arm, model))
        Random(self.plan.seed).shuffle(cells)
        return cells


def is_locked(folder: ExperimentFolder) -> bool:
    return bool(_locks(folder).rows())


def lock(folder: ExperimentFolder, open_journal: OpenJournal) -> LockedPlan:
    with folder.locked():
        if is_locked(folder):
            raise InputError(f"The plan is locked already. {_amend_hint(folder)}")
        if folder.has_data:
            raise InputError(
                f"{folder.data} already has data, so it cannot be locked. Use a new folder."
            )
        plan = read_plan(folder.plan)
        _locks(folder).append(
            _new_lock(folder, plan, _make_questions(folder, plan, open_journal)).with_digest("")
        )
        return load(folder)


def amend(folder: ExperimentFolder, reason_text: str, open_journal: OpenJournal) -> LockedPlan:
    if not reason_text.strip():
        raise InputError("An amendment needs a reason. Say why with --reason.")
    with folder.locked():
        old, plan = load(folder), read_plan(folder.plan)
        if plan.kind is not old.plan.kind:
            raise InputError("A plan's kind cannot be amended. Start again in another folder.")
        asked = list(old.questions)
        # The journal has grown since the lock, and that alone must not change the questions.
        if plan.kind is not ExperimentKind.STATE or _sampling_inputs(plan) != _sampling_inputs(
            old.plan
        ):
            asked = _make_questions(folder, plan, open_journal)
        if not (changed := _changes(old, plan, asked)):
            raise InputError(f"Nothing has changed since the lock. Edit {folder.plan} first.")
        new = _new_lock(folder, plan, asked)
        new = new.but(reason=reason_text.strip(), changed=changed, after_data=folder.has_data)
        _locks(folder).append(new.with_digest(old.lock.digest))
        return load(folder)


def load(folder: ExperimentFolder) -> LockedPlan:
    """Return the plan as last locked or amended, ignoring later edits to its file."""
    lock_file = _locks(folder)
    if not (locks := lock_file.rows()):
        fix = f"Lock one with: librarian experiment lock {folder.root}"
        raise InputError(f"{folder.root} has no locked plan. {fix}")
    for previous, one in zip(["", *(one.digest for one in locks)], locks, strict=False):
        if one.with_digest(previous) != one:
            raise InputError(f"{lock_file.path} does not match its hash. Restore it.")
    frozen = folder.questions(locks[-1].questions)
    if _digest_of(asked := frozen.rows()) != locks[-1].questions:
        raise InputError(f"{frozen.path} has changed since the lock. Restore it.")
    return LockedPlan(
        validate(ExperimentPlan, locks[-1].plan, str(lock_file.path)), tuple(asked), tuple(locks)
    )


def load_unchanged(folder: ExperimentFolder) -> LockedPlan:
    locked, plan = load(folder), read_plan(folder.plan)
    asked = (
        list(locked.questions)
        if plan.kind is ExperimentKind.STATE
        else _predefined_questions(folder, plan)
    )
    if changed := _changes(locked, plan, asked):
        raise InputError(f"Changed since the lock: {'; '.join(changed)}. {_amend_hint(folder)}")
    return locked


def _locks(folder: ExperimentFolder) -> RowFile[PlanLock]:
    return RowFile(folder.root / "lock.jsonl", PlanLock)


def _amend_hint(folder: ExperimentFolder) -> str:
    return f'Record a change with: librarian experiment amend {folder.root} --reason "..."'


def _make_questions(
    folder: ExperimentFolder, plan: ExperimentPlan, open_journal: OpenJournal
) -> list[ExperimentQuestion]:
    if plan.kind is not ExperimentKind.STATE:
        return _predefined_questions(folder, plan)
    with open_journal().reading() as reader:
        return questions.draw(reader, plan)


def _predefined_questions(
    folder: ExperimentFolder, plan: ExperimentPlan
) -> list[ExperimentQuestion]:
    if plan.kind.plays_scenarios:
        return designs.ScenarioDesign.questions(plan, folder.root)
    probes_file = plan.questions.probes
    return designs.read_probes(folder.root / probes_file if probes_file else None)


def _sampling_inputs(plan: ExperimentPlan) -> object:
    return plan.seed, plan.questions, plan.context


def _new_lock(
    folder: ExperimentFolder, plan: ExperimentPlan, asked: list[ExperimentQuestion]
) -> PlanLock:
    folder.questions(hashed := _digest_of(asked)).replace(asked)
    return PlanLock(
        plan=plan.model_dump(mode="json"), questions=hashed, loop_version=reason.LOOP_VERSION
    )


def _digest_of(asked: list[ExperimentQuestion]) -> str:
    return digest(to_json([question.model_dump(mode="json") for question in asked]))


def _changes(
    old: LockedPlan, plan: ExperimentPlan, asked: list[ExperimentQuestion]
) -> tuple[str, ...]:
    changed = list(_differences(old.plan.model_dump(mode="json"), plan.model_dump(mode="json")))
    if _digest_of(asked) != old.lock.questions:
        changed.append("the questions")
    if old.stale:
        changed.append(f"the loop, from version {old.lock.loop_version} to {reason.LOOP_VERSION}")
    return tuple(changed)


def _differences(old: object, new: object, *keys: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), *keys, key)
    elif isinstance(old, dict) or isinstance(new, dict):
        yield f"{'.'.join(keys)}, {'added' if old is None else 'removed'}"
    elif old != new:
        yield f"{'.'.join(keys)}, from {to_json(old)} to {to_json(new)}"
