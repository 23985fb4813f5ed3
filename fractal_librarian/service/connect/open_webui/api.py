"""A client for Open WebUI's HTTP API, using an admin's key."""

from dataclasses import dataclass, field
from typing import Any

import httpx2

from fractal_librarian.base.errors import InputError
from fractal_librarian.journal import Json

_BAD_KEY = " Give an admin's API key with --key."
_HINTS = {401: _BAD_KEY, 403: _BAD_KEY, 404: " Check --url."}


class OpenWebUiError(InputError):
    def __init__(self, path: str, code: int, detail: str) -> None:
        message, hint = detail[:300].rstrip("."), _HINTS.get(code, "")
        super().__init__(f"Open WebUI refused {path} (HTTP {code}): {message}.{hint}")
        self.detail = detail


@dataclass(frozen=True)
class AdminApi:
    url: str
    key: str = field(repr=False)

    def get(self, path: str) -> Any:
        return self.send("GET", path)

    def post(self, path: str, body: Json | None = None) -> Any:
        return self.send("POST", path, body)

    def send(self, method: str, path: str, body: Json | None = None) -> Any:
        headers = {"Authorization": f"Bearer {self.key}"}
        try:
            reply = httpx2.request(method, self.url + path, json=body, headers=headers, timeout=60)
            answer = reply.json()
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise InputError(f"Cannot reach {self.url}: {error}. Check --url.") from error
        except ValueError as error:
            raise InputError(
                f"{self.url} did not answer {path} as Open WebUI does (HTTP {reply.status_code}). "
                "Check --url, and that Open WebUI is up to date."
            ) from error
        if not reply.is_success:
            detail = answer.get("detail", answer) if isinstance(answer, dict) else answer
            raise OpenWebUiError(path, reply.status_code, str(detail))
        return answer
