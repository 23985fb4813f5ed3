"""An HTTP client for upstream servers: no redirects, no cookies, and limits on size and time."""

import json
import threading
import time
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import CallError, Failed
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.upstreams.client import UpstreamError

if TYPE_CHECKING:
    import httpx2

MAX_RESPONSE_BYTES = 8 * 2**20
MAX_LISTING_BYTES = 64 * 2**20


class HttpRequestError(UpstreamError):
    """A request timed out, could not connect, or got a response that is too large."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def failure(self) -> Failed:
        advice = "The call may have run. Check before you repeat it, or invoke mentor.ask."
        return Failed(self.code, str(self), advice)


@dataclass(frozen=True)
class HttpResponse:
    status: int
    media_type: str
    encoding: str
    content: bytes
    headers: dict[str, str]
    """By name, in lower case."""

    @property
    def text(self) -> str:
        return self.content.decode(self.encoding, "replace")

    def json(self) -> Any:
        """Return the parsed body, or None if it is not JSON.

        NaN and Infinity become strings, because a reply cannot contain them.
        """
        try:
            return json.loads(self.content, parse_constant=str)
        except (ValueError, RecursionError):
            return None


class UpstreamHttpClient:
    def __init__(self, server: str, timeout: float) -> None:
        self._server = server
        self._timeout = timeout
        self._client: httpx2.Client | None = None
        self._lock = threading.Lock()

    def send(
        self, method: str, url: str, limit: int = MAX_RESPONSE_BYTES, **parts: Any
    ) -> HttpResponse:
        """Send one request, or raise HttpRequestError.

        The error never quotes the URL or a header, which may contain a secret.
        """
        import httpx2

        timed_out = HttpRequestError(
            "timeout", f"{self._server} did not answer in {self._timeout:g} seconds."
        )
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._connected().stream(method, url, **parts) as response:
                for chunk in response.iter_bytes():
                    content += chunk
                    if len(content) > limit:
                        message = f"The response from {self._server} is over {limit:,} bytes."
                        raise HttpRequestError("too_large", message)
                    if time.monotonic() > deadline:
                        raise timed_out
        except httpx2.TimeoutException:
            raise timed_out from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise HttpRequestError(
                "unreachable",
                f"{self._server} cannot be reached ({type(error).__name__}). "
                "Check that it is running, and that its URL and headers are right.",
            ) from None
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        encoding = response.encoding or "utf-8"
        return HttpResponse(
            response.status_code, media_type, encoding, bytes(content), dict(response.headers)
        )

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()
            self._client = None

    def _connected(self) -> "httpx2.Client":
        import httpx2

        with self._lock:
            self._client = self._client or httpx2.Client(
                timeout=self._timeout,
                follow_redirects=False,
                # Missions share this client, so cookies would leak sessions between them.
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
                mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},
            )
            return self._client


def authentication_stop(server: str, call: Call) -> CallError:
    what = f"The upstream server {server} rejected our credentials."
    return call.halt(StopKind.AUTHENTICATION, what, what)


def same_origin(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]
