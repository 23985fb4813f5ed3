"""Offers a server's resources as two tools, so that the lease governs them like any other."""

import os
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from mcp_types import ReadResourceResult, TextResourceContents
from pydantic import AnyUrl

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Attachment, Denied, Done, Step
from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.decision import Rule
from fractal_librarian.lease.terms import Access
from fractal_librarian.upstreams.client import UpstreamTool
from fractal_librarian.upstreams.configuration import ServerEntry

LIST = UpstreamTool(
    name="resources.list",
    description="List the resources (documents and data) that this server offers, with their URIs.",
    input_schema={"type": "object", "properties": {}},
    read_only_hint=True,
    method="resources/list",
)
READ = UpstreamTool(
    name="resources.read",
    description="Read a resource, or a link that a tool returned, by its URI.",
    input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    read_only_hint=True,
    method="resources/read",
)

_LISTED_FIELDS = ("uri", "uriTemplate", "name", "description", "mimeType", "size")
_MAX_LISTED = 2000


def read_step(server: ServerEntry, uri: str) -> Step:
    return Step("To read it", f"{server.name}.{READ.name}", {"uri": uri})


def require_readable(server: ServerEntry, uri: str, call: Call) -> None:
    if not _is_readable(server, uri, call):
        message = f"{uri[:200]} names a file that the lease does not let you read."
        raise Denied("denied", message, rule=Rule.ROOTS)


def parse_listing(
    server: ServerEntry, listed: list[Json], call: Call, secrets: Secrets
) -> Done[Json]:
    """Sort resources from templates, and leave out files that the mission may not read."""
    shown = [{key: item[key] for key in _LISTED_FIELDS if key in item} for item in listed]
    found = [item for item in shown if "uri" in item and _is_readable(server, item["uri"], call)]
    templates = [item for item in shown if "uriTemplate" in item]
    result = {"total": len(found), "templates": templates, "resources": found[:_MAX_LISTED]}
    return Done(secrets.without(result))


def parse_contents(response: ReadResourceResult, secrets: Secrets) -> Done[Json]:
    texts, attachments = [], []
    for part in response.contents:
        if isinstance(part, TextResourceContents):
            texts.append(part.text)
        else:
            attachments.append(Attachment(part.mime_type or "application/octet-stream", part.blob))
    return Done({"text": secrets.remove_from("\n".join(texts))}, attachments=tuple(attachments))


def _is_readable(server: ServerEntry, uri: str, call: Call) -> bool:
    """Return False if the URI could name a file on this machine that the lease does not cover.

    Servers also use `file:` for things that are not files, so a path that does not exist is
    allowed. They differ in how they turn a URI into a path, so each usual way is checked.
    """
    try:
        parts = urlsplit(uri.strip())
    except ValueError:
        return False
    if parts.scheme not in ("file", "") or not server.is_local:
        return True
    rest = re.sub(r"(?i)^file:(//)?", "", uri.strip())
    written = {rest, parts.path}
    with suppress(ValueError):
        written.add(AnyUrl(uri).path or "")  # as browsers and Node.js parse it
    readings = {*written, *map(unquote, written)} - {""}
    if any(".." in re.split(r"[/\\]", reading) for reading in readings):
        return False
    paths = (os.path.join(server.cwd, os.path.expanduser(reading)) for reading in readings)
    existing = filter(os.path.lexists, map(os.path.normpath, paths))
    return all(call.permits(path, Access.READ) for path in existing)
