"""The OpenAPI document for agents. It lists only the three operations, never the catalogue."""

from importlib.metadata import version

from fractal_librarian.broker.requests import OPERATION_TOOLS, OperationTool
from fractal_librarian.journal import Json
from fractal_librarian.lease.facts import Status

_REPLY = {
    "type": "object",
    "properties": {
        "status": {"type": "string", "enum": list(Status)},
        "receipt": {"type": ["string", "null"]},
        "result": {"type": "object"},
        "error": {"type": "object"},
        "notes": {"type": "array", "items": {"type": "string"}},
        "attachments": {"type": "array", "items": {"type": "object"}},
        "next": {"type": "string"},
    },
    "required": ["status", "receipt", "next"],
}
_RESPONSES = {
    "200": "The reply, whatever its status.",
    "401": "The token is missing or unknown.",
    "403": "The Host or the Origin is foreign.",
    "413": "The body is too large.",
}


def agent_document() -> Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fractal Librarian", "version": version("fractal-librarian")},
        "paths": {
            f"/{name}": {"post": _operation(name, tool)} for name, tool in OPERATION_TOOLS.items()
        },
        "components": {
            "schemas": {"Reply": _REPLY},
            "securitySchemes": {"mission": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"mission": []}],
    }


def _operation(name: str, tool: OperationTool) -> Json:
    reply = {"application/json": {"schema": {"$ref": "#/components/schemas/Reply"}}}
    return {
        "operationId": name,
        "description": tool.description,
        "requestBody": {"required": True, "content": {"application/json": {"schema": tool.schema}}},
        "responses": {
            code: {"description": meaning, "content": reply} for code, meaning in _RESPONSES.items()
        },
    }
