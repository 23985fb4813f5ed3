"""`librarian run`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fractal_librarian.base.text import gist
from fractal_librarian.broker.lease_validation import lease_warnings, require_valid
from fractal_librarian.lab.runner import EndReason, RunEnding, RunEvent, ToolSurface
from fractal_librarian.lab.runner.launch import RunInterrupted, launch, resume_hint
from fractal_librarian.lease.file import override, read_lease
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.cli.lease.writing import Overrides
from fractal_librarian.service.cli.output import AsJson, CommandError, Exit, print_json, say, tell
from fractal_librarian.service.serving import running
from fractal_librarian.service.settings import read_settings, with_settings
from fractal_librarian.service.webhook import delivering
from fractal_librarian.service.wiring import load_catalogue, open_journal

_MAX_LINE_LENGTH = 300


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
    surface: ToolSurface | None = None,
    nudge: Annotated[bool | None, Parameter(negative="--no-nudge")] = None,
    wait: Annotated[bool | None, Parameter(negative="--no-wait")] = None,
    unattended: bool = False,
    settings: Overrides = (),
    mcp_config: Path | None = None,
    as_json: AsJson = False,
) -> Exit:
    """Grant a lease, and run its mission with a model.

    Args:
        lease: The lease file.
        model: openai:NAME, anthropic:NAME, google:NAME or ollama:NAME.
        resume: Resume this mission instead, with the options of its last run.
        base_url: Where the model is served, such as http://127.0.0.1:8080/v1.
        key_variable: The environment variable that holds the key.
        prompt: The first user message. Default: the next step.
        context_tokens: The most context to use. Default: the server's size, or else 16000.
        most_turns: End after this many turns. Default: 200.
        max_tokens: The maximum length of an answer. Default: 4096.
        temperature: Default: the model's own.
        seed: The random seed, if the provider accepts one.
        thinking_budget: Tokens allowed for thinking. 0 turns thinking off.
        timeout: Seconds for one turn, including retries. Default: 600.
        retries: Retries for each turn. Default: set by the provider's library.
        surface: The three operations (the default), calls as JSON, or a tool for each capability.
        nudge: Tell the model to continue if it pauses needlessly. Default: yes.
        wait: Wait for jobs, stops, approvals and questions. Default: yes.
        unattended: For a timer: never wait for a person, and always end the mission.
        mcp_config: A file of mcpServers, whose tools become capabilities.
    """
    choices = {name: value for name, value in locals().items() if value is not None}
    if bool(lease) == bool(resume) or (resume and settings):
        raise CommandError("Give either a lease file, or --resume MISSION. --set goes with a file.")
    machine, journal = read_settings(), open_journal()
    load_lease, start_broker = partial(_load_lease, settings), partial(running, machine, mcp_config)
    with delivering(journal, machine.webhook, retry_after=(1, 4) if unattended else ()):
        try:
            mission, ending = launch(
                journal, lease or str(resume), choices, load_lease, start_broker, _show_event
            )
        except RunInterrupted as error:
            raise CommandError(str(error), Exit.FAILED) from None
        _show_ending(mission, ending, unattended=unattended, as_json=as_json)
    return Exit.DONE if ending.reason is EndReason.COMPLETE else Exit.FAILED


def _load_lease(settings: tuple[str, ...], file: Path) -> Lease:
    lease = with_settings(override(read_lease(file), settings, Path.cwd()))
    catalogue = load_catalogue()
    require_valid(lease, catalogue)
    for warning in lease_warnings(lease, catalogue, file):
        tell(f"Warning: {warning}")
    return lease


def _show_event(event: RunEvent) -> None:
    line = gist(event.text, _MAX_LINE_LENGTH)
    prefix = {"start": "", "turn": "Turn "}.get(event.kind, f"  {event.kind:<8}")
    tell(prefix + line)


def _show_ending(mission: str, ending: RunEnding, *, unattended: bool, as_json: bool) -> None:
    if as_json:
        return print_json({"mission": mission, **ending.model_dump(mode="json")})
    fault = f"infrastructure fault ({ending.fault})" if ending.fault else None
    reason = ending.reason.replace("_", " ") + (" (unproved)" if ending.proved is False else "")
    say(f"{mission}: {fault or reason}. {ending.detail}".rstrip())
    if ending.reason is EndReason.PAUSED and ending.said:
        say(f"It said: {ending.said}")
    say(
        f"Turns: {ending.turns}. Nudges: {ending.nudges}. Tokens: {ending.input_tokens:,} in, "
        f"{ending.output_tokens:,} out. Time: {ending.seconds:,.0f} s."
    )
    if not ending.mission_is_over:
        reopen = f"It was given up. To go on: librarian lease reopen {mission} --reason WHY"
        say(reopen if unattended else resume_hint(mission))
    return say(f"The evidence: librarian forge card {mission}")
