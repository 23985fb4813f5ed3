import json
import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from fractal_librarian.lab.model import Completion
from fractal_librarian.service import webhook
from tests.lab import scripted
from tests.lab.scripted import Http, Scripted, chat_completion, invoke, last_reply, serving
from tests.listener import listening

pytest.importorskip("pydantic_ai")


@pytest.fixture
def receiver(monkeypatch):
    with listening("/hook", lambda _, sent: json.loads(sent)) as server:
        monkeypatch.setenv("LIBRARIAN_WEBHOOK_URL", server.url)
        yield server


@pytest.fixture
def lease(rig):
    path = rig.root / "nightly.toml"
    path.write_text(
        'name = "nightly"\ngoal = "Write the report."\nworkspaces = ["work"]\n'
        'allow = ["files.*"]\nask = ["files.delete"]\n'
    )
    return path


def words(lease, server):
    return "run", lease, "--model", "openai:pupil", "--base-url", server.url, "--unattended"


@pytest.fixture
def night(lease, librarian):
    def run(*steps, options=(), then="Which report do you mean?"):
        with serving(Scripted(*steps, then=then)) as server:
            return librarian(*words(lease, server), *options)

    return run


@pytest.fixture
def hanging(rig, lease):
    """Starts a real process, and yields it while its model is thinking."""

    @contextmanager
    def start(*steps):
        reached, released = threading.Event(), threading.Event()

        def hang(_):
            reached.set()
            released.wait(90)
            return "Too late."

        with (
            serving(Scripted(*steps, hang)) as server,
            rig.spawn(*words(lease, server), stderr=subprocess.DEVNULL) as process,
        ):
            try:
                assert reached.wait(90)
                yield process
            finally:
                process.kill()
                released.set()

    return start


def complete(messages):
    receipts = [last_reply(messages)["receipt"]]
    return invoke("mission.complete", summary="Wrote the report.", receipts=receipts)


def sending(number):
    """A step that signals the run, which is in this process, while it waits for its model."""

    def send(_):
        signal.pthread_kill(threading.main_thread().ident, number)
        return "Too late."

    return send


def rows(librarian, *options):
    return librarian("lease", "list", *options, "--json").json["missions"]


def warnings(librarian, monkeypatch, receiver, check):
    monkeypatch.setenv("LIBRARIAN_URL", receiver.url)  # so that no default port is asked
    found = librarian("doctor", "--json").json["findings"]
    return [f["found"] for f in found if f["check"] == check and f["verdict"] == "warning"]


def test_seven_nights_give_seven_notices_and_one_table_that_tells_them_apart(
    rig, night, hanging, receiver, librarian, monkeypatch
):
    write = invoke("files.write", path=rig.workspace / "report.txt", text="All is well.")
    look = invoke("files.list", path=rig.workspace)
    rig.grant(name="other")
    exits = [
        night(write, complete).status,
        night("Which <!channel> do you mean?").status,
        night(invoke("files.list", path=rig.outside)).status,
        night(invoke("files.delete", path=rig.workspace / "report.txt")).status,
    ]
    exits.append(night(look, sending(signal.SIGTERM)).status)
    with hanging(look) as process:
        process.kill()
        exits.append(process.wait(60))
    assert warnings(librarian, monkeypatch, receiver, "missions") == [
        "nightly-6 is abandoned: its unattended run was killed."
    ]
    exits.append(night(then=look, options=["--set", "budget.tokens=1"]).status)

    assert exits == [0, 1, 1, 1, 1, -signal.SIGKILL, 1]
    causes = [None, "paused", "stopped", "waiting", "interrupted", "killed", "stopped"]
    assert [(n["event"], n["mission"], n["cause"]) for n in receiver.got] == [
        ("ended", f"nightly-{number}", cause) for number, cause in enumerate(causes, 1)
    ]
    assert "channel" not in json.dumps(receiver.got)
    week = rows(librarian, "--series", "nightly", "--since", "7d")
    assert [row["state"] for row in week] == ["complete", *["given_up"] * 6]
    assert [row["refusals"] for row in week] == [0, 0, 1, 0, 0, 0, 0]
    assert [row["files_changed"] for row in week] == [1, 0, 0, 0, 0, 0, 0]
    assert all(row["tokens"] > 0 and row["seconds"] > 0 for row in week)
    table = librarian("lease", "list", "--series", "nightly").out.splitlines()[1:]
    telling = [
        "Wrote the report.",
        "do you mean?",
        "outside",
        "files.delete needed approval",
        "signal",
        "killed",
        "budget of 1 token",
    ]
    assert all(word in line for word, line in zip(telling, table, strict=True))
    assert len({n["message"].replace(n["mission"], "") for n in receiver.got}) == 7
    assert librarian("journal", "verify").status == 0


def test_a_hangup_ends_the_mission(night, receiver):
    previous = signal.signal(signal.SIGHUP, lambda *_: None)  # the tests may run under nohup
    try:
        assert night(sending(signal.SIGHUP)).status == 1
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert [(n["ending"], n["cause"]) for n in receiver.got] == [("given_up", "interrupted")]


def test_an_unexpected_error_ends_the_mission(night, receiver, librarian, monkeypatch):
    def fail(*_):
        raise RuntimeError("A defect.")

    monkeypatch.setattr("fractal_librarian.lab.runner.launch.run_mission", fail)
    with pytest.raises(RuntimeError, match="A defect"):
        night()
    assert [(n["ending"], n["cause"]) for n in receiver.got] == [("given_up", "crashed")]
    assert "A defect." in rows(librarian)[0]["reason"]


@pytest.mark.parametrize("usage", ["zero", "missing"])
def test_the_token_budget_holds_when_the_provider_gives_no_count(rig, lease, librarian, usage):
    look = invoke("files.list", path=rig.workspace)
    answer = chat_completion(Completion(look))
    if usage == "missing":
        del answer["usage"]
    with scripted.listening(lambda _: Http(200, answer)) as server:
        options = "--set", "budget.tokens=100", "--surface", "flat", "--most-turns", "2"
        assert librarian(*words(lease, server), *options).status == 1
    [row] = rows(librarian)
    assert (row["cause"], len(server.requests)) == ("stopped", 1)
    assert row["tokens"] > len(json.dumps(server.requests[0].body)) / 6  # tools are most of it


def test_a_run_that_cannot_start_says_so_and_leaves_the_working_one_alone(
    rig, night, hanging, receiver, librarian
):
    with hanging():
        assert night().status == 2
        assert [row["state"] for row in rows(librarian)] == ["active"]
    rig.workspace.rmdir()
    rig.workspace.write_text("no longer a folder")
    assert night().status == 2
    overlap, killed, no_folder = receiver.got
    assert (overlap["event"], no_folder["event"]) == ("not_started", "not_started")
    assert "series nightly is still working" in overlap["text"]
    assert str(rig.workspace) in no_folder["text"]
    assert killed["cause"] == "killed"


def test_a_notice_that_was_not_delivered_is_named_and_sent_by_the_next_run(
    night, receiver, librarian, monkeypatch
):
    monkeypatch.setattr(webhook.time, "sleep", lambda _: None)
    receiver.status = 503
    assert night(Http(401, {"error": {"message": "No credit."}})).status == 1
    assert warnings(librarian, monkeypatch, receiver, "webhook") == [
        "1 notice not delivered: nightly-1 (ended)."
    ]
    receiver.status = 200
    night(invoke("mission.give_up", reason="No data."))
    assert [(n["mission"], n["cause"]) for n in receiver.got] == [
        ("nightly-1", "fault"),
        ("nightly-2", None),
    ]
    assert warnings(librarian, monkeypatch, receiver, "webhook") == []
    receiver.status = 400
    night()
    assert "refused the last 1 notice" in warnings(librarian, monkeypatch, receiver, "webhook")[0]


def test_a_lease_that_runs_out_is_reported_once_and_not_taken_for_killed(
    night, receiver, librarian
):
    def slow(_):
        time.sleep(1)
        return "Still thinking."

    assert night(slow, options=["--set", "expires_in=1s"]).status == 1
    night()
    assert [n["ending"] for n in receiver.got] == ["expired", "given_up"]
    assert rows(librarian)[0]["state"] == "expired"


def test_a_reopened_night_goes_on_with_more_tokens_and_is_then_watched(
    rig, night, lease, librarian
):
    look = invoke("files.list", path=rig.workspace)
    night(then=look, options=["--set", "budget.tokens=1"])
    assert rows(librarian)[0]["calls"] == 1
    librarian("lease", "reopen", "nightly-1", "--reason", "Go on.")
    librarian("lease", "amend", "nightly-1", "--set", "budget.tokens+=100000")
    with serving(Scripted(look, "Which one?")) as server:
        librarian("run", "--resume", "nightly-1", "--base-url", server.url)
    night()
    assert [(row["state"], row["calls"]) for row in rows(librarian)] == [
        ("active", 2),
        ("given_up", 0),
    ]


def test_revoking_sends_its_notice_without_a_server(rig, receiver, librarian):
    librarian("lease", "revoke", rig.grant().mission)
    assert [(n["title"], n["ending"]) for n in receiver.got] == [("test-1 is revoked", "revoked")]


def test_the_files_column_follows_later_changes_and_an_undo(rig, librarian):
    agent, counts = rig.grant(), []
    for name in ("a", "b"):
        agent.invoke("files.write", path=rig.workspace / name, text=name)
        counts += [rows(librarian)[0]["files_changed"] for _ in range(2)]
    librarian("lease", "revoke", agent.mission)
    assert librarian("lease", "undo", agent.mission).status == 0
    assert [*counts, rows(librarian)[0]["files_changed"]] == [1, 1, 2, 2, 0]


def test_since_takes_a_duration_or_a_date(rig, librarian):
    rig.grant()
    counts = [len(rows(librarian, "--since", when)) for when in ("1h", "2001-01-01", "2999-01-01")]
    assert counts == [1, 1, 0]
    for bad in ("last week", "99999999999999d"):
        ran = librarian("lease", "list", "--since", bad)
        assert (ran.status, "such as 7d" in ran.err) == (2, True)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_timer_and_its_service(rig):
    program = rig.folder(".local/bin") / "librarian"
    program.touch(0o755)
    units = rig.folder("units")
    for unit in (Path(__file__).parents[3] / "deploy").glob("librarian-job@.*"):
        shutil.copy(unit, units)
    names = [units / f"librarian-job@nightly.{kind}" for kind in ("timer", "service")]
    env = os.environ | {"HOME": str(rig.root), "XDG_RUNTIME_DIR": str(rig.folder("run"))}
    ran = subprocess.run(
        ["systemd-analyze", "--user", "verify", *names], env=env, capture_output=True, check=False
    )
    assert (ran.returncode, b"librarian-job" in ran.stderr) == (0, False), ran.stderr
