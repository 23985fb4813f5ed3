"""Builds seccomp filters for what file rules miss: sockets, io_uring, the key ring and metadata."""

import errno
import os
import struct

from . import metadata

# For each processor: its audit number, socket, socketpair, ioctl, and the calls on the key ring.
_CALLS = {
    "x86_64": (0xC000003E, 41, 53, 16, (248, 249, 250)),
    "aarch64": (0xC00000B7, 198, 199, 29, (217, 218, 219)),
}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
# The ioctls behind chattr: flags (two sizes), extended flags, version (two), and fs-verity.
_SET_ATTRIBUTES = (0x40086602, 0x40046602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685)
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


_ALLOW = _instruction(_RETURN, 0x7FFF0000)
_REFUSE = _instruction(_RETURN, 0x00050000 | errno.EACCES)
_UNSUPPORTED = _instruction(_RETURN, 0x00050000 | errno.ENOSYS)
_NOTIFY = _instruction(_RETURN, 0x7FC00000)


def _when(value: int, then: bytes, test: int = _IF_EQUAL) -> bytes:
    return _instruction(test, value, 0, len(then) // 8) + then


def _only(*values: int) -> bytes:
    return b"".join(_when(value, _ALLOW) for value in values) + _REFUSE


def metadata_program(*, notify: bool) -> bytes:
    """Return a filter that forwards metadata changes to the launcher, or denies them.

    Install it after the filter from `program`.
    """
    ioctl = _CALLS[os.uname().machine][3]
    attributes = b"".join(_when(request, _REFUSE) for request in _SET_ATTRIBUTES)
    instructions = (
        _instruction(_LOAD, _NUMBER),
        *(_when(number, _NOTIFY if notify else _REFUSE) for number in metadata.CALLS),
        *(_when(number, _UNSUPPORTED) for number in metadata.UNSUPPORTED),
        _when(ioctl, _instruction(_LOAD, _SECOND_ARGUMENT) + attributes + _ALLOW),
        _ALLOW,
    )
    return b"".join(instructions)


def program(*, internet: bool, local: bool) -> bytes:
    """Return the main filter.

    `local` allows Unix sockets, which give access to services such as Docker and the session bus.
    """
    if (machine := os.uname().machine) not in _CALLS:
        raise OSError(f"there is no system call filter for {machine}")
    architecture, socket, socketpair, _, key_ring = _CALLS[machine]
    families = (_AF_INET, _AF_INET6, _AF_NETLINK) * internet + (_AF_UNIX,) * local
    # One end of a datagram pair could still send to any named socket.
    pairs = _instruction(_LOAD, _SECOND_ARGUMENT) + _instruction(_AND, _SOCK_TYPE_MASK)
    pairs += _only(_SOCK_STREAM, _SOCK_SEQPACKET)
    instructions = (
        _instruction(_LOAD, _ARCHITECTURE) + _instruction(_IF_EQUAL, architecture, 1, 0) + _REFUSE,
        _instruction(_LOAD, _NUMBER),
        _when(_X32_CALLS, _REFUSE, _IF_AT_LEAST),
        *(_when(number, _REFUSE) for number in (_IO_URING_SETUP, *(() if local else key_ring))),
        _when(socket, _instruction(_LOAD, _FIRST_ARGUMENT) + _only(*families)),
        _when(socketpair, _ALLOW if local else pairs),
        _ALLOW,
    )
    return b"".join(instructions)
