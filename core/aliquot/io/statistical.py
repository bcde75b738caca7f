"""The files of Stata, SPSS and SAS, which ReadStat decodes."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import polars as pl

from aliquot.engine import limits
from aliquot.engine.formatting import listed
from aliquot.errors import SourceError, first_line, needing_extra
from aliquot.io import storage
from aliquot.io.options import ReadOptions
from aliquot.io.reader import lazy_frame
from aliquot.io.streams import File
from aliquot.io.table import Fragment, RawBatch, SourceInfo

_SIGNATURES = {
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    "sav": rb"\$FL[23]@\(#\)",
    "por": rb".{40}ASCII SPSS PORT FILE",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_TYPES = {"int8": pl.Int8, "int16": pl.Int16, "int32": pl.Int32, "float": pl.Float32}
_CARD = 80
"""The length of a SAS transport file's lines."""
_MEMBER = b"HEADER RECORD*******MEMB"
"""It starts each table. ReadStat would decode a second one as rows of the first."""
_LONGEST_HEADER = 500 * limits.COLUMNS
_MOST_NAMED = 10
_SECOND, _DAY = 10**6, 86_400 * 10**6


@dataclass(frozen=True)
class _Clock:
    """How a number stands for a time if its display format fits `pattern`."""

    pattern: str
    dtype: pl.DataType
    microseconds: int
    epoch: datetime = datetime(1960, 1, 1)

    def read(self, numbers: pl.Series) -> pl.Series:
        ticks = (numbers.cast(pl.Float64) * self.microseconds).round().cast(pl.Int64, strict=False)
        spans = ticks.cast(pl.Duration("us"))
        return spans if self.dtype == pl.Duration else (spans + self.epoch).cast(self.dtype)


@dataclass(frozen=True)
class _Calendar:
    """Stata counts weeks, months, quarters and half years from 1960. Each is its first day."""

    pattern: str
    in_year: int
    length: int
    unit: str
    dtype = pl.Date()

    def read(self, numbers: pl.Series) -> pl.Series:
        periods = numbers.floor().cast(pl.Int32, strict=False)
        year, place = 1960 + periods // self.in_year, periods % self.in_year
        new_year = (year.cast(pl.String) + "-01-01").str.to_date("%F", strict=False)
        return new_year.dt.offset_by((place * self.length).cast(pl.String) + self.unit)


_GREGORIAN = datetime(1582, 10, 14)
_STATA = (
    _Clock(r"%-?t?d.*", pl.Date(), _DAY),
    _Clock(r"%-?t[cC].*", pl.Datetime("us"), 1000),
    _Calendar(r"%-?tw.*", 52, 1, "w"),
    _Calendar(r"%-?tm.*", 12, 1, "mo"),
    _Calendar(r"%-?tq.*", 4, 1, "q"),
    _Calendar(r"%-?th.*", 2, 2, "q"),
)
_SPSS = (
    _Clock(r"[AEJS]?DATE|MOYR|QYR|WKYR", pl.Date(), _SECOND, _GREGORIAN),
    _Clock(r"DATETIME|YMDHMS", pl.Datetime("us"), _SECOND, _GREGORIAN),
    _Clock(r"[DM]?TIME", pl.Duration("us"), _SECOND),
)
_SAS = (
    _Clock(r"(WEEK|WORD)?DAT[EX]|(YYMMDD|MMDDYY|DDMMYY).?|MONYY|(B|E|IS)8601DA", pl.Date(), _DAY),
    _Clock(r"YEAR|YY(MM|Q).?|YYMON|MMYY.?|JULIAN|NLDATE|EURDFDD", pl.Date(), _DAY),
    _Clock(r"DATETIME|(DATE|MDY)AMPM|DTDATE|NLDATM|(B|E|IS)8601D[TNZ]", pl.Datetime("us"), _SECOND),
    _Clock(r"TIME(AMPM)?|TOD|HHMM|(B|E|IS)8601TM", pl.Duration("us"), _SECOND),
)
_CLOCKS: dict[str, tuple[_Clock | _Calendar, ...]] = {
    "dta": _STATA,
    "sav": _SPSS,
    "por": _SPSS,
    "sas7bdat": _SAS,
    "xport": _SAS,
}


@dataclass(frozen=True)
class _Records:
    """Where a SAS transport file's rows lie. To skip rows, ReadStat would decode them all."""

    header: bytes
    width: int

    @classmethod
    def of(cls, read: Callable[[int, int], bytes], width: int) -> Self:
        head = read(0, _LONGEST_HEADER)
        return cls(head[: head.index(b"HEADER RECORD*******OBS") + _CARD], width)

    @property
    def stated(self) -> int:
        """How many rows the header says there are. Before version 8 it says 0."""
        return int(re.sub(rb"\D", b"", self.header[-32:]) or 0)

    def start_of(self, row: int) -> int:
        return len(self.header) + row * self.width

    def within(self, size: int) -> int:
        return max(0, size - len(self.header)) // self.width

    def file_of(self, read: Callable[[int, int], bytes], row: int, end: int) -> bytes:
        """A file of the rows from this one on, up to a byte."""
        return self.header + read(self.start_of(row), end)


def is_statistical(file: File) -> bool:
    return _kind(file) is not None


def _kind(file: File) -> str | None:
    head = file.head(64)
    return next((kind for kind, key in _SIGNATURES.items() if re.match(key, head, re.DOTALL)), None)


class Statistical:
    """Its types come from the header, where pyreadstat's would come from the rows at hand."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file, self._kind, self._encoding = file, str(_kind(file)), options.encoding
        self._unpacked = _unpacked(file) if file.compression else None
        _, header = self._read(metadataonly=True)
        names = header.column_names
        limits.check_columns(len(names), str(file))
        if not names:
            raise SourceError(f"{file} holds no table.")
        self._stored = {name: _dtype(header.readstat_variable_types[name]) for name in names}
        self._clocks = {
            name: clock
            for name, shown in header.original_variable_types.items()
            for clock in _CLOCKS[self._kind]
            if self._stored[name] != pl.String
            and re.fullmatch(rf"({clock.pattern})[\d.]*", shown or "")
        }
        schema = self._stored | {name: clock.dtype for name, clock in self._clocks.items()}
        widths = [header.variable_storage_width.get(name, 0) for name in names]
        self._row_bytes = sum(widths) + 8 * len(names)
        self._records = _Records.of(self._bytes, sum(widths)) if self._kind == "xport" else None
        rows = self._count(header.number_rows, names[0])
        notes = _notes(list(header.variable_value_labels))
        self.info = SourceInfo(pl.Schema(schema), rows, rows * self._row_bytes, notes=notes)

    def _count(self, stated: int | None, name: str) -> int:
        size = self._file.size if self._unpacked is None else len(self._unpacked)
        if self._records and size % _CARD:
            raise SourceError(f"{self._file} ends within a line. It may be cut short.")
        if (rows := self._records.stated if self._records else stated or 0) > 0:
            return rows
        # Blanks pad a transport file's last line, and may be as long as several records.
        sure = self._records.within(size - _CARD) if self._records else 0
        rest = self._records.file_of(self._bytes, sure, size) if self._records else None
        return sure + len(self._read(rest, usecols=[name])[0][name])

    def fragments(self, size: int) -> Iterator[Fragment]:
        for start in range(0, self.info.rows, step := max(1, size // self._row_bytes)):
            rows = min(step, self.info.rows - start)
            load = partial(self._load, start, rows)
            is_held = self._unpacked is not None
            yield Fragment(str(self._file), rows * self._row_bytes, load, is_held, rows=rows)

    def _load(self, start: int, count: int) -> RawBatch:
        def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
            if records := self._records:
                # A last record of blanks would pass for padding.
                own = records.file_of(self._bytes, start, end := records.start_of(start + count))
                if _MEMBER in own[len(records.header) :] + self._bytes(end, end + 2 * _CARD):
                    raise SourceError(f"{self._file} holds several tables. Export each by itself.")
                cells, _ = self._read(own + b"\0" * records.width, usecols=names)
            else:
                cells, _ = self._read(row_offset=start, row_limit=count, usecols=names)
            if len(cells[names[0]]) < count:
                raise SourceError(f"{self._file} has fewer rows than it says. It may be cut short.")
            yield pl.DataFrame({name: self._column(name, cells[name][:count]) for name in names})

        return RawBatch(lazy_frame(self.info.schema, fetch))

    def _column(self, name: str, cells: list[Any]) -> pl.Series:
        values = pl.Series(cells, dtype=self._stored[name])
        return self._clocks[name].read(values) if name in self._clocks else values

    def _read(
        self, content: bytes | None = None, **options: Any
    ) -> tuple[dict[str, list[Any]], Any]:
        with needing_extra("stat", "A file of Stata, SPSS or SAS"):
            import pyreadstat
        read = getattr(pyreadstat, f"read_{self._kind}")
        options |= {"encoding": self._encoding} if self._encoding and self._kind != "por" else {}
        try:
            with BytesIO(content) if content else self._open() as source:
                found = read(
                    source, output_format="dict", disable_datetime_conversion=True, **options
                )
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise SourceError(f"Cannot read {self._file}: {first_line(error)}.") from error
        return found[0], found[1]

    def _bytes(self, start: int, end: int) -> bytes:
        if self._unpacked is not None:
            return self._unpacked[start:end]
        return storage.read_range(self._file.path, start, min(end, self._file.size))

    def _open(self) -> AbstractContextManager[Any]:
        if self._unpacked is not None:
            return BytesIO(self._unpacked)
        path = self._file.path
        return nullcontext(path) if isinstance(path, Path) else self._file.open()


def _unpacked(file: File) -> bytes:
    """ReadStat seeks, which a packed stream cannot."""
    data = BytesIO()
    with file.open() as stream:
        while more := stream.read(2**24):
            limits.check_unpacked(data.tell() + data.write(more), str(file))
    return data.getvalue()


def _dtype(stored: str) -> pl.DataType:
    return pl.String() if stored.startswith("string") else _TYPES.get(stored, pl.Float64)()


def _notes(labelled: list[str]) -> tuple[str, ...]:
    names = listed(labelled, _MOST_NAMED, str)
    return (f"These columns have value labels, and hold the codes: {names}.",) if names else ()
