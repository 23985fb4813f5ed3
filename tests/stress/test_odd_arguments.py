"""Every built-in capability but the shell, given arguments by its schema and against it."""

import os
import random

from fractal_librarian.broker.schemas import example_of
from fractal_librarian.journal.verification import verify
from fractal_librarian.lease.admission import load_current
from tests.archive.drives import jpeg
from tests.stress.mutations import ODD, spoil_value

ROUNDS = int(os.environ.get("STRESS_ROUNDS", "1"))
LENIENT = {"repeated_refusals": 0, "out_of_scope_path": False, "corruption": False}


def by_schema(dice, schema, whole, words):
    if "$ref" in schema:
        return by_schema(dice, whole["$defs"][schema["$ref"].rpartition("/")[2]], whole, words)
    if "anyOf" in schema:
        return by_schema(dice, dice.choice(schema["anyOf"]), whole, words)
    if "enum" in schema:
        return dice.choice(schema["enum"])
    match schema.get("type"):
        case "object":
            parts = schema.get("properties", {}).items()
            return {key: by_schema(dice, part, whole, words) for key, part in parts}
        case "array":
            count = dice.randint(0, 3)
            return [by_schema(dice, schema.get("items", {}), whole, words) for _ in range(count)]
        case "string" if dice.random() < 0.8:
            return dice.choice(words)
    kind = {"string": str, "integer": int, "boolean": bool, "null": type(None)}
    return dice.choice([odd for odd in ODD if type(odd) is kind.get(schema.get("type"), float)])


def test_no_arguments_crash_a_capability(rig):
    dice, crashes, ran = random.Random(ROUNDS), {}, set()
    (rig.source / "a.jpg").write_bytes(jpeg())
    (rig.workspace / "loop").symlink_to("loop")
    places = [rig.source, rig.source / "a.jpg", rig.source / "a.jpg/b", rig.destination]
    places += [rig.workspace / name for name in ("", "loop", "a/b", "x" * 300, "a/" * 3000)]
    offered = [found for found in rig.broker.catalogue if found.name != "shell.run"]
    for _ in range(ROUNDS):
        agent = rig.grant(stop=LENIENT)
        lease = load_current(rig.journal, agent.mission).lease
        words = [*map(str, places), "Copied 12 files.", "files.list", "C1", "L1"]
        words.append(agent.invoke("files.list", path=rig.source).receipt)
        # These come last, since they end the mission.
        endings = ("mission.complete", "mission.give_up")
        for found in sorted(offered, key=lambda found: found.name in endings):
            schema = found.input_schema
            for _ in range(12):
                fitting = by_schema(dice, schema, schema, words)
                example = example_of(schema, lease)
                mixed = {key: dice.choice((v, example.get(key, v))) for key, v in fitting.items()}
                sent = dice.choice((fitting, mixed, spoil_value(dice, mixed)))
                reply = agent.send("invoke", {"name": found.name, "arguments": sent})
                assert reply.receipt, (found.name, sent)
                if reply.status == "ok":
                    ran.add(found.name)
                if reply.error and reply.error["code"] == "crashed":
                    crashes[found.name, reply.error["message"][:80]] = ascii(sent)[:300]
    assert not crashes, crashes
    assert len(ran) > len(offered) / 3
    assert verify(rig.journal).ok
