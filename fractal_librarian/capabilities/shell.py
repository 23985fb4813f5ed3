"""`shell.run`: run one program in the sandbox."""

import os
import re
import shlex
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fractal_librarian.base.paths import within
from fractal_librarian.base.quantities import format_size, parse_duration
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace, capability
from fractal_librarian.broker.replies import Failed, refusal
from fractal_librarian.broker.schemas import COMMAND
from fractal_librarian.journal import Value, to_json
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.lease.terms import Access, Lease
from fractal_librarian.lease.veto import VetoCheck
from fractal_librarian.sandbox import (
    Confinement,
    ConfinementError,
    Mechanism,
    probe,
    runner,
    toolchains,
)
from fractal_librarian.sandbox.toolchains import VIRTUAL_ENVIRONMENTS, is_visible
from fractal_librarian.workspace.changes import ChangeSummary, summarise
from fractal_librarian.workspace.protected_mounts import ProtectedMounts
from fractal_librarian.workspace.write_meter import WriteMeter

_MAX_ARGV_BYTES = 100_000
_MAX_SHEBANG_BYTES = 256
_CHANGES_NAMED = 20
_KILLED = 128 + signal.SIGKILL
_ASK_MENTOR = "Do not try to install it. Use discover to find another way, or invoke mentor.ask."
_TELL_OPERATOR = "No program can run. Use discover to find another way, or tell the operator."


def _reject_string(argv: object) -> object:
    if not isinstance(argv, str):
        return argv
    plain = re.fullmatch(r"[\w ./:,+@%-]+", argv)
    suggested = to_json(shlex.split(argv) if plain else ["sh", "-c", argv])
    example = suggested if len(suggested) < 200 else to_json(["sh", "-c", COMMAND])
    raise ValueError(f"must be a list of words, not one string. Send {example}")


def _validate_argv(argv: list[str]) -> list[str]:
    if not argv[0] or any("\0" in word for word in argv):
        raise ValueError("must begin with a program's name, and contain no NUL")
    if sum(len(os.fsencode(word)) + 1 for word in argv) > _MAX_ARGV_BYTES:
        raise ValueError(f"is over {_MAX_ARGV_BYTES:,} bytes. Put long text in a file")
    return argv


Argv = Annotated[
    list[str],
    Field(min_length=1, description="The program, then each argument.", examples=[["ls", "-l"]]),
    BeforeValidator(_reject_string),
    AfterValidator(_validate_argv),
]


class ShellResult(Value):
    exit_code: int
    stdout: str
    stderr: str
    confinement: Mechanism
    bytes_written: int
    changes: ChangeSummary | None


@capability(
    "shell.run",
    effect=Effect.MUTATE,
    pace=Pace.JOB,
    keywords="command execute bash terminal script tool process",
    check_first=VetoCheck("shell.run", {"argv": ["git", "status"]}),
)
def run(call: Call, argv: Argv) -> ShellResult:
    """Run one program, given as a list of words. It can write only in the lease's workspaces.

    It starts in the first workspace, and gets no input. No shell expands the words: for a
    pipe or a *, send ["sh", "-c", "..."].
    """
    return run_confined(call, argv)


def run_confined(call: Call, argv: Sequence[str], start: str | None = None) -> ShellResult:
    """Run a program under the lease's limits. Raise Failed unless it exits with 0."""
    program = toolchains.locate(call.lease, argv[0], start)

    def checkpoint() -> None:
        call.checkpoint("running")
        if over_budget := meter.poll():
            raise refusal(over_budget)

    try:
        protected = ProtectedMounts(call.lease, call.checkpoint)
        meter = WriteMeter(call.journal, call.mission, call.tracked, call.checkpoint)
        if _unshare_git_objects(call, meter.before.shared()):
            meter.rescan()
        try:
            confinement = protected.added_to(_confinement(call, meter))
            outcome = runner.run(
                _with_tools(call.lease, confinement, program, start),
                argv,
                seconds=parse_duration(call.lease.shell.time_limit),
                output_limit=call.lease.shell.output_limit,
                checkpoint=checkpoint,
            )
        finally:
            after = call.tracked.scan_afterwards()
            reverted = protected.revert_changes()
            forged_audits = meter.close(None if reverted else after)
    except ConfinementError as error:
        raise Failed("no_confinement", str(error), _TELL_OPERATOR) from error
    if over_budget := meter.check_budget(program_failed=outcome.exit_code != 0):
        raise refusal(over_budget)
    result = ShellResult(
        exit_code=_KILLED if outcome.exceeded_limit else outcome.exit_code,
        stdout=outcome.stdout,
        stderr=outcome.stderr,
        confinement=probe().mechanism,
        bytes_written=meter.written,
        changes=summarise(call.tracked.edits, _CHANGES_NAMED),
    )
    if failure := _protection_failure(reverted) or _failure(call, argv[0], outcome, forged_audits):
        if failure.error["code"] == "missing_program" and program:
            failure = _hidden_target(call, argv[0], program) or failure
        failure.error |= result.model_dump(mode="json")
        raise failure
    return result


def _unshare_git_objects(call: Call, shared: list[str]) -> int:
    return sum(
        toolchains.unshare_git_objects(workspace, shared)
        for workspace in call.lease.workspaces
        if shared and call.permits(Path(workspace, ".git", "objects"), Access.WRITE)
    )


def _confinement(call: Call, meter: WriteMeter) -> Confinement:
    lease = call.lease
    # Keep the librarian's own code read-only, or a program could disable the sandbox for next time.
    package = str(Path(__file__).parents[1])
    code = [os.path.realpath(path) for path in (package, sys.prefix, sys.base_prefix)]
    exposed = {path for path in code if any(within(path, w) for w in lease.workspaces)}
    return Confinement(
        read_only=(*lease.sources, *lease.destinations, *sorted(exposed), *meter.before.guarded()),
        writable=lease.workspaces,
        hidden=call.mission.state.private,
        network=lease.shell.network,
        largest_file=meter.largest_file,
        memory=lease.shell.memory,
        processes=lease.shell.processes,
    )


def _with_tools(
    lease: Lease, confinement: Confinement, program: str | None, start: str | None
) -> Confinement:
    shell = lease.shell
    pythons = (f"{w}/{v}/bin/python" for w in lease.workspaces for v in VIRTUAL_ENVIRONMENTS)
    links = toolchains.links_to_tools(filter(None, (program, *pythons)), shell.tools, lease.roots)
    env = {**shell.env, "PATH": ":".join(shell.program_folders)}
    return replace(
        confinement,
        tools=shell.tools,
        links=tuple(links.items()),
        env=tuple(env.items()),
        start=start,
    )


def _hidden_target(call: Call, name: str, program: str) -> Failed | None:
    """Explain a program whose link or interpreter is outside the sandbox.

    This names only what the agent could have read for itself, with `readlink` or `head`.
    """
    seen = (*call.lease.roots, *call.lease.shell.tools)
    paths = [(program, "leads to")]
    if call.permits(program, Access.READ) and os.path.isfile(program):
        with call.path(ReadPath, program).open() as file:
            if interpreter := re.match(rb"#!\s*(/[^\s\0]+)", file.read(_MAX_SHEBANG_BYTES)):
                paths.append((os.fsdecode(interpreter[1]), "is run by"))
    for path, how in paths:
        readable = takewhile(
            lambda step: (
                is_visible(step[0], seen) and call.permits(os.path.dirname(step[0]), Access.READ)
            ),
            toolchains.links_followed(path),
        )
        targets = [*([] if path == program else [path]), *(target for _, target in readable)]
        if outside := next((t for t in targets if not is_visible(t, seen)), None):
            message = f"{name[:100]!r} {how} {outside}, which programs cannot see."
            advice = "Ask the operator to add its folder to shell.tools, or invoke mentor.ask."
            return Failed("missing_program", message, advice)
    return None


def _protection_failure(reverted: list[str]) -> Failed | None:
    if not reverted:
        return None
    message = (
        f"The lease protects {reverted[0]}, so a program may not create or replace it. "
        "What the program put there was renamed to not-allowed-*."
    )
    return Failed("read_only", message, "Use another name for it.", paths=reverted[:10])


def _failure(
    call: Call, program: str, outcome: runner.ProgramResult, forged_audits: list[str]
) -> Failed | None:
    if forged_audits:
        message = f"Only the archive may create {forged_audits[0]}. It was renamed."
        return Failed("audit", message, "Use another name for it.")
    if outcome.timed_out:
        message = f"The program was killed at its time limit of {call.lease.shell.time_limit}."
        return Failed("time_limit", message, "Do the work in smaller parts, or invoke mentor.ask.")
    if outcome.exceeded_limit == "memory":
        limit = format_size(call.lease.shell.memory)
        message = f"The program was killed for using more than its memory limit of {limit}."
        return Failed("memory_limit", message, "Work on less data at once, or invoke mentor.ask.")
    if outcome.exceeded_limit == "processes":
        limit = f"{call.lease.shell.processes:,} processes"
        message = (
            f"The program was killed for exceeding its limit of {limit} or having too many threads."
        )
        return Failed("process_limit", message, "Run fewer things at once, or invoke mentor.ask.")
    if (start_error := outcome.start_error) and start_error.startswith("execvp "):
        message = f"There is no program {program[:100]!r} that can run here."
        split = 'Give each word separately, as in ["ls", "-l"]. If that fails, invoke mentor.ask.'
        return Failed("missing_program", message, split if " " in program else _ASK_MENTOR)
    if start_error:
        return Failed(
            "no_confinement", f"The program did not start: {start_error[:300]}", _TELL_OPERATOR
        )
    if outcome.exit_code:
        advice = "Read error.stderr, and change the call. If you cannot, invoke mentor.ask."
        return Failed("exit_code", f"The program ended with exit code {outcome.exit_code}.", advice)
    return None
