"""What every kind of upstream server gives us: a listing, and a way to call it."""

from typing import Protocol

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Ending
from fractal_librarian.journal import Json, Value
from fractal_librarian.journal.secret_masking import Secrets

_DEFINING_KEYWORDS = ("$ref", "const", "enum", "format", "pattern", "required", "type")


class Tool(Value):
    """One tool as its server lists it. All of this is the server's word, and none is authority."""

    name: str
    description: str = ""
    input_schema: Json
    output_schema: Json | None = None
    read_only_hint: bool | None = None
    via: tuple[str, ...] = ()
    """The librarians that it is reached through, nearest first."""

    def without(self, secrets: Secrets) -> "Tool":
        """With the secrets taken out of its prose. Names and allowed values stay, so calls work."""
        if not secrets.found_in(self.model_dump()):
            return self
        return self.but(
            description=secrets.remove_from(self.description),
            input_schema=_schema_without(self.input_schema, secrets),
            output_schema=_schema_without(self.output_schema, secrets),
        )


def _schema_without(part: object, secrets: Secrets, keyword: str = "") -> object:
    match part:
        case dict():
            # An agent would send an altered default as it stands, so it is left out.
            return {
                key: _schema_without(item, secrets, key)
                for key, item in part.items()
                if keyword == "properties" or key != "default" or not secrets.found_in(item)
            }
        case list():
            return [_schema_without(item, secrets, keyword) for item in part]
    return part if keyword in _DEFINING_KEYWORDS else secrets.without(part)


class UpstreamError(Exception):
    """A server cannot be listed. The message names the cause and the fix, and holds no secret."""


class Link(Protocol):
    """Safe to share between threads. It connects when first used, and again after a failure."""

    def tools(self) -> list[Tool]:
        """Ask the server for its listing. Raises UpstreamError."""

    def call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        """Run a tool whose arguments the lease has judged. A 401 is an authentication stop."""

    def close(self) -> None: ...
