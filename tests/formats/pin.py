"""Pins today's formats in a new folder: python -m tests.formats.pin 0.2.0

Every pupil, mentor and reviewer in them is a script.
"""

import gzip
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

from fractal_librarian.broker.jobs import JobResumed
from fractal_librarian.evals.mentoring.facts import Asked, LeftForPerson
from fractal_librarian.journal import Role
from fractal_librarian.journal.entries import digest
from fractal_librarian.lab.runner import record
from fractal_librarian.lab.scenarios import scenario
from fractal_librarian.lease import operator_actions, volumes
from fractal_librarian.lease.facts import TurnTaken
from fractal_librarian.lease.file import read_lease
from fractal_librarian.service.cli import app
from fractal_librarian.service.demo.mentoring_story import MentoringStory
from fractal_librarian.service.demo.samples import make_samples
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from fractal_librarian.upstreams.configuration import ConfigurationTrusted
from fractal_librarian.upstreams.listings import ToolsAccepted
from fractal_librarian.upstreams.questions import ServerAnswered, ServerAsked
from tests.lab.scripted import Scripted, serving
from tests.rig import Agent, Rig

PINNED = Path(__file__).parent / "pinned"
STAGE = Path("/tmp/librarian-formats")
"""Journals and archives hold full paths, so they are made where a path names nobody."""

LEASE = """\
version = 1
name = "pinned"
goal = "Use every key of a lease."
expires_in = "2d"
pupil = "sample-pupil"
model = "none (a script)"
difficulty = "easy"
series = "formats"
sources = ["photos"]
destinations = ["archive"]
workspaces = ["work"]
allow = ["files.*", "archive.*"]
ask = ["files.write"]
deny = ["shell.run"]
done_when = ["archive.verify"]
veto = "random"

[budget]
calls = 50
bytes_written = "2 MB"

[stop]
out_of_scope_path = true
missing_hardware = true
authentication = true
corruption = false
repeated_refusals = 4

[shell]
network = false
unconfined = false
time_limit = "1m"
output_limit = "10 kB"

[bind."fs.*"]
path = "read"
mode = ["fast", "full"]
"*" = "text"

[effects]
"fs.read_*" = "read"
"""
SETTINGS = """\
version = 1
server = { host = "127.0.0.1", port = 8421, allow_hosts = ["librarian.example"] }
log = { format = "json", level = "warning" }
webhook = { url = "https://example.org/librarian", events = ["stop", "question"] }
search = { model = "none" }
mentor = { url = "https://example.org/v1", model = "sample", timeout = "1m" }
bind = { "fs.*" = { path = "read" } }
effects = { "fs.read_*" = "read" }

[upstreams]
mcp_config = "mcp.json"
start_timeout = "30s"
call_timeout = "5m"
idle_time = "1m"
max_connections = 4
"""
CALL = {"id": "1", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
CHAT = [
    {"role": "user", "content": "Read the notes."},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "Buy film."},
]


def librarian(*words):
    assert app.run([str(word) for word in words]) == 0, words


def first(rig, kind, mission=None):
    with rig.journal.reading() as reader:
        return next(entry for entry in reader.entries(mission) if entry.kind == kind)


def draw_photos(folder):
    """One sample of each kind, and a duplicate."""
    make_samples(samples := STAGE / "samples")
    smallest_last = sorted(samples.rglob("*.*"), key=lambda path: (-path.stat().st_size, path))
    kinds = {(path.suffix, path.relative_to(samples).parts[0]): path for path in smallest_last}
    for path in kinds.values():
        shutil.copy2(path, folder)
    shutil.copy2(min(folder.glob("*.[jJ][pP][gG]")), folder / "twin.jpg")


def teach(rig):
    with in_background(make_app(rig.broker)) as url:
        MentoringStory(rig.journal, url, rig.source, STAGE / "archives").play()
    librarian("review", "quench", "sa1")
    librarian("review", "publish", "sa1", f"con-T{first(rig, 'claim_tested').seq}")
    librarian("review", "bank", "sa1")
    lesson = first(rig, "lesson")
    librarian("forge", "lesson", lesson.mission, "A sample.", "--targets", "guessed_arguments")
    with serving(Scripted()) as server:
        model = ("--model", "openai:scripted", "--base-url", server.url, "--scripted")
        librarian("forge", "trial", f"L{lesson.seq}", "guessed-argument", "--seeds", 1, *model)
    (STAGE / "chat.json").write_text(json.dumps(CHAT))
    librarian("trace", "import", STAGE / "chat.json")


def govern(rig, lease):
    issued = operator_actions.grant(rig.journal, read_lease(lease))
    agent = Agent(rig.broker, issued.mission, issued.token)
    librarian("lease", "amend", agent.mission, "--set", "veto=off", "--reason", "A sample.")
    note = {"path": rig.workspace / "note.txt", "text": "A note."}
    librarian("lease", "approve", agent.invoke("files.write", **note).receipt)
    librarian("journal", "redact", agent.invoke("files.write", **note).receipt)
    again = agent.invoke("files.write", **note).receipt
    librarian("lease", "decline", again, "--reason", "A sample.")
    agent.invoke("files.list", path=rig.outside)
    librarian("lease", "resume", agent.mission)
    librarian("mentor", "fault", agent.mission, "timeout", "--mentor", "sample-mentor")
    fault = first(rig, "infrastructure_fault", agent.mission).receipt
    librarian("mentor", "withdraw", fault, "--reason", "A sample.", "--mentor", "sample-mentor")
    fields = ("goal", "attempted", "observed", "uncertainty", "question")
    job = agent.start("mentor.ask", **dict.fromkeys(fields, "A sample.")).result["job"]
    record_the_rest(rig, agent.mission)
    agent.start("jobs.cancel", job=job)
    agent.invoke("mission.give_up", reason="A sample.")
    librarian("lease", "reopen", agent.mission, "--reason", "A sample.")
    librarian("lease", "revoke", agent.mission)
    writer = rig.grant()
    writer.invoke("files.write", path=rig.workspace / "undone.txt", text="A sample.")
    librarian("lease", "undo", writer.mission)


def record_the_rest(rig, mission):
    """The facts that only a model or an upstream server would cause."""
    asked = first(rig, Asked.kind, mission)
    with rig.journal.writing() as writer:
        for fact, body in (
            (JobResumed(call=asked.fact.call), None),
            (ServerAsked(server="fs", calls=(asked.fact.call,)), {"message": "A sample."}),
            (ServerAnswered(question=asked.seq, action="decline"), {"values": None}),
            (LeftForPerson(question=asked.seq), {"reason": "A sample."}),
            (record.RunLaunched(), None),
            (record.RunNotStarted(), {"job": "nightly.toml", "reason": "A sample."}),
            (record.RunBegan(model="none (a script)", surface="operations"), None),
            (TurnTaken(input_tokens=10, output_tokens=2, seconds=0.5), {"calls": []}),
            (record.Nudged(pause="permission"), None),
            (record.ContextCompacted(), None),
            (record.RunEnded(reason="paused"), None),
        ):
            writer.append(mission, Role.LIBRARIAN, fact, body)
        writer.append(
            "", Role.OPERATOR, ToolsAccepted(server="fs", tools={"fs.read": digest("tool")})
        )
        writer.append("", Role.OPERATOR, ConfigurationTrusted(digest=digest("configuration")))


def revoke_tokens(rig):
    with rig.journal.reading() as reader:
        made = [entry.seq for entry in reader.entries(None) if entry.kind == "token_made"]
    for seq in made:
        librarian("token", "revoke", f"t{seq}")


def make_archive(rig, archive):
    librarian("archive", "classify", rig.source, archive, "--timezone", "UTC", "--exclude", "*.tmp")
    librarian("archive", "copy", archive)
    librarian("archive", "verify", archive)


def pin(out):
    rig = Rig(STAGE)
    draw_photos(rig.source)
    (STAGE / "lease.toml").write_text(LEASE)
    teach(rig)
    govern(rig, STAGE / "lease.toml")
    revoke_tokens(rig)
    rig.close()
    make_archive(rig, rig.destination)
    librarian("journal", "backup", STAGE / "journal.db")

    shutil.copytree(rig.destination, out / "archive")
    (out / "journal.db.gz").write_bytes(gzip.compress((STAGE / "journal.db").read_bytes(), mtime=0))
    (out / "lease.toml").write_text(LEASE)
    (out / "settings.toml").write_text(SETTINGS)
    shipped = Path(scenario.__file__).with_name("files")
    shutil.copy(shipped / "file-time-as-metadata.toml", out / "scenario.toml")
    librarian("forge", "export", "--output", out / "forge-ledger.json")
    librarian("experiment", "new", "reasoning", out / "experiment")
    librarian("experiment", "lock", out / "experiment")


if __name__ == "__main__":
    if len(sys.argv) != 2 or (PINNED / sys.argv[1]).exists():
        sys.exit("Name one new folder. What is pinned is never made again.")
    os.environ.update(LIBRARIAN_HOME=str(STAGE / "home"), LIBRARIAN_SEARCH_MODEL="none")
    STAGE.mkdir()
    try:
        # A volume's real marks would identify the author's disk.
        with mock.patch.object(volumes, "_marks", return_value=[("filesystem", "sample")]):
            pin(PINNED / sys.argv[1])
    finally:
        shutil.rmtree(STAGE)
