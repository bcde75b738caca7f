"""Files of any format, united by column name into one table."""

import copy
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain

import polars as pl

from aliquot.engine import limits
from aliquot.engine.columns import ROW
from aliquot.engine.executor import Executor, current_cluster
from aliquot.errors import SourceError
from aliquot.io import storage
from aliquot.io.exchange import Deferred, Exchange
from aliquot.io.formats import Format, open_format, unpack
from aliquot.io.inference import union_schemas
from aliquot.io.listing import check_splits, list_files, would_list
from aliquot.io.options import ReadOptions
from aliquot.io.reader import changed
from aliquot.io.schema import agreed_columns
from aliquot.io.storage import AnyPath, FileVersion, Location
from aliquot.io.streams import File, reading
from aliquot.io.table import Address, Fragment, RawBatch, SourceInfo, Table
from aliquot.io.views import changing

_BLANK_BYTES, _BLANKS = 4096, "\ufeff \t\r\n".encode()


@dataclass(frozen=True)
class _OpenFile:
    file: File
    stamp: FileVersion
    table: Format
    keys: dict[str, str | None]
    renames: dict[str, str]

    @cached_property
    def schema(self) -> pl.Schema:
        own = {self.renames.get(n, n): dtype for n, dtype in self.table.info.schema.items()}
        return pl.Schema({**own, **dict.fromkeys(self.keys, pl.String())})

    def fragments(self, size: int) -> Iterator[Fragment]:
        is_current = partial(_has_stamp, self.file.path, self.stamp)
        change = partial(_with_keys, self.keys, self.renames)
        part = _part_name(self.file.path)
        for fragment in self.table.fragments(size):
            yield replace(changing(fragment, change), is_current=is_current, part=part)


class FileTable(Table):
    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.name = os.fspath(location) if isinstance(location, os.PathLike) else str(location)
        self.options = options
        with reading(self.name):
            self._listing = list_files(self.name)
        self.paths = tuple(self._listing.files)
        self._wanted = frozenset(self.paths)
        self._exchange = Exchange()
        self._plans: dict[int, list[Fragment]] = {}

    def fingerprint(self) -> str:
        """Of the files as they were listed, which is the one version that this source reads."""
        stamps = self._listing.stamps
        if self._listing.is_fetched:
            with reading(self.name):
                is_current = stamps.items() <= list_files(self.name).stamps.items()
        else:
            is_current = all(map(_has_stamp, stamps, stamps.values()))
        if not is_current:
            raise changed(self.name)
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        versions = hashlib.sha256(self.options.model_dump_json(exclude_defaults=True).encode())
        identities = hashlib.sha256()
        for path, stamp in self._listing.stamps.items():
            versions.update(repr((str(path.resolve()), stamp.size, stamp.version)).encode())
            identities.update(repr(stamp.identity).encode())
        return f"{versions.hexdigest()[:32]}-{identities.hexdigest()[:16]}"

    def versions(self) -> dict[str, str]:
        return {
            _part_name(path): repr((stamp.size, stamp.version, stamp.identity))
            for path, stamp in self._listing.stamps.items()
            if path in self._wanted
        }

    def subset(self, parts: Sequence[str]) -> Table:
        """The first file is opened too, as it decides the options and how names are spelled."""
        named, table = set(parts), copy.copy(self)
        table._wanted = frozenset(path for path in self.paths if _part_name(path) in named)
        table.paths = tuple(p for p in self.paths if p in table._wanted or p == self.paths[0])
        table._plans = {}
        for cached in ("_info", "_parts"):
            vars(table).pop(cached, None)
        return table

    def address(self) -> Address:
        return Address(location=str(storage.locate(self.name).absolute()), options=self.options)

    def disk_bytes(self) -> int:
        return sum(stamp.size for stamp in self._listing.stamps.values())

    def is_blank(self) -> bool:
        """Whether the files have nothing in them, not even a header."""
        with reading(self.name):
            heads = (File(path).head(_BLANK_BYTES) for path in self.paths)
            return all(len(head) < _BLANK_BYTES and not head.strip(_BLANKS) for head in heads)

    def would_read(self, file: AnyPath) -> bool:
        return would_list(self.name, self.paths)(file)

    def keeping_text(self, names: Iterable[str]) -> Table:
        text = {name: "text" for name in names if name in self._info.schema}
        options = self.options.model_copy(update={"types": text | self.options.types})
        return FileTable(self.name, options) if text else self

    def for_workers(self, exchange: Exchange) -> Table:
        """The workers cut the files into fragments themselves, which takes reading them.

        What can only be read in order, such as gzip, is then left on the exchange.
        """
        if exchange.folder is None:
            return self
        table = copy.copy(self)
        table._exchange, table._plans = exchange, {}
        return table

    def info(self) -> SourceInfo:
        return self._info

    @cached_property
    def _info(self) -> SourceInfo:
        parts, skipped = self._parts
        infos = [part.table.info for part in parts]
        wanted = [part.table.info for part in parts if part.file.path in self._wanted]
        if len({info.untyped is None for info in infos}) > 1:
            text, typed = (
                next(p.file for p in parts if (p.table.info.untyped is None) == is_text)
                for is_text in (True, False)
            )
            raise SourceError(
                f"{self.name} holds both {typed} and {text}. Choose one kind of file with a "
                "pattern such as '*.parquet'."
            )
        notes = dict.fromkeys(note for info in infos for note in info.notes)
        if names := ", ".join(skipped[:10]):
            notes[f"Not read, being empty or not named like tables: {names}."] = None
        keys = frozenset(key for part in parts for key in part.keys)
        return SourceInfo(
            reduce(union_schemas, (part.schema for part in parts)),
            rows=sum(info.rows for info in wanted),
            size=sum(info.size for info in wanted),
            untyped=None if infos[0].untyped is None else keys,
            declared=agreed_columns((info.schema, info.declared) for info in infos),
            options=infos[0].options if infos[0].untyped is None else self.options,
            notes=tuple(notes),
        )

    def fragments(self, size: int) -> Iterator[Fragment]:
        parts = [part for part in self._parts[0] if part.file.path in self._wanted]
        if self._exchange.folder is None or current_cluster() is None:
            return chain.from_iterable(part.fragments(size) for part in parts)
        if size not in self._plans:
            plans = Executor.anywhere().map(partial(_plan, size, self._exchange), parts)
            self._plans[size] = list(chain.from_iterable(plans))
        return iter(self._plans[size])

    @cached_property
    def _parts(self) -> tuple[list[_OpenFile], list[str]]:
        """The tables in the files, and the names of the files that hold none."""
        with reading(self.name):
            check_splits(self.name, self._listing.stamps)
        parts, skipped = [], list(self._listing.skipped)
        names: dict[str, str] = {}
        executor = storage.executor_for(self.paths[0], local=1)
        for path, (tables, others) in zip(
            self.paths, executor.map(self._tables_in, self.paths), strict=True
        ):
            stamp = self._listing.stamps[path]
            skipped += others
            for file, table in tables:
                own = table.info.schema
                renames = _match_case(own.names(), names)
                keys = {k: v for k, v in self._listing.files[path].items() if k not in own}
                parts.append(_OpenFile(file, stamp, table, keys, renames | {ROW: f"{ROW}_2"}))
                limits.check_columns(len(names), self.name)
        if not parts:
            raise SourceError(f"{self.name} holds no table.")
        return parts, skipped

    def _tables_in(self, path: AnyPath) -> tuple[list[tuple[File, Format]], list[str]]:
        with reading(str(path)):
            stored = File(path, listed_size=self._listing.stamps[path].size)
            if len(self._listing.files) > 1 and not stored.size:
                return [], [path.name]
            files, others = unpack(stored)
            return [(file, open_format(file, self.options)) for file in files], others


def _part_name(path: AnyPath) -> str:
    return str(path.absolute())


def _has_stamp(path: AnyPath, stamp: FileVersion) -> bool:
    with reading(str(path)), suppress(FileNotFoundError):
        return storage.file_version(path) == stamp
    return False


def is_same_version(source: Table, fingerprint: str | None) -> bool:
    """Whether a stored fingerprint is the source's. Those of 0.2.0 lack the part after the dash."""
    return fingerprint is not None and (source.fingerprint() or "").startswith(fingerprint)


def change_since(source: Table, fingerprint: str | None) -> str:
    """In words, for a source that is not `is_same_version`."""
    if fingerprint and is_same_version(source, fingerprint.partition("-")[0]):
        return "may have changed (it has its old size and time, but was replaced, or its permissions were set)"
    return "has changed"


def _plan(size: int, exchange: Exchange, part: _OpenFile) -> list[Fragment]:
    def sent(fragment: Fragment) -> Fragment:
        with reading(fragment.origin):
            cells = fragment.load()
            rows = exchange.put_frame(cells.rows.collect())
        rest = replace(cells, rows=pl.LazyFrame())
        return Fragment(
            fragment.origin, fragment.size, partial(_fetch, rows, rest), part=fragment.part
        )

    return [
        sent(fragment) if fragment.is_in_memory else fragment for fragment in part.fragments(size)
    ]


def _fetch(rows: Deferred[pl.DataFrame], rest: RawBatch) -> RawBatch:
    return replace(rest, rows=rows().lazy())


def _match_case(own: list[str], seen: dict[str, str]) -> dict[str, str]:
    """Rename one file's `ID` to an earlier file's `id`, unless this file has that as well."""
    taken = set(own)
    spelled = {name: seen.setdefault(name.casefold(), name) for name in own}
    renames = {first: name for name, first in spelled.items() if first not in taken}
    return {name: first for first, name in renames.items()}


def _with_keys(keys: dict[str, str | None], renames: dict[str, str], cells: RawBatch) -> RawBatch:
    constants = [pl.lit(value, pl.String).alias(key) for key, value in keys.items()]
    return replace(cells, rows=cells.rows.rename(renames, strict=False).with_columns(constants))
