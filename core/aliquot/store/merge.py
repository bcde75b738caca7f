"""Merging runs: each cell comes from the last run that set it, unless a later event overrules."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import polars as pl

from aliquot.columns import Integers, cells
from aliquot.store.datafiles import Files
from aliquot.store.frames import pick, side_by_side, take
from aliquot.store.ranking import Ranks, is_timely, last_rows, rank
from aliquot.store.records import Run, row_buckets
from aliquot.store.schema import Field, Schema
from aliquot.store.sections import Section, marks_for
from aliquot.store.spec import Spec
from aliquot.store.strings import Mask

_Holders = tuple[tuple[int, str | None], ...]
"""The runs that hold a column, by position, each with the column of its event times if any."""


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
