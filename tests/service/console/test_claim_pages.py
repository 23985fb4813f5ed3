"""A claim's tracks, tests and history, in a real browser."""

import pytest
from playwright.sync_api import expect

from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.review import claim_actions
from tests.evals.review.bench import Bench

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"


def lesson(rig, text="Look first."):
    return lessons.write(rig.journal, rig.grant().mission, text).id


@pytest.mark.parametrize("kind", ["Lesson", "Claim"])
def test_a_claim_shows_its_review_and_every_written_field_stays_text(rig, mentor_page, kind):
    bench = Bench(rig, SCRIPT, lesson=lesson(rig, SCRIPT) if kind == "Lesson" else None)
    claim, page = bench.use_every_field().claim, mentor_page
    page.goto("/lessons")
    for text in (SCRIPT, "OO works oddly", "tracks diverge"):
        expect(page.locator("article")).to_contain_text(text)
    assert not page.locator("main script, main img").count()
    page.get_by_role("link", name=f"{kind} {claim.id}").click()
    expect(page.locator("#maturity .tile.here")).to_have_text(["OO", "NN"])
    for text in ("The tracks diverge.", claim.human.vvn, claim.machine.vvn):
        expect(page.locator("#maturity")).to_contain_text(text)
    expect(page.locator("#tests .badge")).to_have_text(["KO", "OKO", "OK", "MIS"])
    for text in (f"Blocked by: {SCRIPT}", f"Defence: {SCRIPT}", "corrected by"):
        expect(page.locator("#tests")).to_contain_text(text)
    expect(page.locator("#history li")).to_have_count(len(claim.history))
    assert not page.locator("main script, main img").count()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_lesson_says_when_it_is_unreviewed_or_killed(rig, log_in):
    name, mentor = lesson(rig), log_in("mentor")
    assert "Not reviewed" in mentor.get(f"/lessons/{name}").text
    Bench(rig, lesson=name).move("NN", "KK")
    page = mentor.get(f"/claims/{name}", follow_redirects=True).text
    assert "killed, so no agent is offered it" in page
    assert "diverge" not in page
    assert mentor.get("/claims/C999").status_code == 404


def test_a_reworded_lesson_reads_everywhere_as_agents_get_it(rig, log_in, librarian):
    name, mentor = lesson(rig), log_in("mentor")
    later = rig.grant().mission
    Bench(rig, lesson=name).person(claim_actions.strike("Look twice."))
    listed = mentor.get("/admin/lessons", headers={"Authorization": f"Bearer {mentor.token}"})
    for text in (
        listed.text,
        mentor.get(f"/missions/{listed.json()[0]['mission']}/forge").text,
        librarian("forge", "lessons").out,
        librarian("forge", "transfer", later).out,
    ):
        assert ("Look twice." in text, "Look first." in text) == (True, False)
