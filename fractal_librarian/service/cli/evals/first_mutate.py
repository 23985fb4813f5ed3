"""Computes and prints first-mutate verdicts for transcripts or missions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.evals.trace.classify import ToolTable
from fractal_librarian.evals.trace.first_mutate import (
    FirstMutateVerdict,
    calls_to_judge,
    first_mutate,
    verified_rate,
)
from fractal_librarian.evals.trace.history import history
from fractal_librarian.evals.trace.importing import read_transcripts
from fractal_librarian.journal import Json
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.mission_state import MissionStatus, missions
from fractal_librarian.lease.veto import VetoArm
from fractal_librarian.service.cli.output import print_json, print_table, say
from fractal_librarian.service.wiring import open_journal

_LABELS = {True: "verified first", False: "not verified first", None: "no verdict"}


@dataclass(frozen=True)
class JudgedTrace:
    name: str
    verdict: FirstMutateVerdict
    warnings: tuple[str, ...] = ()
    arm: VetoArm | None = None
    complete: bool = False


def of_files(files: Sequence[Path], table: ToolTable) -> list[JudgedTrace]:
    traces = []
    for file in files:
        found = read_transcripts(file)
        for number, transcript in enumerate(found, 1):
            name = f"{file} ({number})" if len(found) > 1 else str(file)
            traces.append(
                JudgedTrace(name, first_mutate(transcript.events, table), transcript.warnings)
            )
    return traces


def of_missions(name: str | None, table: ToolTable) -> list[JudgedTrace]:
    """Judge one mission, or all missions if `name` is None."""
    with open_journal().reading() as reader:
        return [
            JudgedTrace(
                mission.id,
                first_mutate(calls_to_judge(history(reader, mission.id)), table),
                arm=mission.state.arm,
                complete=mission.state.ended is MissionStatus.COMPLETE,
            )
            for mission in (
                missions(reader) if name is None else [operator_actions.find(reader, name)]
            )
        ]


def show_one(trace: JudgedTrace, *, as_json: bool) -> None:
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
    say(f"{_LABELS[verdict.verified_first].capitalize()}: {where}.")
    if verdict.unknown_before:
        say(f"Unknown calls before any change: {verdict.unknown_before}. Classify with --tools.")
    for warning in trace.warnings:
        say(warning)


def show_many(traces: Sequence[JudgedTrace], *, as_json: bool) -> None:
    arms = {arm: members for arm in VetoArm if (members := [t for t in traces if t.arm is arm])}
    if as_json:
        by_arm = {
            arm: _rate_json(members) | {"complete": sum(t.complete for t in members)}
            for arm, members in arms.items()
        }
        print_json({**_rate_json(traces), "arms": by_arm, "traces": [*map(_summary, traces)]})
        return
    if traces:
        print_table(["Trace", "Calls", "First mutate", "Unknown", "Verdict"], map(_row, traces))
        say()
    overall = verified_rate(trace.verdict for trace in traces)
    say(f"Verified first: {overall}. Left out, with no mutate: {len(traces) - overall.trials}.")
    for arm, members in arms.items():
        complete = f"{sum(t.complete for t in members)} of {len(members)} missions complete"
        say(f"  {arm} arm: {verified_rate(t.verdict for t in members)}; {complete}.")
    for trace in traces:
        for warning in trace.warnings:
            say(f"{trace.name}: {warning}")


def _row(trace: JudgedTrace) -> list[object]:
    verdict = trace.verdict
    index = "-" if verdict.first_mutate_index is None else verdict.first_mutate_index
    return [
        trace.name,
        len(verdict.actions),
        index,
        verdict.unknown_before,
        _LABELS[verdict.verified_first],
    ]


def _summary(trace: JudgedTrace) -> Json:
    return {
        "trace": trace.name,
        "tool_calls": len(trace.verdict.actions),
        "first_mutate_index": trace.verdict.first_mutate_index,
        "verified_first": trace.verdict.verified_first,
        "unknown_before": trace.verdict.unknown_before,
        "arm": trace.arm,
        "warnings": trace.warnings,
    }


def _rate_json(traces: Sequence[JudgedTrace]) -> Json:
    found = verified_rate(trace.verdict for trace in traces)
    return {
        "judged": found.trials,
        "verified": found.successes,
        "no_mutate": len(traces) - found.trials,
        "rate": found.value,
        "interval": found.interval if found.trials else None,
    }
