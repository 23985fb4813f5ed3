"""The append-only, hash-chained log of everything that happened."""

from fractal_librarian.journal.database import JournalError
from fractal_librarian.journal.entries import Entry, Fact, Json, Role, Value, receipt_of, to_json
from fractal_librarian.journal.erasure import prune, redact
from fractal_librarian.journal.store import BODY_LIMIT, Journal, Reader, View, Writer
from fractal_librarian.journal.verification import JournalReport, verify

__all__ = [
    "BODY_LIMIT",
    "Entry",
    "Fact",
    "Journal",
    "JournalError",
    "JournalReport",
    "Json",
    "Reader",
    "Role",
    "Value",
    "View",
    "Writer",
    "prune",
    "receipt_of",
    "redact",
    "to_json",
    "verify",
]
