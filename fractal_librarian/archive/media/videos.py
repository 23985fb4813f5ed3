"""AVI: a walk over the chunks. MediaInfo can spin for minutes on one with a corrupt header.

Videos that MediaInfo reads: Matroska, Windows Media, MPEG, and unusual QuickTime.

MP4, MOV and 3GP. Only the index is read, however large the movie.
"""

import re
from datetime import datetime, timedelta

from fractal_librarian.archive.media.binary import Span, boxes, descend
from fractal_librarian.archive.media.exif import read_exif
from fractal_librarian.archive.media.libraries import lend
from fractal_librarian.archive.media.tags import Damaged, Findings
from fractal_librarian.archive.media.xmp import read_xmp

_DATES = {
    b"IDIT": "RIFF:DateTimeOriginal",
    b"ICRD": "RIFF:DateCreated",
}
_DEEPEST = 3


def read_avi(file: Span, found: Findings) -> None:
    """Read an AVI's size and tags, passing over its frames."""
    _read_list(file.part(12), found, depth=1)
    if not found.width:
        raise Damaged


def _read_list(chunks: Span, found: Findings, depth: int) -> None:
    offset = 0
    while len(head := chunks.read(offset, 8)) == 8 and any(head):
        kind, size = head[:4], int.from_bytes(head[4:], "little")
        body = chunks.part(offset + 8, size)
        if kind == b"LIST" and depth < _DEEPEST and body.read(0, 4) != b"movi":
            _read_list(body.part(4), found, depth + 1)
        elif kind == b"avih":
            width, height = (int.from_bytes(body.read(at, 4), "little") for at in (32, 36))
            found.offer_size(width, height)
        elif kind == b"_PMX":
            read_xmp(body, found)
        elif kind in _DATES:
            found.add_date(_DATES[kind], body.read(0, 64))
        offset += 8 + size + size % 2


# MediaInfo's names for each container's tags.
_MATROSKA = {"encoded_date": "Matroska:DateUTC", "recorded_date": "Matroska:DateRecorded"}
_QUICKTIME = {"encoded_date": "QuickTime:CreateDate", "tagged_date": "QuickTime:ModifyDate"}
_TAGS = {
    "Matroska": _MATROSKA,
    "WebM": _MATROSKA,
    "Windows Media": {"encoded_date": "ASF:CreationDate"},
    "MPEG-4": _QUICKTIME,
    "QuickTime": _QUICKTIME,
}
_STREAM_TAGS = {"recorded_date": "H264:DateTimeOriginal"}


def read_video(file: Span, found: Findings) -> None:
    """Read a video's headers, a block at a time."""
    from pymediainfo import MediaInfo

    with lend(file) as stream:
        info = MediaInfo.parse(stream, encoding_errors="replace")
        general = info.general_tracks[0]
    for name, tag in _TAGS.get(general.format, _STREAM_TAGS).items():
        if raw := getattr(general, name):
            found.add_date(tag, str(raw))
    for track in info.video_tracks:
        if isinstance(track.width, int) and isinstance(track.height, int):
            found.offer_size(track.width, track.height)
    if not (info.video_tracks or info.audio_tracks or found.dates):
        raise Damaged("it has no track that can be read")


_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_ITEMS = {
    b"com.apple.quicktime.creationdate": "QuickTime:CreationDate",
    b"creationdate": "QuickTime:CreationDate",
    b"\xa9day": "QuickTime:ContentCreateDate",
}
# Canon, Panasonic and Leica keep the camera's own clock in the EXIF of a still.
_STILLS = (b"CNTH", b"PANA", b"LEIC")
_EXIF = re.compile(rb"Exif\0\0(?:II\*\0|MM\0\*)")
_UNIX_EPOCH = 2_082_844_800
_TWENTY_YEARS = 631_152_000
_YEAR_9000 = 224_000_000_000


def read_movie(file: Span, found: Findings) -> None:
    """Read a movie's header, tags and picture size."""
    movie = None
    for kind, body in boxes(file):
        if kind == b"moov":
            movie = body
        elif kind == b"uuid" and body.read(0, 16) == _XMP_UUID:
            read_xmp(body.part(16), found)
        elif kind == b"moof" and movie:
            break  # Thousands of fragments may follow, with no tags among them.
    if movie is None:
        raise Damaged("it has no index (moov box), as when a recording or a copy is cut short")
    if not _read_index(movie, found):
        file.end_trial()
        read_video(file, found)


def _read_index(movie: Span, found: Findings) -> bool:
    """Say whether there was a plain movie header: old QuickTime may compress it."""
    plain = False
    for kind, body in boxes(movie):
        if kind == b"mvhd" and body.size >= 20:
            plain = True
            _read_clocks(body.read(0, 20), found)
        elif kind == b"trak":
            header = descend(body, b"tkhd").read(0, 96)
            size = header[88:] if header.startswith(b"\1") else header[76:]
            found.offer_size(int.from_bytes(size[:2]), int.from_bytes(size[4:6]))
        elif kind == b"meta":
            _read_items(body, found)
        elif kind == b"udta":
            _read_user_data(body, found)
    return plain


def _read_clocks(header: bytes, found: Findings) -> None:
    width = 8 if header[0] == 1 else 4
    for tag, at in (("QuickTime:CreateDate", 4), ("QuickTime:ModifyDate", 4 + width)):
        seconds = int.from_bytes(header[at : at + width])
        if _TWENTY_YEARS < seconds < _UNIX_EPOCH - 86_400:
            seconds += _UNIX_EPOCH  # Some writers count from 1970, not from 1904.
        if 0 < seconds < _YEAR_9000:
            when = datetime(1904, 1, 1) + timedelta(seconds=seconds)
            found.add_date(tag, when.isoformat(" ").replace("-", ":"))
        else:
            found.add_date(tag, "0000:00:00 00:00:00")


def _read_user_data(data: Span, found: Findings) -> None:
    for kind, body in boxes(data):
        if kind == b"meta":
            _read_items(body, found)
        elif kind == b"XMP_":
            read_xmp(body, found)
        elif kind == b"date":
            found.add_date("QuickTime:DateTimeOriginal", body.read(0, 64))
        elif kind == b"\xa9day":
            length = int.from_bytes(body.read(0, 2))
            found.add_date(_ITEMS[kind], body.read(4, length) if length else _value(body))
        elif kind in _STILLS and (exif := _EXIF.search(body.read(0, 1 << 17))):
            read_exif(body.part(exif.start()), found)


def _read_items(meta: Span, found: Findings) -> None:
    """An item's type is its name, or else its number in the list of keys."""
    keys = enumerate(boxes(descend(meta, b"keys").part(8, 1 << 16)), start=1)
    names = {number.to_bytes(4): key.read(0, 64) for number, (_, key) in keys}
    for kind, item in boxes(descend(meta, b"ilst")):
        if tag := _ITEMS.get(names.get(kind, kind)):
            found.add_date(tag, _value(item))


def _value(item: Span) -> bytes:
    return descend(item, b"data").read(8, 64)
