"""The counts that type inference rests on: how many of a column's cells each spelling reads."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from aliquot.engine.columns import EXACT_FLOATS, MANY_COLUMNS, cells, present
from aliquot.errors import SourceError
from aliquot.io import amounts, spellings
from aliquot.io.options import ReadOptions
from aliquot.io.schema import TYPED_PLACEHOLDERS
from aliquot.io.spellings import Digits, Spelling, convention, named
from aliquot.io.table import SourceInfo

SAMPLE = 24
_STACKED_CELLS = 2**16
_IDENTIFIER = r"^\s*(0[0-9][0-9.,]*|\+[0-9]{8,}|[0-9]{19,})\s*$"

MOSTLY = 0.9
"""The share of cells that must fit a type for the rest to count as errors."""


@dataclass(frozen=True)
class MatchCounts:
    present: int = 0
    """The cells that are neither empty nor a placeholder."""
    fits: Counter[str] = field(default_factory=Counter)
    identifier: str | None = None
    """A cell that only looks like a number, such as 007 or twenty digits."""
    too_precise: frozenset[str] = frozenset()
    """The types that would round some cell."""
    units: Counter[str] = field(default_factory=Counter)
    """The cells that are amounts, by unit. `fits` counts them as the numbers that they hold."""
    has_bare_number: bool = False
    """Whether some number other than zero has no unit."""

    def __add__(self, other: "MatchCounts") -> "MatchCounts":
        return MatchCounts(
            self.present + other.present,
            self.fits + other.fits,
            self.identifier or other.identifier,
            self.too_precise | other.too_precise,
            self.units + other.units,
            self.has_bare_number or other.has_bare_number,
        )


ColumnMatches = tuple[MatchCounts, dict[str, pl.Series]]


@dataclass(frozen=True)
class TypeStats:
    """All that some rows say about a table's schema."""

    schema: pl.Schema
    matches: Mapping[str, MatchCounts] = field(default_factory=dict)
    digits: Mapping[str, Digits] = field(default_factory=dict)
    """Only of the columns already known to need more than usual, as counting them is slow."""

    def __add__(self, other: Self) -> "TypeStats":
        matches = dict(self.matches)
        for name, counts in other.matches.items():
            matches[name] = matches[name] + counts if name in matches else counts
        digits = {name: own | self.digits.get(name, own) for name, own in other.digits.items()}
        return TypeStats(
            union_schemas(self.schema, other.schema), matches, {**self.digits, **digits}
        )


def union_schemas(first: pl.Schema, second: pl.Schema) -> pl.Schema:
    """The columns of both, by name, each in a type that holds both sides' values."""
    if first is second or first == second:
        return first
    united = dict(first)
    for name, dtype in second.items():
        united[name] = _wider(name, united.get(name, dtype), dtype)
    return pl.Schema(united)


def _wider(name: str, one: pl.DataType, other: pl.DataType) -> pl.DataType:
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    if pl.String in (one, other) or all(d in (pl.Enum, pl.Categorical) for d in (one, other)):
        return pl.String()
    try:
        if one.is_temporal() == other.is_temporal() and one.is_nested() == other.is_nested():
            both = [pl.Schema({name: dtype}).to_frame() for dtype in (one, other)]
            wider = storable(pl.concat(both, how="vertical_relaxed").dtypes[0])
            # Polars unites times in the coarser unit.
            return max(wider, one, other, key=_resolution)
    except pl.exceptions.PolarsError:
        pass
    if one.is_nested() or other.is_nested():
        return pl.String()
    raise SourceError(f"Column {name!r} is {one} in one file and {other} in another.")


def _resolution(dtype: pl.DataType) -> int:
    return ("ms", "us", "ns").index(getattr(dtype, "time_unit", "ms"))


def storable(dtype: pl.DataType) -> pl.DataType:
    """Parquet has no 128-bit integers, but decimals of that width."""
    return pl.Decimal(38, 0) if type(dtype) in (pl.Int128, pl.UInt128) else dtype


def count_all_matches(
    rows: pl.DataFrame, candidates: Sequence[Spelling], placeholders: Sequence[str]
) -> dict[str, ColumnMatches]:
    """`count_matches` each column. Many short ones are read end to end, as each call has a fixed cost."""
    found: dict[str, ColumnMatches] = {}
    if rows.width > MANY_COLUMNS and rows.height:
        alike = defaultdict(list)
        for name, *first in zip(rows.columns, *rows.head(3).rows(), strict=True):
            cell = next((cell for cell in first if cell and cell not in placeholders), "0")
            alike[tuple(i for i, s in enumerate(candidates) if s.matches(cell))].append(name)
        step = _STACKED_CELLS // rows.height + 1
        for matching, names in alike.items():
            for start in range(0, len(names) if matching else 0, step):
                some = {name: rows.get_column(name) for name in names[start : start + step]}
                found |= _examine_clean(some, [candidates[i] for i in matching], placeholders)
    return {
        name: found.get(name) or _count_with_amounts(cells(rows, name), candidates, placeholders)
        for name in rows.columns
    }


def _examine_clean(
    columns: Mapping[str, pl.Series], spellings: Sequence[Spelling], placeholders: Sequence[str]
) -> dict[str, ColumnMatches]:
    """Those of the columns in which some spelling reads every cell, and no cell is remarkable."""
    text, shape = pl.concat(columns.values(), rechunk=True).alias(""), (len(columns), -1)
    is_present = (~text.is_in(placeholders)).fill_null(False).to_numpy().reshape(shape)
    height, totals = is_present.shape[1], is_present.sum(axis=1).tolist()
    found: dict[str, ColumnMatches] = {}
    for spelling in spellings:
        if len(found) == len(columns) and all(spelling.name in t.fits for t, _ in found.values()):
            continue
        values = spelling.parse(text)
        if _rounded(text, values) or (values.dtype.is_numeric() and _identifier(text, values)):
            return {}
        fits = (values.is_not_null().to_numpy().reshape(shape) == is_present).all(axis=1)
        is_number = _is_number(values).to_numpy().reshape(shape)
        for i, (name, count) in enumerate(zip(columns, totals, strict=True)):
            if fits[i] and count:
                own = MatchCounts(count, has_bare_number=bool(is_number[i].any()))
                counts, readings = found.setdefault(name, (own, {}))
                for fitting in (spelling.name, *spelling.within):
                    counts.fits[fitting] = count
                readings[spelling.name] = values.slice(i * height, height)
    return found


def _count_with_amounts(
    text: pl.Series, candidates: Sequence[Spelling], placeholders: Sequence[str]
) -> ColumnMatches:
    """Amounts are looked for only where plain numbers leave cells over, or a sample has some."""
    sample = _sample(text, placeholders)
    counts, readings = _count(text, sample, candidates, placeholders)
    if max(counts.fits.values(), default=0) == counts.present:
        return counts, readings
    has_numbers = any(values.dtype.is_numeric() for values in readings.values())
    if not has_numbers and not any(map(amounts.looks_like_amount, sample)):
        return counts, readings
    numbers, units = amounts.split(text)
    if not units.count():
        return counts, readings
    counts, readings = count_matches(numbers, candidates, placeholders)
    is_bare = ~units.is_not_null() | units.is_in([amounts.NEGATIVE, amounts.OTHER_DIGITS])
    return replace(
        counts,
        units=Counter(dict(units.drop_nulls().value_counts().rows())),
        has_bare_number=any((_is_number(v) & is_bare).any() for v in readings.values()),
    ), {}


def _is_number(values: pl.Series) -> pl.Series:
    """Zero aside, which is the same in any unit."""
    if not values.dtype.is_numeric():
        return pl.repeat(False, len(values), eager=True)
    return (values != 0).fill_null(False)


def count_matches(
    text: pl.Series, candidates: Sequence[Spelling], placeholders: Sequence[str]
) -> ColumnMatches:
    """Count the cells that each spelling reads. The readings come back too, so that none is done twice."""
    return _count(text, _sample(text, placeholders), candidates, placeholders)


def _count(
    text: pl.Series, sample: list[str], candidates: Sequence[Spelling], placeholders: Sequence[str]
) -> ColumnMatches:
    if not sample:
        return MatchCounts(), {}
    matches = {spelling.name: spelling.count_matches(sample) for spelling in candidates}
    most = max(matches.values())
    if 4 * most < len(sample):
        return MatchCounts(text.count()), {}

    filled, promising = 0, {name for name, count in matches.items() if count == most}
    fits: Counter[str] = Counter()
    readings: dict[str, pl.Series] = {}
    for spelling in candidates:
        if spelling.name in fits or spelling.name not in promising:
            continue
        values = readings[spelling.name] = spelling.parse(text)
        misfits = _misfits(text, values, placeholders)
        fits[spelling.name] = values.count()
        filled = max(filled, values.count() + len(misfits))
        # A wider spelling is worth a reading of its own only if it fits some of the rest.
        for wider in spelling.within:
            if wider not in fits and not (len(misfits) and named(wider).parse(misfits).count()):
                fits[wider] = values.count()
    best = max(readings.values(), key=pl.Series.count)
    identifier = _identifier(text, best) if best.dtype.is_numeric() else None
    has_number = best.dtype.is_numeric() and bool(best.max() or best.min())
    return MatchCounts(
        filled, fits, identifier, _rounded(text, best), Counter(), has_number
    ), readings


def _misfits(text: pl.Series, values: pl.Series, placeholders: Sequence[str]) -> pl.Series:
    if values.count() == text.count():
        return text.clear()
    unread = text.filter(values.is_null()).drop_nulls()
    return unread.filter(~unread.str.strip_chars().is_in(placeholders))


def _sample(text: pl.Series, placeholders: Sequence[str]) -> list[str]:
    def spread(text: pl.Series) -> list[str]:
        picked = (text[i] for i in range(0, len(text), len(text) // SAMPLE or 1))
        return [cell for cell in map(str.strip, picked) if cell not in placeholders]

    text = present(text)
    sample = spread(text)
    if len(sample) < min(SAMPLE // 2, len(text)):
        return spread(text.filter(~text.str.strip_chars().is_in(placeholders)))
    return sample


def _identifier(text: pl.Series, values: pl.Series) -> str | None:
    """A cell whose leading zero or plus matters, or a whole number too long for 64 bits."""
    # Comparisons are cheap and patterns are not: "0", "+" and " " all sort before "1".
    is_low = text < "1"
    if values.dtype.is_integer():
        suspect = is_low & (text != "0") & (values >= 0) if is_low.any() else is_low
    else:
        suspect = (is_low & (values >= 1)) | (values >= 2.0**63)
    if values.has_nulls():
        suspect = (suspect | values.is_null()) & text.is_not_null()
    if not suspect.any():
        return None
    suspects = text.filter(suspect)
    found = suspects.filter(suspects.str.contains(_IDENTIFIER))
    return found[0] if len(found) else None


def _rounded(text: pl.Series, values: pl.Series) -> frozenset[str]:
    """The types that cannot hold all these cells to their last digit."""
    if values.dtype == pl.Datetime:
        finer = _longest(text) > 26 and text.str.contains(r"\.[0-9]{6}0*[1-9]").any()
        return frozenset({"datetime"} if finer else ())
    if not values.dtype.is_numeric() or _longest(text) < 16:
        return frozenset()
    if values.dtype.is_integer():
        beyond = ((values > EXACT_FLOATS) | (values < -EXACT_FLOATS)).any()
        return frozenset({"number"} if beyond else ())
    # A float prints in at most 17 digits. With an exponent, more are a writer's habit.
    digits = text.str.strip_chars("+-0., ").str.len_bytes()
    size = values.abs()
    digits += size < 1  # The others count their decimal mark.
    long = text.filter((digits > 18) | ((size >= EXACT_FLOATS) & (digits > 15)))
    beyond = (long.str.contains(r"^[^a-zA-Z]*$") & (long.str.count_matches("[0-9]") > 15)).any()
    return frozenset({"number"} if beyond else ())


def _longest(text: pl.Series) -> int:
    return int(text.str.len_bytes().max() or 0)  # type: ignore[arg-type]


def candidates(options: ReadOptions) -> tuple[Spelling, ...]:
    """The spellings that the user's options leave possible."""
    excluded = {
        {".": ",", ",": "."}.get(options.decimal or "", ""),
        {True: "month first", False: "day first", None: ""}[options.day_first],
    }
    possible = tuple(s for s in spellings.SPELLINGS if convention(s) not in excluded)
    if options.date_format:
        return spellings.checked_format(options.date_format), *possible
    return possible


def typed_placeholders(options: ReadOptions) -> tuple[str, ...]:
    return TYPED_PLACEHOLDERS if options.missing is None else ("", *options.missing)


def is_untyped(info: SourceInfo, name: str, dtype: pl.DataType) -> bool:
    """Whether a column is text whose cells decide its type."""
    wanted = info.options.types.get(name)
    return (
        dtype == pl.String
        and wanted != "text"
        and (info.untyped is None or name in info.untyped or wanted is not None)
    )
