"""Provider-specific setup. A provider's library is imported only when it is used.

The libraries do the retrying, because they know their service's status codes and delays.
"""

from typing import cast

from pydantic_ai.models import Model
from pydantic_ai.profiles import InlineDefsJsonSchemaTransformer, ModelProfile
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.settings import ModelSettings

from fractal_librarian.journal import Json
from fractal_librarian.lab.providers.spec import ModelSpec, Provider

_MIN_CLAUDE_BUDGET = 1024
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

    # The default adds `properties: {}` to an open object. Ollama drops `additionalProperties`, and
    # its grammar then allows only `{}`.
    inlined = ModelProfile(json_schema_transformer=InlineDefsJsonSchemaTransformer)
    profile = inlined if spec.own_server else None
    if spec.provider is Provider.OLLAMA:
        ollama = OllamaProvider(spec.own_server, key)
        return OpenAIChatModel(spec.name, provider=ollama, profile=profile)
    return OpenAIChatModel(spec.name, provider=OpenAIProvider(spec.base_url, key), profile=profile)


def settings(spec: ModelSpec, *, cache: bool, schema: Json | None = None) -> ModelSettings:
    """Return a request's settings. `cache` asks for prompt caching, where it must be asked for."""
    answer_format = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}
    chosen: Json = {
        "extra_body": schema and {"response_format": answer_format},
        "max_tokens": output_limit(spec),
        "temperature": spec.temperature,
        "seed": spec.seed,
        "timeout": spec.timeout,
        "request_timeout": spec.timeout,
        "max_retries": spec.retries,
        "cache": (cache and not spec.own_server) or None,
        **_thinking(spec),
    }
    return cast(ModelSettings, {name: value for name, value in chosen.items() if value is not None})


def output_limit(spec: ModelSpec) -> int | None:
    """Return the most tokens that one answer may have, with its thinking."""
    return spec.max_tokens and spec.max_tokens + (_thinking_budget(spec) or 0)


def _thinking_budget(spec: ModelSpec) -> int | None:
    if spec.provider is Provider.ANTHROPIC and spec.thinking_budget:
        return max(spec.thinking_budget, _MIN_CLAUDE_BUDGET)
    return spec.thinking_budget


def _thinking(spec: ModelSpec) -> Json:
    match spec.provider, _thinking_budget(spec):
        case _, None:
            return {}
        case Provider.GOOGLE, budget:
            return {"google_thinking_config": {"thinking_budget": budget}}
        case Provider.ANTHROPIC, budget if budget and _accepts_budget(spec.name):
            return {"anthropic_thinking": {"type": "enabled", "budget_tokens": budget}}
        case _, 0 if spec.own_server:
            # The library sends `thinking` only to models that it knows by name.
            return {"openai_reasoning_effort": "none"}
    return {"thinking": bool(spec.thinking_budget)}


def _accepts_budget(claude: str) -> bool:
    return not (anthropic_model_profile(claude) or {}).get("anthropic_disallows_budget_thinking")
