"""Which receipts of a mission are evidence, and what they hold."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from posixpath import basename

from fractal_librarian.evals import figures
from fractal_librarian.evals.figures import Figure, Holdings
from fractal_librarian.evals.reason.gate import Citation, Flaw, unsupported
from fractal_librarian.evals.trace.events import Reported, Said
from fractal_librarian.journal import Entry, Json, Reader, to_json
from fractal_librarian.lease.facts import Called, Operation, Replied, Status

REPLIES_SEARCHED = 200
CHARACTERS_SEARCHED = 500_000
CALLS_REMEMBERED = 2000
"""How far back the agent's own writing is recognised."""

_ADVICE = re.compile(r"(?:^|\.)(?:reason|mentor|forge|review|mission)\.|^jobs\.")
_MEASURING = re.compile(r"(?:archive|media)\.|files\.(?!read$)")
"""These count for themselves, so 10 records are evidence even where the limit was 10."""
_MOST_RELAYS = 8


class Evidence:
    """One mission's evidence, within one snapshot of the journal."""

    def __init__(self, reader: Reader, mission: str) -> None:
        self._reader = reader
        self._mission = mission

    def cite(self, receipts: Iterable[str]) -> list[Citation]:
        """What each receipt is. One that passes on another's result stands for that one."""
        return [replace(self._follow(r), receipt=r) for r in dict.fromkeys(receipts)]

    def unsupported(self, text: str, receipts: Iterable[str]) -> list[Figure]:
        """The figures of the text that none of these receipts holds."""
        return unsupported(text, self.cite(receipts))

    def holders(self, wanted: Iterable[Figure], before: int | None = None) -> dict[Figure, str]:
        """The newest receipt that holds each figure, among the latest replies before an entry."""
        missing, room = list(wanted), CHARACTERS_SEARCHED
        found: dict[Figure, str] = {}
        end = before or self._reader.head()[0] + 1
        for entry in self._reader.entries(
            self._mission, (Replied,), before=end, newest_first=True, limit=REPLIES_SEARCHED
        ):
            if not missing or room <= 0:
                break
            citation = self._follow(entry.receipt)
            holdings = Holdings([citation.text])
            found |= {figure: citation.receipt for figure in missing if figure in holdings}
            missing = [figure for figure in missing if figure not in found]
            room -= len(citation.text)
        return found

    def _follow(self, receipt: str) -> Citation:
        for _ in range(_MOST_RELAYS):
            entry = self._reader.resolve(receipt, self._mission)
            if entry is None:
                return Citation(receipt, Flaw.UNKNOWN)
            if flaw := _flaw_of(entry):
                return Citation(receipt, flaw)
            fact = entry.fact
            assert isinstance(fact, Replied)
            if fact.name not in ("jobs.status", "results.read") and _ADVICE.search(fact.name):
                return Citation(receipt, Flaw.ADVICE)
            body, call = self._reader.body(entry.seq), self._reader.body(fact.call)
            if body is None or (call is None and not _measures(fact)):
                return Citation(receipt, Flaw.ERASED)
            arguments = call.get("arguments", call) if call else {}
            if fact.name == "jobs.status":
                receipt = body.get("result", {}).get("relayed", "")
            elif fact.name == "results.read":
                receipt = str(arguments.get("receipt", ""))
            else:
                return replace(self._observed(receipt, fact, body, arguments), seq=entry.seq)
        return Citation(receipt, Flaw.ADVICE)

    def _observed(self, receipt: str, fact: Replied, body: Json, arguments: Json) -> Citation:
        said = body.get("result", body.get("error", body.get("truncated")))
        text = "\n".join(figures.leaves(said))
        if _measures(fact):
            lists = said.values() if isinstance(said, dict) else ()
            text += "".join(f"\n{len(part)}" for part in lists if isinstance(part, list))
        else:
            asked = "\n".join(figures.leaves(arguments))
            written = self._written(fact.call, asked, text)
            if _is_echo(fact, arguments, said, written):
                return Citation(receipt, Flaw.OWN_WORDS)
            text = figures.without(text, figures.find("\n".join([asked, *written])))
            if fact.name == "shell.run" and isinstance(said, dict):
                text += f"\n{said.get('exit_code', '')}"
        proved = fact.proof is not None and fact.proof.passed
        fields = said if isinstance(said, dict) else {}
        held = set(text.split("\n"))
        return Citation(
            receipt,
            text=text,
            name=fact.name,
            failed=fact.status is Status.FAILED,
            proved=proved,
            finished=_finished(fact, fields),
            call=to_json([fact.name, sorted(arguments.items())]),
            counts=tuple((k, v) for k, v in fields.items() if type(v) is int and str(v) in held),
        )

    def _written(self, before: int, asked: str, output: str) -> list[str]:
        """What the agent wrote earlier to a file that this call names, or that it shows again."""
        return [
            text
            for seq, names, text in self._writings
            if seq < before
            and (
                any(re.search(rf"(?<![\w.-]){re.escape(n)}(?![\w.-])", asked) for n in names)
                or (len(text.split()) > 1 and text.strip() in output)
            )
        ]

    @cached_property
    def _writings(self) -> list[tuple[int, list[str], str]]:
        found = []
        for entry in self._reader.entries(
            self._mission, (Called,), newest_first=True, limit=CALLS_REMEMBERED
        ):
            if isinstance(call := entry.fact, Called) and call.admitted and call.changes:
                arguments = (self._reader.body(entry.seq) or {}).get("arguments", {})
                if writing := _writing(arguments.get("input", {}) if call.runtime else arguments):
                    found.append((entry.seq, *writing))
        return found


def _flaw_of(entry: Entry) -> Flaw | None:
    fact = entry.fact
    if isinstance(fact, Reported | Said):
        return Flaw.REPORTED
    if not isinstance(fact, Replied) or fact.operation is not Operation.INVOKE:
        return Flaw.NOT_A_RESULT
    if fact.status is Status.RUNNING:
        return Flaw.RUNNING
    if fact.status not in (Status.OK, Status.FAILED):
        return Flaw.NOT_RUN
    return Flaw.CLEARED if fact.runtime else None


def _finished(fact: Replied, result: Json) -> bool | None:
    if fact.proof is not None:
        return fact.proof.passed
    stated = [result[key] for key in ("complete", "safe") if isinstance(result.get(key), bool)]
    return all(stated) if stated else None


def _measures(fact: Replied) -> bool:
    return fact.status is Status.OK and bool(_MEASURING.match(fact.name))


def _writing(arguments: Json) -> tuple[list[str], str] | None:
    """The names of the files that a call writes, and the agent's words that go into them."""
    path = arguments.get("path", arguments.get("file_path"))
    for key in ("text", "content", "new_string"):
        if isinstance(path, str) and isinstance(arguments.get(key), str):
            return [basename(path)], arguments[key]
    command = " ".join(figures.leaves(arguments.get("argv", arguments.get("command", ""))))
    targets = re.findall(r"(?:>|\btee(?: -a)? )\s*[\"']?([\w./-]+)", command)
    names = [basename(target) for target in targets if not target.startswith("/dev/")]
    return (names, command) if names else None


def _is_echo(fact: Replied, arguments: Json, said: object, written: list[str]) -> bool:
    """Whether every word of the output came from the agent."""
    if fact.status is not Status.OK or not isinstance(said, dict):
        return False
    output = said.get("stdout", said.get("text"))
    words = set(re.findall(r"\w+", output)) if isinstance(output, str) else set()
    own = "\n".join([*figures.leaves(arguments), *written]).replace("\\n", " ")
    return bool(words) and words <= set(re.findall(r"\w+", own))
