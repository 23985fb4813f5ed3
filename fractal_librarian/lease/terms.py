"""The model of a lease. Its docstrings become the descriptions in the JSON Schema."""

import ast
import hashlib
import inspect
import os
import re
from enum import StrEnum
from fnmatch import fnmatchcase
from itertools import pairwise
from math import isfinite
from typing import Annotated, Literal, Self

from pathspec import GitIgnoreSpec
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

from fractal_librarian.base.quantities import parse_duration, parse_size, ungroup
from fractal_librarian.base.text import listing
from fractal_librarian.journal import Json, Value

ALWAYS_ALLOWED = ("mission.", "mentor.", "jobs.", "results.", "forge.")
"""Capabilities under these prefixes need no `allow`, spend no budget and work during a stop."""

RUNTIME = "runtime."
"""The prefix of a runtime's own tools, which the hook decides on."""

PROOF = "proof."
"""The prefix of the capabilities that a lease's `[proofs]` defines."""

GENERAL_FORMS = {
    "files.search": "files.read",
    **dict.fromkeys(
        ("files.edit", "files.append", "files.move", "files.copy", "files.delete"), "files.write"
    ),
}
"""Each key would get round a limit on its value, so it shares the limit unless it is named."""

ROOT_KEYS = ("sources", "destinations", "workspaces")
PATTERN_KEYS = ("allow", "ask", "deny", "done_when")
MAX_LEASE_SECONDS = 3650 * 86_400


class Access(StrEnum):
    READ = "read"
    CREATE = "create"
    WRITE = "write"


class Permission(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"
    UNLISTED = "unlisted"


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _count(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return ungroup(value) if isinstance(value, str) else value


def _size(value: object) -> object:
    return parse_size(value) if isinstance(value, str) else _count(value)


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[^\s,;]+", text):
        raise ValueError(f'{text!r} is not one name or pattern; write ["files.*", "media.*"]')
    return text


def _path_pattern(text: str) -> str:
    """Reject what gitignore would accept but never match, since it would protect nothing."""
    body = text.removeprefix("!")
    if body.startswith("~/") or {".", ".."} & set(body.split("/")) or "//" in body:
        raise ValueError(f'{text!r} must be relative to a root, such as "secrets/" or "/.env"')
    if re.search(r"\\\w", body):
        raise ValueError(f"{text!r} has a backslash. Separate folders with /")
    if re.search(r"[\n\r\0]|, |\{.*,.*\}", body):
        raise ValueError(f'{text!r} is not one pattern; write [".env", "*.pem"]')
    try:
        usable = any(p.include is not None for p in GitIgnoreSpec.from_lines([text]).patterns)
    except (ValueError, re.error):
        usable = False
    if not usable:
        raise ValueError(f"{text!r} is not a gitignore pattern. Put \\ before a literal # or [")
    return text


def _words(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('must be a list of words, such as ["make", "test"] or ["sh", "-c", "..."]')
    return value


def _command(argv: tuple[str, ...]) -> tuple[str, ...]:
    if not (argv and argv[0].strip()):
        raise ValueError("must begin with a program's name")
    if " " in argv[0] and "/" not in argv[0]:
        raise ValueError('needs each word in its own quotes, as in ["make", "test"]')
    return argv


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must contain no NUL")
    return text


def _proof_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name):
        raise ValueError("must be up to 40 letters, digits, _ or -, as in [proofs.tests]")
    return name


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("is not the name of an environment variable")
    return name


def _duration(text: str) -> str:
    if parse_duration(text) > MAX_LEASE_SECONDS:
        raise ValueError("a lease lasts at most 3650 days")
    return text


def _label(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def _binding(value: object) -> object:
    if isinstance(value, dict):
        keys = list(Constraint.model_fields)
        if unknown := [key for key in value if key not in keys]:
            raise ValueError(
                f"has {unknown[0]}, but a rule takes only {listing(keys)}. Quote a name that has "
                'a dot, as in [bind."shell.run"] or "options.force"'
            )
        return Constraint.model_validate(value)
    if not isinstance(value, list | tuple | Constraint) and value not in (*Access, "text"):
        raise ValueError(
            'must be "read", "create", "write", "text", a list such as ["a"], '
            "or a table such as { max = 5 }"
        )
    return _scalars(value)


def _scalars(value: object) -> object:
    items = value if isinstance(value, list | tuple) else ()
    if not all(isinstance(v, str | int) or (type(v) is float and isfinite(v)) for v in items):
        raise ValueError("a list may contain only strings, finite numbers and booleans")
    return value


def _call_limits(value: object) -> object:
    if isinstance(value, dict) and any(isinstance(limit, dict) for limit in value.values()):
        raise ValueError('needs each name in quotes, as in "mail.send" = 2')
    return value


Label = Annotated[
    str,
    Field(min_length=1, max_length=200),
    BeforeValidator(_label, json_schema_input_type=str | float),
]
Duration = Annotated[str, AfterValidator(_duration)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_count, json_schema_input_type=int | str)]
Size = Annotated[int, Field(ge=0), BeforeValidator(_size, json_schema_input_type=int | str)]
_ONE_OR_MORE = BeforeValidator(_listed, json_schema_input_type=list[str] | str)
# A real folder's name may end in a space, and must still do so when the grant is read back.
Folder = Annotated[str, StringConstraints(min_length=1, strip_whitespace=False)]
Folders = Annotated[tuple[Folder, ...], _ONE_OR_MORE]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], _ONE_OR_MORE]
PathPatterns = Annotated[tuple[Annotated[str, AfterValidator(_path_pattern)], ...], _ONE_OR_MORE]
Word = Annotated[
    str,
    StringConstraints(strip_whitespace=False, max_length=20_000),
    AfterValidator(_no_nul),
    BeforeValidator(_label, json_schema_input_type=str | float),
]
Scalar = str | bool | int | float
ExactScalar = Annotated[str, StringConstraints(strip_whitespace=False)] | bool | int | float
Number = Annotated[int | Annotated[float, Field(allow_inf_nan=False)], BeforeValidator(_count)]
Digest = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
StatedEffect = Literal["read", "check", "mutate", "unknown"]


def _describe_fields(schema: Json, model: type) -> None:
    """Copy the docstring under each field into the JSON Schema.

    Pydantic's `use_attribute_docstrings` would parse the source at every start, once per class.
    """
    (definition,) = ast.parse(inspect.getsource(model)).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                schema["properties"][name]["description"] = inspect.cleandoc(text)


class Terms(Value):
    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, json_schema_extra=_describe_fields
    )


class Constraint(Terms):
    """A rule for one argument, written as a table."""

    like: Annotated[tuple[str, ...], Field(min_length=1), _ONE_OR_MORE] | None = None
    """Patterns such as "*@corp.test", of which one must match the whole value."""
    min: Number | None = None
    """The lowest number allowed."""
    max: Number | None = None
    """The highest number allowed."""
    one_of: Annotated[tuple[ExactScalar, ...], BeforeValidator(_scalars)] | None = None
    """The values allowed."""
    sha256: Annotated[tuple[Digest, ...], Field(min_length=1), _ONE_OR_MORE] | None = None
    """The SHA-256 of each text allowed, for secrets that the lease must not show."""
    path: Access | None = None
    """The value is also a path, which needs this access to the lease's folders."""
    optional: bool = False
    """Let a call leave the argument out."""

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        bound = self.max if self.min is None else self.min
        limits = sum(limit is not None for limit in (self.like, bound, self.one_of, self.sha256))
        if limits > 1 or not (limits or self.path):
            raise ValueError("needs exactly one of: like, min and max, one_of, or sha256")
        if self.path and bound is not None:
            raise ValueError("a path is not a number. Remove path, or min and max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no value would be allowed")
        return self


Binding = Annotated[
    Access | Literal["text"] | tuple[Scalar, ...] | Constraint, BeforeValidator(_binding)
]


class Budget(Terms):
    """What a mission may spend. An omitted limit means no limit."""

    calls: Count | None = None
    """How many calls may run. Always-allowed calls, such as mission.status, do not count."""
    bytes_written: Size | None = None
    """Bytes that may be written, such as "2 TB"."""
    tokens: Count | None = None
    """Tokens, in and out, after which `librarian run` asks its model for no more turns."""
    calls_of: Annotated[dict[str, Count], BeforeValidator(_call_limits)] = Field(
        default_factory=dict
    )
    """Calls that may run, by capability. The capabilities that match a pattern share its limit."""


class StopRules(Terms):
    """The conditions that stop a mission until the stop is cleared."""

    out_of_scope_path: bool = True
    """Stop at a path outside the roots. If false, the call is only denied."""
    missing_hardware: bool = True
    """Stop when a root's volume is missing or was replaced."""
    authentication: bool = True
    """Stop when a root or an upstream server refuses access."""
    corruption: bool = True
    """Stop when a hash does not match, or I/O errors repeat."""
    repeated_refusals: Count = 3
    """Stop at this many refusals of the same call. 0 turns loop stops off."""


class ShellRules(Terms):
    """How programs run, where the lease allows shell.run."""

    network: bool = False
    """Let confined programs use the network, this machine's own servers included."""
    time_limit: Duration = "10m"
    """How long one program may run."""
    output_limit: Annotated[Size, Field(le=400_000)] = 100_000
    """Bytes kept of each of a program's two outputs."""
    memory: Annotated[Size, Field(ge=10_000_000)] = 4_000_000_000
    """Total memory that a program and its child processes may use, such as "4 GB"."""
    processes: Annotated[Count, Field(ge=1, le=100_000)] = 256
    """How many processes a program may run at once, including its own."""
    unconfined: bool = False
    """Let a runtime's own shell tool through the hook. It is not limited to the roots."""
    tools: Folders = ()
    """Folders that programs may read and run, such as "~/.pyenv". Each `bin` goes on the PATH."""
    env: dict[Annotated[str, AfterValidator(_variable)], Word] = Field(default_factory=dict)
    """Environment variables for programs. The journal keeps them for good, so give no secret."""

    @property
    def program_folders(self) -> list[str]:
        """The folders on a confined program's PATH."""
        if "PATH" in self.env:
            return self.env["PATH"].split(":")
        return [*(f"{tool}/bin" for tool in self.tools), "/usr/local/bin", "/usr/bin", "/bin"]


class ProofCommand(Terms):
    """A command that proves the work. It runs confined, and passes if it exits with 0."""

    argv: Annotated[tuple[Word, ...], BeforeValidator(_words), AfterValidator(_command)]
    """The program, then each argument."""
    cwd: Word = ""
    """The folder to run in. It is relative to the first workspace, which is the default."""


class Lease(Terms):
    """What one mission may do, where, and until when."""

    version: Literal[1] = 1
    """The version of this format."""
    name: Label
    """The prefix of mission ids: family-photos gives family-photos-1."""
    goal: Annotated[str, Field(min_length=1, max_length=4000)]
    """What the agent is to achieve, in the words that it will read."""
    expires_in: Duration = "7d"
    """How long the lease lasts after the grant, such as "7d" or "90 minutes"."""
    pupil: Label | None = None
    """The agent's name, for mentors."""
    model: Label | None = None
    """The model behind the agent, for mentors."""
    difficulty: Label | None = None
    """How hard the mission is, in your own scale."""
    series: Label | None = None
    """Missions of one series are comparable. The default is the name."""
    sources: Folders = ()
    """Read-only folders."""
    destinations: Folders = ()
    """Folders where the agent may read and add files, but not overwrite or delete them."""
    workspaces: Folders = ()
    """Folders in which the agent may change anything."""
    hidden: PathPatterns = ()
    """Gitignore patterns, under every root, of what is never listed, read or searched."""
    read_only: PathPatterns = ()
    """Gitignore patterns, under every root, of what may be read but never changed."""
    allow: Patterns
    """Capabilities that run without approval, such as "files.*"."""
    ask: Patterns = ()
    """Capabilities that run after the operator approves each call."""
    deny: Patterns = ()
    """Capabilities that never run. `deny` overrides `ask`, and `ask` overrides `allow`."""
    done_when: Patterns = ()
    """The proofs that mission.complete needs."""
    proofs: dict[Annotated[str, AfterValidator(_proof_name)], ProofCommand] = Field(
        default_factory=dict
    )
    """Commands that prove the work. [proofs.tests] becomes proof.tests, which needs no `allow`."""
    veto: Literal["off", "on", "random"] = "off"
    """Deny the first change if nothing was checked. "random" turns this on for half of missions."""
    budget: Budget = Field(default_factory=Budget)
    stop: StopRules = Field(default_factory=StopRules)
    shell: ShellRules = Field(default_factory=ShellRules)
    bind: dict[str, dict[str, Binding]] = Field(default_factory=dict)
    """Declares each argument of a capability as a path, plain text or a list of allowed values."""
    effects: dict[str, StatedEffect] = Field(default_factory=dict)
    """The effect of each upstream tool. A tool that is not listed counts as making changes."""

    @property
    def roots(self) -> tuple[str, ...]:
        return self.sources + self.destinations + self.workspaces

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def permission(self, name: str) -> Permission:
        """Return the lease's permission for a capability, regardless of arguments."""
        general = name if name in (*self.allow, *self.ask) else GENERAL_FORMS.get(name, name)
        for patterns, permission in ((self.deny, Permission.DENY), (self.ask, Permission.ASK)):
            if any(restricts(pattern, each) for pattern in patterns for each in (name, general)):
                return permission
        limits = (*self.bind, *self.budget.calls_of) if general != name else ()
        if any(restricts(limit, general) and not restricts(limit, name) for limit in limits):
            return Permission.UNLISTED
        if always_allowed(name) or any(fnmatchcase(name, pattern) for pattern in self.allow):
            return Permission.ALLOW
        if name.startswith(PROOF) and name.removeprefix(PROOF) in self.proofs:
            return Permission.ALLOW
        return Permission.UNLISTED

    def allows_freely(self, name: str) -> bool:
        """Return whether a capability has no limit, so other replies may show what it would."""
        limited = any(restricts(limit, name) for limit in (*self.bind, *self.budget.calls_of))
        return not limited and self.permission(name) is Permission.ALLOW

    def start_of(self, command: ProofCommand) -> str | None:
        """Return the folder that a proof runs in, or None if the lease has no folder."""
        first = next(iter(self.workspaces + self.roots), None)
        return first and os.path.normpath(os.path.join(first, os.path.expanduser(command.cwd)))

    def offers(self, name: str) -> bool:
        """Return whether the agent may be shown this capability."""
        return self.permission(name) in (Permission.ALLOW, Permission.ASK)


def proves_an_archive(lease: Lease) -> bool:
    return not {"archive.check", "archive.verify"}.isdisjoint(lease.done_when)


def restricts(pattern: str, name: str) -> bool:
    """Return whether a pattern of `deny`, `ask` or `[bind]` applies to a capability."""
    # A broad pattern such as "*" must not block an agent's calls for its status or mentor.
    prefix = name[: name.index(".") + 1] if always_allowed(name) else ""
    return pattern.startswith(prefix) and fnmatchcase(name, pattern)


def always_allowed(name: str) -> bool:
    return name.startswith(ALWAYS_ALLOWED)
