"""The append-only, hash-chained record of what really happened."""

from fractal_librarian.journal.database import JournalError
from fractal_librarian.journal.entries import Entry, Fact, Json, Role, Value, receipt_of, to_json
from fractal_librarian.journal.erasure import prune, redact
from fractal_librarian.journal.store import BODY_LIMIT, Journal, Reader, View, Writer
from fractal_librarian.journal.verification import Audit, audit

__all__ = [
    "BODY_LIMIT",
    "Audit",
    "Entry",
    "Fact",
    "Journal",
    "JournalError",
    "Json",
    "Reader",
    "Role",
    "Value",
    "View",
    "Writer",
    "audit",
    "prune",
    "receipt_of",
    "redact",
    "to_json",
]
