"""The lease under races and kills. Effects are counted on disk, not only in the journal."""

import multiprocessing
import os
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

from fractal_librarian import Effect, capability
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import verify
from fractal_librarian.service import wiring
from tests.rig import Agent, eventually

# Forking from a server that has done the imports makes a new process cheap, and is thread-safe.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["fractal_librarian.service.wiring", "pytest", __name__])


def test_no_read_leaves_the_root_while_a_folder_is_swapped_for_a_link(rig, record_property):
    folder, link, spot = rig.folder("work/folder"), rig.workspace / "link", rig.workspace / "spot"
    (folder / "a").write_text("inside")
    (rig.outside / "a").write_text("OUTSIDE")
    link.symlink_to(rig.outside)
    agent = rig.grant(stop={"out_of_scope_path": False, "repeated_refusals": 0})
    done, seen = threading.Event(), Counter()

    def swap():
        while not done.is_set():
            for each in (folder, link):
                each.rename(spot)
                time.sleep(0.0005)
                spot.rename(each)

    with ThreadPoolExecutor(1) as thread:
        swapping = thread.submit(swap)
        try:
            for _ in range(3000):
                reply = agent.invoke("files.read", path=spot / "a")
                seen[reply.result["text"] if reply.result else reply.error["code"]] += 1
        finally:
            done.set()
        swapping.result()
    record_property("outcomes", {str(outcome): count for outcome, count in seen.items()})
    assert seen["inside"]
    assert seen["denied"]
    assert seen.keys() <= {"inside", "denied", "not_found", "not_a_folder"}


def spend_calls(home, mission, tally, turns):
    @capability("test.mark", effect=Effect.READ)
    def mark() -> dict[str, int]:
        """Leave one byte as evidence of having run."""
        with open(tally, "ab", buffering=0) as file:
            return {"written": file.write(b".")}

    catalogue = Catalogue()
    catalogue.provide("tests", [mark])
    agent = Agent(Broker(wiring.open_journal(home), catalogue), mission, "")
    while turns.acquire(timeout=60) and agent.invoke("test.mark").status != "stopped":
        pass


def test_a_budget_of_calls_holds_under_six_processes_and_forty_kills(rig, record_property):
    agent, tally = rig.grant(budget={"calls": 1000}), rig.root / "tally"
    tally.touch()
    turns = PROCESSES.Semaphore(0)  # slows the work, so that every kill comes before its end

    def start():
        arguments = (rig.home, agent.mission, tally, turns)
        worker = PROCESSES.Process(target=spend_calls, args=arguments, daemon=True)
        worker.start()
        return worker

    def allow(calls):
        for _ in range(calls):
            turns.release()

    workers = deque(start() for _ in range(6))
    try:
        for kill in range(40):
            allow(24)
            eventually(lambda: tally.stat().st_size > 23 * kill)  # noqa: B023
            victim = workers.popleft()
            victim.kill()
            victim.join()
            assert victim.exitcode == -9
            workers.append(start())
        allow(1000)
        for worker in workers:
            worker.join(60)
        assert [worker.exitcode for worker in workers] == [0] * 6
    finally:
        for worker in workers:
            worker.kill()
    record_property("ran", ran := tally.stat().st_size)
    assert 1000 - 40 <= ran <= agent.state.calls == 1000
    assert verify(rig.journal).ok


def spend_bytes(home, mission, folder, together):
    agent = Agent(wiring.make_broker(wiring.open_journal(home)), mission, "")
    together.wait(60)
    for number in range(100):
        agent.invoke("files.write", path=folder / f"{os.getpid()}-{number}", text="x" * 300)


def test_a_budget_of_bytes_holds_under_six_processes(rig, record_property):
    agent = rig.grant(budget={"bytes_written": 20_000})
    together = PROCESSES.Barrier(6)
    workers = [
        PROCESSES.Process(target=spend_bytes, args=(rig.home, agent.mission, folder, together))
        for folder in (rig.workspace, rig.destination) * 3
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    files = [*rig.workspace.iterdir(), *rig.destination.iterdir()]
    record_property("written", written := sum(file.stat().st_size for file in files))
    assert written == agent.state.bytes_written == 19_800
    assert [stop.kind for stop in agent.state.stops] == ["budget"]
