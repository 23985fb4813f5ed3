"""What happens around every form: it acts once, and a refusal leads back to its page.

Each rendered form has its own key, so a double click or a resend is the same request twice. The
second waits for the first, and gets its outcome without running the handler. A refused form is not
remembered, and can be sent again.

A handler refuses by raising `InputError`. The browser is then redirected to the page that held the
form, which shows the problem and is safe to reload. `static/drafts.js` puts back what was typed.
"""

import hashlib
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from starlette.requests import Request

from fractal_librarian.base.errors import InputError
from fractal_librarian.service.console.sessions import LoggedIn, Outcome, PageRequest, is_local


class Redirected(Exception):
    """Ends a request early, with the outcome to show on the next page."""

    def __init__(self, visit: PageRequest, outcome: Outcome) -> None:
        self.visit, self.outcome = visit, outcome


async def handle_once(visit: LoggedIn) -> AsyncIterator[None]:
    """The dependency that wraps every handler."""
    if visit.request.method != "POST":
        yield
        return
    sent = ascii((str(visit.request.url), visit.form.multi_items()))
    submission = visit.session.submission(hashlib.sha256(sent.encode()).digest())
    async with submission.lock:
        if submission.outcome:
            raise Redirected(visit, submission.outcome)
        try:
            yield
        except InputError as error:
            if page := page_of_form(visit.request):
                raise Redirected(visit, visit.refusal(page, str(error))) from error
            raise
        submission.outcome = getattr(visit.request.state, "outcome", None)


def page_of_form(request: Request) -> str | None:
    """Return the address of the page that a form was sent from, if the browser gave it."""
    try:
        page = urlsplit(request.headers.get("referer", ""))
    except ValueError:
        return None
    address = f"{page.path}?{page.query}".rstrip("?")
    return address if page.netloc == request.headers.get("host") and is_local(address) else None
