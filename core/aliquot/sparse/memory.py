"""What a matrix takes in each of SciPy's formats, worked out without building it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

ADVICE = {
    "Dense": "most values are set, or a library needs it",
    "CSR": "row access, products and training",
    "CSC": "column access and statistics by column",
    "COO": "building from lists of entries, and exchange",
    "LIL": "building or changing row by row",
    "DOK": "building or changing cell by cell, in any order",
}
"""What each format suits."""

ESTIMATED = ("LIL", "DOK")
"""These hold Python objects, whose sizes vary with the values and the interpreter."""

_POINTER, _LIST, _PAIR, _INTEGER, _FLOAT, _SCALAR = 8, 56, 56, 32, 24, 32
_SHARED_INTEGERS = 257


def index_dtype(*sizes: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if max(sizes) < 2**31 else np.int64)


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    stored: int
    itemsize: int = 8

    def bytes(self) -> dict[str, int]:
        sizes = self.dense, self.csr, self.csc, self.coo, self.lil, self.dok
        return dict(zip(ADVICE, sizes, strict=True))

    @property
    def dense(self) -> int:
        return self.rows * self.columns * self.itemsize

    @property
    def csr(self) -> int:
        return self.stored * (self.itemsize + self._index) + (self.rows + 1) * self._index

    @property
    def csc(self) -> int:
        return Shape(self.columns, self.rows, self.stored, self.itemsize).csr

    @property
    def coo(self) -> int:
        return self.stored * (self.itemsize + 2 * index_dtype(self.rows, self.columns).itemsize)

    @property
    def lil(self) -> int:
        """Two lists a row, which point to a Python number for each index and each value."""
        entry = 2 * _POINTER + _FLOAT + _integer_bytes(self.columns)
        return round(self.rows * 2 * (_POINTER + _LIST) + self.stored * entry)

    @property
    def dok(self) -> int:
        """A hash table at most two thirds full, from pairs of NumPy integers to NumPy scalars."""
        slots = 1 << math.ceil(math.log2(max(1.5 * self.stored, 8)))
        return slots * (4 + 2 * _POINTER) + self.stored * (_PAIR + 3 * _SCALAR)

    @property
    def break_even(self) -> float:
        """The density below which CSR is smaller than the dense array."""
        spare = self.dense - (self.rows + 1) * self._index
        return max(0, spare / (self.itemsize + self._index) / max(self.rows * self.columns, 1))

    @property
    def _index(self) -> int:
        return index_dtype(self.rows, self.columns, self.stored).itemsize


def _integer_bytes(below: int) -> float:
    """Python keeps one copy of each small integer."""
    return _INTEGER * max(0, 1 - _SHARED_INTEGERS / max(below, 1))
