"""Calls a model over HTTP through pydantic-ai.

Errors are translated by what the caller should do next: ContextFull (shorten the conversation),
ModelFault (give up this turn) or ModelUnavailable (fix the setup). Output that loops or never
ends is a ModelFault too, so that a broken model is not scored as a wrong one. A call that the
server cannot parse is the model's own mistake, so it is a turn and not an error.
"""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from functools import cached_property

from pydantic_ai import exceptions as errors
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lab.model import (
    Completion,
    ContextFull,
    Message,
    ModelFault,
    ModelToolCall,
    ModelUnavailable,
)
from fractal_librarian.lab.providers import backends
from fractal_librarian.lab.providers.sizes import ask_context_size, ask_parameter_count
from fractal_librarian.lab.providers.spec import ModelSpec

_MAX_PHRASE_LENGTH = 400
_MIN_REPEATS = 8
_MIN_REPEATED_LENGTH = 400

_TOO_LONG = re.compile(r"context[ _](size|window|length)|input token count.*exceeds", re.IGNORECASE)
"""Error texts that pydantic-ai may not recognise, such as llama.cpp's and vLLM's."""
_BAD_CALL = re.compile(r"error parsing tool call|Failed to parse (tool call|input at pos)")
_NO_TOOLS = re.compile(r"does not support tools|requires --jinja")
"""Both patterns have Ollama's words, then llama.cpp's."""
_NO_SCHEMAS = re.compile(r"response_format|schema|grammar", re.IGNORECASE)
_MAX_ERROR_LENGTH = 600


def _to_history(messages: Sequence[Message]) -> list[ai.ModelMessage]:
    history: list[ai.ModelMessage] = []
    for message in messages:
        if message.role == "assistant":
            history.append(_response(message))
        elif history and isinstance(last := history[-1], ai.ModelRequest):
            last.parts = [*last.parts, _part(message)]
        else:
            history.append(ai.ModelRequest([_part(message)]))
    return history


def _to_definition(tool: Json) -> ToolDefinition:
    function = tool["function"]
    # Strict mode would forbid `invoke`'s free-form `arguments`, and hide the pupil's mistakes.
    return ToolDefinition(
        name=function["name"],
        description=function.get("description"),
        parameters_json_schema=_allow_any_properties(function["parameters"]),
        strict=False,
    )


class HttpModel:
    def __init__(self, spec: ModelSpec, key: str | None) -> None:
        self._spec = spec
        self._key = key
        self.obeys_schemas = bool(spec.own_server)
        self._secrets = Secrets()
        self._secrets.add(key or "")
        backends.backend(spec, key)  # fail early if the library is missing

    @property
    def name(self) -> str:
        return self._spec.model

    def complete(
        self, messages: Sequence[Message], tools: Sequence[Json] = (), schema: Json | None = None
    ) -> Completion:
        start = time.monotonic()
        try:
            response = asyncio.run(self._request(messages, tools, schema))
        except Exception as error:
            # The libraries raise arbitrary exceptions for a malformed response. The cause is not
            # chained, because a server may quote the key in its error.
            detail = self._secrets.remove_from(str(error))[:_MAX_ERROR_LENGTH]
            answered = isinstance(error, errors.ModelHTTPError)
            refused = getattr(error, "status_code", None) in (400, 422) or _NO_SCHEMAS.search(
                detail
            )
            if schema and answered and refused and not _TOO_LONG.search(detail):
                self.obeys_schemas = False
                return self.complete(messages, tools)
            if not (answered and _BAD_CALL.search(detail)):
                raise self._translate_error(error, detail) from None
            seconds = time.monotonic() - start
            return Completion(Message("assistant"), seconds=seconds, call_error=detail)
        seconds = time.monotonic() - start
        message, usage = _from_response(response), response.usage
        cut_off = response.finish_reason == "length"
        tokens = usage.input_tokens, usage.output_tokens
        if fault := _repetition(message) or (self._cut_off(*tokens) if cut_off else None):
            fault.tokens = tokens
            raise fault
        if response.finish_reason in ("error", "content_filter") and not message.calls:
            raise ModelFault("provider", f"{self.name} stopped early: {response.finish_reason}.")
        if not (response.parts or response.finish_reason):
            raise ModelFault("provider", f"{self.name} sent an invalid response.")
        return Completion(
            message, usage.input_tokens, usage.output_tokens, seconds, self._context_tokens
        )

    @cached_property
    def parameter_count(self) -> int | None:
        return ask_parameter_count(self._spec, self._key)

    @cached_property
    def _context_tokens(self) -> int | None:
        """Read this only after an answer, when the server has loaded the model."""
        return ask_context_size(self._spec, self._key)

    def _cut_off(self, read: int, written: int) -> ModelFault:
        """Tell a full context from an endless answer. llama.cpp ends both with `length`."""
        limit = backends.output_limit(self._spec)
        if self._spec.own_server and (size := self._context_tokens):
            full = read + written >= size - 1 and written != limit
        else:
            full = bool(self._spec.own_server and limit and 0 < written < limit)
        if full:
            fix = "Give the server a larger context."
            return ContextFull(f"The context filled up after {written:,} tokens of answer. {fix}")
        what = "The output reached the token limit without ending. If that is too low, raise it."
        return ModelFault("runaway", what)

    async def _request(
        self, messages: Sequence[Message], tools: Sequence[Json], schema: Json | None
    ) -> ModelResponse:
        offered = ModelRequestParameters(function_tools=[*map(_to_definition, tools)])
        # Writing to a cache costs extra, so only a request with tools, which has more turns, does.
        # A client is bound to its event loop, so each turn creates its own.
        async with backends.backend(self._spec, self._key) as model:
            return await model_request(
                model,
                _to_history(messages),
                model_settings=backends.settings(self._spec, cache=bool(tools), schema=schema),
                model_request_parameters=offered,
            )

    def _translate_error(self, error: Exception, detail: str) -> Exception:
        match error:
            case errors.ModelContextWindowExceededError():
                return ContextFull(detail)
            case errors.ModelHTTPError(status_code=400 | 413 | 500) if _TOO_LONG.search(detail):
                return ContextFull(detail)
            case errors.ModelHTTPError() if _NO_TOOLS.search(detail):
                fix = "Choose a model that can, and start llama.cpp with --jinja."
                return ModelUnavailable(f"{self.name} cannot call tools. {fix} ({detail})")
            case errors.ModelRequestTimeout() | errors.ModelTimeoutError():
                limit = f"{self._spec.timeout:g} seconds"
                return ModelFault("timeout", f"{self.name} did not answer within {limit}.")
            case errors.OutputTokenLimitExceeded():
                return ModelFault("runaway", detail)
            case errors.ModelAuthenticationError() | errors.ModelHTTPError(status_code=401 | 403):
                fix = "Check the key. With a base URL, also name the variable that holds it."
                return ModelUnavailable(f"{self.name} refuses access. {fix} ({detail})")
            case errors.ModelNotFoundError() | errors.ModelHTTPError(status_code=404):
                fix = "Check its name, and the base URL, which often ends in /v1."
                return ModelUnavailable(f"{self.name} was not found. {fix} ({detail})")
            case errors.ModelConnectionError():
                where = self._spec.base_url or f"{self._spec.provider}'s default address"
                return ModelUnavailable(
                    f"No model answers at {where}. Start it, or check the base URL."
                )
        return ModelFault("provider", f"{self.name} failed: {detail}")


def _repetition(message: Message) -> ModelFault | None:
    """Return a fault if the output ends in a loop."""
    calls = "".join(call.name + call.arguments for call in message.calls)
    if phrase := _repeated_phrase(message.text.rstrip()) or _repeated_phrase(calls):
        return ModelFault("repetition", f"The output repeats {phrase[:80]!r} over and over.")
    return None


def _repeated_phrase(text: str) -> str | None:
    for period in range(1, _MAX_PHRASE_LENGTH + 1):
        span = max(period * _MIN_REPEATS, _MIN_REPEATED_LENGTH)
        if span <= len(text) and text[-span:-period] == text[period - span :]:
            return text[-period:]
    return None


def _from_response(response: ai.ModelResponse) -> Message:
    calls = tuple(
        ModelToolCall(part.tool_call_id, part.tool_name, _raw_arguments(part.args))
        for part in response.tool_calls
    )
    return Message("assistant", response.text or "", calls, native=response)


def _allow_any_properties(schema: Json) -> Json:
    """Mark each nested object that lists no properties as open.

    The grammars of llama.cpp and Ollama allow only `{}` for an empty list of properties.
    """

    def opened(part: object) -> object:
        if not isinstance(part, dict) or part.get("type") != "object":
            return part
        if part.get("properties"):
            return _allow_any_properties(part)
        return {"additionalProperties": True} | {k: v for k, v in part.items() if k != "properties"}

    return schema | {"properties": {k: opened(v) for k, v in schema.get("properties", {}).items()}}


def _raw_arguments(arguments: object) -> str:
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
