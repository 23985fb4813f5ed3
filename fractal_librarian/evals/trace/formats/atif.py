"""The Agent Trajectory Interchange Format."""

from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder, outcome_of
from fractal_librarian.evals.trace.formats.records import as_dict, as_name, dicts_in, first_of
from fractal_librarian.journal import Json

_FLAGS = ("is_error", "tool_result_is_error")


def recognises(record: Json) -> bool:
    versioned = as_name(record.get("schema_version")).upper().startswith("ATIF")
    return versioned or any(
        {"step_id", "source"} <= s.keys() for s in dicts_in(record.get("steps"))
    )


def read(records: list[Json]) -> list[TranscriptBuilder]:
    return [_trajectory(record) for record in records if recognises(record)]


def _trajectory(record: Json) -> TranscriptBuilder:
    builder = TranscriptBuilder(
        record.get("session_id"), as_dict(record.get("agent")).get("model_name")
    )
    for step in dicts_in(record.get("steps")):
        builder.model = builder.model or as_name(step.get("model_name"))
        builder.say(step.get("source"), step.get("message"))
        if calls := dicts_in(step.get("tool_calls")):
            builder.close_calls()
        for call in calls:
            builder.call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
        results = dicts_in(as_dict(step.get("observation")).get("results"))
        for result in results:
            extra = as_dict(step.get("extra")) if len(results) == 1 else {}
            failed = first_of(extra | as_dict(result.get("extra")), *_FLAGS)
            content, call_id = result.get("content"), result.get("source_call_id")
            if calls or call_id:
                builder.answer(call_id, content, outcome_of(content, failed))
        if any(result.get("subagent_trajectory_ref") for result in results):
            builder.warnings.append("It refers to subagents' trajectories, which were not read.")
    return builder
