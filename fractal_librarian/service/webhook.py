"""Tells the operator of what needs them, by following the journal.

So nothing waits for the receiver, and an event that happened while no server ran is still sent.
A notice holds facts only: no text of an agent's leaves the machine this way.
"""

import fcntl
import hmac
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx2

from fractal_librarian.broker.jobs import name_of
from fractal_librarian.evals.mentoring.facts import Asked
from fractal_librarian.journal import Entry, Journal, JournalError, Reader, to_json
from fractal_librarian.lease.facts import Replied, Status, Stopped
from fractal_librarian.lease.mission_state import load
from fractal_librarian.lease.terms import on_desk
from fractal_librarian.service.settings import Event, Webhook

log = logging.getLogger(__name__)

_BATCH = 2000
_LONGEST_PAUSE = 300.0
_NEVER_TAKEN = (400, 413, 422)  # to try these again would hold up every later notice
_QUICK_JOB_SECONDS = 3


@dataclass(frozen=True)
class Notice:
    event: Event
    entry: Entry
    text: str

    def encode(self) -> bytes:
        entry = self.entry
        where = {"mission": entry.mission, "receipt": entry.receipt, "at": entry.at.isoformat()}
        return to_json({"version": 1, "event": self.event, **where, "text": self.text}).encode()


def notice_of(reader: Reader, entry: Entry) -> Notice | None:
    mission = entry.mission
    match entry.fact:
        case Stopped(stop=stop):
            how = stop.explain(mission)["how"]
            return Notice("stop", entry, f"{mission} has stopped. {stop.what} {how}")
        case Replied(status=Status.WAITING, name=name):
            # Only the first reply stands in `waiting`, so an agent that polls sends no more.
            if any(w.receipt == entry.receipt for w in load(reader, mission).standing.waiting):
                how = f"librarian lease approve {mission} {entry.receipt}"
                return Notice("approval", entry, f"{mission} asks to run {name}. {how}")
        case Asked():
            how = f"librarian mentor show {entry.receipt}"
            return Notice("question", entry, f"{mission} has a question for its mentor. {how}")
        case Replied(outcome_of_job=True, call=call, name=name, status=status) if not on_desk(name):
            began = reader.entry(call)
            if began and (entry.at - began.at).total_seconds() >= _QUICK_JOB_SECONDS:
                text = f"{mission}: job {name_of(call)} ({name}) has ended: {status}."
                return Notice("job", entry, text)
    return None


class Courier:
    """Delivers each notice at least once, in order. One process at a time does so."""

    def __init__(self, journal: Journal, webhook: Webhook) -> None:
        self._journal = journal
        self._webhook = webhook
        self._cursor = journal.path.with_name("webhook.cursor")
        if not self._cursor.exists():
            self._cursor.touch()
            with suppress(BlockingIOError), self._held() as cursor:
                self._sent(cursor)

    def deliver(self) -> bool:
        """Send what is due. False if the receiver or the journal must be tried again."""
        try:
            with self._held() as cursor:
                while self._send_batch(cursor):
                    pass
        except BlockingIOError:
            return True
        except (httpx2.HTTPError, JournalError, OSError) as error:
            # Not the error's text: it would hold the URL, which is often a secret itself.
            log.warning("The webhook failed (%s), and will be tried again", type(error).__name__)
            return False
        return True

    @contextmanager
    def _held(self) -> Iterator[int]:
        with self._cursor.open("r+b", buffering=0) as cursor:
            fcntl.flock(cursor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield cursor.fileno()

    def _sent(self, cursor: int) -> int:
        """A new cursor begins at the journal's end, since history is no news."""
        if not os.pread(cursor, 20, 0).strip().isdigit():
            with self._journal.reading() as reader:
                os.pwrite(cursor, b"%20d" % reader.head()[0], 0)
        return int(os.pread(cursor, 20, 0))

    def _send_batch(self, cursor: int) -> bool:
        sent = self._sent(cursor)
        with self._journal.reading() as reader:
            entries = list(reader.entries(after=sent, limit=_BATCH))
            notices = [notice for entry in entries if (notice := notice_of(reader, entry))]
        for notice in notices:
            if notice.event in self._webhook.events:
                self._post(notice.encode())
                os.pwrite(cursor, b"%20d" % notice.entry.seq, 0)
        if entries:
            os.pwrite(cursor, b"%20d" % entries[-1].seq, 0)
        return len(entries) == _BATCH

    def _post(self, body: bytes) -> None:
        headers = {"Content-Type": "application/json"}
        if secret := self._webhook.secret:
            digest = hmac.new(secret.encode(), body, "sha256").hexdigest()
            headers["X-Librarian-Signature"] = f"sha256={digest}"
        response = httpx2.post(self._webhook.url or "", content=body, headers=headers, timeout=10)
        if response.status_code in _NEVER_TAKEN:
            log.error("The webhook refused a notice with HTTP %s", response.status_code)
        else:
            response.raise_for_status()


@contextmanager
def notifying(journal: Journal, webhook: Webhook) -> Iterator[None]:
    """Deliver notices for the length of the block, if the settings name a webhook."""
    done = threading.Event()

    def follow(courier: Courier) -> None:
        pause = 0.0
        while not done.wait(pause):
            pause = 0.5 if courier.deliver() else min(max(2 * pause, 1), _LONGEST_PAUSE)

    if webhook.url:
        courier = Courier(journal, webhook)
        threading.Thread(target=follow, args=(courier,), name="webhook", daemon=True).start()
    try:
        yield
    finally:
        done.set()
