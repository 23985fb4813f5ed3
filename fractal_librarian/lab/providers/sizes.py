"""Asks Ollama or llama.cpp for the size of a model, and of its context."""

from collections.abc import Callable
from contextlib import suppress

import httpx2

from fractal_librarian.journal import Json
from fractal_librarian.lab.providers.spec import ModelSpec, Provider

_TIMEOUT_SECONDS = 5

_Question = Callable[[httpx2.Client, str], object]


def ask_context_size(spec: ModelSpec, key: str | None) -> int | None:
    """Return the size, or None if the server does not say. Ollama says only for a loaded model."""
    return _ask(spec, key, _llama_cpp_context, _ollama_context)


def ask_parameter_count(spec: ModelSpec, key: str | None) -> int | None:
    return _ask(spec, key, _llama_cpp_parameters, _ollama_parameters)


def _ask(spec: ModelSpec, key: str | None, llama_cpp: _Question, ollama: _Question) -> int | None:
    if (url := spec.own_server) is None:
        return None
    root = url.rstrip("/").removesuffix("/v1")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    questions = (ollama,) if spec.provider is Provider.OLLAMA else (llama_cpp, ollama)
    with httpx2.Client(base_url=root, headers=headers, timeout=_TIMEOUT_SECONDS) as server:
        for ask in questions:
            # Another kind of server may answer these routes with anything.
            with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
                if type(size := ask(server, spec.name)) is int and size > 0:
                    return size
    return None


def _llama_cpp_context(server: httpx2.Client, name: str) -> object:
    properties = server.get("/props", params={"model": name}).json()
    return properties["default_generation_settings"]["n_ctx"]


def _llama_cpp_parameters(server: httpx2.Client, name: str) -> object:
    served = server.get("/v1/models").json()["data"]
    (model,) = served if len(served) == 1 else (m for m in served if m["id"] == name)
    return model["meta"]["n_params"]


def _ollama_context(server: httpx2.Client, name: str) -> object:
    return _ollama_entry(server, "/api/ps", name)["context_length"]


def _ollama_parameters(server: httpx2.Client, name: str) -> object:
    size = str(_ollama_entry(server, "/api/tags", name)["details"]["parameter_size"])
    return int(float(size[:-1]) * {"M": 10**6, "B": 10**9}[size[-1:]])


def _ollama_entry(server: httpx2.Client, route: str, name: str) -> Json:
    listed = {str(m["name"]).lower(): m for m in server.get(route).json()["models"]}
    return dict(listed.get(name.lower()) or listed[f"{name.lower()}:latest"])
