"""Choose paths for each group of companions, avoiding every path that is stored or planned.

Content that is already stored or planned keeps its path. Sidecars are the exception, because a
sidecar must be next to its own photo. New files go next to a companion that has a path, or else
into their default folder. If any of their names is taken, the whole group gets the same suffix.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import count
from os import fsdecode, fsencode
from typing import Self

from msgspec import Struct

from fractal_librarian.archive.folders import folded, join
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.plan import names
from fractal_librarian.archive.plan.names import without_extension
from fractal_librarian.archive.records import Placement

_SUFFIX = re.compile("_[0-9a-f]{8}")
# A copy that is missing keeps its name, so that it is restored there and nothing else takes it.
_RESERVE_MISSING = """
SELECT destination, hash FROM copies WHERE destination NOT IN (SELECT path FROM stored)
"""
_INDEX_BY_HASH = "CREATE INDEX IF NOT EXISTS planned_by_hash ON planned (hash) WHERE hash NOT NULL"
_BY_NAME = """
SELECT path, hash, found FROM stored WHERE key = ?1
UNION ALL SELECT destination, hash, 0 FROM planned WHERE key = ?1 LIMIT 1
"""
_BY_HASH = """
SELECT path, found, TRUE FROM stored WHERE hash = ?1
UNION ALL SELECT destination, 0, FALSE FROM planned WHERE hash = ?1 LIMIT 1
"""
_OWN_COPY = """
SELECT stored.path, found FROM copies JOIN stored ON stored.path = destination
WHERE (copies.hash, run, copies.path) = (?1, ?2, ?3) AND stored.hash = ?1
UNION ALL
SELECT stored.path, found FROM copies CROSS JOIN stored USING (hash)
WHERE (hash, run, copies.path) = (?1, ?2, ?3) AND found = 1 LIMIT 1
"""
_FIRST_FILE = """
SELECT run, path FROM copies WHERE hash = ?1 AND destination = ?2
UNION ALL SELECT run, path FROM planned WHERE key = ?3 AND path NOT NULL
UNION ALL SELECT run, path FROM copies WHERE hash = ?1 AND ?4 LIMIT 1
"""


class GroupMember(Struct, frozen=True):
    """`name` is its default name. Unless it is `shared`, no other file or copy has its hash."""

    file: int
    path: str
    name: str
    hash: bytes
    sidecar: bool
    shared: bool

    @classmethod
    def of(cls, file: int, key: bytes, content: bytes, sidecar: bool, shared: bool) -> Self:
        path = fsdecode(key)
        return cls(file, path, names.default_name(path), content, sidecar, shared)


class PlannedPlace(Struct, frozen=True):
    """The path of some content in the archive, and the run and path of the first file stored there.

    `found` means that the file was already there, under a name that the archive did not choose.
    """

    destination: str
    first: tuple[str, str]
    found: bool = False


class PlaceAssigner:
    """One round of planning. `folders` are the archive's existing folders."""

    def __init__(self, index: ArchiveIndex, folders: Iterable[str]) -> None:
        self._index, self._run = index, ""
        self._folders = {folded(folder): folder for folder in sorted(folders, reverse=True)}
        self.folder = cache(self._reserve_folder)
        index.working_table("planned", "(key PRIMARY KEY, destination, hash, run, path)")
        index.execute(_INDEX_BY_HASH)
        missing = ((folded(fsdecode(p)), p, h) for p, h in index.execute(_RESERVE_MISSING))
        rows = (row for row in missing if self._can_be_restored(fsdecode(row[1])))
        index.executemany("REPLACE INTO planned VALUES (?, ?, ?, NULL, NULL)", rows)

    def assign(
        self, run: str, group: Sequence[GroupMember], home: str
    ) -> Iterator[tuple[object, ...]]:
        """Place the group, and yield each member's row of the table `places`."""
        self._run = run
        for member, place in self._place(group, home):
            placement, (first_run, first_path) = _placement(run, member, place), place.first
            first = (
                (None, None)
                if place.first == (run, member.path)
                else (fsencode(first_path), first_run)
            )
            yield member.file, fsencode(place.destination), str(placement), *first

    def reserve(self, files: Sequence[tuple[str, bytes]], home: str) -> list[str]:
        """Reserve paths in `home` for stored files, given with their hashes, that move together."""
        given = [names.default_name(path) for path, _ in files]
        wanted = self._free_paths(given, self.folder(home), files[0][1])
        for destination in wanted:
            row = folded(destination), fsencode(destination)
            self._index.execute("REPLACE INTO planned VALUES (?, ?, NULL, NULL, NULL)", row)
        return wanted

    def _place(
        self, group: Sequence[GroupMember], home: str
    ) -> Iterator[tuple[GroupMember, PlannedPlace]]:
        known = {member: place for member in group if (place := self._existing_place(member))}
        yield from known.items()
        if not (new := [member for member in group if member not in known]):
            return
        home = self.folder(home)
        anchor = _anchor(known, home) if known else None
        if anchor is None and not all(member.sidecar for member in new):
            yield from self._place_together(new, home)
            return
        for member in new:
            folder, name = home, member.name
            if anchor:
                folder, _, given = known[anchor].destination.rpartition("/")
                name = _beside(member, anchor.name, given)
            yield member, self._place_alone(member, folder, name)

    def _existing_place(self, member: GroupMember) -> PlannedPlace | None:
        """Return the content's existing place, if any, preferring the member's own copy."""
        index = self._index
        if not (anywhere := member.shared and index.execute(_BY_HASH, (member.hash,)).fetchone()):
            return None
        destination, found, is_stored = anywhere
        given = member.hash, self._run, fsencode(member.path)
        if own := is_stored and index.execute(_OWN_COPY, given).fetchone():
            return PlannedPlace(fsdecode(own[0]), (self._run, member.path), own[1])
        return None if member.sidecar else self._share(member, fsdecode(destination), found)

    def _place_together(
        self, new: Sequence[GroupMember], home: str
    ) -> Iterator[tuple[GroupMember, PlannedPlace]]:
        wanted = self._free_paths([each.name for each in new], home, new[0].hash)
        photos: dict[bytes, PlannedPlace] = {}
        for member, destination in zip(new, wanted, strict=True):
            place = None if member.sidecar else photos.get(member.hash)
            place = place or self._take(member, destination)
            photos.setdefault(member.hash, place)
            yield member, place

    def _free_paths(self, given: Sequence[str], home: str, content: bytes) -> list[str]:
        """Return paths in `home` for these names, with the first suffix that frees them all."""
        wanted, suffixes = [join(home, name) for name in given], _suffixes(content)
        while any(map(self._occupant, wanted)):
            suffix = next(suffixes)
            wanted = [join(home, names.suffixed(name, suffix)) for name in given]
        return wanted

    def _place_alone(self, member: GroupMember, folder: str, name: str) -> PlannedPlace:
        """Use the first variant of the name that is free or already has this content."""
        if place := self._existing_place(member):  # A duplicate in this group came first.
            return place
        wanted, suffixes = join(folder, name), _suffixes(member.hash)
        while occupant := self._occupant(wanted):
            if occupant[1] == member.hash:
                return self._share(member, fsdecode(occupant[0]), occupant[2])
            wanted = join(folder, names.suffixed(name, next(suffixes)))
        return self._take(member, wanted)

    def _occupant(self, path: str) -> tuple[bytes, bytes | None, bool] | None:
        """Return the path, hash and `found` flag of the entry with this name, ignoring case."""
        key = folded(path)
        if key in self._folders:
            return key, None, False
        row = self._index.execute(_BY_NAME, (key,)).fetchone()
        return (row[0], row[1], row[2]) if row else None

    def _share(self, member: GroupMember, destination: str, found: bool) -> PlannedPlace:
        """Use a stored or planned place. If no file is assigned to it, this member is the first."""
        given = member.hash, fsencode(destination), folded(destination), found
        if first := self._index.execute(_FIRST_FILE, given).fetchone():
            return PlannedPlace(destination, (first[0], fsdecode(first[1])), found)
        return self._take(member, destination, found)

    def _take(self, member: GroupMember, destination: str, found: bool = False) -> PlannedPlace:
        content = member.hash if member.shared else None
        row = folded(destination), fsencode(destination), content, self._run
        self._index.execute(
            "REPLACE INTO planned VALUES (?, ?, ?, ?, ?)", (*row, fsencode(member.path))
        )
        return PlannedPlace(destination, (self._run, member.path), found)

    def _reserve_folder(self, path: str) -> str:
        """Return the folder's existing spelling. Add a number if a file or a link has its name."""
        folder = ""
        for name in path.split("/") if path else ():
            spellings = (join(folder, name if n == 1 else f"{name}_{n}") for n in count(1))
            free = next(s for s in spellings if folded(s) in self._folders or not self._occupant(s))
            folder = self._folders.setdefault(folded(free), free)
        return folder

    def _can_be_restored(self, path: str) -> bool:
        folder = path.rpartition("/")[0]
        return self.folder(folder) == folder and self._occupant(path) is None


def _anchor(known: dict[GroupMember, PlannedPlace], home: str) -> GroupMember | None:
    """Return the placed member that new ones go next to: a photo, or else a sidecar in `home`."""
    in_home = (m for m, place in known.items() if place.destination.rpartition("/")[0] == home)
    return next((member for member in known if not member.sidecar), None) or next(in_home, None)


def _placement(run: str, member: GroupMember, place: PlannedPlace) -> Placement:
    if place.first != (run, member.path):
        return Placement.DUPLICATE
    name = place.destination.rpartition("/")[2]
    if name == member.name or folded(name) == folded(member.name):
        return Placement.NEW
    return Placement.DUPLICATE if place.found and not _SUFFIX.search(name) else Placement.COLLISION


def _beside(member: GroupMember, anchor: str, given: str) -> str:
    """Rename the member in the same way that its companion was renamed from `anchor` to `given`."""
    name = member.name
    at = (anchor + ".").find(".", 1)
    suffix = given[at : at + len(given) - len(anchor)]
    if suffix[:1] in "_" and folded(names.suffixed(anchor, suffix)) == folded(given):
        return names.portable_name(names.suffixed(name, suffix))
    # The companion is a duplicate, stored under another name.
    for old, new in ((anchor, given), (without_extension(anchor), without_extension(given))):
        if name.lower().startswith(old.lower()):
            return names.portable_name(new + name[len(old) :])
    return (
        names.portable_name(given + name[len(without_extension(name)) :])
        if member.sidecar
        else name
    )


def _suffixes(content: bytes) -> Iterator[str]:
    """Yield suffixes based on the hash. A counter would be slow for many files with one name."""
    suffix = names.hash_suffix(content)
    yield suffix
    yield from (f"{suffix}_{number}" for number in count(2))
