"""The mentor's pages, in a real browser."""

import pytest
from playwright.sync_api import expect

from fractal_librarian.evals.forge import lessons, ratings
from fractal_librarian.evals.mentoring.questions import FIELDS
from fractal_librarian.evals.rating_scale import Dimension, coordinate_of
from fractal_librarian.service.console.sessions import login_link

ACCOUNT = ("goal", "actions", "observations", "proof", "uncertainty", "interventions", "remaining")


def attempt(rig, **terms):
    agent = rig.grant(**{"pupil": "pupil"} | terms)
    return agent, agent.invoke("files.list", path=rig.source).receipt


def rate_itself(agent, receipt, reason="I was thorough."):
    own = {"dimension": "evidence", "metal": "gold", "quarter": 3, "receipts": [receipt]}
    assert agent.invoke("forge.rate", **own, reason=reason).status == "ok"


def rate(rig, agent, receipt, metal):
    given = coordinate_of(metal, 2)
    ratings.rate(
        rig.journal, agent.mission, Dimension.EVIDENCE, given, reason="Seen.", receipts=[receipt]
    )


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def box(page, receipt):
    return page.get_by_label(f"Cite {receipt}", exact=True).first


def test_an_answer_clears_a_loop_stop_and_its_loose_figures_are_flagged(rig, mentor_page):
    agent, page = rig.grant(), mentor_page
    assert [agent.invoke("files.list", folder="x") for _ in range(3)][-1].status == "stopped"
    asked = agent.start("mentor.ask", **{field: f"My {field}." for field in FIELDS})
    page.goto("/inbox")
    for text in (*(f"My {field}." for field in FIELDS), "Your answer clears this stop."):
        expect(page.locator("article")).to_contain_text(text)
    page.get_by_label("Your answer").fill("Use path. It holds 4,312 files.")
    press(page, "Send the answer")
    expect(page.locator(".advice .notice")).to_contain_text("4,312")
    expect(page.get_by_text("No open questions")).to_be_visible()
    assert "Use path." in agent.invoke("jobs.status", job=asked.result["job"]).result["advice"]
    assert agent.invoke("files.list", path=rig.source).status == "ok"


def test_a_mentor_rates_blind_then_sees_the_delta_and_revises(rig, mentor_page):
    (agent, receipt), page = attempt(rig), mentor_page
    rate_itself(agent, receipt)
    for path in ("/pupils", f"/missions/{agent.mission}/forge?dimension=evidence"):
        page.goto(path)
        expect(page.get_by_text("self: veiled")).to_be_visible()
        assert "I was thorough" not in page.content()
        assert "Gold 3/4" not in page.inner_text("main")
        assert not page.locator(".track .by-self, .plot .by-self").count()
    box(page, receipt).click()
    expect(page.get_by_label("Receipts")).to_have_value(receipt)
    page.get_by_label("Copper 1/2").check()
    page.get_by_label("Provisional").check()
    page.get_by_label("Reason").fill("It only listed.")
    press(page, "Rate")
    for text in ("Copper 1/2 (provisional)", "Gold 3/4", "I was thorough.", "above you"):
        expect(page.locator("#mark")).to_contain_text(text)
    page.get_by_label("Silver 1/4").check()
    page.get_by_label("Reason").fill("A list was enough.")
    box(page, receipt).press("Space")
    press(page, "Revise")
    expect(page.locator(".dimension[aria-current] b")).to_have_text("Silver 1/4")
    expect(page.locator("#mark")).to_contain_text("Was Copper 1/2 (provisional). It only listed.")


def test_without_script_a_receipt_is_cited_and_a_refused_form_keeps_it(rig, url, new_page):
    (agent, receipt), page = attempt(rig), new_page(java_script_enabled=False)
    page.goto(f"{login_link(rig.home, url)}&then=/missions/{agent.mission}/forge")
    box(page, receipt).press("Space")
    page.get_by_label("Tin full").check()
    page.get_by_label("Reason").fill("Kept.")
    page.get_by_label("Receipts").fill("r999")
    press(page, "Rate")
    assert "no receipt 'r999'" in page.get_by_role("alert").inner_text()
    assert page.get_by_label("Receipts").input_value() == f"{receipt} r999"
    page.get_by_label("Receipts").fill(receipt)
    press(page, "Rate")
    assert "Kept." in page.inner_text("#mark .sides")
    assert "Tin full" in page.inner_text("#mark .sides")


def test_a_trend_shows_at_the_third_comparable_attempt(rig, mentor_page):
    row = mentor_page.get_by_role("row", name=Dimension.EVIDENCE.label)
    for metal, trend in (("tin", "1 of 3"), ("copper", "2 of 3"), ("gold", "Rising")):
        rate(rig, *attempt(rig), metal)
        mentor_page.goto("/pupils")
        expect(row).to_contain_text(trend)
    expect(row.locator(".verdict b")).to_have_text(["Gold 1/2", "Copper 1/2", "Tin 1/2"])


def test_an_agents_script_stays_text_in_every_field(rig, mentor_page):
    def script(field):
        return f"</textarea>\"'><script>alert('{field}')</script>"

    agent, receipt = attempt(rig, pupil=script("pupil"))
    agent.invoke("<script>alert('name')</script>")
    agent.invoke("files.list", **{"<script>alert('argument')</script>": "x"})
    agent.start("mentor.ask", **{field: script(field) for field in FIELDS})
    agent.invoke("forge.account", **{field: script(field) for field in ACCOUNT})
    rate_itself(agent, receipt, script("reason"))
    rate(rig, agent, receipt, "tin")
    agent.invoke("mission.complete", summary=script("summary"), receipts=[receipt])
    shown = {
        "/inbox": (*FIELDS, "name", "argument"),
        f"/missions/{agent.mission}/forge?dimension=evidence": (*ACCOUNT, "reason", "summary"),
        "/pupils": ("pupil",),
    }
    for path, fields in shown.items():
        mentor_page.goto(path)
        text = mentor_page.text_content("main")
        assert [field for field in fields if f"<script>alert('{field}')</script>" not in text] == []
        assert not mentor_page.locator("body script").count()


def test_every_other_form_records_its_mark(rig, log_in):
    first, _ = attempt(rig)
    lesson = lessons.write(rig.journal, first.mission, "Look first.").id
    (agent, receipt), mentor = attempt(rig), log_in("mentor")
    forge = f"/missions/{agent.mission}/forge"
    sent = {
        "star": {"behaviour": "Looked before acting."},
        "phoenix": {"failure": "Guessed a name.", "improvement": "A new check."},
        "lesson": {"text": "Count twice."},
        "transfer": {"finding": f"{lesson} with-lesson", "reason": "It looked."},
        "correction": {"text": "Try the pilot."},
        "fault": {"kind": "timeout", "note": "The model hung."},
    }
    for form, fields in sent.items():
        assert mentor.submit(f"{forge}?form={form}").status_code == 400
        assert mentor.submit(f"{forge}?form={form}", **fields, receipts=receipt).status_code == 303
        mentor.get(forge)
        assert list(fields.values())[-1] in mentor.get(forge).text
    assert "applied with the lesson" in mentor.get(f"/lessons/{lesson}").text
    mentor.submit(f"/lessons/{lesson}/retire")
    assert ">retired<" in mentor.get("/lessons").text


def test_a_refused_answer_keeps_what_was_typed(rig, log_in):
    rig.grant().start("mentor.ask", **dict.fromkeys(FIELDS, "Help."))
    mentor, text = log_in("mentor"), "word " * 1000 + "end"
    question = mentor.get("/inbox").text.split('action="/inbox/')[1].split('"')[0]
    refused = mentor.submit_from("/inbox", f"/inbox/{question}", text=text)
    assert refused.url.path == "/inbox"
    assert 'role="alert"' in refused.text
    assert f">{text}</textarea>" in refused.text


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/pupils", 200, "No pupils yet"),
        ("/lessons", 200, "No lessons yet"),
        ("/lessons/L9", 404, "There is no lesson"),
        ("/missions/none/forge", 404, "none"),
    ],
)
def test_a_page_with_nothing_to_show_says_so(log_in, path, code, words):
    page = log_in("mentor").get(path)
    assert page.status_code == code
    assert words in page.text
