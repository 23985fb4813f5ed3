"""`librarian run`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.base.text import gist
from fractal_librarian.base.toml import validate
from fractal_librarian.broker.lease_check import require_sound, warnings_under
from fractal_librarian.journal import Journal, Json
from fractal_librarian.lab.model import Unavailable
from fractal_librarian.lab.providers import Spec, connect
from fractal_librarian.lab.runner import Ending, Event, Options, Reason, Surface, work
from fractal_librarian.lab.runner.options import in_charge, remember, remembered
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.file import override, read_lease
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.cli.lease import Settings
from fractal_librarian.service.cli.output import AsJson, Exit, Failure, print_json, say, tell
from fractal_librarian.service.serving import running
from fractal_librarian.service.settings import read_settings, with_settings
from fractal_librarian.service.wiring import load_catalogue, open_journal

_LONGEST_LINE = 300


def run(
    lease: Path | None = None,
    /,
    *,
    model: str | None = None,
    resume: str | None = None,
    base_url: str | None = None,
    key_variable: str | None = None,
    prompt: str | None = None,
    context_tokens: int | None = None,
    most_turns: int | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int | None = None,
    thinking_budget: int | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    surface: Surface | None = None,
    nudge: Annotated[bool | None, Parameter(negative="--no-nudge")] = None,
    wait: Annotated[bool | None, Parameter(negative="--no-wait")] = None,
    settings: Settings = (),
    mcp_config: Path | None = None,
    as_json: AsJson = False,
) -> Exit:
    """Grant a lease, and work its mission with a real model.

    Args:
        lease: The lease file.
        model: openai:NAME, anthropic:NAME, google:NAME or ollama:NAME.
        resume: Go on with this mission instead, with the choices of its last run.
        base_url: Where the model is served, such as http://127.0.0.1:8080/v1.
        key_variable: The environment variable that holds the key.
        prompt: Your first words to the model. Default: the mission's status.
        context_tokens: The size of the model's context. Default: 16000.
        most_turns: End after this many turns. Default: 200.
        max_tokens: The longest answer. Default: 4096.
        temperature: Default: the model's own.
        seed: For providers that take one.
        thinking_budget: Tokens to think with. 0 turns thinking off.
        timeout: Seconds for one turn, with its retries. Default: 600.
        retries: Default: as the provider's own library has it.
        surface: The three operations (the default), or a tool for each capability.
        nudge: Answer needless pauses from the lease. Default: yes.
        wait: Sleep through jobs, stops, approvals and questions. Default: yes.
        mcp_config: A file of mcpServers, whose tools become capabilities.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    if bool(lease) == bool(resume) or (resume and settings):
        raise Failure("Give either a lease file, or --resume MISSION. --set goes with a file.")
    journal = open_journal()
    mission = _find(journal, resume) if resume else ""
    spec, options = _choices(journal, mission, given)
    terms = _terms(lease, settings, spec) if lease else None
    try:
        pupil = connect(spec)
    except Unavailable as error:
        raise Failure(str(error)) from error
    with running(read_settings(), mcp_config) as broker:
        broker.journal.secrets.add(spec.key() or "")
        mission = operator_actions.grant(broker.journal, terms).mission if terms else mission
        with in_charge(broker.journal, mission), _resumable(mission):
            remember(broker.journal, mission, spec, options)
            _name_model(broker.journal, mission, spec)
            tell(f"{spec.model} is working on {mission}.")
            ending = work(broker, mission, pupil, options, lambda e: _show(broker.journal, e))
    _report(mission, ending, as_json=as_json)
    return Exit.DONE if ending.reason is Reason.COMPLETE else Exit.FAILED


def _find(journal: Journal, name: str) -> str:
    with journal.reading() as reader:
        return operator_actions.find(reader, name).id


def _choices(journal: Journal, mission: str, given: Json) -> tuple[Spec, Options]:
    spec = {name: given[name] for name in Spec.model_fields if name in given}
    options = {name: given[name] for name in Options.model_fields if name in given}
    if mission:
        spec, options = remembered(journal, mission, spec, options)
    if "model" not in spec:
        raise Failure("Name a model, as in --model ollama:NAME or --model anthropic:NAME.")
    return validate(Spec, spec, "The options"), validate(Options, options, "The options")


def _terms(file: Path, settings: tuple[str, ...], spec: Spec) -> Lease:
    lease = with_settings(_naming(override(read_lease(file), settings, Path.cwd()), spec))
    catalogue = load_catalogue()
    require_sound(lease, catalogue)
    for doubt in warnings_under(lease, catalogue, file):
        tell(f"Warning: {doubt}")
    return lease


def _naming(lease: Lease, spec: Spec) -> Lease:
    return validate(Lease, lease.model_dump() | {"model": spec.model}, "--model")


def _name_model(journal: Journal, mission: str, spec: Spec) -> None:
    """The model is one of the attempt's conditions, so a change of it goes on record."""
    with journal.reading() as reader:
        found = operator_actions.find(reader, mission)
    if found.lease.model != spec.model and not found.standing.ended:
        operator_actions.amend(
            journal, mission, lambda old: _naming(old, spec), reason="Run by this model."
        )


@contextmanager
def _resumable(mission: str) -> Iterator[None]:
    """However the run is cut short, say how to go on."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except Unavailable as error:
        raise Failure(f"{error}\n{_way_back(mission)}") from error
    except KeyboardInterrupt:
        raise Failure(f"Interrupted. {_way_back(mission)}", Exit.FAILED) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _way_back(mission: str) -> str:
    return f"To go on: librarian run --resume {mission}"


def _show(journal: Journal, event: Event) -> None:
    line = gist(journal.secrets.remove_from(event.text), _LONGEST_LINE)
    tell(f"Turn {line}" if event.kind == "turn" else f"  {event.kind:<8}{line}")


def _report(mission: str, ending: Ending, *, as_json: bool) -> None:
    if as_json:
        return print_json({"mission": mission, **ending.model_dump(mode="json")})
    fault = f"infrastructure fault ({ending.fault})" if ending.fault else None
    say(f"{mission}: {fault or ending.reason}. {ending.detail}".rstrip())
    if ending.reason is Reason.PAUSED and ending.said:
        say(f"It said: {ending.said}")
    say(
        f"Turns: {ending.turns}. Nudges: {ending.nudges}. Tokens: {ending.input_tokens:,} in, "
        f"{ending.output_tokens:,} out. Time: {ending.seconds:,.0f} s."
    )
    if ending.reason not in (Reason.COMPLETE, Reason.ENDED):
        say(_way_back(mission))
    return say(f"The evidence: librarian forge card {mission}")
