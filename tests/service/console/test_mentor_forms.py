"""Two mentors at once, reviews, and forms that keep what was typed."""

import re

import pytest
from playwright.sync_api import expect

from fractal_librarian.evals.forge import lessons
from fractal_librarian.evals.forge.facts import LessonTrialled, LessonWritten, StarAwarded
from fractal_librarian.evals.intervals import PairedCounts
from fractal_librarian.evals.mentoring import advice
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.mentoring.questions import FIELDS
from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from tests.service.console.test_mentor_pages import attempt, box, press, rate_itself
from tests.service.console.test_reports import words


def entries(rig, kind):
    with rig.journal.reading() as reader:
        return list(reader.entries(None, [kind]))


def ask(rig, agent=None):
    (agent or rig.grant()).start("mentor.ask", **dict.fromkeys(FIELDS, "Help."))
    return entries(rig, Asked)[-1].receipt


@pytest.fixture
def named(rig, log_in):
    def make(name):
        mentor, token = log_in(), operator_actions.issue_token(rig.journal, Role.MENTOR, None, name)
        mentor.post("/login", data={"token": token})
        mentor.headers["Authorization"] = f"Bearer {token}"
        return mentor

    return make


def test_a_second_mentor_sees_the_firsts_rating_nowhere_before_giving_one(rig, named):
    (agent, receipt), ann, ben = attempt(rig), named("Ann"), named("Ben")
    here = f"/missions/{agent.mission}"
    rating = {"dimension": "evidence", "receipts": receipt}
    ann.submit(f"{here}/forge", **rating, coordinate="silver 1", reason="Lovely.")
    with rig.journal.reading() as reader:
        rated = f"r{reader.head()[0]}"
    rate_itself(agent, receipt)
    agent.invoke("forge.history")
    raw = [
        f"{face}{here}/{t}" for face in ("", "/admin") for t in ("timeline", f"receipts/{rated}")
    ]
    paths = [*raw, f"{here}/forge?dimension=evidence", f"/admin{here}/forge", "/admin/grids"]
    paths += ["/pupils", "/series/compare?series=test"]

    def shows(path):
        text = ben.get(path).raise_for_status().text
        return bool(re.search(r"Lovely|thorough|(Silver 1/4|Gold 3/4)(?!\")", text))

    assert [path for path in (*paths, "/unrated", "/admin/unrated") if shows(path)] == []
    assert agent.mission in ben.get("/unrated").text
    assert "Nothing needs a rating" in ann.get("/unrated").text
    ben.submit(f"{here}/forge", **rating, coordinate="tin 1", reason="Thin.")
    assert [path for path in paths if not shows(path)] == []
    both = ann.get(f"{here}/forge?dimension=evidence").text
    assert all(words in both for words in ("Lovely.", "Thin.", "Ben", "The mentors disagree"))


def test_a_form_that_is_sent_twice_acts_once(rig, named):
    (agent, receipt), ann = attempt(rig), named("Ann")
    forge = f"/missions/{agent.mission}/forge?form="
    for kind, path, fields in (
        (LessonWritten, f"{forge}lesson", {"text": "Look."}),
        (StarAwarded, f"{forge}star", {"behaviour": "Looked.", "receipts": receipt}),
        (Advised, f"/inbox/{ask(rig)}", {"text": "Go on.", "answers_seen": "0"}),
    ):
        data = {"form_key": ann.form_key(), **fields}
        assert [ann.post(path, data=data).status_code for _ in range(2)] == [303, 303]
        assert len(entries(rig, kind)) == 1


def test_a_fault_needs_words_is_signed_and_can_be_withdrawn(rig, named):
    (agent, _), ann = attempt(rig), named("Ann")
    forge = f"/missions/{agent.mission}/forge?form=fault"
    assert "The note is empty" in ann.submit_from(forge, forge, kind="timeout").text
    page = ann.submit_from(forge, forge, kind="timeout", note="It hung.").text
    assert "Reported by Ann" in page
    assert "This attempt is left out of trends" in page
    action = re.search(r"/faults/r\d+/withdraw", page)[0]
    page = ann.submit_from(forge, action, reason="Wrong mission.").text
    assert "It hung." not in page
    assert "counts in trends" in page


def test_the_inbox_shows_delivery_a_new_stop_and_a_revoked_mission(rig, named):
    agent, ann = rig.grant(), named("Ann")
    question = ask(rig, agent)
    assert "Not delivered yet" in ann.submit_from("/inbox", f"/inbox/{question}", text="Go.").text
    agent.invoke("files.list", path=rig.outside)
    page = ann.get("/inbox").text
    assert "Delivered." in page
    assert "Stopped now." in page
    ask(rig, other := rig.grant())
    operator_actions.revoke(rig.journal, other.mission)
    live = ask(rig)
    page = ann.get("/inbox").text
    assert page.index(f'id="{live}"') < page.index(f"{other.mission} is revoked, so no agent")


def test_a_revoked_missions_question_is_not_counted_as_needing_a_person(rig, named):
    agent, ann = rig.grant(), named("Ann")
    ask(rig, agent)
    ask(rig)
    assert "Needs you 2 Missions Inbox 2" in words(ann.get("/"))
    operator_actions.revoke(rig.journal, agent.mission)
    page = words(ann.get("/"))
    assert "Needs you 1 Missions Inbox 1" in page
    assert "1 question waits for a mentor" in page


def test_the_plot_marks_a_lesson_between_the_attempts_that_it_separates(rig, named):
    first = rig.grant()
    first.invoke("files.list", guessed="x")
    lesson = lessons.write(rig.journal, first.mission, "Inspect first.").id
    second, ann = rig.grant(pupil="other"), named("Ann")
    page = ann.get("/series/compare?series=test").text
    heading = page.partition('class="findings"')[2].partition("</thead>")[0]
    assert re.findall(r">([\w-]+)</a>", heading) == [first.mission, lesson, second.mission]
    assert "1 in 1 of 1 attempt" in page
    assert "shown next" in ann.get("/lessons").text
    ann.submit(f"/lessons/{lesson}/retire")
    assert "by Ann" in ann.get("/lessons").text
    assert "/series/compare?series=test" in ann.get("/series").text


@pytest.mark.parametrize("face", ["console", "admin"])
def test_a_mentor_takes_a_review_from_seed_to_publishing(rig, named, face):
    lesson = lessons.write(rig.journal, attempt(rig)[0].mission, "Compare sizes.").id
    ann, critic, page = named("Ann"), rig.grant(series="critic"), f"/lessons/{lesson}"

    def step(name, **fields):
        if face == "admin":
            return ann.post(f"/admin/reviews/sa1/{name}", json=fields).raise_for_status()
        action = re.search(rf'action="(/reviews/\w+/{name})"', ann.get(page).text)[1]
        return ann.submit(action, **fields)

    if face == "admin":
        ann.post("/admin/reviews", json={"title": "Sizes", "lesson": lesson}).raise_for_status()
    else:
        ann.submit(f"{page}/review", title="Sizes")
    step("admit", mission=critic.mission)
    critic.invoke("review.seed", expectations="It may trust metadata.")
    step("heat")
    step("assess", stage="OO", text="It can be tested.")
    step("temper")
    critic.invoke("review.temper")
    step("test", verdict="KO", text="A flipped bit keeps the size.")
    test = ann.get("/admin/reviews/sa1").json()["claim"]["tests"][0]["id"]
    step("assess", stage="NN", text="Too weak.")
    step("round")
    step("strike", text="Compare hashes.")
    step("defend", test=test, text="A hash changes.")
    step("quench")
    step("publish", drafts=[f"con-{test}"])
    step("bank")
    step("ember")
    (review,) = ann.get("/admin/reviews").json()
    assert (review["phase"], review["round"], review["picked"]) == ("reap", 2, [f"con-{test}"])
    assert {(e["by"], e["refused"]) for e in review["log"] if e["track"] == "iv"} == {
        ("Ann", False)
    }
    assert "Compare hashes." in ann.get(page).text
    assert (
        ann.post("/admin/reviews/sa1/assess", json={"stage": "SS", "text": "x"}).status_code == 400
    )


def test_pages_of_grids_hold_every_attempt_once_with_the_same_trend(rig, named):
    ann, missions = named("Ann"), []
    for metal in ("tin", "tin", "tin", "copper", "gold"):
        agent, receipt = attempt(rig)
        rating = {"dimension": "goal", "coordinate": {"metal": metal, "quarter": 1}, "reason": "x"}
        ann.post(f"/admin/missions/{agent.mission}/ratings", json=rating | {"receipts": [receipt]})
        missions.append(agent.mission)
    path, pages = "/admin/grids?limit=2", []
    while path:
        (grid,) = (reply := ann.get(path)).json()
        assert (grid["total"], grid["trends"][0]["direction"]) == (5, "rising")
        pages.append([each["mission"] for each in grid["attempts"]])
        path = reply.links.get("next", {}).get("url")
    assert pages == [missions[3:], missions[1:3], missions[:1]]
    assert len(ann.get("/admin/findings?series=test&limit=3").json()["attempts"]) == 3


def test_answers_survive_another_answer_a_rival_and_a_reload(rig, mentor_page):
    page, (first, second) = mentor_page, (ask(rig), ask(rig))
    page.goto("/inbox")
    page.locator(f"#{second} textarea").fill("Half typed.")
    page.locator(f"#{first} textarea").fill("x" * 4001)
    expect(page.locator(f"#{first} small").last).to_contain_text(
        "Up to 4,000 characters. 1 too many"
    )
    page.locator(f"#{first} textarea").fill("Done.")
    with page.expect_navigation():
        page.locator(f"#{first} button").click()
    expect(page.locator(f"#{second} textarea")).to_have_value("Half typed.")
    advice.answer(rig.journal, second, "I was first.", "Ben")
    expect(page.locator(f"#{second} .advice")).to_contain_text("I was first.")
    press(page, "Send the answer")
    expect(page.get_by_role("alert")).to_contain_text("Ben has just answered")
    assert page.reload().status == 200
    expect(page.locator(f"#{second} textarea")).to_have_value("Half typed.")
    press(page, "Send the answer")
    assert len(entries(rig, Advised)) == 3


def test_a_rating_survives_another_dimension_and_back(rig, mentor_page):
    (agent, first), page = attempt(rig), mentor_page
    second = agent.invoke("files.list", path=rig.workspace).receipt
    page.goto(f"/missions/{agent.mission}/forge")
    box(page, first).click()
    page.get_by_label("Copper 1/2").check()
    page.get_by_label("Reason").fill("Half typed.")
    page.get_by_role("link", name="Evidence and verification").click()
    expect(page.get_by_label("Reason")).to_have_value("")
    page.get_by_role("link", name="Goal comprehension").click()
    expect(page.get_by_label("Reason")).to_have_value("Half typed.")
    page.get_by_role("link", name="Timeline").click()
    page.go_back()
    box(page, second).click()
    expect(page.get_by_label("Receipts")).to_have_value(f"{first} {second}")
    box(page, first).click()
    box(page, first).click()
    press(page, "Rate")
    expect(page.locator("#mark .sides .receipt")).to_have_text([second, first])
    expect(page.locator("#mark .sides")).to_contain_text("Copper 1/2")


@pytest.mark.parametrize("over_the_api", [False, True])
def test_a_lessons_target_suggests_the_transfer(rig, named, over_the_api):
    ann, here = named("Ann"), f"/missions/{rig.grant().mission}"
    lesson = {"text": "Inspect first.", "targets": "guessed_arguments"}
    if over_the_api:
        ann.post(f"/admin{here}/lessons", json=lesson).raise_for_status()
    else:
        assert 'value="guessed_arguments"' in ann.get(f"{here}/forge?form=lesson").text
        ann.submit(f"{here}/forge?form=lesson", **lesson)
    agent, _ = attempt(rig)
    agent.invoke("files.list", guessed="x")
    page = ann.get(f"/missions/{agent.mission}/forge?form=transfer")
    assert "Suggested: <b>recurred</b>" in page.text


@pytest.mark.parametrize("scripted", [False, True])
def test_a_trial_shows_on_the_lessons_pages(rig, named, scripted):
    ann, lesson = named("Ann"), lessons.write(rig.journal, rig.grant().mission, "Guess.")
    fact = LessonTrialled(
        **dict.fromkeys(("faults_with", "faults_without", "tokens", "seconds"), 0),
        lesson=lesson.id,
        version=1,
        experiment="a",
        model="ollama:<b>",
        scripted=scripted,
        outcome="hurts",
        pairs=PairedCounts(2, 0, 8, 0),
        by="Ann",
    )
    with rig.journal.writing() as writer:
        writer.append(lesson.mission, Role.MENTOR, fact, {"server": "", "scenarios": "dates"})
    page, listing = ann.get(f"/lessons/{lesson.id}").text, ann.get("/lessons").text
    assert "ollama:&lt;b&gt; passed 2 of 10 plays with the lesson and 10 without: -80.0" in page
    assert ("scripted trial" in listing, "not evidence" in page) == (scripted, scripted)
    withheld = ann.get("/admin/lessons").json()[0]["withheld"]
    assert {withheld, "withheld" in listing, "no agent is offered it" in page} == {not scripted}
