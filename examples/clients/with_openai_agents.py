"""The OpenAI Agents SDK. Reads LIBRARIAN_URL, LIBRARIAN_TOKEN, OPENAI_BASE_URL and MODEL."""

import asyncio
import os

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

URL = f"{os.environ['LIBRARIAN_URL']}/mcp"
HEADERS = {"Authorization": f"Bearer {os.environ['LIBRARIAN_TOKEN']}"}
TASK = "Invoke mission.status, and complete the mission."


async def main() -> None:
    set_tracing_disabled(True)  # or the SDK uploads every call and result
    model = OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI())
    # The SDK's default of five seconds leaves little room beside a job's three-second wait.
    server = MCPServerStreamableHttp(
        {"url": URL, "headers": HEADERS}, client_session_timeout_seconds=60
    )
    async with server:
        agent = Agent("pupil", model=model, mcp_servers=[server])
        print((await Runner.run(agent, TASK, max_turns=100)).final_output)


asyncio.run(main())
