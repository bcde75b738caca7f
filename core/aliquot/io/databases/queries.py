"""What the databases share: choosing a table, and the rows of a query as a Table."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from aliquot.engine.columns import identifier
from aliquot.engine.formatting import listed
from aliquot.errors import SourceError
from aliquot.io.locations import DatabaseUrl
from aliquot.io.options import ReadOptions
from aliquot.io.spool import Opener, Spool, StreamTable
from aliquot.io.storage import file_version
from aliquot.io.table import Address

_MOST_NAMED = 20


@dataclass(frozen=True)
class Relation:
    """A table or a view in a database's catalog."""

    schema: str
    name: str
    needs_schema: bool
    is_stored: bool
    """Whether its rows are in the database itself. A view may call `now()`, or read a file."""

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.needs_schema else self.name

    @property
    def sql(self) -> str:
        return f"{identifier(self.schema)}.{identifier(self.name)}"


def choose(url: DatabaseUrl, relations: Iterable[Relation]) -> Relation:
    """The one that the URL names, or else the only one."""
    known = list(relations)
    if url.table is None and len(known) == 1:
        return known[0]
    for fold in (str, str.casefold):
        for relation in known:
            spellings = (str(relation), f"{relation.schema}.{relation.name}")
            if url.table and fold(url.table) in map(fold, spellings):
                return relation
    whole, names = replace(url, table=None), sorted(map(str, known))
    if not names:
        raise SourceError(f"{whole} has no tables.")
    choices = listed(names, _MOST_NAMED, str)
    problem = f"has no table {url.table!r}" if url.table else "has several tables"
    raise SourceError(
        f"{whole} {problem}. Choose from {choices}, as in {replace(url, table=names[0])}"
    )


def subquery(sql: str) -> str:
    """Only what gives rows can stand here. The line break ends a last comment."""
    return f"({sql.rstrip().rstrip(';')}\n) AS q"


def database_file(url: DatabaseUrl) -> Path:
    if not (path := Path(url.database)).is_file():
        raise SourceError(
            f"{path} does not exist. In a URL, an absolute path comes after four slashes."
        )
    return path


def stamp_of(url: DatabaseUrl, options: ReadOptions, log_suffix: str) -> str:
    """Something that changes with a database's file or its write-ahead log."""
    path = database_file(url).resolve()
    stamps = [file_version(path)]
    with suppress(FileNotFoundError):  # A reader may leave an empty log.
        log = file_version(path.with_name(path.name + log_suffix))
        stamps += [log._replace(identity=())] if log.size else []
    described = str(path), url.table, options.model_dump_json(exclude_defaults=True), stamps
    return hashlib.sha256(repr(described).encode()).hexdigest()[:32]


class QueryTable(StreamTable):
    """The rows that one run of a query gave. Without a `stamp`, another run may give others."""

    def __init__(
        self, address: Address, opener: Opener, file: Path | None = None, stamp: str | None = None
    ) -> None:
        super().__init__(Spool(address.location, opener), address.options)
        self._address, self._stamp = address, stamp
        self.paths = (file,) if file else ()

    def fingerprint(self) -> str | None:
        return self._stamp

    def address(self) -> Address:
        return self._address
