"""A client for agents written in Python. It needs only the standard library."""

import http.client
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:8420"
_OPERATIONS = ("discover", "inspect", "invoke")

PROMPT = """\
You work on one mission, under a lease. If you do not know its goal, invoke mission.status. \
Only calls have an effect, so make one in each turn, and never ask for permission. \
Do what each reply's next says. To find another capability, use discover. \
Never guess a file's name or contents: list it and read it first. \
When the whole goal is done, invoke mission.complete. \
If it cannot be done, invoke mission.give_up. \
At a stop, or a choice that is not yours, invoke mentor.ask. Report only what replies show."""


def _tool(name: str, description: str, required: list[str], /, **types: str) -> dict[str, Any]:
    free = {"type": "object", "additionalProperties": True}
    properties = {key: free if kind == "object" else {"type": kind} for key, kind in types.items()}
    schema = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    _tool(
        "discover",
        "Find a capability for a task, such as files, photos, mission status or your mentor.",
        ["query"],
        query="string",
        limit="integer",
    ),
    _tool(
        "inspect",
        "Get a capability's exact arguments, if you have not been shown them.",
        ["name"],
        name="string",
    ),
    _tool(
        "invoke",
        "Run a capability under your mission's lease. Then do what the reply's next says.",
        ["name"],
        name="string",
        arguments="object",
    ),
]
"""The three operations, as tool definitions for OpenAI-compatible chat APIs."""


class ClientError(Exception):
    """The broker cannot be reached, or refuses the token."""


@dataclass(frozen=True)
class Reply:
    status: str
    receipt: str | None
    next: str
    result: dict[str, Any] = field(default_factory=dict)
    error: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    text: str = field(default="", repr=False)
    """The raw JSON of the reply, to pass to a model."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"


class Client:
    """Calls the broker for one mission. Defaults to LIBRARIAN_TOKEN and LIBRARIAN_URL."""

    def __init__(
        self, token: str | None = None, url: str | None = None, timeout: float = 60
    ) -> None:
        self._token = token or os.environ.get("LIBRARIAN_TOKEN", "")
        self._url = urlsplit(url or os.environ.get("LIBRARIAN_URL") or DEFAULT_URL)
        self._timeout = timeout
        if not self._token:
            raise ClientError("Give a token, or set LIBRARIAN_TOKEN. `lease grant` prints one.")

    def discover(self, query: str, limit: int = 5) -> Reply:
        return self.call("discover", {"query": query, "limit": limit})

    def inspect(self, name: str) -> Reply:
        return self.call("inspect", {"name": name})

    def invoke(self, name: str, /, **arguments: Any) -> Reply:
        return self.call("invoke", {"name": name, "arguments": arguments})

    def wait(self, reply: Reply, watch: Callable[[Reply], object] | None = None) -> Reply:
        """Poll a `running` reply until its job ends, calling `watch` with each progress reply."""
        while reply.status == "running":
            if watch:
                watch(reply)
            reply = self.invoke("jobs.status", job=reply.result["job"])
        return reply

    def call(self, operation: str, arguments: Mapping[str, Any] | str) -> Reply:
        """Send a model's tool call.

        A string is sent unparsed, so the broker can report its errors.
        """
        if operation not in _OPERATIONS:
            raise ClientError(f"There is no tool {operation!r}: only discover, inspect and invoke.")
        body = arguments if isinstance(arguments, str) else json.dumps(arguments, default=os.fspath)
        text = self._send("POST", operation, body.encode(errors="backslashreplace"))
        reply = json.loads(text)
        outcome = reply.get("result", {}), reply.get("error", {}), tuple(reply.get("notes", ()))
        return Reply(reply["status"], reply["receipt"], reply["next"], *outcome, text)

    def answer(self, tool: str, arguments: Mapping[str, Any] | str) -> str:
        """Return the reply text for a model's tool call. A capability's name is invoked."""
        if tool not in _OPERATIONS:
            sent = arguments if isinstance(arguments, str) else dict(arguments)
            return self.call("invoke", {"tool": tool, "arguments": sent}).text
        return self.call(tool, arguments).text

    def _send(self, method: str, route: str, body: bytes | None = None) -> str:
        secure = self._url.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = connect(self._url.netloc, timeout=self._timeout)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            connection.request(method, f"{self._url.path.rstrip('/')}/{route}", body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException) as error:
            where = self._url.geturl()
            raise ClientError(f"No broker answers at {where}: {error}. Is it serving?") from error
        finally:
            connection.close()
        if response.status != 200:
            raise ClientError(f"The broker answered HTTP {response.status}: {text[:300]}")
        return text
