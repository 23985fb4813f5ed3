import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fractal_librarian
from fractal_librarian.lease import operator_actions
from fractal_librarian.service.hook import background
from tests.rig import eventually
from tests.service.hook.test_decision import payload, verdict

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


@pytest.fixture
def hook(rig):
    """Runs the hook as `connect` sets it up, with nothing listening at the server's address."""

    def run(token, tool="Read", path="a", **env):
        env = rig.env | {"LIBRARIAN_URL": url, "LIBRARIAN_TOKEN": token} | env
        words = [sys.executable, "-P", "-X", "importtime", "-m", "fractal_librarian", "hook"]
        sent = payload(rig.workspace, tool, file_path=path, content="x")
        ran = subprocess.run(words, input=sent, env=env, text=True, capture_output=True, check=True)
        run.imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
        return verdict(json.loads(ran.stdout))

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield run


def test_one_process_records_every_call_and_obeys_a_revocation(rig, hook):
    agent, other = rig.grant(), rig.grant()
    assert hook(agent.token) == "allow"
    (process,) = rig.hook_processes()
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda n: hook(other.token, "Write", f"{n}"), range(6))) == {"allow"}
    assert not hook.imported & {"json", "socket", "pydantic"}
    assert (agent.state.calls, other.state.calls) == (1, 6)
    assert hook("wrong") == "deny"
    operator_actions.revoke(rig.journal, agent.mission)
    assert hook(agent.token) == "halt"
    assert hook(other.token, path=rig.outside / "a") == "halt"
    assert rig.hook_processes() == [process]
    assert agent.token.encode() not in Path(f"/proc/{process}/environ").read_bytes()
    (listening,) = (rig.home / "hook").glob("*.socket")
    assert not (listening.stat().st_mode | listening.parent.stat().st_mode) & 0o077


def test_new_settings_and_a_replaced_journal_apply_to_the_next_call(rig, hook):
    agent = rig.grant()
    assert hook(agent.token, "Write") == "allow"
    (rig.home / "settings.toml").write_text("[snapshots")
    assert hook(agent.token, "Write", "b") == "deny"
    assert hook(agent.token) == "allow"
    for file in rig.home.glob("journal.db*"):
        file.rename(rig.outside / file.name)
    assert hook(agent.token) == "deny"


def test_a_hook_with_another_environment_gets_another_process(rig, hook):
    agent = rig.grant()
    assert hook(agent.token, path="~/a", HOME=str(rig.workspace)) == "allow"
    assert hook(agent.token, path="~/a", HOME=str(rig.outside)) == "halt"


def test_a_killed_process_is_replaced_and_so_is_one_whose_code_changed(rig, hook):
    code = shutil.copytree(fractal_librarian.__path__[0], rig.root / "code/fractal_librarian")
    agent, env = rig.grant(), {"PYTHONPATH": str(code.parent)}
    assert hook(agent.token, **env) == "allow"
    os.kill(*rig.hook_processes(), signal.SIGKILL)
    eventually(lambda: not rig.hook_processes())
    assert hook(agent.token, **env) == "allow"
    assert agent.state.calls == 2
    with (code / "service/hook/decision.py").open("a") as file:
        file.write("clear = lambda *_: answers.deny('Upgraded.')\n")
    assert hook(agent.token, **env) == "deny"
    eventually(lambda: len(rig.hook_processes()) == 1)


def test_half_an_answer_denies_and_the_call_is_not_sent_again(rig, hook, monkeypatch):
    agent = rig.grant()
    hook(agent.token)
    monkeypatch.chdir(rig.home / "hook")
    (name,) = Path().glob("*.socket")
    name.unlink()
    with socket.create_server(str(name), family=socket.AF_UNIX) as listener:

        def answer_in_part():
            with listener.accept()[0] as connection, connection.makefile("rb") as stream:
                connection.sendall(b"\n")
                stream.read()
                connection.sendall(b'{"hookSpecificOutput": ')

        threading.Thread(target=answer_in_part, daemon=True).start()
        assert hook(agent.token) == "deny"
    monkeypatch.chdir(rig.root)
    assert agent.state.calls == 1


def test_where_no_process_can_start_the_hook_decides_by_itself(rig, hook):
    (rig.home / "hook").touch()
    agent = rig.grant()
    assert hook(agent.token) == "allow"
    assert (agent.state.calls, rig.hook_processes()) == (1, [])


def test_an_idle_process_ends_and_removes_its_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listener = socket.create_server("idle", family=socket.AF_UNIX)
    background.serve(listener, "idle", os.stat("idle").st_ino, idle=0)
    assert not os.path.exists("idle")
