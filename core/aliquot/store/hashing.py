"""Which bucket a key belongs to. This is part of the format, and can never change.

It is Apache Iceberg's bucket transform: 32-bit MurmurHash3 (x86), without its sign bit, modulo the
number of buckets. In a key of several columns, each column's hash seeds the next.
"""

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.columns import Integers
from aliquot.store.frames import integers
from aliquot.store.strings import Strings, is_text

Hashes = npt.NDArray[np.uint32]


def buckets_of(keys: pl.DataFrame, buckets: int) -> Integers:
    if buckets == 1 or keys.is_empty():
        return np.zeros(keys.height, np.int64)
    return ((hash_keys(keys) & 0x7FFFFFFF) % buckets).astype(np.int64)


def hash_keys(keys: pl.DataFrame) -> Hashes:
    state = np.zeros(keys.height, np.uint32)
    for column in keys:
        state = (
            _of_bytes(Strings(column), state) if is_text(column) else _of_integers(column, state)
        )
    return state


def _of_integers(values: pl.Series, state: Hashes) -> Hashes:
    """Every width hashes as eight bytes, so that a key can widen."""
    halves = integers(values).astype("<i8").view("<u4")
    return _finish(_absorb(_absorb(state, halves[0::2]), halves[1::2]) ^ np.uint32(8))


def _of_bytes(strings: Strings, seeds: Hashes) -> Hashes:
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
