"""How a table's location is written down: as one absolute string that holds no secret.

A URL's secrets stay in this process's memory, so that the string opens the table again here.
"""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import TypeGuard
from urllib.parse import parse_qsl, quote, unquote, unquote_plus

from aliquot.errors import SourceError
from aliquot.io.storage import Location, is_location, locate

_DATABASE = re.compile(r"(duckdb|sqlite|postgres)(?:3|ql)?(?:\+\w+)?://(.*)", re.I | re.DOTALL)
_SERVER = re.compile(
    r"(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<hosts>(?:(?:[\w.%-]|\[[\w:.%]+\])*+(?::\d+)?+,?)*+)"
    r"(?P<path>/[^?]*)?(?:\?(?P<parameters>.*))?",
    re.DOTALL,
)
_SECRET_SETTING = re.compile(r"pass(word|wd)|pwd|secret|token|scram_\w+_key", re.I)
_PLAIN_PARAMETERS = {"accesstype", "dl", "download", "format", "gid", "output", "raw", "ref"}
_HIDDEN = "hidden-"

_secrets: dict[str, dict[str, str]] = {}


def is_file_list(given: object) -> TypeGuard[Sequence[Location]]:
    return isinstance(given, list | tuple) and bool(given) and all(map(is_location, given))


def as_text(location: Location | Sequence[Location]) -> str:
    """As it was given, secrets included. A list is a JSON array."""
    if is_file_list(location):
        return json.dumps(list(map(as_text, location)), ensure_ascii=False)
    return os.fspath(location) if isinstance(location, os.PathLike) else str(location)


def members(location: str) -> list[str]:
    """The locations in a list, or else the one."""
    with suppress(ValueError):
        if location.startswith("[") and is_file_list(listed := json.loads(location)):
            return list(map(str, listed))
    return [location]


def canonical(location: Location | Sequence[Location]) -> str:
    """The one spelling of a location that may be stored and shown. Nothing is opened for it."""
    text = as_text(location)
    if re.search("[\ud800-\udfff]", text):
        raise SourceError(f"The name {short_name(text)!a} is not UTF-8. Rename it.")
    if (listed := members(text)) != [text]:
        return as_text(list(map(canonical, listed)))
    if url := DatabaseUrl.parse(text):
        return str(url)
    if is_web(text):
        return _public_url(text)
    return text if is_catalog(text) else str(locate(text).absolute())


def short_name(location: str) -> str:
    """What to call the table at a `canonical` location."""
    first, *others = members(location)
    if others:
        return f"{short_name(first)} and {len(others):,} more"
    if url := DatabaseUrl.parse(first):
        database = PurePath(url.database.partition("?")[0]).name
        return url.table or (f"{database} query" if url.query else database)
    path = PurePath(first.partition("?")[0] if is_web(first) else first)
    is_vague = re.search(r"[*?]|^(train|validation|test)$", path.name)
    return f"{path.parent.name}/{path.name}" if is_vague else path.name


def has_secrets(location: str) -> bool:
    """Whether only this process can open the files at a `canonical` location."""
    return any(each in _secrets for each in members(location))


def is_web(location: str) -> bool:
    return location.lower().startswith(("https://", "http://"))


def is_catalog(location: str) -> bool:
    """Whether it names a table in an Iceberg catalog, as `iceberg://catalog/namespace.table`."""
    return bool(re.fullmatch(r"iceberg://[\w-]+/[^/?]+", location))


def is_path(location: str) -> bool:
    """Whether it is one that `locate` takes."""
    is_url = is_web(location) or is_catalog(location) or _DATABASE.match(location)
    return not is_url and members(location) == [location]


@dataclass(frozen=True)
class DatabaseUrl:
    scheme: str
    database: str
    """An absolute path, or what follows `postgresql://`, less its secrets."""
    table: str | None = None
    query: str | None = None

    @classmethod
    def parse(cls, location: str) -> "DatabaseUrl | None":
        if (url := _DATABASE.match(location)) is None:
            if re.search(r"(^|[\s;])password\s*=", location, re.I):
                raise _malformed()  # As a path, it would be repeated in an error.
            return None
        rest, query = _take_query(url[2])
        rest, table = _take(rest, "table")
        if table and query:
            raise SourceError("A database's URL takes either table= or query=, not both.")
        if (scheme := url[1].lower()) == "postgres":
            return cls("postgresql", _public_server(rest), table, query)
        if not re.fullmatch(r"/[^?]+", rest):
            raise SourceError(
                f"Write it as {scheme}:///relative/path?table=name, or with four slashes before an "
                "absolute path. In place of table=, query= takes SQL."
            )
        return cls(scheme, str(locate(rest[1:]).absolute()), table, query)

    def __str__(self) -> str:
        url = f"{self.scheme}://{'' if self.scheme == 'postgresql' else '/'}{self.database}"
        url += "" if not (self.table or self.query) else "&" if "?" in url else "?"
        if self.query:
            return f"{url}query={self.query if _has_space(self.query) else quote(self.query)}"
        return f"{url}table={quote(self.table)}" if self.table else url

    @property
    def secrets(self) -> dict[str, str]:
        """Those of libpq's settings that were taken out of the URL."""
        return _secrets.get(self.database, {})


def _take_query(url: str) -> tuple[str, str | None]:
    """No encoded URL has a space, so SQL with one is as it was written, to the end of the URL."""
    found = re.search(r"[?&]query=(.*)", url, re.DOTALL)
    if found and _has_space(found[1]):
        return url[: found.start()], found[1]
    return _take(url, "query")


def _has_space(text: str) -> bool:
    return any(map(str.isspace, text))


def _take(url: str, key: str) -> tuple[str, str | None]:
    """A URL without one parameter, and its value."""
    start, _, rest = url.partition("?")
    pairs = [pair for pair in rest.split("&") if pair]
    values = [pair.partition("=")[2] for pair in pairs if pair.startswith(f"{key}=")]
    others = "&".join(pair for pair in pairs if not pair.startswith(f"{key}="))
    return f"{start}?{others}" if others else start, unquote_plus(values[-1]) if values else None


def _parts(url: str) -> dict[str, str]:
    """Of what follows the scheme. No message repeats it, as any part of it might be a password."""
    if (parts := _SERVER.fullmatch(url)) is None:
        raise _malformed()
    return parts.groupdict("")


def _malformed() -> SourceError:
    return SourceError(
        "Write the URL as scheme://user:password@host:port/name. In a password or a setting, "
        "write / as %2F, ? as %3F, @ as %40 and & as %26."
    )


def _public_server(url: str) -> str:
    parts = _parts(url)
    settings = [pair.partition("=") for pair in parts["parameters"].split("&") if pair]
    if "@" in parts["path"] + parts["parameters"] or not all(sign for _, sign, _ in settings):
        raise _malformed()
    hidden = {"password": parts["password"]} if parts["password"] else {}
    hidden |= {key: value for key, _, value in settings if _SECRET_SETTING.search(unquote(key))}
    shown = "&".join(f"{key}={value}" for key, _, value in settings if key not in hidden)
    user = parts["user"] and f"{parts['user']}@"
    public = f"{user}{parts['hosts']}{parts['path']}{shown and f'?{shown}'}"
    if hidden:
        _secrets[public] = {unquote(key): unquote(value) for key, value in hidden.items()}
    return public


def _public_url(url: str) -> str:
    """Any parameter may be a signature or a token, so all are hidden unless all are well known."""
    scheme, _, rest = url.partition("://")
    parts = _parts(rest.partition("#")[0])
    public, query = f"{scheme.lower()}://{parts['hosts']}{parts['path']}", parts["parameters"]
    keys = {key.lower() for key, _ in parse_qsl(query, keep_blank_values=True)}
    hidden = {key: unquote(parts[key]) for key in ("user", "password") if parts[key]}
    if not (query.startswith(_HIDDEN) or keys <= _PLAIN_PARAMETERS):
        hidden["query"], query = query, _HIDDEN + _slow_digest(query, public)
    public += query and f"?{query}"
    if hidden:
        _secrets[public] = _secrets.get(public, {}) | hidden
    return public


@cache
def _slow_digest(secret: str, salt: str) -> str:
    """It tells two URLs apart, and is as hard to guess from as a stored password."""
    return hashlib.scrypt(secret.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=6).hex()


def revealed(public: str) -> tuple[str, str | None]:
    """The URL to ask for a `canonical` one on the web, and its `user:password`, if it had one."""
    hidden = _secrets.get(public, {})
    start, _, query = public.partition("?")
    if query.startswith(_HIDDEN) and "query" not in hidden:
        raise SourceError(
            f"The parameters of {start} were not kept, as they may be secret. Give its whole URL."
        )
    login = f"{hidden['user']}:{hidden.get('password', '')}" if "user" in hidden else None
    return f"{start}?{hidden['query']}" if "query" in hidden else public, login
