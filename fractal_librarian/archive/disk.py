"""System calls that make a copy trustworthy: syncing, safe renames, and uncached reads."""

import ctypes
import errno
import fcntl
import mmap
import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from itertools import islice
from typing import TypeVar

from blake3 import blake3

CHUNK = 1 << 20
# A buffer of a whole chunk costs more to allocate than a small file costs to read.
_FIRST_READ = 1 << 16
_AHEAD = 32
_T = TypeVar("_T")

_libc = ctypes.CDLL(None, use_errno=True)
_syncfs = getattr(_libc, "syncfs", None)
# Linux spells it RENAME_NOREPLACE, and macOS RENAME_EXCL.
_rename, _EXCLUSIVE = (
    (_libc.renameat2, 1)
    if hasattr(_libc, "renameat2")
    else (getattr(_libc, "renameatx_np", None), 4)
)
_DONT_NEED = getattr(os, "POSIX_FADV_DONTNEED", None)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", None)
# macOS has neither advice. Its fsync also stops at the drive's own cache.
_NO_CACHE = getattr(fcntl, "F_NOCACHE", None)
_FULL_SYNC = getattr(fcntl, "F_FULLFSYNC", None)
_MS_INVALIDATE = 2
_libc.mmap.restype = ctypes.c_ssize_t
_REFUSED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EPERM)


def hash_rest(descriptor: int, tick: Callable[[], None]) -> bytes:
    """Hash the rest of a file. `tick` runs between chunks, so that a long read can be stopped."""
    digest, size = blake3(), _FIRST_READ
    while chunk := os.read(descriptor, size):
        digest.update(chunk)
        if len(chunk) == size:
            size = CHUNK
            tick()
    return digest.digest()


def opened_uncached(
    items: Iterable[_T], open_item: Callable[[_T], int]
) -> Generator[tuple[_T, int | OSError], None, None]:
    """Each item with its open file, or with the error of opening it. The caller closes none.

    The files leave the cache, and the disk fetches the next few while the caller hashes one.
    """
    waiting: deque[tuple[_T, int | OSError]] = deque()
    rest = iter(items)
    try:
        while True:
            for item in islice(rest, _AHEAD):
                try:
                    file = open_item(item)
                except OSError as error:
                    waiting.append((item, error))
                else:
                    waiting.append((item, file))
                    evict(file)
                    _advise(file, CHUNK, _WILL_NEED)
            if not waiting:
                return
            while waiting:
                yield waiting[0]
                _close(waiting.popleft()[1])
    finally:
        for _, opened in waiting:
            _close(opened)


def evict(descriptor: int) -> None:
    """Drop a file's synced bytes from the cache, so that the next read goes to the disk."""
    _advise(descriptor, 0, _DONT_NEED)
    if _NO_CACHE is not None:
        bypass_cache(descriptor)
        _invalidate(descriptor)


def start_writing(descriptor: int) -> None:
    """On Linux, start writing out a file's unsynced bytes, without waiting."""
    _advise(descriptor, 0, _DONT_NEED)


def bypass_cache(descriptor: int) -> None:
    """On macOS, keep what is read or written through this descriptor out of the cache."""
    if _NO_CACHE is not None:
        with suppress(OSError):
            fcntl.fcntl(descriptor, _NO_CACHE, 1)


def _invalidate(descriptor: int) -> None:
    """F_NOCACHE still serves pages that are cached already. Invalidating a mapping drops them."""
    size = ctypes.c_size_t(os.fstat(descriptor).st_size)
    start = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, ctypes.c_int64(0))
    if start != -1:
        _libc.msync(ctypes.c_void_p(start), size, _MS_INVALIDATE)
        _libc.munmap(ctypes.c_void_p(start), size)


def _advise(descriptor: int, length: int, advice: int | None) -> None:
    if advice is not None:
        with suppress(OSError):
            os.posix_fadvise(descriptor, 0, length, advice)


def _close(opened: int | OSError) -> None:
    if isinstance(opened, int):
        os.close(opened)


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def sync(descriptor: int, *, flush_drive: bool = True) -> None:
    """Sync one file or folder. Some file systems cannot sync a folder, and need not.

    Flushing the drive is slow and covers all earlier syncs, so a batch does it only for its last.
    """
    if flush_drive and _FULL_SYNC is not None:
        with suppress(OSError):  # Network shares do not have it.
            fcntl.fcntl(descriptor, _FULL_SYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _REFUSED:
            raise


def sync_volume(descriptor: int) -> bool:
    """Sync the whole file system in one call. False if the system has no such call."""
    if _syncfs is None:
        return False
    if _syncfs(descriptor) == 0:
        return True
    if (code := ctypes.get_errno()) in _REFUSED:
        return False
    raise OSError(code, os.strerror(code))


def make_private(folder: int) -> None:
    """Close a folder to other accounts, where the file system and its owner allow that."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(os.fstat(folder).st_mode)) & 0o077:
            os.fchmod(folder, mode & ~0o077)


def replace(folder: int, draft: str, name: str) -> None:
    """Put a draft in place of a file that can be made again, such as a manifest."""
    try:
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError as error:
        if error.errno not in (*_REFUSED, errno.EEXIST, errno.EACCES, errno.EBUSY):
            raise
        with suppress(FileNotFoundError):  # Some shares refuse to rename over a file.
            os.unlink(name, dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def publish(staging: int, staged: str, folder: int, name: str) -> None:
    """Move a file to its final name, or raise FileExistsError."""
    if _rename is not None:
        if _rename(staging, os.fsencode(staged), folder, os.fsencode(name), _EXCLUSIVE) == 0:
            return
        if (code := ctypes.get_errno()) not in _REFUSED:
            raise OSError(code, os.strerror(code), name)
    try:
        os.link(staged, name, src_dir_fd=staging, dst_dir_fd=folder)
    except OSError as error:
        if error.errno not in _REFUSED:
            raise
        _look_then_rename(staging, staged, folder, name)
    else:
        os.unlink(staged, dir_fd=staging)


def _look_then_rename(staging: int, staged: str, folder: int, name: str) -> None:
    """The last resort, for mounts with no links. The archive's lock keeps its own writers out."""
    try:
        os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        os.rename(staged, name, src_dir_fd=staging, dst_dir_fd=folder)
    else:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
