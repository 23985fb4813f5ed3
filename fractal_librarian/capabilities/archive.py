"""`archive.*`: the archive under a lease, with each step pointing to the next."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fractal_librarian.archive.check import checker, verifier
from fractal_librarian.archive.check.checker import Checked
from fractal_librarian.archive.check.verifier import SourceState, Verified
from fractal_librarian.archive.errors import ArchiveError, Cause
from fractal_librarian.archive.findings import MOST_LISTED, Fix, Totals
from fractal_librarian.archive.scan import classifier
from fractal_librarian.archive.scan.classifier import Classified
from fractal_librarian.archive.store import copier
from fractal_librarian.archive.store.copier import Copied
from fractal_librarian.archive.supervisor import Progress
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace
from fractal_librarian.broker.declaration import capability
from fractal_librarian.broker.replies import Done, Failed, Step
from fractal_librarian.capabilities.files import PILOT
from fractal_librarian.lease.decision import proves_an_archive, within
from fractal_librarian.lease.facts import Effect, Proof
from fractal_librarian.lease.paths import CreatePath, ReadPath
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.lease.terms import Access

Limit = Annotated[int | None, Field(ge=1, description="Do this many more files. Omit for all.")]

_SECOND_PILOT = 100
_DAMAGED = "Stored bytes disagree with their hash, or a disk keeps failing."
_UNREADABLE = (
    "Invoke archive.copy for the readable files. Then tell the operator that the unreadable ones "
    "must be fixed or waived."
)
_FOR_THE_OPERATOR = (
    "No call fixes this. Tell the operator the problems and notes, or invoke mentor.ask."
)


@capability(
    "archive.classify",
    effect=Effect.READ,
    pace=Pace.RESUMABLE,
    keywords="sort organise organize bulk batch pilot plan manifest duplicates pictures",
)
def classify(
    call: Call, source: ReadPath, destination: CreatePath, limit: Limit = None
) -> Done[Classified]:
    """Dry run: date and hash all photos and videos in a folder, and plan them by year and month.

    It copies nothing, and writes only a manifest under the destination's _audit. The same call
    again goes on where the last one ended. Begin with a small limit, and verify after each step.
    """
    with _supervised(call, destination, limit) as supervisor:
        result = classifier.classify(source.real, destination.real, supervisor, limit=limit)
    if result.walk_ended and result.counts.unreadable:
        return Done(result, _UNREADABLE)
    return Done(result, _prove(call, destination))


@capability(
    "archive.copy",
    effect=Effect.MUTATE,
    pace=Pace.RESUMABLE,
    keywords="store backup back up import execute photos videos",
)
def copy(call: Call, destination: CreatePath, limit: Limit = None) -> Done[Copied]:
    """Copy the classified files into their year and month folders. Never overwrites."""
    with _supervised(call, destination, limit) as supervisor:
        result = copier.copy(destination.real, supervisor, limit=limit)
    fixes = {problem.fix for problem in result.problems}
    if Fix.BY_HAND in fixes and not result.copied:
        return Done(result, _FOR_THE_OPERATOR)
    return Done(result, _prove(call, destination))


@capability(
    "archive.verify",
    effect=Effect.CHECK,
    pace=Pace.RESUMABLE,
    keywords="proof check integrity reconcile lost complete",
)
def verify(call: Call, destination: ReadPath) -> Done[Verified]:
    """Check the manifest and every copy against the source, and prove that nothing is missing."""
    with _supervised(call, destination) as supervisor:
        result = verifier.verify(destination.real, supervisor)
    checked = [run.source for run in result.runs if run.state is SourceState.CHECKED]
    passed = result.complete and bool(checked)
    proof = _proof(passed, checked, destination, result.totals)
    stop = call.stop_for(StopKind.CORRUPTION, _DAMAGED) if result.corrupt else None
    return Done(result, _after_verify(call, result, destination, proof), proof, stop)


@capability(
    "archive.check",
    effect=Effect.CHECK,
    pace=Pace.RESUMABLE,
    keywords="proof wipe erase format card safe already backed up",
)
def check(call: Call, source: ReadPath, destination: ReadPath) -> Done[Checked]:
    """Say whether a card or folder is safe to wipe, by finding its bytes in the archive."""
    with _supervised(call, destination) as supervisor:
        result = checker.check(source.real, destination.real, supervisor, most_listed=MOST_LISTED)
    passed = result.safe and not result.problem_count
    proof = _proof(passed, [str(source.real)], destination, result.counts)
    stop = call.stop_for(StopKind.CORRUPTION, _DAMAGED) if result.corrupt else None
    advice: Step | str | None
    if result.remaining:
        advice = _step(result.remaining, str(source), destination)
    else:
        advice = (
            _after_passing(call, "archive.check", destination, proof)
            if passed
            else _FOR_THE_OPERATOR
        )
    return Done(result, advice, proof, stop)


def _proof(passed: bool, sources: list[str], destination: ReadPath, totals: Totals) -> Proof:
    covers = tuple(sources) if passed else ()
    return Proof(
        passed=passed, covers=covers, destination=str(destination.real), totals=asdict(totals)
    )


def _prove(call: Call, destination: CreatePath) -> Step:
    lease, arguments = call.lease, {"destination": str(destination)}
    by_check = "archive.check" in lease.done_when or not lease.offers("archive.verify")
    if by_check and lease.sources:
        return Step("Check it", "archive.check", {"source": lease.sources[0], **arguments})
    return Step("Check it", "archive.verify", arguments)


def _step(fix: Fix, source: str, destination: ReadPath, **limit: int) -> Step | str:
    if fix is Fix.COPY:
        return Step("Now copy", "archive.copy", {"destination": str(destination)})
    arguments = {"source": source, "destination": str(destination), **limit}
    return Step("This is not the goal yet. Classify more", "archive.classify", arguments)


def _after_verify(
    call: Call, result: Verified, destination: ReadPath, proof: Proof
) -> Step | str | None:
    if result.remaining:
        run = next((run for run in result.runs if run.to_classify), result.runs[0])
        limit = {"limit": _SECOND_PILOT} if run.records == PILOT and not run.classified else {}
        return _step(result.remaining, run.source, destination, **limit)
    if not result.complete:
        return _FOR_THE_OPERATOR
    return _after_passing(call, "archive.verify", destination, proof)


def _after_passing(call: Call, name: str, destination: ReadPath, proof: Proof) -> Step | None:
    """The step towards a source that no proof covers yet, or towards the lease's destination."""
    lease = call.lease
    in_place = any(within(str(destination.real), folder) for folder in lease.destinations)
    if proves_an_archive(lease) and lease.sources and lease.destinations and not in_place:
        arguments = {"source": lease.sources[0], "destination": lease.destinations[0]}
        return Step("The copies must be in the lease's destination", "archive.classify", arguments)
    earlier = [each for each in call.mission.standing.proofs if each.name == name]
    covered = [*proof.covers, *(folder for each in earlier for folder in each.covers)]
    for source in lease.sources:
        if not any(within(source, folder) for folder in covered):
            next_name = "archive.check" if name == "archive.check" else "archive.classify"
            arguments = {"source": source, "destination": str(destination)}
            return Step("This source is not covered whole", next_name, arguments)
    if "archive.verify" in lease.done_when and name != "archive.verify":
        return Step("Now prove it", "archive.verify", {"destination": str(destination)})
    return None


class _LeaseSupervisor:
    """Gives the archive what the lease allows, and nothing else."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def open_folder(self, path: Path, *, write: bool) -> int:
        if not write:
            return self._call.path(ReadPath, path).open_folder()
        if not self._call.permits(path, Access.CREATE):
            raise PermissionError(errno.EACCES, "The lease keeps it read-only")
        folder = self._call.path(CreatePath, path)
        folder.make_folder()
        return folder.open_folder()

    def may_read(self, path: Path) -> bool:
        return self._call.permits(path, Access.READ)

    def fenced(self, *, write: bool) -> Sequence[Path]:
        return self._call.fenced(write=write)

    def spend(self, size: int) -> None:
        self._call.spend(size)

    def checkpoint(self, progress: Progress) -> None:
        self._call.checkpoint(progress.phase, progress.done, progress.total)


@contextmanager
def _supervised(
    call: Call, destination: ReadPath | CreatePath, limit: int | None = None
) -> Iterator[_LeaseSupervisor]:
    if call.resumed and limit is not None:
        # Starting over would pass the limit, since some of its files are done.
        look = Step("See how far it came", "archive.verify", {"destination": str(destination)})
        raise Failed("cut_off", f"The job was cut off before its {limit} files were done.", look)
    try:
        yield _LeaseSupervisor(call)
    except ArchiveError as error:
        if error.cause is Cause.CORRUPTION:
            raise call.halt(StopKind.CORRUPTION, _DAMAGED, str(error)) from error
        raise Failed(error.cause, str(error)) from error
