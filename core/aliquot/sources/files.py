"""Files of any format, united by column name into one table."""

import hashlib
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Protocol

import polars as pl

from aliquot import limits
from aliquot.columns import ROW
from aliquot.errors import SourceError
from aliquot.sources.columnar import Arrow, Parquet
from aliquot.sources.delimited import Delimited
from aliquot.sources.evidence import unite
from aliquot.sources.jsonlines import JsonLines
from aliquot.sources.listing import is_hidden, list_files, tables_among
from aliquot.sources.matrices import Matrix, is_matrix
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Cells, Outline, Piece
from aliquot.sources.streams import File, reading
from aliquot.sources.svmlight import Svmlight, is_svmlight
from aliquot.sources.workbook import Workbook

_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COLUMNAR: dict[bytes, Callable[[Path], "_Table"]] = {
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
    table: _Table
    keys: dict[str, str | None]
    renames: dict[str, str]

    @property
    def schema(self) -> pl.Schema:
        own = {self.renames.get(n, n): dtype for n, dtype in self.table.outline.schema.items()}
        return pl.Schema({**own, **dict.fromkeys(self.keys, pl.String())})


class FileSource:
    def __init__(self, location: str | os.PathLike[str], options: ReadOptions) -> None:
        self.name = str(location)
        self.options = options
        with reading(self.name):
            self._listing = list_files(location)
        self.paths = tuple(self._listing.files)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.options.model_dump_json(exclude_defaults=True).encode())
        with reading(self.name):
            for path in self.paths:
                stat = path.stat()
                digest.update(repr((str(path.resolve()), stat.st_size, stat.st_mtime_ns)).encode())
        return digest.hexdigest()[:32]

    def outline(self) -> Outline:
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
        for part in self._parts[0]:
            for piece in part.table.pieces(size):
                yield replace(piece, load=partial(_load, piece.load, part.keys, part.renames))

    @cached_property
    def _parts(self) -> tuple[list[_Part], list[str]]:
        """The tables in the files, and the names of the files that hold none."""
        parts, skipped = [], list(self._listing.skipped)
        names: dict[str, str] = {}
        for path, keys in self._listing.files.items():
            if len(self.paths) > 1 and not path.stat().st_size:
                skipped.append(path.name)
                continue
            with reading(str(path)):
                files, others = _unpack(path)
                skipped += others
                for file in files:
                    table = _open(file, self.options)
                    own = table.outline.schema
                    renames = _match_case(own.names(), names)
                    if table.outline.loose is None:  # Only blocks number their rows, never text.
                        renames[ROW] = f"{ROW}_2"
                    new_keys = {key: value for key, value in keys.items() if key not in own}
                    parts.append(_Part(file, table, new_keys, renames))
                    limits.check_columns(len(names), self.name)
        if not parts:
            raise SourceError(f"{self.name} holds no table.")
        return parts, skipped


def _match_case(own: list[str], seen: dict[str, str]) -> dict[str, str]:
    """Rename one file's `ID` to an earlier file's `id`, unless this file has that as well."""
    taken = set(own)
    spelled = {name: seen.setdefault(name.casefold(), name) for name in own}
    renames = {first: name for name, first in spelled.items() if first not in taken}
    return {name: first for first, name in renames.items()}


def _unpack(path: Path) -> tuple[list[File], list[str]]:
    """The members of a zip archive that are tables, or else the file itself."""
    if File(path).compression or not File(path).head(4).startswith(_ZIP):
        return [File(path)], []
    with zipfile.ZipFile(path) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    if "[Content_Types].xml" in names or is_matrix(File(path)):
        return [File(path)], []
    members = {Path(name): name for name in sorted(names) if not is_hidden(Path(name))}
    tables, others = tables_among(members)
    return [File(path, members[table]) for table in tables], others


def _open(file: File, options: ReadOptions) -> _Table:
    """Contents decide the format, as names often mislead."""
    if is_matrix(file):
        return Matrix(file)
    head = file.head(64)
    columnar = next((kind for key, kind in _COLUMNAR.items() if head.startswith(key)), None)
    if (columnar and (b"\0" in head or b"\x15" in head)) or head.startswith((_ZIP, _OLD_WORKBOOK)):
        if file.compression:
            raise SourceError(f"{file} is a binary table inside an archive. Unpack it first.")
        return columnar(file.path) if columnar else Workbook(file.path, options)
    if re.search(r"\.(parquet|pq|arrow|feather)$", str(file), re.IGNORECASE):
        raise SourceError(f"{file} does not start as such a file should. It may be damaged.")
    if options.separator is None and is_svmlight(file):
        return Svmlight(file)
    is_json = re.search(r"\.(json|jsonl|ndjson)(\.\w+)?$", str(file), re.IGNORECASE)
    if is_json or re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head):
        return JsonLines(file, options)
    return Delimited(file, options)


def _load(load: Callable[[], Cells], keys: dict[str, str | None], renames: dict[str, str]) -> Cells:
    cells = load()
    constants = [pl.lit(value, pl.String).alias(key) for key, value in keys.items()]
    return replace(cells, rows=cells.rows.rename(renames, strict=False).with_columns(constants))
