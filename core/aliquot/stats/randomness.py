"""Are the blocks random? Their values' spread, beside that of other ways to take a sample."""

import math
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, Floats, Integers, cells, floats, present
from aliquot.engine.executor import Executor
from aliquot.engine.formatting import format_number
from aliquot.engine.results import Result
from aliquot.errors import AliquotError
from aliquot.io.schema import Column
from aliquot.sampling.aggregate import Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.blockwise import Listing, measure
from aliquot.stats.bins import MISSING, OTHER

R = TypeVar("R")

RANDOM_BLOCKS, FILE_ORDER, RANDOM_ROWS = METHODS = (
    "Random blocks",
    "File-order chunks",
    "Row-level samples",
)
ALARM = 0.05
_BINS, _MOST_BLOCKS, _MOST_CELLS = 10, 100, 4 * 10**6
_MOST_COLUMNS = 200
_FEWEST_EXPECTED = 5


@dataclass(frozen=True, repr=False)
class Randomness(Result):
    """A chi-square test of blocks by deciles for each column, corrected for their number.

    >>> randomness = ds.randomness()
    >>> randomness.blocks, randomness.passed
    (62, True)
    """

    blocks: int
    """How many were tested."""
    p_values: dict[str, float | None]
    """Uncorrected. None for a column too near to constant to test."""

    @property
    def p_value(self) -> float | None:
        """The smallest of `p_values`, with Bonferroni's correction."""
        tested = [p for p in self.p_values.values() if p is not None]
        return min(1.0, min(tested) * len(tested)) if tested else None

    @property
    def passed(self) -> bool:
        """Whether `p_value` is at least 0.05. A true shuffle fails one time in twenty."""
        return self.p_value is None or self.p_value >= ALARM

    def to_frame(self) -> pl.DataFrame:
        """A row for each column tested.

        >>> randomness.to_frame().row(0)
        ('year', None)
        """
        rows = list(self.p_values.items())
        return pl.DataFrame(rows, {"column": pl.String, "p_value": pl.Float64}, orient="row")


@dataclass(frozen=True, repr=False)
class Comparison(Result):
    """One column in equal parts: as random blocks, chunks of the file and row-level samples.

    >>> comparison = ds.compare_sampling("arr_delay")
    >>> [method for method, p in comparison.p_values.items() if p < 0.001]
    ['File-order chunks']
    """

    column: str
    statistic: str
    """What `parts` holds: the mean, or the share of rows in one bin."""
    truth: float
    is_whole: bool
    """Whether every block was read. If not, a chunk is a sample of its stretch of the file."""
    parts: pl.DataFrame
    """method, part, value"""
    shares: pl.DataFrame
    """method, part, bin, share, overall"""
    p_values: dict[str, float | None]
    """For each method, the chance of parts as unlike as its own, if they were random."""

    def to_frame(self) -> pl.DataFrame:
        """The statistic in each part of each method.

        >>> comparison.to_frame().columns
        ['method', 'part', 'value']
        """
        return self.parts


def check_randomness(blocks: Blocks, seed: int) -> Randomness:
    names = blocks.schema.of_kind("number", "time", "boolean", "text")[:_MOST_COLUMNS]
    return _Test(blocks, names, seed).run(draw_pool(blocks, len(names), seed))


def compare_sampling(blocks: Blocks, name: str, seed: int) -> Comparison:
    if blocks.schema[name].kind == "other" or not blocks.table_rows:
        raise AliquotError(f"Column {name!r} has no numbers, dates or words to compare.")
    return _Compare(blocks, [name], seed).run(draw_pool(blocks, 2, seed))


_Rows = tuple[pl.DataFrame, Integers]
"""Some blocks' rows, and how many each block has."""


class _AcrossBlocks(Listing[_Rows, R]):
    """An aggregate that needs to know the block of each row."""

    columns: list[str]

    def __init__(self, blocks: Blocks, columns: list[str], seed: int) -> None:
        self.blocks, self.columns, self.seed = blocks, columns, seed
        if not blocks.keeps_every_row:
            self.batch_rows = 1

    def run(self, drawn: Integers) -> R:
        return execute(self.blocks, self, drawn=drawn, executor=Executor())

    def partial(self, batch: Batch) -> list[_Rows]:
        rows, sizes = batch.parsed(), self.blocks.sizes[batch.blocks]
        return [(rows, sizes if self.blocks.keeps_every_row else np.full_like(sizes, rows.height))]

    def joined(self, state: list[_Rows]) -> tuple[pl.DataFrame, Integers]:
        """All the rows, and for each the place of its block in the draw."""
        frames, sizes = zip(*state, strict=True)
        heights = np.concatenate(sizes)
        return pl.concat(frames), np.arange(len(heights)).repeat(heights)


class _Test(_AcrossBlocks[Randomness]):
    def result(self, state: list[_Rows], sample: Sample) -> Randomness:
        rows, part = self.joined(state)
        p_values = {
            name: chi_square(
                _crosstab(part, decile_bins(sample.schema[name], cells(rows, name))[0])
            )
            for name in self.columns
        }
        return Randomness(len(sample.blocks), p_values)


class _Compare(_AcrossBlocks[Comparison]):
    def result(self, state: list[_Rows], sample: Sample) -> Comparison:
        [name], (rows, part) = self.columns, self.joined(state)
        column, values = sample.schema[name], cells(rows, name)
        if values.is_empty():
            raise AliquotError("The rules keep none of the rows that were drawn to compare.")
        codes, labels = decile_bins(column, values)
        overall = np.bincount(codes, minlength=len(labels)) / len(codes)
        if column.kind == "number" and values.count():
            known = self.blocks.known_stats(name) or measure(self.blocks, [name])[0][name]
            statistic, truth, measured = "mean", known.moments.mean, floats(values)
        else:
            commonest = int(overall.argmax())
            statistic, truth = f"share of {labels[commonest]}", float(overall[commonest])
            measured = (codes == commonest).astype(np.float64)

        orders = sampling_orders(rows[ROW], self.seed)
        tables = {
            method: _crosstab(part, codes[order], len(labels)) for method, order in orders.items()
        }
        return Comparison(
            name,
            statistic,
            truth,
            sample.exact,
            pl.concat(_means(method, part, measured[order]) for method, order in orders.items()),
            pl.concat(_shares(method, table, labels, overall) for method, table in tables.items()),
            {method: chi_square(table) for method, table in tables.items()},
        )


def sampling_orders(row_numbers: pl.Series, seed: int) -> dict[str, Integers]:
    """For each of the `METHODS`, an order of some blocks' rows in which its parts are runs."""
    return {
        RANDOM_BLOCKS: np.arange(len(row_numbers)),
        FILE_ORDER: row_numbers.alias("").arg_sort().to_numpy().astype(np.int64),
        RANDOM_ROWS: np.random.default_rng(seed).permutation(len(row_numbers)),
    }


def chi_square(table: Integers) -> float | None:
    """The chance of parts (rows) as unlike as these, if they are random. Rare bins are pooled."""
    from scipy.special import chdtrc

    is_rare = table.sum(axis=0) < _FEWEST_EXPECTED * len(table)
    pooled = np.column_stack([table[:, ~is_rare], table[:, is_rare].sum(axis=1)])
    pooled = pooled[:, pooled.sum(axis=0) >= _FEWEST_EXPECTED * len(table)]
    if min(pooled.shape) < 2:
        return None
    expected = np.outer(pooled.sum(axis=1), pooled.sum(axis=0) / pooled.sum())
    statistic = ((pooled - expected) ** 2 / np.maximum(expected, 1e-9)).sum()
    return float(chdtrc(math.prod(n - 1 for n in pooled.shape), statistic))


def draw_pool(blocks: Blocks, columns: int, seed: int) -> Integers:
    """As many random blocks as are quick to read."""
    fitting = _MOST_CELLS // (max(columns, 1) * int(blocks.sizes.max(initial=1)))
    return blocks.order(seed)[: min(_MOST_BLOCKS, max(4, fitting))]


def decile_bins(column: Column, values: pl.Series) -> tuple[Integers, list[str]]:
    """Each row's decile, or its place among the commonest values; missing has a bin of its own."""
    valid = present(values)
    sample = valid.gather_every(len(valid) // 20_000 + 1) if len(valid) >= 20_000 else valid
    if column.kind in ("number", "time") and len(sample):
        scaled = floats(sample)
        order = scaled.argsort()[np.arange(1, _BINS + 1) * (len(sample) - 1) // _BINS]
        edges, firsts = np.unique(scaled[order], return_index=True)
        cuts = edges if column.kind == "number" else sample.gather(order[firsts])
        codes = np.searchsorted(edges[:-1], floats(values))
        shown = [format_number(float(c)) if column.kind == "number" else str(c)[:19] for c in cuts]
        labels = [f"up to {cut}" for cut in shown[:-1]] + [
            f"over {shown[-2]}" if len(shown) > 1 else shown[0]
        ]
    else:
        counted = sample.cast(pl.String).rename("value").value_counts()
        words = counted.sort("count", "value", descending=[True, False])["value"].head(_BINS - 1)
        places = values.cast(pl.String).cast(pl.Enum(words), strict=False).to_physical()
        codes, labels = places.fill_null(len(words)).to_numpy(), [*words, OTHER]
    if values.has_nulls():
        codes = np.where(values.is_null().to_numpy(), len(labels), codes)
    return codes.astype(np.int64), [*labels, MISSING]


def _crosstab(part: Integers, codes: Integers, bins: int = _BINS + 1) -> Integers:
    parts = int(part.max(initial=0)) + 1
    return np.bincount(part * bins + codes, minlength=parts * bins).reshape(parts, bins)


def _means(method: str, part: Integers, values: Floats) -> pl.DataFrame:
    is_known = ~np.isnan(values)
    sums, counts = np.bincount(part, np.where(is_known, values, 0)), np.bincount(part, is_known)
    means = pl.Series(sums) / pl.Series(counts)
    frame = pl.DataFrame({"method": method, "part": np.arange(len(sums)) + 1, "value": means})
    return frame.fill_nan(None).filter(np.bincount(part) > 0)


def _shares(method: str, table: Integers, labels: list[str], overall: Floats) -> pl.DataFrame:
    part, position = np.indices(table.shape).reshape(2, -1)
    return pl.DataFrame(
        {
            "method": method,
            "part": part + 1,
            "position": position,
            "bin": pl.Series(labels).gather(position),
            "share": (table / table.sum(axis=1, keepdims=True)).ravel(),
            "overall": overall[position],
        }
    ).filter(pl.col("overall") > 0)
