"""How columns go together: Pearson's r, Cramér's V, and which are missing in the same rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from typing import Literal

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, Integers, cells, floats
from aliquot.engine.results import Figure
from aliquot.io.schema import TableSchema
from aliquot.sampling.aggregate import Sample
from aliquot.sampling.sketches import Range
from aliquot.stats import digits, intervals
from aliquot.stats.column_profile import ColumnProfile
from aliquot.stats.intervals import JACKKNIFE_GROUPS, jackknife_margin

MOST_NUMBERS, MOST_CATEGORIES = 50, 25
_SCREENED_COLUMNS, _SCREENED_CELLS = 3000, 3 * 10**6
_LEVELS = {"text": 200, "boolean": 2, "integer": 12}

_UNSEEN_ROWS = 3
"""A sample all but surely shows a kind of row that it should hold more of than this."""

MOST_PATTERNS = 10


@dataclass(frozen=True)
class Association:
    first: str
    second: str
    measure: Literal["pearson", "cramers_v"]
    strength: Figure


def correlations(
    rest: pl.DataFrame,
    tail: pl.DataFrame,
    columns: Mapping[str, ColumnProfile],
    sample: Sample,
    changed: Collection[str] = (),
    ranges: Callable[[str], Range] | None = None,
) -> list[Association]:
    """Correlate from all `tail` rows and a sample of the `rest`.

    The tail may lack the extremes of columns that rules `changed`. Their intervals also allow for
    unread rows at the corners of the `ranges`.
    """
    names = _most_correlated(rest, [c for c in columns.values() if c.kind == "number" and c.std])
    if len(names) < 2 or rest.height < 2:
        return []
    chosen = [columns[name] for name in names]
    others = rest.height * sample.rest_table_rows / sample.rest_rows
    groups = np.array_split(_standardised(rest, chosen), min(JACKKNIFE_GROUPS, rest.height))
    sums, sizes = np.stack(list(map(_cross_sums, groups))), np.array(list(map(len, groups)))
    certain = _cross_sums(_standardised(tail, chosen))
    total = certain + sums.sum(axis=0) * (others / rest.height)
    value = _pearson(total)
    margin = np.zeros_like(value)
    if unread := 1 - rest.height / others:
        weights = (others / (rest.height - sizes)).reshape(-1, 1, 1, 1)
        left_out = np.stack([_pearson(certain + s) for s in (sums.sum(axis=0) - sums) * weights])
        margin = jackknife_margin(left_out, unread, sample.confidence)
        if ranges and (is_changed := np.isin(names, list(changed))).any():
            ends = np.array(
                [np.subtract(ranges(c.name), float(c.mean)) / (c.std or 1) for c in chosen]
            )
            shift = _most_shift(total, ends, _UNSEEN_ROWS * (others / rest.height - 1))
            margin += np.where(is_changed | is_changed[:, None], shift, 0)
    return [
        Association(
            names[i], names[j], "pearson", _bounded(value[i, j], margin[i, j], -1, not unread)
        )
        for i, j in combinations(range(len(names)), 2)
        if np.isfinite(value[i, j])
    ]


@np.errstate(invalid="ignore", over="ignore")
def _most_shift(sums: Floats, ends: Floats, rows: float) -> Floats:
    """How far so many rows at one corner of a pair's ranges would move its correlation."""
    shifts, ones = [], np.ones_like(sums[0])
    for first, second in product(ends.T, repeat=2):
        # Above the diagonal the first of a pair is at the one end; below, the second at the other.
        x = np.where(np.triu(ones) > 0, first[:, None], second[:, None])
        shifts.append(
            np.abs(_pearson(sums + rows * np.stack([ones, x, x * x, x * x.T])) - _pearson(sums))
        )
    return np.asarray(np.max(shifts, axis=0))


def _bounded(value: float, margin: float, floor: float, exact: bool) -> Figure:
    margin = margin if np.isfinite(margin) else 2
    low, middle, high = np.clip([value - margin, value, value + margin], floor, 1).tolist()
    return Figure(middle, low, high, exact)


def _standardised(rows: pl.DataFrame, columns: list[ColumnProfile]) -> Floats:
    def centred(column: ColumnProfile) -> Floats:
        values, mean = cells(rows, column.name), float(column.mean)
        if not digits.is_narrow(abs(mean), column.std):
            return floats(values) - mean
        return digits.offsets(values, column.min) - float(
            Fraction(column.mean) - Fraction(column.min)
        )

    return np.array([centred(column) / (column.std or 1) for column in columns]).T


def _most_correlated(rows: pl.DataFrame, columns: list[ColumnProfile]) -> list[str]:
    """All the columns, or in a wide table those with the closest partner."""
    if len(columns) > MOST_NUMBERS:
        columns = columns[:_SCREENED_COLUMNS]
        head = rows.head(max(10_000, _SCREENED_CELLS // len(columns)))
        values = np.nan_to_num(_standardised(head, columns).astype(np.float32), copy=False)
        values -= values.mean(axis=0)
        values /= np.maximum(np.linalg.norm(values, axis=0), 1e-3)
        strength = np.abs(np.triu(values.T @ values, 1))
        partners, best = strength.argmax(axis=1), strength.max(axis=1)
        pairs = (i for first in np.argsort(-best, kind="stable") for i in (first, partners[first]))
        columns = [columns[i] for i in sorted(list(dict.fromkeys(pairs))[:MOST_NUMBERS])]
    return [column.name for column in columns]


def _cross_sums(values: Floats) -> Floats:
    """For each pair: the rows that have both, and over those the sums of x, x² and xy."""
    has_value = ~np.isnan(values)
    present, filled = has_value.astype(np.float64), np.where(has_value, values, 0)
    return np.stack(
        [present.T @ present, filled.T @ present, (filled * filled).T @ present, filled.T @ filled]
    )


@np.errstate(divide="ignore", invalid="ignore")
def _pearson(sums: Floats) -> Floats:
    count, x, xx, xy = sums
    spread = xx - x * x / count
    spread = np.where(spread > 1e-12 * xx, spread, np.nan)
    correlation: Floats = (xy - x * x.T / count) / np.sqrt(spread * spread.T)
    return correlation


def categorical_associations(
    rows: pl.DataFrame, columns: Mapping[str, ColumnProfile], sample: Sample
) -> list[Association]:
    """Cramér's V between columns of few values."""
    few = [
        c
        for c in columns.values()
        if 2 <= c.distinct.value <= min(_LEVELS.get(c.type, 0), c.count / 5)
    ]
    chosen = sorted(few, key=lambda column: column.kind == "number")[:MOST_CATEGORIES]
    if rows.height < 2:
        return []
    codes = {column.name: _codes(cells(rows, column.name)) for column in chosen}
    unread = sample.unread_share
    groups = min(JACKKNIFE_GROUPS, rows.height) if unread else 1
    group = np.arange(rows.height) * groups // rows.height
    found = []
    for first, second in combinations([name for name in columns if name in codes], 2):
        shape = (groups, codes[first].max() + 1, codes[second].max() + 1)
        cell = (group * shape[1] + codes[first]) * shape[2] + codes[second]
        tables = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)[:, 1:, 1:]
        if strength := _cramers_v(tables, unread, sample.confidence):
            found.append(Association(first, second, "cramers_v", strength))
    return found


def _codes(values: pl.Series) -> Integers:
    """Small numbers for the values, and zero for null."""
    if values.dtype == pl.String:
        values = values.cast(pl.Enum(values.drop_nulls().unique().sort()))
    physical = values.to_physical()
    if values.dtype != pl.Enum:
        physical = (
            physical.drop_nulls()
            .unique()
            .sort()
            .search_sorted(physical)
            .set(values.is_null(), None)
        )
    return (physical.cast(pl.Int64) + 1).fill_null(0).to_numpy()


@np.errstate(invalid="ignore")
def _cramers_v(tables: Integers, unread: float, confidence: float) -> Figure | None:
    whole = tables.sum(axis=0)
    if min(np.count_nonzero(whole.sum(axis=axis)) for axis in (0, 1)) < 2:
        return None
    squared = float(_v_squared(whole))
    if not unread:
        return Figure.exactly(min(1.0, float(np.sqrt(max(squared, 0)))))
    left_out = _v_squared(whole - tables)
    # Chance alone makes a sample's V larger than the table's.
    bias = (len(tables) - 1) * (left_out.mean() - squared) * unread
    bias = bias if np.isfinite(bias) else 0
    # Squared, V is skewed near zero, so the interval also allows for all of that bias or none.
    margin = float(jackknife_margin(left_out, unread, confidence)) + abs(bias) / 2
    figure = _bounded(squared - bias, margin, 0, exact=False)
    return Figure(*np.sqrt([figure.value, figure.low, figure.high]).tolist())


@np.errstate(divide="ignore", invalid="ignore")
def _v_squared(tables: Integers) -> Floats:
    """Of one table, or of each in a stack."""
    rows, columns = tables.sum(axis=-1, keepdims=True), tables.sum(axis=-2, keepdims=True)
    phi_squared = np.nansum(tables * (tables / (rows * 1.0 * columns)), axis=(-2, -1)) - 1
    levels = np.minimum(*(np.count_nonzero(sums, axis=(-2, -1)) for sums in (rows, columns)))
    return np.asarray(phi_squared / (levels - 1))


@dataclass(frozen=True)
class MissingPattern:
    columns: list[str]
    """The rows lack these columns and no others."""
    rows: Figure


def missing_patterns(
    stored: pl.DataFrame, with_nulls: TableSchema, sample: Sample
) -> list[MissingPattern]:
    """The commonest patterns among these columns."""
    if not len(with_nulls) or stored.is_empty():
        return []
    masks = np.array(
        [column.is_missing(cells(stored, column.name)).to_numpy() for column in with_nulls]
    )
    octets = pl.DataFrame({str(i): octet for i, octet in enumerate(np.packbits(masks, axis=0))})
    seen = octets.group_by(pl.all()).len("rows")
    top = seen.sort("rows", *octets.columns, descending=True).head(MOST_PATTERNS)
    bits = np.unpackbits(top.drop("rows").to_numpy(), axis=1, count=len(with_nulls))
    rows = intervals.counts(
        top["rows"].to_numpy(), sample.rows, sample.table_rows, sample.confidence
    )
    names = with_nulls.names
    return [
        MissingPattern([names[i] for i in np.flatnonzero(pattern)], count)
        for pattern, count in zip(bits, rows, strict=True)
    ]
