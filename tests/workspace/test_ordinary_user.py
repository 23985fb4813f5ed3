"""Changes and undo where file modes matter. Root ignores them, so it runs these as another user."""

import os
import shutil
import subprocess
import sys

import pytest

from fractal_librarian.sandbox import Mechanism, probe
from tests.workspace.trees import doer, fill, tree

IS_ROOT = os.geteuid() == 0
not_as_root = pytest.mark.skipif(IS_ROOT, reason="root runs this in a user namespace")


@pytest.mark.skipif(not IS_ROOT, reason="the other tests run directly")
def test_root_runs_this_file_as_an_ordinary_user(tmp_path, pytestconfig):
    wrapper = ["unshare", "--map-user=1000", "--map-group=1000"]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], check=False).returncode:
        pytest.skip("no user namespace can be made here")
    command = [*wrapper, sys.executable, "-m", "pytest", __file__, f"--basetemp={tmp_path}/inner"]
    subprocess.run([*command, "-p", "no:cacheprovider"], cwd=pytestconfig.rootpath, check=True)


@not_as_root
@pytest.mark.parametrize(
    ("script", "lost"),
    [
        ("rm d/x; chmod 0 d", ["d/x"]),
        ("rm d/e/y; chmod 311 d/e", ["d/e/y"]),
        ("chmod 644 d/e/y d/x d/e d", []),
        ("echo new > d/x; chmod 0 d/x", ["d/x"]),
        ("mkdir -p n/m; mv d/x n/m; chmod 0 n/m/x n/m n", []),
        ("chmod 755 fixed; rm -r fixed; mkdir n; touch n/f; chmod 555 n", ["fixed/z"]),
    ],
)
def test_no_mode_hides_a_change_or_blocks_its_undo(rig, librarian, script, lost):
    top = rig.workspace
    fill(top, {"d/x": "1", "d/e/y": "2", "fixed/z": "3"})
    (top / "d/e/y").chmod(0o755)
    (top / "fixed").chmod(0o555)
    first = tree(top)
    agent, do = doer(rig)
    do(lambda: subprocess.run(["sh", "-c", script], cwd=top, check=True))
    assert agent.invoke("files.check_kept").result["lost_files"] == [f"{top}/{p}" for p in lost]
    assert librarian("lease", "undo", agent.mission).status == 0
    assert tree(top) == first


@not_as_root
def test_what_the_owner_locked_stays_locked(rig):
    top = rig.workspace
    fill(top, {"d/folder/x": "1", "d/file": "2"})
    for name in ("folder", "file"):
        (top / "d" / name).chmod(0)
    _, do = doer(rig)
    do(lambda: (top / "d").rename(top / "e"))
    assert [(top / "e" / name).stat().st_mode & 0o777 for name in ("folder", "file")] == [0, 0]


@not_as_root
def test_a_locked_folder_does_not_hide_a_new_file_at_a_read_only_name(rig):
    if probe().mechanism is not Mechanism.BUBBLEWRAP:
        pytest.skip("needs bubblewrap")
    script = "mkdir d; touch d/conftest.py; chmod 111 d"
    reply = rig.grant(read_only=["conftest.py"]).invoke("shell.run", argv=["sh", "-c", script])
    assert reply.error["code"] == "read_only"
    assert not (rig.workspace / "d/conftest.py").exists()
