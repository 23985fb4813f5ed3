"""How a review bears on the lesson that an agent gets."""

import pytest

from fractal_librarian.evals import lesson_selection
from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.review import claim_actions
from fractal_librarian.lease.mission_state import load
from tests.evals.review.bench import Bench


@pytest.fixture
def teach(rig):
    mission = rig.grant().mission
    return lambda text: Bench(rig, lesson=lessons.write(rig.journal, mission, text).id)


def told(agent):
    return agent.invoke("forge.lesson").result["lesson"]


def test_the_more_mature_lesson_is_preferred_to_the_newer(rig, teach):
    older, newer = teach("Older."), teach("Newer.")
    assert told(rig.grant()) == "Newer."
    older.move("OO", "PP")
    newer.move("OO")
    assert told(rig.grant()) == "Older."
    older.move("NN")
    newer.move("NN")
    assert told(rig.grant()) == "Newer."


def test_a_lesson_that_does_not_work_yet_yields_to_an_unreviewed_one(rig, teach):
    lessons.write(rig.journal, rig.grant().mission, "Unreviewed.")
    teach("Fallen.").move("NN")
    assert told(rig.grant()) == "Unreviewed."


@pytest.mark.parametrize("end", ["JJ", "KK"])
def test_a_jammed_or_killed_lesson_is_offered_to_nobody(rig, teach, end):
    bench, agent = teach("Guess."), rig.grant()
    assert told(agent) == "Guess."
    bench.move("NN", end)
    assert (told(agent), told(rig.grant())) == (None, None)
    with rig.journal.writing() as writer:
        origin = load(writer, lessons.lessons(writer)[0].mission)
        assert lesson_selection.requested_lesson(writer, origin) is None


def test_the_machines_track_changes_nothing(rig, teach):
    teach("Older.").propose("OO", "PP")
    teach("Newer.").propose("NN", "KK")
    assert told(rig.grant()) == "Newer."


def test_agents_get_the_revised_words(rig, teach):
    bench, agent = teach("Look."), rig.grant()
    assert told(agent) == "Look."
    bench.person(claim_actions.strike("Look twice."))
    assert told(agent) == "Look twice."
    assert "Look twice." in repr(rig.grant().invoke("files.list", path=rig.source))
