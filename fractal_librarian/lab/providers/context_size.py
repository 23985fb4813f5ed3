"""Asks Ollama or llama.cpp how many tokens of context it has given a model."""

from contextlib import suppress

import httpx2

from fractal_librarian.lab.providers.spec import ModelSpec, Provider

_TIMEOUT_SECONDS = 5


def ask_context_size(spec: ModelSpec, key: str | None) -> int | None:
    """Return the size, or None if the server does not say. Ollama says only for a loaded model."""
    if (url := spec.own_server) is None:
        return None
    root = url.rstrip("/").removesuffix("/v1")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    questions = (_ollama,) if spec.provider is Provider.OLLAMA else (_llama_cpp, _ollama)
    with httpx2.Client(base_url=root, headers=headers, timeout=_TIMEOUT_SECONDS) as server:
        for ask in questions:
            # Another kind of server may answer these routes with anything.
            with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
                if type(size := ask(server, spec.name)) is int and size > 0:
                    return size
    return None


def _llama_cpp(server: httpx2.Client, name: str) -> object:
    properties = server.get("/props", params={"model": name}).json()
    return properties["default_generation_settings"]["n_ctx"]


def _ollama(server: httpx2.Client, name: str) -> object:
    names = (name.lower(), f"{name.lower()}:latest")
    loaded = server.get("/api/ps").json()["models"]
    return next((m["context_length"] for m in loaded if str(m["name"]).lower() in names), None)
