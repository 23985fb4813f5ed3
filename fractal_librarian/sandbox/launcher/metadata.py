"""Allows changes to file mode, owner, times and extended attributes only in writable folders.

Landlock does not cover these system calls, and a seccomp filter cannot read a path. Denying them
all would break `touch`, `git` and `npm`. So the filter forwards each one to the launcher, which
opens the file, checks its real location, and makes the change through that descriptor. The
program's own call never runs, so swapping the path after the check has no effect.
"""

import ctypes
import errno
import os
import struct
from contextlib import ExitStack, suppress

from . import kernel
from .plan import inside

# Columns: x86-64 number, ARM64 number, equivalent basic call, how the arguments identify the file,
# and the index of the flags argument. "at" means a folder descriptor followed by a path.
_TABLE = (
    (90, None, "chmod", "path", None),
    (91, 52, "chmod", "descriptor", None),
    (268, 53, "chmod", "at", None),
    (452, 452, "chmod", "at", 3),
    (92, None, "chown", "path", None),
    (93, 55, "chown", "descriptor", None),
    (94, None, "chown", "link", None),
    (260, 54, "chown", "at", 4),
    (280, 88, "utimensat", "at", 3),
    (188, 5, "setxattr", "path", None),
    (189, 6, "setxattr", "link", None),
    (190, 7, "setxattr", "descriptor", None),
    (197, 14, "removexattr", "path", None),
    (198, 15, "removexattr", "link", None),
    (199, 16, "removexattr", "descriptor", None),
)
_X86 = os.uname().machine == "x86_64"
CALLS = {number: row[2:] for row in _TABLE if (number := row[0] if _X86 else row[1])}
UNSUPPORTED = (463, 466, 469, *((132, 235, 261) if _X86 else ()))
"""setxattrat, removexattrat and file_setattr, and on x86-64 utime, utimes and futimesat.

C libraries use the calls in `_TABLE` instead.
"""

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_MAX_PATH, _MAX_XATTR_BYTES, _TIMESPEC_PAIR_BYTES = 4096, 65536, 32


def serve(listener: int, writable: list[str], protected: list[str]) -> None:
    """Handle the filter's notifications until the launcher exits. Runs in its own thread."""
    kernel.drop_privileges()  # so that this thread can do no more than the program could
    while kernel.has_input(listener):
        request = ctypes.create_string_buffer(_REQUEST.size)
        with suppress(OSError):  # the caller was killed or interrupted
            kernel.call("ioctl", listener, _RECEIVE, request)
            identity, thread, _, number, _, _, *arguments = _REQUEST.unpack(request.raw)
            error = 0
            try:
                _handle(thread, number, arguments, writable, protected)
            except OSError as refusal:
                error = refusal.errno or errno.EACCES
            except OverflowError:
                error = errno.EFAULT
            kernel.call("ioctl", listener, _SEND, _RESPONSE.pack(identity, 0, -error, 0))


def _handle(
    thread: int, number: int, arguments: list[int], writable: list[str], protected: list[str]
) -> None:
    change, form, flags_at = CALLS[number]
    flags = arguments[flags_at] if flags_at else _AT_SYMLINK_NOFOLLOW * (form == "link")
    with ExitStack() as opened:
        memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
        opened.callback(os.close, memory)
        target = _open_target(thread, memory, form, arguments, flags)
        opened.callback(os.close, target)
        fd_path = f"/proc/self/fd/{target}"
        real_path = os.readlink(fd_path)
        if not inside(real_path, writable) or inside(real_path, protected):
            raise OSError(errno.EACCES, real_path)
        _change(change, fd_path.encode(), memory, arguments[2 if form == "at" else 1 :])


def _open_target(thread: int, memory: int, form: str, arguments: list[int], flags: int) -> int:
    folder, address = _AT_FDCWD, arguments[0]
    if form == "descriptor":
        folder, address = ctypes.c_int(arguments[0]).value, 0
    elif form == "at":
        folder, address = ctypes.c_int(arguments[0]).value, arguments[1]
    start = f"/proc/{thread}/cwd" if folder == _AT_FDCWD else f"/proc/{thread}/fd/{folder}"
    if not (path := os.fsdecode(_read_string(memory, address)) if address else ""):
        if not (flags & _AT_EMPTY_PATH or (not address and folder != _AT_FDCWD)):
            raise OSError(errno.ENOENT, path)
        return os.open(start, os.O_PATH)
    if path.startswith("/proc/self/"):  # how C libraries name a descriptor
        path = path.replace("self", str(thread), 1)
    no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    return os.open(os.path.join(start, path), os.O_PATH | no_follow)


def _change(change: str, path: bytes, memory: int, arguments: list[int]) -> None:
    match change:
        case "chmod" | "chown":
            kernel.call(change, path, *arguments[:2])
        case "utimensat":
            times = (
                _read_bytes(memory, arguments[0], _TIMESPEC_PAIR_BYTES) if arguments[0] else None
            )
            kernel.call(change, _AT_FDCWD, path, times, 0)
        case "setxattr":
            if arguments[2] > _MAX_XATTR_BYTES:
                raise OSError(errno.E2BIG, path)
            value = _read_bytes(memory, arguments[1], arguments[2])
            kernel.call(
                change, path, _read_string(memory, arguments[0]), value, len(value), arguments[3]
            )
        case "removexattr":
            kernel.call(change, path, _read_string(memory, arguments[0]))


def _read_bytes(memory: int, address: int, size: int) -> bytes:
    if len(data := os.pread(memory, size, address)) < size:
        raise OSError(errno.EFAULT, "short read")
    return data


def _read_string(memory: int, address: int) -> bytes:
    text, end, _ = os.pread(memory, _MAX_PATH, address).partition(b"\0")
    if not end:
        raise OSError(errno.ENAMETOOLONG, "unterminated string")
    return text
