"""Numbering keys in sorted order, which is where both writing and merging spend their time.

Sorting strings is slow, so rows are sorted by eight telling bytes of their key. Only those that
tie there and yet differ are compared in full.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from aliquot.columns import Integers
from aliquot.store.frames import integers, numbered, spans, take
from aliquot.store.strings import Mask, Strings, Words, is_text, mark_changes

# glibc hands freed memory back to the system once it exceeds twice the largest block freed so far.
# Freeing one large block, never touched, saves each merge from faulting its arrays in anew.
np.empty(31 * 10**6, np.uint8)


@dataclass(frozen=True)
class Ranks:
    order: Integers
    """The rows in the order of their keys."""
    is_new: Mask
    """Which of those have another key than the one before."""

    @cached_property
    def of_rows(self) -> Integers:
        """Each row's place among the distinct keys."""
        places = self.is_new.astype(np.int64)
        places[0] = 0
        ranks = np.empty(len(places), np.int64)
        ranks[self.order] = np.cumsum(places, out=places)
        return ranks

    @cached_property
    def examples(self) -> Integers:
        """For each distinct key in order, some row that has it."""
        return self.order if self.is_new.all() else self.order[np.flatnonzero(self.is_new)]

    def __len__(self) -> int:
        return len(self.examples)


def rank(keys: pl.DataFrame, groups: Integers | None = None, *, in_runs: bool = False) -> Ranks:
    """Rank at least one row by group, then by key. No key is null.

    Rows that come `in_runs`, each sorted already, are quicker to merge than to sort.
    """
    first, *others = keys.get_columns()
    text = Strings(first) if is_text(first) else None
    leads, shared = text.leads() if text else (_leads(first), 0)
    if bits := 0 if groups is None else int(groups.max()).bit_length():
        assert groups is not None
        leads >>= np.uint64(bits)
        leads |= groups.view(np.uint64) << np.uint64(64 - bits)
    order, leads = _merge(leads) if in_runs else _sort(leads)
    is_new = np.concatenate([[True], leads[1:] != leads[:-1]])
    del leads
    is_tied = ~(is_new & np.append(is_new[1:], True))
    if count := np.count_nonzero(is_tied):
        tied = np.flatnonzero(is_tied) if 2 * count < len(order) else slice(None)
        rows, differs = order[tied], np.zeros(len(order), bool)
        differs[tied] = text.changes(rows, shared + (64 - bits) // 8) if text else False
        for column in others if text else keys:
            differs[tied] |= _changes(column, rows)
        if len(conflicts := np.flatnonzero(differs & ~is_new)):
            _settle(numbered(keys), order, is_new, conflicts)
    return Ranks(order, is_new)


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


def index_bits(count: int) -> np.uint64:
    """The low bits of a word that can number this many rows."""
    return np.uint64(2 ** count.bit_length() - 1)


def tagged(words: Words) -> Words:
    """Each word with its index in place of its low bits."""
    packed: Words = words & ~index_bits(len(words))
    packed |= np.arange(len(words), dtype=np.uint64)
    return packed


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
    if _is_sorted(words):
        return np.arange(len(words)), words
    packed = tagged(words)
    packed.sort()
    packed &= index_bits(len(words))
    order = packed.view(np.int64)
    words = words[order]
    if _is_sorted(words):
        return order, words
    exact, words = _merge(words)
    return order[exact], words


def _is_sorted(words: Words) -> bool:
    return bool((words[1:] >= words[:-1]).all())


def _merge(words: Words) -> tuple[Integers, Words]:
    """Like `_sort`. NumPy's stable sort finds the stretches that are in order, and merges them."""
    order = np.argsort(words, kind="stable")
    return order, words[order]


def _settle(keys: pl.DataFrame, order: Integers, is_new: Mask, conflicts: Integers) -> None:
    """Sort each stretch of tied rows in which some keys differ, in place."""
    edges = np.append(np.flatnonzero(is_new), len(order))
    stretches = np.searchsorted(edges, conflicts) - 1
    stretches = stretches[np.diff(stretches, prepend=-1) > 0]
    starts, sizes = edges[stretches], edges[stretches + 1] - edges[stretches]
    mixed = spans(starts, sizes)
    rows = take(keys, order[mixed])
    ranked = rows.with_columns(stretch=np.repeat(starts, sizes))
    within = ranked.select(pl.arg_sort_by("stretch", *keys.columns)).to_series().to_numpy()
    order[mixed] = order[mixed][within]
    for column in rows:
        is_new[mixed] |= _changes(column, within.astype(np.int64))


def _changes(values: pl.Series, rows: Integers) -> Mask:
    """Which of these rows differ from the one before them."""
    if is_text(values):
        return Strings(values).changes(rows)
    changes = np.zeros(len(rows), bool)
    mark_changes(changes, integers(values)[rows])
    return changes
