"""Which format a text is in, and the conversations that it holds.

Other runtimes' transcripts as events: one pure module a format.
"""

from dataclasses import replace

from fractal_librarian.base.toml import InputError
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
from fractal_librarian.evals.trace.formats.records import decode
from fractal_librarian.evals.trace.formats.transcript import Draft

# Plain messages come last, because most of the others hold some.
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
    """Every conversation in the text: at least one. `origin` names the text in errors."""
    known = f"The formats are {', '.join(FORMATS)}."
    if format is not None and format not in _READERS:
        raise InputError(f"There is no format {format!r}. {known}")
    records, warnings = decode(text, origin)
    if not records:
        raise InputError(f"{origin} is empty, or holds no JSON object. Is it the right file?")
    for name in [format] if format else FORMATS:
        recognises, read = _READERS[name]
        if any(map(recognises, records)):
            return [_finished(name, draft, warnings) for draft in read(records)]
    if format:
        raise InputError(f"{origin} is not in the format {format}. Leave it to be detected.")
    raise InputError(f"{origin} is in an unknown format. {known}")


def _finished(name: str, draft: Draft, warnings: list[str]) -> Transcript:
    read = Transcript(name, tuple(draft.events), (), draft.model or None, draft.session or None)
    notes = (*warnings, *draft.warnings, *([] if read.actions else [_NO_CALLS]))
    return replace(read, warnings=tuple(dict.fromkeys(notes)))


__all__ = ["FORMATS", "parse_all"]
