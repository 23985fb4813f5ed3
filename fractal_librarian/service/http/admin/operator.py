"""The operator's routes. A mentor may use those that read, except the diffs of changes."""

import json
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import ConfigDict
from starlette.requests import Request
from starlette.responses import Response

from fractal_librarian.journal import Value
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import PendingCall
from fractal_librarian.lease.stops import Stop
from fractal_librarian.lease.terms import Folders, Terms
from fractal_librarian.service.authoring.drafting import draft_text
from fractal_librarian.service.http.admin.auth import Authenticated, OperatorOnly
from fractal_librarian.service.missions import leases, reports, timeline_index
from fractal_librarian.service.missions.attention import Attention, attention
from fractal_librarian.service.missions.outcome import MissionOutcome, outcome_of
from fractal_librarian.service.missions.reports import (
    MissionList,
    MissionReport,
    MissionSummary,
    look_up,
)
from fractal_librarian.service.missions.timeline_index import (
    NEWEST,
    EntryCategory,
    ReceiptDetail,
    TimelineFilter,
    TimelinePage,
)
from fractal_librarian.upstreams.questions import (
    ServerAnswer,
    ServerQuestion,
    answer_question,
    open_questions,
)
from fractal_librarian.workspace.changes import MissionChanges, list_changes
from fractal_librarian.workspace.undo import UndoReport, undo

router = APIRouter(tags=["operator"])


class OperatorRequest(Terms):
    # FastAPI warns about request models whose build is deferred.
    model_config = ConfigDict(defer_build=False)


class DraftRequest(OperatorRequest):
    sources: Folders = ()
    destinations: Folders = ()
    workspaces: Folders = ()
    name: str = ""
    goal: str = ""


class LeaseText(OperatorRequest):
    text: str
    """A lease as TOML, with full paths."""


class ExtendRequest(OperatorRequest):
    time: str = ""
    """Such as "1d"."""
    calls: int | None = None
    bytes_written: int | str | None = None
    tokens: int | None = None
    reason: str = ""


class ReasonRequest(OperatorRequest):
    reason: str
    """The agent will read this."""


class AnswerRequest(OperatorRequest):
    values: dict[str, str | bool | int | float | list[str]] = {}  # noqa: RUF012
    decline: bool = False


class ServerQuestions(Value):
    questions: list[ServerQuestion]


class UndoRequest(OperatorRequest):
    to: str | None = None
    """Undo only what came after this receipt."""
    paths: Folders = ()
    preview: bool = False


class ClearedStops(Value):
    lifted: tuple[Stop, ...]


class ReceiptEntries(Value):
    entries: list[ReceiptDetail]


@router.get("/missions")
def list_missions(
    request: Request,
    _: Authenticated,
    page: Annotated[int, Query(ge=1)] = 1,
    state: str = "",
    series: str = "",
    since: str = "",
    before: str = "",
) -> MissionList:
    index = request.app.state.missions
    return reports.listing(index, page, state=state, series=series, since=since, before=before)


@router.get("/attention", response_model=Attention)
def needs_attention(
    request: Request, caller: Authenticated, page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    return _verbatim(attention(request.app.state.missions, caller.role, page))


@router.get("/missions/{mission}/outcome", response_model=MissionOutcome)
def read_outcome(request: Request, caller: Authenticated, mission: str) -> Response:
    found = look_up(caller.journal, mission)
    with caller.journal.reading() as reader:
        return _verbatim(outcome_of(reader, found, request.app.state.missions.tally(found.id)))


@router.get("/missions/{mission}", response_model=MissionReport)
def show_mission(caller: Authenticated, mission: str) -> Response:
    return _verbatim(reports.report(caller.journal, mission, caller.role))


@router.get("/missions/{mission}/timeline", response_model=TimelinePage)
def read_timeline(
    request: Request,
    caller: Authenticated,
    mission: str,
    show: EntryCategory = EntryCategory.EVERYTHING,
    capability: str = "",
    search: str = "",
    before: Annotated[int, Query(ge=1, le=NEWEST)] = NEWEST,
) -> Response:
    found, wanted = look_up(caller.journal, mission), TimelineFilter(show, capability, search)
    return _verbatim(
        request.app.state.timelines.page(found.id, wanted, before, viewer=caller.viewer)
    )


@router.get("/missions/{mission}/receipts/{receipt}", response_model=ReceiptEntries)
def read_receipt(caller: Authenticated, mission: str, receipt: str) -> Response:
    return _verbatim(
        ReceiptEntries(
            entries=timeline_index.exchange(caller.journal, mission, receipt, caller.viewer)
        )
    )


@router.get("/missions/{mission}/changes", response_model=MissionChanges)
def read_changes(
    caller: OperatorOnly, mission: str, path: Annotated[tuple[str, ...], Query()] = ()
) -> Response:
    found = look_up(caller.journal, mission)
    return _verbatim(list_changes(caller.broker.snapshots, caller.journal, found, path))


@router.post("/missions/{mission}/undo", response_model=UndoReport)
def undo_changes(caller: OperatorOnly, mission: str, wanted: UndoRequest | None = None) -> Response:
    found, options = look_up(caller.journal, mission), dict(wanted or UndoRequest())
    return _verbatim(undo(caller.broker.snapshots, caller.journal, found, **options))


@router.post("/missions/{mission}/resume")
def resume(caller: OperatorOnly, mission: str) -> ClearedStops:
    return ClearedStops(
        lifted=operator_actions.resume(caller.journal, look_up(caller.journal, mission).id)
    )


@router.post("/missions/{mission}/approve/{receipt}")
def approve(caller: OperatorOnly, mission: str, receipt: str) -> PendingCall:
    return operator_actions.approve(caller.journal, look_up(caller.journal, mission).id, receipt)


@router.post("/missions/{mission}/decline/{receipt}")
def decline(
    caller: OperatorOnly, mission: str, receipt: str, refusal: ReasonRequest
) -> PendingCall:
    return operator_actions.decline(
        caller.journal, look_up(caller.journal, mission).id, receipt, refusal.reason
    )


@router.post("/missions/{mission}/extend")
def extend(caller: OperatorOnly, mission: str, more: ExtendRequest) -> MissionSummary:
    leases.extend(
        caller.journal,
        look_up(caller.journal, mission).id,
        time=more.time,
        calls=str(more.calls or ""),
        size=str(more.bytes_written or ""),
        tokens=str(more.tokens or ""),
        reason=more.reason,
    )
    return reports.summary(look_up(caller.journal, mission))


@router.post("/missions/{mission}/reopen")
def reopen(caller: OperatorOnly, mission: str, why: ReasonRequest) -> MissionSummary:
    found = look_up(caller.journal, mission)
    return reports.summary(operator_actions.reopen(caller.journal, found.id, why.reason))


@router.post("/missions/{mission}/revoke")
def revoke(caller: OperatorOnly, mission: str) -> MissionSummary:
    return reports.summary(reports.revoke(caller.journal, mission))


@router.get("/upstreams/questions")
def server_questions(caller: Authenticated) -> ServerQuestions:
    with caller.journal.reading() as reader:
        return ServerQuestions(questions=open_questions(reader))


@router.post("/upstreams/questions/{receipt}/answer")
def answer_server(caller: OperatorOnly, receipt: str, given: AnswerRequest) -> ServerAnswer:
    return answer_question(caller.journal, receipt, given.values, decline=given.decline)


@router.post("/leases/draft")
def draft_lease(_: OperatorOnly, outline: DraftRequest) -> LeaseText:
    return LeaseText(text=draft_text(**dict(outline)))


@router.post("/leases/check")
def check_lease(caller: OperatorOnly, lease: LeaseText) -> leases.CheckedLease:
    return leases.check(caller.broker, lease.text)


@router.post("/leases/grant")
def grant_lease(caller: OperatorOnly, lease: LeaseText) -> operator_actions.NewMission:
    return leases.grant(caller.broker, lease.text)


def _verbatim(value: Value) -> Response:
    """Serialise with `json`, because pydantic fails on a file name that is not valid UTF-8."""
    text = json.dumps(value.model_dump(), default=datetime.isoformat)
    return Response(text, media_type="application/json")
