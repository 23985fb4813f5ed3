"""Check a lease's roots: that they can be granted, and later that they are still the same.

An unplugged drive leaves an empty mount point, and another drive may be mounted in its place. No
single number detects that: device numbers change at a reboot, and on FAT so do inode numbers. A
root is therefore identified by every stable mark that its filesystem offers.
"""

import fcntl
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import as_listed, within
from fractal_librarian.journal import Value
from fractal_librarian.lease.terms import Lease

_FSID_FROM_UUID = {"ext2", "ext3", "ext4", "btrfs", "zfs"}
_STABLE_INODES = _FSID_FROM_UUID | {"xfs", "f2fs", "tmpfs", "overlay", "ntfs3", "nfs", "nfs4"}
_FIXED_CAPACITY = {"vfat", "exfat", "fuseblk", "ntfs3", "hfsplus", "udf", "iso9660"}
_SHARES = {"nfs", "nfs4", "cifs", "smb3"}

_FS_IOC_GETFSUUID = 0x80111500
_FS_IOC_GETVERSION = 0x80087601
_FAT_IOCTL_GET_VOLUME_ID = 0x80047213

_Volumes = dict[int, dict[str, str]]
"""The marks of each volume that one check has met, by device number. They are slow to read."""


class RootIdentity(Value):
    marks: dict[str, str]
    occupied: bool = False
    """Whether this is a source that is not empty."""

    def fits(self, found: "RootIdentity") -> bool:
        """Compare the marks that both sides have. A newer kernel may offer more of them."""
        agree = all(found.marks.get(name, mark) == mark for name, mark in self.marks.items())
        return agree and (found.occupied or not self.occupied)

    def may_become(self, found: "RootIdentity", root: str) -> bool:
        """Return whether an operator may accept `found` as this root: never a bare mount point."""
        volume = (name for name in self.marks if name not in ("inode", "generation"))
        same_volume = all(found.marks.get(name) == self.marks[name] for name in volume)
        return bool(os.listdir(root)) or (same_volume and not self.occupied)


@dataclass(frozen=True, slots=True)
class RootProblems:
    """The roots that are missing or replaced, and those to which access is denied."""

    absent: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()


NO_ROOT_PROBLEMS = RootProblems()


def grant_problems(lease: Lease, private: Sequence[str]) -> Iterator[str]:
    """Yield every reason why these roots cannot be granted. Changes nothing."""
    yield from _misspelt((*lease.roots, *private))
    for root in lease.roots:
        if any(within(root, folder) for folder in private):
            yield f"{root} is the librarian's own state folder and is off limits. Choose another."
    for source in lease.sources:
        if not os.path.isdir(source):
            yield f"The source {source} is not a folder. Is its drive connected?"
        elif not os.access(source, os.R_OK | os.X_OK):
            yield f"The source {source} cannot be read by this account. Fix its permissions."
    for root in lease.destinations + lease.workspaces:
        existing = root if os.path.lexists(root) else os.path.dirname(root)
        if source_above := next((s for s in lease.sources if within(root, s)), None):
            yield f"{root} is in the read-only source {source_above}. Choose a folder outside it."
        elif not os.path.isdir(existing):
            yield f"{existing} is not a folder. Connect its drive, or create it."
        elif not os.access(existing, os.W_OK | os.X_OK):
            yield f"{existing} cannot be written by this account. Fix its permissions."


def prepare_roots(lease: Lease, private: Sequence[str]) -> None:
    """Create missing writable roots. Raise InputError if any root cannot be granted."""
    if problems := list(grant_problems(lease, private)):
        raise InputError("\n".join(problems))
    for root in lease.destinations + lease.workspaces:
        try:
            Path(root).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {root}: {error.strerror}.") from error


def find_root_problems(lease: Lease, granted: Mapping[str, RootIdentity]) -> RootProblems:
    """Compare the roots with those granted. Costs one `stat` per unchanged root."""
    absent, forbidden = [], []
    # Two FAT sticks in one port can share all three numbers of a stamp, but not within one second.
    passed = _passed_in(int(time.monotonic()), lease.sources)
    volumes: _Volumes = {}
    for root, identity in granted.items():
        try:
            status = os.lstat(root)
            stamp = status.st_dev, status.st_ino, status.st_ctime_ns, identity
            if passed.get(root) == stamp:
                continue
            is_source = root in lease.sources
            if not identity.fits(_identify(root, is_source, volumes)):
                absent.append(root)
            elif not os.access(root, os.X_OK if is_source else os.X_OK | os.W_OK):
                forbidden.append(root)
            else:
                passed[root] = stamp
        except PermissionError:
            forbidden.append(root)
        except OSError:
            absent.append(root)
    return RootProblems(tuple(absent), tuple(forbidden))


def identify_roots(lease: Lease) -> dict[str, RootIdentity]:
    """Identify each root as it is now, skipping any that cannot be opened."""
    found = {}
    volumes: _Volumes = {}
    for root in lease.roots:
        with suppress(OSError):
            found[root] = _identify(root, root in lease.sources, volumes)
    return found


def _misspelt(folders: Sequence[str]) -> Iterator[str]:
    """Paths are compared as the disk spells them, so any other spelling would never match."""
    for folder in folders:
        if (listed := as_listed(folder)) != folder:
            yield f"{folder} is spelt {listed} on its disk. Write it that way."


@lru_cache(maxsize=64)
def _passed_in(_second: int, _sources: tuple[str, ...]) -> dict[str, object]:
    """Return the stamps of the roots that have passed in this second, for the caller to add to."""
    return {}


def _identify(root: str, is_source: bool, volumes: _Volumes) -> RootIdentity:
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with os.scandir(folder) as names:
            occupied = is_source and next(names, None) is not None
        status = os.fstat(folder)
        marks = dict(volumes.get(status.st_dev) or _volume_marks(root, folder))
        # Two shares of one server, or two volumes of a Mac, can have the same device number.
        if marks.keys().isdisjoint(("share", "mount")):
            volumes[status.st_dev] = marks.copy()
        if marks.get("filesystem") in _STABLE_INODES:
            marks["inode"] = str(status.st_ino)
            # An inode's number is reused as soon as it is free. Its generation is not.
            marks.update(_ioctl_mark("generation", folder, _FS_IOC_GETVERSION))
    finally:
        os.close(folder)
    return RootIdentity(marks=marks, occupied=occupied)


def _volume_marks(root: str, folder: int) -> Iterator[tuple[str, str]]:
    if sys.platform != "linux":
        yield "mount", next(str(p) for p in (Path(root), *Path(root).parents) if p.is_mount())
        return
    kind, device = mounted_at(root)
    yield "filesystem", kind
    if kind in _FSID_FROM_UUID:
        yield "fsid", str(os.fstatvfs(folder).f_fsid)
    if kind in _FIXED_CAPACITY:
        yield "capacity", str(os.fstatvfs(folder).f_blocks)
    if kind in _SHARES:
        yield "share", device
    if kind == "vfat":
        yield from _ioctl_mark("serial", folder, _FAT_IOCTL_GET_VOLUME_ID)
    if device.startswith("/dev/") and kind != "fuseblk":
        yield from _ioctl_mark("uuid", folder, _FS_IOC_GETFSUUID)
    for link in Path("/dev/disk/by-uuid").glob("*"):
        if os.path.realpath(link) == os.path.realpath(device):
            yield "disk", link.name


def _ioctl_mark(name: str, folder: int, request: int) -> Iterator[tuple[str, str]]:
    with suppress(OSError):
        yield name, fcntl.ioctl(folder, request, bytes(17)).rstrip(b"\0").hex()


def mounted_at(root: str) -> tuple[str, str]:
    """Return the type and the device of the filesystem that contains a real path."""
    found, deepest = ("unknown", ""), -1
    with suppress(OSError):
        for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
            head, _, tail = line.partition(" - ")
            point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), head.split(" ")[4])
            if len(point) >= deepest and f"{root}/".startswith(f"{point.rstrip('/')}/"):
                kind, device, *_ = tail.split(" ")
                found, deepest = (kind, device), len(point)
    return found
