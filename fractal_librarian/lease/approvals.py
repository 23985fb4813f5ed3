"""The calls that wait, as an operator must see them before approving one."""

from fractal_librarian.journal import Json, Reader
from fractal_librarian.lease.acts import lookup
from fractal_librarian.lease.documents import InputError
from fractal_librarian.lease.facts import Declined, Replied
from fractal_librarian.lease.standing import Waiting


def arguments_of(reader: Reader, waiting: Waiting) -> Json | None:
    """The arguments as they will run. None if they were erased from the journal."""
    reply = reader.resolve(waiting.receipt, None)
    if reply and isinstance(reply.fact, Declined):
        earlier = reader.entries(reply.mission, [Replied], before=reply.seq, newest_first=True)
        reply = next(
            e for e in earlier if getattr(e.fact, "fingerprint", "") == waiting.fingerprint
        )
    assert reply is not None and isinstance(reply.fact, Replied)  # noqa: PT018
    return (reader.body(reply.fact.call) or {}).get("arguments")


def locate(reader: Reader, word: str) -> tuple[str, str | None]:
    """The mission and the receipt that one word means. A mission's name goes before a receipt."""
    if lookup(reader, word) or (entry := reader.resolve(word, None)) is None:
        return word, None
    if not entry.mission:
        raise InputError(f"{word} is no call. `librarian lease show` lists those that wait.")
    return entry.mission, word
