"""Read video files.

- MP4, MOV and 3GP: only the index (the moov box) is read, however large the movie is.
- AVI: the chunks are parsed here, because MediaInfo can hang for minutes on a corrupt header.
- Matroska, Windows Media, MPEG and unusual QuickTime: MediaInfo reads them.
"""

import re
from datetime import datetime, timedelta

from fractal_librarian.archive.media.binary import ByteRange, boxes, cut_box, find_box
from fractal_librarian.archive.media.dates import VIDEO_ZONE
from fractal_librarian.archive.media.exif import read_exif
from fractal_librarian.archive.media.tags import DamagedMedia, RawTags
from fractal_librarian.archive.media.third_party import library_stream
from fractal_librarian.archive.media.xmp import read_xmp

_AVI_DATES = {b"IDIT": "RIFF:DateTimeOriginal", b"ICRD": "RIFF:DateCreated"}
_MAX_AVI_DEPTH = 3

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

_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_ITEMS = {
    b"com.apple.quicktime.creationdate": "QuickTime:CreationDate",
    b"creationdate": "QuickTime:CreationDate",
    b"\xa9day": "QuickTime:ContentCreateDate",
}
# Canon, Panasonic and Leica store the camera's local time in the EXIF of an embedded still image.
_STILLS = (b"CNTH", b"PANA", b"LEIC")
_EXIF = re.compile(rb"Exif\0\0(?:II\*\0|MM\0\*)")
# Makers name their keys differently, as in com.samsung.android.utc_offset.
_ZONE_KEY = re.compile(rb"(?:utc_?offset|time_?zone)\Z", re.IGNORECASE)
_MAKE_KEYS = (b"com.apple.quicktime.make", b"com.android.manufacturer")
_MODEL_KEY = b"com.apple.quicktime.model"  # Android's videos and photos name the model differently.
_SONY_UUID = b"USMT" + bytes.fromhex("21d24fcebb88695cfac9c740")
# Each record starts with its size and its number. The language and the encoding come next.
_SONY_ZONE = re.compile(rb"\0\x0c\0\0\0\x0b....(..)", re.DOTALL)
_SONY_XML_ZONE = re.compile(rb'<CreationDate value="[^"]{19}([+-]\d\d:\d\d)"')
_GOPRO_ZONE = re.compile(rb"TZONs\x02\0\x01(..)", re.DOTALL)
# A record's number, the type for text, and the text's length.
_NIKON_TAGS = {
    "Nikon:CreateDate": re.compile(rb"\0\0\0\x11\0\x02\0\x14(\d{4}:[ :\d]{14})"),
    VIDEO_ZONE: re.compile(rb"\0\0\0\x19\0\x02\0.([+-]\d\d:\d\d)", re.DOTALL),
}
_CUT_SHORT = "its video is cut short"
_UNIX_EPOCH = 2_082_844_800
_TWENTY_YEARS = 631_152_000
_YEAR_9000 = 224_000_000_000


def read_avi(file: ByteRange, found: RawTags) -> None:
    """Read an AVI's size and tags, skipping its frames."""
    _read_list(file.part(12), found, depth=1)
    if not found.width:
        raise DamagedMedia
    offset = 0
    while (head := file.read(offset, 8)).startswith(b"RIFF"):  # A long video has several parts.
        offset += 8 + int.from_bytes(head[4:], "little")
    if offset > file.size + 8:  # Some cameras count the part's own header.
        raise DamagedMedia(_CUT_SHORT)


def _read_list(chunks: ByteRange, found: RawTags, depth: int) -> None:
    offset = 0
    while len(head := chunks.read(offset, 8)) == 8 and any(head):
        kind, size = head[:4], int.from_bytes(head[4:], "little")
        body = chunks.part(offset + 8, size)
        if kind == b"LIST" and depth < _MAX_AVI_DEPTH and body.read(0, 4) != b"movi":
            _read_list(body.part(4), found, depth + 1)
        elif kind == b"avih":
            width, height = (int.from_bytes(body.read(at, 4), "little") for at in (32, 36))
            found.add_size(width, height)
        elif kind == b"_PMX":
            read_xmp(body, found)
        elif kind in _AVI_DATES:
            found.add_date(_AVI_DATES[kind], body.read(0, 64))
        offset += 8 + size + size % 2


def read_with_mediainfo(file: ByteRange, found: RawTags) -> None:
    """Read a video's headers, a block at a time."""
    from pymediainfo import MediaInfo

    with library_stream(file) as stream:
        info = MediaInfo.parse(stream, encoding_errors="replace")
        general = info.general_tracks[0]
    for name, tag in _TAGS.get(general.format, _STREAM_TAGS).items():
        if raw := getattr(general, name):
            found.add_date(tag, str(raw))
    for track in info.video_tracks:
        if isinstance(track.width, int) and isinstance(track.height, int):
            found.add_size(track.width, track.height)
    if not (info.video_tracks or info.audio_tracks or found.dates):
        raise DamagedMedia("it has no track that can be read")
    if general.istruncated and general.format in _TAGS:
        raise DamagedMedia(_CUT_SHORT)


def read_movie(file: ByteRange, found: RawTags) -> None:
    """Read a movie's tags, and check that its data lies within the file."""
    movie = read_movie_tags(file, found)
    if cut_box(file) in (b"mdat", b"moov", b"moof", b"free") or _lacks_last_chunk(file, movie):
        raise DamagedMedia(_CUT_SHORT)


def _lacks_last_chunk(file: ByteRange, movie: ByteRange) -> bool:
    """Detect a cut in a data box that has no length, but is said to run to the end of the file."""
    if find_box(file, b"mdat").size:
        for track in (body for kind, body in boxes(movie) if kind == b"trak"):
            for kind, table in boxes(find_box(track, b"mdia", b"minf", b"stbl")):
                if width := {b"stco": 4, b"co64": 8}.get(kind):
                    count = int.from_bytes(table.read(4, 4))
                    if (
                        count
                        and int.from_bytes(table.read(8 + (count - 1) * width, width)) > file.size
                    ):
                        return True
    return False


def read_movie_tags(file: ByteRange, found: RawTags) -> ByteRange:
    """Read a movie's header, tags and picture size. Return its index."""
    movie = None
    for kind, body in boxes(file):
        if kind == b"moov":
            movie = body
        elif kind == b"uuid" and body.read(0, 16) == _XMP_UUID:
            read_xmp(body.part(16), found)
        elif kind == b"meta" and (zone := _SONY_XML_ZONE.search(body.read(0, 1 << 13))):
            found.add_date(VIDEO_ZONE, zone[1])
        elif kind == b"moof" and movie:
            break  # Thousands of fragments may follow, with no tags among them.
    if movie is None:
        raise DamagedMedia("it has no index (moov box), as when a recording or a copy is cut short")
    if not _read_index(movie, found):
        file.require_isolation()
        read_with_mediainfo(file, found)
    return movie


def _read_index(movie: ByteRange, found: RawTags) -> bool:
    """Read the moov box. Return False if it has no plain header: old QuickTime may compress it."""
    plain = False
    for kind, body in boxes(movie):
        if kind == b"mvhd" and body.size >= 20:
            plain = True
            _read_timestamps(body.read(0, 20), found)
        elif kind == b"trak":
            header = find_box(body, b"tkhd").read(0, 96)
            size = header[88:] if header.startswith(b"\1") else header[76:]
            found.add_size(int.from_bytes(size[:2]), int.from_bytes(size[4:6]))
        elif kind == b"meta":
            _read_items(body, found)
        elif kind == b"udta":
            _read_user_data(body, found)
        elif kind == b"uuid" and body.read(0, 16) == _SONY_UUID:
            _read_zone_minutes(_SONY_ZONE, body, found)
    return plain


def _read_zone_minutes(record: re.Pattern[bytes], block: ByteRange, found: RawTags) -> None:
    if match := record.search(block.read(0, 1 << 16)):
        minutes = int.from_bytes(match[1], signed=True)
        sign = "-" if minutes < 0 else "+"
        found.add_date(VIDEO_ZONE, f"{sign}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}")


def _read_timestamps(header: bytes, found: RawTags) -> None:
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


def _read_user_data(data: ByteRange, found: RawTags) -> None:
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
        elif kind == b"\xa9mak":
            found.add_device(make=body.read(4, int.from_bytes(body.read(0, 2))))
        else:
            _read_makers_box(kind, body, found)


def _read_makers_box(kind: bytes, body: ByteRange, found: RawTags) -> None:
    if kind in _STILLS and (exif := _EXIF.search(body.read(0, 1 << 17))):
        read_exif(body.part(exif.start()), found)
    elif kind == b"GPMF":
        _read_zone_minutes(_GOPRO_ZONE, body, found)
    elif kind == b"NCDT":
        records = find_box(body, b"NCTG").read(0, 1 << 12)
        for tag, record in _NIKON_TAGS.items():
            if match := record.search(records):
                found.add_date(tag, match[1])


def _read_items(meta: ByteRange, found: RawTags) -> None:
    """Read metadata items. An item's type is either its name or its number in the list of keys."""
    keys = enumerate(boxes(find_box(meta, b"keys").part(8, 1 << 16)), start=1)
    names = {number.to_bytes(4): key.read(0, 64) for number, (_, key) in keys}
    for kind, item in boxes(find_box(meta, b"ilst")):
        name = names.get(kind, kind)
        if tag := _ITEMS.get(name):
            found.add_date(tag, _value(item))
        elif _ZONE_KEY.search(name):
            found.add_date(VIDEO_ZONE, _value(item))
        elif name in _MAKE_KEYS:
            found.add_device(make=_value(item))
        elif name == _MODEL_KEY:
            found.add_device(model=_value(item))


def _value(item: ByteRange) -> bytes:
    return find_box(item, b"data").read(8, 64)
