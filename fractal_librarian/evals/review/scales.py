"""StayC, the scale of a claim's maturity, as one table. No I/O.

OKScale, which grades one test of a claim.
"""

from enum import StrEnum

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.facts import Transfer


class Stage(StrEnum):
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


class Track(StrEnum):
    """Who assessed, spelt as in a VVN."""

    HUMAN = "iv"
    MACHINE = "dv"


WORKING = (Stage.OO, Stage.PP, Stage.QQ, Stage.RR, Stage.SS)

_TABLE: dict[Stage, tuple[str, tuple[Stage, ...]]] = {
    Stage.MM: ("mock-up", (Stage.OO, Stage.NN)),
    Stage.NN: ("not working yet", (*WORKING[:-1], Stage.JJ, Stage.KK)),
    Stage.OO: ("works oddly", (Stage.PP, Stage.NN)),
    Stage.PP: ("being proved", (Stage.QQ, Stage.NN)),
    Stage.QQ: ("under attack", (Stage.RR, Stage.NN)),
    Stage.RR: ("in broad review", (Stage.SS, Stage.NN)),
    Stage.SS: ("stable", (Stage.NN,)),
    Stage.JJ: ("jammed", (Stage.NN, Stage.KK)),
    Stage.KK: ("killed", ()),
}


def moves(stage: Stage, fell_from: Stage | None = None, revised: bool = False) -> tuple[Stage, ...]:
    """Where a claim may go next.

    One that was rejected at a working stage rises only in a new version, and no higher than where
    it fell. Stability is earned again through RR.
    """
    ahead = _TABLE[stage][1]
    if stage is not Stage.NN:
        return ahead
    rescues: tuple[Stage, ...] = (Stage.OO,)
    if fell_from:
        rescues = WORKING[:-1][: WORKING.index(fell_from) + 1] if revised else ()
    return tuple(to for to in ahead if not to.works or to in rescues)


class Verdict(StrEnum):
    OK = "OK"
    KO = "KO"
    OKO = "OKO"
    MIS = "MIS"


OF_TRANSFER = {
    Transfer.UNAIDED: Verdict.OK,
    Transfer.WITH_LESSON: Verdict.OK,
    Transfer.AFTER_CORRECTION: Verdict.KO,
    Transfer.RECURRED: Verdict.KO,
    Transfer.NO_OPPORTUNITY: Verdict.OKO,
}

_SPELLINGS = {"HELD": Verdict.OK, "BREACH": Verdict.KO, **Verdict.__members__}


def verdict_of(word: str) -> Verdict:
    if found := _SPELLINGS.get(word.strip().upper()):
        return found
    raise InputError(f"{word[:20]!r} is no verdict. Give OK (or HELD), KO (or BREACH), OKO or MIS.")
