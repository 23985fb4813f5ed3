"""Builds the bubblewrap command that gives a program its own view of the file system."""

import os
import resource
from collections.abc import Iterator

from . import seccomp
from .plan import LaunchPlan, inside, open_real_path

SCRATCH = "/tmp"

_DESCRIPTORS = 4096
_SCRATCH_BYTES = 2**30
_SHARED_MEMORY_BYTES = 2**28
# Do not search PATH: it may include a folder that a sandboxed program can write.
_BWRAP_PATHS = ("/usr/bin/bwrap", "/usr/local/bin/bwrap", "/run/current-system/sw/bin/bwrap")


def command(plan: LaunchPlan, argv: list[str]) -> list[str]:
    if not (bwrap := next(filter(os.path.exists, _BWRAP_PATHS), None)):
        raise OSError("bwrap is not installed")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < _DESCRIPTORS:  # Each mount needs one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(_DESCRIPTORS, hard), hard))
    args = [bwrap, "--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop", "ALL"]
    args += ["--share-net"] if plan.network else []
    args += [] if plan.whole_machine else ["--disable-userns"]
    # Mount outer folders first. The sort is stable, so at equal depth the stricter mount wins.
    for path, options in sorted(_mounts(plan), key=lambda mount: mount[0].rstrip("/").count("/")):
        args += [*options, path]
    # Bubblewrap keeps / and /dev in memory, with no limit on their size.
    in_memory = ["/dev"] * (not plan.whole_machine) + ["/"] * ("/" not in plan.writable)
    for path in (*filter(os.path.isdir, _masked(plan)), "/proc", *in_memory):
        args += ["--remount-ro", path]
    for name, value in plan.env.items():
        args += ["--setenv", name, value]
    # Without the network, internet sockets reach only the sandbox's own loopback.
    rules = _piped(seccomp.program(internet=True, local=plan.whole_machine))
    return [*args, "--seccomp", rules, "--chdir", plan.start_folder(SCRATCH), "--", *argv]


def _mounts(plan: LaunchPlan) -> Iterator[tuple[str, list[str]]]:
    if plan.whole_machine:
        yield "/", ["--dev-bind", "/"]
    else:
        yield "/dev", ["--dev"]
        yield "/dev/shm", ["--size", str(_SHARED_MEMORY_BYTES), "--tmpfs"]
        yield SCRATCH, ["--size", str(_SCRATCH_BYTES), "--tmpfs"]
    yield "/proc", ["--proc"]
    yield from _program_mounts(plan)
    for path in sorted({*plan.writable, *_pinned(plan)}):
        if not (plan.whole_machine and path == "/"):
            yield path, ["--bind-fd", _inheritable(open_real_path(path))]
    for path in plan.read_only:
        yield path, ["--ro-bind-fd", _inheritable(open_real_path(path))]
    for path in _masked(plan):
        os.close(open_real_path(path))
        # Devices do not work in such a mount, so reading a masked file is refused.
        yield path, ["--tmpfs"] if os.path.isdir(path) else ["--ro-bind", "/dev/null"]


def _program_mounts(plan: LaunchPlan) -> Iterator[tuple[str, list[str]]]:
    for path in plan.system:
        if not inside(path, plan.read_only + plan.writable):
            yield path, ["--ro-bind", path]
    for path in plan.tools:
        if not inside(path, plan.system + plan.read_only + plan.writable):
            yield path, ["--ro-bind-fd", _inheritable(open_real_path(path))]
    for path, target in plan.links.items():
        yield path, ["--symlink", target]


def _masked(plan: LaunchPlan) -> list[str]:
    """Return the hidden paths that would otherwise be visible."""
    visible = plan.system + plan.tools + plan.read_only + plan.writable
    hidden = {path for path in plan.hidden if inside(path, visible) and os.path.lexists(path)}
    return sorted(path for path in hidden if not inside(os.path.dirname(path), plan.hidden))


def _pinned(plan: LaunchPlan) -> Iterator[str]:
    """Yield the writable parents of protected folders. Mounting them prevents their renaming."""
    for path in plan.read_only + _masked(plan):
        while (path := os.path.dirname(path)) != "/":
            if inside(path, plan.writable) and not inside(path, plan.protected):
                yield path


def _inheritable(descriptor: int) -> str:
    os.set_inheritable(descriptor, True)
    return str(descriptor)


def _piped(data: bytes) -> str:
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    return _inheritable(reading)
