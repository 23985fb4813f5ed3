"""What a cited receipt turned out to be."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from fractal_librarian.evals import figures


class Flaw(StrEnum):
    """Why a receipt is not evidence. Each value completes "r12 ..."."""

    UNKNOWN = "is not a receipt of this mission"
    NOT_A_RESULT = "is not the result of an invoke"
    NOT_RUN = "was refused or stopped, so it shows no result"
    RUNNING = "only says that a job was running. Cite the receipt that jobs.status ends with"
    REPORTED = "was reported, not witnessed. Reported calls are not proof"
    CLEARED = "was only cleared. Nobody saw it run"
    ADVICE = "is advice or bookkeeping, not an observation"
    OWN_WORDS = "only repeats your own words"
    ERASED = "was erased by the operator"


@dataclass(frozen=True)
class Citation:
    receipt: str
    flaw: Flaw | None = None
    text: str = ""
    """What it holds, less the agent's own figures. Empty if it has a flaw."""
    name: str = ""
    """The capability that ran."""
    failed: bool = False
    proved: bool = False
    """It is a check that passed."""
    finished: bool | None = None
    """Whether it says that its work is complete. None if it does not say."""
    seq: int = 0
    call: str = ""
    """The same for every call of one capability with the same arguments."""
    counts: tuple[tuple[str, int], ...] = ()
    """The whole numbers of its result, by field."""

    def objection(self) -> str:
        return f"{self.receipt[:40]} {self.flaw}."


def unsupported(text: str, cited: Sequence[Citation]) -> list[figures.Figure]:
    """The figures that no citation holds, and that are no total of one field over them.

    The number of different calls is such a total too, as in "the two folders hold 19 files".
    """
    latest = {citation.call: citation for citation in sorted(cited, key=lambda c: c.seq)}
    totals: dict[tuple[str, str], int] = {}
    for citation in latest.values():
        for field, count in (*citation.counts, ("", 1)):
            totals[citation.name, field] = totals.get((citation.name, field), 0) + count
    sums = [str(total) for (name, _), total in totals.items() if totals[name, ""] > 1]
    return figures.unsupported(text, [*(citation.text for citation in cited), *sums])
