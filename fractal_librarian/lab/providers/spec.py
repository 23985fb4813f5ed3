"""The settings for one model: its provider, address and sampling options."""

import os
import re
from enum import StrEnum
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field

from fractal_librarian.journal import Value
from fractal_librarian.lab.model import ModelUnavailable


class Provider(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"
    GOOGLE = "google"
    OLLAMA = "ollama"


_OLLAMA_URL = "http://127.0.0.1:11434/v1"
_HOSTED_BY_OPENAI = re.compile(r"(gpt-|o)\d")

_DEFAULT_KEY_VARIABLES = {
    Provider.OPENAI: ("OPENAI_API_KEY",),
    Provider.ANTHROPIC: ("ANTHROPIC_API_KEY",),
    Provider.GOOGLE: ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}


def _validate_model(text: str) -> str:
    provider, _, name = text.partition(":")
    if provider not in tuple(Provider) or not name.strip():
        raise ValueError(f"must be PROVIDER:NAME, with one of {', '.join(Provider)}")
    return text


def _validate_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that begins with http:// or https://")
    if "@" in parts.netloc or parts.query:
        raise ValueError(
            "must not contain a password or query; put the key in an environment variable"
        )
    return text


class ModelSpec(Value):
    """A model's settings.

    They name the key's variable, never the key, so they are safe to store.
    """

    model_config = ConfigDict(extra="forbid")

    model: Annotated[str, AfterValidator(_validate_model)]
    base_url: Annotated[str, AfterValidator(_validate_url)] | None = None
    key_variable: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """None omits it from the request, which some models require. The same goes for `seed`."""
    seed: int | None = None
    thinking_budget: Annotated[int, Field(ge=0)] | None = None
    """In tokens, on top of `max_tokens`, for Anthropic and Google. 0 turns thinking off."""
    max_tokens: Annotated[int, Field(ge=1)] | None = 4096
    """An answer that reaches this limit is a `runaway` fault. None uses the server's limit."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600
    """Seconds for one turn, including retries."""
    retries: Annotated[int, Field(ge=0, le=20)] | None = None
    """None uses the default of the provider's library."""

    @property
    def provider(self) -> Provider:
        return Provider(self.model.partition(":")[0])

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def own_server(self) -> str | None:
        """The base URL of Ollama, llama.cpp or a similar server. None for a vendor's own model."""
        if self.provider is Provider.OLLAMA:
            return self.base_url or _OLLAMA_URL
        compatible = self.provider is Provider.OPENAI and not _HOSTED_BY_OPENAI.match(self.name)
        return self.base_url if compatible else None

    def key(self) -> str | None:
        """Read the API key from the environment. Raise ModelUnavailable if it is missing.

        A provider's default key is sent to a `base_url` only if `key_variable` names it.
        """
        defaults = () if self.base_url else _DEFAULT_KEY_VARIABLES.get(self.provider, ())
        variables = (self.key_variable,) if self.key_variable else defaults
        key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
        if variables and not (key and key.isascii() and key.isprintable()):
            # The user may have passed the key itself as the variable name, so do not print it.
            named = variables[0] if variables[0].isupper() else "the key's variable"
            raise ModelUnavailable(f"{self.model} needs a key. Set {named} in the environment.")
        return key
