"""Two tables side by side: their schemas, rows, gaps, categories, and each column's drift."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.comparing.samples import Count, TableSample, alike, type_of
from aliquot.comparing.shares import NOTABLE_POINTS, ShareChange, chance_of_hits, share_changes
from aliquot.engine.columns import cells, check_names
from aliquot.engine.executor import Progress, part_of
from aliquot.engine.results import Figure, Result
from aliquot.exploring.differences import Difference, differences
from aliquot.exploring.looks import Plan
from aliquot.sampling.blocks import Blocks
from aliquot.stats.drift import ALARM, MOST_CODES

ADDED, REMOVED, TYPE, VALUES, SHARES, MISSING, ERRORS, NEW, VANISHED, NO_ROWS = (
    *("added", "removed", "type", "values", "shares", "missing", "errors"),
    *("new categories", "vanished categories", "no rows"),
)
_NOTABLE_FACTOR, _MOST_WORDS = 2, 1000

_FRAME = {
    "column": pl.String,
    "changed": pl.Boolean,
    "changes": pl.String,
    **dict.fromkeys(("distance", "low", "high", "p_value"), pl.Float64),
    **dict.fromkeys(("measure", "type_before", "type_after"), pl.String),
    **dict.fromkeys(("missing_before", "missing_after", "error_before", "error_after"), pl.Float64),
    **dict.fromkeys(("new_categories", "vanished_categories"), pl.Int64),
}
_CATEGORIES = {
    **dict.fromkeys(("column", "change", "value"), pl.String),
    **dict.fromkeys(("share", "low", "high"), pl.Float64),
    "significant": pl.Boolean,
}


@dataclass(frozen=True)
class ColumnSummary:
    """A column in one of the tables. The figures are shares of its rows."""

    type: str
    missing: Figure
    errors: Figure


@dataclass(frozen=True)
class Category:
    """A value that only one of the tables was seen to have."""

    value: str
    share: Figure
    is_significant: bool
    """Whether it is too common there for the other to lack it by chance."""


@dataclass(frozen=True)
class Unshared:
    """The categories that only one of the tables has, the commonest first."""

    listed: tuple[Category, ...] = ()
    are_all: bool = True
    """In a sample, or among many words, only those are listed that chance does not explain."""

    @property
    def significant(self) -> list[str]:
        return [own.value for own in self.listed if own.is_significant]


@dataclass(frozen=True)
class ColumnComparison:
    name: str
    before: ColumnSummary | None
    after: ColumnSummary | None
    changes: tuple[str, ...]
    """In which ways it has changed, notably and beyond chance."""
    difference: Difference | None = None
    new: Unshared = Unshared()
    vanished: Unshared = Unshared()
    shares: tuple[ShareChange, ...] = ()
    """Those that have doubled or halved, where no other change says so."""


@dataclass(frozen=True, repr=False)
class TableComparison(Result):
    """How a table differs from an earlier one. `columns` has each by name, the farthest first.

    >>> march = pl.DataFrame({"city": ["Oslo", "Lima"] * 50, "fare": range(100)})
    >>> april = pl.DataFrame({"city": ["Oslo", "Pune"] * 50, "fare": range(100), "tip": 1})
    >>> comparison = aq.compare(march, april)
    >>> comparison.changed, comparison.columns["tip"].changes
    (['city', 'tip'], ('added',))
    """

    samples: tuple[TableSample, TableSample]
    columns: dict[str, ColumnComparison]
    notes: list[str]

    _json_fields = ("changed", "rows_before", "rows_after", "exact", "categories")
    _json_frame = "columns"
    _shows_charts = True

    @property
    def changed(self) -> list[str]:
        """The columns that have changed in any way, the farthest first."""
        return [name for name, column in self.columns.items() if column.changes]

    @property
    def rows_before(self) -> Figure:
        """The first table's rows. They are estimated if rules drop some of a large table's."""
        return self.samples[0].stored.count

    @property
    def rows_after(self) -> Figure:
        """Likewise, the second table's."""
        return self.samples[1].stored.count

    @property
    def exact(self) -> bool:
        """Whether every row of both was compared."""
        return all(own.stored.is_whole for own in self.samples)

    @cached_property
    def categories(self) -> pl.DataFrame:
        """A row for each new or vanished category, with its share of the table that has it."""
        rows = [
            (name, change, own.value, *_ends(own.share), own.is_significant)
            for name, column in self.columns.items()
            for change, found in (("new", column.new), ("vanished", column.vanished))
            for own in found.listed
        ]
        return pl.DataFrame(rows, _CATEGORIES, orient="row")

    def to_frame(self) -> pl.DataFrame:
        """A row for each column of either table, the farthest first.

        The `distance`, from 0 to 1, is the largest gap between the tables' shares of rows, over the
        values up to any number or time, or over any set of values. `p_value` allows for all columns.

        >>> comparison.to_frame().select("column", "distance", "changes").row(0)
        ('city', 0.5, 'values, new categories, vanished categories')
        """
        return pl.DataFrame(list(map(_row, self.columns.values())), _FRAME, orient="row")


def _ends(figure: Figure) -> tuple[float, float, float]:
    return figure.value, figure.low, figure.high


def _row(column: ColumnComparison) -> tuple[object, ...]:
    drift, sides = column.difference and column.difference.drift, (column.before, column.after)
    return (
        *(column.name, bool(column.changes), ", ".join(column.changes)),
        *((*_ends(drift.distance), drift.p_value, drift.measure) if drift else [None] * 5),
        *(side and side.type for side in sides),
        *(side and side.missing.value for side in sides),
        *(side and side.errors.value for side in sides),
        *(len(column.new.listed), len(column.vanished.listed)),
    )


def compare_tables(
    before: Blocks, after: Blocks, ignored: list[str], seed: int, progress: Progress
) -> TableComparison:
    every = list(dict.fromkeys([*before.schema.names, *after.schema.names]))
    check_names(ignored, every)
    names = [name for name in every if name not in set(ignored)]
    old, new = samples = (
        TableSample.of(before, names, Plan(seed, progress=part_of(progress, 0, 0.3))),
        TableSample.of(after, names, Plan(seed, progress=part_of(progress, 0.3, 0.6))),
    )
    progress("Comparing", 0.6)
    shared = {name for name in names if name in before.schema and name in after.schema}
    found = {own.column.name: own for own in drift_between(old, new, names)}

    def compared(name: str) -> ColumnComparison:
        summaries = _summary(old, name), _summary(new, name)
        if name not in shared:
            return ColumnComparison(name, *summaries, (ADDED if summaries[1] else REMOVED,))
        if not (old.parsed.height and new.parsed.height):
            has_changed = old.parsed.height != new.parsed.height
            return ColumnComparison(name, *summaries, (NO_ROWS,) * has_changed)
        difference, gaps = found.get(name), zip(old.gaps(name), new.gaps(name), strict=True)
        vanished, added = _unshared_values(old, new, name, len(shared))
        missing, errors = (_has_moved(*counts, 2 * len(shared)) for counts in gaps)
        drifts = difference is not None and difference.drift.drifts
        shares = tuple(
            own
            for own in ([] if drifts else share_changes(old, new, name, len(shared)))
            if own.ratio >= _NOTABLE_FACTOR
            and own.value not in (*added.significant, *vanished.significant)
        )
        changes = {
            TYPE: _is_retyped(old, new, name),
            VALUES: drifts,
            SHARES: bool(shares),
            MISSING: missing,
            ERRORS: errors,
            NEW: bool(added.significant),
            VANISHED: bool(vanished.significant),
        }
        ways = tuple(way for way, is_so in changes.items() if is_so)
        return ColumnComparison(name, *summaries, ways, difference, added, vanished, shares)

    columns = sorted(map(compared, names), key=_rank)
    notes = [
        *map("Before: {}".format, before.manifest.notes),
        *map("After: {}".format, after.manifest.notes),
    ]
    return TableComparison(samples, {column.name: column for column in columns}, notes)


def drift_between(old: TableSample, new: TableSample, names: list[str]) -> list[Difference]:
    """Of those of the named columns that both have, and that hold plain values."""
    pairs = {
        name: alike(cells(old.parsed, name), cells(new.parsed, name))
        for name in names
        if old.can_compare(name) and new.can_compare(name)
    }
    sides = (
        replace(own.stored, rows=pl.DataFrame({name: pair[at] for name, pair in pairs.items()}))
        for at, own in enumerate((old, new))
    )
    return differences(*sides) if pairs else []


def _rank(column: ColumnComparison) -> tuple[float, bool]:
    """Among equals, times and serial numbers come last: they are meant to move on."""
    if (own := column.difference) is None:
        return 1, False
    is_serial = own.column.dtype.is_integer() and own.values[0].is_unique().all()
    return -own.drift.distance.value, own.column.kind == "time" or is_serial


def _summary(sample: TableSample, name: str) -> ColumnSummary | None:
    if name not in sample.blocks.schema:
        return None
    missing, errors = sample.gaps(name)
    return ColumnSummary(sample.blocks.schema[name].type_name, missing.share, errors.share)


def _is_retyped(old: TableSample, new: TableSample, name: str) -> bool:
    """In text files, it may be chance whether any of a column's numbers has a fraction."""
    one, other = old.blocks.schema[name], new.blocks.schema[name]
    is_chance = all(own.spelling and own.kind == "number" for own in (one, other))
    has_types = old.has_values(name) and new.has_values(name)
    return type_of(one) != type_of(other) and has_types and not is_chance


def _has_moved(one: Count, other: Count, tests: int) -> bool:
    less, more = sorted(own.hits / own.read for own in (one, other))
    is_notable = more - less >= NOTABLE_POINTS or more > _NOTABLE_FACTOR * less
    return is_notable and bool(
        chance_of_hits(one.hits, one.read, other.hits, other.read) * tests < ALARM
    )


def _unshared_values(
    old: TableSample, new: TableSample, name: str, columns: int
) -> tuple[Unshared, Unshared]:
    """Those of only the old table, and those of only the new one."""
    kinds = [own.blocks.schema[name] for own in (old, new)]
    if not all(own.kind in ("text", "boolean") or own.parsed_dtype.is_integer() for own in kinds):
        return Unshared(), Unshared()
    both = old.value_counts(name), new.value_counts(name)
    values, read = alike(both[0].values, both[1].values), [own.read for own in both]
    distinct, is_text = min(own.count() for own in values), values[0].dtype == pl.String
    if not distinct or (distinct > MOST_CODES and not is_text):
        return Unshared(), Unshared()
    are_few = distinct <= max(MOST_CODES, min(_MOST_WORDS, min(read) // 2))
    tests, sizes = columns * sum(map(len, values)), (old.stored.size, new.stored.size)

    def only_in(own: int, other: int) -> Unshared:
        is_alone = ~values[own].is_in(values[other].implode())
        alone = pl.DataFrame({"value": values[own], "rows": both[own].rows}).filter(is_alone)
        chances = chance_of_hits(
            alone["rows"].to_numpy(), read[own], np.zeros(len(alone)), read[other]
        )
        alone = alone.with_columns(pl.col("value").cast(pl.String), sure=chances * tests < ALARM)
        listed = alone.filter(pl.col("sure") | (are_few and read[other] == sizes[other]))
        listed = listed.sort("rows", "value", descending=[True, False]).head(_MOST_WORDS)
        found = (
            Category(v, Count(n, read[own], sizes[own]).share, sure) for v, n, sure in listed.rows()
        )
        return Unshared(tuple(found), len(listed) == len(alone) and read[own] == sizes[own])

    return only_in(0, 1), only_in(1, 0)
