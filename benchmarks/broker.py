"""What one invoke costs beside a bare FastAPI route, and how the broker bears load.

Usage: python benchmarks/broker.py SCRATCH [--entries 100000] [--load 60] [--peer-python PYTHON]
With no option, it compares only with FastAPI, and takes about half a minute.
"""

import argparse
import http.client
import json
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

ROUNDS, CALLS_A_ROUND = 40, 50
ARGUMENTS = {"a": 1, "b": 2}
INVOKE = {"name": "sums.add7", "arguments": ARGUMENTS}
BASELINE = "Bare FastAPI, `async def`"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def serve_fastapi(port: int) -> None:
    import uvicorn
    from fastapi import FastAPI
    from pydantic import create_model

    app, pair = FastAPI(), create_model("Pair", a=int, b=int)

    @app.post("/add-async")
    async def on_the_loop(given: pair) -> dict[str, int]:  # type: ignore[valid-type]
        return {"value": add(given.a, given.b)}

    @app.post("/add")
    def on_a_thread(given: pair) -> dict[str, int]:  # type: ignore[valid-type]
        return {"value": add(given.a, given.b)}

    uvicorn.run(app, port=port, log_level="warning")


def serve_fastmcp(port: int) -> None:
    from fastmcp import FastMCP
    from fastmcp.server.transforms.search import BM25SearchTransform

    server = FastMCP("peer", transforms=[BM25SearchTransform()])
    for number in range(200):
        server.tool(add, name=f"add{number}")
    options = {"stateless_http": True, "json_response": True, "log_level": "error"}
    server.run("http", port=port, show_banner=False, **options)


def serve_ours(port: int, home: str, capabilities: str) -> None:
    from fractal_librarian import Effect, capability
    from fractal_librarian.service import wiring
    from fractal_librarian.service.http import server
    from fractal_librarian.service.http.app import make_app

    broker = wiring.make_broker(wiring.open_journal(Path(home)))
    one = capability("sums.add", effect=Effect.READ)(add)
    many = (replace(one, name=f"sums.add{number}") for number in range(int(capabilities)))
    broker.catalogue.provide("benchmark", many)
    server.run(make_app(broker), server.listen("127.0.0.1", port))


@contextmanager
def serving(python: str, *words: object) -> Iterator[tuple[int, int]]:
    """Run one of the servers above as a process, and give its port and its id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python, __file__, "--serve", str(words[0]), str(port), *map(str, words[1:])]
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        try:
            yield port, process.pid
        finally:
            process.terminate()


def caller(port: int, route: str, body: object, token: str = "") -> Callable[[], bytes]:
    """The same lean client for every server, so that it hides none of their cost."""
    connection, raw = http.client.HTTPConnection("127.0.0.1", port), json.dumps(body).encode()
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "Authorization": f"Bearer {token}",
    }

    def call() -> bytes:
        connection.request("POST", route, raw, headers)
        return connection.getresponse().read()

    return call


def grant(home: Path, entries: int = 0, **roots: list[str]) -> str:
    from fractal_librarian.journal import Role
    from fractal_librarian.lease import operator_actions
    from fractal_librarian.lease.facts import Called, Effect, Operation
    from fractal_librarian.lease.terms import Lease
    from fractal_librarian.service import wiring

    journal = wiring.open_journal(home)
    roots = roots or {"workspaces": [f"{home}-work"]}
    issued = operator_actions.grant(
        journal, Lease(name="bench", goal="Add.", allow=("*",), **roots)
    )
    fact = Called(
        operation=Operation.INVOKE, name="a.b", effect=Effect.READ, fingerprint="", admitted=True
    )
    with journal.writing() as writer:
        for _ in range(entries - writer.head()[0]):
            writer.append(issued.mission, Role.AGENT, fact, INVOKE)
    journal.empty_log()
    journal.close()
    return issued.token


@dataclass
class Timed:
    """One request to one server, and what it has cost."""

    call: Callable[[], bytes]
    pid: int
    expected: bytes = b":3}"
    seconds: list[float] = field(default_factory=list)
    processor_seconds: list[float] = field(default_factory=list)

    def run_round(self) -> None:
        before = processor_seconds(self.pid)
        for _ in range(CALLS_A_ROUND):
            began, said = time.perf_counter(), self.call()
            self.seconds.append(time.perf_counter() - began)
            assert self.expected in said, said
        self.processor_seconds.append((processor_seconds(self.pid) - before) / CALLS_A_ROUND)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def processor_seconds(pid: int) -> float:
    """Return the processor time of a process's threads on Linux, and 0 elsewhere."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def grant_roots(home: Path, count: int) -> tuple[str, Path]:
    """Grant a lease of this many workspaces. Return its token, and a file in the last one."""
    roots = [home.with_name(f"root-{number}-of-{count}") for number in range(count)]
    token = grant(home, workspaces=[str(root) for root in roots])
    (file := roots[-1] / "file").write_text("123")
    return token, file


def latency(scratch: Path, peer_python: str | None, entries: int) -> None:
    with ExitStack() as stack:
        port, pid = stack.enter_context(serving(sys.executable, "fastapi"))
        rows = {
            BASELINE: Timed(caller(port, "/add-async", ARGUMENTS), pid),
            "Bare FastAPI, `def` on a thread": Timed(caller(port, "/add", ARGUMENTS), pid),
        }
        port, pid = stack.enter_context(serving(sys.executable, "ours", scratch / "home", 200))
        for count in (3, 300):
            token, file = grant_roots(scratch / "home", count)
            stat = {"name": "files.stat", "arguments": {"path": str(file)}}
            rows[f"Ours, {count} roots"] = Timed(caller(port, "/invoke", INVOKE, token), pid)
            rows[f"Ours, `files.stat`, {count} roots"] = Timed(
                caller(port, "/invoke", stat, token), pid, b'"status":"ok"'
            )
        larger = {"Ours, 10,000 capabilities": (10_000, 0)}
        larger |= {f"Ours, {entries:,} journal entries": (200, entries)} if entries else {}
        for label, (size, length) in larger.items():
            token = grant(home := scratch / f"home-{size}-{length}", length)
            port, pid = stack.enter_context(serving(sys.executable, "ours", home, size))
            rows[label] = Timed(caller(port, "/invoke", INVOKE, token), pid)
        if peer_python:
            rpc = {"name": "call_tool", "arguments": {"name": "add7", "arguments": ARGUMENTS}}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": rpc}
            port, pid = stack.enter_context(serving(peer_python, "fastmcp"))
            rows["fastmcp `call_tool`, 200 tools"] = Timed(caller(port, "/mcp", message), pid)
        for _ in range(ROUNDS):
            for row in rows.values():
                row.run_round()
    report(rows)


def report(rows: dict[str, Timed]) -> None:
    print("| Server | Median | Relative | Server's processor time |\n|---|---|---|---|")
    for label, row in rows.items():
        ratio, used = row.median / rows[BASELINE].median, statistics.median(row.processor_seconds)
        print(f"| {label} | {row.median * 1000:.2f} ms | {ratio:.2f} | {used * 1000:.2f} ms |")
    for name, label in (
        ("adding", "Ours, {} roots"),
        ("files.stat", "Ours, `files.stat`, {} roots"),
    ):
        ratio = rows[label.format(300)].median / rows[label.format(3)].median
        print(f"300 roots against 3, {name}: {ratio:.2f}")


def load(scratch: Path, seconds: int, clients: int = 64) -> None:
    from archive import make_drive, resident_megabytes

    from fractal_librarian import Client
    from fractal_librarian.journal import verify
    from fractal_librarian.service import wiring

    run = scratch / f"load-{time.time_ns()}"
    source = make_drive(scratch / "small-120465", 120_465, 8000)
    run.mkdir()
    token = grant(run / "home", sources=[str(source)], destinations=[str(run / "out")])
    replies, memory, end = [], [], time.monotonic() + seconds

    def work(call: Callable[[], bytes]) -> None:
        while time.monotonic() < end:
            try:
                replies.append(json.loads(call()))
            except (OSError, ValueError, http.client.HTTPException):
                replies.append({"status": "error"})

    with serving(sys.executable, "ours", run / "home", 200) as (port, pid):
        agent = Client(token, f"http://127.0.0.1:{port}")
        job = agent.invoke("archive.classify", source=source, destination=run / "out")
        end = time.monotonic() + seconds
        callers = [caller(port, "/invoke", INVOKE, token) for _ in range(clients)]
        threads = [threading.Thread(target=work, args=(call,)) for call in callers]
        for thread in threads:
            thread.start()
        for _ in range(6):
            time.sleep(seconds / 6)
            memory.append(f"{resident_megabytes(pid):.0f}")
            if (job := agent.invoke("jobs.status", job=job.result["job"])).ok:
                job = agent.invoke("archive.copy", destination=run / "out")
        for thread in threads:
            thread.join()
    journal = wiring.open_journal(run / "home")
    good = [reply["receipt"] for reply in replies if reply["status"] == "ok"]
    with journal.reading() as reader:
        missing = sum(reader.resolve(receipt, None) is None for receipt in good)
    print(
        f"\n{clients} clients for {seconds} s: {len(replies):,} calls, {len(replies) - len(good)} "
        f"errors, {missing + len(good) - len(set(good))} not in the journal, chain "
        f"{'whole' if verify(journal).ok else 'BROKEN'}, archive job {job.status} at the end. "
        f"MB in all, over time: {', '.join(memory)}."
    )


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        servers = {"ours": serve_ours, "fastapi": serve_fastapi, "fastmcp": serve_fastmcp}
        return servers[sys.argv[2]](int(sys.argv[3]), *sys.argv[4:])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path, help="a folder for journals and a drive")
    parser.add_argument("--entries", type=int, default=0, help="also time a journal this long")
    parser.add_argument("--load", type=int, default=0, help="seconds of load from 64 clients")
    parser.add_argument("--peer-python", help="a Python with fastmcp, to time that too")
    given = parser.parse_args()
    given.scratch.mkdir(parents=True, exist_ok=True)
    latency(given.scratch.resolve(), given.peer_python, given.entries)
    return load(given.scratch.resolve(), given.load) if given.load else None


if __name__ == "__main__":
    main()
