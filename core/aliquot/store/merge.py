"""Merging runs: each cell comes from the last run that set it, unless a later event overrules."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells
from aliquot.store.files import Files
from aliquot.store.frames import numbered, pick, side_by_side, take
from aliquot.store.keys import Mask, Ranks, buckets_of, is_timely, last_rows, rank
from aliquot.store.records import Run, Section, marks_for, row_buckets
from aliquot.store.schema import Field, Schema
from aliquot.store.spec import Spec

PORTION_BYTES = 64 * 10**6
_SAMPLES = 64
"""How many sampled keys stand for one portion."""
_FEW_KEYS = 10_000

_Holders = tuple[tuple[int, str | None], ...]
"""The runs that hold a column, by position, each with the column of its event times if any."""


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


@dataclass(frozen=True)
class Merged:
    rows: pl.DataFrame
    """The key and the wanted columns, sorted by bucket and key."""
    buckets: Integers
    clocks: list[tuple[list[str], pl.Series]]
    """Columns that share a history, with the time of each row's latest event in them."""


@dataclass(frozen=True)
class Merger:
    spec: Spec
    schema: Schema
    files: Files

    def merge(self, runs: Sequence[Run], names: Sequence[str]) -> Merged | None:
        """Merge runs of one partition, oldest first. None stands for no rows."""
        fields = [self.schema.fields[name] for name in names if name not in self.spec.identity]
        runs = [run for run in runs if run.file.kind != "update" or any(map(run.holds, fields))]
        if not any(run.file.makes_rows for run in runs):
            return None
        groups = _by_history(fields, runs)
        unset = self.schema.select(groups.pop((), ())).to_frame()
        frames, buckets = self._read(runs, groups), self._buckets(runs)
        if len(runs) == 1:
            parts = [pick(frames[0], chain(self.spec.key, *groups.values()))]
            clocks = [(group, cells(frames[0], at)) for ((_, at),), group in groups.items() if at]
        else:
            keys = _stack(frames, self.spec.key).rechunk()
            history = _History(runs, rank(keys, buckets, in_runs=True))
            parts, clocks = [take(keys, history.examples)], []
            buckets = None if buckets is None else buckets[history.examples]
            for holders, group in groups.items():
                winners, latest = history.winners(holders, self._times(frames, holders))
                parts.append(take(_stack([frames[i] for i, _ in holders], group), winners))
                clocks += [] if latest is None else [(group, latest)]
        rows = side_by_side(chain(*parts, unset.clear(parts[0].height)))
        buckets = np.zeros(rows.height, np.int64) if buckets is None else buckets
        return Merged(rows, buckets, clocks) if rows.height else None

    def count(self, runs: Sequence[Run]) -> int:
        runs = [run for run in runs if run.file.kind != "update"]
        return section.rows if (section := self.section(runs)) else 0

    def section(self, runs: Sequence[Run]) -> Section | None:
        """Where the runs can be cut, which their keys alone tell. None stands for no rows."""
        if not any(run.file.makes_rows for run in runs):
            return None
        if len(runs) == 1:
            return Section(runs, marks := marks_for(runs[0].rows), [marks])
        keys = pl.concat(self._read(runs, {}))
        return _History(runs, rank(keys, self._buckets(runs), in_runs=True)).section()

    def _buckets(self, runs: Sequence[Run]) -> Integers | None:
        return row_buckets(runs) if self.spec.buckets > 1 else None

    def _read(self, runs: Sequence[Run], groups: dict[_Holders, list[str]]) -> list[pl.DataFrame]:
        wanted = [dict(self.schema.select(self.spec.key)) for _ in runs]
        for holders, names in groups.items():
            dtypes = self.schema.select(names)
            for position, clock in holders:
                wanted[position] |= {**dtypes, clock: self._time_type} if clock else dtypes
        return self.files.read_all(runs, wanted)

    @property
    def _time_type(self) -> pl.DataType:
        assert self.spec.event_time is not None
        return self.schema.dtypes[self.spec.event_time]

    def _times(self, frames: list[pl.DataFrame], holders: _Holders) -> pl.Series | None:
        if not any(clock for _, clock in holders):
            return None
        untimed = pl.Series(dtype=self._time_type)
        return pl.concat(
            cells(frames[i], clock) if clock else untimed.clear(frames[i].height)
            for i, clock in holders
        )


def _by_history(fields: Sequence[Field], runs: Sequence[Run]) -> dict[_Holders, list[str]]:
    """Columns that were always written together are merged as one."""
    groups = defaultdict(list)
    for column in fields:
        holders = (
            (position, run.file.clocks.get(column.name))
            for position, run in enumerate(runs)
            if run.holds(column)
        )
        groups[tuple(holders)].append(column.name)
    return groups


class _History:
    """The rows of all runs in the order of writing, and which of them still count."""

    def __init__(self, runs: Sequence[Run], ranks: Ranks) -> None:
        sizes = [run.rows for run in runs]
        self._runs, self._ranks, self._edges = runs, ranks, np.cumsum([0, *sizes])
        self._counts: Mask | None = None
        self._living: Integers | slice = slice(None)
        if not all(run.file.makes_rows for run in runs):
            makes = np.repeat([run.file.makes_rows for run in runs], sizes)
            deletes = np.repeat([run.file.kind == "delete" for run in runs], sizes)
            rows, keys = np.arange(len(makes)), ranks.of_rows
            # A row's life starts when it is first made after its last deletion.
            makers = np.flatnonzero(makes & (rows > last_rows(keys, len(ranks), deletes)[keys]))
            births = np.full(len(ranks), len(rows))
            np.minimum.at(births, keys[makers], makers)
            self._counts, self._living = rows >= births[keys], np.flatnonzero(births < len(rows))
        self.examples = ranks.examples[self._living]

    def section(self) -> Section | None:
        if not len(self.examples):
            return None
        ranks, marks = self._ranks.of_rows, marks_for(len(self.examples))
        bounds = np.append(ranks[self.examples[marks[:-1]]], len(self._ranks))
        cuts = [np.searchsorted(ranks[a:b], bounds) for a, b in pairwise(self._edges)]
        return Section(self._runs, marks, cuts)

    def winners(
        self, holders: _Holders, times: pl.Series | None
    ) -> tuple[Integers, pl.Series | None]:
        """For each living key, the row among the holders' that has its cell, and its time."""
        spans = [slice(self._edges[i], self._edges[i + 1]) for i, _ in holders]
        keys = np.concatenate([self._ranks.of_rows[span] for span in spans])
        counts = None
        if self._counts is not None:
            counts = np.concatenate([self._counts[span] for span in spans])
        if times is None:
            return last_rows(keys, len(self._ranks), counts)[self._living], None
        timely, latest = is_timely(keys if counts is None else np.where(counts, keys, -1), times)
        counts = timely if counts is None else counts & timely
        winners = last_rows(keys, len(self._ranks), counts)[self._living]
        return winners, take(latest.to_frame(), winners).to_series()


def _stack(frames: Sequence[pl.DataFrame], names: Sequence[str]) -> pl.DataFrame:
    return side_by_side(pl.concat([f.get_column(name) for f in frames]) for name in names)
