"""Dirt in cells that are valid: stray spaces, variants, units, negative values, duplicate rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from aliquot.cleaning import text_hints
from aliquot.cleaning.extraction import QUANTITY
from aliquot.cleaning.fitting import find_duplicates, fitting_blocks, later_copies, signatures
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import OutlierBounds, describe
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, cells, distinct_names, floats, words_of
from aliquot.engine.executor import Progress
from aliquot.engine.results import Bound, Figure, Result
from aliquot.io.reader import Reader
from aliquot.io.schema import Column
from aliquot.io.views import numbered
from aliquot.sampling.sketches import BLOCK
from aliquot.stats.intervals import scaled_counts

_EXAMPLES = 10
_FEW_NEGATIVES, _MOSTLY_QUANTITIES, _FEWEST_PLAIN = 0.05, 0.9, 0.2
_NEVER_NEGATIVE = {"age", "count", "distance", "duration", "fare", "price", "quantity", "weight"}
_MEASURES = {
    *("mg", "g", "kg", "oz", "lb", "lbs", "mm", "cm", "m", "km", "in", "ft", "mi", "ml", "cl", "l"),
    *("ms", "s", "sec", "min", "h", "kB", "KB", "MB", "GB", "TB", "W", "kW", "°C", "°F"),
}
"""Units that tell quantities from codes such as `12A`, even where every cell has one."""
_NEAREST = 10

_Found = tuple[str, pl.Series, list[dict[str, Any]]]
"""A kind, the cells that have it, and rules that lack only their column."""


@dataclass(frozen=True)
class Flaw:
    kind: str
    column: str | None
    share: Figure
    """Of the table's rows."""
    rules: Rules
    """They mend it. There are none if the cells could mean two things."""
    examples: pl.DataFrame
    """Whole rows, after their `source_row`."""

    @property
    def remedy(self) -> str:
        return "; ".join(map(describe, self.rules))


@dataclass(frozen=True, repr=False)
class Flaws(Result):
    """A sequence of flaws, each with its `kind`, `column`, `share`, `examples` and mending `rules`.

    >>> frame = pl.DataFrame({"city": ["Oslo", " Lima", "Pune", "Kyiv"]})
    >>> flaws = aq.partition(frame, "cities.aq").quality().flaws()
    >>> flaws[0].examples.rows()
    [(1, ' Lima')]
    """

    items: list[Flaw]
    has_searched_duplicates: bool

    _json_fields = ("has_searched_duplicates",)
    _json_frame = "flaws"

    def __iter__(self) -> Iterator[Flaw]:
        return iter(self.items)

    def __bool__(self) -> bool:
        return bool(self.items)

    def __getitem__(self, index: int) -> Flaw:
        return self.items[index]

    @property
    def rules(self) -> Rules:
        """Those of all the flaws, in an order that works."""
        unique = {repr(rule): rule for flaw in self for rule in flaw.rules}
        return Rules(unique.values())

    def to_frame(self) -> pl.DataFrame:
        """A row for each flaw: its share of the rows with the interval, and what mends it.

        >>> flaws.to_frame().select("kind", "column", "share", "remedy").rows()
        [('stray spaces', 'city', 0.25, 'trim spaces in city')]
        """
        rows = [
            (f.kind, f.column, f.share.value, f.share.low, f.share.high, f.remedy) for f in self
        ]
        shares = dict.fromkeys(("share", "low", "high"), float)
        return pl.DataFrame(
            rows, {"kind": str, "column": str, **shares, "remedy": str}, orient="row"
        )


@dataclass(frozen=True)
class _Seen:
    """The rows of the tail index, and after them a random sample of the `others`."""

    rows: pl.DataFrame
    in_tail: int
    others: int
    confidence: float

    @classmethod
    def of(cls, view: CleanedBlocks, confidence: float) -> Self:
        drawn = fitting_blocks(view, len(view.schema))
        rest = view.collect(drawn, [*view.schema.names, ROW])
        if view.is_all(drawn):
            return cls(rest, 0, rest.height, confidence)
        tail, places = view.tail_rows[rest.columns], view.tail_places
        rest = rest.filter(~rest[ROW].is_in(tail[ROW].implode()))
        read = int(view.sizes[drawn].sum() - np.isin(places[BLOCK].to_numpy(), drawn).sum())
        # Where rules drop rows, the shares are of the rows kept, whose number is estimated too.
        others = round(rest.height * (view.table_rows - places.height) / max(read, 1))
        rows = pl.concat([tail, rest], rechunk=True)
        return cls(rows, tail.height, max(others, rest.height + 1), confidence)

    @property
    def n_rows(self) -> int:
        return self.in_tail + self.others

    @property
    def is_whole(self) -> bool:
        return self.rows.height == self.n_rows

    def share(self, mask: pl.Series) -> Figure:
        certain, drawn = int(mask[: self.in_tail].sum()), mask[self.in_tail :]
        counts = scaled_counts([int(drawn.sum())], len(drawn), self.others, self.confidence)
        value, low, high = (float(end[0] + certain) / self.n_rows for end in counts.parts)
        return Figure(value, low, high, self.is_whole)


def find_flaws(
    view: CleanedBlocks,
    bounds: dict[str, OutlierBounds],
    confidence: float,
    *,
    duplicates: bool,
    progress: Progress,
) -> Flaws:
    """From the rows that rules learn from. In a large table, to count `duplicates` takes a pass."""
    seen, names, found = _Seen.of(view, confidence), view.schema.names, []
    for position, column in enumerate(view.schema):
        progress("Looking for flaws", position / len(names))
        stored = cells(seen.rows, column.name)
        for kind, test, rules in (
            *_in_text(column, stored),
            *with_units(column, stored, names),
            *_negatives(column, stored, bounds, seen.in_tail),
        ):
            if (mask := test.fill_null(False)).any():
                mending = Rules(rule | {"column": column.name} for rule in rules)
                examples = _examples(seen.rows.filter(mask).sort(ROW))
                found.append(Flaw(kind, column.name, seen.share(mask), mending, examples))
    found += _duplicates(view, seen, progress if duplicates else None)
    return Flaws(found, duplicates or seen.is_whole)


def _examples(rows: pl.DataFrame) -> pl.DataFrame:
    first = rows.head(_EXAMPLES)
    number = distinct_names([*first.columns, "source_row"])[-1]
    return pl.DataFrame([first[ROW].alias(number), *first.drop(ROW)])


def _in_text(column: Column, stored: pl.Series) -> Iterator[_Found]:
    if column.kind != "text":
        return
    text = column.parse(stored).cast(pl.String)
    stripped = text.str.strip_chars()
    is_spaced = text != stripped
    yield "stray spaces", is_spaced, [{"do": "trim"}]
    if mapping := text_hints.variants(stripped.drop_nulls()):
        is_variant = stripped.is_in(list(mapping))
        trimming = [{"do": "trim"}] * (is_variant & is_spaced).any()
        yield "variants", is_variant, [*trimming, {"do": "map", "mapping": mapping}]


def with_units(column: Column, stored: pl.Series, names: list[str]) -> Iterator[_Found]:
    """`12kg` among plain numbers, or among its like. Codes such as `A12` and seats are not."""
    if column.kind not in ("text", "number") or not (stored.dtype == pl.String and stored.count()):
        return
    is_present = ~column.is_missing(stored)
    if not stored.filter(is_present).head(100).str.contains(QUANTITY).any():
        return
    parts = stored.str.extract_groups(QUANTITY).struct.unnest()
    units = (parts["before"] + parts["after"]).filter(is_present).drop_nulls()
    plain = (units == "").sum()
    if len(units) < _MOSTLY_QUANTITIES * int(is_present.sum()) or not len(units):
        return
    if (
        parts["before"].str.contains("[A-Za-z]").any()
        or parts["number"].str.contains("^0[0-9]").any()
    ):
        return
    kinds = set(units.filter(units != "").unique())
    if len(kinds) > 1 and plain < _FEWEST_PLAIN * len(units) and not kinds <= _MEASURES:
        return
    if f"{column.name}_value" in names:  # They have been extracted already.
        return
    has_unit = is_present & (parts["before"] + parts["after"] != "")
    if column.kind == "number":
        has_unit &= column.parse(stored).is_null()
    rules: list[dict[str, Any]] = []
    if hint := text_hints.as_type(parts["number"].drop_nulls()):
        rules = [{"do": "extract"} | ({"decimal": ","} if hint[2][-1].get("decimal") else {})]
        # Bare numbers may take the cells' place only if all are on one scale.
        if len(kinds) == 1 and not kinds & {"%", *text_hints.MULTIPLIERS}:
            rules[0]["into"] = [column.name, distinct_names([*names, f"{column.name}_unit"])[-1]]
    yield "numbers with units", has_unit, rules


def _negatives(
    column: Column, stored: pl.Series, bounds: dict[str, OutlierBounds], in_tail: int
) -> Iterator[_Found]:
    """A few, which are not merely the end of a distribution that crosses zero."""
    if column.kind != "number":
        return
    values = floats(column.parse(stored))
    is_negative = (values < 0) & ~np.isin(values, bounds[column.name].spikes)
    drawn = values[in_tail:]
    if not is_negative.any() or is_negative[in_tail:].sum() > _FEW_NEGATIVES * (drawn > 0).sum():
        return
    sizes, positive = -values[is_negative], values[values > 0]
    if not len(positive):
        return
    # A tail would run through zero, and leave no gap on either side that is wider than its steps.
    steps = np.unique(positive)
    width = steps[: _NEAREST + 1][-1] - steps[0]
    is_apart = max(steps[0], sizes.min()) > 1.5 * width
    is_mirrored = (drawn[drawn > 0] <= np.median(sizes)).sum() >= 0.2 * (drawn > 0).sum()
    if is_apart or is_mirrored or words_of(column.name) & _NEVER_NEGATIVE:
        rule = {"do": "check", "min": 0, "on_fail": "blank"}
        yield "negative values", pl.Series(is_negative), [rule]


def _duplicates(view: CleanedBlocks, seen: _Seen, progress: Progress | None) -> Iterator[Flaw]:
    """Without a pass, which `progress` asks for, a sample gives only the least that there are."""
    rows, copies = seen.rows, later_copies([signatures(seen.rows)], seen.rows.height)
    least = len(copies) / max(seen.n_rows, 1)
    most = least + 1 - rows.height / max(seen.n_rows, 1)
    share = Figure.exactly(least) if seen.is_whole else Bound(least, least, most)
    examples = rows.filter(rows[ROW].is_in(copies.head(_EXAMPLES).implode()))
    if progress and not seen.is_whole:
        copies = find_duplicates(view.base, view.compiled, [], progress)
        share = Figure.exactly(len(copies) / max(view.n_rows, 1))
        examples = rows.filter(rows[ROW].is_in(copies.implode()))
        if examples.is_empty() and len(copies):
            batches = Reader(numbered(view.whole())).stream()
            found = (own.filter(own[ROW].is_in(copies.implode())) for own in batches)
            examples = next(own for own in found if own.height)
    if len(copies):
        dropping = Rules().add(do="drop_duplicates")
        yield Flaw("duplicate rows", None, share, dropping, _examples(examples.sort(ROW)))
