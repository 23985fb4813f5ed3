"""`files.edit`, `append`, `move`, `copy` and `delete`.

The last three check every path first, so a refused call changes nothing. None overwrites.
"""

import errno
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fractal_librarian.archive import disk
from fractal_librarian.base.editing import Edited, EditError, append_line, replace_once
from fractal_librarian.base.quantities import format_size
from fractal_librarian.base.text import counted
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace, capability
from fractal_librarian.broker.replies import Denied, Done, Failed
from fractal_librarian.lease.decision import AUDIT_FOLDER, Rule
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.paths import (
    CreatePath,
    EntryPath,
    EntryPaths,
    LeasedPath,
    PathT,
    ReadPath,
    ReadPaths,
    TargetPath,
    WritePath,
)
from fractal_librarian.workspace.listing import list_entries

_MAX_EDIT_BYTES = 20_000_000
_MAX_SHOWN = 10
_COPIED_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_editing = threading.Lock()
"""Agents send edits in parallel, and each must see the result of the one before."""

Tree = list[tuple[ReadPath, os.stat_result]]
"""A path and everything under it, with each folder before its contents."""


@dataclass(frozen=True)
class EditedFile:
    path: str
    line: int
    text: str
    """The changed lines as they are now, with two lines on each side, if reading is allowed."""


@dataclass(frozen=True)
class ChangedPaths:
    count: int
    paths: list[str]
    """The first few. After a move or a copy, these are the new paths."""
    still_there: list[str] | None = None
    """After a move or a delete, the names that are left in the folder, if they are few."""

    @classmethod
    def of(cls, paths: list[Path], still_there: list[str] | None = None) -> "ChangedPaths":
        return cls(len(paths), [str(path) for path in paths[:_MAX_SHOWN]], still_there)


@capability(
    "files.edit",
    effect=Effect.MUTATE,
    everyday=True,
    keywords="change modify fix patch update correct substitute line word typo code bug insert "
    "set setting value config",
)
def edit(
    call: Call, path: WritePath, old: Annotated[str, Field(min_length=1)], new: str
) -> EditedFile:
    """Replace one piece of text in a file. `old` must match exactly one place.

    The file keeps its encoding and its line endings.
    """
    return _change_text(call, path, partial(replace_once, old=old, new=new))


@capability("files.append", effect=Effect.MUTATE, everyday=True, keywords="entry item row extend")
def append(call: Call, path: WritePath, text: Annotated[str, Field(min_length=1)]) -> EditedFile:
    """Add text as a new line at the end of a file, and keep all that it holds."""
    return _change_text(call, path, partial(append_line, new=text))


def _change_text(call: Call, path: WritePath, change: Callable[[bytes], Edited]) -> EditedFile:
    with _editing:
        with path.open() as file:
            raw = file.read(_MAX_EDIT_BYTES + 1)
        if len(raw) > _MAX_EDIT_BYTES:
            message = f"{path} is over {format_size(_MAX_EDIT_BYTES)}, the limit for an edit."
            raise Failed("too_large", message, "Use discover to find another way.")
        try:
            edited = change(raw)
        except EditError as error:
            raise Failed(error.code, f"{path} {error}", error.fix, **error.details) from error
        if edited.data != raw:
            path.require_writable()
            call.spend(len(edited.data))
            path.replace(edited.data)
    excerpt = edited.excerpt if call.lease.allows_freely("files.read") else ""
    return EditedFile(str(path), edited.line, excerpt)


@capability(
    "files.move",
    effect=Effect.MUTATE,
    pace=Pace.JOB,
    everyday=True,
    keywords="mv rename name relocate put tidy organise organize subfolder",
)
def move(call: Call, path: EntryPaths, to: TargetPath) -> ChangedPaths:
    """Move or rename files and folders. `path` can be a list, or end in a name like *.pdf.

    They go inside `to` if `path` is not one name, or if `to` is a folder. Missing parents are
    created. It never overwrites.
    """
    entries = _outermost(call, path)
    targets = _targets(call, entries, to, is_single=path.is_single, moving=True)
    trees = {entry: _changeable_tree(call, entry) for entry in targets}
    for entry, target in targets.items():
        _new_paths(call, trees[entry], target)
    for done, (entry, target) in enumerate(targets.items()):
        call.checkpoint("moving", done, len(targets))
        try:
            _rename(call, entry, target, trees[entry])
        except OSError as error:
            message = f"{entry} was not moved: {error.strerror}. Moved before it: {done:,}."
            raise Failed("not_moved", message) from error
    return ChangedPaths.of([target.real for target in targets.values()], _left(call, entries))


@capability(
    "files.copy",
    effect=Effect.MUTATE,
    pace=Pace.JOB,
    everyday=True,
    keywords="cp duplicate clone second version backup back up",
)
def copy(call: Call, path: ReadPaths, to: TargetPath) -> Done[ChangedPaths]:
    """Copy files or folders. `path` can be a list, or end in a name like *.pdf.

    They go inside `to` if `path` is not one name, or if `to` is a folder. Missing parents are
    created. It never overwrites, and copies keep their times.
    """
    targets = _targets(call, list(path.paths), to, is_single=path.is_single, moving=False)
    plans, left_out = [], 0
    for source, target in targets.items():
        tree, skipped = _tree(call, source)
        copied = [each for each in tree if stat.S_IFMT(each[1].st_mode) in _COPIED_KINDS]
        if not copied:
            raise Failed("not_a_file", f"{source} is a device, pipe or socket.")
        left_out += skipped + len(tree) - len(copied)
        plans.append((copied, _new_paths(call, copied, target)))
    call.spend(sum(_size(tree) for tree, _ in plans))
    for tree, new_paths in plans:
        _copy_tree(call, tree, new_paths)
    incomplete = (
        f"The copy is not complete. Hidden or special files left out: {left_out:,}. Report that."
    )
    copies = ChangedPaths.of([target.real for target in targets.values()])
    return Done(copies, incomplete if left_out else None)


@capability(
    "files.delete",
    effect=Effect.MUTATE,
    pace=Pace.JOB,
    everyday=True,
    keywords="rm remove discard trash rid throw away unwanted junk",
)
def delete(call: Call, path: EntryPaths, recursive: bool = False) -> ChangedPaths:
    """Delete files or empty folders. `path` can be a list, or end in a name like *.tmp.

    With `recursive`, a folder is deleted with everything in it.
    """
    entries = _outermost(call, path)
    for entry in entries:
        if (inside := len(_changeable_tree(call, entry)) - 1) and not recursive:
            message = f"{entry} is a folder that holds {counted(inside, 'entry', 'entries')}."
            raise Failed("not_empty", message, "To delete them all, add recursive: true.")
    for done, entry in enumerate(entries):
        call.checkpoint("deleting", done, len(entries))
        entry.delete()
    return ChangedPaths.of([entry.real for entry in entries], _left(call, entries))


def _left(call: Call, gone: list[EntryPath]) -> list[str] | None:
    """List the one folder that held these entries, so that the agent sees any that it missed."""
    folders = {entry.real.parent for entry in gone}
    if len(folders) != 1 or not call.lease.allows_freely("files.list"):
        return None
    with suppress(OSError):
        names = [name for name, _ in list_entries(call.path(ReadPath, *folders), call.fenced())]
        return names if len(names) <= 2 * _MAX_SHOWN else None
    return None


def _outermost(call: Call, listed: EntryPaths) -> list[EntryPath]:
    """Drop the paths that go along with a listed folder, and refuse a root."""
    for entry in listed.paths:
        if any(Path(root).is_relative_to(entry.real) for root in call.lease.roots):
            message = f"{entry.typed} is or holds one of the lease's folders, which must stay."
            raise Denied("denied", message, "Name what is inside it.", rule=Rule.ROOTS)
    reals = {entry.real for entry in listed.paths}
    return [entry for entry in listed.paths if reals.isdisjoint(entry.real.parents)]


def _targets(
    call: Call, sources: list[PathT], to: CreatePath, *, is_single: bool, moving: bool
) -> dict[PathT, CreatePath]:
    """Return each source's new path. Raise if one is taken."""
    for source in sources:
        source.stat()
    into = not is_single or to.typed.endswith("/") or to.real.is_dir()
    if into and to.real.exists() and not to.real.is_dir():
        raise Failed("not_a_folder", f"{to} is a file.", "Give the path of a folder in to.")
    targets: dict[PathT, Path] = {}
    used: set[Path] = set()
    taken = []
    for source in sources:
        new = to.real / _name(source) if into else to.real
        if not is_single and (source.real == to.real or (moving and source.real == new)):
            continue  # A wildcard matched the target folder, or a file that is already there.
        if os.path.lexists(new) or new in used:
            taken.append(str(new))
        elif new.is_relative_to(source.real):
            raise Failed("into_itself", f"{source} cannot go inside itself.", "Change to.")
        else:
            targets[source] = new
            used.add(new)
    if taken:
        message = f"Nothing was changed, because it would overwrite {counted(len(taken), 'path')}."
        advice = "Give each of error.taken another name, or leave it out."
        raise Failed("exists", message, advice, taken=taken[:_MAX_SHOWN])
    return dict(zip(targets, call.paths(CreatePath, targets.values()), strict=True))


def _name(source: LeasedPath) -> str:
    """Return the name that the agent gave, which differs from the real one for a link."""
    return Path(source.typed).name if os.path.islink(source.typed) else source.real.name


def _tree(call: Call, top: LeasedPath) -> tuple[Tree, int]:
    """Return the tree under a path, and the number of entries that the lease keeps out of it."""
    tree = [(ReadPath(top.real, top.root, protected=top.protected), top.stat())]
    skipped = 0
    for path, status in tree:  # The loop also visits what it appends.
        call.checkpoint("listing", len(tree))
        if stat.S_ISDIR(status.st_mode):
            entries = list_entries(path, call.fenced())
            skipped += len(list_entries(replace(path, protected=None), ())) - len(entries)
            tree += [(replace(path, real=path.real / name), inner) for name, inner in entries]
    return tree, skipped


def _changeable_tree(call: Call, top: EntryPath) -> Tree:
    tree, _ = _tree(call, top)
    for path, _ in tree[1:]:
        if path.real.name.rstrip(". ").lower() == AUDIT_FOLDER:
            call.path(EntryPath, path.real)  # Raises the lease's own refusal.
    return tree


def _new_paths(call: Call, tree: Tree, target: CreatePath) -> list[CreatePath]:
    """Return the checked new path of each entry of a tree."""
    top = tree[0][0].real
    paths: list[CreatePath] = []
    for path, _ in tree:
        call.checkpoint("checking", len(paths), len(tree))
        paths.append(call.path(CreatePath, target.real / path.real.relative_to(top)))
    return paths


def _size(tree: Tree) -> int:
    return sum(status.st_size for _, status in tree if stat.S_ISREG(status.st_mode))


def _rename(call: Call, entry: EntryPath, target: CreatePath, tree: Tree) -> None:
    try:
        entry.move(target, disk.publish)
    except OSError as error:
        special = any(stat.S_IFMT(status.st_mode) not in _COPIED_KINDS for _, status in tree)
        if error.errno != errno.EXDEV or special:
            raise
        call.spend(_size(tree))
        _copy_tree(call, tree, _new_paths(call, tree, target))
        if _stamps(_tree(call, entry)[0]) != _stamps(tree):
            raise OSError(errno.EBUSY, "It changed while it was copied, so both are kept") from None
        entry.delete()


def _stamps(tree: Tree) -> list[tuple[Path, int, int]]:
    return [(path.real, status.st_size, status.st_mtime_ns) for path, status in tree]


def _copy_tree(call: Call, tree: Tree, new_paths: list[CreatePath]) -> None:
    for done, ((path, status), new) in enumerate(zip(tree, new_paths, strict=True)):
        call.checkpoint("copying", done, len(tree))
        if stat.S_ISDIR(status.st_mode):
            new.make_folder(status.st_mode & 0o777 | stat.S_IRWXU)
        elif stat.S_ISLNK(status.st_mode):
            new.create_link(path.link_target())
        else:
            new.create(_blocks(call, path, status.st_size), like=status)


def _blocks(call: Call, path: ReadPath, size: int) -> Iterator[bytes]:
    with path.open() as file:
        while block := file.read(2**20):
            call.checkpoint("copying", file.tell(), size)
            if file.tell() > size:
                raise OSError(errno.EBUSY, "It grew while it was copied", str(path))
            yield block
