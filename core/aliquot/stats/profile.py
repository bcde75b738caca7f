"""A table's profile: every column, how columns go together, and what stands out."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any, Literal, get_args

import polars as pl

from aliquot.engine.columns import ROW, Integers, cells, check_names
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.engine.formatting import counted, format_share
from aliquot.engine.options import check_confidence, check_fraction
from aliquot.engine.results import Figure, Result, plain
from aliquot.errors import LimitError
from aliquot.io.reader import Reader
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.packing import pack
from aliquot.sql import expression_stats
from aliquot.stats.associations import (
    Association,
    MissingPattern,
    categorical_associations,
    correlations,
    missing_patterns,
)
from aliquot.stats.column_profile import QUANTILES, ColumnProfile, summarise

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


def find_alerts(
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


def duplicate_columns(parsed: pl.DataFrame, stats: BlockStats) -> list[list[str]]:
    """Groups of varying columns that agree in a sample, and in the facts of every block."""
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


@dataclass(frozen=True, repr=False)
class Profile(Result):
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
        return self.rows_read == self.n_rows

    def __getitem__(self, name: str) -> ColumnProfile:
        check_names([name], self.columns)
        return self.columns[name]

    def __repr__(self) -> str:
        return f"Profile of {self.n_rows:,} rows, {self.rows_read:,} read\n{self.to_frame()}"

    def to_frame(self) -> pl.DataFrame:
        """One row for each column. Estimates come with their `_low` and `_high`."""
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


def profile_blocks(
    blocks: Blocks, *, fraction: float | None, seed: int, confidence: float, progress: Progress
) -> Profile:
    """Profile a dataset from a fixed amount of it, or from the `fraction` asked for."""
    check_confidence(confidence)
    schema, order, row_bytes = blocks.schema, blocks.order(seed), blocks.manifest.row_bytes
    usual = len(order)
    if not is_small(total := blocks.table_rows, len(schema), total * row_bytes):
        rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(schema), EXACT_BYTES // row_bytes)
        usual = max(1, round(rows / blocks.sizes[0]))
    drawn = order[: usual if fraction is None else math.ceil(check_fraction(fraction) * len(order))]
    rows_read = int(blocks.stats.rows_by_block()[drawn].sum())
    if rows_read > _MOST_ROWS:
        raise LimitError(
            f"A profile holds whole columns in memory, so it reads at most {_MOST_ROWS:,} rows, "
            f"not {rows_read:,}. Give a fraction below {_MOST_ROWS / blocks.n_rows:.2g}."
        )
    stored = blocks.collect(drawn[:usual], [*schema.names, ROW])
    parts: Iterable[pl.DataFrame] = []
    if len(drawn) > usual:
        each = max(1, len(schema) * EXACT_BYTES // max(rows_read * row_bytes, 1))
        parts = _column_groups(blocks, drawn, each, progress)
    is_whole = stored.height == blocks.n_rows
    tail_rows = None if is_whole else expression_stats.tail_rows(blocks, progress)
    table = _Profiler(
        blocks.stats, blocks.n_rows, blocks.distinct, tail_rows, partial(_scan, blocks)
    )
    profile = table.profile(stored, parts, confidence)
    return replace(
        profile, source=blocks.manifest.source, rows_read=rows_read, notes=blocks.manifest.notes
    )


def _scan(blocks: Blocks, name: str) -> Iterator[pl.Series]:
    return (pl.Series(part[name]) for part in blocks.scan_parsed([name], silent))


def _column_groups(
    blocks: Blocks, drawn: Integers, each: int, progress: Progress
) -> Iterator[pl.DataFrame]:
    names = blocks.schema.names
    for start in range(0, len(names), each):
        progress("Profiling", start / len(names))
        yield blocks.schema.parse(blocks.collect(drawn, names[start : start + each]))


def profile_whole(reader: Reader, stored: pl.DataFrame) -> Profile:
    """Profile a table that is in memory, exactly and without shuffling it."""
    stats = BlockStats.of(reader.schema, pack(stored), [stored.height])
    profile = _Profiler(stats, stored.height, {}, None).profile(stored, [], confidence=0.95)
    return replace(profile, source=reader.source.name, notes=reader.notes)


@dataclass(frozen=True)
class _Profiler:
    stats: BlockStats
    n_rows: int
    distinct: dict[str, Figure]
    tail_rows: pl.DataFrame | None
    scan: Callable[[str], Iterable[pl.Series]] = lambda _: ()

    def profile(
        self, stored: pl.DataFrame, more: Iterable[pl.DataFrame], confidence: float
    ) -> Profile:
        """Profile a sample. `more` may hold further rows, parsed, a few columns at a time."""
        schema = self.stats.schema
        parsed = schema.parse(stored.rechunk())
        columns = {
            c.name: c for part in more or [parsed] for c in self._summarise(part, confidence)
        }
        rest, tail = parsed, parsed.clear()
        if self.tail_rows is not None:
            tail = schema.parse(self.tail_rows)
            rest = parsed.filter(~parsed[ROW].is_in(tail[ROW].implode()))
        associations = [
            *correlations(rest, tail, self.n_rows, columns, confidence),
            *categorical_associations(parsed, self.n_rows, columns, confidence),
        ]
        gappy = schema.select(name for name, column in columns.items() if column.missing)
        duplicates = duplicate_columns(parsed, self.stats)
        return Profile(
            source="",
            n_rows=self.n_rows,
            rows_read=stored.height,
            confidence=confidence,
            columns=columns,
            associations=associations,
            missing_patterns=missing_patterns(stored, gappy, self.n_rows, confidence),
            alerts=find_alerts(
                columns, associations, duplicates, is_exact=stored.height == self.n_rows
            ),
            notes=[],
        )

    def _summarise(self, parsed: pl.DataFrame, confidence: float) -> list[ColumnProfile]:
        tasks = [
            partial(
                summarise,
                c,
                cells(parsed, c.name),
                self.stats,
                self.distinct.get(c.name),
                confidence,
                self.scan,
            )
            for c in self.stats.schema
            if c.name in parsed
        ]
        return list(Executor.for_rows(parsed.height).run(tasks))
