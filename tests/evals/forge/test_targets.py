"""A lesson's detector suggests the outcome of a transfer check."""

import pytest

from fractal_librarian.evals.mentoring import advice


def suggestion(rig, librarian, detector, steps, *, retired=False):
    written = librarian("forge", "lesson", rig.grant().mission, "Look.", "--targets", detector)
    if retired:
        librarian("forge", "retire", written.out.split()[0])
    agent = rig.grant()
    actions = {
        "list": lambda: agent.invoke("files.list", path=rig.source),
        "guess": lambda: agent.invoke("files.list", guessed="x"),
        "miss": lambda: agent.invoke("files.read", path=rig.source / "missing.txt"),
        "ask": lambda: agent.start("mentor.ask", **dict.fromkeys(advice.questions.FIELDS, "Help.")),
        "advice": lambda: advice.advise(rig.journal, agent.mission, "Use path.", "Ann"),
    }
    receipts = [actions[step]().receipt for step in steps.split()]
    return librarian("forge", "transfer", agent.mission, "--json").json, receipts


@pytest.mark.parametrize(
    ("detector", "steps", "outcome", "cited"),
    [
        ("guessed_arguments", "list guess list", "recurred", [1]),
        ("guessed_arguments", "list list", "with-lesson", []),
        ("guessed_arguments", "guess list", "with-lesson", []),  # It guessed before the showing.
        ("guessed_arguments", "list", "no-opportunity", []),
        ("guessed_arguments", "list guess advice list", "after-correction", [1]),
        ("guessed_arguments", "list guess advice", "recurred", [1]),
        ("guessed_arguments", "list guess advice guess", "recurred", [1, 3]),
        ("repeated_refusals", "list guess list", "with-lesson", []),
        ("timely_help", "list miss ask", "with-lesson", [1, 2]),
        ("timely_help", "list list", None, []),
    ],
)
def test_the_suggestion_follows_the_findings(rig, librarian, detector, steps, outcome, cited):
    found, receipts = suggestion(rig, librarian, detector, steps)
    assert (found["proposed"] if found["detected"] else None) == outcome
    assert found["receipts"] == [receipts[step] for step in cited]
    assert found["proposed"] in found["possible"]


@pytest.mark.parametrize(("steps", "outcome"), [("guess", "recurred"), ("list", "unaided")])
def test_every_call_counts_if_the_lesson_was_not_shown(rig, librarian, steps, outcome):
    found, _ = suggestion(rig, librarian, "guessed_arguments", steps, retired=True)
    assert found["proposed"] == outcome
    assert f"Suggested: {outcome}" in librarian("forge", "transfer", "test-2").out


def test_an_unknown_detector_is_refused_with_the_choices(rig, librarian):
    ran = librarian("forge", "lesson", rig.grant().mission, "Look.", "--targets", "luck")
    assert (ran.status, "guessed" in ran.err) == (2, True)
