"""An estimate as users hold it: its values, how it came to them, and ways to take it further."""

import json
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import distinct_names
from aliquot.errors import AliquotError
from aliquot.estimate import digits, measures, parts
from aliquot.estimate.answer import Answer
from aliquot.estimate.intervals import z_score
from aliquot.estimate.progressive import Goal, converge
from aliquot.estimate.query import TOTALS, Query
from aliquot.estimate.requests import check_confidence
from aliquot.estimate.view import ENDS, View
from aliquot.results import Bound, Figure, Result, plain, scalars
from aliquot.tasks import Progress, silent
from aliquot.units import counted

STEP_GROWTH = 1.5


class Stop(TypedDict, total=False):
    """When to stop, as keywords. With none given, at a relative error of 1%."""

    rel_error: float | None
    abs_error: float | None
    fraction: float | None
    seconds: float | None


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    """An answer for the whole table. It never changes: `refine` and `steps` give new ones."""

    answer: Answer
    view: View
    earlier: tuple[pl.DataFrame, ...] = ()

    @classmethod
    def start(
        cls, blocks: Blocks, query: Query, seed: int, confidence: float, view: View | None = None
    ) -> Self:
        """An estimate that has read no block yet, to `refine`."""
        return cls(
            Answer.start(blocks, query, seed, check_confidence(confidence)), view or View.of(query)
        )

    @property
    def exact(self) -> bool:
        return self.answer.exact and not self._rounded

    @property
    def _rounded(self) -> set[str]:
        return self.answer.scanned.rounded if self.answer.scanned else set()

    @property
    def rows_read(self) -> int:
        """Zero for an answer that the shuffle recorded."""
        return self.answer.rows_read

    @property
    def fraction(self) -> float:
        return self.rows_read / max(self.answer.sample.total, 1)

    @property
    def confidence(self) -> float:
        return self.answer.confidence

    @property
    def approximate(self) -> bool:
        """Always false: values with no known range are computed exactly, never sampled."""
        return False

    @property
    def bounds(self) -> dict[str, str]:
        """The columns that hold a bound and no estimate, each with "at least" or "at most"."""
        if self.answer.exact or not self.answer.blocks_read:
            return {}
        statistics = {name: self.statistic(name) for name in self.measure_names}
        return {n: measures.BOUNDED[s] for n, s in statistics.items() if s in measures.BOUNDED}

    @property
    def unseen_rows(self) -> int:
        """Groups of up to this many rows may exist unseen. Zero if every group has been seen."""
        return self.answer.unseen_rows

    @property
    def value(self) -> Any:
        return self._single("")

    @property
    def low(self) -> Any:
        return self._single("_low")

    @property
    def high(self) -> Any:
        return self._single("_high")

    @property
    def is_grouped(self) -> bool:
        return bool(self.answer.query.keys)

    @property
    def measure_names(self) -> list[str]:
        """The columns of `to_frame` that hold a statistic."""
        return [name for source, name in self.view.columns if source.startswith("m")]

    @property
    def notes(self) -> list[str]:
        sample, notes = self.answer.sample, []
        if self._rounded:
            return digits.rounding_notes(self._rounded)
        if self.exact:
            is_odd = any(
                not np.isfinite(np.nan_to_num(b.value, posinf=np.inf, neginf=np.inf)).all()
                for b in self.answer.bands
            )
            return ["An expression overflows or divides by zero; see nullif."] * (
                is_odd or not sample.is_finite
            )
        if sample.blocks_read and not len(sample.drawn.groups) + len(sample.tail.groups):
            notes.append("No row read so far passes the filter, so there are only bounds.")
        if self.unseen_rows:
            notes.append(
                f"Other groups are possible, of up to {counted(self.unseen_rows, 'row')} each."
            )
        return notes + [
            f"{self.label(name)} is {word} the value seen so far, and its bounds are certain."
            for name, word in self.bounds.items()
        ]

    @property
    def assurance(self) -> str:
        """What the low and high ends are."""
        if self.answer.exact:
            return "exact" if self.exact else "rounded"
        are_bounds = len(self.bounds) == len(self.measure_names)
        return "certain bounds" if are_bounds else f"{self.confidence:.0%} intervals"

    def __repr__(self) -> str:
        title = f"Estimate, {self.assurance}, {self.rows_read:,} rows read"
        return "\n".join([title, str(self.to_frame()), *self.notes])

    def to_frame(self) -> pl.DataFrame:
        return self.view.show(self._working())

    def to_json(self) -> str:
        fields = (
            "exact",
            "approximate",
            "bounds",
            "confidence",
            "rows_read",
            "fraction",
            "unseen_rows",
            "notes",
        )
        return json.dumps(
            plain({**{name: getattr(self, name) for name in fields}, "rows": self.to_frame()})
        )

    def history(self) -> pl.DataFrame:
        """`to_frame` after each look so far, with the rows read by then."""
        looks = self._looks()
        shown = self.view.show(looks)
        name = distinct_names([*shown.columns, "rows_read"])[-1]
        return shown.with_columns(looks["rows_read"].alias(name))

    def _looks(self) -> pl.DataFrame:
        return pl.concat([*self.earlier, self._look()], how="vertical_relaxed")

    def _working(self) -> pl.DataFrame:
        answer = self.answer
        columns = answer.keys.to_dict()
        for i, (measure, bands) in enumerate(zip(answer.query.measures, answer.bands, strict=True)):
            for end, values in zip(ENDS, bands.parts, strict=True):
                column = pl.Series(values).fill_nan(None)
                if answer.scanned is not None:
                    column = answer.scanned.rows[f"m{i}"]
                columns[f"m{i}{end}"] = (
                    column.cast(pl.Int64) if measure.statistic in measures.COUNTING else column
                )
        return self.view.arrange(pl.DataFrame(columns), answer.query.key_names)

    def steps(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Iterator[Self]:
        """Go on from here, yielding the estimate after each of many small looks."""
        looks = self._converge(Goal.of(stop), progress, STEP_GROWTH)
        is_recorded = self.answer.bands and not self.answer.blocks_read
        return chain([self] if is_recorded else [], looks)

    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """Go on from here, in as few looks as will do. No block is drawn twice."""
        return (deque(self._converge(Goal.of(stop), progress, None), maxlen=1) or [self])[-1]

    def difference(self, first: Any, second: Any, *, column: str | None = None) -> Figure:
        """The first group's value minus the second's. A group of several keys is a tuple."""
        working, names = self._working(), self.answer.query.key_names
        source = self._measure_named(column)
        statistic = self.statistic(column)
        (a, a_low, a_high), (b, b_low, b_high) = (
            _group_row(working, names, key, source) for key in (first, second)
        )
        if self.answer.exact or first == second:
            return Figure(a - b, a - b, a - b, not self._rounded)
        if statistic in measures.BOUNDED:
            return Figure(a - b, a_low - b_high, a_high - b_low)
        # A row drawn for one group is not drawn for the other, so their totals vary oppositely.
        sample = self.answer.sample
        shared = 2 * max(a * b, 0) * sample.unread_share / sample.read * (statistic in TOTALS)
        shared *= z_score(self.confidence) ** 2
        below = math.sqrt((a - a_low) ** 2 + (b_high - b) ** 2 + shared)
        above = math.sqrt((a_high - a) ** 2 + (b - b_low) ** 2 + shared)
        return Figure(a - b, a - b - below, a - b + above)

    def by_group(self, *, column: str | None = None, history: bool = False) -> pl.DataFrame:
        """One statistic in a fixed form: group (a struct of the keys), value, low, high, rows_read."""
        source, rows = self._measure_named(column), self._looks() if history else self._look()
        ends = {
            name: source + end for name, end in zip(("value", "low", "high"), ENDS, strict=True)
        }
        return rows.select(self._group(), **ends, rows_read="rows_read")

    def figures(self, column: str | None = None) -> list[Figure]:
        """One statistic in each group. A value that is only a bound is a `Bound`."""
        working, source = self._working(), self._measure_named(column)
        rows = zip(*(scalars(working[source + end]) for end in ENDS), strict=True)
        word = self.bounds.get(column or self.measure_names[0])
        figure = partial(Bound, word=word) if word else partial(Figure, exact=self.exact)
        return [figure(*row) for row in rows]

    def block_values(self, *, column: str | None = None) -> pl.DataFrame:
        """The statistic in each of up to a hundred blocks on its own: group, block and value."""
        values = parts.block_values(self.answer.sample, int(self._measure_named(column)[1:]))
        return values.sort(*self.answer.query.key_names, "block").select(
            self._group(), "block", "value"
        )

    def label(self, column: str | None = None) -> str:
        return self.answer.query.measures[int(self._measure_named(column)[1:])].label

    def statistic(self, column: str | None = None) -> str:
        return self.answer.query.measures[int(self._measure_named(column)[1:])].statistic

    def _group(self) -> pl.Expr:
        query = self.answer.query
        names = distinct_names(key.column or key.label for key in query.keys)
        keys = [
            pl.col(source).alias(name) for source, name in zip(query.key_names, names, strict=True)
        ]
        return (pl.struct(keys) if keys else pl.lit(None)).alias("group")

    def compare_methods(
        self, *, column: str | None = None, seed: int = 0, progress: Progress = silent
    ) -> pl.DataFrame:
        """The statistic of all groups together, with its interval, from equally many
        rows of random blocks, of the file's first chunks and of row-level samples."""
        return parts.compare_methods(
            self.answer.sample,
            int(self._measure_named(column)[1:]),
            self.confidence,
            seed,
            progress,
        )

    def _converge(self, goal: Goal, progress: Progress, growth: float | None) -> Iterator[Self]:
        estimate, sizes = self, self.answer.sample.blocks.sizes
        goal = goal.or_else(rel_error=0.01)
        if self.answer.bands and not self.answer.exact and not self.answer.blocks_read:
            # A sketch's distinct count beats any sample's, so only a scan improves on it.
            if goal.fraction != 1 and (not goal.asks_precision or self.answer.shortfall(goal) <= 1):
                return
            goal, growth = Goal(fraction=1), None
        for answer in converge(self.answer, sizes, goal, progress, growth):
            earlier = (*estimate.earlier, estimate._look()) if estimate.answer.bands else ()
            yield (estimate := replace(estimate, answer=answer, earlier=earlier))

    def _look(self) -> pl.DataFrame:
        return self._working().with_columns(rows_read=pl.lit(self.rows_read, pl.Int64))

    def _single(self, end: str) -> Any:
        if self.answer.query.keys or len(self.answer.query.measures) > 1:
            raise AliquotError("This estimate has several values. Read them from to_frame().")
        return scalars(self._working()[f"m0{end}"])[0]

    def _measure_named(self, column: str | None) -> str:
        sources = {name: source for source, name in self.view.columns if source.startswith("m")}
        if column is None and len(sources) == 1:
            return next(iter(sources.values()))
        if column not in sources:
            raise AliquotError(
                f"Name the column to compare: one of {', '.join(map(repr, sources))}."
            )
        return sources[column]


def _group_row(working: pl.DataFrame, names: list[str], key: Any, source: str) -> tuple[float, ...]:
    keys = list(zip(*map(scalars, working.select(names)), strict=True))
    wanted = key if isinstance(key, tuple) else (key,)
    if wanted not in keys:
        seen = ", ".join(repr(k if len(k) > 1 else k[0]) for k in keys[:10])
        raise AliquotError(f"No group {key!r} has been seen. The groups start with: {seen}.")
    row = tuple(scalars(working[source + end])[keys.index(wanted)] for end in ENDS)
    if row[0] is None:
        raise AliquotError(f"Group {key!r} has no value yet.")
    return row
