import json
import os
import subprocess

import pytest
from pydantic import ValidationError

from fractal_librarian.broker.lease_validation import problems
from fractal_librarian.lease.explanation import Installation, explain, warnings
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.protection import protection_of
from fractal_librarian.lease.terms import Lease
from fractal_librarian.sandbox import Mechanism, probe
from fractal_librarian.service.hook.decision import clear

SECRET = "made-up-value"
needs_bubblewrap = pytest.mark.skipif(
    probe().mechanism is not Mechanism.BUBBLEWRAP, reason="needs bubblewrap"
)


def lease(root, **terms):
    return Lease(name="a", goal="b", allow=["files.*"], workspaces=[str(root)], **terms)


@pytest.fixture
def agent(rig):
    work = rig.workspace
    for name in (".env", "app/conf/.env", "secrets/key"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(f"K={SECRET}")
    (rig.folder("work/lib/tests") / "t.py").write_text("kept")
    (work / "a.py").write_text("K=plain")
    (work / "soft").symlink_to(".env")
    os.link(work / "secrets/key", work / "hard")
    os.link(work / "lib/tests/t.py", work / "hard.py")
    return rig.grant(
        hidden=[".env", "secrets/"],
        read_only=["tests/", "conftest.py"],
        stop={"repeated_refusals": 0},
        shell={"unconfined": True},
    )


@pytest.mark.parametrize(
    "patterns",
    [
        ["*.pem", "!src/"],
        ["keys/", "!src/"],
        ["/*", "!/src/"],
        ["*", "!*/", "!*.py"],
        ["src/**", "!src/a.py"],
        ["src/", "!src/a.py"],
        ["src/*/", "/keys"],
        ["**/keys/*.p[ey]*", "a.p?"],
    ],
)
def test_patterns_mean_what_they_mean_to_git(tmp_path, patterns):
    names = ["a.py", "keys", "src/a.py", "src/b.pem", "src/keys/c.py", "x/src/a.py", "x\ny/d.pem"]
    root = tmp_path / "repository"
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    subprocess.run(["git", "init", "-q", root], check=True)
    command = ["git", "ls-files", "-oz", *(f"--exclude={pattern}" for pattern in patterns)]
    visible = subprocess.check_output(command, cwd=root, text=True).split("\0")[:-1]
    terms = lease(root, hidden=patterns)
    assert [name for name in sorted(names) if not protection_of(terms, f"{root}/{name}")] == visible
    found = ProtectedFiles(terms).under([str(root)])
    walked = [name for name in sorted(names) if not any(map((root / name).is_relative_to, found))]
    assert walked == visible


def test_other_spellings_of_a_name_match():
    terms = lease("/w", hidden=[".env", "clé/"])
    assert all(protection_of(terms, f"/w/{n}") for n in (".ENV", ".env. ", "CLE\u0301/a"))


@pytest.mark.parametrize(
    "bad", ["", "#a", "./a", "../a", "~/.ssh", "a\\b", ".env, *.pem", "*.{a,b}"]
)
def test_a_pattern_that_could_never_match_is_rejected(bad):
    with pytest.raises(ValidationError, match="hidden"):
        lease("/w", hidden=[bad])


def test_check_reads_the_patterns_back_and_finds_mistakes(rig):
    work = rig.workspace
    said = " ".join(explain(lease(work, hidden=[".env"], read_only=["tests/"])))
    assert "not list, read or change what matches .env" in said
    assert "not change or create, what matches tests/" in said
    excepted = " ".join(explain(lease(work, hidden=["*.pem", "!ca.pem", ".netrc"])))
    assert "matches *.pem (except ca.pem), .netrc" in excepted
    (problem,) = problems(lease(work, hidden=[f"{work}/.env"]), rig.broker.catalogue)
    assert problem.endswith("Write /.env.")
    (work / "real").touch()
    (work / ".env").symlink_to("real")
    found = warnings(lease(work, hidden=[".env"]), Installation.here(["files.read"]))
    assert found == [f"{work}/.env is a link to {work}/real, which hidden does not match. Add it."]


def test_no_capability_reads_or_lists_a_hidden_file(rig, agent):
    work = rig.workspace
    for name in (".env", "soft", "hard", "secrets", "secrets/none", "app/../.env"):
        for capability in ("files.read", "files.stat", "files.hash", "media.read_metadata"):
            assert agent.invoke(capability, path=f"{work}/{name}").error["rule"] == "hidden"
    listed = {entry["name"] for entry in agent.invoke("files.list", path=work).result["entries"]}
    assert listed == {"a.py", "app", "hard.py", "lib", "soft"}
    assert agent.invoke("files.inventory", path=work).result["files"] == 3
    (match,) = agent.invoke("files.search", path=work, text="K=").result["matches"]
    assert match["text"] == "K=plain"
    assert "not complete" in agent.invoke("files.copy", path=work / "app", to=rig.destination).next
    assert os.listdir(rig.destination / "app/conf") == []
    assert agent.invoke("files.delete", path=work / ".e*").error["code"] == "not_found"


def test_no_capability_changes_a_protected_path_or_its_parent(rig, agent):
    work = rig.workspace
    (rig.folder("work/spare") / "conftest.txt").touch()
    for name, arguments, rule in (
        ("files.write", {"path": "lib/tests/new.py", "text": ""}, "read_only"),
        ("files.edit", {"path": "lib/tests/t.py", "old": "kept", "new": ""}, "read_only"),
        ("files.move", {"path": "lib", "to": "other"}, "read_only"),
        ("files.move", {"path": "app", "to": "other"}, "hidden"),
        ("files.move", {"path": "spare", "to": "tests"}, "read_only"),
        ("files.copy", {"path": "a.py", "to": "conftest.py"}, "read_only"),
        ("files.copy", {"path": "lib", "to": "lib2"}, "read_only"),
        ("files.delete", {"path": "lib", "recursive": True}, "read_only"),
    ):
        full = {k: work / v if k in ("path", "to") else v for k, v in arguments.items()}
        assert agent.invoke(name, **full).error["rule"] == rule
    assert agent.invoke("files.write", path=work / "hard.py", text="new").status == "ok"
    assert agent.invoke("files.read", path=work / "lib/tests/t.py").result["text"] == "kept"


@needs_bubblewrap
def test_a_program_cannot_read_hidden_files_or_change_read_only_ones(rig, agent):
    script = """
        mv app moved; mv lib moved2; ln .env linked
        cat .env soft hard linked secrets/key */conf/.env a.py
        echo x > hard.py; echo x > lib/tests/t.py; rm -rf lib secrets .env; echo made > b.py
    """
    reply = agent.invoke("shell.run", argv=["sh", "-c", script])
    assert (reply.result or reply.error)["stdout"] == "K=plain"
    assert (rig.workspace / "lib/tests/t.py").read_text() == "kept"
    assert all(SECRET in (rig.workspace / name).read_text() for name in (".env", "secrets/key"))
    assert (rig.workspace / "b.py").read_text() == "made\n"


@needs_bubblewrap
def test_what_a_program_puts_at_a_read_only_name_is_renamed(rig, agent):
    work = rig.workspace
    (work / "app/conftest.py").symlink_to("../a.py")
    script = "echo 1 > conftest.py; rm app/conftest.py; echo 2 > app/conftest.py"
    assert agent.invoke("shell.run", argv=["sh", "-c", script]).error["code"] == "read_only"
    assert not (work / "conftest.py").exists()
    assert os.readlink(work / "app/conftest.py") == "../a.py"
    assert sorted(path.read_text() for path in work.rglob("not-allowed-*")) == ["1\n", "2\n"]


@needs_bubblewrap
def test_the_sandbox_protects_up_to_its_limit_and_then_refuses(rig):
    agent = rig.grant(read_only=["*.lock"])
    for number in range(500):
        (rig.workspace / f"{number}.lock").touch()
    assert agent.invoke("shell.run", argv=["true"]).status == "ok"
    (rig.workspace / "more.lock").touch()
    assert "match 501 paths" in agent.invoke("shell.run", argv=["true"]).error["message"]


def test_landlock_refuses_to_run_a_program(agent, monkeypatch):
    monkeypatch.setenv("LIBRARIAN_CONFINEMENT", "landlock")
    reply = agent.invoke("shell.run", argv=["cat", ".env"])
    assert reply.error["code"] == "no_confinement"
    assert "landlock" in reply.error["message"].lower()


def test_the_hook_applies_the_patterns(rig, agent):
    def allowed(tool, **given):
        payload = {"tool_name": tool, "tool_input": given, "cwd": str(rig.workspace)}
        return "deny" not in str(clear(rig.journal, agent.token, json.dumps(payload).encode()))

    assert allowed("Read", file_path="lib/tests/t.py")
    assert allowed("Grep", pattern="K", path="lib")
    assert not any(allowed("Read", file_path=name) for name in (".env", "soft", "hard"))
    assert not allowed("Grep", pattern="K")
    assert not allowed("Glob", pattern="app/**")
    assert not allowed("Edit", file_path="lib/tests/t.py", old_string="k", new_string="")
    assert not allowed("Write", file_path="conftest.py", content="")
    assert not allowed("Bash", command="cat .env")


def test_a_source_with_hidden_files_is_never_safe_to_wipe(rig):
    (rig.source / "a.txt").write_text("plain")
    (rig.folder("photos/private") / "diary.txt").write_text(SECRET)
    (rig.source / "diary.key").write_text(SECRET + "2")
    places = {"source": rig.source, "destination": rig.destination}
    agent = rig.grant(hidden=["private/", "*.key", "*.jsonl"])
    classified = agent.invoke("archive.classify", **places).result
    assert not classified["complete"]
    agent.invoke("archive.copy", destination=rig.destination)
    checked = agent.invoke("archive.check", **places).result
    assert not checked["safe"]
    assert [checked["counts"][key] for key in ("entries", "stored", "unreadable")] == [3, 1, 2]
    verified = agent.invoke("archive.verify", destination=rig.destination).result
    assert not verified["complete"]
    assert not agent.state.proofs
    stored = [path.read_bytes() for path in rig.destination.rglob("*") if path.is_file()]
    everything = repr([stored, classified, checked, verified])
    assert SECRET not in everything
    assert "diary" not in everything


def test_hiding_a_classified_file_neither_copies_it_nor_loses_it(rig):
    (rig.source / "a.txt").write_text("plain")
    (rig.source / "b.key").write_text(SECRET)
    (rig.folder("photos/private") / "c.txt").write_text(SECRET + "2")
    places = {"source": rig.source, "destination": rig.destination}
    rig.grant().invoke("archive.classify", **places)
    agent = rig.grant(hidden=["private/", "*.key"])
    assert agent.invoke("archive.classify", **places).result["lost"] == 0
    reply = agent.invoke("archive.copy", destination=rig.destination)
    assert reply.result["copied"] == 1
