"""How large batches, buckets and blocks are. Only the data and the options decide that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aliquot.columns import Integers
from aliquot.errors import AliquotError
from aliquot.tasks import cores
from aliquot.units import format_bytes

DEFAULT_MEMORY = "1GB"
MIN_MEMORY = 50 * 10**6
_COPIES = 6
"""A task holds up to this many times its batch: as text, as values, shuffled and encoded."""
_TASK_BYTES_A_COLUMN = 2**13
"""What Polars, Arrow and Parquet's writer hold for a column, however short it is."""
_BATCH_BYTES_A_COLUMN = 2**11
"""With less, a batch would save little memory, and time would grow with the columns' square."""
_SLICE_BYTES_A_COLUMN = 2**15
"""What a bucket should get from each batch, for a read to be worth its fixed cost."""
_BLOCK_ROWS, _BLOCK_BYTES = 100_000, 32 * 10**6
_SMALL_TABLE_BLOCKS, _FEWEST_ROWS = 100, 100
_SMALL_TABLE_COLUMN_CHUNKS = 20_000


@dataclass(frozen=True)
class Budget:
    memory: int

    def __post_init__(self) -> None:
        if self.memory < MIN_MEMORY:
            raise AliquotError(
                f"A memory budget of {format_bytes(self.memory)} is too small; "
                f"give at least {format_bytes(MIN_MEMORY)}."
            )

    @property
    def _largest_batch(self) -> int:
        return self.memory // (2 * _COPIES)

    def batch_bytes(self, table_bytes: int, columns: int) -> int:
        """Small batches stay in the processor's cache; a large table needs large ones, as the
        number of slices is the square of the number of batches."""
        slice_bytes = _SLICE_BYTES_A_COLUMN * max(columns, 16)
        wanted = max(16 * 10**6, math.isqrt(table_bytes * slice_bytes))
        return max(min(self._largest_batch, wanted), _BATCH_BYTES_A_COLUMN * columns)

    def workers(self, task_bytes: int, columns: int = 0) -> int:
        needed = _COPIES * task_bytes + _TASK_BYTES_A_COLUMN * columns
        # One more than the cores, as each waits for the interpreter or the disk now and then.
        return max(1, min(cores() + 1, self.memory // needed))

    def block_sizes(self, rows: int, row_bytes: int, columns: int, wanted: int | None) -> Integers:
        """Sizes that differ by one row at most, none above `wanted`."""
        if wanted is None:
            # Each column of each block has a fixed cost, so a small, wide table gets fewer blocks.
            blocks = max(10, min(_SMALL_TABLE_BLOCKS, _SMALL_TABLE_COLUMN_CHUNKS // columns))
            fitting = max(1, min(_BLOCK_BYTES, self._largest_batch) // row_bytes)
            wanted = min(max(math.ceil(rows / blocks), _FEWEST_ROWS), _BLOCK_ROWS, fitting)
        elif 3 * (size := min(wanted, rows) * row_bytes) > self.memory:
            raise AliquotError(
                f"A block of {wanted:,} rows takes {format_bytes(size)}, over a third of the "
                f"memory budget of {format_bytes(self.memory)}. Lower block_rows or raise memory."
            )
        count = math.ceil(rows / wanted)
        return (rows + np.arange(count)[::-1]) // max(count, 1)


def deal(
    batch_rows: Integers, bucket_rows: list[int], rng: np.random.Generator
) -> Iterator[tuple[Integers, Integers]]:
    """For each bucket, where its slice of each shuffled batch starts, and how long it is.

    The lengths are those of a simple random sample of the rows still left, so the whole shuffle
    is a uniform permutation. NumPy's hypergeometric sampler stops at a billion rows. Instead a
    coin per row draws about the right number, and a few random rows make up the difference.
    """
    left = batch_rows.copy()
    for wanted in bucket_rows:
        taken = rng.binomial(left, wanted / left.sum())
        surplus = int(taken.sum()) - wanted
        pool = taken if surplus > 0 else left - taken
        picks = rng.choice(int(pool.sum()), abs(surplus), replace=False)
        owners = np.searchsorted(pool.cumsum(), picks, side="right")
        taken -= np.sign(surplus) * np.bincount(owners, minlength=len(left))
        yield batch_rows - left, taken
        left = left - taken
