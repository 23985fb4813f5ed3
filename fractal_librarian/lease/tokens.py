"""Tokens, which determine a caller's role. Only their hashes are stored."""

import hashlib
import secrets
from typing import ClassVar

from fractal_librarian.journal import Entry, Fact, Reader, Role, Value, View, Writer
from fractal_librarian.journal.secret_masking import TOKEN_PREFIX


class TokenMade(Fact):
    kind: ClassVar[str] = "token_made"
    digest: str
    holder: Role
    label: str


class TokenRevoked(Fact):
    kind: ClassVar[str] = "token_revoked"
    digest: str


class Bearer(Value):
    """The holder of a token. An agent's token is valid for one mission only."""

    id: str
    digest: str
    role: Role
    mission: str
    label: str


def create(writer: Writer, role: Role, mission: str = "", label: str = "") -> str:
    token = TOKEN_PREFIX + secrets.token_urlsafe(32)
    writer.append(mission, Role.OPERATOR, TokenMade(digest=_hash(token), holder=role, label=label))
    return token


def revoke(writer: Writer, bearer: Bearer) -> None:
    writer.append(bearer.mission, Role.OPERATOR, TokenRevoked(digest=bearer.digest))


def bearer_of(reader: Reader, token: str) -> Bearer | None:
    return reader.row(TOKENS, _hash(token))


def mission_of(reader: Reader, token: str) -> str | None:
    """Return the mission of an agent's token, or None for any other token."""
    bearer = bearer_of(reader, token)
    return bearer.mission if bearer and bearer.role is Role.AGENT else None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _key(entry: Entry) -> str | None:
    return entry.fact.digest if isinstance(entry.fact, TokenMade | TokenRevoked) else None


def _fold(_: Bearer | None, entry: Entry) -> Bearer | None:
    if not isinstance(made := entry.fact, TokenMade):
        return None
    return Bearer(
        id=f"t{entry.seq}",
        digest=made.digest,
        role=made.holder,
        mission=entry.mission,
        label=made.label,
    )


TOKENS = View("tokens", 1, Bearer, _key, _fold)
