import pytest
from PIL import Image


@pytest.fixture
def agent(rig):
    for n in range(15):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2020:11:{n + 2:02} 07:12:33"
        Image.new("RGB", (8, 6)).save(rig.folder(f"photos/{n % 2}") / f"{n}.jpg", exif=exif)
    return rig.grant(done_when=["archive.verify"])


def prove(agent, rig, source=None):
    agent.invoke("archive.classify", source=source or rig.source, destination=rig.destination)
    agent.invoke("archive.copy", destination=rig.destination)
    return agent.invoke("archive.verify", destination=rig.destination)


def complete(agent, *replies):
    return agent.invoke(
        "mission.complete", summary="Did 99.", receipts=[r.receipt for r in replies]
    )


def test_without_receipts_only_a_proof_that_still_holds_completes(agent, rig):
    assert agent.invoke("mission.complete", summary="Done.").error["code"] == "not_proved"
    prove(agent, rig)
    agent.invoke("files.write", path=rig.workspace / "later.txt", text="x")
    assert agent.invoke("mission.complete", summary="Done.").error["code"] == "not_proved"
    proof = prove(agent, rig)
    assert list(agent.invoke("mission.complete", summary="Done.").result["figures"]) == [
        proof.receipt
    ]


def test_an_unproved_mission_that_changed_nothing_needs_receipts(rig):
    agent = rig.grant()
    agent.invoke("files.edit", path=rig.workspace / "absent.txt", old="a", new="b")
    refused = agent.invoke("mission.complete", summary="Done.")
    assert {r.error["code"] for r in (refused, complete(agent), complete(agent, refused))} == {
        "nothing_changed"
    }
    assert complete(agent, agent.invoke("files.list", path=rig.source)).result["proved"] is False


def test_changes_that_cancel_out_are_no_change(rig):
    agent = rig.grant(destinations=[])
    agent.invoke("files.write", path=rig.workspace / "a.txt", text="x")
    agent.invoke("files.delete", path=rig.workspace / "a.txt")
    assert agent.invoke("mission.complete", summary="Done.").error["code"] == "nothing_changed"
    agent.invoke("files.write", path=rig.workspace / "b.txt", text="x")
    assert agent.invoke("mission.complete", summary="Done.").status == "ok"


@pytest.mark.parametrize("writes", [True, False])
def test_a_summary_is_enough_after_a_change_or_where_none_is_possible(rig, writes):
    agent = rig.grant() if writes else rig.grant(workspaces=[], destinations=[])
    if writes:
        agent.invoke("files.write", path=rig.workspace / "a.txt", text="x")
    assert agent.invoke("mission.complete", summary="Done.").result["state"] == "complete"


def test_the_first_status_lists_only_capabilities_that_the_lease_can_use(rig):
    agent = rig.grant(goal="Copy the notes.", workspaces=[], deny=["files.search"])
    listed = [
        line.partition("(")[0] for line in agent.invoke("mission.status").result["capabilities"]
    ]
    assert {"files.copy", "files.read", "mission.complete", "mission.give_up"} <= set(listed)
    assert not {"files.edit", "files.delete", "files.search"} & set(listed)
    agent.invoke("files.list", path=rig.source)
    assert "capabilities" not in agent.invoke("mission.status").result


def test_next_repeats_the_goal_and_points_out_a_repeated_call(rig):
    agent = rig.grant(goal="Write a note.")
    first, second = (agent.invoke("files.list", path=rig.source).next for _ in range(2))
    assert ("Write a note." in first, "repeat" in first, "repeat" in second) == (True, False, True)
    written = agent.invoke("files.write", path=rig.workspace / "a.txt", text="x")
    assert ("mission.complete" in first, "mission.complete" in written.next) == (False, True)
    assert "repeat" not in agent.invoke("files.list", path=rig.source).next


def test_following_next_alone_completes_the_mission(agent, rig):
    reply = agent.invoke("mission.status")
    while "{" in reply.next:
        assert "do not ask" in reply.next
        reply = agent.follow(reply)
    assert reply.result["state"] == "complete"
    assert len(list((rig.destination / "2020" / "11").iterdir())) == 15
    assert agent.invoke("files.list", path=rig.source).status == "stopped"


def test_metadata_keeps_the_embedded_date_apart_from_the_files_time(agent, rig):
    seen = agent.invoke("media.read_metadata", path=rig.source / "0" / "0.jpg").result
    assert (seen["format"], seen["width"], seen["taken"]) == ("JPEG", 8, "2020-11-02T07:12:33")
    assert list(seen["embedded_dates"].values()) == ["2020:11:02 07:12:33"]
    assert not seen["filesystem_mtime"].startswith("2020")


def test_the_final_figures_come_from_the_receipts(agent, rig):
    proof = prove(agent, rig)
    assert complete(agent, proof).result["figures"][proof.receipt]["result"]["records"] == 15


def test_a_pilot_is_not_completion(agent, rig):
    agent.invoke("archive.classify", source=rig.source, destination=rig.destination, limit=3)
    reply = complete(agent, agent.invoke("archive.verify", destination=rig.destination))
    assert reply.status == "denied"
    assert f"archive.verify that covers all of {rig.source}" in reply.error["message"]


def test_one_subfolder_is_not_completion(agent, rig):
    proof = prove(agent, rig, rig.source / "0")
    assert proof.result["complete"]
    assert complete(agent, proof).status == "denied"


def test_a_change_after_the_proof_outdates_it(agent, rig):
    proof = prove(agent, rig)
    agent.invoke("files.write", path=rig.workspace / "note", text="x")
    assert complete(agent, proof).status == "denied"


def test_a_later_failing_check_outdates_the_proof(agent, rig):
    proof = prove(agent, rig)
    (rig.source / "late.txt").write_text("new")
    assert not agent.invoke("archive.verify", destination=rig.destination).result["complete"]
    assert complete(agent, proof).status == "denied"


def test_another_missions_proof_counts_for_nothing(agent, rig):
    proof = prove(agent, rig)
    assert (
        complete(rig.grant(done_when=["archive.verify"]), proof).error["code"] == "unknown_receipt"
    )


def test_an_altered_copy_stops_the_mission(agent, rig):
    proof = prove(agent, rig)
    copy = next((rig.destination / "2020" / "11").iterdir())
    copy.write_bytes(copy.read_bytes()[::-1])
    assert not agent.invoke("archive.verify", destination=rig.destination).result["ok"]
    assert complete(agent, proof).error["code"] == "corruption"


def test_check_answers_without_running_spending_or_stopping(agent, rig):
    def check(path):
        call = {"name": "files.write", "arguments": {"path": path, "text": "x"}}
        return agent.invoke("mission.check", **call).result["status"]

    places = (rig.workspace, rig.source, rig.outside)
    assert [check(folder / "a") for folder in places] == ["ok", "denied", "stopped"]
    assert (agent.state.calls, agent.state.stops) == (0, ())
    assert not list(rig.workspace.iterdir())
