"""Finds the secrets in a server's configuration entry, so that they can be masked.

The entry is read as name-value pairs: variables, headers and flags, and any pairs nested in those,
such as `-e NAME=VALUE`, a URL's query, a connection string or JSON. The same rules apply to all:

- A value is a secret if its name says so.
- A value that looks random is a secret, unless its name says that it is something else.
- The password in a URL is always a secret. A path never is.
"""

import base64
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote

from fractal_librarian.upstreams.configuration import ServerEntry

# These three patterns match the output of `_words`.
_SECRET_NAME = re.compile(
    r"(?:key|token|secret|password|passwd|passphrase|passcode|credential|cookie)s?\b"
    r"|\b(?:pass|pwd?|pat|auth|authorization|bearer|creds?|jwt|sig|signature|session id)\b"
)
_SETTING_NAME = re.compile(
    r"\b(?:file|path|dir|url|uri|endpoint|host|domain|region|name|user|username|email|type|mode"
    r"|method|provider|scheme|scopes?|prefix|limit|ttl|timeout|version|model|commit)$"
    r"|\b(?:project|space|primary|partition|sort|public) key$|^(?:no|max) "
)
_IDENTIFIER_NAME = re.compile(r"\bids?$")

_FLAG = re.compile(r"--?[\w.-]+")
_LOGIN = re.compile(
    r"""( (?<=://) [^/\s]*
        | (?<=://) [\w.-]*+ : (?!\d+/) \S{,200}  # a password with a slash that was not escaped
        | ^ [\w.-]++ : \S{,200} (?=@tcp\()       # the format of Go's MySQL driver
        ) @""",
    re.VERBOSE,
)
_ADDRESS = re.compile(r"://[^\s?#;\"']*")
_ASSIGNMENT = re.compile(r"([\w.-]+)(?:=|: *)(.+)", re.DOTALL)
_PAIR = re.compile(
    r"""(?<![\w./-]) (?: (--[\w.-]++) [ ]++ (?!-) | ([\w.-]++) ["']? [ ]*+ [=:] [ ]*+ )
        (?: "([^"]*+)" | '([^']*+)'
          | ((?:(?:bearer|basic|token)[ ])? [^\s"';&,={][^\s"';&,]*+) )""",
    re.VERBOSE | re.IGNORECASE,
)
_SCHEME = re.compile(r"(?:bearer|basic|token|apikey) +", re.IGNORECASE)
_WORD = re.compile(r"[\w+/=.~-]{16,}")
_CHARACTER_CLASS_CHANGE = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_PATH = re.compile(r"(?:~|\.{0,2})/.*[/.]")
_MAX_DEPTH = 4


def secrets_of(server: ServerEntry) -> set[str]:
    """Return the secrets in an entry, in each encoding that a server might echo."""
    found = {
        secret for name, value in _named_values(server) for secret in _find_secrets(name, value)
    }
    return {encoded for secret in found for encoded in _encodings(secret)} - {""}


def _named_values(server: ServerEntry) -> Iterator[tuple[str, str]]:
    yield from (*server.env.items(), *server.headers.items())
    yield from ((name, value or "") for name, value in server.filled.items())
    yield from (("password", value) for value in (*server.passwords, server.oauth.client_secret))
    yield from (("", text) for text in (server.command, server.url, server.openapi))
    for before, argument in pairwise(("", *server.args)):
        follows_flag = _FLAG.fullmatch(before) and not argument.startswith("--")
        yield before if follows_flag else "", argument


def _find_secrets(name: str, value: str, depth: int = 0) -> Iterator[str]:
    value, words = value.strip(), _words(name)
    if depth > _MAX_DEPTH or (os.path.isabs(value) and os.path.exists(value)):
        return
    if _names_a_secret(words) or value.lower().startswith("bearer "):
        if _PATH.match(value) and not _looks_generated(value):
            return
        yield value[scheme.end() :] if (scheme := _SCHEME.match(value)) else value
        if "cookie" in words:
            yield from re.findall(r"=([^;\s]+)", value)
    if name in ("-u", "--user"):
        yield value.partition(":")[2]
    # Try the whole value first, since a password may contain the separators of `_PAIR`.
    if (whole := _ASSIGNMENT.fullmatch(value)) and _names_a_secret(_words(whole[1])):
        yield from _find_secrets(whole[1], whole[2], depth + 1)
    yield from _in_urls(value)
    rest = _ADDRESS.sub(";", _LOGIN.sub("", value))
    for flag, key, *quoted_or_bare in _PAIR.findall(rest):
        yield from _find_secrets(flag or key, "".join(quoted_or_bare), depth + 1)
    if not (_SETTING_NAME.search(words) or _IDENTIFIER_NAME.search(words)):
        unnamed = _WORD.findall(_PAIR.sub(r"\2 ", rest))
        yield from (word for word in unnamed if _looks_generated(word) and not _PATH.match(word))


def _in_urls(text: str) -> Iterator[str]:
    for login in _LOGIN.findall(text):
        user, _, password = login.partition(":")
        if _looks_generated(user):
            yield user
        if password or _looks_generated(user):
            basic = base64.b64encode(unquote(login).encode(errors="replace")).decode()
            yield from (login, password, basic)
    for address in _ADDRESS.findall(text):
        yield from filter(_looks_generated, address.split("/")[3:])


def _words(name: str) -> str:
    """Split a name into words: `X-Api-Key`, `--x-api-key` and `xApiKey` all become "x api key"."""
    return " ".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _names_a_secret(words: str) -> bool:
    return bool(_SECRET_NAME.search(words)) and not _SETTING_NAME.search(words)


def _looks_generated(text: str) -> bool:
    """Guess whether text is random, by how often it switches between cases and digits."""
    changes_needed = 5 if re.search(r"\d", text) else 8
    return len(text) >= 16 and len(_CHARACTER_CLASS_CHANGE.findall(text)) >= changes_needed


def _encodings(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="replace")
    return secret, unquote(secret), quote(raw), quote(raw, safe=""), quote_plus(raw)
