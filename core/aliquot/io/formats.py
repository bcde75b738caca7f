"""Which format a file is in, and which of the files in a folder or an archive are tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Protocol

from aliquot.errors import SourceError
from aliquot.io.columnar import Arrow, Parquet
from aliquot.io.delimited import Delimited
from aliquot.io.jsonlines import Json
from aliquot.io.matrices import Matrix, Svmlight, is_matrix, is_svmlight
from aliquot.io.options import ReadOptions
from aliquot.io.orc import Orc, is_orc
from aliquot.io.refusals import refusal, refuse_binary, refuse_other_text
from aliquot.io.statistical import Statistical, is_statistical
from aliquot.io.streams import File
from aliquot.io.table import Fragment, SourceInfo
from aliquot.io.workbook import Workbook

_TABLE = re.compile(
    r"\.(csv|tsv|tab|parquet|pq|arrows?|feather|ipc|orc|dta|z?sav|por|sas7bdat|xpt"
    r"|jsonl|ndjson|xlsx|ods|zip)(\.(gz|zstd?|bz2|xz|lz4))?$",
    re.IGNORECASE,
)
_DOCUMENT = re.compile(r"^(readme|licen[cs]e|copying)\b|\.(md|pdf|html?|docx?)$", re.IGNORECASE)
_ZIP, _OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_OFFICE = {
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "Index/Document.iwa": "a Numbers, Pages or Keynote document",
}
_COLUMNAR: dict[bytes, Callable[[File], "Format"]] = {
    b"PAR1": Parquet,
    b"ARROW1": Arrow,
    b"\xff\xff\xff\xff": Arrow,
}


class Format(Protocol):
    """The table in one file."""

    info: SourceInfo

    def fragments(self, size: int) -> Iterator[Fragment]: ...


def open_format(file: File, options: ReadOptions) -> Format:
    """Contents decide the format, as names often mislead."""
    if is_matrix(file):
        return Matrix(file)
    if is_statistical(file):
        return Statistical(file, options)
    head = file.head(64)
    columnar = next((kind for key, kind in _COLUMNAR.items() if head.startswith(key)), None)
    if is_orc(file):
        columnar = Orc
    elif b"\0" not in head and b"\x15" not in head:
        columnar = None
    if columnar or head.startswith((_ZIP, _OLD_WORKBOOK)):
        if file.compression:
            raise SourceError(f"{file} is a binary table inside an archive. Unpack it first.")
        return columnar(file) if columnar else Workbook(file, options)
    if re.search(r"\.(parquet|pq|arrow|feather|orc)$", str(file), re.IGNORECASE):
        raise SourceError(f"{file} does not start as such a file should. It may be damaged.")
    refuse_binary(file)
    if options.separator is None and is_svmlight(file):
        return Svmlight(file, options)
    is_json = re.search(r"\.((geo|nd)?json|jsonl)(\.(?![ct]sv$)\w+)?$", str(file), re.IGNORECASE)
    if options.separator is None and options.skip_lines is None and not is_json:
        refuse_other_text(file)
    # Without its NULs and byte order mark, UTF-16 starts as UTF-8 does.
    if is_json or re.match(
        rb'[\x80-\xff]{0,3}\s*((\[\s*)?\{\s*"|\[[\s[]*(\]\s*$|("[^"]*"|[-0-9.]+)\s*,))',
        head.replace(b"\0", b""),
    ):
        return Json(file, options)
    return Delimited(file, options)


def unpack(file: File) -> tuple[list[File], list[str]]:
    """The members of an archive that are tables and the names of the rest, or the file itself."""
    head = file.head(512)
    if head[257:].startswith((b"ustar\0", b"ustar  \0")):
        members = file.tar_members()
    elif file.compression or not head.startswith(_ZIP):
        return [file], []
    else:
        with file.archive() as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
            mime = archive.read("mimetype") if "mimetype" in names else b""
        if kind := next((_OFFICE[name] for name in names if name in _OFFICE), None):
            raise refusal(file, kind)
        if mime and b"spreadsheet" not in mime:
            raise refusal(file, "a text document or a presentation")
        if mime or "[Content_Types].xml" in names or is_matrix(file):
            return [file], []
        members = [replace(file, member=name) for name in names]
    # Of two members with one name, the later counts.
    named = {PurePath(str(member.member)): member for member in members}
    tables, others = tables_among(sorted((name for name in named if not is_hidden(name)), key=str))
    return [named[table] for table in tables], others


def is_table_name(name: str) -> bool:
    return bool(_TABLE.search(name))


def tables_among(files: Iterable[PurePath]) -> tuple[list[PurePath], list[str]]:
    """The files named like tables, or else all but documents, and the names of the others."""
    files = list(files)
    tables = [file for file in files if is_table_name(file.name)]
    tables = tables or [file for file in files if not _DOCUMENT.search(file.name)]
    others = sorted({file.name for file in set(files) - set(tables)})
    return (tables, others) if tables else (files, [])


def is_hidden(relative: PurePath) -> bool:
    """Writers keep their bookkeeping under names such as `_SUCCESS`, `.crc` and `~$lock`."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in relative.parts)
