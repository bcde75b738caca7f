"""Finding the row groups and the partitions that have some keys, without merging the store.

Hashes single out a few of each file's rows, and only those are compared with the keys. So a
collision costs a comparison, and never gives a wrong row.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers
from aliquot.engine.executor import Executor
from aliquot.store.files import RunReader
from aliquot.store.frames import are_equal, concat_ranges, memory_of, numbered, pick, recast, take
from aliquot.store.keys import Words, buckets_of, index_bits, with_indices
from aliquot.store.records import Run, State
from aliquot.store.schema import conform

HASH_BYTES = KEY_BYTES = 200 * 10**6
"""How much an index remembers of the newest files."""
_FEW_KEYS = 10_000


class KeyFilter:
    """Keys to look up, and where in a run they can be."""

    def __init__(self, keys: pl.DataFrame, buckets: int) -> None:
        self._name, self._firsts = keys.columns[0], dict[int, list[Any]]()
        dtype = keys.dtypes[0]
        # Parquet's statistics come back as Python values, which only for these sort as stored.
        self._is_ranged = dtype.is_integer() or dtype in (pl.String, pl.Binary)
        self._is_selective = keys.height <= _FEW_KEYS
        if self._is_selective:
            pairs = zip(
                buckets_of(keys, buckets).tolist(),
                numbered(keys).to_series().to_physical(),
                strict=True,
            )
            for bucket, first in sorted(pairs):
                self._firsts.setdefault(bucket, []).append(first)

    def narrow(self, runs: Sequence[Run], reader: RunReader) -> Sequence[Run]:
        """The parts of the runs that may hold the keys, among other rows."""
        if not self._is_selective:
            return runs
        return [part for run in runs for part in self._narrow(run, reader)]

    def _narrow(self, run: Run, reader: RunReader) -> list[Run]:
        kept: list[Run] = []
        for bucket, _ in run.buckets:
            if bucket in self._firsts:
                for part in self._parts(run.within(bucket, bucket), self._firsts[bucket], reader):
                    is_next = kept and kept[-1].start + kept[-1].rows == part.start
                    kept.append(kept.pop().followed_by(part) if is_next else part)
        return kept

    def _parts(self, run: Run, firsts: list[Any], reader: RunReader) -> Iterator[Run]:
        if run.file.kind != "base" or not self._is_ranged:
            yield run
            return
        for start, stop, span in reader.ranges(run, self._name):
            if span:
                after = bisect_left(firsts, span[0])
                if after == len(firsts) or firsts[after] > span[1]:
                    continue
            yield run.cut(start, stop)


@dataclass(frozen=True)
class _FileKeys:
    """The keys of some runs of one file, end to end."""

    runs: Sequence[Run]
    hashes: Words
    keys: pl.DataFrame | None
    key_bytes: int

    def has(self, runs: Sequence[Run]) -> bool:
        return {run.start for run in runs} <= {run.start for run in self.runs}


class _HashIndex:
    """The sorted hashes of the keys to look up, behind a Bloom filter of one hash function."""

    def __init__(self, keys: pl.DataFrame) -> None:
        self.keys = numbered(keys).rechunk()
        self._hashes = np.sort(_hashes(self.keys))
        bits = min(26, max(16, keys.height.bit_length() + 5))
        self._shift = np.uint64(64 - bits)
        self._bloom = np.zeros(2**bits, bool)
        self._bloom[(self._hashes >> self._shift).view(np.int64)] = True

    def pairs(self, hashes: Words) -> tuple[Integers, Integers]:
        """The rows of a file and of the keys that have the same hash."""
        low = index_bits(max(len(hashes), len(self._hashes)))
        passed = hashes[np.flatnonzero(self._bloom.take((hashes >> self._shift).view(np.int64)))]
        firsts = np.searchsorted(self._hashes, passed & ~low)
        counts = np.searchsorted(self._hashes, passed | low, "right") - firsts
        rows = np.repeat(passed, counts) & index_bits(len(hashes))
        own = self._hashes[concat_ranges(firsts, counts)] & index_bits(len(self._hashes))
        return rows.view(np.int64), own.view(np.int64)


class KeyIndex:
    """From its second search on, it remembers the files' keys, which never change."""

    def __init__(self) -> None:
        self._cache: tuple[pl.Schema | None, Mapping[str, _FileKeys]] = (None, {})

    def locate(self, state: State, keys: pl.DataFrame) -> pl.DataFrame:
        """The key and partition of every row that agrees with one of these."""
        keys, _ = conform(keys, state.spec, state.schema)
        rows, places = self.find(state, keys)
        identity = state.schema.select(state.spec.identity)
        found = recast(take(pick(keys, state.spec.key), rows), identity)
        found = found.hstack(places.get_columns())
        return found.filter(numbered(found).to_struct().is_first_distinct())

    def find(self, state: State, keys: pl.DataFrame) -> tuple[Integers, pl.DataFrame]:
        """For every row that agrees with a conformed key: that key's position, and the partition."""
        keys, spec = recast(keys, state.schema.dtypes), state.spec
        rows = np.arange(keys.height)
        if any(column.has_nulls() for column in keys):  # A key beyond its type is in no row.
            rows = numbered(keys).with_row_index("row").drop_nulls()["row"].to_numpy()
            keys = take(keys, rows)
        if not state.runs or keys.is_empty():
            return rows[:0], state.partitions.values.clear()
        index, runs = self, [run for run in state.runs if run.file.kind != "update"]
        given = [name for name in spec.partition_by if name in keys.columns]
        if given and len(given) == len(spec.partition_by):
            # This index would forget the other partitions.
            index, named = KeyIndex(), state.partitions.holding(keys)
            runs = [run for run in runs if run.partition in named]
        reader = RunReader(state.folder, runs)
        found, places, names = index._search(pick(keys, spec.key), runs, reader, spec.buckets)
        values = state.partitions.values_of(names, places)
        for name in given:
            agrees = are_equal(take(pick(keys, [name]), found), pick(values, [name]))
            found, values = found[agrees], values.filter(agrees)
        return rows[found], values

    def _search(
        self, keys: pl.DataFrame, runs: list[Run], reader: RunReader, buckets: int
    ) -> tuple[Integers, Integers, list[str]]:
        """Each pair of a row of `keys` and a partition that has it, in the order of the rows.

        `runs` come oldest first. The partitions are positions in the list that comes last.
        """
        key, (known_key, known) = keys.schema, self._cache
        if known_key is None:
            runs = list(KeyFilter(keys, buckets).narrow(runs, reader))
        by_file: dict[str, list[Run]] = defaultdict(list)
        for run in reversed(runs):
            by_file[run.file.name].append(run)
        runs.sort(key=lambda run: run.partition)
        positions = {(run.file.name, run.start): at for at, run in enumerate(runs)}
        search = partial(_search_file, _HashIndex(keys), reader, key, positions)
        usable = known if known_key == key else {}
        results = Executor().map(lambda name: search(by_file[name], usable.get(name)), by_file)
        hits, kept = [np.zeros(0, np.int64)], dict[str, _FileKeys]()
        hash_bytes = key_bytes = 0
        for name, (held, found) in zip(by_file, results, strict=True):
            hits.append(found)
            hash_bytes += held.hashes.nbytes
            key_bytes += held.key_bytes
            if known_key is not None and hash_bytes <= HASH_BYTES:
                if name not in known or known[name].hashes is not held.hashes:
                    held.hashes.sort()  # They then pass the filter without missing the cache.
                kept[name] = held if key_bytes <= KEY_BYTES else replace(held, keys=None)
        self._cache = (key, kept)
        return _live(np.concatenate(hits), runs)


def _hashes(keys: pl.DataFrame) -> Words:
    """Each row's hash above its number. They never leave the process, so Polars' hash will do."""
    words = keys.to_series().hash() if keys.width == 1 else keys.hash_rows()
    return with_indices(words.to_numpy())


def _search_file(
    index: _HashIndex,
    reader: RunReader,
    key: pl.Schema,
    positions: Mapping[tuple[str, int], int],
    runs: Sequence[Run],
    held: _FileKeys | None,
) -> tuple[_FileKeys, Integers]:
    """The hits in one file: the row of a sought key, above the position of a run that lists it."""
    if held is None or not held.has(runs):
        keys = numbered(pl.concat([reader.read(run, key) for run in runs])).rechunk()
        held = _FileKeys(runs, _hashes(keys), keys, memory_of(keys))
    rows, sought = index.pairs(held.hashes)
    starts = np.cumsum([0, *(run.rows for run in held.runs)])
    of_rows = np.searchsorted(starts, rows, "right") - 1
    # A compaction may have ended some of the runs since they were listed.
    places = np.array([positions.get((run.file.name, run.start), -1) for run in held.runs])
    is_hit = places[of_rows] >= 0
    if held.keys is not None:
        is_hit &= are_equal(take(held.keys, rows), take(index.keys, sought))
    else:
        for at in np.unique(of_rows[is_hit]).tolist():
            own = np.flatnonzero(of_rows == at)
            stored = take(reader.read(held.runs[at], key), rows[own] - starts[at])
            is_hit[own] = are_equal(stored, take(index.keys, sought[own]))
    return held, (sought << 32 | places[of_rows])[is_hit]


def _live(hits: Integers, runs: Sequence[Run]) -> tuple[Integers, Integers, list[str]]:
    """A partition has a key if the last of its runs that lists the key is no deletion."""
    names, places = np.unique([run.partition for run in runs], return_inverse=True)
    hits.sort()
    rows, of_rows = hits >> 32, hits & 2**32 - 1
    places = places[of_rows]
    is_last = (np.diff(rows, append=-1) != 0) | (np.diff(places, append=-1) != 0)
    is_live = is_last & np.array([run.file.makes_rows for run in runs], bool)[of_rows]
    return rows[is_live], places[is_live], names.tolist()
