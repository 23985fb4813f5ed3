"""How long the console takes to open a timeline of 100,000 entries, beside one of 100.

Both missions hold the same few failures, as their oldest calls: the worst place for a filter.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import httpx2

from fractal_librarian.journal import Journal, Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, Effect, Operation, Replied, Status
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring
from fractal_librarian.service.console.sessions import login_link
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

SIZES = (100, 100_000)
FAILURES = 5
ROUNDS = 21
QUERIES = ("", "capability=files.stat", "show=problems", "show=people", "capability=files.hash")


def fill(journal: Journal, entries: int) -> str:
    mission = operator_actions.grant(
        journal, Lease(name="timeline", goal="Measure.", allow=("*",))
    ).mission
    with journal.writing() as writer:
        for n in range(entries // 2 - 1):
            same = {"operation": Operation.INVOKE, "name": "files.stat", "effect": Effect.READ}
            called = Called(**same, fingerprint=str(n), admitted=True)
            body = {"name": "files.stat", "arguments": {"path": f"/photos/{n}.jpg"}}
            call = writer.append(mission, Role.AGENT, called, body)
            status = Status.FAILED if n < FAILURES else Status.OK
            replied = Replied(**same, fingerprint=str(n), call=call.seq, status=status)
            writer.append(mission, Role.LIBRARIAN, replied, {"result": {"size": n}})
    return mission


def milliseconds(client: httpx2.Client, path: str) -> float:
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def main(home: Path) -> None:
    journal = wiring.open_journal(home)
    pages = [f"/missions/{fill(journal, size)}/timeline" for size in SIZES]
    app = make_app(wiring.make_broker(journal))
    with in_background(app) as url, httpx2.Client(base_url=url, timeout=120) as client:
        client.get(login_link(home, url))
        client.get(pages[0])  # compiles the templates
        print(f"{'ms for ' + ' and '.join(map(str, SIZES)):24}{'first':>18}{'median':>26}")
        for query in QUERIES:
            rounds = [[milliseconds(client, f"{p}?{query}") for p in pages] for _ in range(ROUNDS)]
            pairs = (rounds[0], map(median, zip(*rounds, strict=True)))
            figures = (f"{small:8.1f}{large:8.1f}{large / small:8.2f} x" for small, large in pairs)
            print(f"{query or 'no filter':24}", *figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
