"""Keys as machine words: hashed into buckets, which is part of the format, and numbered in sorted order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import Integers
from aliquot.sampling.packing import to_array
from aliquot.store.frames import concat_ranges, integers, numbered, take

Words = npt.NDArray[np.uint64]
Hashes = npt.NDArray[np.uint32]
Mask = npt.NDArray[np.bool_]

_WORD = 8
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(_WORD + 1)], np.uint64)

# glibc hands freed memory back to the system once it exceeds twice the largest block freed so far.
# Freeing one large block, never touched, saves each merge from faulting its arrays in anew.
np.empty(31 * 10**6, np.uint8)


class _Strings:
    """The bytes of a text or binary column, for NumPy. It has at least one cell, and no null."""

    def __init__(self, values: pl.Series) -> None:
        array = to_array(values.alias(""))
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
        self.starts, self.lengths = ends[:-1], np.diff(ends)
        self._bytes = np.frombuffer(data, np.uint8)[: ends[-1]]
        self._shortest, self._longest = int(self.lengths.min()), int(self.lengths.max())

    @cached_property
    def _padded(self) -> npt.NDArray[np.uint8]:
        """The padding lets a whole word be read at the end of the last cell."""
        return np.concatenate([self._bytes, np.zeros(_WORD, np.uint8)])

    def words(self, positions: Integers, dtype: str) -> npt.NDArray[Any]:
        """The words that start at these byte positions, which may reach into the next cell."""
        every: npt.NDArray[Any] = np.ndarray(len(self._bytes) + 1, dtype, self._padded, strides=1)
        found: npt.NDArray[Any] = every[positions]
        return found.astype(found.dtype.newbyteorder("="), copy=False)

    def prefixes(self) -> tuple[Words, int]:
        """Each cell's first eight bytes after those that all share, as a number that sorts alike.

        The second result is how many bytes they share.
        """
        at = 0
        while True:
            words = self._word(at, slice(None))
            shared = (64 - int(words.min() ^ words.max()).bit_length()) // 8
            if not (shared := min(shared, self._shortest - at)):
                return words, at
            at += shared

    def changes(self, rows: Integers, start: int = 0) -> Mask:
        """Which of these cells differ from the one before them, in length or from a byte on."""
        changes = np.zeros(len(rows), bool)
        if self._shortest < self._longest:
            _mark_changes(changes, self.lengths[rows])
        for at in range(start, self._shortest, _WORD):
            _mark_changes(changes, self._word(at, rows))
        at = start + _WORD * len(range(start, self._shortest, _WORD))
        if at < self._longest:
            # A cell whose neighbour drops out here differs from it in length.
            longer = np.flatnonzero(self.lengths[rows] > at)
            while len(longer):
                words = self._word(at, rows[longer])
                changes[longer[1:]] |= words[1:] != words[:-1]
                at += _WORD
                longer = longer[self.lengths[rows[longer]] > at]
        return changes

    def _word(self, at: int, rows: Integers | slice) -> Words:
        """Eight bytes of these cells, with zeros beyond their ends. No cell ends before `at`."""
        if _WORD <= self._shortest == self._longest:
            width, first = self._longest, int(self.starts[0])
            inside = min(at, width - _WORD)
            cells = np.ndarray(len(self.starts), ">u8", self._bytes, first + inside, width)
            is_few = isinstance(rows, slice) or 4 * len(rows) < len(cells)
            words: Words = (
                cells[rows].astype(np.uint64) if is_few else cells.astype(np.uint64)[rows]
            )
            return words << np.uint64(8 * (at - inside)) if inside < at else words
        words = self.words(self.starts[rows] + at, ">u8")
        if self._shortest < at + _WORD:
            words &= _FIRST_BYTES[np.minimum(self.lengths[rows] - at, _WORD)]
        return words


def _mark_changes(changes: Mask, values: npt.NDArray[Any]) -> None:
    changes[1:] |= values[1:] != values[:-1]


def _is_text(values: pl.Series) -> bool:
    return values.dtype in (pl.String, pl.Binary)


def buckets_of(keys: pl.DataFrame, buckets: int) -> Integers:
    if buckets == 1 or keys.is_empty():
        return np.zeros(keys.height, np.int64)
    return ((hash_keys(keys) & 0x7FFFFFFF) % buckets).astype(np.int64)


def hash_keys(keys: pl.DataFrame) -> Hashes:
    """32-bit MurmurHash3, in which each column's hash is the next one's seed."""
    state = np.zeros(keys.height, np.uint32)
    for column in keys:
        state = (
            _of_bytes(_Strings(column), state) if _is_text(column) else _of_integers(column, state)
        )
    return state


def _of_integers(values: pl.Series, state: Hashes) -> Hashes:
    """Every width hashes as eight bytes, so that a key can widen."""
    halves = integers(values).astype("<i8").view("<u4")
    return _finish(_absorb(_absorb(state, halves[0::2]), halves[1::2]) ^ np.uint32(8))


def _of_bytes(strings: _Strings, seeds: Hashes) -> Hashes:
    state, whole = seeds.copy(), strings.lengths & ~3
    shortest = int(whole.min())
    for at in range(0, shortest, 4):
        state = _absorb(state, strings.words(strings.starts + at, "<u4"))
    longer, at = np.flatnonzero(whole > shortest), shortest
    while len(longer):
        state[longer] = _absorb(state[longer], strings.words(strings.starts[longer] + at, "<u4"))
        at += 4
        longer = longer[whole[longer] > at]
    masks = np.array([0, 0xFF, 0xFFFF, 0xFFFFFF], np.uint32)
    tails = strings.words(strings.starts + whole, "<u4") & masks[strings.lengths & 3]
    return _finish(state ^ _scramble(tails) ^ strings.lengths.astype(np.uint32))


def _rotate(words: Hashes, bits: int) -> Hashes:
    return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))


def _scramble(words: Hashes) -> Hashes:
    return _rotate(words * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)


def _absorb(state: Hashes, words: Hashes) -> Hashes:
    return _rotate(state ^ _scramble(words), 13) * np.uint32(5) + np.uint32(0xE6546B64)


def _finish(state: Hashes) -> Hashes:
    state = (state ^ (state >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    state = (state ^ (state >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return state ^ (state >> np.uint32(16))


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
    def representatives(self) -> Integers:
        """For each distinct key in order, some row that has it."""
        return self.order if self.is_new.all() else self.order[np.flatnonzero(self.is_new)]

    def __len__(self) -> int:
        return len(self.representatives)


def rank(keys: pl.DataFrame, groups: Integers | None = None) -> Ranks:
    """Rank at least one row by group, then by key. No key is null."""
    first, *others = keys.get_columns()
    text = _Strings(first) if _is_text(first) else None
    prefixes, shared = text.prefixes() if text else (_prefixes(first), 0)
    if bits := 0 if groups is None else int(groups.max()).bit_length():
        assert groups is not None
        prefixes >>= np.uint64(bits)
        prefixes |= groups.view(np.uint64) << np.uint64(64 - bits)
    order, prefixes = _sort(prefixes)
    is_new = np.concatenate([[True], prefixes[1:] != prefixes[:-1]])
    del prefixes
    is_tied = ~(is_new & np.append(is_new[1:], True))
    if count := np.count_nonzero(is_tied):
        tied = np.flatnonzero(is_tied) if 2 * count < len(order) else slice(None)
        rows, differs = order[tied], np.zeros(len(order), bool)
        differs[tied] = text.changes(rows, shared + (64 - bits) // 8) if text else False
        for column in others if text else keys:
            differs[tied] |= _changes(column, rows)
        if len(conflicts := np.flatnonzero(differs & ~is_new)):
            _break_ties(numbered(keys), order, is_new, conflicts)
    return Ranks(order, is_new)


def last_rows(ranks: Integers, count: int, among: Mask | None = None) -> Integers:
    """For each of `count` ranks, the last row that has it, or -1."""
    rows = np.arange(len(ranks)) if among is None else np.flatnonzero(among)
    last = np.full(count, -1)
    np.maximum.at(last, ranks if among is None else ranks[rows], rows)
    return last


def is_latest(ranks: Integers, times: pl.Series) -> tuple[Mask, pl.Series]:
    """Which rows no later event overrules, and the latest time of each row's key."""
    rows = pl.DataFrame({"rank": ranks, "time": times})
    latest = rows.select(pl.col("time").max().over("rank")).to_series()
    return (rows["time"] == latest).fill_null(True).to_numpy(), latest


def index_bits(count: int) -> np.uint64:
    """The low bits of a word that can number this many rows."""
    return np.uint64(2 ** count.bit_length() - 1)


def with_indices(words: Words) -> Words:
    """Each word with its index in place of its low bits."""
    packed: Words = words & ~index_bits(len(words))
    packed |= np.arange(len(words), dtype=np.uint64)
    return packed


def _prefixes(values: pl.Series) -> Words:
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
    packed = with_indices(words)
    packed.sort()
    packed &= index_bits(len(words))
    order = packed.view(np.int64)
    words = words[order]
    if _is_sorted(words):
        return order, words
    exact = np.argsort(words, kind="stable")
    return order[exact], words[exact]


def _is_sorted(words: Words) -> bool:
    return bool((words[1:] >= words[:-1]).all())


def _break_ties(keys: pl.DataFrame, order: Integers, is_new: Mask, conflicts: Integers) -> None:
    """Sort each group of tied rows in which some keys differ, in place."""
    edges = np.append(np.flatnonzero(is_new), len(order))
    ties = np.searchsorted(edges, conflicts) - 1
    ties = ties[np.diff(ties, prepend=-1) > 0]
    starts, sizes = edges[ties], edges[ties + 1] - edges[ties]
    mixed = concat_ranges(starts, sizes)
    rows = take(keys, order[mixed])
    ranked = rows.with_columns(tie=np.repeat(starts, sizes))
    within = ranked.select(pl.arg_sort_by("tie", *keys.columns)).to_series().to_numpy()
    order[mixed] = order[mixed][within]
    for column in rows:
        is_new[mixed] |= _changes(column, within.astype(np.int64))


def _changes(values: pl.Series, rows: Integers) -> Mask:
    """Which of these rows differ from the one before them."""
    if _is_text(values):
        return _Strings(values).changes(rows)
    changes = np.zeros(len(rows), bool)
    _mark_changes(changes, integers(values)[rows])
    return changes
