"""Rename stored files in a crash-safe order: list the moves, sync, rename, sync, log, sync.

The list is `_audit/moving.jsonl`, and is removed last. If a command is killed, the next one that
writes outside `_audit` finishes the list, so companions are not left apart. Until then every file
is at its old or its new path, where a check finds it by its hash.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from fractal_librarian.archive import audit, disk
from fractal_librarian.archive.errors import reason_of
from fractal_librarian.archive.folders import ClosingDescriptor, OpenFolder
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.problems import ArchiveProblems, ProblemFix, ProblemKind
from fractal_librarian.archive.records import PlannedMove, encode
from fractal_librarian.archive.store.staging import ABOUT_ONE_NAME, BATCH_FILES, close_to_others
from fractal_librarian.archive.supervisor import PhaseCounter
from fractal_librarian.base import files


def plan_move(archive: OpenFolder, path: str, destination: str, content: bytes) -> PlannedMove:
    stamp = archive.describe(path)
    return PlannedMove(path=path, destination=destination, blake3=content.hex(), stamp=stamp)


def move_files(
    index: ArchiveIndex, moves: Sequence[PlannedMove], problems: ArchiveProblems
) -> list[PlannedMove]:
    """Rename the files, never over another, and return the moves that were made."""
    if not moves:
        return []
    with index.archive.audit.draft(audit.MOVING) as stream:
        stream.writelines(map(encode, moves))
    index.archive.audit.publish(audit.MOVING)
    return finish_moves(index, problems)


def finish_moves(index: ArchiveIndex, problems: ArchiveProblems) -> list[PlannedMove]:
    """Make the listed moves, if there are any. Each step can be repeated safely."""
    audit_files, archive = index.archive.audit, index.archive.folder
    if audit_files.size(audit.MOVING) is None:
        return []
    phase = PhaseCounter(index.archive.supervisor, "moving")
    listed, moved = audit_files.read(audit.MOVING, PlannedMove), []
    while batch := list(islice(listed, BATCH_FILES)):
        renamed = []
        for move in batch:
            try:
                _rename(index, move)
                renamed.append(move)
            except OSError as error:
                if error.errno not in ABOUT_ONE_NAME:
                    raise
                message = f"It was not moved to {move.destination}: {reason_of(error)}."
                problems.add(ProblemKind.CANNOT_MOVE, move.path, message, ProblemFix.BY_HAND)
            phase.step()
        for folder in _folders_above([path for m in renamed for path in (m.path, m.destination)]):
            with suppress(FileNotFoundError):
                files.sync(archive.inner(folder), flush_drive=not folder)
        index.log_moves(renamed)
        moved += renamed
    for folder in filter(None, _folders_above([move.path for move in moved])):
        with suppress(OSError):  # Only an empty folder can be removed.
            parent, name = archive.locate(folder)
            os.rmdir(name, dir_fd=parent)
    audit_files.remove(audit.MOVING)
    return moved


def _rename(index: ArchiveIndex, move: PlannedMove) -> None:
    archive = index.archive.folder
    old, new = archive.stat(move.path), archive.stat(move.destination)
    if new and archive.describe(move.destination) == move.stamp:
        if old is None:
            return
        if os.path.samestat(old, new):  # Some mounts rename by making a link and removing one.
            archive.remove(move.path)
            return
    if old is None or archive.describe(move.path) != move.stamp:
        raise OSError(errno.ENOENT, "It was changed or removed meanwhile")
    folder, name = archive.locate(move.path, write=True)
    with ClosingDescriptor(os.dup(folder)) as origin:
        private = not old.st_mode & 0o044
        closed = private or not os.fstat(origin).st_mode & 0o077
        path, _, new_name = move.destination.rpartition("/")
        target = archive.inner(path, create=True, mode=0o700 if closed else 0o777)
        if private:
            close_to_others(index, path, target)
        disk.publish(origin, name, target, new_name)


def _folders_above(paths: Sequence[str]) -> list[str]:
    """Return every folder that holds one of the paths, each before its parent."""
    split = {tuple(path.split("/")[:-1]) for path in paths}
    folders = {"/".join(names[:depth]) for names in split for depth in range(len(names) + 1)}
    return sorted(folders, reverse=True)
