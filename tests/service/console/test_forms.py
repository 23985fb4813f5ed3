"""Every form acts once, and keeps what was typed."""

import re
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from fractal_librarian.evals.mentoring.questions import FIELDS
from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import load, missions


def press(scope, name):
    with getattr(scope, "page", scope).expect_navigation():
        scope.get_by_role("button", name=name, exact=True).click()


def at_once(visitor, path, **fields):
    data = {"form_key": visitor.form_key(), **fields}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: visitor.post(path, data=data), range(4)))
    assert {reply.status_code for reply in replies} == {303}
    return data


def test_a_form_sent_many_times_at_once_acts_once_and_a_new_form_acts_again(rig, log_in):
    agent, operator = rig.grant(budget={"calls": 10}), log_in("operator")
    extend = f"/missions/{agent.mission}/extend"
    at_once(operator, extend, calls="5")
    operator.submit(extend, calls="5")
    with rig.journal.reading() as reader:
        assert load(reader, agent.mission).lease.budget.calls == 20


def test_a_second_click_on_grant_makes_no_mission_and_still_shows_the_token(rig, log_in):
    operator = log_in("operator")
    text = f'name = "x"\ngoal = "Look."\nsources = ["{rig.source}"]\nallow = ["files.list"]'
    checked = re.search(r'"checked" value="(\w+)', operator.submit("/leases/check", text=text).text)
    data = at_once(operator, "/leases/grant", text=text, checked=checked[1])
    pages = [operator.post("/leases/grant", data=data, follow_redirects=True) for _ in range(2)]
    assert len({re.search(r'id="token">(\S+)<', page.text)[1] for page in pages}) == 1
    with rig.journal.reading() as reader:
        assert len(missions(reader)) == 1


def test_a_refusal_never_leads_to_another_site(rig, log_in):
    agent, operator = rig.grant(), log_in("operator")
    for page in (
        "http://other.example/missions",
        f"{operator.base_url}//other.example",
        "http://[",
    ):
        operator.headers["Referer"] = page
        assert operator.submit(f"/missions/{agent.mission}/extend").status_code == 400


def test_a_refused_form_keeps_its_text_through_a_reload_until_it_is_accepted(rig, page):
    agent = rig.grant(budget={"calls": 10})
    page.goto(f"/missions/{agent.mission}")
    page.get_by_label("More time").fill("a week")
    page.get_by_label("More calls").fill("5")
    press(page, "Extend")
    expect(page.locator("#extend").get_by_role("alert")).to_contain_text("a week")
    assert page.reload().status == 200
    expect(page.get_by_label("More calls")).to_have_value("5")
    page.get_by_label("More time").fill("7d")
    page.get_by_role("button", name="Extend").dblclick()
    expect(page.get_by_text("of 15")).to_be_visible()
    expect(page.get_by_label("More calls")).to_have_value("")


def test_an_answer_survives_another_answer_and_the_end_of_the_login(rig, mentor_page):
    page = mentor_page
    for _ in range(2):
        rig.grant().start("mentor.ask", **dict.fromkeys(FIELDS, "Help."))
    page.goto("/inbox")
    first, answers = page.locator("article").first, page.get_by_label("Your answer")
    answers.nth(1).fill("Half written")
    answers.nth(0).fill("List it.")
    press(first, "Send the answer")
    expect(answers.first).to_have_value("Half written")

    page.context.clear_cookies()
    press(first, "Send the answer")
    expect(page.get_by_role("alert")).to_contain_text("was not sent")
    token = operator_actions.issue_token(rig.journal, Role.MENTOR, None, "mentor")
    page.get_by_label("token").fill(token)
    press(page, "Log in")
    expect(answers.first).to_have_value("Half written")
    press(page, "Log out")
    assert page.evaluate("localStorage.length") == 0


def test_a_rating_survives_another_dimension_and_back(rig, mentor_page):
    agent, page = rig.grant(), mentor_page
    one, two = (agent.invoke("files.list", path=p).receipt for p in (rig.source, rig.workspace))
    forge = f"/missions/{agent.mission}/forge"
    page.goto(forge)
    page.locator("#mark [name=reason]").fill("Careful.")
    page.get_by_label(f"Cite {one}", exact=True).first.check(force=True)
    page.goto(f"{forge}?dimension=evidence")
    page.go_back()
    page.get_by_label(f"Cite {two}", exact=True).first.check(force=True)
    expect(page.locator("#mark input[name=receipts]")).to_have_value(f"{one} {two}")
    expect(page.locator("#mark [name=reason]")).to_have_value("Careful.")
