"""Decides which values in a server's entry are secrets.

The entry is read as names with values: variables, headers, flags, and the pairs inside those, as
in `-e NAME=VALUE`, a URL's query, a connection string or JSON. One rule then holds for all of them.
A value is a secret if its name says so, or if it looks randomly generated and its name does not say
that it is something else. The password in a URL is always one, and a path never is.
"""

import base64
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote

from fractal_librarian.capabilities.upstreams.configuration import Server

# These three match a name as `_words` writes it.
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
        | ^ [\w.-]++ : \S{,200} (?=@tcp\()       # as Go's MySQL driver takes it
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
_CHANGE = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_PATH = re.compile(r"(?:~|\.{0,2})/.*[/.]")
_DEEPEST = 4


def secrets_of(server: Server) -> set[str]:
    """Each in the spellings in which a server might echo it."""
    found = {secret for name, value in _named_values(server) for secret in _find(name, value)}
    return {spelling for secret in found for spelling in _spellings(secret)} - {""}


def _named_values(server: Server) -> Iterator[tuple[str, str]]:
    yield from (*server.env.items(), *server.headers.items())
    yield from ((name, value or "") for name, value in server.filled.items())
    yield from (("", text) for text in (server.command, server.url, server.openapi))
    for before, argument in pairwise(("", *server.args)):
        follows_flag = _FLAG.fullmatch(before) and not argument.startswith("--")
        yield before if follows_flag else "", argument


def _find(name: str, value: str, depth: int = 0) -> Iterator[str]:
    value, words = value.strip(), _words(name)
    if depth > _DEEPEST or (os.path.isabs(value) and os.path.exists(value)):
        return
    if _names_a_secret(words) or value.lower().startswith("bearer "):
        if _PATH.match(value) and not _looks_generated(value):
            return
        yield value[scheme.end() :] if (scheme := _SCHEME.match(value)) else value
        if "cookie" in words:
            yield from re.findall(r"=([^;\s]+)", value)
    if name in ("-u", "--user"):
        yield value.partition(":")[2]
    # A password may hold the characters that end a value inside a longer text.
    if (whole := _ASSIGNMENT.fullmatch(value)) and _names_a_secret(_words(whole[1])):
        yield from _find(whole[1], whole[2], depth + 1)
    yield from _in_urls(value)
    rest = _ADDRESS.sub(";", _LOGIN.sub("", value))
    for flag, key, *quoted_or_bare in _PAIR.findall(rest):
        yield from _find(flag or key, "".join(quoted_or_bare), depth + 1)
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
    """`X-Api-Key`, `--x-api-key` and `xApiKey` all give "x api key"."""
    return " ".join(re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def _names_a_secret(words: str) -> bool:
    return bool(_SECRET_NAME.search(words)) and not _SETTING_NAME.search(words)


def _looks_generated(text: str) -> bool:
    """Random text often changes between letters, capitals and digits. Names seldom do."""
    changes_needed = 5 if re.search(r"\d", text) else 8
    return len(text) >= 16 and len(_CHANGE.findall(text)) >= changes_needed


def _spellings(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="replace")
    return secret, unquote(secret), quote(raw), quote(raw, safe=""), quote_plus(raw)
