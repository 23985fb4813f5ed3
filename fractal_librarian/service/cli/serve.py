"""`librarian serve`, `librarian mcp` and `librarian console`.

FastAPI and the MCP SDK are slow to import, so each command imports only what it uses. A server
then takes those modules out of garbage collection, as `__main__` does with the rest.
"""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from fractal_librarian.service.cli.output import AsJson, CommandError, print_json, say
from fractal_librarian.service.dispatch import Dispatcher
from fractal_librarian.service.http import server
from fractal_librarian.service.serving import running
from fractal_librarian.service.settings import home, read_settings, url_at

log = logging.getLogger(__name__)


def serve(
    *,
    host: str | None = None,
    port: int | None = None,
    allow_host: Sequence[str] = (),
    mcp_config: Path | None = None,
) -> None:
    """Start the broker.

    Args:
        host: The address to listen on. Default: 127.0.0.1.
        port: The port to listen on. Default: 8420.
        allow_host: Another host name that clients use for this server. Repeatable.
        mcp_config: A file of mcpServers, whose tools become capabilities.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # clean up if stopped during startup
    from fractal_librarian.service.http.app import make_app

    gc.freeze()
    settings = read_settings()
    host = host or settings.server.host
    listener = server.listen(host, settings.server.port if port is None else port)
    url = server.url_of(listener)
    with running(settings, mcp_config) as broker, server.announced(home(), url):
        if settings.log.format == "text":
            _print_welcome(url, broker.journal.path)
        log.info("Serving at %s", url)
        server.run(make_app(broker, [host, *allow_host, *settings.server.allow_hosts]), listener)
    log.info("Stopped. Unfinished jobs resume at the next start")


def mcp(*, mcp_config: Path | None = None) -> None:
    """Serve one mission over MCP on standard input and output. Its token is in LIBRARIAN_TOKEN.

    Args:
        mcp_config: A file of mcpServers, whose tools become capabilities.
    """
    from fractal_librarian.service.mcp_server import serve_stdio

    gc.freeze()
    token = os.environ.get("LIBRARIAN_TOKEN", "").strip()
    with running(read_settings(), mcp_config) as broker:
        dispatcher = Dispatcher(broker)
        if not dispatcher.knows(token):
            raise CommandError(
                f"LIBRARIAN_TOKEN is not the token of a mission in {broker.journal.path.parent}. "
                "`librarian lease grant FILE` prints one."
            )
        broker.runner.watch()
        asyncio.run(serve_stdio(dispatcher, token))


def console(*, url: str | None = None, as_json: AsJson = False) -> None:
    """Print a link that logs one browser in to the console, as the operator.

    Args:
        url: Where your browser reaches `librarian serve`. Default: the address it listens on.
    """
    from fractal_librarian.service.console.sessions import LINK_SECONDS, login_link

    configured = read_settings().server
    url = url or server.running_url(home()) or url_at(configured.host, configured.port)
    link = login_link(home(), url)
    if as_json:
        print_json({"link": link})
    else:
        say(f"While `librarian serve` runs, this works once, within {LINK_SECONDS // 60} minutes:")
        say(f"  {link}")


def _print_welcome(url: str, journal: Path) -> None:
    from fractal_librarian.service.console.sessions import LINK_SECONDS, login_link

    say(f"Fractal Librarian is serving at {url}, with its journal in {journal}")
    if _output_is_logged():
        say("For a link that logs you in to the console:  librarian console")
    else:
        say(f"Console: {login_link(journal.parent, url)}")
        say(f"  It works once, within {LINK_SECONDS // 60} minutes. For another: librarian console")
    say("Next:")
    say("  1. Grant a mission, which prints its token:  librarian lease grant FILE")
    say(f"  2. Give your agent that token, and {url}/openapi.json or {url}/mcp")
    say("  3. Watch what it does:  librarian journal tail --follow")


def _output_is_logged() -> bool:
    """Return whether standard output goes to the systemd journal.

    A child process can inherit JOURNAL_STREAM without the stream, so the two are compared.
    """
    output = os.fstat(1)
    return os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}"
