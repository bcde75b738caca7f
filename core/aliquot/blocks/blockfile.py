"""A dataset's Parquet files: encoded for speed, and checked page by page when read."""

from collections.abc import Collection, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot.blocks.packing import to_arrow
from aliquot.errors import DatasetError, first_line


def write_block(
    table: pa.Table, path: Path, *, few_values: Collection[str], unique: Collection[str]
) -> None:
    """Write shuffled rows, given which columns have few distinct values and which no repeats.

    A general compressor finds little in shuffled numbers and takes most of the time, so each
    column gets the one encoding that pays for it.
    """
    if any(pa.types.is_nested(dtype) for dtype in table.schema.types):
        # Encodings are set by the paths of leaf columns, which a dot in a name makes ambiguous.
        _write(table, path)
        return
    dictionary, packed, compression = [], {}, {}
    for name, dtype in zip(table.schema.names, table.schema.types, strict=True):
        if name in few_values or pa.types.is_dictionary(dtype):
            dictionary.append(name)
        elif _is_integral(dtype):
            packed[name] = "DELTA_BINARY_PACKED"
        elif not (pa.types.is_floating(dtype) and name in unique):
            compression[name] = "snappy"
    _write(table, path, use_dictionary=dictionary, column_encoding=packed, compression=compression)


def _is_integral(dtype: pa.DataType) -> bool:
    is_short_decimal = pa.types.is_decimal(dtype) and dtype.precision <= 18
    return bool(pa.types.is_integer(dtype) or pa.types.is_temporal(dtype) or is_short_decimal)


def write_frame(frame: pl.DataFrame, path: Path) -> None:
    _write(to_arrow(frame), path)


def _write(table: pa.Table, path: Path, **encodings: object) -> None:
    pq.write_table(
        table,
        str(path),
        row_group_size=max(table.num_rows, 1),
        write_statistics=False,
        write_page_checksum=True,
        store_decimal_as_integer=True,
        write_batch_size=2**13,
        max_rows_per_page=2**20,
        **encodings,
    )


def read_table(
    path: Path, what: str, *, names: Sequence[str] | None = None, size: int | None = None
) -> pa.Table:
    """Read one of a dataset's files, which is `size` bytes long if it is whole."""
    try:
        if size is not None and (found := path.stat().st_size) != size:
            raise OSError(f"it has {found:,} bytes instead of {size:,}")
        with pq.ParquetFile(
            pa.OSFile(str(path)), page_checksum_verification=True, pre_buffer=False
        ) as file:
            table = file.read(names, use_threads=False)
        return table if names is None else table.select(names)
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        state = "missing" if not path.exists() else f"damaged ({first_line(error)})"
        raise DatasetError(
            f"{what} is {state}: {path}. Restore the file, or partition the source again."
        ) from error
