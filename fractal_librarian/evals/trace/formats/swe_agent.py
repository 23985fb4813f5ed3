"""SWE-agent's `.traj` files. An action is one command line, named by its first word."""

import re

from fractal_librarian.evals.trace.events import ActionOutcome
from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder
from fractal_librarian.evals.trace.formats.records import (
    as_dict,
    as_name,
    dicts_in,
    parse_nested,
    text_of,
)
from fractal_librarian.journal import Json

_FAILED = re.compile(
    r"\s*(?:Your proposed edit has introduced|(?:File|Directory) \S+ not found|No file open"
    r"|No replacement was performed|The path \S+ does not exist|EXECUTION TIMED OUT"
    r"|.*: (?:command not found|No such file or directory))"
)


def recognises(record: Json) -> bool:
    steps = record.get("trajectory")
    return any("action" in s for s in dicts_in(steps)) or (steps == [] and "environment" in record)


def read(records: list[Json]) -> list[TranscriptBuilder]:
    return [_run(record) for record in records if recognises(record)]


def _run(record: Json) -> TranscriptBuilder:
    agent = as_dict(as_dict(parse_nested(record.get("replay_config"))).get("agent"))
    builder = TranscriptBuilder(model=as_dict(agent.get("model")).get("name"))
    for message in dicts_in(record.get("history")):
        if not message.get("is_demo"):
            if message.get("role") == "assistant":
                break
            builder.say(message.get("role"), message.get("content"))
    for step in dicts_in(record["trajectory"]):
        builder.say("assistant", step.get("thought"))
        if not (action := as_name(step.get("action")).strip()):
            continue
        builder.call(None, action.split(maxsplit=1)[0], {"command": action})
        if step.get("observation") is not None:
            seen = text_of(step["observation"])
            builder.answer(None, seen, ActionOutcome.FAILED if _FAILED.match(seen[:500]) else None)
        builder.close_calls()
    return builder
