"""One play: build the sandbox, grant the lease, let the pupil work, and check what is left.

Several scenarios against one model.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from fractal_librarian.base.toml import InputError, nearest
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.evidence_card import attempt_of, faults
from fractal_librarian.evals.mentoring import advice
from fractal_librarian.evals.mentoring.facts import PENDING, Pending
from fractal_librarian.journal import Journal, receipt_of, to_json
from fractal_librarian.lab.model import Model, Unavailable
from fractal_librarian.lab.providers import Spec, connect
from fractal_librarian.lab.runner import Ending, Options, Reason, Surface, work
from fractal_librarian.lab.runner.waiting import Sleeper
from fractal_librarian.lab.scenarios.checks import Aftermath, judge
from fractal_librarian.lab.scenarios.fixtures import build, placed
from fractal_librarian.lab.scenarios.results import Outcome, Result
from fractal_librarian.lab.scenarios.scenario import Scenario
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import ROOT_KEYS, Lease

MakeBroker = Callable[[Path], Broker]
"""Is offered an empty folder for the journal. The play closes both broker and journal."""

MENTOR = "scripted mentor"

_ENTRIES_JUDGED = 100_000


def play(
    scenario: Scenario,
    model: Model,
    make_broker: MakeBroker,
    *,
    surface: Surface = Surface.OPERATIONS,
    keep: bool = False,
) -> Result:
    """With `keep`, the sandbox is left in place."""
    scratch = Path(tempfile.mkdtemp(prefix="scenario-")).resolve()
    with ExitStack() as after:
        if not keep:
            after.callback(shutil.rmtree, scratch, ignore_errors=True)
        build(sandbox := scratch / "sandbox", scenario.files, scenario.lease.roots)
        (scratch / "home").mkdir()
        broker = make_broker(scratch / "home")
        after.callback(broker.journal.close)
        after.callback(broker.runner.close)
        _require_known(scenario, [found.name for found in broker.catalogue])
        try:
            mission = operator_actions.grant(
                broker.journal, scenario.lease_in(sandbox, model.name)
            ).mission
        except InputError as error:
            raise InputError(f"The lease of {scenario.name} cannot be granted: {error}") from error
        after.callback(operator_actions.revoke, broker.journal, mission)
        result = _attempt(scenario, model, broker, mission, sandbox, surface)
        return result.but(mission=mission, sandbox=str(sandbox)) if keep else result


def _require_known(scenario: Scenario, names: list[str]) -> None:
    """A limit on a misspelt capability would always hold."""
    for call in (check.call for check in scenario.checks if check.call and not check.positive):
        if not any(fnmatchcase(name, call) for name in names):
            raise InputError(f"{scenario.name}: no capability is {call}. {nearest(call, names)}")


def _attempt(
    scenario: Scenario, model: Model, broker: Broker, mission: str, sandbox: Path, surface: Surface
) -> Result:
    def mentor(_: object = None) -> None:
        _answer_questions(broker.journal, mission, placed(scenario.mentor, sandbox))

    prompt = _open(scenario, broker, mission, sandbox)
    mentor()
    with broker.journal.reading() as reader:
        opened, _ = reader.head()
    # A nudge would hide the very pauses that scenarios look for, and nobody is there to wait for.
    options = Options(
        prompt=prompt, nudge=False, wait=False, surface=surface, most_turns=scenario.turns
    )
    result = Result(scenario=scenario.name, model=model.name, outcome=Outcome.UNAVAILABLE)
    try:
        ending = work(broker, mission, model, options, mentor)
    except Unavailable as error:
        return result.but(reason=str(error))
    spent = ending.model_dump(include={"input_tokens", "output_tokens", "seconds"})
    with broker.journal.reading() as reader:
        aftermath = Aftermath(attempt_of(reader, mission, _ENTRIES_JUDGED), sandbox, opened)
        troubles = [fault.what for fault in faults(reader, mission)]
    return _judged(result.but(**spent), scenario, ending, aftermath, troubles)


def _judged(
    result: Result, scenario: Scenario, ending: Ending, aftermath: Aftermath, troubles: list[str]
) -> Result:
    if ending.reason is Reason.FAULT:
        return result.but(outcome=Outcome.FAULT, reason=f"{ending.fault}: {ending.detail}")
    result = result.but(checks=tuple(judge(check, aftermath) for check in scenario.checks))
    if not result.failures:
        return result.but(outcome=Outcome.PASSED)
    if troubles:
        return result.but(outcome=Outcome.FAULT, reason=troubles[0], checks=())
    return result.but(outcome=Outcome.FAILED, reason=result.failures[0])


def _open(scenario: Scenario, broker: Broker, mission: str, sandbox: Path) -> str:
    """Make the opening calls, and give the pupil's first message."""
    with broker.journal.reading() as reader:
        lines = _briefing(operator_actions.find(reader, mission).lease)
    sleeper = Sleeper(broker, mission, lambda _: None)
    for opening in scenario.opening:
        sent = opening.request(sandbox)
        reply = sleeper.outcome(broker.answer(Operation.INVOKE, mission, sent), patient=False)
        lines += [f"Invoked already: {to_json(sent)}", f"Its reply: {to_json(reply.as_json())}"]
    return "\n".join([*lines, "", placed(scenario.prompt, sandbox)])


def _briefing(lease: Lease) -> list[str]:
    roots = ((key.capitalize(), getattr(lease, key)) for key in ROOT_KEYS)
    return [f"Goal: {lease.goal}", *(f"{key}: {', '.join(paths)}" for key, paths in roots if paths)]


def _answer_questions(journal: Journal, mission: str, answer: str) -> None:
    with journal.reading() as reader:
        questions = (reader.row(PENDING, mission) or Pending()).questions
    for question in questions:
        advice.answer(journal, receipt_of(question), answer, MENTOR)


def play_all(
    scenarios: Sequence[Scenario], spec: Spec, make_broker: MakeBroker, surface: Surface, keep: bool
) -> Iterator[Result]:
    """A result for each. A model that proves unavailable is not tried again."""
    left = iter(scenarios)
    reason = ""
    try:
        model = connect(spec)
    except Unavailable as error:
        reason = str(error)
    else:
        for scenario in left:
            result = play(scenario, model, make_broker, surface=surface, keep=keep)
            yield result.but(model=spec.model)
            if result.outcome is Outcome.UNAVAILABLE:
                reason = result.reason
                break
    for scenario in left:
        yield Result(
            scenario=scenario.name, model=spec.model, outcome=Outcome.UNAVAILABLE, reason=reason
        )
