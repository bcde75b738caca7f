"""An estimate as users hold it: its values, how it came to them, and ways to take it further."""

import json
import math
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, distinct_names
from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import counted
from aliquot.engine.options import check_confidence
from aliquot.engine.results import Bound, Figure, Result, plain, scalars
from aliquot.engine.stopping import STEP_GROWTH as STEP_GROWTH
from aliquot.engine.stopping import Stop as Stop
from aliquot.engine.stopping import StoppingRule, converge
from aliquot.errors import AliquotError, QueryError
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.packing import to_arrow
from aliquot.sql import answer as measures
from aliquot.sql import sandbox
from aliquot.sql.answer import Answer
from aliquot.sql.query import TOTALS, Query
from aliquot.sql.sample import Matches
from aliquot.stats import digits
from aliquot.stats.intervals import z_score
from aliquot.stats.randomness import draw_pool, sampling_orders

ENDS = ("", "_low", "_high")

_PART = "__aliquot_part__"
_BLOCKS = 10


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
                    (source + a, b.format(name)) for a, b in zip(ENDS[1:], self.ends, strict=True)
                ]
        ranked = sorted(range(len(pairs)), key=lambda i: bool(re.match(self.yielding, pairs[i][0])))
        names = dict(zip(ranked, distinct_names(pairs[i][1] for i in ranked), strict=True))
        return pl.DataFrame({names[i]: working[source] for i, (source, _) in enumerate(pairs)})


def block_values(sample: Matches, number: int) -> pl.DataFrame:
    """Measure `number` in each of the first blocks drawn, with totals scaled to the table.

    Their spread shows how samples vary. Their mean is no estimate: it can be biased.
    """
    blocks, query = sample.blocks, sample.query
    drawn = sample.order[: len(draw_pool(blocks, len(query.columns), 0))]
    frames = [
        blocks.schema.parse(frame).with_columns(pl.lit(int(index)).alias(_PART))
        for index, frame in zip(drawn, blocks.stream(drawn, [*query.columns, ROW]), strict=True)
    ]
    no_rows = blocks.schema.parse(blocks.collect([], [*query.columns, ROW])).with_columns(
        pl.lit(0).alias(_PART)
    )
    sql = query.exact_sql(sample.matcher.types, [*(key.sql for key in query.keys), _PART])
    values = sandbox.run(sql, lambda: frames, no_rows, query.columns)
    block, value = values[f"k{len(query.keys)}"], values[f"m{number}"]
    if query.measures[number].statistic in TOTALS:
        value = value.cast(pl.Float64) * pl.Series(sample.total / blocks.sizes[block.to_numpy()])
    return values.select(*query.key_names, block=block, value=value)


@dataclass(frozen=True)
class _Chosen(Matches):
    """A sample of any rows, where a `Matches` has those of its first blocks."""

    size: int = 0
    tail_rows: int = 0

    @property
    def read(self) -> int:
        return self.size

    @cached_property
    def rest_read(self) -> int:
        return self.size - self.tail_rows


def compare_methods(
    sample: Matches, number: int, confidence: float, seed: int, progress: Progress
) -> pl.DataFrame:
    """Measure `number`, ungrouped, with its interval from equally many rows taken each way."""
    blocks, measure = sample.blocks, sample.query.measures[number]
    if measure.statistic in measures.BOUNDED:
        raise QueryError(f"No sample gives {measure.label} an interval to compare.")
    if measure.statistic != "count" and not all(map(sample.matcher.is_numeric, measure.arguments)):
        raise QueryError(f"Only a statistic of numbers can be compared, not {measure.label}.")
    query = Query((measure,), sample.query.where, ())
    answer = Answer.start(blocks, query, seed, confidence)
    truth = (answer if answer.exact else answer.finished(progress)).bands[0].value[0]
    # Only now, as that pass may have recorded the arguments' ranges.
    start = Matches.start(blocks, query, seed)
    drawn = draw_pool(blocks, len(query.columns) + 1, seed)
    pool = blocks.schema.parse(blocks.collect(drawn, [*query.columns, ROW]).rechunk())
    share = max(1, min(_BLOCKS, len(drawn) // 4)) / max(len(drawn), 1)
    # Rules may have dropped rows, so the chosen ones stand for more.
    size, rows = round(blocks.sizes[drawn].sum() * share), []
    for method, order in sampling_orders(pool[ROW], seed).items():
        taken = pool[order[: round(pool.height * share)]]
        matched = start.matcher.match(to_arrow(taken))
        own = {name: getattr(start, name) for name in Matches.__dataclass_fields__}
        own |= {"drawn": matched.rows, "is_tail": matched.is_tail}
        in_tail = taken[ROW].is_in(start.matcher.tail_index[ROW].implode()).sum()
        chosen = _Chosen(**own, size=size, tail_rows=int(in_tail))
        ends = measures.from_sample(measure, chosen, confidence).parts
        rows.append((method, *(float(end[0]) for end in ends), chosen.rows_read))
    compared = pl.DataFrame(rows, ["method", "value", "low", "high", "rows_read"], orient="row")
    return compared.with_columns(truth=truth)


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
        looks = self._converge(StoppingRule.of(stop), progress, STEP_GROWTH)
        is_recorded = self.answer.bands and not self.answer.blocks_read
        return chain([self] if is_recorded else [], looks)

    def refine(self, *, progress: Progress = silent, **stop: Unpack[Stop]) -> Self:
        """Go on from here, in as few looks as will do. No block is drawn twice."""
        return (deque(self._converge(StoppingRule.of(stop), progress, None), maxlen=1) or [self])[
            -1
        ]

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
        values = block_values(self.answer.sample, int(self._measure_named(column)[1:]))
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
        return compare_methods(
            self.answer.sample,
            int(self._measure_named(column)[1:]),
            self.confidence,
            seed,
            progress,
        )

    def _converge(
        self, stopping: StoppingRule, progress: Progress, growth: float | None
    ) -> Iterator[Self]:
        estimate, sizes = self, self.answer.sample.blocks.sizes
        stopping = stopping.or_else(rel_error=0.01)
        if self.answer.bands and not self.answer.exact and not self.answer.blocks_read:
            # A sketch's distinct count beats any sample's, so only a scan improves on it.
            if stopping.fraction != 1 and (
                not stopping.asks_precision or self.answer.shortfall(stopping) <= 1
            ):
                return
            stopping, growth = StoppingRule(fraction=1), None
        for answer in converge(self.answer, sizes, stopping, progress, growth):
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
