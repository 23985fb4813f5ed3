"""How long commands take, start to exit, on a journal and on two that are ten times as large.

One of the larger journals has ten times the calls in each mission, and the other ten times the
missions. All missions share a lease name and have a workspace, and all but the newest five have
ended. The figures are processor time, and a server is stopped after its first answer. Exits with 1
if a command takes over 1.2 times as long.
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx2

import fractal_librarian
from fractal_librarian.journal import Role
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Called, Effect, Operation
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring
from fractal_librarian.service.http.server import running_url

SIZES = ((100, 10), (100, 100), (1000, 10))
"""Missions, and calls in each."""
OPEN = 5
ROUNDS = 3
MOST = 1.2
COMMANDS = ("serve --port 0", "lease list", "lease list --json")


def fill(home: Path, missions: int, calls: int) -> None:
    (work := home.with_suffix(".work")).mkdir()
    lease = Lease(name="job", goal="Measure.", allow=("files.*",), workspaces=(str(work),))
    call = Called(
        operation=Operation.INVOKE, name="a.b", effect=Effect.READ, fingerprint="", admitted=True
    )
    journal = wiring.open_journal(home)
    for n in range(missions):
        mission = operator_actions.grant(journal, lease).mission
        with journal.writing() as writer:
            for _ in range(calls):
                writer.append(mission, Role.AGENT, call, {"name": "a.b", "arguments": {}})
        if n < missions - OPEN:
            operator_actions.revoke(journal, mission)
    journal.close()


def stop_after_first_answer(server: subprocess.Popen[bytes], home: Path) -> None:
    try:
        while not (url := running_url(home)):
            assert server.poll() is None, "the server did not start"
            time.sleep(0.05)
        httpx2.get(f"{url}/healthz", timeout=60, trust_env=False).raise_for_status()
    finally:
        server.terminate()


def milliseconds(home: Path, command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "fractal_librarian", *command.split()],
        env=os.environ | {"LIBRARIAN_HOME": str(home), "LIBRARIAN_SEARCH_MODEL": "none"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        if command.startswith("serve"):
            stop_after_first_answer(process, home)
        else:
            assert process.wait() == 0, command
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def main() -> int:
    compileall.compile_dir(fractal_librarian.__path__[0], quiet=1)  # as an installer does
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        homes = [Path(folder).resolve() / f"{missions}x{calls}" for missions, calls in SIZES]
        for home, size in zip(homes, SIZES, strict=True):
            fill(home, *size)
        print(f"{'missions x calls':26}" + "".join(f"{home.name:>11}" for home in homes))
        for command in COMMANDS:
            rounds = [[milliseconds(home, command) for home in homes] for _ in range(ROUNDS)]
            small, *large = map(median, zip(*rounds, strict=True))
            ratios += (found := [taken / small for taken in large])
            print(
                f"{command:26}{small:8.0f} ms" + "".join(f"{r:9.2f} x" for r in found), flush=True
            )
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(main())
