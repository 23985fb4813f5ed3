"""Render a review and its log as Markdown. Text from people and agents is always escaped."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from fractal_librarian.evals.review.claims import Assessment, Claim
from fractal_librarian.evals.review.labels import sortable_number
from fractal_librarian.evals.review.reviews import Review, ReviewLogEntry
from fractal_librarian.evals.review.scales import ReviewTrack

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_SIDES = {ReviewTrack.HUMAN: "human", ReviewTrack.MACHINE: "machine"}


def render(review: Review) -> str:
    state = f"Round {sortable_number(review.round)}, in {review.phase.title()}"
    blocks = [
        f"# {_inline(review.title)}",
        f"Review `{review.id}`, started {_when(review.started)}. "
        f"{state}{', banked' if review.banked else ''}.",
        *_sheets(review),
        *_seeds(review),
        *(_claim(review.claim) if review.claim else ()),
        *_drafts(review),
        "## Log",
        *(block for entry in review.log for block in _entry(review, entry)),
    ]
    return "\n\n".join(blocks) + "\n"


def _sheets(review: Review) -> Iterator[str]:
    if review.sheets:
        yield "## Reference sheets"
        yield _table(
            ("Order", "Sheet", "Tokens", "SHA-256"),
            ((n, s.name, f"{s.tokens:,}", s.sha256) for n, s in enumerate(review.sheets, 1)),
        )
        yield f"About {sum(s.tokens for s in review.sheets):,} tokens in all."


def _seeds(review: Review) -> Iterator[str]:
    if review.seeds:
        yield "## Expectations"
    for seed in review.seeds:
        yield f"From {_inline(seed.reviewer)} ({'blind' if seed.blind else 'not blind'}):"
        yield _verbatim(seed.expectations)


def _claim(claim: Claim) -> Iterator[str]:
    yield f"## Claim {claim.id}, version {claim.version}"
    yield _verbatim(claim.text)
    tracks = (("Human (governs)", *_stage(claim.human)), ("Machine", *_stage(claim.machine)))
    yield _table(("Track", "StayC", "VVN"), tracks)
    if claim.divergent:
        yield f"**The tracks diverge:** {', '.join(f'`{one.vvn}`' for one in claim.dissent)}."
    yield "### History"
    yield _table(("When", "By", "What"), ((_when(e.at), e.by, e) for e in claim.history))


def _stage(assessment: Assessment | None) -> tuple[str, str]:
    if assessment is None:
        return "not assessed", ""
    return f"{assessment.stage}, {assessment.stage.meaning}", assessment.vvn


def _drafts(review: Review) -> Iterator[str]:
    if drafts := review.drafts:
        yield "## Con, pro and open entries"
        rows = ((d.id, "published" if d.published else "draft", d.text) for d in drafts)
        yield _table(("Entry", "State", "Text"), rows)


def _entry(review: Review, entry: ReviewLogEntry) -> Iterator[str]:
    number = entry.label.rpartition("_e")[2]
    yield (
        f"### Forge_S{review.id[1:]} | Round {sortable_number(entry.round)} | {entry.verb.upper()} "
        f"| Entry {number}"
    )
    yield (
        f"`{entry.label}` · {_when(entry.at)} · {_inline(entry.by)} ({_SIDES[entry.track]}) "
        f"· {_inline(entry.act)}"
    )
    if entry.prompt:
        yield from ("Prompt:", _verbatim(entry.prompt))
    if entry.reply is None:
        yield "**Interrupted.** No reply was recorded, and nothing was done."
    else:
        yield from ("**Refused:**" if entry.refused else "Reply:", _verbatim(entry.reply))


def _verbatim(text: str) -> str:
    """Use a fence longer than any run of backticks in the text, so the text cannot close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _inline(value: object) -> str:
    line = " ".join(str(value).split())
    seen = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in line)
    return _MARKUP.sub(r"\\\g<0>", seen)


def _table(heads: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    lines = (heads, ["---"] * len(heads), *rows)
    return "\n".join(f"| {' | '.join(map(_inline, line))} |" for line in lines)


def _when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
