"""What a running capability may ask of the broker."""

import errno
import logging
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from fractal_librarian.broker.jobs import JOBS, Hold, key_of
from fractal_librarian.broker.replies import Done, Ending, Failed, Halted, Invalid, Setback, refusal
from fractal_librarian.broker.waiting_jobs import Parked
from fractal_librarian.journal import Fact, JournalError, Json, Role, Writer, to_json
from fractal_librarian.lease.admission import Ticket
from fractal_librarian.lease.decision import halt_jobs, judge_paths, judge_roots, judge_spending
from fractal_librarian.lease.facts import Spent
from fractal_librarian.lease.mission_state import IO_ERROR, Mission, load
from fractal_librarian.lease.paths import Handle, claim
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import Access, Lease

if TYPE_CHECKING:
    from fractal_librarian.broker.operations import Broker

log = logging.getLogger(__name__)

Checked = TypeVar("Checked", bound=Handle)

_LOOK_EVERY_SECONDS = 0.01
_LARGEST_RESERVE = 256 * 2**20
_FAILING_DISK = (errno.EIO, errno.EBADMSG, errno.ENXIO, errno.ENODEV)
_OS_ERRORS: dict[type[OSError], tuple[str, str]] = {
    FileNotFoundError: ("not_found", "Use a path that a listing has shown; do not guess one."),
    NotADirectoryError: ("not_a_folder", "Give the path of a folder."),
    IsADirectoryError: ("not_a_file", "Give the path of a file."),
    PermissionError: ("permission_refused", "Leave this one, and say so in your report."),
}


class Interrupted(BaseException):
    """The process is shutting down. The job keeps its name, and is taken up again."""


class Call:
    """One admitted call. A capability gets it by taking a parameter of this type."""

    def __init__(
        self, broker: "Broker", mission: Mission, ticket: Ticket, hold: Hold | None = None
    ) -> None:
        self.broker = broker
        self.mission = mission
        self.resumed = False
        """Whether this job was cut off before, and is being taken up again."""
        self._ticket = ticket
        self._hold = hold
        self._reserve = 0
        self._next_look = 0.0

    @property
    def lease(self) -> Lease:
        return self.mission.lease

    def path(self, kind: type[Checked], path: str | Path) -> Checked:
        """Judge a path that was found, not given, exactly as an argument is judged."""
        try:
            judged = claim(str(path), kind.access)
        except ValueError as error:
            raise Invalid("wrong_path", f"{path} {error}.") from error
        if objection := judge_paths(self.lease, self.mission.standing, [judged]):
            raise refusal(objection)
        return kind.under(self.lease, judged)

    def permits(self, path: str | Path, access: Access) -> bool:
        """Whether `path` would pass. Asking never stops the mission."""
        try:
            return not judge_paths(self.lease, self.mission.standing, [claim(str(path), access)])
        except ValueError:
            return False

    def fenced(self, *, write: bool = False) -> list[Path]:
        """Folders that a walk must pass by, though they may lie beneath its root."""
        sources = self.lease.sources if write else ()
        return [Path(folder) for folder in (*self.mission.standing.private, *sources)]

    def spend(self, size: int) -> None:
        """Reserve bytes before writing them. Raises if the budget does not cover them."""
        if (short := size - self._reserve) > 0:
            self._reserve += self._take_from_budget(short)
        self._set_reserve(self._reserve - size)

    def record(self, fact: Fact, body: Json | None = None) -> str:
        """Add an entry to this mission's journal, and give its receipt."""
        with self.broker.journal.writing() as writer:
            return writer.append(self.mission.id, Role.AGENT, fact, body).receipt

    def park(self, writer: Writer) -> int:
        """Leave this job open for somebody else to settle, and give its number.

        The capability then returns `Running`, and its thread ends.
        """
        writer.append(self.mission.id, Role.LIBRARIAN, Parked(call=self._ticket.seq))
        return self._ticket.seq

    def checkpoint(self, phase: str = "", done: int = 0, total: int | None = None) -> None:
        """Report progress, and raise if the work must end. Cheap enough for every file."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_EVERY_SECONDS
        if self._hold:
            self._hold.report(phase, done, total)
            if self.broker.runner.closing:
                raise Interrupted
        with self.broker.journal.reading() as reader:
            self.mission = load(reader, self.mission.id)
            job = reader.row(JOBS, key_of(self.mission.id, self._ticket.seq))
        if job and job.cancelled:
            raise cancelled()
        halted = halt_jobs(self.mission.standing, datetime.now(UTC))
        if objection := halted or judge_roots(self.lease, self.mission.survey()):
            raise refusal(objection)

    def stop_for(self, kind: StopKind, what: str) -> Stop | None:
        """The stop for this condition, unless the lease has switched it off."""
        return Stop(kind=kind, what=what) if getattr(self.lease.stop, kind, True) else None

    def halt(self, kind: StopKind, what: str, message: str) -> Setback:
        """An error to raise: it stops the mission, or only fails if that stop is switched off."""
        stop = self.stop_for(kind, what)
        setback = (Halted if stop else Failed)(kind, message)
        setback.stop = stop
        return setback

    def perform(self, work: Callable[["Call"], Ending]) -> Ending:
        """Run the capability. Whatever it raises becomes an ending that can be recorded."""
        ending = self._attempt(work)
        troubled = isinstance(ending, Setback) or (isinstance(ending, Done) and ending.stop)
        # A drive that is pulled in mid-call shows as any kind of error, or even as corruption.
        if troubled and self._ticket.call.charged:
            objection = judge_roots(self.lease, self.mission.survey())
            return refusal(objection) if objection else ending
        return ending

    def _attempt(self, work: Callable[["Call"], Ending]) -> Ending:
        try:
            ending = work(self)
            to_json(ending.error if isinstance(ending, Setback) else ending.result)
            return ending
        except Setback as setback:
            return setback
        except OSError as error:
            return _os_failure(error)
        except JournalError:
            raise
        except Exception as error:
            # An error often quotes its input, and that may hold a token.
            clean = self.broker.journal.secrets.remove_from
            log.error("%s crashed\n%s", self._ticket.call.name, clean(traceback.format_exc()))
            return Failed("crashed", clean(f"{type(error).__name__}: {error}")[:500])
        finally:
            self._return_reserve()

    def _take_from_budget(self, short: int) -> int:
        """A durable reservation costs a sync, so a job takes some of what is left in advance."""
        with self.broker.journal.writing() as writer:
            mission = load(writer, self.mission.id)
            if objection := judge_spending(mission.lease, mission.standing, short):
                raise refusal(objection)
            ahead = _LARGEST_RESERVE if self._hold else 0
            if (limit := mission.lease.budget.bytes_written) is not None:
                ahead = min(ahead, (limit - mission.standing.bytes_written - short) // 8)
                writer.durable = True
            writer.append(mission.id, Role.LIBRARIAN, Spent(size=short + ahead))
        return short + ahead

    def _set_reserve(self, size: int) -> None:
        self._reserve = size
        if self._hold:
            self._hold.note_reserved(size)

    def _return_reserve(self) -> None:
        if unused := self._reserve:
            self._set_reserve(0)
            with self.broker.journal.writing() as writer:
                writer.append(self.mission.id, Role.LIBRARIAN, Spent(size=-unused))


def cancelled() -> Failed:
    return Failed("cancelled", "The job was cancelled. What it had finished is kept.")


def _os_failure(error: OSError) -> Failed:
    other = IO_ERROR if error.errno in _FAILING_DISK else "system_error"
    code, advice = _OS_ERRORS.get(type(error), (other, None))
    place = f": {error.filename}" if error.filename else ""
    return Failed(code, f"{error.strerror or error}{place}.", advice)
