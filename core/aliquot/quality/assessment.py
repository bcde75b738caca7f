"""How dirty each column is: the shares of its four classes, estimated or exact."""

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, Unpack

import numpy as np
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import BLOCK
from aliquot.columns import ROW, Floats, Integers, cells
from aliquot.errors import AliquotError
from aliquot.estimate.intervals import Bands, count_bounds
from aliquot.estimate.profile import is_small
from aliquot.estimate.progressive import Goal, converge
from aliquot.estimate.requests import check_confidence
from aliquot.estimate.result import STEP_GROWTH, Stop
from aliquot.quality.classes import CLASSES, FAULTS, Batch, Judge, Tally, read
from aliquot.quality.rules import Check, Fences, Method
from aliquot.quality.view import Cleaned
from aliquot.results import Figure, Result, plain
from aliquot.tasks import Progress, Runner, silent

_SEARCHED_ROWS = 2 * 10**6


@dataclass(frozen=True, repr=False)
class Quality(Result):
    judge: Judge
    order: Integers
    confidence: float
    rest: Tally
    """Of the rows read outside the tail index."""
    blocks_read: int = 0
    earlier: tuple[pl.DataFrame, ...] = ()
    runner: Runner = field(default_factory=Runner.anywhere)
    """Where it was started, and so where it goes on."""

    @classmethod
    def start(cls, blocks: Blocks, method: Method, seed: int, confidence: float) -> Self:
        judge = Judge.of(blocks, method)
        return cls(judge, blocks.order(seed), check_confidence(confidence), judge.nothing)

    @property
    def exact(self) -> bool:
        return self.blocks_read == len(self.order)

    @property
    def total(self) -> int:
        """The table's rows, before any rule drops some."""
        return int(self.judge.blocks.sizes.sum())

    @cached_property
    def rows_read(self) -> int:
        drawn, places = self.order[: self.blocks_read], self.judge.tail_places
        return int(
            self.judge.blocks.sizes[drawn].sum() + (~np.isin(places[BLOCK].to_numpy(), drawn)).sum()
        )

    @property
    def fraction(self) -> float:
        return self.rows_read / self.total if self.total else 1.0

    @property
    def fences(self) -> dict[str, Fences]:
        return self.judge.fences

    @property
    def valid_rows(self) -> Figure:
        """The share of rows whose every cell is valid."""
        bands = self._shares(
            np.array([self.rest.valid_rows]), np.array([self.judge.tail.valid_rows])
        )
        return bands.figures(exact=self.exact)[0]

    def __repr__(self) -> str:
        return f"Quality, {self.rows_read:,} rows read; fully valid rows: {self.valid_rows}\n{self.to_frame()}"

    def to_frame(self) -> pl.DataFrame:
        """A row for each column: the four shares, then their intervals."""
        shares = self.shares
        columns = {kind: shares.value[:, i] for i, kind in enumerate(CLASSES)}
        for i, kind in enumerate(CLASSES):
            columns |= {f"{kind}_low": shares.low[:, i], f"{kind}_high": shares.high[:, i]}
        return pl.DataFrame({"column": self.judge.blocks.layout.names, **columns})

    def to_json(self) -> str:
        fields = {
            name: getattr(self, name) for name in ("exact", "confidence", "rows_read", "valid_rows")
        }
        return json.dumps(plain({**fields, "columns": self.to_frame()}))

    def history(self) -> pl.DataFrame:
        """`to_frame` after each look so far, with the rows read by then."""
        return pl.concat(
            [
                *self.earlier,
                self.to_frame().with_columns(rows_read=pl.lit(self.rows_read, pl.Int64)),
            ]
        )

    def examples(self, column: str, kind: str, limit: int = 20) -> pl.DataFrame:
        """Real cells of one fault: `source_row`, counted from zero, and the `value` as stored."""
        if kind not in FAULTS:
            raise AliquotError(f"There is no fault {kind!r}. Choose from {', '.join(FAULTS)}.")
        described = self.judge.blocks.layout[column]
        found: list[pl.DataFrame] = []
        for batch in self._likely_batches(column, kind):
            mask = self.judge.classify(described, batch).get(
                kind, np.zeros(batch.rows.height, bool)
            )
            rows = pl.DataFrame(
                {"source_row": batch.rows[ROW], "value": cells(batch.rows, column)}
            ).filter(mask)
            found = [pl.concat([*found, rows]).unique("source_row", maintain_order=True)]
            if found[0].height >= limit:
                break
        # A common sentinel should not crowd out everything else.
        varied = found[0].sort(pl.int_range(pl.len()).over("value"), maintain_order=True)
        return varied.head(limit).sort("source_row")

    def steps(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Iterator[Self]:
        """Go on from here, yielding after each look. By default to within half a point."""
        return converge(self, self.judge.blocks.sizes, self._goal(stop), progress, STEP_GROWTH)

    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """Go on from here. Nothing is counted twice, so the looks between cost almost nothing."""
        goal = self._goal(stop)
        growth = None if goal == Goal(fraction=1) and self.judge.rest else 4
        looks = converge(self, self.judge.blocks.sizes, goal, progress, growth)
        return (deque(looks, maxlen=1) or [self])[-1]

    def shortfall(self, goal: Goal) -> float:
        return (
            goal.shortfall(Bands(*(part.ravel() for part in self.shares.parts)))
            if self.blocks_read
            else np.inf
        )

    def grown(self, blocks_read: int, progress: Progress = silent) -> Self:
        rest, done = self.rest, self.blocks_read
        if blocks_read == len(self.order) and self.judge.rest:
            rest, done = self.judge.rest, blocks_read
        runs = self.judge.blocks.in_runs(self.order[done:blocks_read])
        for run, tally in zip(runs, self.runner.map(self.judge.tally, runs), strict=True):
            rest, done = rest + tally, done + len(run)
            progress("Reading blocks", done / len(self.order))
        earlier = (self.history(),) if self.blocks_read else ()
        return replace(self, rest=rest, blocks_read=blocks_read, earlier=earlier)

    def finished(self, progress: Progress) -> Self:
        return self.grown(len(self.order), progress)

    @cached_property
    def known(self) -> Floats:
        """By column and fault, the counts that are certain without reading on; else NaN."""
        blocks = self.judge.blocks
        known = np.full(self.rest.faults.shape, np.nan)
        for position, name in enumerate(blocks.layout.names):
            fences, facts = self.fences.get(name), blocks.known_facts(name)
            if not facts:
                continue
            is_checked = isinstance(blocks, Cleaned) and blocks.program.is_flagged(name)
            known[position, :2] = (np.nan, np.nan) if is_checked else (facts.missing, facts.errors)
            if is_checked and not self._may_flag_missing:
                known[position, 0] = facts.missing
            low, high = blocks.rest_range(name)
            if not fences or (
                fences.low <= low <= high <= fences.high
                and not any(low <= s <= high for s in fences.spikes)
            ):
                known[position, 2] = self.judge.tail.faults[position, 2]
        return known

    @cached_property
    def shares(self) -> Bands:
        """By column, then in the order of `CLASSES`."""
        is_open = np.isnan(self.known)
        certain = np.where(is_open, self.judge.tail.faults, self.known)
        hits = np.where(is_open, self.rest.faults, 0)
        faults = self._shares(hits, certain, is_open)
        any_fault = self._shares(hits.sum(axis=1), certain.sum(axis=1), is_open.any(axis=1))
        valid = (1 - any_fault.value, 1 - any_fault.high, 1 - any_fault.low)
        return Bands(
            *(np.column_stack(pair).clip(0, 1) for pair in zip(valid, faults.parts, strict=True))
        )

    def _shares(self, hits: Integers, certain: Floats | Integers, is_open: object = True) -> Bands:
        indexed, kept = self.judge.tail_places.height, self.rest.rows
        scale = (self.total - indexed) / max(self.rows_read - indexed, 1)
        # Where rules drop rows, the shares are of the rows kept, whose number is estimated too.
        rest_total = kept if self.exact else max(round(kept * scale), kept + 1)
        low, high = count_bounds(hits, kept, rest_total, self.confidence)
        counts = (np.clip(hits * (rest_total / max(kept, 1)), low, high), low, high)
        total = max(rest_total + self.judge.tail.rows, 1)
        return Bands(*((np.where(is_open, count, 0) + certain) / total for count in counts))  # type: ignore[call-overload]

    @property
    def _may_flag_missing(self) -> bool:
        """Only a condition such as `x is not null` makes an error of a missing cell."""
        blocks = self.judge.blocks
        return isinstance(blocks, Cleaned) and any(
            isinstance(r, Check) and r.where for r in blocks.rules
        )

    def _goal(self, stop: Stop) -> Goal:
        blocks = self.judge.blocks
        size = self.total * blocks.manifest.row_bytes
        is_quick = self.judge.rest or is_small(self.total, len(blocks.layout), size)
        return Goal.of(stop).or_else(**{"fraction": 1.0} if is_quick else {"abs_error": 0.005})

    def _likely_batches(self, column: str, kind: str) -> Iterator[Batch]:
        blocks, order = self.judge.blocks, self.order
        yield self.judge.read_tail([column])
        if kind != "outlier" and not isinstance(blocks, Cleaned):
            counts = blocks.facts.by_block(column, "missing" if kind == "missing" else "errors")
            order = order[counts[order] > 0]
        most = max(self.blocks_read, _SEARCHED_ROWS // int(blocks.sizes.max(initial=1)))
        for run in blocks.in_runs(order[:most]):
            yield read(blocks, run, [column])
