"""`results.*`: read the rest of a truncated result."""

from bisect import bisect_right
from dataclasses import dataclass

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import Done, Failed, Invalid, Step
from fractal_librarian.broker.reply_recorder import MAX_RESULT_CHARS, SECRETS_REMOVED
from fractal_librarian.capabilities.files import Offset
from fractal_librarian.journal import to_json
from fractal_librarian.lease.facts import Effect, Replied


@dataclass(frozen=True)
class ResultPage:
    length: int
    next_offset: int | None
    text: str


@capability("results.read", effect=Effect.READ, keywords="truncated rest more earlier output")
def read(call: Call, receipt: str, offset: Offset = 0) -> Done[ResultPage]:
    """Read the full result of a receipt, one page of JSON text at a time."""
    with call.journal.reading() as reader:
        entry = reader.resolve(receipt, call.mission.id)
        if entry is None or not isinstance(entry.fact, Replied):
            raise Invalid("unknown_receipt", f"This mission has no receipt {receipt[:40]!r}.")
        body = call.services.original_reply(reader, entry)
    if body is None:
        raise Failed("erased", "The operator has erased this result.")
    if SECRETS_REMOVED in body:
        message = "This result contained a secret, so the journal has only a masked copy."
        raise Failed("not_kept", message, "If it is safe to repeat, make the first call again.")
    text = body.get("truncated") or to_json(body.get("result", body.get("error")))
    end = call.journal.secrets.safe_cut(text, offset + _page_length(text, offset))
    if end >= len(text):
        return Done(ResultPage(len(text), None, text[offset:]), whole=True)
    more = Step("For more", "results.read", {"receipt": entry.receipt, "offset": end})
    return Done(ResultPage(len(text), end, text[offset:end]), more, whole=True)


def _page_length(text: str, offset: int) -> int:
    """Return how many characters fit in one reply, once they are escaped as a JSON string."""
    lengths = range(1, MAX_RESULT_CHARS)
    return bisect_right(
        lengths, MAX_RESULT_CHARS, key=lambda n: len(to_json(text[offset : offset + n]))
    )
