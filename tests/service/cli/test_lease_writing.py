import json

import pytest

from tests.rig import Agent


@pytest.fixture
def file(rig, librarian, monkeypatch):
    monkeypatch.chdir(rig.root)
    path = rig.folder("leases") / "a.toml"
    path.write_text(librarian("lease", "draft", "--source", "photos", "--destination", "new").out)
    return path


def test_a_draft_checks_clean_and_checking_changes_nothing(rig, librarian, file, monkeypatch):
    monkeypatch.setenv("LIBRARIAN_HOME", str(rig.root / "unmade"))
    before = set(rig.root.rglob("*"))
    seen = librarian("lease", "check", file, "--json").json
    librarian("lease", "check", file, "--call", "mission.status")
    assert (seen["ok"], seen["warnings"]) == (True, [])
    assert f"It may read {rig.source}, and never change it." in seen["explanation"]
    assert set(rig.root.rglob("*")) == before


def test_check_separates_warnings_from_problems_and_mistakes(librarian, file):
    wide = librarian("lease", "check", file, "--set", "workspaces=leases")
    assert (wide.status, "contains this lease's file" in wide.out) == (0, True)
    unplugged = librarian("lease", "check", file, "--set", "sources=gone")
    assert (unplugged.status, "Is its drive connected?" in unplugged.out) == (1, True)
    file.write_text(file.read_text().replace("sources", "sorces"))
    wrong = librarian("lease", "check", file)
    assert (wrong.status, "line 7: unknown key sorces" in wrong.err) == (2, True)


def test_check_explains_the_shell_and_the_bindings(librarian, file):
    terms = ("ask=shell.run", "shell.network=true", 'bind."fs.*".mode=["a", "b"]')
    out = librarian("lease", "check", file, *(f"--set={term}" for term in terms)).out
    assert "confined, with the network, for at most 10 minutes" in out
    assert "In calls of fs.*, mode is only 'a' or 'b'." in out


@pytest.mark.parametrize(
    ("name", "folder", "more", "status"),
    [
        ("files.list", "photos", {}, "ok"),
        ("files.list", "outside", {}, "stopped"),
        ("files.write", "photos/a", {"text": ""}, "denied"),
        ("files.write", "new/a", {}, "invalid"),
    ],
)
def test_a_checked_call_gets_the_same_decision_as_the_real_one(
    rig, librarian, file, name, folder, more, status
):
    arguments = {"path": str(rig.root / folder), **more}
    ran = librarian("lease", "check", file, "--call", name, json.dumps(arguments), "--json")
    agent = Agent(rig.broker, **librarian("lease", "grant", file, "--json").json)
    assert ran.json == agent.invoke("mission.check", name=name, arguments=arguments).result
    assert ran.json["status"] == agent.invoke(name, **arguments).status == status
    assert ran.status == (status != "ok")


def test_a_lease_is_granted_again_with_changes(rig, librarian, file):
    librarian("lease", "grant", file, "--set", "budget.calls=7", "--set", "workspaces+=work")
    file.unlink()
    again = librarian("lease", "grant", "--again", "photos", "--set", "pupil=b", "--json").json
    lease = librarian("lease", "show", again["mission"], "--json").json["lease"]
    assert (again["mission"], lease["pupil"], lease["budget"]["calls"]) == ("photos-2", "b", 7)
    assert lease["workspaces"] == [str(rig.workspace)]


@pytest.mark.parametrize(
    "words",
    ["draft", "grant", "grant FILE --again a", "check FILE {}", "check FILE --call files.list [1]"],
)
def test_bad_usage_is_refused_in_words(librarian, file, words):
    ran = librarian("lease", *(file if word == "FILE" else word for word in words.split()))
    assert (ran.status, ran.err.startswith("librarian: ")) == (2, True)
