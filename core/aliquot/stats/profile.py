"""A table's profile: every column, how columns go together, and what stands out."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np
import polars as pl

from aliquot.engine.columns import ROW, Integers, cells, check_names
from aliquot.engine.executor import Executor, Progress, silent, threads_for
from aliquot.engine.results import Figure, Result, plain
from aliquot.errors import LimitError
from aliquot.io.reader import Reader
from aliquot.io.views import PART
from aliquot.sampling.aggregate import Batch, Sample, every_row, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.blockwise import Listing
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.packing import pack
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.stats import intervals
from aliquot.stats.alerts import Alert, find_alerts
from aliquot.stats.associations import (
    Association,
    MissingPattern,
    categorical_associations,
    correlations,
    missing_patterns,
)
from aliquot.stats.column_profile import QUANTILES, ColumnProfile, as_approximate, summarise
from aliquot.stats.estimated_profile import Tail, estimate_column

R = TypeVar("R")

EXACT_CELLS = 15 * 10**6
"""A table of up to this many cells is small enough to profile exactly."""
EXACT_BYTES = 250 * 10**6
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 4 * 10**6
_MOST_ROWS = 50 * 10**6
_MOST_GROWTH, _MOST_READ = 10, 0.2


@dataclass(frozen=True, repr=False)
class Profile(Result):
    """Every column's statistics, how the columns go together, and what stands out.

    `profile[name]` gives one column. A `Figure` says whether it is exact. Plain numbers are, but for
    those that rules change in a large table: `estimates`, here and in each column, has their intervals.

    >>> profile = aq.profile(pl.DataFrame({"fare": [4.5, 9.0, None, 13.5], "vendor": "A"}))
    >>> profile["fare"].missing, profile["fare"].quantiles["median"].value
    (1, 9.0)
    >>> [(alert.kind, alert.columns) for alert in profile.alerts]
    [('constant', ['vendor'])]
    """

    source: str
    n_rows: int
    rows_read: int
    confidence: float
    columns: dict[str, ColumnProfile]
    associations: list[Association]
    missing_patterns: list[MissingPattern]
    alerts: list[Alert]
    notes: list[str]
    fraction: float = 1.0
    """The share of the table that was read."""
    estimates: dict[str, Figure] = field(default_factory=dict)
    """`n_rows` with its interval, if it is an estimate."""

    @property
    def exact(self) -> bool:
        """Whether every row was read."""
        return self.fraction == 1

    def __getitem__(self, name: str) -> ColumnProfile:
        check_names([name], self.columns)
        return self.columns[name]

    def to_frame(self) -> pl.DataFrame:
        """One row for each column. Estimates come with their `_low` and `_high`.

        >>> profile.to_frame().select("column", "count", "mean", "median_low").row(0)
        ('fare', 3, 9.0, 9.0)
        """
        figures = ("distinct", *QUANTILES, "mad")
        schema = {
            **dict.fromkeys(("column", "type"), pl.String),
            **dict.fromkeys(("count", "missing", "errors", "zeros"), pl.Int64),
            **dict.fromkeys(("min", "max"), pl.String),
            **dict.fromkeys(("mean", "std", "skew", "kurtosis"), pl.Float64),
            **{
                name + end: pl.Int64 if name == "distinct" else pl.Float64
                for name in figures
                for end in ("", "_low", "_high")
            },
        }
        estimated = {name for column in self.columns.values() for name in column.estimates}
        ends = {
            name + end: dtype
            for name, dtype in schema.items()
            for end in ("_low", "_high")
            if name in estimated
        }
        return pl.DataFrame(
            [_row(column, estimated) for column in self.columns.values()], schema | ends
        )

    def to_json(self) -> str:
        """All of it, as `aliquot profile --json` prints it.

        >>> profile.to_json()[:15]
        '{"exact": true,'
        """
        fields = {"exact": self.exact, **plain(self)}
        for own in (fields, *fields["columns"].values()):
            if not own["estimates"]:
                del own["estimates"]
        return json.dumps(fields, ensure_ascii=False)


def _row(column: ColumnProfile, estimated: Iterable[str]) -> dict[str, Any]:
    row = {**vars(column), "column": column.name}
    figures = {"distinct": column.distinct} | {name: column.figure(name) for name in estimated}
    if column.mad:
        figures |= {**column.quantiles, "mad": column.mad}
    for name, figure in figures.items():
        row |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
    row |= {n: str(end) for n, end in row.items() if n[:3] in ("min", "max") and end is not None}
    return {name: float(cell) if isinstance(cell, Decimal) else cell for name, cell in row.items()}


def is_small(rows: int, columns: int, size: int) -> bool:
    return rows * columns <= EXACT_CELLS and size <= EXACT_BYTES


def profile_table(reader: Reader, progress: Progress) -> Profile:
    """Profile a table that fits in memory, exactly and without shuffling it."""
    return execute(reader, _Profiler(reader.source.name), executor=Executor(), progress=progress)


def profile_blocks(
    blocks: Blocks,
    recorded: Mapping[str, tuple[pl.DataFrame, Range]],
    *,
    fraction: float | None,
    seed: int,
    confidence: float,
    progress: Progress,
) -> Profile:
    """Profile a dataset from a fixed amount of it, or from the `fraction` asked for.

    It takes no pass unless that is asked for. `recorded` is as in `Tail`.
    """
    names, order, row_bytes = blocks.schema.names, blocks.order(seed), blocks.manifest.row_bytes
    fits = is_small(blocks.table_rows, len(names), blocks.table_rows * row_bytes)
    usual = len(order) if fits else _usual_blocks(blocks, order)
    count = usual if fraction is None else blocks.count_for(fraction)
    drawn = order[:count] if count <= len(order) else None
    tail = Tail(blocks, recorded)
    rows_read, n_rows = _rows(tail, drawn, confidence)
    if rows_read > _MOST_ROWS:
        raise LimitError(
            f"A profile holds whole columns in memory, so it reads at most {_MOST_ROWS:,} rows, "
            f"not {rows_read:,}. Give a fraction below "
            f"{min(_MOST_ROWS / n_rows.value, blocks.share_held):.2g}."
        )

    def run(profiler: _OfRows[R], drawn: Integers | None) -> R:
        return execute(blocks, profiler, drawn=drawn, confidence=confidence, executor=Executor())

    columns: dict[str, ColumnProfile] = {}
    if count > usual and not fits:
        # Only the columns' own profiles use more rows, a few columns at a time.
        each = max(1, len(names) * EXACT_BYTES // max(rows_read * row_bytes, 1))
        for start in range(0, len(names), each):
            progress("Profiling", start / len(names))
            columns |= run(_ColumnProfiler(tail, names[start : start + each]), drawn)
    profiler = _Profiler(blocks.manifest.source, tail, columns)
    profile = run(profiler, order[:usual] if columns else drawn)
    read = blocks.table_rows if drawn is None else int(blocks.sizes[drawn].sum())
    return replace(
        profile,
        n_rows=int(n_rows.value),
        rows_read=rows_read,
        fraction=read / blocks.table_rows if blocks.table_rows else 1.0,
        estimates={} if n_rows.exact else {"n_rows": n_rows},
    )


def _usual_blocks(blocks: Blocks, order: Integers) -> int:
    """Where rules keep few rows, more blocks are read, up to a fifth of the table."""
    width, row_bytes = len(blocks.schema), blocks.manifest.row_bytes
    rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // width, EXACT_BYTES // row_bytes)
    count = max(1, round(rows / blocks.sizes[0]))
    if not blocks.keeps_every_row:
        kept = blocks.collect(order[:count], [ROW]).height
        growth = min(_MOST_GROWTH, rows / _MOST_GROWTH / max(kept, 1))
        count = max(count, min(round(count * growth), blocks.count_for(_MOST_READ)))
    return min(count, len(order))


def _rows(tail: Tail, drawn: Integers | None, confidence: float) -> tuple[int, Figure]:
    """Those that the rules keep: of the blocks `drawn` or else of all rows, and of the table."""
    blocks = tail.blocks
    if drawn is None:
        return blocks.n_rows, Figure.exactly(blocks.n_rows)
    read = int(blocks.sizes[drawn].sum())
    if blocks.keeps_every_row:
        return read, Figure.exactly(blocks.table_rows)
    kept, places = blocks.collect(drawn, [ROW])[ROW], tail.places
    hits = len(kept.filter(~kept.is_in(places[ROW].implode())))
    read -= int(np.isin(places[BLOCK].to_numpy(), drawn).sum())
    [rest] = intervals.counts([hits], read, blocks.table_rows - places.height, confidence)
    value, low, high = (end + tail.rows.height for end in (rest.value, rest.low, rest.high))
    return len(kept), Figure(value, low, high, rest.exact)


class _OfRows(Listing[pl.DataFrame, R]):
    def __init__(self, tail: Tail | None) -> None:
        """Without the `tail` and its blocks, the sample must be the whole table."""
        self.tail = tail
        if tail:
            self.tail_places = tail.places

    def partial(self, batch: Batch) -> list[pl.DataFrame]:
        return [batch.stored()]

    def joined(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """The first has no rows, and would only cause a copy."""
        return pl.concat(frames[1:] or frames, rechunk=True).drop(PART, strict=False)

    def in_tail(self, stored: pl.DataFrame) -> pl.Series:
        return stored[ROW].is_in(self.tail_places[ROW].implode())

    def summarise(
        self, stored: pl.DataFrame, parsed: pl.DataFrame, sample: Sample
    ) -> dict[str, ColumnProfile]:
        tail, names = self.tail, [name for name in stored.columns if name != ROW]
        recorded = {name for name in names if tail and tail.blocks.known_stats(name)}
        unknown = sample.schema.select(name for name in names if name not in recorded)
        if len(unknown) and sample.exact:
            stats = BlockStats.of(unknown, pack(stored[unknown.names]), [stored.height])
        elif len(unknown):
            in_tail = self.in_tail(stored)

        def scan(name: str) -> Iterator[pl.Series]:
            assert tail, "only a sample needs the other rows"
            return (pl.Series(part[name]) for part in every_row(tail.blocks, [name], silent))

        def one(name: str) -> ColumnProfile:
            column, values = sample.schema[name], cells(parsed, name)
            if tail and name in recorded:
                known, distinct = tail.blocks.stats, tail.blocks.known_distinct(name)
                profile = summarise(column, values, known, distinct, sample.confidence, scan)
            elif tail and not sample.exact:
                profile = estimate_column(column, cells(stored, name), in_tail, tail, sample)
            else:
                profile = summarise(column, values, stats, None, sample.confidence, scan)
            return as_approximate(profile) if column.is_rounded else profile

        return dict(zip(names, Executor(threads_for(stored.height)).map(one, names), strict=True))


class _ColumnProfiler(_OfRows[dict[str, ColumnProfile]]):
    def __init__(self, tail: Tail, names: list[str]) -> None:
        super().__init__(tail)
        self.columns = names

    def result(self, state: list[pl.DataFrame], sample: Sample) -> dict[str, ColumnProfile]:
        stored = self.joined(state)
        return self.summarise(stored, sample.schema.parse(stored), sample)


class _Profiler(_OfRows[Profile]):
    def __init__(
        self,
        source: str,
        tail: Tail | None = None,
        known: Mapping[str, ColumnProfile] | None = None,
    ) -> None:
        """`known` are the columns' profiles, if they were made from a larger sample."""
        super().__init__(tail)
        self.source, self.known = source, known

    def result(self, state: list[pl.DataFrame], sample: Sample) -> Profile:
        schema, stored = sample.schema, self.joined(state)
        parsed = schema.parse(stored)
        columns = dict(self.known or self.summarise(stored, parsed, sample))
        associations = [
            *self._correlations(parsed, columns, sample),
            *categorical_associations(parsed, columns, sample),
        ]
        with_nulls = schema.select(name for name, column in columns.items() if column.missing)
        notes = self.tail.blocks.manifest.notes if self.tail else sample.notes
        return Profile(
            source=self.source,
            n_rows=stored.height,
            rows_read=stored.height,
            confidence=sample.confidence,
            columns=columns,
            associations=associations,
            missing_patterns=missing_patterns(stored, with_nulls, sample),
            alerts=find_alerts(columns, associations, parsed, is_exact=sample.exact),
            notes=[*notes, *_unbounded(columns)],
        )

    def _correlations(
        self, parsed: pl.DataFrame, columns: Mapping[str, ColumnProfile], sample: Sample
    ) -> list[Association]:
        if (tail := self.tail) is None or sample.exact:
            return correlations(parsed, parsed.clear(), columns, sample)
        rest, certain = parsed.filter(~self.in_tail(parsed)), sample.schema.parse(tail.rows)
        changed = [name for name in columns if not tail.blocks.is_stored(name)]
        return correlations(rest, certain, columns, sample, changed, tail.rest_range)


def _unbounded(columns: Mapping[str, ColumnProfile]) -> Iterator[str]:
    for name, column in columns.items():
        if (mean := column.estimates.get("mean")) and math.isinf(mean.high - mean.low):
            yield (
                f"Rules make the values of {name!r}, so no sample bounds its mean, spread or "
                "correlations. A fraction of 1 reads every row."
            )
