"""Writes the librarian's own small files. An agent's files go through `paths`."""

import os
import tempfile
from pathlib import Path

PRIVATE = 0o600


def write_whole(path: Path, data: bytes, mode: int | None = PRIVATE) -> None:
    """Replace the file whole or not at all. With no mode, the umask decides."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Only its owner can enter this folder, so a secret is never open to others on the way.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        staged = Path(folder, path.name)
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            staged.chmod(mode)
        staged.replace(path)
