"""Measuring packed columns in all the blocks of a bucket at once."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from aliquot.blocks.packing import count_codes, numbers, stacks, to_array, unpack
from aliquot.columns import Floats, Integers
from aliquot.sources.layout import Column, Layout

Fields = dict[str, Floats | Integers]

_LONGEST_END = 1000
_SHORT_BLOCK = 1000


def measure_all(
    layout: Layout, packed: Sequence[pa.Array], edges: Integers
) -> Iterator[tuple[list[int], Fields, list[pl.Series]]]:
    """For each stack of columns: their positions, facts by block and column, and extremes if any."""
    for positions, column, stack in stacks(layout, packed):
        starts = np.add.outer(edges[-1] * np.arange(len(positions)), edges[:-1])
        fields, ends = measure(column, stack, np.append(starts, len(stack)))
        each = 2 * starts.shape[1]
        yield (
            positions,
            {name: values.reshape(starts.shape).T for name, values in fields.items()},
            [] if ends is None else [ends.slice(i * each, each) for i in range(len(positions))],
        )


def measure(column: Column, packed: pa.Array, edges: Integers) -> tuple[Fields, pl.Series | None]:
    """The facts of the blocks between `edges`, and each block's minimum and maximum in turn."""
    if pa.types.is_dictionary(packed.type):
        return _measure_coded(column, packed, edges)
    stored = pl.Series(packed)
    valid, sizes = column.parse(stored), np.diff(edges)
    fields: Fields = {"count": sizes}
    if valid.has_nulls():
        count, missing = (
            _count(mask, edges) for mask in (valid.is_not_null(), column.is_missing(stored))
        )
        fields = {"count": count, "missing": missing, "errors": sizes - count - missing}
        if stored.dtype.is_float():
            fields |= {
                "nan": missing - _count(stored.is_null(), edges),
                "infinite": fields["errors"],
            }
        valid, edges = valid.drop_nulls(), np.cumsum([0, *count])
    if column.kind == "other":
        return fields, None
    if column.kind in ("number", "boolean"):
        fields |= _moments(numbers(column, valid), edges)
    return fields, pl.Series(unpack(to_array(_ends(valid, edges)), column.dtype))


def _measure_coded(column: Column, coded: pa.Array, edges: Integers) -> tuple[Fields, pl.Series]:
    words = column.parse(pl.Series(coded.dictionary))
    order = words.arg_sort(nulls_last=True).to_numpy()[: words.count()]
    count, ends = [], []
    for start, end in pairwise(edges):
        counts = count_codes(coded[start:end])[order]
        used = order[counts > 0].tolist()
        count.append(counts.sum())
        ends += [_brief(words[used[0]]), _brief(words[used[-1]])] if used else [None, None]
    return {"count": np.array(count), "missing": np.diff(edges) - count}, pl.Series(
        ends, dtype=pl.String
    )


def _count(mask: pl.Series, edges: Integers) -> Integers:
    return _each(np.add, mask.to_numpy(), edges, np.int64)


def _each(
    operation: np.ufunc, values: npt.NDArray[np.generic], edges: Integers, dtype: npt.DTypeLike
) -> npt.NDArray[Any]:
    """Reduce each block's values; zero for a block that has none."""
    is_filled = edges[:-1] < edges[1:]
    reduced = np.zeros(len(is_filled), dtype)
    reduced[is_filled] = operation.reduceat(values, edges[:-1][is_filled], dtype=dtype)
    return reduced


@np.errstate(over="ignore", invalid="ignore")
def _moments(values: Floats, edges: Integers) -> Fields:
    names, sizes = ("zeros", "mean", "m2", "m3", "m4"), np.diff(edges)
    if len(sizes) > 100 and sizes.max() < _SHORT_BLOCK:
        total = partial(_each, np.add, edges=edges, dtype=np.float64)
        mean = total(values) / np.maximum(sizes, 1)
        squares = (deviations := values - mean.repeat(sizes)) ** 2
        sums = map(total, (squares, squares * deviations, squares * squares))
        return dict(zip(names, (total(values == 0), mean, *sums), strict=True))
    table = np.zeros((5, len(sizes)))
    # Block by block, so that the intermediate arrays stay in the processor's cache.
    for block, (start, end) in enumerate(pairwise(edges.tolist())):
        if start < end:
            part = values[start:end]
            mean = part.sum() / len(part)
            deviations = part - mean
            squares = deviations * deviations
            # einsum, because BLAS would start threads of its own beside the workers.
            m3, m4 = np.einsum("i,i", squares, deviations), np.einsum("i,i", squares, squares)
            table[:, block] = np.count_nonzero(part == 0), mean, squares.sum(), m3, m4
    return dict(zip(names, table, strict=True))


def _ends(valid: pl.Series, edges: Integers) -> pl.Series:
    if valid.dtype.is_integer() or valid.dtype.is_float():
        values = valid.to_numpy()
        both = [_each(extreme, values, edges, values.dtype) for extreme in (np.minimum, np.maximum)]
        ends = pl.Series(np.stack(both, axis=1).ravel())
        empty = np.flatnonzero(np.diff(edges).repeat(2) == 0)
        return ends.scatter(empty, None) if len(empty) else ends
    parts = [valid[start:end] for start, end in pairwise(edges.tolist())]
    extremes = [_brief(end) for part in parts for end in (part.min(), part.max())]
    return pl.Series(extremes, dtype=valid.dtype)


def _brief(end: Any) -> Any:
    """Long text is cut, or the extremes could outweigh the table. A digest keeps it distinct."""
    if isinstance(end, str) and len(end) > _LONGEST_END:
        return f"{end[:_LONGEST_END]}… ({xxh3_64_hexdigest(end.encode())})"
    return end
