"""Read one file's metadata in a way that can neither hang nor crash the calling process."""

import io
import os
import pickle
import signal
import subprocess
import sys
from datetime import tzinfo
from pathlib import Path
from typing import BinaryIO, cast

from fractal_librarian.archive.media import Reading, pictures, read_media, videos
from fractal_librarian.archive.media.binary import Trial, Unusual
from fractal_librarian.archive.media.reader import HEAD, sniff

TIMEOUT_SECONDS = 15.0
GIVEN_UP = Reading(damage="Reading its metadata crashed or took too long")
# Python imports from its working folder, so a child process must not start in a source.
HOME = Path(__file__).parents[3]

_START_SECONDS = 10.0
_OUR_OWN = (pictures.read_jpeg, pictures.read_png, videos.read_movie)


def read_isolated(file: BinaryIO) -> Reading:
    """`read_media` in this machine's zone. All but ordinary files are read by a new process."""
    try:
        return read_ordinary(file, None)
    except Unusual:
        return _read_in_new_process(file)


def read_ordinary(stream: BinaryIO, zone: tzinfo | None) -> Reading:
    """`read_media`, or `Unusual` for a file that needs a library or more than a little work."""
    stream.seek(0)
    kind = sniff(stream.read(HEAD))
    if kind and kind.read not in _OUR_OWN:
        raise Unusual
    return read_media(cast(BinaryIO, Trial(stream)), zone)


def arm_alarm() -> None:
    """The alarm's default action ends a process even inside C code, so a hang becomes a crash."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])


def _read_in_new_process(file: BinaryIO) -> Reading:
    content = file.getvalue() if isinstance(file, io.BytesIO) else None
    try:
        child = subprocess.run(
            [sys.executable, "-m", __name__, str(TIMEOUT_SECONDS)],
            stdin=file if content is None else None,
            input=content,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=HOME,
            timeout=TIMEOUT_SECONDS + _START_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        return GIVEN_UP
    answer: Reading | OSError = pickle.loads(child.stdout)
    if isinstance(answer, OSError):
        raise answer
    return answer


def _answer(timeout: float) -> None:
    arm_alarm()
    signal.setitimer(signal.ITIMER_REAL, timeout)
    stream = sys.stdin.buffer
    with open(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # A library that prints must not garble the reply.
        try:
            file = stream if stream.seekable() else io.BytesIO(stream.read())
            pickle.dump(read_media(file, None), reply)
        except OSError as error:
            pickle.dump(error, reply)


if __name__ == "__main__":
    _answer(float(sys.argv[1]))
