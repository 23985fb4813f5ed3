"""The operator's actions on missions and tokens. Each is one durable transaction."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import real_path
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.text import nearest
from fractal_librarian.journal import Journal, Json, Reader, Role, Writer
from fractal_librarian.journal.reserve import using_reserve
from fractal_librarian.journal.store import DamagedRow
from fractal_librarian.lease import facts, tokens
from fractal_librarian.lease.argument_rules import unenforceable
from fractal_librarian.lease.facts import Declined, Replied
from fractal_librarian.lease.mission_state import GRANTS, Mission, MissionStatus, PendingCall, load
from fractal_librarian.lease.stops import Stop, StopKind
from fractal_librarian.lease.terms import MAX_LEASE_SECONDS, ROOT_KEYS, Budget, Lease
from fractal_librarian.lease.veto import VetoArm
from fractal_librarian.lease.volumes import grant_problems, identify_roots, prepare_roots

_MAX_REASON_LENGTH = 1000
_REOPENABLE = (MissionStatus.COMPLETE, MissionStatus.GIVEN_UP)


@dataclass(frozen=True)
class NewMission:
    mission: str
    token: str


def grant(journal: Journal, lease: Lease) -> NewMission:
    """Start a mission under this lease. Its roots must already be real paths."""
    private = (real_path(journal.path.parent),)
    if problems := list(unenforceable(lease)):
        raise InputError("\n".join(problems))
    prepare_roots(lease, private)
    expires_at = datetime.now(UTC) + timedelta(seconds=parse_duration(lease.expires_in))
    fact = facts.Granted(
        lease=lease,
        digest=lease.digest(),
        expires_at=expires_at,
        private=private,
        roots=identify_roots(lease),
        arm=secrets.choice(list(VetoArm)) if lease.veto == "random" else None,
    )
    with journal.writing() as writer:
        mission = next_id(writer, lease.name)
        writer.append(mission, Role.OPERATOR, fact)
        return NewMission(mission, tokens.create(writer, Role.AGENT, mission, "grant"))


def resume(journal: Journal, name: str) -> tuple[Stop, ...]:
    """Clear all of a mission's stops, and return them."""
    with journal.writing() as writer:
        mission = find_open(writer, name)
        if mission.state.status(datetime.now(UTC)) is MissionStatus.EXPIRED:
            raise InputError(f"The lease of {mission.id} has expired. {_extend(mission)}")
        if mission.state.stopped_by(StopKind.MISSING_HARDWARE) and mission.root_problems().absent:
            _accept_roots(writer, mission)
        _clear_stops(writer, mission, [stop.kind for stop in mission.state.stops])
        return mission.state.stops


def amend(
    journal: Journal,
    name: str,
    change: Callable[[Lease], Lease] = lambda lease: lease,
    *,
    extend: timedelta = timedelta(),
    reason: str = "",
) -> Mission:
    """Change a mission's lease, and clear the stops that the new terms resolve.

    `change` returns the new lease, with real paths as roots. `extend` counts from the old expiry,
    or from now if that has passed.
    """
    with journal.writing() as writer:
        mission = find_open(writer, name)
        old, new = mission.lease, change(mission.lease)
        expires_at = _expiry(mission, new, extend)
        if new == old and expires_at == mission.state.expires_at:
            raise InputError("That changes nothing. Give --set KEY=VALUE or --extend DURATION.")
        if new.veto not in (old.veto, "off"):
            raise InputError("A veto cannot be turned on later. Grant a new mission to use it.")
        added = new.but(**{key: _added(old, new, key) for key in ROOT_KEYS})
        # Check all roots, since old and new may clash, but ignore problems that already existed.
        known = {*grant_problems(old, mission.state.private), *unenforceable(old)}
        found = (*grant_problems(new, mission.state.private), *unenforceable(new))
        if problems := [problem for problem in found if problem not in known]:
            raise InputError("\n".join(problems))
        prepare_roots(added, mission.state.private)
        kept = {
            root: known.but(occupied=known.occupied and root in new.sources)
            for root, known in mission.grant.roots.items()
            if root in new.roots
        }
        fact = facts.Amended(
            lease=new,
            digest=new.digest(),
            expires_at=expires_at,
            roots=identify_roots(added) | kept,
        )
        writer.append(mission.id, Role.OPERATOR, fact, {"reason": reason} if reason else None)
        resolved = {
            StopKind.EXPIRY: expires_at > datetime.now(UTC),
            StopKind.UNENFORCEABLE: not any(unenforceable(new)),
            StopKind.BUDGET: _budget_raised(old.budget, new.budget, mission.state.stops),
        }
        _clear_stops(writer, mission, [s.kind for s in mission.state.stops if resolved.get(s.kind)])
        return load(writer, mission.id)


def approve(journal: Journal, name: str, receipt: str | None = None) -> PendingCall:
    """Allow one call to run once.

    `receipt` may be omitted if only one call is waiting. It may also name a declined call.
    """
    with journal.writing() as writer:
        mission = find_open(writer, name)
        call = _choose_call(writer, mission, receipt, mission.state.declined)
        writer.append(mission.id, Role.OPERATOR, facts.Approved(fingerprint=call.fingerprint))
        return call


def decline(journal: Journal, name: str, receipt: str | None, reason: str) -> PendingCall:
    """Refuse a call that is waiting, or that was approved and has not run yet.

    The agent is given the reason whenever it sends that call.
    """
    reason = _checked_reason(reason)
    with journal.writing() as writer:
        mission = find_open(writer, name)
        call = _approved_call(writer, mission, receipt) or _choose_call(writer, mission, receipt)
        fact = facts.Declined(name=call.name, fingerprint=call.fingerprint)
        writer.append(mission.id, Role.OPERATOR, fact, {"reason": reason})
        return call


def reopen(journal: Journal, name: str, reason: str) -> Mission:
    """Let a mission that was completed or given up continue, with the same tokens and expiry."""
    reason = _checked_reason(reason)
    with journal.writing() as writer:
        mission = find(writer, name)
        if not (ended := mission.state.ended):
            raise InputError(f"{mission.id} has not ended, so there is nothing to reopen.")
        if ended not in _REOPENABLE:
            raise InputError(f"{mission.id} is {ended}, which is permanent. Grant a new mission.")
        writer.append(mission.id, Role.OPERATOR, facts.Reopened(), {"reason": reason})
        return load(writer, mission.id)


def _checked_reason(reason: str) -> str:
    if not 0 < len(reason := reason.strip()) <= _MAX_REASON_LENGTH:
        raise InputError(f"Give a reason of 1 to {_MAX_REASON_LENGTH:,} characters, for the agent.")
    return reason


def revoke(journal: Journal, name: str, *, by_id: bool = False) -> str:
    """End a mission permanently and return its id.

    A mission that was completed or given up keeps that ending, and loses its tokens. With `by_id`,
    raise LookupError if `name` is only the name of a lease.
    """

    def act(writer: Writer) -> str:
        mission = load(writer, name) if by_id else find(writer, name)
        if not mission.state.ended:
            writer.append(mission.id, Role.OPERATOR, facts.Revoked())
        elif mission.state.ended in _REOPENABLE:
            for bearer in writer.rows(tokens.TOKENS).values():
                if bearer.mission == mission.id:
                    tokens.revoke(writer, bearer)
        return mission.id

    return _write_despite_damage(journal, act)


def _write_despite_damage(journal: Journal, act: Callable[[Writer], str]) -> str:
    """Run a transaction even if the disk is full or a derived row is damaged."""
    with using_reserve(journal.path.parent):
        with suppress(DamagedRow), journal.writing() as writer:
            return act(writer)
        with journal.writing() as writer:
            writer.rebuild(everything=True)
            return act(writer)


def _approved_call(reader: Reader, mission: Mission, receipt: str | None) -> PendingCall | None:
    """Return the call that a receipt names, if it has an approval that is not yet used."""
    entry = reader.resolve(receipt, mission.id) if receipt else None
    if entry and isinstance(call := entry.fact, facts.Called | facts.Replied):
        unused = call.fingerprint in mission.state.approved
        found = PendingCall(name=call.name, receipt=entry.receipt, fingerprint=call.fingerprint)
        return found if unused else None
    return None


def _choose_call(
    reader: Reader, mission: Mission, receipt: str | None, declined: Sequence[PendingCall] = ()
) -> PendingCall:
    """Return the call that a receipt names or, with no receipt, the only waiting call."""
    waiting = mission.state.waiting
    entry = reader.resolve(receipt, mission.id) if receipt else None
    fingerprint = getattr(entry.fact, "fingerprint", None) if entry else None
    named = [call for call in (*waiting, *declined) if call.fingerprint == fingerprint]
    if len(found := named if receipt else waiting) == 1:
        return found[0]
    if listed := ", ".join(f"{call.receipt} ({call.name})" for call in waiting):
        raise InputError(f"Give the receipt of a waiting call: {listed}.")
    raise InputError(f"No call of {mission.id} waits for approval.")


def issue_token(journal: Journal, role: Role, mission: str | None, label: str) -> str:
    if (role is Role.AGENT) != (mission is not None):
        raise InputError("An agent's token needs --mission, and no other token takes one.")
    with journal.writing() as writer:
        if role is Role.MENTOR and not label.strip():
            label = _unused_mentor_label(writer)
        return tokens.create(writer, role, find_open(writer, mission).id if mission else "", label)


def _unused_mentor_label(reader: Reader) -> str:
    """Tokens with one name count as one mentor, and a token without a label is named "mentor"."""
    taken = {bearer.label or bearer.role for bearer in reader.rows(tokens.TOKENS).values()}
    numbered = (f"mentor {number}" for number in count(2))
    return next(label for label in numbered if label not in taken) if "mentor" in taken else ""


def revoke_token(journal: Journal, token_or_id: str) -> str:
    def act(writer: Writer) -> str:
        by_id = {bearer.id: bearer for bearer in writer.rows(tokens.TOKENS).values()}
        bearer = by_id.get(token_or_id) or tokens.bearer_of(writer, token_or_id)
        if bearer is None:
            raise InputError("No active token has that id. `librarian token list` shows them.")
        tokens.revoke(writer, bearer)
        return bearer.id

    return _write_despite_damage(journal, act)


def find(reader: Reader, name: str) -> Mission:
    """Return the mission with this id, or else the newest whose lease has this name."""
    if mission := lookup(reader, name):
        return mission
    recent = reader.entries(kinds=[facts.Granted], newest_first=True, limit=20)
    raise InputError(
        f"There is no mission {name!r}. {nearest(name, [e.mission for e in recent][::-1])}"
    )


def lookup(reader: Reader, name: str) -> Mission | None:
    """Like `find`, but return None. Skips other missions' rows, which might be damaged."""
    with suppress(LookupError):
        return load(reader, name)
    for entry in reader.entries(kinds=[facts.Granted], newest_first=True):
        if isinstance(entry.fact, facts.Granted) and entry.fact.lease.name == name:
            return load(reader, entry.mission)
    return None


def find_open(reader: Reader, name: str) -> Mission:
    """Like `find`, but raise InputError if the mission has ended."""
    mission = find(reader, name)
    if ended := mission.state.ended:
        fix = "Grant a new mission"
        if ended in _REOPENABLE:
            fix += f", or run: librarian lease reopen {mission.id} --reason WHY"
        raise InputError(f"{mission.id} is {ended.text(proved=mission.proved)}. {fix}.")
    return mission


def _clear_stops(writer: Writer, mission: Mission, kinds: Sequence[StopKind]) -> None:
    if kinds:
        writer.append(mission.id, Role.OPERATOR, facts.Resumed(lifted=tuple(kinds)))


def _extend(mission: Mission) -> str:
    return f"Extend it with: librarian lease amend {mission.id} --extend 1d"


def _expiry(mission: Mission, new: Lease, extend: timedelta) -> datetime:
    expires_at, now = mission.state.expires_at, datetime.now(UTC)
    if new.expires_in != mission.lease.expires_in:
        expires_at = mission.grant.granted_at + timedelta(seconds=parse_duration(new.expires_in))
    if extend > timedelta(seconds=MAX_LEASE_SECONDS) - max(expires_at - now, timedelta()):
        raise InputError("A lease lasts at most 3650 days. Extend it by less.")
    return max(expires_at, now) + extend if extend else expires_at


def _budget_raised(old: Budget, new: Budget, stops: Sequence[Stop]) -> bool:
    """Return whether the limit that stopped the mission rose, or any if the stop names none."""
    keys = [stop.limit for stop in stops if stop.limit] or ["calls", "bytes_written", "tokens"]
    limits = ((getattr(old, key), getattr(new, key)) for key in keys)
    return any(was is not None and (now is None or now > was) for was, now in limits)


def _added(old: Lease, new: Lease, key: str) -> tuple[str, ...]:
    return tuple(root for root in getattr(new, key) if root not in getattr(old, key))


def _accept_roots(writer: Writer, mission: Mission) -> None:
    """Record the current folders as the roots. Raise InputError if one looks unplugged."""
    found = identify_roots(mission.lease)
    for root in mission.root_problems().absent:
        if root not in found or not mission.grant.roots[root].may_become(found[root], root):
            raise InputError(
                f"{root} is missing or empty, like an unplugged drive. Connect it, and the stop "
                f"clears by itself; or name another folder with: librarian lease amend {mission.id}"
            )
    fact = facts.Amended(
        lease=mission.lease,
        digest=mission.grant.digest,
        expires_at=mission.state.expires_at,
        roots=mission.grant.roots | found,
    )
    writer.append(mission.id, Role.OPERATOR, fact)


def next_id(reader: Reader, name: str) -> str:
    stem = re.sub(r"\W+", "-", name.lower())[:40].strip("-") or "mission"

    def is_free(number: int) -> bool:
        return reader.row(GRANTS, f"{stem}-{number}") is None

    # Numbers are given out in order, so a binary search finds the first free one.
    limit = next(2**power for power in count() if is_free(2**power))
    return f"{stem}-{bisect_left(range(limit), True, lo=limit // 2 + 1, key=is_free)}"


def arguments_of(reader: Reader, waiting: PendingCall) -> Json | None:
    """Return a pending call's arguments, or None if they were erased from the journal."""
    reply = reader.resolve(waiting.receipt, None)
    if reply and isinstance(reply.fact, Declined):
        earlier = reader.entries(reply.mission, [Replied], before=reply.seq, newest_first=True)
        reply = next(
            e for e in earlier if getattr(e.fact, "fingerprint", "") == waiting.fingerprint
        )
    assert reply is not None and isinstance(reply.fact, Replied)  # noqa: PT018
    return (reader.body(reply.fact.call) or {}).get("arguments")


def locate(reader: Reader, word: str) -> tuple[str, str | None]:
    """Interpret a word as a mission's name or, failing that, a receipt.

    Return the mission and the receipt, if any.
    """
    if lookup(reader, word) or (entry := reader.resolve(word, None)) is None:
        return word, None
    if not entry.mission:
        raise InputError(f"{word} is not a call. `librarian lease show` lists waiting calls.")
    return entry.mission, word
