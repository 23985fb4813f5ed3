"""Would this lease allow that call? Answered with no grant, and with nothing run or recorded."""

from datetime import UTC, datetime

from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.prepared_call import read_order
from fractal_librarian.journal import Json
from fractal_librarian.lease.admission import judge
from fractal_librarian.lease.mission_state import Grant, Mission, Standing
from fractal_librarian.lease.terms import Lease


def rehearse(
    catalogue: Catalogue, lease: Lease, private: tuple[str, ...], name: str, arguments: Json
) -> Json:
    """What `mission.check` would say as the first call of a fresh mission."""
    grant = Grant(lease=lease, digest=lease.digest(), granted_at=datetime.now(UTC))
    standing = Standing(expires_at=datetime.max.replace(tzinfo=UTC), private=private)
    order = read_order(catalogue, lease, {"name": name, "arguments": arguments})
    decision = judge(Mission("", grant, standing), order.request())
    reason = decision.reason if decision.allowed else str(order.refused(decision))
    if not order.capability and (close := catalogue.nearest(name, lambda _: True)):
        reason += f" Did you mean {close[0]}?"
    return {
        "allowed": decision.allowed,
        "status": decision.status,
        "rule": decision.rule,
        "reason": reason,
    }
