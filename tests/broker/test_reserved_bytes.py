"""A job reserves bytes in advance. What it did not use is returned, even after a kill."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from fractal_librarian import Call, Effect, Pace, capability
from tests.rig import Agent, Rig


@capability("test.copy", effect=Effect.MUTATE, pace=Pace.RESUMABLE)
def copy(call: Call) -> dict[str, int]:
    """Write twice, and be killed the first time."""
    call.spend(1000)
    call.checkpoint("copying", 1, 2)
    call.spend(200)
    if not call.resumed:
        os.kill(os.getpid(), signal.SIGKILL)
    return {}


def test_after_a_kill_only_what_was_written_counts(rig):
    rig.offer(copy)
    agent = rig.grant()
    command = [sys.executable, "-m", __spec__.name, rig.root, agent.mission]
    killed = subprocess.run(command, cwd=Path(__file__).parents[2], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert agent.state.bytes_written > 10**8
    assert agent.invoke("test.copy").status == "ok"
    assert agent.state.bytes_written == 2 * 1200


if __name__ == "__main__":
    own = Rig(Path(sys.argv[1]))
    own.offer(copy)
    Agent(own.broker, sys.argv[2], "").invoke("test.copy")
