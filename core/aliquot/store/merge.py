"""Merging runs: each cell comes from the last run that set it, unless a later event overrules."""

import operator
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, groupby, pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells
from aliquot.engine.executor import Executor
from aliquot.store.files import RunReader
from aliquot.store.frames import numbered, pick, take
from aliquot.store.key_index import KeyFilter
from aliquot.store.keys import Mask, Ranks, is_latest, last_rows, rank
from aliquot.store.records import Run, State
from aliquot.store.schema import Field

TASK_BYTES = 64 * 10**6
_SAMPLES = 64
"""How many sampled keys stand for one task."""
_INDEX_STEPS = 16

T = TypeVar("T")

_Types = dict[str, pl.DataType]
_Sources = tuple[tuple[int, str | None], ...]
"""The runs that hold a column, by position, each with the column of its event times if any."""


@dataclass(frozen=True)
class Merged:
    rows: pl.DataFrame
    """The key and the wanted columns, sorted by bucket and key."""
    buckets: Integers
    clocks: list[tuple[list[str], pl.Series]]
    """Columns that share a history, with the time of each row's latest event in them."""


@dataclass(frozen=True)
class SparseIndex:
    """The runs of a merge task, and a few places at which they can all be cut."""

    runs: Sequence[Run]
    offsets: Integers
    """How many merged rows come before each place, from none to all."""
    cuts: Sequence[Integers]
    """For each run, how many of its own rows do."""

    @property
    def rows(self) -> int:
        return int(self.offsets[-1])

    def around(self, start: int, stop: int) -> tuple[list[Run], int]:
        """Runs that hold these merged rows, and how many others come before them there."""
        first = int(np.searchsorted(self.offsets, start, "right")) - 1
        last = int(np.searchsorted(self.offsets, stop))
        spans = ((int(cuts[first]), int(cuts[last])) for cuts in self.cuts)
        runs = [run.cut(a, b) for run, (a, b) in zip(self.runs, spans, strict=True) if a < b]
        return runs, start - int(self.offsets[first])


def row_ranges(indexes: Sequence[SparseIndex], size: int) -> Iterator[tuple[list[Run], int, int]]:
    """For each `size` rows: runs that hold them, the rows to skip in their merge, and their number."""
    starts = list(accumulate((index.rows for index in indexes), initial=0))
    for start in range(0, starts[-1], size):
        stop = min(start + size, starts[-1])
        parts = [
            indexes[i].around(max(start - starts[i], 0), min(stop, starts[i + 1]) - starts[i])
            for i in range(bisect_right(starts, start) - 1, bisect_right(starts, stop - 1))
        ]
        yield [run for runs, _ in parts for run in runs], parts[0][1], stop - start


def _offsets(rows: int) -> Integers:
    return np.append(np.arange(0, rows, rows // _INDEX_STEPS + 1), rows)


class Merger:
    """One pass over some partitions of a version, in the order of partition, bucket and key."""

    def __init__(
        self,
        state: State,
        partitions: Collection[str] | None = None,
        key_filter: KeyFilter | None = None,
    ) -> None:
        self._state, self._spec, self._schema = state, state.spec, state.schema
        self._key, self._key_filter = state.schema.select(state.spec.key), key_filter
        names = (p for p in state.partitions.names if partitions is None or p in partitions)
        self._partitions = [state.by_partition[name] for name in names]
        self._reader = RunReader(state.folder, chain(*self._partitions))

    def stream(self, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns of the merged rows."""
        dtypes, groups = dict(self._schema.select(names)), self._groups(names)

        def is_merged(runs: Sequence[Run]) -> bool:
            run = runs[0]
            return len(runs) == 1 and run.file.makes_rows and all(run.holds(g[0]) for g in groups)

        def merge(runs: Sequence[Run]) -> list[pl.DataFrame]:
            if not (merged := self._merge(runs, groups)):
                return []
            fixed = self._state.partitions.constants(runs[0].partition, names, merged.rows.height)
            return [pick(merged.rows.hstack(fixed), names)]

        def tasks() -> Iterator[Callable[[], list[pl.DataFrame]]]:
            for is_done, alike in groupby(self._tasks(), is_merged):
                if is_done:  # Together, so that their requests to S3 overlap.
                    for runs in _pack(chain.from_iterable(alike), lambda run: run.memory):
                        yield partial(self._reader.read_all, runs, [dtypes] * len(runs))
                else:
                    yield from (partial(merge, runs) for runs in alike)

        for frames in Executor().map(operator.call, tasks()):
            yield from frames

    def merged(self, names: Sequence[str]) -> Iterator[tuple[str, Merged | None]]:
        """Each merge task's partition and result. None stands for no rows."""
        groups = self._groups(names)
        return self._map(lambda runs: (runs[0].partition, self._merge(runs, groups)))

    def count(self) -> int:
        indexes = self._map(lambda runs: self._index([r for r in runs if r.file.kind != "update"]))
        return sum(index.rows for index in indexes if index)

    def indexes(self) -> list[SparseIndex]:
        return [index for index in self._map(self._index) if index]

    def _map(self, work: Callable[[Sequence[Run]], T]) -> Iterator[T]:
        return Executor().map(work, self._tasks())

    def _tasks(self) -> Iterator[Sequence[Run]]:
        for runs in self._partitions:
            wanted = self._key_filter.narrow(runs, self._reader) if self._key_filter else runs
            yield from filter(None, merge_tasks(wanted, self._reader, self._key))

    def _groups(self, names: Sequence[str]) -> list[list[Field]]:
        """The columns that hold values, grouped once for the pass so that no task looks at each."""
        fields = [self._schema.fields[name] for name in names if name not in self._spec.identity]
        starts = sorted(field.since for field in fields)
        unlike = {
            (r.file.columns, frozenset(r.file.clocks.items()), bisect_right(starts, r.version)): r
            for r in chain(*self._partitions)
        }
        return list(_by_history(([field] for field in fields), list(unlike.values())).values())

    def _merge(self, runs: Sequence[Run], wanted: Sequence[list[Field]]) -> Merged | None:
        """Merge runs of one partition, oldest first."""
        runs = [r for r in runs if r.file.kind != "update" or any(r.holds(g[0]) for g in wanted)]
        if not any(run.file.makes_rows for run in runs):
            return None
        groups = {
            sources: {field.name: field.dtype for field in fields}
            for sources, fields in _by_history(wanted, runs).items()
        }
        unset = groups.pop((), {})
        frames, buckets = self._read(runs, groups), self._buckets(runs)
        if len(runs) == 1:
            parts = [pick(frames[0], chain(self._spec.key, *groups.values()))]
            clocks = [([*own], cells(frames[0], at)) for ((_, at),), own in groups.items() if at]
        else:
            keys = _stack(frames, self._spec.key)
            history = _History(runs, rank(keys, buckets))
            parts, clocks = [take(keys, history.representatives)], []
            buckets = None if buckets is None else buckets[history.representatives]
            for sources, group in groups.items():
                winners, latest = history.winners(sources, self._times(frames, sources))
                parts.append(take(_stack([frames[i] for i, _ in sources], group), winners))
                clocks += [] if latest is None else [([*group], latest)]
        if unset:
            parts.append(pl.DataFrame(schema=unset).clear(parts[0].height))
        rows = pl.concat(parts, how="horizontal")
        buckets = np.zeros(rows.height, np.int64) if buckets is None else buckets
        return Merged(rows, buckets, clocks) if rows.height else None

    def _index(self, runs: Sequence[Run]) -> SparseIndex | None:
        """Where the runs can be cut, which their keys alone tell. None stands for no rows."""
        if not any(run.file.makes_rows for run in runs):
            return None
        if len(runs) == 1:
            return SparseIndex(runs, offsets := _offsets(runs[0].rows), [offsets])
        keys = pl.concat(self._read(runs, {}))
        return _History(runs, rank(keys, self._buckets(runs))).index()

    def _buckets(self, runs: Sequence[Run]) -> Integers | None:
        """Each row's bucket, if there are several."""
        if self._spec.buckets == 1:
            return None
        buckets, counts = zip(*(entry for run in runs for entry in run.buckets), strict=True)
        return np.repeat(np.array(buckets, np.int64), counts)

    def _read(self, runs: Sequence[Run], groups: Mapping[_Sources, _Types]) -> list[pl.DataFrame]:
        wanted = [dict(self._key) for _ in runs]
        for sources, dtypes in groups.items():
            for position, clock in sources:
                wanted[position] |= {**dtypes, clock: self._time_type} if clock else dtypes
        return self._reader.read_all(runs, wanted)

    @property
    def _time_type(self) -> pl.DataType:
        assert self._spec.event_time is not None
        return self._schema.dtypes[self._spec.event_time]

    def _times(self, frames: list[pl.DataFrame], sources: _Sources) -> pl.Series | None:
        if not any(clock for _, clock in sources):
            return None
        untimed = pl.Series(dtype=self._time_type)
        return pl.concat(
            cells(frames[i], clock) if clock else untimed.clear(frames[i].height)
            for i, clock in sources
        )


def _by_history(groups: Iterable[list[Field]], runs: Sequence[Run]) -> dict[_Sources, list[Field]]:
    """Columns that were always written together are merged as one. Each group's are known to be."""
    joined = defaultdict[_Sources, list[Field]](list)
    for group in groups:
        sources = (
            (position, run.file.clocks.get(group[0].name))
            for position, run in enumerate(runs)
            if run.holds(group[0])
        )
        joined[tuple(sources)] += group
    return joined


class _History:
    """The rows of all runs in the order of writing, and which of them still count."""

    def __init__(self, runs: Sequence[Run], ranks: Ranks) -> None:
        sizes = [run.rows for run in runs]
        self._runs, self._ranks, self._edges = runs, ranks, np.cumsum([0, *sizes])
        self._is_visible: Mask | None = None
        self._live: Integers | slice = slice(None)
        if not all(run.file.makes_rows for run in runs):
            makes = np.repeat([run.file.makes_rows for run in runs], sizes)
            deletes = np.repeat([run.file.kind == "delete" for run in runs], sizes)
            rows, keys = np.arange(len(makes)), ranks.of_rows
            # A row's life starts when it is first made after its last deletion.
            makers = np.flatnonzero(makes & (rows > last_rows(keys, len(ranks), deletes)[keys]))
            births = np.full(len(ranks), len(rows))
            np.minimum.at(births, keys[makers], makers)
            self._is_visible, self._live = rows >= births[keys], np.flatnonzero(births < len(rows))
        # A run that has every key gives them without a copy.
        spans = (np.arange(a, b) for a, b in pairwise(self._edges) if b - a == len(ranks))
        self.representatives = next(spans, ranks.representatives)[self._live]

    def index(self) -> SparseIndex | None:
        if not len(self.representatives):
            return None
        ranks, offsets = self._ranks.of_rows, _offsets(len(self.representatives))
        bounds = np.append(ranks[self.representatives[offsets[:-1]]], len(self._ranks))
        cuts = [np.searchsorted(ranks[a:b], bounds) for a, b in pairwise(self._edges)]
        return SparseIndex(self._runs, offsets, cuts)

    def winners(
        self, sources: _Sources, times: pl.Series | None
    ) -> tuple[Integers, pl.Series | None]:
        """For each live key, the row among the sources' that has its cell, and its time."""
        spans = [slice(self._edges[i], self._edges[i + 1]) for i, _ in sources]
        keys = np.concatenate([self._ranks.of_rows[span] for span in spans])
        counts = None
        if self._is_visible is not None:
            counts = np.concatenate([self._is_visible[span] for span in spans])
        if times is None:
            return last_rows(keys, len(self._ranks), counts)[self._live], None
        current, latest = is_latest(keys if counts is None else np.where(counts, keys, -1), times)
        counts = current if counts is None else counts & current
        winners = last_rows(keys, len(self._ranks), counts)[self._live]
        return winners, take(latest.to_frame(), winners).to_series()


def _stack(frames: Sequence[pl.DataFrame], names: Collection[str]) -> pl.DataFrame:
    return pl.concat([pick(frame, names) for frame in frames])


def merge_tasks(runs: Sequence[Run], reader: RunReader, key: pl.Schema) -> Iterator[Sequence[Run]]:
    """One partition's runs, cut into ranges of buckets and keys that each fit in memory."""
    if all(run.file.kind == "base" for run in runs):
        yield from ([run] for run in runs)
    elif sum(run.memory for run in runs) <= TASK_BYTES:
        yield runs
    else:
        sizes: Counter[int] = Counter()
        for run in runs:
            sizes.update({bucket: rows * run.file.row_bytes for bucket, rows in run.buckets})
        for buckets in _pack(sorted(sizes), sizes.__getitem__):
            within = [part for run in runs if (part := run.within(buckets[0], buckets[-1])).rows]
            fits = sizes[buckets[0]] <= TASK_BYTES
            yield from [within] if fits else _key_ranges(within, reader, key)


def _pack(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Neighbouring items that fit a task together, or one that does not."""
    task, total = list[T](), 0
    for item in items:
        if task and total + size_of(item) > TASK_BYTES:
            yield task
            task, total = [], 0
        task.append(item)
        total += size_of(item)
    if task:
        yield task


def _key_ranges(runs: Sequence[Run], reader: RunReader, key: pl.Schema) -> Iterator[list[Run]]:
    """Cut one bucket at keys that a sample shows to be a task apart."""

    def keys_of(run: Run) -> pl.Series:
        keys = numbered(reader.read(run, key))
        return keys.to_struct() if keys.width > 1 else keys.to_series()

    samples, passed = [], 0
    for run in runs:
        step = max(1, TASK_BYTES // _SAMPLES // run.file.row_bytes)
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
