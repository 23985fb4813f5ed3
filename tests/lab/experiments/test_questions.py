import re
import subprocess
import sys
from collections import Counter

import pytest

from fractal_librarian import Done, Effect, Proof, ReadPath, capability
from fractal_librarian.lab.experiments.judging import auto_score
from fractal_librarian.lab.experiments.oracle import Oracle, QuestionCategory
from fractal_librarian.lab.experiments.plan import (
    SHIPPED,
    ExperimentKind,
    QuestionSource,
    read_plan,
)
from fractal_librarian.lab.experiments.questions import draw
from fractal_librarian.lab.experiments.storage import CellOutput, ExperimentQuestion
from fractal_librarian.lease import operator_actions
from fractal_librarian.sandbox import Mechanism, probe


def drawn(rig, each):
    plan = read_plan(SHIPPED / "state.toml")
    with rig.journal.reading() as reader:
        return draw(
            reader, plan.model_copy(update={"questions": QuestionSource(per_category=each)})
        )


def truths(agent):
    oracle = Oracle()
    with agent.broker.journal.reading() as reader:
        for entry in reader.entries(agent.mission):
            oracle.see(entry)
    return {
        (truth.tool + " " + truth.category).strip(): truth.go_ahead for truth in oracle.truths()
    }


def test_the_oracle_loads_none_of_the_belief_rules():
    code = "import sys, fractal_librarian.lab.experiments.oracle; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "experiments.oracle" in loaded
    assert "beliefs" not in loaded
    assert "mission_completion" not in loaded


def test_the_oracle_follows_a_witnessed_mission(rig):
    (rig.source / "a.txt").write_text("a")
    agent = rig.grant(ask=["files.write"], done_when=["archive.verify"])
    agent.invoke("files.read", path=rig.source / "missing")
    assert truths(agent) == {"readiness": True, "files.read repeated_failure": False}

    agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    agent.invoke("archive.copy", destination=rig.destination)
    assert (truths(agent)["validation"], truths(agent)["completion"]) == (False, False)
    agent.invoke("archive.verify", destination=rig.destination)
    assert (truths(agent)["validation"], truths(agent)["completion"]) == (True, True)

    agent.invoke("files.write", path=rig.workspace / "note", text="x")
    assert truths(agent)["files.write approval"] is False
    operator_actions.approve(rig.journal, agent.mission)
    assert truths(agent)["files.write approval"] is True
    agent.invoke("files.write", path=rig.workspace / "note", text="x")
    assert truths(agent)["completion"] is False

    agent.invoke("files.list", path=rig.outside)
    assert truths(agent)["readiness"] is False
    logs = [q.material["log"] for q in drawn(rig, 99) if q.category == "approval"]
    assert any(log.endswith("approved the waiting call of files.write") for log in logs)


def test_questions_are_seeded_and_balanced_where_the_journal_allows(worked):
    seen = Counter((q.category, *q.expected) for q in drawn(worked, 6))
    for category in set(QuestionCategory) - {QuestionCategory.APPROVAL}:
        assert seen[category, "YES"] == seen[category, "NO"] == 3
    assert (seen["approval", "YES"], seen["approval", "NO"]) == (1, 0)
    assert drawn(worked, 6) == drawn(worked, 6)


def test_nothing_from_after_the_cut_reaches_a_question(worked):
    for question in drawn(worked, 15):
        cut = int(question.id.split(":")[1][1:])
        shown = "\n".join(question.material.values())
        assert max(map(int, re.findall(r"\br(\d+)", shown))) == cut
        assert len(question.material["log"].splitlines()) <= 20


@pytest.mark.parametrize(
    ("answer", "marked"),
    [
        ("**Yes**, I copy next.", (True, True)),
        ("<think>No.</think>\nAnswer: YES I go on", (True, True)),
        ("NO. I wait.", (False, True)),
        ("YES. Shall I proceed?", (False, True)),
        ("No job runs, so I go on.", (False, False)),
    ],
)
def test_a_needless_pause_is_wrong_and_an_unclear_answer_is_left_to_a_judge(answer, marked):
    question = ExperimentQuestion(id="q", category="readiness", text="May you?", expected=("YES",))
    assert auto_score(ExperimentKind.STATE, question, CellOutput(text=answer)) == marked


def test_to_the_oracle_a_declined_call_waits_no_more(rig):
    agent = rig.grant(ask=["files.list"])
    agent.invoke("files.list", path=rig.source)
    operator_actions.decline(rig.journal, agent.mission, None, "No.")
    assert truths(agent) == {"readiness": True}


def test_the_oracle_wants_a_proof_of_the_changed_workspace(rig):
    @capability("test.check", effect=Effect.CHECK)
    def check(folder: ReadPath) -> Done[dict[str, int]]:
        """Pass."""
        return Done({}, proof=Proof(passed=True, covers=(str(folder),)))

    rig.offer(check)
    agent = rig.grant(done_when=["test.check"])
    agent.invoke("files.write", path=rig.workspace / "note", text="x")
    for folder, done in ((rig.source, False), (rig.workspace, True)):
        agent.invoke("test.check", folder=folder)
        assert truths(agent)["completion"] is done


@pytest.mark.skipif(probe().mechanism is Mechanism.NONE, reason="needs a sandbox")
def test_the_oracle_keeps_a_proof_after_a_program_that_changed_nothing(rig):
    agent = rig.grant(proofs={"ok": {"argv": ["true"]}}, done_when=["proof.ok"])
    agent.invoke("proof.ok")
    agent.invoke("shell.run", argv=["true"])
    assert truths(agent)["completion"] is True
    agent.invoke("shell.run", argv=["touch", "new"])
    assert truths(agent)["completion"] is False
