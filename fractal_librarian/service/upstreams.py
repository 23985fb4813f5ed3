"""Joins upstream servers to the settings: for a serving broker, and for commands."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.toml import InputError, nearest
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.operations import Broker
from fractal_librarian.journal import Journal
from fractal_librarian.service.settings import Upstreams, read_settings
from fractal_librarian.upstreams import listings
from fractal_librarian.upstreams.configuration import read_configuration, read_trusted
from fractal_librarian.upstreams.listings import LastUsed, Shelf, fetch, keep
from fractal_librarian.upstreams.registry import Fleet, publish
from fractal_librarian.upstreams.server import Means, Upstream

log = logging.getLogger(__name__)


@contextmanager
def mounted(broker: Broker, settings: Upstreams, given: Path | None) -> Iterator[None]:
    """Offer the servers' tools through this broker. No child outlives the block."""
    home = broker.journal.path.parent
    if (file := _chosen(given) or _from_settings(home, settings)) is None:
        yield
        return
    with (
        _reaching(settings, file) as means,
        Fleet(broker.journal, broker.catalogue, means).serving(),
    ):
        keep(Shelf(home).last_used, LastUsed(path=file))
        yield


def file_in_use(home: Path, given: Path | None = None) -> Path | None:
    """The one given, else the one last served, else the one that the settings name."""
    last = fetch(Shelf(home).last_used, LastUsed).path
    return _chosen(given) or last or _from_settings(home, read_settings(home).upstreams)


def provide_cached(catalogue: Catalogue, home: Path, open_journal: Callable[[], Journal]) -> None:
    """A configuration that has gone or is broken is only warned of, since these are extras."""
    try:
        for upstream in cached(open_journal(), file) if (file := file_in_use(home)) else ():
            publish(catalogue, upstream)
    except InputError as error:
        log.warning("Upstream tools are left out. %s", error)


def cached(journal: Journal, file: Path) -> list[Upstream]:
    """The servers as they were last listed. Starts none."""
    return _recalled([Upstream(journal, s) for s in read_configuration(file).servers.values()])


def checked(journal: Journal, file: Path) -> list[Upstream]:
    """The servers, each asked for its listing just now."""
    settings = read_settings(journal.path.parent).upstreams
    servers = read_trusted(journal, file).servers.values()
    with _reaching(settings, file) as means, ThreadPoolExecutor(settings.max_connections) as asking:
        upstreams = _recalled([Upstream(journal, server, means) for server in servers])
        list(asking.map(Upstream.check, [u for u in upstreams if not u.server.off]))
        for upstream in upstreams:
            upstream.close()
    return upstreams


def accept(journal: Journal, file: Path, names: Sequence[str]) -> list[str]:
    """Accept held tools as they were last seen: by server, name or pattern, or else all."""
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


def _recalled(upstreams: list[Upstream]) -> list[Upstream]:
    for upstream in upstreams:
        if not upstream.server.off:
            upstream.recall()
    return upstreams


def _chosen(given: Path | None) -> Path | None:
    return given.expanduser().absolute() if given else None


def _from_settings(home: Path, settings: Upstreams) -> Path | None:
    return home / settings.mcp_config.expanduser() if settings.mcp_config else None


@contextmanager
def _reaching(settings: Upstreams, file: Path) -> Iterator[Means]:
    from fractal_librarian.upstreams.mcp_link import Pool

    pool = Pool(settings.max_connections, parse_duration(settings.idle_time))
    try:
        yield Means(
            pool, file, *map(parse_duration, (settings.start_timeout, settings.call_timeout))
        )
    finally:
        pool.close()
