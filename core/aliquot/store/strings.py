"""Text and binary cells as machine words, which NumPy sorts and hashes far faster than strings."""

from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.blocks.packing import to_array
from aliquot.columns import Integers

Words = npt.NDArray[np.uint64]
Mask = npt.NDArray[np.bool_]

_WORD = 8
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(_WORD + 1)], np.uint64)


class Strings:
    """At least one cell, and no null."""

    def __init__(self, values: pl.Series) -> None:
        array = to_array(values.alias(""))
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
        self.starts, self.lengths = ends[:-1], np.diff(ends)
        self._bytes = np.frombuffer(data, np.uint8)[: ends[-1]]
        self._shortest, self._longest = int(self.lengths.min()), int(self.lengths.max())

    @cached_property
    def _padded(self) -> npt.NDArray[np.uint8]:
        """The padding lets a whole word be read at the end of the last cell."""
        return np.concatenate([self._bytes, np.zeros(_WORD, np.uint8)])

    def words(self, positions: Integers, dtype: str) -> npt.NDArray[Any]:
        """The words that start at these byte positions, which may reach into the next cell."""
        every: npt.NDArray[Any] = np.ndarray(len(self._bytes) + 1, dtype, self._padded, strides=1)
        found: npt.NDArray[Any] = every[positions]
        return found.astype(found.dtype.newbyteorder("="), copy=False)

    def leads(self) -> tuple[Words, int]:
        """Each cell's first eight bytes after those that all share, as a number that sorts alike.

        The second result is how many bytes they share.
        """
        at = 0
        while True:
            words = self._word(at, slice(None))
            shared = (64 - int(words.min() ^ words.max()).bit_length()) // 8
            if not (shared := min(shared, self._shortest - at)):
                return words, at
            at += shared

    def changes(self, rows: Integers, start: int = 0) -> Mask:
        """Which of these cells differ from the one before them, in length or from a byte on."""
        changes = np.zeros(len(rows), bool)
        if self._shortest < self._longest:
            mark_changes(changes, self.lengths[rows])
        for at in range(start, self._shortest, _WORD):
            mark_changes(changes, self._word(at, rows))
        at = start + _WORD * len(range(start, self._shortest, _WORD))
        if at < self._longest:
            # A cell whose neighbour drops out here differs from it in length.
            longer = np.flatnonzero(self.lengths[rows] > at)
            while len(longer):
                words = self._word(at, rows[longer])
                changes[longer[1:]] |= words[1:] != words[:-1]
                at += _WORD
                longer = longer[self.lengths[rows[longer]] > at]
        return changes

    def _word(self, at: int, rows: Integers | slice) -> Words:
        """Eight bytes of these cells, with zeros beyond their ends. No cell ends before `at`."""
        if _WORD <= self._shortest == self._longest:
            width, first = self._longest, int(self.starts[0])
            inside = min(at, width - _WORD)
            cells = np.ndarray(len(self.starts), ">u8", self._bytes, first + inside, width)
            is_few = isinstance(rows, slice) or 4 * len(rows) < len(cells)
            words: Words = (
                cells[rows].astype(np.uint64) if is_few else cells.astype(np.uint64)[rows]
            )
            return words << np.uint64(8 * (at - inside)) if inside < at else words
        words = self.words(self.starts[rows] + at, ">u8")
        if self._shortest < at + _WORD:
            words &= _FIRST_BYTES[np.minimum(self.lengths[rows] - at, _WORD)]
        return words


def mark_changes(changes: Mask, values: npt.NDArray[Any]) -> None:
    changes[1:] |= values[1:] != values[:-1]


def is_text(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Binary)
