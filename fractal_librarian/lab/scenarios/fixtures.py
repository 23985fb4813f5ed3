"""The files of a scenario, which are built in a scratch folder and nowhere else."""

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
MOST_FILES = 500
LONGEST_TEXT = 20_000

_LONGEST_PATH = 200


def inside(typed: str) -> str:
    """A path below the sandbox. A sandbox holds no links, so its spelling decides."""
    path = PurePosixPath(typed.strip().removeprefix(f"{PLACEHOLDER}/"))
    if not path.parts or path.is_absolute() or ".." in path.parts or path.parts[0][0] == "~":
        raise ValueError(f'{typed!r} is not inside the sandbox. Write it like "photos/a.jpg"')
    if "\\" in typed or "\0" in typed or len(typed.encode()) > _LONGEST_PATH:
        raise ValueError(f"a path has / between its parts, and at most {_LONGEST_PATH} bytes")
    return str(path)


def _dated(typed: object) -> object:
    """A bare number would be read as seconds since 1970."""
    if not re.match(r"\d{4}-\d\d-\d\d", str(typed)):
        raise ValueError("write it like 2020-11-17T07:12:33")
    return typed


def _format(typed: object) -> str:
    return str(typed).strip(". ").lower().replace("jpg", "jpeg")


def _plausible(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 2100:
        raise ValueError("must lie between 1970 and 2100")
    return moment


Inside = Annotated[str, AfterValidator(inside)]
Moment = Annotated[datetime, BeforeValidator(_dated), AfterValidator(_plausible)]
Text = Annotated[str, StringConstraints(max_length=LONGEST_TEXT, strip_whitespace=False)]


class Files(Terms):
    """One file, or a numbered run of them. Without `text`, each is a drawn photo."""

    path: Inside
    """`{n}` stands for the running number."""
    count: Annotated[int, Field(ge=1, le=MOST_FILES)] = 1
    text: Text | None = None
    format: Annotated[Literal["jpeg", "png"], BeforeValidator(_format)] = "jpeg"
    """What the bytes are, whatever the name says."""
    taken: Moment | None = None
    """The first photo's embedded date. Each next one is an hour later."""
    modified: Moment | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.count > 1 and "{n}" not in self.path:
            raise ValueError("with a count, the path needs {n} for the running number")
        if self.text is not None and self.taken:
            raise ValueError("only a photo is taken. Remove text or taken")
        return self

    @property
    def paths(self) -> list[str]:
        return [self.path.replace("{n}", f"{n:04}") for n in range(1, self.count + 1)]


def require_buildable(files: Sequence[Files], roots: Sequence[str]) -> None:
    if (total := sum(run.count for run in files)) > MOST_FILES:
        raise ValueError(f"a sandbox holds at most {MOST_FILES} files, and this has {total:,}")
    paths = [path for run in files for path in run.paths]
    taken = {*roots, *(str(up) for path in (*paths, *roots) for up in PurePosixPath(path).parents)}
    for path in paths:
        if path in taken:
            raise ValueError(f"{path} is given twice, or as both a file and a folder")
        taken.add(path)


def build(sandbox: Path, files: Sequence[Files], roots: Sequence[str]) -> None:
    for root in roots:
        (sandbox / root).mkdir(parents=True, exist_ok=True)
    for run in files:
        for number, name in enumerate(run.paths):
            path = sandbox / name
            path.parent.mkdir(parents=True, exist_ok=True)
            text = run.text
            path.write_bytes(
                _photo(run, name, number) if text is None else placed(text, sandbox).encode()
            )
            if when := run.modified:
                seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
                os.utime(path, (seconds, seconds))


def placed(text: str, sandbox: Path | str) -> str:
    return text.replace(PLACEHOLDER, str(sandbox))


def _photo(run: Files, name: str, number: int) -> bytes:
    tags = sample_photos.exif("Sandbox", run.taken + timedelta(hours=number)) if run.taken else b""
    scene = sample_photos.landscape(random.Random(name), sample_photos.MEADOW)
    return sample_photos.encode(scene, run.format.upper(), tags)
