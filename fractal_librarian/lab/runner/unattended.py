"""Makes sure that a run which nobody watches leaves no mission open and no failure unrecorded.

A run holds its mission's lock from before its `RunLaunched` entry until after it has ended the
mission. So an open mission with such an entry and a free lock has been abandoned, and whoever
takes the lock may end it. The kernel releases the locks of a process that is killed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.locks import try_lock
from fractal_librarian.base.text import gist
from fractal_librarian.journal import Entry, Journal, Reader, Role
from fractal_librarian.journal.entries import digest
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.lab.runner.options import EndReason
from fractal_librarian.lab.runner.record import RunEnded, RunLaunched, RunNotStarted
from fractal_librarian.lease.facts import GaveUp, Reopened
from fractal_librarian.lease.mission_state import MISSION_STATES, Mission, load

KILLED = "killed"
CRASHED = "crashed"

_MAX_TEXT = 1000
_LOCK_SECONDS = 0.5  # `abandoned` holds a lock for a moment, which must not turn a run away
_CAUSES: dict[str, str] = {
    EndReason.PAUSED: "The model ended its turn without finishing.",
    EndReason.STOPPED: "The mission was stopped.",
    EndReason.WAITING: "The run needed a person.",
    EndReason.TURNS: "The run used all its turns.",
    EndReason.FAULT: "The model or its server failed.",
    EndReason.INTERRUPTED: "The run was interrupted by a signal.",
    KILLED: "The run was killed, or its machine went down.",
    CRASHED: "The run failed with an error.",
}


@contextmanager
def mission_lock(journal: Journal, mission: str) -> Iterator[None]:
    """Allow one run per mission."""
    with _lock(journal, mission, _LOCK_SECONDS) as taken:
        if not taken:
            raise InputError(f"Another run is working on {mission}. End it first.")
        yield


@contextmanager
def series_lock(journal: Journal, series: str, *, unattended: bool) -> Iterator[None]:
    """Give an unattended run its series to itself. Watched runs may share one."""
    with _lock(journal, f"series {series}", 0, shared=not unattended) as taken:
        if not taken:
            raise InputError(
                f"Another run of the series {series} is still working. Let it finish, or end it."
            )
        yield


def end_mission(
    journal: Journal, mission: str, cause: str, detail: str = "", said: str = ""
) -> None:
    """Give up a mission for its run, unless the mission has ended. Hold its lock.

    `detail` adds to the reason, and `said` is the model's last message. Both can be erased.
    """
    with using_reserve(journal.path.parent), journal.writing() as writer:
        found = load(writer, mission)
        if found.state.ended:
            return
        what = _describe(found, cause)
        body = {"reason": gist(f"{what} {detail}", _MAX_TEXT), "said": gist(said, _MAX_TEXT)}
        writer.append(mission, Role.LIBRARIAN, GaveUp(cause=cause, what=what), body)
        writer.durable = True


def record_not_started(journal: Journal, job: str, reason: str) -> None:
    with using_reserve(journal.path.parent), journal.writing() as writer:
        body = {"job": job, "reason": gist(reason, _MAX_TEXT)}
        writer.append("", Role.LIBRARIAN, RunNotStarted(), body)
        writer.durable = True


def end_killed(journal: Journal, spare: str = "") -> list[str]:
    """End the missions of unattended runs that were killed, except `spare`. Return their ids."""
    ended = []
    for mission, killed in abandoned(journal):
        if killed and mission != spare:
            end_mission(journal, mission, KILLED)
            ended.append(mission)
    return ended


def abandoned(journal: Journal) -> Iterator[tuple[str, bool]]:
    """Yield each open mission whose run is gone, and whether that was a killed unattended run.

    The mission's lock is held until the next one is asked for.
    """
    with journal.reading() as reader:
        states = reader.rows(MISSION_STATES)
        launched = [m for m, state in states.items() if not state.ended and _launch(reader, m)]
    for mission in launched:
        with _lock(journal, mission, 0) as taken:
            with journal.reading() as reader:
                state, killed = load(reader, mission).state, _was_killed(reader, mission)
            if taken and not state.ended and (killed or datetime.now(UTC) < state.expires_at):
                yield mission, killed


def was_unattended(reader: Reader, entry: Entry) -> bool:
    """Return whether an entry belongs to an unattended run, which will end its mission."""
    kinds = (RunLaunched, Reopened, RunEnded)
    earlier = reader.entries(entry.mission, kinds, before=entry.seq, newest_first=True, limit=1)
    last = next(earlier, None)
    return last is not None and isinstance(last.fact, RunLaunched) and last.fact.unattended


def _launch(reader: Reader, mission: str) -> Entry | None:
    """Return the last launch, unless the operator has reopened the mission since."""
    last = next(reader.entries(mission, [RunLaunched, Reopened], newest_first=True, limit=1), None)
    return last if last and isinstance(last.fact, RunLaunched) else None


def _was_killed(reader: Reader, mission: str) -> bool:
    launch = _launch(reader, mission)
    if not (launch and isinstance(launch.fact, RunLaunched) and launch.fact.unattended):
        return False
    # An expired mission is the only one that an unattended run leaves as it is.
    endings = [entry.fact for entry in reader.entries(mission, [RunEnded], after=launch.seq)]
    return RunEnded(reason=EndReason.ENDED) not in endings


def _describe(mission: Mission, cause: str) -> str:
    state = mission.state
    if cause == EndReason.STOPPED and state.stops:
        return " ".join(stop.what for stop in state.stops)
    if cause == EndReason.WAITING and state.waiting:
        return f"{state.waiting[-1].name} needed approval."
    return _CAUSES[cause]


@contextmanager
def _lock(journal: Journal, name: str, timeout: float, *, shared: bool = False) -> Iterator[bool]:
    path = journal.path.parent / "runs" / digest(name)[:32]
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        yield try_lock(file, timeout, shared=shared)
