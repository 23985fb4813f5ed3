"""Tells a model that has broken down from one that is merely wrong.

Between the lab's messages and pydantic-ai's.

One turn of a model that is served over HTTP, with its errors sorted by what to do next.
"""

import asyncio
import json
import re
import time
from collections.abc import Sequence

from pydantic_ai import exceptions as errors
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lab.model import Completion, Message, ModelFault, ToolCall, Unavailable
from fractal_librarian.lab.providers import backends
from fractal_librarian.lab.providers.spec import Spec

_LONGEST_PHRASE = 400
_LEAST_REPEATS = 8
_LEAST_CHARACTERS = 400


class ContextFull(ModelFault):
    """The provider refused the conversation as too long. A shorter one may work."""

    def __init__(self, message: str) -> None:
        super().__init__("provider", message)


def check_output(message: Message, *, cut_off: bool) -> None:
    """Raises ModelFault if the answer ends in a loop, or only ended because it was cut off."""
    calls = "".join(call.name + call.arguments for call in message.calls)
    if phrase := _looping(message.text.rstrip()) or _looping(calls):
        raise ModelFault("repetition", f"The output repeats {phrase[:80]!r} over and over.")
    if cut_off:
        what = "The output reached the token limit without ending. If that is too low, raise it."
        raise ModelFault("runaway", what)


def _looping(text: str) -> str | None:
    for period in range(1, _LONGEST_PHRASE + 1):
        span = max(period * _LEAST_REPEATS, _LEAST_CHARACTERS)
        if span <= len(text) and text[-span:-period] == text[period - span :]:
            return text[-period:]
    return None


def to_history(messages: Sequence[Message]) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            history.append(_response(message))
        elif history and isinstance(last := history[-1], ai.ModelRequest):
            last.parts = [*last.parts, _part(message)]
        else:
            history.append(ai.ModelRequest([_part(message)]))
    return history


def to_definition(tool: Json) -> ToolDefinition:
    function = tool["function"]
    # Strict mode would close `invoke`'s open `arguments`, and hide the mistakes that we teach.
    return ToolDefinition(
        name=function["name"],
        description=function.get("description"),
        parameters_json_schema=_kept_open(function["parameters"]),
        strict=False,
    )


def from_response(response: ai.ModelResponse) -> Message:
    calls = tuple(
        ToolCall(part.tool_call_id, part.tool_name, _as_written(part.args))
        for part in response.tool_calls
    )
    return Message("assistant", response.text or "", calls, native=response)


def _kept_open(schema: Json) -> Json:
    """Say outright that an object with no listed properties takes any.

    pydantic-ai gives it an empty list of them, and llama.cpp's grammar then allows only `{}`.
    """
    if "properties" in schema:
        inner = schema["properties"].items()
        opened = {key: _kept_open(it) if isinstance(it, dict) else it for key, it in inner}
        return schema | {"properties": opened}
    return {"additionalProperties": True} | schema if schema.get("type") == "object" else schema


def _as_written(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {})


def _response(message: Message) -> ai.ModelResponse:
    if isinstance(message.native, ai.ModelResponse):
        return message.native
    calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in message.calls]
    return ai.ModelResponse([ai.TextPart(message.text), *calls] if message.text else calls)


def _part(message: Message) -> ai.ModelRequestPart:
    if call := message.answers:
        return ai.ToolReturnPart(call.name, message.text, call.id)
    if message.role == "system":
        return ai.SystemPromptPart(message.text)
    return ai.UserPromptPart(message.text)


_TOO_LONG = re.compile(r"context[ _](size|window|length)|input token count.*exceeds")
"""The wordings that pydantic-ai may not know, such as llama.cpp's and vLLM's."""
_LONGEST_ERROR = 600


class Served:
    def __init__(self, spec: Spec, key: str | None) -> None:
        self._spec = spec
        self._key = key
        self._secrets = Secrets()
        self._secrets.add(key or "")
        backends.backend(spec, key)  # so that a missing library shows before any work begins

    @property
    def name(self) -> str:
        return self._spec.model

    def complete(self, messages: Sequence[Message], tools: Sequence[Json] = ()) -> Completion:
        began = time.monotonic()
        try:
            response = asyncio.run(self._request(messages, tools))
        except Exception as error:
            # The libraries raise anything at an answer in another format.
            # Not chained: a server may quote the key in its error.
            raise self._sorted(error) from None
        message, used = from_response(response), response.usage
        check_output(message, cut_off=response.finish_reason == "length")
        if response.finish_reason in ("error", "content_filter") and not message.calls:
            raise ModelFault("provider", f"{self.name} broke off: {response.finish_reason}.")
        if not (response.parts or response.finish_reason):
            raise ModelFault("provider", f"{self.name} sent something that is not an answer.")
        return Completion(message, used.input_tokens, used.output_tokens, time.monotonic() - began)

    async def _request(self, messages: Sequence[Message], tools: Sequence[Json]) -> ModelResponse:
        offered = ModelRequestParameters(function_tools=[*map(to_definition, tools)])
        # A client is bound to its event loop, so each turn has its own.
        async with backends.backend(self._spec, self._key) as model:
            return await model_request(
                model,
                to_history(messages),
                model_settings=backends.settings(self._spec),
                model_request_parameters=offered,
            )

    def _sorted(self, error: Exception) -> Exception:
        said = self._secrets.remove_from(str(error))[:_LONGEST_ERROR]
        match error:
            case errors.ModelContextWindowExceededError():
                return ContextFull(said)
            case errors.ModelHTTPError(status_code=400 | 413) if _TOO_LONG.search(said):
                return ContextFull(said)
            case errors.ModelRequestTimeout() | errors.ModelTimeoutError():
                limit = f"{self._spec.timeout:g} seconds"
                return ModelFault("timeout", f"{self.name} gave no answer. The limit is {limit}.")
            case errors.OutputTokenLimitExceeded():
                return ModelFault("runaway", said)
            case errors.ModelAuthenticationError() | errors.ModelHTTPError(status_code=401 | 403):
                fix = "Check the key. With a base URL, name its variable too."
                return Unavailable(f"{self.name} refuses access. {fix} ({said})")
            case errors.ModelNotFoundError() | errors.ModelHTTPError(status_code=404):
                fix = "Check its name, and the base URL, which often ends in /v1."
                return Unavailable(f"{self.name} was not found. {fix} ({said})")
            case errors.ModelConnectionError():
                where = self._spec.base_url or f"{self._spec.provider}'s usual address"
                return Unavailable(f"No model answers at {where}. Start it, or check the base URL.")
        return ModelFault("provider", f"{self.name} failed: {said}")
