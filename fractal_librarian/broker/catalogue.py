"""The catalogue of all capabilities, and the loading of plugins.

Capabilities come from providers (plugins and upstreams), which can change while the broker runs.
The built-in capabilities load through entry points, like any plugin.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.metadata import entry_points
from types import ModuleType

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.replies import Failed
from fractal_librarian.broker.search.embeddings import Embedder
from fractal_librarian.broker.search.index import NameFilter, SearchIndex, SearchMatch
from fractal_librarian.lease.terms import Lease, always_allowed

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "fractal_librarian.capabilities"


class CatalogueError(Exception):
    """A provider cannot be loaded, or offers a name that is already in use."""


class Catalogue:
    def __init__(self, defined_by: Callable[[Lease], Sequence[Capability]] = lambda _: ()) -> None:
        """`defined_by` returns the capabilities that a lease defines for its own mission."""
        self._defined_by = defined_by
        self._provided: dict[str, tuple[Capability, ...]] = {}
        self._by_name: dict[str, Capability] = {}
        self._index: SearchIndex | None = None
        self._embedder: Embedder | None = None
        self._lock = threading.Lock()
        self._expected: list[None] = []
        self.unavailable: dict[str, str] = {}
        """Why each upstream server that has no tools yet cannot be used, by its name."""

    def provide(self, provider: str, capabilities: Iterable[Capability]) -> None:
        """Replace a provider's capabilities. On a duplicate name, raise and change nothing."""
        with self._lock:
            provided = {**self._provided, provider: tuple(capabilities)}
            owners: dict[str, str] = {}
            for owner, offered in provided.items():
                for found in offered:
                    if found.name in owners:
                        raise CatalogueError(
                            f"{owners[found.name]} and {owner} both offer {found.name}. "
                            "Rename one of the two, or remove it."
                        )
                    owners[found.name] = owner
            self._provided = provided
            self._by_name = {found.name: found for some in provided.values() for found in some}
            self._index = None
            if self._embedder:
                self._embedder.refresh()

    def under(self, lease: Lease) -> "Catalogue":
        """Return the catalogue as a mission under this lease sees it, for reading only."""
        own = self._defined_by(lease)
        return _MissionCatalogue(self, own) if own else self

    def __iter__(self) -> Iterator[Capability]:
        return iter(self._by_name.values())

    @property
    def indexing(self) -> bool:
        """Whether embeddings are still being computed, or a provider is still loading."""
        return bool(self._expected or (self._embedder and self._embedder.busy))

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Mark a provider as loading while it fetches its first listing."""
        self._expected.append(None)
        try:
            yield
        finally:
            self._expected.pop()

    @contextmanager
    def embedding(self, embedder: Embedder) -> Iterator[None]:
        """Enable semantic search inside this block, once the embeddings are ready."""
        self._embedder = embedder
        embedder.start(self._current)
        try:
            yield
        finally:
            embedder.close()

    def get(self, name: str) -> Capability | None:
        return self._by_name.get(name)

    def why_unavailable(self, name: str, lease: Lease) -> Failed | None:
        """Return an error if `name` is unknown only because its server could not be listed."""
        server = name.partition(".")[0]
        if (reason := self.unavailable.get(server)) is None or not lease.offers(name):
            return None
        advice = "The name may be right. Tell the operator, and go on another way if there is one."
        return Failed("unavailable", f"The server {server} is unavailable. {reason}", advice)

    def unavailable_to(self, lease: Lease) -> list[str]:
        """Return the unavailable servers whose tools the lease might offer."""
        tools = {pattern.partition(".")[2] or "*" for pattern in (*lease.allow, *lease.ask)}
        servers = sorted(self.unavailable.copy())
        return [s for s in servers if any(lease.offers(f"{s}.{tool}") for tool in tools)]

    def search(self, query: str, offered: NameFilter, limit: int) -> list[SearchMatch]:
        return self._current().search(query, offered, limit)

    def nearest(self, name: str, offered: NameFilter) -> list[str]:
        """Return up to three offered names that are close to `name` in spelling or keywords."""
        return self._current().nearest(name, offered)

    def _current(self) -> SearchIndex:
        with self._lock:
            self._index = self._index or SearchIndex(list(self))
            return self._index


class _MissionCatalogue(Catalogue):
    """The shared catalogue, plus a lease's own capabilities. Those win if a name is in both."""

    def __init__(self, shared: Catalogue, own: Sequence[Capability]) -> None:
        super().__init__()
        self._shared = shared
        self.unavailable = shared.unavailable
        self.provide("the lease", own)

    def __iter__(self) -> Iterator[Capability]:
        yield from super().__iter__()
        yield from (found for found in self._shared if found.name not in self._by_name)

    def get(self, name: str) -> Capability | None:
        return super().get(name) or self._shared.get(name)

    def search(self, query: str, offered: NameFilter, limit: int) -> list[SearchMatch]:
        # Indexing the whole catalogue for each lease would be slow. So score the lease's own
        # capabilities by keywords, among the always-allowed ones to give the words their weights.
        shared = self._shared.search(query, offered, limit)
        index = _index_of(
            (*self._by_name.values(), *(c for c in self._shared if always_allowed(c.name)))
        )
        own = [m for m in index.search(query, offered, limit) if m.capability.name in self._by_name]
        matches = own + [match for match in shared if match.capability.name not in self._by_name]
        return sorted(matches, key=lambda match: -match.relevance)[:limit]

    def nearest(self, name: str, offered: NameFilter) -> list[str]:
        return [*super().nearest(name, offered), *self._shared.nearest(name, offered)][:3]


_index_of = lru_cache(maxsize=64)(SearchIndex)


def load_plugins(catalogue: Catalogue) -> None:
    """Load every entry point. Each names a capability, or a module of capabilities."""
    for point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            target = point.load()
        except Exception as error:
            raise CatalogueError(
                f"The plugin {point.value} cannot be loaded: {error}. Fix or uninstall it."
            ) from error
        members = vars(target).values() if isinstance(target, ModuleType) else [target]
        if not (found := [member for member in members if isinstance(member, Capability)]):
            log.warning("The plugin %s has no capabilities. Is @capability missing?", point.value)
        catalogue.provide(point.value, found)
