"""The files of Stata, SPSS and SAS, which ReadStat decodes."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from aliquot.engine import limits
from aliquot.errors import SourceError, first_line, needing_extra
from aliquot.io.frames import row_bytes
from aliquot.io.options import ReadOptions
from aliquot.io.streams import File
from aliquot.io.table import Fragment, RawBatch, SourceInfo

_SAMPLE_ROWS = 1000
_SIGNATURES = {
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    "sav": rb"\$FL[23]@\(#\)",
    "por": rb".{40}ASCII SPSS PORT FILE",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}


def is_statistical(file: File) -> bool:
    return _kind(file) is not None


def _kind(file: File) -> str | None:
    head = file.head(64)
    return next((kind for kind, key in _SIGNATURES.items() if re.match(key, head, re.DOTALL)), None)


class Statistical:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file = file
        head, _ = _read(file, row_limit=_SAMPLE_ROWS)
        limits.check_columns(head.width, str(file))
        rows = _read(file, usecols=head.columns[:1])[0].height
        self._row_bytes = row_bytes(head)
        self.info = SourceInfo(head.schema, rows, rows * self._row_bytes)

    def fragments(self, size: int) -> Iterator[Fragment]:
        each = max(1, size // self._row_bytes)
        for start in range(0, self.info.rows, each):
            yield Fragment(str(self._file), size, partial(_load, self._file, start, each))


def _load(file: File, start: int, count: int) -> RawBatch:
    return RawBatch(_read(file, row_offset=start, row_limit=count)[0].lazy())


def _read(file: File, **options: Any) -> tuple[pl.DataFrame, Any]:
    with needing_extra("stat", "A file of Stata, SPSS or SAS"):
        import pyreadstat
    read = getattr(pyreadstat, f"read_{_kind(file)}")
    try:
        with file.open() as stream:
            return read(stream, output_format="polars", **options)  # type: ignore[no-any-return]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise SourceError(f"Cannot read {file}: {first_line(error)}.") from error
