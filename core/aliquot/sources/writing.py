"""Frames, one after another, as one Parquet, CSV or TSV file that appears whole."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from aliquot.checksums import add_checksums
from aliquot.errors import OutputError, first_line
from aliquot.output import check_fits_csv, new_file
from aliquot.sources.layout import Layout
from aliquot.sources.reader import lazy_frame
from aliquot.storage import AnyPath

SEPARATORS = {".csv": ",", ".tsv": "\t"}
"""Any other suffix stands for Parquet."""


def write_frames(
    frames: Iterable[pl.DataFrame], layout: Layout, target: AnyPath, *, overwrite: bool
) -> None:
    """Polars draws the frames, and encodes them on every core."""
    rows = lazy_frame(layout.schema, lambda _: frames)
    with new_file(target, overwrite=overwrite) as draft:
        try:
            if separator := SEPARATORS.get(target.suffix.lower()):
                rows.sink_csv(draft, separator=separator)
            else:
                rows.sink_parquet(draft, metadata=layout.metadata() or None)
                with draft.open("r+b") as file:
                    add_checksums(file)
        except pl.exceptions.PolarsError as error:
            raise OutputError(f"Cannot write {target}: {first_line(error)}.") from error


@contextmanager
def appending(
    draft: Path, suffix: str, schema: pl.Schema
) -> Iterator[Callable[[pl.DataFrame], object]]:
    """Start a file afresh and yield what adds a frame, for a caller that has them one by one."""
    oldest, none = pl.CompatLevel.oldest(), schema.to_frame()
    with draft.open("w+b") as file:
        if separator := SEPARATORS.get(suffix.lower()):
            check_fits_csv(schema)
            none.write_csv(file, separator=separator)
            yield lambda rows: rows.write_csv(file, separator=separator, include_header=False)
        else:
            with pq.ParquetWriter(file, none.to_arrow(compat_level=oldest).schema) as writer:
                yield lambda rows: len(rows) and writer.write(rows.to_arrow(compat_level=oldest))
            add_checksums(file)
