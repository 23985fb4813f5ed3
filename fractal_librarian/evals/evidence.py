"""Decides which of a mission's receipts are evidence, and which figures they support.

A receipt is evidence if the broker ran the call and the result is an observation. Figures that
the agent supplied itself, as arguments or in a file that it wrote, are removed from the result.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from posixpath import basename

from fractal_librarian.evals import figures
from fractal_librarian.evals.figures import Figure, FigureIndex
from fractal_librarian.evals.reason.gate import Citation, NotEvidence, unsupported
from fractal_librarian.evals.trace.events import CallReported, TurnReported
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.lease.facts import Called, Operation, Replied, Status

REPLIES_SEARCHED = 200
CHARACTERS_SEARCHED = 500_000
CALLS_SEARCHED = 2000
"""How many recent calls are searched for text that the agent wrote."""

_ADVICE = re.compile(r"(?:^|\.)(?:reason|mentor|forge|review|mission)\.|^jobs\.")
_MEASURING = re.compile(r"(?:archive|media)\.|files\.(?!read$)")
"""These capabilities measure, so a result of 10 is evidence even if an argument was 10."""
_MAX_REDIRECTS = 8


class Evidence:
    """One mission's evidence, within one snapshot of the journal."""

    def __init__(self, reader: Reader, mission: str) -> None:
        self._reader = reader
        self._mission = mission

    def cite(self, receipts: Iterable[str]) -> list[Citation]:
        """Resolve each receipt. One that relays another result resolves to that result."""
        return [replace(self._follow(r), receipt=r) for r in dict.fromkeys(receipts)]

    def unsupported(self, text: str, receipts: Iterable[str]) -> list[Figure]:
        """Return the figures in the text that none of the receipts contains."""
        return unsupported(text, self.cite(receipts))

    def holders(self, wanted: Iterable[Figure], before: int | None = None) -> dict[Figure, str]:
        """Return the newest receipt that contains each figure, searching recent replies only."""
        missing, budget = list(wanted), CHARACTERS_SEARCHED
        found: dict[Figure, str] = {}
        end = before or self._reader.head()[0] + 1
        for entry in self._reader.entries(
            self._mission, (Replied,), before=end, newest_first=True, limit=REPLIES_SEARCHED
        ):
            if not missing or budget <= 0:
                break
            citation = self._follow(entry.receipt)
            index = FigureIndex([citation.text])
            found |= {figure: citation.receipt for figure in missing if figure in index}
            missing = [figure for figure in missing if figure not in found]
            budget -= len(citation.text)
        return found

    def _follow(self, receipt: str) -> Citation:
        for _ in range(_MAX_REDIRECTS):
            entry = self._reader.resolve(receipt, self._mission)
            if entry is None:
                return Citation(receipt, NotEvidence.UNKNOWN)
            if flaw := _why_not_evidence(entry):
                return Citation(receipt, flaw)
            fact = entry.fact
            assert isinstance(fact, Replied)
            if fact.name not in ("jobs.status", "results.read") and _ADVICE.search(fact.name):
                return Citation(receipt, NotEvidence.ADVICE)
            body, call = self._reader.body(entry.seq), self._reader.body(fact.call)
            if body is None or (call is None and not _measures(fact)):
                return Citation(receipt, NotEvidence.ERASED)
            arguments = call.get("arguments", call) if call else {}
            if fact.name == "jobs.status":
                receipt = body.get("result", {}).get("relayed", "")
            elif fact.name == "results.read":
                receipt = str(arguments.get("receipt", ""))
            else:
                return replace(self._observed(receipt, fact, body, arguments), seq=entry.seq)
        return Citation(receipt, NotEvidence.ADVICE)

    def _observed(self, receipt: str, fact: Replied, body: Json, arguments: Json) -> Citation:
        result = body.get("result", body.get("error", body.get("truncated")))
        text = "\n".join(figures.leaves(result))
        if _measures(fact):
            lists = result.values() if isinstance(result, dict) else ()
            text += "".join(f"\n{len(part)}" for part in lists if isinstance(part, list))
        else:
            asked = "\n".join(figures.leaves(arguments))
            written = self._written(fact.call, asked, text)
            if _is_echo(fact, arguments, result, written):
                return Citation(receipt, NotEvidence.OWN_WORDS)
            text = figures.remove_figures(text, figures.find("\n".join([asked, *written])))
            if fact.name == "shell.run" and isinstance(result, dict):
                text += f"\n{result.get('exit_code', '')}"
        proved = fact.proof is not None and fact.proof.passed
        fields = result if isinstance(result, dict) else {}
        lines = set(text.split("\n"))
        return Citation(
            receipt,
            text=text,
            name=fact.name,
            failed=fact.status is Status.FAILED,
            proved=proved,
            finished=_finished(fact, fields),
            call=to_json([fact.name, sorted(arguments.items())]),
            counts=tuple((k, v) for k, v in fields.items() if type(v) is int and str(v) in lines),
        )

    def _written(self, before: int, asked: str, output: str) -> list[str]:
        """Return text that the agent wrote earlier, if this call names its file or outputs it."""
        return [
            text
            for seq, names, text in self._agent_writes
            if seq < before
            and (
                any(re.search(rf"(?<![\w.-]){re.escape(n)}(?![\w.-])", asked) for n in names)
                or (len(text.split()) > 1 and text.strip() in output)
            )
        ]

    @cached_property
    def _agent_writes(self) -> list[tuple[int, list[str], str]]:
        found = []
        for entry in self._reader.entries(
            self._mission, (Called,), newest_first=True, limit=CALLS_SEARCHED
        ):
            if isinstance(call := entry.fact, Called) and call.admitted and call.changes:
                arguments = (self._reader.body(entry.seq) or {}).get("arguments", {})
                if write := _parse_write(arguments.get("input", {}) if call.runtime else arguments):
                    found.append((entry.seq, *write))
        return found


def _why_not_evidence(entry: Entry) -> NotEvidence | None:
    fact = entry.fact
    if isinstance(fact, CallReported | TurnReported):
        return NotEvidence.REPORTED
    if not isinstance(fact, Replied) or fact.operation is not Operation.INVOKE:
        return NotEvidence.NOT_A_RESULT
    if fact.status is Status.RUNNING:
        return NotEvidence.RUNNING
    if fact.status not in (Status.OK, Status.FAILED):
        return NotEvidence.NOT_RUN
    return NotEvidence.CLEARED if fact.runtime else None


def _finished(fact: Replied, result: Json) -> bool | None:
    if fact.proof is not None:
        return fact.proof.passed
    stated = [result[key] for key in ("complete", "safe") if isinstance(result.get(key), bool)]
    return all(stated) if stated else None


def _measures(fact: Replied) -> bool:
    return fact.status is Status.OK and bool(_MEASURING.match(fact.name))


def _parse_write(arguments: Json) -> tuple[list[str], str] | None:
    """Return the names of the files that a call writes, and the agent's text for them."""
    path = arguments.get("path", arguments.get("file_path"))
    for key in ("text", "content", "new_string"):
        if isinstance(path, str) and isinstance(arguments.get(key), str):
            return [basename(path)], arguments[key]
    command = " ".join(figures.leaves(arguments.get("argv", arguments.get("command", ""))))
    targets = re.findall(r"(?:>|\btee(?: -a)? )\s*[\"']?([\w./-]+)", command)
    names = [basename(target) for target in targets if not target.startswith("/dev/")]
    return (names, command) if names else None


def _is_echo(fact: Replied, arguments: Json, result: object, written: list[str]) -> bool:
    """Whether every word of the output came from the agent."""
    if fact.status is not Status.OK or not isinstance(result, dict):
        return False
    output = result.get("stdout", result.get("text"))
    words = set(re.findall(r"\w+", output)) if isinstance(output, str) else set()
    own = "\n".join([*figures.leaves(arguments), *written]).replace("\\n", " ")
    return bool(words) and words <= set(re.findall(r"\w+", own))
