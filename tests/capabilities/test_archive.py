"""A mission's proof names its source and destination, and a later check revokes it."""

import shutil
import threading

import pytest

from fractal_librarian.archive.check import verifier
from tests.archive.drives import Job, fill, jpeg


@pytest.fixture
def agent(rig):
    fill(rig.source, {"a.jpg": jpeg(), "twin.jpg": jpeg(), "old/b.jpg": jpeg(salt=1)})
    return rig.grant(done_when=["archive.verify"])


def prove(agent, source, destination):
    agent.invoke("archive.classify", source=source, destination=destination)
    agent.invoke("archive.copy", destination=destination)
    return agent.invoke("archive.verify", destination=destination)


def complete(agent, *proofs):
    return agent.invoke("mission.complete", summary="Done.", receipts=[p.receipt for p in proofs])


def follow_to_the_end(agent, reply):
    for _ in range(12):
        reply = agent.follow(reply)
        if reply.result.get("state") == "complete":
            return reply
    pytest.fail(reply.next)


def test_the_final_record_has_the_source_the_destination_and_verifys_totals(rig, agent):
    Job(rig.source, rig.destination).classify(exclude=["old"])
    proof = prove(agent, rig.source, rig.destination)
    figures = complete(agent, proof).result["figures"][proof.receipt]
    assert (list(figures["sources"]), figures["destination"]) == (
        [str(rig.source)],
        str(rig.destination),
    )
    assert figures["totals"] == proof.result["totals"]
    assert [figures["totals"][key] for key in ("stored", "duplicates", "excluded")] == [2, 1, 1]


def test_the_final_record_says_first_that_most_files_are_not_photos(rig, agent):
    fill(rig.source, {f"{n}.txt": b"%d" % n for n in range(5)})
    proof = prove(agent, rig.source, rig.destination)
    first = next(iter(complete(agent, proof).result["figures"][proof.receipt].values()))
    assert first.startswith("Most files are not photos or videos: 5 of 8.")


def test_an_archive_in_a_workspace_proves_nothing_and_the_advice_leads_to_the_destination(
    rig, agent
):
    proof = prove(agent, rig.source, rig.workspace)
    assert f"with the copies in {rig.destination}" in complete(agent, proof).error["message"]
    follow_to_the_end(agent, proof)
    assert (rig.destination / "2020/11/a.jpg").exists()


@pytest.mark.parametrize("wiped", ["2020", "_audit"])
@pytest.mark.parametrize("name", ["archive.verify", "archive.check"])
def test_a_later_check_that_does_not_pass_revokes_the_proof(rig, agent, name, wiped):
    proof = prove(agent, rig.source, rig.destination)
    for folder in {"2020", wiped}:
        shutil.rmtree(rig.destination / folder)
    source = {"source": rig.source} if name == "archive.check" else {}
    agent.invoke(name, destination=rig.destination, **source)
    assert complete(agent, proof).status == "denied"


@pytest.mark.parametrize("spelling", ["{}", "{}/."])
def test_no_proof_counts_while_a_new_check_runs(rig, agent, monkeypatch, spelling):
    proof = prove(agent, rig.source, rig.destination)
    began, go, verify = threading.Event(), threading.Event(), verifier.verify
    monkeypatch.setattr(verifier, "verify", lambda *a: began.set() or (go.wait(30) and verify(*a)))
    destination = spelling.format(rig.destination)
    again = threading.Thread(target=lambda: agent.invoke("archive.verify", destination=destination))
    again.start()
    began.wait(30)
    status = complete(agent, proof).status
    go.set()
    again.join()
    assert (status, complete(agent, proof).status) == ("denied", "denied")


def test_a_retired_source_is_not_proved(rig, agent):
    job = Job(rig.source, rig.destination)
    job.classify()
    job.retire()
    proof = agent.invoke("archive.verify", destination=rig.destination)
    assert complete(agent, proof).status == "denied"
    follow_to_the_end(agent, proof)


def test_checks_of_each_source_add_up_to_completion(rig, agent):
    second = fill(rig.folder("second"), {"c.jpg": jpeg(salt=2)})
    agent = rig.grant(sources=[rig.source, second], done_when=["archive.check"])
    first = agent.invoke("archive.check", source=rig.source, destination=rig.destination)
    assert (first.result["safe"], first.result["counts"]["missing"]) == (False, 3)
    done = follow_to_the_end(agent, first)
    assert len(done.result["figures"]) == 2
