"""Putting every cell in exactly one class: missing, error, outlier or valid."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import BLOCK
from aliquot.columns import ROW, Integers, cells, floats, present
from aliquot.errors import AliquotError
from aliquot.quality import fences
from aliquot.quality.fitting import fitting_blocks, remember
from aliquot.quality.rules import Fences, Method
from aliquot.quality.view import Cleaned
from aliquot.sources.layout import Column
from aliquot.tasks import Progress, Runner

FAULTS = ("missing", "error", "outlier")
CLASSES = ("valid", *FAULTS)
_HELD_CELLS = 4 * 10**7
Mask = npt.NDArray[np.bool_]


@dataclass(frozen=True)
class Tally:
    faults: Integers
    """By column, then in the order of `FAULTS`."""
    rows: int = 0
    valid_rows: int = 0

    def __add__(self, other: Self) -> "Tally":
        return Tally(
            self.faults + other.faults, self.rows + other.rows, self.valid_rows + other.valid_rows
        )


@dataclass(frozen=True)
class Batch:
    rows: pl.DataFrame
    flags: dict[str, pl.Series]


def read(blocks: Blocks, indices: Integers, names: list[str]) -> Batch:
    if isinstance(blocks, Cleaned):
        outcome = blocks.clean(indices, names, flags=True)
        return Batch(outcome.rows, outcome.flags)
    return Batch(blocks.collect(indices, [*names, ROW]), {})


@dataclass(frozen=True)
class Judge:
    """The fences are fixed before anything is counted, so that each ratio has one true value."""

    blocks: Blocks
    fences: dict[str, Fences]
    tail_places: pl.DataFrame
    tail: Tally
    """Of the tail index, where most outliers are, counted once and exactly."""
    rest: Tally | None = None
    """Of all other rows, if fitting the fences has read them anyway."""

    @classmethod
    def of(cls, blocks: Blocks, method: Method) -> "Judge":
        if method not in ("default", "tukey", "mad"):
            raise AliquotError(f"outliers is {method!r}; it must be default, tukey or mad.")
        fit = partial(Runner.anywhere().call, partial(cls._fit, blocks, method))
        judge = remember(("judge", blocks.fingerprint(), method), fit)
        return replace(judge, blocks=blocks)

    @classmethod
    def _fit(cls, blocks: Blocks, method: Method, _: Progress) -> Self:
        layout = blocks.layout
        names = layout.of_kind("number", "time")
        drawn = fitting_blocks(blocks, max(len(names), 1))
        is_whole = len(drawn) == len(blocks) and blocks.sizes.sum() * len(layout) <= _HELD_CELLS
        sample = read(blocks, drawn, layout.names if is_whole else names)

        def fit(name: str) -> Fences:
            values = floats(present(layout[name].parse(cells(sample.rows, name))))
            return fences.fit(
                values,
                method,
                blocks.bounds(name) if blocks.known_facts(name) else (np.nan, np.nan),
            )

        fitted = dict(zip(names, Runner.for_rows(sample.rows.height).map(fit, names), strict=True))
        places = blocks.tail_places if blocks.has_tail(layout.names) else blocks.tail_places.clear()
        judge = cls(blocks, fitted, places, Tally(np.zeros((len(layout), len(FAULTS)), np.int64)))
        tail = judge.count(judge.read_tail(layout.names))
        return replace(
            judge, tail=tail, rest=judge._outside_tail(sample, drawn) if is_whole else None
        )

    @property
    def nothing(self) -> Tally:
        return Tally(np.zeros_like(self.tail.faults))

    def read_tail(self, names: list[str]) -> Batch:
        if isinstance(self.blocks, Cleaned):
            outcome = self.blocks.clean_tail(names, flags=True)
            return Batch(outcome.rows, outcome.flags)
        return Batch(self.blocks.tail_rows_for(names), {})

    def tally(self, indices: Integers) -> Tally:
        """Of these blocks' rows outside the tail index."""
        return self._outside_tail(read(self.blocks, indices, self.blocks.layout.names), indices)

    def _outside_tail(self, batch: Batch, indices: Integers) -> Tally:
        indexed = self.tail_places.filter(pl.col(BLOCK).is_in(indices.tolist()))[ROW]
        return self.count(batch, batch.rows[ROW].is_in(indexed.implode()).arg_true().to_numpy())

    def count(self, batch: Batch, skipped: npt.ArrayLike = ()) -> Tally:
        skip = np.asarray(skipped, np.int64)
        faults, is_faulty = self.nothing.faults, np.zeros(batch.rows.height, bool)
        for position, column in enumerate(self.blocks.layout):
            for kind, mask in self.classify(column, batch).items():
                faults[position, FAULTS.index(kind)] = np.count_nonzero(mask) - np.count_nonzero(
                    mask[skip]
                )
                is_faulty |= mask
        is_faulty[skip] = True
        return Tally(
            faults, len(is_faulty) - len(skip), len(is_faulty) - int(np.count_nonzero(is_faulty))
        )

    def classify(self, column: Column, batch: Batch) -> dict[str, Mask]:
        """The cells of each fault, never two for one cell. A fault that cannot occur is left out."""
        stored, found = cells(batch.rows, column.name), {}
        if column.dtype.is_float():
            values = (
                stored.cast(pl.Float64).to_numpy()
                if stored.dtype == pl.Float16
                else stored.to_numpy()
            )
            found = {"missing": np.isnan(values), "error": np.isinf(values)}
        else:
            parsed = column.parse(stored)
            values = floats(parsed) if column.name in self.fences else np.empty(0)
            if parsed.has_nulls():
                missing = column.is_missing(stored).to_numpy()
                found = {"missing": missing, "error": parsed.is_null().to_numpy() & ~missing}
        if column.name in batch.flags:
            flagged = batch.flags[column.name].to_numpy()
            if found:
                found["missing"] = found["missing"] & ~flagged
            found["error"] = found.get("error", flagged) | flagged
        if column.name in self.fences:
            beyond = fences.is_outlier(values, self.fences[column.name])
            found["outlier"] = beyond & ~found["error"] if "error" in found else beyond
        return found
