"""The client for a service with an OpenAPI 3 document. Each operation is a tool."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Attachment, CallResult, Done, Failed
from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.upstreams.client import UpstreamError, UpstreamTool
from fractal_librarian.upstreams.http_client import (
    MAX_LISTING_BYTES,
    HttpRequestError,
    HttpResponse,
    UpstreamHttpClient,
    authentication_stop,
    same_origin,
)
from fractal_librarian.upstreams.openapi.operations import ApiOperation, is_json, parse_operations
from fractal_librarian.upstreams.openapi.requests import encode

_HTTP_SCHEMES = ("http://", "https://")
_MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class _LoadedDocument:
    base_url: str
    operations: dict[str, ApiOperation]


class OpenApiClient:
    def __init__(
        self,
        server: str,
        document: str | Path,
        base_url: str | None,
        headers: Mapping[str, str],
        timeout: float,
        secrets: Secrets,
    ) -> None:
        """`document` is a URL or a path. `base_url` defaults to the document's first server."""
        self._server = server
        self._document = str(document)
        self._base_url = base_url
        self._headers = dict(headers)
        self._http = UpstreamHttpClient(server, timeout)
        self._secrets = secrets
        self._service: _LoadedDocument | None = None

    def tools(self) -> list[UpstreamTool]:
        return [operation.tool for operation in self._load().operations.values()]

    def call(self, tool: UpstreamTool, arguments: Json, call: Call) -> CallResult:
        try:
            service = self._service or self._load()
        except _DocumentUnauthorized:
            return authentication_stop(self._server, call)
        except UpstreamError as error:
            return Failed("unreachable", str(error))
        operation = service.operations.get(tool.name)
        if operation is None or operation.tool.input_schema != tool.input_schema:
            message = f"{self._server} has changed {tool.name}. The operator must accept that."
            return Failed("changed", message, "Use discover to find another way.")
        request = encode(operation, arguments)
        url, headers = service.base_url + request.target, request.headers | self._headers
        try:
            response = self._http.send(operation.method, url, headers=headers, **request.payload)
        except HttpRequestError as error:
            return error.failure()
        return self._result(response, call)

    def close(self) -> None:
        self._http.close()

    def _result(self, response: HttpResponse, call: Call) -> CallResult:
        if response.status == 401:
            return authentication_stop(self._server, call)
        if 300 <= response.status < 400:
            message = f"{self._server} answered with a redirect, which is not followed."
            return Failed("redirect", message, http_status=response.status)
        if response.status >= 400:
            text = self._secrets.without(response.text)[:_MAX_ERROR_LENGTH]
            message = f"{self._server} answered {response.status}: {text}"
            return Failed("upstream_error", message, http_status=response.status)
        if not response.content:
            return Done({"http_status": response.status})
        if is_json(response.media_type) and (value := response.json()) is not None:
            result = value if isinstance(value, dict) else {"value": value}
            return Done(self._secrets.without(result))
        if not re.match("image/|audio/|video/|.*/pdf", response.media_type) and (
            "\0" not in response.text
        ):
            return Done({"text": self._secrets.without(response.text)})
        kind = response.media_type or "application/octet-stream"
        attached = Attachment(kind, base64.b64encode(response.content).decode())
        return Done({"mime_type": kind, "size": len(response.content)}, attachments=(attached,))

    def _load(self) -> _LoadedDocument:
        document = _parse_document(self._read())
        if not str(document.get("openapi")).startswith("3.") or not isinstance(
            document.get("paths"), dict
        ):
            raise UpstreamError(
                f"The document of {self._server} is not OpenAPI 3 with paths, in JSON or YAML. "
                "Point to its openapi.json, or convert a Swagger 2 document first."
            )
        configured_headers = {name.lower() for name in self._headers}
        base_url = (self._base_url or self._default_base_url(document)).rstrip("/")
        self._service = _LoadedDocument(
            base_url, parse_operations(self._server, document, configured_headers)
        )
        return self._service

    def _read(self) -> bytes:
        if not self._document.startswith(_HTTP_SCHEMES):
            try:
                return Path(self._document).expanduser().read_bytes()
            except OSError as error:
                raise UpstreamError(f"Cannot read {self._document}: {error.strerror}.") from error
        trusted = same_origin(self._document, self._base_url or self._document)
        headers = self._headers if trusted else {}
        response = self._http.send("GET", self._document, MAX_LISTING_BYTES, headers=headers)
        if response.status != 200:
            raise (_DocumentUnauthorized if response.status == 401 else UpstreamError)(
                f"{self._server} answered {response.status} when asked for its document. "
                "Check the URL and the headers; a redirect is not followed."
            )
        return response.content

    def _default_base_url(self, document: Json) -> str:
        fetched = self._document.startswith(_HTTP_SCHEMES)
        try:
            first = (document.get("servers") or [{"url": "/"}])[0]
            url = re.sub(
                "{(.*?)}", lambda v: str(first["variables"][v[1]]["default"]), first["url"]
            )
            url = urljoin(self._document, url) if fetched else url
            usable = url.startswith(_HTTP_SCHEMES) and urlsplit(url).hostname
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


class _DocumentUnauthorized(UpstreamError):
    """Fetching the document needs credentials, and ours were rejected."""


def _parse_document(content: bytes) -> Json:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        document = _from_yaml(content)
    return document if isinstance(document, dict) else {}


def _from_yaml(content: bytes) -> object:
    import yaml

    class Loader(yaml.SafeLoader):
        """Follows YAML 1.2, as OpenAPI requires: `no`, `on` and dates are strings."""

    def parse_bool(_: Loader, node: yaml.ScalarNode) -> object:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    Loader.add_constructor("tag:yaml.org,2002:bool", parse_bool)
    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    try:
        return yaml.load(content, Loader)
    except (yaml.YAMLError, RecursionError):
        return None
