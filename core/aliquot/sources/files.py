"""Files of any format, united by column name into one table."""

import copy
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain
from pathlib import Path, PurePath
from typing import Protocol

import polars as pl

from aliquot import limits, storage
from aliquot.columns import ROW
from aliquot.errors import OutputError, SourceError
from aliquot.output import check_not_source
from aliquot.relay import Parcel, Relay
from aliquot.sources.columnar import Arrow, Parquet
from aliquot.sources.delimited import Delimited
from aliquot.sources.evidence import unite
from aliquot.sources.jsonlines import JsonLines
from aliquot.sources.listing import is_hidden, list_files, tables_among, would_list
from aliquot.sources.matrices import Matrix, is_matrix
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Cells, Outline, Piece, Source
from aliquot.sources.reader import changed
from aliquot.sources.splits import check_part
from aliquot.sources.streams import File, reading
from aliquot.sources.svmlight import Svmlight, is_svmlight
from aliquot.sources.workbook import Workbook
from aliquot.storage import AnyPath, Location, Stamp
from aliquot.tasks import Runner, current_cluster

_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COLUMNAR: dict[bytes, Callable[[File], "_Table"]] = {
    b"PAR1": Parquet,
    b"ARROW1": Arrow,
    b"\xff\xff\xff\xff": Arrow,
}


class _Table(Protocol):
    outline: Outline

    def pieces(self, size: int) -> Iterator[Piece]: ...


@dataclass(frozen=True)
class _Part:
    file: File
    stamp: Stamp
    table: _Table
    keys: dict[str, str | None]
    renames: dict[str, str]

    @cached_property
    def schema(self) -> pl.Schema:
        own = {self.renames.get(n, n): dtype for n, dtype in self.table.outline.schema.items()}
        return pl.Schema({**own, **dict.fromkeys(self.keys, pl.String())})

    def pieces(self, size: int) -> Iterator[Piece]:
        is_current = partial(_has_stamp, self.file.path, self.stamp)
        for piece in self.table.pieces(size):
            load = partial(_load, piece.load, self.keys, self.renames)
            yield replace(piece, load=load, is_current=is_current)


class FileSource:
    def __init__(self, location: Location, options: ReadOptions) -> None:
        self.name = os.fspath(location) if isinstance(location, os.PathLike) else str(location)
        self.options = options
        with reading(self.name):
            self._listing = list_files(self.name)
        self.paths = tuple(self._listing.files)
        self._relay = Relay()
        self._plans: dict[int, list[Piece]] = {}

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
            whole = path.resolve() if isinstance(path, Path) else path
            versions.update(repr((str(whole), stamp.size, stamp.version)).encode())
            identities.update(repr(stamp.identity).encode())
        return f"{versions.hexdigest()[:32]}-{identities.hexdigest()[:16]}"

    def outline(self) -> Outline:
        return self._outline

    @cached_property
    def _outline(self) -> Outline:
        parts, skipped = self._parts
        outlines = [part.table.outline for part in parts]
        if len({outline.loose is None for outline in outlines}) > 1:
            text, typed = (
                next(p.file for p in parts if (p.table.outline.loose is None) == is_text)
                for is_text in (True, False)
            )
            raise SourceError(
                f"{self.name} holds both {typed} and {text}. Choose one kind of file with a "
                "pattern such as '*.parquet'."
            )
        notes = dict.fromkeys(note for outline in outlines for note in outline.notes)
        if skipped:
            notes[f"Not read, being empty or not named like tables: {', '.join(skipped[:10])}."] = (
                None
            )
        keys = frozenset(key for part in parts for key in part.keys)
        return Outline(
            reduce(unite, (part.schema for part in parts)),
            rows=sum(outline.rows for outline in outlines),
            size=sum(outline.size for outline in outlines),
            loose=None if outlines[0].loose is None else keys,
            declared={k: v for outline in outlines for k, v in outline.declared.items()},
            options=outlines[0].options if outlines[0].loose is None else self.options,
            notes=tuple(notes),
        )

    def pieces(self, size: int) -> Iterator[Piece]:
        parts = self._parts[0]
        if self._relay.folder is None or current_cluster() is None:
            return chain.from_iterable(part.pieces(size) for part in parts)
        if size not in self._plans:
            plans = Runner.anywhere().map(partial(_plan, size, self._relay), parts)
            self._plans[size] = list(chain.from_iterable(plans))
        return iter(self._plans[size])

    @cached_property
    def _parts(self) -> tuple[list[_Part], list[str]]:
        """The tables in the files, and the names of the files that hold none."""
        parts, skipped = [], list(self._listing.skipped)
        names: dict[str, str] = {}
        runner = Runner(storage.REQUESTS if self._listing.is_fetched else 1)
        for (path, stamp), (tables, others) in zip(
            self._listing.stamps.items(), runner.map(self._tables_in, self.paths), strict=True
        ):
            skipped += others
            for file, table in tables:
                own = table.outline.schema
                renames = _match_case(own.names(), names)
                keys = {k: v for k, v in self._listing.files[path].items() if k not in own}
                parts.append(_Part(file, stamp, table, keys, renames | {ROW: f"{ROW}_2"}))
                limits.check_columns(len(names), self.name)
        if not parts:
            raise SourceError(f"{self.name} holds no table.")
        return parts, skipped

    def _tables_in(self, path: AnyPath) -> tuple[list[tuple[File, _Table]], list[str]]:
        with reading(str(path)):
            check_part(path.absolute())
            stored = File(path, listed_size=self._listing.stamps[path].size)
            if len(self.paths) > 1 and not stored.size:
                return [], [path.name]
            files, others = _unpack(stored)
            return [(file, _open(file, self.options)) for file in files], others


def _has_stamp(path: AnyPath, stamp: Stamp) -> bool:
    with reading(str(path)), suppress(FileNotFoundError):
        return storage.stamp(path) == stamp
    return False


def is_same_version(source: Source, fingerprint: str | None) -> bool:
    """Whether a stored fingerprint is the source's. Those of 0.2.0 lack the part after the dash."""
    return fingerprint is not None and (source.fingerprint() or "").startswith(fingerprint)


def would_read(source: Source, file: AnyPath) -> bool:
    """Whether a file, once written, would be part of a source's folder or match its pattern."""
    return isinstance(source, FileSource) and would_list(source.name, source.paths, file)


def check_apart(source: Source, target: AnyPath, files: Iterable[AnyPath] | None = None) -> None:
    """Refuse a target that would replace the source, or whose `files` would become part of it."""
    check_not_source(target, source.paths)
    if any(would_read(source, file) for file in ([target] if files is None else files)):
        raise OutputError(
            f"{target} is inside the source, {source.name}, and would be read as part of it. "
            "Choose another path."
        )


def keeping_text(source: Source, names: Iterable[str]) -> Source:
    """The same table. In a file these columns stay text, whatever their cells look like."""
    if not isinstance(source, FileSource):
        return source
    text = {name: "text" for name in names if name in source.outline().schema}
    options = source.options.model_copy(update={"types": text | source.options.types})
    return FileSource(source.name, options) if text else source


def relayed(source: Source, relay: Relay) -> Source:
    """The same table for a cluster, whose workers then cut the files into pieces themselves.

    That takes reading them, and what can only be read in order, such as gzip, is left on the relay.
    """
    if isinstance(source, FileSource) and relay.folder:
        source = copy.copy(source)
        source._relay, source._plans = relay, {}
    return source


def _plan(size: int, relay: Relay, part: _Part) -> list[Piece]:
    def parked(piece: Piece) -> Piece:
        with reading(piece.origin):
            cells = piece.load()
            rows = relay.put_frame(cells.rows.collect())
        account = replace(cells, rows=pl.LazyFrame())
        return Piece(piece.origin, piece.size, partial(_unpark, rows, account))

    return [parked(piece) if piece.is_held else piece for piece in part.pieces(size)]


def _unpark(rows: Parcel[pl.DataFrame], account: Cells) -> Cells:
    return replace(account, rows=rows().lazy())


def _match_case(own: list[str], seen: dict[str, str]) -> dict[str, str]:
    """Rename one file's `ID` to an earlier file's `id`, unless this file has that as well."""
    taken = set(own)
    spelled = {name: seen.setdefault(name.casefold(), name) for name in own}
    renames = {first: name for name, first in spelled.items() if first not in taken}
    return {name: first for first, name in renames.items()}


def _unpack(file: File) -> tuple[list[File], list[str]]:
    """The members of a zip archive that are tables, or else the file itself."""
    if file.compression or not file.head(4).startswith(_ZIP):
        return [file], []
    with file.archive() as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if "[Content_Types].xml" in names or is_matrix(file):
        return [file], []
    members = {PurePath(name): name for name in sorted(names) if not is_hidden(PurePath(name))}
    tables, others = tables_among(members)
    return [replace(file, member=members[table]) for table in tables], others


def _open(file: File, options: ReadOptions) -> _Table:
    """Contents decide the format, as names often mislead."""
    if is_matrix(file):
        return Matrix(file)
    head = file.head(64)
    columnar = next((kind for key, kind in _COLUMNAR.items() if head.startswith(key)), None)
    if (columnar and (b"\0" in head or b"\x15" in head)) or head.startswith((_ZIP, _OLD_WORKBOOK)):
        if file.compression:
            raise SourceError(f"{file} is a binary table inside an archive. Unpack it first.")
        return columnar(file) if columnar else Workbook(file, options)
    if re.search(r"\.(parquet|pq|arrow|feather)$", str(file), re.IGNORECASE):
        raise SourceError(f"{file} does not start as such a file should. It may be damaged.")
    if options.separator is None and is_svmlight(file):
        return Svmlight(file, options)
    is_json = re.search(r"\.(json|jsonl|ndjson)(\.\w+)?$", str(file), re.IGNORECASE)
    if is_json or re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head):
        return JsonLines(file, options)
    return Delimited(file, options)


def _load(load: Callable[[], Cells], keys: dict[str, str | None], renames: dict[str, str]) -> Cells:
    cells = load()
    constants = [pl.lit(value, pl.String).alias(key) for key, value in keys.items()]
    return replace(cells, rows=cells.rows.rename(renames, strict=False).with_columns(constants))
