"""What the operator's pages say, read over plain HTTP."""

import html
import re
import shutil

from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import MAX_WAITING
from tests.archive.drives import fill, jpeg
from tests.rig import eventually
from tests.upstreams.stage import Stage, tool


def words(reply):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text)).split())


def archived(rig, photos):
    fill(rig.source, {f"{n}.jpg": jpeg(salt=n) for n in range(photos)} | {"twin.jpg": jpeg(salt=1)})
    agent = rig.grant(workspaces=[], done_when=["archive.verify"])
    agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    early = agent.invoke("archive.verify", destination=rig.destination)
    agent.invoke("archive.copy", destination=rig.destination)
    return agent, early, agent.invoke("archive.verify", destination=rig.destination)


def test_a_check_that_finds_missing_copies_is_shown_as_failed(rig, log_in):
    (agent, early, _), operator = archived(rig, 23), log_in("operator")
    shutil.rmtree(rig.destination / "2020")
    failed = agent.invoke("archive.verify", destination=rig.destination)
    assert failed.status == "ok"
    here = f"/missions/{agent.mission}"
    for path in (here, f"{here}/timeline?search={failed.receipt}"):
        page = operator.get(path)
        assert "23 copies are missing" in words(page)
        assert 'badge bad">failed' in page.text
    assert re.findall(
        r"archive.verify (failed|passed|incomplete|ok)", words(operator.get(here))
    ) == ["failed", "passed", "incomplete"]
    assert "incomplete" in words(operator.get(f"{here}/receipts/{early.receipt}"))


def test_a_finished_mission_says_what_was_saved_and_can_be_reopened(rig, log_in):
    (agent, _, proof), operator = archived(rig, 3), log_in("operator")
    agent.invoke("mission.complete", summary="Saved 9,999 files.", receipts=[proof.receipt])
    here = f"/missions/{agent.mission}"
    page = operator.get(here)
    for text in (
        "Complete, and proved",
        "4 of 4 files",
        "stored once: 1",
        "No cited receipt supports: 9,999",
    ):
        assert text in words(page)
    link = html.unescape(re.search(r'href="([^"]*/report\?[^"]*)', page.text)[1])
    assert "data:image" in operator.get(link).text
    assert log_in("mentor").get(link).status_code == 403
    assert operator.get(f"{here}/report", params={"archive": str(rig.outside)}).status_code == 404
    reopened = words(operator.submit_from(here, f"{here}/reopen", reason="One more card."))
    assert "passed, but no longer counts" in reopened
    assert agent.state.ended is None


def test_the_front_page_finds_what_waits_in_an_old_mission_and_counts_it(rig, log_in):
    old, stray, operator = rig.grant(ask=["files.stat"]), rig.grant(), log_in("operator")
    assert "Nothing needs you" in words(operator.get("/"))
    for _ in range(30):
        rig.grant()
    waiting = old.invoke("files.stat", path=rig.source)
    stray.invoke("files.list", path=rig.outside)
    page = words(operator.get("/"))
    for text in ("Needs you 2", "files.stat waits", f"{rig.outside} is outside"):
        assert text in page
    after = operator.submit_from("/", f"/missions/{old.mission}/approve/{waiting.receipt}")
    assert (after.url.path, "Needs you 1" in words(after)) == ("/", True)
    operator.headers["Authorization"] = f"Bearer {operator.token}"
    assert [m["mission"] for m in operator.get("/admin/attention").json()["missions"]] == [
        stray.mission
    ]
    operator_actions.revoke(rig.journal, stray.mission)
    assert "Nothing needs you" in words(operator.get("/"))


def test_no_waiting_call_is_dropped_and_one_too_many_is_refused(rig, log_in):
    agent = rig.grant(ask=["files.stat"])
    replies = [agent.invoke("files.stat", path=rig.source / str(n)) for n in range(MAX_WAITING + 1)]
    assert [reply.status for reply in replies] == ["waiting"] * MAX_WAITING + ["denied"]
    assert agent.invoke("files.stat", path=rig.source / "0").status == "waiting"
    page = log_in("operator").get(f"/missions/{agent.mission}").text
    assert re.findall(r"/approve/(r\d+)", page) == [reply.receipt for reply in replies[:-1]]


def test_missions_are_filtered_by_state_series_and_date(rig, log_in):
    rig.grant(name="a"), rig.grant(name="b"), rig.grant(name="c", series="a")
    operator_actions.revoke(rig.journal, "a-1")
    mentor = log_in("mentor")
    for query, expected in {
        "state=revoked": "a",
        "series=a": "ca",
        "series=a&state=active&since=1h&before=": "c",
        "before=1h": "",
        "since=2999-01-01": "",
    }.items():
        assert (
            "".join(re.findall(r"<strong>(\w)-1", mentor.get(f"/missions?{query}").text))
            == expected
        )
    assert [mentor.get(f"/missions?{bad}=x").status_code for bad in ("state", "since")] == [
        400,
        400,
    ]


def test_the_timeline_is_searched_and_tells_what_people_did(rig, log_in):
    agent, operator = rig.grant(ask=["files.list"], budget={"calls": 200}), log_in("operator")
    here = f"/missions/{agent.mission}"
    wanted = agent.invoke("files.stat", path=rig.source / 'Été "100%"')
    for n in range(60):
        agent.invoke("files.stat", path=rig.source / str(n))
    for text in ('Été "100%', wanted.receipt, f"r{int(wanted.receipt[1:]) - 1}"):
        page = operator.get(f"{here}/timeline", params={"search": text}).text
        assert re.findall(r'class="receipt"[^>]*>(r\d+)', page) == [wanted.receipt]
    operator_actions.approve(
        rig.journal, agent.mission, agent.invoke("files.list", path=rig.source).receipt
    )
    operator.submit(f"{here}/extend", calls="50", time="2h")
    page = words(operator.get(f"{here}/timeline?show=people"))
    assert re.search(r"once: files.list .*photos", page)
    assert re.search(r"2 ?h\w* more, until .* budget.calls from 200 to 250", page)


def test_only_more_of_the_same_budget_clears_its_stop(rig, log_in):
    agent, operator = rig.grant(budget={"calls": 9, "bytes_written": 5}), log_in("operator")
    assert agent.invoke("files.write", path=rig.workspace / "a", text="x" * 50).status == "stopped"
    here = f"/missions/{agent.mission}"
    assert "still stopped" in words(operator.submit_from(here, f"{here}/extend", calls="5"))
    assert agent.state.stops
    operator.submit(f"{here}/extend", size="1 KB")
    assert not agent.state.stops


def test_changes_are_listed_with_their_calls_and_undone_only_as_previewed(rig, log_in):
    note, extra = rig.workspace / "note", rig.workspace / "extra"
    note.write_text("old\n")
    agent, operator = rig.grant(), log_in("operator")
    agent.invoke("files.edit", path=note, old="old", new="<b>new")
    here = f"/missions/{agent.mission}"
    assert re.search(
        r"changed note .* files.edit .* -old \+<b>new", words(operator.get(f"{here}/changes"))
    )
    assert log_in("mentor").get(f"{here}/changes").status_code == 403

    def previewed():
        return re.search(r'"previewed" value="(\w+)', operator.get(f"{here}/undo").text)[1]

    seen = previewed()
    agent.invoke("files.write", path=extra, text="later")
    assert "Nothing was undone" in words(
        operator.submit_from(f"{here}/undo", f"{here}/undo", previewed=seen)
    )
    assert extra.exists()
    done = operator.submit_from(f"{here}/undo", f"{here}/undo", previewed=previewed())
    assert "Undid 2 changes" in words(done)
    assert (note.read_text(), extra.exists()) == ("old\n", False)


def test_a_command_is_shown_as_it_would_be_typed(rig, log_in):
    agent = rig.grant(ask=["shell.run"])
    agent.invoke("shell.run", argv=["rm", "my file"])
    assert "shell.run rm 'my file'" in words(
        log_in("mentor").get(f"/missions/{agent.mission}/timeline")
    )


def test_a_servers_question_is_answered_on_the_front_page(rig, log_in):
    stage, operator = Stage(rig), log_in("operator")
    stage.lists(tool("confirm"))
    rig.broker.runner.wait_seconds = 0.05
    with stage.serving():
        agent = stage.agent()
        job = agent.start("s.confirm").result["job"]
        form = eventually(
            lambda: re.search(
                r'(?s)action="(/server-questions/r\d+)".*name="(value.count)"',
                operator.get("/").text,
            )
        )
        assert log_in("mentor").submit(form[1], **{form[2]: "3"}).status_code == 403
        assert "does not fit" in words(operator.submit_from("/", form[1], **{form[2]: "x"}))
        operator.submit(form[1], **{form[2]: "3"})
        assert agent.invoke("jobs.status", job=job).result["content"] == {"count": 3}
