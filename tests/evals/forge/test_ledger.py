import json
from importlib.resources import files

import jsonschema
import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import attempts, awards, export, lessons, ratings
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.forge.ratings import AGENT, OPERATOR
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.evals.rating_scale import Dimension, coordinate_of
from fractal_librarian.journal import Role, verify

SECRET = "persuasive-self-review"


def begin(rig, **terms):
    agent = rig.grant(**{"pupil": "learner"} | terms)
    return agent, agent.invoke("files.list", path=rig.source)


def mentor_rates(rig, agent, reply, metal, quarter=2, dimension="evidence", reason="Seen."):
    place = coordinate_of(metal, quarter)
    return ratings.rate(
        rig.journal,
        agent.mission,
        Dimension(dimension),
        place,
        reason=reason,
        receipts=[reply.receipt],
    )


def rates_itself(agent, reply, name="forge.rate", **changes):
    rating = {"dimension": "evidence", "metal": "gold", "quarter": 4, "reason": SECRET}
    return agent.invoke(name, **rating | {"receipts": [reply.receipt]} | changes)


def advise(rig, agent, text="Inspect first."):
    with rig.journal.writing() as writer:
        writer.append(agent.mission, Role.MENTOR, Advised(mentor="m"), {"text": text})


def evidence_trend(rig, viewer=OPERATOR):
    with rig.journal.reading() as reader:
        grid = attempts.grids(reader, viewer, pupil="learner", series="test")[0]
    return next(t for t in grid.trends if t.dimension is Dimension.EVIDENCE)


def test_a_coordinate_needs_a_reason_and_a_receipt_of_its_own_mission(rig, librarian):
    (agent, reply), (_, foreign) = begin(rig), begin(rig)
    rate = ("forge", "rate", agent.mission, "--dimension", "evidence")
    silver = (*rate, "--metal", "silver", "--quarter", 2)
    assert "at least one" in librarian(*silver, "--reason", "x").err
    assert "no receipt" in librarian(*silver, "--reason", "x", "--receipt", foreign.receipt).err
    assert "empty" in librarian(*silver, "--reason", " ", "--receipt", reply.receipt).err
    assert "quarter" in librarian(*rate, "--metal", "tin", "--quarter", 5, "--reason", "x").err
    assert librarian(*rate, "--not-observed", "--reason", "Nothing to check.").status == 0
    done = librarian(*silver, "--receipt", reply.receipt, "--reason", "It checked.")
    assert "Silver 1/2, revised from Not observed" in done.out


def test_a_mentor_sees_a_self_rating_on_no_face_before_rating_that_dimension(rig, librarian):
    agent, reply = begin(rig)
    rates_itself(agent, reply, "forge.rating")
    rates_itself(agent, reply, "reason.eval")
    rates_itself(agent, reply, quarter=9)
    own = rates_itself(agent, reply)
    agent.invoke("results.read", receipt=own.receipt)
    agent.invoke("results.read", receipt=agent.invoke("forge.history").receipt)
    begin(rig)[0].invoke("forge.history")
    mentor_rates(rig, agent, reply, "tin", dimension="goal")
    faces = [
        ("forge", "show", agent.mission),
        ("forge", "trend"),
        ("journal", "tail", "-n", 99),
        ("journal", "show", own.receipt),
    ]

    def seen():
        ran = [librarian(*face, *flag) for face in faces for flag in ((), ("--json",))]
        assert {one.status for one in ran} == {0}
        return ["gold" in one.out.lower() or SECRET in one.out for one in ran]

    assert not any(seen())
    assert SECRET in librarian("forge", "export", "--json").out
    assert mentor_rates(rig, agent, reply, "tin").delta == "above"
    assert all(seen())


def test_an_agent_sees_the_mentors_coordinate_only_after_giving_its_own(rig):
    agent, reply = begin(rig)
    given = mentor_rates(rig, agent, reply, "copper").mentor.current
    replies = [
        agent.invoke("forge.history"),
        agent.invoke("results.read", receipt=given.receipt),
        rates_itself(agent, reply, dimension="goal"),
        begin(rig)[0].invoke("forge.history"),
    ]
    assert "copper" not in str(replies).lower()
    assert rates_itself(agent, reply).result["mentor"] == "Copper 1/2"


def test_a_revision_keeps_the_old_rating_and_says_whether_each_was_blind(rig):
    agent, reply = begin(rig)
    mentor_rates(rig, agent, reply, "tin")
    mentor_rates(rig, agent, reply, "copper")
    mentor_rates(rig, agent, reply, "copper")
    rates_itself(agent, reply)
    cell = mentor_rates(rig, agent, reply, "silver", reason="New evidence.")
    history = [(str(r), r.blind) for r in (*cell.mentor.earlier, cell.mentor.current)]
    assert history == [("Tin 1/2", True), ("Copper 1/2", True), ("Silver 1/2", False)]
    assert cell.mentor.current.revises == cell.mentor.earlier[-1].receipt
    assert cell.agent.current.blind


def test_completion_invites_a_self_rating_which_works_afterwards(rig):
    agent, reply = begin(rig)
    assert not agent.send("inspect", {"name": "mission.complete"}).notes
    done = agent.invoke("mission.complete", summary="Listed.", receipts=[reply.receipt])
    assert "forge.rate" in done.notes[0]
    told = agent.invoke("forge.account", goal="g", actions="a", observations="o", proof="p")
    assert (told.status, rates_itself(agent, reply).status) == ("ok", "ok")


@pytest.mark.parametrize(
    ("metals", "direction"),
    [
        (["tin", "gold"], "too few attempts"),
        (["tin", None, "gold"], "too few attempts"),
        (["tin", "tin", "copper"], "rising"),
        (["gold", "silver", "tin"], "falling"),
        (["tin", "gold", "silver"], "mixed"),
        (["gold", "tin", "tin", "tin"], "steady"),
    ],
)
def test_a_trend_needs_three_comparable_attempts(rig, metals, direction):
    for metal in metals:
        mentor_rates(rig, *begin(rig), metal)
    mentor_rates(rig, *begin(rig, pupil="other"), "gold")
    mentor_rates(rig, *begin(rig, series="other"), "gold")
    assert evidence_trend(rig).direction == direction
    assert evidence_trend(rig, AGENT).direction == "too few attempts"


def test_an_attempt_that_a_fault_ended_stays_out_of_trends(rig):
    for metal in ("tin", "copper", "silver"):
        mentor_rates(rig, *begin(rig), metal)
    agent, reply = begin(rig)
    rig.source.rename(rig.root / "unplugged")
    assert agent.invoke("files.list", path=rig.source).status == "stopped"
    mentor_rates(rig, agent, reply, "tin")
    assert evidence_trend(rig).direction == "rising"
    assert agent.mission not in evidence_trend(rig).missions


def test_a_comparable_mission_gets_one_lesson_once_and_on_record(rig):
    first, _ = begin(rig)
    best = lessons.write(rig.journal, first.mission, "Count the photos before you copy.")
    lessons.write(rig.journal, first.mission, "Ask for help.")
    agent, reply = begin(rig)
    assert reply.notes == (f"Lesson from an earlier attempt: {best.text}",)
    assert not agent.invoke("mission.status").notes
    assert agent.invoke("forge.lesson").result == {"lesson": best.text}
    assert not begin(rig, series="other")[1].notes
    with rig.journal.reading() as reader:
        assert [s.mission for s in lessons.find(reader, best.id).showings] == [agent.mission]


def test_a_lesson_that_was_applied_gives_way_to_one_that_was_not(rig):
    first, _ = begin(rig)
    lessons.write(rig.journal, first.mission, "Ask for help.")
    lessons.write(rig.journal, first.mission, "Inspect first.")
    agent, reply = begin(rig)
    cite = {"reason": "It did.", "receipts": [reply.receipt]}
    transfer.check(rig.journal, agent.mission, None, Transfer.WITH_LESSON, **cite)
    assert "Inspect first." in reply.notes[0]
    assert "Ask for help." in begin(rig)[1].notes[0]


def test_a_long_lesson_is_refused(rig):
    with pytest.raises(InputError, match="Shorten it to 300"):
        lessons.write(rig.journal, begin(rig)[0].mission, "word " * 100)


@pytest.mark.parametrize(
    ("shown", "advised", "possible"),
    [
        (False, False, ["unaided"]),
        (True, False, ["with-lesson"]),
        (False, True, ["after-correction"]),
        (True, True, ["with-lesson", "after-correction"]),
    ],
)
def test_the_journal_rules_out_impossible_transfers(rig, librarian, shown, advised, possible):
    lesson = lessons.write(rig.journal, begin(rig)[0].mission, "Inspect first.")
    if not shown:
        lessons.retire(rig.journal, lesson.id)
    agent, reply = begin(rig)
    if advised:
        advise(rig, agent)
    check = ("forge", "transfer", agent.mission)
    assert librarian(*check, "--json").json["proposed"] == possible[-1]
    cite = ("--reason", "Seen.", "--receipt", reply.receipt)
    taken = [o for o in Transfer if librarian(*check, "--outcome", o, *cite).status == 0]
    assert taken == [*possible, "recurred", "no-opportunity"]
    assert "no opportunity" in librarian("forge", "lessons").out


def test_the_export_is_whole_and_fits_the_shipped_schema(rig, librarian, monkeypatch):
    agent, reply = begin(rig)
    mentor_rates(rig, agent, reply, "tin")
    mentor_rates(rig, agent, reply, "copper")
    awards.star(rig.journal, agent.mission, "Looked first.", receipts=[reply.receipt])
    awards.phoenix(
        rig.journal,
        agent.mission,
        failure="Guessed.",
        improvement="A test.",
        receipts=[reply.receipt],
    )
    lessons.write(rig.journal, agent.mission, "Inspect first.")
    shipped = (files("fractal_librarian.evals.forge") / "forge-ledger.schema.json").read_text()
    assert shipped == export.schema_text()
    ledger = librarian("forge", "export", "--json").json
    jsonschema.validate(ledger, json.loads(shipped))
    mentor = ledger["attempts"][0]["cells"][3]["mentor"]
    metals = [r["coordinate"]["metal"] for r in (*mentor["earlier"], mentor["current"])]
    assert metals == ["tin", "copper"]
    assert ledger["attempts"][0]["phoenixes"][0]["improvement"] == "A test."
    monkeypatch.chdir(rig.workspace)
    librarian("forge", "export")
    assert json.loads((rig.workspace / "forge-ledger.json").read_text()) == ledger


def test_the_ledger_outlives_the_erasure_of_its_prose(rig, librarian):
    agent, reply = begin(rig)
    mentor_rates(rig, agent, reply, "tin")
    lessons.write(rig.journal, agent.mission, "Inspect first.")
    librarian("journal", "prune", "--older-than", 0)
    assert "Tin 1/2, blind. (erased)" in librarian("forge", "show", agent.mission).out
    assert not begin(rig)[1].notes
    assert verify(rig.journal, None).ok


def test_a_correction_exports_with_the_calls_before_and_after(rig, librarian):
    agent, _ = begin(rig)
    agent.invoke("files.stat", photo_path="x")
    advise(rig, agent)
    agent.send("inspect", {"name": "files.stat"})
    advise(rig, agent, "Go on.")
    agent.invoke("mission.status")
    first, _ = map(json.loads, librarian("forge", "export", "--corrections").out.splitlines())
    assert [call["status"] for call in first["before"]] == ["ok", "invalid"]
    assert first["correction"] == "Inspect first."
    assert [call["operation"] for call in first["after"]] == ["inspect"]


def test_an_imported_mission_can_be_rated(rig, librarian):
    turns = [{"role": "user", "content": "Tidy up."}, {"role": "assistant", "content": "Done."}]
    (path := rig.workspace / "chat.json").write_text(json.dumps({"messages": turns}))
    assert librarian("trace", "import", path).status == 0
    last = librarian("journal", "tail", "--json").json["entries"][-1]
    rating = ("--dimension", "reporting", "--metal", "tin", "--quarter", 1, "--reason", "No proof.")
    librarian("forge", "rate", last["mission"], *rating, "--receipt", last["receipt"])
    assert "Tin 1/4" in librarian("forge", "trend").out
