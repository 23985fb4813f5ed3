"""Read one file to find its hash, format and best date."""

import errno
import io
import json
import os
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from typing import BinaryIO

from blake3 import blake3

from fractal_librarian.archive.errors import reason_of
from fractal_librarian.archive.folders import open_with_status, scratch_folder, stamp_of
from fractal_librarian.archive.media import BestDate, DateSource, ParsedMedia
from fractal_librarian.archive.media.reader import READER_VERSION
from fractal_librarian.archive.media.sidecars import ICLOUD
from fractal_librarian.archive.records import MAX_LINE_BYTES, DateClass, DateHints, Observation
from fractal_librarian.archive.zips import LatestZip

IO_ERROR = os.strerror(errno.EIO)
CHANGING = "It changed while it was read"
_NO_ROOM = "There is no room for a temporary copy of it. Set TMPDIR to a local folder with room"
# Small enough to stay in the processor's cache between being read and being hashed.
_CHUNK = 256 << 10
_SINGLE_READ_BYTES = _CHUNK
_TICK_EVERY = 4 << 20
_MAX_MEMBER_IN_MEMORY = 16 << 20
_MAX_LISTED_BYTES = MAX_LINE_BYTES * 7 // 8

ReadMedia = Callable[[BinaryIO, tzinfo | None], ParsedMedia]


def unreadable(path: str, reason: str) -> Observation:
    return Observation(path=path, class_=DateClass.UNREADABLE, reason=reason)


def observe(
    folder: int, path: str, zone: tzinfo | None, read: ReadMedia, tick: Callable[[], None]
) -> Observation:
    """Read the last component of `path` from the open folder.

    A file that cannot be read gives an `unreadable` observation, not an exception.
    """
    try:
        file, before = open_with_status(folder, path.rpartition("/")[2])
        try:
            content = (
                os.read(file, before.st_size + 1) if before.st_size <= _SINGLE_READ_BYTES else None
            )
            if content is not None and len(content) == before.st_size:
                digest, size = blake3(content), len(content)
                metadata = read(io.BytesIO(content), zone)
            else:
                digest = blake3(content or b"")
                size, metadata = _hash_and_read(file, digest, zone, read, tick)
            after = os.fstat(file)
        finally:
            os.close(file)
    except OSError as error:
        return unreadable(path, reason_of(error))
    if size != after.st_size or (stamp := stamp_of(after)) != stamp_of(before):
        return unreadable(path, CHANGING)
    return _describe(path, size, after.st_mtime_ns, stamp, digest, metadata, zone)


def observe_member(
    zips: LatestZip,
    file: str,
    folder: int,
    path: str,
    zone: tzinfo | None,
    read: ReadMedia,
    tick: Callable[[], None],
) -> Observation:
    """Like `observe`, for a path that leads into the zip at `file`, which is in the open folder.

    Metadata readers seek, which compressed data does not allow, so they get a temporary copy.
    """
    name, digest = path.removeprefix(f"{file}/"), blake3()
    try:
        opened = zips.open(folder, file.rpartition("/")[2])
        member, size = opened.open(name), opened.entry(name).file_size
        with io.BytesIO() if size <= _MAX_MEMBER_IN_MEMORY else _temporary_file() as copy:
            while chunk := member.read(_CHUNK):
                digest.update(chunk)
                copy.write(chunk)
                if copy.tell() % _TICK_EVERY == 0:
                    tick()
            metadata = read(copy, zone)
    except OSError as error:
        return unreadable(path, _NO_ROOM if error.errno == errno.ENOSPC else reason_of(error))
    stamp = stamp_of(opened.status)
    return _describe(path, size, opened.modified_ns(name), stamp, digest, metadata, zone)


def _temporary_file() -> BinaryIO:
    return tempfile.TemporaryFile(dir=scratch_folder())


def _hash_and_read(
    file: int, digest: blake3, zone: tzinfo | None, read: ReadMedia, tick: Callable[[], None]
) -> tuple[int, ParsedMedia]:
    """Hash the rest of the file, then read its metadata, which is now in the system's cache."""
    buffer, since_tick = memoryview(bytearray(_CHUNK)), 0
    while size := os.readv(file, [buffer]):
        digest.update(buffer[:size])
        if (since_tick := since_tick + size) >= _TICK_EVERY:
            since_tick = 0
            tick()
    with open(file, "rb", closefd=False) as stream:
        return stream.tell(), read(stream, zone)


def _describe(
    path: str,
    size: int,
    mtime_ns: int,
    stamp: str,
    digest: blake3,
    metadata: ParsedMedia,
    zone: tzinfo | None,
) -> Observation:
    modified = _modified(mtime_ns, zone)
    if metadata.format is None or metadata.damage:
        class_, taken, reason = (
            DateClass.UNSUPPORTED,
            None,
            metadata.damage or "Not a photo or a video",
        )
    elif metadata.format == ICLOUD:
        class_, taken, reason = DateClass.UNSUPPORTED, None, "It lists the dates of other files"
    else:
        taken, reason = _best_date(metadata, modified), None
        class_ = DateClass.RELIABLE if taken and taken.source.reliable else DateClass.FALLBACK
    listed, notes = _listed(metadata)
    return Observation(
        path=path,
        class_=class_,
        size=size,
        blake3=digest.hexdigest(),
        format=metadata.format,
        width=metadata.width,
        height=metadata.height,
        taken=taken.when.isoformat(timespec="seconds") if taken else None,
        date_source=taken.source if taken else None,
        date_tag=taken.tag if taken else None,
        conflicts=metadata.conflicts + notes,
        mtime=modified.isoformat() if modified else None,
        mtime_ns=mtime_ns,
        reason=reason,
        stamp=stamp,
        reader=READER_VERSION,
        hints=DateHints(metadata.device, bool(taken and taken.zone_assumed), listed),
    )


def _listed(metadata: ParsedMedia) -> tuple[tuple[tuple[str, str], ...], tuple[str, ...]]:
    """Return the dates that the file lists for others or, if no log line can hold them, a note."""
    listed = tuple((name, when.isoformat()) for name, when in metadata.listed)
    if listed and len(json.dumps(listed)) > _MAX_LISTED_BYTES:
        return (), (f"Its {len(listed):,} dates are too many to use. Split it into smaller files",)
    return listed, ()


def _best_date(metadata: ParsedMedia, modified: datetime | None) -> BestDate | None:
    if metadata.taken or modified is None:
        return metadata.taken
    return BestDate(when=modified, source=DateSource.FILESYSTEM, tag="mtime")


def _modified(mtime_ns: int, zone: tzinfo | None) -> datetime | None:
    try:
        return datetime.fromtimestamp(mtime_ns // 10**9, UTC).astimezone(zone)
    except (OverflowError, ValueError, OSError):
        return None
