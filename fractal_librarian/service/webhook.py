"""Notifies the operator's webhook of stops, approvals, questions, finished jobs and endings.

A background thread follows the journal, and saves its position in a cursor file. So no call waits
for the receiver, and events that happened while no server ran are still sent. Receivers
show a notice's `text`, so it never includes what an agent wrote. Only `reason` may.
"""

import hmac
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx2

from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.text import gist
from fractal_librarian.broker.jobs import name_of
from fractal_librarian.evals.mentoring.facts import Asked
from fractal_librarian.journal import Entry, Journal, JournalError, Json, Reader, to_json
from fractal_librarian.lease.facts import (
    Amended,
    Completed,
    GaveUp,
    Granted,
    Replied,
    Revoked,
    Status,
    Stopped,
)
from fractal_librarian.lease.mission_state import MissionStatus, load
from fractal_librarian.lease.terms import always_allowed
from fractal_librarian.service.settings import WebhookEvent, WebhookSettings
from fractal_librarian.upstreams.questions import ServerAsked

log = logging.getLogger(__name__)

_BATCH_SIZE = 2000
_MAX_REASON = 300
_MAX_RETRY_SECONDS = 300.0
_PERMANENT_ERRORS = (400, 413, 422)  # retrying these would block every later notice
_MIN_JOB_SECONDS = 3  # the end of a shorter job is not worth a notice


@dataclass(frozen=True)
class WebhookNotice:
    event: WebhookEvent
    entry: Entry
    text: str
    details: Json = field(default_factory=dict)

    def encode(self) -> bytes:
        entry = self.entry
        where = {"mission": entry.mission, "receipt": entry.receipt, "at": entry.at.isoformat()}
        fields = {"version": 1, "event": self.event, **where, "text": self.text, **self.details}
        return to_json(fields).encode()


def notice_of(
    reader: Reader, entry: Entry, min_job_seconds: float = _MIN_JOB_SECONDS
) -> WebhookNotice | None:
    mission = entry.mission
    match entry.fact:
        case Stopped(stop=stop):
            how = stop.explain(mission)["how"]
            return WebhookNotice("stop", entry, f"{mission} has stopped. {stop.what} {how}")
        case Replied(status=Status.WAITING, name=name):
            # Only the first reply is in `waiting`, so an agent's retries send no more notices.
            if any(w.receipt == entry.receipt for w in load(reader, mission).state.waiting):
                how = f"librarian lease approve {mission} {entry.receipt}"
                return WebhookNotice("approval", entry, f"{mission} asks to run {name}. {how}")
        case Completed():
            return _ending_notice(reader, entry, MissionStatus.COMPLETE)
        case GaveUp():
            return _ending_notice(reader, entry, MissionStatus.GIVEN_UP)
        case Revoked():
            return _ending_notice(reader, entry, MissionStatus.REVOKED)
        case Asked() | ServerAsked():
            return WebhookNotice("question", entry, _describe_question(entry))
        case Replied(outcome_of_job=True, call=call, name=name, status=status) if (
            not always_allowed(name)
        ):
            began = reader.entry(call)
            if began and (entry.at - began.at).total_seconds() >= min_job_seconds:
                text = f"{mission}: job {name_of(call)} ({name}) has ended: {status}."
                return WebhookNotice("job", entry, text)
    return None


def _ending_notice(reader: Reader, entry: Entry, ending: MissionStatus) -> WebhookNotice:
    # The mission may have been reopened and amended since, so use the lease that it had then.
    terms = next(
        reader.entries(entry.mission, [Granted, Amended], before=entry.seq, newest_first=True)
    ).fact
    assert isinstance(terms, Granted | Amended)
    proved = bool(terms.lease.done_when) if ending is MissionStatus.COMPLETE else None
    reason = (reader.body(entry.seq) or {}).get("reason")
    text = f"{entry.mission} is {ending.text(proved=proved)}. librarian lease show {entry.mission}"
    details = {"ending": ending, "proved": proved, "reason": reason and gist(reason, _MAX_REASON)}
    return WebhookNotice("ended", entry, text, details)


def _describe_question(entry: Entry) -> str:
    if isinstance(entry.fact, ServerAsked):
        return f"The server {entry.fact.server} has a question. librarian upstreams questions"
    return f"{entry.mission} has a question for its mentor. librarian mentor show {entry.receipt}"


class WebhookSender:
    """Delivers each notice at least once, in order. A file lock allows one sender at a time."""

    def __init__(
        self, journal: Journal, webhook: WebhookSettings, min_job_seconds: float = _MIN_JOB_SECONDS
    ) -> None:
        self._min_job_seconds = min_job_seconds
        self._journal = journal
        self._webhook = webhook
        self._cursor = journal.path.with_name("webhook.cursor")
        if not self._cursor.exists():
            self._cursor.touch()
            with suppress(BlockingIOError), self._locked_cursor() as cursor:
                self._position(cursor)

    def deliver(self) -> bool:
        """Send the pending notices. Return False if that failed and must be retried."""
        try:
            with self._locked_cursor() as cursor:
                while self._send_batch(cursor):
                    pass
        except BlockingIOError:
            return True
        except (httpx2.HTTPError, JournalError, OSError) as error:
            # Do not log the error's text. It contains the URL, which is often a secret.
            log.warning("The webhook failed (%s), and will be tried again", type(error).__name__)
            return False
        return True

    @contextmanager
    def _locked_cursor(self) -> Iterator[int]:
        with self._cursor.open("r+b", buffering=0) as cursor:
            if not try_lock(cursor):
                raise BlockingIOError
            yield cursor.fileno()

    def _position(self, cursor: int) -> int:
        """Return the cursor's position. A new cursor starts at the end, to skip old events."""
        if not os.pread(cursor, 20, 0).strip().isdigit():
            with self._journal.reading() as reader:
                os.pwrite(cursor, b"%20d" % reader.head()[0], 0)
        return int(os.pread(cursor, 20, 0))

    def _send_batch(self, cursor: int) -> bool:
        sent = self._position(cursor)
        with self._journal.reading() as reader:
            entries = list(reader.entries(after=sent, limit=_BATCH_SIZE))
            notices = [notice_of(reader, entry, self._min_job_seconds) for entry in entries]
        for notice in filter(None, notices):
            if notice.event in self._webhook.events:
                self._post(notice.encode())
                os.pwrite(cursor, b"%20d" % notice.entry.seq, 0)
        if entries:
            os.pwrite(cursor, b"%20d" % entries[-1].seq, 0)
        return len(entries) == _BATCH_SIZE

    def _post(self, body: bytes) -> None:
        headers = {"Content-Type": "application/json"}
        if secret := self._webhook.secret:
            digest = hmac.new(secret.encode(), body, "sha256").hexdigest()
            headers["X-Librarian-Signature"] = f"sha256={digest}"
        response = httpx2.post(self._webhook.url or "", content=body, headers=headers, timeout=10)
        if response.status_code in _PERMANENT_ERRORS:
            log.error("The webhook refused a notice with HTTP %s", response.status_code)
        else:
            response.raise_for_status()


@contextmanager
def notifying(journal: Journal, webhook: WebhookSettings) -> Iterator[None]:
    """Deliver notices until the block exits, if a webhook is configured."""
    done = threading.Event()

    def follow(sender: WebhookSender) -> None:
        pause = 0.0
        while not done.wait(pause):
            pause = 0.5 if sender.deliver() else min(max(2 * pause, 1), _MAX_RETRY_SECONDS)

    if webhook.url:
        sender = WebhookSender(journal, webhook)
        threading.Thread(target=follow, args=(sender,), name="webhook", daemon=True).start()
    try:
        yield
    finally:
        done.set()
