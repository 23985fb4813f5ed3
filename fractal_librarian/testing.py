"""A temporary mission, for testing capabilities under a real lease without a server."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fractal_librarian.base.toml import validate
from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.lease_validation import require_valid
from fractal_librarian.broker.operations import Broker
from fractal_librarian.client import Client
from fractal_librarian.journal import to_json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.file import resolve_roots
from fractal_librarian.lease.terms import Lease
from fractal_librarian.service import wiring

__all__ = ["mission"]

_DEFAULT_TERMS = {"name": "test", "goal": "Test a capability.", "allow": ["*"]}


@contextmanager
def mission(*capabilities: Capability, **terms: Any) -> Iterator[Client]:
    """Grant a lease in a temporary state folder, and yield a client for its mission.

    Args:
        capabilities: What to offer besides the built-in capabilities and installed plugins.
        terms: The keys of a lease file, such as `sources=[folder]`. They are checked as at a grant.
    """
    plain = json.loads(json.dumps(_DEFAULT_TERMS | terms, default=os.fspath))
    lease = resolve_roots(validate(Lease, plain, "The lease"), Path.cwd())
    with TemporaryDirectory(prefix="librarian-") as folder:
        broker = wiring.make_broker(wiring.open_journal(Path(folder).resolve()))
        with closing(broker.runner):
            catalogue = broker.catalogue
            catalogue.provide(__name__, [c for c in capabilities if catalogue.get(c.name) is not c])
            granted = operator_actions.grant(broker.journal, require_valid(lease, catalogue))
            yield _InProcessClient(broker, granted)


class _InProcessClient(Client):
    def __init__(self, broker: Broker, granted: operator_actions.NewMission) -> None:
        super().__init__(granted.token)
        self._broker, self._mission = broker, granted.mission

    def _send(self, method: str, route: str, body: bytes | None = None) -> str:
        return to_json(self._broker.answer(Operation(route), self._mission, body or b"").as_json())
