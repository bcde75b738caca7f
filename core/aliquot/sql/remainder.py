"""The rest of a SELECT, run over estimated groups: its rows, their intervals, and what is in doubt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, Integers, floats
from aliquot.engine.results import Intervals
from aliquot.engine.stopping import StoppingRule
from aliquot.errors import QueryError
from aliquot.sql import replicates, sandbox
from aliquot.sql.answer import Answer, scaled_count
from aliquot.sql.matching import Matches
from aliquot.sql.plan import (
    GROUP,
    OWN_REPLICATE,
    REPLICATE,
    SET,
    Plan,
    Remainder,
    Sort,
    groups_table,
)
from aliquot.sql.query import COUNTING, Measure

ENDS = ("", "_low", "_high")
_IDENTITY, _PART, _RANK = "_identity", "_part", "_rank"
_THIN = 5
"""Beside groups of which the sample has fewer rows than this, others have likely been missed."""
_UNSETTLED = 2
"""The shortfall while it is open which rows are in. It asks for about four times the rows."""
_TIE = 2
"""Rows that vie for the last place are ties once they are this many times as precise as asked."""


@dataclass(frozen=True)
class Shown:
    """A result's rows, under working names, each estimated column with the ends of its interval."""

    rows: pl.DataFrame
    bands: Sequence[Intervals] = ()
    """Of the estimated columns."""
    rivals: Sequence[Intervals] = ()
    """What the rows are sorted by that LIMIT keeps in some replicates and not in others."""
    is_filtered_surely: bool = True
    has_groups: bool = False
    """Whether the sample has found any, so that a result with no rows says something."""

    @property
    def is_settled(self) -> bool:
        return self.is_filtered_surely and not self.rivals

    def shortfall(self, rule: StoppingRule) -> float:
        if not self.rows.height and not self.has_groups:
            return math.inf
        widths = max(map(rule.shortfall, self.bands), default=0) if self.rows.height else 0
        ties = max(map(rule.shortfall, self.rivals), default=0) * _TIE
        # More rows often part the rivals long before they are ties.
        return max(widths, min(ties, _UNSETTLED), 0 if self.is_filtered_surely else _UNSETTLED)


def with_ends(name: str, measure: Measure | None, parts: Sequence[pl.Series]) -> list[pl.Series]:
    is_count = measure is not None and measure.statistic in COUNTING
    return [
        (part.cast(pl.Int64) if is_count else part).alias(name + end)
        for part, end in zip(parts, ENDS, strict=True)
    ]


def as_series(bands: Intervals) -> list[pl.Series]:
    return [pl.Series(part, nan_to_null=True) for part in bands.parts]


def of_query(answer: Answer) -> Shown:
    """A query's own groups, with nothing computed from them."""
    columns = answer.keys.get_columns()
    for i, (measure, bands) in enumerate(zip(answer.query.measures, answer.bands, strict=True)):
        parts = [answer.scanned.rows[f"m{i}"]] * 3 if answer.scanned else as_series(bands)
        columns += with_ends(f"m{i}", measure, parts)
    rows, keys = pl.DataFrame(columns), answer.query.key_names
    return Shown(_sorted(rows, list(map(Sort, keys))), answer.bands)


def _sorted(rows: pl.DataFrame, sorts: Sequence[Sort]) -> pl.DataFrame:
    if not sorts:
        return rows
    return rows.sort(
        [pl.col(sort.column).alias(str(i)) for i, sort in enumerate(sorts)],
        descending=[sort.descending for sort in sorts],
        nulls_last=[sort.nulls_last for sort in sorts],
        maintain_order=True,
    )


def _renamed(remainder: Remainder, groups: Shown) -> Shown:
    """For a remainder so plain that asking DuckDB would take longer than the estimate did."""
    renames = remainder.renames
    rows = _sorted(groups.rows, [replace(s, column=renames[s.column]) for s in remainder.sorts])
    ends = ((name, end) for name in remainder.columns for end in (ENDS if name[0] == "m" else [""]))
    return replace(groups, rows=pl.DataFrame({n + end: rows[renames[n] + end] for n, end in ends}))


def of_exact(remainder: Remainder, rows: pl.DataFrame) -> Shown:
    """The exact rows of the whole SELECT."""
    columns = dict(zip(remainder.columns, rows.get_columns(), strict=False))
    ends = {n + end: own for n, own in columns.items() if n.startswith("m") for end in ENDS[1:]}
    rows, keys = pl.DataFrame(columns | ends), [name for name in columns if name.startswith("k")]
    is_in_order = remainder.sorts or remainder.is_union
    return Shown(rows if is_in_order else _sorted(rows, list(map(Sort, keys))))


@dataclass(frozen=True)
class Groups:
    """What one look has found for each of a plan's queries."""

    plan: Plan
    remainder: Remainder
    answers: Sequence[Answer]
    matches: Sequence[Matches | None] = field(repr=False)
    """Only of the queries whose sampled measures are operands."""

    @property
    def count(self) -> int:
        """How many groups have to be replicated."""
        pairs = zip(self.answers, self.matches, strict=True)
        return sum(len(self._contenders(answer)) for answer, matches in pairs if matches)

    @property
    def largest_unseen(self) -> float:
        """How many rows a group may have, and be missing without harm to the result."""
        remainder, count = self.remainder, sum(len(a.bands[0].value) for a in self.answers)
        is_cut = remainder.limit is not None and count >= remainder.limit
        sizes = [remainder.largest_unseen_if_cut if is_cut else remainder.largest_unseen]
        for grouping, number, least in remainder.least_sums:
            query = self.plan.groupings[grouping].queries[0]
            matcher = self.answers[self.plan.queries.index(query)].matcher
            most = matcher.rest_range(query.measures[number].arguments[0])[1]
            sizes.append(least / most if min(least, most) > 0 else 0)
        return min(sizes)

    def shown(self) -> Shown:
        remainder, copies = self.remainder, replicates.COUNT * any(self.matches)
        if remainder.renames and not self.answers[0].exact:
            return _renamed(remainder, of_query(self.answers[0]))
        try:
            rows = self._run(copies)
        except QueryError:  # Say, the root of a difference that some replicate makes negative.
            rows = self._run(0)
            return self._summarised(rows, 0, is_vague=True)
        if all(answer.exact for answer in self.answers):
            return of_exact(remainder, rows.filter(_is_kept(remainder, rows))[remainder.columns])
        return self._summarised(rows, copies, is_vague=remainder.uses_neighbours and self._is_thin)

    def failure(self) -> str | None:
        """Why the remainder cannot be computed from these estimates, if it cannot."""
        try:
            if any(self.matches):
                self._run(0)
        except QueryError as error:
            return f"it cannot be computed from estimates: {error}".rstrip(".")
        return None

    def _run(self, copies: int) -> pl.DataFrame:
        """The remainder's rows from the estimates, as replicate 0, and then from `copies` more."""
        remainder = self.remainder
        certain = [GROUP, *(name for name in remainder.columns if name.startswith("k"))]
        # Uncorrelated, it takes DuckDB half the time.
        if remainder.is_row_wise:
            every = f"({remainder.sql.replace(OWN_REPLICATE, REPLICATE)})"
        else:
            one = remainder.sql.replace(OWN_REPLICATE, f"_each.{REPLICATE}" if copies else "0")
            every = f"range({copies + 1}) as _each({REPLICATE}), lateral ({one})"
        identity = f"hash({', '.join(certain)}) as {_IDENTITY}, {GROUP} >> 32 as {_PART}"
        groups = {groups_table(number): own for number, own in enumerate(self._tables(copies))}
        with sandbox.holding(groups, {}, remainder.select.tables) as connection:
            rows = sandbox.fetch(connection, f"select *, {identity} from {every}")
        ties = map(Sort, [_PART, *certain[1:], GROUP])
        rows = _sorted(rows, [Sort(REPLICATE), *remainder.sorts, *ties])
        replicate = rows[REPLICATE].to_numpy()
        if rows[_IDENTITY].head(own := int((replicate == 0).sum())).n_unique() < own:
            raise QueryError("nothing that is certain tells its rows apart")
        ranks = np.arange(rows.height) - np.searchsorted(replicate, replicate)
        return rows.hstack([pl.Series(_RANK, ranks)])

    def _tables(self, copies: int) -> Iterator[pl.DataFrame]:
        found, rng = zip(self.answers, self.matches, strict=True), np.random.default_rng(0)
        for number, grouping in enumerate(self.plan.groupings):
            frames, first = [], 0
            for index, (answer, matches) in enumerate(islice(found, len(grouping.sets))):
                kept = self._contenders(answer)
                rows = np.tile(kept, copies + 1)
                keys = zip(grouping.sets[index], answer.keys, strict=True)
                columns = {
                    REPLICATE: pl.Series(np.arange(copies + 1).repeat(len(kept))),
                    GROUP: pl.Series(first + rows),
                    SET: pl.Series(np.full(len(rows), index)),
                    **{f"k{key}": values[rows] for key, values in keys},
                }
                for i in range(len(answer.bands)):
                    is_operand = (number, i) in self.remainder.operands
                    own = matches if is_operand else None
                    columns[f"m{i}"] = _replicated(
                        answer, i, own, kept, copies, rng, self.remainder.sums_groups
                    )
                frames.append(pl.DataFrame(columns))
                first += len(answer.bands[0].value)
            yield pl.concat(frames, how="diagonal_relaxed")

    @np.errstate(invalid="ignore")
    def _contenders(self, answer: Answer) -> Integers:
        """The groups that can be in the result. In a ranking, most are far from the top."""
        remainder, every = self.remainder, np.arange(len(answer.bands[0].value))
        wanted = remainder.offset + (remainder.limit or 0)
        if not remainder.is_ranking or answer.exact or not 0 < wanted < len(every):
            return every
        sort = remainder.sorts[0]
        value, low, high = answer.bands[remainder.plain[sort.column]].parts
        least, most = 2 * low - value, 2 * high - value
        worst, best = (least, most) if sort.descending else (-most, -least)
        bar = np.sort(np.nan_to_num(worst, nan=-np.inf))[-wanted]
        return np.flatnonzero(~(best < bar))

    @property
    def _is_thin(self) -> bool:
        return any(
            matches.rest.totals(matches.n_groups).min(initial=_THIN) < _THIN
            for answer, matches in zip(self.answers, self.matches, strict=True)
            if matches and answer.unseen_rows
        )

    def _summarised(self, rows: pl.DataFrame, copies: int, *, is_vague: bool) -> Shown:
        remainder, grid = self.remainder, _Grid(rows, copies, is_vague)
        is_kept = _is_kept(remainder, rows)
        kept, columns, bands = np.flatnonzero(is_kept[: grid.count]), [], []
        for name in remainder.columns:
            if name.startswith("k"):
                columns.append(rows[name][kept])
                continue
            parts, own = self._column(name, grid, kept)
            columns += with_ends(name, self.plan.measure(name), parts)
            bands.append(own)
        times_kept = grid.spread(is_kept.astype(np.float64), 0).sum(axis=0)
        is_rival = times_kept != copies * is_kept[: grid.count]
        sorted_by = [sort.column for sort in remainder.sorts if sort.column.startswith("m")]
        rivals = [self._column(name, grid, np.flatnonzero(is_rival))[1] for name in sorted_by]
        # Rows that are far down in every replicate may come and go.
        is_sure = not (is_kept & (grid.places < 0)).any() and bool(
            grid.is_present[:, is_rival | is_kept[: grid.count]].all()
        )
        unseen = max(answer.unseen_rows for answer in self.answers)
        is_sure &= not is_vague and unseen <= self.largest_unseen
        has_groups = all(len(answer.bands[0].value) for answer in self.answers)
        return Shown(
            pl.DataFrame(columns), bands, rivals * bool(is_rival.any()), is_sure, has_groups
        )

    def _column(
        self, name: str, grid: "_Grid", rows: Integers
    ) -> tuple[list[pl.Series], Intervals]:
        if (number := self.remainder.plain.get(name)) is None:
            return grid.column(name, rows)
        groups = grid.rows[GROUP].to_numpy()[rows]
        answers = self.answers[: len(self.plan.groupings[0].queries)]
        parts = np.hstack([answer.bands[number].parts for answer in answers])
        return as_series(bands := Intervals(*parts[:, groups])), bands


def _replicated(
    answer: Answer,
    number: int,
    matches: Matches | None,
    kept: Integers,
    copies: int,
    rng: np.random.Generator,
    is_summed: bool,
) -> pl.Series:
    """A measure in some groups, and then in each replicate. Without `matches` those are alike."""
    measure, bands = answer.query.measures[number], answer.bands[number]
    if answer.scanned:
        return answer.scanned.rows[f"m{number}"].gather(np.tile(kept, copies + 1))
    if matches and measure.statistic == "count" and measure.arguments:
        bands = scaled_count(measure, matches)
    values = np.tile(bands.value[kept], copies + 1)
    if matches and copies:
        noisy = replicates.replicate(measure, matches, bands, rng, kept)
        # Cut off, the noise of many small groups would add up to a shift in their sum.
        signed = noisy if is_summed else replicates.keeping_signs(noisy, bands, kept)
        values[len(kept) :] = signed.ravel()
    return pl.Series(values, nan_to_null=True)


def _is_kept(remainder: Remainder, rows: pl.DataFrame) -> np.ndarray:
    rank = rows[_RANK].to_numpy() - remainder.offset
    return np.asarray(
        (rank >= 0) & (rank < (math.inf if remainder.limit is None else remainder.limit))
    )


class _Grid:
    """The rows of all replicates, each matched with its like among the estimates' own `count`."""

    def __init__(self, rows: pl.DataFrame, copies: int, is_vague: bool) -> None:
        self.rows, self._copies, self._is_vague = rows, copies, is_vague
        replicate = rows[REPLICATE].to_numpy()
        self.count = int((replicate == 0).sum())
        identity = rows[_IDENTITY].to_numpy()
        own = identity[: self.count]
        order = np.argsort(own)
        nearest = np.append(order, -1)[np.searchsorted(own[order], identity)]
        self.places = np.where(np.isin(identity, own), nearest, -1)
        """Negative for a row that the estimates do not give."""
        self._others = np.flatnonzero((replicate > 0) & (self.places >= 0))
        self._cells = replicate[self._others] - 1, self.places[self._others]
        self.is_present = self.spread(np.ones(rows.height), 0)

    def spread(self, values: Floats, otherwise: float) -> Floats:
        """A row for each replicate, and a column for each of the estimates' rows."""
        grid = np.full((self._copies, self.count), otherwise, np.float64)
        grid[self._cells] = values[self._others]
        return grid

    def column(self, name: str, rows: Integers) -> tuple[list[pl.Series], Intervals]:
        """A computed column's values and ends in some rows, and their intervals as numbers."""
        values = self.rows[name]
        if values.dtype.is_numeric():
            bands = self._intervals(floats(values), rows)
            parts = as_series(bands)
            if values.dtype.is_integer():
                parts = [part.cast(pl.Int64, strict=False) for part in parts]
            return parts, _without_nulls(bands)
        if isinstance(values.dtype, pl.List) and values.dtype.inner.is_numeric():
            longest = int(values.list.len().fill_null(0).to_numpy().max(initial=1))
            cells = (values.list.get(i, null_on_oob=True) for i in range(longest))
            each = np.array([self._intervals(floats(own), rows).parts for own in cells])
            lists = [pl.Series(each[:, end].T).arr.to_list() for end in range(3)]
            lists = [own.list.eval(pl.element().fill_nan(None)) for own in lists]
            return lists, _without_nulls(Intervals(*np.hstack(list(each))))
        # Text and the like range from the first to the last in order, and are right or not.
        ordered = values.unique().sort(nulls_last=True)
        codes = values.rank("dense").fill_null(len(ordered)).to_numpy() - 1.0
        seen = np.vstack([codes[: self.count], self.spread(codes, np.nan)])[:, rows]
        ends = (seen[0], np.nanmin(seen, axis=0), np.nanmax(seen, axis=0))
        doubt = np.where((ends[1] < ends[2]) | self._is_vague, np.inf, 0)
        parts = [ordered.gather(end.astype(np.int64)) for end in ends]
        return parts, Intervals(np.zeros(len(rows)), -doubt, doubt)

    def _intervals(self, values: Floats, rows: Integers) -> Intervals:
        value = values[rows]
        if self._is_vague:
            return Intervals(value, np.full(len(rows), -np.inf), np.full(len(rows), np.inf))
        if not self._copies:
            return Intervals.exactly(value)
        replicated = self.spread(values, np.nan)[:, rows]
        return replicates.intervals(value, replicated, self.is_present[:, rows])


def _without_nulls(bands: Intervals) -> Intervals:
    """A null that is certain, as before the first row, is as precise as can be."""
    return Intervals(*np.where(np.isnan(bands.parts).all(axis=0), 0, bands.parts))
