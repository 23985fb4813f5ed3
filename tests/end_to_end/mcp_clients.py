"""Real MCP clients and MCP's conformance suite. `make clients` runs this; `make test` does not."""

import os
import subprocess
from pathlib import Path

import pytest

from fractal_librarian.service.http.app import make_app
from fractal_librarian.service.http.server import in_background
from tests.end_to_end.scripted_model import ScriptedModel, photo_mission, reply_in

ROOT = Path(__file__).parents[2]
INSTALLED = ROOT / ".clients"

# The other scenarios need the suite's own test tools, or features that the server does not declare.
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]


@pytest.mark.parametrize("client", ["openai_agents", "pydantic_ai", "langchain"])
def test_the_example_completes_a_mission_and_its_model_sees_every_error(rig, url, client):
    agent, calls = photo_mission(rig)
    model = ScriptedModel(calls)
    with in_background(model.app) as address:
        env = {
            "PATH": os.environ["PATH"],
            "LIBRARIAN_URL": url,
            "LIBRARIAN_TOKEN": agent.token,
            "OPENAI_BASE_URL": f"{address}/v1",
            "OPENAI_API_KEY": "none",
            "MODEL": "pupil",
        }
        command = [INSTALLED / client / "bin/python", ROOT / f"examples/clients/with_{client}.py"]
        subprocess.run(command, env=env, check=True, timeout=300)
    replies = [reply_in(request["messages"][-1]) for request in model.requests[1:]]
    statuses = [reply["status"] for reply in replies if reply["status"] != "running"]
    assert statuses == ["ok"] * 3 + ["invalid"] * 2 + ["ok"] * 4
    assert agent.state.ended == "complete"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_conformance(rig, scenario):
    app, header = make_app(rig.broker), (b"authorization", f"Bearer {rig.grant().token}".encode())

    async def with_token(scope, receive, send):
        """The suite cannot send a header."""
        await app({**scope, "headers": [*scope.get("headers", ()), header]}, receive, send)

    programs = INSTALLED / "conformance/node_modules/.bin"
    with in_background(with_token) as address:
        words = ["server", "--url", f"{address}/mcp", "--scenario", scenario]
        command = [programs / "node", programs / "conformance", *words]
        subprocess.run(command, cwd=rig.root, check=True, timeout=300)
