"""Finds the user's additions to the table of foreign tools.

Every command imports this, and few need the table or the shell's grammar, so they load late.

Joins the parts. Every face gets its journal and its broker here, so all see the same state.
"""

import logging
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fractal_librarian.base.toml import InputError, read_text
from fractal_librarian.evals.trace.events import Action
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.veto import Bearing
from fractal_librarian.service.settings import home

if TYPE_CHECKING:
    from fractal_librarian.evals.trace.classify import Table


from fractal_librarian.broker import operations
from fractal_librarian.broker.catalogue import Catalogue, load_plugins
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.beliefs import BELIEFS
from fractal_librarian.evals.forge.retrieval import Notes
from fractal_librarian.evals.mentoring.advice import mentor_note
from fractal_librarian.evals.mentoring.facts import PENDING
from fractal_librarian.journal import Journal

log = logging.getLogger(__name__)


def load_table(extra: Path | None = None) -> "Table":
    """The shipped table, then the state folder's tools.toml, then `extra`."""
    from fractal_librarian.evals.trace.classify import DEFAULT

    table, own = DEFAULT, home() / "tools.toml"
    for path in filter(None, (own if own.exists() else None, extra)):
        table = table.extended(read_text(path), str(path))
    return table


def bearing_of(name: str, arguments: Json, effect: Effect | None) -> Bearing:
    """What a call means to the veto. A runtime's own tool has no effect."""
    from fractal_librarian.evals.trace.classify import bearing

    return bearing(Action(name, arguments, witnessed=True, effect=effect), _table_of(home()))


@cache
def _table_of(_folder: Path) -> "Table":
    from fractal_librarian.evals.trace.classify import DEFAULT

    try:
        return load_table()
    except InputError as error:
        log.error("The veto goes by the shipped table alone. %s", error)
        return DEFAULT


VIEWS = (*operations.VIEWS, BELIEFS, PENDING)


def open_journal(folder: Path | None = None) -> Journal:
    return Journal((folder or home()) / "journal.db", VIEWS)


def load_catalogue() -> Catalogue:
    """All that a serving broker would offer, with upstream tools as last listed. Starts nothing."""
    from fractal_librarian.service.upstreams import provide_cached

    catalogue = _local_catalogue()
    provide_cached(catalogue, home(), open_journal)
    return catalogue


def _local_catalogue() -> Catalogue:
    catalogue = Catalogue()
    load_plugins(catalogue)
    return catalogue


def make_broker(journal: Journal) -> Broker:
    return Broker(journal, _local_catalogue(), [mentor_note, Notes()], bearing=bearing_of)
