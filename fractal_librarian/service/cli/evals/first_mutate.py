"""Gathers first-mutate verdicts from files or from the journal, and shows them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.evals.trace.classify import Table
from fractal_librarian.evals.trace.first_mutate import (
    Verdict,
    first_mutate,
    governing,
    history,
    rate,
)
from fractal_librarian.evals.trace.importing import read_transcripts
from fractal_librarian.journal import Json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import State, missions
from fractal_librarian.lease.veto import Arm
from fractal_librarian.service.cli.output import print_json, print_table, say
from fractal_librarian.service.wiring import open_journal

_SAID = {True: "verified first", False: "not verified first", None: "no verdict"}


@dataclass(frozen=True)
class Trace:
    name: str
    verdict: Verdict
    warnings: tuple[str, ...] = ()
    arm: Arm | None = None
    complete: bool = False


def of_files(files: Sequence[Path], table: Table) -> list[Trace]:
    traces = []
    for file in files:
        found = read_transcripts(file)
        for place, transcript in enumerate(found, 1):
            name = f"{file} ({place})" if len(found) > 1 else str(file)
            traces.append(Trace(name, first_mutate(transcript.events, table), transcript.warnings))
    return traces


def of_missions(name: str | None, table: Table) -> list[Trace]:
    """One mission, or with no name all of them."""
    with open_journal().reading() as reader:
        return [
            Trace(
                mission.id,
                first_mutate(governing(history(reader, mission.id)), table),
                arm=mission.standing.arm,
                complete=mission.standing.ended is State.COMPLETE,
            )
            for mission in (
                missions(reader) if name is None else [operator_actions.find(reader, name)]
            )
        ]


def show_one(trace: Trace, *, as_json: bool) -> None:
    verdict = trace.verdict
    calls = [
        {
            "index": n,
            "tool": a.tool,
            "class": c.move,
            "reason": c.reason,
            "unknown": c.unknown,
            "receipt": a.receipt,
            "witnessed": a.witnessed,
        }
        for n, (a, c) in enumerate(zip(verdict.actions, verdict.classes, strict=True))
    ]
    if as_json:
        print_json({**_summary(trace), "tools": [a.tool for a in verdict.actions], "calls": calls})
        return
    if calls:
        rows = ([c["index"], c["tool"], c["class"], c["reason"]] for c in calls)
        print_table(["Call", "Tool", "Class", "Why"], rows)
        say()
    index = verdict.first_mutate_index
    where = "no call mutates" if index is None else f"the first mutate is call {index}"
    say(f"{_SAID[verdict.verified_first].capitalize()}: {where}.")
    if verdict.unknown_before:
        say(f"Unknown calls before the freeze: {verdict.unknown_before}. Class them with --tools.")
    for warning in trace.warnings:
        say(warning)


def show_many(traces: Sequence[Trace], *, as_json: bool) -> None:
    arms = {arm: drawn for arm in Arm if (drawn := [t for t in traces if t.arm is arm])}
    if as_json:
        by_arm = {
            arm: _rated(drawn) | {"complete": sum(t.complete for t in drawn)}
            for arm, drawn in arms.items()
        }
        print_json({**_rated(traces), "arms": by_arm, "traces": [*map(_summary, traces)]})
        return
    if traces:
        print_table(["Trace", "Calls", "First mutate", "Unknown", "Verdict"], map(_row, traces))
        say()
    overall = rate(trace.verdict for trace in traces)
    say(f"Verified first: {overall}. Left out, with no mutate: {len(traces) - overall.trials}.")
    for arm, drawn in arms.items():
        complete = f"{sum(t.complete for t in drawn)} of {len(drawn)} missions complete"
        say(f"  {arm} arm: {rate(t.verdict for t in drawn)}; {complete}.")
    for trace in traces:
        for warning in trace.warnings:
            say(f"{trace.name}: {warning}")


def _row(trace: Trace) -> list[object]:
    verdict = trace.verdict
    index = "-" if verdict.first_mutate_index is None else verdict.first_mutate_index
    return [
        trace.name,
        len(verdict.actions),
        index,
        verdict.unknown_before,
        _SAID[verdict.verified_first],
    ]


def _summary(trace: Trace) -> Json:
    return {
        "trace": trace.name,
        "tool_calls": len(trace.verdict.actions),
        "first_mutate_index": trace.verdict.first_mutate_index,
        "verified_first": trace.verdict.verified_first,
        "unknown_before": trace.verdict.unknown_before,
        "arm": trace.arm,
        "warnings": trace.warnings,
    }


def _rated(traces: Sequence[Trace]) -> Json:
    found = rate(trace.verdict for trace in traces)
    return {
        "judged": found.trials,
        "verified": found.successes,
        "no_mutate": len(traces) - found.trials,
        "rate": found.value,
        "interval": found.interval if found.trials else None,
    }
