"""Keeps the broker's catalogue up to date with the upstream servers.

A background thread polls the configuration file, the cached listings and the journal. So an edit,
a new listing or an acceptance takes effect without a restart, even if another process made it.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker.catalogue import Catalogue, CatalogueError
from fractal_librarian.journal import Journal, JournalError
from fractal_librarian.lease.mission_state import load
from fractal_librarian.upstreams.configuration import (
    RESERVED,
    ConfigurationTrusted,
    describe_ignored,
    read_trusted,
)
from fractal_librarian.upstreams.listings import ToolsAccepted
from fractal_librarian.upstreams.server import ConnectionSettings, Upstream

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_STARTUP_WAIT_SECONDS = 10
_MAX_RETRY_SECONDS = 300


def publish(catalogue: Catalogue, upstream: Upstream) -> None:
    try:
        catalogue.provide(f"upstream {upstream.server.name}", upstream.offer.capabilities)
    except CatalogueError as error:
        log.error("%s", error)


class UpstreamRegistry:
    def __init__(
        self, journal: Journal, catalogue: Catalogue, settings: ConnectionSettings
    ) -> None:
        self._journal = journal
        self._catalogue = catalogue
        self._settings = settings
        self._upstreams: dict[str, Upstream] = {}
        self._mtimes: dict[Upstream, int] = {}
        self._version: object = None
        self._last_seq = 0
        self._reported_keys: set[str] = set()
        self._closing = threading.Event()
        self._lock = threading.RLock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Offer the tools inside this block. Raises InputError if the configuration is invalid."""
        self._version = self._current_version()
        self._reload()
        # Wait, so that an agent's first call finds the tools. Slow servers are added later.
        deadline = time.monotonic() + _STARTUP_WAIT_SECONDS
        while time.monotonic() < deadline and not all(
            upstream.listing.at or upstream.fault for upstream in self._upstreams.values()
        ):
            time.sleep(0.01)
        for upstream in self._upstreams.values():
            self._report_unavailable(upstream)
        watcher = threading.Thread(target=self._watch, name="upstreams", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            self._closing.set()
            watcher.join()
            for upstream in self._upstreams.values():
                upstream.close()

    def _watch(self) -> None:
        while not self._closing.wait(_POLL_SECONDS):
            try:
                self._settings.pool.sweep(self._has_ended)
                self._poll()
            except InputError as error:
                log.error("%s\nThe upstream servers stay as they were.", error)
            except (JournalError, OSError) as error:
                log.error("The upstream servers cannot be updated: %s", error)

    def _has_ended(self, mission: str) -> bool:
        with self._journal.reading() as reader:
            return load(reader, mission).state.ended is not None

    def _poll(self) -> None:
        before, self._version = self._version, self._current_version()
        mtimes, self._mtimes = self._mtimes, {u: u.cache_mtime for u in self._upstreams.values()}
        for upstream, cache_mtime in self._mtimes.items():
            if before != self._version or mtimes.get(upstream) != cache_mtime:
                upstream.load_cached()
                self._report_unavailable(upstream)
        if before != self._version:
            self._reload()

    def _current_version(self) -> object:
        """Return a value that changes if the file is edited or trusted, or a tool is accepted."""
        with self._journal.reading() as reader:
            for entry in reader.entries(
                kinds=[ToolsAccepted, ConfigurationTrusted], after=self._last_seq
            ):
                self._last_seq = entry.seq
        env_files = {upstream.server.env_file for upstream in self._upstreams.values()} - {""}
        return self._last_seq, {f: _stamp(f) for f in (str(self._settings.file), *env_files)}

    def _reload(self) -> None:
        configuration = read_trusted(self._journal, self._settings.file)
        if ignored := [key for key in configuration.ignored if key not in self._reported_keys]:
            log.warning("%s: %s", configuration.path, describe_ignored(ignored))
            self._reported_keys.update(ignored)
        servers = configuration.servers
        for name, upstream in list(self._upstreams.items()):
            if servers.get(name) != upstream.server:
                with self._lock:
                    del self._upstreams[name]
                    self._catalogue.provide(f"upstream {name}", ())
                    self._catalogue.unavailable.pop(name, None)
                upstream.close()
        for name, server in servers.items():
            if name not in self._upstreams and not server.off:
                upstream = Upstream(self._journal, server, self._settings, self._publish)
                self._upstreams[name] = upstream
                upstream.load_cached()
                if not upstream.listing.at:
                    self._report_unavailable(upstream)
                    expected = ExitStack()
                    expected.enter_context(self._catalogue.expecting())
                    work = (upstream, expected)
                    threading.Thread(target=self._list_first, args=work, daemon=True).start()

    def _list_first(self, upstream: Upstream, expected: ExitStack) -> None:
        """Fetch the first listing, with retries.

        Until then the server has no tools, so no call would trigger a retry.
        """
        with expected:
            upstream.check()
            self._report_unavailable(upstream)
        if upstream.fault and not self._closing.is_set():
            log.warning("%s has no tools yet. %s", upstream.server.name, upstream.fault)
        pause = 1
        while not self._closing.wait(pause) and self._current(upstream) and not upstream.listing.at:
            upstream.check()
            self._report_unavailable(upstream)
            pause = min(2 * pause, _MAX_RETRY_SECONDS)

    def _report_unavailable(self, upstream: Upstream) -> None:
        """Tell agents why the server has no tools, so that they do not take it for a wrong name."""
        name = upstream.server.name
        with self._lock:
            if not self._current(upstream) or name in RESERVED:
                return
            if upstream.listing.at:
                self._catalogue.unavailable.pop(name, None)
            else:
                fault = upstream.fault and f"It did not start. {upstream.fault}"
                self._catalogue.unavailable[name] = fault or "It is still starting."

    def _current(self, upstream: Upstream) -> bool:
        return self._upstreams.get(upstream.server.name) is upstream

    def _publish(self, upstream: Upstream) -> None:
        with self._lock:
            if self._current(upstream):
                publish(self._catalogue, upstream)
        if held := len(upstream.offer.held):
            name = upstream.server.name
            log.warning("%s has new or changed tools (%d). See `librarian upstreams`.", name, held)


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
