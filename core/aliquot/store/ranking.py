"""Numbering keys in sorted order, which is where both writing and merging spend their time.

Sorting strings is slow, so rows are sorted by eight telling bytes of their key. Only those that
tie there and yet differ are compared in full.
"""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.columns import Integers
from aliquot.store.frames import integers, numbered, take
from aliquot.store.strings import Strings, Words

Mask = npt.NDArray[np.bool_]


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
    first = keys.to_series()
    leads = Strings(first).leads() if first.dtype in (pl.String, pl.Binary) else _leads(first)
    if groups is not None and (bits := int(groups.max()).bit_length()):
        leads = groups.view(np.uint64) << np.uint64(64 - bits) | leads >> np.uint64(bits)
    order, leads = _sort(leads)
    is_new = np.concatenate([[True], leads[1:] != leads[:-1]])
    if not is_new.all():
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


def _leads(values: pl.Series) -> Words:
    """Integers or times, moved to the top of a word."""
    words = integers(values).astype(np.uint64)
    words -= words[integers(values).argmin()]
    return words << np.uint64(64 - max(1, int(words.max()).bit_length()))


def _sort(words: Words) -> tuple[Integers, Words]:
    """The order of the words, and the words in it.

    Sorting values is three times as fast as sorting indices, so each index rides in the low bits
    of its word. A second sort, of what is nearly in order, makes up for those bits.
    """
    low = np.uint64(2 ** len(words).bit_length() - 1)
    packed = words & ~low | np.arange(len(words), dtype=np.uint64)
    packed.sort()
    order = (packed & low).view(np.int64)
    words = words[order]
    exact = np.argsort(words, kind="stable")
    return order[exact], words[exact]


def _settle_ties(keys: pl.DataFrame, order: Integers, is_new: Mask) -> None:
    """Sort each stretch of tied rows that holds more than one key, in place."""
    tied = np.flatnonzero(~(is_new & np.append(is_new[1:], True)))
    conflicts = tied[_changes(take(keys, order[tied])) & ~is_new[tied]]
    if not len(conflicts):
        return
    stretches = np.cumsum(is_new)
    is_mixed = np.zeros(stretches[-1] + 1, bool)
    is_mixed[stretches[conflicts]] = True
    mixed = tied[is_mixed[stretches[tied]]]
    rows = take(keys, order[mixed]).with_columns(stretch=stretches[mixed], row=order[mixed])
    rows = rows.sort("stretch", *keys.columns)
    order[mixed] = rows["row"].to_numpy()
    is_new[mixed] |= _changes(rows[keys.columns])


def _changes(rows: pl.DataFrame) -> Mask:
    """Which rows differ from the one before."""
    changes = np.zeros(rows.height, bool)
    for column in rows:
        changes[1:] |= (column.slice(1) != column.slice(0, rows.height - 1)).to_numpy()
    return changes
