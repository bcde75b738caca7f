"""Text and binary cells as machine words, which NumPy sorts and hashes far faster than strings."""

from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.blocks.packing import to_array

Words = npt.NDArray[np.uint64]

_WORD = 8
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(_WORD + 1)], np.uint64)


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

    def leads(self) -> Words:
        """Each cell's first eight bytes after those that all share, as a number that sorts alike."""
        shortest, longest, at = int(self.lengths.min()), int(self.lengths.max()), 0
        while True:
            if shortest == longest:
                cells = np.ndarray(len(self.starts), ">u8", self._bytes, at, (shortest,))
                words: Words = cells.astype(np.uint64)
            else:
                words = self.words(self.starts + at, ">u8")
            if shortest < at + _WORD:
                words &= _FIRST_BYTES[np.minimum(self.lengths - at, _WORD)]
            shared = (64 - int(words.min() ^ words.max()).bit_length()) // 8
            if not (shared := min(shared, shortest - at)):
                return words
            at += shared
