"""Turns what an MCP server says into our own values."""

import json
from contextlib import suppress

from mcp_types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from fractal_librarian.broker.replies import Attachment, Done, Failed
from fractal_librarian.capabilities.upstreams.links import Tool
from fractal_librarian.journal import Json, to_json
from fractal_librarian.journal.secrecy import Secrets

_LONGEST_ERROR = 2000


def tools_of(listed: list[object]) -> list[Tool]:
    """A tool with a malformed schema is kept, so that the operator is told why it is unusable."""
    tools = []
    for raw in listed:
        with suppress(ValueError, RecursionError):
            if isinstance(raw, dict):
                tools.append(_tool(json.loads(to_json(raw))))
    return tools


def _tool(raw: Json) -> Tool:
    schema, output, hints = (raw.get(k) for k in ("inputSchema", "outputSchema", "annotations"))
    hint = hints.get("readOnlyHint") if isinstance(hints, dict) else None
    return Tool(
        name=raw.get("name", ""),
        description=str(raw.get("description") or raw.get("title") or ""),
        input_schema=schema if isinstance(schema, dict) else {"type": schema or "object"},
        output_schema=output if isinstance(output, dict) else None,
        read_only_hint=hint if isinstance(hint, bool) else None,
    )


def ending_of(answer: CallToolResult, secrets: Secrets) -> Done[Json] | Failed:
    texts, attachments = [], []
    for block in answer.content:
        match block:
            case (
                TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text))
            ):
                texts.append(text)
            case ImageContent() | AudioContent():
                attachments.append(Attachment(block.mime_type, block.data))
            case EmbeddedResource(resource=BlobResourceContents(mime_type=kind, blob=blob)):
                attachments.append(Attachment(kind or "application/octet-stream", blob))
            case ResourceLink():
                texts.append(f"{block.name}: {block.uri}")
    text, structured = "\n".join(texts), answer.structured_content
    if answer.is_error:
        said = text or (secrets.json_without(structured) if structured else "It gave no reason.")
        return upstream_error(said, secrets)
    result = json.loads(secrets.json_without(_result(text, structured)))
    return Done(result, attachments=tuple(attachments))


def upstream_error(said: str, secrets: Secrets) -> Failed:
    advice = "Read error.message, and change the call. If you cannot, invoke mentor.ask."
    return Failed("upstream_error", secrets.remove_from(said)[:_LONGEST_ERROR], advice)


def _result(text: str, structured: object) -> Json:
    """Servers often say the same thing both ways, and the agent should read it once."""
    if structured is None:
        return {"text": text}
    result = structured if isinstance(structured, dict) else {"value": structured}
    repeated = not text or text in result.values()
    with suppress(ValueError, RecursionError):
        repeated = repeated or json.loads(text) in (structured, *result.values())
    if repeated:
        return result
    return {"text": text, "data": result} if "text" in result else {**result, "text": text}
