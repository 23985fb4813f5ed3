"""Validates a lease's `[proofs]` and `[shell] tools` against the disk."""

import os
from collections.abc import Iterator
from pathlib import Path

from fractal_librarian.base.paths import within
from fractal_librarian.base.text import listing
from fractal_librarian.lease.protection import protection_of
from fractal_librarian.lease.terms import PROOF, Lease, ProofCommand
from fractal_librarian.sandbox import Mechanism, probe
from fractal_librarian.sandbox.toolchains import is_visible, locate, needed_folders

TEST_FILES = {
    "pytest": (
        *("tests", "test", "testing", "test_*.py", "*_test.py", "conftest.py"),
        *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
        *("pyproject.toml", "setup.cfg", "tox.ini"),
        *("/pytest.py", "/pytest/", "/_pytest/"),  # `python -m` would run these instead
    ),
    "unittest": ("tests", "test", "test*.py", "/unittest.py", "/unittest/"),
    "npm": ("package.json", "tests", "test", "__tests__", "*.test.*"),
    "make": ("Makefile", "GNUmakefile", "tests", "test"),
    "cargo": ("Cargo.toml", "tests"),
    "go": ("go.mod", "*_test.go"),
}
"""For each test runner, gitignore patterns for what it reads without being given the names."""

_MAX_LISTED = 8


def program_problems(lease: Lease) -> Iterator[str]:
    for tool in lease.shell.tools:
        if not os.path.isdir(tool):
            yield f"shell.tools has {tool}, which is not a folder. Name the installation's folder."
    for name, command in lease.proofs.items():
        start = lease.start_of(command)
        if command.cwd and not (start and is_visible(os.path.realpath(start), lease.roots)):
            yield f"The cwd of proofs.{name} is outside the lease's folders. Name one inside them."


def program_warnings(lease: Lease) -> Iterator[str]:
    for name, command in lease.proofs.items():
        if PROOF + name not in lease.done_when:
            yield f"done_when lacks {PROOF}{name}, so the mission can complete without it."
        if obstacle := _obstacle(lease, command):
            yield f"{PROOF}{name} cannot run here: {obstacle}"
        if files := sorted(set(_rewritable(lease, command))):
            more = [f"{len(files) - _MAX_LISTED} more"] if len(files) > _MAX_LISTED else []
            yield (
                f"The mission could make {PROOF}{name} pass by rewriting "
                f"{listing(files[:_MAX_LISTED] + more, 'or')}. "
                "Add the proof's own scripts and tests to read_only."
            )
    yield from _tool_warnings(lease)


def _tool_warnings(lease: Lease) -> Iterator[str]:
    for tool in lease.shell.tools:
        if within(os.path.realpath(Path.home()), tool):
            yield f"shell.tools has {tool}, so programs can read your whole home folder."
    if lease.proofs or lease.offers("shell.run"):
        for workspace in lease.workspaces:
            for folder, user in needed_folders(workspace):
                if not is_visible(folder, (*lease.roots, *lease.shell.tools)):
                    yield f"Add {folder} to shell.tools, or {user} will not work."


def _obstacle(lease: Lease, command: ProofCommand) -> str | None:
    mechanism, program = probe().mechanism, command.argv[0]
    if mechanism is Mechanism.NONE:
        return "no sandbox works. See `librarian doctor`."
    if mechanism is Mechanism.LANDLOCK and (lease.hidden or lease.read_only):
        return "Landlock cannot protect files that hidden or read_only match. Install bubblewrap."
    if not locate(lease, program, lease.start_of(command)):
        return f"there is no program {program}. Add its installation to shell.tools."
    return None


def _rewritable(lease: Lease, command: ProofCommand) -> Iterator[str]:
    """Yield the files that the command names or reads, and that the mission may change."""
    if not (start := lease.start_of(command)):
        return
    # Split again, to see into `sh -c "..."`.
    words = {*command.argv, *(part for word in command.argv for part in word.split())}
    implied = (pattern for word in words for pattern in TEST_FILES.get(os.path.basename(word), ()))
    paths = [
        *(Path(start, word) for word in words),
        *(Path(folder, command.argv[0]) for folder in lease.shell.program_folders),
        *(path for pattern in implied for path in Path(start).glob(pattern.strip("/"))),
    ]
    for path in filter(os.path.lexists, paths):
        # A link can be replaced, and so can what it leads to.
        for real in {
            os.path.join(os.path.realpath(path.parent), path.name),
            os.path.realpath(path),
        }:
            changeable = any(within(real, w) and real != w for w in lease.workspaces)
            if changeable and not protection_of(lease, real, is_folder=os.path.isdir(real)):
                yield os.path.relpath(real, start)
