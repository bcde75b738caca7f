"""Dealing rows by time: each part is a stretch, and rows of one moment stay together."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from aliquot.errors import AliquotError
from aliquot.sources.layout import Column
from aliquot.split.apportion import part_sizes
from aliquot.split.dealing import Deal
from aliquot.split.hashing import nanoseconds
from aliquot.split.keys import TIME, Keys, Labels
from aliquot.split.ranks import Ranked, count_values, find_ranks, on_scale
from aliquot.split.recipe import LEFT_OUT, Recipe, gap_length


def check_time(column: Column) -> None:
    if column.kind not in ("time", "number"):
        raise AliquotError(
            f"Column {column.name!r} is {column.type_name}, and time needs dates or numbers. "
            "If it holds dates, the options date_format and day_first say how to read them."
        )


def deal_times(keys: Keys, recipe: Recipe, column: Column) -> Deal:
    check_time(column)
    gap, dated, parts = _gap(recipe.gap, column), count_values(keys, TIME), list(recipe.shares)
    wanted = part_sizes(dated, recipe.shares, "dated row").cumsum()[:-1].tolist()
    cuts = list(map(_nearest_cut, find_ranks(keys, TIME, wanted), wanted))
    for name, (start, end) in zip(parts, pairwise([0, *cuts, dated]), strict=True):
        if start == end:
            raise AliquotError(
                f"Part {name!r} would be empty: too many of the {dated:,} rows have the same "
                f"{column.name!r}. Give it a larger share, or use a finer time."
            )
    starts = [ranked.value for ranked in find_ranks(keys, TIME, cuts)]
    ends = [start - (int(gap) if isinstance(start, int) else gap) for start in starts]

    def labels() -> Iterator[Labels]:
        for rows in keys.partitions(TIME):
            times = on_scale(rows[TIME])
            owners = np.searchsorted(starts, times, side="right").astype(np.uint16)
            for part, end in enumerate(ends if gap else ()):
                owners[(owners == part) & (times >= end)] = len(parts)
            owners[rows[TIME].is_null().to_numpy()] = len(parts)
            yield owners

    reasons = {"have no time": keys.n_rows - dated}
    if gap:
        counts = [np.bincount(own, minlength=len(parts) + 1) for own in labels()]
        *sizes, left_out = np.sum(counts, axis=0).tolist()
        if 0 in sizes:
            raise AliquotError(
                f"A gap of {recipe.gap} leaves nothing of {parts[sizes.index(0)]!r}. Shorten it."
            )
        reasons["fall in a gap"] = left_out - reasons["have no time"]
    notes = [
        f"Rows that {reason} ({rows:,}) are in no part. They are in the folder {LEFT_OUT}."
        for reason, rows in reasons.items()
        if rows
    ]
    return Deal(labels, notes, any(reasons.values()))


def _nearest_cut(ranked: Ranked, rank: int) -> int:
    """The number of rows before the nearer end of a run of equal times."""
    return min(ranked.below, ranked.below + ranked.equal, key=lambda cut: abs(cut - rank))


def _gap(gap: float | str | None, column: Column) -> Any:
    """The gap on the column's own scale."""
    length, has_unit = gap_length(gap or 0)
    if length and has_unit != (column.kind == "time"):
        form = "a plain number" if has_unit else "a length such as 12h or 7d"
        raise AliquotError(
            f"The gap is {gap}, and {column.name!r} is {column.type_name}. Give {form}."
        )
    return (
        math.floor(length * 10**9 / nanoseconds(column.parsed_dtype)) if has_unit else float(length)
    )
