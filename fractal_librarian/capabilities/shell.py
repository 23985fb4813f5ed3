"""Charges what a program writes to its mission's budget.

A program does not ask before it writes, so this cannot reserve first. It counts while the program
runs and once it has ended, and records what it finds even if that is more than the budget.

`shell.run`: one program, confined by the kernel.
"""

import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fractal_librarian.base.quantities import parse_duration, spell_size
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace
from fractal_librarian.broker.declaration import capability
from fractal_librarian.broker.replies import Failed, refusal
from fractal_librarian.journal import Role, Value, to_json
from fractal_librarian.lease.decision import judge_spending, within
from fractal_librarian.lease.facts import Effect, Spent
from fractal_librarian.lease.mission_state import load
from fractal_librarian.sandbox import Confinement, Mechanism, Unconfinable, probe, runner
from fractal_librarian.workspace.scan import Census

_COUNT_EVERY_SECONDS = 0.25
_REST_PER_SECOND_COUNTED = 4


class Meter:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._limit = call.lease.budget.bytes_written
        self._next_count = time.monotonic() + _COUNT_EVERY_SECONDS
        self.before = self._census(call.checkpoint)
        self.written = 0
        spent = call.mission.standing.bytes_written
        self.largest_file = None if self._limit is None else max(self._limit - spent, 0)

    def checkpoint(self) -> None:
        """Raise if the program must end."""
        self._call.checkpoint("running")
        if self._limit is not None and (began := time.monotonic()) >= self._next_count:
            self._charge(self._census(self._call.checkpoint))
            self.require_budget(cut_short=False)
            rest = (time.monotonic() - began) * _REST_PER_SECOND_COUNTED
            self._next_count = time.monotonic() + max(rest, _COUNT_EVERY_SECONDS)

    def close(self) -> list[str]:
        """Settle the count, however the program ended. Gives the audit folders that it forged."""
        after = self._census(lambda: None)
        self._charge(after)
        return after.set_aside_audits_since(self.before)

    def require_budget(self, *, cut_short: bool) -> None:
        """A program that fails at the budget's last byte is taken to have wanted one more."""
        with self._call.broker.journal.reading() as reader:
            mission = load(reader, self._call.mission.id)
        wanted = int(cut_short and self.written > 0)
        if objection := judge_spending(mission.lease, mission.standing, wanted):
            raise refusal(objection)

    def _census(self, checkpoint: Callable[[], None]) -> Census:
        lease = self._call.lease
        fenced = {*lease.sources, *lease.destinations, *self._call.mission.standing.private}
        return Census.take(lease.workspaces, fenced, checkpoint)

    def _charge(self, now: Census) -> None:
        if (more := now.written_since(self.before) - self.written) > 0:
            with self._call.broker.journal.writing() as writer:
                writer.append(self._call.mission.id, Role.LIBRARIAN, Spent(size=more))
                writer.durable = True
            self.written += more


_LONGEST_ARGV = 100_000
_KILLED = 128 + signal.SIGKILL
_ASK_MENTOR = "Do not try to install it. Use discover to find another way, or invoke mentor.ask."
_TELL_OPERATOR = "No program can run. Use discover to find another way, or tell the operator."


def _not_a_string(argv: object) -> object:
    if not isinstance(argv, str):
        return argv
    plain = re.fullmatch(r"[\w ./:,+@%-]+", argv)
    meant = to_json(shlex.split(argv) if plain else ["sh", "-c", argv])
    example = meant if len(meant) < 200 else '["sh", "-c", "<the command>"]'
    raise ValueError(f"must be a list of words, not one string. Send {example}")


def _runnable(argv: list[str]) -> list[str]:
    if not argv[0] or any("\0" in word for word in argv):
        raise ValueError("must begin with a program's name, and hold no NUL")
    if sum(len(os.fsencode(word)) + 1 for word in argv) > _LONGEST_ARGV:
        raise ValueError(f"is over {_LONGEST_ARGV:,} bytes. Put long text in a file")
    return argv


Argv = Annotated[
    list[str],
    Field(min_length=1, description="The program, then each argument.", examples=[["ls", "-l"]]),
    BeforeValidator(_not_a_string),
    AfterValidator(_runnable),
]


class Ran(Value):
    exit_code: int
    stdout: str
    stderr: str
    confinement: Mechanism
    bytes_written: int


@capability(
    "shell.run",
    effect=Effect.MUTATE,
    pace=Pace.JOB,
    keywords="command execute bash terminal script tool process",
)
def run(call: Call, argv: Argv) -> Ran:
    """Run one program, given as a list of words. It can write only in the lease's workspaces.

    It starts in the first workspace, and gets no input. Nothing in the words is expanded: for a
    pipe or a *, send ["sh", "-c", "..."].
    """
    try:
        meter = Meter(call)
        try:
            ended = runner.run(
                _confinement(call, meter),
                argv,
                seconds=parse_duration(call.lease.shell.time_limit),
                output_limit=call.lease.shell.output_limit,
                checkpoint=meter.checkpoint,
            )
        finally:
            forged = meter.close()
    except Unconfinable as error:
        raise Failed("no_confinement", str(error), _TELL_OPERATOR) from error
    meter.require_budget(cut_short=ended.exit_code != 0)
    ran = Ran(
        exit_code=_KILLED if ended.limit_passed else ended.exit_code,
        stdout=ended.stdout,
        stderr=ended.stderr,
        confinement=probe().mechanism,
        bytes_written=meter.written,
    )
    if failure := _failure(call, argv[0], ended, forged):
        failure.error |= ran.model_dump(mode="json")
        raise failure
    return ran


def _confinement(call: Call, meter: Meter) -> Confinement:
    lease = call.lease
    # A program that could change the librarian's own code would be unconfined at the next call.
    package = str(Path(__file__).parents[1])
    code = [os.path.realpath(path) for path in (package, sys.prefix, sys.base_prefix)]
    exposed = {path for path in code if any(within(path, w) for w in lease.workspaces)}
    return Confinement(
        read_only=(*lease.sources, *lease.destinations, *sorted(exposed), *meter.before.guarded()),
        writable=lease.workspaces,
        hidden=call.mission.standing.private,
        network=lease.shell.network,
        largest_file=meter.largest_file,
        memory=lease.shell.memory,
        processes=lease.shell.processes,
    )


def _failure(call: Call, program: str, ended: runner.Ended, forged: list[str]) -> Failed | None:
    if forged:
        message = f"Only the archive makes {forged[0]}. It was renamed."
        return Failed("audit", message, "Use another name for it.")
    if ended.timed_out:
        message = f"The program was killed at its time limit of {call.lease.shell.time_limit}."
        return Failed("time_limit", message, "Do the work in smaller parts, or invoke mentor.ask.")
    if ended.limit_passed == "memory":
        limit = spell_size(call.lease.shell.memory)
        message = f"The program was killed for using more than its memory limit of {limit}."
        return Failed("memory_limit", message, "Work on less data at once, or invoke mentor.ask.")
    if ended.limit_passed == "processes":
        limit = f"{call.lease.shell.processes:,} processes"
        message = f"The program was killed for passing its limit of {limit}, or of their threads."
        return Failed("process_limit", message, "Run fewer things at once, or invoke mentor.ask.")
    if (fault := ended.start_fault) and fault.startswith("execvp "):
        message = f"There is no program {program[:100]!r} that can run here."
        split = 'Give each word apart, as in ["ls", "-l"]. If that fails, invoke mentor.ask.'
        return Failed("missing_program", message, split if " " in program else _ASK_MENTOR)
    if fault:
        return Failed("no_confinement", f"The program did not start: {fault[:300]}", _TELL_OPERATOR)
    if ended.exit_code:
        advice = "Read error.stderr, and change the call. If you cannot, invoke mentor.ask."
        return Failed("exit_code", f"The program ended with exit code {ended.exit_code}.", advice)
    return None
