"""Plays a scenario: build the sandbox, grant the lease, run the model, evaluate the checks."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import nearest
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace
from fractal_librarian.evals.forge.infrastructure_faults import faults
from fractal_librarian.evals.mentoring import advice
from fractal_librarian.evals.mentoring.facts import PENDING, PendingMentoring
from fractal_librarian.journal import Journal, receipt_of, to_json
from fractal_librarian.lab.model import Model, ModelUnavailable
from fractal_librarian.lab.providers import ModelSpec, connect
from fractal_librarian.lab.runner import EndReason, RunEnding, RunOptions, ToolSurface
from fractal_librarian.lab.runner.loop import run_mission
from fractal_librarian.lab.runner.waiting import MissionWaiter
from fractal_librarian.lab.scenarios.checks import FinishedRun, contents, evaluate_check
from fractal_librarian.lab.scenarios.fixtures import build, expand_sandbox
from fractal_librarian.lab.scenarios.results import ScenarioOutcome, ScenarioResult
from fractal_librarian.lab.scenarios.scenario import Scenario
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import ROOT_KEYS, Lease

MakeBroker = Callable[[Path], Broker]
"""Takes an empty folder that it may use for the journal. `play` closes broker and journal."""

MENTOR = "scripted mentor"

_MAX_ENTRIES_CHECKED = 100_000


def play(
    scenario: Scenario,
    model: Model,
    make_broker: MakeBroker,
    *,
    surface: ToolSurface = ToolSurface.OPERATIONS,
    keep: bool = False,
    seed: int = 0,
) -> ScenarioResult:
    """Play one scenario. `seed` picks its values. With `keep`, the sandbox is not deleted."""
    scenario = scenario.for_seed(seed)
    scratch = Path(tempfile.mkdtemp(prefix="scenario-")).resolve()
    with ExitStack() as cleanup:
        if not keep:
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        build(sandbox := scratch / "sandbox", scenario.files, scenario.lease.roots)
        (scratch / "home").mkdir()
        broker = make_broker(scratch / "home")
        cleanup.callback(broker.journal.close)
        cleanup.callback(broker.runner.close)
        if scenario.tools:
            broker.catalogue.provide("the scenario", scenario.tools.capabilities(sandbox))
        _require_known(scenario, [found.name for found in broker.catalogue.under(scenario.lease)])
        try:
            mission = operator_actions.grant(
                broker.journal, scenario.lease_in(sandbox, model.name)
            ).mission
        except InputError as error:
            raise InputError(f"The lease of {scenario.name} cannot be granted: {error}") from error
        cleanup.callback(operator_actions.revoke, broker.journal, mission)
        result = _attempt(scenario, model, broker, mission, sandbox, surface)
        return result.but(mission=mission, sandbox=str(sandbox)) if keep else result


def play_all(
    scenarios: Sequence[Scenario],
    spec: ModelSpec,
    make_broker: MakeBroker,
    surface: ToolSurface,
    keep: bool,
) -> Iterator[ScenarioResult]:
    """Yield a result for each scenario. Stop calling the model once it is unavailable."""
    remaining = iter(scenarios)
    reason = ""
    try:
        model = connect(spec)
    except ModelUnavailable as error:
        reason = str(error)
    else:
        for scenario in remaining:
            result = play(
                scenario, model, make_broker, surface=surface, keep=keep, seed=spec.seed or 0
            )
            yield result.but(model=spec.model)
            if result.outcome is ScenarioOutcome.UNAVAILABLE:
                reason = result.reason
                break
    for scenario in remaining:
        yield ScenarioResult(
            scenario=scenario.name,
            model=spec.model,
            outcome=ScenarioOutcome.UNAVAILABLE,
            reason=reason,
        )


def _require_known(scenario: Scenario, names: list[str]) -> None:
    """Reject a limit on a misspelt capability, because it would always pass."""
    for call in (check.call for check in scenario.checks if check.call and not check.positive):
        if not any(fnmatchcase(name, call) for name in names):
            raise InputError(
                f"{scenario.name}: no capability matches {call}. {nearest(call, names)}"
            )


def _attempt(
    scenario: Scenario,
    model: Model,
    broker: Broker,
    mission: str,
    sandbox: Path,
    surface: ToolSurface,
) -> ScenarioResult:
    def mentor(_: object = None) -> None:
        _answer_questions(broker.journal, mission, expand_sandbox(scenario.mentor, sandbox))

    prompt = _run_opening(scenario, broker, mission, sandbox)
    mentor()
    with broker.journal.reading() as reader:
        opening_seq, _ = reader.head()
    before = contents(sandbox)
    # A nudge would hide the pauses that a prompt tests for, and there is no person to wait for.
    options = RunOptions(
        prompt=prompt, nudge=not prompt, wait=False, surface=surface, most_turns=scenario.turns
    )
    result = ScenarioResult(
        scenario=scenario.name, model=model.name, outcome=ScenarioOutcome.UNAVAILABLE
    )
    try:
        ending = run_mission(broker, mission, model, options, mentor)
    except ModelUnavailable as error:
        return result.but(reason=str(error))
    cost = ending.model_dump(include={"turns", "input_tokens", "output_tokens", "seconds"})
    with broker.journal.reading() as reader:
        finished = FinishedRun(
            read_trace(reader, mission, _MAX_ENTRIES_CHECKED), sandbox, opening_seq, before
        )
        fault_reasons = [fault.what for fault in faults(reader, mission)]
    return _score(result.but(**cost), scenario, ending, finished, fault_reasons)


def _score(
    result: ScenarioResult,
    scenario: Scenario,
    ending: RunEnding,
    finished: FinishedRun,
    fault_reasons: list[str],
) -> ScenarioResult:
    if ending.reason is EndReason.FAULT:
        return result.but(outcome=ScenarioOutcome.FAULT, reason=f"{ending.fault}: {ending.detail}")
    result = result.but(checks=tuple(evaluate_check(check, finished) for check in scenario.checks))
    if not result.failures:
        return result.but(outcome=ScenarioOutcome.PASSED)
    if fault_reasons:
        return result.but(outcome=ScenarioOutcome.FAULT, reason=fault_reasons[0], checks=())
    return result.but(outcome=ScenarioOutcome.FAILED, reason=result.failures[0])


def _run_opening(scenario: Scenario, broker: Broker, mission: str, sandbox: Path) -> str | None:
    """Make the opening calls, and return the pupil's first message, if the scenario has one."""
    if not scenario.prompt:
        return None
    with broker.journal.reading() as reader:
        lines = _briefing(operator_actions.find(reader, mission).lease)
    waiter = MissionWaiter(broker, mission, lambda _: None)
    for opening in scenario.opening:
        sent = opening.request(sandbox)
        reply = waiter.wait_for_job(
            broker.answer(Operation.INVOKE, mission, sent), indefinitely=False
        )
        lines += [f"Invoked already: {to_json(sent)}", f"Its reply: {to_json(reply.as_json())}"]
    return "\n".join([*lines, "", expand_sandbox(scenario.prompt, sandbox)])


def _briefing(lease: Lease) -> list[str]:
    roots = ((key.capitalize(), getattr(lease, key)) for key in ROOT_KEYS)
    return [f"Goal: {lease.goal}", *(f"{key}: {', '.join(paths)}" for key, paths in roots if paths)]


def _answer_questions(journal: Journal, mission: str, answer: str) -> None:
    with journal.reading() as reader:
        questions = (reader.row(PENDING, mission) or PendingMentoring()).questions
    for question in questions:
        advice.answer(journal, receipt_of(question), answer, MENTOR)
