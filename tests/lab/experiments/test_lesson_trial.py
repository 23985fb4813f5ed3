"""`forge trial`, against scripts behind a real HTTP server."""

import json

import jsonschema
import pytest

from fractal_librarian.evals.forge import export, lessons
from fractal_librarian.evals.review import claim_actions
from tests.evals.review.bench import Bench
from tests.lab.scripted import Http, Scripted, invoke, serving

pytest.importorskip("pydantic_ai")

LESSON = 'Say "done" \\ at once.'
SCENARIO = """\
version = 1
name = "report"
prompt = "Look, then report."
[lease]
goal = "Report."
allow = ["files.*"]
[[checks]]
says = "finished"
"""


def pupil(with_lesson, without):
    """A script that makes one call, and then answers by whether the lesson reached it."""

    def step(messages):
        if not any(message.role == "assistant" for message in messages):
            return invoke("mission.status")
        answer = with_lesson if "at once." in "".join(m.text for m in messages) else without
        return answer() if callable(answer) else answer

    return step


class Trials:
    def __init__(self, rig, librarian, url):
        self.rig, self.librarian, self.url = rig, librarian, url
        self.lesson = lessons.write(rig.journal, rig.grant().mission, LESSON).id
        self.file = rig.root / "report.toml"
        self.file.write_text(SCENARIO)

    def run(self, *options, seeds=2, model="openai:small"):
        words = (self.lesson, self.file, "--seeds", seeds, "--model", model, *options)
        return self.librarian("forge", "trial", *words, "--base-url", self.url)

    def offered(self):
        return self.rig.grant().invoke("forge.lesson").result["lesson"]

    def recorded(self):
        return self.librarian("forge", "lessons", "--json").json["lessons"][0]["trials"]


@pytest.fixture
def trials(rig, librarian):
    with serving(Scripted(then=lambda messages: made.pupil(messages))) as server:
        made = Trials(rig, librarian, server.url)
        made.requests = server.requests
        yield made


def test_both_arms_get_the_same_seeds_and_the_result_is_evidence(trials, librarian):
    trials.pupil = pupil("Finished.", "Lost.")
    ran = trials.run("--json")
    assert (ran.status, ran.json["outcome"], ran.json["difference"]) == (0, "helps", 1)
    assert ran.json["pairs"] == {"both": 0, "first_only": 2, "second_only": 0, "neither": 0}
    assert 0 < ran.json["interval"][0] < 0.1
    last_turns = [r.body for r in trials.requests if len(r.body["messages"]) > 2]
    plays = [(body["seed"], "at once." in json.dumps(body)) for body in last_turns]
    assert sorted(plays) == [(1, False), (1, True), (2, False), (2, True)]
    assert "4 plays in all" in ran.err
    assert "report, seed 2, with lesson: passed" in ran.err
    assert trials.offered() == LESSON

    librarian("review", "ignite", "Does it help?", "--lesson", trials.lesson)
    said = f"openai:small at {trials.url} passed 2 of 2 plays with the lesson and 0 without: +100.0"
    for command in (("review", "show", "sa1"), ("review", "export", "sa1"), ("forge", "lessons")):
        assert said in librarian(*command).out
    ledger = librarian("forge", "export", "--json").json
    jsonschema.validate(ledger, json.loads(export.schema_text()))
    assert ledger["lessons"][0]["trials"][0]["pairs"] == ran.json["pairs"]
    assert len(ledger["attempts"]) == 2  # The plays are not attempts.


def test_a_lesson_that_hurts_is_withheld_until_better_evidence_or_new_words(trials, rig):
    trials.pupil = pupil("Lost.", "Finished.")
    assert trials.run("--json", seeds=1).json["outcome"] == "no_difference_shown"
    assert trials.offered() == LESSON
    assert "no longer offered" in trials.run().out
    assert trials.offered() is None
    assert not rig.grant().invoke("mission.status").notes

    trials.pupil = pupil("Finished.", "Lost.")
    assert trials.run("--json", "--max-tokens", 99, seeds=1).json["withheld"]
    assert trials.run("--json", model="openai:other").json["withheld"]
    assert not trials.run("--json", "--max-tokens", 99).json["withheld"]
    assert trials.offered() == LESSON


@pytest.mark.parametrize("remedy", ["reword", "correct"])
def test_a_review_can_bring_a_withheld_lesson_back(trials, rig, remedy):
    trials.pupil = pupil("Lost.", "Finished.")
    test = "T" + trials.run("--json").json["receipt"][1:]
    bench = Bench(rig, lesson=trials.lesson)
    assert trials.offered() is None
    if remedy == "reword":
        bench.person(claim_actions.strike("Look first."))
    else:
        bench.person(claim_actions.record_test("MIS", "The wrong server.", corrects=test))
    assert trials.offered() == {"reword": "Look first.", "correct": LESSON}[remedy]


def test_a_scripted_trial_says_so_decides_nothing_and_lends_no_plays(trials):
    trials.pupil = pupil("Lost.", "Finished.")
    ran = trials.run("--scripted")
    assert "Scripted, so not evidence" in ran.out
    assert "measured worse" not in ran.out
    assert trials.offered() == LESSON
    trials.pupil = pupil("Finished.", "Finished.")
    assert trials.run("--json").json["pairs"]["both"] == 2
    assert [trial["scripted"] for trial in trials.recorded()] == [True, False]


def test_it_resumes_and_retries_faults_and_records_each_result_once(trials):
    answers = iter([Http(400, {"error": "Broken."}), "Finished."])
    trials.pupil = pupil(lambda: next(answers, "Finished."), "Finished.")
    ran = trials.run()
    assert ran.status == 1
    assert "1 of 1 play with" in ran.out
    assert "1 fault with the lesson and 0 without" in ran.out
    trials.requests.clear()
    assert trials.run("--json").json["pairs"]["both"] == 2
    assert trials.run().status == 0
    assert len(trials.requests) == 2  # the turns of the one play
    assert len(trials.recorded()) == 2
    assert trials.librarian("forge", "lessons").out.count("Trial of v1") == 1


def test_a_trial_that_lost_its_model_records_nothing_until_it_is_finished(trials):
    answer = pupil("Finished.", "Finished.")
    gone = Http(404, {"error": {"message": "No such model."}})
    trials.pupil = lambda messages: gone if len(trials.requests) > 6 else answer(messages)
    ran = trials.run()
    assert (ran.status, trials.recorded()) == (1, [])
    assert "Repeat the command" in ran.err
    trials.pupil = answer
    assert "4 plays in all" in (again := trials.run()).err
    assert (again.status, again.err.count("passed")) == (0, 1)


def test_seeds_that_change_nothing_are_not_counted_as_more_evidence(trials):
    trials.pupil = pupil("Lost.", "Finished.")
    result = trials.run("--json", "--temperature", 0, seeds=5).json
    assert (sum(result["pairs"].values()), result["withheld"]) == (1, False)


def test_a_seed_gives_both_arms_the_same_values(trials):
    varied = SCENARIO.replace('"Report."', '"Report on {topic}."')
    trials.file.write_text(f'{varied}[vary]\ntopic = ["bees", "ants"]')
    trials.pupil = pupil("Finished.", "Finished.")
    assert trials.run("--json", "--temperature", 0, seeds=5).json["pairs"]["both"] == 2
    seen = {(r.body["seed"], "on ants" in json.dumps(r.body)) for r in trials.requests}
    assert seen == {(1, True), (2, False)}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("L999",), "no lesson"),
        (("{lesson}", "gussed-argument"), "guessed-argument"),
        (("{lesson}", "missing.toml"), "missing.toml"),
        (("{lesson}", "--seeds", "0"), "seeds"),
    ],
)
def test_bad_input_is_refused_before_any_play(trials, librarian, words, message):
    words = [word.format(lesson=trials.lesson) for word in words]
    ran = librarian("forge", "trial", *words, "--model", "openai:a", "--base-url", trials.url)
    assert (ran.status, trials.requests) == (2, [])
    assert message in ran.err
    assert not (trials.rig.journal.path.parent / "trials").exists()
