"""Confines this process with Landlock.

A Landlock rule grants access to a whole tree, with no exceptions. So a folder that contains a
protected path gets no rule itself, and each of its other entries gets one. The result can be
stricter than requested, but never looser.
"""

import errno
import os
import socket
import stat
import struct
import threading
from contextlib import suppress

from . import kernel, metadata, seccomp
from .plan import LaunchPlan, inside, open_real_path

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_GUARDS_TRUNCATION, _GUARDS_DEVICES, _SCOPES_SIGNALS = 3, 5, 6

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_TRUNCATE, _CONTROL_DEVICE, _SCOPE_SIGNAL = 1 << 14, 1 << 15, 2
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONTROL_DEVICE
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_CACHES = (".npm", ".cache", ".config", ".local/share/uv")


def version() -> int:
    try:
        return kernel.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def enter(plan: LaunchPlan, scratch: str, to_launcher: socket.socket) -> None:
    """Confine this process. The launcher calls `supervise` with the other end of the socket."""
    if (abi := version()) < _GUARDS_TRUNCATION:
        raise OSError("this needs Linux 6.2 or later, with Landlock enabled")
    everything = (_CONTROL_DEVICE << 1 if abi >= _GUARDS_DEVICES else _CONTROL_DEVICE) - 1
    handled = struct.pack("QQQ", everything, 0, _SCOPE_SIGNAL if abi >= _SCOPES_SIGNALS else 0)
    rules = kernel.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    if plan.whole_machine:
        _make_caches(plan)
        # Otherwise the folders above a hidden one, such as the home folder, could not be listed.
        _grant(rules, open_real_path("/"), "/", _READ_FOLDER, [])
    for path in (*map(os.path.realpath, plan.system), *plan.tools, *plan.read_only, *plan.writable):
        _grant(rules, open_real_path(path), path, _READ, plan.hidden)
    for path in plan.writable:
        _grant(rules, open_real_path(path), path, everything, plan.protected)
    for path in (*filter(os.path.exists, _DEVICES), *filter(None, [scratch])):
        _grant(rules, open_real_path(path), path, everything, [])
    os.chdir(plan.start_folder(scratch))
    kernel.drop_privileges()
    kernel.call("syscall", _RESTRICT_SELF, rules, 0)
    sockets = seccomp.program(internet=plan.network, local=plan.whole_machine)
    kernel.install_filter(sockets, listen=False)
    try:
        listener = kernel.install_filter(seccomp.metadata_program(notify=True), listen=True)
    except OSError as error:
        if error.errno != errno.EBUSY:  # only one listener is allowed; a container may have it
            raise
        kernel.install_filter(seccomp.metadata_program(notify=False), listen=False)
    else:
        socket.send_fds(to_launcher, [b"."], [listener])
        os.close(listener)


def supervise(plan: LaunchPlan, scratch: str, from_program: socket.socket) -> None:
    """Start the thread that changes file metadata for the program (see `metadata`)."""
    writable = [*plan.writable, *filter(None, [scratch])]
    for listener in socket.recv_fds(from_program, 1, 1)[1]:
        arguments = (listener, writable, plan.protected)
        threading.Thread(target=metadata.serve, args=arguments, daemon=True).start()


def _make_caches(plan: LaunchPlan) -> None:
    """Create the cache folders of npx and uvx, if the program could not create them itself."""
    for name in _CACHES:
        path = os.path.realpath(os.path.expanduser(f"~/{name}"))
        parent = os.path.dirname(path)
        while not os.path.exists(parent):
            parent = os.path.dirname(parent)
        blocked = any(inside(other, [parent]) for other in plan.protected)
        if blocked and not inside(path, plan.protected):
            with suppress(OSError):
                os.makedirs(path, 0o700)


def _grant(rules: int, descriptor: int, path: str, rights: int, protected: list[str]) -> None:
    """Grant `rights` on everything under `path` that is not protected, and close `descriptor`."""
    try:
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISLNK(mode) or inside(path, protected):
            return
        if beneath := [other for other in protected if inside(other, [path])]:
            for name in os.listdir(path):
                with suppress(OSError):  # an entry without a rule stays inaccessible
                    entry = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=descriptor)
                    _grant(rules, entry, os.path.join(path, name), rights, beneath)
            return
        rule = struct.pack(
            "=Qi", rights if stat.S_ISDIR(mode) else rights & _FILE_RIGHTS, descriptor
        )
        kernel.call("syscall", _ADD_RULE, rules, _PATH_BENEATH, rule, 0)
    finally:
        os.close(descriptor)
