"""Numbering groups by their keys, in Arrow and NumPy: a join in Polars costs more on few rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.engine import limits
from aliquot.engine.columns import Integers
from aliquot.sampling.packing import join, to_array, to_arrow
from aliquot.sql import arrow

Cells = tuple[pa.ChunkedArray, Integers | slice]
"""A column, and those of its rows that count."""
ALL = slice(None)


def find(schema: pl.Schema, keys: Sequence[Cells]) -> tuple[pl.DataFrame, Integers]:
    """The groups among the rows, and the place of each row's group among them."""
    codes, count = _codes(keys)
    # Any one row stands for its group.
    examples = np.full(count, -1)
    examples[codes] = np.arange(len(codes))
    rows = examples[examples >= 0]
    limits.check_groups(len(rows))
    taken = [key.take(to_array(rows if isinstance(own, slice) else own[rows])) for key, own in keys]
    plain = [key.cast(key.type.value_type) if _is_coded(key) else key for key in taken]
    seen = arrow.to_frame(pa.Table.from_arrays(plain, schema.names()))
    numbers = np.cumsum(examples >= 0) - 1
    return seen if seen.schema == schema else seen.cast(schema), numbers.take(codes)


def united(frames: Sequence[pl.DataFrame]) -> tuple[pl.DataFrame, list[Integers]]:
    """The distinct keys in the order that they first come, and the places of each frame's there."""
    every = pl.concat(frames, parallel=False)
    first, numbers = _numbered(every)
    limits.check_groups(len(first))
    is_first_frame = len(first) == len(frames[0]) and (first < len(first)).all()
    ends = np.cumsum([frame.height for frame in frames])
    return frames[0] if is_first_frame else every[first], np.split(numbers, ends[:-1])


def places(keys: pl.DataFrame, among: pl.DataFrame) -> Integers:
    """Where each key is among some distinct ones, or -1."""
    _, numbers = _numbered(
        pl.concat([among, pl.DataFrame([keys[name] for name in among.columns])], parallel=False)
    )
    return np.where(numbers < among.height, numbers, -1)[among.height :]


def _numbered(keys: pl.DataFrame) -> tuple[Integers, Integers]:
    """The first row of each distinct key, rising, and each row's place among those."""
    codes, _ = _codes([(column, ALL) for column in to_arrow(keys).columns])
    _, first, numbers = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return first[order], np.argsort(order)[numbers]


def _codes(keys: Sequence[Cells]) -> tuple[Integers, int]:
    """Numbers below the count given back, equal where all the keys are."""
    codes, count = _codes_of(*keys[0])
    for key in keys[1:]:
        more, levels = _codes_of(*key)
        codes, count = codes * levels + more, count * levels
        if count > len(codes):
            codes, count = _codes_of(pa.chunked_array([to_array(codes)]), ALL)
    return codes, count


def _codes_of(key: pa.ChunkedArray, kept: Integers | slice) -> tuple[Integers, int]:
    # Arrow cannot encode the first three, and would tell -0 from 0 and one NaN from another.
    kinds = pa.types.is_nested, pa.types.is_decimal, pa.types.is_null, pa.types.is_floating
    if any(is_kind(key.type) for is_kind in kinds):
        key = pa.chunked_array([to_array(arrow.to_frame(pa.table([key], ["key"]))["key"].hash())])
    coded = join(key if _is_coded(key) else pc.dictionary_encode(key))
    indices, count = pl.Series(coded.indices), len(coded.dictionary)
    codes = (indices.fill_null(count) if coded.null_count else indices).to_numpy()
    return codes[kept].astype(np.int64), count + 1


def _is_coded(key: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_dictionary(key.type))
