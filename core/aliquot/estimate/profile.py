"""A table's profile: every column, how columns go together, and what stands out."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any

import polars as pl

from aliquot.blocks.facts import Facts
from aliquot.blocks.packing import pack
from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW, Integers, cells, check_names
from aliquot.errors import LimitError
from aliquot.estimate import recorded
from aliquot.estimate.alerts import Alert, duplicate_columns, find_alerts
from aliquot.estimate.associations import Association, categorical_associations, correlations
from aliquot.estimate.patterns import MissingPattern, missing_patterns
from aliquot.estimate.requests import check_confidence, check_fraction
from aliquot.estimate.summary import QUANTILES, ColumnProfile, summarise
from aliquot.results import Figure, Result, plain
from aliquot.sources.reader import Reader
from aliquot.tasks import Progress, Runner, silent

EXACT_CELLS = 15 * 10**6
"""A table of up to this many cells is small enough to profile exactly."""
EXACT_BYTES = 250 * 10**6
_SAMPLE_ROWS, _SAMPLE_CELLS = 200_000, 4 * 10**6
_MOST_ROWS = 50 * 10**6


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
    layout, order, row_bytes = blocks.layout, blocks.order(seed), blocks.manifest.row_bytes
    usual = len(order)
    if not is_small(total := int(blocks.sizes.sum()), len(layout), total * row_bytes):
        rows = min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(layout), EXACT_BYTES // row_bytes)
        usual = max(1, round(rows / blocks.sizes[0]))
    drawn = order[: usual if fraction is None else math.ceil(check_fraction(fraction) * len(order))]
    rows_read = int(blocks.facts.rows_by_block()[drawn].sum())
    if rows_read > _MOST_ROWS:
        raise LimitError(
            f"A profile holds whole columns in memory, so it reads at most {_MOST_ROWS:,} rows, "
            f"not {rows_read:,}. Give a fraction below {_MOST_ROWS / blocks.n_rows:.2g}."
        )
    stored = blocks.collect(drawn[:usual], [*layout.names, ROW])
    parts: Iterable[pl.DataFrame] = []
    if len(drawn) > usual:
        each = max(1, len(layout) * EXACT_BYTES // max(rows_read * row_bytes, 1))
        parts = _column_groups(blocks, drawn, each, progress)
    is_whole = stored.height == blocks.n_rows
    tail_rows = None if is_whole else recorded.tail_rows(blocks, progress)
    table = _Table(blocks.facts, blocks.n_rows, blocks.distinct, tail_rows, partial(_scan, blocks))
    profile = table.profile(stored, parts, confidence)
    return replace(
        profile, source=blocks.manifest.source, rows_read=rows_read, notes=blocks.manifest.notes
    )


def _scan(blocks: Blocks, name: str) -> Iterator[pl.Series]:
    return (pl.Series(part[name]) for part in blocks.scan_parsed([name], silent))


def _column_groups(
    blocks: Blocks, drawn: Integers, each: int, progress: Progress
) -> Iterator[pl.DataFrame]:
    names = blocks.layout.names
    for start in range(0, len(names), each):
        progress("Profiling", start / len(names))
        yield blocks.layout.parse(blocks.collect(drawn, names[start : start + each]))


def profile_whole(reader: Reader, stored: pl.DataFrame) -> Profile:
    """Profile a table that is in memory, exactly and without shuffling it."""
    facts = Facts.of(reader.layout, pack(stored), [stored.height])
    profile = _Table(facts, stored.height, {}, None).profile(stored, [], confidence=0.95)
    return replace(profile, source=reader.source.name, notes=reader.notes)


@dataclass(frozen=True)
class _Table:
    facts: Facts
    n_rows: int
    distinct: dict[str, Figure]
    tail_rows: pl.DataFrame | None
    scan: Callable[[str], Iterable[pl.Series]] = lambda _: ()

    def profile(
        self, stored: pl.DataFrame, more: Iterable[pl.DataFrame], confidence: float
    ) -> Profile:
        """Profile a sample. `more` may hold further rows, parsed, a few columns at a time."""
        layout = self.facts.layout
        parsed = layout.parse(stored.rechunk())
        columns = {
            c.name: c for part in more or [parsed] for c in self._summarise(part, confidence)
        }
        rest, tail = parsed, parsed.clear()
        if self.tail_rows is not None:
            tail = layout.parse(self.tail_rows)
            rest = parsed.filter(~parsed[ROW].is_in(tail[ROW].implode()))
        associations = [
            *correlations(rest, tail, self.n_rows, columns, confidence),
            *categorical_associations(parsed, self.n_rows, columns, confidence),
        ]
        gappy = layout.select(name for name, column in columns.items() if column.missing)
        duplicates = duplicate_columns(parsed, self.facts)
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
                self.facts,
                self.distinct.get(c.name),
                confidence,
                self.scan,
            )
            for c in self.facts.layout
            if c.name in parsed
        ]
        return list(Runner.for_rows(parsed.height).run(tasks))
