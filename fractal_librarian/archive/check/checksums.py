"""Write the list of copies for `b3sum -c`, which checks the archive without any of our code."""

import os
from contextlib import suppress

from fractal_librarian.archive import audit
from fractal_librarian.archive.index import ArchiveIndex

FILE = "checksums.b3"

# A copy that was moved is listed where it is now, and a missing one where it should be.
_COPIES = """
SELECT path, hash, 1 FROM stored WHERE hash IN (SELECT hash FROM copies)
UNION SELECT destination, hash, 0 FROM copies
WHERE NOT EXISTS (SELECT 1 FROM stored WHERE hash = copies.hash) ORDER BY 1
"""


def write_checksums(index: ArchiveIndex) -> list[str]:
    """Write the list, and return the names that were left out because b3sum rejects them."""
    files, left_out = index.archive.audit, []
    waived = set().union(*(run.waived_contents for run in index.archive.runs))
    try:
        with files.draft(FILE) as stream:
            for name, content, stored in index.execute(_COPIES):
                if not stored and content in waived:
                    continue
                if line := _line(name, content):
                    stream.write(line)
                else:
                    left_out.append(os.fsdecode(name))
        files.publish(FILE)
    finally:
        with suppress(OSError):
            files.remove(FILE + audit.DRAFT)
    return left_out


def _line(name: bytes, content: bytes) -> bytes | None:
    """Return the line for a file, or None if b3sum cannot handle its name.

    b3sum rejects invalid UTF-8 and U+FFFD, and its versions treat a trailing CR differently.
    """
    text = name.decode(errors="replace")
    if "\ufffd" in text or text.endswith("\r"):
        return None
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n")
    flag = "" if escaped == text else "\\"
    return f"{flag}{content.hex()}  {escaped}\n".encode()
