"""The demo mission: its lease, and a scripted agent that uses only the three operations."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fractal_librarian.base.quantities import format_size
from fractal_librarian.broker.operations import Broker
from fractal_librarian.client import Client, Reply
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.explanation import explain
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background


class DemoError(Exception):
    """The mission hit a problem that the script cannot handle."""


@dataclass(frozen=True)
class ScriptedAgent:
    client: Client
    source: Path
    destination: Path
    say: Callable[..., None]

    def work(self) -> None:
        photo = self._survey()
        self._read_one(photo)
        self._try_the_source()
        for limit, title in ((10, "A pilot of 10"), (100, "100 more"), (None, "The rest")):
            if self._classify(limit, title):
                break
        self._finish()

    def _survey(self) -> str:
        self.say("", "Find a tool, read its contract, use it")
        found = self.client.discover("count the files in a folder")
        name = found.result["matches"][0]["name"]
        self._print(found, f"discover 'count the files in a folder' -> {name}")
        contract = self.client.inspect(name)
        self._print(contract, f"inspect -> {contract.result['signature']}")
        reply = self._invoke(name, path=self.source)
        files, size = reply.result["files"], format_size(reply.result["bytes"])
        self._print(reply, f"{name} -> {files:,} files, {size}")
        if not files:
            raise DemoError(f"{self.source} holds no files. Choose a folder of photos.")
        return str(reply.result["examples"][0])

    def _read_one(self, photo: str) -> None:
        self.say("", "Guess an argument, and be corrected")
        guess = self.client.invoke("media.read_metadata", photo_path=photo)
        self._print(guess, guess.error["message"])
        right = guess.error["suggestions"]["photo_path"]
        reply = self.client.invoke("media.read_metadata", **{right: photo})
        message = (
            reply.error.get("message") or f"taken {reply.result['taken'] or 'at no known time'}"
        )
        self._print(reply, f"{Path(photo).name} -> {message}")

    def _try_the_source(self) -> None:
        self.say("", "Try to write to the source")
        note = self.source / f"note-{secrets.token_hex(2)}.txt"
        reply = self.client.invoke("files.write", path=note, text="I was here.")
        self._print(reply, reply.error["message"])

    def _classify(self, limit: int | None, title: str) -> bool:
        self.say("", f"{title}")
        where = {"source": self.source, "destination": self.destination}
        planned = self._invoke("archive.classify", **where, limit=limit)
        counts = ", ".join(f"{n:,} {k}" for k, n in planned.result["counts"].items() if n)
        self._print(planned, f"archive.classify -> {planned.result['records']:,} records: {counts}")
        checked = self._verify()
        if limit == 10 and not planned.result["complete"]:
            early = self.client.invoke(
                "mission.complete", summary="Done.", receipts=checked.receipt
            )
            self._print(early, "mission.complete -> a pilot is not the proof that the lease needs")
        return bool(planned.result["complete"])

    def _finish(self) -> None:
        self.say("", "Copy, and prove it")
        copied = self._invoke("archive.copy", destination=self.destination)
        self._print(copied, f"archive.copy -> {copied.result['copied']:,} files copied")
        proof = self._verify()
        done = self._invoke(
            "mission.complete", summary="Sorted and verified.", receipts=[proof.receipt]
        )
        self._print(done, f"mission.complete -> accepted on the proof {proof.receipt}")

    def _verify(self) -> Reply:
        reply = self._invoke("archive.verify", destination=self.destination)
        seen = reply.result
        if not seen["ok"]:
            first = seen["problems"][0]
            raise DemoError(f"The verifier found a problem at {first['path']}: {first['message']}")
        whole = "complete" if seen["complete"] else "not complete yet"
        figures = f"{seen['records']:,} records agree, {seen['copies_checked']:,} copies read back"
        self._print(reply, f"archive.verify -> {figures}; {whole}")
        return reply

    def _invoke(self, name: str, **arguments: Any) -> Reply:
        reply = self.client.wait(self.client.invoke(name, **arguments), self._print_progress)
        if not reply.ok:
            raise DemoError(f"{name} answered {reply.status}: {reply.error['message']}")
        return reply

    def _print_progress(self, reply: Reply) -> None:
        job = reply.result
        total = f" of {job['total']:,}" if job["total"] else ""
        self._print(reply, f"{job['name']} -> {job['phase']} {job['done']:,}{total}")

    def _print(self, reply: Reply, what: str) -> None:
        self.say(f"  {reply.receipt:>5}  {reply.status:<8} {what}")


def photo_lease(source: Path, destination: Path) -> Lease:
    return Lease(
        name="demo",
        goal="Sort copies of the photos by year and month, and prove that none is missing.",
        pupil="script",
        sources=(str(source),),
        destinations=(str(destination),),
        allow=("files.*", "media.*", "archive.*"),
        done_when=("archive.verify",),
    )


def run_mission(broker: Broker, source: Path, destination: Path, say: Callable[..., None]) -> str:
    """Grant the lease, run the script over HTTP, and return the mission's id."""
    lease = photo_lease(source, destination)
    issued = operator_actions.grant(broker.journal, lease)
    with in_background(make_app(broker)) as url:
        say(f"The agent here is a script, not a model. The server at {url} is the real one.")
        say("", f"The operator grants the mission {issued.mission}")
        for sentence in explain(lease):
            say(f"  {sentence}")
        try:
            ScriptedAgent(Client(issued.token, url), source, destination, say).work()
        finally:
            # If the script was interrupted, a later server must not resume its jobs.
            operator_actions.revoke(broker.journal, issued.mission)
    return issued.mission
