import pytest


@pytest.mark.parametrize(
    "audit_file", ["manifest.jsonl.draft", "observations.jsonl", "copies.jsonl"]
)
def test_a_hard_link_among_the_audit_files_never_changes_the_original(rig, audit_file):
    for name in "ab":
        (rig.source / name).write_text(f"the only {name}")
    agent = rig.grant()
    places = {"source": rig.source, "destination": rig.destination}
    agent.invoke("archive.classify", **places, limit=1)
    planted = next(rig.destination.glob("_audit/0*")) / audit_file
    planted.unlink(missing_ok=True)
    planted.hardlink_to(rig.source / "a")
    agent.invoke("archive.classify", **places)
    agent.invoke("archive.copy", destination=rig.destination)
    assert (rig.source / "a").read_text() == "the only a"
    assert (rig.source / "a").stat().st_nlink == 1
