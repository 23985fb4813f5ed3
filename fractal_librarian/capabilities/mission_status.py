"""What an agent that remembers nothing should do next.

Where a mission stands, in few enough words to give an agent that has lost its context.
"""

from datetime import UTC, datetime

from fractal_librarian.base.quantities import spell_duration
from fractal_librarian.broker import jobs, replies
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import Done, Step
from fractal_librarian.broker.search.results import tokens_in
from fractal_librarian.evals.beliefs import (
    BELIEFS,
    Belief,
    Kind,
    Maintained,
    State,
    by_urgency,
    lines,
)
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.lease.admission import why_declined
from fractal_librarian.lease.decision import halt, proves_an_archive, unproved
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import Mission, load
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.lease.terms import on_desk

_A_CALL = 'invoke {"name":"'
_LONGEST_REPEATED = 600


def what_now(broker: Broker, reader: Reader, mission: Mission, some: list[jobs.Job]) -> Step | str:
    standing = mission.standing
    unfinished = [job for job in some if job.outcome is None]
    if halted := halt(standing, datetime.now(UTC)):
        held = standing.latest_stop
        asked = any(job.capability == "mentor.ask" for job in unfinished)
        if asked and held and held.kind is StopKind.LOOP:
            return "Your question is with the mentor. End your turn: an answer lifts this stop."
        return replies.after_stop(halted.stop or held)
    if running := next((job for job in unfinished if not on_desk(job.capability)), None):
        return broker.runner.running(running).next
    if finish := replies.to_completion(mission.lease, standing):
        return finish
    state = reader.row(BELIEFS, mission.id) or Maintained()
    active = [belief for belief in by_urgency(state.beliefs) if belief.state is State.ACTIVE]
    for belief in active:
        if belief.kind is Kind.ACTION_READY and (
            again := _again(reader, belief.cites[0], "It is approved. Send it again")
        ):
            return f"{again}."
    advice = _thread(reader, mission, state) or _beginning(reader, mission)
    return _warned(reader, advice, active)


def _thread(reader: Reader, mission: Mission, state: Maintained) -> Step | str | None:
    """The advice of the last step towards the goal, whatever detours and failures came after."""
    lease = mission.lease
    # Capabilities that share a prefix with a proof are the way to it, as `archive.*` are.
    way = tuple(f"{name.partition('.')[0]}." for name in lease.done_when)
    leads = sorted(state.leads.items(), key=lambda lead: (lead[0].startswith(way), lead[1]))
    for name, seq in reversed(leads):
        if not (advice := str((reader.body(seq) or {}).get("next", ""))):
            continue
        outdated = _names(advice, "mission.complete")
        if _A_CALL in advice and not outdated:
            if name.startswith(way) or not _tried_since(state, seq, advice):
                return advice
        elif name in lease.done_when:
            if outdated or max(state.last_lift, mission.standing.last_change) > seq:
                return _again(reader, seq, "Check again")
            return f"{advice} When something has changed, invoke {name} again."
        elif name.startswith(way):
            return advice
    return None


def _beginning(reader: Reader, mission: Mission) -> Step | str:
    lease, last = mission.lease, mission.standing.last_work
    advice = str((reader.body(last) or {}).get("next", ""))
    if last and not lease.done_when:
        return advice if _A_CALL in advice else replies.GO_ON
    # Only a photo mission's inventory leads on, so any other mission looks once.
    if last and not proves_an_archive(lease):
        return f"{replies.GO_ON} Then prove it with {', '.join(lease.done_when)}."
    if lease.sources and lease.offers("files.inventory"):
        return Step("Begin by looking", "files.inventory", {"path": lease.sources[0]})
    return "Use discover with a few words of the goal."


def _warned(reader: Reader, advice: Step | str, active: list[Belief]) -> Step | str:
    """The advice, after what stands in its way."""
    for belief in active:
        if not _names(str(advice), belief.name):
            continue
        if belief.kind is Kind.USER_APPROVAL_PENDING:
            return f"Tell the operator to approve {belief.receipts[0]}. Then end your turn."
        if belief.kind is Kind.FAILURE_SIGNATURE_ACTIVE and belief.times > 1:
            error = (reader.body(belief.cites[-1]) or {}).get("error", {})
            why = str(error.get("message", belief.claim))[:200].rstrip(".")
            first = "Mend that first, or invoke mentor.ask."
            return f"{belief.name} keeps failing: {why}. {first} {advice}"
    return advice


def _tried_since(state: Maintained, seq: int, advice: str) -> bool:
    setbacks = (Kind.FAILURE_SIGNATURE_ACTIVE, Kind.ACTION_BLOCKED)
    failed = [(b.name, b.cites[-1]) for b in state.beliefs if b.kind in setbacks]
    return any(at > seq and _names(advice, name) for name, at in (*state.leads.items(), *failed))


def _again(reader: Reader, seq: int, purpose: str) -> Step | None:
    """The call that a reply answered, unless it is erased or too long to repeat."""
    reply = _reply(reader, seq)
    asked = reader.body(reply.call) if reply and not reply.runtime else None
    if not (reply and asked and isinstance(arguments := asked.get("arguments"), dict)):
        return None
    step = Step(purpose, reply.name, arguments)
    return step if len(str(step)) <= _LONGEST_REPEATED else None


def _reply(reader: Reader, seq: int) -> Replied | None:
    entry = reader.entry(seq)
    return entry.fact if entry and isinstance(entry.fact, Replied) else None


def _names(advice: str, capability: str) -> bool:
    return f'{_A_CALL}{capability}"' in advice


TOKENS = 285
"""The aim for the result and its `next`. Only beliefs and older jobs give way to it."""

_LEAST_FOR_BELIEFS = 45
_FINISHED_JOBS_SHOWN = 3
_DECLINED_SHOWN = 2
_AUTHORITY = {"sources", "destinations", "workspaces", "allow", "ask", "deny"}


def overview(broker: Broker, reader: Reader, mission_id: str) -> Done[Json]:
    """Where a mission stands and what to do next, without the parts that are empty."""
    mission = load(reader, mission_id)
    recent = jobs.recent(reader, mission.id, _FINISHED_JOBS_SHOWN)
    advice = what_now(broker, reader, mission, recent)
    described = {job.call: _describe(broker, reader, job) for job in recent}
    shown = [job.call for job in recent if job.outcome is None or job is recent[-1]]
    parts = _essentials(mission) | {"jobs": [described[call] for call in shown]}
    parts["declined"] = [
        {"name": call.name, "reason": why_declined(reader, call)}
        for call in mission.standing.declined[-_DECLINED_SHOWN:]
    ]
    room = TOKENS - tokens_in(replies.spell(mission.lease, advice) or replies.GO_ON)

    def left() -> int:
        return room - tokens_in(to_json(_filled(parts)))

    beliefs = (reader.row(BELIEFS, mission.id) or Maintained()).beliefs
    parts["beliefs"] = lines(beliefs, max(left() - tokens_in(',"beliefs":[]'), _LEAST_FOR_BELIEFS))
    for call in reversed(described):
        if call not in shown and tokens_in(to_json(described[call])) < left():
            shown = sorted((*shown, call))
            parts["jobs"] = [described[call] for call in shown]
    return Done(_filled(parts), advice, whole=True)


def figures_of(reader: Reader, entry: Entry) -> Json:
    """What a reply really said: its numbers and flags, or its error."""
    assert isinstance(entry.fact, Replied)
    body = reader.body(entry.seq) or {}
    figures: Json = {"name": entry.fact.name, "status": entry.fact.status}
    if "error" in body:
        return {**figures, "error": body["error"]["message"][:200]}
    result = body.get("result", {})
    return {**figures, "result": {k: v for k, v in result.items() if isinstance(v, int | float)}}


def _essentials(mission: Mission) -> Json:
    lease, standing, now = mission.lease, mission.standing, datetime.now(UTC)
    return {
        "mission": mission.id,
        "state": standing.state(now),
        "goal": lease.goal,
        **lease.model_dump(include=_AUTHORITY),
        "expires_in": spell_duration(max((standing.expires_at - now).total_seconds(), 0)),
        "calls_left": None if lease.budget.calls is None else lease.budget.calls - standing.calls,
        "stops": [stop.explain(mission.id) for stop in standing.stops],
        "waiting": list(dict.fromkeys(waiting.name for waiting in standing.waiting)),
        "to_prove": unproved(lease, standing),
    }


def _describe(broker: Broker, reader: Reader, job: jobs.Job) -> Json:
    if job.outcome and (outcome := reader.entry(job.outcome)):
        return {"job": job.name, "receipt": outcome.receipt, **figures_of(reader, outcome)}
    return {"status": job.status, **broker.runner.running(job).result}


def _filled(parts: Json) -> Json:
    return {key: part for key, part in parts.items() if part not in (None, [], ())}
