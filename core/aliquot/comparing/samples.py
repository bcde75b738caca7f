"""One of two tables that are compared: a random sample of it, and what is known exactly."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from aliquot.cleaning.compiler import Mode
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Rule, describe
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import cells
from aliquot.engine.executor import Progress
from aliquot.engine.results import Figure
from aliquot.errors import RuleError
from aliquot.exploring.differences import CONFIDENCE
from aliquot.exploring.drawing import Drawn, draw
from aliquot.exploring.looks import Plan
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks
from aliquot.stats.intervals import count_bounds

_MOST_ROWS, _FEWEST_ROWS, _CELLS = 100_000, 5000, 4 * 10**6


@dataclass(frozen=True)
class Count:
    """So many `hits` among the rows `read`, of a table of up to `size` rows."""

    hits: int
    read: int
    size: int

    @property
    def share(self) -> Figure:
        if self.read == self.size:
            return Figure.exactly(self.hits / max(self.size, 1))
        low, high = count_bounds(self.hits, self.read, self.size, CONFIDENCE)
        return Figure(
            self.hits / max(self.read, 1), float(low / self.size), float(high / self.size)
        )


@dataclass(frozen=True)
class ValueCounts:
    values: pl.Series
    rows: pl.Series
    read: int


@dataclass(frozen=True)
class TableSample:
    blocks: Blocks
    stored: Drawn
    parsed: pl.DataFrame

    @classmethod
    def of(cls, blocks: Blocks, names: list[str], plan: Plan) -> Self:
        """Of those of the named columns that the table has, and else of any, to count rows in."""
        names = [name for name in names if name in blocks.schema] or blocks.schema.names[:1]
        most = min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS // len(names)))
        stored = draw(blocks, names, None, plan, most).inside
        if blocks.keeps_every_row:
            stored = replace(stored, count=Figure.exactly(blocks.table_rows))
        return cls(blocks, stored, blocks.schema.parse(stored.rows))

    def gaps(self, name: str) -> tuple[Count, Count]:
        """A column's missing cells, and its errors."""
        size = self.stored.size
        if known := self.blocks.known_stats(name):
            return Count(known.missing, size, size), Count(known.errors, size, size)
        missing = int(self.blocks.schema[name].is_missing(cells(self.stored.rows, name)).sum())
        errors, read = self.parsed[name].null_count() - missing, self.parsed.height
        return Count(missing, read, size), Count(errors, read, size)

    def value_counts(self, name: str) -> ValueCounts:
        """Among all the table's rows if the column has few values, and else in the sample."""
        if (known := self.blocks.known_values(name)) and known.is_exact:
            return ValueCounts(known.values.alias(""), pl.Series(known.counts), self.stored.size)
        values, rows = cells(self.parsed, name).value_counts(name="rows")
        return ValueCounts(values, rows, self.parsed.height)

    def can_compare(self, name: str) -> bool:
        """Whether it has the column, and that holds no lists or the like."""
        if name not in self.parsed:
            return False
        return self.blocks.schema[name].kind != "other" or self.parsed[name].dtype == pl.Null

    def has_values(self, name: str) -> bool:
        """A column without any has no type of its own."""
        missing, _ = self.gaps(name)
        return missing.hits < missing.read


def type_of(column: Column) -> str:
    """Decimals are numbers and times of day are text, as they would be in a text file."""
    if column.parsed_dtype == pl.Time:
        return "text"
    return "number" if column.parsed_dtype.is_decimal() else column.type_name


def alike(one: pl.Series, other: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Two columns' values in one type, so that 1 is 1.0 and a day is its midnight."""
    if not one.count() or not other.count():
        typed = one if one.count() else other
        one, other = (own if own.count() else typed.clear(len(own)) for own in (one, other))
    types = one.dtype, other.dtype
    if one.dtype == other.dtype and one.dtype not in (pl.Categorical, pl.Enum):
        return one, other
    if all(dtype in (pl.Date, pl.Datetime) for dtype in types):
        return one.cast(pl.Datetime("us")), other.cast(pl.Datetime("us"))  # In UTC.
    if all(dtype == pl.Duration for dtype in types):
        return one.dt.cast_time_unit("us"), other.dt.cast_time_unit("us")
    if pl.Time in types and pl.String in types:
        return _times(one), _times(other)
    if _is_whole(one) and _is_whole(other):
        return one.cast(pl.Int64), other.cast(pl.Int64)
    if any(dtype.is_numeric() for dtype in types) and not any(t.is_temporal() for t in types):
        # The narrower float decides, as its 0.1 is not the wider one's.
        floats = next((own for own in (pl.Float16, pl.Float32) if own in types), pl.Float64)
        return _numbers(one).cast(floats), _numbers(other).cast(floats)
    return _text(one), _text(other)


def _is_whole(values: pl.Series) -> bool:
    is_integer = values.dtype.is_integer() or values.dtype == pl.Boolean
    return is_integer and values.cast(pl.Int64, strict=False).count() == values.count()


def _numbers(values: pl.Series) -> pl.Series:
    """Text that is no number is as good as missing."""
    is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
    return (_text(values).str.strip_chars() if is_text else values).cast(pl.Float64, strict=False)


def _times(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Time:
        return values
    with_seconds = values.str.strip_chars().str.replace(r"^(\d+:\d+)$", "${1}:00")
    return with_seconds.str.to_time("%H:%M:%S%.f", strict=False)


def _text(values: pl.Series) -> pl.Series:
    return values.dt.to_string("iso") if values.dtype == pl.Duration else values.cast(pl.String)


def under_fitting_rules(
    blocks: Blocks, rules: Rules, mode: Mode, progress: Progress
) -> tuple[CleanedBlocks, list[str]]:
    """Under those of the rules that suit the table's columns, with a sentence on each other one."""
    with suppress(RuleError):
        return CleanedBlocks.of(blocks, rules, mode, progress), []
    view, fitting, misfits = CleanedBlocks.of(blocks), list[Rule](), []
    for rule in rules:
        try:
            view = CleanedBlocks.of(blocks, Rules([*fitting, rule]), mode, progress)
            fitting.append(rule)
        except RuleError as error:
            misfits.append(
                f"The rule to {describe(rule)} cannot run: {str(error).partition(': ')[2]}"
            )
    return view, misfits
