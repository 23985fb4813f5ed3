import json
import os
import shutil
import subprocess

import httpx2
import pytest

from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.sandbox import ConfinementError, probe
from fractal_librarian.service import wiring
from fractal_librarian.service.hook.decision import clear
from fractal_librarian.workspace.pruning import prune
from tests.workspace.trees import doer, fill, tree


@pytest.fixture
def confined():
    try:
        probe()
    except ConfinementError as error:
        pytest.skip(str(error))


@pytest.fixture
def changes(rig, librarian):
    def listed(agent):
        found = librarian("lease", "changes", agent.mission, "--json").json["changes"]
        return {os.path.relpath(c["path"], rig.workspace): c for c in found}

    return listed


def set_limits(rig, text):
    (rig.home / "settings.toml").write_text(f"[snapshots]\n{text}")
    rig.broker = wiring.make_broker(rig.journal)


def stored_bytes(rig):
    return b"".join(p.read_bytes() for p in (rig.home / "snapshots").rglob("*") if p.is_file())


def test_a_programs_changes_are_named_listed_and_undone(rig, librarian, changes, confined):
    top = rig.workspace
    fill(top, {"tax.pdf": "only copy", "list.txt": "milk\neggs\n", "a.jpg": "photo"})
    first, agent = tree(top), rig.grant()
    script = "rm tax.pdf; printf 'milk\\ntea\\n' > list.txt; mkdir p; mv a.jpg p; touch litter"
    ran = agent.invoke("shell.run", argv=["sh", "-c", script])

    assert ran.result["changes"]["paths"] == [
        f"changed {top}/list.txt",
        f"moved {top}/a.jpg to {top}/p/a.jpg",
        f"deleted {top}/tax.pdf",
        f"made {top}/litter",
    ]
    assert agent.invoke("mission.status").result["changes"] == ran.result["changes"]
    edit = changes(agent)["list.txt"]
    assert edit["diff"] == "@@ -1,2 +1,2 @@\n milk\n-eggs\n+tea"
    assert edit["receipts"] == [ran.receipt]
    assert "a.jpg -> p/a.jpg" in librarian("lease", "changes", agent.mission).out
    assert "restore tax.pdf" in librarian("lease", "undo", agent.mission, "--dry-run").out
    assert tree(top) != first
    assert librarian("lease", "undo", agent.mission).status == 0
    assert tree(top) == first
    assert changes(agent) == {}


def test_a_run_that_changes_nothing_keeps_the_proofs(rig, changes, confined):
    agent = rig.grant(done_when=["files.check_kept"])
    agent.invoke("files.check_kept")
    for script in ("ls", "false", "touch lock; rm lock"):
        agent.invoke("shell.run", argv=["sh", "-c", script])
        assert agent.state.proofs, script
    assert changes(agent) == {}
    agent.invoke("shell.run", argv=["touch", "new"])
    assert not agent.state.proofs


def test_a_call_that_names_its_paths_saves_only_those(rig, librarian):
    fill(rig.workspace, {"notes": "old notes", "deep/other": "unrelated words"})
    first, agent = tree(rig.workspace), rig.grant(done_when=["files.check_kept"])
    agent.invoke("files.write", path=rig.workspace / "notes", text="new")
    agent.invoke("files.write", path=rig.workspace / "x/y/z", text="new")
    agent.invoke("files.move", path=rig.workspace / "x/y/z", to=rig.workspace)
    agent.invoke("files.copy", path=rig.workspace / "z", to=rig.workspace / "deep")
    agent.invoke("files.delete", path=rig.workspace / "x", recursive=True)
    assert set(tree(rig.workspace)) == {".", "notes", "z", "deep", "deep/other", "deep/z"}
    assert b"old notes" in stored_bytes(rig)
    assert b"unrelated words" not in stored_bytes(rig)
    assert not any(p.stat().st_mode & 0o077 for p in (rig.home / "snapshots").rglob("*"))
    librarian("lease", "undo", agent.mission)
    assert tree(rig.workspace) == first


def test_the_owners_edit_between_two_calls_is_kept(rig, librarian):
    fill(rig.workspace, {"notes": "first"})
    agent, notes = rig.grant(), rig.workspace / "notes"
    agent.invoke("files.write", path=notes, text="agent 1")
    notes.write_text("owner's")
    agent.invoke("files.write", path=notes, text="agent 2")
    for _ in range(2):
        assert "Spared: notes" in librarian("lease", "undo", agent.mission).out
        assert notes.read_text() == "owner's"


def test_the_owners_file_comes_back_inside_a_folder_that_the_mission_made(rig, librarian):
    top = rig.workspace
    agent, do = doer(rig)
    do((top / "new").mkdir)
    (top / "new/mine").write_text("owner's")
    do((top / "new/mine").unlink)
    assert librarian("lease", "undo", agent.mission).status == 0
    assert (top / "new/mine").read_text() == "owner's"


def test_a_file_that_the_owner_edited_between_two_moves_is_not_left_twice(rig, librarian):
    top = rig.workspace
    fill(top, {"a": "first"})
    agent, do = doer(rig)
    do(lambda: (top / "a").rename(top / "b"))
    (top / "b").write_text("owner's")
    do(lambda: (top / "b").rename(top / "c"))
    librarian("lease", "undo", agent.mission)
    assert {p.name: p.read_text() for p in top.iterdir()} == {"a": "first", "b": "owner's"}


def test_hiding_a_path_afterwards_neither_excuses_a_loss_nor_causes_one(rig, librarian):
    top = rig.workspace
    fill(top, {"key.1": "moved away", "key.2": "deleted", "a": "moved there"})
    agent, do = doer(rig)
    do(lambda: [(top / "key.1").rename(top / "b"), (top / "a").rename(top / "key.3")])
    do((top / "key.2").unlink)
    librarian("lease", "amend", agent.mission, "--set", "hidden+=key.*")
    assert agent.invoke("files.check_kept").result == {"passed": False, "lost": 1, "lost_files": []}
    assert "key.2: the lease hides it" in librarian("lease", "undo", agent.mission).out
    assert (top / "b").read_text() == "moved away"


def test_a_new_hidden_file_is_named_to_the_operator_but_never_read(rig, librarian, changes):
    top = rig.workspace
    fill(top, {"old.pem": "hunter1"})
    agent, do = doer(rig, hidden=["*.pem", ".ssh/"])
    do(lambda: fill(top, {"new.pem": "hunter2", ".ssh/key.pem": "hunter3"}))
    assert {path: (c["action"], c["diff"]) for path, c in changes(agent).items()} == {
        ".ssh": ("made", None),
        "new.pem": ("made", None),
    }
    assert "new.pem" not in str(agent.invoke("mission.status").result)
    assert b"hunter" not in stored_bytes(rig)
    assert "Spared: new.pem: the lease hides it" in librarian("lease", "undo", agent.mission).out
    assert (top / "new.pem").read_text() == "hunter2"


def test_all_changes_in_a_repository_count_as_one(rig, librarian):
    top = rig.workspace
    fill(top, {".git/HEAD": "main", "a": "1"})
    agent, do = doer(rig)
    do(lambda: [(top / name).write_text("2") for name in ("a", ".git/x", ".git/y", ".git/z")])
    assert agent.invoke("mission.status").result["changes"] == {
        "count": 2,
        "paths": [f"changed {top}/a", f"3 changes in {top}/.git"],
    }
    assert f"{agent.mission} changed 1, in" in librarian("lease", "changes", agent.mission).out


def test_undo_of_some_paths_takes_both_ends_of_a_move(rig, librarian):
    top = rig.workspace
    fill(top, {"in/a": "1", "in/b": "2", "c": "3"})
    agent, do = doer(rig)
    do(lambda: [(top / "in/a").rename(top / "a"), shutil.rmtree(top / "in"), (top / "c").unlink()])
    assert "changed nothing at" in librarian("lease", "undo", agent.mission, "typo").err
    assert "no receipt" in librarian("lease", "undo", agent.mission, "--to", "r999").err
    librarian("lease", "undo", agent.mission, "a")
    assert set(tree(top)) == {".", "in", "in/a"}


def test_hidden_files_are_neither_stored_nor_removed(rig, librarian, changes):
    top = rig.workspace
    fill(top, {".env": "KEY=hunter2", "keys/id": "hunter3", "a": "1"})
    (top / "alias").hardlink_to(top / "keys/id")
    agent, do = doer(rig, hidden=[".env", "keys/"])
    do(lambda: (top / "a").unlink())
    assert b"hunter" not in stored_bytes(rig)
    assert librarian("lease", "amend", agent.mission, "--set", "hidden-=.env").status == 0
    do(lambda: (top / "b").touch())
    assert set(changes(agent)) == {"a", "b"}


def test_past_the_size_limit_moves_are_undone_and_losses_named(rig, librarian, changes):
    top = rig.workspace
    set_limits(rig, 'max_size = "1 MB"')
    fill(top, {"film": b"1" * 2_000_000, "disk": b"2" * 2_000_000, "note": "small"})
    (lease := rig.root / "lease.toml").write_text(
        f'name = "t"\ngoal = "g"\nallow = ["files.*"]\nworkspaces = ["{top}"]'
    )
    assert "hold 4 MB" in librarian("lease", "check", lease).out
    agent, do = doer(rig)
    do(lambda: [(top / "film").rename(top / "f"), (top / "disk").unlink(), (top / "note").unlink()])
    assert {p: c["restorable"] for p, c in changes(agent).items()} == {
        "f": True,
        "disk": False,
        "note": True,
    }
    undone = librarian("lease", "undo", agent.mission)
    assert undone.status == 1
    assert "Not undone: disk: its earlier content is not in the snapshot" in undone.out
    assert sorted(os.listdir(top)) == ["film", "note"]
    assert len(stored_bytes(rig)) < 1_000_000


def test_an_ended_missions_store_shrinks_and_then_expires(rig, librarian):
    fill(rig.workspace, {"gone": "needed for undo", "stays": "never changed"})
    agent, do = doer(rig)
    do((rig.workspace / "gone").unlink)
    prune(rig.broker.snapshots, rig.journal)
    assert b"never changed" in stored_bytes(rig)
    librarian("lease", "revoke", agent.mission)
    prune(rig.broker.snapshots, rig.journal)
    assert b"never changed" not in stored_bytes(rig)
    librarian("lease", "undo", agent.mission)
    assert (rig.workspace / "gone").read_text() == "needed for undo"
    os.utime(rig.home / "snapshots" / agent.mission / "last-change", (0, 0))
    prune(rig.broker.snapshots, rig.journal)
    assert "has no snapshot" in librarian("lease", "changes", agent.mission).err


def test_a_damaged_copy_is_not_restored(rig, librarian):
    fill(rig.workspace, {"big": b"1" * 300_000})
    agent, do = doer(rig)
    do((rig.workspace / "big").unlink)
    (copy,) = (p for p in (rig.home / "snapshots").rglob("*") if len(p.name) == 64)
    copy.write_bytes(b"2" * 300_000)
    assert "damaged" in librarian("lease", "undo", agent.mission).out
    assert os.listdir(rig.workspace) == []


def test_nothing_changes_if_no_snapshot_can_be_taken(rig):
    (rig.home / "snapshots").write_text("in the way")
    reply = rig.grant().invoke("files.write", path=rig.workspace / "a", text="1")
    assert reply.error["code"] == "no_snapshot"
    assert os.listdir(rig.workspace) == []


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("owner_branches", [False, True])
def test_a_repository_is_undone_whole_or_not_at_all(rig, librarian, owner_branches):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.test"]
        subprocess.run(["git", "-C", rig.workspace, *identity, *words], check=True)

    git("init", "-q")
    git("commit", "-qm", "first", "--allow-empty")
    expected = tree(rig.workspace / ".git")
    agent, do = doer(rig)
    do(lambda: [(rig.workspace / "a").touch(), git("add", "a"), git("commit", "-qm", "second")])
    if owner_branches:
        git("branch", "mine")
        expected = tree(rig.workspace / ".git")
    assert ("Spared: .git" in librarian("lease", "undo", agent.mission).out) == owner_branches
    assert tree(rig.workspace / ".git") == expected
    assert not (rig.workspace / "a").exists()


@pytest.mark.parametrize("reports_back", [False, True])
def test_a_hooked_tools_changes_are_undone(rig, librarian, changes, reports_back):
    top = rig.workspace
    fill(top, {"a": "1", "b": "2", "c": "3"})
    agent = rig.grant(shell={"unconfined": True})

    def tool(name, given, effect):
        sent = {"tool_name": name, "tool_input": given, "tool_use_id": name, "cwd": str(top)}
        assert "'allow'" in str(clear(rig.journal, agent.token, json.dumps(sent).encode()))
        effect()
        if reports_back:
            after = json.dumps(sent | {"hook_event_name": "PostToolUse"}).encode()
            assert clear(rig.journal, agent.token, after) == {}

    tool("Write", {"file_path": f"{top}/a", "content": "x"}, lambda: (top / "a").write_text("x"))
    tool("Bash", {"command": "rm b"}, (top / "b").unlink)
    if reports_back:
        (top / "c").write_text("the owner's")
    assert set(changes(agent)) == {"a", "b"}
    librarian("lease", "undo", agent.mission)
    assert [(top / name).read_text() for name in "ab"] == ["1", "2"]


def test_undo_waits_for_a_running_call(rig, librarian):
    agent, do = doer(rig)
    said = []
    do(lambda: said.append(librarian("lease", "undo", agent.mission).err))
    assert "still changing" in said[0]


def test_check_kept_allows_moves_and_duplicates_but_no_loss(rig, librarian):
    top = rig.workspace
    fill(top, {"a": "1", "copy of a": "1", "b": "2", "c": "3"})
    agent, do = doer(rig, done_when=["files.check_kept"])
    do(lambda: [(top / "a").unlink(), (top / "b").rename(rig.destination / "b")])
    do(lambda: (top / "scratch").write_text("4"))
    do((top / "scratch").unlink)
    assert agent.invoke("files.check_kept").result["passed"]
    librarian("lease", "undo", agent.mission, "a")
    assert not agent.state.proofs
    do(lambda: [(top / name).write_text("9") for name in ("a", "copy of a")])
    assert agent.invoke("files.check_kept").result["lost_files"] == [f"{top}/a", f"{top}/copy of a"]
    assert not agent.state.proofs


@pytest.mark.parametrize("changes_again", [False, True])
def test_check_kept_proves_nothing_once_the_snapshot_was_deleted(rig, changes_again):
    top = rig.workspace
    fill(top, {"a": "1", "b": "2"})
    agent = rig.grant(done_when=["files.check_kept"])
    agent.invoke("files.delete", path=top / "a")
    shutil.rmtree(rig.home / "snapshots")
    if changes_again:
        agent.invoke("files.move", path=top / "b", to=top / "c")
    assert agent.invoke("files.check_kept").error["code"] == "no_snapshot"
    assert not agent.state.proofs


def test_check_kept_accepts_earlier_calls_that_needed_no_snapshot(rig):
    top = rig.workspace
    fill(top, {"a": "1", "folder/a": "2"})
    agent = rig.grant(done_when=["files.check_kept"])
    assert agent.invoke("files.copy", path=top / "a", to=top / "folder").status != "ok"
    assert agent.invoke("files.copy", path=top / "a", to=rig.destination).status == "ok"
    agent.invoke("files.move", path=top / "a", to=top / "b")
    assert agent.invoke("files.check_kept").result["passed"]


def test_a_check_that_overlaps_a_hooked_tool_proves_nothing(rig, librarian):
    fill(rig.workspace, {"a": "1"})
    agent, file = rig.grant(done_when=["files.check_kept"]), rig.workspace / "a"
    given = {"file_path": str(file), "content": "x"}
    sent = {"tool_name": "Write", "tool_input": given, "tool_use_id": "1", "cwd": "/"}
    clear(rig.journal, agent.token, json.dumps(sent).encode())
    assert agent.invoke("files.check_kept").result["passed"]
    file.write_text("x")
    clear(rig.journal, agent.token, json.dumps(sent | {"hook_event_name": "PostToolUse"}).encode())
    assert agent.invoke("mission.complete", summary="Done.").error["code"] == "not_proved"
    assert librarian("forge", "card", agent.mission).status == 0
    assert librarian("journal", "verify").status == 0


def test_the_operator_reviews_and_undoes_over_http(rig, url):
    agent = rig.grant()
    agent.invoke("files.write", path=rig.workspace / "a", text="1\n")

    def send(role, method, route, **options):
        token = operator_actions.issue_token(rig.journal, role, None, "test")
        headers = {"Authorization": f"Bearer {token}"}
        address = f"{url}/admin/missions/{agent.mission}/{route}"
        return httpx2.request(method, address, headers=headers, trust_env=False, **options)

    assert send(Role.MENTOR, "GET", "changes").status_code == 403
    assert send(Role.MENTOR, "POST", "undo").status_code == 403
    assert send(Role.OPERATOR, "GET", "changes?path=a").json()["changes"][0]["diff"].endswith("+1")
    assert send(Role.OPERATOR, "POST", "undo", json={"preview": True}).json()["changes"]
    assert os.listdir(rig.workspace) == ["a"]
    assert send(Role.OPERATOR, "POST", "undo").json()["receipt"]
    assert os.listdir(rig.workspace) == []
