"""Rules that the data seem to call for, each with its evidence. None is ever applied unasked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import cells, floats
from aliquot.quality import words
from aliquot.quality.classes import Judge
from aliquot.quality.fitting import find_duplicates, fitting_blocks, remember
from aliquot.quality.program import Program
from aliquot.quality.rulefile import Rules
from aliquot.quality.rules import Fences
from aliquot.quality.view import Cleaned
from aliquot.results import Result
from aliquot.sources.layout import Column
from aliquot.tasks import Progress
from aliquot.units import counted, format_number, format_share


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
    sample, tail = blocks.collect(drawn, layout.names), blocks.tail_rows_for(layout.names)
    found = []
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
        if len(layout) > 1 and (
            reason := _constancy(blocks, column, stored, is_whole=len(drawn) == len(blocks))
        ):
            hints = [("constant column", reason, [{"do": "drop_columns"}])]
        found += [
            Suggestion(
                kind,
                column.name,
                evidence,
                Rules({**rule, "column": column.name} for rule in rules),
            )
            for kind, evidence, rules in hints
        ]
    if all(s.kind == "constant column" for s in found) and len(found) == len(layout):
        found = found[1:]
    is_searched = len(drawn) == len(blocks) if duplicates is None else duplicates
    if is_searched and len(copies := _duplicates(blocks, progress)):
        evidence = (
            f"{counted(len(copies), 'row')} equal to an earlier one, such as row {copies[0]:,}"
        )
        found.append(
            Suggestion("duplicate rows", None, evidence, Rules([{"do": "drop_duplicates"}]))
        )
    return Suggestions(found, sample.height, is_searched)


def _duplicates(blocks: Blocks, progress: Progress) -> pl.Series:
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
    beyond = np.setdiff1d(values[(values < fences.low) | (values > fences.high)], fences.spikes)
    if len(beyond):
        ends = {"min": fences.low, "max": fences.high}
        is_passed = {"min": beyond[0] < fences.low, "max": beyond[-1] > fences.high}
        limits = {
            name: plainly(_rounded_outwards(end, name))
            for name, end in ends.items()
            if is_passed[name]
        }
        if any(beyond < limits.get("min", -np.inf)) or any(beyond > limits.get("max", np.inf)):
            worst = sorted(beyond.tolist(), key=abs, reverse=True)[:3]
            sides = " or ".join(
                f"{'below' if n == 'min' else 'above'} {format_number(v)}"
                for n, v in limits.items()
            )
            evidence = f"values such as {'; '.join(map(format_number, worst))} lie {sides}"
            yield "outliers", evidence, [{"do": "check", **limits, "on_fail": "blank"}]


def _rounded_outwards(fence: float, side: str) -> float:
    """To four digits, for a rule that people will read."""
    step = 10.0 ** (math.floor(math.log10(abs(fence) or 1)) - 3)
    return float(f"{(math.floor if side == 'min' else math.ceil)(fence / step) * step:.6g}")
