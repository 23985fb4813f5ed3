"""Decides and records a tool call that the runtime will run itself.

The call goes through the same admission as an invoke, plus `rules.py`. The broker
never sees the result, so the call is recorded as cleared, not witnessed.
"""

import logging
from datetime import UTC, datetime

from fractal_librarian.base.errors import InputError
from fractal_librarian.broker import replies
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.prepared_call import fingerprint
from fractal_librarian.broker.replies import BrokerReply, CallError, Done, Step
from fractal_librarian.broker.reply_recorder import ReplyRecorder
from fractal_librarian.broker.schemas import ARGUMENT, PROGRAM
from fractal_librarian.journal import Journal, Role, to_json
from fractal_librarian.lease import admission
from fractal_librarian.lease.decision import Decision, Request, Rule
from fractal_librarian.lease.facts import Called, Effect, Replied, Spent, Status
from fractal_librarian.lease.mission_state import Mission, MissionStatus, load
from fractal_librarian.lease.tokens import mission_of
from fractal_librarian.lease.veto import VetoCheck
from fractal_librarian.service.hook import answers, tools
from fractal_librarian.service.hook.answers import HookAnswer
from fractal_librarian.service.hook.rules import RuntimeCall, check_runtime_call
from fractal_librarian.service.hook.tools import HookCall, MalformedPayloadError
from fractal_librarian.service.wiring import open_snapshots, veto_marks_of
from fractal_librarian.workspace.tracked_calls import begin_hooked, finish_hooked, paths_to_track

_GATE = "Before you report a result, invoke reason.verdict_gate with your receipts."


log = logging.getLogger(__name__)

BAD_TOKEN = answers.undecided("LIBRARIAN_TOKEN is not a mission's token")

_CLEARED = {"cleared": True, "witnessed": False}
_GIT_STATUS = VetoCheck(tools.SHELL, {"argv": ["git", "status"]})
_RUN_CONFINED = Step(
    f"Run it with the tool mcp__{tools.SERVER}__invoke instead",
    tools.SHELL,
    {"argv": [PROGRAM, ARGUMENT]},
)
_CHECK_FIRST = {
    True: "Read the file first. Then send this call again.",
    False: "Run the tests or git status first. Then send this call again.",
}


def session_context(mission: Mission) -> str:
    """Return the text that an agent gets when a conversation starts. Nothing is recorded."""
    lease = mission.lease
    if mission.state.ended:
        return f"Mission {mission.id} is {mission.state.ended.text(proved=mission.proved)}."
    terms = {
        "Sources, read-only": lease.sources,
        "Destinations, for new files": lease.destinations,
        "Workspaces": lease.workspaces,
        "Done when these pass": lease.done_when,
    }
    parts = [
        f"Mission {mission.id}. Invoke mission.status to see its state.",
        f"Goal: {lease.goal}",
        *(f"{label}: {to_json(values)}" for label, values in terms.items() if values),
    ]
    if lease.offers("reason.route"):
        parts.append("For a hard question, invoke reason.route with it as the task.")
    if lease.offers("reason.verdict_gate"):
        parts.append(_GATE)
    return "\n".join(parts)


def clear(journal: Journal, token: str, payload: bytes) -> HookAnswer:
    """Return the answer to one hook payload. Any error denies the call."""
    try:
        with journal.reading() as reader:
            mission = mission_of(reader, token)
            if mission is None:
                return BAD_TOKEN
            found = load(reader, mission)
        if answers.is_after_tool(payload):
            for seq in finish_hooked(open_snapshots(journal), found, answers.tool_use_of(payload)):
                _drop_overlapping_proofs(journal, mission, seq)
            return {}
        if found.state.ended is MissionStatus.REVOKED:
            said = f"stopped: {replies.REVOKED}"
            if answers.is_session_start(payload):
                return answers.add_context(said)
            return answers.halt(said, f"{mission} is revoked.")
        if answers.is_session_start(payload):
            return answers.add_context(session_context(found))
        call = tools.read_payload(payload)
        found = admission.load_current(journal, mission)
        if tools.is_exempt(call, found.lease):
            return answers.allow("The lease does not restrict this tool.")
        return _clear(journal, found, call, answers.tool_use_of(payload))
    except MalformedPayloadError as error:
        return answers.undecided(str(error))
    except Exception as error:
        log.exception("A hook's call could not be decided")
        return answers.undecided(type(error).__name__)


def _clear(journal: Journal, mission: Mission, call: HookCall, tool_use: str) -> HookAnswer:
    malformed = None
    try:
        runtime_call = tools.interpret(call, mission.lease)
    except MalformedPayloadError as error:
        runtime_call = RuntimeCall("", Effect.UNKNOWN)
        malformed = Decision(
            Status.INVALID, Rule.CONTRACT, f"{call.tool} cannot be judged: {error}."
        )
    # A model rewords the description on each retry, so it must not affect the fingerprint.
    stable_input = {key: value for key, value in call.input.items() if key != "description"}
    given = stable_input if runtime_call.name == tools.SHELL else call.input
    request = Request(
        name=runtime_call.name,
        now=datetime.now(UTC),
        effect=runtime_call.effect,
        fingerprint=fingerprint(
            [call.tool, given, call.cwd, [c.real for c in runtime_call.accesses]]
        ),
        accesses=runtime_call.accesses,
        unbound=runtime_call.unbound,
        roots=mission.root_problems(),
        check_first=_GIT_STATUS if runtime_call.name == tools.SHELL else None,
        veto_marks=veto_marks_of(call.tool, {"cwd": call.cwd, **call.input}, None)
        if mission.state.watch
        else None,
    )
    arguments = {"tool": call.tool, "input": call.input, "cwd": call.cwd}
    body = {"name": runtime_call.name, "arguments": arguments}
    recorder = ReplyRecorder(Catalogue(), journal.secrets)
    with journal.writing() as writer:
        mission = load(writer, mission.id)
        objection = malformed or check_runtime_call(
            mission.lease, mission.state, call.tool, runtime_call
        )
        recorded, decision = admission.admit(
            writer, mission.id, request, body, runtime=call.tool, objection=objection
        )
        if not decision.allowed:
            reply = recorder.record(writer, recorded, _hook_error(decision, runtime_call))
            return _refusal_answer(mission.id, decision, reply)
        if runtime_call.size:
            writer.append(mission.id, Role.LIBRARIAN, Spent(size=runtime_call.size))
        recorder.record(writer, recorded, Done(_CLEARED))
    if request.changes:
        paths = paths_to_track(mission, request.effect, request.accesses)
        try:
            snapshots = open_snapshots(journal)
            begin_hooked(
                snapshots, journal, mission, seq=recorded.seq, paths=paths, tool_use=tool_use
            )
        except (OSError, InputError) as error:
            return answers.deny(f"No snapshot could be taken for undo: {error} Tell the operator.")
    return answers.allow(decision.reason)


def _drop_overlapping_proofs(journal: Journal, mission: str, call: int) -> None:
    """Record a tool's end as a second reply, if a check began while it ran.

    That check may have passed before the tool wrote. The first reply came too early to
    drop its proof.
    """
    with journal.writing() as writer:
        since = [entry.fact for entry in writer.entries(mission, [Called, Replied], after=call)]
        checked = any(isinstance(f, Called) and f.effect is Effect.CHECK for f in since)
        if checked and not load(writer, mission).state.ended:
            reply = next(f for f in since if isinstance(f, Replied) and f.call == call)
            writer.append(mission, Role.LIBRARIAN, reply, {"result": _CLEARED})
            writer.durable = True


def _hook_error(decision: Decision, call: RuntimeCall) -> CallError:
    """Return the error for a refusal, with advice that suits a runtime's own tool."""
    error = replies.refusal(decision)
    if decision.check:
        error.next = _CHECK_FIRST[decision.check[0] == "files.read"]
    elif decision.status is Status.INVALID:
        error.next = "Change the call."
    elif call.is_shell and decision.rule is Rule.ALLOW:
        error.next = _RUN_CONFINED
    return error


def _refusal_answer(mission: str, decision: Decision, reply: BrokerReply) -> HookAnswer:
    reason = f"{reply.status} ({reply.receipt}): {decision.reason} {reply.next}"
    if reply.status is Status.WAITING:
        return answers.deny(f"{reason} They run: librarian lease approve {mission} {reply.receipt}")
    if reply.status is not Status.STOPPED:
        return answers.deny(reason)
    stop = (reply.error or {}).get("stop")
    why = f"{stop['what']} To go on: {stop['how']}" if stop else decision.reason
    return answers.halt(reason, f"{mission} ({reply.receipt}): {why}")
