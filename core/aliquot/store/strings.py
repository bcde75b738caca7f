"""Text and binary cells as machine words, which NumPy sorts and hashes far faster than strings."""

from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.blocks.packing import to_array

_WORD = 8


class Strings:
    def __init__(self, values: pl.Series) -> None:
        array = to_array(values)
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
        self.starts, self.lengths = ends[:-1] - ends[0], np.diff(ends)
        # The padding lets a whole word be read at the end of the last cell.
        cells = np.frombuffer(data, np.uint8)[ends[0] : ends[-1]]
        self._bytes = np.concatenate([cells, np.zeros(_WORD, np.uint8)])

    def words(self, positions: npt.NDArray[np.int64], dtype: str) -> npt.NDArray[Any]:
        """The words that start at these byte positions, which may reach into the next cell."""
        count = len(self._bytes) - _WORD + 1
        found: npt.NDArray[Any] = np.ndarray(count, dtype, self._bytes, strides=(1,))[positions]
        return found.astype(found.dtype.newbyteorder("="), copy=False)
