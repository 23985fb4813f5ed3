"""Draws synthetic photos for scenarios and the demo."""

import io
import math
import random
from dataclasses import dataclass
from datetime import datetime

from PIL import Image, ImageDraw, ImageOps
from PIL.ExifTags import IFD, Base

WIDTH, HEIGHT = 320, 240


@dataclass(frozen=True)
class Palette:
    sky: str
    horizon: str
    sun: str
    far: str
    near: str


MEADOW = Palette("#5aa9e6", "#e8f6ff", "#fff3b0", "#9cc5a1", "#2d6a4f")
SEASIDE = Palette("#3d8bd4", "#ffe9c9", "#fffbe6", "#6cc5d9", "#0b5d8a")
AUTUMN = Palette("#7d9bc1", "#ffe0b5", "#fff1d0", "#e0a458", "#7a2e1d")
SNOW = Palette("#46639c", "#f6dfe6", "#ffffff", "#8fa3c8", "#f4f8ff")
SUNSET = Palette("#3b2c6b", "#ff9e6d", "#ffe8a3", "#b5587c", "#241638")


def landscape(rng: random.Random, palette: Palette) -> Image.Image:
    """Draw a sun over hills, at double size and then reduced to smooth the edges."""
    width, height = 2 * WIDTH, 2 * HEIGHT
    ramp = Image.linear_gradient("L").resize((1, height))
    sky = ImageOps.colorize(ramp, palette.sky, palette.horizon, whitepoint=150)
    image = sky.resize((width, height), Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(image)
    draw.circle((rng.uniform(80, 560), rng.uniform(70, 200)), rng.uniform(28, 52), palette.sun)
    shades = ImageOps.colorize(ramp.resize((1, 4)), palette.far, palette.near).tobytes()
    for ridge in range(4):
        level, swell = 250 + 55 * ridge, rng.uniform(14, 44 - 7 * ridge)
        phase, stretch = rng.uniform(0, math.tau), rng.uniform(70, 150)
        angles = ((x, phase + x / stretch) for x in range(0, width + 1, 16))
        crest = [(x, level + swell * (math.sin(a) + math.sin(2.3 * a) / 3)) for x, a in angles]
        draw.polygon([*crest, (width, height), (0, height)], tuple(shades[3 * ridge :][:3]))
    return image.reduce(2)


def exif(camera: str, when: datetime) -> bytes:
    tags = Image.Exif()
    tags[Base.Model] = camera
    tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{when:%Y:%m:%d %H:%M:%S}"
    return tags.tobytes()


def encode(image: Image.Image, kind: str, tags: bytes = b"") -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=88, exif=tags)
    return buffer.getvalue()
