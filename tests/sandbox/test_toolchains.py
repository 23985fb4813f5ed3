import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fractal_librarian.sandbox import Mechanism, probe

pytestmark = pytest.mark.skipif(probe().mechanism is Mechanism.NONE, reason="needs a sandbox")
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

GIT = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]


def git(folder, *words):
    subprocess.run([*GIT, *map(str, words)], cwd=folder, check=True, capture_output=True)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def drafted(rig, librarian):
    """Grants the draft for code, as it stands."""
    if probe().mechanism is not Mechanism.BUBBLEWRAP:
        pytest.skip("read_only needs bubblewrap")

    def grant(folder, *words):
        draft = librarian("lease", "draft", "--for", "code", "--workspace", folder, *words)
        assert draft.status == 0, draft.err
        return rig.grant(**tomllib.loads(draft.out))

    return grant


def test_a_virtual_environment_works_through_a_link_to_its_installation(rig, drafted):
    (rig.outside / "3.x").symlink_to(sys.base_prefix)
    python = rig.outside / "3.x/bin" / Path(os.path.realpath(sys.executable)).name
    subprocess.run([python, "-m", "venv", "--without-pip", rig.workspace / ".venv"], check=True)
    agent = drafted(rig.workspace, "--proof", "python -c 'print(__import__(\"sys\").prefix)'")
    assert agent.invoke("proof.tests").result["stdout"] == f"{rig.workspace}/.venv\n"


@pytest.mark.parametrize("name", [".pytest.ini", "pytest.toml", "pytest.py", "pytest/__main__.py"])
def test_the_draft_lets_no_new_file_replace_pytest_or_its_settings(rig, drafted, name):
    agent = drafted(rig.workspace, "--proof", "python -m pytest")
    assert agent.invoke("files.write", path=rig.workspace / name, text="").status == "denied"


def test_the_draft_finds_the_node_on_the_path(rig, drafted, monkeypatch):
    programs = rig.outside / ".nvm/versions/node/v22.1.0/bin"
    script(programs / "node", "#!/bin/sh\necho own node\n")
    script(programs / "npm", "#!/usr/bin/env node\n")
    (rig.workspace / "package.json").write_text("{}")
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    assert drafted(rig.workspace).invoke("proof.tests").result["stdout"] == "own node\n"


def test_a_draft_exposes_no_folder_that_planted_files_point_to(rig, librarian):
    script(rig.outside / "bin/python3", "")
    (rig.workspace / ".venv").mkdir()
    (rig.workspace / ".venv/pyvenv.cfg").write_text(f"home = {rig.outside}/bin\n")
    (rig.workspace / ".git").write_text(f"gitdir: {rig.outside}/worktrees/a\n")
    words = ("--for", "code", "--workspace", rig.workspace, "--proof", "true")
    assert str(rig.outside) not in librarian("lease", "draft", *words).out


def test_tools_are_run_with_the_leases_variables_and_stay_unchanged(rig):
    script(rig.outside / "bin/greet", '#!/bin/sh\necho "hello $WHO"; ! touch "$0.new"\n')
    agent = rig.grant(shell={"tools": [rig.outside], "env": {"WHO": "you"}})
    assert agent.invoke("shell.run", argv=["greet"]).result["stdout"] == "hello you\n"


@pytest.mark.parametrize("program", ["./python", "./pytest"])
def test_a_link_out_of_the_sandbox_is_named(rig, program):
    script(rig.outside / "python", "#!/bin/sh\n")
    (rig.workspace / "python").symlink_to(rig.outside / "python")
    script(rig.workspace / "pytest", f"#!{rig.workspace}/python\n")
    reply = rig.grant().invoke("shell.run", argv=[program])
    assert f"{rig.outside}/python, which programs cannot see" in reply.error["message"]


@needs_git
def test_a_local_clone_can_commit_and_cannot_damage_its_origin(rig):
    for number in range(300):
        (rig.outside / str(number)).write_text(str(number))
    for words in ("init", "add .", "commit -m first", f"clone . {rig.workspace}"):
        git(rig.outside, *words.split())
    agent = rig.grant()
    commit = f"for n in $(seq 20); do echo new$n > $n; done; {' '.join(GIT)} commit -am second"
    assert agent.invoke("shell.run", argv=["sh", "-c", commit]).status == "ok"
    git(rig.workspace, "fsck")
    overwrite = "chmod u+w .git/objects/??/*; truncate -s 0 .git/objects/??/*"
    agent.invoke("shell.run", argv=["sh", "-c", overwrite])
    git(rig.outside, "fsck")


@needs_git
def test_git_reads_a_linked_worktree(rig, drafted):
    for words in ("init", "commit --allow-empty -m first", f"worktree add {rig.workspace}"):
        git(rig.outside, *words.split())
    (rig.workspace / "new").touch()
    agent = drafted(rig.workspace, "--proof", "git status --short")
    assert agent.invoke("proof.tests").result["stdout"] == "?? new\n"


@needs_git
def test_copying_a_clones_shared_objects_is_no_change(rig):
    for words in ("init", "commit --allow-empty -m first", f"clone . {rig.workspace}"):
        git(rig.outside, *words.split())
    assert not rig.grant().invoke("shell.run", argv=["true"]).result["changes"]
    assert {path.stat().st_nlink for path in rig.workspace.glob(".git/objects/??/*")} == {1}
