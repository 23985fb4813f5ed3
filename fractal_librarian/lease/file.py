"""Checks at grant that a lease's roots can serve.

From a lease file to terms whose roots are real paths.

`key=value`, `key+=value` and `key-=value`: changes to a lease, typed without its file.

The JSON Schema of a lease file, for editors.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from fractal_librarian.base.toml import (
    InputError,
    key_parts,
    nearest,
    parse_toml,
    read_text,
    validate,
)
from fractal_librarian.journal import Json
from fractal_librarian.lease.decision import within
from fractal_librarian.lease.paths import as_listed, real_path
from fractal_librarian.lease.terms import PATTERN_KEYS, ROOT_KEYS, Budget, Lease


def root_faults(lease: Lease, private: Sequence[str]) -> Iterator[str]:
    """Every reason why these roots cannot be granted. Changes nothing."""
    yield from _misspelt((*lease.roots, *private))
    for root in lease.roots:
        if any(within(root, folder) for folder in private):
            yield f"{root} is the librarian's own state, which no lease reaches. Choose another."
    for source in lease.sources:
        if not os.path.isdir(source):
            yield f"The source {source} is not a folder. Is its drive connected?"
        elif not os.access(source, os.R_OK | os.X_OK):
            yield f"The source {source} cannot be read by this account. Mend its permissions."
    for root in lease.destinations + lease.workspaces:
        existing = root if os.path.lexists(root) else os.path.dirname(root)
        if source_above := next((s for s in lease.sources if within(root, s)), None):
            yield f"{root} lies in the read-only source {source_above}. Choose a folder outside it."
        elif not os.path.isdir(existing):
            yield f"{existing} is not a folder. Connect its drive, or create it."
        elif not os.access(existing, os.W_OK | os.X_OK):
            yield f"{existing} cannot be written by this account. Mend its permissions."


def ready_roots(lease: Lease, private: Sequence[str]) -> None:
    """Refuse roots that cannot serve, and create a writable one whose parent exists."""
    if faults := list(root_faults(lease, private)):
        raise InputError("\n".join(faults))
    for root in lease.destinations + lease.workspaces:
        try:
            Path(root).mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {root}: {error.strerror}.") from error


def _misspelt(folders: Sequence[str]) -> Iterator[str]:
    """Calls are judged in the disk's spelling, so a folder kept in another would match none."""
    for folder in folders:
        if (listed := as_listed(folder)) != folder:
            yield f"{folder} is spelt {listed} on its disk. Write it that way."


_NOT_A_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\|~\\|\w+://|\$\{?HOME\b|%\w+%")


def read_lease(path: Path) -> Lease:
    text = read_text(path)
    lease = validate(Lease, parse_toml(text, str(path)), str(path), text)
    return anchor(lease, path.absolute().parent)


def anchor(lease: Lease, folder: Path) -> Lease:
    """Make each root as it was typed a real path, taking relative ones from `folder`."""
    return lease.but(
        **{
            key: tuple(dict.fromkeys(real_folder(root, folder) for root in getattr(lease, key)))
            for key in ROOT_KEYS
        }
    )


def real_folder(typed: str, folder: Path) -> str:
    """Spaces around a path are dropped, so a name that ends in one needs a slash after it."""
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


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text() -> str:
    schema = Lease.model_json_schema(schema_generator=_ForEditors)
    return json.dumps({"$schema": _ForEditors.schema_dialect, **schema}, indent=2) + "\n"
