"""How long `librarian hook` takes, start to exit, beside a Python that does nothing.

The hook is run as `librarian connect` sets it up. With no server, its address refuses connections,
and the first call starts the background process that answers the later ones. Exits with 1 if a
later call takes over three times as long as Python.
"""

import compileall
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import fractal_librarian
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring
from fractal_librarian.service.hook.background_client import FOLDER
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

STARTS = 3
ROUNDS = 5
MOST = 3
PAUSE_SECONDS = 0.05
"""An agent's calls have a model's turn between them, so none waits for the one before."""

BARE = ["-c", "pass"]
HOOK = ["-P", "-m", "fractal_librarian", "hook"]


def grant(home: Path, work: Path) -> dict[str, str]:
    """Return the hook's environment. The journal is closed, as it is when nothing else runs."""
    work.mkdir()
    journal = wiring.open_journal(home)
    lease = Lease(name="hook", goal="Measure.", allow=("files.*",), workspaces=(str(work),))
    token = operator_actions.grant(journal, lease).token
    journal.close()
    return os.environ | {"LIBRARIAN_HOME": str(home), "LIBRARIAN_TOKEN": token, "PWD": str(work)}


def seconds(words: list[str], env: dict[str, str], tool: str, event: str = "PreToolUse") -> float:
    file = Path(env["PWD"], "a")
    given = {"file_path": str(file), "content": "a"}
    sent = {"hook_event_name": event, "tool_name": tool, "tool_input": given, "tool_use_id": "1"}
    if event == "PostToolUse":
        file.write_text(str(time.time()))
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    said = subprocess.check_output(
        [sys.executable, *words], input=json.dumps(sent).encode(), env=env
    )
    took = time.perf_counter() - began
    assert words is BARE or event == "PostToolUse" or b'"allow"' in said, said
    return took


def measure(root: Path) -> dict[str, list[float]]:
    alone, served = grant(root / "alone", root / "a"), grant(root / "served", root / "b")
    times: dict[str, list[float]] = defaultdict(list)
    app = make_app(wiring.make_broker(wiring.open_journal(root / "served")))
    with in_background(app) as url, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        alone["LIBRARIAN_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        served["LIBRARIAN_URL"] = url
        for _ in range(STARTS):
            times["No server, first call"].append(seconds(HOOK, alone, "Read"))
            for _ in range(ROUNDS):
                times["Bare Python"].append(seconds(BARE, alone, "Read"))
                for way, env in (("No server, later", alone), ("Server,", served)):
                    times[f"{way} Read"].append(seconds(HOOK, env, "Read"))
                    times[f"{way} Write"].append(seconds(HOOK, env, "Write"))
                    times[f"{way} after Write"].append(seconds(HOOK, env, "Write", "PostToolUse"))
            shutil.rmtree(root / "alone" / FOLDER)  # This ends the background process.
            time.sleep(0.6)
    return times


def main() -> int:
    compileall.compile_dir(fractal_librarian.__path__[0], quiet=1)  # as an installer does
    with tempfile.TemporaryDirectory() as folder:
        times = measure(Path(folder).resolve())
    ratios = {name: median(all_) / median(times["Bare Python"]) for name, all_ in times.items()}
    for name, taken in sorted(times.items()):
        spread = f"median {median(taken) * 1000:.0f} ms, worst {max(taken) * 1000:.0f} ms"
        print(f"{name:<30} {ratios[name]:5.1f} x  {spread}")
    return int(any(ratio > MOST for name, ratio in ratios.items() if "later" in name))


if __name__ == "__main__":
    sys.exit(main())
