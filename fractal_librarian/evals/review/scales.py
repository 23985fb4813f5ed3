"""The two scales of a review.

StayC grades how mature a claim is, in nine stages. OKScale grades one test of a claim: OK (the
claim held), KO (it failed), OKO (undetermined) or MIS (an earlier test was a mistake).
"""

from enum import StrEnum

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.facts import Transfer


class ClaimStage(StrEnum):
    MM = "MM"
    NN = "NN"
    OO = "OO"
    PP = "PP"
    QQ = "QQ"
    RR = "RR"
    SS = "SS"
    JJ = "JJ"
    KK = "KK"

    @property
    def meaning(self) -> str:
        return _TABLE[self][0]

    @property
    def works(self) -> bool:
        """Whether this is OO or above."""
        return self in WORKING


class ReviewTrack(StrEnum):
    """Whether a person or an agent made an assessment. The values are the prefixes of a VVN."""

    HUMAN = "iv"
    MACHINE = "dv"


WORKING = (ClaimStage.OO, ClaimStage.PP, ClaimStage.QQ, ClaimStage.RR, ClaimStage.SS)

_TABLE: dict[ClaimStage, tuple[str, tuple[ClaimStage, ...]]] = {
    ClaimStage.MM: ("mock-up", (ClaimStage.OO, ClaimStage.NN)),
    ClaimStage.NN: ("not working yet", (*WORKING[:-1], ClaimStage.JJ, ClaimStage.KK)),
    ClaimStage.OO: ("works oddly", (ClaimStage.PP, ClaimStage.NN)),
    ClaimStage.PP: ("being proved", (ClaimStage.QQ, ClaimStage.NN)),
    ClaimStage.QQ: ("under attack", (ClaimStage.RR, ClaimStage.NN)),
    ClaimStage.RR: ("in broad review", (ClaimStage.SS, ClaimStage.NN)),
    ClaimStage.SS: ("stable", (ClaimStage.NN,)),
    ClaimStage.JJ: ("jammed", (ClaimStage.NN, ClaimStage.KK)),
    ClaimStage.KK: ("killed", ()),
}


def next_stages(
    stage: ClaimStage, fell_from: ClaimStage | None = None, revised: bool = False
) -> tuple[ClaimStage, ...]:
    """Return the stages that a claim may move to.

    A claim that fell from a working stage can rise again only as a new version, and no higher than
    the stage it fell from. It must pass through RR again to reach SS.
    """
    ahead = _TABLE[stage][1]
    if stage is not ClaimStage.NN:
        return ahead
    regainable: tuple[ClaimStage, ...] = (ClaimStage.OO,)
    if fell_from:
        regainable = WORKING[:-1][: WORKING.index(fell_from) + 1] if revised else ()
    return tuple(to for to in ahead if not to.works or to in regainable)


class ClaimTestVerdict(StrEnum):
    OK = "OK"
    KO = "KO"
    OKO = "OKO"
    MIS = "MIS"


TRANSFER_VERDICTS = {
    Transfer.UNAIDED: ClaimTestVerdict.OK,
    Transfer.WITH_LESSON: ClaimTestVerdict.OK,
    Transfer.AFTER_CORRECTION: ClaimTestVerdict.KO,
    Transfer.RECURRED: ClaimTestVerdict.KO,
    Transfer.NO_OPPORTUNITY: ClaimTestVerdict.OKO,
}

_SPELLINGS = {
    "HELD": ClaimTestVerdict.OK,
    "BREACH": ClaimTestVerdict.KO,
    **ClaimTestVerdict.__members__,
}


def verdict_of(word: str) -> ClaimTestVerdict:
    if found := _SPELLINGS.get(word.strip().upper()):
        return found
    raise InputError(
        f"{word[:20]!r} is not a verdict. Give OK (or HELD), KO (or BREACH), OKO or MIS."
    )
