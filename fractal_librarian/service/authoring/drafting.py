"""Drafts a short, commented lease for a person to edit."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import parse_toml, toml_value, validate
from fractal_librarian.lease.file import as_typed
from fractal_librarian.lease.terms import Lease

_TEMPLATE = """\
# To see this lease in plain sentences: librarian lease check FILE
name = {name}
goal = {goal}
expires_in = "7d"

# Read-only.
sources = {sources}
# These take new files. Nothing in them is overwritten or deleted.
destinations = {destinations}
# Free to change.
workspaces = {workspaces}
# Never listed, read or searched.
hidden = [
  ".env", ".env.*", "!.env.example", ".netrc", ".npmrc", ".pypirc", ".git-credentials",
  ".ssh/", ".aws/", ".gnupg/", "id_rsa", "id_ecdsa", "id_ed25519",
  "*.pem", "!cacert.pem", "*.p12", "*.pfx", "*.kdbx",
]
# Read, but never changed.
read_only = {read_only}

allow = {allow}
ask = []  # allowed after you approve each call
deny = []  # deny beats ask, and ask beats allow
done_when = {done_when}  # the proofs that complete the mission
{programs}
[budget]
calls = 5000
# bytes_written = "2 TB"
"""


@dataclass(frozen=True)
class Preset:
    """The terms that suit one kind of job."""

    goal: str
    allow: tuple[str, ...]
    done_when: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    """The command of `[proofs.tests]`."""
    tools: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


PHOTOS = Preset(
    goal="Sort copies of the photos by year and month, and prove that none is missing.",
    allow=("files.*", "media.*", "archive.*"),
    done_when=("archive.verify",),
)
_OWN_JOB = Preset(goal="Describe the job here.", allow=())
_SURVEY = Preset(goal="Report what the folders hold.", allow=("files.*", "media.*"))


def draft_text(
    sources: Sequence[str] = (),
    destinations: Sequence[str] = (),
    workspaces: Sequence[str] = (),
    *,
    name: str = "",
    goal: str = "",
    allow: Sequence[str] = (),
    preset: Preset | None = None,
) -> str:
    """Return a short, commented, valid lease for a person to edit.

    `allow` adds to the preset. With neither, a source and a destination mean archiving photos.
    """
    if not (roots := [*sources, *destinations, *workspaces]) and not allow:
        raise InputError("Name at least one folder: a source, a destination or a workspace.")
    preset = preset or (_OWN_JOB if allow else PHOTOS if sources and destinations else _SURVEY)
    stem = re.sub(r"\W+", "-", PurePosixPath(*roots[:1]).name.lower())[:40].strip("-")
    text = _TEMPLATE.format(
        name=toml_value(name or stem or "mission"),
        goal=toml_value(goal or preset.goal),
        sources=_folders(sources),
        destinations=_folders(destinations),
        workspaces=_folders(workspaces),
        allow=toml_value(list(dict.fromkeys((*preset.allow, *allow)))),
        done_when=toml_value(preset.done_when),
        read_only=toml_value(preset.read_only),
        programs="".join(_programs(preset)),
    )
    validate(Lease, parse_toml(text, "The draft"), "The draft")
    return text


def _programs(preset: Preset) -> Iterator[str]:
    if preset.tests:
        yield f"\n[proofs.tests]  # passes if it exits with 0\nargv = {toml_value(preset.tests)}\n"
    if preset.tools or preset.env:
        yield f"\n[shell]\n# Programs may read and run these.\ntools = {_folders(preset.tools)}\n"
    if preset.env:
        variables = (f"{name} = {toml_value(value)}" for name, value in preset.env.items())
        yield f"env = {{ {', '.join(variables)} }}\n"


def _folders(paths: Sequence[str]) -> str:
    return toml_value(list(map(as_typed, paths)))
