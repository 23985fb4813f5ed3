"""Lease files: read one, override its terms with `--set`, and give its JSON Schema."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from fractal_librarian.base.errors import InputError
from fractal_librarian.base.paths import real_path
from fractal_librarian.base.text import nearest
from fractal_librarian.base.toml import key_parts, parse_toml, read_text, validate
from fractal_librarian.journal import Json
from fractal_librarian.lease.terms import PATTERN_KEYS, ROOT_KEYS, Budget, Lease

_NOT_A_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\|~\\|\w+://|\$\{?HOME\b|%\w+%")
_SETTING = re.compile(r"""((?:"[^"]*"|'[^']*'|[\w.*-])+?)\s*([+-]?=)(.*)""", re.DOTALL)


def read_lease(path: Path) -> Lease:
    text = read_text(path)
    lease = validate(Lease, parse_toml(text, str(path)), str(path), text)
    return resolve_roots(lease, path.absolute().parent)


def resolve_roots(lease: Lease, folder: Path) -> Lease:
    """Turn each root into a real path. Relative roots start at `folder`."""
    tools = tuple(dict.fromkeys(real_folder(tool, folder) for tool in lease.shell.tools))
    return lease.but(
        shell=lease.shell.but(tools=tools),
        **{
            key: tuple(dict.fromkeys(real_folder(root, folder) for root in getattr(lease, key)))
            for key in ROOT_KEYS
        },
    )


def real_folder(typed: str, folder: Path) -> str:
    """Resolve a typed folder. Surrounding spaces are dropped unless a slash follows them."""
    root = typed.strip()
    if not root or _NOT_A_PATH.match(root):
        raise InputError(
            f'{typed!r} is not a path of this machine. Write it like "/media/drive" or "~/Archive".'
        )
    try:
        real = real_path(folder / os.path.expanduser(root))
        real.encode()
    except ValueError as error:
        raise InputError(f"{root!r} is not a usable folder name. Rename it in UTF-8.") from error
    return real


def override(lease: Lease, settings: Iterable[str], folder: Path) -> Lease:
    """Apply `key=value`, `key+=value` and `key-=value` settings in order.

    Relative paths start at `folder`. An empty value restores the default.
    """
    for setting in settings:
        origin = f"--set {setting}"
        found = _SETTING.fullmatch(setting.strip())
        if not found or not (keys := key_parts(found[1])):
            raise InputError(f"{origin}: write KEY=VALUE, as in budget.calls=500.")
        sign, text = found[2], found[3].strip()
        data = lease.model_dump(mode="json")
        table = _table(data, keys, origin)
        value = _value(keys, text, folder, origin)
        if sign != "=":
            value = _add_or_remove(keys, table.get(keys[-1]), sign, value, origin)
        table[keys[-1]] = value
        # Keep a misspelt key, so that validation reports it.
        if value == "" and keys[-1] in _table(lease.model_dump(), keys, origin):
            del table[keys[-1]]
        lease = validate(Lease, data, origin)
    return lease


def schema_text() -> str:
    schema = Lease.model_json_schema(schema_generator=_EditorSchema)
    return json.dumps({"$schema": _EditorSchema.schema_dialect, **schema}, indent=2) + "\n"


def _table(data: Json, keys: tuple[str, ...], origin: str) -> Json:
    if keys[0] == "bind" and keys[3:] and keys[3:] not in (("min",), ("max",), ("like",)):
        raise InputError(f"""{origin}: quote the pattern, as in 'bind."fs.*".path=read'.""")
    for key in keys[:-1]:
        data = data.setdefault(key, {})
        if not isinstance(data, dict):
            raise InputError(f"{origin}: {key} is not a table. Write {key}=VALUE.")
    return data


def _value(keys: tuple[str, ...], text: str, folder: Path, origin: str) -> object:
    """Parse a setting's value. Plain text is left for `Lease` to validate, as in a file."""
    listed = keys[0] in (*ROOT_KEYS, *PATTERN_KEYS)
    folders = keys[0] in ROOT_KEYS or keys == ("shell", "tools")
    listed = listed or folders
    value: object = text
    if keys[0] == "proofs" and text[:1] == "[":
        return parse_toml(f"value = {text}", origin)["value"]
    if re.fullmatch(r'"[^"]*"', text) or ((listed or keys[0] == "bind") and text[:1] in ("[", "{")):
        value = parse_toml(f"value = {text}", origin)["value"]
    if not listed:
        return value
    if isinstance(value, str):
        # A folder's name may contain a comma. A capability's may not.
        value = [value] if folders else value.replace(",", " ").split()
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f'{origin}: write a list of strings, as in ["a", "b"].')
    items = (real_folder(item, folder) if folders else item for item in value if item)
    return list(dict.fromkeys(items))


def _add_or_remove(
    keys: tuple[str, ...], old: object, sign: str, given: object, origin: str
) -> object:
    if isinstance(old, list):
        items = given if isinstance(given, list) else [given]
        if sign == "+=":
            return old + [item for item in items if item not in old]
        if absent := [item for item in items if item not in old]:
            held = ", ".join(map(str, old)) or "nothing"
            raise InputError(f"{origin}: {keys[-1]} does not hold {absent[0]}. It holds {held}.")
        return [item for item in old if item not in items]
    if keys[0] == "budget" and isinstance(old, int):
        key = "calls" if keys[1] == "calls_of" else keys[-1]
        step = getattr(validate(Budget, {key: given}, origin), key)
        return old + step if sign == "+=" else old - step
    if keys[0] not in Lease.model_fields:
        raise InputError(f"{origin}: unknown key. {nearest(keys[0], list(Lease.model_fields))}")
    name = ".".join(keys)
    raise InputError(f"{origin}: {sign} needs a list, or a budget that is set. Write {name}=VALUE.")


class _EditorSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def as_typed(folder: str) -> str:
    """Protect spaces at either end of a name with slashes, or `real_folder` would drop them."""
    return f"{'./' * folder[:1].isspace()}{folder}{'/' * folder[-1:].isspace()}"
