"""One configured server: its link, its latest listing, and what of that is on offer."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Ending, Failed
from fractal_librarian.journal import Journal, Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.upstreams.configuration import Kind, Server, secrets_of
from fractal_librarian.upstreams.link import Link, Tool, UpstreamError
from fractal_librarian.upstreams.listings import (
    Listing,
    Offer,
    Shelf,
    accept_if_first,
    accepted_of,
    fetch,
    keep,
    offer_of,
)
from fractal_librarian.upstreams.mcp_link import command_of

if TYPE_CHECKING:
    from fractal_librarian.upstreams.mcp_link import Pool

_FRESH_SECONDS = 60
_ELSEWHERE = "It did not run. Use discover to find another way, or invoke mentor.ask."


@dataclass(frozen=True)
class Means:
    """What it takes to reach servers. Without it, only their cached listings are known."""

    pool: "Pool"
    file: Path
    start_seconds: float
    call_seconds: float


class Upstream:
    def __init__(
        self,
        journal: Journal,
        server: Server,
        means: Means | None = None,
        on_offer: Callable[["Upstream"], None] = lambda _: None,
    ) -> None:
        self.server = server
        self.listing = Listing()
        self.offer = Offer()
        self.fault: str | None = None
        self._journal = journal
        self._means = means
        self._on_offer = on_offer
        self._file = Shelf(journal.path.parent).seen(server)
        self._accepted: dict[str, str] | None = None
        self._link: Link | None = None
        self._lists_itself = False
        self._listed_at: float | None = None
        self._lock = threading.RLock()
        self._linking = threading.Lock()
        # Only a server's own secrets are taken out of its replies. Another's can be there only
        # as the user's data, such as a file that it read.
        self._secrets = Secrets(own := secrets_of(server))
        journal.secrets.add(*own)

    @property
    def stamp(self) -> int:
        """Changes when any process keeps a new listing."""
        return self._file.stat().st_mtime_ns if self._file.exists() else 0

    def recall(self) -> None:
        """Take up the listing on the shelf, and what the journal accepts of it."""
        with self._lock:
            kept = fetch(self._file, Listing)
            self._sort(kept if kept.at else self.listing)

    def check(self) -> None:
        """Ask the server for its listing. If that fails, `fault` says why."""
        try:
            self._take(self._linked().tools())
        except UpstreamError as error:
            self.fault = self._secrets.remove_from(str(error)).rstrip(".") + "."

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _take(self, tools: list[Tool]) -> None:
        cleaned = tuple(tool.without(self._secrets) for tool in tools)
        listing = Listing(tools=cleaned, at=datetime.now(UTC))
        with self._lock:
            self.fault, self._listed_at = None, time.monotonic()
            if self._accepted is None:
                accept_if_first(self._journal, self.server.name, listing.tools)
            if not self.listing.at or listing.tools != fetch(self._file, Listing).tools:
                keep(self._file, listing)
            self._sort(listing)

    def _sort(self, listing: Listing) -> None:
        with self._journal.reading() as reader:
            accepted = accepted_of(reader, self.server.name)
        if (listing.tools, accepted) != (self.listing.tools, self._accepted):
            enabled = [tool for tool in listing.tools if self.server.enables(tool.name)]
            self.offer = offer_of(self.server.name, enabled, accepted or {}, self._run)
            self._on_offer(self)
        # Last, since whoever waits for a first listing takes this to mean that it is on offer.
        self.listing, self._accepted = listing, accepted

    def _run(self, tool: Tool, arguments: Json, call: Call) -> Ending:
        try:
            link = self._linked()
            stale = self._listed_at is None or time.monotonic() - self._listed_at > _FRESH_SECONDS
            if stale and not self._lists_itself:
                # If this fails, so will the call, which knows better what that means.
                self.check()
            self._require_accepted(tool)
            return link.call(tool, arguments, call)
        except UpstreamError as error:
            said = self._secrets.remove_from(str(error)).rstrip(".")
            raise Failed("unreachable", f"{self.server.name}: {said}.", _ELSEWHERE) from None

    def _require_accepted(self, tool: Tool) -> None:
        if self.offer.tools.get(tool.name) != tool:
            message = f"{self.server.name}.{tool.name} has changed. The operator must accept that."
            raise Failed("tool_changed", message, _ELSEWHERE)

    def _linked(self) -> Link:
        with self._linking:
            self._link = self._link or self._connect()
            return self._link

    def _connect(self) -> Link:
        # Imported here, since reading the cached listings should not cost the SDK's start.
        from fractal_librarian.upstreams.mcp_link import McpLink

        journal, server, means = self._journal, self.server, self._means
        if means is None:
            raise UpstreamError("Only `librarian serve` and `librarian mcp` reach it")
        if server.unset:
            names = ", ".join(f"${{{name}}}" for name in server.unset)
            raise UpstreamError(f"Its entry needs {names}. Set that where the librarian starts")
        access = (server.headers, means.call_seconds, self._secrets)
        if server.kind is Kind.OPENAPI:
            from fractal_librarian.upstreams.openapi.link import OpenApiLink

            return OpenApiLink(server.name, server.openapi, server.url or None, *access)
        if server.kind is Kind.HTTP:
            from fractal_librarian.upstreams import federation

            if librarian := federation.connect(journal, server.name, server.url, *access):
                return librarian
        self._lists_itself = True
        return McpLink(
            server,
            means.pool,
            self._secrets,
            command=partial(command_of, server, home=journal.path.parent, file=means.file),
            on_listing=self._take,
            require_accepted=self._require_accepted,
            start_seconds=means.start_seconds,
            call_seconds=means.call_seconds,
        )
