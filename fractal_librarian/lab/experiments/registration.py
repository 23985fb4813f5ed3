"""Locks a plan by hash, and records each amendment after it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from fractal_librarian.base.toml import InputError, validate
from fractal_librarian.evals import reason
from fractal_librarian.journal import Journal, Json, to_json
from fractal_librarian.journal.entries import digest
from fractal_librarian.lab.experiments import designs, questions
from fractal_librarian.lab.experiments.design import Cell
from fractal_librarian.lab.experiments.plan import Kind, Plan, read_plan
from fractal_librarian.lab.experiments.storage import Dated, Folder, Ledger, Question

OpenJournal = Callable[[], Journal]


class Lock(Dated):
    """The first of a folder is the lock, and each later one is an amendment."""

    plan: Json
    questions: str
    loop_version: int
    reason: str = ""
    changed: tuple[str, ...] = ()
    after_data: bool = False
    digest: str = ""

    def sealed(self, previous: str) -> "Lock":
        content = self.model_dump(mode="json", exclude={"digest"})
        return self.but(digest=digest(to_json([previous, content])))


@dataclass(frozen=True)
class Registered:
    plan: Plan
    questions: tuple[Question, ...]
    locks: tuple[Lock, ...]

    @property
    def lock(self) -> Lock:
        return self.locks[-1]

    @property
    def stale(self) -> bool:
        return self.plan.kind is Kind.REASONING and self.lock.loop_version != reason.LOOP_VERSION

    def cells(self) -> list[Cell]:
        """In the seed's order, so that no arm or model is done before another begins."""
        stored = self.lock.plan
        loop = self.lock.loop_version if self.plan.kind is Kind.REASONING else None
        cells = []
        for question in self.questions:
            asked = _digest_of([question])
            for model, spec in sorted(stored["models"].items()):
                for arm in sorted(self.plan.arms):
                    shaping = to_json([asked, arm, model, spec, stored["context"], loop])
                    cells.append(Cell(digest(shaping)[:20], question, arm, model))
        Random(self.plan.seed).shuffle(cells)
        return cells


def lock(folder: Folder, open_journal: OpenJournal) -> Registered:
    with folder.held():
        if _locks(folder).rows():
            raise InputError(f"The plan is locked already. {_amend_it(folder)}")
        if folder.has_data:
            raise InputError(f"{folder.data} holds data, and a lock comes first. Use a new folder.")
        plan = read_plan(folder.plan)
        _locks(folder).append(_freeze(folder, plan, _ask(folder, plan, open_journal)).sealed(""))
        return load(folder)


def amend(folder: Folder, why: str, open_journal: OpenJournal) -> Registered:
    if not why.strip():
        raise InputError("An amendment needs a reason. Say why with --reason.")
    with folder.held():
        old, plan = load(folder), read_plan(folder.plan)
        if plan.kind is not old.plan.kind:
            raise InputError("A plan's kind cannot be amended. Begin anew in another folder.")
        asked = list(old.questions)
        # The journal has grown since the lock, and that alone must not change the questions.
        if plan.kind is not Kind.STATE or _drawn_by(plan) != _drawn_by(old.plan):
            asked = _ask(folder, plan, open_journal)
        if not (changed := _changes(old, plan, asked)):
            raise InputError(f"Nothing has changed since the lock. Edit {folder.plan} first.")
        new = _freeze(folder, plan, asked)
        new = new.but(reason=why.strip(), changed=changed, after_data=folder.has_data)
        _locks(folder).append(new.sealed(old.lock.digest))
        return load(folder)


def load(folder: Folder) -> Registered:
    """The plan as it was last locked or amended, whatever its file says now."""
    ledger = _locks(folder)
    if not (locks := ledger.rows()):
        fix = f"Lock one with: librarian experiment lock {folder.root}"
        raise InputError(f"{folder.root} holds no locked plan. {fix}")
    for previous, one in zip(["", *(one.digest for one in locks)], locks, strict=False):
        if one.sealed(previous) != one:
            raise InputError(f"{ledger.path} does not match its hash. Restore it.")
    frozen = folder.questions(locks[-1].questions)
    if _digest_of(asked := frozen.rows()) != locks[-1].questions:
        raise InputError(f"{frozen.path} is not as it was locked. Restore it.")
    return Registered(validate(Plan, locks[-1].plan, str(ledger.path)), tuple(asked), tuple(locks))


def load_unchanged(folder: Folder) -> Registered:
    registered, plan = load(folder), read_plan(folder.plan)
    asked = list(registered.questions) if plan.kind is Kind.STATE else _written(folder, plan)
    if changed := _changes(registered, plan, asked):
        raise InputError(f"Changed since the lock: {'; '.join(changed)}. {_amend_it(folder)}")
    return registered


def _locks(folder: Folder) -> Ledger[Lock]:
    return Ledger(folder.root / "lock.jsonl", Lock)


def _amend_it(folder: Folder) -> str:
    return f'Record a change with: librarian experiment amend {folder.root} --reason "..."'


def _ask(folder: Folder, plan: Plan, open_journal: OpenJournal) -> list[Question]:
    if plan.kind is not Kind.STATE:
        return _written(folder, plan)
    with open_journal().reading() as reader:
        return questions.draw(reader, plan)


def _written(folder: Folder, plan: Plan) -> list[Question]:
    if plan.kind is Kind.SURFACE:
        return designs.questions(plan.questions.scenarios)
    own = plan.questions.probes
    return designs.read_probes(folder.root / own if own else None)


def _drawn_by(plan: Plan) -> object:
    return plan.seed, plan.questions, plan.context


def _freeze(folder: Folder, plan: Plan, asked: list[Question]) -> Lock:
    folder.questions(hashed := _digest_of(asked)).replace(asked)
    return Lock(
        plan=plan.model_dump(mode="json"), questions=hashed, loop_version=reason.LOOP_VERSION
    )


def _digest_of(asked: list[Question]) -> str:
    return digest(to_json([question.model_dump(mode="json") for question in asked]))


def _changes(old: Registered, plan: Plan, asked: list[Question]) -> tuple[str, ...]:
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
