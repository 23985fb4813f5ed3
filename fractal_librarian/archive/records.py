"""The format of the files under `_audit`: one versioned line of JSON for each record.

A new field needs a default, so that old lines can still be read. Every line is validated when read.
"""

import json
import os
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

import msgspec

from fractal_librarian.archive.media import DateSource
from fractal_librarian.base.text import valid_text

VERSION = 1
MAX_LINE_BYTES = 1 << 20

AUDIT = "_audit"
UNCERTAIN = "_uncertain"
UNSUPPORTED = "_unsupported"
UNDATED = "undated"
DAMAGED = "_damaged"

SYSTEM_FOLDERS = frozenset(
    (
        "lost+found",
        "System Volume Information",
        ".Spotlight-V100",
        ".fseventsd",
        ".TemporaryItems",
        ".DocumentRevisions-V100",
    )
)
"""A scan of a source records these folders as excluded, and does not enter them."""
TEMPORARY_FOLDERS = re.compile(
    r"\.Trash(es|-\d+)?|\$RECYCLE\.BIN|RECYCLER|[#@.]recycle|@Recently-Snapshot|[#.]snapshots?"
    r"|\.zfs|\.stversions|@eaDir|\.@__thumb|\.thumbnails|\.dtrash|\.cache|\.dropbox\.cache",
    re.IGNORECASE,
)
"""Recycle bins, snapshots and caches are emptied without asking, so nothing in them is a copy."""
BROWSER_FILES = frozenset((".DS_Store", "Thumbs.db", "desktop.ini"))
"""File browsers rewrite these in any folder that they show, so an old version is never lost."""

NEVER_READ = "It left the source before it could be read"
"""The `reason` of the observation that records such a loss."""

WITH_NAME = " and name"
"""Ends the `date_tag` of a UTC time whose local day was taken from the file's name."""

_NOT_NAMES = frozenset(("", ".", ".."))
_HASH = re.compile("[0-9a-f]{64}")
_PARTIAL_DATE = re.compile("[0-9]{4}(-[0-9]{2}){0,2}")
_NOT_ASCII = re.compile("[^\\x00-\\x7f]+")
_NAMES_ON_DISK = ("path", "source", "destination", "moved_from")


class DateClass(StrEnum):
    RELIABLE = "reliable"
    FALLBACK = "fallback"
    UNSUPPORTED = "unsupported"
    UNREADABLE = "unreadable"
    SKIPPED = "skipped"


class Placement(StrEnum):
    NEW = "new"
    DUPLICATE = "duplicate"
    COLLISION = "collision"


class SkipReason(StrEnum):
    """The `reason` of a skipped record."""

    LINK = "link"
    SPECIAL = "special file"
    EXCLUDED = "excluded"
    OFF_LIMITS = "fenced"
    WAIVED = "waived"


class SetApart(StrEnum):
    """The `reason` of a sound file that is stored apart from the photos because of its path."""

    PREVIEW = "It is a thumbnail or a preview"
    DELETED = "It is in a recycle bin, a snapshot or a cache"


class OperatorAction(StrEnum):
    EXCLUDE = "exclude"
    INCLUDE = "include"
    WAIVE = "waive"
    UNWAIVE = "unwaive"
    RETIRE = "retire"
    REOPEN = "reopen"
    MOVE = "move"
    """Gives the run another source path. Found in archives of release 0.1.0 only."""


class AuditLine(
    msgspec.Struct, frozen=True, kw_only=True, gc=False, tag_field="version", tag=VERSION
):
    def validate(self) -> None:
        """Raise ValueError if the fields have the right types but invalid values."""


class RunOrigin(AuditLine, frozen=True, kw_only=True):
    """run.json: the source's path, and the zone to which UTC times are converted."""

    source: str
    timezone: str | None
    started: str

    def validate(self) -> None:
        check_relative(self.source[1:] if self.source.startswith("/") else "")


class OperatorDecision(AuditLine, frozen=True, kw_only=True):
    """decisions.jsonl: `path` is a pattern, a path in the source, or the source itself.

    A waiver with a `blake3` applies to that lost content. A waiver without one applies to a link
    or an unreadable path.
    """

    act: OperatorAction
    path: str
    at: str
    reason: str | None = None
    blake3: str | None = None

    def validate(self) -> None:
        check_relative(self.path.removeprefix("/"))
        _check_content(self.blake3, 0)
        if self.act is OperatorAction.MOVE and not self.path.startswith("/"):
            raise ValueError("the source's new path is not absolute")


class FileDescription(AuditLine, frozen=True, kw_only=True):
    """The fields that an observation and a manifest record share."""

    path: str
    class_: DateClass = msgspec.field(name="class")
    size: int | None = None
    blake3: str | None = None
    format: str | None = None
    width: int | None = None
    height: int | None = None
    taken: str | None = None
    date_source: DateSource | None = None
    date_tag: str | None = None
    conflicts: tuple[str, ...] = ()
    mtime: str | None = None
    mtime_ns: int | None = None
    reason: str | None = None
    gone: bool = False

    def validate(self) -> None:
        check_relative(self.path)
        _check_content(self.blake3, self.size)
        if (self.class_ in (DateClass.UNREADABLE, DateClass.SKIPPED)) != (self.blake3 is None):
            raise ValueError("its class and its hash disagree")


class DateHints(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What the plan needs to know of a file's date, besides the date itself.

    `device` is the camera. `zone_assumed` means that a UTC time was converted to the run's zone.
    `listed` has the names and dates that the file gives for others in its folder.
    """

    device: str | None = None
    zone_assumed: bool = False
    listed: tuple[tuple[str, str], ...] = ()


NO_HINTS = DateHints()


class Observation(FileDescription, frozen=True, kw_only=True):
    """observations.jsonl: a file as it was read. A path's latest line describes it now.

    While the file's `stamp` stays the same, classify does not read it again, unless the
    media readers have improved since version `reader`.
    """

    stamp: str | None = None
    reader: int = 0
    hints: DateHints = NO_HINTS


class ManifestRecord(FileDescription, frozen=True, kw_only=True):
    """manifest.jsonl: an observation, with its final date and its path in the archive.

    `date_file` names the companion file that supplied the date, if any.
    """

    placement: Placement | None
    destination: str | None
    duplicate_of: str | None
    duplicate_run: str | None = None
    date_file: str | None = None

    def validate(self) -> None:
        super().validate()
        if not (self.blake3 is None) == (self.destination is None) == (self.placement is None):
            raise ValueError("its hash and its place disagree")
        if self.destination is not None:
            _check_destination(self.destination)


class CopyRecord(AuditLine, frozen=True, kw_only=True):
    """copies.jsonl: the bytes of the source's `path` were read back from `destination`.

    `adopted` means that the file was already there. A line with `moved_from` records a rename,
    and takes the place of the earlier line for that destination.
    """

    path: str
    destination: str
    size: int
    blake3: str
    at: str
    adopted: bool = False
    moved_from: str | None = None

    def validate(self) -> None:
        check_relative(self.path)
        _check_destination(self.moved_from or self.destination)
        _check_destination(self.destination)
        _check_content(self.blake3, self.size)


class FoundFile(AuditLine, frozen=True, kw_only=True):
    """found.jsonl: the hash of a file in the archive that the copy logs do not describe.

    A file with no `blake3` cannot count as a copy. `gone` cancels the path's earlier lines.
    """

    path: str
    blake3: str | None = None
    gone: bool = False
    moved_from: str | None = None

    def validate(self) -> None:
        _check_destination(self.path)
        _check_content(self.blake3, 0)


class OwnerDate(AuditLine, frozen=True, kw_only=True):
    """dates.jsonl: the year, month or day that the owner gave to the content then at `path`."""

    path: str
    blake3: str
    taken: str
    at: str

    def validate(self) -> None:
        _check_content(self.blake3, 0)
        if not _PARTIAL_DATE.fullmatch(self.taken):
            raise ValueError("its date is malformed")


class PlannedMove(AuditLine, frozen=True, kw_only=True):
    """moving.jsonl: a rename that may not be done yet. `stamp` is the file's size and time."""

    path: str
    destination: str
    blake3: str
    stamp: str | None

    def validate(self) -> None:
        _check_destination(self.path)
        _check_destination(self.destination)
        _check_content(self.blake3, 0)


class SavedLayout(AuditLine, frozen=True, kw_only=True):
    """layout.json: the archive's pattern for folders. Without this file, it has the default."""

    layout: str


@dataclass(frozen=True)
class RecordCounts:
    """The five classes add up to all records. The three placements add up to the first three."""

    reliable: int = 0
    fallback: int = 0
    unsupported: int = 0
    unreadable: int = 0
    skipped: int = 0
    new: int = 0
    duplicate: int = 0
    collision: int = 0


class RunSummary(AuditLine, frozen=True, kw_only=True):
    """summary.json: the totals and hash of a manifest, made from `observed_bytes` of the log."""

    run: str
    source: str
    records: int
    counts: RecordCounts
    total_bytes: int
    lost: int
    walk_ended: bool
    complete: bool
    observed_bytes: int
    manifest_blake3: str
    samples_blake3: str


AnyLine = TypeVar("AnyLine", bound=AuditLine)


def encode(record: AuditLine) -> bytes:
    r"""One line of ASCII. A name that is not UTF-8 is written like `\xe9`, and also in hex."""
    try:
        line = msgspec.json.format(msgspec.json.encode(record), indent=0)
    except UnicodeEncodeError:
        return json.dumps(_with_printable_names(msgspec.to_builtins(record))).encode() + b"\n"
    if not line.isascii():
        line = _NOT_ASCII.sub(lambda text: json.dumps(text[0])[1:-1], line.decode()).encode()
    return line + b"\n"


def decode(shape: type[AnyLine], line: bytes) -> AnyLine:
    """Parse and validate a complete line, or raise ValueError. Unknown keys are ignored."""
    if not line.endswith(b"\n"):
        raise ValueError("it is cut short")
    try:
        if b'_bytes": "' in line or b"\\udc" in line:
            record = msgspec.convert(_with_real_names(json.loads(line)), shape)
        else:
            record = msgspec.json.decode(line, type=shape)
    except (msgspec.DecodeError, RecursionError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a valid record ({error})") from None
    record.validate()
    return record


def check_relative(path: str) -> None:
    """Raise ValueError unless the path is relative and stays inside its folder."""
    if not path.isascii():
        os.fsencode(path)  # Raises for text that no file can have as its name.
    if "\0" in path or not _NOT_NAMES.isdisjoint(path.split("/")):
        raise ValueError(f"the path {path!r} leads out of its folder")


def _with_printable_names(fields: dict[str, Any]) -> dict[str, Any]:
    for key in _NAMES_ON_DISK:
        if (name := fields.get(key)) and (shown := valid_text(name)) != name:
            fields[key], fields[f"{key}_bytes"] = shown, os.fsencode(name).hex()
    return fields


def _with_real_names(fields: dict[str, Any]) -> dict[str, Any]:
    """Restore file names from hex. Raise ValueError if another field is not valid Unicode."""
    json.dumps(
        [v for k, v in fields.items() if k not in _NAMES_ON_DISK], ensure_ascii=False
    ).encode()
    for key in _NAMES_ON_DISK:
        if hex_name := fields.get(f"{key}_bytes"):
            fields[key] = os.fsdecode(bytes.fromhex(hex_name))
    return fields


def _check_destination(path: str) -> None:
    check_relative(path)
    if path.partition("/")[0].casefold() == AUDIT:
        raise ValueError(f"the destination {path!r} is inside {AUDIT}")


def _check_content(blake3: str | None, size: int | None) -> None:
    if blake3 is not None and (size is None or not _HASH.fullmatch(blake3)):
        raise ValueError("its hash is malformed")
    if size is not None and not 0 <= size < 1 << 63:
        raise ValueError("its size is impossible")
