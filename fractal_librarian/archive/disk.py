"""System calls for reliable copies: safe renames, uncached reads and the disk type."""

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
from pathlib import Path
from typing import TypeVar

from blake3 import blake3

from fractal_librarian.base.files import UNSUPPORTED

CHUNK = 1 << 20
# A buffer of a whole chunk costs more to allocate than a small file costs to read.
_FIRST_READ = 1 << 16
_AHEAD = 32
_T = TypeVar("_T")

_libc = ctypes.CDLL(None, use_errno=True)
libc_syncfs = getattr(_libc, "syncfs", None)
# The flag is RENAME_NOREPLACE on Linux, and RENAME_EXCL on macOS.
libc_rename, _EXCLUSIVE = (
    (_libc.renameat2, 1)
    if hasattr(_libc, "renameat2")
    else (getattr(_libc, "renameatx_np", None), 4)
)
_DONT_NEED = getattr(os, "POSIX_FADV_DONTNEED", None)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", None)
# macOS has this instead of posix_fadvise.
F_NOCACHE = getattr(fcntl, "F_NOCACHE", None)
_MS_INVALIDATE = 2
_libc.mmap.restype = ctypes.c_ssize_t
# Virtual disks report that they rotate, whatever the hardware is.
_VIRTUAL_BUSES = ("/virtio", "/vbd-", "/VMBUS")
_VIRTUAL_VENDORS = ("QEMU", "VMware", "VBOX", "Msft", "Google")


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
    """Yield each item with its open file, or with the error from opening it.

    The files are evicted from the cache, and the disk prefetches the next few while the caller
    hashes one. The caller must not close them.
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
    if F_NOCACHE is not None:
        bypass_cache(descriptor)
        _invalidate(descriptor)


def start_writing(descriptor: int) -> None:
    """On Linux, start writing out a file's unsynced bytes, without waiting."""
    _advise(descriptor, 0, _DONT_NEED)


def bypass_cache(descriptor: int) -> None:
    """On macOS, keep what is read or written through this descriptor out of the cache."""
    if F_NOCACHE is not None:
        with suppress(OSError):
            fcntl.fcntl(descriptor, F_NOCACHE, 1)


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


def sync_volume(descriptor: int) -> bool:
    """Sync the whole file system in one call. Return False if that is not supported."""
    if libc_syncfs is None:
        return False
    if libc_syncfs(descriptor) == 0:
        return True
    if (code := ctypes.get_errno()) in UNSUPPORTED:
        return False
    raise OSError(code, os.strerror(code))


def make_private(folder: int) -> None:
    """Remove other accounts' access to a folder, if the file system and its owner allow it."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(os.fstat(folder).st_mode)) & 0o077:
            os.fchmod(folder, mode & ~0o077)


def replace(folder: int, draft: str, name: str) -> None:
    """Replace a file with its draft.

    Use it only for files that can be rebuilt, such as manifests.
    """
    try:
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError as error:
        if error.errno not in (*UNSUPPORTED, errno.EEXIST, errno.EACCES, errno.EBUSY):
            raise
        with suppress(FileNotFoundError):  # Some shares refuse to rename over a file.
            os.unlink(name, dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def publish(staging: int, staged: str, folder: int, name: str) -> None:
    """Move a file to its final name, or raise FileExistsError."""
    if libc_rename is not None:
        if libc_rename(staging, os.fsencode(staged), folder, os.fsencode(name), _EXCLUSIVE) == 0:
            return
        if (code := ctypes.get_errno()) not in UNSUPPORTED:
            raise OSError(code, os.strerror(code), name)
    try:
        os.link(staged, name, src_dir_fd=staging, dst_dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        _rename_if_absent(staging, staged, folder, name)
    else:
        os.unlink(staged, dir_fd=staging)


def _rename_if_absent(staging: int, staged: str, folder: int, name: str) -> None:
    """Rename on a mount without hard links. The archive's lock prevents races between commands."""
    try:
        os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        os.rename(staged, name, src_dir_fd=staging, dst_dir_fd=folder)
    else:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)


def is_hard_disk(descriptor: int, devices: Path = Path("/sys/dev/block")) -> bool:
    """Whether the file is on a rotating disk. False if unknown, as on a share or outside Linux."""
    number = os.fstat(descriptor).st_dev
    return _is_rotational(devices / f"{os.major(number)}:{os.minor(number)}")


def _is_rotational(link: Path) -> bool:
    device = link.resolve()
    if _attribute(device / "partition"):
        device = device.parent
    if beneath := list(device.glob("slaves/*")):  # RAID, LVM or encryption.
        return any(map(_is_rotational, beneath))
    return (
        _attribute(device / "queue/rotational") == "1"
        and not any(bus in str(device) for bus in _VIRTUAL_BUSES)
        and not _attribute(device / "device/vendor").startswith(_VIRTUAL_VENDORS)
    )


def _attribute(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
