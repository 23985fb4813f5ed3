"""A first lease for a person to edit: short, commented, and no wider than its folders need."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from fractal_librarian.base.toml import InputError, parse_toml, validate
from fractal_librarian.lease.terms import Lease

_ESCAPED = re.compile(r'[\x00-\x1f\x7f-\x9f"\\]')
_ARCHIVE_GOAL = "Sort copies of the photos by year and month, and prove that none is missing."
_SURVEY_GOAL = "Report what the folders hold."

_TEMPLATE = """\
# Read this back in plain sentences with: librarian lease check FILE
name = {name}
goal = {goal}
expires_in = "7d"

# Read-only.
sources = {sources}
# These take new files. Nothing in them is overwritten or deleted.
destinations = {destinations}
# Free to change.
workspaces = {workspaces}

allow = {allow}
ask = []  # allowed once you approve that very call
deny = []  # deny beats ask, and ask beats allow
done_when = {done_when}  # the proofs that complete the mission

[budget]
calls = 5000
# bytes_written = "2 TB"
"""


def draft(
    sources: Sequence[str] = (),
    destinations: Sequence[str] = (),
    workspaces: Sequence[str] = (),
    *,
    name: str = "",
    goal: str = "",
) -> str:
    """The text of a valid lease. A source with a destination makes it one for archiving."""
    if not (roots := [*sources, *destinations, *workspaces]):
        raise InputError("Name at least one folder: a source, a destination or a workspace.")
    archiving = bool(sources and destinations)
    stem = re.sub(r"\W+", "-", PurePosixPath(roots[0]).name.lower())[:40].strip("-")
    text = _TEMPLATE.format(
        name=_quoted(name or stem or "mission"),
        goal=_quoted(goal or (_ARCHIVE_GOAL if archiving else _SURVEY_GOAL)),
        sources=_folders(sources),
        destinations=_folders(destinations),
        workspaces=_folders(workspaces),
        allow=_array(["files.*", "media.*", *(["archive.*"] if archiving else [])]),
        done_when=_array(["archive.verify"] if archiving else []),
    )
    validate(Lease, parse_toml(text, "The draft"), "The draft")
    return text


def _folders(paths: Sequence[str]) -> str:
    """A reader drops the spaces around a path, so those that belong to a name are fenced in."""
    return _array([f"{'./' * p[:1].isspace()}{p}{'/' * p[-1:].isspace()}" for p in paths])


def _array(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(_quoted, texts))}]"


def _quoted(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{text!r} is not UTF-8, as a lease must be. Rename it.") from error
    escaped = _ESCAPED.sub(lambda c: f"\\{c[0]}" if c[0] in '"\\' else f"\\u{ord(c[0]):04X}", text)
    return f'"{escaped}"'
