import json

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.trace.events import Action, TurnReported
from fractal_librarian.evals.trace.history import history
from fractal_librarian.evals.trace.importing import read_transcripts
from fractal_librarian.journal import Role
from fractal_librarian.lease.mission_state import missions

ASKED = {"role": "user", "content": "Mend the secret recipe."}


def call(name, output="fine", **arguments):
    made = {"id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}
    answer = {"role": "tool", "tool_call_id": "c", "content": output}
    return [{"role": "assistant", "tool_calls": [made]}, answer]


@pytest.fixture
def imported(rig, librarian):
    def run(messages, *options):
        path = rig.root / "run.json"
        path.write_text(json.dumps(messages))
        return librarian("trace", "import", path, "--json", *options).json["imports"][0]

    return run


def actions(rig, mission):
    with rig.journal.reading() as reader:
        return [event for event in history(reader, mission) if isinstance(event, Action)]


def test_an_import_is_a_mission_that_can_never_act(rig, librarian, imported):
    mission = imported([ASKED, *call("Write", file_path="a")], "--pupil", "po")["mission"]
    with rig.journal.reading() as reader:
        [found] = missions(reader)
        assert not any("recipe" in stored.envelope for stored in reader.stored())
    assert (found.state.ended, found.lease.pupil) == ("imported", "po")
    assert [action.witnessed for action in actions(rig, mission)] == [False]
    assert librarian("lease", "resume", mission).status == 2
    assert librarian("token", "create", "--mission", mission).status == 2
    assert 'Write (ok, mutate) {"file_path":"a"}' in librarian("journal", "tail").out
    assert librarian("journal", "verify").status == 0


def test_importing_again_adds_only_what_is_new(rig, imported):
    short = [ASKED, *call("Read") * 510]
    added = [imported(m)["added"] for m in (short, short, [*short, *call("Read")], short)]
    assert added == [511, 0, 1, 0]
    assert len(actions(rig, "run-1")) == 511


def test_a_call_imported_before_its_result_gets_it_later_and_counts_once(rig, imported):
    whole = [ASKED, *call("Read", "Error: gone"), *call("Write")]
    assert [imported(m)["added"] for m in (whole[:2], whole, whole)] == [2, 2, 0]
    assert [action.outcome for action in actions(rig, "run-1")] == ["failed", "ok"]


def test_runs_that_begin_alike_and_then_differ_are_separate_missions(imported):
    endings = (call("Read"), call("Write"), call("Read", "Error: gone"), call("Write"))
    found = [imported([ASKED, *ending])["mission"] for ending in endings]
    assert found == ["run-1", "run-2", "run-3", "run-2"]


def test_attached_copies_of_witnessed_calls_count_once_and_the_journal_governs(rig, imported):
    agent = rig.grant()
    agent.invoke("files.read", path=rig.source / "missing")
    told = [*call("mcp__lib__invoke"), *call("Bash", command="ls")]
    told[0]["tool_calls"][0]["function"]["arguments"] = '{"name": "files.read"}'
    rows = [imported(told, "--mission", agent.mission) for _ in range(2)]
    assert [(row["added"], row["witnessed"]) for row in rows] == [(1, 1), (0, 1)]
    ours, theirs = actions(rig, agent.mission)
    assert (ours.tool, ours.outcome, ours.witnessed) == ("files.read", "failed", True)
    assert (theirs.tool, theirs.witnessed) == ("Bash", False)
    assert agent.state.ended is None


def test_a_turn_that_the_runtime_reported_live_is_not_attached_again(rig, imported):
    mission = rig.grant().mission
    with rig.journal.writing() as writer:
        said = TurnReported(speaker="user", source="chat")
        writer.append(mission, Role.AGENT, said, {"text": ASKED["content"]})
    assert imported([ASKED, ASKED], "--mission", mission)["added"] == 1


def test_huge_output_and_odd_values_do_not_cost_a_call_its_arguments(rig, imported):
    imported(call("Read\ud800", "x" * 2_000_000, path="a\ud800", n=float("nan")))
    assert actions(rig, "run-1")[0].arguments == {"path": "a\ud800", "n": None}


def test_one_unreadable_file_imports_none(rig, librarian):
    (good := rig.root / "good.json").write_text(json.dumps([ASKED]))
    (bad := rig.root / "bad.json").write_text('{"a": 1}')
    ran = librarian("trace", "import", good, bad)
    assert ran.status == 2
    assert "bad.json is in an unknown format" in ran.err
    with rig.journal.reading() as reader:
        assert not missions(reader)


def test_a_file_of_millions_of_values_is_refused_but_commas_in_text_are_not_values(tmp_path):
    (path := tmp_path / "t.json").write_text("[" + "{}," * 3_000_000 + "{}]")
    with pytest.raises(InputError, match="6,000,000 JSON values"):
        read_transcripts(path)
    path.write_text(json.dumps([{"role": "user", "content": "," * 6_000_000}]))
    assert len(read_transcripts(path)[0].events) == 1
