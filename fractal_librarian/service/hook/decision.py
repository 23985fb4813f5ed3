"""What an agent is told as a conversation starts. It decides nothing, and records nothing.

Decides and records a call that the runtime will run itself. It is cleared, never witnessed.
"""

import logging
import os
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from fractal_librarian.broker import replies
from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import AFTER_DECLINE
from fractal_librarian.evals.reason.routing import Stage, scaffold, tier_of
from fractal_librarian.journal import Journal, Json, Role, Writer
from fractal_librarian.lease import admission
from fractal_librarian.lease.admission import Ticket, judge_refusal
from fractal_librarian.lease.decision import Decision, Request, Rule, judge_spending, within
from fractal_librarian.lease.facts import Effect, Spent, Status
from fractal_librarian.lease.mission_state import Mission, State, load
from fractal_librarian.lease.terms import RUNTIME, Access
from fractal_librarian.lease.tokens import mission_of
from fractal_librarian.service.hook import answers, tools
from fractal_librarian.service.hook.answers import Answer
from fractal_librarian.service.hook.tools import MalformedError, Meaning, ToolCall
from fractal_librarian.service.wiring import bearing_of

_GATE = "Before you report a result, invoke reason.verdict_gate with your receipts."


def context(mission: Mission) -> str:
    lease = mission.lease
    if mission.standing.ended:
        return f"Mission {mission.id} is {mission.standing.ended}."
    parts = [
        f"Mission {mission.id}. Invoke mission.status to see where it stands.",
        scaffold(lease.goal, (Stage.INTAKE, Stage.ROUTE), tier_of(lease.model)),
    ]
    if lease.offers("reason.route"):
        parts.append("For another hard question, invoke reason.route with it as the task.")
    if lease.offers("reason.verdict_gate"):
        parts.append(_GATE)
    return "\n\n".join(parts)


log = logging.getLogger(__name__)

BAD_TOKEN = answers.undecided("LIBRARIAN_TOKEN is not a mission's token")

_NEXT = replies.AFTER_SETBACK | {Status.INVALID: "Change the call."}
_CHECK_FIRST = {
    True: "Read the file first. Then send this call again.",
    False: "Run the tests or git status first. Then send this call again.",
}


def clear(journal: Journal, token: str, payload: bytes) -> Answer:
    """The answer to one hook's payload. Whatever goes wrong denies."""
    try:
        with journal.reading() as reader:
            mission = mission_of(reader, token)
            if mission is None:
                return BAD_TOKEN
            found = load(reader, mission)
        if found.standing.ended is State.REVOKED:
            said = f"stopped: {replies.REVOKED}"
            if answers.opens(payload):
                return answers.inform(said)
            return answers.halt(said, f"{mission} is revoked.")
        if answers.opens(payload):
            return answers.inform(context(found))
        call = tools.read_payload(payload)
        found = admission.current(journal, mission)
        if tools.passes(call, found.lease):
            return answers.allow("This tool needs no clearance.")
        return _clear(journal, found, call)
    except MalformedError as flaw:
        return answers.undecided(str(flaw))
    except Exception as error:
        log.exception("A hook's call could not be decided")
        return answers.undecided(type(error).__name__)


def _clear(journal: Journal, mission: Mission, call: ToolCall) -> Answer:
    flawed = None
    try:
        meaning = tools.meaning_of(call, mission.lease)
    except MalformedError as flaw:
        meaning = Meaning("", Effect.UNKNOWN)
        flawed = Decision(Status.INVALID, Rule.CONTRACT, f"{call.tool} cannot be judged: {flaw}.")
    # A model words its description anew on each try, and that makes it no other call.
    essence = {key: value for key, value in call.input.items() if key != "description"}
    given = essence if meaning.name == tools.SHELL else call.input
    request = Request(
        name=meaning.name,
        now=datetime.now(UTC),
        effect=meaning.effect,
        fingerprint=fingerprint([call.tool, given, call.cwd, [c.real for c in meaning.claims]]),
        claims=meaning.claims,
        unbound=meaning.unbound,
        roots=mission.survey(),
        bearing=bearing_of(call.tool, {"cwd": call.cwd, **call.input}, None)
        if mission.standing.watch
        else None,
    )
    arguments = {"tool": call.tool, "input": call.input, "cwd": call.cwd}
    body = {"name": meaning.name, "arguments": arguments}
    with journal.writing() as writer:
        mission = load(writer, mission.id)
        objection = flawed or _objection(mission, call, meaning)
        ticket, decision = admission.admit(
            writer, mission.id, request, body, runtime=call.tool, objection=objection
        )
        if not decision.allowed:
            return _refuse(writer, mission, ticket, decision)
        if meaning.size:
            writer.append(mission.id, Role.LIBRARIAN, Spent(size=meaning.size))
        said = {"result": {"cleared": True, "witnessed": False}, "next": replies.GO_ON}
        _reply(writer, ticket, Status.OK, None, said)
        return answers.allow(decision.reason)


def _objection(mission: Mission, call: ToolCall, meaning: Meaning) -> Decision | None:
    """What the broker's own capabilities guard against as they run, and a runtime's do not."""
    lease = mission.lease
    if meaning.name == tools.SHELL and not lease.shell.unconfined:
        reason = f"{call.tool} is an unconfined shell, and the lease lacks [shell] unconfined."
        return Decision(Status.DENIED, Rule.ALLOW, reason)
    if meaning.name.startswith(RUNTIME):
        # No root binds such a tool, so a sweeping "*" must not let it in.
        named = [p for p in (*lease.allow, *lease.ask) if p.startswith(RUNTIME)]
        if not any(fnmatchcase(meaning.name, pattern) for pattern in named):
            return Decision(Status.DENIED, Rule.ALLOW, f"The lease does not name {meaning.name}.")
    for claim in meaning.claims:
        if meaning.descends and any(within(own, claim.real) for own in mission.standing.private):
            reason = f"{claim.typed} holds the librarian's own state. Search a narrower folder."
            return Decision(Status.DENIED, Rule.ROOTS, reason)
        writes = claim.access is Access.WRITE and os.path.isfile(claim.real)
        if writes and os.stat(claim.real).st_nlink > 1:
            reason = f"{claim.typed} has hard links, so a change would reach other files."
            return Decision(Status.DENIED, Rule.ROOTS, reason)
    return judge_spending(lease, mission.standing, meaning.size) if meaning.size else None


def _refuse(writer: Writer, mission: Mission, ticket: Ticket, decision: Decision) -> Answer:
    begun = decision.stop
    if decision.status in (Status.DENIED, Status.INVALID):
        begun = judge_refusal(mission.lease, mission.standing, ticket.call.fingerprint)
    status = Status.STOPPED if begun else decision.status
    stop = begun or mission.standing.latest_stop
    advice = replies.after_stop(stop) if status is Status.STOPPED else _NEXT[status]
    if decision.rule is Rule.DECLINED and not begun:
        advice = AFTER_DECLINE
    if decision.check and not begun:
        advice = _CHECK_FIRST[decision.check[0] == "files.read"]
    code = begun.kind if begun else status
    error = {"code": code, "message": decision.reason, "rule": decision.rule}
    seq, receipt = _reply(writer, ticket, status, code, {"error": error, "next": advice})
    if begun:
        admission.latch(writer, mission.id, begun, seq)
    reason = f"{status} ({receipt}): {decision.reason} {advice}"
    if status is Status.WAITING:
        return answers.deny(f"{reason} They run: librarian lease approve {mission.id} {receipt}")
    if status is not Status.STOPPED:
        return answers.deny(reason)
    lift = f"{stop.what} To go on: {stop.explain(mission.id)['how']}" if stop else decision.reason
    return answers.halt(reason, f"{mission.id} ({receipt}): {lift}")


def _reply(
    writer: Writer, ticket: Ticket, status: Status, code: str | None, body: Json
) -> tuple[int, str]:
    entry = writer.append(ticket.mission, Role.LIBRARIAN, ticket.replied(status, code), body)
    return entry.seq, entry.receipt
