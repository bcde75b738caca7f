"""A table's profile: every column, how columns go together, and what stands out."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Literal, get_args

import polars as pl

from aliquot.engine.columns import ROW, Integers, cells, check_names
from aliquot.engine.executor import Executor, Progress, silent, threads_for
from aliquot.engine.formatting import counted, format_share
from aliquot.engine.results import Result, plain
from aliquot.errors import LimitError
from aliquot.io.reader import Reader
from aliquot.sampling.aggregate import Batch, Sample, every_row, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.blockwise import Listing
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.packing import pack
from aliquot.stats.associations import (
    Association,
    MissingPattern,
    categorical_associations,
    correlations,
    missing_patterns,
)
from aliquot.stats.column_profile import QUANTILES, ColumnProfile, as_approximate, summarise

AlertKind = Literal[
    "errors",
    "empty",
    "constant",
    "duplicate columns",
    "highly correlated",
    "identifier-like",
    "mostly missing",
    "mostly zero",
]

MOSTLY_MISSING, MOSTLY_ZERO, CORRELATED, IDENTIFIER = 0.5, 0.8, 0.9, 0.98
_FEWEST_FOR_IDENTIFIER = 20

EXACT_CELLS = 15 * 10**6
"""A table of up to this many cells is small enough to profile exactly."""
EXACT_BYTES = 250 * 10**6
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 4 * 10**6
_MOST_ROWS = 50 * 10**6


@dataclass(frozen=True)
class Alert:
    kind: AlertKind
    columns: list[str]
    detail: str


@dataclass(frozen=True, repr=False)
class Profile(Result):
    """Every column's statistics, how the columns go together, and what stands out.

    `profile[name]` gives one column. Its plain numbers are exact, and a `Figure` says whether it is.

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

    @property
    def exact(self) -> bool:
        """Whether every row was read."""
        return self.rows_read == self.n_rows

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
        return pl.DataFrame([_row(column) for column in self.columns.values()], schema)

    def to_json(self) -> str:
        """All of it, as `aliquot profile --json` prints it.

        >>> profile.to_json()[:15]
        '{"exact": true,'
        """
        return json.dumps({"exact": self.exact, **plain(self)}, ensure_ascii=False)


def _row(column: ColumnProfile) -> dict[str, Any]:
    ends = {"min": column.min, "max": column.max}
    row = {**vars(column), "column": column.name}
    row |= {name: None if end is None else str(end) for name, end in ends.items()}
    figures = {"distinct": column.distinct}
    if column.mad:
        figures |= {**column.quantiles, "mad": column.mad}
    for name, figure in figures.items():
        row |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
    return {name: float(cell) if isinstance(cell, Decimal) else cell for name, cell in row.items()}


def is_small(rows: int, columns: int, size: int) -> bool:
    return rows * columns <= EXACT_CELLS and size <= EXACT_BYTES


def profile_table(reader: Reader, progress: Progress) -> Profile:
    """Profile a table that fits in memory, exactly and without shuffling it."""
    return execute(reader, _Profiler(reader.source.name), executor=Executor(), progress=progress)


def profile_blocks(
    blocks: Blocks,
    tail_rows: Callable[[], pl.DataFrame],
    *,
    fraction: float | None,
    seed: int,
    confidence: float,
    progress: Progress,
) -> Profile:
    """Profile a dataset from a fixed amount of it, or from the `fraction` asked for.

    `tail_rows` gives the rows that correlations evaluate exactly, if those are from a sample.
    """
    names, order, row_bytes = blocks.schema.names, blocks.order(seed), blocks.manifest.row_bytes
    usual = len(order)
    if not is_small(blocks.table_rows, len(names), blocks.table_rows * row_bytes):
        rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names), EXACT_BYTES // row_bytes)
        usual = min(usual, max(1, round(rows / blocks.sizes[0])))
    count = usual if fraction is None else blocks.count_for(fraction)
    drawn = order[:count] if count <= len(order) else None
    rows_read = blocks.n_rows if drawn is None else _rows_in(blocks, drawn)
    if rows_read > _MOST_ROWS:
        raise LimitError(
            f"A profile holds whole columns in memory, so it reads at most {_MOST_ROWS:,} rows, "
            f"not {rows_read:,}. Give a fraction below {_MOST_ROWS / blocks.n_rows:.2g}."
        )
    here = Executor()
    columns: dict[str, ColumnProfile] = {}
    if count > usual:  # Only the columns' own profiles use more rows, a few columns at a time.
        each = max(1, len(names) * EXACT_BYTES // max(rows_read * row_bytes, 1))
        for start in range(0, len(names), each):
            progress("Profiling", start / len(names))
            some = _ColumnProfiler(blocks, names[start : start + each])
            columns |= execute(blocks, some, drawn=drawn, confidence=confidence, executor=here)
    profiler = _Profiler(blocks.manifest.source, blocks, tail_rows, columns)
    drawn = order[: min(count, usual)]
    profile = execute(blocks, profiler, drawn=drawn, confidence=confidence, executor=here)
    return replace(profile, rows_read=rows_read)


def _rows_in(blocks: Blocks, drawn: Integers) -> int:
    sizes = blocks.sizes if blocks.keeps_every_row else blocks.stats.rows_by_block()
    return int(sizes[drawn].sum())


@dataclass(frozen=True)
class _ColumnProfiler(Listing[pl.DataFrame, dict[str, ColumnProfile]]):
    blocks: Blocks
    columns: list[str]

    def partial(self, batch: Batch) -> list[pl.DataFrame]:
        return [batch.parsed()[self.columns]]

    def result(self, state: list[pl.DataFrame], sample: Sample) -> dict[str, ColumnProfile]:
        return _summarise(_joined(state), self.blocks.stats, self.blocks, sample.confidence)


@dataclass(frozen=True)
class _Profiler(Listing[pl.DataFrame, Profile]):
    source: str
    blocks: Blocks | None = None
    """They know the whole table's statistics. Without them, the sample must be the whole table."""
    tail_rows: Callable[[], pl.DataFrame] | None = None
    known: Mapping[str, ColumnProfile] | None = None
    """The columns' profiles, if they were made from a larger sample."""

    def partial(self, batch: Batch) -> list[pl.DataFrame]:
        return [batch.stored()]

    def result(self, state: list[pl.DataFrame], sample: Sample) -> Profile:
        schema, confidence = sample.schema, sample.confidence
        stored = _joined(state)
        if self.blocks is None:
            stored = stored[schema.names]
            stats, total = BlockStats.of(schema, pack(stored), [stored.height]), stored.height
        else:
            stats, total = self.blocks.stats, self.blocks.n_rows
        parsed, is_whole = schema.parse(stored), stored.height == total
        columns = dict(self.known or _summarise(parsed, stats, self.blocks, confidence))
        rest, tail = parsed, parsed.clear()
        if self.tail_rows and not is_whole:
            tail = schema.parse(self.tail_rows())
            rest = parsed.filter(~parsed[ROW].is_in(tail[ROW].implode()))
        associations = [
            *correlations(rest, tail, total, columns, confidence),
            *categorical_associations(parsed, total, columns, confidence),
        ]
        with_nulls = schema.select(name for name, column in columns.items() if column.missing)
        duplicates = _duplicate_columns(parsed, stats)
        return Profile(
            source=self.source,
            n_rows=total,
            rows_read=stored.height,
            confidence=confidence,
            columns=columns,
            associations=associations,
            missing_patterns=missing_patterns(stored, with_nulls, total, confidence),
            alerts=_find_alerts(columns, associations, duplicates, is_exact=is_whole),
            notes=list(sample.notes),
        )


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """The first has no rows, and would only cause a copy."""
    return pl.concat(frames[1:] or frames, rechunk=True)


def _summarise(
    parsed: pl.DataFrame, stats: BlockStats, blocks: Blocks | None, confidence: float
) -> dict[str, ColumnProfile]:
    distinct = {} if blocks is None else blocks.distinct

    def scan(name: str) -> Iterator[pl.Series]:
        assert blocks is not None, "only a sample needs the other rows"
        return (pl.Series(part[name]) for part in every_row(blocks, [name], silent))

    def one(name: str) -> ColumnProfile:
        column, values = stats.schema[name], cells(parsed, name)
        profile = summarise(column, values, stats, distinct.get(name), confidence, scan)
        return as_approximate(profile) if column.is_rounded else profile

    names = [name for name in parsed.columns if name != ROW]
    return dict(zip(names, Executor(threads_for(parsed.height)).map(one, names), strict=True))


def _find_alerts(
    columns: Mapping[str, ColumnProfile],
    associations: Sequence[Association],
    duplicates: Sequence[list[str]],
    *,
    is_exact: bool,
) -> list[Alert]:
    evidence = "in every row" if is_exact else "in every row read, and in every block's totals"
    copies = {name for group in duplicates for name in group[1:]}
    alerts = [
        *(alert for column in columns.values() for alert in _about(column)),
        *(Alert("duplicate columns", group, f"equal {evidence}") for group in duplicates),
        *(
            Alert("highly correlated", [pair.first, pair.second], _describe(pair))
            for pair in sorted(associations, key=lambda pair: -abs(pair.strength.value))
            if _is_strong(pair, columns) and copies.isdisjoint((pair.first, pair.second))
        ),
    ]
    return sorted(alerts, key=lambda alert: get_args(AlertKind).index(alert.kind))


def _about(column: ColumnProfile) -> Iterator[Alert]:
    name, rows = [column.name], column.count + column.missing + column.errors
    if column.errors:
        yield Alert("errors", name, f"{counted(column.errors, 'cell')} not a valid {column.type}")
    if rows and column.missing == rows:
        yield Alert("empty", name, "every cell is missing")
    elif column.missing > MOSTLY_MISSING * rows:
        yield Alert("mostly missing", name, f"{format_share(column.missing / rows)} missing")
    if column.distinct.value == 1 and column.count > 1:
        yield Alert(
            "constant", name, "one value" + (", where not missing" if column.missing else "")
        )
    elif column.zeros and column.zeros > MOSTLY_ZERO * rows:
        yield Alert("mostly zero", name, f"{format_share(column.zeros / rows)} zeros")
    is_unique = column.distinct.high >= IDENTIFIER * column.count >= _FEWEST_FOR_IDENTIFIER
    if is_unique and column.type in ("text", "integer"):
        yield Alert("identifier-like", name, "nearly every value occurs once")


def _is_strong(pair: Association, columns: Mapping[str, ColumnProfile]) -> bool:
    """Pearson's r speaks for a pair of numbers, even if they have few values."""
    are_numbers = columns[pair.first].kind == columns[pair.second].kind == "number"
    is_sure = pair.strength.low > CORRELATED / 2 or pair.strength.high < -CORRELATED / 2
    return (
        abs(pair.strength.value) >= CORRELATED
        and is_sure
        and are_numbers == (pair.measure == "pearson")
    )


def _describe(pair: Association) -> str:
    measure = "Pearson's r" if pair.measure == "pearson" else "Cramér's V"
    return f"{measure} {'= ' if pair.strength.exact else ''}{pair.strength}"


def _duplicate_columns(parsed: pl.DataFrame, stats: BlockStats) -> list[list[str]]:
    """Groups of varying columns that agree in a sample, and in the statistics of every block."""
    alike = defaultdict(list)
    for position, column in enumerate(stats.schema):
        known = stats[column.name]
        if known.count and (known.min != known.max or column.kind == "other"):
            totals = stats.numbers[:, position].tobytes()
            alike[totals, str(known.min), str(known.max), str(column.parsed_dtype)].append(
                column.name
            )
    equal = defaultdict(list)
    for group, names in enumerate(names for names in alike.values() if len(names) > 1):
        for name in names:
            digest = hashlib.sha256(cells(parsed, name).hash().to_numpy().tobytes()).digest()
            equal[group, digest].append(name)
    return [names for names in equal.values() if len(names) > 1]
