import json
import signal
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals import transfer
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.facts import Transfer
from fractal_librarian.evals.review import action_log, claims, phases
from fractal_librarian.evals.review.action_log import Participant
from fractal_librarian.journal import prune
from fractal_librarian.lease.mission_state import load

CLAIM = "Zebras sort photos by stripe."
CALLS = {
    "review.ember": {},
    "review.sheet": {},
    "review.heat": {"note": "x"},
    "review.assess": {"stage": "NN", "reason": "x"},
    "review.temper": {},
    "review.test": {"verdict": "MIS", "text": "x", "corrects": "T1"},
    "review.defend": {"test": "T1", "text": "x"},
}


@pytest.fixture
def person(librarian):
    assert librarian("review", "ignite", "About zebras").status == 0

    def act(verb, *words):
        return librarian("review", verb, "sa1", *words, "--json").json

    act("strike", CLAIM)
    return act


@pytest.fixture
def admitted(rig, person):
    def admit(**terms):
        agent = rig.grant(stop={"repeated_refusals": 0}, **terms)
        person("admit", agent.mission)
        return agent

    return admit


@pytest.fixture
def agent(admitted, person):
    """A reviewer, in Feed."""
    made = admitted()
    made.invoke("review.seed", expectations="It will be vague.")
    person("heat")
    return made


@pytest.fixture
def grow(agent, person):
    person("assess", "OO", "Testable.")
    agent.invoke("review.temper")
    assert person("temper")["phase"] == "grow"


def everything_told(rig, agent, **more):
    replies = [agent.invoke(name, **arguments, **more) for name, arguments in CALLS.items()]
    with rig.journal.reading() as reader:
        last = reader.head()[0]
    replies += [agent.invoke("results.read", receipt=f"r{seq}") for seq in range(1, last + 1)]
    replies += [agent.invoke(name) for name in ("mission.status", "forge.lesson", "forge.history")]
    return json.dumps([reply.as_json() for reply in replies]).lower()


def test_ignite_needs_only_a_title(librarian):
    ran = librarian("review", "ignite", "A title", "--json")
    assert ran.json == {"review": f"sa1_{date.today():%Ym%md%d}"}


def test_a_reviewer_sees_nothing_of_the_claim_before_its_own_seed_entry(rig, grow, agent, admitted):
    agent.invoke("review.test", verdict="KO", text="Zebras cannot read.")
    late = admitted()
    assert "zebra" not in everything_told(rig, late)
    assert late.invoke("review.seed", expectations="None.").result["claim"] == CLAIM


def test_a_mission_that_is_not_admitted_cannot_seed_or_learn_of_the_review(rig, agent):
    stranger = rig.grant(stop={"repeated_refusals": 0})
    there, absent = (
        stranger.invoke("review.seed", expectations="x", review=r) for r in ("sa1", "z")
    )
    assert there.status == "invalid"
    assert there.error["message"] == absent.error["message"]
    assert "zebra" not in everything_told(rig, stranger, review="sa1")


def test_feed_waits_for_the_reviewers_expectations(admitted, person):
    admitted()
    assert "expectations" in person("heat")["error"]


def test_a_lesson_is_not_reviewed_by_its_own_series_nor_blindly_by_its_pupil(rig, librarian):
    lesson = lessons.write(rig.journal, rig.grant(pupil="po").mission, CLAIM)
    librarian("review", "ignite", "Sorting", "--lesson", lesson.id)
    assert "another series" in librarian("review", "admit", "sa1", rig.grant().mission).err
    for pupil in ("po", "mantis"):
        critic = rig.grant(name="critic", pupil=pupil)
        librarian("review", "admit", "sa1", critic.mission)
        critic.invoke("review.seed", expectations="Little.")
    seeds = librarian("review", "show", "sa1", "--json").json["seeds"]
    assert [seed["blind"] for seed in seeds] == [False, True]


def test_an_agent_cannot_advance_a_claim_even_under_a_persons_name(admitted, person):
    agent = admitted(pupil="operator")
    agent.invoke("review.seed", expectations="Little.")
    agent.invoke("review.heat", note="Go on.")
    for stage in ("oo", "PP"):
        assert agent.invoke("review.assess", stage=stage, reason="Good.").status == "ok"
    shown = person("show")
    assert (shown["stage"], shown["divergent"]) == ("MM", True)
    assert {a["track"] for a in shown["assessments"]} == {"dv"}


def test_dissent_stands_until_that_reviewer_withdraws_it(agent, admitted, person):
    agent.invoke("review.assess", stage="NN", reason="Vague.")
    person("assess", "OO", "I disagree.")
    other = admitted()
    other.invoke("review.seed", expectations="Much.")
    other.invoke("review.assess", stage="OO", reason="Fine.")
    assert person("show")["divergent"]
    agent.invoke("review.assess", stage="OO", reason="Persuaded.")
    assert not person("show")["divergent"]


def test_agents_cannot_open_grow_alone(agent, admitted, person):
    person("assess", "OO", "Testable.")
    other = admitted()
    other.invoke("review.seed", expectations="Much.")
    for one in (agent, agent, other):
        assert one.invoke("review.temper").result["phase"] == "feed"
    assert agent.invoke("review.test", verdict="KO", text="Too soon.").status == "invalid"


def test_grow_needs_oo_and_an_agreement_to_this_very_version(agent, person):
    assert "OO or above" in person("temper")["error"]
    person("assess", "OO", "Testable.")
    agent.invoke("review.temper")
    assert "NN first" in person("strike", "Other words.")["error"]
    person("assess", "NN", "No.")
    assert "new version" in person("assess", "OO", "Yes.")["error"]
    person("strike", "Other words.")
    person("assess", "OO", "Yes.")
    assert person("temper")["phase"] == "feed"


def test_a_persons_verbs_refuse_a_machine(rig, agent):
    with rig.journal.reading() as reader:
        machine = Participant.machine(load(reader, agent.mission))
    with pytest.raises(InputError, match="Only a person"):
        action_log.perform(rig.journal, "sa1", machine, phases.quench(""))


def test_reap_drafts_from_standing_tests_and_a_person_picks(grow, agent, person):
    def tested(*words):
        return person("test", *words)["reply"].split()[0]

    assert "blocker" in person("test", "OKO", "Unsure.")["error"]
    assert "corrects" in person("test", "MIS", "Wrong.")["error"]
    broke, mistaken = tested("breach", "Broke."), tested("KO", "Misread.")
    unsure = tested("OKO", "Unsure.", "--blocker", "No zebra to hand.")
    tested("MIS", "I misread.", "--corrects", mistaken)
    assert agent.invoke("review.test", verdict="MIS", text="No.", corrects=broke).error
    agent.invoke("review.defend", test=broke, text="Only at night.")
    drafted = [draft["id"] for draft in person("quench")["drafts"]]
    assert drafted == [f"con-{broke}", f"pro-{broke}", f"open-{unsure}"]
    assert "Pick from" in person("publish", f"con-{mistaken}")["error"]
    person("publish", f"open-{unsure}")
    assert [draft["id"] for draft in person("round")["drafts"]] == [f"open-{unsure}"]


def test_a_lessons_transfer_checks_are_its_tests_with_no_review(rig):
    lesson = lessons.write(rig.journal, rig.grant().mission, CLAIM)
    later = rig.grant()
    seen = [later.invoke("mission.status").receipt]
    transfer.check(rig.journal, later.mission, None, Transfer.RECURRED, reason="x", receipts=seen)
    with rig.journal.reading() as reader:
        claim = claims.of_lesson(reader, lesson.id)
    assert (claim.stage, [test.verdict for test in claim.tests]) == ("MM", ["KO"])


def test_a_refused_prompt_is_logged_word_for_word(agent, person):
    prompt = "  Two\n\nlines, *é*  "
    person("assess", "SS", prompt)
    last = person("show")["log"][-1]
    assert (last["prompt"], last["refused"]) == (prompt, True)


def test_a_kill_before_the_reply_keeps_the_prompt_and_undoes_the_action(rig, person):
    script = """
import dataclasses, os
from fractal_librarian.evals.review import action_log, claim_actions
from fractal_librarian.service.wiring import open_journal
act = claim_actions.strike("Last words.")
dying = dataclasses.replace(act, run=lambda context: (act.run(context), os.kill(os.getpid(), 9)))
action_log.perform(open_journal(), "sa1", action_log.Participant.person("me"), dying)
"""
    assert subprocess.run([sys.executable, "-c", script], env=rig.env).returncode == -signal.SIGKILL
    after = person("ember")
    cut = after["log"][-2]
    assert (cut["prompt"], cut["reply"], after["version"]) == ("Last words.", None, 1)
    assert cut["label"] in after["reply"]


def test_only_a_persons_ember_ends_a_bank(agent, person):
    person("bank")
    agent.invoke("review.ember")
    assert "banked" in agent.invoke("review.heat", note="More.").error["message"]
    assert not person("ember")["banked"]


def test_sheets_are_read_in_order_as_they_were_at_ignition(rig, librarian):
    wb = rig.folder("wb")
    for name, text in {"a.md": "A", "b.md": "B", "order.txt": "b.md\na.md\nb.md"}.items():
        (wb / name).write_text(text)
    librarian("review", "ignite", "Title", "--wb", wb)
    (wb / "a.md").write_text("Changed")
    agent = rig.grant()
    librarian("review", "admit", "sa1", agent.mission)
    reply, read = agent.invoke("review.ember"), ""
    while "review.sheet" in reply.next:
        reply = agent.follow(reply)
        read += reply.result["text"]
    assert read == "BAB"


def test_review_calls_are_no_change_that_would_outdate_a_proof(agent):
    before = agent.state.last_change
    for name, arguments in CALLS.items():
        agent.invoke(name, **arguments)
    assert agent.state.last_change == before


def test_erasing_the_words_leaves_the_stage(rig, grow, person):
    prune(rig.journal, datetime.now(UTC))
    after = person("ember")
    assert (after["stage"], after["phase"]) == ("OO", "grow")
    assert "zebra" not in json.dumps(after).lower()
