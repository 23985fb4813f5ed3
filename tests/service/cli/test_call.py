import pytest


@pytest.fixture
def agent(rig, monkeypatch):
    granted = rig.grant()
    monkeypatch.setenv("LIBRARIAN_TOKEN", granted.token)
    return granted


def test_a_value_stays_text_unless_its_argument_has_another_type(rig, agent, librarian):
    assert librarian("call", "files.write", f"path={rig.workspace}/a", "text=[1=2]").status == 0
    assert (rig.workspace / "a").read_text() == "[1=2]"
    done = librarian("call", "mission.complete", "summary=12", "receipts=[]", "--json")
    assert done.json["result"]["state"] == "complete"


def test_the_lease_applies_and_a_refusal_exits_with_1(rig, agent, librarian):
    ran = librarian("call", "files.write", f"path={rig.source}/a", "text=a")
    assert (ran.status, ran.out.split()[0]) == (1, "denied")


@pytest.mark.parametrize(
    ("token", "words", "cause"),
    [
        ("", [], "Set LIBRARIAN_TOKEN"),
        ("wrong", [], "not the token of a mission"),
        ("wrong", ["/tmp"], "not ARGUMENT=VALUE"),
        ("wrong", ["path=a", "path=b"], "given twice"),
    ],
)
def test_bad_input_is_explained(librarian, monkeypatch, token, words, cause):
    monkeypatch.setenv("LIBRARIAN_TOKEN", token)
    ran = librarian("call", "files.list", *words)
    assert ran.status == 2
    assert cause in ran.err
