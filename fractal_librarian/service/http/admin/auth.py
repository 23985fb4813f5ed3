"""Authenticates `/admin` requests. The token determines the role."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import Request

from fractal_librarian.broker.operations import Broker
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.journal import Journal, Role
from fractal_librarian.lease.tokens import Bearer, bearer_of

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
_TOKEN_REQUIRED = "This needs a mentor's or operator's token. `librarian token create` makes one."


@dataclass(frozen=True)
class AdminCaller:
    broker: Broker
    bearer: Bearer

    @property
    def journal(self) -> Journal:
        return self.broker.journal

    @property
    def role(self) -> Role:
        return self.bearer.role

    @property
    def name(self) -> str:
        return self.bearer.label or self.role.value

    @property
    def viewer(self) -> Viewer:
        return Viewer(self.role, self.name)


def authenticate(request: Request, given: _Credentials) -> AdminCaller:
    broker: Broker = request.app.state.broker
    with broker.journal.reading() as reader:
        bearer = bearer_of(reader, given.credentials) if given else None
    if bearer is None:
        raise HTTPException(401, _TOKEN_REQUIRED, {"WWW-Authenticate": "Bearer"})
    if bearer.role not in (Role.MENTOR, Role.OPERATOR):
        raise HTTPException(403, _TOKEN_REQUIRED)
    return AdminCaller(broker, bearer)


Authenticated = Annotated[AdminCaller, Depends(authenticate)]


def require_operator(caller: Authenticated) -> AdminCaller:
    if caller.role is not Role.OPERATOR:
        raise HTTPException(403, "Only the operator may do that. A mentor advises and rates.")
    return caller


OperatorOnly = Annotated[AdminCaller, Depends(require_operator)]
