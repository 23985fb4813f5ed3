"""How long the mentor's pages take with 2,000 missions, beside 200.

Four pupils attempt two series. Each mission makes two calls, two mentors rate two thirds of them in
two dimensions, and one in ten asks a question. Each series has five lessons.
"""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import httpx2

from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge import lessons, ratings
from fractal_librarian.evals.mentoring.questions import FIELDS
from fractal_librarian.evals.rating_scale import Dimension, coordinate_of
from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

SIZES = (200, 2000)
ROUNDS = 11
PAGES = (
    *("/inbox", "/pupils", "/unrated", "/series", "/series/compare?series=s0"),
    *("/missions/t151-1/forge", "/lessons", "/lessons/{lesson}", "/admin/grids"),
)


def invoke(broker: Broker, mission: str, name: str, **arguments: str) -> str:
    request = json.dumps({"name": name, "arguments": arguments}).encode()
    return str(broker.answer(Operation.INVOKE, mission, request).receipt)


def fill(broker: Broker, missions: int) -> str:
    """Return the id of the lesson that is shown most."""
    journal = broker.journal
    for n in range(missions):
        pupil, series = f"p{n // 2 % 4}", f"s{n % 2}"
        lease = Lease(name=f"t{n}", goal="Measure.", allow=("*",), pupil=pupil, series=series)
        issued = operator_actions.grant(journal, lease)
        cited = [invoke(broker, issued.mission, "mission.status")]
        invoke(broker, issued.mission, "mission.status", guessed="1")
        if n % 10 == 0:
            invoke(broker, issued.mission, "mentor.ask", **dict.fromkeys(FIELDS, "Help."))
        if n < 10:
            lesson = lessons.write(journal, issued.mission, f"Lesson {n}.").id
        for by in ("Ann", "Ben") if n % 3 else ():
            for dimension in (Dimension.GOAL, Dimension.HELP):
                given = coordinate_of("copper", n % 4 + 1)
                ratings.rate(
                    journal, issued.mission, dimension, given, reason="Seen.", receipts=cited, by=by
                )
    return lesson


def milliseconds(client: httpx2.Client, path: str) -> float:
    """Return the processor time of the client and the server, which share this process."""
    began = time.process_time()
    client.get(path).raise_for_status()
    return (time.process_time() - began) * 1000


def main(folder: Path, stack: ExitStack) -> None:
    servers = []
    for size in SIZES:
        journal = wiring.open_journal(folder / str(size))
        lesson = fill(broker := wiring.make_broker(journal), size)
        url = stack.enter_context(in_background(make_app(broker)))
        token = operator_actions.issue_token(journal, Role.MENTOR, None, "Ann")
        headers = {"Authorization": f"Bearer {token}"}
        client = stack.enter_context(httpx2.Client(base_url=url, headers=headers, timeout=120))
        servers.append((client, lesson))
        client.post("/login", data={"token": token})
    print(f"{'ms for ' + ' and '.join(map(str, SIZES)):28}{'first':>18}{'median':>26}")
    for page in PAGES:
        paths = [(client, page.format(lesson=lesson)) for client, lesson in servers]
        rounds = [[milliseconds(*path) for path in paths] for _ in range(ROUNDS)]
        pairs = (rounds[0], map(median, zip(*rounds, strict=True)))
        figures = (f"{small:8.1f}{large:8.1f}{large / small:8.2f} x" for small, large in pairs)
        print(f"{page:28}", *figures, f"{len(client.get(paths[-1][1]).content) // 1000:6} kB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        main(Path(scratch), running)
