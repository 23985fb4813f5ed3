"""A real journal and broker in a temporary folder, and agents that call them."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.broker.operations import Broker
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring


@dataclass
class Agent:
    broker: Broker
    mission: str
    token: str

    def send(self, operation, body):
        raw = body if isinstance(body, bytes) else json.dumps(body, default=os.fspath).encode()
        return self.broker.answer(Operation(operation), self.mission, raw)

    def start(self, name, /, **arguments):
        return self.send("invoke", {"name": name, "arguments": arguments})

    def invoke(self, name, /, **arguments):
        """Invoke, and follow a job to its end."""
        reply = self.start(name, **arguments)
        while reply.status == "running":
            reply = self.start("jobs.status", job=reply.result["job"])
        return reply

    def follow(self, reply):
        """Make the call that a reply's `next` suggests."""
        call, _ = json.JSONDecoder().raw_decode(reply.next, reply.next.index("{"))
        return self.invoke(call["name"], **call["arguments"])

    @property
    def state(self):
        with self.broker.journal.reading() as reader:
            return load(reader, self.mission).state


class Rig:
    def __init__(self, root):
        self.root = root
        self.home = root / "home"
        self.source, self.destination, self.workspace, self.outside = (
            self.folder(name) for name in ("photos", "archive", "work", "outside")
        )
        self.journal = wiring.open_journal(self.home)
        self.broker = wiring.make_broker(self.journal)

    def folder(self, name):
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def grant(self, **terms):
        defaults = {
            "name": "test",
            "goal": "Sort the photos.",
            "sources": [self.source],
            "destinations": [self.destination],
            "workspaces": [self.workspace],
            "allow": ["*"],
        }
        plain = json.loads(json.dumps(defaults | terms, default=os.fspath))
        issued = operator_actions.grant(self.journal, Lease.model_validate(plain))
        return Agent(self.broker, issued.mission, issued.token)

    def offer(self, *capabilities):
        self.broker.catalogue.provide("tests", capabilities)

    @property
    def env(self):
        return {**os.environ, "LIBRARIAN_HOME": str(self.home)}

    def spawn(self, *words, **options):
        """Run the real command in a separate process."""
        command = [sys.executable, "-m", "fractal_librarian", *map(str, words)]
        return subprocess.Popen(command, **{"env": self.env, "text": True, **options})

    def hook_processes(self):
        """Return the ids of the background processes that hooks have started for this home."""
        found = []
        for link in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(link / "cwd").startswith(str(self.home / "hook")):
                    found.append(int(link.name))
        return found

    def close(self):
        self.broker.runner.close()
        if (self.home / "hook").is_dir():
            shutil.rmtree(self.home / "hook")
            eventually(lambda: not self.hook_processes())


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (seen := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return seen
