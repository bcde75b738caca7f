"""Numbering keys in sorted order, which is where both writing and merging spend their time.

Sorting strings is slow, so rows are sorted by eight telling bytes of their key. Only those that
tie there and yet differ are compared in full.
"""

from dataclasses import dataclass
from os.path import commonprefix
from typing import Any, cast

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.columns import Integers
from aliquot.store.frames import numbered, take
from aliquot.store.strings import Strings

Mask = npt.NDArray[np.bool_]

_LEADING_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)


@dataclass(frozen=True)
class Ranks:
    of_rows: Integers
    """Each row's place among the distinct keys."""
    examples: Integers
    """For each distinct key in order, some row that has it."""

    def __len__(self) -> int:
        return len(self.examples)


def rank(keys: pl.DataFrame, groups: Integers | None = None) -> Ranks:
    """Rank at least one row by group, then by key. No key is null."""
    keys = numbered(keys).rechunk()
    leads = _leads(keys.to_series())
    order = np.argsort(leads)
    if groups is not None and (most := groups.max()):
        narrow = groups.astype(np.min_scalar_type(most))  # NumPy sorts these by radix.
        order = order[np.argsort(narrow[order], kind="stable")]
        is_new = _changes(leads[order]) | _changes(narrow[order])
    else:
        is_new = _changes(leads[order])
    if not is_new.all() and (keys.width > 1 or keys.dtypes[0] in (pl.String, pl.Binary)):
        _settle_ties(keys, order, is_new)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(is_new) - 1
    return Ranks(ranks, order[np.flatnonzero(is_new)])


def last_rows(ranks: Integers, count: int, among: Mask | None = None) -> Integers:
    """For each of `count` ranks, the last row that has it, or -1."""
    rows = np.arange(len(ranks)) if among is None else np.flatnonzero(among)
    last = np.full(count, -1)
    np.maximum.at(last, ranks if among is None else ranks[rows], rows)
    return last


def is_timely(ranks: Integers, times: pl.Series) -> tuple[Mask, pl.Series]:
    """Which rows no later event overrules, and the latest time of each row's key."""
    rows = pl.DataFrame({"rank": ranks, "time": times})
    latest = rows.select(pl.col("time").max().over("rank")).to_series()
    return (rows["time"] == latest).fill_null(True).to_numpy(), latest


def _leads(values: pl.Series) -> npt.NDArray[Any]:
    """Integers in the order of the values, of which different values may share one."""
    if values.dtype not in (pl.String, pl.Binary):
        return values.to_physical().to_numpy()
    values = values.cast(pl.Binary)
    shared = len(commonprefix(cast(list[bytes], [values.min(), values.max()])))  # noqa: RUF071
    strings = Strings(values)
    words: npt.NDArray[np.uint64] = strings.words(strings.starts + shared, ">u8")
    if strings.lengths.min() < shared + 8:
        words &= _LEADING_BYTES[np.minimum(strings.lengths - shared, 8)]
    return words


def _changes(ordered: npt.NDArray[Any]) -> Mask:
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])


def _settle_ties(keys: pl.DataFrame, order: Integers, is_new: Mask) -> None:
    """Sort each stretch of tied rows that holds more than one key, in place."""
    tied = np.flatnonzero(~is_new)
    differs = _differ(keys, order[tied], order[tied - 1])
    if not differs.any():
        return
    stretches = np.cumsum(is_new)
    is_mixed = np.zeros(stretches[-1] + 1, bool)
    is_mixed[stretches[tied[differs]]] = True
    mixed = np.flatnonzero(is_mixed[stretches])
    rows = take(keys, order[mixed]).with_columns(stretch=stretches[mixed], row=order[mixed])
    order[mixed] = rows.sort("stretch", *keys.columns)["row"].to_numpy()
    tied = mixed[~is_new[mixed]]
    is_new[tied] = _differ(keys, order[tied], order[tied - 1])


def _differ(keys: pl.DataFrame, these: Integers, those: Integers) -> Mask:
    pairs = zip(take(keys, these), take(keys, those), strict=True)
    differs: Mask = np.logical_or.reduce([(one != other).to_numpy() for one, other in pairs])
    return differs
