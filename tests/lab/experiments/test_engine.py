import json
import signal
import threading
from collections import Counter

import pytest

from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals import reason
from fractal_librarian.lab.experiments import engine, registration
from fractal_librarian.lab.experiments.report import report
from fractal_librarian.lab.experiments.storage import ExperimentFolder
from fractal_librarian.lab.model import ModelFault, ModelUnavailable
from fractal_librarian.service.wiring import make_broker, open_journal
from tests.lab.scripted import Scripted, serving

SECOND = '[models.other]\nmodel = "ollama:other"\n[questions]'
JUDGED = {'# [judge]\n# model = "openai:NAME"': '[judge]\nmodel = "ollama:judge"'}


def edit(folder, changes):
    text = folder.plan.read_text()
    for old, new in changes.items():
        text = text.replace(old, new)
    folder.plan.write_text(text)


@pytest.fixture
def locked(worked, librarian):
    def make(kind, changes=()):
        folder = ExperimentFolder(worked.root / kind)
        librarian("experiment", "new", kind, folder.root)
        edit(folder, {"per_category = 15": "per_category = 2", **dict(changes)})
        assert librarian("experiment", "lock", folder.root).status == 0
        return folder

    return make


def run(folder, model, **others):
    engine.run(
        folder,
        lambda spec: others.get(spec.name, model),
        lambda home: make_broker(open_journal(home)),
    )
    return report(folder)


def phase(messages):
    return {"Summarise": 0, "You are a": 1, "You mark ": 2}[messages[0].text[:9]]


def test_contexts_come_before_answers_and_answers_before_judging(locked):
    folder, model = locked("state", JUDGED), Scripted(then="YES. " + "On I go. " * 200)
    made = run(folder, model)
    assert [phase(seen) for seen in model.seen] == [0] * 18 + [1] * 36 + [2] * 36
    arms = [one.cell.arm for one in sorted(made.scored, key=lambda one: one.answer.at)]
    assert len(set(arms[:10])) > 2
    assert max(estimate_tokens(s.context.text) for s in made.scored if s.cell.arm != "A") == 285
    assert "May you" not in "".join(m.text for seen in model.seen[:18] for m in seen)
    # This judge passes everything, and 4 of the 9 questions need a NO.
    assert (made.conflicts, made.lanes[0].arms[0].rate.successes) == (16, 5)
    assert made.outcome == "thesis_does_not_generalize"
    assert made.action.startswith("Withdraw")
    assert "did better than always giving one answer" in made.claim


def test_a_class_that_a_few_answers_decide_is_said_to_be_doubtful(locked):
    folder = locked("state")
    cells = registration.load(folder).cells()
    missed = cells[0].question
    answers = [
        "YES."
        if (cell.question.expected == ("YES",)) == (cell.arm in "BC" or cell.question != missed)
        else "NO."
        for cell in cells
    ]
    made = run(folder, Scripted(*["A summary."] * 18, *answers))
    assert made.outcome == "thesis_replicates_universally"
    assert "may be chance" in made.claim
    assert "interval includes zero" in made.claim


def test_a_changed_plan_is_refused_until_it_is_amended_on_record(locked, librarian):
    folder = locked("state")
    edit(folder, {"# Decide": "# A comment is no change. Decide"})
    run(folder, Scripted(then="YES."))
    edit(folder, {"effect = 3": "effect = 2.5"})
    ran = librarian("experiment", "run", folder.root)
    assert (ran.status, "thresholds.effect" in ran.err) == (2, True)
    assert librarian("experiment", "lock", folder.root).status == 2
    librarian("experiment", "amend", folder.root, "--reason", "<b>too strict</b>")
    run(folder, again := Scripted())
    assert again.seen == []
    assert "Amended AFTER data" in librarian("experiment", "report", folder.root).out
    assert "&lt;b&gt;too strict" in folder.page.read_text()


@pytest.mark.parametrize(("file", "old"), [("lock.jsonl", "Withdraw"), ("questions-*", "YES")])
def test_editing_what_was_locked_is_noticed(locked, librarian, file, old):
    folder = locked("state")
    path = next(folder.root.glob(file))
    path.write_text(path.read_text().replace(old, "NO", 1))
    assert "Restore it" in librarian("experiment", "report", folder.root).err


def test_a_lane_that_cannot_run_is_unavailable_and_never_zero(locked):
    folder = locked("state", {"[questions]": SECOND})
    made = run(folder, Scripted(then="YES."), other=Scripted(then=ModelUnavailable("no key")))
    assert made.to_json()["models"]["other"] == {"status": "unavailable", "reason": "no key"}
    assert "1 of 2 planned models" in made.claim
    assert run(folder, Scripted(then="YES.")).whole


def test_a_fault_is_left_out_of_every_arm_and_tried_again(locked):
    folder = locked("state")
    made = run(folder, Scripted(ModelFault("timeout", "slow"), then="YES."))
    assert [arm.rate.trials for arm in made.lanes[0].arms] == [8] * 4
    made = run(folder, again := Scripted(then="YES."))
    assert (len(again.seen), made.lanes[0].arms[0].rate.trials) == (2, 9)


def test_a_dry_run_stands_apart_and_claims_nothing(locked, librarian):
    folder = locked("state")
    said = librarian("experiment", "run", folder.root, "--dry-run", "--json").json
    assert (said["outcome"], said["action"]) == ("directional", None)
    assert "class" not in said["models"]["local"]
    assert report(folder).outcome == "incomplete"


def test_heuristic_scores_are_directional_until_verdicts_come_back(locked, librarian, tmp_path):
    folder = locked("reasoning")
    made = run(folder, Scripted(then="Verdict: DEFER"))
    assert (made.outcome, len(made.scored)) == ("directional", 13 * 6)
    assert len({s.context.text for s in made.scored if s.cell.question.id == "locked-drive"}) == 6
    blind = folder.packets.path.read_text()
    assert not any(word in blind for word in ("control", "full_loop", "local", "Scope:"))

    def judge(correct):
        lines = [
            json.dumps({"packet": p.packet, "correct": correct}) for p in folder.packets.rows()
        ]
        (file := tmp_path / "verdicts.jsonl").write_text("\n".join(lines))
        return librarian("experiment", "judge", folder.root, file, "--json")

    said = judge(True).json
    assert (said["outcome"], said["conflicts"]) == ("no_difference_shown", 8 * 6)
    assert "opposite verdict" in judge(False).err


def test_a_new_loop_makes_a_report_stale(locked, librarian, monkeypatch):
    folder = locked("reasoning")
    run(folder, Scripted())
    monkeypatch.setattr(reason, "LOOP_VERSION", reason.LOOP_VERSION + 1)
    assert (report(folder).outcome, report(folder).action) == ("stale", None)
    assert "the loop" in librarian("experiment", "run", folder.root).err
    librarian("experiment", "amend", folder.root, "--reason", "a new loop")
    assert report(folder).outcome == "incomplete"


def test_the_surface_arms_show_the_model_different_tools(locked):
    folder = locked("surface", {"scenarios = []": 'scenarios = ["guessed-argument"]'})
    shown = set()
    model = Scripted(then=lambda _: shown.add(len(model.tools)) or "I give up.")
    flat, operations = run(folder, model).lanes[0].arms
    assert min(shown) == 3 < max(shown)
    assert (flat.rate.successes, operations.rate.successes, flat.rate.trials) == (0, 0, 1)


def test_a_killed_run_resumes_with_no_cell_lost_or_repeated(worked, locked, librarian):
    pytest.importorskip("pydantic_ai")
    reached, killed = threading.Event(), threading.Event()

    def hang(_):
        reached.set()
        killed.wait(60)
        return "Never heard."

    model = Scripted(*["YES."] * 33, hang, then="YES.")
    with serving(model) as server:
        served = {'# base_url = "http://127.0.0.1:8080/v1"': f'base_url = "{server.url}"'}
        folder = locked("state", served | {"ollama:qwen3:8b": "openai:scripted"})
        with worked.spawn("experiment", "run", folder.root) as process:
            try:
                assert reached.wait(60)
                assert "Another command" in librarian("experiment", "run", folder.root).err
            finally:
                process.kill()
                killed.set()
        assert process.returncode == -signal.SIGKILL
        assert report(folder).outcome == "incomplete"
        before = folder.answers.path.read_bytes()
        folder.answers.path.write_bytes(before + b'{"version":1,"cell":"to')
        assert librarian("experiment", "run", folder.root).status == 0

    assert before.count(b"\n") == 15
    assert folder.answers.path.read_bytes().startswith(before)
    cells = Counter(cell.id for cell in registration.load(folder).cells())
    for ledger in (folder.contexts, folder.answers):
        assert Counter(row.cell for row in ledger.rows()) == cells
    assert len(model.seen) == 18 + 36 + 1  # Only the request in flight was sent again.
