"""The terms behind `lease draft --for`: a working lease with a proof, for a common kind of job."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import within
from fractal_librarian.broker.program_validation import TEST_FILES
from fractal_librarian.sandbox import toolchains
from fractal_librarian.service.authoring.drafting import PHOTOS, Preset

Job = Literal["code", "tidy", "photos"]

_TIDY = Preset(
    goal="Sort the files into folders by what they are. Lose none of them.",
    allow=("files.*", "media.*"),
    done_when=("files.check_kept",),
)
_PYTHON_FILES = ("pyproject.toml", "setup.py", "*.py", "test*/*.py")
_DESCRIBE_PYTHON = (
    "import importlib.util as u, sys; "
    "print(sys.prefix, sys.base_prefix, bool(u.find_spec('pytest')), sep='\\n')"
)
# git runs what these name, with all of the owner's rights, at the owner's next command.
_GIT_SETTINGS = (".git/config", ".git/hooks/")


def preset_for(
    job: Job,
    sources: Sequence[str],
    destinations: Sequence[str],
    workspaces: Sequence[str],
    proof: str = "",
) -> Preset:
    """`proof` is the command that tests code. Without it, the command is found from the files."""
    if job == "photos":
        if not (sources and destinations):
            raise InputError("A lease for photos needs a --source and a --destination.")
        return PHOTOS
    if not workspaces:
        raise InputError(f"A lease for {job} needs a --workspace: the folder that may change.")
    return _TIDY if job == "tidy" else _code(os.path.realpath(workspaces[0]), proof)


def _code(project: str, proof: str) -> Preset:
    python, has_pytest = _python(project)
    argv = _typed_command(proof) if proof.strip() else _test_command(project, has_pytest=has_pytest)
    words = {os.path.basename(part) for word in argv for part in word.split()}
    tests = [pattern for runner in TEST_FILES if runner in words for pattern in TEST_FILES[runner]]
    scripts = (os.path.normpath(os.path.join(project, word)) for word in argv)
    named = [
        f"/{os.path.relpath(path, project)}"
        for path in scripts
        if within(path, project) and os.path.isfile(path) and os.access(path, os.X_OK)
    ]
    needed = [folder for folder, _ in toolchains.needed_folders(project)]
    tools = [*python, *_node(project), *needed]
    installed = [
        f"/{name}/"
        for name in (*toolchains.VIRTUAL_ENVIRONMENTS, "node_modules")
        if Path(project, name).is_dir()
    ]
    git = (
        _GIT_SETTINGS
        if Path(project, ".git").is_dir()
        else ["/.git"] * Path(project, ".git").is_file()
    )
    return Preset(
        goal="Make the tests pass, by fixing the code.",
        allow=("files.*", "shell.run"),
        done_when=("proof.tests",),
        read_only=tuple(dict.fromkeys((*tests, *named, *installed, *git))),
        tests=argv,
        tools=tuple(dict.fromkeys(t for t in tools if not toolchains.is_visible(t, ()))),
        # Otherwise every run would add caches to the mission's changes.
        env={"PYTHONDONTWRITEBYTECODE": "1", "PYTEST_ADDOPTS": "-p no:cacheprovider"}
        if python
        else {},
    )


def _typed_command(text: str) -> tuple[str, ...]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--proof cannot be split into words: {error}.") from error
    needs_shell = any(sign in text for sign in "|&;<>*$`\n") or "=" in words[0]
    return ("sh", "-c", text) if needs_shell else tuple(words)


def _test_command(project: str, *, has_pytest: bool) -> tuple[str, ...]:
    if has_pytest:
        return ("python3", "-m", "pytest", "-q")
    if Path(project, "package.json").is_file():
        return ("npm", "test")
    raise InputError(
        f"Found neither pytest nor a package.json for {project}. "
        'Give the command that runs its tests, as in --proof "make test".'
    )


def _python(project: str) -> tuple[list[str], bool]:
    """Return the folders of the project's Python, if it has one, and whether that has pytest."""
    if venv := toolchains.virtual_environment(project):
        return [os.path.realpath(venv)], (venv / "bin/pytest").exists()
    python = shutil.which("python3")
    is_python = any(any(Path(project).glob(pattern)) for pattern in _PYTHON_FILES)
    # Only the interpreter knows what a pyenv shim stands for. Run none that a mission could write.
    if python and is_python and not within(os.path.realpath(os.path.dirname(python)), project):
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            command = [python, "-I", "-c", _DESCRIBE_PYTHON]
            ran = subprocess.run(command, cwd=project, capture_output=True, check=True, timeout=30)
            *folders, has_pytest = os.fsdecode(ran.stdout).splitlines()
            return [os.path.realpath(folder) for folder in folders], has_pytest == "True"
    return [], False


def _node(project: str) -> list[str]:
    node = shutil.which("node") if Path(project, "package.json").is_file() else None
    return [folder] if node and (folder := toolchains.installation_of(node)) else []
