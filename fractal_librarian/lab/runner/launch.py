"""Starts or resumes a run for `librarian run`: choices, lease, lock and signals."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import validate
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.lessons import series_of
from fractal_librarian.journal import Journal, Json, Role
from fractal_librarian.lab.model import Model, ModelUnavailable
from fractal_librarian.lab.providers import ModelSpec, connect
from fractal_librarian.lab.runner import unattended
from fractal_librarian.lab.runner.loop import run_mission
from fractal_librarian.lab.runner.options import EndReason, OnEvent, RunEnding, RunEvent, RunOptions
from fractal_librarian.lab.runner.record import RunLaunched
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import Mission
from fractal_librarian.lease.terms import Lease


class RunInterrupted(Exception):
    """SIGINT or SIGTERM ended the run. The message says how to resume it."""


def launch(
    journal: Journal,
    target: Path | str,
    choices: Json,
    load_lease: Callable[[Path], Lease],
    start_broker: Callable[[], AbstractContextManager[Broker]],
    on_event: OnEvent,
) -> tuple[str, RunEnding]:
    """Grant a lease file or resume the named mission, and run it. Return its id and the ending.

    `choices` holds fields of ModelSpec and RunOptions. On resume, they override the last run's.
    Raise InputError if they are invalid, the model is unavailable or another run is in the way.
    An unattended run ends its mission whatever happens, or records why it could not start one.
    """
    alone, working_on = bool(choices.get("unattended")), ""
    with _signals_interrupt(alone), ExitStack() as stack:
        try:
            mission = _find(journal, target).id if isinstance(target, str) else ""
            for killed in unattended.end_killed(journal, spare=mission):
                on_event(RunEvent("start", f"Ended {killed}, whose run was killed."))
            lease = (
                load_lease(target) if isinstance(target, Path) else _find(journal, mission).lease
            )
            spec, options = _resolve_choices(journal, mission, choices)
            lease, model = _with_model(lease, spec), connect(spec)
            journal.secrets.add(spec.key() or "")
            if mission:
                stack.enter_context(unattended.mission_lock(journal, mission))
            stack.enter_context(unattended.series_lock(journal, series_of(lease), unattended=alone))
            broker = stack.enter_context(start_broker())
            journal = broker.journal
            journal.secrets.add(spec.key() or "")
            if not mission:
                mission = operator_actions.grant(journal, lease).mission
                stack.enter_context(unattended.mission_lock(journal, mission))
            working_on = mission
            return mission, _run(broker, mission, spec, model, options, on_event)
        except BaseException as error:
            if alone:
                _record_failure(journal, working_on, str(target), error)
            hint = resume_hint(working_on) if working_on and not alone else ""
            if isinstance(error, ModelUnavailable):
                raise InputError(f"{error}\n{hint}".strip()) from error
            if isinstance(error, KeyboardInterrupt):
                raise RunInterrupted(f"Interrupted. {hint}".strip()) from None
            raise


def _run(
    broker: Broker,
    mission: str,
    spec: ModelSpec,
    model: Model,
    options: RunOptions,
    on_event: OnEvent,
) -> RunEnding:
    journal = broker.journal

    def masked(event: RunEvent) -> None:
        on_event(replace(event, text=journal.secrets.remove_from(event.text)))

    _save_choices(journal, mission, spec, options)
    _record_model(journal, mission, spec)
    on_event(RunEvent("start", f"{spec.model} is working on {mission}."))
    ending = run_mission(broker, mission, model, options, masked)
    if options.unattended and not ending.mission_is_over:
        detail = ending.detail if ending.fault else ""
        unattended.end_mission(journal, mission, ending.reason, detail, ending.said)
    return ending


def _record_failure(journal: Journal, mission: str, job: str, error: BaseException) -> None:
    interrupted = isinstance(error, KeyboardInterrupt)
    message = "It was interrupted by a signal." if interrupted else str(error) or repr(error)
    message = journal.secrets.remove_from(message)
    if not mission:
        unattended.record_not_started(journal, job, message)
    elif interrupted:
        unattended.end_mission(journal, mission, EndReason.INTERRUPTED)
    else:
        unattended.end_mission(journal, mission, unattended.CRASHED, message)


def resume_hint(mission: str) -> str:
    return f"To resume: librarian run --resume {mission}"


def _find(journal: Journal, name: str) -> Mission:
    with journal.reading() as reader:
        return operator_actions.find(reader, name)


def _resolve_choices(journal: Journal, mission: str, choices: Json) -> tuple[ModelSpec, RunOptions]:
    spec = {name: choices[name] for name in ModelSpec.model_fields if name in choices}
    options = {name: choices[name] for name in RunOptions.model_fields if name in choices}
    if mission:
        spec, options = _merge_saved_choices(journal, mission, spec, options)
    if "model" not in spec:
        raise InputError("Name a model, as in --model ollama:NAME or --model anthropic:NAME.")
    if options.get("unattended") and choices.get("wait"):
        raise InputError("--unattended never waits for a person. Leave out --wait.")
    return validate(ModelSpec, spec, "The options"), validate(RunOptions, options, "The options")


def _with_model(lease: Lease, spec: ModelSpec) -> Lease:
    return validate(Lease, lease.model_dump() | {"model": spec.model}, "--model")


def _record_model(journal: Journal, mission: str, spec: ModelSpec) -> None:
    """Amend the lease if the model changed, because it is a condition of the attempt."""
    found = _find(journal, mission)
    if found.lease.model != spec.model and not found.state.ended:
        operator_actions.amend(
            journal, mission, lambda old: _with_model(old, spec), reason="Run by this model."
        )


def _save_choices(journal: Journal, mission: str, spec: ModelSpec, options: RunOptions) -> None:
    body = {"spec": spec.model_dump(mode="json"), "options": options.model_dump(mode="json")}
    with journal.writing() as writer:
        writer.append(mission, Role.OPERATOR, RunLaunched(unattended=options.unattended), body)


def _merge_saved_choices(
    journal: Journal, mission: str, spec: Json, options: Json
) -> tuple[Json, Json]:
    """Return the last run's spec and options, updated with the given ones."""
    with journal.reading() as reader:
        last = next(reader.entries(mission, [RunLaunched], newest_first=True, limit=1), None)
        body = (reader.body(last.seq) if last else None) or {}
    old = body.get("spec", {})
    # Never send a key to a different server than the one it was given for.
    if spec.get("model", old.get("model")) != old.get("model"):
        old = {}
    elif spec.get("base_url", old.get("base_url")) != old.get("base_url"):
        old.pop("key_variable", None)
    return old | spec, body.get("options", {}) | {"unattended": False} | options


@contextmanager
def _signals_interrupt(also_hangup: bool) -> Iterator[None]:
    """Treat the first SIGTERM like Ctrl-C. Ignore later ones, so that the ending is recorded."""
    seen = False

    def interrupt(*_: object) -> None:
        nonlocal seen
        if not seen:
            seen = True
            raise KeyboardInterrupt

    numbers = [signal.SIGTERM]
    if also_hangup and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
