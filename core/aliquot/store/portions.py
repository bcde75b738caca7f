"""Cutting a partition's runs into portions that can each be merged in bounded memory.

Portions share no key, and follow each other in the order of bucket and key.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import polars as pl

from aliquot.store.datafiles import Files
from aliquot.store.frames import numbered
from aliquot.store.hashing import buckets_of
from aliquot.store.records import Run

PORTION_BYTES = 64 * 10**6
_SAMPLES = 64
"""How many sampled keys stand for one portion."""
_FEW_KEYS = 10_000


def portions(runs: Sequence[Run], files: Files, key: pl.Schema) -> Iterator[Sequence[Run]]:
    if all(run.file.kind == "base" for run in runs):
        yield from ([run] for run in runs)
    elif sum(run.memory for run in runs) <= PORTION_BYTES:
        yield runs
    else:
        for first, last, size in _bucket_spans(runs):
            within = [part for run in runs if (part := run.within(first, last)).rows]
            yield from [within] if size <= PORTION_BYTES else _by_key(within, files, key)


def bundles(runs: Iterable[Run]) -> Iterator[list[Run]]:
    """Neighbouring runs that fit a portion together."""
    bundle, size = list[Run](), 0
    for run in runs:
        if bundle and size + run.memory > PORTION_BYTES:
            yield bundle
            bundle, size = [], 0
        bundle.append(run)
        size += run.memory
    if bundle:
        yield bundle


def _bucket_spans(runs: Sequence[Run]) -> list[tuple[int, int, int]]:
    """Neighbouring buckets that fit a portion together, or one that does not, with their size."""
    sizes: Counter[int] = Counter()
    for run in runs:
        sizes.update({bucket: rows * run.file.row_bytes for bucket, rows in run.buckets})
    spans: list[tuple[int, int, int]] = []
    for bucket, size in sorted(sizes.items()):
        if spans and spans[-1][2] + size <= PORTION_BYTES:
            spans[-1] = (spans[-1][0], bucket, spans[-1][2] + size)
        else:
            spans.append((bucket, bucket, size))
    return spans


def _by_key(runs: Sequence[Run], files: Files, key: pl.Schema) -> Iterator[list[Run]]:
    """Cut one bucket at keys that a sample shows to be a portion apart."""

    def keys_of(run: Run) -> pl.Series:
        keys = numbered(files.read(run, key))
        return keys.to_struct() if keys.width > 1 else keys.to_series()

    samples, passed = [], 0
    for run in runs:
        step = max(1, PORTION_BYTES // _SAMPLES // run.file.row_bytes)
        # Through Python, so that the sample does not keep the whole column's text alive.
        keys = keys_of(run)
        samples.append(
            pl.Series(keys.gather_every(step, -passed % step).to_list(), dtype=keys.dtype)
        )
        passed += run.rows
    cuts = pl.concat(samples).sort().gather_every(_SAMPLES, _SAMPLES)
    bounds = [pairwise([0, *keys_of(run).search_sorted(cuts), run.rows]) for run in runs]
    for spans in zip(*bounds, strict=True):
        yield [run.cut(a, b) for run, (a, b) in zip(runs, spans, strict=True) if a < b]


class Sought:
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

    def narrow(self, runs: Sequence[Run], files: Files) -> Sequence[Run]:
        """The parts of the runs that may hold the keys, among other rows."""
        if not self._is_selective:
            return runs
        return [part for run in runs for part in self._narrow(run, files)]

    def _narrow(self, run: Run, files: Files) -> list[Run]:
        kept: list[Run] = []
        for bucket, _ in run.buckets:
            if bucket in self._firsts:
                for part in self._parts(run.within(bucket, bucket), self._firsts[bucket], files):
                    is_next = kept and kept[-1].start + kept[-1].rows == part.start
                    kept.append(kept.pop().followed_by(part) if is_next else part)
        return kept

    def _parts(self, run: Run, firsts: list[Any], files: Files) -> Iterator[Run]:
        if run.file.kind != "base" or not self._is_ranged:
            yield run
            return
        for start, stop, span in files.ranges(run, self._name):
            if span:
                after = bisect_left(firsts, span[0])
                if after == len(firsts) or firsts[after] > span[1]:
                    continue
            yield run.cut(start, stop)
