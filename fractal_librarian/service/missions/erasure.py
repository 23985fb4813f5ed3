"""Finds everything that must be erased together with some journal entries."""

from fractal_librarian.journal import Entry, Reader
from fractal_librarian.lease.facts import Called, Replied


def with_copies(reader: Reader, entries: list[Entry]) -> list[Entry]:
    """Return these entries, the replies to any calls among them, and all pages of those replies.

    The newest comes first, so an interrupted erasure leaves the calls from which the rest can be
    found again.
    """
    found = {entry.seq: entry for entry in entries}
    for mission in {entry.mission for entry in entries}:
        for entry in reader.entries(mission, [Called, Replied], after=min(found)):
            if _source_of(reader, entry) in found:
                found[entry.seq] = entry
    return [found[seq] for seq in sorted(found, reverse=True)]


def _source_of(reader: Reader, entry: Entry) -> int | None:
    """Return the call that a reply answers, or the reply that a `results.read` call reads."""
    match entry.fact:
        case Replied(call=call):
            return call
        case Called(name="results.read", admitted=True):
            arguments = (reader.body(entry.seq) or {}).get("arguments", {})
            source = reader.resolve(arguments.get("receipt", ""), entry.mission)
            return source.seq if source else None
    return None
