"""Makes a project's own toolchain work in the sandbox: interpreters, links and git.

Only a lease's `[shell] tools` makes a folder visible. What is found here goes into drafts and
warnings, for the operator to read, because a mission may have written the files that it came from.
"""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fractal_librarian.base.paths import within
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.lease.terms import Lease
from fractal_librarian.sandbox.launcher.plan import SYSTEM

VIRTUAL_ENVIRONMENTS = (".venv", "venv")

_MAX_LINKS = 40
_MAX_SETTINGS_CHARS = 10_000
_LOOSE_OBJECT = re.compile(r"[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})")


def is_visible(path: str, folders: Iterable[str]) -> bool:
    """Return whether a confined program sees `path`, if it is given these folders."""
    return any(within(path, folder) for folder in (*SYSTEM, *folders))


def locate(lease: Lease, name: str, start: str | None) -> str | None:
    """Return the file or link that a confined program's name stands for, if there is one."""
    start = start or next(iter(lease.workspaces), "/tmp")
    folders = [""] if "/" in name else lease.shell.program_folders
    paths = (os.path.join(start, folder, name) for folder in folders)
    return next(filter(os.path.lexists, paths), None)


def virtual_environment(workspace: str) -> Path | None:
    found = (Path(workspace, name) for name in VIRTUAL_ENVIRONMENTS)
    return next((folder for folder in found if os.path.isfile(folder / "pyvenv.cfg")), None)


def installation_of(program: str | Path) -> str | None:
    """Return the folder that a program is installed in: the one above its `bin`.

    Shared folders such as the home folder and ~/.local also hold private files, so never count.
    """
    folder = Path(os.path.realpath(program)).parent
    if folder.name != "bin" or not os.path.isfile(program):
        return None
    shared = within(os.path.realpath(Path.home()), str(folder.parent))
    return None if shared or folder.parent.name == ".local" else str(folder.parent)


def needed_folders(workspace: str) -> Iterator[tuple[str, str]]:
    """Yield each folder that the workspace's Python or git needs, and what needs it."""
    venv = virtual_environment(workspace)
    if venv and (python := _python_of(venv)):
        yield python, f"the Python of {venv}"
    if venv and not within(real := os.path.realpath(venv), workspace):
        yield real, f"the Python of {venv}"
    if repository := _repository_of_worktree(workspace):
        yield repository, f"git in the linked worktree {workspace}"


def _python_of(venv: Path) -> str | None:
    # With `venv --copies`, bin/python is no link, and only pyvenv.cfg names the installation.
    home = re.search(r"^home *= *(.+)$", _settings(venv / "pyvenv.cfg"), re.MULTILINE)
    homes = [Path(home[1], "python3")] if home else []
    for folder in filter(None, map(installation_of, [venv / "bin/python", *homes])):
        if any(Path(folder).glob("lib*/p*/os.py")):
            return folder
    return None


def _repository_of_worktree(workspace: str) -> str | None:
    """Return the `.git` folder that a linked worktree belongs to, if that points back to it."""
    pointer = Path(workspace, ".git")
    own = Path(os.path.realpath(Path(workspace, _settings(pointer).removeprefix("gitdir: "))))
    points_back = os.path.realpath(own / _settings(own / "gitdir")) == str(pointer)
    return str(own.parent.parent) if points_back and own.parent.name == "worktrees" else None


def _settings(path: Path) -> str:
    """Return the text of a small file, or "" if it is missing or is not a regular file."""
    with suppress(OSError):
        if path.is_file():
            with path.open(errors="surrogateescape") as file:
                return file.read(_MAX_SETTINGS_CHARS).strip().partition("\0")[0]
    return ""


def links_followed(path: str) -> Iterator[tuple[str, str]]:
    """Yield each link that is followed in opening an absolute path, and the path after it."""
    done, rest, followed = "/", path.split("/"), 0
    while rest and followed < _MAX_LINKS:
        step = os.path.normpath(os.path.join(done, rest.pop(0)))
        try:
            target = os.readlink(step)
        except OSError:
            done = step
            continue
        followed += 1
        done, rest = "/" if target.startswith("/") else done, [*target.split("/"), *rest]
        yield step, os.path.normpath(os.path.join(done, *rest))


def links_to_tools(
    programs: Iterable[str], tools: Sequence[str], roots: Sequence[str]
) -> dict[str, str]:
    """Return the links outside the sandbox through which these programs lead to a tool.

    uv and version managers reach an installation through a link beside it, such as `3.12`.
    """
    return {
        link: os.path.realpath(link)
        for program in programs
        if any(within(os.path.realpath(program), tool) for tool in tools)
        for link, _ in links_followed(program)
        if not is_visible(link, (*tools, *roots))
    }


def unshare_git_objects(workspace: str, shared: Iterable[str]) -> int:
    """Replace a local clone's hard-linked loose objects with equal copies, and count them.

    `shared` are the files that also have a name outside the workspaces. Such a file is read-only
    for programs, and so is its folder if there are many. git could then add no object. Packs are
    few, so they stay shared.
    """
    objects, copied = os.path.join(workspace, ".git", "objects", ""), 0
    for path in shared:
        if path.startswith(objects) and _LOOSE_OBJECT.fullmatch(path, len(objects)):
            folder, name = os.path.split(path)
            # What cannot be copied stays linked, and so stays read-only.
            with suppress(OSError):
                descriptor = ReadPath(Path(folder), Path(workspace)).open_folder()
                try:
                    copied += _unshare(descriptor, name)
                finally:
                    os.close(descriptor)
    return copied


def _unshare(folder: int, name: str) -> bool:
    status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
        return False

    def opener(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)

    draft = f"tmp_obj_{secrets.token_hex(4)}"  # `git gc` removes these, if a crash leaves one
    try:
        with open(name, "rb", opener=opener) as shared, open(draft, "xb", opener=opener) as copy:
            shutil.copyfileobj(shared, copy)
            copy.flush()
            os.fchmod(copy.fileno(), stat.S_IMODE(status.st_mode))
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            os.fsync(copy.fileno())
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(draft, dir_fd=folder)
        raise
    return True
