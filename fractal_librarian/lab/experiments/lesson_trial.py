"""A lesson's trial: writes and locks its plan, plays it with the engine, and journals the result.

A trial's folder is named after its inputs. So the same request resumes it, and a different text,
model, scenario or number of seeds starts another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.files import write_atomically
from fractal_librarian.base.toml import toml_value, validate
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.facts import LessonTrialled, TrialOutcome
from fractal_librarian.evals.forge.ledger_records import ERASED, valid_name
from fractal_librarian.evals.forge.trials import Trial, read_trial
from fractal_librarian.evals.review import claims
from fractal_librarian.journal import Journal, Json, Role, to_json
from fractal_librarian.journal.entries import digest
from fractal_librarian.lab import providers, scenarios
from fractal_librarian.lab.experiments import engine, registration
from fractal_librarian.lab.experiments.classifiers import ContrastOutcome
from fractal_librarian.lab.experiments.designs import ExperimentCell
from fractal_librarian.lab.experiments.plan import (
    WITH_LESSON,
    WITHOUT_LESSON,
    ExperimentKind,
    ExperimentPlan,
)
from fractal_librarian.lab.experiments.report import report, write_page
from fractal_librarian.lab.experiments.scoring import ModelStatus
from fractal_librarian.lab.experiments.storage import CellOutput, ExperimentFolder
from fractal_librarian.lab.providers import ModelSpec
from fractal_librarian.lab.scenarios import MakeBroker
from fractal_librarian.lab.scenarios.scenario import locate

_ACTIONS = {
    ContrastOutcome.HELPS: "Keep offering the lesson.",
    ContrastOutcome.HURTS: "Stop offering the lesson.",
    ContrastOutcome.MIXED: "Stop offering the lesson.",
    ContrastOutcome.NO_DIFFERENCE_SHOWN: "Change nothing, and claim no gain.",
}


class TrialUnfinished(Exception):
    """The trial has no result yet. The message says why."""


@dataclass(frozen=True)
class TrialProgress:
    plays: int
    left: tuple[ExperimentCell, ...]
    seconds_left: float | None
    """From the mean of the plays so far. None before the first."""


OnPlay = Callable[[ExperimentCell, CellOutput | str, TrialProgress], None]
"""Called after each play, with its result or the fault that ended it."""


@dataclass(frozen=True)
class PlannedTrial:
    lesson: str
    version: int
    spec: ModelSpec
    scripted: bool
    scenarios: tuple[str, ...]
    folder: ExperimentFolder

    def progress(self) -> TrialProgress:
        cells, answers = registration.load(self.folder).cells(), self.folder.answers.rows()
        played = {answer.cell for answer in answers}
        return _progress(len(cells), [cell for cell in cells if cell.id not in played], answers)


def prepare(
    journal: Journal,
    lesson: str,
    spec: ModelSpec,
    names: Sequence[str],
    *,
    seeds: int,
    scripted: bool = False,
) -> PlannedTrial:
    """Lock a trial of the lesson's latest text, or find the one that has these inputs.

    `names` are scenarios, groups, files or folders. `scripted` says that the model is a script.
    """
    with journal.reading() as reader:
        claim = claims.of_lesson(reader, lesson)
    if claim.text == ERASED:
        raise InputError(f"The text of {claim.id} was erased. Write the lesson again.")
    chosen = scenarios.select(names)
    plan: Json = {
        "version": 1,
        "kind": ExperimentKind.LESSON,
        "question": f"Does {claim.id} v{claim.version} help {spec.model} to pass these scenarios?",
        "lesson": claim.text,
        "seed": 1,
        "arms": [WITHOUT_LESSON, WITH_LESSON],
        "models": {
            ("scripted" if scripted else spec.model): spec.model_dump(
                mode="json", exclude_none=True
            )
        },
        "questions": {"scenarios": [locate(name, Path.cwd()) for name in names], "seeds": seeds},
        "actions": _ACTIONS,
    }
    validate(ExperimentPlan, plan, "The options")
    inputs = digest(to_json([plan, [one.model_dump_json() for one in chosen]]))
    folder = ExperimentFolder(journal.path.parent / "trials" / f"{claim.id}-{inputs[:12]}")
    if not registration.is_locked(folder):
        text = "".join(f"{key} = {toml_value(value)}\n" for key, value in plan.items())
        folder.root.mkdir(parents=True, exist_ok=True)
        write_atomically(folder.plan, text.encode())
        registration.lock(folder, lambda: journal)
    played = tuple(one.name for one in chosen)
    return PlannedTrial(claim.id, claim.version, spec, scripted, played, folder)


def run(
    journal: Journal, trial: PlannedTrial, make_broker: MakeBroker, on_play: OnPlay, *, by: str
) -> Trial:
    """Play what is left, and record the result. Raise TrialUnfinished if there is none."""
    folder, start, by = trial.folder, trial.progress(), valid_name(by)
    earlier_faults = len(folder.faults.rows())

    def after_cell(phase: str, done: int, total: int) -> None:
        if phase != "answers" or total != len(start.left):
            return
        cell, answers = start.left[done - 1], folder.answers.rows()
        results: dict[str, CellOutput | str] = {answer.cell: answer for answer in answers}
        results |= {fault.cell: fault.reason for fault in folder.faults.rows()[earlier_faults:]}
        if cell.id in results:
            on_play(cell, results[cell.id], _progress(start.plays, start.left[done:], answers))

    engine.run(folder, providers.connect, make_broker, after_cell)
    return _record(journal, trial, by)


def _progress(
    plays: int, left: Sequence[ExperimentCell], answers: Sequence[CellOutput]
) -> TrialProgress:
    seconds = len(left) * fmean(answer.seconds for answer in answers) if answers else None
    return TrialProgress(plays, tuple(left), seconds)


def _record(journal: Journal, trial: PlannedTrial, by: str) -> Trial:
    """Journal the result, unless it is there already."""
    found = report(trial.folder)
    write_page(found, trial.folder.page)
    result = found.lanes[0]
    if result.status is not ModelStatus.SCORED:
        raise TrialUnfinished(result.reason)
    faults, answers = {arm.name: arm.unscored for arm in result.arms}, trial.folder.answers.rows()
    fact = LessonTrialled(
        lesson=trial.lesson,
        version=trial.version,
        experiment=found.registered.locks[0].digest,
        model=trial.spec.model,
        scripted=trial.scripted,
        outcome=TrialOutcome(str(result.contrast)),
        pairs=result.comparisons[0].paired,
        faults_with=faults[WITH_LESSON],
        faults_without=faults[WITHOUT_LESSON],
        tokens=sum(answer.input_tokens + answer.output_tokens for answer in answers),
        seconds=round(sum(answer.seconds for answer in answers)),
        by=by,
    )
    body = {"server": trial.spec.base_url or "", "scenarios": ", ".join(trial.scenarios)}
    with journal.writing() as writer:
        lesson = lessons.find(writer, trial.lesson, brief=True)
        for earlier in lesson.latest_trials:
            if (earlier.experiment, earlier.pairs) == (fact.experiment, fact.pairs):
                return earlier
        return read_trial(writer, writer.append(lesson.mission, Role.MENTOR, fact, body))
