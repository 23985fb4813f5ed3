"""`jobs.*`: wait for or cancel a long-running call."""

from functools import partial

from fractal_librarian.broker import jobs
from fractal_librarian.broker.call import Call
from fractal_librarian.broker.capability import capability
from fractal_librarian.broker.replies import BrokerReply, CallResult, Done, Invalid, Running, Step
from fractal_librarian.broker.waiting import Outcome, then
from fractal_librarian.journal import Role
from fractal_librarian.lease.facts import Effect


@capability("jobs.status", effect=Effect.READ, keywords="wait poll running finished background")
def status(call: Call, job: str) -> Outcome:
    """Wait a few seconds for a job, and get its progress or its result."""
    return call.services.follow_job(_find(call, job))


@capability("jobs.cancel", effect=Effect.READ, keywords="abort kill halt")
def cancel(call: Call, job: str) -> Outcome:
    """Cancel a running job. Finished work is kept."""
    found = _find(call, job)
    if found.outcome is None:
        jobs.cancel(call.journal, found, Role.AGENT)
    return then(call.services.follow_job(found), partial(_after_cancel, found))


def _after_cancel(found: jobs.Job, result: CallResult) -> CallResult:
    if isinstance(result, BrokerReply) and (result.error or {}).get("code") == "cancelled":
        return Done({"job": found.name, "cancelled": True})
    if isinstance(result, Running):
        return result
    get_result = Step("It had already ended. For its result", "jobs.status", {"job": found.name})
    return Done({"job": found.name, "cancelled": False}, get_result)


def _find(call: Call, name: str) -> jobs.Job:
    with call.journal.reading() as reader:
        if found := jobs.find(reader, call.mission.id, name):
            return found
    list_jobs = Step("To list the jobs", "mission.status", {})
    raise Invalid("unknown_job", f"This mission has no job {name[:40]!r}.", list_jobs)
