"""Undo after random changes, and after a kill at each of its steps."""

import os
import random
import shutil
import signal
import sys
from contextlib import suppress

import pytest

from fractal_librarian.lease.mission_state import load
from fractal_librarian.service import wiring
from fractal_librarian.workspace.undo import undo
from tests.workspace.trees import doer, fill, tree

NAMES = ["a", "b", "c", "a b", os.fsdecode(b"caf\xe9")]
START = {"a/a": "1", "a/b/c": "2", "a/c": None, "b": "1", "c/a": b"\0" * 300_000, "c/b": ""}


def run_undo(journal, agent, **options):
    with journal.reading() as reader:
        mission = load(reader, agent.mission)
    return undo(wiring.open_snapshots(journal), journal, mission, **options)


def change_something(rng, top):
    def any_path():
        return top.joinpath(*rng.choices(NAMES, k=rng.choice((1, 1, 2, 2, 3))))

    old, new = top / rng.choice(sorted(tree(top).keys() - {"."}) or ["a"]), any_path()
    new = new if not any(map(os.path.islink, (new, *new.parents))) else top / "d"
    real = not old.is_symlink()
    with suppress(OSError):
        match rng.randrange(9):
            case 0 if not new.is_symlink():
                new.parent.mkdir(parents=True, exist_ok=True)
                new.write_bytes(rng.randbytes(rng.choice((0, 1, 50, 300_000))))
            case 1 if real:  # The same size and time, so only the content tells.
                status = old.stat()
                old.write_bytes(rng.randbytes(status.st_size))
                os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))
            case 2:
                shutil.rmtree(old) if old.is_dir() and real else old.unlink()
            case 3 | 4:
                old.rename(new)
            case 5:
                new.mkdir(parents=True)
            case 6:
                new.symlink_to(rng.choice(NAMES))
            case 7 if real:
                old.chmod(rng.choice((0o700, 0o755, 0o555)))
            case 8:
                old.rename(aside := top / "aside")
                old.mkdir() if aside.is_file() else old.write_text("was a folder")


@pytest.mark.parametrize("seed", range(12))
def test_undo_gives_each_earlier_tree_and_can_be_undone(rig, seed):
    rng, top = random.Random(seed), rig.workspace
    (top / "link").symlink_to("a")
    fill(top, START)
    agent, do = doer(rig)
    first, trees = tree(top), {}
    for _ in range(4):
        receipt = do(lambda: [change_something(rng, top) for _ in range(5)])
        trees[receipt] = tree(top)
    last = tree(top)

    report = run_undo(rig.journal, agent)
    assert (report.spared, report.failed) == ([], [])
    assert tree(top) == first
    assert run_undo(rig.journal, agent).receipt is None
    run_undo(rig.journal, agent, to=report.redo_to)
    assert tree(top) == last
    receipt = rng.choice(sorted(trees))
    run_undo(rig.journal, agent, to=receipt)
    assert tree(top) == trees[receipt]


@pytest.mark.parametrize("seed", range(12))
def test_undo_spares_what_the_owner_changed_later(rig, seed):
    rng, top = random.Random(seed), rig.workspace
    fill(top, START)
    agent, do = doer(rig)
    first = tree(top, folder_times=False)
    for _ in range(3):
        do(lambda: [change_something(rng, top) for _ in range(5)])
    left = tree(top, folder_times=False)
    for _ in range(4):
        change_something(rng, top)
    owners = tree(top, folder_times=False)

    report = run_undo(rig.journal, agent)

    now = tree(top, folder_times=False)
    spared = {os.path.relpath(each.path, top) for each in report.spared}
    assert not report.failed
    for path in {*first, *left, *owners, *now}:
        if owners.get(path) != left.get(path):
            holds_restored = path not in owners and any(p.startswith(f"{path}/") for p in now)
            assert now.get(path) == owners.get(path) or holds_restored, path
        elif path in spared:
            assert now.get(path) == left.get(path), path
        else:
            assert now.get(path) == first.get(path), path


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_before_any_write_loses_nothing_and_a_rerun_finishes(rig):
    writes = {
        "os.rename",
        "os.remove",
        "os.rmdir",
        "os.mkdir",
        "os.chmod",
        "os.utime",
        "os.symlink",
    }

    def killed_undo(agent, allowed):
        left = iter(range(allowed))

        def count(event, _):
            if event in writes and next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        if not (child := os.fork()):
            try:
                journal = wiring.open_journal(rig.home)
                sys.addaudithook(count)
                run_undo(journal, agent)
            finally:
                os._exit(0)
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])

    def mess(top):
        shutil.rmtree(top / "old")
        (top / "old").write_text("was a folder")
        (top / "new").mkdir()
        (top / "moved").rename(top / "new/moved")
        (top / "edited").write_text("after")
        (top / "link").unlink()

    for allowed in range(100):
        top = rig.folder(f"work{allowed}")
        (top / "link").symlink_to("edited")
        fill(top, {"old/file": "1", "moved": "2", "edited": "before"})
        first = tree(top)
        agent, do = doer(rig, workspaces=[top])
        receipt = do(lambda top=top: mess(top))
        last = tree(top)
        if not killed_undo(agent, allowed):
            break
        assert not run_undo(rig.journal, agent).failed
        assert tree(top) == first, allowed
        run_undo(rig.journal, agent, to=receipt)
        assert tree(top) == last, allowed
    assert 15 < allowed < 99
    assert tree(top) == first
