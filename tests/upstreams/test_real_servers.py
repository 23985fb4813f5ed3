"""Against the reference servers, which `make servers` installs."""

import subprocess
from pathlib import Path

import pytest

from fractal_librarian.sandbox import Mechanism, probe
from tests.rig import eventually
from tests.upstreams.stage import Stage

SERVERS = Path(__file__).parents[2] / ".servers"


def installed(program, *args):
    if not (SERVERS / program).exists():
        pytest.skip("needs `make servers`")
    return {"command": str(SERVERS / program), "args": list(map(str, args))}


def serving(rig, **servers):
    stage = Stage(rig)
    stage.configure(**servers)
    return stage.serving()


def listed(rig, name):
    return eventually(lambda: rig.broker.catalogue.get(name), 60)


def test_the_time_server_converts_and_its_own_error_is_shown(rig):
    with serving(rig, time=installed("bin/mcp-server-time")):
        listed(rig, "time.convert_time")
        agent = rig.grant(bind={"time.*": {"*": "text"}})
        zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
        assert "21:00" in str(agent.invoke("time.convert_time", time="12:00", **zones).result)
        assert "Mars" in agent.invoke("time.get_current_time", timezone="Mars").error["message"]


def test_the_git_server_reads_a_source_repository(rig):
    entry = installed("bin/mcp-server-git")
    subprocess.run(["git", "init", "-q", rig.source], check=True)
    (rig.source / "a.jpg").touch()
    with serving(rig, git=entry):
        listed(rig, "git.git_status")
        agent = rig.grant(bind={"git.*": {"repo_path": "read"}})
        assert "a.jpg" in str(agent.invoke("git.git_status", repo_path=rig.source).result)


def test_a_write_into_a_source_is_refused_by_the_lease_and_else_by_the_kernel(rig):
    photo, note = rig.source / "a.jpg", rig.workspace / "note"
    photo.write_text("irreplaceable")
    with serving(rig, fs=installed("node_modules/.bin/mcp-server-filesystem", rig.root)):
        listed(rig, "fs.write_file")
        bound = rig.grant(bind={"fs.write_file": {"path": "write", "content": "text"}})
        assert bound.invoke("fs.write_file", path=note, content="hi").status == "ok"
        assert bound.invoke("fs.write_file", path=photo, content="").status in ("denied", "stopped")
        assert (note.read_text(), photo.read_text()) == ("hi", "irreplaceable")
        if probe().mechanism is Mechanism.NONE:
            pytest.skip("nothing confines a program here")
        misbound = rig.grant(bind={"fs.*": {"*": "text"}})
        refusal = misbound.invoke("fs.write_file", path=photo, content="").error["message"]
        assert "EROFS" in refusal or "EACCES" in refusal
        assert misbound.invoke("fs.read_text_file", path=rig.journal.path).status == "failed"
        assert "irreplaceable" in str(misbound.invoke("fs.read_text_file", path=photo).result)
    assert photo.read_text() == "irreplaceable"
