"""The Agent Trajectory Interchange Format."""

from fractal_librarian.evals.trace.formats.records import first, mapping, objects, word
from fractal_librarian.evals.trace.formats.transcript import Draft, outcome_of
from fractal_librarian.journal import Json

_FLAGS = ("is_error", "tool_result_is_error")


def recognises(record: Json) -> bool:
    versioned = word(record.get("schema_version")).upper().startswith("ATIF")
    return versioned or any({"step_id", "source"} <= s.keys() for s in objects(record.get("steps")))


def read(records: list[Json]) -> list[Draft]:
    return [_trajectory(record) for record in records if recognises(record)]


def _trajectory(record: Json) -> Draft:
    draft = Draft(record.get("session_id"), mapping(record.get("agent")).get("model_name"))
    for step in objects(record.get("steps")):
        draft.model = draft.model or word(step.get("model_name"))
        draft.say(step.get("source"), step.get("message"))
        if calls := objects(step.get("tool_calls")):
            draft.close_calls()
        for call in calls:
            draft.call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
        results = objects(mapping(step.get("observation")).get("results"))
        for result in results:
            extra = mapping(step.get("extra")) if len(results) == 1 else {}
            failed = first(extra | mapping(result.get("extra")), *_FLAGS)
            content, call_id = result.get("content"), result.get("source_call_id")
            if calls or call_id:
                draft.answer(call_id, content, outcome_of(content, failed))
        if any(result.get("subagent_trajectory_ref") for result in results):
            draft.warnings.append("It refers to subagents' trajectories, which were not read.")
    return draft
