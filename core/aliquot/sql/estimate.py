"""An estimate as users hold it: its values, how it came to them, and ways to take it further."""

import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Number
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from aliquot.engine.columns import distinct_names
from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import counted, format_confidence
from aliquot.engine.options import Seed, validated
from aliquot.engine.results import Bound, Figure, Result, scalars
from aliquot.engine.stopping import STEP_GROWTH, Stop, StoppingRule
from aliquot.errors import AliquotError, QueryError
from aliquot.sampling.aggregate import Execution
from aliquot.sampling.blocks import Blocks
from aliquot.sql import diagnostics, exact
from aliquot.sql.answer import Answer
from aliquot.sql.estimating import Estimating, Outcome, States
from aliquot.sql.plan import Plan
from aliquot.sql.query import BOUNDED, TOTALS, Measure, Query
from aliquot.sql.remainder import ENDS
from aliquot.sql.view import View
from aliquot.stats.intervals import z_score

EXPRESSION = "expression"


def start_estimate(
    blocks: Blocks, query: Query, seed: int, confidence: float, view: View | None = None
) -> "Estimate":
    """An estimate that has read no block yet, to `refine`."""
    return start_plan(blocks, Plan.of(query), seed, confidence, view or View.of(query))


def start_plan(blocks: Blocks, plan: Plan, seed: int, confidence: float, view: View) -> "Estimate":
    run = Execution.start(blocks, Estimating(blocks, plan), seed, confidence)
    return Estimate(run, plan, view, run.result)


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    """An answer for the whole table. It never changes: `refine` and `steps` give new ones.

    Where it holds several statistics, a method's `column` names one of them, as in `to_frame`.

    >>> miles = ds.estimate("mean", "distance", where="month > 6", fraction=0.05)
    >>> miles.low < miles.value < miles.high, miles.exact
    (True, False)
    >>> by_origin = ds.estimate("mean", "distance", by="origin", fraction=0.05)
    """

    run: Execution[States, Outcome]
    plan: Plan
    view: View
    _first: Outcome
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
        """What the latest look has found for the first of the plan's queries."""
        return self.run.result.answers[0]

    @property
    def is_final(self) -> bool:
        """Whether there is nothing more to read."""
        return self.run.result.exact

    @property
    def settled(self) -> bool:
        """Whether the intervals leave no doubt about which rows HAVING and LIMIT keep."""
        return self.run.result.shown.is_settled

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
        ran = self.run.result.ran
        return self.is_final and not self._roundings() if ran is None else ran.exact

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
        """Zero for an answer that a pass recorded."""
        return self.run.result.rows_read

    @property
    def fraction(self) -> float:
        """The share of the table's rows that were read."""
        return self.rows_read / max(self.run.sample.table_rows, 1)

    @property
    def bounds(self) -> dict[str, str]:
        """The columns that hold a bound and no estimate, each with "at least" or "at most"."""
        if self.is_final or not self.rows_read:
            return {}
        statistics = {name: self.statistic(name) for name in self.measure_names}
        return {name: BOUNDED[own] for name, own in statistics.items() if own in BOUNDED}

    @property
    def unseen_rows(self) -> int:
        """Groups of up to this many rows may exist unseen. Zero if every group has been seen."""
        return self.run.result.unseen_rows

    @property
    def is_grouped(self) -> bool:
        """Whether it has a row for each group, and not just the one."""
        return bool(self.key_names) or (self.run.result.is_shown and self._working.height != 1)

    @property
    def key_names(self) -> list[str]:
        """The columns of `to_frame` that are certain, and tell its rows apart."""
        return list(self._names("k"))

    @property
    def measure_names(self) -> list[str]:
        """The columns of `to_frame` that hold a statistic."""
        return list(self._names("m"))

    @property
    def assurance(self) -> str:
        """What the low and high ends are."""
        if self.is_final:
            return "exact" if self.exact else "rounded"
        are_bounds = len(self.bounds) == len(self.measure_names)
        return "certain bounds" if are_bounds else f"{format_confidence(self.confidence)} intervals"

    @property
    def notes(self) -> list[str]:
        """What to know before relying on the values."""
        found, rest = self.run.result, self.plan.remainder
        if found.ran is not None:
            return found.ran.notes
        notes = rest.select.notes if rest else []
        if found.exact:
            is_infinite = any(np.isinf(b.value).any() for a in found.answers for b in a.bands)
            if is_infinite or not all(answer.matcher.tail.is_finite for answer in found.answers):
                notes.append("An expression overflows or divides by zero; see nullif.")
            return self._roundings() or notes
        if self.run.is_cut_short:
            notes = [
                *notes,
                "The sample gives no more than this, and its source is gone or has changed.",
            ]
        if any(answer.matches_nothing for answer in found.answers):
            notes.append("No row read so far passes the filter, so there are only bounds.")
        if found.has_values and not found.shown.is_filtered_surely:
            notes.append("It is not settled yet which rows belong in the result.")
        elif found.has_values and found.shown.rivals:
            notes.append(
                "Some rows are too close to tell apart, so others may belong in their place."
            )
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
        return self.view.show(self._working)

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
        last = deque(self._steps(stop, progress, None), maxlen=1)
        return (last[0] if last else self)._or_exact(progress)

    @validated
    def steps(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Iterator[Self]:
        """Like `refine`, but yield the estimate after each of many small looks.

        >>> [f"{step.fraction:.0%}" for step in miles.steps(fraction=0.1)]
        ['8%', '10%']
        """
        is_recorded = self._first.has_values and not self.run.history
        looks = chain([self] if is_recorded else [], self._steps(stop, progress, STEP_GROWTH))

        def shown() -> Iterator[Self]:
            for look in looks:
                yield (step := look._or_exact(progress))
                if step is not look:
                    return

        return shown()

    @validated
    def difference(self, first: Any, second: Any, *, column: str | None = None) -> Figure:
        """The first group's value minus the second's. A group of several keys is a tuple.

        >>> by_origin.difference("JFK", "LGA").low > 400
        True
        """
        source, statistic = self._source(column), self.statistic(column)
        keys = list(self._names("k").values())
        (a, a_low, a_high), (b, b_low, b_high) = (
            _group_row(self._working, keys, key, source) for key in (first, second)
        )
        if not isinstance(a, Number):
            raise QueryError(f"A difference needs numbers, and {self.label(column)} is not one.")
        if self.is_final or first == second:
            return Figure(a - b, a - b, a - b, self.exact or not self.is_final)
        # These may be wrong together in any way.
        if statistic in (*BOUNDED, EXPRESSION) or len(self.plan.queries) > 1:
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
        source = self._source(column)
        ends = {"value": source, "low": f"{source}_low", "high": f"{source}_high"}
        return self._looks(history=history).select(
            _group(self._names("k")), **ends, rows_read="rows_read"
        )

    @validated
    def figures(self, column: str | None = None) -> list[Figure]:
        """One statistic in each group. A value that is only a bound is a `Bound`.

        >>> print(*ds.estimate("count", by="origin", fraction=1).figures())
        120,835 111,279 104,662
        """
        working, source = self._working, self._source(column)
        rows = zip(*(scalars(working[source + end]) for end in ENDS), strict=True)
        word = self.bounds.get(column or self.measure_names[0])
        figure = partial(Bound, word=word) if word else partial(Figure, exact=self.exact)
        return [figure(*row) for row in rows]

    @validated
    def label(self, column: str | None = None) -> str:
        """What a column holds.

        >>> miles.label()
        'mean(distance)'
        """
        measure = self.plan.measure(source := self._source(column))
        return measure.label if measure else dict(self.view.columns)[source]

    @validated
    def statistic(self, column: str | None = None) -> str:
        """The name of a column's statistic, or "expression" if it is computed from aggregates.

        >>> miles.statistic()
        'mean'
        """
        measure = self.plan.measure(self._source(column))
        return measure.statistic if measure else EXPRESSION

    @validated
    def block_values(self, *, column: str | None = None) -> pl.DataFrame:
        """The statistic in each of up to a hundred blocks on its own, to show how samples vary.

        >>> miles.block_values().columns
        ['group', 'block', 'value']
        """
        values = diagnostics.block_values(
            self.answer.matcher, self._measure(column), self.run.order
        )
        query = self.answer.query
        names = distinct_names(key.name for key in query.keys)
        return values.select(
            _group(dict(zip(names, query.key_names, strict=True))), "block", "value"
        )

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
        if self._first.has_values and not run.history:
            # A sketch's distinct count beats any sample's, so only a scan improves on it.
            is_too_wide = rule.asks_precision and run.aggregate.shortfall(run.result, rule) > 1
            if rule.fraction != 1 and not is_too_wide:
                return iter(())
            rule, growth = StoppingRule(fraction=1), None
        return (replace(self, run=later) for later in run.steps(rule, progress, growth))

    def _or_exact(self, progress: Progress) -> Self:
        """Itself, unless its rows cannot be computed from estimates."""
        if self.run.result.is_shown:
            return self
        return replace(self, run=self.run.finished(progress))

    def _roundings(self) -> list[str]:
        notes = (
            exact.rounding_notes(
                self.run.sample.schema,
                own.query.valued_columns,
                own.scanned.rounded if own.scanned else (),
            )
            for own in self.run.result.answers
        )
        return list(dict.fromkeys(chain.from_iterable(notes)))

    @property
    def _working(self) -> pl.DataFrame:
        return self.run.result.shown.rows

    def _looks(self, *, history: bool) -> pl.DataFrame:
        looks = (
            [self._first, *(own for _, own in self.run.history)] if history else [self.run.result]
        )
        frames = (
            look.shown.rows.with_columns(rows_read=pl.lit(look.rows_read, pl.Int64))
            for look in looks
            if look.is_shown
        )
        return pl.concat(frames, how="diagonal_relaxed")

    def _single(self, end: str) -> Any:
        if self.is_grouped or len(self.measure_names) != 1:
            raise AliquotError("This estimate has several values. Read them from to_frame().")
        return scalars(self._working[self._source(None) + end])[0]

    def _names(self, kind: str) -> dict[str, str]:
        """The keys, with "k", or the statistics, with "m": each one's name and its working name."""
        return {name: own for own, name in self.view.named() if re.fullmatch(rf"{kind}\d+", own)}

    def _source(self, column: str | None) -> str:
        """The working name of a column that holds a statistic."""
        sources = self._names("m")
        if column is None and len(sources) == 1:
            return next(iter(sources.values()))
        if column not in sources:
            listed = ", ".join(map(repr, sources))
            raise AliquotError(f"Name the column to compare: one of {listed}.")
        return sources[column]

    def _measure(self, column: str | None) -> Measure:
        if (measure := self.plan.measure(self._source(column))) is None:
            raise QueryError(f"This takes a plain aggregate, which {self.label(column)} is not.")
        return measure


def _group(keys: dict[str, str]) -> pl.Expr:
    fields = [pl.col(own).alias(name) for name, own in keys.items()]
    return (pl.struct(fields) if fields else pl.lit(None)).alias("group")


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
