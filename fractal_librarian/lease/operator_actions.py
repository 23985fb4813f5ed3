"""What an operator does to a mission. Each act is one durable transaction.

The calls that wait, as an operator must see them before approving one.
"""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.toml import InputError, nearest
from fractal_librarian.journal import Journal, Json, Reader, Role, Writer
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.journal.store import DamagedRow
from fractal_librarian.lease import facts, tokens
from fractal_librarian.lease.argument_rules import unenforceable
from fractal_librarian.lease.facts import Declined, Replied
from fractal_librarian.lease.file import ready_roots, root_faults
from fractal_librarian.lease.mission_state import GRANTS, Mission, State, Waiting, load
from fractal_librarian.lease.paths import real_path
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import LONGEST_LEASE, ROOT_KEYS, Budget, Lease
from fractal_librarian.lease.veto import Arm
from fractal_librarian.lease.volumes import identify

_LONGEST_REASON = 1000


@dataclass(frozen=True)
class Issued:
    mission: str
    token: str


def grant(journal: Journal, lease: Lease) -> Issued:
    """Freeze the lease, whose roots are real paths, as a new mission."""
    private = (real_path(journal.path.parent),)
    if faults := list(unenforceable(lease)):
        raise InputError("\n".join(faults))
    ready_roots(lease, private)
    expires_at = datetime.now(UTC) + timedelta(seconds=parse_duration(lease.expires_in))
    fact = facts.Granted(
        lease=lease,
        digest=lease.digest(),
        expires_at=expires_at,
        private=private,
        roots=identify(lease),
        arm=secrets.choice(list(Arm)) if lease.veto == "random" else None,
    )
    with journal.writing() as writer:
        mission = fresh_id(writer, lease.name)
        writer.append(mission, Role.OPERATOR, fact)
        return Issued(mission, tokens.mint(writer, Role.AGENT, mission, "grant"))


def resume(journal: Journal, name: str) -> tuple[Stop, ...]:
    """Lift every stop, and say which there were."""
    with journal.writing() as writer:
        mission = unended(writer, name)
        if mission.standing.state(datetime.now(UTC)) is State.EXPIRED:
            raise InputError(f"The lease of {mission.id} has expired. {_extend(mission)}")
        if mission.standing.stopped_by(StopKind.MISSING_HARDWARE) and mission.survey().absent:
            _accept_roots(writer, mission)
        _lift(writer, mission, [stop.kind for stop in mission.standing.stops])
        return mission.standing.stops


def amend(
    journal: Journal,
    name: str,
    change: Callable[[Lease], Lease] = lambda lease: lease,
    *,
    extend: timedelta = timedelta(),
    reason: str = "",
) -> Mission:
    """Replace a mission's terms on record, and lift the stops that the new ones settle.

    `change` gives the new lease, with real paths as roots. An extension counts from the old
    expiry, or from now if that has passed.
    """
    with journal.writing() as writer:
        mission = unended(writer, name)
        old, new = mission.lease, change(mission.lease)
        expires_at = _expiry(mission, new, extend)
        if new == old and expires_at == mission.standing.expires_at:
            raise InputError("That changes nothing. Give --set KEY=VALUE or --extend DURATION.")
        if new.veto not in (old.veto, "off"):
            raise InputError("A veto watches from the grant on. Grant a new mission to arm it.")
        added = new.but(**{key: _added(old, new, key) for key in ROOT_KEYS})
        # Old and new roots may clash. A drive that is unplugged already bars no amendment.
        known = {*root_faults(old, mission.standing.private), *unenforceable(old)}
        found = (*root_faults(new, mission.standing.private), *unenforceable(new))
        if faults := [fault for fault in found if fault not in known]:
            raise InputError("\n".join(faults))
        ready_roots(added, mission.standing.private)
        kept = {
            root: known.but(occupied=known.occupied and root in new.sources)
            for root, known in mission.grant.roots.items()
            if root in new.roots
        }
        fact = facts.Amended(
            lease=new, digest=new.digest(), expires_at=expires_at, roots=identify(added) | kept
        )
        writer.append(mission.id, Role.OPERATOR, fact, {"reason": reason} if reason else None)
        settled = {
            StopKind.EXPIRY: expires_at > datetime.now(UTC),
            StopKind.UNENFORCEABLE: not any(unenforceable(new)),
            StopKind.BUDGET: _raised(old.budget, new.budget),
        }
        _lift(writer, mission, [s.kind for s in mission.standing.stops if settled.get(s.kind)])
        return load(writer, mission.id)


def approve(journal: Journal, name: str, receipt: str | None = None) -> Waiting:
    """Let one call run once. Without a receipt, it must be the only one that waits.

    With its receipt, a call that was declined can be approved after all.
    """
    with journal.writing() as writer:
        mission = unended(writer, name)
        call = _meant(writer, mission, receipt, mission.standing.declined)
        writer.append(mission.id, Role.OPERATOR, facts.Approved(fingerprint=call.fingerprint))
        return call


def decline(journal: Journal, name: str, receipt: str | None, reason: str) -> Waiting:
    """Refuse a call that is waiting, or that was approved and has not run yet.

    The agent is given the reason whenever it sends that call.
    """
    if not 0 < len(reason := reason.strip()) <= _LONGEST_REASON:
        raise InputError(f"Give a reason of 1 to {_LONGEST_REASON:,} characters, for the agent.")
    with journal.writing() as writer:
        mission = unended(writer, name)
        call = _approved(writer, mission, receipt) or _meant(writer, mission, receipt)
        fact = facts.Declined(name=call.name, fingerprint=call.fingerprint)
        writer.append(mission.id, Role.OPERATOR, fact, {"reason": reason})
        return call


def revoke(journal: Journal, name: str, *, by_id: bool = False) -> str:
    """End a mission for good, and give its id. With `by_id`, a lease's name raises LookupError."""

    def act(writer: Writer) -> str:
        mission = load(writer, name) if by_id else find(writer, name)
        if not mission.standing.ended:
            writer.append(mission.id, Role.OPERATOR, facts.Revoked())
        return mission.id

    return _without_fail(journal, act)


def _without_fail(journal: Journal, act: Callable[[Writer], str]) -> str:
    """One transaction that neither a full disk nor a damaged derived row prevents."""
    with using_reserve(journal.path.parent):
        with suppress(DamagedRow), journal.writing() as writer:
            return act(writer)
        with journal.writing() as writer:
            writer.rebuild(everything=True)
            return act(writer)


def _approved(reader: Reader, mission: Mission, receipt: str | None) -> Waiting | None:
    """Return the call that a receipt names, if it has an approval that is not yet used."""
    entry = reader.resolve(receipt, mission.id) if receipt else None
    if entry and isinstance(call := entry.fact, facts.Called | facts.Replied):
        unused = call.fingerprint in mission.standing.approved
        found = Waiting(name=call.name, receipt=entry.receipt, fingerprint=call.fingerprint)
        return found if unused else None
    return None


def _meant(
    reader: Reader, mission: Mission, receipt: str | None, declined: Sequence[Waiting] = ()
) -> Waiting:
    """The call that a receipt names, or else the only one that waits."""
    waiting = mission.standing.waiting
    entry = reader.resolve(receipt, mission.id) if receipt else None
    fingerprint = getattr(entry.fact, "fingerprint", None) if entry else None
    named = [call for call in (*waiting, *declined) if call.fingerprint == fingerprint]
    if len(found := named if receipt else waiting) == 1:
        return found[0]
    if listed := ", ".join(f"{call.receipt} ({call.name})" for call in waiting):
        raise InputError(f"Give the receipt of a call that waits: {listed}.")
    raise InputError(f"No call of {mission.id} waits for approval.")


def issue_token(journal: Journal, role: Role, mission: str | None, label: str) -> str:
    if (role is Role.AGENT) != (mission is not None):
        raise InputError("An agent's token needs --mission, and no other token takes one.")
    with journal.writing() as writer:
        return tokens.mint(writer, role, unended(writer, mission).id if mission else "", label)


def withdraw_token(journal: Journal, token_or_id: str) -> str:
    def act(writer: Writer) -> str:
        by_id = {bearer.id: bearer for bearer in writer.rows(tokens.TOKENS).values()}
        bearer = by_id.get(token_or_id) or tokens.bearer_of(writer, token_or_id)
        if bearer is None:
            raise InputError("No working token has that id. `librarian token list` shows them.")
        tokens.withdraw(writer, bearer)
        return bearer.id

    return _without_fail(journal, act)


def find(reader: Reader, name: str) -> Mission:
    """The mission with this id, or else the newest whose lease has this name."""
    if mission := lookup(reader, name):
        return mission
    recent = reader.entries(kinds=[facts.Granted], newest_first=True, limit=20)
    raise InputError(
        f"There is no mission {name!r}. {nearest(name, [e.mission for e in recent][::-1])}"
    )


def lookup(reader: Reader, name: str) -> Mission | None:
    """As `find`, or None. It reads no other mission's rows, which might be damaged."""
    with suppress(LookupError):
        return load(reader, name)
    for entry in reader.entries(kinds=[facts.Granted], newest_first=True):
        if isinstance(entry.fact, facts.Granted) and entry.fact.lease.name == name:
            return load(reader, entry.mission)
    return None


def unended(reader: Reader, name: str) -> Mission:
    """As `find`, for what only a mission that goes on may do."""
    mission = find(reader, name)
    if mission.standing.ended:
        raise InputError(f"{mission.id} is {mission.standing.ended}. Grant a new mission.")
    return mission


def _lift(writer: Writer, mission: Mission, kinds: Sequence[StopKind]) -> None:
    if kinds:
        writer.append(mission.id, Role.OPERATOR, facts.Resumed(lifted=tuple(kinds)))


def _extend(mission: Mission) -> str:
    return f"Extend it with: librarian lease amend {mission.id} --extend 1d"


def _expiry(mission: Mission, new: Lease, extend: timedelta) -> datetime:
    expires_at, now = mission.standing.expires_at, datetime.now(UTC)
    if new.expires_in != mission.lease.expires_in:
        expires_at = mission.grant.granted_at + timedelta(seconds=parse_duration(new.expires_in))
    if extend > timedelta(seconds=LONGEST_LEASE) - max(expires_at - now, timedelta()):
        raise InputError("A lease lasts at most 3650 days. Extend it by less.")
    return max(expires_at, now) + extend if extend else expires_at


def _raised(old: Budget, new: Budget) -> bool:
    limits = ((old.calls, new.calls), (old.bytes_written, new.bytes_written))
    return any(was is not None and (now is None or now > was) for was, now in limits)


def _added(old: Lease, new: Lease, key: str) -> tuple[str, ...]:
    return tuple(root for root in getattr(new, key) if root not in getattr(old, key))


def _accept_roots(writer: Writer, mission: Mission) -> None:
    """Take the folders that are there now for the roots, unless one looks unplugged."""
    found = identify(mission.lease)
    for root in mission.survey().absent:
        if root not in found or not mission.grant.roots[root].may_become(found[root], root):
            raise InputError(
                f"{root} is missing or empty, like an unplugged drive. Connect it, and the stop "
                f"lifts by itself; or name another folder with: librarian lease amend {mission.id}"
            )
    fact = facts.Amended(
        lease=mission.lease,
        digest=mission.grant.digest,
        expires_at=mission.standing.expires_at,
        roots=mission.grant.roots | found,
    )
    writer.append(mission.id, Role.OPERATOR, fact)


def fresh_id(reader: Reader, name: str) -> str:
    stem = re.sub(r"\W+", "-", name.lower())[:40].strip("-") or "mission"
    taken = reader.rows(GRANTS, stem)
    return next(mission for n in count(1) if (mission := f"{stem}-{n}") not in taken)


def arguments_of(reader: Reader, waiting: Waiting) -> Json | None:
    """The arguments as they will run. None if they were erased from the journal."""
    reply = reader.resolve(waiting.receipt, None)
    if reply and isinstance(reply.fact, Declined):
        earlier = reader.entries(reply.mission, [Replied], before=reply.seq, newest_first=True)
        reply = next(
            e for e in earlier if getattr(e.fact, "fingerprint", "") == waiting.fingerprint
        )
    assert reply is not None and isinstance(reply.fact, Replied)  # noqa: PT018
    return (reader.body(reply.fact.call) or {}).get("arguments")


def locate(reader: Reader, word: str) -> tuple[str, str | None]:
    """The mission and the receipt that one word means. A mission's name goes before a receipt."""
    if lookup(reader, word) or (entry := reader.resolve(word, None)) is None:
        return word, None
    if not entry.mission:
        raise InputError(f"{word} is no call. `librarian lease show` lists those that wait.")
    return entry.mission, word
