"""A dataset's Parquet files: encoded for speed, and checked when read."""

from collections.abc import Collection, Sequence

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot import storage
from aliquot.blocks.packing import to_arrow
from aliquot.checksums import CheckedParquet, add_checksums
from aliquot.errors import DatasetError, first_line
from aliquot.storage import AnyPath


def write_block(
    table: pa.Table, path: AnyPath, *, few_values: Collection[str], unique: Collection[str]
) -> int:
    """Write shuffled rows, given which columns have few distinct values and which no repeats.

    A general compressor finds little in shuffled numbers and takes most of the time, so each
    column gets the one encoding that pays for it. Gives the file's size.
    """
    if any(pa.types.is_nested(dtype) for dtype in table.schema.types):
        # Encodings are set by the paths of leaf columns, which a dot in a name makes ambiguous.
        return _write(table, path)
    dictionary, packed, compression = [], {}, {}
    for name, dtype in zip(table.schema.names, table.schema.types, strict=True):
        if name in few_values or pa.types.is_dictionary(dtype):
            dictionary.append(name)
        elif _is_integral(dtype):
            packed[name] = "DELTA_BINARY_PACKED"
        elif not (pa.types.is_floating(dtype) and name in unique):
            compression[name] = "snappy"
    return _write(
        table, path, use_dictionary=dictionary, column_encoding=packed, compression=compression
    )


def _is_integral(dtype: pa.DataType) -> bool:
    is_short_decimal = pa.types.is_decimal(dtype) and dtype.precision <= 18
    return bool(pa.types.is_integer(dtype) or pa.types.is_temporal(dtype) or is_short_decimal)


def write_frame(frame: pl.DataFrame, path: AnyPath) -> None:
    _write(to_arrow(frame), path)


def _write(table: pa.Table, path: AnyPath, **encodings: object) -> int:
    with storage.open_for_update(path) as file:
        # Without a buffer of its own, Arrow would wait for the GIL at each page.
        buffered = pa.BufferedOutputStream(pa.PythonFile(file, "w"), 2**20)
        pq.write_table(
            table,
            buffered,
            row_group_size=max(table.num_rows, 1),
            write_statistics=False,
            store_decimal_as_integer=True,
            write_batch_size=2**13,
            max_rows_per_page=2**20,
            **encodings,
        )
        buffered.detach()
        return add_checksums(file)


def read_table(
    path: AnyPath, what: str, *, names: Sequence[str] | None = None, size: int | None = None
) -> pa.Table:
    """Read one of a dataset's files, which is `size` bytes long if it is whole."""
    try:
        with storage.open_input(path, size) as stored:
            if size is not None and stored.size() != size:
                raise OSError(f"it has {stored.size():,} bytes instead of {size:,}")
            # Buffering joins the requests for neighbouring columns.
            file = CheckedParquet(stored).reader(pre_buffer=storage.is_remote(path))
            # Naming a column costs half as much as reading a short one.
            is_all = names is None or len(names) >= max(100, file.metadata.num_columns - 1)
            table = file.read(None if is_all else names, use_threads=False)
        return table if names is None else table.select(names)
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        state = "missing" if not path.exists() else f"damaged ({first_line(error)})"
        raise DatasetError(
            f"{what} is {state}: {path}. Restore the file, or partition the source again."
        ) from error
