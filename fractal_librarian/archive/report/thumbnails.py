"""Thumbnails, decoded in a child process: a damaged picture can crash or hang a decoder."""

import base64
import io
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_EDGE = 240
_TIMEOUT_SECONDS = 15


def thumbnails(descriptors: Sequence[int]) -> list[str]:
    """A JPEG in base64 for each open file; empty where no picture can be made."""
    made: list[str] = []
    while rest := descriptors[len(made) :]:
        child = subprocess.run(
            [sys.executable, "-m", __name__, *map(str, rest)],
            pass_fds=rest,
            capture_output=True,
            text=True,
            cwd=Path(__file__).parents[3],  # Python imports from its working folder
            check=False,
        )
        lines = child.stdout.split("\n")[:-1]
        made += lines if len(lines) == len(rest) else [*lines, ""]
    return made


def _draw(descriptor: int) -> str:
    from PIL import Image, ImageOps

    with open(descriptor, "rb") as file, Image.open(file) as picture:
        picture.thumbnail((_EDGE, _EDGE))
        encoded = io.BytesIO()
        ImageOps.exif_transpose(picture).convert("RGB").save(encoded, "JPEG", quality=70)
    return base64.b64encode(encoded.getvalue()).decode()


def _main() -> None:
    from pi_heif import register_heif_opener  # type: ignore[import-untyped]

    register_heif_opener()
    for descriptor in map(int, sys.argv[1:]):
        signal.alarm(_TIMEOUT_SECONDS)
        try:
            print(_draw(descriptor), flush=True)
        except Exception:  # decoders raise anything at all
            print(flush=True)


if __name__ == "__main__":
    _main()
