"""LangChain. Reads LIBRARIAN_URL, LIBRARIAN_TOKEN, OPENAI_BASE_URL and MODEL."""

import asyncio
import os

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI

URL = f"{os.environ['LIBRARIAN_URL']}/mcp"
HEADERS = {"Authorization": f"Bearer {os.environ['LIBRARIAN_TOKEN']}"}
TASK = "Invoke mission.status, and complete the mission."


async def main() -> None:
    server = {"transport": "streamable_http", "url": URL, "headers": HEADERS}
    tools = await MultiServerMCPClient({"librarian": server}).get_tools()
    agent = create_agent(ChatOpenAI(model=os.environ["MODEL"]), tools)
    print((await agent.ainvoke({"messages": [TASK]}))["messages"][-1].content)


asyncio.run(main())
