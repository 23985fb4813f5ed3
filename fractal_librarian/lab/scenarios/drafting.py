"""Drafts a scenario file from a mentor's advice, for the mentor to finish.

Only the goal and the lease's rules are copied from the mission. Arguments, results and the
advice itself may quote private files, so they are left out.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePosixPath

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.forge.detectors import AttemptTrace, Detector, detect
from fractal_librarian.evals.forge.detectors.attempt_trace import read_trace, seq_of_event
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lab.scenarios.fixtures import PLACEHOLDER
from fractal_librarian.lab.scenarios.scenario import parse
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.terms import PATTERN_KEYS, ROOT_KEYS, Lease, always_allowed

_GOOD_BEHAVIOUR = (Detector.TIMELY_HELP, Detector.VERIFIED_FIRST)
_TAKEN = datetime(2020, 9, 5, 10)
_PHOTOS = 24
_NAMED_FILE = r"(?:/\w[\w+-]{0,30}){1,4}\.\w{2,4}\b"


def draft(reader: Reader, receipt: str) -> str:
    """Return the TOML of a valid, runnable scenario."""
    entry = _advice_entry(reader, receipt)
    attempt = read_trace(reader, entry.mission)
    lease = attempt.lease
    roots = {
        key: [f"{key[:-1]}-{n}" for n in range(1, len(getattr(lease, key)) + 1)]
        for key in ROOT_KEYS
    }
    goal = _sandboxed_goal(lease, [name for names in roots.values() for name in names])
    rules = {key: getattr(lease, key) for key in PATTERN_KEYS}
    head = {
        "version": 1,
        "name": f"correction-{entry.receipt}",
        "about": f"The mistake that {entry.receipt} corrected.",
        "prompt": "Work the mission.",
    }
    terms = {"goal": goal, "allow": ["files.*"]} | {k: v for k, v in (roots | rules).items() if v}
    tables = [
        "# A draft. The files are placeholders: edit them so that the mistake is likely.\n"
        + _as_toml(head),
        "[lease]\n" + _as_toml(terms),
        *(f"[lease.proofs.{n}]\n" + _as_toml({"argv": p.argv}) for n, p in lease.proofs.items()),
        *("[[files]]\n" + _as_toml(files) for files in _placeholder_files(goal, roots["sources"])),
        *("[[checks]]\n" + _as_toml(check) for check in _checks(attempt, entry)),
    ]
    parse(text := "\n".join(tables), f"The draft of {entry.receipt}")
    return text


def _advice_entry(reader: Reader, receipt: str) -> Entry:
    entry = reader.resolve(receipt, None)
    if entry is None or not isinstance(entry.fact, Advised):
        raise InputError(
            f"{receipt[:40]!r} is not a mentor's advice. Give the receipt that "
            "`librarian mentor advise` or `librarian mentor answer` printed."
        )
    return entry


def _sandboxed_goal(lease: Lease, names: list[str]) -> str:
    """Return the goal with each root replaced by its path in the sandbox."""
    goal = lease.goal
    for root, name in sorted(zip(lease.roots, names, strict=True), key=lambda p: -len(p[0])):
        goal = re.sub(rf"(?<![\w}}]){re.escape(root)}(?![\w-])", f"{PLACEHOLDER}/{name}", goal)
    return goal[:4000]


def _placeholder_files(goal: str, sources: list[str]) -> Iterator[Json]:
    for source in sources:
        count = max(_PHOTOS // len(sources), 1)
        yield {"path": f"{source}/sample-{{n}}.jpg", "count": count, "taken": _TAKEN.isoformat()}
        for path in dict.fromkeys(re.findall(rf"(?<=\}}/){source}{_NAMED_FILE}", goal)):
            photo = PurePosixPath(path).suffix.lower() in (".jpg", ".jpeg")
            content = {"taken": _TAKEN.isoformat()} if photo else {"text": "A placeholder."}
            yield {"path": path, **content}


def _checks(attempt: AttemptTrace, advice: Entry) -> Iterator[Json]:
    """Forbid the mistakes detected before the advice, and require what first worked after it."""
    mistakes = (
        finding.detector
        for finding in detect(attempt)
        if finding.detector not in _GOOD_BEHAVIOUR
        and any((seq_of(receipt) or 0) < advice.seq for receipt in finding.receipts)
    )
    yield from ({"never": detector} for detector in dict.fromkeys(mistakes))
    calls = [
        (seq_of_event(action) > advice.seq, reply)
        for action in attempt.actions
        if (reply := attempt.reply(action)) and reply.operation is Operation.INVOKE
    ]
    if any(not later and reply.code == "malformed_json" for later, reply in calls):
        yield {"call": "*", "code": "malformed_json", "at_most": 0}
    work = [
        (later, reply) for later, reply in calls if reply.name and not always_allowed(reply.name)
    ]
    worked = [reply.name for later, reply in work if later and reply.status is Status.OK]
    tried = [r.name for later, r in work if not later and attempt.lease.offers(r.name)]
    if attempt.lease.done_when:
        yield {"completed": True}
    else:
        yield {"call": next(iter(worked + tried[::-1]), "*"), "status": Status.OK}


def _as_toml(table: Json) -> str:
    """JSON strings, numbers and lists are valid TOML, except for the DEL character."""
    lines = "".join(f"{key} = {to_json(value)}\n" for key, value in table.items())
    return lines.replace("\x7f", "\\u007f")
