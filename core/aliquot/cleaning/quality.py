"""How dirty each column is: the shares of its cells that are valid, missing, errors or outliers."""

import json
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, Unpack

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.cleaning import outliers
from aliquot.cleaning.fitting import fitting_blocks, remember
from aliquot.cleaning.rules import Check, Method, OutlierBounds
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, Floats, Integers, cells, floats, present
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.options import check_confidence
from aliquot.engine.results import Figure, Intervals, Result, plain
from aliquot.engine.stopping import StoppingRule, converge
from aliquot.errors import AliquotError
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.sketches import BLOCK
from aliquot.sql.estimate import STEP_GROWTH, Stop
from aliquot.stats.intervals import count_bounds
from aliquot.stats.profile import is_small

FAULTS = ("missing", "error", "outlier")
CLASSES = ("valid", *FAULTS)
_HELD_CELLS = 4 * 10**7
Mask = npt.NDArray[np.bool_]

_SEARCHED_ROWS = 2 * 10**6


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
    if isinstance(blocks, CleanedBlocks):
        outcome = blocks.clean(indices, names, flags=True)
        return Batch(outcome.rows, outcome.flags)
    return Batch(blocks.collect(indices, [*names, ROW]), {})


@dataclass(frozen=True)
class CellClassifier:
    """The fences are fixed before anything is counted, so that each ratio has one true value."""

    blocks: Blocks
    fences: dict[str, OutlierBounds]
    tail_places: pl.DataFrame
    tail: Tally
    """Of the tail index, where most outliers are, counted once and exactly."""
    rest: Tally | None = None
    """Of all other rows, if fitting the fences has read them anyway."""

    @classmethod
    def of(cls, blocks: Blocks, method: Method) -> "CellClassifier":
        if method not in ("default", "tukey", "mad"):
            raise AliquotError(f"outliers is {method!r}; it must be default, tukey or mad.")
        fit = partial(Executor.anywhere().call, partial(cls._fit, blocks, method))
        classifier = remember(("judge", blocks.fingerprint(), method), fit)
        return replace(classifier, blocks=blocks)

    @classmethod
    def _fit(cls, blocks: Blocks, method: Method, _: Progress) -> Self:
        schema = blocks.schema
        names = schema.of_kind("number", "time")
        drawn = fitting_blocks(blocks, max(len(names), 1))
        is_whole = len(drawn) == len(blocks) and blocks.sizes.sum() * len(schema) <= _HELD_CELLS
        sample = read(blocks, drawn, schema.names if is_whole else names)

        def fit(name: str) -> OutlierBounds:
            values = floats(present(schema[name].parse(cells(sample.rows, name))))
            return outliers.fit(
                values,
                method,
                blocks.bounds(name) if blocks.known_stats(name) else (np.nan, np.nan),
            )

        fitted = dict(
            zip(names, Executor.for_rows(sample.rows.height).map(fit, names), strict=True)
        )
        places = blocks.tail_places if blocks.has_tail(schema.names) else blocks.tail_places.clear()
        classifier = cls(
            blocks, fitted, places, Tally(np.zeros((len(schema), len(FAULTS)), np.int64))
        )
        tail = classifier.count(classifier.read_tail(schema.names))
        return replace(
            classifier,
            tail=tail,
            rest=classifier._outside_tail(sample, drawn) if is_whole else None,
        )

    @property
    def nothing(self) -> Tally:
        return Tally(np.zeros_like(self.tail.faults))

    def read_tail(self, names: list[str]) -> Batch:
        if isinstance(self.blocks, CleanedBlocks):
            outcome = self.blocks.clean_tail(names, flags=True)
            return Batch(outcome.rows, outcome.flags)
        return Batch(self.blocks.tail_rows_for(names), {})

    def tally(self, indices: Integers) -> Tally:
        """Of these blocks' rows outside the tail index."""
        return self._outside_tail(read(self.blocks, indices, self.blocks.schema.names), indices)

    def _outside_tail(self, batch: Batch, indices: Integers) -> Tally:
        indexed = self.tail_places.filter(pl.col(BLOCK).is_in(indices.tolist()))[ROW]
        return self.count(batch, batch.rows[ROW].is_in(indexed.implode()).arg_true().to_numpy())

    def count(self, batch: Batch, skipped: npt.ArrayLike = ()) -> Tally:
        skip = np.asarray(skipped, np.int64)
        faults, is_faulty = self.nothing.faults, np.zeros(batch.rows.height, bool)
        for position, column in enumerate(self.blocks.schema):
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
            beyond = outliers.is_outlier(values, self.fences[column.name])
            found["outlier"] = beyond & ~found["error"] if "error" in found else beyond
        return found


@dataclass(frozen=True, repr=False)
class Quality(Result):
    classifier: CellClassifier
    order: Integers
    confidence: float
    rest: Tally
    """Of the rows read outside the tail index."""
    blocks_read: int = 0
    earlier: tuple[pl.DataFrame, ...] = ()
    executor: Executor = field(default_factory=Executor.anywhere)
    """Where it was started, and so where it goes on."""

    @classmethod
    def start(cls, blocks: Blocks, method: Method, seed: int, confidence: float) -> Self:
        classifier = CellClassifier.of(blocks, method)
        return cls(classifier, blocks.order(seed), check_confidence(confidence), classifier.nothing)

    @property
    def exact(self) -> bool:
        return self.blocks_read == len(self.order)

    @property
    def total(self) -> int:
        """The table's rows, before any rule drops some."""
        return self.classifier.blocks.table_rows

    @cached_property
    def rows_read(self) -> int:
        drawn, places = self.order[: self.blocks_read], self.classifier.tail_places
        return int(
            self.classifier.blocks.sizes[drawn].sum()
            + (~np.isin(places[BLOCK].to_numpy(), drawn)).sum()
        )

    @property
    def fraction(self) -> float:
        return self.rows_read / self.total if self.total else 1.0

    @property
    def fences(self) -> dict[str, OutlierBounds]:
        return self.classifier.fences

    @property
    def valid_rows(self) -> Figure:
        """The share of rows whose every cell is valid."""
        bands = self._shares(
            np.array([self.rest.valid_rows]), np.array([self.classifier.tail.valid_rows])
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
        return pl.DataFrame({"column": self.classifier.blocks.schema.names, **columns})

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
        described = self.classifier.blocks.schema[column]
        found: list[pl.DataFrame] = []
        for batch in self._likely_batches(column, kind):
            mask = self.classifier.classify(described, batch).get(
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
        return converge(self, self.classifier.blocks.sizes, self._goal(stop), progress, STEP_GROWTH)

    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """Go on from here. Nothing is counted twice, so the looks between cost almost nothing."""
        stopping = self._goal(stop)
        growth = None if stopping == StoppingRule(fraction=1) and self.classifier.rest else 4
        looks = converge(self, self.classifier.blocks.sizes, stopping, progress, growth)
        return (deque(looks, maxlen=1) or [self])[-1]

    def shortfall(self, stopping: StoppingRule) -> float:
        return (
            stopping.shortfall(Intervals(*(part.ravel() for part in self.shares.parts)))
            if self.blocks_read
            else np.inf
        )

    def grown(self, blocks_read: int, progress: Progress = silent) -> Self:
        rest, done = self.rest, self.blocks_read
        if blocks_read == len(self.order) and self.classifier.rest:
            rest, done = self.classifier.rest, blocks_read
        runs = self.classifier.blocks.in_runs(self.order[done:blocks_read])
        for run, tally in zip(runs, self.executor.map(self.classifier.tally, runs), strict=True):
            rest, done = rest + tally, done + len(run)
            progress("Reading blocks", done / len(self.order))
        earlier = (self.history(),) if self.blocks_read else ()
        return replace(self, rest=rest, blocks_read=blocks_read, earlier=earlier)

    def finished(self, progress: Progress) -> Self:
        return self.grown(len(self.order), progress)

    @cached_property
    def known(self) -> Floats:
        """By column and fault, the counts that are certain without reading on; else NaN."""
        blocks = self.classifier.blocks
        known = np.full(self.rest.faults.shape, np.nan)
        for position, name in enumerate(blocks.schema.names):
            fences, stats = self.fences.get(name), blocks.known_stats(name)
            if not stats:
                continue
            is_checked = isinstance(blocks, CleanedBlocks) and blocks.compiled.is_flagged(name)
            known[position, :2] = (np.nan, np.nan) if is_checked else (stats.missing, stats.errors)
            if is_checked and not self._may_flag_missing:
                known[position, 0] = stats.missing
            low, high = blocks.rest_range(name)
            if not fences or (
                fences.low <= low <= high <= fences.high
                and not any(low <= s <= high for s in fences.spikes)
            ):
                known[position, 2] = self.classifier.tail.faults[position, 2]
        return known

    @cached_property
    def shares(self) -> Intervals:
        """By column, then in the order of `CLASSES`."""
        is_open = np.isnan(self.known)
        certain = np.where(is_open, self.classifier.tail.faults, self.known)
        hits = np.where(is_open, self.rest.faults, 0)
        faults = self._shares(hits, certain, is_open)
        any_fault = self._shares(hits.sum(axis=1), certain.sum(axis=1), is_open.any(axis=1))
        valid = (1 - any_fault.value, 1 - any_fault.high, 1 - any_fault.low)
        return Intervals(
            *(np.column_stack(pair).clip(0, 1) for pair in zip(valid, faults.parts, strict=True))
        )

    def _shares(
        self, hits: Integers, certain: Floats | Integers, is_open: object = True
    ) -> Intervals:
        indexed, kept = self.classifier.tail_places.height, self.rest.rows
        scale = (self.total - indexed) / max(self.rows_read - indexed, 1)
        # Where rules drop rows, the shares are of the rows kept, whose number is estimated too.
        rest_total = kept if self.exact else max(round(kept * scale), kept + 1)
        low, high = count_bounds(hits, kept, rest_total, self.confidence)
        counts = (np.clip(hits * (rest_total / max(kept, 1)), low, high), low, high)
        total = max(rest_total + self.classifier.tail.rows, 1)
        return Intervals(*((np.where(is_open, count, 0) + certain) / total for count in counts))  # type: ignore[call-overload]

    @property
    def _may_flag_missing(self) -> bool:
        """Only a condition such as `x is not null` makes an error of a missing cell."""
        blocks = self.classifier.blocks
        return isinstance(blocks, CleanedBlocks) and any(
            isinstance(r, Check) and r.where for r in blocks.rules
        )

    def _goal(self, stop: Stop) -> StoppingRule:
        blocks = self.classifier.blocks
        size = self.total * blocks.manifest.row_bytes
        is_quick = self.classifier.rest or is_small(self.total, len(blocks.schema), size)
        return StoppingRule.of(stop).or_else(
            **{"fraction": 1.0} if is_quick else {"abs_error": 0.005}
        )

    def _likely_batches(self, column: str, kind: str) -> Iterator[Batch]:
        blocks, order = self.classifier.blocks, self.order
        yield self.classifier.read_tail([column])
        if kind != "outlier" and not isinstance(blocks, CleanedBlocks):
            counts = blocks.stats.by_block(column, "missing" if kind == "missing" else "errors")
            order = order[counts[order] > 0]
        most = max(self.blocks_read, _SEARCHED_ROWS // int(blocks.sizes.max(initial=1)))
        for run in blocks.in_runs(order[:most]):
            yield read(blocks, run, [column])
