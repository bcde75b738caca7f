"""Type inference: a text column gets a type only if every one of its cells fits it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from aliquot.engine.columns import MANY_COLUMNS, cells, present
from aliquot.engine.formatting import counted
from aliquot.errors import SourceError
from aliquot.io import amounts, spellings
from aliquot.io.options import ReadOptions, TypeName
from aliquot.io.schema import TEXT_PLACEHOLDERS, TYPED_PLACEHOLDERS, Column, TableSchema
from aliquot.io.spellings import Digits, Spelling, convention, named
from aliquot.io.table import SourceInfo

SAMPLE = 24
_STACKED_CELLS = 2**16
EXACT_FLOATS = 2**53
_IDENTIFIER = r"^\s*(0[0-9][0-9.,]*|\+[0-9]{8,}|[0-9]{19,})\s*$"

MOSTLY = 0.9
"""The share of cells that must fit a type for the rest to count as errors."""

_DATES = 200
"""How many different dates a format must fit to be advised."""
_REGIONS = ["EU", "EMEA", "APAC", "LATAM"]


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
    if first == second:
        return first
    united = dict(first)
    for name, dtype in second.items():
        united[name] = _wider(name, united.get(name, dtype), dtype)
    return pl.Schema(united)


def _wider(name: str, one: pl.DataType, other: pl.DataType) -> pl.DataType:
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    if pl.String in (one, other):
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
    return pl.Decimal(38, 0) if dtype in (pl.Int128, pl.UInt128) else dtype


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


def infer(stats: TypeStats, info: SourceInfo, head: pl.DataFrame) -> tuple[TableSchema, list[str]]:
    """The schema that the counts support, with notes on what was unclear.

    `head` is the table's first rows as its source holds them.
    """
    chooser = _TypeChooser(stats, info, head)
    columns = tuple(chooser.column(name, dtype) for name, dtype in stats.schema.items())
    return TableSchema(columns), chooser.notes


def _units(counts: MatchCounts) -> list[str]:
    """The commonest first, whichever way the rows were cut into batches."""
    return sorted(filter(amounts.is_unit, counts.units), key=lambda u: (-counts.units[u], u))


@dataclass
class _TypeChooser:
    stats: TypeStats
    info: SourceInfo
    head: pl.DataFrame
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.options = self.info.options
        self.candidates = candidates(self.options)
        self.leaders = {
            name: self._leaders(counts, self.options.types.get(name))
            for name, counts in self.stats.matches.items()
        }
        # A column that is clear about the decimal mark speaks for those that are not.
        self.marks = {".", ","} & {
            convention(leaders[0])
            for name, leaders in self.leaders.items()
            if len(leaders) == 1 and self._mostly_fits(name, leaders[0])
        }

    def column(self, name: str, dtype: pl.DataType) -> Column:
        if dtype != pl.String:
            return Column(name, dtype)
        is_open = is_untyped(self.info, name, dtype) and name in self.leaders
        if is_open and (spelling := self._spelling(name)):
            return self._typed(name, spelling)
        if name in self.info.declared and name not in self.options.types:
            return self.info.declared[name]
        return Column(name, dtype, None, self._text_placeholders(name))

    def _typed(self, name: str, spelling: Spelling) -> Column:
        counts = self.stats.matches[name]
        misfits = counts.present - self._fits(name, spelling)
        if misfits:
            self._note(
                name,
                f"is read as {spelling.type_name} but stored as text, because of "
                f"{counted(misfits, 'cell')} of another kind. Statistics skip them.",
            )
        unit = self._unit(name) if spelling.dtype.is_numeric() else None
        if unit is not None:
            spelling = spellings.in_unit(unit, spelling)
            self._note_amounts(name, spelling)
        words = typed_placeholders(self.options)
        if spelling.type_name in counts.too_precise:
            variant = spelling.holding(self.stats.digits.get(name, Digits()))
            return Column(name, pl.String(), variant, words)
        if misfits or counts.identifier or counts.units:
            return Column(name, pl.String(), spelling.name, words)
        return Column(name, spelling.dtype, spelling.name)

    def _unit(self, name: str) -> str | None:
        """The unit in which a column's amounts are read, or None if they are not to be added up."""
        counts = self.stats.matches[name]
        units = _units(counts)
        if name in self.options.types or not counts.units:
            return next(iter(units), "") if counts.units else None
        # 85% beside 0.5 may be 85 or 0.85, and (1), (2), (3) need not be negative.
        is_unclear = units == [amounts.PERCENT] and counts.has_bare_number
        is_unclear |= counts.units[amounts.NEGATIVE] == counts.present
        return None if is_unclear or len(units) > 1 else next(iter(units), "")

    def _fits(self, name: str, spelling: Spelling) -> int:
        counts, unit = self.stats.matches[name], self._unit(name)
        if not spelling.dtype.is_numeric():
            unread = [amounts.OTHER_DIGITS]
        else:
            unread = (
                list(counts.units) if unit is None else [u for u in _units(counts) if u != unit]
            )
        return max(0, counts.fits[spelling.name] - sum(counts.units[mark] for mark in unread))

    def _leaders(self, counts: MatchCounts, wanted: TypeName | None) -> list[Spelling]:
        """The narrowest spelling that fits most cells; several if they disagree on the values."""
        allowed = [s for s in self.candidates if wanted in (None, s.type_name)]
        most = max(counts.fits[s.name] for s in allowed)
        tied = [s for s in allowed if counts.fits[s.name] == most]
        first = tied[0]
        if not most or not convention(first):
            return [first]
        rivals = [s for s in tied if convention(s) not in (None, convention(first))]
        return [first, *rivals[:1]]

    def _mostly_fits(self, name: str, spelling: Spelling) -> bool:
        counts, fits = self.stats.matches[name], self._fits(name, spelling)
        is_zeros = not counts.has_bare_number and self._unit(name) is None
        if spelling.dtype.is_numeric() and is_zeros and fits < counts.present - 1:
            return False  # Zeros beside `12kg` do not add up to 0.
        return fits >= max(1, MOSTLY * counts.present) or fits == counts.present - 1 >= 3

    def _spelling(self, name: str) -> Spelling | None:
        first, *rivals = self.leaders[name]
        if name not in self.options.types:
            if not self._mostly_fits(name, first):
                self._note_near_miss(name, first)
                return None
            if identifier := self.stats.matches[name].identifier:
                self._note(
                    name,
                    f"stays text, so that values such as {identifier!r} keep every digit. "
                    "The option types can make it a number.",
                )
                return None
        return self._break_tie(name, first, rivals[0]) if rivals else first

    def _break_tie(self, name: str, first: Spelling, rival: Spelling) -> Spelling | None:
        if first.dtype.is_temporal():
            self._note(
                name,
                "stays text: its dates could have the day or the month first. "
                "Say which with the option day_first.",
            )
            return None
        if len(self.marks) == 1:
            return first if convention(first) in self.marks else rival
        has_commas, separator, unit = (
            first.dtype.is_integer(),
            self.options.separator,
            self._unit(name),
        )
        # Semicolons separate where the comma is the decimal mark, and commas where it is not.
        if has_commas:
            is_clear = separator == "," or (separator != ";" and unit in ("$", "£", "¥", "円"))
        else:
            is_clear = separator != ";" and not self._may_be_thousands(name)
        if is_clear:
            return first
        self._note(
            name,
            f"stays text: the mark in numbers like {'1,234' if has_commas else '1.234'} could "
            "stand before decimals or between thousands. Say which with the option decimal.",
        )
        return None

    def _may_be_thousands(self, name: str) -> bool:
        """Money seldom has three decimals, and whoever writes 800 would write 2.5, not 2.500."""
        if self._unit(name) not in (None, "", amounts.PERCENT):
            return True
        text = self._head(name).str.strip_chars()
        return text.str.contains(r"\.[0-9]{2}0$").any() and text.str.contains("^[1-9][0-9]*$").any()

    def _note_amounts(self, name: str, spelling: Spelling) -> None:
        text = self._head(name)
        found = text.filter(
            amounts.split(text)[1].is_not_null() & spelling.parse(text).is_not_null()
        )
        example = f": {found[0]!r} is {spelling.parse(found)[0]}" if len(found) else ""
        unit = self._unit(name)
        self._note(name, f"is read as {f'amounts in {unit}' if unit else 'numbers'}{example}.")

    def _note_near_miss(self, name: str, spelling: Spelling) -> None:
        """Say why a column that looks like numbers or dates stays text."""
        counts = self.stats.matches[name]
        if counts.units and counts.fits[spelling.name] >= MOSTLY * counts.present:
            units = _units(counts)
            if len(units) > 1:
                reason = f"it mixes {' and '.join(units[:5])}, which must not be added up"
            elif units:
                reason = "it mixes percentages and plain numbers, whose scales may differ"
            else:
                reason = (
                    "every cell is marked as a negative would be, which may mean something else"
                )
            self._note(name, f"stays text: {reason}. The option types can make it a number.")
            return
        words = typed_placeholders(self.options)
        text = [cell for cell in map(str.strip, self._head(name)[:_DATES]) if cell not in words]
        if text and (formats := spellings.short_year_formats(text)):
            self._note(
                name,
                f"stays text: the century and the order of {text[0]!r} are unclear. "
                f"Give the option date_format, such as {' or '.join(formats)}.",
            )

    def _text_placeholders(self, name: str) -> tuple[str, ...]:
        text = self._head(name)
        bare = text.str.strip_chars()
        if self.options.missing is not None:
            words = "", *self.options.missing
        else:
            # NA is Namibia among country codes, and North America among regions.
            others = bare.filter(~bare.is_in(TEXT_PLACEHOLDERS))
            codes = others.str.contains("^[A-Z]{2}$").sum()
            is_a_value = 2 * codes > len(others) or others.is_in(_REGIONS).any()
            words = tuple(word for word in TEXT_PLACEHOLDERS if word != "NA" or not is_a_value)
        if bare.equals(text):
            return words
        # Where cells keep the space after a separator, so does a `?` further down.
        is_spaced = 2 * text.str.starts_with(" ").sum() > len(text)
        spaced = [f" {word}" for word in words if is_spaced]
        return tuple(dict.fromkeys([*words, *spaced, *text.filter(bare.is_in(words))]))

    def _head(self, name: str) -> pl.Series:
        text = self.head.get_column(name, default=pl.Series()).alias("")
        text = text if text.dtype == pl.String else pl.Series(dtype=pl.String)
        return text.drop_nulls().unique(maintain_order=True)

    def _note(self, name: str, text: str) -> None:
        self.notes.append(f"Column {name!r} {text}")
