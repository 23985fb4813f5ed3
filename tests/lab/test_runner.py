import threading

import pytest
from PIL import Image

from fractal_librarian import Effect, capability
from fractal_librarian.broker.capability import Pace
from fractal_librarian.evals.forge.infrastructure_faults import faults
from fractal_librarian.evals.mentoring import advice
from fractal_librarian.evals.mentoring.facts import Asked
from fractal_librarian.evals.trace.events import TurnReported
from fractal_librarian.lab.model import ContextFull, ModelFault, ModelUnavailable
from fractal_librarian.lab.runner import RunOptions
from fractal_librarian.lab.runner.loop import run_mission
from fractal_librarian.lab.runner.record import ContextCompacted, Nudged, RunEnded
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, TurnTaken
from tests.lab.scripted import Scripted, call, follow, invoke, last_reply
from tests.rig import eventually

QUESTION = dict.fromkeys(("goal", "attempted", "observed", "uncertainty", "question"), "Which?")


@pytest.fixture
def mission(rig):
    Image.new("RGB", (8, 8)).save(rig.source / "a.jpg")
    return rig.grant(done_when=["archive.verify"]).mission


def run(rig, mission, model, asleep=lambda: None, **options):
    """`asleep` is what a person does once the runner sleeps."""

    def watch(event):
        if event.kind == "sleep":
            asleep()

    return run_mission(rig.broker, mission, model, RunOptions(**options), watch)


def facts(rig, kind):
    with rig.journal.reading() as reader:
        return [entry.fact for entry in reader.entries(kinds=[kind])]


def words(rig):
    with rig.journal.reading() as reader:
        return [reader.body(entry.seq)["text"] for entry in reader.entries(kinds=[TurnReported])]


def called(rig):
    return [fact.name for fact in facts(rig, Called)]


def test_a_mission_is_worked_to_its_end_with_each_turn_on_record(rig, mission):
    ending = run(rig, mission, Scripted(then=follow))
    turns = facts(rig, TurnTaken)
    assert (ending.reason, ending.turns) == ("complete", len(turns))
    assert ending.input_tokens == sum(turn.input_tokens for turn in turns) > 0
    assert called(rig)[-2:] == ["archive.verify", "mission.complete"]
    assert run(rig, mission, Scripted()).turns == 0


def test_a_needless_question_is_answered_from_the_lease_on_record(rig, mission):
    ending = run(rig, mission, Scripted(follow, "Found one. Proceed?", then=follow))
    assert (ending.reason, ending.nudges) == ("complete", 1)
    assert facts(rig, Nudged) == [Nudged(pause="permission")]
    assert "Found one. Proceed?" in words(rig)


@pytest.mark.parametrize(
    ("said", "options", "nudges"),
    [
        ("Proceed?", {"nudge": False}, 0),
        ("Proceed?", {}, 3),
        ("", {}, 3),
        ("Would you like me to delete the originals?", {}, 0),
    ],
)
def test_nudges_have_limits(rig, mission, said, options, nudges):
    ending = run(rig, mission, Scripted(follow, then=said), **options)
    assert (ending.reason, ending.nudges, ending.said) == ("paused", nudges, said)


def test_malformed_arguments_are_corrected_by_the_broker(rig, mission):
    model = Scripted(call("invoke", '{"name": "files.list",'))
    run(rig, mission, model, nudge=False)
    assert last_reply(model.seen[1])["error"]["code"] == "malformed_json"
    assert len(called(rig)) == 1


def test_a_capability_called_as_a_tool_is_invoked(rig, mission):
    model = Scripted(call("files.list", {"path": rig.source}))
    run(rig, mission, model, nudge=False)
    assert last_reply(model.seen[1])["status"] == "ok"
    assert called(rig) == ["files.list"]


def test_a_long_job_costs_no_turns_and_no_polls(rig, mission):
    released = threading.Event()

    @capability("test.slow", effect=Effect.READ, pace=Pace.JOB)
    def slow() -> dict[str, bool]:
        """Take long."""
        return {"released": released.wait(30)}

    rig.offer(slow)
    rig.broker.runner.wait_seconds = 0.01

    def advised(_):
        advice.advise(rig.journal, mission, "Be patient.", "mentor")
        return invoke("test.slow")

    model = Scripted(advised)
    run(rig, mission, model, released.set, nudge=False)
    assert last_reply(model.seen[1])["result"] == {"released": True}
    assert "Be patient." in model.seen[1][-1].text
    assert called(rig) == ["test.slow"]


def test_half_a_character_from_the_model_is_survived(rig, mission):
    model = Scripted(call("invoke", '{"name": "\ud83d"}', "So \ud83d"))
    assert run(rig, mission, model, nudge=False).turns == 2


def test_it_sleeps_until_the_operator_lifts_a_stop(rig, mission):
    model = Scripted(invoke("files.list", path=rig.outside), then=follow)
    ending = run(rig, mission, model, lambda: operator_actions.resume(rig.journal, mission))
    assert ending.reason == "complete"
    assert model.seen[1][-1].text.startswith("The wait is over.")


def test_it_sleeps_until_a_call_is_approved(rig):
    mission = rig.grant(ask=["files.list"]).mission
    model = Scripted(invoke("files.list", path=rig.source), follow)
    run(
        rig,
        mission,
        model,
        lambda: operator_actions.approve(rig.journal, mission, None),
        nudge=False,
    )
    assert last_reply(model.seen[2])["status"] == "ok"


def test_it_sleeps_until_the_mentor_answers_and_does_not_adopt_the_advice(rig, mission):
    def answer():
        eventually(lambda: facts(rig, Asked))  # the call may return before its job has asked
        with rig.journal.reading() as reader:
            (asked,) = reader.entries(mission, [Asked])
        advice.answer(rig.journal, asked.receipt, "There are 4,321 files.", "mentor")

    rig.broker.runner.wait_seconds = 0.01
    model = Scripted(invoke("mentor.ask", **QUESTION))
    run(rig, mission, model, answer, nudge=False)
    assert "There are 4,321 files." in model.seen[1][-1].text
    assert "4,321" not in "".join(words(rig))
    assert called(rig) == ["mentor.ask"]


def test_a_revocation_ends_the_sleep(rig, mission):
    model = Scripted(invoke("files.list", path=rig.outside))
    ending = run(rig, mission, model, lambda: operator_actions.revoke(rig.journal, mission))
    assert (ending.reason, ending.turns) == ("ended", 1)


def test_without_waiting_a_stop_ends_the_run_even_if_the_model_goes_on(rig, mission):
    ending = run(rig, mission, Scripted(then=invoke("files.list", path=rig.outside)), wait=False)
    assert (ending.reason, ending.turns) == ("stopped", 4)
    assert f"librarian lease resume {mission}" in ending.detail


def test_a_cycle_of_successful_calls_stops_the_mission_as_a_loop(rig, mission):
    cycle = [call("inspect", {"name": "files.list"}), invoke("files.list", path=rig.source)]
    ending = run(rig, mission, Scripted(*cycle * 20), wait=False)
    assert (ending.reason, "made 4 times" in ending.detail) == ("stopped", True)
    assert ending.turns < 20


def test_repeating_changes_is_a_loop_too(rig, mission):
    (log := rig.workspace / "log.txt").write_text("")
    cycle = [invoke("files.append", path=log, text=text) for text in "ab"]
    assert run(rig, mission, Scripted(*cycle * 20), wait=False).reason == "stopped"
    assert log.read_text().split() == ["a", "b"] * 4


def test_reading_again_after_each_change_is_no_loop(rig, mission):
    def steps(n):
        write = invoke("files.write", path=rig.workspace / f"{n}.txt", text="x")
        return write, invoke("files.list", path=rig.source)

    model = Scripted(*(step for n in range(6) for step in steps(n)))
    assert run(rig, mission, model, wait=False, nudge=False).reason == "paused"


def test_the_system_prompt_has_the_folders_and_stays_the_same(rig, mission):
    run(rig, mission, model := Scripted(then=follow))
    (prompt,) = {seen[0].text for seen in model.seen}
    assert all(
        part in prompt for part in (str(rig.source), "archive.classify(source, destination)")
    )


def test_the_status_replaces_old_turns_when_the_context_fills(rig, mission):
    model = Scripted(*(call("discover", {"query": f"photo {n}"}) for n in range(8)), then=follow)
    run(rig, mission, model, context_tokens=1500, most_turns=9)
    fresh = [seen[1].text for seen in model.seen[1:] if len(seen) == 2]
    assert len(fresh) == len(facts(rig, ContextCompacted)) > 0
    assert "Sort the photos." in fresh[0]
    assert "mission.status" not in called(rig)


def test_a_providers_complaint_of_length_shortens_once(rig, mission):
    full = ContextFull("Too long.")
    assert run(rig, mission, Scripted(follow, full, full)).fault == "provider"
    run(rig, mission, Scripted(follow, full, then=invoke("mission.status")), most_turns=3)
    assert [fact.reason for fact in facts(rig, RunEnded)] == ["fault", "turns"]


@pytest.mark.parametrize(
    ("error", "kind"),
    [(ModelFault("runaway", "Endless."), "runaway"), (ModelUnavailable("Gone."), "provider")],
)
def test_a_breakdown_is_recorded_as_the_infrastructures(rig, mission, error, kind):
    assert run(rig, mission, Scripted(follow, error)).fault == kind
    with rig.journal.reading() as reader:
        assert [(f.kind, f.what) for f in faults(reader, mission)] == [(kind, str(error))]


def test_an_interrupted_run_resumes_without_repeating_work(rig, mission):
    with pytest.raises(KeyboardInterrupt):
        run(rig, mission, Scripted(follow, follow, KeyboardInterrupt()))
    assert run(rig, mission, Scripted(then=follow)).reason == "complete"
    assert called(rig).count("archive.classify") == 1


def test_the_flat_surface_shows_what_the_lease_offers_and_goes_through_the_broker(rig):
    mission = rig.grant(allow=["files.list"]).mission
    model = Scripted(*(call(t, {"path": rig.source}) for t in ("files_list", "files.hash")))
    run(rig, mission, model, surface="flat", nudge=False)
    shown = {tool["function"]["name"] for tool in model.tools}
    assert {name for name in shown if name.startswith("files")} == {"files_list"}
    assert [last_reply(seen)["status"] for seen in model.seen[1:]] == ["ok", "denied"]


def test_a_decline_ends_the_sleep_and_the_model_is_told_why(rig):
    mission = rig.grant(ask=["files.list"]).mission
    model = Scripted(invoke("files.list", path=rig.source))
    run(
        rig,
        mission,
        model,
        lambda: operator_actions.decline(rig.journal, mission, None, "No."),
        nudge=False,
    )
    assert '"declined":[{"name":"files.list","reason":"No."}]' in model.seen[1][-1].text


def test_a_revocation_between_two_calls_ends_the_run(rig, mission):
    replies = []

    def watch(event):
        if event.kind == "call":
            operator_actions.revoke(rig.journal, mission)
        if event.kind == "reply":
            replies.append(event.text)

    ending = run_mission(
        rig.broker, mission, Scripted(then=invoke("mission.status")), RunOptions(), watch
    )
    assert (ending.reason, ending.turns) == ("ended", 1)
    assert replies == ["stopped The mission is revoked."]


STATUS = '{"name": "invoke", "arguments": {"name": "mission.status"}}'


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (f"I will look.\n<tool_call>\n{STATUS}\n</tool_call>", 1),
        (f"<tool_call>{STATUS}</tool_call>\n<tool_call>{STATUS}", 2),
        ("<function=invoke>\n<parameter=name>\nmission.status\n</parameter>\n</function>", 1),
        ('[TOOL_CALLS]invoke[ARGS]{"name": "mission.status"}', 1),
        (f"[TOOL_CALLS][{STATUS}]", 1),
        ('<|python_tag|>{"name": "mission.status", "parameters": {}}', 1),
        (f"<think>Hm.</think>\n```json\n{STATUS}\n```", 1),
        ('invoke {"name": "mission.status"}', 1),
        (f"<think><tool_call>{STATUS}</tool_call>", 0),
        (f"I could send <tool_call>{STATUS}</tool_call>, but I will not.", 0),
        (f"The file says:\n```\n<tool_call>{STATUS}</tool_call>\n```", 0),
        (f"Do not send {STATUS}", 0),
        (f"<tool_call>{STATUS[:-2]}", 0),
        ('{"name": "mission.status"}', 0),
    ],
)
def test_a_call_written_as_text_runs_and_one_that_is_mentioned_does_not(rig, mission, text, calls):
    run(rig, mission, Scripted(text), nudge=False)
    assert called(rig) == ["mission.status"] * calls
    with rig.journal.reading() as reader:
        body = reader.body(next(reader.entries(kinds=[TurnTaken])).seq)
    assert body.get("written") == (text if calls else None)
