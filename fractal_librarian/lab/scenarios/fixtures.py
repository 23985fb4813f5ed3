"""The files that a scenario creates in its sandbox."""

import os
import random
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from fractal_librarian.lab import sample_photos
from fractal_librarian.lease.terms import Terms

PLACEHOLDER = "{sandbox}"
MAX_FILES = 500
MAX_TEXT_LENGTH = 20_000

_MAX_PATH_BYTES = 200


def sandbox_path(given: str) -> str:
    """Validate a path relative to the sandbox. A new sandbox has no symlinks to resolve."""
    path = PurePosixPath(given.strip().removeprefix(f"{PLACEHOLDER}/"))
    if not path.parts or path.is_absolute() or ".." in path.parts or path.parts[0][0] == "~":
        raise ValueError(f'{given!r} is not inside the sandbox. Write it like "photos/a.jpg"')
    if "\\" in given or "\0" in given or len(given.encode()) > _MAX_PATH_BYTES:
        raise ValueError(f"a path has / between its parts, and at most {_MAX_PATH_BYTES} bytes")
    return str(path)


def _require_date(given: object) -> object:
    """Reject a bare number, which pydantic would read as seconds since 1970."""
    if not re.match(r"\d{4}-\d\d-\d\d", str(given)):
        raise ValueError("write it like 2020-11-17T07:12:33")
    return given


def _normalize_format(given: object) -> str:
    return str(given).strip(". ").lower().replace("jpg", "jpeg")


def _check_year(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2100:
        raise ValueError("must be between 1970 and 2100")
    return moment


SandboxPath = Annotated[str, AfterValidator(sandbox_path)]
Timestamp = Annotated[datetime, BeforeValidator(_require_date), AfterValidator(_check_year)]
Text = Annotated[str, StringConstraints(max_length=MAX_TEXT_LENGTH, strip_whitespace=False)]


class FixtureFiles(Terms):
    """One file, or a numbered series. Without `text`, each file is a synthetic photo."""

    path: SandboxPath
    """`{n}` is replaced by the file's number."""
    count: Annotated[int, Field(ge=1, le=MAX_FILES)] = 1
    text: Text | None = None
    format: Annotated[Literal["jpeg", "png"], BeforeValidator(_normalize_format)] = "jpeg"
    """The real image format, regardless of the extension."""
    taken: Timestamp | None = None
    """The first photo's embedded date. Each later photo is one hour later."""
    modified: Timestamp | None = None

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.count > 1 and "{n}" not in self.path:
            raise ValueError("with a count, the path needs {n} for the file number")
        if self.text is not None and self.taken:
            raise ValueError("taken applies only to photos. Remove text or taken")
        return self

    @property
    def paths(self) -> list[str]:
        return [self.path.replace("{n}", f"{n:04}") for n in range(1, self.count + 1)]


def require_buildable(files: Sequence[FixtureFiles], roots: Sequence[str]) -> None:
    if (total := sum(group.count for group in files)) > MAX_FILES:
        raise ValueError(f"a sandbox holds at most {MAX_FILES} files, and this has {total:,}")
    paths = [path for group in files for path in group.paths]
    taken = {*roots, *(str(up) for path in (*paths, *roots) for up in PurePosixPath(path).parents)}
    for path in paths:
        if path in taken:
            raise ValueError(f"{path} is given twice, or as both a file and a folder")
        taken.add(path)


def build(sandbox: Path, files: Sequence[FixtureFiles], roots: Sequence[str]) -> None:
    for root in (".", *roots):
        (sandbox / root).mkdir(parents=True, exist_ok=True)
    for group in files:
        for number, name in enumerate(group.paths):
            path = sandbox / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = group.text
            path.write_bytes(
                _photo(group, name, number)
                if text is None
                else expand_sandbox(text, sandbox).encode()
            )
            if when := group.modified:
                seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
                os.utime(path, (seconds, seconds))


def expand_sandbox(text: str, sandbox: Path | str) -> str:
    return text.replace(PLACEHOLDER, str(sandbox))


def _photo(group: FixtureFiles, name: str, number: int) -> bytes:
    tags = (
        sample_photos.exif("Sandbox", group.taken + timedelta(hours=number)) if group.taken else b""
    )
    scene = sample_photos.landscape(random.Random(name), sample_photos.MEADOW)
    return sample_photos.encode(scene, group.format.upper(), tags)
