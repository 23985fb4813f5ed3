"""How long each console page takes with 2,000 missions, beside its time with 200.

Every mission has one call. In both journals the five oldest have a waiting call, and half of the
rest have ended. There are ten series and four pupils. A mission is granted before each round, so no
round finds the journal unchanged. Exits with 1 if a page takes over twice as long.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx2

from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Role, to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

SIZES = (200, 2000)
WAITING = 5
ROUNDS = 15
MOST = 2
MISSION = "/missions/job0-1"
PAGES = (
    "/",
    "/missions",
    "/missions?state=revoked&series=job1&since=7d",
    MISSION,
    f"{MISSION}/timeline",
    f"{MISSION}/timeline?search=stat",
    f"{MISSION}/changes",
    f"{MISSION}/forge",
    "/leases/new",
    "/inbox",
    "/pupils",
    "/lessons",
    "/admin/missions",
    "/admin/attention",
)


def add_mission(broker: Broker, n: int) -> None:
    folder = broker.journal.path.parent.with_name("source")
    folder.mkdir(exist_ok=True)
    lease = Lease(
        name=f"job{n % 10}",
        pupil=f"pupil{n % 4}",
        goal="Measure.",
        sources=(str(folder),),
        allow=("files.*",),
        ask=("files.stat",) if n < WAITING else (),
    )
    mission = operator_actions.grant(broker.journal, lease).mission
    call = {"name": "files.stat", "arguments": {"path": str(folder)}}
    broker.answer(Operation.INVOKE, mission, to_json(call).encode())
    if n >= WAITING and n % 2:
        operator_actions.revoke(broker.journal, mission)


@contextmanager
def serving(missions: int) -> Iterator[tuple[Broker, httpx2.Client]]:
    with tempfile.TemporaryDirectory() as folder:
        broker = wiring.make_broker(wiring.open_journal(Path(folder).resolve() / "state"))
        for n in range(missions):
            add_mission(broker, n)
        token = operator_actions.issue_token(broker.journal, Role.OPERATOR, None, "benchmark")
        with (
            in_background(make_app(broker)) as url,
            httpx2.Client(base_url=url, timeout=120, trust_env=False) as client,
        ):
            client.headers["Authorization"] = f"Bearer {token}"
            client.post("/login", data={"token": token})
            yield broker, client


def milliseconds(broker: Broker, client: httpx2.Client, path: str) -> float:
    add_mission(broker, WAITING)
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def main() -> int:
    ratios = []
    with serving(SIZES[0]) as few, serving(SIZES[1]) as many:
        print(f"{'median ms':46}{SIZES[0]:8}{SIZES[1]:8}")
        for path in PAGES:
            rounds = [[milliseconds(*each, path) for each in (few, many)] for _ in range(ROUNDS)]
            small, large = map(median, zip(*rounds, strict=True))
            ratios.append(large / small)
            print(f"{path:46}{small:8.1f}{large:8.1f}{ratios[-1]:8.2f} x", flush=True)
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(main())
