"""A serving process's log: one formatter, through which no known secret passes."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime

from fractal_librarian.journal.secrecy import Secrets
from fractal_librarian.service.commands.output import indented
from fractal_librarian.service.settings import Log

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
