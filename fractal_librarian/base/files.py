"""Atomic writes of the librarian's own small files. An agent's files use `lease.paths`."""

import os
import tempfile
from pathlib import Path

PRIVATE = 0o600


def write_atomically(path: Path, data: bytes, mode: int | None = PRIVATE) -> None:
    """Create or replace a file, completely or not at all. With no mode, the umask decides."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only its owner can enter this folder, so others never see a half-written secret.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        staged = Path(folder, path.name)
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            staged.chmod(mode)
        staged.replace(path)


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, although one `os.write` may write only part of it."""
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])
