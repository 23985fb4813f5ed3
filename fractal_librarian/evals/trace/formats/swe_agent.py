"""SWE-agent's `.traj` files. An action is one command line, named by its first word."""

import re

from fractal_librarian.evals.trace.events import Outcome
from fractal_librarian.evals.trace.formats.records import mapping, objects, text_of, unpacked, word
from fractal_librarian.evals.trace.formats.transcript import Draft
from fractal_librarian.journal import Json

_FAILED = re.compile(
    r"\s*(?:Your proposed edit has introduced|(?:File|Directory) \S+ not found|No file open"
    r"|No replacement was performed|The path \S+ does not exist|EXECUTION TIMED OUT"
    r"|.*: (?:command not found|No such file or directory))"
)


def recognises(record: Json) -> bool:
    steps = record.get("trajectory")
    return any("action" in s for s in objects(steps)) or (steps == [] and "environment" in record)


def read(records: list[Json]) -> list[Draft]:
    return [_run(record) for record in records if recognises(record)]


def _run(record: Json) -> Draft:
    agent = mapping(mapping(unpacked(record.get("replay_config"))).get("agent"))
    draft = Draft(model=mapping(agent.get("model")).get("name"))
    for message in objects(record.get("history")):
        if not message.get("is_demo"):
            if message.get("role") == "assistant":
                break
            draft.say(message.get("role"), message.get("content"))
    for step in objects(record["trajectory"]):
        draft.say("assistant", step.get("thought"))
        if not (action := word(step.get("action")).strip()):
            continue
        draft.call(None, action.split(maxsplit=1)[0], {"command": action})
        if step.get("observation") is not None:
            seen = text_of(step["observation"])
            draft.answer(None, seen, Outcome.FAILED if _FAILED.match(seen[:500]) else None)
        draft.close_calls()
    return draft
