"""Detects a transcript's format and parses it. Each format has its own module."""

from dataclasses import replace

from fractal_librarian.base.errors import InputError
from fractal_librarian.evals.trace.events import Transcript
from fractal_librarian.evals.trace.formats import (
    atif,
    claude_code,
    codex,
    open_webui,
    openai_chat,
    opentelemetry,
    swe_agent,
)
from fractal_librarian.evals.trace.formats.builder import TranscriptBuilder
from fractal_librarian.evals.trace.formats.records import decode

# openai-chat comes last, because most other formats contain such messages too.
_READERS = {
    "claude-code": (claude_code.recognises, claude_code.read),
    "codex": (codex.recognises, codex.read),
    "atif": (atif.recognises, atif.read),
    "swe-agent": (swe_agent.recognises, swe_agent.read),
    "open-webui": (open_webui.recognises, open_webui.read),
    "otel-genai": (opentelemetry.recognises, opentelemetry.read),
    "openai-chat": (openai_chat.recognises, openai_chat.read),
}
FORMATS = tuple(_READERS)

_NO_CALLS = "It has no structured tool calls. Commands that are written as prose are not read."


def parse_all(text: str, origin: str, format: str | None = None) -> list[Transcript]:
    """Return every conversation in the text, at least one. `origin` names the text in errors."""
    known = f"The formats are {', '.join(FORMATS)}."
    if format is not None and format not in _READERS:
        raise InputError(f"There is no format {format!r}. {known}")
    records, warnings = decode(text, origin)
    if not records:
        raise InputError(f"{origin} is empty, or contains no JSON object. Is it the right file?")
    for name in [format] if format else FORMATS:
        recognises, read = _READERS[name]
        if any(map(recognises, records)):
            return [_finished(name, builder, warnings) for builder in read(records)]
    if format:
        raise InputError(f"{origin} is not in the format {format}. Omit --format to detect it.")
    raise InputError(f"{origin} is in an unknown format. {known}")


__all__ = ["FORMATS", "parse_all"]


def _finished(name: str, builder: TranscriptBuilder, warnings: list[str]) -> Transcript:
    read = Transcript(
        name, tuple(builder.events), (), builder.model or None, builder.session or None
    )
    notes = (*warnings, *builder.warnings, *([] if read.actions else [_NO_CALLS]))
    return replace(read, warnings=tuple(dict.fromkeys(notes)))
