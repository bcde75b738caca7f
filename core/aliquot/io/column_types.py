"""From the counts of a column's cells to its type, with a note wherever that was unclear."""

import re
from dataclasses import dataclass

import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import cells
from aliquot.engine.formatting import counted
from aliquot.io import amounts, spellings
from aliquot.io.inference import (
    MOSTLY,
    MatchCounts,
    TypeStats,
    candidates,
    is_untyped,
    typed_placeholders,
)
from aliquot.io.options import ReadOptions
from aliquot.io.schema import TEXT_PLACEHOLDERS, Column, TableSchema
from aliquot.io.spellings import Digits, Spelling, convention
from aliquot.io.table import SourceInfo

_EXAMPLES = 500
_CODE, _REGIONS = re.compile("[A-Z]{2}"), {"EU", "EMEA", "APAC", "LATAM"}
_SERIAL = re.compile("[A-Za-z]+-?[0-9]+")
_WITH_DECIMAL_POINT = ("$", "£", "¥", "円")


def infer(stats: TypeStats, info: SourceInfo, head: pl.DataFrame) -> tuple[TableSchema, list[str]]:
    """The schema that the counts support, with notes on what was unclear.

    `head` is the table's first rows as its source holds them.
    """
    possible, notes = candidates(info.options), list[str]()
    texts = {
        name: _TextColumn(
            name, stats.matches.get(name, MatchCounts()), info.options, possible, head, notes
        )
        for name, dtype in stats.schema.items()
        if dtype == pl.String
    }
    # A column that is clear about the decimal mark speaks for those that are not.
    marks = {text.convention for text in texts.values() if text.counts.fits} & {".", ","}

    def column(name: str, dtype: pl.DataType) -> Column:
        if (text := texts.get(name)) is None:
            return Column(name, dtype)
        is_open = name in stats.matches and is_untyped(info, name, dtype)
        if is_open and (spelling := text.spelling(marks)):
            return text.typed(spelling, stats.digits.get(name, Digits()))
        if name in info.declared and name not in info.options.types:
            return info.declared[name]
        return Column(name, dtype, None, text.placeholders())

    return TableSchema(tuple(column(*each) for each in stats.schema.items())), notes


@dataclass
class _TextColumn:
    name: str
    counts: MatchCounts
    options: ReadOptions
    candidates: tuple[Spelling, ...]
    head: pl.DataFrame
    notes: list[str]

    @cached_property
    def examples(self) -> list[str]:
        """The different cells of the first rows."""
        if self.name not in self.head or (text := cells(self.head, self.name)).dtype != pl.String:
            return []
        return [cell for cell in text.unique(maintain_order=True)[:_EXAMPLES] if cell is not None]

    @cached_property
    def leaders(self) -> list[Spelling]:
        """The narrowest spelling that fits most cells; two if they disagree on the values."""
        wanted, fits = self.options.types.get(self.name), self.counts.fits
        allowed = [s for s in self.candidates if wanted in (None, s.type_name)]
        most = max(fits[s.name] for s in allowed)
        first, *tied = (s for s in allowed if fits[s.name] == most)
        if not most or not convention(first):
            return [first]
        return [first, *[s for s in tied if convention(s) not in (None, convention(first))][:1]]

    @property
    def convention(self) -> str | None:
        first, *rivals = self.leaders
        return convention(first) if not rivals and self._mostly_fits(first) else None

    @cached_property
    def units(self) -> list[str]:
        """The commonest first, whichever way the rows were cut into batches."""
        counts = self.counts.units
        return sorted(filter(amounts.is_unit, counts), key=lambda unit: (-counts[unit], unit))

    @cached_property
    def doubt(self) -> str | None:
        """Why its amounts are not to be added up, unless the user gave it a type."""
        if self.name in self.options.types or not self.counts.units:
            return None
        if len(self.units) > 1:
            return f"it mixes {' and '.join(self.units[:5])}, which must not be added up"
        if self.units == [amounts.PERCENT] and self.counts.has_bare_number:
            return "it mixes percentages and plain numbers, whose scales may differ"
        if self.counts.units[amounts.NEGATIVE] == self.counts.present:
            return "every cell is marked as a negative would be, which may mean something else"
        found = list(filter(amounts.looks_like_amount, self.examples))
        if found and all(map(_SERIAL.fullmatch, found)):
            return f"cells such as {found[0]!r} may be codes rather than amounts"
        return None

    @property
    def unit(self) -> str | None:
        """The one in which its amounts are read, if they are."""
        return next(iter(self.units), "") if self.counts.units and not self.doubt else None

    def spelling(self, marks: set[str | None]) -> Spelling | None:
        first, *rivals = self.leaders
        if self.name not in self.options.types:
            if not self._mostly_fits(first):
                self._note_near_miss(first)
                return None
            if identifier := self.counts.identifier:
                self._note(
                    f"stays text, so that values such as {identifier!r} keep every digit. "
                    "The option types can make it a number."
                )
                return None
        return self._break_tie(first, rivals[0], marks) if rivals else first

    def typed(self, spelling: Spelling, digits: Digits) -> Column:
        counts, words = self.counts, typed_placeholders(self.options)
        if misfits := counts.present - self._fits(spelling):
            self._note(
                f"is read as {spelling.type_name} but stored as text, because of "
                f"{counted(misfits, 'cell')} of another kind. Statistics skip them."
            )
        if self.unit is not None and spelling.dtype.is_numeric():
            spelling = spellings.in_unit(self.unit, spelling)
            self._note_amounts(spelling)
        if spelling.type_name in counts.too_precise:
            return Column(self.name, pl.String(), spelling.holding(digits), words)
        if misfits or counts.identifier or counts.units:
            return Column(self.name, pl.String(), spelling.name, words)
        return Column(self.name, spelling.dtype, spelling.name)

    def placeholders(self) -> tuple[str, ...]:
        """What counts as missing, if it stays text."""
        if self.options.missing is not None:
            words = "", *self.options.missing
        else:
            # NA is Namibia among country codes, and North America among regions.
            others = set(map(str.strip, self.examples)).difference(TEXT_PLACEHOLDERS)
            codes = list(filter(_CODE.fullmatch, others))
            is_a_value = 2 * len(codes) > len(others) or others & _REGIONS
            words = tuple(word for word in TEXT_PLACEHOLDERS if word != "NA" or not is_a_value)
        padded = [cell for cell in self.examples if cell.strip() in words]
        # Where cells keep the space after a separator, so does a `?` further down.
        if 2 * sum(cell.startswith(" ") for cell in self.examples) > len(self.examples):
            padded += [f" {word}" for word in words]
        return tuple(dict.fromkeys([*words, *padded]))

    def _fits(self, spelling: Spelling) -> int:
        """The counts take every amount for a number, but a spelling reads one unit at most."""
        unread = list(self.counts.units) if self.unit is None else self.units[1:]
        if not spelling.dtype.is_numeric():
            unread = [amounts.OTHER_DIGITS]
        return max(0, self.counts.fits[spelling.name] - sum(self.counts.units[u] for u in unread))

    def _mostly_fits(self, spelling: Spelling) -> bool:
        fits, present = self._fits(spelling), self.counts.present
        is_zeros = not self.counts.has_bare_number and self.unit is None
        if spelling.dtype.is_numeric() and is_zeros and fits < present - 1:
            return False  # Zeros beside `12kg` and `3kg` do not add up to 0.
        return fits >= max(1, MOSTLY * present) or fits == present - 1 >= 3

    def _break_tie(
        self, first: Spelling, rival: Spelling, marks: set[str | None]
    ) -> Spelling | None:
        if first.dtype.is_temporal():
            self._note(
                "stays text: its dates could have the day or the month first. "
                "Say which with the option day_first."
            )
            return None
        separator, has_commas = self.options.separator, first.dtype.is_integer()
        # A workbook, JSON or a database spells its own numbers with a point, whatever its text does.
        may_be_stored = separator is None and not has_commas and marks == {","}
        if len(marks) == 1 and not may_be_stored:
            return first if convention(first) in marks else rival
        # Semicolons separate where the comma is the decimal mark, and commas where it is not.
        if has_commas:
            is_clear = separator == "," or self.unit in _WITH_DECIMAL_POINT
        else:
            is_clear = not may_be_stored and not self._may_be_thousands()
        if is_clear and separator != ";":
            return first
        self._note(
            f"stays text: the mark in numbers like {'1,234' if has_commas else '1.234'} could "
            "stand before decimals or between thousands. Say which with the option decimal."
        )
        return None

    def _may_be_thousands(self) -> bool:
        """Money seldom has three decimals, and whoever writes 800 would write 2.5, not 2.500."""
        if self.unit not in (None, "", amounts.PERCENT):
            return True
        shapes = r"-?[0-9]+\.[0-9]{2}0", "-?[1-9][0-9]*"
        return all(any(re.fullmatch(s, cell.strip()) for cell in self.examples) for s in shapes)

    def _note_amounts(self, spelling: Spelling) -> None:
        found = pl.Series(filter(amounts.looks_like_amount, self.examples), dtype=pl.String)
        pairs = zip(found, spelling.parse(found), strict=True)
        example = next((f": {cell!r} is {value}" for cell, value in pairs if value), "")
        self._note(f"is read as {f'amounts in {self.unit}' if self.unit else 'numbers'}{example}.")

    def _note_near_miss(self, spelling: Spelling) -> None:
        """Say why a column that looks like numbers or dates stays text."""
        words = typed_placeholders(self.options)
        text = [cell for cell in map(str.strip, self.examples) if cell not in words]
        if self.doubt and self.counts.fits[spelling.name] >= MOSTLY * self.counts.present:
            self._note(f"stays text: {self.doubt}. The option types can make it a number.")
        elif text and (formats := spellings.short_year_formats(text)):
            self._note(
                f"stays text: the century and the order of {text[0]!r} are unclear. "
                f"Give the option date_format, such as {' or '.join(formats)}."
            )

    def _note(self, text: str) -> None:
        self.notes.append(f"Column {self.name!r} {text}")
