"""Where a mission stands, in few enough words to give an agent that has lost its context."""

from datetime import UTC, datetime

from fractal_librarian.broker import guidance, jobs
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import Done
from fractal_librarian.broker.search.cards import tokens_in
from fractal_librarian.capabilities.bearings import what_now
from fractal_librarian.evals.beliefs import BELIEFS, Maintained, lines
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.lease.admission import why_declined
from fractal_librarian.lease.completion import unproved
from fractal_librarian.lease.facts import Replied
from fractal_librarian.lease.quantities import spell_duration
from fractal_librarian.lease.standing import Mission, load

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
    room = TOKENS - tokens_in(guidance.spell(mission.lease, advice) or guidance.GO_ON)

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
