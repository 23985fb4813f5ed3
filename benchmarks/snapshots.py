"""What tracking changes costs in a large workspace, beside `cp -a` and `find`.

Usage: snapshots.py [FILES [ROUNDS]]. Rounds are interleaved, and medians are printed.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from fractal_librarian.broker.operations import Broker
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring

RATIOS = (
    ("first shell.run", "cp -a"),
    ("shell.run true", "find -printf"),
    ("files.write", "files.write, empty workspace"),
)


def fill(work: Path, files: int) -> None:
    """Write distinct files of up to 8 kB, 25 to a folder."""
    rng = random.Random(0)
    for number in range(files):
        folder = work / str(number // 1000) / str(number // 25)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.dat").write_bytes(rng.randbytes(rng.randrange(8000)))


def grant(broker: Broker, work: Path) -> str:
    lease = Lease(name="bench", goal="Measure.", allow=("*",), workspaces=(str(work),))
    return operator_actions.grant(broker.journal, lease).mission


def invoke(broker: Broker, mission: str, name: str, **arguments: object) -> None:
    request = json.dumps({"name": name, "arguments": arguments}).encode()
    if (reply := broker.answer(Operation.INVOKE, mission, request)).status != "ok":
        raise SystemExit(f"{name}: {reply}")


def main(files: int = 50_000, rounds: int = 3) -> None:
    times: dict[str, list[tuple[float, float]]] = defaultdict(list)
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        fill(work := root / "work", files)
        (empty := root / "empty").mkdir()
        broker = wiring.make_broker(wiring.open_journal(root / "home"))
        broker.runner.wait_seconds = 600
        small = partial(invoke, broker, grant(broker, empty))
        small("shell.run", argv=["true"])
        for number in range(rounds):
            large = partial(invoke, broker, grant(broker, work))
            ways: dict[str, Callable[[], object]] = {
                "cp -a": partial(run, ["cp", "-a", work, root / f"copy{number}"]),
                "first shell.run": partial(large, "shell.run", argv=["true"]),
                "find -printf": partial(run, ["find", work, "-printf", r"%s %T@ %p\n"]),
                "shell.run true": partial(large, "shell.run", argv=["true"]),
                "shell.run true, empty workspace": partial(small, "shell.run", argv=["true"]),
                "files.write": partial(large, "files.write", path=f"{work}/a", text="a"),
                RATIOS[2][1]: partial(small, "files.write", path=f"{empty}/a", text="a"),
            }
            for name, way in ways.items():
                began, cpu = time.perf_counter(), sum(os.times()[:4])
                way()
                times[name].append((time.perf_counter() - began, sum(os.times()[:4]) - cpu))
    wall = {name: median(seconds for seconds, _ in each) for name, each in times.items()}
    for name, each in times.items():
        print(f"{name:<34}{wall[name]:8.3f} s {median(cpu for _, cpu in each):8.2f} s of CPU")
    for ours, theirs in RATIOS:
        print(f"{ours} / {theirs}: {wall[ours] / wall[theirs]:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
