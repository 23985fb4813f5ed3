import json
import re
import sqlite3
import subprocess

import pytest

from fractal_librarian import Client
from fractal_librarian.service.doctor import checks
from tests.rig import Agent


@pytest.fixture
def lease(rig):
    path = rig.root / "lease.toml"
    path.write_text('name = "Our photos"\ngoal = "g"\nallow = ["files.*"]\nsources = ["photos"]\n')
    return path


def test_a_mission_is_granted_stopped_resumed_and_revoked(rig, librarian, lease):
    granted = librarian("lease", "grant", lease, "--json").json
    lease.write_text("edited after the grant")
    agent = Agent(rig.broker, **granted)
    agent.invoke("files.stat", path=rig.outside)
    assert "librarian lease resume our-photos-1" in librarian("lease", "show", "Our photos").out
    assert librarian("lease", "resume", agent.mission).status == 0
    assert agent.invoke("files.list", path=rig.source).status == "ok"
    librarian("lease", "revoke", agent.mission)
    assert re.search("our-photos-1 +revoked", librarian("lease", "list").out)
    assert librarian("lease", "resume", agent.mission).status == 2


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('destinations = ["photos/out"]', "is in the read-only source"),
        ('destinations = ["no/drive"]', "Connect its drive"),
        ('workspaces = ["home"]', "own state"),
    ],
)
def test_grant_refuses_roots_that_cannot_serve(librarian, lease, more, message):
    lease.write_text(lease.read_text() + more)
    ran = librarian("lease", "grant", lease)
    assert (ran.status, message in ran.err) == (2, True)


@pytest.mark.parametrize(
    "words",
    [
        "lease grant none.toml",
        "lease show none",
        "lease",
        "journal redact r9",
        "journal prune --older-than x",
        "token create",
        "token revoke t1",
        "demo /no/such",
        "serve --port 99999",
        "nonsense",
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(librarian, words):
    ran = librarian(*words.split())
    assert ran.status == (0 if words == "lease" else 2)
    assert ran.err or ran.out


def test_the_journal_is_read_redacted_and_verified(rig, librarian):
    reply = rig.grant().invoke("files.write", path=rig.workspace / "a", text="\x1b[2Jhush")
    assert "hush" in librarian("journal", "tail").out
    assert "\x1b" not in librarian("journal", "show", reply.receipt).out
    assert librarian("journal", "redact", reply.receipt, "--json").json["bodies"] == 2
    exported = librarian("journal", "export").out
    assert "hush" not in exported
    roles = [json.loads(line)["role"] for line in exported.splitlines()]
    assert set(roles) == {"operator", "agent", "librarian"}
    assert librarian("journal", "verify").status == 0


def test_an_altered_mission_state_is_found_and_repaired(rig, librarian):
    rig.grant().invoke("files.list", path=rig.source)
    with sqlite3.connect(rig.journal.path) as link:
        link.execute("""UPDATE derived SET row = replace(row, '"calls":1', '"calls":0')""")
    assert librarian("journal", "verify").status == 1
    assert librarian("journal", "verify", "--repair").status == 0


def test_serve_needs_no_configuration_and_sees_a_later_grant(rig):
    with rig.spawn("serve", "--port", 0, stdout=subprocess.PIPE) as server:
        try:
            url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
            assert Client(rig.grant().token, url).invoke("files.list", path=rig.source).ok
        finally:
            server.terminate()


def test_the_demo_completes_a_mission_and_says_that_it_is_a_script(rig, librarian, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(rig.root))
    ran = librarian("demo")
    assert ran.status == 0
    assert all(word in ran.out for word in ("a script", "invalid", "read-only", str(rig.home)))
    assert librarian("lease", "show", "demo", "--json").json["state"] == "complete"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forge card", "MISSION is missing. See: librarian forge card --help"),
        ("archive copy a b", "does not take b. See: librarian archive copy --help"),
    ],
)
def test_a_misused_command_fails_as_any_other_and_points_to_its_help(librarian, words, message):
    ran = librarian(*words.split(), "--json")
    assert (ran.status, message in ran.err, ran.json["ok"]) == (2, True, False)


@pytest.mark.parametrize("restricted", ["0", "1"])
def test_doctor_names_apparmor_where_it_restricts_namespaces(tmp_path, monkeypatch, restricted):
    monkeypatch.setenv("LIBRARIAN_CONFINEMENT", "none")
    (switch := tmp_path / "switch").write_text(f"{restricted}\n")
    assert ("apparmor_parser -r" in str(checks.confinement(switch))) == (restricted == "1")
