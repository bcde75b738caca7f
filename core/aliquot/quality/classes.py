"""Putting every cell in exactly one class: missing, error, outlier or valid."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import BLOCK
from aliquot.columns import ROW, Integers, cells, floats
from aliquot.errors import AliquotError
from aliquot.quality import fences
from aliquot.quality.fitting import fitting_blocks, remember
from aliquot.quality.rules import Fences, Method
from aliquot.quality.view import Cleaned
from aliquot.sources.layout import Column
from aliquot.tasks import Runner

FAULTS = ("missing", "error", "outlier")
CLASSES = ("valid", *FAULTS)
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


@dataclass(frozen=True)
class Judge:
    """The fences are fixed before anything is counted, so that each ratio has one true value."""

    blocks: Blocks
    fences: dict[str, Fences]
    tail_places: pl.DataFrame
    tail: Tally
    """Of the tail index, where most outliers are, counted once and exactly."""

    @classmethod
    def of(cls, blocks: Blocks, method: Method) -> "Judge":
        if method not in ("default", "tukey", "mad"):
            raise AliquotError(f"outliers is {method!r}; it must be default, tukey or mad.")
        judge = remember(("judge", blocks.fingerprint(), method), partial(cls._fit, blocks, method))
        return replace(judge, blocks=blocks)

    @classmethod
    def _fit(cls, blocks: Blocks, method: Method) -> Self:
        layout = blocks.layout
        names = layout.of_kind("number", "time")
        sample = (
            blocks.collect(fitting_blocks(blocks, len(names)), names) if names else pl.DataFrame()
        )

        def fit(name: str) -> Fences:
            values = floats(layout[name].parse(cells(sample, name)).drop_nulls())
            return fences.fit(
                values,
                method,
                blocks.bounds(name) if blocks.known_facts(name) else (np.nan, np.nan),
            )

        fitted = dict(zip(names, Runner().run(partial(fit, name) for name in names), strict=True))
        places = blocks.tail_places if blocks.has_tail(layout.names) else blocks.tail_places.clear()
        judge = cls(blocks, fitted, places, Tally(np.zeros((len(layout), len(FAULTS)), np.int64)))
        return replace(judge, tail=judge.count(judge.read_tail(layout.names)))

    @property
    def nothing(self) -> Tally:
        return Tally(np.zeros_like(self.tail.faults))

    def read_tail(self, names: list[str]) -> Batch:
        if isinstance(self.blocks, Cleaned):
            outcome = self.blocks.clean_tail(names, flags=True)
            return Batch(outcome.rows, outcome.flags)
        return Batch(self.blocks.tail_rows_for(names), {})

    def read(self, indices: Integers, names: list[str]) -> Batch:
        if isinstance(self.blocks, Cleaned):
            outcome = self.blocks.clean(indices, names, flags=True)
            return Batch(outcome.rows, outcome.flags)
        return Batch(self.blocks.read_together(indices, [*names, ROW]), {})

    def tally(self, indices: Integers) -> Tally:
        """Of these blocks' rows outside the tail index."""
        batch = self.read(indices, self.blocks.layout.names)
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
