"""Starts a program in the sandbox, and supervises it from outside.

The launcher forks. The child sets resource limits, enters the sandbox and executes the program. The
parent waits, measuring memory and processes. When the program exits or exceeds a limit, or the
librarian dies or sends a signal, the parent kills all descendants and exits.
"""

import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NoReturn

from . import bubblewrap, kernel, landlock, usage
from .plan import LIMIT_SIGNALS, LaunchPlan

_AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_POLL_SECONDS = 0.1
_MEASURE_SECONDS = 0.02
_PAUSE_PER_SECOND_MEASURED = 4
_NICENESS = 10
_NOT_STARTED = 125


def main() -> NoReturn:
    plan, argv = LaunchPlan(sys.argv[2]), sys.argv[3:]
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    kernel.adopt_orphans()
    scratch = None
    if plan.mechanism == "landlock" and not plan.whole_machine:
        from tempfile import TemporaryDirectory

        scratch = TemporaryDirectory(prefix="librarian-", ignore_cleanup_errors=True)
    folder = os.path.realpath(scratch.name) if scratch else ""
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            _exec_program(plan, argv, folder, theirs)
        except Exception as error:
            print(f"confinement: {error}", file=sys.stderr, flush=True)
        finally:
            os._exit(_NOT_STARTED)
    theirs.close()
    if plan.mechanism == "landlock":
        landlock.supervise(plan, folder, ours)
    status = _wait_for_exit(child, plan)
    _kill_descendants()
    if scratch:
        scratch.cleanup()
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    os._exit(status)


def _exec_program(
    plan: LaunchPlan, argv: list[str], scratch: str, to_launcher: socket.socket
) -> NoReturn:
    os.setsid()  # detach from the operator's terminal, or the program could type into it
    _set_limits(plan)
    if plan.mechanism == "landlock":
        landlock.enter(plan, scratch, to_launcher)
    else:
        argv, scratch = bubblewrap.command(plan, argv), bubblewrap.SCRATCH
    if not plan.whole_machine:
        os.environ.update(HOME=scratch, TMPDIR=scratch)
    if plan.mechanism == "landlock":
        os.environ.update(plan.env)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        # Use the C library's execvp, because Python's imports modules that are now inaccessible.
        kernel.execute(argv)
    except OSError as error:
        raise OSError(f"execvp {argv[0]}: {error.strerror}") from error


def _set_limits(plan: LaunchPlan) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if plan.largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (plan.largest_file, plan.largest_file))
    # The following are backstops for the time between two measurements.
    if plan.memory:
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as oom_score:
            oom_score.write("1000")
    if plan.processes:
        os.nice(_NICENESS)  # so that many busy processes cannot keep the launcher from measuring
        # This limit counts all of the account's threads, so add the ones that already exist.
        limit = usage.all_threads() + max(2 * plan.processes * usage.THREADS_PER_PROCESS, 4096)
        current = resource.getrlimit(resource.RLIMIT_NPROC)[0]
        if current == resource.RLIM_INFINITY or limit < current:
            resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))


def _wait_for_exit(child: int, plan: LaunchPlan) -> int:
    """Return the program's exit status, or the negated signal for a limit that it exceeded."""
    monitor, measure_at = usage.ResourceMonitor(plan), 0.0
    pause = _MEASURE_SECONDS if plan.memory or plan.processes else _POLL_SECONDS
    # PR_SET_PDEATHSIG would fire when the thread that started us ends, not its process.
    while os.getppid() == plan.parent:
        caught = signal.sigtimedwait(_AWAITED, pause)
        if caught and caught.si_signo != signal.SIGCHLD:
            return 128 + caught.si_signo
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
        if time.monotonic() >= measure_at:
            began = time.thread_time()
            if limit := monitor.exceeded():
                return -LIMIT_SIGNALS[limit]
            delay = (time.thread_time() - began) * _PAUSE_PER_SECOND_MEASURED
            measure_at = time.monotonic() + min(delay, _POLL_SECONDS)
    return 128 + signal.SIGHUP


def _kill_descendants() -> None:
    """Kill all descendants. We adopt orphans, so even detached ones become our children."""
    with suppress(ChildProcessError):
        while True:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # raises if none is left
            children = [child for child in usage.all_processes() if _kill_if_child(child)]
            for child in children:
                os.waitpid(child, 0)


def _kill_if_child(process: int) -> bool:
    try:
        os.waitid(os.P_PID, process, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False
    # Killing a group is atomic, so a fork bomb cannot escape. It contains only our descendants,
    # because the program has its own session.
    if (group := os.getpgid(process)) != os.getpgrp():
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    os.kill(process, signal.SIGKILL)
    return True
