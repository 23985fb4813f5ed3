import hmac
import json

import pytest

from fractal_librarian.lab.runner.unattended import record_not_started
from fractal_librarian.service.settings import WebhookSettings
from fractal_librarian.service.webhook import WebhookSender, notifying
from tests.listener import listening
from tests.rig import eventually


@pytest.fixture
def receiver():
    with listening("/hook", lambda post, sent: (json.loads(sent), sent, post.headers)) as server:
        yield server


def test_approvals_jobs_and_stops_are_sent_once_each_without_the_agents_text(rig, receiver):
    sender = WebhookSender(
        rig.journal, WebhookSettings(url=receiver.url, secret="shared"), min_job_seconds=0
    )
    agent = rig.grant(ask=["files.write"])
    for _ in range(3):
        agent.invoke("files.write", path=rig.workspace / "a", text="private words")
    agent.invoke("files.inventory", path=rig.source)
    agent.invoke("files.stat", path=rig.outside / "private words")
    assert sender.deliver()
    assert sender.deliver()
    assert [notice["event"] for notice, *_ in receiver.got] == ["approval", "job", "stop"]
    for _, body, headers in receiver.got:
        assert b"private words" not in body
        signed = hmac.new(b"shared", body, "sha256").hexdigest()
        assert headers["X-Librarian-Signature"] == f"sha256={signed}"


def test_a_notice_outlasts_a_failing_receiver_and_a_restart(rig, receiver):
    sender = WebhookSender(rig.journal, WebhookSettings(url=receiver.url))
    rig.grant().invoke("files.stat", path=rig.outside)
    receiver.status = 503
    assert not sender.deliver()
    receiver.status = 200
    with notifying(rig.journal, WebhookSettings(url=receiver.url)):
        ((notice, *_),) = eventually(lambda: receiver.got)
    assert "librarian lease resume test-1" in notice["text"]


def test_neither_history_nor_unwanted_events_are_sent(rig, receiver):
    rig.grant(ask=["files.list"]).invoke("files.list", path=rig.source)
    sender = WebhookSender(rig.journal, WebhookSettings(url=receiver.url, events=["approval"]))
    rig.grant().invoke("files.stat", path=rig.outside)
    assert sender.deliver()
    assert receiver.got == []


def test_each_ending_is_sent_with_the_agents_words_only_in_the_reason(rig, receiver, librarian):
    sender = WebhookSender(rig.journal, WebhookSettings(url=receiver.url))
    agent = rig.grant()
    agent.invoke("mission.complete", summary="Done.", receipts=[])
    librarian("lease", "reopen", "test", "--reason", "Not done.")
    agent.invoke("mission.give_up", reason="No log.")
    librarian("lease", "revoke", rig.grant().mission)
    assert sender.deliver()
    notices = [notice for notice, *_ in receiver.got]
    assert [(n["event"], n["ending"], n["proved"], n["reason"]) for n in notices] == [
        ("ended", "complete", False, None),
        ("ended", "given_up", None, "No log."),
        ("ended", "revoked", None, None),
    ]
    assert "complete (unproved)" in notices[0]["text"]
    assert "No log" not in notices[1]["text"]


def test_slack_gets_escaped_text_and_ntfy_is_told_which_fields_to_show(rig, receiver):
    sender = WebhookSender(rig.journal, WebhookSettings(url=receiver.url))
    record_not_started(rig.journal, "<!channel>.toml", "Q&A is missing.")
    assert sender.deliver()
    ((notice, _, headers),) = receiver.got
    assert notice["text"] == "&lt;!channel&gt;.toml did not start. Q&amp;A is missing."
    assert headers["X-Template"] == "yes"
    assert [notice[headers[name].strip("{.}")] for name in ("X-Title", "X-Message")] == [
        "<!channel>.toml did not start",
        "<!channel>.toml did not start. Q&A is missing.",
    ]


def test_a_cursor_with_only_an_entry_number_is_continued(rig, receiver, librarian):
    librarian("lease", "revoke", rig.grant().mission)
    (rig.home / "webhook.cursor").write_bytes(b"%20d" % 1)
    assert WebhookSender(rig.journal, WebhookSettings(url=receiver.url)).deliver()
    assert [notice["ending"] for notice, *_ in receiver.got] == ["revoked"]
