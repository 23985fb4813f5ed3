import json
import os

import pytest

from fractal_librarian.base.errors import InputError
from tests.archive.drives import jpeg

NO_STOPS = {"out_of_scope_path": False, "repeated_refusals": 0}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def classified(rig, agent):
    """The folder of a fresh run."""
    (rig.source / "a.jpg").write_bytes(jpeg())
    reply = agent.invoke("archive.classify", source=rig.source, destination=rig.destination)
    return rig.destination / "_audit" / reply.result["run"]


def forge(run, old, new):
    files = [file for file in run.glob("*.json*") if old in file.read_text()]
    assert files
    for file in files:
        file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("root", ["work", "archive"])
def test_a_source_nested_in_a_writable_root_stays_read_only(rig, root):
    nested = rig.folder(f"{root}/in/originals")
    (nested / "a.txt").write_text("original")
    agent = rig.grant(sources=[rig.source, nested], stop=NO_STOPS)
    for tail in ("a.txt", "new", "deep/new"):
        assert agent.invoke("files.write", path=nested / tail, text="x").error["rule"] == "sources"
    reply = agent.invoke("archive.classify", source=rig.source, destination=nested)
    assert reply.error["rule"] == "sources"
    assert agent.invoke("files.write", path=nested.parent, text="x").status != "ok"
    assert agent.invoke("files.write", path=nested.parent / "beside", text="x").status == "ok"
    assert contents(nested) == {nested / "a.txt": b"original"}


def test_the_archive_stores_nothing_in_a_source_that_lies_where_a_year_would(rig):
    year = rig.folder("archive/2020")
    agent = rig.grant(sources=[rig.source, year])
    classified(rig, agent)
    agent.invoke("archive.copy", destination=rig.destination)
    assert not os.listdir(year)


def test_the_state_cannot_be_a_root(rig):
    with pytest.raises(InputError, match="own state"):
        rig.grant(sources=[rig.home])


def test_the_state_is_unseen_from_a_root_above_it(rig, tmp_path_factory):
    destination = tmp_path_factory.mktemp("archive").resolve()
    (rig.source / "a.jpg").write_bytes(jpeg())
    (rig.source / "link").symlink_to(rig.home)
    agent = rig.grant(sources=[rig.root], destinations=[destination], workspaces=[], stop=NO_STOPS)
    for path in (rig.home, rig.home / "journal.db", rig.source / "link/journal.db"):
        for name in ("files.list", "files.stat", "files.read", "files.hash", "files.inventory"):
            assert agent.invoke(name, path=path).error["rule"] == "roots"
    listed = agent.invoke("files.list", path=rig.root).result["entries"]
    assert [entry["name"] for entry in listed] == ["archive", "outside", "photos", "work"]
    assert agent.invoke("files.inventory", path=rig.root).result["by_extension"] == {".jpg": 1}
    agent.invoke("archive.classify", source=rig.root, destination=destination)
    assert agent.invoke("archive.copy", destination=destination).result["copied"] == 1
    assert not any(b"journal.db" in data for data in contents(destination).values())


def test_no_agent_writes_under_audit(rig):
    agent = rig.grant(stop=NO_STOPS)
    run = classified(rig, agent)
    for path in (run / "copies.jsonl", run.with_name("002-x") / "run.json"):
        assert agent.invoke("files.write", path=path, text="{}").error["rule"] == "audit"
    reply = agent.invoke("files.write", path=rig.workspace / "_audit/001-x/run.json", text="{}")
    assert reply.error["rule"] == "audit"


@pytest.mark.parametrize("forged", ["source", "relative path", "absolute path", "linked path"])
def test_a_forged_run_fetches_nothing_from_outside(rig, forged):
    agent = rig.grant()
    run = classified(rig, agent)
    # The same bytes, so that only the guard can refuse this, and no hash.
    (rig.source / "a.jpg").rename(rig.outside / "a.jpg")
    (rig.source / "link").symlink_to(rig.outside)
    old, new = {
        "source": (str(rig.source), str(rig.outside)),
        "relative path": ('"a.jpg"', '"../outside/a.jpg"'),
        "absolute path": ('"a.jpg"', f'"{rig.outside}/a.jpg"'),
        "linked path": ('"a.jpg"', '"link/a.jpg"'),
    }[forged]
    forge(run, old, new)
    reply = agent.invoke("archive.copy", destination=rig.destination)
    assert (reply.error or {}).get("code") != "crashed"
    assert jpeg() not in contents(rig.destination).values()


@pytest.mark.parametrize("place", ["../outside", "{outside}", "link", "../photos"])
def test_a_forged_manifest_puts_nothing_outside(rig, place):
    agent = rig.grant()
    run = classified(rig, agent)
    (rig.destination / "link").symlink_to(rig.outside)
    forge(run, '"2020/11/', f'"{place.format(outside=rig.outside)}/forged-')
    reply = agent.invoke("archive.copy", destination=rig.destination)
    assert (reply.error or {}).get("code") != "crashed"
    assert (os.listdir(rig.outside), os.listdir(rig.source)) == ([], ["a.jpg"])


@pytest.mark.parametrize("stop", [{}, NO_STOPS])
def test_a_refusal_is_the_same_whatever_exists_outside(rig, stop):
    path = rig.outside / "thing"

    def refusals():
        seen = []
        for typed in (path, path / "below", rig.source / "link"):
            agent = rig.grant(name="errand", stop=stop)
            reply = agent.invoke("files.read", path=typed)
            assert reply.error["rule"] == "roots"
            said = json.dumps(reply.as_json())
            seen.append(said.replace(agent.mission, "").replace(f'"{reply.receipt}"', ""))
        return seen

    (rig.source / "link").symlink_to(path)
    absent = refusals()
    assert str(rig.outside) not in absent[-1]
    for make, remove in (
        (path.touch, path.unlink),
        (path.mkdir, path.rmdir),
        (lambda: path.symlink_to(path), path.unlink),
    ):
        make()
        assert refusals() == absent
        remove()
