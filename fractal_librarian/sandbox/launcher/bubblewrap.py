"""Builds the bubblewrap command that gives a program a view of its own."""

import os
from collections.abc import Iterator

from . import seccomp
from .plan import Plan, hold, inside

SCRATCH = "/tmp"

_SCRATCH_BYTES = 2**30
_SHARED_MEMORY_BYTES = 2**28
# Never from PATH, which may lead through a folder that a program can write.
_PLACES = ("/usr/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap")


def command(plan: Plan, argv: list[str]) -> list[str]:
    if not (bwrap := next(filter(os.path.exists, _PLACES), None)):
        raise OSError("bwrap is not installed")
    words = [bwrap, "--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
    words += ["--share-net"] if plan.network else []
    words += [] if plan.whole_machine else ["--disable-userns"]
    # Outer folders first. At one depth the sort keeps the order, so the stricter mount is on top.
    for path, how in sorted(_mounts(plan), key=lambda mount: mount[0].rstrip("/").count("/")):
        words += [*how, path]
    # Bubblewrap keeps / and /dev in memory, with no limit on their size.
    in_memory = ["/dev"] * (not plan.whole_machine) + ["/"] * ("/" not in plan.writable)
    for path in (*_masked(plan), "/proc", *in_memory):
        words += ["--remount-ro", path]
    # Without the network, internet sockets reach only the sandbox's own loopback.
    rules = _piped(seccomp.program(internet=True, local=plan.whole_machine))
    return [*words, "--seccomp", rules, "--chdir", plan.start_folder(SCRATCH), "--", *argv]


def _mounts(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    if plan.whole_machine:
        yield "/", ["--dev-bind", "/"]
    else:
        yield "/dev", ["--dev"]
        yield "/dev/shm", ["--size", str(_SHARED_MEMORY_BYTES), "--tmpfs"]
        yield SCRATCH, ["--size", str(_SCRATCH_BYTES), "--tmpfs"]
    yield "/proc", ["--proc"]
    for path in plan.system:
        if not inside(path, plan.read_only + plan.writable):
            yield path, ["--ro-bind", path]
    for path in sorted({*plan.writable, *_pinned(plan)}):
        if not (plan.whole_machine and path == "/"):
            yield path, ["--bind-fd", _passed(hold(path))]
    for path in plan.read_only:
        yield path, ["--ro-bind-fd", _passed(hold(path))]
    for path in _masked(plan):
        os.close(hold(path))
        yield path, ["--tmpfs"]


def _masked(plan: Plan) -> list[str]:
    """The hidden folders that would be in view."""
    seen = plan.system + plan.read_only + plan.writable
    return [path for path in plan.hidden if inside(path, seen) and os.path.lexists(path)]


def _pinned(plan: Plan) -> Iterator[str]:
    """The writable folders above a fenced one. As mount points, they cannot be renamed."""
    for path in plan.read_only + _masked(plan):
        while (path := os.path.dirname(path)) != "/":
            if inside(path, plan.writable) and not inside(path, plan.fenced):
                yield path


def _passed(descriptor: int) -> str:
    os.set_inheritable(descriptor, True)
    return str(descriptor)


def _piped(data: bytes) -> str:
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    return _passed(reading)
