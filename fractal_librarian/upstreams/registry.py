"""Keeps a broker's catalogue in step with the configuration, the servers and the journal.

What an operator is shown of each server: whether it works, what is held, what to bind.
"""

import difflib
import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum

from fractal_librarian.base.toml import InputError
from fractal_librarian.broker.catalogue import Catalogue, CatalogueError
from fractal_librarian.journal import Journal, JournalError, Value
from fractal_librarian.upstreams import bindings
from fractal_librarian.upstreams.configuration import Kind, Trusted, describe_ignored, read_trusted
from fractal_librarian.upstreams.link import Tool
from fractal_librarian.upstreams.listings import Accepted, Listing, Shelf, fetch
from fractal_librarian.upstreams.server import Means, Upstream

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2
_FIRST_LISTINGS_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 300


def publish(catalogue: Catalogue, upstream: Upstream) -> None:
    try:
        catalogue.provide(f"upstream {upstream.server.name}", upstream.offer.capabilities)
    except CatalogueError as error:
        log.error("%s", error)


class Fleet:
    def __init__(self, journal: Journal, catalogue: Catalogue, means: Means) -> None:
        self._journal = journal
        self._catalogue = catalogue
        self._means = means
        self._upstreams: dict[str, Upstream] = {}
        self._stamps: dict[Upstream, int] = {}
        self._seen: object = None
        self._last_act = 0
        self._reported_keys: set[str] = set()
        self._closing = threading.Event()
        self._lock = threading.RLock()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Raises InputError if the configuration is broken at the start."""
        self._seen = self._signs()
        self._reload()
        # So that an agent's first call finds the tools. A slower server's come when they come.
        deadline = time.monotonic() + _FIRST_LISTINGS_SECONDS
        while time.monotonic() < deadline and not all(
            upstream.listing.at or upstream.fault for upstream in self._upstreams.values()
        ):
            time.sleep(0.01)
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
        while not self._closing.wait(_LOOK_SECONDS):
            try:
                self._means.pool.sweep()
                self._look()
            except InputError as error:
                log.error("%s\nThe upstream servers stay as they were.", error)
            except (JournalError, OSError) as error:
                log.error("The upstream servers cannot be kept up: %s", error)

    def _look(self) -> None:
        before, self._seen = self._seen, self._signs()
        stamps, self._stamps = self._stamps, {u: u.stamp for u in self._upstreams.values()}
        for upstream, stamp in self._stamps.items():
            if before != self._seen or stamps.get(upstream) != stamp:
                upstream.recall()
        if before != self._seen:
            self._reload()

    def _signs(self) -> object:
        """Differs after the file is edited, and after anything is accepted or trusted."""
        with self._journal.reading() as reader:
            for entry in reader.entries(kinds=[Accepted, Trusted], after=self._last_act):
                self._last_act = entry.seq
        try:
            return self._last_act, self._means.file.read_bytes()
        except OSError:
            return self._last_act, None

    def _reload(self) -> None:
        configuration = read_trusted(self._journal, self._means.file)
        if ignored := [key for key in configuration.ignored if key not in self._reported_keys]:
            log.warning("%s: %s", configuration.path, describe_ignored(ignored))
            self._reported_keys.update(ignored)
        servers = configuration.servers
        for name, upstream in list(self._upstreams.items()):
            if servers.get(name) != upstream.server:
                with self._lock:
                    del self._upstreams[name]
                    self._catalogue.provide(f"upstream {name}", ())
                upstream.close()
        for name, server in servers.items():
            if name not in self._upstreams and not server.off:
                upstream = Upstream(self._journal, server, self._means, self._publish)
                self._upstreams[name] = upstream
                upstream.recall()
                if not upstream.listing.at:
                    expected = ExitStack()
                    expected.enter_context(self._catalogue.expecting())
                    work = (upstream, expected)
                    threading.Thread(target=self._list_first, args=work, daemon=True).start()

    def _list_first(self, upstream: Upstream, expected: ExitStack) -> None:
        """A server that was never listed has no tool whose call would retry it, so we do."""
        with expected:
            upstream.check()
        if upstream.fault and not self._closing.is_set():
            log.warning("%s has no tools yet. %s", upstream.server.name, upstream.fault)
        pause = 1
        while not self._closing.wait(pause) and self._current(upstream) and not upstream.listing.at:
            upstream.check()
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _current(self, upstream: Upstream) -> bool:
        return self._upstreams.get(upstream.server.name) is upstream

    def _publish(self, upstream: Upstream) -> None:
        with self._lock:
            if self._current(upstream):
                publish(self._catalogue, upstream)
        if held := len(upstream.offer.held):
            name = upstream.server.name
            log.warning("%s has new or changed tools (%d). See `librarian upstreams`.", name, held)


class State(StrEnum):
    OK = "ok"
    FAILING = "failing"
    UNCHECKED = "not checked"
    DISABLED = "disabled"


class Held(Value):
    name: str
    new: bool
    changes: tuple[str, ...]
    """Lines of the definition: with - as it was accepted, with + as it is now."""


class Health(Value):
    name: str
    kind: Kind
    state: State
    fault: str | None
    tools: int
    held: tuple[Held, ...]
    unusable: dict[str, str]
    unmatched: tuple[str, ...]
    """Names that the entry switches off, but that the server does not list."""


def health_of(upstream: Upstream, shelf: Shelf, *, checked: bool) -> Health:
    server, offer = upstream.server, upstream.offer
    before = {tool.name: tool for tool in fetch(shelf.accepted(server.name), Listing).tools}
    listed = {tool.name for tool in upstream.listing.tools}
    state = State.FAILING if upstream.fault else State.OK if checked else State.UNCHECKED
    return Health(
        name=server.name,
        kind=server.kind,
        state=State.DISABLED if server.off else state,
        fault=upstream.fault,
        tools=len(offer.capabilities),
        held=tuple(_held(server.name, before.get(tool.name), tool) for tool in offer.held),
        unusable=offer.unusable,
        unmatched=tuple(name for name in server.switched_off if listed and name not in listed),
    )


def proposal_of(upstream: Upstream) -> str:
    """TOML for a lease or the settings: a table for each tool that takes strings."""
    lines = []
    for tool in upstream.offer.tools.values():
        if proposed := bindings.propose(tool):
            lines.append(f"[bind.{_toml(f'{upstream.server.name}.{tool.name}')}]")
            lines += [*(f"{_toml(key)} = {_toml(value)}" for key, value in proposed.items()), ""]
    return "\n".join(lines)


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _held(server: str, old: Tool | None, new: Tool) -> Held:
    difference = list(difflib.unified_diff(_lines(old), _lines(new), n=1, lineterm=""))[2:]
    changes = tuple(line for line in difference if not line.startswith("@@"))
    return Held(name=f"{server}.{new.name}", new=old is None, changes=changes)


def _lines(tool: Tool | None) -> list[str]:
    if tool is None:
        return []
    definition = tool.model_dump(exclude_defaults=True, exclude={"name"})
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n")[1:-1]
