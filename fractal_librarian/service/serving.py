"""Starts a broker for serving, with its log, webhook, model mentor, upstream servers and search."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.base.toml import validate
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.search import model_files
from fractal_librarian.broker.search.embeddings import Embedder
from fractal_librarian.evals.mentoring.model_mentor import ModelMentor, answering
from fractal_librarian.journal import Journal
from fractal_librarian.service import wiring
from fractal_librarian.service.log_format import log_to_stderr
from fractal_librarian.service.settings import MentorSettings, SearchSettings, Settings, home
from fractal_librarian.service.upstreams import mounted
from fractal_librarian.service.webhook import notifying

_MENTOR_KEY_VARIABLE = "LIBRARIAN_MENTOR_KEY"


@dataclass(frozen=True)
class SearchMode:
    semantic: bool
    why: str

    def __str__(self) -> str:
        return f"Search uses keywords {'and meaning' if self.semantic else 'only'}. {self.why}"


def search_mode(settings: SearchSettings) -> SearchMode:
    """Work out the search mode from the files on disk, without downloading or loading a model."""
    try:
        files = model_files.on_disk(settings.model)
    except model_files.EmbeddingModelError as why:
        return SearchMode(False, str(why))
    if files:
        return SearchMode(True, f"The model is {settings.model}.")
    fetch = "`librarian capabilities search WORDS` fetches it, or says why it cannot."
    return SearchMode(False, f"{settings.model} is not downloaded yet. {fetch}")


@contextmanager
def semantic_search(catalogue: Catalogue, settings: SearchSettings) -> Iterator[Embedder | None]:
    """Embed the catalogue in the background, unless that is off or the extra is missing."""
    if settings.model == model_files.NO_MODEL or not model_files.extra_installed():
        yield None
        return
    embedder = Embedder(settings.model, home() / "search")
    with catalogue.embedding(embedder):
        yield embedder


@contextmanager
def running(settings: Settings, mcp_config: Path | None = None) -> Iterator[Broker]:
    formatter = log_to_stderr(settings.log)
    broker = wiring.make_broker(wiring.open_journal())
    formatter.secrets = broker.journal.secrets
    formatter.secrets.add(settings.webhook.secret or "")
    with ExitStack() as stack:
        stack.enter_context(notifying(broker.journal, settings.webhook))
        stack.enter_context(model_answering(broker.journal, settings.mentor))
        stack.enter_context(mounted(broker, settings.upstreams, mcp_config))
        stack.callback(broker.runner.close)
        stack.enter_context(semantic_search(broker.catalogue, settings.search))
        yield broker


def connect_mentor(settings: MentorSettings) -> ModelMentor:
    """Build the model mentor. Raise InputError if the `models` extra is missing."""
    from fractal_librarian.lab.model import Message, ModelFault, ModelUnavailable
    from fractal_librarian.lab.providers import ModelSpec, connect

    spec = {
        "model": f"openai:{settings.model}",
        "base_url": str(settings.url).rstrip("/").removesuffix("/chat/completions"),
        "key_variable": _MENTOR_KEY_VARIABLE if _mentor_key() else None,
        "timeout": parse_duration(settings.timeout),
        "max_tokens": None,
        "retries": 0,
    }
    try:
        model = connect(validate(ModelSpec, spec, "The [mentor] settings"))
    except ModelUnavailable as error:
        raise InputError(f"The [mentor] settings name a model. {error}") from error

    def complete(system: str, user: str) -> str:
        try:
            return model.complete([Message("system", system), Message("user", user)]).message.text
        except (ModelFault, ModelUnavailable) as error:
            raise InputError(str(error)) from error

    return ModelMentor(str(settings.model), complete)


def model_answering(journal: Journal, settings: MentorSettings) -> AbstractContextManager[None]:
    """Let the `[mentor]` model, if there is one, answer questions until the block exits."""
    if not (settings.url and settings.model):
        return nullcontext()
    journal.secrets.add(_mentor_key())
    return answering(journal, connect_mentor(settings))


def _mentor_key() -> str:
    return os.environ.get(_MENTOR_KEY_VARIABLE, "").strip()
