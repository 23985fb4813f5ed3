"""Converts what an MCP server returns: its list of tools, and the result of a call."""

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
from fractal_librarian.journal import Json, to_json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.upstreams.client import UpstreamTool

_MAX_ERROR_LENGTH = 2000


def parse_tools(listed: list[object]) -> list[UpstreamTool]:
    """Parse a listing.

    A tool with a malformed schema is kept, so that the operator can be told why it is unusable.
    """
    tools = []
    for raw in listed:
        with suppress(ValueError, RecursionError):
            if isinstance(raw, dict):
                tools.append(_parse_tool(json.loads(to_json(raw))))
    return tools


def parse_result(response: CallToolResult, secrets: Secrets) -> Done[Json] | Failed:
    texts, attachments = [], []
    for block in response.content:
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
    text, structured = "\n".join(texts), response.structured_content
    if response.is_error:
        reason = text or (secrets.json_without(structured) if structured else "It gave no reason.")
        return upstream_error(reason, secrets)
    result = json.loads(secrets.json_without(_merge_content(text, structured)))
    return Done(result, attachments=tuple(attachments))


def upstream_error(reason: str, secrets: Secrets) -> Failed:
    advice = "Read error.message, and change the call. If you cannot, invoke mentor.ask."
    return Failed("upstream_error", secrets.remove_from(reason)[:_MAX_ERROR_LENGTH], advice)


def _parse_tool(raw: Json) -> UpstreamTool:
    schema, output, hints = (raw.get(k) for k in ("inputSchema", "outputSchema", "annotations"))
    hint = hints.get("readOnlyHint") if isinstance(hints, dict) else None
    return UpstreamTool(
        name=raw.get("name", ""),
        description=str(raw.get("description") or raw.get("title") or ""),
        input_schema=schema if isinstance(schema, dict) else {"type": schema or "object"},
        output_schema=output if isinstance(output, dict) else None,
        read_only_hint=hint if isinstance(hint, bool) else None,
    )


def _merge_content(text: str, structured: object) -> Json:
    """Combine text and structured content.

    Servers often send the same data as both, so duplicate text is dropped.
    """
    if structured is None:
        return {"text": text}
    result = structured if isinstance(structured, dict) else {"value": structured}
    repeated = not text or text in result.values()
    with suppress(ValueError, RecursionError):
        repeated = repeated or json.loads(text) in (structured, *result.values())
    if repeated:
        return result
    return {"text": text, "data": result} if "text" in result else {**result, "text": text}
