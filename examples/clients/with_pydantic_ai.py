"""Pydantic AI. Reads LIBRARIAN_URL, LIBRARIAN_TOKEN, OPENAI_BASE_URL and MODEL."""

import asyncio
import os

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

URL = f"{os.environ['LIBRARIAN_URL']}/mcp"
HEADERS = {"Authorization": f"Bearer {os.environ['LIBRARIAN_TOKEN']}"}
TASK = "Invoke mission.status, and complete the mission."


async def main() -> None:
    # By default, the second refusal in a row would end the run.
    tools = MCPToolset(
        URL, headers=HEADERS, include_instructions=True, tool_error_behavior="failed"
    )
    agent = Agent(f"openai-chat:{os.environ['MODEL']}", toolsets=[tools])
    print((await agent.run(TASK)).output)


asyncio.run(main())
