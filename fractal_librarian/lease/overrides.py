"""`key=value`, `key+=value` and `key-=value`: changes to a lease, typed without its file."""

import re
from collections.abc import Iterable
from pathlib import Path

from fractal_librarian.journal import Json
from fractal_librarian.lease.documents import InputError, key_parts, nearest, parse_toml, validate
from fractal_librarian.lease.file import real_folder
from fractal_librarian.lease.terms import PATTERN_KEYS, ROOT_KEYS, Budget, Lease

_SETTING = re.compile(r"""((?:"[^"]*"|'[^']*'|[\w.*-])+?)\s*([+-]?=)(.*)""", re.DOTALL)


def override(lease: Lease, settings: Iterable[str], folder: Path) -> Lease:
    """Apply each setting in turn. Relative paths start at `folder`; no value means the default."""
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
            value = _combined(keys, table.get(keys[-1]), sign, value, origin)
        table[keys[-1]] = value
        # A misspelt key stays in, so that it is reported.
        if value == "" and keys[-1] in _table(lease.model_dump(), keys, origin):
            del table[keys[-1]]
        lease = validate(Lease, data, origin)
    return lease


def _table(data: Json, keys: tuple[str, ...], origin: str) -> Json:
    if keys[0] == "bind" and len(keys) > 3:
        raise InputError(f"""{origin}: quote the pattern, as in 'bind."fs.*".path=read'.""")
    for key in keys[:-1]:
        data = data.setdefault(key, {})
        if not isinstance(data, dict):
            raise InputError(f"{origin}: {key} is not a table. Write {key}=VALUE.")
    return data


def _value(keys: tuple[str, ...], text: str, folder: Path, origin: str) -> object:
    """Plain text stays text, and the terms read it as they would in a file."""
    listed = keys[0] in (*ROOT_KEYS, *PATTERN_KEYS)
    value: object = text
    if re.fullmatch(r'"[^"]*"', text) or ((listed or keys[0] == "bind") and text[:1] == "["):
        value = parse_toml(f"value = {text}", origin)["value"]
    if not listed:
        return value
    if isinstance(value, str):
        # A folder's name may hold a comma. A capability's may not.
        value = [value] if keys[0] in ROOT_KEYS else value.replace(",", " ").split()
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f'{origin}: write a list of texts, as in ["a", "b"].')
    items = (real_folder(item, folder) if keys[0] in ROOT_KEYS else item for item in value if item)
    return list(dict.fromkeys(items))


def _combined(keys: tuple[str, ...], old: object, sign: str, given: object, origin: str) -> object:
    if isinstance(old, list):
        items = given if isinstance(given, list) else [given]
        if sign == "+=":
            return old + [item for item in items if item not in old]
        if absent := [item for item in items if item not in old]:
            held = ", ".join(map(str, old)) or "nothing"
            raise InputError(f"{origin}: {keys[-1]} does not hold {absent[0]}. It holds {held}.")
        return [item for item in old if item not in items]
    if keys[0] == "budget" and isinstance(old, int):
        step = getattr(validate(Budget, {keys[-1]: given}, origin), keys[-1])
        return old + step if sign == "+=" else old - step
    if keys[0] not in Lease.model_fields:
        raise InputError(f"{origin}: unknown key. {nearest(keys[0], list(Lease.model_fields))}")
    name = ".".join(keys)
    raise InputError(f"{origin}: {sign} needs a list, or a budget that is set. Write {name}=VALUE.")
