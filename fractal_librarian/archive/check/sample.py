"""Remember when verify last read each copy, and choose the ones that were read longest ago.

The times are in `_audit/verified.jsonl`, by hash, so that they still apply after a copy is moved.
A copy that no verify has read counts from when it was made, since copy reads it back too.
"""

import math
from contextlib import suppress
from datetime import UTC, datetime

from fractal_librarian.archive.errors import ArchiveError, ErrorCause
from fractal_librarian.archive.index import ArchiveIndex
from fractal_librarian.archive.records import AuditLine, encode

_FILE = "verified.jsonl"

# A time in the future comes from a wrong clock, and must not keep a copy out of every sample.
_OLDEST = """
INSERT INTO sampled SELECT hash FROM (
    SELECT hash, coalesce(verified.at, max(copies.at)) AS at, min(destination) AS path
    FROM copies LEFT JOIN verified USING (hash) WHERE hash IN (SELECT hash FROM stored)
    GROUP BY hash
) ORDER BY at <= :now, at, path LIMIT :count
"""
# A file that is new, or was wrong at its last reading, may be a copy that was moved or put back.
_DUE = """
hash IS NULL OR hash IN sampled
OR (path IN (SELECT destination FROM copies WHERE hash NOT IN (
    SELECT hash FROM stored WHERE hash NOT NULL)))
"""
_TIMES = """
SELECT hash, iif(hash IN (SELECT hash FROM read_back WHERE hash NOT NULL), ?, verified.at) AS at
FROM (SELECT DISTINCT hash FROM copies) LEFT JOIN verified USING (hash)
"""


class _LastRead(AuditLine, frozen=True, kw_only=True):
    blake3: str
    at: str

    def validate(self) -> None:
        bytes.fromhex(self.blake3)


def parse_percentage(text: str) -> float:
    """Return the number in a text such as "5%". Without the sign, it could mean 5 files."""
    with suppress(ValueError):
        if text.strip().endswith("%") and 0 < (number := float(text.strip()[:-1])) <= 100:
            return number
    message = f"{text!r} is not a sample. Give a percentage above 0 and up to 100, such as 5%."
    raise ArchiveError(ErrorCause.BAD_INPUT, message)


class ReadTimes:
    def __init__(self, index: ArchiveIndex) -> None:
        self._index, self._files = index, index.archive.audit
        index.working_table("verified", "(hash PRIMARY KEY, at) WITHOUT ROWID")

    def choose(self, percentage: float) -> str:
        """Return a condition in SQL that selects this share of the copies, rounded up."""
        index = self._index
        rows = (
            (bytes.fromhex(each.blake3), each.at) for each in self._files.read(_FILE, _LastRead)
        )
        index.executemany("REPLACE INTO verified VALUES (?, ?)", rows)
        index.working_table("sampled", "(hash PRIMARY KEY) WITHOUT ROWID")
        copies = index.value("SELECT count(DISTINCT hash) FROM copies")
        index.execute(_OLDEST, {"now": _now(), "count": math.ceil(copies * percentage / 100)})
        return _DUE

    def save(self) -> None:
        """Record the time for everything in the table `read_back`."""
        with self._files.draft(_FILE) as stream:
            for content, at in self._index.execute(_TIMES, (_now(),)):
                if at:
                    stream.write(encode(_LastRead(blake3=content.hex(), at=at)))
        self._files.publish(_FILE)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
