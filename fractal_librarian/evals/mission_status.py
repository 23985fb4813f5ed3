"""Builds the reply to `mission.status`, for an agent that has lost its context.

`overview` summarises the mission within a token budget. `next_step` picks the first of these that
applies:

1. The mission is stopped or has ended: say so.
2. A job is running: wait for it.
3. The proofs are enough: complete the mission.
4. The operator has approved a call: send it again.
5. An earlier reply suggested a step towards the goal: take that step.
6. Otherwise, give a general step based on the lease.

Step 5 reads the step that is stored as data with each reply. A reply that was erased, or recorded
by release 0.1.0, has none and is skipped.
"""

from dataclasses import replace
from datetime import UTC, datetime

from fractal_librarian.base.quantities import format_duration
from fractal_librarian.broker import jobs, replies
from fractal_librarian.broker.replies import Done, Step
from fractal_librarian.broker.reply_recorder import NEXT_STEP, stored_step
from fractal_librarian.broker.search.token_cost import estimate_tokens
from fractal_librarian.evals.beliefs import (
    BELIEFS,
    Belief,
    BeliefKind,
    BeliefState,
    MissionBeliefs,
    by_urgency,
    lines,
)
from fractal_librarian.journal import Entry, Journal, Json, Reader, to_json
from fractal_librarian.lease.admission import decline_reason
from fractal_librarian.lease.decision import check_halted, missing_proofs
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.mission_state import Mission, load
from fractal_librarian.lease.stops import StopKind
from fractal_librarian.lease.terms import always_allowed, proves_an_archive

TOKEN_BUDGET = 285
"""The target size of the result plus `next`. Only beliefs and older jobs are dropped to meet it."""
_MIN_BELIEF_TOKENS = 45
_FINISHED_JOBS_SHOWN = 3
_DECLINED_SHOWN = 2
_PERMISSION_FIELDS = {"sources", "destinations", "workspaces", "allow", "ask", "deny"}
_MAX_REPEATED_LENGTH = 600


def next_step(
    journal: Journal, reader: Reader, mission: Mission, known_jobs: list[jobs.Job]
) -> Step | str:
    """Return what the agent should do next. `known_jobs` must include all unfinished jobs."""
    state = mission.state
    unfinished = [job for job in known_jobs if job.outcome is None]
    if halted := check_halted(state, datetime.now(UTC)):
        stop = state.latest_stop
        asked = any(job.capability == "mentor.ask" for job in unfinished)
        if asked and stop and stop.kind is StopKind.LOOP:
            return "Your question is with the mentor. End your turn: an answer clears this stop."
        return replies.after_stop(halted.stop or stop)
    if running := next((job for job in unfinished if not always_allowed(job.capability)), None):
        return jobs.running(journal, running).next
    if finish := replies.completion_step(mission.lease, state):
        return finish
    beliefs = reader.row(BELIEFS, mission.id) or MissionBeliefs()
    active = [
        belief for belief in by_urgency(beliefs.beliefs) if belief.state is BeliefState.ACTIVE
    ]
    for belief in active:
        if belief.kind is BeliefKind.ACTION_READY and (
            again := _repeat_call(reader, belief.cites[0], "It is approved. Send it again")
        ):
            return replace(again, approved=True)
    suggestion = _latest_step(reader, mission, beliefs) or _general_step(reader, mission)
    return _with_obstacle(reader, suggestion, active)


def overview(
    journal: Journal, reader: Reader, mission_id: str, changes: Json | None = None
) -> Done[Json]:
    """Return the mission's status and next step, leaving out empty fields."""
    mission = load(reader, mission_id)
    recent = jobs.recent(reader, mission.id, _FINISHED_JOBS_SHOWN)
    suggestion = next_step(journal, reader, mission, recent)
    described = {job.call: _describe_job(journal, reader, job) for job in recent}
    shown = [job.call for job in recent if job.outcome is None or job is recent[-1]]
    parts = _essentials(mission) | {"jobs": [described[call] for call in shown]}
    parts["changes"] = changes
    parts["declined"] = [
        {"name": call.name, "reason": decline_reason(reader, call)}
        for call in mission.state.declined[-_DECLINED_SHOWN:]
    ]
    if mission.state.reopened_by and not mission.state.ended:
        parts["reopened"] = (reader.body(mission.state.reopened_by) or {}).get("reason")
    room = TOKEN_BUDGET - estimate_tokens(
        replies.describe_step(mission.lease, suggestion) or replies.GO_ON
    )

    def tokens_left() -> int:
        return room - estimate_tokens(to_json(_without_empty(parts)))

    beliefs = (reader.row(BELIEFS, mission.id) or MissionBeliefs()).beliefs
    parts["beliefs"] = lines(
        beliefs, max(tokens_left() - estimate_tokens(',"beliefs":[]'), _MIN_BELIEF_TOKENS)
    )
    for call in reversed(described):
        if call not in shown and estimate_tokens(to_json(described[call])) < tokens_left():
            shown = sorted((*shown, call))
            parts["jobs"] = [described[call] for call in shown]
    return Done(_without_empty(parts), suggestion, whole=True)


def figures_of(reader: Reader, entry: Entry) -> Json:
    """Return the numbers and booleans in a reply's result, or its error message."""
    assert isinstance(entry.fact, Replied)
    body = reader.body(entry.seq) or {}
    figures: Json = {"name": entry.fact.name, "status": entry.fact.status}
    if "error" in body:
        return {**figures, "error": body["error"]["message"][:200]}
    result = body.get("result", {})
    return {**figures, "result": {k: v for k, v in result.items() if isinstance(v, int | float)}}


def _essentials(mission: Mission) -> Json:
    lease, state, now = mission.lease, mission.state, datetime.now(UTC)
    return {
        "mission": mission.id,
        "state": state.status(now),
        "proved": mission.proved,
        "goal": lease.goal,
        **lease.model_dump(include=_PERMISSION_FIELDS),
        "expires_in": format_duration(max((state.expires_at - now).total_seconds(), 0)),
        "calls_left": None if lease.budget.calls is None else lease.budget.calls - state.calls,
        "stops": [stop.explain(mission.id) for stop in state.stops],
        "waiting": list(dict.fromkeys(waiting.name for waiting in state.waiting)),
        "to_prove": missing_proofs(lease, state),
    }


def _describe_job(journal: Journal, reader: Reader, job: jobs.Job) -> Json:
    if job.outcome and (outcome := reader.entry(job.outcome)):
        return {"job": job.name, "receipt": outcome.receipt, **figures_of(reader, outcome)}
    return {"status": job.status, **jobs.running(journal, job).result}


def _without_empty(parts: Json) -> Json:
    return {key: part for key, part in parts.items() if part not in (None, [], ())}


def _latest_step(reader: Reader, mission: Mission, beliefs: MissionBeliefs) -> Step | str | None:
    """Return the last suggested step towards the goal, ignoring later detours and failures."""
    lease = mission.lease
    # Capabilities that share a prefix with a proof lead to it, as `archive.*` do.
    prefixes = tuple(f"{name.partition('.')[0]}." for name in lease.done_when)
    leads = sorted(beliefs.leads.items(), key=lambda lead: (lead[0].startswith(prefixes), lead[1]))
    for name, seq in reversed(leads):
        body = reader.body(seq) or {}
        if NEXT_STEP not in body:  # erased, or recorded by release 0.1.0
            continue
        step, suggestion = stored_step(body), str(body["next"])
        # The proofs are no longer enough, or `next_step` would already have said to finish.
        outdated = step is not None and step.name == "mission.complete"
        if step and not outdated:
            if name.startswith(prefixes) or not _tried_since(beliefs, seq, step):
                return step
        elif name in lease.done_when:
            if outdated or max(beliefs.last_lift, mission.state.last_change) > seq:
                return _repeat_call(reader, seq, "Check again")
            return f"{suggestion} When something has changed, invoke {name} again."
        elif name.startswith(prefixes):
            return suggestion
    return None


def _general_step(reader: Reader, mission: Mission) -> Step | str:
    lease, last = mission.lease, mission.state.last_work
    if proves_an_archive(lease) and lease.sources and lease.offers("files.inventory"):
        return Step("Begin by looking", "files.inventory", {"path": lease.sources[0]})
    if last and not lease.done_when and (step := stored_step(reader.body(last) or {})):
        return step
    if not last and (folders := lease.sources + lease.workspaces) and lease.offers("files.list"):
        return Step("Begin by looking", "files.list", {"path": folders[0]})
    return replies.towards_goal(lease, changed=mission.state.has_changed)


def _with_obstacle(reader: Reader, suggestion: Step | str, active: list[Belief]) -> Step | str:
    """Add a warning to the step if it keeps failing, or replace it if it awaits approval."""
    for belief in active:
        if not isinstance(suggestion, Step) or suggestion.name != belief.name:
            continue
        if belief.kind is BeliefKind.USER_APPROVAL_PENDING:
            return f"Tell the operator to approve {belief.receipts[0]}. Then end your turn."
        if belief.kind is BeliefKind.FAILURE_SIGNATURE_ACTIVE and belief.times > 1:
            error = (reader.body(belief.cites[-1]) or {}).get("error", {})
            cause = str(error.get("message", belief.claim))[:200].rstrip(".")
            warning = f"{belief.name} keeps failing: {cause}. Fix that first, or invoke mentor.ask."
            return replace(suggestion, purpose=f"{warning} {suggestion.purpose}")
    return suggestion


def _tried_since(beliefs: MissionBeliefs, seq: int, step: Step) -> bool:
    failure_kinds = (BeliefKind.FAILURE_SIGNATURE_ACTIVE, BeliefKind.ACTION_BLOCKED)
    failed = [(b.name, b.cites[-1]) for b in beliefs.beliefs if b.kind in failure_kinds]
    return any(at > seq and name == step.name for name, at in (*beliefs.leads.items(), *failed))


def _repeat_call(reader: Reader, seq: int, purpose: str) -> Step | None:
    """Return a step that repeats the call behind reply `seq`, unless it is erased or too long."""
    reply = _reply(reader, seq)
    request = reader.body(reply.call) if reply and not reply.runtime else None
    if not (reply and request and isinstance(arguments := request.get("arguments"), dict)):
        return None
    step = Step(purpose, reply.name, arguments)
    return step if len(str(step)) <= _MAX_REPEATED_LENGTH else None


def _reply(reader: Reader, seq: int) -> Replied | None:
    entry = reader.entry(seq)
    return entry.fact if entry and isinstance(entry.fact, Replied) else None
