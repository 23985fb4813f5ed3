"""Generates a small, realistically messy family photo drive for the demo."""

import os
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps

from fractal_librarian.lab.sample_photos import (
    AUTUMN,
    HEIGHT,
    MEADOW,
    SEASIDE,
    SNOW,
    SUNSET,
    WIDTH,
    Palette,
    encode,
    exif,
    landscape,
)

_FRAMES = 12


@dataclass(frozen=True)
class _Outing:
    path: str  # A format string that takes the photo's number.
    camera: str
    start: datetime
    photos: int
    palette: Palette


_OUTINGS = (
    _Outing("Camera/DCIM/100PHOTO/IMG_{:04}.JPG", "Compact", datetime(2014, 5, 17), 18, MEADOW),
    _Outing("Camera/DCIM/101PHOTO/IMG_{:04}.JPG", "Compact", datetime(2015, 10, 9), 16, AUTUMN),
    _Outing("Pictures/Seaside 2017/DSC_{:04}.JPG", "Reflex", datetime(2017, 7, 27), 24, SEASIDE),
    _Outing("Pictures/Noël 2018/DSC_{:04}.JPG", "Reflex", datetime(2018, 12, 22), 16, SNOW),
    _Outing("Phone/DCIM/Camera/IMG_{:04}.jpg", "Phone", datetime(2020, 9, 5), 18, SUNSET),
    _Outing("Phone/DCIM/Camera/IMG_{:04}.jpg", "Phone", datetime(2022, 4, 14), 16, MEADOW),
    _Outing("Phone/DCIM/Camera/IMG_{:04}.jpg", "Phone", datetime(2023, 2, 11), 14, SNOW),
)


@dataclass(frozen=True)
class _SampleFile:
    path: str
    data: bytes
    modified: datetime


def make_samples(folder: Path) -> None:
    """Write the same 150 or so files under `folder` each time, replacing any with their names."""
    for sample in _samples(random.Random(0)):
        path = folder / sample.path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sample.data)
        seconds = sample.modified.replace(tzinfo=UTC).timestamp()
        os.utime(path, (seconds, seconds))


def _samples(rng: random.Random) -> Iterator[_SampleFile]:
    photos = list(_photos(rng))
    yield from photos
    backed_up = datetime(2021, 3, 6, 12)
    for photo in photos[34:46]:
        yield replace(photo, path=f"Backup/Old laptop/{photo.path}", modified=backed_up)
    # A second camera on the first outing, counting from the same number.
    noon = photos[0].modified + timedelta(hours=2)
    twin = encode(landscape(rng, MEADOW), "JPEG", exif("Borrowed", noon))
    yield _SampleFile(f"Pictures/From a friend/{Path(photos[0].path).name}", twin, noon)
    for number in range(1, 8):
        faded = ImageOps.colorize(landscape(rng, MEADOW).convert("L"), "#3b2814", "#fff4dc")
        scan = encode(ImageOps.expand(faded, 12, "#fffaf0"), "JPEG")
        yield _SampleFile(
            f"Pictures/Scans/scan {number}.jpg", scan, datetime(2019, 3, 9, 14, number)
        )
    for day in range(10, 16):
        when = datetime(2022, 11, day, 18, 30)
        name = f"Phone/Screenshots/Screenshot_{when:%Y%m%d-%H%M%S}.png"
        yield _SampleFile(name, encode(_screenshot(rng), "PNG"), when)
    dusk = datetime(2020, 9, 12, 18, 40)
    yield _SampleFile("Phone/DCIM/Camera/VID_0001.mp4", _movie(landscape(rng, SUNSET), dusk), dusk)
    yield _SampleFile("Pictures/to do.txt", b"Sort these photos, one day.\n", backed_up)


def _photos(rng: random.Random) -> Iterator[_SampleFile]:
    number = 0
    for outing in _OUTINGS:
        for shot in range(outing.photos):
            number += 1
            hour = 9 + 3 * (shot % 3)
            when = outing.start + timedelta(shot // 3, rng.randrange(7200), hours=hour)
            data = encode(landscape(rng, outing.palette), "JPEG", exif(outing.camera, when))
            yield _SampleFile(outing.path.format(number), data, when)


def _screenshot(rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (180, 320), "#f5f6f8")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 180, 34), "#35507a")
    for top in range(48, 290, 38):
        length, mine = rng.randrange(60, 130), rng.random() < 0.5
        left, colour = (170 - length, "#5aa9e6") if mine else (10, "#dde1e7")
        draw.rounded_rectangle((left, top, left + length, top + 26), 12, colour)
    return image


def _movie(scene: Image.Image, when: datetime) -> bytes:
    """Return one second of Motion JPEG that pans across a scene."""
    width, height = WIDTH - 4 * _FRAMES, HEIGHT
    crops = (scene.crop((4 * n, 0, 4 * n + width, height)) for n in range(_FRAMES))
    frames = [encode(crop, "JPEG") for crop in crops]
    clock = int((when - datetime(1904, 1, 1)).total_seconds())
    timing = struct.pack(">4x4I", clock, clock, _FRAMES, _FRAMES)
    upright = struct.pack(">I12xI12xI", 1 << 16, 1 << 16, 1 << 30)
    brand = _box(b"ftyp", b"isom\0\0\0\0isom")
    codec = struct.pack(">6xH16x2H2I4xH32xHh", 1, width, height, 72 << 16, 72 << 16, 1, 24, -1)
    table = _box(
        b"stbl",
        _box(b"stsd", _words(0, 1), _box(b"jpeg", codec)),
        _box(b"stts", _words(0, 1, _FRAMES, 1)),
        _box(b"stsc", _words(0, 1, 1, _FRAMES, 1)),
        _box(b"stsz", _words(0, 0, _FRAMES, *map(len, frames))),
        _box(b"stco", _words(0, 1, len(brand) + 8)),
    )
    in_this_file = _box(b"dinf", _box(b"dref", _words(0, 1), _box(b"url ", _words(1))))
    media = _box(
        b"mdia",
        _box(b"mdhd", timing, _words(0)),
        _box(b"hdlr", bytes(8), b"vide", bytes(13)),
        _box(b"minf", _box(b"vmhd", _words(1, 0, 0)), in_this_file, table),
    )
    opening = _words(3, clock, clock, 1, 0, _FRAMES, 0, 0, 0, 0)
    track = _box(b"trak", _box(b"tkhd", opening, upright, _words(width << 16, height << 16)), media)
    header = _box(b"mvhd", timing, _words(1 << 16, 1 << 24, 0, 0), upright, bytes(24), _words(2))
    return brand + _box(b"mdat", *frames) + _box(b"moov", header, track)


def _box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _words(len(body) + 8) + kind + body


def _words(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}I", *numbers)
