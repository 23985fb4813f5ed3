"""Connects the configured upstream servers, for a serving broker and for commands."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.text import nearest
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Journal
from fractal_librarian.service.settings import UpstreamSettings, read_settings
from fractal_librarian.upstreams import listings
from fractal_librarian.upstreams.configuration import ServerEntry, read_configuration, read_trusted
from fractal_librarian.upstreams.listings import (
    LastConfiguration,
    ListingCache,
    read_cached,
    write_cached,
)
from fractal_librarian.upstreams.registry import UpstreamRegistry, publish
from fractal_librarian.upstreams.server import ConnectionSettings, Upstream

log = logging.getLogger(__name__)


@contextmanager
def mounted(broker: Broker, settings: UpstreamSettings, given: Path | None) -> Iterator[None]:
    """Offer the servers' tools through the broker. Their processes end when the block exits."""
    home = broker.journal.path.parent
    if (file := _absolute(given) or _from_settings(home, settings)) is None:
        yield
        return
    with (
        _connection_pool(settings, file) as means,
        UpstreamRegistry(broker.journal, broker.catalogue, means).serving(),
    ):
        write_cached(ListingCache(home).last_used, LastConfiguration(path=file))
        yield


def file_in_use(home: Path, given: Path | None = None) -> Path | None:
    """Return the given configuration file, else the last one served, else the one in settings."""
    last = read_cached(ListingCache(home).last_used, LastConfiguration).path
    return _absolute(given) or last or _from_settings(home, read_settings(home).upstreams)


def provide_cached(catalogue: Catalogue, home: Path, open_journal: Callable[[], Journal]) -> None:
    """Add cached upstream tools. They are optional, so a bad configuration only logs a warning."""
    try:
        for upstream in cached(open_journal(), file) if (file := file_in_use(home)) else ():
            publish(catalogue, upstream)
    except InputError as error:
        log.warning("Upstream tools are left out. %s", error)


def cached(journal: Journal, file: Path) -> list[Upstream]:
    """Return the servers with their cached tool lists, without starting any."""
    return _load_cached([Upstream(journal, s) for s in read_configuration(file).servers.values()])


def checked(journal: Journal, file: Path, only: str | None = None) -> list[Upstream]:
    """Return the servers, or the one named, after asking each for its current tool list."""
    settings = read_settings(journal.path.parent).upstreams
    servers = [s for s in read_trusted(journal, file).servers.values() if only in (None, s.name)]
    with (
        _connection_pool(settings, file) as means,
        ThreadPoolExecutor(settings.max_connections) as asking,
    ):
        upstreams = _load_cached([Upstream(journal, server, means) for server in servers])
        list(asking.map(Upstream.check, [u for u in upstreams if not u.server.off]))
        for upstream in upstreams:
            upstream.close()
    return upstreams


def log_in(journal: Journal, file: Path, name: str) -> Upstream:
    """Sign in to a server in the browser, then list its tools to prove that the login works."""
    from fractal_librarian.upstreams.mcp import login

    login.log_in(journal.path.parent, _named(journal, file, name))
    return checked(journal, file, name)[0]


def log_out(journal: Journal, file: Path, name: str) -> bool:
    """Delete a server's tokens. Return whether its authorisation server revoked them too."""
    from fractal_librarian.upstreams.mcp import login

    return login.log_out(journal.path.parent, _named(journal, file, name))


def accept(journal: Journal, file: Path, names: Sequence[str]) -> list[str]:
    """Accept held tools as last listed. `names` are servers, tools or patterns; empty means all."""
    upstreams = cached(journal, file)
    held = {
        f"{u.server.name}.{t.name}": (u.server.name, t) for u in upstreams for t in u.offer.held
    }
    chosen = set() if names else set(held)
    for name in names:
        if not (fitting := {h for h in held if fnmatchcase(h, name) or held[h][0] == name}):
            raise InputError(f"Nothing is held under {name}. {nearest(name, list(held))}")
        chosen |= fitting
    for server in sorted({held[name][0] for name in chosen}):
        listings.accept(journal, server, [held[n][1] for n in chosen if held[n][0] == server])
    return sorted(chosen)


def _named(journal: Journal, file: Path, name: str) -> ServerEntry:
    servers = read_trusted(journal, file).servers
    if name not in servers:
        raise InputError(f"There is no server {name}. {nearest(name, list(servers))}")
    return servers[name]


def _load_cached(upstreams: list[Upstream]) -> list[Upstream]:
    for upstream in upstreams:
        if not upstream.server.off:
            upstream.load_cached()
    return upstreams


def _absolute(given: Path | None) -> Path | None:
    return given.expanduser().absolute() if given else None


def _from_settings(home: Path, settings: UpstreamSettings) -> Path | None:
    return home / settings.mcp_config.expanduser() if settings.mcp_config else None


@contextmanager
def _connection_pool(settings: UpstreamSettings, file: Path) -> Iterator[ConnectionSettings]:
    from fractal_librarian.upstreams.mcp.pool import ConnectionPool

    pool = ConnectionPool(settings.max_connections, parse_duration(settings.idle_time))
    try:
        yield ConnectionSettings(
            pool, file, *map(parse_duration, (settings.start_timeout, settings.call_timeout))
        )
    finally:
        pool.close()
