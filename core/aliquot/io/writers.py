"""Frames, one after another, as one Parquet, CSV or TSV file that appears whole."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pyarrow.parquet as pq

from aliquot.errors import OutputError, first_line
from aliquot.io.checksums import parquet_output
from aliquot.io.reader import lazy_frame
from aliquot.io.schema import TableSchema, check_schema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import new_file

SEPARATORS = {".csv": ",", ".tsv": "\t"}
"""Any other suffix stands for Parquet."""


def write_frames(
    frames: Iterable[pl.DataFrame], schema: TableSchema, target: AnyPath, *, overwrite: bool
) -> None:
    """Polars draws the frames, and encodes them on every core."""
    rows = lazy_frame(schema.stored, lambda _: frames)
    with new_file(target, overwrite=overwrite) as draft:
        try:
            if separator := SEPARATORS.get(target.suffix.lower()):
                rows.sink_csv(draft, separator=separator)
            else:
                with parquet_output(draft) as file:
                    rows.sink_parquet(file, metadata=schema.metadata() or None)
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


def spreadsheet_csv(frame: pl.DataFrame) -> str:
    """A small result as CSV in which a spreadsheet takes no text for a formula."""
    formula = r"^\s*[=+@\t\r]|^\s*-[0-9.]*[^0-9.]"
    guarded = frame.with_columns(cs.string().str.replace(f"({formula})", "'$1"))
    return guarded.rename(lambda name: re.sub(f"({formula})", r"'\1", name)).write_csv()
