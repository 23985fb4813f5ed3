"""Which model, where it is served, and its quirks."""

import os
from enum import StrEnum
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field

from fractal_librarian.journal import Value
from fractal_librarian.lab.model import Unavailable


class Provider(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"
    GOOGLE = "google"
    OLLAMA = "ollama"


_USUAL_KEYS = {
    Provider.OPENAI: ("OPENAI_API_KEY",),
    Provider.ANTHROPIC: ("ANTHROPIC_API_KEY",),
    Provider.GOOGLE: ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}


def _named(text: str) -> str:
    provider, _, name = text.partition(":")
    if provider not in tuple(Provider) or not name.strip():
        raise ValueError(f"must be PROVIDER:NAME, with one of {', '.join(Provider)}")
    return text


def _address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL that begins with http:// or https://")
    if "@" in parts.netloc or parts.query:
        raise ValueError("may hold no password or query; put the key in a variable")
    return text


class Spec(Value):
    """It names the key's variable and never holds the key, so it is safe to store."""

    model_config = ConfigDict(extra="forbid")

    model: Annotated[str, AfterValidator(_named)]
    base_url: Annotated[str, AfterValidator(_address)] | None = None
    key_variable: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    """None sends none, which some models insist on. So for `seed`."""
    seed: int | None = None
    thinking_budget: Annotated[int, Field(ge=0)] | None = None
    """In tokens, on top of `max_tokens`, for Anthropic and Google. 0 turns thinking off."""
    max_tokens: Annotated[int, Field(ge=1)] = 4096
    """An answer that reaches this is a runaway."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600
    """Seconds for one turn, with its retries."""
    retries: Annotated[int, Field(ge=0, le=20)] | None = None
    """None keeps the number that the provider's own library has."""

    @property
    def provider(self) -> Provider:
        return Provider(self.model.partition(":")[0])

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    def key(self) -> str | None:
        """A provider's usual key goes to a `base_url` only if `key_variable` names it."""
        usual = () if self.base_url else _USUAL_KEYS.get(self.provider, ())
        variables = (self.key_variable,) if self.key_variable else usual
        key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
        if variables and not (key and key.isascii() and key.isprintable()):
            # What was given as a variable's name may be the key itself.
            named = variables[0] if variables[0].isupper() else "the key's variable"
            raise Unavailable(f"{self.model} needs a key. Set {named} in the environment.")
        return key
