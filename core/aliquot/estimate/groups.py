"""Giving each combination of keys a number that stays the same as more rows are read."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot import limits
from aliquot.blocks.packing import join, to_array
from aliquot.columns import Integers


def find_groups(
    schema: pl.Schema, keys: list[pa.ChunkedArray], kept: Integers | slice
) -> tuple[pl.DataFrame, Integers]:
    """The groups among the kept rows, and the place of each row's group among them."""
    codes, count = _codes(keys[0], kept)
    for key in keys[1:]:
        more, levels = _codes(key, kept)
        codes, count = _codes(pa.chunked_array([to_array(codes * levels + more)]), slice(None))
    # Any one row stands for its group.
    examples = np.full(count, -1)
    examples[codes] = np.arange(len(keys[0]))[kept]
    present = np.flatnonzero(examples >= 0)
    limits.check_groups(len(present))
    rows = to_array(examples[present])
    seen = pl.DataFrame(
        {name: pl.Series(key.take(rows)) for name, key in zip(schema, keys, strict=True)}
    )
    places = np.cumsum(examples >= 0) - 1
    return seen.cast({pl.Categorical: pl.String, pl.Enum: pl.String}).cast(schema), places[codes]


def number_groups(
    known: pl.DataFrame, found: list[pl.DataFrame]
) -> tuple[pl.DataFrame, list[Integers]]:
    """The known groups followed by any new ones, and the numbers of those in each frame."""
    seen = pl.concat([known.clear(), *found])
    known = pl.concat([known, seen]).unique(maintain_order=True)
    limits.check_groups(known.height)
    numbered = seen.join(
        known.with_row_index("group"), known.columns, nulls_equal=True, maintain_order="left"
    )
    numbers = numbered["group"].to_numpy().astype(np.int64)
    return known, np.split(numbers, np.cumsum([frame.height for frame in found])[:-1])


def _codes(key: pa.ChunkedArray, kept: Integers | slice) -> tuple[Integers, int]:
    """Numbers below the count given back, equal where the values are."""
    if pa.types.is_nested(key.type) or pa.types.is_decimal(key.type) or pa.types.is_null(key.type):
        key = pa.chunked_array([to_array(pl.Series(key).hash())])
    coded = join(key if pa.types.is_dictionary(key.type) else pc.dictionary_encode(key))
    indices, count = pl.Series(coded.indices), len(coded.dictionary)
    codes = (indices.fill_null(count) if coded.null_count else indices).to_numpy()
    return codes[kept].astype(np.int64), count + 1
