"""Compact encodings of columns: in memory during the shuffle, and in a dataset's files."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.engine.columns import MANY_COLUMNS, ROW, Floats, Integers, floats, transposed
from aliquot.errors import DatasetError, first_line
from aliquot.io.batches import OWN
from aliquot.io.checksums import open_parquet, write_parquet
from aliquot.io.schema import Column, TableSchema
from aliquot.io.storage import AnyPath

_WIDTHS = {pl.Int8: 2**7, pl.Int16: 2**15, pl.Int32: 2**31, pl.Int64: 2**64}


def to_arrow(frame: pl.DataFrame) -> pa.Table:
    """Arrow's classic layouts: PyArrow cannot gather string views."""
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def to_array(values: pl.Series | Integers) -> pa.Array:
    """Unlike `pa.array`, this does not import pandas."""
    return pl.Series(values).rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def is_integral(dtype: pl.DataType) -> bool:
    """Whether its values are signed integers of up to 64 bits underneath."""
    if isinstance(dtype, pl.Decimal):
        return dtype.precision <= 18
    return dtype.is_signed_integer() or dtype.is_temporal()


def pack(
    stored: pl.DataFrame, order: Integers | None = None, *, has_views: bool = False
) -> list[pa.Array]:
    """Each column as a packed array, with the rows in the given order.

    Text that `has_views` is not copied, but has to be gathered to be written.
    """
    narrow = pl.DataFrame([_narrow(values) for values in stored]).rechunk()
    rows = narrow if order is None else narrow[order.astype(np.uint32)]
    return [_to_packed(values, has_views) for values in rows]


def _to_packed(values: pl.Series, has_views: bool) -> pa.Array:
    if isinstance(dtype := values.dtype, pl.Categorical) and dtype.categories.namespace() == OWN:
        # Polars would work out which of the categories are in use.
        codes, words = values.alias("").to_physical(), dtype.categories.to_series()
        return pa.DictionaryArray.from_arrays(to_array(codes), to_array(words), safe=False)
    is_viewed = has_views and dtype in (pl.String, pl.Binary)
    return values.to_arrow(compat_level=pl.CompatLevel.newest()) if is_viewed else to_array(values)


def _narrow(values: pl.Series) -> pl.Series:
    if not is_integral(values.dtype):
        return values
    integers = values.alias("")
    if not values.dtype.is_integer():
        integers = integers.to_physical()
    if integers.dtype == pl.Int128:
        integers = integers.cast(pl.Int64, wrap_numerical=True)
    reach = max(-cast(int, integers.min() or 0), cast(int, integers.max() or 0))
    narrowest = next(dtype for dtype, limit in _WIDTHS.items() if reach < limit)
    return integers.cast(narrowest, wrap_numerical=True).alias(values.name)


def join(chunks: pa.ChunkedArray) -> pa.Array:
    """Like `combine_chunks`, which would copy even a single one, and fails on some types' none."""
    if not chunks.num_chunks:
        return pa.nulls(0, chunks.type)
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def bundles(schema: TableSchema) -> list[list[int]]:
    """The columns, by position, that cross the spill as one: in a wide table, those of one type."""
    alike = defaultdict(list)
    for position, column in enumerate(schema):
        is_plain = column.dtype.is_numeric() or column.dtype.is_temporal()
        is_bundled = len(schema) > MANY_COLUMNS and (is_plain or column.dtype == pl.Boolean)
        alike[(column.dtype, position // MANY_COLUMNS) if is_bundled else position].append(position)
    return list(alike.values())


def bundle(columns: Sequence[pa.Array]) -> pa.Array:
    """Packed columns as one, which holds a list for each row."""
    if len(columns) == 1:
        return columns[0]
    widest = max((column.type for column in columns), key=lambda dtype: dtype.bit_width)
    stack = pa.concat_arrays([c if c.type == widest else c.cast(widest) for c in columns])
    [rows] = gather([stack], transposed(len(columns), len(columns[0])))
    return pa.FixedSizeListArray.from_arrays(rows, len(columns))


def unbundle(rows: pa.Array, count: int) -> list[pa.Array]:
    if count == 1:
        return [rows]
    [stack] = gather([rows.flatten()], transposed(len(rows), count))
    return [stack.slice(i * len(rows), len(rows)) for i in range(count)]


def unpack(packed: pa.Array, dtype: pl.DataType) -> pa.Array:
    if not is_integral(dtype):
        return packed
    arrow_type = _arrow_type(dtype)
    return packed.cast(f"int{arrow_type.bit_width}", safe=False).view(arrow_type)


def unpacked(
    packed: Sequence[pa.Array], schema: TableSchema, nullable: Collection[str] | None = None
) -> pa.Table:
    """Of packed columns, followed by the rows' numbers."""
    arrays = {c.name: unpack(array, c.dtype) for c, array in zip(schema, packed[:-1], strict=True)}
    arrays[ROW] = packed[-1]
    # Parquet spends time and space on saying of each cell that it is not null.
    fields = [pa.field(n, a.type, nullable is None or n in nullable) for n, a in arrays.items()]
    return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))


@lru_cache
def _arrow_type(dtype: pl.DataType) -> pa.DataType:
    if isinstance(dtype, pl.Decimal):
        return pa.decimal64(dtype.precision, dtype.scale)
    return to_array(pl.Series(dtype=dtype)).type


def numbers(column: Column, parsed: pl.Series) -> Floats:
    """Like `floats`, for the parsed view of a packed column."""
    if isinstance(column.dtype, pl.Decimal) and is_integral(column.dtype):
        return floats(parsed) / 10.0**column.dtype.scale
    return floats(parsed)


def gather(columns: Iterable[pa.Array], order: Integers) -> list[pa.Array]:
    """The columns' rows in another order, one column at a time so that each stays in cache."""
    indices = to_array(order.astype(np.uint32))
    return [
        to_array(pl.Series(column).gather(order))
        if _has_views(column.type)
        else pc.take(column, indices, boundscheck=False)
        for column in columns
    ]


def _has_views(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype))


def restore(rows: pl.DataFrame | pa.Table, schema: TableSchema) -> pl.DataFrame:
    """Give columns that were read from a block's file their own types back."""
    frame = pl.DataFrame(rows.to_reader()).rechunk() if isinstance(rows, pa.Table) else rows
    return frame.with_columns(
        (values.cast(pl.String) if values.dtype == pl.Categorical else values).cast(dtype)
        for values in frame
        if values.name in schema and values.dtype != (dtype := schema[values.name].dtype)
    )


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


def _write(table: pa.Table, path: AnyPath, **encodings: Any) -> int:
    return write_parquet(
        path,
        table.schema,
        [table],
        row_group_size=max(table.num_rows, 1),
        write_statistics=False,
        store_decimal_as_integer=True,
        write_batch_size=2**13,
        max_rows_per_page=2**20,
        **encodings,
    )


def read_table(
    path: AnyPath, what: str, *, names: Sequence[str] | None = None, size: int | None = None
) -> pa.Table:
    """Read one of a dataset's files, which is `size` bytes long if it is whole."""
    try:
        with open_parquet(path, size) as file:
            # Naming a column costs half as much as reading a short one.
            is_all = names is None or len(names) >= max(100, file.metadata.num_columns - 1)
            table = file.reader().read(None if is_all else names, use_threads=False)
        return table if names is None else table.select(names)
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        state = "missing" if not path.exists() else f"damaged ({first_line(error)})"
        raise DatasetError(
            f"{what} is {state}: {path}. Restore the file, or partition the source again."
        ) from error
