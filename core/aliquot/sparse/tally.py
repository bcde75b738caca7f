"""Counts of what a matrix stores, which add up over batches of its rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from aliquot.sources.vectors import Array, Csr
from aliquot.sparse.values import DTYPES

_LISTED_COLUMNS = 2**22
_LARGEST_WHOLE_FLOAT = 2**53


@dataclass(frozen=True)
class Tally:
    by_column: pl.DataFrame
    """`position`, `nonzero` and `missing`, for each column that stores anything."""
    by_row: pl.DataFrame
    """How many `rows` have each pair of `nonzero` and `missing` counts."""
    dtypes: frozenset[str]
    """The types that hold every value exactly."""
    frame_bytes: int

    @classmethod
    def of(cls, matrix: Csr, frame_bytes: int = 0) -> Self:
        gaps = np.flatnonzero(np.isnan(matrix.data))
        positions, stored = column_counts(matrix)
        absent = np.bincount(
            np.searchsorted(positions, matrix.indices[gaps]), minlength=len(positions)
        )
        by_column = {"position": positions, "nonzero": stored - absent, "missing": absent}
        missing = np.diff(np.searchsorted(gaps, matrix.indptr))
        by_row = pl.DataFrame({"nonzero": np.diff(matrix.indptr) - missing, "missing": missing})
        return cls(
            pl.DataFrame(by_column).cast(pl.Int64),
            by_row.group_by("nonzero", "missing").len("rows").cast(pl.Int64),
            _fitting(matrix.data),
            frame_bytes,
        )

    def __add__(self, other: Self) -> "Tally":
        return Tally(
            pl.concat([self.by_column, other.by_column]).group_by("position").sum(),
            pl.concat([self.by_row, other.by_row]).group_by("nonzero", "missing").sum(),
            self.dtypes & other.dtypes,
            self.frame_bytes + other.frame_bytes,
        )

    @property
    def rows(self) -> int:
        return int(self.by_row["rows"].sum())


def column_counts(matrix: Csr) -> tuple[Array, Array]:
    """The columns that store anything, in order, and how much each stores."""
    if matrix.shape[1] > _LISTED_COLUMNS:
        return np.unique(matrix.indices, return_counts=True)
    counts = np.bincount(matrix.indices)
    return np.flatnonzero(counts), counts[counts > 0]


@np.errstate(over="ignore")
def _fitting(data: Array) -> frozenset[str]:
    fitting = {"float64"}
    if np.array_equal(data.astype(np.float32), data, equal_nan=True):
        fitting.add("float32")
    low, high = data.min(initial=0), data.max(initial=0)
    if max(-low, high) < _LARGEST_WHOLE_FLOAT and np.array_equal(np.rint(data), data):
        ranges = {name: np.iinfo(name) for name in DTYPES if "int" in name}
        fitting |= {name for name, holds in ranges.items() if holds.min <= low <= high <= holds.max}
    return frozenset(fitting)
