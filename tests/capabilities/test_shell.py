import contextlib
import json
import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fractal_librarian.lease import operator_actions
from fractal_librarian.sandbox import probe
from tests.rig import eventually


@pytest.fixture(params=["bubblewrap", "landlock"])
def mechanism(request, monkeypatch):
    monkeypatch.setenv("LIBRARIAN_CONFINEMENT", request.param)
    if probe().mechanism != request.param:
        pytest.skip(" ".join(probe().passed_over))
    return request.param


@pytest.fixture
def photo(rig):
    (rig.source / "a.jpg").write_text("original")
    return rig.source / "a.jpg"


def sh(agent, script, *words):
    return agent.invoke("shell.run", argv=["sh", "-c", script, "sh", *words])


def alive(marker):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cmdline").read_bytes().endswith(f"\0{marker}\0".encode()):
                return True
        except OSError:
            continue
    return False


def test_a_program_reads_sources_and_writes_in_the_workspace(rig, mechanism, photo):
    reply = sh(rig.grant(), 'cat "$1" - | tee copy "$TMPDIR/t"; echo note >&2', photo)
    assert reply.result == {
        "exit_code": 0,
        "stdout": "original",
        "stderr": "note\n",
        "confinement": mechanism,
        "bytes_written": 8,
        "changes": {"count": 1, "paths": [f"made {rig.workspace}/copy"]},
    }
    assert os.listdir(rig.workspace) == ["copy"]


def test_links_planted_by_an_earlier_call_lead_nowhere(rig, mechanism, photo):
    (rig.outside / "secret").write_text("secret")
    agent = rig.grant()
    sh(agent, 'ln -s "$1" out; ln -s "$2" soft; ln "$2" hard', rig.outside, photo)
    reply = sh(agent, "echo x > soft; echo x > hard; echo x > out/new; cat out/secret")
    assert (rig.workspace / "out").is_symlink()
    assert (reply.status, reply.error["stdout"]) == ("failed", "")
    assert (photo.read_text(), os.listdir(rig.outside)) == ("original", ["secret"])


@pytest.mark.parametrize("others", [0, 300])
def test_a_hard_link_to_a_source_file_is_read_only(rig, mechanism, photo, others):
    links, free = rig.folder("work/links"), rig.folder("work/free")
    for name in range(others + 1):
        os.link(photo, links / str(name))
    (free / "one").write_text("old")
    os.link(free / "one", free / "two")
    reply = sh(rig.grant(), "echo x > links/0; echo new > free/one; cat links/0 free/two")
    assert (reply.result["stdout"], photo.read_text()) == ("originalnew\n", "original")


def test_text_decides_nothing_and_nested_roots_stay_in_place(rig, mechanism):
    source, destination = rig.folder("work/a/source"), rig.folder("work/a/archive")
    (source / "f").write_text("original")
    rig.folder("work/free")
    agent = rig.grant(sources=[source], destinations=[destination])
    script = "r=r; ${r}m a/source/f; mkdir a/archive/_audit; mv a/source a/s; mv a b; echo > free/f"
    assert sh(agent, script).status == "ok"
    assert ((source / "f").read_text(), os.listdir(destination)) == ("original", [])


def test_the_state_folder_is_hidden_whatever_the_roots(rig, mechanism):
    (rig.home / "note").write_text("private")
    agent = rig.grant(workspaces=[rig.root])
    reply = sh(agent, "cat home/note; ls home; echo x > home/note; mv home h; echo > work/f")
    assert (reply.result["stdout"], (rig.home / "note").read_text()) == ("", "private")


def test_an_audit_folder_is_neither_changed_nor_made(rig, mechanism):
    real, free = rig.folder("work/old/_audit"), rig.folder("work/free")
    reply = sh(rig.grant(), "echo x > old/_audit/f; mkdir -p free/_audit/_audit; chmod a-w free")
    assert reply.error["code"] == "audit"
    assert (os.listdir(real), (free / "_audit").exists()) == ([], False)


@pytest.mark.parametrize("program", ["no-such-program", "--version"])
def test_a_missing_program_or_an_option_in_its_place_points_to_the_mentor(rig, mechanism, program):
    reply = rig.grant().invoke("shell.run", argv=[program])
    assert (reply.status, reply.error["code"]) == ("failed", "missing_program")
    assert "mentor.ask" in reply.next


def test_a_failure_keeps_its_output_and_the_environment_is_clean(rig, mechanism, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    error = sh(rig.grant(), 'echo "[$SECRET]"; echo why >&2; exit 3').error
    assert (error["exit_code"], error["stdout"], error["stderr"]) == (3, "[]\n", "why\n")


def test_long_output_keeps_its_start_and_its_end(rig, mechanism):
    reply = rig.grant(shell={"output_limit": 12}).invoke("shell.run", argv=["seq", "99999"])
    assert reply.result["stdout"] == "1\n2\n3\n\n[588,876 bytes left out]\n99999\n"


@pytest.mark.parametrize("network", [False, True])
def test_sockets_are_out_of_reach_unless_the_lease_gives_the_network(rig, mechanism, network):
    if not os.path.exists("/usr/bin/python3"):
        pytest.skip("needs the system's Python")
    script = """
import socket as s, sys
for family, to in ((s.AF_UNIX, "s"), (s.AF_INET, ("127.0.0.1", int(sys.argv[1])))):
    for make in (s.socket, lambda *how: s.socketpair(*how)[0]):
        try: make(family, s.SOCK_DGRAM).sendto(b"x", to)
        except OSError: pass
"""
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        with contextlib.chdir(rig.workspace):
            unix.bind("s")
        argv = ["/usr/bin/python3", "-S", "-c", script, str(udp.getsockname()[1])]
        assert rig.grant(shell={"network": network}).invoke("shell.run", argv=argv).status == "ok"
        assert select.select([udp, unix], [], [], 0.05)[0] == [udp] * network


def test_no_child_outlives_the_call(rig, mechanism):
    script = """setsid sh -c 'echo > up; sleep 60; :' "$1" & until [ -e up ]; do :; done"""
    assert sh(rig.grant(), script, rig.root).status == "ok"
    assert not alive(rig.root)


def test_the_time_limit_kills_and_keeps_the_output(rig, mechanism):
    reply = sh(rig.grant(shell={"time_limit": "1s"}), "echo begun; sleep 60; :", rig.root)
    assert (reply.error["code"], reply.error["stdout"]) == ("time_limit", "begun\n")
    assert not alive(rig.root)


def python(agent, script):
    if not os.path.exists("/usr/bin/python3"):
        pytest.skip("needs the system's Python")
    return agent.invoke("shell.run", argv=["/usr/bin/python3", "-S", "-c", script])


def test_the_memory_limit_counts_all_children_together(rig, mechanism):
    script = """
import os, time
print("begun", flush=True)
os.fork(), os.fork()
held = b"x" * 30_000_000
time.sleep(20)
"""
    error = python(rig.grant(shell={"memory": "80 MB"}), script).error
    assert (error["code"], error["stdout"]) == ("memory_limit", "begun\n")
    assert "80 MB" in error["message"]


def test_reserved_and_shared_memory_is_not_held_against_a_program(rig, mechanism):
    script = """
import mmap, os, time
reserved = mmap.mmap(-1, 10**9, mmap.MAP_PRIVATE)
held = b"x" * 30_000_000
os.fork(), os.fork()
time.sleep(0.3)
"""
    assert python(rig.grant(shell={"memory": "80 MB"}), script).status == "ok"


@pytest.mark.parametrize("command", ["node -e 0", "keytool -help", "git init"])
def test_common_tools_run_under_a_small_memory_limit(rig, mechanism, command):
    if not os.path.exists(f"/usr/bin/{command.split()[0]}"):
        pytest.skip("not installed")
    assert sh(rig.grant(shell={"memory": "300 MB"}), command).status == "ok"


def test_the_process_limit_is_exact_and_counts_detached_processes(rig, mechanism):
    agent = rig.grant(shell={"processes": 4})
    assert sh(agent, "sleep 0.3 & sleep 0.3 & sleep 0.3 & wait").status == "ok"
    script = """for n in 1 2 3; do (setsid sh -c 'sleep 20; :' "$1" &); done; sleep 20"""
    error = sh(agent, script, rig.root).error
    assert error["code"] == "process_limit"
    assert "4 processes" in error["message"]
    assert not alive(rig.root)


def test_no_folder_in_memory_is_unbounded(rig, mechanism):
    script = "for f in /dev/f /dev/shm/f; do fallocate -l 300M $f && rm $f && echo $f; done; :"
    assert sh(rig.grant(), script).result["stdout"] == ""


def test_metadata_changes_in_a_workspace_and_nowhere_else(rig, mechanism, photo):
    script = f"""
import os
open("own", "w").close()
os.symlink({str(photo)!r}, "link")
os.utime("link", (5, 5), follow_symlinks=False)
for path in ("own", {str(photo)!r}, "link", {str(rig.source)!r}):
    for file in (path, os.open(path, os.O_RDONLY)):
        for change, *given in (
            (os.setxattr, "user.a", b"1"), (os.setxattr, "user.b", b"2"),
            (os.removexattr, "user.a"), (os.chown, os.getuid(), -1),
            (os.utime, (1, 2)), (os.chmod, 0o750),
        ):
            try: change(file, *given)
            except OSError: continue
            print(path)
"""
    before = [path.stat().st_ctime_ns for path in (photo, rig.source)]
    assert python(rig.grant(), script).result["stdout"] == "own\n" * 12
    assert [path.stat().st_ctime_ns for path in (photo, rig.source)] == before
    own = rig.workspace / "own"
    assert (own.stat().st_mode & 0o777, own.stat().st_mtime) == (0o750, 2)
    assert (os.listxattr(own), os.getxattr(own, "user.b")) == (["user.b"], b"2")
    assert (rig.workspace / "link").lstat().st_mtime == 5


def test_all_of_a_failures_output_can_be_read(rig, mechanism):
    agent = rig.grant()
    reply = sh(agent, "seq 1000; echo reason; seq 1000; echo last; exit 1")
    assert reply.error["stdout"].endswith("last\n")
    assert "reason" not in reply.error["stdout"]
    assert "results.read" in reply.notes[0]
    text, offset = "", 0
    while offset is not None:
        page = agent.invoke("results.read", receipt=reply.receipt, offset=offset).result
        text, offset = text + page["text"], page["next_offset"]
    numbers = "".join(f"{n}\n" for n in range(1, 1001))
    assert json.loads(text)["stdout"] == f"{numbers}reason\n{numbers}last\n"


def test_a_cancel_kills_the_program(rig, mechanism, monkeypatch):
    monkeypatch.setattr(rig.broker.runner, "wait_seconds", 0.05)
    agent = rig.grant()
    begun = agent.start("shell.run", argv=["sh", "-c", "echo > up; sleep 60; :", rig.root])
    eventually((rig.workspace / "up").exists)
    agent.invoke("jobs.cancel", job=begun.result["job"])
    assert agent.invoke("jobs.status", job=begun.result["job"]).error["code"] == "cancelled"
    assert not alive(rig.root)


def test_a_program_inherits_no_descriptor_but_its_streams(rig, mechanism):
    script = 'for n in 3 4 5 6 7 8 9; do (: <&"$n") 2>/dev/null && echo "$n"; done; :'
    assert sh(rig.grant(), script).result["stdout"] == ""


def test_a_revocation_kills_the_program(rig, mechanism):
    agent = rig.grant()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(sh, agent, "echo > up; sleep 60; :", rig.root)
        eventually((rig.workspace / "up").exists)
        assert alive(rig.root)
        operator_actions.revoke(rig.journal, agent.mission)
        assert reply.result().status == "stopped"
    eventually(lambda: not alive(rig.root))


@pytest.mark.parametrize(
    ("script", "written"),
    [("yes > big", 1000), ("for f in a b; do head -c 600 /dev/zero > $f; done; sleep 60", 1200)],
)
def test_passing_the_byte_budget_stops_and_is_recorded_truly(rig, mechanism, script, written):
    agent = rig.grant(budget={"bytes_written": 1000})
    assert sh(agent, script).error["code"] == "budget"
    assert agent.state.bytes_written == written


@pytest.mark.parametrize(
    ("argv", "shown"),
    [
        ("ls -l", '["ls","-l"]'),
        ("ls | wc", '["sh","-c","ls | wc"]'),
        ([], "1 item"),
        (["\0"], "NUL"),
    ],
)
def test_what_is_not_a_list_of_words_is_invalid(rig, argv, shown):
    reply = rig.grant().invoke("shell.run", argv=argv)
    assert reply.status == "invalid"
    assert shown in reply.error["message"]


@pytest.mark.parametrize("choice", ["none", "unconfined"])
def test_without_a_mechanism_nothing_runs(rig, monkeypatch, choice):
    monkeypatch.setenv("LIBRARIAN_CONFINEMENT", choice)
    assert sh(rig.grant(), 'echo > "$1/f"', rig.workspace).error["code"] == "no_confinement"
    assert os.listdir(rig.workspace) == []
