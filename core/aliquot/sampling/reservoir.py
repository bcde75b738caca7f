"""The rows that a pass has drawn, on the disk, at a rate that can be lowered afterwards."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from aliquot.engine.columns import ROW
from aliquot.io.storage import AnyPath
from aliquot.sampling.packing import gather, join, to_array
from aliquot.sampling.spill import Spill

_SLICES = 32


@dataclass
class Reservoir:
    """Batches give few rows each, so they are gathered into spills of a useful size."""

    folder: AnyPath
    spill_bytes: int
    rng: np.random.Generator
    rate: float
    """The chance that each row of the table has of being in the `sample`."""
    _spills: list[tuple[Spill, float]] = field(default_factory=list)
    """Each with the rate at which it was written."""
    _waiting: list[pa.Table] = field(default_factory=list)
    _waiting_bytes: int = 0
    _waiting_rate: float = 0

    def lower(self, rate: float) -> None:
        self.rate = min(self.rate, rate)

    def add(self, rows: pa.Table, drawn_at: float, first: int = 0) -> None:
        """Rows in a spill's form, which were drawn at a rate no lower and count from `first`."""
        if drawn_at != self._waiting_rate:
            self._spill()
        numbers = np.add(np.from_dlpack(join(rows[ROW])), first, dtype=np.int64)
        self._waiting.append(rows.set_column(rows.num_columns - 1, ROW, to_array(numbers)))
        self._waiting_bytes += rows.nbytes
        self._waiting_rate = drawn_at
        if self._waiting_bytes >= self.spill_bytes:
            self._spill()

    @property
    def row_bytes(self) -> int:
        """Of the rows that have been spilled so far."""
        sizes = np.array([(spill.size, spill.rows) for spill, _ in self._spills] or [(1, 1)])
        return math.ceil(sizes[:, 0].sum() / sizes[:, 1].sum()) or 1

    def sample(self) -> list[Spill]:
        """A spill is in random order, so its first rows are a sample of it."""
        self._spill()
        return [replace(own, rows=self._thinned(own.rows, rate)) for own, rate in self._spills]

    def _thinned(self, rows: int, drawn_at: float) -> int:
        return int(self.rng.binomial(rows, self.rate / drawn_at)) if rows else 0

    def _spill(self) -> None:
        height = sum(map(len, self._waiting))
        order = self.rng.permutation(height)[: self._thinned(height, self._waiting_rate)]
        if len(order):
            rows = pa.concat_tables(self._waiting, promote_options="permissive")
            shuffled = pa.table(gather(map(join, rows.columns), order), rows.column_names)
            path = self.folder / f"{len(self._spills)}.arrow"
            self._spills.append((Spill.write(shuffled, path, _SLICES), self.rate))
        self._waiting, self._waiting_bytes = [], 0
