"""One version of a store, merged as it is read. It is a source like any other."""

import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, check_names
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.io.frames import row_bytes
from aliquot.io.leases import Lease
from aliquot.io.listing import STORE
from aliquot.io.options import ReadOptions
from aliquot.io.reader import lazy_frame
from aliquot.io.storage import AnyPath, locate
from aliquot.io.table import Address, Cells, Fragment, SourceInfo, Table
from aliquot.sql import sandbox
from aliquot.store.files import Files
from aliquot.store.frames import among, are_equal, numbered, pick, recast, regroup, take
from aliquot.store.key_index import KeyIndex
from aliquot.store.merge import Merged, Merger, Sought, bundles, portions
from aliquot.store.partitions import Partitions, admitted
from aliquot.store.records import Run, Section, State, ranges
from aliquot.store.schema import conform
from aliquot.store.spec import Names, Spec, StoreError, names_in

Keys = pl.DataFrame | Iterable[Any] | str | int
"""One key, a list of keys, or a frame of them. A key of several columns is a tuple."""

T = TypeVar("T")

_HEAD_ROWS = 1000


class StoreVersion(Table):
    """It never changes, and no vacuum removes its files while it or a scan of it exists.

    Rows come in the order of partition, bucket and key, compacted or not.
    """

    def __init__(
        self, folder: AnyPath, spec: Spec, state: State, name: str, lease: Lease | None = None
    ) -> None:
        self.folder, self.spec, self.state, self.name = folder, spec, state, name
        self.paths = (folder / STORE,)
        self._lease = lease
        self.runs: dict[str, list[Run]] = defaultdict(list)
        for run in state.runs:
            self.runs[run.partition].append(run)
        self.partitions = Partitions(self.runs, state.schema.select(spec.partition_by))

    def __repr__(self) -> str:
        return f"StoreVersion({str(self.folder)!r}, version {self.version})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy needs no catalog. The original protects its files, as a lease cannot travel."""
        return StoreVersion, (self.folder, self.spec, self.state, self.name)

    def with_state(self, state: State) -> "StoreVersion":
        """Other runs under the same lease."""
        return StoreVersion(self.folder, self.spec, state, self.name, self._lease)

    @property
    def version(self) -> int:
        return self.state.version

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self.state.schema.dtypes)

    @cached_property
    def n_rows(self) -> int:
        """Counting merges the keys, but reads no other column."""
        return sum(count for _, count in self._map(Merger.count))

    def scan(self, *, columns: Names | None = None, partitions: object = None) -> pl.LazyFrame:
        """The rows, lazily. A query reads only the columns and partitions that it needs."""
        names = self._columns(columns)
        chosen = self.choose(partitions)
        return lazy_frame(
            self.state.schema.select(names),
            lambda used: self.stream(used, chosen),
            lambda used, test: self.stream(used, chosen & self.partitions.satisfying(test)),
        )

    def get(self, keys: Keys, *, columns: Names | None = None) -> pl.DataFrame:
        """The rows that have these keys, in every partition unless a frame of keys names one."""
        names = self._columns(columns)
        found = self.locate(key_frame(keys, self.spec))
        frames = [self.state.schema.select(names).to_frame()]
        if found.height:
            sought = Sought(found[list(self.spec.key)], self.spec.buckets)
            chosen = self.partitions.holding(found)
            wanted = list(dict.fromkeys([*names, *self.spec.identity]))
            frames += (among(f, found)[names] for f in self.stream(wanted, chosen, sought))
        return pl.concat(frames)

    def sql(self, query: str, *, partitions: object = None) -> pl.DataFrame:
        """The exact answer to one SELECT in DuckDB's SQL, in which the table is called `data`."""
        chosen = self.choose(partitions) & admitted(query, self.partitions, self.schema)
        return sandbox.run_select(query, partial(self.stream, chosen=chosen), self.schema)

    def verify(self, progress: Progress = silent) -> int:
        """Check its files against their checksums, and give the number of files."""
        files = list(dict.fromkeys(run.file for run in self.state.runs))
        check = Files(self.folder, ()).verify
        for done, _ in enumerate(Executor().run(partial(check, file) for file in files), 1):
            progress("Checking", done / len(files))
        return len(files)

    def locate(self, keys: pl.DataFrame, key_index: KeyIndex | None = None) -> pl.DataFrame:
        """The key and partition of every row that agrees with one of these."""
        keys, _ = conform(keys, self.spec, self.state.schema)
        rows, places = self.find(keys, key_index or KeyIndex())
        identity = self.state.schema.select(self.spec.identity)
        found = recast(take(pick(keys, self.spec.key), rows), identity).hstack(places.get_columns())
        return found.filter(numbered(found).to_struct().is_first_distinct())

    def find(self, keys: pl.DataFrame, key_index: KeyIndex) -> tuple[Integers, pl.DataFrame]:
        """For every row that agrees with a conformed key: that key's position, and the partition."""
        keys = recast(keys, self.state.schema.dtypes)
        rows = np.arange(keys.height)
        if any(column.has_nulls() for column in keys):  # A key beyond its type is in no row.
            rows = numbered(keys).with_row_index("row").drop_nulls()["row"].to_numpy()
            keys = take(keys, rows)
        if not self.runs or keys.is_empty():
            return rows[:0], self.partitions.values.clear()
        runs, given = self.state.runs, [n for n in self.spec.partition_by if n in keys.columns]
        if given and len(given) == len(self.spec.partition_by):
            # A finder that remembers would forget the other partitions.
            named, key_index = self.partitions.holding(keys), KeyIndex()
            runs = tuple(run for run in runs if run.partition in named)
        files = Files(self.folder, (run for run in runs if run.file.kind != "update"))
        found, places, names = key_index.find(
            pick(keys, self.spec.key), runs, files, self.spec.buckets
        )
        values = self.partitions.values_of(names, places)
        for name in given:
            agrees = are_equal(take(pick(keys, [name]), found), pick(values, [name]))
            found, values = found[agrees], values.filter(agrees)
        return rows[found], values

    def stream(
        self,
        names: Sequence[str],
        chosen: Collection[str] | None = None,
        sought: Sought | None = None,
    ) -> Iterator[pl.DataFrame]:
        schema = self.state.schema
        dtypes = {name: schema.fields[name].dtype for name in names}
        cells = [schema.fields[name] for name in names if name not in self.spec.identity]

        merger, parts = self._pass(chosen, sought)

        def is_merged(runs: Sequence[Run]) -> bool:
            return len(runs) == 1 and runs[0].file.makes_rows and all(map(runs[0].holds, cells))

        def merge(runs: Sequence[Run]) -> list[pl.DataFrame]:
            merged = merger.merge(runs, names)
            return [self._placed(runs[0].partition, merged.rows, names)] if merged else []

        def tasks() -> Iterator[Callable[[], list[pl.DataFrame]]]:
            for is_done, alike in groupby(parts, is_merged):
                if is_done:
                    for runs in bundles(chain.from_iterable(alike)):
                        yield partial(merger.files.read_all, runs, [dtypes] * len(runs))
                else:
                    yield from (partial(merge, runs) for runs in alike)

        for frames in Executor().run(tasks()):
            yield from frames

    def merged(
        self, names: Sequence[str], chosen: Collection[str] | None = None
    ) -> Iterator[tuple[str, Merged | None]]:
        """Each portion of the chosen partitions, with its partition's name. None has no rows."""
        return self._map(partial(Merger.merge, names=names), chosen)

    def _map(
        self, work: Callable[[Merger, Sequence[Run]], T], chosen: Collection[str] | None = None
    ) -> Iterator[tuple[str, T]]:
        merger, parts = self._pass(chosen, None)
        yield from Executor().map(lambda runs: (runs[0].partition, work(merger, runs)), parts)

    def _pass(
        self, chosen: Collection[str] | None, sought: Sought | None
    ) -> tuple[Merger, Iterator[Sequence[Run]]]:
        """The portions of the chosen partitions in order, and what merges them."""
        wanted = [self.runs[p] for p in self.partitions.names if chosen is None or p in chosen]
        files = Files(self.folder, chain(*wanted))
        key = self.state.schema.select(self.spec.key)
        narrowed = (sought.narrow(runs, files) if sought else runs for runs in wanted)
        parts = (part for runs in narrowed for part in portions(runs, files, key) if part)
        return Merger(self.spec, self.state.schema, files), parts

    def _placed(self, partition: str, rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        return pick(rows.hstack(self.partitions.constants(partition, names, rows.height)), names)

    def fingerprint(self) -> str:
        return f"{self.spec.id}@{self.version}@{self.state.time!r}"

    def address(self) -> Address:
        return Address(location=str(locate(self.name).absolute()), options=ReadOptions())

    def info(self) -> SourceInfo:
        declared = {column.name: column for column in self.state.schema.table_schema}
        rows = sum(section.rows for section in self._sections)
        return SourceInfo(self.schema, rows, rows * self._row_bytes, declared=declared)

    def fragments(self, size: int) -> Iterator[Fragment]:
        # Cut by row count alone, so that a seeded shuffle is the same after a compaction.
        for runs, skipped, rows in ranges(self._sections, max(1, size // self._row_bytes)):
            part = self.with_state(replace(self.state, runs=tuple(runs)))
            yield Fragment(self.name, rows * self._row_bytes, partial(_cells, part, skipped, rows))

    @cached_property
    def _sections(self) -> list[Section]:
        return [section for _, section in self._map(Merger.section) if section]

    @cached_property
    def _row_bytes(self) -> int:
        """Measured on a fresh copy, as a frame's size depends on how it was put together."""
        head = next(regroup(self.stream(self.schema.names()), _HEAD_ROWS), self.schema.to_frame())
        head.write_parquet(copy := io.BytesIO())
        return row_bytes(pl.read_parquet(copy.getvalue()))

    def _columns(self, columns: Names | None) -> list[str]:
        names = list(dict.fromkeys(names_in(columns))) or self.schema.names()
        check_names(names, self.state.schema.fields)
        return names

    def choose(self, partitions: object) -> set[str]:
        """The catalog's names for some partitions, or for all."""
        return set(self.runs) if partitions is None else self.partitions.choose(partitions)


def _cells(version: StoreVersion, skipped: int, rows: int) -> Cells:
    return Cells(pl.concat(version.stream(version.schema.names())).slice(skipped, rows).lazy())


def key_frame(keys: Keys, spec: Spec) -> pl.DataFrame:
    """The key columns of some keys, and any partition columns that came with them."""
    if isinstance(keys, Mapping):  # Its own keys are more likely names of columns than rows' keys.
        raise StoreError("Cannot use a dict as keys. Give one key, a list of keys or a frame.")
    if isinstance(keys, pl.DataFrame):
        is_keyed = set(spec.key) <= set(keys.columns)
        return keys[[name for name in spec.identity if name in keys.columns]] if is_keyed else keys
    is_one = isinstance(keys, str | bytes) or (isinstance(keys, tuple) and len(spec.key) > 1)
    values = list(keys) if isinstance(keys, Iterable) and not is_one else [keys]
    rows = [value if isinstance(value, tuple | list) else (value,) for value in values]
    try:
        columns = zip(*rows, strict=True) if rows else [()] * len(spec.key)
        return pl.DataFrame({n: list(c) for n, c in zip(spec.key, columns, strict=True)})
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        raise StoreError(
            f"Cannot use the keys {values[:3]!r}: each needs one value for each of "
            f"{list(spec.key)!r}, and all need the same types."
        ) from None
