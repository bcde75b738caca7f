"""Small operations on frames whose column names are users' text."""

from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.engine.columns import Integers, cells


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """The columns under the names 0, 1, ..., which sorts and joins cannot take for patterns."""
    return pl.DataFrame({str(position): column for position, column in enumerate(rows)})


def pick(rows: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    """Some columns, without the cost of a query."""
    return rows[:, list(names)]


def integers(values: pl.Series) -> npt.NDArray[np.integer]:
    """The numbers that stand for integers, booleans, dates or times."""
    numbers: npt.NDArray[np.integer] = (
        values if values.dtype.is_integer() else values.cast(pl.Int64)
    ).to_numpy()
    return numbers


def recast(rows: pl.DataFrame, dtypes: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The columns in these types. A struct gains null members, and what cannot fit is null."""
    if rows.dtypes == [dtypes[name] for name in rows.columns]:
        return rows
    return pl.DataFrame({n: cells(rows, n).cast(dtypes[n], strict=False) for n in rows.columns})


def take(rows: pl.DataFrame, indices: Integers) -> pl.DataFrame:
    """The rows at these indices, where -1 gives a row of nulls."""
    if not rows.width:
        return rows
    if _is_range(indices):
        return rows.slice(indices[0], len(indices))
    if 4 * len(indices) > rows.height:
        rows = rows.rechunk()  # Many rows come sooner from one chunk, the copy included.
    if indices.min(initial=0) < 0:
        return rows[pl.Series(indices).cast(pl.UInt32, strict=False)]
    return rows[pl.Series(indices.astype(np.uint32))]


def _is_range(indices: Integers) -> bool:
    spans_them = len(indices) and 0 <= indices[0] == indices[-1] - len(indices) + 1
    return bool(spans_them and (np.diff(indices) == 1).all())


def are_equal(rows: pl.DataFrame, others: pl.DataFrame) -> npt.NDArray[np.bool_]:
    """Which rows are the same in both, whatever the columns are called. No cell is null."""
    same = np.ones(rows.height, bool)
    for own, other in zip(rows, others, strict=True):
        same &= (own == other).to_numpy()
    return same


def memory_of(rows: pl.DataFrame) -> int:
    """Polars leaves out the 16 bytes that refer to each text."""
    return int(rows.estimated_size()) + 16 * rows.height * rows.dtypes.count(pl.String())


def concat_ranges(starts: Integers, sizes: Integers) -> Integers:
    """The numbers of several ranges, end to end."""
    numbers: Integers = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return numbers + np.arange(len(numbers))


def semi_join(rows: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """The rows that agree with one of the keys, in their own order."""
    own = numbered(rows[keys.columns]).with_row_index("row")
    kept = own.join(numbered(keys), on=own.columns[1:], how="semi")
    return rows[kept["row"].sort()]
