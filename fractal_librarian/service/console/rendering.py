"""Renders templates, and defines their filters.

All output is escaped, and the response headers allow only our own scripts and styles.
"""

import json
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from fractal_librarian.base.quantities import format_duration, format_size
from fractal_librarian.base.text import counted

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # With "no-referrer", a browser would send our own forms with the origin "null".
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_TEMPLATES = Environment(
    loader=PackageLoader("fractal_librarian.service.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def when(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    if seconds < 0:
        return f"in {format_duration(-seconds)}"
    return f"{format_duration(seconds)} ago" if seconds >= 10 else "just now"


def visible(text: object) -> str:
    """Escape invisible characters, since a right-to-left mark could disguise a path."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in str(text))


def exact(value: object) -> str:
    return visible(json.dumps(value, ensure_ascii=False, indent=2))


def mission_url(mission: str) -> str:
    return f"/missions/{quote(mission, safe='')}"


def query(**values: object) -> str:
    """Return a query string without the empty values. A sequence repeats its name."""
    given = {name: value for name, value in values.items() if value}
    return urlencode(given, doseq=True, errors="backslashreplace")


FILTERS = {
    "when": when,
    "ago": ago,
    "visible": visible,
    "exact": exact,
    "counted": counted,
    "mission_url": mission_url,
    "number": "{:,}".format,
    "size": format_size,
    "duration": format_duration,
}
_TEMPLATES.filters.update(FILTERS)
_TEMPLATES.globals["query"] = query


def render(template: str, code: int = 200, /, **context: object) -> Response:
    text = _TEMPLATES.get_template(template).render({"visit": None, **context})
    # A file name may not be valid UTF-8.
    return HTMLResponse(text.encode(errors="backslashreplace"), code, HEADERS)


def redirect(url: str) -> Response:
    return RedirectResponse(url, 303, HEADERS)
