"""The memory budget, and the limits beyond which input is refused before the work starts."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aliquot.engine.columns import Integers
from aliquot.engine.executor import cores
from aliquot.engine.formatting import format_bytes, parse_bytes
from aliquot.errors import AliquotError, LimitError

COLUMNS = 20_000
CELL_BYTES = 16 * 2**20
JSON_DEPTH = 64
GROUPS = 100_000
UNPACKED_BYTES = 2 * 10**9
REJECTED_BYTES = 256 * 10**6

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


def default_memory() -> int:
    """The budget of whatever has no option for it."""
    return parse_bytes(os.environ.get("ALIQUOT_MEMORY") or DEFAULT_MEMORY)


def check_columns(count: int, source: str) -> None:
    if count > COLUMNS:
        raise LimitError(f"{source} has {count:,} columns; the limit is {COLUMNS:,}.")


def check_groups(count: int) -> None:
    if count > GROUPS:
        raise LimitError(
            f"The result has over {GROUPS:,} groups, the limit. Filter, or group by less."
        )


def check_unpacked(size: int, source: str) -> None:
    if size > UNPACKED_BYTES:
        raise LimitError(
            f"{source} unpacks to more than {format_bytes(UNPACKED_BYTES)}, the limit for "
            "workbooks, uploads and packed Stata, SPSS or SAS files. Save it as CSV or Parquet and "
            "open it by its path."
        )


def machine_memory() -> float:
    """In bytes: the machine's, or its container's limit."""
    limits = [math.inf]
    with suppress(AttributeError):  # Windows has no sysconf, and refuses what it cannot commit.
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def check_memory(needed: int, what: str, advice: str = "Use fewer rows or columns.") -> None:
    if needed > (memory := machine_memory()):
        raise LimitError(
            f"{what} needs {format_bytes(needed)} of memory or more, and this machine has "
            f"{format_bytes(memory)}. {advice}"
        )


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

    def batch_bytes(self, table_bytes: int, columns: int, least: int = 16 * 10**6) -> int:
        """Small batches stay in the processor's cache; a large table needs large ones, as the
        number of slices is the square of the number of batches."""
        slice_bytes = _SLICE_BYTES_A_COLUMN * max(columns, 16)
        wanted = max(least, math.isqrt(table_bytes * slice_bytes))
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
