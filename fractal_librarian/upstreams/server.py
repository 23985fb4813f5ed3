"""One configured server: its client, its latest listing, and the tools that are offered from it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from fractal_librarian.broker import jobs
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.replies import Failed
from fractal_librarian.broker.waiting import Outcome
from fractal_librarian.journal import Journal, Json
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.upstreams.client import (
    DID_NOT_RUN,
    UpstreamClient,
    UpstreamError,
    UpstreamTool,
    unreachable,
)
from fractal_librarian.upstreams.configuration import ServerEntry, ServerKind
from fractal_librarian.upstreams.listings import (
    ListingCache,
    ToolListing,
    ToolOffer,
    accept_if_first,
    accepted_digests,
    build_offer,
    read_cached,
    write_cached,
)
from fractal_librarian.upstreams.secret_detection import secrets_of

if TYPE_CHECKING:
    from fractal_librarian.upstreams.mcp.pool import ConnectionPool

_LISTING_TTL_SECONDS = 60
_MAX_OPEN_JOBS = 256
"""For one mission. Each holds a file open, and the process can open only so many."""


@dataclass(frozen=True)
class ConnectionSettings:
    """What is needed to connect to servers. Without it, only cached listings are available."""

    pool: "ConnectionPool"
    file: Path
    start_seconds: float
    call_seconds: float


class Upstream:
    def __init__(
        self,
        journal: Journal,
        server: ServerEntry,
        settings: ConnectionSettings | None = None,
        on_offer: Callable[["Upstream"], None] = lambda _: None,
    ) -> None:
        self.server = server
        self.listing = ToolListing()
        self.offer = ToolOffer()
        self.fault = None if server.off else server.problem or None
        self._journal = journal
        self._settings = settings
        self._on_offer = on_offer
        self._file = ListingCache(journal.path.parent).seen(server)
        self._accepted: dict[str, str] | None = None
        self._client: UpstreamClient | None = None
        self._client_refreshes_listing = False
        self._listed_at: float | None = None
        self._lock = threading.RLock()
        self._connect_lock = threading.Lock()
        # Mask only this server's own secrets in its replies. Another server's secret can appear
        # there only as user data, such as the contents of a file.
        self._secrets = Secrets(own := secrets_of(server))
        journal.secrets.add(*own)

    @property
    def cache_mtime(self) -> int:
        """The time when any process last cached a new listing."""
        return self._file.stat().st_mtime_ns if self._file.exists() else 0

    def load_cached(self) -> None:
        """Load the cached listing, and offer the tools that the journal has accepted."""
        with self._lock:
            cached = read_cached(self._file, ToolListing)
            self._update_offer(cached if cached.at else self.listing)

    def check(self) -> None:
        """Fetch the server's listing. On failure, set `fault` to the reason."""
        try:
            self._store_listing(self._get_client().tools())
        except UpstreamError as error:
            self.fault = self._secrets.remove_from(str(error)).rstrip(".") + "."

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _store_listing(self, tools: list[UpstreamTool]) -> None:
        cleaned = tuple(tool.without(self._secrets) for tool in tools)
        listing = ToolListing(tools=cleaned, at=datetime.now(UTC))
        with self._lock:
            self.fault, self._listed_at = None, time.monotonic()
            if self._accepted is None:
                accept_if_first(self._journal, self.server.name, listing.tools)
            if not self.listing.at or listing.tools != read_cached(self._file, ToolListing).tools:
                write_cached(self._file, listing)
            self._update_offer(listing)

    def _update_offer(self, listing: ToolListing) -> None:
        with self._journal.reading() as reader:
            accepted = accepted_digests(reader, self.server.name)
        if (listing.tools, accepted) != (self.listing.tools, self._accepted):
            enabled = [tool for tool in listing.tools if self.server.enables(tool.name)]
            self.offer = build_offer(self.server.name, enabled, accepted or {}, self._run)
            self._on_offer(self)
        # Set this last: a thread that waits for the first listing assumes that it is offered.
        self.listing, self._accepted = listing, accepted

    def _run(self, tool: UpstreamTool, arguments: Json, call: Call) -> Outcome:
        with self._journal.reading() as reader:
            earlier = sum(job.call < call.seq for job in jobs.unfinished(reader, call.mission.id))
        if earlier >= _MAX_OPEN_JOBS:
            message = f"This mission already has {_MAX_OPEN_JOBS} unfinished calls."
            raise Failed(
                "too_many_calls", message, "It did not run. Wait for some, or cancel them."
            )
        try:
            client = self._get_client()
            stale = (
                self._listed_at is None or time.monotonic() - self._listed_at > _LISTING_TTL_SECONDS
            )
            if stale and not self._client_refreshes_listing:
                # If this fails, the call will fail too, with a more specific error.
                self.check()
            self._require_accepted(tool)
            return client.call(tool, arguments, call)
        except UpstreamError as error:
            raise unreachable(self.server.name, error, self._secrets) from None

    def _require_accepted(self, tool: UpstreamTool) -> None:
        if self.offer.tools.get(tool.name) != tool:
            message = f"{self.server.name}.{tool.name} has changed. The operator must accept that."
            raise Failed("tool_changed", message, DID_NOT_RUN)

    def _get_client(self) -> UpstreamClient:
        with self._connect_lock:
            self._client = self._client or self._connect()
            return self._client

    def _connect(self) -> UpstreamClient:
        # The MCP SDK is slow to import, and is not needed to read cached listings.
        from fractal_librarian.upstreams.mcp.client import McpClient, server_command

        journal, server, settings = self._journal, self.server, self._settings
        if settings is None:
            raise UpstreamError("Only `librarian serve` and `librarian mcp` connect to it")
        if server.env.get("LIBRARIAN_HOME") == str(journal.path.parent):
            raise UpstreamError("It is this librarian itself, so it is not started")
        if server.problem:
            raise UpstreamError(server.problem)
        access = (server.headers, settings.call_seconds, self._secrets)
        if server.kind is ServerKind.OPENAPI:
            from fractal_librarian.upstreams.openapi.client import OpenApiClient

            return OpenApiClient(server.name, server.openapi, server.url or None, *access)
        if server.kind is ServerKind.HTTP and not server.socket:
            from fractal_librarian.upstreams import federation

            if librarian := federation.connect(journal, server.name, server.url, *access):
                return librarian
        self._client_refreshes_listing = True
        return McpClient(
            server,
            journal,
            settings.pool,
            self._secrets,
            command=partial(server_command, server, home=journal.path.parent, file=settings.file),
            on_listing=self._store_listing,
            require_accepted=self._require_accepted,
            start_seconds=settings.start_seconds,
            call_seconds=settings.call_seconds,
        )
