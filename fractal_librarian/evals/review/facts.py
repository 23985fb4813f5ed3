"""The journal facts of a review. Their field names are a stored format.

A review has four phases:

    Seed    Reviewers record what they expect, before they see the claim.
    Feed    The claim is stated and improved.
    Grow    The claim is tested.
    Reap    A person publishes the con, pro and open entries drafted from the tests.

Every log entry has one of eight verbs:

    IGNITE  Open the review.
    HEAT    Open Feed, or add a note to it.
    STRIKE  State or assess the claim.
    TEMPER  Agree to open Grow, or test the claim.
    QUENCH  Open Reap, or publish.
    ROUND   Start the next round, in Feed.
    BANK    Pause the review.
    EMBER   Resume it after a pause or an interruption.
"""

from enum import StrEnum
from typing import ClassVar

from fractal_librarian.evals.review.scales import ClaimStage, ClaimTestVerdict, ReviewTrack
from fractal_librarian.journal import Fact


class ReviewPhase(StrEnum):
    SEED = "seed"
    FEED = "feed"
    GROW = "grow"
    REAP = "reap"


class ReviewVerb(StrEnum):
    IGNITE = "ignite"
    HEAT = "heat"
    STRIKE = "strike"
    TEMPER = "temper"
    QUENCH = "quench"
    ROUND = "round"
    BANK = "bank"
    EMBER = "ember"


class ReviewFact(Fact):
    review: str


class SignedReviewFact(ReviewFact):
    track: ReviewTrack
    by: str


class Ignited(ReviewFact):
    """The body holds `title`, and `sheets`: the name and text of each, in loading order."""

    kind: ClassVar[str] = "review_ignited"
    sheets: tuple[tuple[str, int], ...]
    """The hash and the token cost of each."""


class PromptLogged(SignedReviewFact):
    """Starts a log entry, before the action runs. The body holds `act` and `prompt`."""

    kind: ClassVar[str] = "review_prompt"
    label: str
    round: int
    verb: ReviewVerb


class ReplyLogged(ReviewFact):
    """Ends a log entry, in the same transaction as the action. The body holds `reply`."""

    kind: ClassVar[str] = "review_reply"
    label: str
    refused: bool


class ReviewerAdmitted(ReviewFact):
    kind: ClassVar[str] = "review_admitted"
    reviewer: str


class Seeded(ReviewFact):
    """The body holds `expectations`."""

    kind: ClassVar[str] = "review_seeded"
    reviewer: str
    blind: bool


class PhaseChanged(ReviewFact):
    kind: ClassVar[str] = "review_moved"
    phase: ReviewPhase
    round: int


class GrowAgreed(ReviewFact):
    """One side is ready for Grow."""

    kind: ClassVar[str] = "review_agreed"
    track: ReviewTrack


class Banked(ReviewFact):
    kind: ClassVar[str] = "review_banked"
    banked: bool


class ClaimChosen(ReviewFact):
    """Names the claim under review: a lesson's id, or C and a number."""

    kind: ClassVar[str] = "review_claim"
    claim: str


class DraftsPublished(ReviewFact):
    kind: ClassVar[str] = "review_published"
    drafts: tuple[str, ...]


class ClaimFact(SignedReviewFact):
    claim: str
    version: int


class ClaimStated(ClaimFact):
    """A version of the claim. The body holds `text`. A lesson's own text is its version 1."""

    kind: ClassVar[str] = "claim_stated"


class ClaimAssessed(ClaimFact):
    """The body holds `reason`."""

    kind: ClassVar[str] = "claim_assessed"
    stage: ClaimStage
    vvn: str


class ClaimTested(ClaimFact):
    """The body holds `text`, and an OKO's `blocker`."""

    kind: ClassVar[str] = "claim_tested"
    verdict: ClaimTestVerdict
    corrects: str | None = None


class ClaimDefended(ClaimFact):
    """The body holds `text`."""

    kind: ClassVar[str] = "claim_defended"
    test: str
