"""An estimate as users hold it: its values, how it came to them, and ways to take it further."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from aliquot.engine.columns import distinct_names
from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import counted
from aliquot.engine.options import Seed, validated
from aliquot.engine.results import Bound, Figure, Result, scalars
from aliquot.engine.stopping import STEP_GROWTH, Stop, StoppingRule
from aliquot.errors import AliquotError
from aliquot.sampling.aggregate import Execution
from aliquot.sampling.blocks import Blocks
from aliquot.sql import diagnostics, exact
from aliquot.sql.answer import Answer, Answering, State
from aliquot.sql.query import BOUNDED, COUNTING, TOTALS, Measure, Query
from aliquot.stats.intervals import z_score

_ENDS = ("", "_low", "_high")


@dataclass(frozen=True)
class Sort:
    column: str
    descending: bool = False
    nulls_last: bool = True


@dataclass(frozen=True)
class View:
    """How a working frame, with keys `k0`, ... and measures `m0`, ..., is shown."""

    columns: tuple[tuple[str, str], ...]
    """Pairs of a working name and the name shown."""
    sorts: tuple[Sort, ...] = ()
    ends: tuple[str, str] = ("{}_low", "{}_high")
    yielding: str = r"m\d+_"
    """Matches the working columns whose names give way to the others'."""

    @classmethod
    def of(cls, query: Query) -> Self:
        keys = zip(query.key_names, (key.column or key.label for key in query.keys), strict=True)
        return cls((*keys, ("m0", "value")), ends=("low", "high"), yielding="k")

    def arrange(self, working: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        sorts = [*self.sorts, *(Sort(key) for key in keys)]
        if not sorts:
            return working
        return working.sort(
            [pl.col(sort.column).alias(str(i)) for i, sort in enumerate(sorts)],
            descending=[sort.descending for sort in sorts],
            nulls_last=[sort.nulls_last for sort in sorts],
        )

    def show(self, working: pl.DataFrame) -> pl.DataFrame:
        pairs = []
        for source, name in self.columns:
            pairs.append((source, name))
            if source.startswith("m"):
                pairs += [
                    (source + a, b.format(name)) for a, b in zip(_ENDS[1:], self.ends, strict=True)
                ]
        ranked = sorted(range(len(pairs)), key=lambda i: bool(re.match(self.yielding, pairs[i][0])))
        names = dict(zip(ranked, distinct_names(pairs[i][1] for i in ranked), strict=True))
        return pl.DataFrame({names[i]: working[source] for i, (source, _) in enumerate(pairs)})


def start_estimate(
    blocks: Blocks, query: Query, seed: int, confidence: float, view: View | None = None
) -> "Estimate":
    """An estimate that has read no block yet, to `refine`."""
    run = Execution.start(blocks, Answering(blocks, query), seed, confidence)
    return Estimate(run, view or View.of(query), run.result)


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    """An answer for the whole table. It never changes: `refine` and `steps` give new ones.

    Where it holds several statistics, a method's `column` names one of them, as in `to_frame`.

    >>> miles = ds.estimate("mean", "distance", where="month > 6", fraction=0.05)
    >>> miles.low < miles.value < miles.high, miles.exact
    (True, False)
    >>> by_origin = ds.estimate("mean", "distance", by="origin", fraction=0.05)
    """

    run: Execution[State, Answer]
    view: View
    _first: Answer
    """Before any block was read. It has values if the column statistics give them."""

    _json_fields = (
        "exact",
        "approximate",
        "bounds",
        "confidence",
        "rows_read",
        "fraction",
        "unseen_rows",
        "notes",
    )

    @property
    def answer(self) -> Answer:
        """What the latest look has found."""
        return self.run.result

    @property
    def value(self) -> Any:
        """The estimate, if there is one statistic and no grouping."""
        return self._single("")

    @property
    def low(self) -> Any:
        """The lower end of its interval."""
        return self._single("_low")

    @property
    def high(self) -> Any:
        """The upper end of its interval."""
        return self._single("_high")

    @property
    def exact(self) -> bool:
        """Whether the values are the table's own, to their last digit."""
        return self.answer.exact and not self._roundings()

    @property
    def approximate(self) -> bool:
        """Always false: values with no known range are computed exactly, never sampled."""
        return False

    @property
    def confidence(self) -> float:
        """The chance that an interval holds the table's own value."""
        return self.run.sample.confidence

    @property
    def rows_read(self) -> int:
        """Zero for an answer that the shuffle recorded."""
        return self.answer.rows_read

    @property
    def fraction(self) -> float:
        """The share of the table's rows that were read."""
        return self.rows_read / max(self.run.sample.table_rows, 1)

    @property
    def bounds(self) -> dict[str, str]:
        """The columns that hold a bound and no estimate, each with "at least" or "at most"."""
        if self.answer.exact or not self.rows_read:
            return {}
        statistics = {name: self._measure(name).statistic for name in self.measure_names}
        return {name: BOUNDED[own] for name, own in statistics.items() if own in BOUNDED}

    @property
    def unseen_rows(self) -> int:
        """Groups of up to this many rows may exist unseen. Zero if every group has been seen."""
        return self.answer.unseen_rows

    @property
    def is_grouped(self) -> bool:
        """Whether it has a row for each group."""
        return bool(self.answer.query.keys)

    @property
    def measure_names(self) -> list[str]:
        """The columns of `to_frame` that hold a statistic."""
        return list(self._numbers())

    @property
    def assurance(self) -> str:
        """What the low and high ends are."""
        if self.answer.exact:
            return "exact" if self.exact else "rounded"
        are_bounds = len(self.bounds) == len(self.measure_names)
        return "certain bounds" if are_bounds else f"{self.confidence:.0%} intervals"

    @property
    def notes(self) -> list[str]:
        """What to know before relying on the values."""
        answer, notes = self.answer, []
        if answer.exact:
            is_infinite = any(np.isinf(bands.value).any() for bands in answer.bands)
            if is_infinite or not answer.matcher.tail.is_finite:
                notes.append("An expression overflows or divides by zero; see nullif.")
            return self._roundings() or notes
        if answer.matches_nothing:
            notes.append("No row read so far passes the filter, so there are only bounds.")
        if self.unseen_rows:
            notes.append(
                f"Other groups are possible, of up to {counted(self.unseen_rows, 'row')} each."
            )
        return notes + [
            f"{self.label(name)} is {word} the value seen so far, and its bounds are certain."
            for name, word in self.bounds.items()
        ]

    def to_frame(self) -> pl.DataFrame:
        """A row for each group: its keys, and each statistic with the ends of its interval.

        >>> by_origin.to_frame().columns
        ['origin', 'value', 'low', 'high']
        """
        return self.view.show(self._working(self.answer))

    def history(self) -> pl.DataFrame:
        """`to_frame` after each look so far, with the rows read by then.

        >>> miles.refine(fraction=0.1).history().shape
        (2, 4)
        """
        looks = self._looks(history=True)
        shown = self.view.show(looks)
        name = distinct_names([*shown.columns, "rows_read"])[-1]
        return shown.with_columns(looks["rows_read"].alias(name))

    @validated
    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """Go on from here, in as few looks as will do. No block is drawn twice.

        It stops as `Dataset.estimate` does, by default at a relative error of 1%.

        >>> miles.refine(fraction=1).exact
        True
        """
        return deque(chain([self], self._steps(stop, progress, None)), maxlen=1)[0]

    @validated
    def steps(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Iterator[Self]:
        """Like `refine`, but yield the estimate after each of many small looks.

        >>> [f"{step.fraction:.0%}" for step in miles.steps(fraction=0.1)]
        ['8%', '10%']
        """
        is_recorded = self.answer.bands and not self.run.history
        return chain([self] if is_recorded else [], self._steps(stop, progress, STEP_GROWTH))

    @validated
    def difference(self, first: Any, second: Any, *, column: str | None = None) -> Figure:
        """The first group's value minus the second's. A group of several keys is a tuple.

        >>> by_origin.difference("JFK", "LGA").low > 400
        True
        """
        working, names = self._working(self.answer), self.answer.query.key_names
        source, statistic = f"m{self._number(column)}", self._measure(column).statistic
        (a, a_low, a_high), (b, b_low, b_high) = (
            _group_row(working, names, key, source) for key in (first, second)
        )
        if self.answer.exact or first == second:
            return Figure(a - b, a - b, a - b, not self._roundings())
        if statistic in BOUNDED:
            return Figure(a - b, a_low - b_high, a_high - b_low)
        # A row drawn for one group is not drawn for the other, so their totals vary oppositely.
        sample = self.run.sample
        shared = 2 * max(a * b, 0) * sample.unread_share / sample.rows * (statistic in TOTALS)
        shared *= z_score(self.confidence) ** 2
        below = math.sqrt((a - a_low) ** 2 + (b_high - b) ** 2 + shared)
        above = math.sqrt((a_high - a) ** 2 + (b - b_low) ** 2 + shared)
        return Figure(a - b, a - b - below, a - b + above)

    @validated
    def by_group(self, *, column: str | None = None, history: bool = False) -> pl.DataFrame:
        """One statistic in columns of fixed names. With `history`, after each look so far.

        >>> by_origin.by_group().columns
        ['group', 'value', 'low', 'high', 'rows_read']
        """
        source = f"m{self._number(column)}"
        ends = {"value": source, "low": f"{source}_low", "high": f"{source}_high"}
        return self._looks(history=history).select(self._group(), **ends, rows_read="rows_read")

    @validated
    def figures(self, column: str | None = None) -> list[Figure]:
        """One statistic in each group. A value that is only a bound is a `Bound`.

        >>> print(*ds.estimate("count", by="origin", fraction=1).figures())
        120,835 111,279 104,662
        """
        working, source = self._working(self.answer), f"m{self._number(column)}"
        rows = zip(*(scalars(working[source + end]) for end in _ENDS), strict=True)
        word = self.bounds.get(column or self.measure_names[0])
        figure = partial(Bound, word=word) if word else partial(Figure, exact=self.exact)
        return [figure(*row) for row in rows]

    @validated
    def label(self, column: str | None = None) -> str:
        """What a column holds.

        >>> miles.label()
        'mean(distance)'
        """
        return self._measure(column).label

    @validated
    def statistic(self, column: str | None = None) -> str:
        """The name of a column's statistic.

        >>> miles.statistic()
        'mean'
        """
        return self._measure(column).statistic

    @validated
    def block_values(self, *, column: str | None = None) -> pl.DataFrame:
        """The statistic in each of up to a hundred blocks on its own, to show how samples vary.

        >>> miles.block_values().columns
        ['group', 'block', 'value']
        """
        values = diagnostics.block_values(
            self.answer.matcher, self._measure(column), self.run.order
        )
        return values.select(self._group(), "block", "value")

    @validated
    def compare_methods(
        self, *, column: str | None = None, seed: Seed = 0, progress: Progress = silent
    ) -> pl.DataFrame:
        """The statistic of all groups together, from equally many rows taken in three ways.

        >>> miles.compare_methods()["method"].to_list()
        ['Random blocks', 'File-order chunks', 'Row-level samples']
        """
        matcher, measure = self.answer.matcher, self._measure(column)
        return diagnostics.compare_methods(matcher, measure, self.confidence, seed, progress)

    def _steps(self, stop: Stop, progress: Progress, growth: float | None) -> Iterator[Self]:
        run, rule = self.run, StoppingRule.of(**stop).or_else(rel_error=0.01)
        if self.answer.bands and not run.history:
            # A sketch's distinct count beats any sample's, so only a scan improves on it.
            is_too_wide = rule.asks_precision and run.aggregate.shortfall(self.answer, rule) > 1
            if rule.fraction != 1 and not is_too_wide:
                return iter(())
            rule, growth = StoppingRule(fraction=1), None
        return (replace(self, run=later) for later in run.steps(rule, progress, growth))

    def _roundings(self) -> list[str]:
        answer = self.answer
        truncated = answer.scanned.rounded if answer.scanned else ()
        return exact.rounding_notes(self.run.sample.schema, answer.query.valued_columns, truncated)

    def _working(self, answer: Answer) -> pl.DataFrame:
        columns = answer.keys.to_dict()
        for i, (measure, bands) in enumerate(zip(answer.query.measures, answer.bands, strict=True)):
            for end, values in zip(_ENDS, bands.parts, strict=True):
                own = (
                    answer.scanned.rows[f"m{i}"]
                    if answer.scanned
                    else pl.Series(values).fill_nan(None)
                )
                columns[f"m{i}{end}"] = own.cast(pl.Int64) if measure.statistic in COUNTING else own
        return self.view.arrange(pl.DataFrame(columns), answer.query.key_names)

    def _looks(self, *, history: bool) -> pl.DataFrame:
        answers = [self._first, *(own for _, own in self.run.history)] if history else [self.answer]
        frames = (
            self._working(answer).with_columns(rows_read=pl.lit(answer.rows_read, pl.Int64))
            for answer in answers
            if answer.bands
        )
        return pl.concat(frames, how="vertical_relaxed")

    def _group(self) -> pl.Expr:
        query = self.answer.query
        names = distinct_names(key.column or key.label for key in query.keys)
        keys = map(pl.Expr.alias, map(pl.col, query.key_names), names)
        return (pl.struct(keys) if query.keys else pl.lit(None)).alias("group")

    def _single(self, end: str) -> Any:
        if self.is_grouped or len(self.answer.query.measures) > 1:
            raise AliquotError("This estimate has several values. Read them from to_frame().")
        return scalars(self._working(self.answer)[f"m0{end}"])[0]

    def _numbers(self) -> dict[str, int]:
        return {name: int(own[1:]) for own, name in self.view.columns if own.startswith("m")}

    def _number(self, column: str | None) -> int:
        """The place among the query's measures of the one that a column shows."""
        numbers = self._numbers()
        if column is None and len(numbers) == 1:
            return next(iter(numbers.values()))
        if column not in numbers:
            listed = ", ".join(map(repr, numbers))
            raise AliquotError(f"Name the column to compare: one of {listed}.")
        return numbers[column]

    def _measure(self, column: str | None) -> Measure:
        return self.answer.query.measures[self._number(column)]


def _group_row(working: pl.DataFrame, names: list[str], key: Any, source: str) -> tuple[float, ...]:
    keys = list(zip(*map(scalars, working.select(names)), strict=True))
    wanted = key if isinstance(key, tuple) else (key,)
    if wanted not in keys:
        seen = ", ".join(repr(k if len(k) > 1 else k[0]) for k in keys[:10])
        raise AliquotError(f"No group {key!r} has been seen. The groups start with: {seen}.")
    row = tuple(scalars(working[source + end])[keys.index(wanted)] for end in _ENDS)
    if row[0] is None:
        raise AliquotError(f"Group {key!r} has no value yet.")
    return row
