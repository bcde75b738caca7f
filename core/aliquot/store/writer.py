"""The files of a commit or a compaction, from their writing until the catalog has them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from types import TracebackType
from typing import Literal, Self

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells
from aliquot.errors import StorageError, writing
from aliquot.io.leases import Leases
from aliquot.io.storage import AnyPath, sync
from aliquot.store import files, partitions
from aliquot.store.frames import memory_of, pick, take
from aliquot.store.keys import buckets_of, is_timely, last_rows, rank
from aliquot.store.records import DataFile, FileKind, Run, count_buckets
from aliquot.store.spec import RESERVED, Spec

FILE_NAME = r"([0-9a-f]{24})-[0-9]+\.(upsert|update|delete|base)\.parquet"
"""It starts with the id of its writer's lease."""
PENDING = 2**62
"""The version of runs that have none yet."""


class Draft:
    """On leaving its block, the files are removed unless the catalog may have taken them."""

    def __init__(self, folder: AnyPath, spec: Spec, leases: Leases) -> None:
        self._data, self._spec = folder / files.DATA, spec
        self.runs: list[Run] = []
        self._paths: list[AnyPath] = []
        self._is_offered = False
        with writing(folder):
            self.lease = leases.take()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if not self._is_offered:
            with suppress(OSError, StorageError):  # A vacuum removes what is left.
                for path in self._paths:
                    path.unlink(missing_ok=True)
        self.lease.release()

    @property
    def n_files(self) -> int:
        return len(self._paths)

    def offer(self) -> list[Run]:
        """The runs, durable. From here on the files stay: a commit may stand though it raised."""
        with writing(self._data):
            sync(self._data)
        self._is_offered = True
        return self.runs

    def withdraw(self) -> None:
        """The catalog is known not to have taken the files."""
        self._is_offered = False

    def add(self, rows: pl.DataFrame, kind: Literal["upsert", "update", "delete"]) -> None:
        """Write a batch that has all identity columns, keeping one row of each key."""
        spec, clock = self._spec, self._spec.event_time
        keys = pick(rows, spec.key)
        groups, names = buckets_of(keys, spec.buckets), [partitions.WHOLE]
        if spec.partition_by:
            values = pick(rows, spec.partition_by)
            places = rank(values)
            names = partitions.encode(take(values, places.examples))
            groups += places.of_rows * spec.buckets
        ranks = rank(keys, groups)
        kept = ranks.examples
        if clock not in rows.columns:
            clock = None
        if len(ranks) < rows.height:
            timely = is_timely(ranks.of_rows, cells(rows, clock))[0] if clock else None
            kept = last_rows(ranks.of_rows, len(ranks), timely)
        groups = groups[kept]
        edges = np.searchsorted(groups, np.arange(len(names) + 1) * spec.buckets)
        buckets = [groups[start:stop] % spec.buckets for start, stop in pairwise(edges)]
        clocks = {name: clock for name in rows.columns if clock and name not in spec.identity}
        self.write(take(rows, kept), kind, dict(zip(names, buckets, strict=True)), clocks)

    def write(
        self,
        rows: pl.DataFrame,
        kind: FileKind,
        buckets: Mapping[str, Integers],
        clocks: Mapping[str, str],
    ) -> None:
        """Write sorted rows, given the bucket of each row of each of their partitions."""
        path = self._data / f"{self.lease.id}-{len(self._paths)}.{kind}.parquet"
        self._paths.append(path)
        starts: Sequence[int] = np.cumsum([0, *map(len, buckets.values())])[:-1].tolist()
        size = files.write(rows, path, self._spec.key, starts=starts, is_base=kind == "base")
        columns = {n for n in rows.columns if not n.startswith(RESERVED)} - {*self._spec.identity}
        each = memory_of(rows) // rows.height + 1
        file = DataFile(path.name, kind, frozenset(columns), rows.height, size, each, clocks)
        self.runs += [
            Run(file, partition, PENDING, start, count_buckets(of_rows))
            for (partition, of_rows), start in zip(buckets.items(), starts, strict=True)
        ]
