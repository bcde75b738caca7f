"""Rules that the data seem to call for, each with its evidence. None is ever applied unasked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import ROW, Floats, cells, floats
from aliquot.quality import words
from aliquot.quality.classes import Judge
from aliquot.quality.duplicates import later_copies, signatures
from aliquot.quality.fitting import find_duplicates, fitting_blocks, remember
from aliquot.quality.program import Program
from aliquot.quality.rulefile import Rules
from aliquot.quality.rules import Fences
from aliquot.quality.view import Cleaned
from aliquot.results import Result
from aliquot.sources.layout import Column
from aliquot.tasks import Progress
from aliquot.units import counted, format_number, format_share

_CONSTANT, _MOST_LISTED = "constant column", 5
_GAP = 5
"""How many times as far out as its neighbour a value must lie to be taken for a fault."""


@dataclass(frozen=True)
class Suggestion:
    kind: str
    column: str | None
    evidence: str
    rules: Rules


@dataclass(frozen=True, repr=False)
class Suggestions(Result):
    items: list[Suggestion]
    rows_read: int
    has_searched_duplicates: bool
    blocks: Blocks

    def __iter__(self) -> Iterator[Suggestion]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Suggestion:
        return self.items[index]

    def __repr__(self) -> str:
        return (
            "\n".join(f"{s.kind} in {s.column or 'the table'}: {s.evidence}" for s in self)
            or "No suggestions"
        )

    @property
    def rules(self) -> Rules:
        """The rules of all the suggestions, in an order that works."""
        return sum((suggestion.rules for suggestion in self), Rules())

    def to_frame(self) -> pl.DataFrame:
        rows = [(s.kind, s.column, s.evidence) for s in self]
        return pl.DataFrame(
            rows, dict.fromkeys(("kind", "column", "evidence"), pl.String), orient="row"
        )


def suggest(blocks: Blocks, *, duplicates: bool | None, progress: Progress) -> Suggestions:
    """`duplicates` takes a full pass. By default it is done for a table that is read whole anyway."""
    layout, judge = blocks.layout, Judge.of(blocks, "default")
    drawn = fitting_blocks(blocks, len(layout))
    sample, tail = blocks.collect(drawn, [*layout.names, ROW]), blocks.tail_rows_for(layout.names)
    found, is_whole = [], len(drawn) == len(blocks)
    for position, column in enumerate(layout):
        progress("Looking at the columns", position / len(layout))
        stored = cells(sample, column.name)
        hints = (
            list(words.hints(column, stored))
            if column.kind == "text" or column.is_held_as_text
            else []
        )
        if column.kind == "number":
            hints += _about_numbers(
                column, stored, cells(tail, column.name), judge.fences[column.name]
            )
        if len(layout) > 1 and (reason := _constancy(blocks, column, stored, is_whole=is_whole)):
            hints = [(_CONSTANT, reason, [{"do": "drop_columns"}])]
        found += [
            Suggestion(
                kind,
                column.name,
                evidence,
                Rules({**rule, "column": column.name} for rule in rules),
            )
            for kind, evidence, rules in hints
        ]
    constant = [str(s.column) for s in found if s.kind == _CONSTANT][: len(layout) - 1]
    found = [s for s in found if s.kind != _CONSTANT or s.column in constant]
    if len(constant) > _MOST_LISTED:
        evidence = (
            f"{len(constant):,} columns hold one value each, such as {words.quoted(constant)}"
        )
        dropping = Rules([{"do": "drop_columns", "columns": constant}])
        found = [s for s in found if s.kind != _CONSTANT]
        found.append(Suggestion("constant columns", None, evidence, dropping))
    is_searched = is_whole if duplicates is None else duplicates
    if is_searched and len(copies := _duplicates(blocks, sample if is_whole else None, progress)):
        evidence = (
            f"{counted(len(copies), 'row')} equal to an earlier one, such as row {copies[0]:,}"
        )
        found.append(
            Suggestion("duplicate rows", None, evidence, Rules([{"do": "drop_duplicates"}]))
        )
    return Suggestions(found, sample.height, is_searched, blocks)


def _duplicates(blocks: Blocks, whole: pl.DataFrame | None, progress: Progress) -> pl.Series:
    if whole is not None:
        return later_copies([signatures(whole)], whole.height)
    base, program = (
        (blocks.base, blocks.program)
        if isinstance(blocks, Cleaned)
        else (blocks, Program(blocks.layout))
    )
    return remember(
        ("duplicates", blocks.fingerprint()), lambda: find_duplicates(base, program, [], progress)
    )


def _constancy(blocks: Blocks, column: Column, stored: pl.Series, *, is_whole: bool) -> str | None:
    """Only all rows can show that a column is constant."""
    facts, distinct, parsed = (
        blocks.known_facts(column.name),
        blocks.known_distinct(column.name),
        column.parse(stored),
    )
    if (
        len(stored) < 2
        or parsed.n_unique() > 1
        or (parsed.has_nulls() and not column.is_missing(stored).all())
    ):
        return None
    if not is_whole and not (
        facts and distinct and distinct.value + bool(facts.missing) == 1 and not facts.errors
    ):
        return None
    return (
        "every cell is missing"
        if parsed.has_nulls()
        else f"every cell is {words.quoted([stored[0]])}"
    )


def _about_numbers(
    column: Column, stored: pl.Series, tail: pl.Series, fences: Fences
) -> Iterator[words.Hint]:
    values = floats(column.parse(stored))

    def plainly(number: float) -> Any:
        return int(number) if number.is_integer() and abs(number) < 2**53 else number

    if fences.spikes:
        share = np.isin(values, fences.spikes).mean()
        how_often = f"{format_share(share)} of the cells read" if share else "the column's very end"
        evidence = f"{', '.join(map(format_number, fences.spikes))} stands apart from all other values, in {how_often}"
        yield (
            "sentinel",
            evidence,
            [{"do": "mark_missing", "values": list(map(plainly, fences.spikes))}],
        )
    values = np.concatenate([values, floats(column.parse(tail))])
    if not ((values < fences.low) | (values > fences.high)).any():
        return
    values = values[~np.isnan(values) & ~np.isin(values, fences.spikes)]
    ends = {"min": -_limit(-values, -fences.low), "max": _limit(values, fences.high)}
    limits = {
        n: plainly(_rounded_outwards(end, n)) for n, end in ends.items() if math.isfinite(end)
    }
    beyond = values[(values < limits.get("min", -np.inf)) | (values > limits.get("max", np.inf))]
    if len(beyond):
        worst = sorted(set(beyond.tolist()), key=abs, reverse=True)[:3]
        sides = " or ".join(
            f"{'below' if n == 'min' else 'above'} {format_number(v)}" for n, v in limits.items()
        )
        evidence = f"values such as {'; '.join(map(format_number, worst))} lie {sides}"
        yield "outliers", evidence, [{"do": "check", **limits, "on_fail": "blank"}]


def _limit(values: Floats, fence: float) -> float:
    """A bound in the first wide gap beyond the fence. A long tail without one is real values."""
    inside = values[values <= fence]
    if len(inside) in (0, len(values)):
        return math.inf
    centre = float(np.median(inside))
    reach = np.unique([inside.max(), *values[values > fence]]) - centre
    gaps = np.flatnonzero(reach[1:] >= _GAP * reach[:-1])
    return max(fence, centre + 2 * float(reach[gaps[0]])) if len(gaps) else math.inf


def _rounded_outwards(fence: float, side: str) -> float:
    """To four digits, for a rule that people will read."""
    step = 10.0 ** (math.floor(math.log10(abs(fence) or 1)) - 3)
    return float(f"{(math.floor if side == 'min' else math.ceil)(fence / step) * step:.6g}")
