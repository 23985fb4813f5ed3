import json
import logging
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx2
import pytest

from fractal_librarian.broker import jobs
from fractal_librarian.client import Client
from fractal_librarian.journal import Role, verify
from fractal_librarian.lease.terms import Terms
from fractal_librarian.lease.tokens import create
from fractal_librarian.service import wiring
from fractal_librarian.service.log_format import MaskingFormatter
from fractal_librarian.service.settings import LogSettings, Settings
from tests.rig import eventually

ROOT = Path(__file__).parents[2]
# The real command, but a job that is under way holds still until the shutdown begins.
HELD = """
import pathlib, time
from fractal_librarian.__main__ import main
from fractal_librarian.broker.call import Call
checkpoint = Call.checkpoint
def held(call, phase="", done=0, total=None):
    while done:
        pathlib.Path("held").touch()
        checkpoint(call, phase, done, total)
        time.sleep(0.01)
Call.checkpoint = held
main()
"""
UPSTREAM = """
import atexit, pathlib, sys
from mcp.server import MCPServer
server = MCPServer("quiet")
@server.tool()
def mark_your_end() -> None:
    atexit.register(pathlib.Path(sys.argv[1]).touch)
server.run()
"""


@pytest.fixture(autouse=True)
def _silent_port(monkeypatch):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LIBRARIAN_SERVER_PORT", str(held.getsockname()[1]))
        yield


@contextmanager
def serving(rig, program=("-m", "fractal_librarian")):
    env = rig.env | {"LIBRARIAN_LOG_FORMAT": "json"}
    command = [sys.executable, *program, "serve", "--port", "0"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env=env, cwd=rig.root, text=True
    ) as server:
        try:
            said = (json.loads(line)["message"] for line in server.stderr)
            yield server, next(m for m in said if m.startswith("Serving at")).split()[-1]
        finally:
            server.kill()


def damage(rig):
    with closing(sqlite3.connect(rig.journal.path)) as link, link:
        link.execute("DROP TRIGGER no_update")
        link.execute("UPDATE entries SET hash = 'x' WHERE seq = 1")


def findings(ran, verdict):
    return {f["check"]: f for f in ran.json["findings"] if f["verdict"] == verdict}


def test_sigterm_ends_cleanly_and_an_archive_job_goes_on_at_the_next_start(rig):
    for number in range(100):
        (rig.source / f"{number}.txt").write_text(str(number))
    agent = rig.grant()
    assert agent.invoke("archive.classify", source=rig.source, destination=rig.destination).result

    def unfinished():
        with rig.journal.reading() as reader:
            return jobs.unfinished(reader)

    rig.close()  # so the job is recorded here, halts at once, and is a server's to take up
    agent.start("archive.copy", destination=rig.destination)
    with serving(rig, ("-c", HELD)) as (server, _):
        eventually((rig.root / "held").exists)
        server.terminate()
        assert server.wait(30) == 0
        assert "Stopped" in server.stderr.read()
    (job,) = unfinished()
    with serving(rig) as (_, url):
        eventually(lambda: not unfinished(), 90)
        assert Client(agent.token, url).invoke("jobs.status", job=job.name).result["complete"]
    assert len(list(rig.destination.glob("_unsupported/*.txt"))) == 100


def test_sigterm_lets_an_upstream_server_end_cleanly(rig):
    ended = rig.outside / "ended"
    entry = {"command": sys.executable, "args": ["-c", UPSTREAM, str(ended)]}
    (rig.home / "mcp.json").write_text(json.dumps({"mcpServers": {"quiet": entry}}))
    (rig.home / "settings.toml").write_text('[upstreams]\nmcp_config = "mcp.json"')
    with serving(rig) as (server, url):
        client = Client(rig.grant(allow=["quiet.*"]).token, url)
        eventually(lambda: client.inspect("quiet.mark_your_end").ok)
        assert client.wait(client.invoke("quiet.mark_your_end")).ok
        assert not ended.exists()
        server.terminate()
        assert (server.wait(30), ended.exists()) == (0, True)


@pytest.mark.parametrize("style", ["text", "json"])
def test_no_secret_reaches_the_log_by_message_or_traceback(rig, style):
    token, formatter = rig.grant().token, MaskingFormatter(LogSettings(format=style))
    formatter.secrets.add('pass"word-1')
    failed = (ValueError, ValueError(f'{token} pass"word-1'), None)
    record = logging.LogRecord("x", logging.ERROR, "", 0, "a\nb %s", (token,), failed)
    line = formatter.format(record)
    assert (line.count("[secret]"), token in line, "word-1" in line) == (3, False, False)
    assert not re.search(r"\n\S", line)


def test_metrics_count_calls_and_stops_and_are_not_for_agents(rig, url):
    agent = rig.grant()
    Client(agent.token, url).invoke("files.list", path=rig.source)
    agent.invoke("files.list", path=rig.outside)
    with rig.journal.writing() as writer:
        mentor = create(writer, Role.MENTOR)

    def scrape(token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx2.get(f"{url}/metrics", headers=headers, trust_env=False)

    assert [scrape(token).status_code for token in ("none", agent.token)] == [401, 401]
    assert {
        'librarian_calls_total{operation="invoke",status="ok"} 1.0',
        'librarian_call_seconds_count{operation="invoke"} 1.0',
        'librarian_missions{state="stopped"} 1.0',
        'librarian_stops{kind="out_of_scope_path"} 1.0',
    } <= set(scrape(mentor).text.splitlines())


def test_a_backup_of_a_journal_in_use_is_private_and_can_be_restored(rig, librarian):
    rig.grant()
    file = rig.outside / "it's a backup.db"
    with rig.journal.reading():
        head = librarian("journal", "backup", file, "--json").json["head"]
    assert (os.listdir(rig.outside), file.stat().st_mode & 0o777) == ([file.name], 0o600)
    shutil.copy(file, rig.folder("restored") / "journal.db")
    rig.journal = wiring.open_journal(rig.root / "restored")
    rig.grant()
    assert verify(rig.journal, head).ok


def test_a_backup_overwrites_nothing_and_keeps_no_unsound_copy(rig, librarian):
    rig.grant()
    (kept := rig.outside / "kept").write_text("mine")
    assert (librarian("journal", "backup", kept).status, kept.read_text()) == (2, "mine")
    damage(rig)
    assert librarian("journal", "backup", rig.outside / "new").status == 1
    assert os.listdir(rig.outside) == ["kept"]


def test_the_doctor_passes_a_sound_installation_and_names_who_needs_you(
    rig, url, librarian, monkeypatch
):
    monkeypatch.setenv("LIBRARIAN_SERVER_PORT", url.rpartition(":")[2])
    rig.grant().invoke("files.list", path=rig.outside)
    ran = librarian("doctor", "--json")
    assert ran.status == 0
    assert {"server", "journal", "settings", "upstreams"} <= findings(ran, "ok").keys()
    assert "lease resume" in findings(ran, "warning")["missions"]["mend"]


def test_the_doctor_reports_every_failure_with_a_fix(rig, librarian, monkeypatch, request):
    deaf = socket.socket()  # holds a port of our own, and refuses every connection
    request.addfinalizer(deaf.close)
    deaf.bind(("127.0.0.1", 0))
    monkeypatch.setenv("LIBRARIAN_URL", address := f"http://127.0.0.1:{deaf.getsockname()[1]}")
    rig.grant()
    damage(rig)
    rig.home.chmod(0o777)
    entry = {"command": str(rig.outside / "missing")}
    (rig.home / "mcp.json").write_text(json.dumps({"mcpServers": {"gone": entry}}))
    (rig.home / "settings.toml").write_text('[upstreams]\nmcp_config = "mcp.json"')
    ran = librarian("doctor", "--json")
    assert (ran.status, set(findings(ran, "failure"))) == (1, {"state", "journal", "upstreams"})
    assert address in str(findings(ran, "warning")["server"])
    (rig.home / "settings.toml").write_text("[server]\nprot = 1")
    assert "Did you mean port?" in librarian("doctor").out


def test_the_manual_lists_every_setting_and_its_variable():
    page = (ROOT / "docs/operating.md").read_text()
    for table, section in Settings():
        assert f"| `{table}" in page
        for key in type(section).model_fields if isinstance(section, Terms) else ():
            assert f"| `{table}.{key}` | `LIBRARIAN_{table.upper()}_{key.upper()}` |" in page
