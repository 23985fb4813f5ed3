"""What one librarian tells another: who it is, and what a mission's lease offers.

Another librarian as an upstream. Its lease decides too, and its journal records too.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Literal

from pydantic import ValidationError

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import Capability, effect_under
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.replies import (
    Attachment,
    Denied,
    Done,
    Ending,
    Failed,
    Invalid,
    Setback,
    Step,
    Waiting,
)
from fractal_librarian.broker.schemas import example_of, properties_of
from fractal_librarian.journal import Journal, Json, Value
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import IO_ERROR
from fractal_librarian.lease.terms import Lease, on_desk
from fractal_librarian.upstreams.http_client import (
    LARGEST_ANSWER,
    LARGEST_LISTING,
    NoAnswer,
    WebClient,
    unauthorised,
)
from fractal_librarian.upstreams.link import Link, Tool, UpstreamError

CHAIN_HEADER = "Librarian-Chain"
CHAIN: ContextVar[tuple[str, ...]] = ContextVar("chain", default=())
"""The librarians that the call in hand has passed through."""

VIA = "x-via"
"""A far tool's schema carries its route under this key, so that we can list it onward."""


class Listing(Value):
    version: Literal[1] = 1
    librarian: str
    tools: tuple[Tool, ...]


def librarian_id(journal: Journal) -> str:
    """Lasts as long as the state folder. A copy of that folder in another place is another."""
    path = journal.path.with_name("librarian-id")
    if not path.is_symlink():
        # A link is made whole or not at all, and only the first of two processes makes it.
        with suppress(FileExistsError):
            path.symlink_to(secrets.token_hex(16))
    return hashlib.sha256(os.fsencode(f"{path.readlink()}{path}")).hexdigest()[:12]


def listing(librarian: str, catalogue: Catalogue, lease: Lease) -> Listing:
    """The desk stays at home: the agent has a mission, jobs and a mentor of its own."""
    offered = [it for it in catalogue if lease.offers(it.name) and not on_desk(it.name)]
    return Listing(librarian=librarian, tools=tuple(_tool(it, lease) for it in offered))


def _tool(found: Capability, lease: Lease) -> Tool:
    schema = dict(found.input_schema)
    via = schema.pop(VIA, ())
    # Small models copy examples, so those must show this machine's folders.
    example = example_of(schema, lease)
    for name, part in properties_of(schema).items():
        if name in example and str(part.get("format")).endswith("-path"):
            shown = {**part, "examples": [example[name]]}
            schema["properties"] = {**schema["properties"], name: shown}
    return Tool(
        name=found.name,
        description=f"{found.summary} {found.description}".strip(),
        input_schema=schema,
        output_schema=found.output_schema,
        read_only_hint=effect_under(lease, found) is Effect.READ,
        via=tuple(map(str, via)) if isinstance(via, list | tuple) else (),
    )


_SHORTEST_TIMEOUT = 10.0  # a librarian waits some seconds for a job before it answers
_MOST_PAGES = 400


def connect(
    journal: Journal,
    server: str,
    url: str,
    headers: Mapping[str, str],
    timeout: float,
    secrets: Secrets,
) -> Link | None:
    """None if what answers at `url` is no librarian. Raises UpstreamError if nothing does."""
    if "?" in url:
        return None
    base = url.rstrip("/").removesuffix("/mcp")
    web = WebClient(server, max(timeout, _SHORTEST_TIMEOUT))
    try:
        # Without credentials, since a stranger may own this path. A librarian's refusal shows it.
        answer = web.send("GET", f"{base}/catalogue")
    finally:
        web.close()
    reply = answer.json()
    if not (_is_reply(reply) and answer.status in (401, 403)):
        return None
    return FarLibrarian(librarian_id(journal), server, base, headers, web, secrets)


class FarLibrarian:
    def __init__(
        self,
        our_id: str,
        server: str,
        base: str,
        headers: Mapping[str, str],
        web: WebClient,
        secrets: Secrets,
    ) -> None:
        self._our_id = our_id
        self._server = server
        self._base = base
        self._headers = dict(headers)
        self._web = web
        self._secrets = secrets

    def tools(self) -> list[Tool]:
        url = f"{self._base}/catalogue"
        answer = self._web.send("GET", url, LARGEST_LISTING, headers=self._headers)
        if _is_reply(reply := answer.json()) and "error" in reply:
            said = f"{reply['error'].get('message')} {reply['next']}"
            raise UpstreamError(f"The librarian {self._server} refuses us: {said}")
        try:
            far = Listing.model_validate(reply)
        except ValidationError:
            message = f"The catalogue of {self._server} cannot be read. Run one version on both."
            raise UpstreamError(message) from None
        if far.librarian == self._our_id:
            raise UpstreamError(
                f"{self._server} is this very librarian, which would be a cycle. "
                "Give another librarian's URL, or remove it."
            )
        return [
            tool.but(via=via, input_schema={**tool.input_schema, VIA: list(via)})
            for tool in far.tools
            if self._our_id not in (via := (far.librarian, *tool.via))
        ]

    def call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        reply = self._invoke(call, tool.name, arguments)
        if reply["status"] == Status.RUNNING:
            reply = self._follow(call, reply)
        if reply["status"] != Status.OK:
            return self._setback(reply)
        result = reply["result"]
        if result.get("cut") is True:
            result = self._whole(call, reply["receipt"]) or result
        return Done(
            {**result, "far_receipt": self._far(reply["receipt"])},
            self._step(reply["next"]),
            attachments=tuple(Attachment(**it) for it in reply.get("attachments", ())),
        )

    def close(self) -> None:
        self._web.close()

    def _invoke(self, call: Call, name: str, arguments: Json) -> Json:
        headers = {**self._headers, CHAIN_HEADER: ",".join((*CHAIN.get(), self._our_id))}
        body = json.dumps({"name": name, "arguments": arguments})
        try:
            answer = self._web.send(
                "POST", f"{self._base}/invoke", LARGEST_ANSWER, headers=headers, content=body
            )
        except NoAnswer as error:
            raise error.failure() from None
        if answer.status == 401:
            raise unauthorised(self._server, call)
        if not _is_reply(reply := answer.json()):
            raise Failed(
                "upstream_error", f"{self._server} answered {answer.status}, and no reply."
            )
        return dict(self._secrets.without(reply))

    def _follow(self, call: Call, reply: Json) -> Json:
        """The far job runs within our call, so its name never reaches the agent."""
        job = {"job": reply["result"]["job"]}
        while reply["status"] == Status.RUNNING:
            seen = reply["result"]
            try:
                call.checkpoint(seen.get("phase", ""), seen.get("done", 0), seen.get("total"))
            except Setback:
                with suppress(Setback):
                    self._invoke(call, "jobs.cancel", job)
                raise
            reply = self._invoke(call, "jobs.status", job)
        return reply

    def _whole(self, call: Call, receipt: str) -> Json | None:
        """A result that was cut there, so that `results.read` here can give all of it."""
        text, offset = "", 0
        for _ in range(_MOST_PAGES):
            page = self._invoke(call, "results.read", {"receipt": receipt, "offset": offset})
            if page["status"] != Status.OK:
                break
            text, offset = text + page["result"]["text"], page["result"]["next_offset"]
            if offset is None:
                with suppress(ValueError):
                    return dict(json.loads(text))
                break
        return None

    def _setback(self, reply: Json) -> Setback:
        far, server = reply.get("error", {}), self._server
        code, message = str(far.get("code")), f"On {server}: {far.get('message')}"
        details = {k: v for k, v in far.items() if k not in ("code", "message", "contract", "stop")}
        if reply["receipt"]:
            details["far_receipt"] = self._far(reply["receipt"])
        match reply["status"]:
            case Status.STOPPED:
                # Only the far mission has stopped, so no stop latches here.
                how = far.get("stop", {}).get("how", "Grant a new mission.")
                message = f"The mission on {server} is stopped: {far.get('message')} There: {how}"
                advice = f"Do not retry. Tell the operator that {server} is stopped."
                return Failed("far_stop", message, advice, **details)
            case Status.WAITING:
                advice = (
                    f"Tell the operator of {server} to approve it. Then send it again unchanged."
                )
                return Waiting(code, message, advice, **details)
            case Status.DENIED:
                advice = f"Do not repeat this call. The lease on {server} does not allow it."
                return Denied(code, message, advice, **details)
        # A far disk's errors must not count toward a stop for our own.
        kind = Invalid if reply["status"] == Status.INVALID else Failed
        code = "far_io_error" if code == IO_ERROR else code
        return kind(code, message, self._step(reply["next"]), **details)

    def _step(self, advice: str) -> Step | None:
        """The far `next` under our name for it. Any other advice is about the far mission."""
        if found := re.match(r"(.*?): invoke (?={)", advice):
            with suppress(ValueError, KeyError):
                step, _ = json.JSONDecoder().raw_decode(advice, found.end())
                if not on_desk(step["name"]):
                    return Step(found[1], f"{self._server}.{step['name']}", step["arguments"])
        return None

    def _far(self, receipt: str) -> str:
        return f"{self._server}:{receipt}"


def _is_reply(value: object) -> bool:
    return isinstance(value, dict) and {"status", "receipt", "next"} <= value.keys()
