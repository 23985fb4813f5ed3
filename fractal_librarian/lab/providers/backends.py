"""Provider-specific setup. A provider's library is imported only when it is used.

The libraries do the retrying, because they know their service's status codes and delays.
"""

from typing import cast

from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from fractal_librarian.journal import Json
from fractal_librarian.lab.providers.spec import ModelSpec, Provider

_OLLAMA_URL = "http://127.0.0.1:11434/v1"
_NO_KEY = "none"
"""A placeholder. Without any key, a library would send the one in the environment."""


def backend(spec: ModelSpec, key: str | None) -> Model:
    key = key or _NO_KEY
    if spec.provider is Provider.ANTHROPIC:
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(api_key=key, base_url=spec.base_url)
        return AnthropicModel(spec.name, provider=anthropic)
    if spec.provider is Provider.GOOGLE:
        from google.genai.types import HttpRetryOptions
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        # Google's library retries only when it is given options, even empty ones.
        retry_options = HttpRetryOptions()
        google = GoogleProvider(api_key=key, base_url=spec.base_url, retry_options=retry_options)
        return GoogleModel(spec.name, provider=google)
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.ollama import OllamaProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if spec.provider is Provider.OLLAMA:
        return OpenAIChatModel(
            spec.name, provider=OllamaProvider(spec.base_url or _OLLAMA_URL, key)
        )
    return OpenAIChatModel(spec.name, provider=OpenAIProvider(spec.base_url, key))


def settings(spec: ModelSpec) -> ModelSettings:
    chosen: Json = {
        "max_tokens": spec.max_tokens and spec.max_tokens + (spec.thinking_budget or 0),
        "temperature": spec.temperature,
        "seed": spec.seed,
        "timeout": spec.timeout,
        "request_timeout": spec.timeout,
        "max_retries": spec.retries,
        **_thinking(spec),
    }
    return cast(ModelSettings, {name: value for name, value in chosen.items() if value is not None})


def _thinking(spec: ModelSpec) -> Json:
    match spec.provider, spec.thinking_budget:
        case _, None:
            return {}
        case Provider.GOOGLE, budget:
            return {"google_thinking_config": {"thinking_budget": budget}}
        case Provider.ANTHROPIC, budget if budget:
            return {"anthropic_thinking": {"type": "enabled", "budget_tokens": budget}}
    return {"thinking": bool(spec.thinking_budget)}
