"""Read and validate hand-written TOML and JSON, with line numbers in errors, and write TOML."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import rapidjson
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.text import encoding_of, nearest, one_line

Model = TypeVar("Model", bound=BaseModel)

_MAX_FILE_BYTES = 1_000_000
_TABLE = re.compile(r"\s*\[+([^\]=]+)\]+\s*(?:#.*)?$")
_PART = re.compile(r""""([^"]*)"|'([^']*)'|([\w*-]+)""")
# tomllib's memory use is quadratic in the length of a dotted key.
_DEEP_KEY = re.compile(
    r"""(?:^|[{,])[ \t\[]*+(?:(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){50}""",
    re.MULTILINE,
)


def read_text(path: Path, limit: int = _MAX_FILE_BYTES) -> str:
    """Read a text file in any common encoding and with any line endings."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(raw) > limit:
        raise InputError(f"{path} is over {limit:,} bytes. Is it the right file?")
    try:
        text = raw.decode(encoding_of(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not text. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise InputError(f"{origin} is nested too deeply: a key has over 50 parts.")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error
    except tomllib.TOMLDecodeError as error:
        hint = _hint(text, str(error))
        raise InputError(f"{origin} is not valid TOML: {error}. {hint}") from error
    except ValueError as error:
        raise InputError(f"{origin} has a number with thousands of digits. Shorten it.") from error


def parse_json(text: str, origin: str, example: str, *, defer_repeats: bool = False) -> Any:
    """Parse JSON, allowing comments and trailing commas. Errors never quote a value.

    A key with two values is an error. With `defer_repeats`, that error becomes the key's value.
    """

    class Decoder(rapidjson.Decoder):
        def start_object(self) -> list[tuple[str, Any]]:
            return []

        def end_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for key, value in pairs:
                if key in found and found[key] != value:
                    found[key] = InputError(f"{origin} gives {key!r} twice. Keep one of the two.")
                    if not defer_repeats:
                        raise found[key]
                else:
                    found[key] = value
            return found

    try:
        return Decoder(parse_mode=rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS)(text)
    except RecursionError as error:
        raise InputError(f"{origin} is nested too deeply.") from error
    except ValueError as error:
        place, cause = origin, "a number or an escape cannot be read"
        if found := re.fullmatch(r"Parse error at offset (\d+): (.*?)\.?", str(error)):
            lines = text.encode()[: int(found[1])].decode(errors="ignore").split("\n")
            place, cause = f"{origin}, line {len(lines)}, column {len(lines[-1]) + 1}", found[2]
        raise InputError(
            f"{place}: this is not JSON ({cause}). "
            f"With straight quotes and plain spaces, it should look like {example}"
        ) from None


def validate(model: type[Model], data: dict[str, Any], origin: str, text: str = "") -> Model:
    """Build the model, or report every mistake. `text` is the TOML that `data` came from."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        lines = dict(_key_lines(text))
        problems: dict[tuple[str, ...], str] = {}
        for detail in error.errors():
            keys = _written_keys(detail, data)
            line = next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), 0)
            place = f"{origin}, line {line}" if line else origin
            problems.setdefault(keys, f"{place}: {_describe(model, keys, detail)}")
        raise InputError("\n".join(problems.values())) from error


def format_toml(
    data: Mapping[str, Any], comments: Mapping[tuple[str, ...], str], heading: Sequence[str] = ()
) -> str:
    """Write a document, with a comment after each value whose keys are in `comments`.

    Tables get headers down to the second level, and are inline below that.
    """

    def lines(keys: tuple[str, ...], table: Mapping[str, Any]) -> Iterator[str]:
        inner = [key for key in table if isinstance(table[key], dict) and len(keys) < 2]
        plain = [key for key in table if key not in inner]
        if keys and plain:
            yield f"\n[{'.'.join(map(_toml_key, keys))}]"
        for key in plain:
            comment = f"  # {one_line(note)}" if (note := comments.get((*keys, key))) else ""
            yield f"{_toml_key(key)} = {toml_value(table[key])}{comment}"
        for key in inner:
            yield from lines((*keys, key), table[key])

    return "\n".join([*(f"# {one_line(line)}" for line in heading), *lines((), data)]) + "\n"


def toml_value(value: object) -> str:
    """Write one value. Invisible characters are escaped, so that a reader sees what it holds."""
    match value:
        case str():
            return f'"{"".join(map(_toml_character, value))}"'
        case list() | tuple():
            return f"[{', '.join(map(toml_value, value))}]"
        case dict():
            pairs = (f"{_toml_key(key)} = {toml_value(item)}" for key, item in value.items())
            return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value)


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else toml_value(key)


def _toml_character(character: str) -> str:
    if character.isprintable():
        return f"\\{character}" if character in '"\\' else character
    code = ord(character)
    if 0xD800 <= code <= 0xDFFF:
        raise InputError("A name or value is not valid UTF-8, which TOML requires. Rename it.")
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"


def key_parts(dotted: str) -> tuple[str, ...]:
    """Split a dotted key such as `bind."fs.*".path`."""
    return tuple("".join(groups) for groups in _PART.findall(dotted))


def _hint(text: str, error: str) -> str:
    """Guess the cause of a syntax error. Most come from text pasted from a web page."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if rest.startswith("```"):
            return "Remove the ``` lines around the text."
        if rest and not rest[0].isascii() and not rest[0].isprintable():
            return f"An invisible character (U+{ord(rest[0]):04X}) is there. Type a plain space."
    if "\\" in text and re.search("escape|hex|Unicode", error):
        return "Write a backslash inside single quotes, or twice."
    if re.search("overwrite|twice|redefine", error):
        return "Give each key and table once."
    return 'Text goes in straight quotes, as in key = "text".'


def _written_keys(detail: ErrorDetails, data: object) -> tuple[str, ...]:
    """Return the error's location, without the names that pydantic gives to union branches."""
    keys = []
    for part in detail["loc"]:
        if isinstance(data, dict) and (part in data or detail["type"] == "missing"):
            keys.append(str(part))
            data = data.get(part)
        elif isinstance(data, list) and isinstance(part, int):
            data = data[part]
    return tuple(keys)


def _describe(model: type[BaseModel], keys: tuple[str, ...], detail: ErrorDetails) -> str:
    name = ".".join(keys)
    if detail["type"] == "missing":
        return f"{name} is required."
    if detail["type"] in ("string_too_short", "too_short") and not str(detail["input"]).strip():
        return f"{name} is empty. Give it a value."
    if detail["type"] == "too_long":
        return f"{name} may have at most {detail['ctx']['max_length']} entries."
    if detail["type"] != "extra_forbidden":
        message = detail["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
        return f"{name}: {message}." if name else f"{message}."
    if len(keys) > 1 and keys[-1] in model.model_fields:
        return f"{keys[-1]} is inside [{'.'.join(keys[:-1])}]. Move it above the first table."
    for table, field in model.model_fields.items():
        if len(keys) == 1 and name in _fields(field.annotation):
            return f"{name} belongs under [{table}]."
    known = list(model.model_fields)
    if len(keys) > 1:
        known = _fields(model.model_fields[keys[0]].annotation)
    return f"unknown key {name}. {nearest(keys[-1], known)}"


def _fields(annotation: object) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return list(annotation.model_fields)
    return [name for inner in get_args(annotation) for name in _fields(inner)]


def _key_lines(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    table: tuple[str, ...] = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := _TABLE.match(line):
            table = key_parts(header[1])
            yield table, number
        elif "=" in line and not line.lstrip().startswith("#"):
            yield table + key_parts(line.partition("=")[0]), number
