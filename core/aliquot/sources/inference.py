"""From the evidence to a layout: a column gets a type only if every cell fits it."""

from dataclasses import dataclass, field

import polars as pl

from aliquot.sources import spellings
from aliquot.sources.evidence import Evidence, Tally
from aliquot.sources.layout import TEXT_PLACEHOLDERS, TYPED_PLACEHOLDERS, Column, Layout
from aliquot.sources.options import ReadOptions, TypeName
from aliquot.sources.protocol import Outline
from aliquot.sources.spellings import Spelling, convention
from aliquot.units import counted

MOSTLY = 0.9
"""The share of cells that must fit a type for the rest to count as errors."""

_REGIONS = ["EU", "EMEA", "APAC", "LATAM"]
_SHORT_YEAR = r"(?i)^[0-9]{1,2}([-/.])([0-9]{1,2}|[a-z]{3})[-/.][0-9]{2}( [0-9:]+( ?[ap]m)?)?$"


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


def is_loose(outline: Outline, name: str, dtype: pl.DataType) -> bool:
    """Whether a column is text whose cells decide its type."""
    wanted = outline.options.types.get(name)
    return (
        dtype == pl.String
        and wanted != "text"
        and (outline.loose is None or name in outline.loose or wanted is not None)
    )


def infer(evidence: Evidence, outline: Outline, head: pl.DataFrame) -> tuple[Layout, list[str]]:
    """The layout that the evidence supports, with notes on what was unclear.

    `head` is the table's first rows as its source holds them.
    """
    judge = _Judge(evidence, outline, head)
    columns = tuple(judge.column(name, dtype) for name, dtype in evidence.schema.items())
    return Layout(columns), judge.notes


@dataclass
class _Judge:
    evidence: Evidence
    outline: Outline
    head: pl.DataFrame
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.options = self.outline.options
        self.candidates = candidates(self.options)
        self.leaders = {
            name: self._leaders(tally, self.options.types.get(name))
            for name, tally in self.evidence.tallies.items()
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
        if is_loose(self.outline, name, dtype) and (spelling := self._spelling(name)):
            tally = self.evidence.tallies[name]
            misfits = tally.present - tally.fits[spelling.name]
            if misfits:
                self._note(
                    name,
                    f"is read as {spelling.type_name} but stored as text, because of "
                    f"{counted(misfits, 'cell')} of another kind. Statistics skip them.",
                )
            if misfits or tally.identifier or spelling.type_name in tally.too_precise:
                return Column(name, dtype, spelling.name, typed_placeholders(self.options))
            return Column(name, spelling.dtype, spelling.name)
        if name in self.outline.declared and name not in self.options.types:
            return self.outline.declared[name]
        return Column(name, dtype, None, self._text_placeholders(name))

    def _leaders(self, tally: Tally, wanted: TypeName | None) -> list[Spelling]:
        """The narrowest spelling that fits most cells; several if they disagree on the values."""
        allowed = [s for s in self.candidates if wanted in (None, s.type_name)]
        most = max(tally.fits[s.name] for s in allowed)
        tied = [s for s in allowed if tally.fits[s.name] == most]
        first = tied[0]
        if not most or not convention(first):
            return [first]
        rivals = [s for s in tied if convention(s) not in (None, convention(first))]
        return [first, *rivals[:1]]

    def _mostly_fits(self, name: str, spelling: Spelling) -> bool:
        tally = self.evidence.tallies[name]
        fits = tally.fits[spelling.name]
        return fits >= max(1, MOSTLY * tally.present) or fits == tally.present - 1 >= 3

    def _spelling(self, name: str) -> Spelling | None:
        if name not in self.leaders:
            return None
        first, *rivals = self.leaders[name]
        if name not in self.options.types:
            if not self._mostly_fits(name, first):
                self._note_short_years(name)
                return None
            if identifier := self.evidence.tallies[name].identifier:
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
        # Semicolons separate where the comma is the decimal mark, and commas where it is not.
        has_commas = first.dtype.is_integer()
        if self.options.separator == "," or (self.options.separator != ";" and not has_commas):
            return first
        self._note(
            name,
            f"stays text: the mark in numbers like {'1,234' if has_commas else '1.234'} could "
            "stand before decimals or between thousands. Say which with the option decimal.",
        )
        return None

    def _note_short_years(self, name: str) -> None:
        text = self._head(name)
        if len(text) and text.str.contains(_SHORT_YEAR).all():
            self._note(
                name,
                f"stays text: the century and the order of {text[0]!r} are unclear. "
                "Give the option date_format, such as %d/%m/%y.",
            )

    def _text_placeholders(self, name: str) -> tuple[str, ...]:
        if self.options.missing is not None:
            return "", *self.options.missing
        # NA is Namibia among country codes, and North America among regions.
        others = (text := self._head(name)).filter(~text.is_in(TEXT_PLACEHOLDERS))
        codes = others.str.contains("^[A-Z]{2}$").sum()
        if 2 * codes > len(others) or others.is_in(_REGIONS).any():
            return tuple(word for word in TEXT_PLACEHOLDERS if word != "NA")
        return TEXT_PLACEHOLDERS

    def _head(self, name: str) -> pl.Series:
        text = self.head.get_column(name, default=pl.Series()).alias("")
        text = text if text.dtype == pl.String else pl.Series(dtype=pl.String)
        return text.drop_nulls().unique(maintain_order=True)

    def _note(self, name: str, text: str) -> None:
        self.notes.append(f"Column {name!r} {text}")
