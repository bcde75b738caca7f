"""An open store: committing to it, and keeping it tidy."""

import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers, cells, check_names
from aliquot.engine.executor import Progress, part_of, silent
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError, RejectedRowsWarning
from aliquot.io.frames import FrameTable, row_bytes
from aliquot.io.inference import is_loose, typed_placeholders
from aliquot.io.options import ReadOptions
from aliquot.io.reader import Reader
from aliquot.io.schema import Column
from aliquot.io.storage import AnyPath, is_remote
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, SourceInfo, Table
from aliquot.sampling.spill import in_source_order
from aliquot.store import maintenance
from aliquot.store.catalog import WITH_KEYS, Catalog, Choice, in_partitions
from aliquot.store.database import Database, Given, address_of
from aliquot.store.frames import numbered, pick, take
from aliquot.store.key_index import KeyIndex
from aliquot.store.records import Commit, Operation
from aliquot.store.schema import Field, Schema, conform
from aliquot.store.spec import BatchError, CompactionWarning, Names, Spec, StoreError, names_in
from aliquot.store.version import StoreVersion
from aliquot.store.writer import PENDING, Draft

Batch = tuple[pl.DataFrame, dict[str, Column]]
"""Rows, and the meaning of those text columns whose source knows it."""

FILE_BYTES = 64 * 10**6

_UPKEEP_EVERY = 8
_LONGEST_BATCH_ID = 500


def batches(
    source: Table, schema: Schema, scratch: Path, notes: list[str], progress: Progress
) -> Iterator[Batch]:
    """A source's rows in their order, as the last row of a key wins. `notes` gains the reader's."""
    with in_source_order(_AsStored(source, schema), scratch) as ordered:
        reader = Reader(ordered)
        rows = reader.scan(part_of(progress, 0, 0.4))
        notes += reader.notes
        if rejection := reader.account.rejection():
            warnings.warn(rejection, RejectedRowsWarning, stacklevel=5)
        meanings = {column.name: column for column in reader.schema if column.dtype == pl.String}
        loose = [name for name in meanings if is_loose(reader.info, name, pl.String())]
        typed = [n for n in loose if schema.dtypes.get(n, pl.Null) not in (pl.Null, pl.String)]
        done, markers = 0, typed_placeholders(reader.info.options)
        with reading(source.name):
            for batch in rows.collect_batches(chunk_size=FILE_BYTES // row_bytes(reader.head) + 1):
                # Text that is all blank says nothing about its column's type.
                blank = [name for name in loose if not cells(batch, name).count()]
                blank += [n for n in typed if n not in blank and _is_missing(batch, n, markers)]
                yield batch.with_columns(pl.lit(None).alias(name) for name in blank), meanings
                done += batch.height
                progress("Writing", 0.4 + 0.6 * min(1, done / max(1, reader.info.rows)))
        if not done:
            yield (
                reader.schema.stored.to_frame().with_columns(pl.lit(None).alias(n) for n in loose),
                {},
            )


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
    return Reader(_AsStored(source, version.state.schema)).collect()


class _AsStored(Table):
    """A source in which the store's text columns stay text, though this batch has only digits."""

    def __init__(self, source: Table, schema: Schema) -> None:
        self.name, self.paths = source.name, source.paths
        self._source, self._dtypes = source, schema.dtypes

    def fingerprint(self) -> str | None:
        return self._source.fingerprint()

    def fragments(self, size: int) -> Iterator[Fragment]:
        return self._source.fragments(size)

    def info(self) -> SourceInfo:
        info = self._source.info()
        text = {
            name: "text"
            for name, dtype in info.schema.items()
            if is_loose(info, name, dtype) and self._dtypes.get(name) == pl.String
        }
        options = info.options.model_copy(update={"types": text | info.options.types})
        return replace(info, options=options)


def route(
    rows: pl.DataFrame, version: StoreVersion, key_index: KeyIndex, *, skip_unknown: bool
) -> pl.DataFrame:
    """The rows, each with the partition in which the store has its key."""
    keys = pick(rows, (name for name in version.spec.identity if name in rows.columns))
    lacking = [name for name in version.spec.partition_by if name not in rows.columns]
    matched, places = version.find(keys, key_index)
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
    shown = [repr(row if keys.width > 1 else row[0]) for row in distinct.head(3).rows()]
    more = ", ..." if distinct.height > 3 else ""
    return f"{counted(distinct.height, 'key')} ({', '.join(shown)}{more})"


class Store:
    def __init__(self, folder: AnyPath, catalog: Given = None, auto_compact: bool = True) -> None:
        self.folder, self.spec = folder.absolute(), Spec.load(folder)
        self.auto_compact, self._finder = auto_compact, KeyIndex()
        if catalog is not None and self.spec.catalog is None:
            raise StoreError(f"The store {folder} has its catalog in its folder. Give no URL.")
        address = address_of(self.folder, catalog or self.spec.catalog)
        database = Database(address, self.spec.id, for_s3=is_remote(folder))
        self.catalog = Catalog(database, self.folder)
        if isinstance(address, Path) and is_remote(folder):
            database.check_owner()

    def at(self, wanted: int | str | None = None, *only: Choice) -> StoreVersion:
        name = str(self.folder) + ("" if wanted is None else f"@{wanted}")
        while True:
            state, removals = self.catalog.state(wanted, *only)
            files = {run.file.name for run in state.runs}
            try:
                lease = self.catalog.leases.take(files)
            except (OSError, StoreError):  # Who may not write relies on the grace period.
                lease = None
            if self.catalog.head().removals == removals or files <= self.catalog.file_names():
                return StoreVersion(self.folder, self.spec, state, name, lease)

    def upsert(
        self, batches: Iterable[Batch], *, batch_id: str | None, skip_unknown: bool
    ) -> Commit:
        if earlier := self._replayed(batch_id):
            return earlier
        schema, given, skipped = self.catalog.schema(), dict[str, Field](), 0
        with Draft(self.folder, self.spec, self.catalog.leases) as draft:
            for batch, meanings in batches:
                rows, fields = conform(batch, self.spec, schema)
                fields |= {n: fields[n].meaning(meanings[n]) for n in fields.keys() & meanings}
                schema = schema.admit(fields.values(), PENDING)
                given |= fields
                is_placed = set(self.spec.partition_by) <= fields.keys()
                if not is_placed:
                    keys = self._keys_with(draft, schema)
                    rows = route(rows, keys, self._finder, skip_unknown=skip_unknown)
                    del keys  # Its lease would keep the bases that a compaction replaces.
                    skipped += batch.height - rows.height
                for part in _slices(rows):
                    draft.add(part, "upsert" if is_placed else "update")
            brought = [schema.fields[name] for name in given]
            commit = self._commit(draft, "upsert", brought, batch_id)
        return self._tidy(replace(commit, skipped=skipped), draft)

    def delete(self, batches: Iterable[pl.DataFrame], *, batch_id: str | None) -> Commit:
        """Keys without a partition are deleted wherever they are."""
        if earlier := self._replayed(batch_id):
            return earlier
        version = self.at(None, WITH_KEYS)
        with Draft(self.folder, self.spec, self.catalog.leases) as draft:
            for keys in batches:
                for part in _slices(version.locate(keys, self._finder)):
                    draft.add(part, "delete")
            commit = self._commit(draft, "delete", [], batch_id)
        del version
        return self._tidy(commit, draft)

    def drop_columns(self, names: Names) -> Commit:
        names = names_in(names)

        def change(schema: Schema, _: int) -> Schema:
            check_names(names, schema.fields)
            for name in names:
                if role := self.spec.roles.get(name):
                    raise BatchError(f"{name!r} is the store's {role} column, so it has to stay.")
            return schema.without(names)

        return self.catalog.commit("drop", change, columns=names)

    def compact(
        self, partitions: object = None, progress: Progress = silent, *only: Choice
    ) -> maintenance.Compaction:
        version = self.at(None, *only)
        result = maintenance.compact(self.catalog, version, version.choose(partitions), progress)
        del version  # Its lease would keep the bases that were just replaced.
        maintenance.sweep(self.catalog, self.folder, ".base.parquet", time.time())
        return result

    def _keys_with(self, draft: Draft, schema: Schema) -> StoreVersion:
        """The keys of the latest version, and of the batches that a commit has written so far."""
        version = self.at(None, WITH_KEYS)
        state = version.state
        widened = state.schema.admit((schema.fields[n] for n in self.spec.identity), PENDING)
        return version.with_state(replace(state, schema=widened, runs=(*state.runs, *draft.runs)))

    def _replayed(self, batch_id: str | None) -> Commit | None:
        if batch_id is None:
            return None
        if not (0 < len(batch_id) <= _LONGEST_BATCH_ID and batch_id.isprintable()):
            raise BatchError(
                f"Cannot use the batch id {batch_id[:40]!r}: give 1 to {_LONGEST_BATCH_ID} "
                "printable characters."
            )
        return self.catalog.replayed(batch_id)

    def _commit(
        self, draft: Draft, operation: Operation, fields: list[Field], batch_id: str | None
    ) -> Commit:
        def change(schema: Schema, version: int) -> Schema:
            try:
                return schema.admit(fields, version)
            except AliquotError:
                draft.withdraw()
                raise

        columns = [field.name for field in fields if field.name not in self.spec.identity]
        commit = self.catalog.commit(
            operation,
            change,
            columns=columns,
            runs=draft.offer(),
            lease=draft.lease,
            batch_id=batch_id,
        )
        if commit.is_replay:
            draft.withdraw()
        return commit

    def _tidy(self, commit: Commit, draft: Draft) -> Commit:
        """Now and then a writer compacts what is due, unless another is doing so."""
        is_turn = commit.version % _UPKEEP_EVERY == 0 or draft.n_files >= _UPKEEP_EVERY
        if self.auto_compact and is_turn:
            try:
                written = sum(run.memory for run in draft.runs)
                with self.catalog.leases.upkeep() as is_alone:
                    if is_alone and (chosen := maintenance.due(self.catalog, written)):
                        self.compact(None, silent, in_partitions(chosen))
            except (AliquotError, OSError) as error:
                message = f"Version {commit.version} is committed, but compaction failed: {error}"
                warnings.warn(message, CompactionWarning, stacklevel=4)
        return commit


def _slices(rows: pl.DataFrame) -> Iterable[pl.DataFrame]:
    if rows.estimated_size() <= FILE_BYTES:
        return [rows] if rows.height else []
    return rows.iter_slices(max(1, FILE_BYTES // row_bytes(rows)))
