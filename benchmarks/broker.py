"""What one invoke costs beside bare FastAPI and fastmcp, and how the broker bears load.

Usage: python benchmarks/broker.py SCRATCH [--entries 1000000] [--load 60]
Needs fastmcp, in this Python or in the one that --peer-python names.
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
from dataclasses import replace
from pathlib import Path

ROUNDS, CALLS_A_ROUND = 40, 50
ARGUMENTS = {"a": 1, "b": 2}
INVOKE = {"name": "sums.add7", "arguments": ARGUMENTS}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def serve_fastapi(port: int) -> None:
    import uvicorn
    from fastapi import FastAPI
    from pydantic import create_model

    app, pair = FastAPI(), create_model("Pair", a=int, b=int)

    @app.post("/add")
    def route(given: pair) -> dict[str, int]:  # type: ignore[valid-type]
        return {"value": add(given.a, given.b)}

    @app.post("/add-async")
    async def on_the_loop(given: pair) -> dict[str, int]:  # type: ignore[valid-type]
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
    link, raw = http.client.HTTPConnection("127.0.0.1", port), json.dumps(body).encode()
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "Authorization": f"Bearer {token}",
    }

    def call() -> bytes:
        link.request("POST", route, raw, headers)
        return link.getresponse().read()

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


def latency(scratch: Path, peer_python: str, entries: int) -> None:
    rpc = {"name": "call_tool", "arguments": {"name": "add7", "arguments": ARGUMENTS}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": rpc}
    with ExitStack() as stack:
        calls = {}
        for label, size, length in (
            ("Ours, 200 capabilities", 200, 0),
            ("Ours, 10,000 capabilities", 10_000, 0),
            (f"Ours, {entries:,} journal entries", 200, entries),
        ):
            token = grant(home := scratch / f"home-{size}-{length}", length)
            port, _ = stack.enter_context(serving(sys.executable, "ours", home, size))
            calls[label] = caller(port, "/invoke", INVOKE, token)
        port, _ = stack.enter_context(serving(peer_python, "fastmcp"))
        calls["fastmcp `call_tool`, 200 tools"] = caller(port, "/mcp", message)
        port, _ = stack.enter_context(serving(sys.executable, "fastapi"))
        calls["Bare FastAPI"] = caller(port, "/add", ARGUMENTS)
        calls["Bare FastAPI, with no thread (`async def`)"] = caller(port, "/add-async", ARGUMENTS)
        times: dict[str, list[float]] = {label: [] for label in calls}
        for _ in range(ROUNDS):
            for label, call in calls.items():
                for _ in range(CALLS_A_ROUND):
                    began, said = time.perf_counter(), call()
                    times[label].append(time.perf_counter() - began)
                    assert b":3}" in said, said
    bare = statistics.median(times["Bare FastAPI"])
    print("| Server | Median | Times bare FastAPI |\n|---|---|---|")
    for label, seconds in times.items():
        median = statistics.median(seconds)
        print(f"| {label} | {median * 1000:.2f} ms | {median / bare:.2f} |")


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
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--load", type=int, default=60, help="seconds; 0 skips it")
    parser.add_argument("--peer-python", default=sys.executable)
    given = parser.parse_args()
    latency(given.scratch.resolve(), given.peer_python, given.entries)
    return load(given.scratch.resolve(), given.load) if given.load else None


if __name__ == "__main__":
    main()
