"""An open store: committing to it, and keeping it tidy."""

import time
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl

from aliquot.columns import check_names
from aliquot.errors import AliquotError
from aliquot.sources.frames import row_bytes
from aliquot.storage import AnyPath, is_remote
from aliquot.store import compaction, vacuum
from aliquot.store.addresses import Given, address_of
from aliquot.store.catalog import WITH_KEYS, Catalog, Choice, in_partitions
from aliquot.store.checks import conform
from aliquot.store.database import Database
from aliquot.store.draft import PENDING, Draft
from aliquot.store.errors import BatchError, CompactionWarning, StoreError
from aliquot.store.finder import Finder
from aliquot.store.intake import FILE_BYTES, Batch
from aliquot.store.records import Commit, Operation
from aliquot.store.routing import route
from aliquot.store.schema import Field, Schema
from aliquot.store.spec import Names, Spec, names_in
from aliquot.store.version import StoreVersion
from aliquot.tasks import Progress, silent

_UPKEEP_EVERY = 8
_LONGEST_BATCH_ID = 500


class Table:
    def __init__(self, folder: AnyPath, catalog: Given = None, auto_compact: bool = True) -> None:
        self.folder, self.spec = folder.absolute(), Spec.load(folder)
        self.auto_compact, self._finder = auto_compact, Finder()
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
    ) -> compaction.Compaction:
        version = self.at(None, *only)
        result = compaction.compact(self.catalog, version, version.choose(partitions), progress)
        del version  # Its lease would keep the bases that were just replaced.
        vacuum.sweep(self.catalog, self.folder, ".base.parquet", time.time())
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
                    if is_alone and (chosen := compaction.due(self.catalog, written)):
                        self.compact(None, silent, in_partitions(chosen))
            except (AliquotError, OSError) as error:
                message = f"Version {commit.version} is committed, but compaction failed: {error}"
                warnings.warn(message, CompactionWarning, stacklevel=4)
        return commit


def _slices(rows: pl.DataFrame) -> Iterable[pl.DataFrame]:
    if rows.estimated_size() <= FILE_BYTES:
        return [rows] if rows.height else []
    return rows.iter_slices(max(1, FILE_BYTES // row_bytes(rows)))
