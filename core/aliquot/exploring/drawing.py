"""Simple random samples of the rows that a condition selects, and of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, cells
from aliquot.engine.results import Figure
from aliquot.exploring.looks import Plan, first_rows, last, looks
from aliquot.exploring.selection import passing
from aliquot.sampling.aggregate import Aggregate, Batch, Sample
from aliquot.sampling.blocks import Blocks
from aliquot.sql.query import Expression
from aliquot.stats import intervals
from aliquot.stats.bins import Bins, choose_bins
from aliquot.stats.profile import EXACT_CELLS

ROWS = 20_000


@dataclass(frozen=True)
class Drawn:
    rows: pl.DataFrame
    """As they are stored, when `draw` gives them."""
    count: Figure
    """How many rows of the table they stand for."""

    @property
    def size(self) -> int:
        """The most that they may stand for: the larger that is, the less they are trusted."""
        return int(self.count.high)

    @property
    def is_whole(self) -> bool:
        return self.rows.height == self.size


@dataclass(frozen=True)
class Draw:
    inside: Drawn
    outside: Drawn
    sample: Sample


@dataclass(frozen=True)
class _Reservoir:
    """Of the rows seen, those with the lowest random priorities."""

    rows: pl.DataFrame
    priorities: Floats
    seen: int

    def lowest(self, most: int) -> Self:
        kept = np.argsort(self.priorities)[:most]
        return type(self)(self.rows[kept], self.priorities[kept], self.seen)


_State = list[_Reservoir]


class _Drawing(Aggregate[_State, Draw]):
    def __init__(
        self, names: Sequence[str], where: Expression | None, most: int, seed: int
    ) -> None:
        self.names, self.where, self.most, self.seed = list(names), where, most, seed
        self.columns = list(dict.fromkeys([*names, *(where.columns if where else ())]))

    def partial(self, batch: Batch) -> _State:
        stored = batch.stored()
        asked = [name for name in stored.columns if self.where and name in self.where.columns]
        is_inside = passing(self.where, batch.schema.parse(stored[asked or stored.columns[:1]]))
        priorities = np.random.default_rng((self.seed, batch.index + 1)).random(stored.height)
        parts = []
        for places in map(np.flatnonzero, (is_inside, ~is_inside)):
            kept = places[np.argsort(priorities[places])[: self.most]]
            parts.append(_Reservoir(stored[self.names][kept], priorities[kept], len(places)))
        return parts

    def merge(self, a: _State, b: _State) -> _State:
        return [
            _Reservoir(
                pl.concat([one.rows, other.rows]),
                np.append(one.priorities, other.priorities),
                one.seen + other.seen,
            ).lowest(self.most)
            for one, other in zip(a, b, strict=True)
        ]

    def result(self, state: _State, sample: Sample) -> Draw:
        seen = [part.seen for part in state]
        counts = intervals.counts(seen, sample.rows, sample.table_rows, sample.confidence)
        inside, outside = map(Drawn, (part.rows for part in state), counts)
        return Draw(inside, outside, sample)


def draw(
    blocks: Blocks,
    names: Sequence[str],
    where: Expression | None,
    plan: Plan,
    most: int = ROWS,
    *,
    needs_both: bool = False,
) -> Draw:
    """Up to `most` rows on each side of the condition."""

    def scarcest(found: Draw) -> float:
        return min(own.count.value for own in [found.inside, found.outside][: 1 + needs_both])

    started = plan.start(blocks, _Drawing(names, where, most, plan.seed))
    is_small = needs_both and blocks.table_rows * len(names) <= EXACT_CELLS
    first = first_rows(blocks, most) if is_small else most
    return last(looks(started, scarcest, first, most, plan.progress)).result


def bins_of(blocks: Blocks, rows: pl.DataFrame, name: str, count: int | None = None) -> Bins:
    """A column's bins, from a sample of its stored cells and from what is known of its ends."""
    column = blocks.schema[name]
    values, extremes = column.parse(cells(rows, name)), None
    if not blocks.is_cleaned and name in blocks.groups:
        extremes = blocks.groups[name].series(column).alias("").cast(values.dtype)
    elif column.kind in ("number", "time") and (known := blocks.known_stats(name)):
        extremes = pl.Series([known.min, known.max], dtype=values.dtype, strict=False)
    return choose_bins(column, values, extremes, count)
