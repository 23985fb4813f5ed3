"""Every capability that exists, from providers that may change while the broker runs.

Finds capabilities through entry points. The built-in ones load the same way.
"""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from types import ModuleType

from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.search.embeddings import Embedder
from fractal_librarian.broker.search.index import Index, Match, Offered


class CatalogueError(Exception):
    """A provider cannot be loaded, or offers a name that is taken."""


class Catalogue:
    def __init__(self) -> None:
        self._provided: dict[str, tuple[Capability, ...]] = {}
        self._by_name: dict[str, Capability] = {}
        self._index: Index | None = None
        self._embedder: Embedder | None = None
        self._lock = threading.Lock()
        self._expected: list[None] = []

    def provide(self, provider: str, capabilities: Iterable[Capability]) -> None:
        """Replace all that this provider offers. A duplicate name changes nothing, and raises."""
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

    def __iter__(self) -> Iterator[Capability]:
        return iter(self._by_name.values())

    @property
    def indexing(self) -> bool:
        """Whether search is still warming up, or a provider is still expected."""
        return bool(self._expected or (self._embedder and self._embedder.busy))

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """A provider holds this while it fetches a first listing."""
        self._expected.append(None)
        try:
            yield
        finally:
            self._expected.pop()

    @contextmanager
    def embedding(self, embedder: Embedder) -> Iterator[None]:
        """Within this, search also goes by meaning, as soon as the embedder has caught up."""
        self._embedder = embedder
        embedder.start(self._current)
        try:
            yield
        finally:
            embedder.close()

    def get(self, name: str) -> Capability | None:
        return self._by_name.get(name)

    def search(self, query: str, offered: Offered, limit: int) -> list[Match]:
        return self._current().search(query, offered, limit)

    def nearest(self, name: str, offered: Offered) -> list[str]:
        """Up to three offered names that a wrong one may have meant, by spelling or by words."""
        return self._current().nearest(name, offered)

    def _current(self) -> Index:
        with self._lock:
            self._index = self._index or Index(list(self))
            return self._index


log = logging.getLogger(__name__)

GROUP = "fractal_librarian.capabilities"


def load_plugins(catalogue: Catalogue) -> None:
    """Each entry point names one capability, or a module that holds some."""
    for point in entry_points(group=GROUP):
        try:
            target = point.load()
        except Exception as error:
            raise CatalogueError(
                f"The plugin {point.value} cannot be loaded: {error}. Mend or uninstall it."
            ) from error
        members = vars(target).values() if isinstance(target, ModuleType) else [target]
        if not (found := [member for member in members if isinstance(member, Capability)]):
            log.warning("The plugin %s holds no capability. Is @capability missing?", point.value)
        catalogue.provide(point.value, found)
