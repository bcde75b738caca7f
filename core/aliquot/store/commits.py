"""From a table to a commit: reading its batches, routing them by key, and writing their files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells
from aliquot.engine.executor import Progress, part_of
from aliquot.engine.formatting import counted, listed
from aliquot.errors import AliquotError, RejectedRowsWarning, warn, writing
from aliquot.io import spellings
from aliquot.io.frames import FrameTable, row_bytes
from aliquot.io.inference import is_untyped, typed_placeholders
from aliquot.io.options import ReadOptions
from aliquot.io.reader import Reader
from aliquot.io.schema import Column
from aliquot.io.storage import cache_folder
from aliquot.io.streams import reading
from aliquot.io.table import Table
from aliquot.io.transaction import Transaction
from aliquot.io.views import view
from aliquot.sampling.spill import in_source_order
from aliquot.store import files, partitions
from aliquot.store.catalog import WITH_KEYS, Catalog
from aliquot.store.frames import memory_of, numbered, pick, take
from aliquot.store.key_index import KeyIndex
from aliquot.store.keys import buckets_of, is_latest, last_rows, rank
from aliquot.store.records import Buckets, Commit, DataFile, FileKind, Operation, Run, State
from aliquot.store.schema import Field, Schema, conform
from aliquot.store.spec import RESERVED, BatchError, StoreError
from aliquot.store.version import StoreVersion

Batch = tuple[pl.DataFrame, dict[str, Column]]
"""Rows, and the meaning of those text columns whose source knows it."""

FILE_BYTES = 64 * 10**6
FILE_NAME = r"([0-9a-f]{24})-[0-9]+\.(upsert|update|delete|base)\.parquet"
"""It starts with the id of its writer's lease."""
_PENDING = 2**62
"""The version of runs that have none yet."""


class StoreTransaction(Transaction):
    """New data files under a lease. They are removed again unless the catalog may have taken them."""

    def __init__(self, catalog: Catalog, batch_id: str | None = None) -> None:
        super().__init__()
        self._catalog, self._spec, self._batch_id = catalog, catalog.spec, batch_id
        self.runs: list[Run] = []
        self.n_files = 0
        with writing(catalog.folder):
            self.lease = catalog.leases.take()
        self._cleanup.callback(self.lease.release)

    def upsert(self, batches: Iterable[Batch], index: KeyIndex, *, skip_unknown: bool) -> Commit:
        schema, given, skipped = self._catalog.schema(), dict[str, Field](), 0
        for batch, meanings in batches:
            rows, fields = conform(batch, self._spec, schema)
            for name in fields.keys() & meanings:
                fields[name] = fields[name].meaning(meanings[name])
            schema = schema.evolve(fields.values(), _PENDING)
            given |= fields
            if set(self._spec.partition_by) <= fields.keys():
                self._add(rows, "upsert")
            else:
                rows = _route(rows, self._keys(schema), index, skip_unknown=skip_unknown)
                skipped += batch.height - rows.height
                self._add(rows, "update")
        commit = self._commit("upsert", [schema.fields[name] for name in given])
        return replace(commit, skipped=skipped)

    def delete(self, batches: Iterable[pl.DataFrame], index: KeyIndex) -> Commit:
        """Keys without a partition are deleted wherever they are."""
        state = self._catalog.state(None, WITH_KEYS)
        for keys in batches:
            self._add(index.locate(state, keys), "delete")
        return self._commit("delete", [])

    def _keys(self, schema: Schema) -> State:
        """The keys of the latest version, and of the batches so far."""
        state = self._catalog.state(None, WITH_KEYS)
        widened = state.schema.evolve((schema.fields[n] for n in self._spec.identity), _PENDING)
        return replace(state, schema=widened, runs=(*state.runs, *self.runs))

    def _commit(self, operation: Operation, fields: list[Field]) -> Commit:
        def change(schema: Schema, version: int) -> Schema:
            try:
                return schema.evolve(fields, version)
            except AliquotError:
                self.roll_back()
                raise

        self.prepare()
        columns = [field.name for field in fields if field.name not in self._spec.identity]
        commit = self._catalog.commit(
            operation, change, columns, self.runs, self.lease, self._batch_id
        )
        if commit.is_replay:
            self.roll_back()
        return commit

    def _add(self, rows: pl.DataFrame, kind: FileKind) -> None:
        is_small = rows.estimated_size() <= FILE_BYTES
        for part in [rows] if is_small else rows.iter_slices(max(1, FILE_BYTES // row_bytes(rows))):
            if part.height:
                self._sort_and_write(part, kind)

    def _sort_and_write(self, rows: pl.DataFrame, kind: FileKind) -> None:
        """Write a batch that has all identity columns, keeping one row of each key."""
        spec, clock = self._spec, self._spec.event_time
        keys = pick(rows, spec.key)
        groups, names = buckets_of(keys, spec.buckets), [partitions.WHOLE]
        if spec.partition_by:
            values = pick(rows, spec.partition_by)
            places = rank(values)
            names = partitions.encode(take(values, places.representatives))
            groups += places.of_rows * spec.buckets
        ranks = rank(keys, groups)
        kept = ranks.representatives
        if clock not in rows.columns:
            clock = None
        if len(ranks) < rows.height:
            latest = is_latest(ranks.of_rows, cells(rows, clock))[0] if clock else None
            kept = last_rows(ranks.of_rows, len(ranks), latest)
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
        name = f"{self.lease.id}-{self.n_files}.{kind}.parquet"
        path = self.in_place(self._catalog.folder / files.DATA / name)
        self.n_files += 1
        starts: Sequence[int] = np.cumsum([0, *map(len, buckets.values())])[:-1].tolist()
        size = files.write(rows, path, self._spec.key, starts=starts, is_base=kind == "base")
        columns = {n for n in rows.columns if not n.startswith(RESERVED)} - {*self._spec.identity}
        each = memory_of(rows) // rows.height + 1
        file = DataFile(path.name, kind, frozenset(columns), rows.height, size, each, clocks)
        self.runs += [
            Run(file, partition, _PENDING, start, _count_buckets(of_rows))
            for (partition, of_rows), start in zip(buckets.items(), starts, strict=True)
        ]


def _count_buckets(buckets: Integers) -> Buckets:
    counts = np.bincount(buckets)
    return tuple((bucket, int(counts[bucket])) for bucket in np.flatnonzero(counts).tolist())


def _route(
    rows: pl.DataFrame, state: State, index: KeyIndex, *, skip_unknown: bool
) -> pl.DataFrame:
    """The rows, each with the partition in which the store has its key."""
    keys = pick(rows, (name for name in state.spec.identity if name in rows.columns))
    lacking = [name for name in state.spec.partition_by if name not in rows.columns]
    matched, places = index.find(state, keys)
    columns = " and ".join(map(repr, lacking))
    if len(repeated := matched[1:][matched[1:] == matched[:-1]]):
        raise BatchError(
            f"The store has {_some(keys, repeated)} in several partitions, so "
            f"the batch does not say which row to update. Add {columns} to it."
        )
    if len(matched) < rows.height:
        if not skip_unknown:
            unknown = np.delete(np.arange(rows.height), matched)
            raise BatchError(
                f"The store does not have {_some(keys, unknown)}, so their partition is unknown. "
                f"Add {columns} to the batch, upsert their rows first, or ask to skip unknown keys."
            )
        rows = take(rows, matched)
    return rows.hstack(pick(places, lacking))


def _some(keys: pl.DataFrame, rows: Integers) -> str:
    distinct = numbered(take(keys, rows)).unique(maintain_order=True)
    first = [row if keys.width > 1 else row[0] for row in distinct.head(4).rows()]
    return f"{counted(distinct.height, 'key')} ({listed(first, 3)})"


def read_batches(
    source: Table, schema: Schema, notes: list[str], progress: Progress
) -> Iterator[Batch]:
    """A source's rows in their order, as the last row of a key wins. `notes` gains the reader's."""
    with in_source_order(_as_stored(source, schema), cache_folder("scratch")) as ordered:
        reader = Reader(ordered)
        rows = reader.scan(part_of(progress, 0, 0.4))
        if known := _known_date_options(reader, schema):
            notes.append(f"Its dates are read as those of earlier batches were, with {known}.")
            options = reader.info.options.model_copy(update=known)
            reader = Reader(view(ordered, info=replace(reader.info, options=options)))
            rows = reader.scan(part_of(progress, 0, 0.4))
        notes += reader.notes
        if rejection := reader.log.rejection():
            warn(RejectedRowsWarning(rejection))
        meanings = {column.name: column for column in reader.schema if column.dtype == pl.String}
        untyped = [name for name in meanings if is_untyped(reader.info, name, pl.String())]
        meanings |= {own.name: own for own in reader.schema if own.dtype.is_temporal()}
        typed = [n for n in untyped if schema.dtypes.get(n, pl.Null) not in (pl.Null, pl.String)]
        done, markers = 0, typed_placeholders(reader.info.options)
        with reading(source.name):
            for batch in rows.collect_batches(chunk_size=FILE_BYTES // row_bytes(reader.head) + 1):
                # Text that is all blank says nothing about its column's type.
                blank = [name for name in untyped if not cells(batch, name).count()]
                blank += [n for n in typed if n not in blank and _is_missing(batch, n, markers)]
                yield batch.with_columns(pl.lit(None).alias(name) for name in blank), meanings
                done += batch.height
                progress("Writing", 0.4 + 0.6 * min(1, done / max(1, reader.info.rows)))
        if not done:
            yield (
                reader.schema.stored.to_frame().with_columns(
                    pl.lit(None).alias(n) for n in untyped
                ),
                {},
            )


def _known_date_options(reader: Reader, schema: Schema) -> dict[str, Any]:
    """How to read dates that stayed text, such as 01/02/2024, if all earlier batches agree on it."""
    fields = (schema.fields.get(own.name) for own in reader.schema if own.kind == "text")
    said: dict[str, set[Any]] = defaultdict(set)
    for name in (name for field in fields if field for name in field.written_as):
        for option, value in _date_options(name).items():
            said[option].add(value)
    return {
        option: values.pop()
        for option, values in said.items()
        if len(values) == 1 and getattr(reader.info.options, option) is None
    }


def _date_options(spelling: str) -> dict[str, Any]:
    """The reading options that ask for a spelling."""
    if "%" in spelling:
        return {"date_format": spelling.partition(" ")[2]}
    order = spellings.convention(spellings.named(spelling))
    return {"day_first": order == "day first"} if order else {}


def _is_missing(batch: pl.DataFrame, name: str, markers: Sequence[str]) -> bool:
    """Text such as NA is a null where the store has numbers, even if no number is beside it."""
    return cells(batch, name).str.strip_chars().is_in(markers).all()


def typed_keys(texts: Sequence[str], version: StoreVersion) -> pl.DataFrame:
    """Keys as someone typed them, a value for each key column in turn, read like a file's cells."""
    key = version.spec.key
    if len(texts) % len(key):
        raise StoreError(f"Each key needs a value for each of {list(key)!r}, in that order.")
    columns = {name: pl.Series(texts[i :: len(key)], dtype=pl.String) for i, name in enumerate(key)}
    source = FrameTable(pl.DataFrame(columns), ReadOptions(), frozenset(key))
    return Reader(_as_stored(source, version.state.schema)).collect()


def _as_stored(source: Table, schema: Schema) -> Table:
    """The store's text columns stay text, though this batch has only digits in them."""
    info = source.info()
    text = {
        name: "text"
        for name, dtype in info.schema.items()
        if is_untyped(info, name, dtype) and schema.dtypes.get(name) == pl.String
    }
    options = info.options.model_copy(update={"types": text | info.options.types})
    return view(source, info=replace(info, options=options))
