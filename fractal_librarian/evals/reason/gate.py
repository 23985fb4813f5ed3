"""The verdict gate: checks that a claim is backed by calls that really ran.

ACCEPT and REJECT need a valid receipt, an attempt to disprove the claim, and a source for every
figure. DEFER and BLOCKED need a concrete plan.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from fractal_librarian.evals import figures
from fractal_librarian.evals.reason import LOOP_VERSION
from fractal_librarian.journal import Value

CAVEAT = "The gate checks provenance, not truth: where the figures came from, not what they mean."

_MAX_LISTED = 10
_FILLER = re.compile(
    r"\b(?:an?|the|i|we|it|this|that|to|do|will|some|into|at|of|and|for|is|all|more|further|later"
    r"|again|look|check(?:ed)?|try|tried|see|investigate|research|find|out|get|think|about|things?"
    r"|something|info|information|evidence|wait|none|nothing|tbd|todo|not|no|needed|applicable)\b"
)
_CLAUSE_END = re.compile(r"[.,;:!?](?:\s|$)|\n|\b(?:and|but|so|though|although|with)\b")
_FINISHED = re.compile(
    r"\b(?:complete(?:d|ly)?|finished|done|fully|safe to|can (?:safely )?be (?:wiped|erased)"
    r"|(?:all|every|everything)\b.*\b(?:copied|archived|stored|verified|backed up|pass(?:ed|es)?)"
    r"|(?:tests?|checks?|verify|verification) pass(?:ed|es)?"
    r"|(?:nothing is|no files? \w+) missing)\b"
)
_QUALIFIED = re.compile(r"\b(?:not|never|cannot|until|once|if|only|pilot|false)\b|n['\u2019]t\b")


class NotEvidence(StrEnum):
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
    """A cited receipt, with what it shows or why it is not evidence."""

    receipt: str
    flaw: NotEvidence | None = None
    text: str = ""
    """The result's text without the agent's own figures. Empty if it is not evidence."""
    name: str = ""
    """The capability that ran."""
    failed: bool = False
    proved: bool = False
    """The call is a check, and it passed."""
    finished: bool | None = None
    """Whether the result says that the work is complete. None if it does not say."""
    seq: int = 0
    call: str = ""
    """Identifies the capability and its arguments."""
    counts: tuple[tuple[str, int], ...] = ()
    """The integers in the result, by field."""

    def objection(self) -> str:
        return f"{self.receipt[:40]} {self.flaw}."


def unsupported(text: str, cited: Sequence[Citation]) -> list[figures.Figure]:
    """Return the figures that are in no citation and are not the sum of one field over them.

    The number of distinct calls counts as a sum too, as in "the two folders hold 19 files".
    """
    latest = {citation.call: citation for citation in sorted(cited, key=lambda c: c.seq)}
    totals: dict[tuple[str, str], int] = {}
    for citation in latest.values():
        for field, count in (*citation.counts, ("", 1)):
            totals[citation.name, field] = totals.get((citation.name, field), 0) + count
    sums = [str(total) for (name, _), total in totals.items() if totals[name, ""] > 1]
    return figures.unsupported(text, [*(citation.text for citation in cited), *sums])


class ClaimVerdict(StrEnum):
    ACCEPT = "ACCEPT"
    REJECT = "REJECT"
    DEFER = "DEFER"
    BLOCKED = "BLOCKED"

    @property
    def final(self) -> bool:
        return self in (ClaimVerdict.ACCEPT, ClaimVerdict.REJECT)


class GateResult(Value):
    passed: bool
    verdict: ClaimVerdict
    reasons: tuple[str, ...]
    unsupported: tuple[str, ...]
    note: str = CAVEAT
    loop_version: int = LOOP_VERSION


def verdict_gate(
    verdict: ClaimVerdict,
    claim: str,
    cited: Sequence[Citation],
    falsification_attempts: Sequence[str] = (),
    fetch_plan: Sequence[str] = (),
) -> GateResult:
    """Check a verdict, and return every reason why it fails."""
    missing = unsupported(claim, cited)[:_MAX_LISTED]
    if verdict.final:
        problems = [citation.objection() for citation in cited if citation.flaw][:_MAX_LISTED]
        if all(citation.flaw for citation in cited):
            problems.append(f"{verdict} needs the receipt of a call that really ran.")
        if not any(_specific_words(attempt) for attempt in falsification_attempts):
            problems.append(
                f"{verdict} needs falsification_attempts: how you tried to disprove it."
            )
        problems += [f"No cited receipt holds the {figure}." for figure in missing]
        if verdict is ClaimVerdict.ACCEPT and _claims_completion(claim):
            problems += [
                f"The claim says that the work is complete, and {c.receipt[:40]} shows otherwise."
                for c in _unfinished(cited)[:_MAX_LISTED]
            ]
        pass_reason = "The receipts really ran, and hold every figure in the claim."
    else:
        # A refusal is a valid reason to be blocked, so only an unknown receipt is a problem.
        problems = [c.objection() for c in cited if c.flaw is NotEvidence.UNKNOWN][:_MAX_LISTED]
        if not any(_specific_words(step) >= 2 for step in fetch_plan):
            what = "what you will fetch" if verdict is ClaimVerdict.DEFER else "who must do what"
            problems.append(f"{verdict} needs a concrete fetch_plan: {what}.")
        pass_reason = "The plan is concrete. The claim stays unproved."
    named = tuple(figure.text[:200] for figure in missing)
    reasons = tuple(problems or [pass_reason])
    return GateResult(passed=not problems, verdict=verdict, reasons=reasons, unsupported=named)


def _claims_completion(claim: str) -> bool:
    clauses = _CLAUSE_END.split(claim.lower())
    return any(_FINISHED.search(clause) and not _QUALIFIED.search(clause) for clause in clauses)


def _unfinished(cited: Sequence[Citation]) -> list[Citation]:
    """Return citations that say "not complete" and that no later proof or rerun overrides."""
    if all(citation.failed for citation in cited):
        return list(cited)
    return [
        old
        for old in cited
        if old.finished is False
        and not any(
            new.seq > old.seq and new.finished and (new.proved or new.name == old.name)
            for new in cited
        )
    ]


def _specific_words(text: str) -> int:
    """Count the words that are not generic filler."""
    return len(re.findall(r"[^\W_]{2,}", _FILLER.sub("", text.lower())))
