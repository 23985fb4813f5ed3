"""Several mentors, faults that are withdrawn, retired lessons and findings over a series."""

import pytest

from fractal_librarian.evals.forge import attempts, lessons, ratings
from fractal_librarian.evals.forge.facts import Rated
from fractal_librarian.evals.forge.ratings import OPERATOR, Viewer
from fractal_librarian.evals.rating_scale import Dimension, coordinate_of
from fractal_librarian.journal import Role, verify
from fractal_librarian.lease import operator_actions


def begin(rig, **terms):
    agent = rig.grant(**{"pupil": "learner"} | terms)
    return agent, agent.invoke("files.list", path=rig.source).receipt


def rate(rig, agent, receipt, metal, by):
    given, cited = coordinate_of(metal, 2), {"reason": f"{metal}!", "receipts": [receipt]}
    return ratings.rate(rig.journal, agent.mission, Dimension.GOAL, given, **cited, by=by)


def goal_trend(rig, viewer=OPERATOR):
    with rig.journal.reading() as reader:
        return attempts.grids(reader, viewer)[0].trends[0]


def test_each_mentor_rates_blind_and_revises_only_their_own(rig, librarian):
    agent, receipt = begin(rig)
    own = {"dimension": "goal", "metal": "silver", "quarter": 2, "receipts": [receipt]}
    agent.invoke("forge.rate", **own, reason="Mine.")
    rate(rig, agent, receipt, "gold", "Zoë")
    for words in (("show", agent.mission), ("trend",), ("list",)):
        for flags in ((), ("--json",)):
            seen = librarian("forge", *words, "--by", "Ben", *flags).out.lower()
            assert agent.mission in seen
            assert "gold" not in seen
            assert "silver" not in seen
    second = rate(rig, agent, receipt, "tin", "Ben")
    assert [(r.by, str(r), r.blind) for r in second.standing] == [
        ("Ben", "Tin 1/2", True),
        ("Zoë", "Gold 1/2", True),
    ]
    revised = rate(rig, agent, receipt, "copper", " zoe\u0308")
    assert [(str(r), r.blind) for r in revised.standing] == [
        ("Copper 1/2", False),
        ("Tin 1/2", True),
    ]
    assert (str(revised.mentor.earlier[0]), revised.disagree) == ("Gold 1/2", True)
    assert "they disagree" in librarian("forge", "show", agent.mission).out
    told = agent.invoke("forge.rate", **own, reason="Still.").result
    assert (told["mentor"], told["other_mentors"]) == ("Tin 1/2", ["Copper 1/2"])


def test_a_rating_without_a_name_is_not_blind_once_a_mentor_has_rated(rig, librarian):
    agent, receipt = begin(rig)
    rate(rig, agent, receipt, "gold", "Ann")
    words = ("--dimension", "goal", "--not-observed", "--reason", "No.", "--json")
    cell = librarian("forge", "rate", agent.mission, *words).json
    assert [side["current"]["blind"] for side in (*cell["others"], cell["mentor"])] == [True, False]


@pytest.mark.parametrize(
    ("given", "direction"),
    [
        ({"Ann": "tin copper silver", "Ben": "- - tin"}, "rising"),
        ({"Ann": "tin copper copper", "Ben": "silver silver gold"}, "rising"),
        ({"Ann": "tin copper silver", "Ben": "gold silver tin"}, "mixed"),
        ({"Ann": "gold - tin", "Ben": "- copper -"}, "falling"),
        ({"Ann": "tin gold -", "Ben": "- copper silver"}, "rising"),
        ({"Ann": "tin copper not_observed", "Ben": "- - silver"}, "rising"),
    ],
)
def test_several_mentors_make_one_trend(rig, given, direction):
    for number in range(3):
        agent, receipt = begin(rig)
        for name, metals in given.items():
            if (metal := metals.split()[number]) != "-":
                rate(rig, agent, receipt, metal, name)
    assert goal_trend(rig).direction == direction
    assert goal_trend(rig, Viewer(Role.MENTOR, "Cy")).missions == ()


def test_a_stored_rating_that_replaced_another_mentors_still_does(rig):
    agent, receipt = begin(rig)
    first = rate(rig, agent, receipt, "gold", "Ann").mentor.current
    fields = {"dimension": "goal", "receipts": (), "provisional": False, "blind": True}
    with rig.journal.writing() as writer:
        replacing = Rated(**fields, by="Ben", revises=int(first.receipt[1:]))
        writer.append(agent.mission, Role.MENTOR, replacing, {"reason": "Not seen."})
        cell = ratings.cell(writer, agent.mission, Dimension.GOAL, OPERATOR)
    assert ([r.by for r in cell.standing], cell.mentor.earlier) == (["Ben"], (first,))
    assert [r.by for r in rate(rig, agent, receipt, "tin", "Ann").standing] == ["Ann", "Ben"]


def test_mentors_tokens_without_a_label_get_different_names(librarian):
    for _ in range(3):
        librarian("token", "create", "mentor")
    labels = {token["label"] for token in librarian("token", "list", "--json").json["tokens"]}
    assert labels == {"", "mentor 2", "mentor 3"}


def test_the_unrated_are_listed_for_each_mentor(rig, librarian):
    def unrated(*flags):
        found = librarian("forge", "list", "--unrated", "--json", *flags).json["attempts"]
        return [attempt["mission"] for attempt in found]

    (first, receipt), (second, _) = begin(rig), begin(rig)
    rate(rig, first, receipt, "tin", "Ann")
    assert unrated() == unrated("--by", "Ann") == [second.mission]
    assert unrated("--by", "Ben") == [first.mission, second.mission]
    first.invoke(
        "forge.rate", dimension="help", metal="tin", quarter=1, reason="x", receipts=[receipt]
    )
    assert unrated("--by", "Ann") == [first.mission, second.mission]


def test_a_retired_lesson_is_given_to_nobody(rig, librarian):
    first, _ = begin(rig)
    older, newer = (lessons.write(rig.journal, first.mission, text) for text in ("Ask.", "Look."))
    agent, _ = begin(rig)
    assert agent.invoke("forge.lesson").result == {"lesson": "Look."}
    librarian("forge", "retire", newer.id, "--by", "Ann")
    assert agent.invoke("forge.lesson").result == {"lesson": None}
    listed = librarian("forge", "lessons").out
    assert f"{older.id} from {first.mission}: Ask.\n  Next for learner" in listed
    assert "retired by Ann: Look." in listed
    assert verify(rig.journal).ok


def test_a_lesson_cannot_be_checked_in_an_attempt_that_ended_before_it(rig, librarian):
    (first, _), (agent, receipt) = begin(rig), begin(rig)
    agent.invoke("mission.complete", summary="Listed.", receipts=[receipt])
    lesson = lessons.write(rig.journal, first.mission, "Look.").id
    assert agent.invoke("forge.lesson").result == {"lesson": "Look."}
    words = ("--outcome", "unaided", "--reason", "Seen.", "--receipt", receipt)
    assert librarian("forge", "transfer", agent.mission, *words).status == 2
    refused = librarian("forge", "transfer", agent.mission, "--lesson", lesson, *words)
    assert f"ended before {lesson} was written" in refused.err


def test_a_withdrawn_fault_returns_its_attempt_to_the_trend(rig, librarian):
    for metal in ("tin", "copper", "silver"):
        agent, receipt = begin(rig)
        rate(rig, agent, receipt, metal, "Ann")
    report = ("mentor", "fault", agent.mission, "timeout", "--mentor", "Ann")
    fault = librarian(*report, "--json").json["receipt"]
    assert "(Ann)" in librarian("forge", "card", agent.mission).out
    assert goal_trend(rig).direction == "too few attempts"
    assert "counts in trends" in librarian("mentor", "withdraw", fault, "--reason", "No.").out
    assert goal_trend(rig).direction == "rising"
    assert "already" in librarian("mentor", "withdraw", fault, "--reason", "No.").err
    assert "No fault" in librarian("mentor", "withdraw", receipt, "--reason", "No.").err
    agent.invoke("mission.complete", summary="Listed.", receipts=[receipt])
    assert "counts in trends, because it was completed" in librarian(*report).out


def test_advice_says_when_no_agent_will_read_it(rig, librarian):
    agent, receipt = begin(rig)
    advise = ("mentor", "advise", agent.mission, "Look.")
    assert "on its next call" in librarian(*advise).out
    agent.invoke("mission.complete", summary="Listed.", receipts=[receipt])
    assert "only if it calls again" in librarian(*advise).out
    operator_actions.revoke(rig.journal, (revoked := rig.grant()).mission)
    assert "no agent will get it" in librarian("mentor", "advise", revoked.mission, "Look.").out


def test_findings_are_counted_before_and_after_a_lesson(rig, librarian):
    def attempt(*guesses, **terms):
        agent = rig.grant(**terms)
        for name in guesses:
            agent.invoke(name, guessed="x")
        return agent.mission

    first = attempt("files.list", "files.stat")
    attempt("files.list")
    lesson = lessons.write(rig.journal, first, "Inspect first.").id
    attempt("files.list")
    attempt()
    attempt("files.list", series="other")
    found = librarian("forge", "findings", "--series", "test", "--json").json
    assert [a["counts"].get("guessed_arguments", 0) for a in found["attempts"]] == [2, 1, 1, 0]
    (split,) = found["lessons"]
    assert (split["lesson"], split["shown_to"]) == (lesson, 1)
    shown = " ".join(librarian("forge", "findings", "--series", "test").out.split())
    assert "guessed_arguments 3 in 2 of 2 attempts 1 in 1 of 2 attempts" in shown
    assert librarian("forge", "findings", "--series", "none").status == 2
