"""Finding the partitions that have some keys, without merging the store.

Hashes single out a few of each file's rows, and only those are compared with the keys. So a
collision costs a comparison, and never gives a wrong row.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers
from aliquot.engine.executor import Executor
from aliquot.store.files import Files
from aliquot.store.frames import are_equal, memory_of, numbered, spans, take
from aliquot.store.keys import Words, index_bits, tagged
from aliquot.store.merge import Sought
from aliquot.store.records import Run

HASH_BYTES = KEY_BYTES = 200 * 10**6
"""How much a finder remembers of the newest files."""


@dataclass(frozen=True)
class _Listing:
    """The keys of some runs of one file, end to end."""

    runs: Sequence[Run]
    tags: Words
    keys: pl.DataFrame | None
    key_bytes: int

    def has(self, runs: Sequence[Run]) -> bool:
        return {run.start for run in runs} <= {run.start for run in self.runs}


class _Sieve:
    def __init__(self, keys: pl.DataFrame) -> None:
        self.keys = numbered(keys).rechunk()
        self._tags = np.sort(_tags(self.keys))
        bits = min(26, max(16, keys.height.bit_length() + 5))
        self._shift = np.uint64(64 - bits)
        self._is_taken = np.zeros(2**bits, bool)
        self._is_taken[(self._tags >> self._shift).view(np.int64)] = True

    def pairs(self, tags: Words) -> tuple[Integers, Integers]:
        """The rows of a listing and of the keys that have the same hash."""
        low = index_bits(max(len(tags), len(self._tags)))
        passed = tags[np.flatnonzero(self._is_taken.take((tags >> self._shift).view(np.int64)))]
        firsts = np.searchsorted(self._tags, passed & ~low)
        counts = np.searchsorted(self._tags, passed | low, "right") - firsts
        rows = np.repeat(passed, counts) & index_bits(len(tags))
        own = self._tags[spans(firsts, counts)] & index_bits(len(self._tags))
        return rows.view(np.int64), own.view(np.int64)


class KeyIndex:
    """From its second search on, it remembers the files' keys, which never change."""

    def __init__(self) -> None:
        self._memory: tuple[pl.Schema | None, Mapping[str, _Listing]] = (None, {})

    def find(
        self, keys: pl.DataFrame, runs: Iterable[Run], files: Files, buckets: int
    ) -> tuple[Integers, Integers, list[str]]:
        """Each pair of a row of `keys` and a partition that has it, in the order of the rows.

        `runs` come oldest first. The partitions are positions in the list that comes last.
        """
        key, (known_key, known) = keys.schema, self._memory
        runs = [run for run in runs if run.file.kind != "update"]
        if known_key is None:
            runs = list(Sought(keys, buckets).narrow(runs, files))
        by_file: dict[str, list[Run]] = defaultdict(list)
        for run in reversed(runs):
            by_file[run.file.name].append(run)
        runs.sort(key=lambda run: run.partition)
        positions = {(run.file.name, run.start): at for at, run in enumerate(runs)}
        search = partial(_search, _Sieve(keys), files, key, positions)
        searches = (
            partial(search, own, known.get(name) if known_key == key else None)
            for name, own in by_file.items()
        )
        hits, kept = [np.zeros(0, np.int64)], dict[str, _Listing]()
        hash_bytes = key_bytes = 0
        for name, (listing, found) in zip(by_file, Executor().run(searches), strict=True):
            hits.append(found)
            hash_bytes += listing.tags.nbytes
            key_bytes += listing.key_bytes
            if known_key is not None and hash_bytes <= HASH_BYTES:
                if name not in known or known[name].tags is not listing.tags:
                    listing.tags.sort()  # They then pass the sieve without missing the cache.
                kept[name] = listing if key_bytes <= KEY_BYTES else replace(listing, keys=None)
        self._memory = (key, kept)
        return _living(np.concatenate(hits), runs)


def _tags(keys: pl.DataFrame) -> Words:
    """Each row's hash above its number. They never leave the process, so Polars' hash will do."""
    hashes = keys.to_series().hash() if keys.width == 1 else keys.hash_rows()
    return tagged(hashes.to_numpy())


def _search(
    cutoffs: _Sieve,
    files: Files,
    key: pl.Schema,
    positions: Mapping[tuple[str, int], int],
    runs: Sequence[Run],
    listing: _Listing | None,
) -> tuple[_Listing, Integers]:
    """The hits in one file: the row of a sought key, above the position of a run that lists it."""
    if listing is None or not listing.has(runs):
        keys = numbered(pl.concat([files.read(run, key) for run in runs])).rechunk()
        listing = _Listing(runs, _tags(keys), keys, memory_of(keys))
    rows, sought = cutoffs.pairs(listing.tags)
    starts = np.cumsum([0, *(run.rows for run in listing.runs)])
    of_rows = np.searchsorted(starts, rows, "right") - 1
    # A compaction may have ended some of the runs since they were listed.
    places = np.array([positions.get((run.file.name, run.start), -1) for run in listing.runs])
    is_hit = places[of_rows] >= 0
    if listing.keys is not None:
        is_hit &= are_equal(take(listing.keys, rows), take(cutoffs.keys, sought))
    else:
        for at in np.unique(of_rows[is_hit]).tolist():
            own = np.flatnonzero(of_rows == at)
            stored = take(files.read(listing.runs[at], key), rows[own] - starts[at])
            is_hit[own] = are_equal(stored, take(cutoffs.keys, sought[own]))
    return listing, (sought << 32 | places[of_rows])[is_hit]


def _living(hits: Integers, runs: Sequence[Run]) -> tuple[Integers, Integers, list[str]]:
    """A partition has a key if the last of its runs that lists the key is no deletion."""
    names, places = np.unique([run.partition for run in runs], return_inverse=True)
    hits.sort()
    rows, of_rows = hits >> 32, hits & 2**32 - 1
    places = places[of_rows]
    is_last = (np.diff(rows, append=-1) != 0) | (np.diff(places, append=-1) != 0)
    is_living = is_last & np.array([run.file.makes_rows for run in runs], bool)[of_rows]
    return rows[is_living], places[is_living], names.tolist()
