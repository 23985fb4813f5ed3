"""The client for a service with an OpenAPI 3 document. Each operation is a tool."""

import base64
import json
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from urllib.parse import parse_qsl, urlsplit

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Attachment, CallResult, Done, Failed
from fractal_librarian.journal import Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.lease.paths import ReadPath
from fractal_librarian.upstreams.client import UpstreamError, UpstreamTool
from fractal_librarian.upstreams.http_client import (
    MAX_LISTING_BYTES,
    HttpRequestError,
    HttpResponse,
    UpstreamHttpClient,
    authentication_stop,
    same_origin,
)
from fractal_librarian.upstreams.openapi.operations import (
    ApiOperation,
    ApiService,
    parse_operations,
    server_urls,
)
from fractal_librarian.upstreams.openapi.requests import encode
from fractal_librarian.upstreams.openapi.schemas import is_json

_HTTP_SCHEMES = ("http://", "https://")
_MAX_ERROR_LENGTH = 1000
_MAX_HEADER_LENGTH = 2000
_USEFUL_HEADERS = re.compile(
    r"link|(.*-)?location|retry-after|content-range|etag|allow"
    r"|(.*-)?(pages?|pagination|paging|cursor|next|total|continuation|has-more)(-.*)?"
)
_CREDENTIAL_HEADERS = re.compile(r".*(cookie|auth|session|secret|api-?key|access-token).*")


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
        """`document` is a URL or a path.

        `base_url` defaults to the document's first server. Its query is sent with every call.
        """
        self._server = server
        self._document = str(document)
        self._base_url, _, query = (base_url or "").partition("?")
        # A key may contain +, which in a URL that someone typed is not a space.
        self._query = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._headers.pop("content-type", None)  # It would mislabel every body of another type.
        self._http = UpstreamHttpClient(server, timeout)
        self._secrets = secrets
        self._operations: dict[str, ApiOperation] | None = None

    def tools(self) -> list[UpstreamTool]:
        return [operation.tool for operation in self._load().values()]

    def call(self, tool: UpstreamTool, arguments: Json, call: Call) -> CallResult:
        try:
            operations = self._operations or self._load()
        except _DocumentUnauthorized:
            return authentication_stop(self._server, call)
        except UpstreamError as error:
            return Failed("unreachable", str(error))
        operation = operations.get(tool.name)
        if operation is None or operation.tool.input_schema != tool.input_schema:
            message = f"{self._server} has changed {tool.name}. The operator must accept that."
            return Failed("changed", message, "Use discover to find another way.")
        with ExitStack() as files:

            def open_file(path: str) -> BinaryIO:
                return files.enter_context(call.path(ReadPath, path).open())

            request = encode(operation, arguments, self._query, open_file)
            headers = {name.lower(): v for name, v in request.headers.items()} | self._headers
            try:
                response = self._http.send(
                    operation.method, request.url, headers=headers, **request.payload
                )
            except HttpRequestError as error:
                return error.failure()
        return self._result(operation, response, call)

    def close(self) -> None:
        self._http.close()

    def _result(self, operation: ApiOperation, response: HttpResponse, call: Call) -> CallResult:
        if response.status == 401:
            return authentication_stop(self._server, call)
        useful = {
            name: self._secrets.remove_from(value)[:_MAX_HEADER_LENGTH]
            for name, value in response.headers.items()
            if name in operation.response_headers or _USEFUL_HEADERS.fullmatch(name)
            if not _CREDENTIAL_HEADERS.fullmatch(name)
        }
        headers: Json = {"http_headers": useful} if useful else {}
        if 300 <= response.status < 400 and response.status != 304:
            message = f"{self._server} answered with a redirect, which is not followed."
            return Failed("redirect", message, http_status=response.status, **headers)
        if response.status >= 400:
            text = self._secrets.without(response.text)[:_MAX_ERROR_LENGTH]
            message = f"{self._server} answered {response.status}: {text}"
            return Failed("upstream_error", message, http_status=response.status, **headers)
        done = self._content(response)
        result = {"value": done.result} if headers.keys() & done.result.keys() else done.result
        return replace(done, result=headers | result)

    def _content(self, response: HttpResponse) -> Done[Json]:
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

    def _load(self) -> dict[str, ApiOperation]:
        document = _parse_document(self._read())
        if not str(document.get("openapi")).startswith("3.") or not isinstance(
            document.get("paths"), dict
        ):
            raise UpstreamError(
                f"The document of {self._server} is not OpenAPI 3 with paths, in JSON or YAML. "
                "Point to its openapi.json, or convert a Swagger 2 document first."
            )
        base_url = (self._base_url or self._default_base_url(document)).rstrip("/")
        fetched = self._document.startswith(_HTTP_SCHEMES)
        location = self._document if fetched else f"{base_url}/"
        service = ApiService(document, base_url, location, self._headers, self._query)
        self._operations = parse_operations(service)
        return self._operations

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
            first = (document.get("servers") or [{"url": "/"}])[:1]
            (url,) = server_urls(first, self._document if fetched else "")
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
