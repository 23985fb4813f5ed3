"""A serving process's log: one formatter, through which no known secret passes.

Starts the model that the settings name as the mentor.

Which search is in force on this machine, and starting it.

A broker for a process that serves agents, with all that runs beside it.
"""

import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fractal_librarian.base.quantities import parse_duration
from fractal_librarian.broker.catalogue import Catalogue
from fractal_librarian.broker.operations import Broker
from fractal_librarian.broker.search import model_files
from fractal_librarian.broker.search.embeddings import Embedder
from fractal_librarian.evals.mentoring.model_mentor import ModelMentor, answering
from fractal_librarian.journal import Journal
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.service import wiring
from fractal_librarian.service.cli.output import indented
from fractal_librarian.service.settings import Log, Mentor, Search, Settings, home
from fractal_librarian.service.upstreams import mounted
from fractal_librarian.service.webhook import notifying

log = logging.getLogger(__name__)


class Formatter(logging.Formatter):
    """Knows tokens by their shape. Give it the journal's `secrets` once that is open."""

    def __init__(self, settings: Log) -> None:
        super().__init__()
        self.secrets = Secrets()
        self._as_json = settings.format == "json"

    def format(self, record: logging.LogRecord) -> str:
        said = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        if record.exc_info:
            said["traceback"] = self.formatException(record.exc_info)
        said = {key: self.secrets.remove_from(text) for key, text in said.items()}
        if self._as_json:
            return json.dumps(said)
        line = "{time} {level} {logger}: {message}".format_map(said)
        whole = f"{line}\n{said.get('traceback', '')}".rstrip()
        # Indented, so that a file's name cannot pass for a record.
        return indented(whole, 4)


def log_to_stderr(settings: Log) -> Formatter:
    """Send every record, warning and uncaught error of this process through one formatter."""
    handler, formatter = logging.StreamHandler(), Formatter(settings)
    handler.setFormatter(formatter)
    level = logging.getLevelNamesMapping()[settings.level.upper()]
    # Below warnings, libraries log whole URLs and payloads.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.getLogger("fractal_librarian").setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = lambda _kind, error, _trace: _uncaught(error)
    threading.excepthook = lambda failed: _uncaught(failed.exc_value)
    return formatter


def _uncaught(error: BaseException | None) -> None:
    log.critical("Uncaught error in %s", threading.current_thread().name, exc_info=error)


def _message(record: logging.LogRecord) -> str:
    try:
        return record.getMessage()
    except (TypeError, ValueError):
        # Left to `logging`, this mistake would print the arguments as they are.
        return f"{record.msg} {record.args}"


KEY = "LIBRARIAN_MENTOR_KEY"


def model_answering(journal: Journal, settings: Mentor) -> AbstractContextManager[None]:
    if not (settings.url and settings.model):
        return nullcontext()
    seconds, key = parse_duration(settings.timeout), os.environ.get(KEY, "").strip()
    return answering(journal, ModelMentor(settings.url, settings.model, seconds, key))


@dataclass(frozen=True)
class InForce:
    semantic: bool
    why: str

    def __str__(self) -> str:
        return f"Search uses keywords {'and meaning' if self.semantic else 'only'}. {self.why}"


def search_in_force(settings: Search) -> InForce:
    """Judged by what is on disk: it downloads nothing, and loads no model."""
    try:
        files = model_files.on_disk(settings.model)
    except model_files.NoModel as why:
        return InForce(False, str(why))
    if files:
        return InForce(True, f"The model is {settings.model}.")
    fetch = "`librarian capabilities search WORDS` fetches it, or says why it cannot."
    return InForce(False, f"{settings.model} is not downloaded yet. {fetch}")


@contextmanager
def searching_by_meaning(catalogue: Catalogue, settings: Search) -> Iterator[Embedder | None]:
    """Embeds in the background, unless that is switched off or the extra is missing."""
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
        stack.enter_context(searching_by_meaning(broker.catalogue, settings.search))
        yield broker
