"""Files of any format, united by column name into one table."""

import copy
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, islice
from typing import Protocol, Self, TypeVar, runtime_checkable

import polars as pl
from propcache.api import cached_property

from aliquot.engine import limits
from aliquot.engine.columns import ROW
from aliquot.engine.executor import Executor, current_cluster
from aliquot.errors import SourceError
from aliquot.io import storage
from aliquot.io.cleanings import recorded
from aliquot.io.columnar import Parquet
from aliquot.io.exchange import Deferred, Exchange
from aliquot.io.formats import Format, open_format, unpack
from aliquot.io.inference import union_schemas
from aliquot.io.listing import check_splits, list_files, split_cleanings, would_list
from aliquot.io.locations import as_text, canonical, is_web, members
from aliquot.io.options import ReadOptions
from aliquot.io.reader import changed
from aliquot.io.schema import CleanedBy, agreed_columns
from aliquot.io.storage import AnyPath, FileVersion, Location, Readable
from aliquot.io.streams import File, reading
from aliquot.io.table import Address, Fragment, RawBatch, SourceInfo, Table, evenly_spaced
from aliquot.io.views import changing, loaded_here
from aliquot.io.web import WebFile

T = TypeVar("T")

_BLANK_BYTES, _BLANKS = 4096, "\ufeff \t\r\n".encode()

_Contents = tuple[list[tuple[File, Format]], list[str]]
"""The tables in a file, and the names of those of its members that hold none."""


@runtime_checkable
class _Seekable(Protocol):
    def scattered(self, count: int, size: int) -> Iterator[Fragment]: ...


@dataclass(frozen=True)
class _OpenFile:
    file: File
    stamp: FileVersion
    table: Format
    keys: dict[str, str | None]
    """The columns that have one value in this file: its folders' keys, and its own name."""
    renames: dict[str, str]

    @property
    def schema(self) -> pl.Schema:
        own = self.table.info.schema
        renamed = {self.renames.get(name, name): dtype for name, dtype in own.items()}
        return pl.Schema({**renamed, **dict.fromkeys(self.keys, pl.String())})

    def fragments(self, size: int) -> Iterator[Fragment]:
        return map(self._in_table, self.table.fragments(size))

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        if isinstance(self.table, _Seekable):
            return map(self._in_table, self.table.scattered(count, size))
        return islice(self.fragments(size), 1)

    def _in_table(self, fragment: Fragment) -> Fragment:
        path = self.file.path
        info = self.table.info  # Text may bring further columns.
        if self.keys or info.untyped is None or not self.renames.keys().isdisjoint(info.schema):
            fragment = changing(fragment, partial(_with_keys, self.keys, self.renames))
        if isinstance(path, WebFile):  # Each of its requests checks the version.
            return replace(loaded_here(fragment), part=_part_name(path))
        is_current = partial(_has_stamp, path, self.stamp)
        return replace(fragment, is_current=is_current, part=_part_name(path))


class FileTable(Table):
    def __init__(self, location: Location, options: ReadOptions) -> None:
        """`location` is a path, a pattern, a folder or a URL, or a JSON array of such."""
        listed = members(as_text(location))
        self._locations = [canonical(own) if is_web(own) else own for own in listed]
        first, *others = self._locations
        self.name = f"{first} and {len(others):,} more" if others else first
        self.options = options
        with reading(self.name):
            self._listing = list_files(self._locations)
        self._stamps = {
            path: stamp
            for path, stamp in self._listing.stamps.items()
            if not isinstance(path, WebFile)
        }
        self.paths = tuple(self._stamps)
        self._wanted = frozenset(self._listing.files)
        self._exchange = Exchange()
        self._plans: dict[int, list[Fragment]] = {}

    def fingerprint(self) -> str | None:
        """Of the files as they were listed, which is the one version that this source reads."""
        stamps = self._stamps
        if self._listing.is_fetched:
            with reading(self.name):
                is_current = stamps.items() <= list_files(self._locations).stamps.items()
        else:
            is_current = all(map(_has_stamp, stamps, stamps.values()))
        if not is_current:
            raise changed(self.name)
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str | None:
        if None in map(_version, self._listing.stamps.values()):
            return None
        versions = hashlib.sha256(self.options.model_dump_json(exclude_defaults=True).encode())
        identities = hashlib.sha256()
        for path, stamp in self._listing.stamps.items():
            versions.update(repr((str(path.resolve()), stamp.size, stamp.version)).encode())
            versions.update(_label(File(path)).encode() if self.options.file_column else b"")
            identities.update(repr(stamp.identity).encode())
        return f"{versions.hexdigest()[:32]}-{identities.hexdigest()[:16]}"

    def versions(self) -> dict[str, str | None]:
        return {
            _part_name(path): _version(stamp)
            for path, stamp in self._listing.stamps.items()
            if path in self._wanted
        }

    def subset(self, parts: Sequence[str]) -> Table:
        """The first file is opened too, as it decides the options and how names are spelled."""
        named, table = set(parts), self._unopened()
        table._wanted = frozenset(path for path in self._wanted if _part_name(path) in named)
        return table

    def _unopened(self) -> Self:
        """The same listing, to be read in another way."""
        table = copy.copy(self)
        table._plans = {}
        for cached in ("_info", "_parts"):
            vars(table).pop(cached, None)
        return table

    def address(self) -> Address:
        listed = self._locations
        location = canonical(listed if len(listed) > 1 else listed[0])
        return Address(location=location, options=self.options)

    def cleanings(self) -> list[CleanedBy]:
        tables = (part.table for part in self._parts[0])
        keys = {table.cleaning if isinstance(table, Parquet) else None: None for table in tables}
        return split_cleanings(self.paths) or _distinct(map(recorded, keys))

    def parquet_files(self) -> Sequence[AnyPath]:
        files = [path.absolute() for path in self.paths if path in self._wanted]
        are_plain = all(f.suffix == ".parquet" and not storage.is_remote(f) for f in files)
        is_all = len(files) == len(self._wanted)  # The others are on the web.
        return files if is_all and are_plain and self.options == ReadOptions() else ()

    def disk_bytes(self) -> int:
        return sum(stamp.size for stamp in self._listing.stamps.values())

    def is_blank(self) -> bool:
        """Whether the files have nothing in them, not even a header."""
        with reading(self.name):
            heads = (File(path).head(_BLANK_BYTES) for path in self._listing.files)
            return all(len(head) < _BLANK_BYTES and not head.strip(_BLANKS) for head in heads)

    def would_read(self, file: AnyPath) -> bool:
        return would_list(self._locations, self.paths)(file)

    def keeping_text(self, names: Iterable[str]) -> Table:
        text = {name: "text" for name in names if name in self._info.schema}
        if not text:
            return self
        table = self._unopened()
        table.options = self.options.model_copy(update={"types": text | self.options.types})
        vars(table).pop("_fingerprint", None)
        return table

    def for_workers(self, exchange: Exchange) -> Table:
        """The workers cut the files into fragments themselves, which takes reading them.

        What can only be read in order, such as gzip, is then left on the exchange.
        """
        if exchange.folder is None or len(self.paths) < len(self._listing.files):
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
        part_notes: dict[str, list[str]] = {}
        for part in (part for part in parts if part.table.info.notes):
            part_notes.setdefault(_part_name(part.file.path), []).extend(part.table.info.notes)
        if names := ", ".join(skipped[:10]):
            notes[f"Not read, being empty or not named like tables: {names}."] = None
        keys = frozenset(key for part in parts for key in part.keys) - {self.options.file_column}
        unlike = {(id(part.table.info.schema), *part.keys): part for part in parts}
        return SourceInfo(
            reduce(union_schemas, (part.schema for part in unlike.values())),
            rows=sum(info.rows for info in wanted),
            size=sum(info.size for info in wanted),
            untyped=None if infos[0].untyped is None else keys,
            declared=agreed_columns((info.schema, info.declared) for info in infos),
            options=infos[0].options if infos[0].untyped is None else self.options,
            notes=tuple(notes),
            part_notes=part_notes,
        )

    def fragments(self, size: int) -> Iterator[Fragment]:
        parts = [part for part in self._parts[0] if part.file.path in self._wanted]
        if self._exchange.folder is None or current_cluster() is None:
            return chain.from_iterable(part.fragments(size) for part in parts)
        if size not in self._plans:
            plans = Executor.anywhere().map(partial(_plan, size, self._exchange), parts)
            self._plans[size] = list(chain.from_iterable(plans))
        return iter(self._plans[size])

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        parts = evenly_spaced([p for p in self._parts[0] if p.file.path in self._wanted], count)
        for part in parts:
            yield from part.scattered(count // len(parts), size // len(parts))

    @cached_property
    def _parts(self) -> tuple[list[_OpenFile], list[str]]:
        """The tables in the files, and the names of the files that hold none."""
        with reading(self.name):
            check_splits(self._locations, self._stamps)
        parts, skipped = list[_OpenFile](), list(self._listing.skipped)
        names: dict[str, str] = {}
        first, *later = self._listing.files
        paths = [first, *(path for path in later if path in self._wanted)]
        for path, (tables, others) in zip(paths, self._open(paths), strict=True):
            stamp = self._listing.stamps[path]
            skipped += others
            for file, table in tables:
                own = table.info.schema
                is_known = parts and parts[-1].table.info.schema is own
                renames = parts[-1].renames if is_known else _match_case(own.names(), names)
                keys = {k: v for k, v in self._listing.files[path].items() if k not in own}
                if label := self.options.file_column:
                    check_file_column(label, [*own, *keys], str(file))
                    keys[label] = _label(file)
                parts.append(_OpenFile(file, stamp, table, keys, renames | {ROW: f"{ROW}_2"}))
                limits.check_columns(len(names), self.name)
        if not parts:
            raise SourceError(f"{self.name} holds no table.")
        return parts, skipped

    def _open(self, paths: list[Readable]) -> Iterator[_Contents]:
        """In runs, each of which expects Parquet files like the last one before it."""
        like = None
        for run in in_runs(paths):
            executor = storage.executor_for(run[0], local=1)
            for contents in executor.map(partial(self._tables_in, like), run):
                like = next((own for _, own in contents[0] if isinstance(own, Parquet)), like)
                yield contents

    def _tables_in(self, like: Parquet | None, path: Readable) -> _Contents:
        with reading(str(path)):
            stored = File(path, listed_size=self._listing.stamps[path].size)
            if len(self._listing.files) > 1 and not stored.size:
                return [], [path.name]
            if like:
                with suppress(OSError):  # Whatever else it is, its first bytes will tell.
                    return [(stored, Parquet(stored, like))], []
            files, others = unpack(stored)
            return [(file, open_format(file, self.options)) for file in files], others


def _distinct(found: Iterable[CleanedBy]) -> list[CleanedBy]:
    return list({repr(own): own for own in found}.values())


def in_runs(files: Sequence[T]) -> list[Sequence[T]]:
    """The first file alone, and then as many at a time as keep the requests to S3 busy."""
    length = 8 * storage.REQUESTS
    return [files[:1], *(files[start : start + length] for start in range(1, len(files), length))]


def _part_name(path: Readable) -> str:
    return str(path.absolute())


def _version(stamp: FileVersion) -> str | None:
    """A web server may give nothing to tell by."""
    return None if stamp.version == "" else repr((stamp.size, stamp.version, stamp.identity))


def _label(file: File) -> str:
    """The same from any working folder."""
    return str(replace(file, path=file.path.absolute()))


def check_file_column(name: str, columns: Iterable[str], origin: str) -> None:
    if name.casefold() in {ROW, *map(str.casefold, columns)}:
        raise SourceError(f"{origin} has a column {name!r} already. Give file_column another name.")


def refuse_file_column(options: ReadOptions, origin: str) -> None:
    if options.file_column:
        raise SourceError(
            f"The option file_column is for files, and {origin} is not read from any."
        )


def _has_stamp(path: AnyPath, stamp: FileVersion) -> bool:
    with reading(str(path)), suppress(FileNotFoundError):
        return storage.file_version(path) == stamp
    return False


def is_same_version(source: Table, fingerprint: str | None) -> bool:
    """Whether a stored fingerprint is the source's. Those of 0.2.0 lack the part after the dash."""
    return fingerprint is not None and (source.fingerprint() or "").startswith(fingerprint)


def change_since(source: Table, fingerprint: str | None) -> str:
    """In words, for a source that is not `is_same_version`."""
    if fingerprint is None:
        return "cannot tell whether it has changed"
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
