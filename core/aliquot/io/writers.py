"""Frames, one after another, as one Parquet, CSV or TSV file that appears whole."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from aliquot.engine.columns import distinct_names
from aliquot.engine.results import plain, scalars
from aliquot.errors import OutputError, first_line
from aliquot.io.checksums import parquet_output
from aliquot.io.reader import lazy_frame
from aliquot.io.schema import TableSchema, check_schema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import new_file

SEPARATORS = {".csv": ",", ".tsv": "\t"}
"""Any other suffix stands for Parquet."""
_FORMULA = r"^\s*[=+@\t\r]|^\s*-[0-9.]*[^0-9.]"


def write_frames(
    frames: Iterable[pl.DataFrame],
    schema: TableSchema,
    cleaning: str | None,
    target: AnyPath,
    *,
    overwrite: bool,
) -> None:
    """Polars draws the frames, and encodes them on every core."""
    metadata = schema.metadata(cleaning) or None
    _sink(lazy_frame(schema.stored, lambda _: frames), target, metadata, overwrite)


def _sink(
    rows: pl.LazyFrame, target: AnyPath, metadata: dict[str, str] | None, overwrite: bool
) -> None:
    with new_file(target, overwrite=overwrite) as draft:
        try:
            if separator := SEPARATORS.get(target.suffix.lower()):
                rows.sink_csv(draft, separator=separator)
            else:
                with parquet_output(draft) as file:
                    rows.sink_parquet(file, metadata=metadata)
        except pl.exceptions.PolarsError as error:
            raise OutputError(f"Cannot write {target}: {first_line(error)}.") from error


@contextmanager
def appending(
    draft: Path, suffix: str, schema: pl.Schema
) -> Iterator[Callable[[pl.DataFrame], object]]:
    """Start a file afresh and yield what adds a frame, for a caller that has them one by one."""
    check_schema(schema)
    oldest, none = pl.CompatLevel.oldest(), schema.to_frame()
    if separator := SEPARATORS.get(suffix.lower()):
        check_fits_csv(schema)
        with draft.open("wb") as text:
            none.write_csv(text, separator=separator)
            yield lambda rows: rows.write_csv(text, separator=separator, include_header=False)
    else:
        fields = none.to_arrow(compat_level=oldest).schema
        with parquet_output(draft) as file, pq.ParquetWriter(file, fields) as writer:
            yield lambda rows: len(rows) and writer.write(rows.to_arrow(compat_level=oldest))


def check_fits_csv(schema: pl.Schema) -> None:
    for name, dtype in schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
            raise OutputError(f"Column {name!r} is {dtype}, which CSV cannot hold. Use Parquet.")


def write_table(rows: pl.LazyFrame, target: AnyPath, *, overwrite: bool) -> None:
    """A result of any size, as Parquet or as text that is safe in a spreadsheet."""
    if target.suffix.lower() not in (".parquet", *SEPARATORS):
        raise OutputError(f"Cannot tell a format from {target}. End it with .parquet or .csv.")
    is_text = target.suffix.lower() in SEPARATORS
    _sink(_for_spreadsheet(rows) if is_text else rows, target, None, overwrite)


def write_csv(frame: pl.DataFrame, target: AnyPath, *, overwrite: bool) -> None:
    with new_file(target, overwrite=overwrite) as draft:
        draft.write_bytes(spreadsheet_csv(frame).encode())


def spreadsheet_csv(frame: pl.DataFrame, *, header: bool = True) -> str:
    """A result as CSV in which a spreadsheet takes no text for a formula."""
    return _for_spreadsheet(frame.lazy()).collect().write_csv(include_header=header)


def _for_spreadsheet(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Whatever CSV has no type for becomes text, and text that would run gets a quote before it."""

    def cell(place: int, dtype: pl.DataType) -> pl.Expr:
        cells = pl.nth(place)
        if dtype.is_nested():
            cells = cells.map_batches(_as_json, pl.String, is_elementwise=True)
        elif dtype == pl.Binary:
            cells = cells.bin.encode("hex")
        elif dtype == pl.Duration:
            return cells.dt.to_string("iso")
        elif dtype not in (pl.String, pl.Categorical, pl.Enum):
            return cells
        return cells.cast(pl.String).str.replace(f"({_FORMULA})", "'$1")

    schema = rows.collect_schema()
    names = distinct_names(re.sub(f"({_FORMULA})", r"'\1", name, count=1) for name in schema)
    return rows.select(map(pl.Expr.alias, starmap(cell, enumerate(schema.dtypes())), names))


def _as_json(cells: pl.Series) -> pl.Series:
    values = plain(scalars(cells.alias("")))
    texts = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return pl.Series(texts, dtype=pl.String)
