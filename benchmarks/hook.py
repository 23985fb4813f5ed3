"""How long `librarian hook` takes, start to exit, beside a Python that does nothing."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

ROUNDS = 15


def measure(root: Path) -> dict[str, list[float]]:
    (work := root / "work").mkdir()
    journal = wiring.open_journal(root / "home")
    lease = Lease(name="hook", goal="Measure.", allow=("files.*",), workspaces=(str(work),))
    token = operator_actions.grant(journal, lease).token
    env = os.environ | {"LIBRARIAN_HOME": str(root / "home"), "LIBRARIAN_TOKEN": token}
    given = {"file_path": str(work / "a"), "content": "a"}
    hook = ["-m", "fractal_librarian", "hook"]
    with in_background(make_app(wiring.make_broker(journal))) as url:
        ways = {
            "bare Python": (["-c", "pass"], "Read", ""),
            "Read, by the server": (hook, "Read", url),
            "Write, by the server": (hook, "Write", url),
            "Read, with no server": (hook, "Read", ""),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, (words, tool, address) in ways.items():
                sent = json.dumps({"tool_name": tool, "tool_input": given}).encode()
                began = time.perf_counter()
                said = subprocess.check_output(
                    [sys.executable, *words], input=sent, env=env | {"LIBRARIAN_URL": address}
                )
                times[name].append(time.perf_counter() - began)
                assert words is not hook or b'"allow"' in said, said
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder).resolve())
    bare = median(times["bare Python"])
    for name, seconds in times.items():
        middle = median(seconds)
        spread = f"median {middle * 1000:.0f} ms, worst {max(seconds) * 1000:.0f} ms"
        print(f"{name:<22} {middle / bare:5.1f} x  {spread}")


if __name__ == "__main__":
    main()
