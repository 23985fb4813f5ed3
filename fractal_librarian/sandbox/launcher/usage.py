"""Measures the process count and memory use of the launcher's descendants.

Resource limits cannot do this. The process limit does not apply to root. The memory limits apply to
each process separately, and count address space, of which Node and Java reserve far more than they
use. Control groups could do it, but most accounts and containers cannot create one.
"""

import os
from contextlib import suppress

from . import kernel
from .plan import LaunchPlan

THREADS_PER_PROCESS = 16
"""The allowed average. It is limited because threads use up process ids too."""

_BUBBLEWRAP_PROCESSES = 2
_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")

Fields = dict[bytes, int]


class ResourceMonitor:
    def __init__(self, plan: LaunchPlan) -> None:
        self._memory = plan.memory
        self._processes = plan.processes
        if self._processes and plan.mechanism == "bubblewrap":
            self._processes += _BUBBLEWRAP_PROCESSES
        self._ours: set[int] = set()
        self._others: set[int] = set()

    def exceeded(self) -> str | None:
        """Return the name of a limit that is currently exceeded, or None."""
        if not (self._memory or self._processes):
            return None
        if not self._count_processes():
            return "processes"
        statuses = dict(map(_status, self._ours))
        threads = sum(status.get(b"Threads", 0) for status in statuses.values())
        if self._processes and threads > self._processes * THREADS_PER_PROCESS:
            return "processes"
        resident = sum(_bytes(status, _RESIDENT) for status in statuses.values())
        # The quick sum counts pages shared after a fork many times, so the slow one decides.
        if self._memory and resident > self._memory and sum(map(_share, statuses)) > self._memory:
            return "memory"
        return None

    def _count_processes(self) -> bool:
        """Classify each new process as ours or not. Return False as soon as too many are ours.

        The launcher adopts orphans, so a process never needs to be classified again.
        """
        present = set(all_processes())
        self._ours &= present
        self._others &= present
        for process in sorted(present - self._ours - self._others):
            parent = _parent(process)
            if parent == os.getpid() or parent in self._ours:
                self._ours.add(process)
                if self._processes and len(self._ours) > self._processes:
                    return False
            elif parent == 0 or parent in self._others:
                self._others.add(process)
        return True


def all_processes() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def all_threads() -> int:
    """Return the number of threads on the whole machine."""
    return int(_read("/proc/loadavg").partition(b"/")[2].partition(b" ")[0] or 0)


def _parent(process: int) -> int | None:
    after_name = _read(f"/proc/{process}/stat").rpartition(b")")[2].split()
    return int(after_name[1]) if after_name else None


def _status(process: int) -> tuple[int, Fields]:
    """Return an id and its status fields.

    If a process's main thread has exited, its memory is shown only under another thread's id, so
    that id is returned.
    """
    status = _fields(f"/proc/{process}/status")
    if b"RssAnon" not in status and status.get(b"Threads", 0) > 1:
        with suppress(OSError):
            thread = int(os.listdir(f"/proc/{process}/task")[-1])
            return thread, _fields(f"/proc/{thread}/status")
    return process, status


def _share(process: int) -> int:
    """Return a process's proportional share of memory, or all of it if the share is unreadable."""
    if kernel.share_memory(process, _parent(process) or 0):
        return 0
    if shares := _fields(f"/proc/{process}/smaps_rollup"):
        return _bytes(shares, _PROPORTIONAL)
    return _bytes(_fields(f"/proc/{process}/status"), _RESIDENT)


def _bytes(fields: Fields, names: tuple[bytes, ...]) -> int:
    return 1024 * sum(fields.get(name, 0) for name in names)


def _fields(path: str) -> Fields:
    lines = (line.split() for line in _read(path).split(b"\n"))
    return {w[0].rstrip(b":"): int(w[1]) for w in lines if len(w) > 1 and w[1].isdigit()}


def _read(path: str) -> bytes:
    """Return the contents of a /proc file, or nothing if the process has exited."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
