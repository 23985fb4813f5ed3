"""Which folders a mission's proofs must cover."""

import pytest

from fractal_librarian import Done, Effect, Proof, ReadPath, capability


@capability("test.check", effect=Effect.CHECK)
def check(folder: ReadPath) -> Done[dict[str, int]]:
    """Pass."""
    return Done({}, proof=Proof(passed=True, covers=(str(folder),)))


@capability("test.change", effect=Effect.MUTATE)
def change() -> dict[str, int]:
    """Change something, without naming a path."""
    return {}


@pytest.fixture
def grant(rig):
    rig.offer(check, change)
    workspaces = [rig.workspace, rig.folder("other")]
    return lambda **terms: rig.grant(done_when=["test.check"], workspaces=workspaces, **terms)


def complete(agent, *folders):
    receipts = [agent.invoke("test.check", folder=folder).receipt for folder in folders]
    return agent.invoke("mission.complete", summary="Done.", receipts=receipts)


def test_a_changed_workspace_must_be_covered_whole_and_an_unchanged_one_need_not(rig, grant):
    agent = grant()
    agent.invoke("files.write", path=rig.workspace / "note", text="x")
    refused = complete(agent, rig.source, rig.folder("work/empty"))
    assert f"covers all of {rig.workspace}," in refused.error["message"]
    assert complete(agent, rig.source, rig.workspace).status == "ok"


def test_a_change_that_names_no_path_counts_for_every_workspace(rig, grant):
    agent = grant()
    agent.invoke("test.change")
    assert complete(agent, rig.source, rig.workspace).status == "denied"
    assert complete(agent, rig.source, rig.workspace, rig.folder("other")).status == "ok"


def test_with_no_source_and_no_change_every_workspace_must_be_covered(rig, grant):
    agent = grant(sources=[])
    assert complete(agent, rig.folder("work/empty")).status == "denied"
    assert complete(agent, rig.workspace, rig.folder("other")).status == "ok"


def test_a_proof_of_copies_need_not_cover_the_notes_in_a_workspace(rig):
    (rig.source / "a.txt").write_text("a")
    agent = rig.grant(done_when=["archive.verify"])
    agent.invoke("files.write", path=rig.workspace / "note", text="x")
    agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    agent.invoke("archive.copy", destination=rig.destination)
    assert agent.follow(agent.invoke("archive.verify", destination=rig.destination)).status == "ok"
    assert agent.state.ended == "complete"
