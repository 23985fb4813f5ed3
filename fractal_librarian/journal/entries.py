"""Journal entries, and how they are serialised and hashed into the chain.

An entry has a fact and may have a body. The fact is small, typed and permanent, and all derived
state comes from facts. The body holds what people and agents wrote, and can be erased.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]

ENVELOPE_VERSION = 1
GENESIS = "0" * 64

_RECEIPT = re.compile(r"r([1-9][0-9]{0,17})")
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
FACT_KINDS: dict[str, type["Fact"]] = {}


class Role(StrEnum):
    AGENT = "agent"
    MENTOR = "mentor"
    OPERATOR = "operator"
    LIBRARIAN = "librarian"


class Value(BaseModel):
    """An immutable value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: object) -> Self:
        """Return a copy with these fields changed."""
        return self.model_copy(update=changes)


class Fact(Value):
    """The permanent part of an entry. A subclass names its `kind`, which is its name on disk."""

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls) and FACT_KINDS.setdefault(cls.kind, cls) is not cls:
            raise TypeError(f"two facts have the kind {cls.kind!r}")


class UnknownFact(Fact):
    """A fact of a kind that no loaded module declares, such as a removed plugin's."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True, slots=True)
class Entry:
    seq: int
    at: datetime
    mission: str
    role: Role
    kind: str
    fact: Fact

    @property
    def receipt(self) -> str:
        return receipt_of(self.seq)


def receipt_of(seq: int) -> str:
    return f"r{seq}"


def seq_of(receipt: str) -> int | None:
    found = _RECEIPT.fullmatch(receipt.strip().lower())
    return int(found[1]) if found else None


def to_json(value: object) -> str:
    """Return compact JSON that is valid UTF-8. Undecodable bytes in a file name stay escaped."""
    text = _ENCODER.encode(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def seal(entry: Entry, previous: str, body_digest: str | None) -> str:
    """Return the entry's envelope. The chain hashes this exact text, so it is stored as is."""
    return to_json(
        {
            "version": ENVELOPE_VERSION,
            "seq": entry.seq,
            "previous": previous,
            "at": entry.at.isoformat(),
            "mission": entry.mission,
            "role": entry.role,
            "kind": entry.kind,
            "fact": entry.fact.model_dump(mode="json", exclude_none=True),
            "body": body_digest,
        }
    )


def unseal(envelope: Json) -> Entry:
    fact = FACT_KINDS.get(envelope["kind"], UnknownFact).model_validate(envelope["fact"])
    at = datetime.fromisoformat(envelope["at"])
    role = Role(envelope["role"])
    return Entry(envelope["seq"], at, envelope["mission"], role, envelope["kind"], fact)


def digest(text: str, salt: bytes = b"") -> str:
    return hashlib.sha256(salt + text.encode(errors="surrogateescape")).hexdigest()
