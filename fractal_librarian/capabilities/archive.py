"""`archive.*`: classify, copy and check photos under a lease. Each reply names the next step."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fractal_librarian.archive.check import checker, verifier
from fractal_librarian.archive.check.checker import SourceCheckResult
from fractal_librarian.archive.check.verifier import SourceState, VerifyResult
from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.problems import MAX_LISTED, ProblemFix
from fractal_librarian.archive.scan import classifier
from fractal_librarian.archive.scan.classifier import ClassifyResult
from fractal_librarian.archive.store import copier
from fractal_librarian.archive.store.copier import CopyResult
from fractal_librarian.archive.supervisor import ArchiveProgress
from fractal_librarian.base.paths import within
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Pace, capability
from fractal_librarian.broker.replies import Done, Failed, Step
from fractal_librarian.capabilities.files import PILOT_SIZE
from fractal_librarian.lease.decision import AUDIT_FOLDER
from fractal_librarian.lease.facts import Effect, Proof
from fractal_librarian.lease.paths import CreatePath, ReadPath
from fractal_librarian.lease.protected_files import ProtectedFiles
from fractal_librarian.lease.protection import Protection
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.lease.terms import Access, proves_an_archive
from fractal_librarian.lease.veto import VetoCheck

Limit = Annotated[
    int | None, Field(ge=1, description="Process this many more files. Omit for all.")
]

_SECOND_PILOT_SIZE = 100
_DAMAGED = "A stored file does not match its hash, or a disk keeps failing."
_UNREADABLE = (
    "Invoke archive.copy for the readable files. Then tell the operator that the unreadable ones "
    "must be fixed or waived."
)
_TELL_OPERATOR = (
    "No call can fix this. Tell the operator the problems and notes, or invoke mentor.ask."
)


@capability(
    "archive.classify",
    effect=Effect.READ,
    pace=Pace.RESUMABLE,
    keywords="sort organise organize bulk batch pilot plan manifest duplicates pictures",
)
def classify(
    call: Call, source: ReadPath, destination: CreatePath, limit: Limit = None
) -> Done[ClassifyResult]:
    """Dry run: date and hash all photos and videos in a folder, and plan them by year and month.

    It copies nothing, and writes only a manifest under the destination's _audit. Repeat the call to
    continue where it stopped. Start with a small limit, and verify after each step.
    """
    with _supervised(call, destination, limit) as supervisor:
        result = classifier.classify(source.real, destination.real, supervisor, limit=limit)
    if result.walk_ended and result.counts.unreadable:
        return Done(result, _UNREADABLE)
    return Done(result, _check_step(call, destination))


@capability(
    "archive.copy",
    effect=Effect.MUTATE,
    pace=Pace.RESUMABLE,
    keywords="store backup back up import execute photos videos",
    check_first=VetoCheck("archive.verify", path_argument="destination"),
)
def copy(call: Call, destination: CreatePath, limit: Limit = None) -> Done[CopyResult]:
    """Copy the classified files into their year and month folders. Never overwrites."""
    with _supervised(call, destination, limit) as supervisor:
        result = copier.copy(destination.real, supervisor, limit=limit)
    fixes = {problem.fix for problem in result.problems}
    if ProblemFix.BY_HAND in fixes and not result.copied:
        return Done(result, _TELL_OPERATOR)
    return Done(result, _check_step(call, destination))


@capability(
    "archive.verify",
    effect=Effect.CHECK,
    pace=Pace.RESUMABLE,
    keywords="proof check integrity reconcile lost complete",
)
def verify(call: Call, destination: ReadPath) -> Done[VerifyResult]:
    """Check the manifest and every copy against the source, and prove that nothing is missing."""
    with _supervised(call, destination) as supervisor:
        result = verifier.verify(destination.real, supervisor)
    checked = [run.source for run in result.runs if run.state is SourceState.CHECKED]
    passed = result.complete and bool(checked)
    proof = _proof(passed, checked, destination, asdict(result.totals) | _by_kind(result))
    stop = call.stop_for(StopKind.CORRUPTION, _DAMAGED) if result.corrupt else None
    return Done(result, _after_verify(call, result, destination, proof), proof, stop)


@capability(
    "archive.check",
    effect=Effect.CHECK,
    pace=Pace.RESUMABLE,
    keywords="proof wipe erase format card safe already backed up",
)
def check(call: Call, source: ReadPath, destination: ReadPath) -> Done[SourceCheckResult]:
    """Check whether a card or folder is safe to wipe, by finding its bytes in the archive."""
    with _supervised(call, destination) as supervisor:
        result = checker.check(source.real, destination.real, supervisor, most_listed=MAX_LISTED)
    passed = result.safe and not result.problem_count
    proof = _proof(
        passed, [str(source.real)], destination, asdict(result.counts) | _by_kind(result)
    )
    stop = call.stop_for(StopKind.CORRUPTION, _DAMAGED) if result.corrupt else None
    next_step: Step | str | None
    if result.remaining:
        next_step = _fix_step(result.remaining, str(source), destination)
    else:
        next_step = (
            _after_passing(call, "archive.check", destination, proof) if passed else _TELL_OPERATOR
        )
    return Done(result, next_step, proof, stop)


def _proof(
    passed: bool, sources: list[str], destination: ReadPath, totals: dict[str, int]
) -> Proof:
    covers = tuple(sources) if passed else ()
    return Proof(passed=passed, covers=covers, destination=str(destination.real), totals=totals)


def _by_kind(result: VerifyResult | SourceCheckResult) -> dict[str, int]:
    return {kind.value: count for kind, count in result.problem_counts.items()}


def _check_step(call: Call, destination: CreatePath) -> Step:
    lease, arguments = call.lease, {"destination": str(destination)}
    by_check = "archive.check" in lease.done_when or not lease.offers("archive.verify")
    if by_check and lease.sources:
        return Step("Check it", "archive.check", {"source": lease.sources[0], **arguments})
    return Step("Check it", "archive.verify", arguments)


def _fix_step(fix: ProblemFix, source: str, destination: ReadPath, **limit: int) -> Step | str:
    if fix is ProblemFix.COPY:
        return Step("Now copy", "archive.copy", {"destination": str(destination)})
    arguments = {"source": source, "destination": str(destination), **limit}
    return Step("This is not the goal yet. Classify more", "archive.classify", arguments)


def _after_verify(
    call: Call, result: VerifyResult, destination: ReadPath, proof: Proof
) -> Step | str | None:
    if result.remaining:
        run = next((run for run in result.runs if run.to_classify), result.runs[0])
        limit = (
            {"limit": _SECOND_PILOT_SIZE}
            if run.records == PILOT_SIZE and not run.classified
            else {}
        )
        return _fix_step(result.remaining, run.source, destination, **limit)
    if not result.complete:
        return _TELL_OPERATOR
    return _after_passing(call, "archive.verify", destination, proof)


def _after_passing(call: Call, name: str, destination: ReadPath, proof: Proof) -> Step | None:
    """Return the next step after a check passes, or None if the lease needs no more proof."""
    lease = call.lease
    in_place = any(within(str(destination.real), folder) for folder in lease.destinations)
    if proves_an_archive(lease) and lease.sources and lease.destinations and not in_place:
        arguments = {"source": lease.sources[0], "destination": lease.destinations[0]}
        return Step("The copies must be in the lease's destination", "archive.classify", arguments)
    earlier = [each for each in call.mission.state.proofs if each.name == name]
    covered = [*proof.covers, *(folder for each in earlier for folder in each.covers)]
    for source in lease.sources:
        if not any(within(source, folder) for folder in covered):
            next_name = "archive.check" if name == "archive.check" else "archive.classify"
            arguments = {"source": source, "destination": str(destination)}
            return Step("This source is not fully checked", next_name, arguments)
    if "archive.verify" in lease.done_when and name != "archive.verify":
        return Step("Now prove it", "archive.verify", {"destination": str(destination)})
    return None


class _LeaseSupervisor:
    """Limits the archive code to the paths and the budget that the lease allows."""

    def __init__(self, call: Call, destination: Path) -> None:
        self._call = call
        self._audit = str(destination / AUDIT_FOLDER)
        self._protected = ProtectedFiles(call.lease)

    def open_folder(self, path: Path, *, write: bool) -> int:
        if not write:
            return self._call.path(ReadPath, path).open_folder()
        if not self._call.permits(path, Access.CREATE):
            raise PermissionError(errno.EACCES, "The lease makes it read-only")
        folder = self._call.path(CreatePath, path)
        folder.make_folder()
        return folder.open_folder()

    def may_read(self, path: Path) -> bool:
        return self._call.permits(path, Access.READ)

    def fenced(self, *, write: bool) -> Sequence[Path]:
        return self._call.fenced(write=write)

    def protects(self, path: str, *, write: bool) -> bool:
        protection = self._protected.of(path)
        if protection is None or within(path, self._audit):
            return False
        return write or protection is Protection.HIDDEN

    def spend(self, size: int) -> None:
        self._call.spend(size)

    def checkpoint(self, progress: ArchiveProgress) -> None:
        self._call.checkpoint(progress.phase, progress.done, progress.total)


@contextmanager
def _supervised(
    call: Call, destination: ReadPath | CreatePath, limit: int | None = None
) -> Iterator[_LeaseSupervisor]:
    if call.resumed and limit is not None:
        # Starting over would exceed the limit, because some files are already done.
        verify_step = Step(
            "See how far it got", "archive.verify", {"destination": str(destination)}
        )
        raise Failed(
            "cut_off", f"The job was interrupted before its {limit} files were done.", verify_step
        )
    try:
        yield _LeaseSupervisor(call, destination.real)
    except ArchiveError as error:
        if error.cause is ErrorCause.CORRUPTION:
            raise call.halt(StopKind.CORRUPTION, _DAMAGED, str(error)) from error
        raise Failed(error.cause, str(error)) from error
