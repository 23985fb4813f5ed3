"""Fractal Librarian's Filter: adds the three tools and the mission's status to every turn.

This file runs inside Open WebUI, so it must not import fractal_librarian.
"""

import asyncio
import json
import re
import uuid
from collections.abc import Awaitable, Callable
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from pydantic import BaseModel, Field

Json = dict[str, Any]
Emit = Callable[[Json], Awaitable[None]]

ID = "librarian"
TOOL_ID = f"server:{ID}"
PROBE = "librarian_probe"
MAX_TEXT_LENGTH = 60_000  # characters; stays under the broker's body limit after escaping
_DATA_URL = re.compile(r'(?<="url": ")data:[^";]*;base64,[^"]*')


class ProbeFinished(Exception):
    """Ends the installer's test chat before the model is called, and carries the broker's reply."""


class Filter:
    class Valves(BaseModel):
        broker_url: str = Field(
            default="http://127.0.0.1:8420", description="As seen from Open WebUI."
        )
        token: str = Field(default="", json_schema_extra={"input": {"type": "password"}})
        prompt: str = Field(default="", description="Goes before the mission's status.")
        users: list[str] = Field(default=[], description="User ids. Empty: every admin.")
        models: list[str] = Field(default=[], description="Model ids. Empty: every model.")

    def __init__(self) -> None:
        self.valves = self.Valves()

    async def inlet(
        self, body: Json, __user__: Json, __metadata__: Json, __event_emitter__: Emit | None = None
    ) -> Json:
        """Before a turn: attach the tools, report the user's message, and add the status."""
        others = [tool for tool in body.get("tool_ids") or () if tool != TOOL_ID]
        if not self._covers(body, __user__):
            return {**body, "tool_ids": others} if body.get("tool_ids") else body
        body["tool_ids"] = [TOOL_ID, *others]  # first, because a later duplicate name is renamed
        if PROBE in body:
            return body
        turn = __metadata__.get("user_message_id") or uuid.uuid4()
        try:
            status = (await self._report("user", str(turn), body))["briefing"]
        except ConnectionError as error:
            await _warn(__event_emitter__, str(error))
            status = f"{error} Tell the user so. Do not guess at any result."
        _add_system_text(body["messages"], f"{self.valves.prompt}\n\n{status}".strip())
        return body

    async def request(self, body: Json, __user__: Json, __metadata__: Json) -> Json:
        """Before each request to the model: restore hidden tools, and remove attachments."""
        tools = __metadata__.get("tools") or {}
        ours = {name: tool for name, tool in tools.items() if tool.get("tool_id") == TOOL_ID}
        if PROBE in body and self._covers(body, __user__):
            if "inspect" not in ours:
                raise ProbeFinished("Open WebUI did not load the librarian's tools.")
            reply, *_ = await ours["inspect"]["callable"](name="mission.status")
            raise ProbeFinished(json.dumps({PROBE: reply}))
        if ours:
            body["messages"] = [_without_attachments(message) for message in body["messages"]]
        shown = {tool.get("function", {}).get("name") for tool in body.get("tools") or ()}
        for name in __metadata__.get("deferred_tools") or ():
            if name in ours:
                _remove_from_deferred(body["messages"], name)
                if name not in shown:
                    spec = {"type": "function", "function": ours[name]["spec"]}
                    body.setdefault("tools", []).append(spec)
        return body

    async def outlet(
        self, body: Json, __user__: Json, __event_emitter__: Emit | None = None
    ) -> Json:
        """After a turn: report the model's reply."""
        if self._covers(body, __user__):
            # A continued reply keeps its id, so its length is added to tell them apart.
            turn = f"{body.get('id') or uuid.uuid4()} {len(_last_text(body, 'assistant'))}"
            try:
                await self._report("assistant", turn, body)
            except ConnectionError as error:
                await _warn(__event_emitter__, f"{error} This reply is not in the journal.")
        return body

    def _covers(self, body: Json, user: Json) -> bool:
        users, models = self.valves.users, self.valves.models
        allowed = user.get("id") in users if users else user.get("role") == "admin"
        return allowed and (not models or body.get("model") in models)

    async def _report(self, speaker: str, turn: str, body: Json) -> Json:
        text = _last_text(body, speaker).encode(errors="replace").decode()
        if len(text) > MAX_TEXT_LENGTH:
            text = f"{text[:MAX_TEXT_LENGTH]} [{len(text) - MAX_TEXT_LENGTH} more characters]"
        payload = {"source": "open-webui", "id": turn, "speaker": speaker, "text": text}
        return await asyncio.to_thread(self._post, payload)

    def _post(self, payload: Json) -> Json:
        url = self.valves.broker_url.rstrip("/")
        headers = {"Authorization": f"Bearer {self.valves.token}"}
        try:
            request = Request(f"{url}/turns", json.dumps(payload).encode(), headers)
            with build_opener(ProxyHandler({})).open(request, timeout=10) as response:
                return dict(json.load(response))
        except HTTPError as error:
            error.close()
            raise ConnectionError(
                f"The librarian at {url} refused this chat (HTTP {error.code}). "
                "The operator should run `librarian connect open-webui` again."
            ) from error
        except (OSError, ValueError, HTTPException) as error:
            raise ConnectionError(
                f"The librarian at {url} is not answering. "
                "The operator should start `librarian serve`."
            ) from error


def _last_text(body: Json, role: str) -> str:
    spoken = [message for message in body["messages"] if message.get("role") == role]
    content = (spoken[-1].get("content") if spoken else None) or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part.get("type") == "text")


def _add_system_text(messages: list[Json], text: str) -> None:
    """Add to the existing system message, if any, since many chat templates allow only one."""
    if not messages or messages[0].get("role") != "system":
        messages.insert(0, {"role": "system", "content": text})
    elif isinstance(content := messages[0].get("content"), list):
        messages[0] = {**messages[0], "content": [*content, {"type": "text", "text": text}]}
    else:
        messages[0] = {**messages[0], "content": f"{content or ''}\n\n{text}"}


def _without_attachments(message: Json) -> Json:
    """Open WebUI takes images out of a reply, but would pass other files to the model as text."""
    text = message.get("content")
    if message.get("role") == "tool" and isinstance(text, str) and '"attachments": [' in text:
        return {**message, "content": _DATA_URL.sub("[cannot be shown]", text)}
    return message


def _remove_from_deferred(messages: list[Json], name: str) -> None:
    """Remove a tool from Tool Search's list of tools that the model must not call directly."""
    entry = re.compile(f"<tool>\n<name>{re.escape(name)}</name>\n.*?</tool>\n", re.DOTALL)
    for message in messages:
        if message.get("role") == "system" and isinstance(message.get("content"), str):
            message["content"] = entry.sub("", message["content"])


async def _warn(emit: Emit | None, text: str) -> None:
    if emit:
        await emit({"type": "status", "data": {"description": text, "done": True}})
