"""Linked charts of one table: which columns to show first, and every chart for a selection."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import cells
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.exploring.binning import COUNT, Binned, Binning, CodeCache
from aliquot.exploring.drawing import bins_of, draw
from aliquot.exploring.histogram import FEW_VALUES
from aliquot.exploring.looks import ENOUGH, Plan, first_rows, is_read_whole, looks, sampled_blocks
from aliquot.exploring.selection import condition
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks
from aliquot.sql import expression_stats
from aliquot.sql.query import Measure
from aliquot.stats.bins import Bins, Categories, Ranges

CHARTS = 8
_CANDIDATES, _PERIODS, _REDUNDANT = 40, 400, 0.93
_KEY_NAME = re.compile(r"(?i:(^|[_ ])id|key|uuid|number)$|[a-z]I[Dd]$")


class Explorer:
    """It keeps each column's bins, so the axes hold still while the selection changes."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.names = blocks.schema.of_kind("number", "time", "boolean", "text")
        """The columns that can be drawn."""
        self._codes = CodeCache(sampled_blocks(blocks, 0).tolist())
        self._samples: dict[str, pl.DataFrame] = {}
        self._bins: dict[str, Bins] = {}

    @classmethod
    def of(cls, blocks: Blocks, progress: Progress = silent) -> Self:
        """With its first charts chosen, which reads a little."""
        progress("Choosing charts", 0)
        explorer = cls(blocks)
        explorer.bins(explorer.telling)
        return explorer

    def looks(
        self,
        names: Sequence[str],
        where: str | None = None,
        measure: Measure = COUNT,
        progress: Progress = silent,
    ) -> Iterator[Binned]:
        """The charts of these columns: at once from a few rows, and then more and more sharply."""
        blocks, selected = self.blocks, condition(where, self.blocks.schema.parsed)
        self._record_range(measure, progress)
        grids = [(bins,) for bins in self.bins(names)]
        started = Plan().start(blocks, Binning(blocks, grids, selected, measure, self._codes))
        steps = looks(started, lambda found: found.rows.value, first_rows(blocks), ENOUGH, progress)
        return (step.result for step in steps)

    def bins(self, names: Sequence[str]) -> list[Bins]:
        self._sample(names)
        for name in set(names) - self._bins.keys():
            count = _PERIODS // 2 if name == self.time else None
            self._bins[name] = bins_of(self.blocks, self._samples[name], name, count)
        return [self._bins[name] for name in names]

    def is_few(self, name: str) -> bool:
        """Whether a column's values are groups, and not amounts."""
        self._sample([name])
        kind = self.blocks.schema[name].kind
        return kind == "text" or (kind != "time" and self._values(name).n_unique() <= FEW_VALUES)

    @cached_property
    def times(self) -> list[str]:
        return [c.name for c in self.blocks.schema if c.parsed_dtype in (pl.Date, pl.Datetime)]

    @cached_property
    def time(self) -> str | None:
        """The column to draw a trend over."""
        best = max(self.times, key=lambda name: round(self._filled_share(name), 1), default=None)
        return best if best and self._filled_share(best) else None

    @cached_property
    def telling(self) -> list[str]:
        """The time column, then varied numbers and categories that do not repeat one another."""
        others = [name for name in self.names if name != self.time]
        candidates = sorted(others, key=lambda name: -round(self._filled_share(name), 1))
        candidates = candidates[:_CANDIDATES]
        chosen = [self.time] if self.time else []
        bins = dict(zip([*chosen, *candidates], self.bins([*chosen, *candidates]), strict=True))
        codes = {name: own.codes(self._values(name)) for name, own in bins.items()}
        scores = {name: _score(bins[name], codes[name], self._values(name)) for name in candidates}
        ranked = sorted((n for n in candidates if scores[n] > 0), key=lambda name: -scores[name])
        ranges = [name for name in ranked if isinstance(bins[name], Ranges)]
        # Each kind has a right to half of the charts.
        firsts = ranges[: CHARTS // 2] + [n for n in ranked if n not in ranges][: CHARTS // 2]
        for name in dict.fromkeys(firsts + ranked):
            earlier = (codes[own] for own in chosen if isinstance(bins[own], Ranges))
            if name not in ranges or not any(_is_redundant(codes[name], own) for own in earlier):
                chosen.append(name)
        first = bool(self.time)
        shown = sorted(chosen[first : first + CHARTS], key=lambda name: name not in ranges)
        return chosen[:first] + shown or self.names[:CHARTS]

    def _sample(self, names: Sequence[str]) -> None:
        if new := [name for name in dict.fromkeys(names) if name not in self._samples]:
            rows = draw(self.blocks, new, None, Plan()).inside.rows
            self._samples |= dict.fromkeys(new, rows)

    def _values(self, name: str) -> pl.Series:
        return self.blocks.schema[name].parse(cells(self._samples[name], name))

    def _filled_share(self, name: str) -> float:
        """Of the cells before cleaning, which is known for every column without reading any."""
        base = self.blocks.base
        if name not in base.schema or not (known := base.known_stats(name)):
            return 1
        zeros = known.zeros if base.schema[name].kind == "number" else 0
        return (known.count - zeros) / max(base.table_rows, 1) if known.min != known.max else 0

    def _record_range(self, measure: Measure, progress: Progress) -> None:
        """A column that a rule computed has no known range, and so no intervals, until a pass."""
        blocks = self.blocks
        for argument in () if is_read_whole(blocks) else measure.arguments:
            if not np.isfinite(argument.range(blocks.rest_range)).all():
                expression_stats.record(blocks, [argument], None, Executor.anywhere(), progress)


def _score(bins: Bins, codes: np.ndarray, values: pl.Series) -> float:
    """Amounts and delays are skewed, and good groups are few. Keys are neither."""
    shares = np.bincount(codes, minlength=len(bins)) / max(len(codes), 1)
    if not len(codes) or shares.max() > 0.995 or _is_key(bins.column, values):
        return 0
    if isinstance(bins, Categories):
        return float(2 * shares[:-2].sum()) if shares[:-2].sum() > 0.05 else 0
    skew = values.to_physical().cast(pl.Float64).skew() or 0
    shape = min(abs(skew), 2) / 2 if math.isfinite(skew) else 0
    # Other integers are often codes.
    kind = 0.4 if bins.is_of_single_values else 0 if values.dtype.is_integer() else 0.5
    return float((1 + shape + kind) * (1 - max(shares[-1], shares.max() ** 4) / 2))


def _is_key(column: Column, values: pl.Series) -> bool:
    is_named = column.type_name == "integer" and _KEY_NAME.search(column.name)
    return bool(is_named) and values.n_unique() > FEW_VALUES


@np.errstate(all="ignore")
def _is_redundant(one: np.ndarray, other: np.ndarray) -> bool:
    """Leaving out each one's last bin, which may be that of the missing cells."""
    kept = (one < one.max()) & (other < other.max())
    return bool(kept.sum() > 2 and abs(np.corrcoef(one[kept], other[kept])[0, 1]) > _REDUNDANT)
