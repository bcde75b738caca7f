"""Counting distinct values in one pass, from the smallest of their hashes.

If k hashes lie in the lowest share u of their range, there are about (k - 1) / u values. With
fewer than k values in all, the count is exact. Hashes never leave one run of the program.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import polars as pl

from aliquot.columns import present
from aliquot.mixing import Hashes, stir
from aliquot.results import Figure

_ALL = 2**64 - 1
_Z = 1.96


@dataclass(frozen=True)
class Sketch:
    size: int
    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    @property
    def cutoff(self) -> int:
        """No hash above this can enter the sketch any more."""
        return int(self.hashes[-1]) if len(self.hashes) == self.size else _ALL

    def add(self, hashes: Hashes) -> "Sketch":
        if not len(hashes):
            return self
        return Sketch(self.size, _smallest(np.concatenate([self.hashes, hashes]), self.size))

    def count(self, cells: int) -> Figure:
        """The number of distinct values among `cells` valid ones."""
        if len(self.hashes) < self.size:
            return Figure.exactly(len(self.hashes))
        estimate = (self.size - 1) * _ALL / self.cutoff
        margin = _Z / math.sqrt(self.size - 2)
        bounds = (estimate, estimate * (1 - margin), estimate * (1 + margin))
        value, low, high = (min(max(round(bound), self.size), cells) for bound in bounds)
        return Figure(value, min(low, round(cells * (1 - margin))), high)


def sketch_size(columns: int) -> int:
    """Within 1.5% for a table of up to 32 columns; wider ones share a fixed amount of work."""
    return max(512, min(2**14, 2**19 // max(columns, 1)))


def small_hashes(parsed: pl.Series, cutoffs: Sequence[int], size: int) -> Iterator[Hashes]:
    """The hashes that may enter each sketch, of columns that are joined end to end."""
    if len(cutoffs) == 1:
        columns = [_hash(_thinned(present(parsed)))]
    else:
        counts = parsed.is_not_null().to_numpy().reshape(len(cutoffs), -1).sum(axis=1)
        hashes = _hash(present(parsed))
        columns = [hashes[start:end] for start, end in pairwise([0, *counts.cumsum().tolist()])]
    for hashes, cutoff in zip(columns, cutoffs, strict=True):
        yield _smallest(hashes[hashes <= np.uint64(cutoff)], size)


def _thinned(values: pl.Series) -> pl.Series:
    """Small integers are quicker to count than to hash."""
    if values.dtype not in (pl.Int8, pl.Int16):
        return values
    numbers = values.to_numpy()
    seen = np.flatnonzero(np.bincount(numbers.view(f"u{numbers.itemsize}")))
    return pl.Series(seen.astype(numbers.dtype))


def _hash(values: pl.Series) -> Hashes:
    if not (values.dtype.is_signed_integer() or values.dtype.is_float()):
        return values.hash().to_numpy()
    # Batches are packed to different widths, and Polars' hash depends on the width.
    numbers = values.to_numpy()
    bits: Hashes
    if numbers.dtype.kind == "f":
        bits = np.add(numbers, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0 into 0.
    else:
        bits = numbers.astype(np.uint64)
    return stir(bits)


def _smallest(hashes: Hashes, count: int) -> Hashes:
    hashes = np.sort(hashes)
    is_first = np.ones(len(hashes), bool)
    is_first[1:] = hashes[1:] != hashes[:-1]
    return hashes[is_first][:count].copy()
