"""A real server that is killed under load, runs out of disk, or is sent too much."""

import os
import random
import resource
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from fractal_librarian.journal.entries import receipt_of
from fractal_librarian.journal.verification import verify
from fractal_librarian.service.http.server import listen
from tests.rig import Rig, eventually
from tests.stress.samples import PAYLOADS

ROUNDS = int(os.environ.get("STRESS_ROUNDS", "1"))


@contextmanager
def serving(rig, agent):
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    server = rig.spawn("serve", "--port", port, stdout=subprocess.DEVNULL)
    headers = {"authorization": f"Bearer {agent.token}"}
    web = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=30
    )

    def is_up():
        with suppress(httpx2.TransportError):
            return web.get("/healthz").is_success

    try:
        eventually(is_up)
        yield server, web
    finally:
        server.kill()
        server.wait()
        web.close()


def write(web, path):
    call = {"name": "files.write", "arguments": {"path": str(path), "text": path.name}}
    return web.post("/invoke", json=call).json()


def assert_all_is_on_record(rig, acknowledged):
    """`acknowledged` gives the file that each receipt stands for."""
    assert verify(rig.journal).problems == ()
    with rig.journal.reading() as reader:
        bodies = {receipt_of(stored.seq): stored.body or "" for stored in reader.stored()}
    for receipt, path in acknowledged.items():
        assert path.name in bodies[receipt]
        assert path.read_text() == path.name
    recorded = "".join(bodies.values())
    assert [path for path in rig.workspace.glob("*.txt") if path.name not in recorded] == []


def test_kills_under_load_lose_no_acknowledged_call(rig):
    dice, agent, acknowledged = random.Random(1), rig.grant(), {}

    def work(web, name):
        with suppress(httpx2.TransportError):
            for n in range(10**6):
                reply = write(web, path := rig.workspace / f"{name}-{n}.txt")
                assert reply["status"] == "ok", reply
                assert acknowledged.setdefault(reply["receipt"], path) == path

    for life in range(2 * ROUNDS):
        with ThreadPoolExecutor() as pool, serving(rig, agent) as (server, web):
            enough = len(acknowledged) + dice.randint(5, 60)
            workers = [pool.submit(work, web, f"w{life}-{n}") for n in range(4)]
            eventually(lambda enough=enough: len(acknowledged) >= enough)
            time.sleep(dice.uniform(0, 0.02))
            server.kill()
            for worker in workers:
                worker.result()
    assert_all_is_on_record(rig, acknowledged)


def fill_the_journals_disk(root):
    """The disk has a little more room each time, so it fills at another point of a call."""
    (root / "home").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", root / "home"], check=True)
    rig, acknowledged = Rig(root), {}
    ballast = rig.home / "ballast"
    with serving(rig, rig.grant()) as (_, web):
        for room in range(0, 20 * 4096, 4096):
            rig.journal.empty_log()
            ballast.write_bytes(bytes(shutil.disk_usage(rig.home).free - room))
            for n in range(100):
                reply = write(web, path := rig.workspace / f"w{room}-{n}.txt")
                if reply["status"] == "ok":
                    acknowledged[reply["receipt"]] = path
                elif reply["error"]["code"] == "no_snapshot":
                    assert not path.exists()
                else:
                    break
            assert reply["error"]["code"] == "journal_unavailable", reply
            assert room or not path.exists()
            turn = {"source": "a", "id": str(room), "speaker": "user", "text": "Go on."}
            assert web.post("/turns", json=turn).status_code in (200, 503)
            assert web.get("/catalogue").status_code in (200, 503)
            assert web.post("/hook", content=PAYLOADS[0]).status_code == 200
            ballast.unlink()
            reply = write(web, path := rig.workspace / f"again{room}.txt")
            assert reply["status"] == "ok", reply
            acknowledged[reply["receipt"]] = path
    assert_all_is_on_record(rig, acknowledged)


def test_on_a_full_disk_nothing_runs_unrecorded_and_room_is_all_it_needs(tmp_path):
    wrapper = ["unshare", "--map-root-user", "--mount"]
    trial = [*wrapper, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(trial, check=False).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    command = [*wrapper, sys.executable, "-m", "tests.stress.test_server_mishaps", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="caps another process's memory")
def test_too_large_or_deep_a_body_is_refused_under_a_cap_on_memory(rig):
    with serving(rig, rig.grant()) as (server, web):
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (512 << 20, 512 << 20))
        for path in ("/invoke", "/mcp", "/hook", "/turns", "/admin/leases/check", "/login"):
            assert web.post(path, content=bytes(900_001)).status_code == 413, path
        gigabyte = (bytes(1 << 20) for _ in range(1024))
        assert web.post("/invoke", content=gigabyte).status_code == 413
        for depth in (33, 100_000):
            deep = b'{"name": "mission.status", "arguments": %b1%b}' % (
                b'{"a":' * depth,
                b"}" * depth,
            )
            assert "deep" in web.post("/invoke", content=deep).json()["error"]["message"]
        assert write(web, rig.workspace / "after.txt")["status"] == "ok"


if __name__ == "__main__":
    fill_the_journals_disk(Path(sys.argv[1]).resolve())
