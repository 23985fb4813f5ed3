"""Describes journal entries in one line each, for the command line and the console."""

import shlex
from dataclasses import dataclass

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import format_duration, format_size
from fractal_librarian.base.text import gist
from fractal_librarian.evals.forge.blind_rating import HIDDEN_MESSAGE, is_hidden
from fractal_librarian.evals.forge.ratings import Viewer
from fractal_librarian.evals.mentoring.facts import Advised, Asked
from fractal_librarian.evals.trace.events import CallReported, TurnReported
from fractal_librarian.journal import Entry, Json, Reader, Role, receipt_of, to_json
from fractal_librarian.lease.facts import (
    Amended,
    Approved,
    Called,
    Completed,
    Declined,
    GaveUp,
    Granted,
    Imported,
    Operation,
    Reopened,
    Replied,
    Resumed,
    Spent,
    Stopped,
    Undone,
)
from fractal_librarian.lease.stops import Stop
from fractal_librarian.lease.tokens import TokenMade
from fractal_librarian.service.missions.outcome import check_report

_MAX_DETAIL_LENGTH = 140
_ANYONE = Viewer(Role.MENTOR)
"""Has rated nothing, so an entry that this viewer may see can be quoted to everyone."""


@dataclass(frozen=True)
class TimelineLine:
    entry: Entry
    body: Json | None
    what: str
    detail: str
    veiled: bool = False

    def __str__(self) -> str:
        entry = self.entry
        head = f"{entry.receipt:>6} {entry.at.astimezone():%m-%d %H:%M:%S} {entry.mission or '-'}"
        return f"{head} {entry.role:<9} {self.what:<9} {self.detail}"

    def as_json(self) -> Json:
        entry = self.entry
        return {
            "receipt": entry.receipt,
            "at": entry.at.isoformat(),
            "mission": entry.mission,
            "role": entry.role,
            "kind": entry.kind,
            "fact": None if self.veiled else entry.fact.model_dump(mode="json", exclude_none=True),
            "body": self.body,
            **({"veiled": HIDDEN_MESSAGE} if self.veiled else {}),
        }


def describe(reader: Reader, entry: Entry, viewer: Viewer) -> TimelineLine:
    if is_hidden(reader, entry, viewer):
        return TimelineLine(entry, None, entry.kind, HIDDEN_MESSAGE, veiled=True)
    body = reader.body(entry.seq)
    what, detail = _summarise(reader, entry, body)
    return TimelineLine(entry, body, what, gist(detail, _MAX_DETAIL_LENGTH))


def entries_for(reader: Reader, receipt: str) -> list[Entry]:
    """Return the entry for a receipt. If it is a reply, its call comes first."""
    entry = reader.resolve(receipt, None)
    if entry is None:
        raise InputError(f"There is no receipt {receipt!r}. `librarian journal tail` lists them.")
    call = reader.entry(entry.fact.call) if isinstance(entry.fact, Replied) else None
    return [call, entry] if call else [entry]


def cause_of(reader: Reader, stop: Stop) -> str:
    """Return what the stop's evidence adds to its own words, such as the path that was named."""
    entry = reader.resolve(stop.evidence, None)
    body = reader.body(entry.seq) if entry and not is_hidden(reader, entry, _ANYONE) else None
    message: str = (body or {}).get("error", {}).get("message", "")
    return message.replace(stop.what, "").strip()


def _summarise(reader: Reader, entry: Entry, body: Json | None) -> tuple[str, str]:
    match entry.fact:
        case Called(operation=operation, name=name):
            return operation, f"{name} (erased)" if body is None else _request(operation, body)
        case Replied(name=name, proof=proof) if proof:
            check = check_report(entry, body)
            result = "(erased)" if body is None else to_json(body.get("result"))
            return check.verdict, f"{name}: {' '.join(check.findings) or result}"
        case Replied(status=status, call=call, name=name):
            text = "(erased)"
            if body is not None:
                text = body["error"]["message"] if "error" in body else to_json(body.get("result"))
            return status, f"{name or receipt_of(call)}: {text}"
    return _summarise_event(reader, entry, body)


def _summarise_event(reader: Reader, entry: Entry, body: Json | None) -> tuple[str, str]:
    match entry.fact:
        case Granted(lease=lease):
            return entry.kind, lease.goal
        case Amended() as new:
            return entry.kind, f"{_amendment(reader, entry, new)} {(body or {}).get('reason', '')}"
        case Approved(fingerprint=fingerprint):
            return entry.kind, _approved_call(reader, entry, fingerprint)
        case Stopped(stop=stop):
            return entry.kind, f"{cause_of(reader, stop) or stop.what} See {stop.evidence}."
        case TokenMade(holder=holder, label=label):
            return "token", f"t{entry.seq} for the {holder} ({label})"
        case Undone(to=to):
            return entry.kind, f"the changes after {receipt_of(to)}" if to else "the changes"
        case Spent(size=size):
            use = "reserved for writing" if size >= 0 else "of that returned unused"
            return entry.kind, f"{format_size(abs(size))} {use}"
    return _summarise_text(entry, body)


def _request(operation: Operation, body: Json) -> str:
    if operation is Operation.INVOKE and "arguments" in body:
        match body["arguments"]:
            case {"argv": [*words], **others} if not others and all(
                isinstance(w, str) for w in words
            ):
                return f"{body['name']} {shlex.join(words)}"
        return f"{body['name']} {to_json(body['arguments'])}"
    return str(next(iter(body.values()), ""))


def _approved_call(reader: Reader, approval: Entry, fingerprint: str) -> str:
    for entry in reader.entries(approval.mission, [Called], before=approval.seq, newest_first=True):
        if isinstance(entry.fact, Called) and entry.fact.fingerprint == fingerprint:
            return f"{entry.receipt}, once: {describe(reader, entry, _ANYONE).detail}"
    return ""


def _amendment(reader: Reader, entry: Entry, new: Amended) -> str:
    """Say how an amendment differs from the terms before it."""
    kinds = (Granted, Amended)
    (previous,) = reader.entries(entry.mission, kinds, before=entry.seq, newest_first=True, limit=1)
    old = previous.fact
    assert isinstance(old, Granted | Amended)
    changes = []
    if new.expires_at != old.expires_at:
        gained = (new.expires_at - max(old.expires_at, entry.at)).total_seconds()
        more = f"{format_duration(round(gained))} more, " if gained > 0 else ""
        changes.append(f"{more}until {new.expires_at.astimezone():%Y-%m-%d %H:%M}")
    was, now = (terms.lease.model_dump(mode="json") for terms in (old, new))
    for terms in (was, now):
        terms |= {f"budget.{key}": limit for key, limit in terms.pop("budget").items()}
    changes += [
        f"{key} from {_setting(key, was[key])} to {_setting(key, value)}"
        for key, value in now.items()
        if value != was[key]
    ]
    return f"{'; '.join(changes) or 'The folders that are there now were accepted'}."


def _setting(key: str, value: object) -> str:
    if isinstance(value, int) and key.startswith("budget."):
        return format_size(value) if key == "budget.bytes_written" else f"{value:,}"
    return "none" if value is None else to_json(value)


def _summarise_text(entry: Entry, body: Json | None) -> tuple[str, str]:
    """Summarise a message or a reported event. Any other kind of entry is shown as JSON."""
    match entry.fact:
        case Declined() | GaveUp() | Reopened():
            return entry.kind, (body or {}).get("reason", "(erased)")
        case Completed():
            return entry.kind, (body or {}).get("summary", "(erased)")
        case Resumed(lifted=lifted):
            return entry.kind, f"Cleared: {', '.join(lifted).replace('_', ' ')}."
        case Imported(source=source):
            return entry.kind, f"Reported, not witnessed: {source}, {(body or {}).get('file', '')}"
        case Asked():
            return entry.kind, (body or {}).get("question", "(erased)")
        case Advised(mentor=mentor):
            return entry.kind, f"{mentor}: {(body or {}).get('text', '(erased)')}"
        case TurnReported(speaker=speaker):
            return entry.kind, f"{speaker}: {body.get('text', '') if body else '(erased)'}"
        case CallReported(tool=tool, outcome=outcome, move=move):
            given = to_json(body.get("arguments", {})) if body else "(erased)"
            return entry.kind, f"{tool} ({outcome}, {move}) {given}"
    shown = body or entry.fact.model_dump(mode="json", exclude_none=True)
    return entry.kind, to_json(shown) if shown else ""
