"""Lets a call wait without holding a thread.

A call that must wait returns `Pending`, and its thread is free for other calls. Much of what calls
wait for (a cancel, a stop, a job's end, a person's answer) is a journal entry, which any process
may write. One `JournalWatch` thread looks for new entries on behalf of all waiting calls, so the
cost of waiting does not grow with their number.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from fractal_librarian.broker.replies import CallResult
from fractal_librarian.journal import Entry, Journal, JournalError
from fractal_librarian.lease.decision import check_jobs_halted, check_roots
from fractal_librarian.lease.facts import Called, Replied
from fractal_librarian.lease.mission_state import load

T = TypeVar("T")
U = TypeVar("U")

_POLL_SECONDS = 0.05
_MISSION_CHECK_SECONDS = 1.0


@dataclass(frozen=True)
class Pending(Generic[T]):
    """A result that `resume` gives once `ready` is done, or after `seconds` if that is sooner."""

    ready: Future[Any]
    resume: Callable[[], T]
    seconds: float | None = None

    def wait(self) -> T:
        """Block this thread until the result is ready, and return it."""
        wait([self.ready], self.seconds)
        return self.resume()


Outcome = CallResult | Pending[CallResult]


def then(value: T | Pending[T], step: Callable[[T], U]) -> U | Pending[U]:
    """Apply `step` to the value now, or when it is ready."""
    if isinstance(value, Pending):
        return Pending(value.ready, lambda: step(value.resume()), value.seconds)
    return step(value)


class JournalWatch:
    """Completes futures when conditions hold. Its thread runs only while something waits."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: dict[Future[Any], tuple[str, Callable[[], object]]] = {}
        self._running = False
        self._lock = threading.Lock()

    def until(self, mission: str, condition: Callable[[], T | None]) -> Future[T]:
        """Return a future for the first value of `condition` that is not None. Cancel it if unused.

        The condition is tested once at the start, and then whenever the mission's state changes.
        """
        future: Future[T] = Future()
        with self._lock:
            self._waiting[future] = (mission, condition)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="journal-watch", daemon=True).start()
        return future

    def test_all(self) -> None:
        """Test every condition now, after a change that the journal does not show."""
        for future, (_, condition) in self._waiting.copy().items():
            _test(future, condition)

    def _run(self) -> None:
        seen: int | None = None
        tested: set[Future[Any]] = set()
        next_check = 0.0
        while waiting := self._still_waiting():
            missions = {mission for mission, _ in waiting.values()}
            try:
                seen, changed = self._changed_since(seen)
                if time.monotonic() >= next_check:
                    next_check = time.monotonic() + _MISSION_CHECK_SECONDS
                    changed |= {mission for mission in missions if self._is_halted(mission)}
            except (JournalError, OSError):
                changed = missions  # each condition meets the error itself, and reports it
            for future, (mission, condition) in waiting.items():
                if mission in changed or future not in tested:
                    _test(future, condition)
            tested = set(waiting)
            time.sleep(_POLL_SECONDS)

    def _still_waiting(self) -> dict[Future[Any], tuple[str, Callable[[], object]]]:
        with self._lock:
            self._waiting = {f: entry for f, entry in self._waiting.items() if not f.done()}
            self._running = bool(self._waiting)
            return self._waiting.copy()

    def _changed_since(self, seen: int | None) -> tuple[int, set[str]]:
        with self._journal.reading() as reader:
            head = reader.head()[0]
            entries = () if seen in (None, head) else reader.entries(after=seen or 0)
            return head, {entry.mission for entry in entries if _changes_state(entry)}

    def _is_halted(self, name: str) -> bool:
        """Check for an expiry or an unplugged drive, which write no entry."""
        if not name:
            return False
        with self._journal.reading() as reader:
            mission = load(reader, name)
        halted = check_jobs_halted(mission.state, datetime.now(UTC))
        return bool(halted or check_roots(mission.lease, mission.root_problems()))


def _changes_state(entry: Entry) -> bool:
    if isinstance(entry.fact, Replied):
        return entry.fact.outcome_of_job
    return not isinstance(entry.fact, Called)


def _test(future: Future[Any], condition: Callable[[], object]) -> None:
    with suppress(InvalidStateError):  # the waiter has just given up
        try:
            value = condition()
        except Exception as error:
            future.set_exception(error)
        else:
            if value is not None:
                future.set_result(value)
