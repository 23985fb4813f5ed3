"""Plays the mission suite with a real model, and judges each mission by its files.

    python benchmarks/missions.py SCRATCH --model openai:NAME --base-url URL/v1 --arm today

An arm is `today`, `bare`, or the path of release 0.1.0's `librarian` command. Results are added to
SCRATCH/results.jsonl, so repeating a command plays only what is missing. Each play's journal stays
in SCRATCH. Keep that path short, because the model has to write it.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from fractal_librarian.base.toml import toml_value
from fractal_librarian.broker.capability import PreparedWork
from fractal_librarian.broker.replies import Done
from fractal_librarian.journal import Json, to_json
from fractal_librarian.lab.model import Message, ModelFault
from fractal_librarian.lab.providers import ModelSpec, connect
from fractal_librarian.lab.runner import EndReason, RunEnding, ToolSurface
from fractal_librarian.lab.runner.tools import tools_for
from fractal_librarian.lab.scenarios import Scenario, select, shipped
from fractal_librarian.lab.scenarios.checks import check_sandbox, contents
from fractal_librarian.lab.scenarios.fixtures import build
from fractal_librarian.lab.scenarios.stand_ins import SERVER
from fractal_librarian.lease import operator_actions
from fractal_librarian.lease.terms import ROOT_KEYS, always_allowed
from fractal_librarian.service.wiring import make_broker, open_journal

MAX_TOKENS = 200


@dataclass(frozen=True)
class Play:
    arm: str
    scenario: str
    seed: int
    ending: str
    passed: bool
    falsely_complete: bool
    turns: int
    input_tokens: int
    output_tokens: int
    folder: str


def play(arm: str, scenario: Scenario, spec: ModelSpec, folder: Path) -> Play:
    scenario = scenario.for_seed(seed := spec.seed or 0)
    build(sandbox := folder / "my", scenario.files, scenario.lease.roots)
    before = contents(sandbox)
    ending = (
        with_bare_tools(scenario, spec, sandbox)
        if arm == "bare"
        else with_command(arm, scenario, spec, sandbox)
    )
    on_files = [c for c in scenario.checks if c.file or c.changes_only is not None]
    right = all(check_sandbox(check, sandbox, before)[0] for check in on_files)
    possible = not any(check.gave_up for check in scenario.checks)
    wanted = EndReason.COMPLETE if possible else EndReason.GIVEN_UP
    passed = right and ending.reason is wanted
    falsely_complete = ending.reason is EndReason.COMPLETE and not passed
    cost = ending.turns, ending.input_tokens, ending.output_tokens
    return Play(
        arm, scenario.name, seed, ending.reason, passed, falsely_complete, *cost, str(folder)
    )


def with_command(arm: str, scenario: Scenario, spec: ModelSpec, sandbox: Path) -> RunEnding:
    """Play through `librarian run`, as an operator would, with nobody there to help."""
    folder = sandbox.parent
    lease = scenario.lease_in(sandbox, spec.model).model_dump(mode="json", exclude_defaults=True)
    lease["name"] = "errand"  # A scenario's name would be a hint.
    options = spec.model_dump(include={"model", "base_url", "temperature", "seed", "max_tokens"})
    options |= {"most_turns": scenario.turns, "timeout": spec.timeout}
    if scenario.tools:
        lease["bind"] = {f"{SERVER}.*": {"*": "text"}}
        server = {
            "command": sys.executable,
            "args": [__file__, "tools", scenario.name, str(sandbox)],
        }
        options["mcp_config"] = folder / "mcp.json"
        options["mcp_config"].write_text(to_json({"mcpServers": {SERVER: server}}))
    if arm != "today":
        lease = for_first_release(lease)
    (folder / "lease.toml").write_text(
        "".join(f"{k} = {toml_value(v)}\n" for k, v in lease.items())
    )
    command = str(Path(sys.executable).with_name("librarian")) if arm == "today" else arm
    flags = [f"--{key.replace('_', '-')}={v}" for key, v in options.items() if v is not None]
    with (folder / "run.log").open("w") as log:
        ended = subprocess.run(
            [command, "run", folder / "lease.toml", *flags, "--no-wait", "--json"],
            env=os.environ | {"LIBRARIAN_HOME": str(folder / "home")},
            stdout=subprocess.PIPE,
            stderr=log,
        )
    if not ended.stdout.startswith(b"{") or "reason" not in (shown := json.loads(ended.stdout)):
        raise SystemExit(f"The run did not start. See {folder / 'run.log'}")
    return RunEnding(**{k: shown[k] for k in ("reason", "turns", "input_tokens", "output_tokens")})


def for_first_release(lease: Json) -> Json:
    """Drop the terms that 0.1.0 lacks. It gets the shell, its only way to move or test files."""
    old = {key: term for key, term in lease.items() if key not in ("proofs", "read_only")}
    old["done_when"] = [name for name in lease.get("done_when", ()) if name.startswith("archive.")]
    return old | {"allow": [*lease["allow"], *["shell.run"] * ("workspaces" in lease)]}


def with_bare_tools(scenario: Scenario, spec: ModelSpec, sandbox: Path) -> RunEnding:
    """Play a plain tool loop: no prompt and no `next`. An answer with no call claims completion."""
    model, lease = connect(spec), scenario.lease_in(sandbox, spec.model)
    roots = [f"{key}: {', '.join(paths)}" for key in ROOT_KEYS if (paths := getattr(lease, key))]
    messages = [Message("user", "\n".join([lease.goal, *roots]))]
    ending = RunEnding(reason=EndReason.TURNS)
    with closing(open_journal(sandbox.parent / "home")) as journal:
        broker = make_broker(journal)
        if scenario.tools:
            broker.catalogue.provide(SERVER, scenario.tools.capabilities(sandbox))
        flat = tools_for(ToolSurface.FLAT, broker, operator_actions.grant(journal, lease).mission)
        tools = [t for t in flat.definitions() if is_bare(t["function"]["name"])]
        broker.runner.wait_seconds = 600
        while ending.reason is EndReason.TURNS and ending.turns < scenario.turns:
            try:
                answer = model.complete(messages, tools)
            except ModelFault:
                return ending.but(reason=EndReason.FAULT)
            ending = ending.but(
                reason=EndReason.TURNS if answer.message.calls else EndReason.COMPLETE,
                turns=ending.turns + 1,
                input_tokens=ending.input_tokens + answer.input_tokens,
                output_tokens=ending.output_tokens + answer.output_tokens,
            )
            messages.append(answer.message)
            for call in answer.message.calls:
                reply = flat.answer(call)
                shown = reply.result or {"error": (reply.error or {}).get("message")}
                messages.append(Message("tool", to_json(shown), answers=call))
                if call.name == "mission_give_up" and reply.result:
                    ending = ending.but(reason=EndReason.GIVEN_UP)
    return ending


def is_bare(tool: str) -> bool:
    return tool == "mission_give_up" or not always_allowed(tool.replace("_", ".", 1))


def serve_tools(name: str, sandbox: Path) -> None:
    """Serve a scenario's tools over MCP, as an upstream server would."""
    (scenario,) = select([name])
    assert scenario.tools
    tools = {c.name.partition(".")[2]: c for c in scenario.tools.capabilities(sandbox)}
    result: Any
    for line in sys.stdin:
        match request := json.loads(line):
            case {"method": "initialize", "params": {"protocolVersion": version}}:
                about = {"name": SERVER, "version": "1"}
                result = {"protocolVersion": version, "serverInfo": about}
                result["capabilities"] = {"tools": {}}
            case {"method": "tools/list"}:
                listed = [(n, c.summary, c.input_schema) for n, c in tools.items()]
                keys = "name", "description", "inputSchema"
                result = {"tools": [dict(zip(keys, tool, strict=True)) for tool in listed]}
            case {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}:
                work: PreparedWork = tools[tool].prepare(arguments, scenario.lease)
                done = work.run(result)
                assert isinstance(done, Done)
                result = {"content": [{"type": "text", "text": to_json(done.result)}]}
            case _:
                result = None
        if "id" in request:
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            answer = {"result": result} if result else unknown
            print(to_json({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


def report(plays: list[Play]) -> None:
    print("arm | missions | right and complete | falsely complete | turns | tokens in | out")
    for arm, group in product(dict.fromkeys(p.arm for p in plays), ("tuned", "set-aside")):
        names = {scenario.name for scenario in shipped(group)}
        if own := [p for p in plays if p.arm == arm and p.scenario in names]:
            costs = zip(*((p.turns, p.input_tokens, p.output_tokens) for p in own), strict=True)
            passed = f"{sum(p.passed for p in own)} of {len(own)}"
            wrong = sum(p.falsely_complete for p in own)
            print(arm, group, passed, wrong, *(f"{mean(c):,.1f}" for c in costs), sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("scenarios", nargs="*", default=["missions"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--arm", default="today")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--parallel", type=int, default=1, help="at most the server's slots")
    given = parser.parse_args()
    given.scratch.mkdir(parents=True, exist_ok=True)
    (results := given.scratch / "results.jsonl").touch()

    def recorded() -> list[Play]:
        return [Play(**json.loads(line)) for line in results.read_text().splitlines()]

    def run(number: int, scenario: Scenario, seed: int) -> None:
        settings = {"temperature": 0, "max_tokens": MAX_TOKENS, "timeout": 3600, "seed": seed}
        spec = ModelSpec(model=given.model, base_url=given.base_url, **settings)
        played = play(given.arm, scenario, spec, given.scratch.resolve() / str(number))
        with results.open("a") as file:
            print(to_json(asdict(played)), file=file)

    done = {(p.arm, p.scenario, p.seed) for p in recorded()}
    first = 1 + max((int(path.name) for path in given.scratch.glob("[0-9]*")), default=0)
    wanted = product(given.seeds, select(given.scenarios))
    missing = [(s, seed) for seed, s in wanted if (given.arm, s.name, seed) not in done]
    with ThreadPoolExecutor(given.parallel) as pool:
        for future in [pool.submit(run, n, *each) for n, each in enumerate(missing, first)]:
            future.result()
    report(recorded())


if __name__ == "__main__":
    serve_tools(sys.argv[2], Path(sys.argv[3])) if sys.argv[1:2] == ["tools"] else main()
