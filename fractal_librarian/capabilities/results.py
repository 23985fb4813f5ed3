"""`results.*`: the whole of a result that was cut."""

from bisect import bisect_right
from dataclasses import dataclass

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.declaration import capability
from fractal_librarian.broker.replies import Done, Failed, Invalid, Step
from fractal_librarian.broker.reply_recorder import BUDGET, SECRETS_REMOVED
from fractal_librarian.capabilities.files import Offset
from fractal_librarian.journal import Entry, Reader, to_json
from fractal_librarian.lease.facts import Called, Effect, Replied


@dataclass(frozen=True)
class Page:
    length: int
    next_offset: int | None
    text: str


@capability("results.read", effect=Effect.READ, keywords="truncated rest more earlier output")
def read(call: Call, receipt: str, offset: Offset = 0) -> Done[Page]:
    """Page through the full result behind a receipt, as JSON text."""
    with call.broker.journal.reading() as reader:
        entry = reader.resolve(receipt, call.mission.id)
        if entry is None or not isinstance(entry.fact, Replied):
            raise Invalid("unknown_receipt", f"This mission has no receipt {receipt[:40]!r}.")
        body = call.broker.clerk.original(reader, entry)
    if body is None:
        raise Failed("erased", "The operator has erased this result.")
    if SECRETS_REMOVED in body:
        message = "This result held a secret, so the journal has only an altered copy."
        raise Failed("not_kept", message, "If it is safe to repeat, make the first call again.")
    text = body.get("truncated") or to_json(body.get("result", body.get("error")))
    end = call.broker.journal.secrets.safe_cut(text, offset + _page_length(text, offset))
    if end >= len(text):
        return Done(Page(len(text), None, text[offset:]), whole=True)
    more = Step("For more", "results.read", {"receipt": entry.receipt, "offset": end})
    return Done(Page(len(text), end, text[offset:end]), more, whole=True)


def _page_length(text: str, offset: int) -> int:
    """Return how many characters fit in one reply, once they are escaped as a JSON string."""
    lengths = range(1, BUDGET)
    return bisect_right(lengths, BUDGET, key=lambda n: len(to_json(text[offset : offset + n])))


def with_copies(reader: Reader, entries: list[Entry]) -> list[Entry]:
    """These entries, every reply to the calls among them, and every page read of those replies.

    Newest first: an erasure that is interrupted then leaves the calls that lead to the rest.
    """
    found = {entry.seq: entry for entry in entries}
    for mission in {entry.mission for entry in entries}:
        for entry in reader.entries(mission, [Called, Replied], after=min(found)):
            if _source_of(reader, entry) in found:
                found[entry.seq] = entry
    return [found[seq] for seq in sorted(found, reverse=True)]


def _source_of(reader: Reader, entry: Entry) -> int | None:
    """The call that a reply answers, or the reply that a call reads a page of."""
    match entry.fact:
        case Replied(call=call):
            return call
        case Called(name="results.read", admitted=True):
            arguments = (reader.body(entry.seq) or {}).get("arguments", {})
            source = reader.resolve(arguments.get("receipt", ""), entry.mission)
            return source.seq if source else None
    return None
