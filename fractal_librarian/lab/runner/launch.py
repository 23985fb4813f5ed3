"""Starts or resumes a run for `librarian run`: choices, lease, lock and signals."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import ClassVar

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.toml import validate
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Fact, Journal, Json, Role
from fractal_librarian.journal.entries import digest
from fractal_librarian.lab.model import ModelUnavailable
from fractal_librarian.lab.providers import ModelSpec, connect
from fractal_librarian.lab.runner.loop import run_mission
from fractal_librarian.lab.runner.options import OnEvent, RunEnding, RunEvent, RunOptions
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.terms import Lease


class RunLaunched(Fact):
    """The body holds the `spec` and `options`, which `--resume` reuses."""

    kind: ClassVar[str] = "run_launched"
    version: int = 1


class RunInterrupted(Exception):
    """SIGINT or SIGTERM ended the run. The message says how to resume it."""


def launch(
    journal: Journal,
    target: Lease | str,
    choices: Json,
    start_broker: Callable[[], AbstractContextManager[Broker]],
    on_event: OnEvent,
) -> tuple[str, RunEnding]:
    """Grant a lease or resume the named mission, and run it. Return its id and the ending.

    `choices` holds fields of ModelSpec and RunOptions. On resume, they override the last run's.
    Raise InputError if they are invalid, the model is unavailable or the mission is being run.
    """
    mission = _mission_id(journal, target) if isinstance(target, str) else ""
    spec, options = _resolve_choices(journal, mission, choices)
    lease = _with_model(target, spec) if isinstance(target, Lease) else None
    try:
        model = connect(spec)
    except ModelUnavailable as error:
        raise InputError(str(error)) from error
    with start_broker() as broker:
        journal = broker.journal
        journal.secrets.add(spec.key() or "")

        def masked(event: RunEvent) -> None:
            on_event(replace(event, text=journal.secrets.remove_from(event.text)))

        if lease:
            mission = operator_actions.grant(journal, lease).mission
        with _run_lock(journal, mission), _resumable(mission):
            _save_choices(journal, mission, spec, options)
            _record_model(journal, mission, spec)
            on_event(RunEvent("start", f"{spec.model} is working on {mission}."))
            return mission, run_mission(broker, mission, model, options, masked)


def resume_hint(mission: str) -> str:
    return f"To resume: librarian run --resume {mission}"


def _mission_id(journal: Journal, name: str) -> str:
    with journal.reading() as reader:
        return operator_actions.find(reader, name).id


def _resolve_choices(journal: Journal, mission: str, choices: Json) -> tuple[ModelSpec, RunOptions]:
    spec = {name: choices[name] for name in ModelSpec.model_fields if name in choices}
    options = {name: choices[name] for name in RunOptions.model_fields if name in choices}
    if mission:
        spec, options = _merge_saved_choices(journal, mission, spec, options)
    if "model" not in spec:
        raise InputError("Name a model, as in --model ollama:NAME or --model anthropic:NAME.")
    return validate(ModelSpec, spec, "The options"), validate(RunOptions, options, "The options")


def _with_model(lease: Lease, spec: ModelSpec) -> Lease:
    return validate(Lease, lease.model_dump() | {"model": spec.model}, "--model")


def _record_model(journal: Journal, mission: str, spec: ModelSpec) -> None:
    """Amend the lease if the model changed, because it is a condition of the attempt."""
    with journal.reading() as reader:
        found = operator_actions.find(reader, mission)
    if found.lease.model != spec.model and not found.state.ended:
        operator_actions.amend(
            journal, mission, lambda old: _with_model(old, spec), reason="Run by this model."
        )


def _save_choices(journal: Journal, mission: str, spec: ModelSpec, options: RunOptions) -> None:
    body = {"spec": spec.model_dump(mode="json"), "options": options.model_dump(mode="json")}
    with journal.writing() as writer:
        writer.append(mission, Role.OPERATOR, RunLaunched(), body)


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
    return old | spec, body.get("options", {}) | options


@contextmanager
def _run_lock(journal: Journal, mission: str) -> Iterator[None]:
    """Allow one run per mission. The kernel releases the lock when the process exits."""
    path = journal.path.parent / "runs" / digest(mission)[:32]
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as lock:
        if not try_lock(lock):
            raise InputError(f"Another run is working on {mission}. End it first.")
        yield


@contextmanager
def _resumable(mission: str) -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, and add the resume command to the error."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except ModelUnavailable as error:
        raise InputError(f"{error}\n{resume_hint(mission)}") from error
    except KeyboardInterrupt:
        raise RunInterrupted(f"Interrupted. {resume_hint(mission)}") from None
    finally:
        signal.signal(signal.SIGTERM, previous)
