"""The tools that a model is shown, and how their calls reach the broker."""

import re
from typing import Protocol

from fractal_librarian import client
from fractal_librarian.broker.briefing import briefing
from fractal_librarian.broker.capability import Capability
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.replies import BrokerReply
from fractal_librarian.broker.search.token_cost import as_tool
from fractal_librarian.journal import Json
from fractal_librarian.lab.model import ModelToolCall
from fractal_librarian.lab.runner.options import ToolSurface
from fractal_librarian.lease.admission import load_current
from fractal_librarian.lease.facts import Operation
from fractal_librarian.lease.terms import Lease

_MAX_NAME_LENGTH = 60
_FLAT_PROMPT = """\
You work on one mission, under a lease. Call mission_status to learn the goal. \
Each capability is a tool: where a reply says to invoke files.list, call files_list. \
Do what each reply's next says. If it spells out a call, make exactly that. \
Never guess names or arguments. Within the lease, go on without asking. \
A milestone is not completion: you are done only when mission_complete accepts it. \
At a real boundary (a stop, a denial you cannot work within, a choice that is not yours), \
ask your mentor with mentor_ask. Report only what receipts show."""


class Toolset(Protocol):
    def prompt(self, lease: Lease) -> str:
        """Return the system prompt. It has the goal, since a full Ollama drops all but this."""

    def definitions(self) -> list[Json]: ...

    def answer(self, call: ModelToolCall) -> BrokerReply:
        """Pass the raw arguments to the broker, which explains any mistake in them."""


def tools_for(surface: ToolSurface, broker: Broker, mission: str) -> Toolset:
    return (
        _FlatTools(broker, mission)
        if surface is ToolSurface.FLAT
        else _OperationTools(broker, mission)
    )


class _OperationTools:
    def __init__(self, broker: Broker, mission: str) -> None:
        self._broker = broker
        self._mission = mission

    def prompt(self, lease: Lease) -> str:
        return f"{client.PROMPT}\n\n{briefing(self._broker.catalogue, lease)}"

    def definitions(self) -> list[Json]:
        return client.TOOLS

    def answer(self, call: ModelToolCall) -> BrokerReply:
        if call.name in tuple(Operation):
            sent = call.arguments.encode(errors="backslashreplace")
            return self._broker.answer(Operation(call.name), self._mission, sent)
        request = {"tool": call.name, "arguments": call.arguments}
        return self._broker.answer(Operation.INVOKE, self._mission, request)


class _FlatTools:
    def __init__(self, broker: Broker, mission: str) -> None:
        self._broker = broker
        self._mission = mission

    def prompt(self, lease: Lease) -> str:
        return f"{_FLAT_PROMPT}\nThe goal: {lease.goal}"

    def definitions(self) -> list[Json]:
        return [as_tool(tool, c.summary, c.input_schema) for tool, c in self._offered().items()]

    def answer(self, call: ModelToolCall) -> BrokerReply:
        found = self._offered().get(call.name)
        sent = {"name": found.name if found else call.name, "arguments": call.arguments}
        return self._broker.answer(Operation.INVOKE, self._mission, sent)

    def _offered(self) -> dict[str, Capability]:
        """Return the offered capabilities, keyed by a tool name that every provider accepts."""
        lease = load_current(self._broker.journal, self._mission).lease
        offered: dict[str, Capability] = {}
        for found in sorted(self._broker.catalogue.under(lease), key=lambda found: found.name):
            if lease.offers(found.name):
                tool = re.sub(r"[^A-Za-z0-9_-]", "_", found.name)[:_MAX_NAME_LENGTH]
                offered[f"{tool}{len(offered)}" if tool in offered else tool] = found
        return offered
