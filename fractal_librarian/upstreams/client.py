"""The interface that each kind of upstream client implements: list the tools, and call one."""

from typing import Literal, Protocol

from pydantic import Field

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Failed
from fractal_librarian.broker.waiting import Outcome
from fractal_librarian.journal import Json, Value
from fractal_librarian.journal.secret_masking import Secrets

DID_NOT_RUN = "It did not run. Use discover to find another way, or invoke mentor.ask."
_DEFINING_KEYWORDS = ("$ref", "const", "enum", "format", "pattern", "required", "type")


class UpstreamTool(Value):
    """A tool as its server describes it. None of this is trusted, and it grants nothing."""

    name: str
    description: str = ""
    input_schema: Json
    output_schema: Json | None = None
    read_only_hint: bool | None = None
    via: tuple[str, ...] = ()
    """The librarians that it is reached through, nearest first."""
    unusable: str = ""
    """Why our client cannot call it, if it cannot."""

    method: Literal["tools/call", "resources/list", "resources/read"] = Field(
        default="tools/call", exclude_if=lambda method: method == "tools/call"
    )
    """The MCP method that it stands for."""

    def without(self, secrets: Secrets) -> "UpstreamTool":
        """Return a copy with secrets masked.

        Names and allowed values are kept, so that calls still work.
        """
        if not secrets.found_in(self.model_dump()):
            return self
        return self.but(
            unusable=secrets.remove_from(self.unusable),
            description=secrets.remove_from(self.description),
            input_schema=_schema_without(self.input_schema, secrets),
            output_schema=_schema_without(self.output_schema, secrets),
        )


class UpstreamError(Exception):
    """A server cannot be listed. The message gives the cause and the fix, and has no secrets."""


class UpstreamClient(Protocol):
    """A thread-safe client. It connects on first use, and reconnects after a failure."""

    def tools(self) -> list[UpstreamTool]:
        """Fetch the server's tools, or raise UpstreamError."""

    def call(self, tool: UpstreamTool, arguments: Json, call: Call) -> Outcome:
        """Run a tool that the lease has allowed. HTTP 401 triggers an authentication stop."""

    def close(self) -> None: ...


def unreachable(server: str, error: UpstreamError, secrets: Secrets) -> Failed:
    """Return the error for a call that was never sent."""
    reason = secrets.remove_from(str(error)).rstrip(".")
    return Failed("unreachable", f"{server}: {reason}.", DID_NOT_RUN)


def _schema_without(part: object, secrets: Secrets, keyword: str = "") -> object:
    match part:
        case dict():
            # Drop a default that contains a secret, or an agent would send the masked text.
            return {
                key: _schema_without(item, secrets, key)
                for key, item in part.items()
                if keyword == "properties" or key != "default" or not secrets.found_in(item)
            }
        case list():
            return [_schema_without(item, secrets, keyword) for item in part]
    return part if keyword in _DEFINING_KEYWORDS else secrets.without(part)
