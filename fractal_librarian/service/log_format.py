"""Formats a server's log, and removes known secrets from every record."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime

from fractal_librarian.base.text import indented
from fractal_librarian.journal.secret_masking import Secrets
from fractal_librarian.service.settings import LogSettings

log = logging.getLogger(__name__)


class MaskingFormatter(logging.Formatter):
    """Masks anything that looks like a token. Set `secrets` to the journal's once it is open."""

    def __init__(self, settings: LogSettings) -> None:
        super().__init__()
        self.secrets = Secrets()
        self._as_json = settings.format == "json"

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        fields = {key: self.secrets.remove_from(text) for key, text in fields.items()}
        if self._as_json:
            return json.dumps(fields)
        line = "{time} {level} {logger}: {message}".format_map(fields)
        whole = f"{line}\n{fields.get('traceback', '')}".rstrip()
        # Indented, so that a newline in a file name cannot forge a record.
        return indented(whole, 4)


def log_to_stderr(settings: LogSettings) -> MaskingFormatter:
    """Send every record, warning and uncaught error of this process through one formatter."""
    handler, formatter = logging.StreamHandler(), MaskingFormatter(settings)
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
        # `logging` would handle a bad format string by printing the arguments unmasked.
        return f"{record.msg} {record.args}"
