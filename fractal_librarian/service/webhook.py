"""Notifies the operator's webhook of stops, approvals, questions, finished jobs and endings.

Notices are derived from the journal, and a cursor file records how far they were delivered. A
server or a run follows the journal in a background thread, so no call waits for the receiver, and
sends what is left before it exits. Whatever could not be sent is sent by the next process.

Expiry is not an entry, so the cursor also holds the time up to which expiries were reported.

Receivers show a notice's `text`, `title` and `message`, so these never include what an agent wrote.
Only `reason` may.
"""

import hmac
import html
import logging
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.text import gist
from fractal_librarian.broker.jobs import name_of
from fractal_librarian.evals.mentoring.facts import Asked
from fractal_librarian.journal import Entry, Journal, JournalError, Json, Reader, to_json
from fractal_librarian.lab.runner.record import RunNotStarted
from fractal_librarian.lab.runner.unattended import was_unattended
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
from fractal_librarian.lease.mission_state import ENDINGS, MISSION_STATES, MissionStatus, load
from fractal_librarian.lease.terms import always_allowed
from fractal_librarian.service.settings import WebhookEvent, WebhookSettings
from fractal_librarian.upstreams.questions import ServerAsked

log = logging.getLogger(__name__)

_BATCH_SIZE = 2000
_MAX_REASON = 300
_MAX_RETRY_SECONDS = 300.0
_PERMANENT_ERRORS = (400, 413, 422)  # retrying these would block every later notice
_MIN_JOB_SECONDS = 3  # the end of a shorter job is not worth a notice
_EXPIRY_CHECK_SECONDS = 30
_TIMEOUT_SECONDS = 10
_FIELD_WIDTH = 20
# With these, ntfy shows two fields of the JSON and not all of it. Other receivers ignore them.
_NTFY_HEADERS = {"X-Template": "yes", "X-Title": "{{.title}}", "X-Message": "{{.message}}"}


@dataclass(frozen=True)
class WebhookNotice:
    event: WebhookEvent
    entry: Entry
    text: str
    details: Json = field(default_factory=dict)
    title: str = ""

    def encode(self) -> bytes:
        entry = self.entry
        where = {"mission": entry.mission, "receipt": entry.receipt, "at": entry.at.isoformat()}
        shown = {
            "text": html.escape(self.text, quote=False),  # Slack reads <...> as a link or mention
            "title": self.title or f"{entry.mission or 'Librarian'}: {self.event}",
            "message": self.text,
        }
        fields = {"version": 1, "event": self.event, **where, **shown, **self.details}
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
        case Completed() | GaveUp() | Revoked():
            return _ending_notice(reader, entry, ENDINGS[type(entry.fact)])
        case RunNotStarted():
            body = reader.body(entry.seq) or {}
            reason = gist(body.get("reason", "(erased)"), _MAX_REASON)
            title = f"{gist(body.get('job', 'A run'), _MAX_REASON)} did not start"
            text = f"{title}. {reason}"
            return WebhookNotice("not_started", entry, text, {"reason": reason}, title)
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
    state, cause, why = load(reader, entry.mission).state, None, []
    if isinstance(entry.fact, GaveUp) and entry.fact.what:
        cause, why = entry.fact.cause, [entry.fact.what]
    elif state.ended_by == entry.seq:
        why = [stop.what for stop in state.stops]
    reason = (reader.body(entry.seq) or {}).get("reason")
    details = {"proved": proved, "cause": cause, "reason": reason and gist(reason, _MAX_REASON)}
    return _ended(entry, ending, why, details)


def _ended(entry: Entry, ending: MissionStatus, why: list[str], details: Json) -> WebhookNotice:
    title = f"{entry.mission} is {ending.text(proved=details['proved'])}"
    text = " ".join([f"{title}.", *why, f"librarian lease show {entry.mission}"])
    return WebhookNotice("ended", entry, text, {"ending": ending, **details}, title)


def _expiry_notices(reader: Reader, after: int, until: int) -> list[WebhookNotice]:
    """Return a notice for each open mission that expired between two times, in microseconds."""
    notices = []
    for mission, state in reader.rows(MISSION_STATES).items():
        if not state.ended and after < _microseconds(state.expires_at) <= until:
            grant = replace(next(reader.entries(mission, [Granted])), at=state.expires_at)
            why = "Its lease ran out before the work was done."
            details = {"proved": None, "cause": None, "reason": why}
            notices.append(_ended(grant, MissionStatus.EXPIRED, [why], details))
    return sorted(notices, key=lambda notice: notice.entry.at)


def _microseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)


def _describe_question(entry: Entry) -> str:
    if isinstance(entry.fact, ServerAsked):
        return f"The server {entry.fact.server} has a question. librarian upstreams questions"
    return f"{entry.mission} has a question for its mentor. librarian mentor show {entry.receipt}"


class _Cursor(NamedTuple):
    """How far delivery has come. The file holds each number in a field of fixed width."""

    seq: int
    expiries_until: int
    refused: int
    """How many notices the receiver has refused for good since it last accepted one."""

    @classmethod
    def parse(cls, stored: bytes, reader: Reader) -> Self:
        """A missing field starts at the present, to skip old events.

        No field is ahead of the present, even after a backup is restored or the clock set back.
        """
        head, now = reader.head()[0], _microseconds(datetime.now(UTC))
        numbers = [int(word) for word in stored.split() if word.isdigit()][:3]
        seq, until, refused = numbers + [head, now, 0][len(numbers) :]
        return cls(min(seq, head), min(until, now), refused)

    def save(self, file: int) -> Self:
        os.pwrite(file, b"".join(b"%*d" % (_FIELD_WIDTH, number) for number in self), 0)
        return self


@dataclass(frozen=True)
class Undelivered:
    waiting: list[WebhookNotice]
    refused: int


def undelivered(journal: Journal, webhook: WebhookSettings) -> Undelivered:
    """Return what the webhook has not accepted, without sending anything."""
    path = _cursor_path(journal)
    stored = path.read_bytes() if path.exists() else b""
    with journal.reading() as reader:
        cursor = _Cursor.parse(stored, reader)
        notices = [notice_of(reader, entry) for entry in reader.entries(after=cursor.seq)]
        notices += _expiry_notices(reader, cursor.expiries_until, _microseconds(datetime.now(UTC)))
        return Undelivered(_wanted(reader, notices, webhook), cursor.refused)


def _wanted(
    reader: Reader, notices: Sequence[WebhookNotice | None], webhook: WebhookSettings
) -> list[WebhookNotice]:
    """An unattended run sends only its ending, since nobody could act on the rest in time."""
    return [
        notice
        for notice in notices
        if notice and notice.event in webhook.events
        if notice.event == "ended"
        or "ended" not in webhook.events
        or not was_unattended(reader, notice.entry)
    ]


def _cursor_path(journal: Journal) -> Path:
    return journal.path.with_name("webhook.cursor")


class WebhookSender:
    """Delivers each notice at least once, in order. A file lock allows one sender at a time."""

    def __init__(
        self, journal: Journal, webhook: WebhookSettings, min_job_seconds: float = _MIN_JOB_SECONDS
    ) -> None:
        self._min_job_seconds = min_job_seconds
        self._journal = journal
        self._webhook = webhook
        with suppress(JournalError, OSError), self._locked_cursor(0):
            pass  # This creates the cursor. If it fails, so will `deliver`, which reports it.

    def deliver(self, *, expiries: bool = True, wait: float = 0) -> bool:
        """Send the pending notices. Return False if that failed and must be retried.

        `wait` is how many seconds another sender may take to finish, before this leaves it to it.
        """
        from httpx2 import HTTPError  # slow to import, and most commands send nothing

        try:
            with self._locked_cursor(wait) as (file, cursor):
                while (advanced := self._send_batch(file, cursor)).seq - cursor.seq >= _BATCH_SIZE:
                    cursor = advanced
                if expiries:
                    self._send_expiries(file, advanced)
        except BlockingIOError:
            return True
        except (HTTPError, JournalError, OSError) as error:
            # Do not log the error's text. It contains the URL, which is often a secret.
            log.warning("The webhook failed (%s), and will be tried again", type(error).__name__)
            return False
        return True

    @contextmanager
    def _locked_cursor(self, wait: float) -> Iterator[tuple[int, _Cursor]]:
        file = os.open(_cursor_path(self._journal), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if not try_lock(file, wait):
                raise BlockingIOError
            stored = os.pread(file, 3 * _FIELD_WIDTH, 0)
            with self._journal.reading() as reader:
                cursor = _Cursor.parse(stored, reader)
            if stored.split() != [b"%d" % number for number in cursor]:
                cursor.save(file)
            yield file, cursor
        finally:
            os.close(file)

    def _send_batch(self, file: int, cursor: _Cursor) -> _Cursor:
        with self._journal.reading() as reader:
            entries = list(reader.entries(after=cursor.seq, limit=_BATCH_SIZE))
            found = [notice_of(reader, entry, self._min_job_seconds) for entry in entries]
            notices = _wanted(reader, found, self._webhook)
        for notice in notices:
            cursor = self._send(notice, cursor)._replace(seq=notice.entry.seq).save(file)
        return cursor._replace(seq=entries[-1].seq).save(file) if entries else cursor

    def _send_expiries(self, file: int, cursor: _Cursor) -> None:
        now = _microseconds(datetime.now(UTC))
        with self._journal.reading() as reader:
            found = _expiry_notices(reader, cursor.expiries_until, now)
            notices = _wanted(reader, found, self._webhook)
        for notice in notices:
            # Stay just short of it, in case another lease expired at the same moment.
            until = _microseconds(notice.entry.at) - 1
            cursor = self._send(notice, cursor)._replace(expiries_until=until).save(file)
        cursor._replace(expiries_until=now).save(file)

    def _send(self, notice: WebhookNotice, cursor: _Cursor) -> _Cursor:
        """Post a notice, and return the cursor with its count of refusals brought up to date."""
        import httpx2

        body, headers = notice.encode(), {"Content-Type": "application/json", **_NTFY_HEADERS}
        if secret := self._webhook.secret:
            digest = hmac.new(secret.encode(), body, "sha256").hexdigest()
            headers["X-Librarian-Signature"] = f"sha256={digest}"
        url = self._webhook.url or ""
        response = httpx2.post(url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS)
        if response.status_code in _PERMANENT_ERRORS:
            log.error("The webhook refused a notice with HTTP %s", response.status_code)
            return cursor._replace(refused=cursor.refused + 1)
        response.raise_for_status()
        return cursor._replace(refused=0)


@contextmanager
def delivering(
    journal: Journal, webhook: WebhookSettings, retry_after: Sequence[float] = ()
) -> Iterator[WebhookSender | None]:
    """Send the pending notices when the block exits, retrying after each of these pauses."""
    sender = WebhookSender(journal, webhook) if webhook.url else None
    try:
        yield sender
    finally:
        for pause in (0, *retry_after):
            time.sleep(pause)
            if sender is None or sender.deliver(wait=_TIMEOUT_SECONDS + 1):
                break


@contextmanager
def notifying(journal: Journal, webhook: WebhookSettings) -> Iterator[None]:
    """Deliver notices until the block exits, and once more then, if a webhook is configured."""
    done = threading.Event()

    def follow(sender: WebhookSender) -> None:
        pause = next_expiry_check = 0.0
        while not done.wait(pause):
            if due := time.monotonic() >= next_expiry_check:
                next_expiry_check = time.monotonic() + _EXPIRY_CHECK_SECONDS
            delivered = sender.deliver(expiries=due)
            pause = 0.5 if delivered else min(max(2 * pause, 1), _MAX_RETRY_SECONDS)

    with delivering(journal, webhook) as sender:
        if sender:
            threading.Thread(target=follow, args=(sender,), name="webhook", daemon=True).start()
        try:
            yield
        finally:
            done.set()
