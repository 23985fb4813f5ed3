"""A service with an OpenAPI 3 document, as an upstream: each operation is a tool."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Attachment, Done, Ending, Failed
from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.upstreams.http_client import (
    LARGEST_LISTING,
    Answer,
    NoAnswer,
    WebClient,
    same_origin,
    unauthorised,
)
from fractal_librarian.upstreams.link import Tool, UpstreamError
from fractal_librarian.upstreams.openapi.operations import Operation, is_json, operations_of
from fractal_librarian.upstreams.openapi.requests import encode

_WEB = ("http://", "https://")
_LONGEST_ERROR = 1000


@dataclass(frozen=True)
class _Service:
    base_url: str
    operations: dict[str, Operation]


class OpenApiLink:
    def __init__(
        self,
        server: str,
        document: str | Path,
        base_url: str | None,
        headers: Mapping[str, str],
        timeout: float,
        secrets: Secrets,
    ) -> None:
        """`document` is a URL or a file. Without `base_url`, its first server is called."""
        self._server = server
        self._document = str(document)
        self._base_url = base_url
        self._headers = dict(headers)
        self._web = WebClient(server, timeout)
        self._secrets = secrets
        self._service: _Service | None = None

    def tools(self) -> list[Tool]:
        return [operation.tool for operation in self._load().operations.values()]

    def call(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        try:
            service = self._service or self._load()
        except _Refused:
            return unauthorised(self._server, call)
        except UpstreamError as error:
            return Failed("unreachable", str(error))
        operation = service.operations.get(tool.name)
        if operation is None or operation.tool.input_schema != tool.input_schema:
            message = f"{self._server} has changed {tool.name}. The operator must accept that."
            return Failed("changed", message, "Use discover to find another way.")
        request = encode(operation, arguments)
        url, headers = service.base_url + request.target, request.headers | self._headers
        try:
            answer = self._web.send(operation.method, url, headers=headers, **request.payload)
        except NoAnswer as error:
            return error.failure()
        return self._ending(answer, call)

    def close(self) -> None:
        self._web.close()

    def _ending(self, answer: Answer, call: Call) -> Ending:
        if answer.status == 401:
            return unauthorised(self._server, call)
        if 300 <= answer.status < 400:
            message = f"{self._server} answered with a redirect, and none is followed."
            return Failed("redirect", message, http_status=answer.status)
        if answer.status >= 400:
            said = self._secrets.without(answer.text)[:_LONGEST_ERROR]
            message = f"{self._server} answered {answer.status}: {said}"
            return Failed("upstream_error", message, http_status=answer.status)
        if not answer.content:
            return Done({"http_status": answer.status})
        if is_json(answer.media_type) and (value := answer.json()) is not None:
            result = value if isinstance(value, dict) else {"value": value}
            return Done(self._secrets.without(result))
        if not re.match("image/|audio/|video/|.*/pdf", answer.media_type) and (
            "\0" not in answer.text
        ):
            return Done({"text": self._secrets.without(answer.text)})
        kind = answer.media_type or "application/octet-stream"
        attached = Attachment(kind, base64.b64encode(answer.content).decode())
        return Done({"mime_type": kind, "size": len(answer.content)}, attachments=(attached,))

    def _load(self) -> _Service:
        document = _parsed(self._read())
        if not str(document.get("openapi")).startswith("3.") or not isinstance(
            document.get("paths"), dict
        ):
            raise UpstreamError(
                f"The document of {self._server} is not OpenAPI 3 with paths, in JSON or YAML. "
                "Name its openapi.json; convert a Swagger 2 document first."
            )
        ours = {name.lower() for name in self._headers}
        base_url = (self._base_url or self._own_server(document)).rstrip("/")
        self._service = _Service(base_url, operations_of(self._server, document, ours))
        return self._service

    def _read(self) -> bytes:
        if not self._document.startswith(_WEB):
            try:
                return Path(self._document).expanduser().read_bytes()
            except OSError as error:
                raise UpstreamError(f"Cannot read {self._document}: {error.strerror}.") from error
        trusted = same_origin(self._document, self._base_url or self._document)
        headers = self._headers if trusted else {}
        answer = self._web.send("GET", self._document, LARGEST_LISTING, headers=headers)
        if answer.status != 200:
            raise (_Refused if answer.status == 401 else UpstreamError)(
                f"{self._server} answered {answer.status} when asked for its document. "
                "Check the URL and the headers; a redirect is not followed."
            )
        return answer.content

    def _own_server(self, document: Json) -> str:
        fetched = self._document.startswith(_WEB)
        try:
            first = (document.get("servers") or [{"url": "/"}])[0]
            url = re.sub(
                "{(.*?)}", lambda v: str(first["variables"][v[1]]["default"]), first["url"]
            )
            url = urljoin(self._document, url) if fetched else url
            usable = url.startswith(_WEB) and urlsplit(url).hostname
        except (LookupError, TypeError, ValueError):
            usable = False
        if not usable:
            raise UpstreamError(f"The document of {self._server} names no server. Give a base URL.")
        if fetched and not same_origin(url, self._document):
            raise UpstreamError(
                f"The document of {self._server} sends calls to another host, {url[:200]}. "
                "If that is right, give it as the base URL."
            )
        return url


class _Refused(UpstreamError):
    """The document itself needs credentials, and ours do not serve."""


def _parsed(content: bytes) -> Json:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        document = _from_yaml(content)
    return document if isinstance(document, dict) else {}


def _from_yaml(content: bytes) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        """YAML 1.2, as OpenAPI means it: `no`, `on` and dates are text."""

    def truth(_: Loader, node: yaml.ScalarNode) -> object:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    Loader.add_constructor("tag:yaml.org,2002:bool", truth)
    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    try:
        return yaml.load(content, Loader)
    except (yaml.YAMLError, RecursionError):
        return None
