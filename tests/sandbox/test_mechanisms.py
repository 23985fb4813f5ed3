import subprocess
import sys

import pytest

from fractal_librarian.sandbox import Confinement, probe, wrap

SERVER = """
import subprocess
from fractal_librarian.sandbox import Confinement, wrap
subprocess.run(wrap(Confinement(), ["sh", "-c", "setsid sleep 600 & echo up; wait"]))
"""


@pytest.fixture(params=["bubblewrap", "landlock"], autouse=True)
def _mechanism(request, monkeypatch):
    monkeypatch.setenv("LIBRARIAN_CONFINEMENT", request.param)
    if probe().mechanism != request.param:
        pytest.skip(" ".join(probe().passed_over))


def sh(confinement, script, folder, given=""):
    command = wrap(confinement, ["sh", "-c", script])
    return subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True)


def test_a_root_swapped_for_a_link_refuses_the_start(tmp_path):
    root = tmp_path.resolve()
    (root / "outside").mkdir()
    (root / "work").symlink_to(root / "outside")
    ran = sh(Confinement(writable=(str(root / "work"),)), "echo > f", root)
    assert "leads through a link" in ran.stderr
    assert not (root / "outside/f").exists()


def test_the_whole_machine_is_accessible_except_for_protected_folders(tmp_path):
    root = tmp_path.resolve()
    for name in ("kept", "state", "free"):
        (root / name).mkdir()
        (root / name / "f").write_text(name)
    view = Confinement(
        read_only=(f"{root}/kept",), hidden=(f"{root}/state",), network=True, whole_machine=True
    )
    ran = sh(view, "tee kept/f state/f free/f >/dev/null; cat kept/f state/f free/f", root, "new")
    assert (ran.stdout, (root / "state/f").read_text()) == ("keptnew", "state")


def test_a_server_uses_its_caches_in_a_home_that_holds_a_source(tmp_path, monkeypatch):
    home = tmp_path.resolve()
    monkeypatch.setenv("HOME", str(home))
    photos, state = home / "Pictures", home / ".local/share/state"
    for folder in (photos, state):
        folder.mkdir(parents=True)
        (folder / "f").write_text("kept")
    before = (photos / "f").stat().st_ctime_ns
    view = Confinement(read_only=(str(photos),), hidden=(str(state),), whole_machine=True)
    script = """
        mkdir -p .npm/a .cache/a .local/share/uv/a && touch .npm/a/f && chmod +x .npm/a/f && ls
        chmod 0 Pictures/f; touch Pictures/f Pictures/new; cat .local/share/state/f
    """
    assert sh(view, script, home).stdout == "Pictures\n"
    assert [path.stat().st_ctime_ns for path in photos.iterdir()] == [before]


def test_no_cache_is_made_in_a_home_that_is_a_source(tmp_path, monkeypatch):
    home = tmp_path.resolve()
    monkeypatch.setenv("HOME", str(home))
    view = Confinement(read_only=(str(home),), whole_machine=True)
    assert sh(view, "mkdir .npm; echo ran", home).stdout == "ran\n"
    assert list(home.iterdir()) == []


def test_a_killed_server_takes_its_programs_with_it():
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"up\n"
        server.kill()
        assert server.communicate(timeout=30)[0] == b""
