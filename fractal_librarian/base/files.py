"""Writes that survive a crash: syncing, and replacing a small file atomically."""

import errno
import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o600
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM)
"""The errors with which a file system says that it lacks a system call."""
# On macOS, fsync does not flush the drive's own cache.
F_FULLFSYNC = getattr(fcntl, "F_FULLFSYNC", None)


def sync(descriptor: int, *, flush_drive: bool = True) -> None:
    """Sync one file or folder. File systems that cannot sync a folder do not need to.

    Flushing the drive is slow and covers all earlier syncs, so a batch does it only once, last.
    """
    if flush_drive and F_FULLFSYNC is not None:
        with suppress(OSError):  # Network shares do not have it.
            fcntl.fcntl(descriptor, F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise


def sync_path(path: Path) -> None:
    """Like `sync`, for a file or folder that is not open."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes, mode: int | None = PRIVATE) -> None:
    """Create or replace a file, completely or not at all. With no mode, the umask decides."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only its owner can enter this folder, so others never see a half-written secret.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        staged = Path(folder, path.name)
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            staged.chmod(mode)
        staged.replace(path)


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, although one `os.write` may write only part of it."""
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])
