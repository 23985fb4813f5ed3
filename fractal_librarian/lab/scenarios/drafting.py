"""From a mentor's correction to a scenario file for the mentor to finish.

Of the mission, only the goal and the lease's rules carry over. Arguments, results and the
correction itself may quote private files, so none of them is read into the draft.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePosixPath

from fractal_librarian.base.toml import InputError
from fractal_librarian.evals.forge.detectors import Attempt, Detector, detect
from fractal_librarian.evals.forge.detectors.attempt import place
from fractal_librarian.evals.forge.evidence_card import attempt_of
from fractal_librarian.evals.mentoring.facts import Advised
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.journal.entries import seq_of
from fractal_librarian.lab.scenarios.fixtures import PLACEHOLDER
from fractal_librarian.lab.scenarios.scenario import parse
from fractal_librarian.lease.facts import Operation, Status
from fractal_librarian.lease.terms import PATTERN_KEYS, ROOT_KEYS, Lease, on_desk

_MERITS = (Detector.TIMELY_HELP, Detector.VERIFIED_FIRST)
_TAKEN = datetime(2020, 9, 5, 10)
_PHOTOS = 24
_NAMED_FILE = r"(?:/\w[\w+-]{0,30}){1,4}\.\w{2,4}\b"


def draft(reader: Reader, receipt: str) -> str:
    """The text of a scenario that loads and runs."""
    entry = _correction(reader, receipt)
    attempt = attempt_of(reader, entry.mission)
    lease = attempt.lease
    roots = {
        key: [f"{key[:-1]}-{n}" for n in range(1, len(getattr(lease, key)) + 1)]
        for key in ROOT_KEYS
    }
    goal = _moved(lease, [name for names in roots.values() for name in names])
    rules = {key: getattr(lease, key) for key in PATTERN_KEYS}
    head = {
        "version": 1,
        "name": f"correction-{entry.receipt}",
        "about": f"The mistake that {entry.receipt} corrected.",
        "prompt": "Work the mission.",
    }
    terms = {"goal": goal, "allow": ["files.*"]} | {k: v for k, v in (roots | rules).items() if v}
    tables = [
        "# A draft. The files are stand-ins: shape them so that the mistake is tempting.\n"
        + _keys(head),
        "[lease]\n" + _keys(terms),
        *("[[files]]\n" + _keys(files) for files in _stand_ins(goal, roots["sources"])),
        *("[[checks]]\n" + _keys(check) for check in _checks(attempt, entry)),
    ]
    parse(text := "\n".join(tables), f"The draft of {entry.receipt}")
    return text


def _correction(reader: Reader, receipt: str) -> Entry:
    entry = reader.resolve(receipt, None)
    if entry is None or not isinstance(entry.fact, Advised):
        raise InputError(
            f"{receipt[:40]!r} is not a mentor's correction. Give the receipt that "
            "`librarian mentor advise` or `librarian mentor answer` printed."
        )
    return entry


def _moved(lease: Lease, names: list[str]) -> str:
    """The goal, with each root's place in the sandbox."""
    goal = lease.goal
    for root, name in sorted(zip(lease.roots, names, strict=True), key=lambda p: -len(p[0])):
        goal = re.sub(rf"(?<![\w}}]){re.escape(root)}(?![\w-])", f"{PLACEHOLDER}/{name}", goal)
    return goal[:4000]


def _stand_ins(goal: str, sources: list[str]) -> Iterator[Json]:
    for source in sources:
        count = max(_PHOTOS // len(sources), 1)
        yield {"path": f"{source}/sample-{{n}}.jpg", "count": count, "taken": _TAKEN.isoformat()}
        for path in dict.fromkeys(re.findall(rf"(?<=\}}/){source}{_NAMED_FILE}", goal)):
            photo = PurePosixPath(path).suffix.lower() in (".jpg", ".jpeg")
            filling = {"taken": _TAKEN.isoformat()} if photo else {"text": "A stand-in."}
            yield {"path": path, **filling}


def _checks(attempt: Attempt, correction: Entry) -> Iterator[Json]:
    """Forbid what was detected before the correction, and ask for what first worked after it."""
    mistakes = (
        finding.detector
        for finding in detect(attempt)
        if finding.detector not in _MERITS
        and any((seq_of(receipt) or 0) < correction.seq for receipt in finding.receipts)
    )
    yield from ({"never": detector} for detector in dict.fromkeys(mistakes))
    calls = [
        (place(action) > correction.seq, reply)
        for action in attempt.actions
        if (reply := attempt.reply(action)) and reply.operation is Operation.INVOKE
    ]
    if any(not later and reply.code == "malformed_json" for later, reply in calls):
        yield {"call": "*", "code": "malformed_json", "at_most": 0}
    work = [(later, reply) for later, reply in calls if reply.name and not on_desk(reply.name)]
    worked = [reply.name for later, reply in work if later and reply.status is Status.OK]
    tried = [r.name for later, r in work if not later and attempt.lease.offers(r.name)]
    if attempt.lease.done_when:
        yield {"completed": True}
    else:
        yield {"call": next(iter(worked + tried[::-1]), "*"), "status": Status.OK}


def _keys(table: Json) -> str:
    """JSON's strings, numbers and lists are TOML's too, but for one character."""
    lines = "".join(f"{key} = {to_json(value)}\n" for key, value in table.items())
    return lines.replace("\x7f", "\\u007f")
