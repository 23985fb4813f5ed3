"""Wrappers for the system calls that the standard library lacks."""

import ctypes
import os
import select
from typing import NoReturn

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_SECCOMP, _KCMP = (317, 312) if os.uname().machine == "x86_64" else (277, 272)
_KCMP_VM = 1
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_CAPABILITY_VERSION_3 = 0x20080522


class _BpfProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def call(function: str, *arguments: object) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def drop_privileges() -> None:
    """Drop all capabilities permanently, even if the process runs as root."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)())


def install_filter(program: bytes, *, listen: bool) -> int:
    """Install a seccomp filter. With `listen`, return the descriptor that gets notifications."""
    bpf = _BpfProgram(len(program) // 8, program)
    flags = (_NEW_LISTENER | _WAIT_KILLABLE) * listen
    return call("syscall", _SECCOMP, _SET_MODE_FILTER, flags, ctypes.byref(bpf))


def share_memory(one: int, other: int) -> bool:
    """Return whether two processes share an address space, as between vfork and exec."""
    try:
        return call("syscall", _KCMP, one, other, _KCMP_VM, 0, 0) == 0
    except OSError:
        return False


def has_input(descriptor: int) -> bool:
    """Wait for input. Return False once the other end is closed."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return not poller.poll()[0][1] & (select.POLLHUP | select.POLLNVAL)


def execute(argv: list[str]) -> NoReturn:
    words = (ctypes.c_char_p * (len(argv) + 1))(*map(os.fsencode, argv))
    _libc.execvp(words[0], words)
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
