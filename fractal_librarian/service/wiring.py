"""Builds the journal, catalogue and broker, so that every interface sees the same state.

Every command imports this module. Few need the tool table or the shell parser, so those are
imported lazily.
"""

import logging
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.toml import read_text
from fractal_librarian.broker import operations
from fractal_librarian.broker.catalogue import Catalogue, load_plugins
from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.beliefs import BELIEFS
from fractal_librarian.evals.forge.lessons import LESSON_USES
from fractal_librarian.evals.lesson_selection import LessonNotes
from fractal_librarian.evals.mentoring.advice import mentor_note
from fractal_librarian.evals.mentoring.facts import PENDING
from fractal_librarian.evals.trace.events import Action
from fractal_librarian.journal import Journal, Json
from fractal_librarian.lease.facts import Effect
from fractal_librarian.lease.veto import VetoMarks
from fractal_librarian.service.settings import home, read_settings
from fractal_librarian.workspace.store import Snapshots

if TYPE_CHECKING:
    from fractal_librarian.evals.trace.classify import ToolTable

log = logging.getLogger(__name__)


VIEWS = (*operations.VIEWS, BELIEFS, PENDING, LESSON_USES)


def load_table(extra: Path | None = None) -> "ToolTable":
    """Return the built-in tool table, extended by the state folder's tools.toml, then `extra`."""
    from fractal_librarian.evals.trace.classify import DEFAULT_TABLE

    table, own = DEFAULT_TABLE, home() / "tools.toml"
    for path in filter(None, (own if own.exists() else None, extra)):
        table = table.extended(read_text(path), str(path))
    return table


def veto_marks_of(name: str, arguments: Json, effect: Effect | None) -> VetoMarks:
    """Classify a call for the veto. `effect` is None for a runtime's own tool."""
    from fractal_librarian.evals.trace.classify import veto_marks

    own = home() / "tools.toml"
    table = _cached_table(own, own.stat().st_ctime_ns if own.exists() else None)
    return veto_marks(Action(name, arguments, witnessed=True, effect=effect), table)


def open_journal(folder: Path | None = None) -> Journal:
    return Journal((folder or home()) / "journal.db", VIEWS)


def open_snapshots(journal: Journal) -> Snapshots:
    return Snapshots.at(journal.path.parent, read_settings(journal.path.parent).snapshots)


def load_catalogue() -> Catalogue:
    """Return every capability that a server would offer, using cached upstream tool lists."""
    from fractal_librarian.service.upstreams import provide_cached

    catalogue = _local_catalogue()
    provide_cached(catalogue, home(), open_journal)
    return catalogue


def make_broker(journal: Journal) -> Broker:
    return Broker(
        journal,
        _local_catalogue(),
        [mentor_note, LessonNotes()],
        veto_marks=veto_marks_of,
        snapshots=open_snapshots(journal),
    )


@lru_cache(maxsize=1)
def _cached_table(_file: Path, _changed_at: int | None) -> "ToolTable":
    from fractal_librarian.evals.trace.classify import DEFAULT_TABLE

    try:
        return load_table()
    except InputError as error:
        log.error("The veto is using only the built-in tool table. %s", error)
        return DEFAULT_TABLE


def _local_catalogue() -> Catalogue:
    from fractal_librarian.capabilities.proofs import proofs_of

    catalogue = Catalogue(proofs_of)
    load_plugins(catalogue)
    return catalogue
