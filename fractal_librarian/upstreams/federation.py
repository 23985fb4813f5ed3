"""Uses another librarian as an upstream server, and lists our own tools for other librarians.

A remote call is checked by both leases and recorded in both journals. Each librarian has an id.
Listings and calls carry the ids that they passed through, which is how cycles are detected.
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
from fractal_librarian.broker.capability import Capability, effective_effect
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.replies import (
    Attachment,
    CallError,
    CallResult,
    Denied,
    Done,
    Failed,
    Invalid,
    NeedsApproval,
    Step,
)
from fractal_librarian.broker.schemas import example_of, properties_of
from fractal_librarian.journal import Journal, Json, Value
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.facts import Effect, Status
from fractal_librarian.lease.mission_state import IO_ERROR
from fractal_librarian.lease.terms import Lease, always_allowed
from fractal_librarian.upstreams.client import UpstreamClient, UpstreamError, UpstreamTool
from fractal_librarian.upstreams.http_client import (
    MAX_LISTING_BYTES,
    MAX_RESPONSE_BYTES,
    HttpRequestError,
    UpstreamHttpClient,
    authentication_stop,
)

_MIN_TIMEOUT_SECONDS = 10.0  # a librarian waits some seconds for a job before it answers
_MAX_PAGES = 400


CHAIN_HEADER = "Librarian-Chain"
CHAIN: ContextVar[tuple[str, ...]] = ContextVar("chain", default=())
"""The librarians that the current call has passed through."""

VIA = "x-via"
"""The schema key that holds a remote tool's route, so that we can list the tool for others."""


class RemoteCatalogue(Value):
    version: Literal[1] = 1
    librarian: str
    tools: tuple[UpstreamTool, ...]


def librarian_id(journal: Journal) -> str:
    """Return this librarian's id, which lasts as long as the state folder.

    A copy of the folder at another path has a different id.
    """
    path = journal.path.with_name("librarian-id")
    if not path.is_symlink():
        # Creating a symlink is atomic, so if two processes race, only one succeeds.
        with suppress(FileExistsError):
            path.symlink_to(secrets.token_hex(16))
    return hashlib.sha256(os.fsencode(f"{path.readlink()}{path}")).hexdigest()[:12]


def catalogue_for_lease(librarian: str, catalogue: Catalogue, lease: Lease) -> RemoteCatalogue:
    """List the capabilities that `lease` offers.

    Always-allowed ones are left out, because the agent has its own mission, jobs and mentor.
    """
    offered = [it for it in catalogue if lease.offers(it.name) and not always_allowed(it.name)]
    return RemoteCatalogue(librarian=librarian, tools=tuple(_as_tool(it, lease) for it in offered))


def connect(
    journal: Journal,
    server: str,
    url: str,
    headers: Mapping[str, str],
    timeout: float,
    secrets: Secrets,
) -> UpstreamClient | None:
    """Return a client if `url` is a librarian, or else None.

    Raises UpstreamError if nothing responds.
    """
    if "?" in url:
        return None
    base = url.rstrip("/").removesuffix("/mcp")
    http = UpstreamHttpClient(server, max(timeout, _MIN_TIMEOUT_SECONDS))
    try:
        # Send no credentials: this may be another service. A librarian's refusal identifies it.
        response = http.send("GET", f"{base}/catalogue")
    finally:
        http.close()
    reply = response.json()
    if not (_is_reply(reply) and response.status in (401, 403)):
        return None
    return RemoteLibrarian(librarian_id(journal), server, base, headers, http, secrets)


class RemoteLibrarian:
    def __init__(
        self,
        our_id: str,
        server: str,
        base: str,
        headers: Mapping[str, str],
        http: UpstreamHttpClient,
        secrets: Secrets,
    ) -> None:
        self._our_id = our_id
        self._server = server
        self._base = base
        self._headers = dict(headers)
        self._http = http
        self._secrets = secrets

    def tools(self) -> list[UpstreamTool]:
        url = f"{self._base}/catalogue"
        response = self._http.send("GET", url, MAX_LISTING_BYTES, headers=self._headers)
        if _is_reply(reply := response.json()) and "error" in reply:
            reason = f"{reply['error'].get('message')} {reply['next']}"
            raise UpstreamError(f"The librarian {self._server} refused the request: {reason}")
        try:
            remote = RemoteCatalogue.model_validate(reply)
        except ValidationError:
            message = (
                f"The catalogue of {self._server} cannot be read. Use the same version on both."
            )
            raise UpstreamError(message) from None
        if remote.librarian == self._our_id:
            raise UpstreamError(
                f"{self._server} is this same librarian, which would be a cycle. "
                "Give another librarian's URL, or remove it."
            )
        return [
            tool.but(via=via, input_schema={**tool.input_schema, VIA: list(via)})
            for tool in remote.tools
            if self._our_id not in (via := (remote.librarian, *tool.via))
        ]

    def call(self, tool: UpstreamTool, arguments: Json, call: Call) -> CallResult:
        reply = self._invoke(call, tool.name, arguments)
        if reply["status"] == Status.RUNNING:
            reply = self._follow(call, reply)
        if reply["status"] != Status.OK:
            return self._call_error(reply)
        result = reply["result"]
        if result.get("cut") is True:
            result = self._full_result(call, reply["receipt"]) or result
        return Done(
            {**result, "far_receipt": self._remote_receipt(reply["receipt"])},
            self._step(reply["next"]),
            attachments=tuple(Attachment.from_json(it) for it in reply.get("attachments", ())),
        )

    def close(self) -> None:
        self._http.close()

    def _invoke(self, call: Call, name: str, arguments: Json) -> Json:
        headers = {**self._headers, CHAIN_HEADER: ",".join((*CHAIN.get(), self._our_id))}
        body = json.dumps({"name": name, "arguments": arguments})
        try:
            response = self._http.send(
                "POST", f"{self._base}/invoke", MAX_RESPONSE_BYTES, headers=headers, content=body
            )
        except HttpRequestError as error:
            raise error.failure() from None
        if response.status == 401:
            raise authentication_stop(self._server, call)
        if not _is_reply(reply := response.json()):
            raise Failed(
                "upstream_error",
                f"{self._server} answered {response.status} without a valid reply.",
            )
        return dict(self._secrets.without(reply))

    def _follow(self, call: Call, reply: Json) -> Json:
        """Wait for a remote job inside our call, so that the agent never sees the job's name."""
        job = {"job": reply["result"]["job"]}
        while reply["status"] == Status.RUNNING:
            progress = reply["result"]
            try:
                call.checkpoint(
                    progress.get("phase", ""), progress.get("done", 0), progress.get("total")
                )
            except CallError:
                with suppress(CallError):
                    self._invoke(call, "jobs.cancel", job)
                raise
            reply = self._invoke(call, "jobs.status", job)
        return reply

    def _full_result(self, call: Call, receipt: str) -> Json | None:
        """Fetch all of a truncated remote result, so that our `results.read` can return it."""
        text, offset = "", 0
        for _ in range(_MAX_PAGES):
            page = self._invoke(call, "results.read", {"receipt": receipt, "offset": offset})
            if page["status"] != Status.OK:
                break
            text, offset = text + page["result"]["text"], page["result"]["next_offset"]
            if offset is None:
                with suppress(ValueError):
                    return dict(json.loads(text))
                break
        return None

    def _call_error(self, reply: Json) -> CallError:
        remote, server = reply.get("error", {}), self._server
        code, message = str(remote.get("code")), f"On {server}: {remote.get('message')}"
        details = {
            k: v for k, v in remote.items() if k not in ("code", "message", "contract", "stop")
        }
        if reply["receipt"]:
            details["far_receipt"] = self._remote_receipt(reply["receipt"])
        match reply["status"]:
            case Status.STOPPED:
                # Only the remote mission has stopped, so ours continues.
                how = remote.get("stop", {}).get("how", "Grant a new mission.")
                message = (
                    f"The mission on {server} is stopped: {remote.get('message')} There: {how}"
                )
                advice = f"Do not retry. Tell the operator that {server} is stopped."
                return Failed("far_stop", message, advice, **details)
            case Status.WAITING:
                advice = (
                    f"Tell the operator of {server} to approve it. Then send it again unchanged."
                )
                return NeedsApproval(code, message, advice, **details)
            case Status.DENIED:
                advice = f"Do not repeat this call. The lease on {server} does not allow it."
                return Denied(code, message, advice, **details)
        # Remote disk errors must not count towards our own I/O error stop.
        kind = Invalid if reply["status"] == Status.INVALID else Failed
        code = "far_io_error" if code == IO_ERROR else code
        return kind(code, message, self._step(reply["next"]), **details)

    def _step(self, advice: str) -> Step | None:
        """Return the call in a remote `next`, with the server's name as a prefix.

        The HTTP interface sends `next` only as text, so it is parsed. Anything else in it is about
        the remote mission, and is dropped.
        """
        if found := re.match(r"(.*?): invoke (?={)", advice):
            with suppress(ValueError, KeyError):
                step, _ = json.JSONDecoder().raw_decode(advice, found.end())
                if not always_allowed(step["name"]):
                    return Step(found[1], f"{self._server}.{step['name']}", step["arguments"])
        return None

    def _remote_receipt(self, receipt: str) -> str:
        return f"{self._server}:{receipt}"


def _is_reply(value: object) -> bool:
    return isinstance(value, dict) and {"status", "receipt", "next"} <= value.keys()


def _as_tool(found: Capability, lease: Lease) -> UpstreamTool:
    schema = dict(found.input_schema)
    via = schema.pop(VIA, ())
    # Small models copy examples, so those must show this machine's folders.
    example = example_of(schema, lease)
    for name, part in properties_of(schema).items():
        if name in example and str(part.get("format")).endswith("-path"):
            shown = {**part, "examples": [example[name]]}
            schema["properties"] = {**schema["properties"], name: shown}
    return UpstreamTool(
        name=found.name,
        description=f"{found.summary} {found.description}".strip(),
        input_schema=schema,
        output_schema=found.output_schema,
        read_only_hint=effective_effect(lease, found) is Effect.READ,
        via=tuple(map(str, via)) if isinstance(via, list | tuple) else (),
    )
