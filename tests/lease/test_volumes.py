import errno
import os
import threading

import pytest

from fractal_librarian import Call, Effect, Pace, ReadPath, capability
from fractal_librarian.base.errors import InputError
from fractal_librarian.journal import verify
from fractal_librarian.lease import operator_actions, volumes
from fractal_librarian.lease.volumes import RootIdentity
from tests.rig import eventually


def unplug(folder):
    """Leave an empty folder in its place, like a mount point. Return a function that undoes it."""
    away = folder.rename(folder.with_name("away"))
    folder.mkdir()
    return lambda: away.replace(folder)


def test_an_unplugged_destination_takes_no_file_and_its_return_clears_the_stop(rig):
    agent = rig.grant()
    plug_in = unplug(rig.destination)
    stopped = agent.invoke("files.write", path=rig.destination / "a", text="x")
    assert (stopped.status, stopped.error["code"]) == ("stopped", "missing_hardware")
    assert not list(rig.destination.iterdir())
    plug_in()
    assert agent.invoke("mission.status").result["state"] == "active"
    assert agent.invoke("files.write", path=rig.destination / "a", text="x").status == "ok"
    assert verify(rig.journal).ok


@pytest.mark.parametrize("place", [0, 299])
def test_the_next_call_notices_any_one_of_many_roots(rig, place):
    roots = [rig.workspace / str(number) for number in range(300)]
    agent = rig.grant(workspaces=[str(root) for root in roots])
    assert agent.invoke("files.list", path=roots[100]).status == "ok"
    unplug(roots[place])
    assert agent.invoke("files.list", path=roots[100]).error["code"] == "missing_hardware"


def test_a_folder_that_passes_for_one_mission_does_not_pass_for_an_earlier_one(rig):
    earlier = rig.grant()
    unplug(rig.destination)
    assert rig.grant().invoke("files.list", path=rig.source).status == "ok"
    assert earlier.invoke("files.list", path=rig.source).error["code"] == "missing_hardware"


def test_a_source_that_has_become_empty_is_missing(rig):
    (rig.source / "a.jpg").write_text("x")
    agent = rig.grant()
    (rig.source / "a.jpg").unlink()
    assert agent.invoke("files.list", path=rig.source).error["code"] == "missing_hardware"


def test_the_volumes_return_clears_no_other_stop(rig):
    agent = rig.grant()
    agent.invoke("files.stat", path=rig.outside)
    unplug(rig.source)()
    assert agent.invoke("files.list", path=rig.source).error["code"] == "out_of_scope_path"


def test_the_stop_can_be_switched_off(rig):
    agent = rig.grant(stop={"missing_hardware": False})
    unplug(rig.source)
    assert agent.invoke("files.list", path=rig.source).status == "ok"


def test_the_operator_may_accept_another_folder_but_not_a_bare_mount_point(rig):
    (rig.source / "a.jpg").write_text("x")
    agent = rig.grant()
    unplug(rig.source)
    agent.invoke("files.list", path=rig.source)
    with pytest.raises(InputError, match="like an unplugged drive"):
        operator_actions.resume(rig.journal, agent.mission)
    (rig.source / "restored.jpg").write_text("x")
    operator_actions.resume(rig.journal, agent.mission)
    assert agent.invoke("files.list", path=rig.source).result["count"] == 1


def test_no_mark_is_a_device_number_so_a_reboot_changes_none(rig, monkeypatch):
    agent = rig.grant()

    def renumbered(real):
        def stat(*given, **options):
            status = real(*given, **options)
            fields = (*status[:2], status.st_dev + 16, *status[3:])
            return os.stat_result(fields, {"st_ctime_ns": status.st_ctime_ns})

        return stat

    monkeypatch.setattr(os, "lstat", renumbered(os.lstat))
    monkeypatch.setattr(os, "fstat", renumbered(os.fstat))
    assert agent.invoke("files.list", path=rig.source).status == "ok"


def test_on_exfat_the_inode_is_no_mark_and_the_capacity_is(rig, monkeypatch):
    monkeypatch.setattr(volumes, "mounted_at", lambda _: ("exfat", "none"))
    agent = rig.grant()
    unplug(rig.source)
    assert agent.invoke("files.list", path=rig.source).status == "ok"
    stick = RootIdentity(marks={"filesystem": "exfat", "capacity": "1000"})
    assert stick.fits(RootIdentity(marks={**stick.marks, "uuid": "learnt later"}))
    assert not stick.fits(RootIdentity(marks={**stick.marks, "capacity": "2000"}))


def test_a_job_pauses_when_its_drive_is_pulled_and_goes_on_when_it_is_back(rig):
    begun, pulled = threading.Event(), threading.Event()

    @capability("test.scan", effect=Effect.READ, pace=Pace.RESUMABLE)
    def scan(call: Call) -> bool:
        """Scan."""
        if not call.resumed:
            begun.set()
            pulled.wait()
            raise OSError(errno.EIO, "Input/output error")
        return True

    rig.offer(scan)
    agent = rig.grant()
    rig.broker.runner.wait_seconds = 0.01
    job = agent.start("test.scan").result["job"]
    begun.wait()
    plug_in = unplug(rig.source)
    pulled.set()
    assert eventually(lambda: agent.state.stops)[0].kind == "missing_hardware"
    rig.broker.runner.watch()
    plug_in()
    eventually(lambda: not agent.state.stops)
    assert agent.invoke("jobs.status", job=job).result == {"value": True}


def test_refused_permission_at_a_root_stops_for_authentication(rig, monkeypatch):
    agent = rig.grant()
    rig.source.chmod(0)
    if os.geteuid() == 0:  # root ignores file modes
        monkeypatch.setattr(os, "access", lambda path, _: path != str(rig.source))
    assert agent.invoke("files.list", path=rig.source).error["code"] == "authentication"
    rig.source.chmod(0o700)


def test_one_bad_file_is_no_stop_but_three_are_a_failing_disk(rig):
    @capability("test.read", effect=Effect.READ)
    def read(path: ReadPath) -> str:
        """Read."""
        raise OSError(errno.EIO, "Input/output error")

    rig.offer(read)
    agent = rig.grant()
    seen = [agent.invoke("test.read", path=rig.source / name) for name in "aaaabc"]
    assert [reply.status for reply in seen] == ["failed"] * 5 + ["stopped"]
    assert seen[-1].error["code"] == "corruption"


def test_a_source_that_is_amended_into_a_workspace_is_not_missing(rig):
    (rig.source / "a.jpg").write_text("x")
    agent = rig.grant()
    moved = {"sources": (), "workspaces": (str(rig.source),)}
    operator_actions.amend(rig.journal, agent.mission, lambda lease: lease.but(**moved))
    assert agent.invoke("files.list", path=rig.source).status == "ok"
