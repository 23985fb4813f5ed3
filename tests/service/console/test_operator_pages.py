import threading

from playwright.sync_api import expect

from fractal_librarian import Call, Effect, capability
from fractal_librarian.broker.capability import Pace
from fractal_librarian.client import Client

SCRIPT = "</pre></textarea>\"'><script>alert(1)</script><img src=x onerror=alert(2)>"


def click(page, name):
    page.get_by_role("button", name=name).click()


def test_an_operator_clears_a_stop_approves_extends_and_revokes(rig, page):
    agent = rig.grant(ask=["files.write"], budget={"calls": 10})
    write = {"path": rig.workspace / "note", "text": "a\u202eb"}
    assert agent.invoke("files.write", **write).status == "waiting"
    assert agent.invoke("files.list", path=rig.outside).status == "stopped"
    page.get_by_role("link", name=agent.mission).first.click()  # It appears without a reload.
    click(page, "Resume the mission")
    expect(page.get_by_role("status")).to_contain_text("Resumed")
    expect(page.locator("pre")).to_contain_text(r'"text": "a\u202eb"')
    click(page, "Approve this call")
    expect(page.get_by_role("status")).to_contain_text("Approved files.write")
    assert agent.invoke("files.write", **write).status == "ok"

    page.get_by_label("More calls").fill("90")
    click(page, "Extend")
    expect(page.get_by_text("of 100")).to_be_visible()

    page.get_by_role("link", name="Revoke").click()
    assert agent.state.ended is None
    click(page, "Revoke permanently")
    expect(page.get_by_role("status")).to_contain_text("has ended")
    assert agent.state.ended == "revoked"


def test_the_form_grants_only_what_was_checked_and_shows_the_token_once(rig, url, page):
    page.get_by_role("link", name="Draft the first lease").click()
    page.get_by_label("Sources").fill(f"{rig.source}-typo")
    click(page, "Draft the lease")
    expect(page.get_by_role("alert")).to_contain_text("is not a folder")
    terms = page.get_by_label("The terms")
    terms.fill(terms.input_value().replace("-typo", ""))
    click(page, "Check again")
    expect(page.get_by_role("button", name="Grant this lease")).to_be_visible()
    terms.fill(terms.input_value().replace('"media.*"', '"*"'))
    click(page, "Grant this lease")
    expect(page.get_by_text("Not granted yet")).to_be_visible()
    expect(page.get_by_text("matches every capability")).to_be_visible()
    click(page, "Grant this lease")
    token = page.locator("#token").inner_text()
    assert Client(token=token, url=url).invoke("files.list", path=str(rig.source)).status == "ok"
    page.reload()
    assert token not in page.content()
    page.goto("/")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_the_overview_follows_a_job_and_the_ending_without_a_reload(rig, page):
    done = threading.Event()

    @capability("test.slow", effect=Effect.READ, pace=Pace.JOB)
    def slow(call: Call) -> int:
        """Wait."""
        call.checkpoint(SCRIPT, 3, 8)
        done.wait(30)
        return 1

    rig.offer(slow)
    agent = rig.grant()
    caller = threading.Thread(target=agent.start, args=["test.slow"])
    page.goto(f"/missions/{agent.mission}")
    caller.start()
    try:
        expect(page.locator("#jobs")).to_contain_text(f"{SCRIPT[:50]}: 3 of 8", timeout=20_000)
        page.locator("#jobs .receipt").focus()  # as after a click with Ctrl
        page.evaluate("document.querySelector('#extend [name=reason]').value = 'Half'")
        page.locator("#extend [name=reason]").dispatch_event("input")
    finally:
        done.set()
        caller.join()
    expect(page.locator("#jobs .badge")).to_have_text("ok", timeout=20_000)
    expect(page.locator("#extend [name=reason]")).to_have_value("Half")
    agent.invoke("mission.complete", summary="Waited.", receipts=[])
    expect(page.locator("#state .badge")).to_have_text("complete (unproved)", timeout=20_000)
    expect(page.locator("#outcome")).to_contain_text("Waited.")
    expect(page.get_by_role("button", name="Reopen")).to_be_visible()


def test_what_agents_write_stays_text_and_fits_a_phone(rig, page):
    agent = rig.grant(name=SCRIPT, goal=SCRIPT, pupil=SCRIPT, ask=["files.write"])
    (rig.source / "a").write_text(SCRIPT)
    replies = [
        agent.send("discover", {"query": SCRIPT}),
        agent.send("inspect", {"name": SCRIPT}),
        agent.send("invoke", SCRIPT.encode()),
        agent.invoke(SCRIPT, **{SCRIPT: SCRIPT}),
        agent.invoke("files.read", path=rig.source / "a"),
        agent.invoke("files.write", path=rig.workspace / "a", text=SCRIPT + "w" * 300),
        agent.invoke("files.list", path=rig.outside / SCRIPT),
        rig.grant().invoke("mission.complete", summary=SCRIPT, receipts=[]),
    ]
    here = f"/missions/{agent.mission}"
    paths = [
        "/",
        "/missions",
        f"{here}/changes",
        here,
        f"{here}/timeline",
        f"{here}/revoke",
        "/missions/test-1/timeline",
    ]
    page.set_viewport_size({"width": 360, "height": 700})
    for path in paths + [f"{here}/receipts/{reply.receipt}" for reply in replies[:-1]]:
        assert page.goto(path).status == 200
        assert "<script>alert(1)" in page.locator("main").inner_text(), path
        assert page.locator("main script, main img").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_the_first_tab_skips_to_the_content(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()


def test_an_operator_declines_a_call_with_a_reason(rig, page):
    agent = rig.grant(ask=["files.list"])
    agent.invoke("files.list", path=rig.source)
    page.reload()
    page.get_by_label("Or tell the agent why not").fill("Wrong folder.")
    click(page, "Decline this call")
    expect(page.get_by_role("status")).to_contain_text("Declined files.list")
    assert "Wrong folder." in agent.invoke("files.list", path=rig.source).error["message"]
