"""Rules that the data seem to call for, each with its evidence. None is ever applied unasked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from aliquot.cleaning.fitting import find_duplicates, fitting_blocks, later_copies, signatures
from aliquot.cleaning.flaws import with_units
from aliquot.cleaning.quality import CellClassifier
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import OutlierBounds
from aliquot.cleaning.text_hints import Hint, about_text, of_cells, quoted
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import EXACT_FLOATS, ROW, Floats, cells, floats, words_of
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted, format_number
from aliquot.engine.results import Result
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.sketches import Range

_CONSTANT, _MOST_LISTED = "constant column", 5
_DATE_WORDS = {"at", "date", "datetime", "day", "time", "timestamp", "ts", "epoch"}
_DATE_WORDS |= {"created", "updated", "modified"}
_OTHER_WORDS = {"id", "key", "duration", "elapsed", "count", "total", "per", "spent", "price"}
_DATE_RANGES = {
    "seconds": (946_684_800, 4_102_444_800, "seconds since 1970"),
    "milliseconds": (946_684_800e3, 4_102_444_800e3, "milliseconds since 1970"),
    "excel": (20_000, 60_000, "Excel's day numbers"),
}
"""The years 2000 to 2100, and for Excel 1954 to 2064."""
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
    """A sequence of suggestions, each with its `kind`, `column`, `evidence` and `rules`.

    >>> frame = pl.DataFrame({"city": ["Oslo", " Lima", "Pune"]})
    >>> suggestions = aq.partition(frame, "cities.aq").suggestions()
    >>> [rule.do for rule in suggestions.rules]
    ['trim']
    """

    items: list[Suggestion]
    rows_read: int
    has_searched_duplicates: bool
    blocks: Blocks

    def __iter__(self) -> Iterator[Suggestion]:
        return iter(self.items)

    def __bool__(self) -> bool:
        return bool(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Suggestion:
        return self.items[index]

    @property
    def rules(self) -> Rules:
        """The rules of all the suggestions, in an order that works."""
        return sum((suggestion.rules for suggestion in self), Rules())

    def to_frame(self) -> pl.DataFrame:
        """A row for each suggestion.

        >>> suggestions.to_frame().select("kind", "column").rows()
        [('stray spaces', 'city')]
        """
        rows = [(s.kind, s.column, s.evidence) for s in self]
        return pl.DataFrame(rows, {"kind": str, "column": str, "evidence": str}, orient="row")


def suggest(blocks: Blocks, *, duplicates: bool | None, progress: Progress) -> Suggestions:
    """`duplicates` takes a full pass. By default it is done for a table that is read whole anyway."""
    view, schema = CleanedBlocks.of(blocks), blocks.schema
    bounds, drawn = CellClassifier.of(view, "default").bounds, fitting_blocks(view, len(schema))
    sample, tail = blocks.collect(drawn, [*schema.names, ROW]), blocks.tail_rows_for(schema.names)
    found, is_whole = [], view.is_all(drawn)
    for position, column in enumerate(schema):
        progress("Looking at the columns", position / len(schema))
        name, stored = column.name, cells(sample, column.name)
        is_text = column.kind == "text" or column.is_stored_as_text
        hints = list(about_text(column, stored)) if is_text else []
        units = list(_with_units(column, stored, schema.names))
        if column.kind == "number":
            hints = hints and (units or hints)  # A cast would blank the cells that have a unit.
        elif not any(kind.endswith("as text") for kind, *_ in hints):
            hints += units
        if column.kind == "number":
            hints += _about_numbers(column, stored, cells(tail, name), bounds[name])
            hints += _as_dates(column, stored, blocks.bounds(name))
        if len(schema) > 1 and (reason := _constancy(blocks, column, stored, is_whole=is_whole)):
            hints = [(_CONSTANT, reason, [{"do": "drop_columns"}])]
        for kind, evidence, rules in hints:
            found.append(
                Suggestion(kind, name, evidence, Rules(r | {"column": name} for r in rules))
            )
    found = _with_constants_joined(found, len(schema))
    if is_searched := (is_whole if duplicates is None else duplicates):
        if is_whole:
            copies = later_copies([signatures(sample)], sample.height)
        else:
            copies = find_duplicates(view.base, view.compiled, [], progress)
        if len(copies):
            evidence = (
                f"{counted(len(copies), 'row')} equal to an earlier one, such as row {copies[0]:,}"
            )
            dropping = Rules().add(do="drop_duplicates")
            found.append(Suggestion("duplicate rows", None, evidence, dropping))
    return Suggestions(found, sample.height, is_searched, blocks)


def _with_units(column: Column, stored: pl.Series, names: list[str]) -> Iterator[Hint]:
    """Of text, only if they are on one scale, so that the column itself becomes numbers."""
    for kind, has_unit, rules in with_units(column, stored, names):
        is_wanted = rules and ("into" in rules[0] or column.kind == "number")
        if is_wanted and len(found := stored.filter(has_unit)):
            yield kind, f"{of_cells(len(found), len(stored))}, such as {quoted(found[:3])}", rules


def _with_constants_joined(found: list[Suggestion], width: int) -> list[Suggestion]:
    """Many constant columns make one suggestion. One column is always left."""
    constant = [str(s.column) for s in found if s.kind == _CONSTANT][: width - 1]
    if len(constant) <= _MOST_LISTED:
        return [s for s in found if s.kind != _CONSTANT or s.column in constant]
    evidence = f"{len(constant):,} columns hold one value each, such as {quoted(constant)}"
    dropping = Rules().add(do="drop_columns", columns=constant)
    others = [s for s in found if s.kind != _CONSTANT]
    return [*others, Suggestion("constant columns", None, evidence, dropping)]


def _constancy(blocks: Blocks, column: Column, stored: pl.Series, *, is_whole: bool) -> str | None:
    """Only all rows can show that a column is constant."""
    parsed = column.parse(stored)
    if len(stored) < 2 or parsed.n_unique() > 1:
        return None
    if parsed.has_nulls() and not column.is_missing(stored).all():
        return None
    stats, distinct = blocks.known_stats(column.name), blocks.known_distinct(column.name)
    if not is_whole and not (
        stats and distinct and distinct.value + bool(stats.missing) == 1 and not stats.errors
    ):
        return None
    return "every cell is missing" if parsed.has_nulls() else f"every cell is {quoted([stored[0]])}"


def _about_numbers(
    column: Column, stored: pl.Series, tail: pl.Series, bounds: OutlierBounds
) -> Iterator[Hint]:
    parsed = column.parse(stored)
    values = floats(parsed)
    if bounds.spikes:
        is_sentinel = np.isin(values, bounds.spikes)
        count, shown = int(is_sentinel.sum()), ", ".join(map(format_number, bounds.spikes))
        how_often = of_cells(count, len(values)) if count else "the column's very end"
        sentinels = list(map(_plainly, bounds.spikes))
        if not parsed.dtype.is_float() and max(map(abs, sentinels)) >= 10**15:
            # Rules compare exactly, and a float has lost such a number's last digits.
            exact = parsed.filter(is_sentinel).unique().sort()
            sentinels = [s for s in sentinels if abs(s) < 10**15]
            sentinels += [n if isinstance(n, int) else f"{n:f}" for n in exact if abs(n) >= 10**15]
        evidence = f"{shown} stands apart from all other values, in {how_often}"
        yield "sentinel", evidence, [{"do": "mark_missing", "values": sentinels}]
    values = np.concatenate([values, floats(column.parse(tail))])
    if not ((values < bounds.low) | (values > bounds.high)).any():
        return
    values = values[~np.isnan(values) & ~np.isin(values, bounds.spikes)]
    ends = {"min": -_limit(-values, -bounds.low), "max": _limit(values, bounds.high)}
    limits = {
        n: _plainly(_rounded_outwards(end, n)) for n, end in ends.items() if math.isfinite(end)
    }
    beyond = values[(values < limits.get("min", -np.inf)) | (values > limits.get("max", np.inf))]
    if len(beyond):
        worst = sorted(set(beyond.tolist()), key=abs, reverse=True)[:3]
        sides = " or ".join(
            f"{'below' if n == 'min' else 'above'} {format_number(v)}" for n, v in limits.items()
        )
        evidence = f"values such as {'; '.join(map(format_number, worst))} lie {sides}"
        yield "outliers", evidence, [{"do": "check", **limits, "on_fail": "blank"}]


def _as_dates(column: Column, stored: pl.Series, bounds: Range) -> Iterator[Hint]:
    """Numbers are dates only if their name says so, and all of them lie where dates would."""
    words = words_of(column.name)
    values = floats(column.parse(stored).drop_nulls())
    if not words & _DATE_WORDS or words & _OTHER_WORDS or not len(values):
        return
    low, high = bounds if np.isfinite(bounds).all() else (values.min(), values.max())
    for epoch, (first, last, meaning) in _DATE_RANGES.items():
        if first <= low and high < last:
            to = "date" if epoch == "excel" and not (values % 1).any() else "datetime"
            evidence = f"values such as {values[0]:.15g} look like {meaning}"
            yield "dates as numbers", evidence, [{"do": "cast", "to": to, "epoch": epoch}]


def _plainly(number: float) -> Any:
    return int(number) if number.is_integer() and abs(number) < EXACT_FLOATS else number


def _limit(values: Floats, bound: float) -> float:
    """A limit in the first wide gap beyond the outlier bound. A long tail without one is real values."""
    inside = values[values <= bound]
    if len(inside) in (0, len(values)):
        return math.inf
    centre = float(np.median(inside))
    reach = np.unique([inside.max(), *values[values > bound]]) - centre
    gaps = np.flatnonzero(reach[1:] >= _GAP * reach[:-1])
    return max(bound, centre + 2 * float(reach[gaps[0]])) if len(gaps) else math.inf


def _rounded_outwards(bound: float, side: str) -> float:
    """To four digits, for a rule that people will read."""
    step = 10.0 ** (math.floor(math.log10(abs(bound) or 1)) - 3)
    return float(f"{(math.floor if side == 'min' else math.ceil)(bound / step) * step:.6g}")
