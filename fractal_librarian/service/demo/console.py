"""The sample console: a real server on a temporary state folder, with a label on every page."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from fractal_librarian.service import wiring
from fractal_librarian.service.demo.mentoring_story import MentoringStory
from fractal_librarian.service.demo.samples import make_samples
from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background

LABEL = "A sample. The pupil and the mentor are scripts, and so are their ratings."

_MAIN = re.compile(rb"<main\b[^>]*>")
_NOTICE = f'<p class="notice live">{LABEL}</p>'.encode()


@contextmanager
def sample_console(scratch: Path, port: int = 0) -> Iterator[tuple[Path, str]]:
    """Play the story and serve the result. Yield the state folder and the URL."""
    home, source = scratch / "state", scratch / "photos"
    make_samples(source)
    broker = wiring.make_broker(wiring.open_journal(home))
    with in_background(BaseHTTPMiddleware(make_app(broker), _label), port) as url:
        MentoringStory(broker.journal, url, source, scratch / "archives").play()
        yield home, url


async def _label(request: Request, call_next: RequestResponseEndpoint) -> Response:
    """Add the label in middleware, so that no page can omit it."""
    response = await call_next(request)
    if not response.headers.get("content-type", "").startswith("text/html"):
        return response
    parts = cast(StreamingResponse, response).body_iterator
    page = b"".join([cast(bytes, part) async for part in parts])
    del response.headers["content-length"]
    labelled = _MAIN.sub(lambda tag: tag[0] + _NOTICE, page, count=1)
    return Response(labelled, response.status_code, response.headers)
