"""SampleStore: a table that many processes upsert into, a few columns at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any, Self

import polars as pl

from aliquot.api import workspace
from aliquot.api.inputs import TableLike, as_table, is_table
from aliquot.engine.executor import Progress, silent
from aliquot.io.storage import Location, locate
from aliquot.store import commits, creation, maintenance, reports
from aliquot.store.database import Given
from aliquot.store.maintenance import Compaction
from aliquot.store.records import Commit
from aliquot.store.spec import Names, Spec, StoreError, names_in
from aliquot.store.version import Keys, StoreVersion, key_frame

Version = int | str | None
"""A version's number, a snapshot's name, or None for the latest."""


class SampleStore:
    """Samples that arrive in pieces, joined by key when they are read.

    Any number of threads and processes may write and read at once.
    """

    def __init__(self, engine: commits.Store) -> None:
        self._table = engine

    @classmethod
    def create(
        cls,
        path: Location,
        *,
        key: Names,
        partition_by: Names | None = None,
        buckets: int = 1,
        event_time: str | None = None,
        catalog: Given = None,
        exist_ok: bool = False,
    ) -> Self:
        """Make a store in a new or empty folder, on a disk or at an s3:// URL.

        `catalog` is a PostgreSQL URL. On S3 it is needed, and may also be a local .sqlite file.
        """
        creation.create(
            locate(path).absolute(),
            key=key,
            partition_by=partition_by,
            buckets=buckets,
            event_time=event_time,
            catalog=catalog,
            exist_ok=exist_ok,
        )
        return cls.open(path, catalog=catalog)

    @classmethod
    def open(cls, path: Location, *, catalog: Given = None, auto_compact: bool = True) -> Self:
        """Open a store. `catalog` stands in for the recorded one, which has no password."""
        return cls(commits.Store(locate(path), catalog, auto_compact))

    def __repr__(self) -> str:
        return f"SampleStore({str(self.path)!r}, key={list(self.spec.key)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens it afresh. A pickle may reach a disk, so it holds no password."""
        catalog = self.spec.catalog and self._table.catalog.database.name
        reopen = partial(SampleStore.open, catalog=catalog, auto_compact=self._table.auto_compact)
        return reopen, (self.path,)

    @property
    def path(self) -> Any:
        """Its folder: a `pathlib.Path`, or on S3 a path whose `str` is its URL."""
        return self._table.folder

    @property
    def spec(self) -> Spec:
        """Its key, partition columns, buckets, event-time column and catalog."""
        return self._table.spec

    @property
    def version(self) -> int:
        return int(self._table.catalog.head().version)

    @property
    def versions(self) -> range:
        """Those that can be read without a name."""
        head = self._table.catalog.head()
        return range(head.horizon, head.version + 1)

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self._table.catalog.schema().dtypes)

    def upsert(
        self,
        source: "TableLike | Iterable[TableLike]",
        *,
        batch_id: str | int | None = None,
        skip_unknown: bool = False,
        progress: Progress = silent,
        **read: Any,
    ) -> Commit:
        """Set the given columns of the given keys, from a table or many, in one commit.

        An absent column is left alone, and a null overwrites. Rows without the partition column go
        where the store has their key. A `batch_id` that was committed before changes nothing.
        """
        notes: list[str] = []
        commit = self._table.upsert(
            self._batches(source, read, notes, progress),
            batch_id=None if batch_id is None else str(batch_id),
            skip_unknown=skip_unknown,
        )
        return replace(commit, notes=tuple(notes))

    def delete(
        self,
        keys: Keys | None = None,
        *,
        source: "TableLike | None" = None,
        batch_id: str | int | None = None,
        **read: Any,
    ) -> Commit:
        """Delete the rows with these keys, or with those of a table.

        Without the partition column, a key is deleted from every partition.
        """
        notes: list[str] = []
        if keys is None and source is None:
            raise StoreError("Give the keys to delete, or a table of them as source.")
        given = [] if keys is None else [self._keys(keys)]
        listed = () if source is None else self._batches(source, read, notes, silent)
        commit = self._table.delete(
            chain(given, (key_frame(rows, self.spec) for rows, _ in listed)),
            batch_id=None if batch_id is None else str(batch_id),
        )
        return replace(commit, notes=tuple(notes))

    def drop_columns(self, columns: Names) -> Commit:
        """Earlier versions keep them. If they are upserted again, they start out empty."""
        return self._table.drop_columns(columns)

    def at(self, version: Version = None) -> StoreVersion:
        """One version, to read several times or to pass wherever a table is wanted."""
        return self._table.at(version)

    def scan(
        self, *, columns: Names | None = None, partitions: object = None, version: Version = None
    ) -> pl.LazyFrame:
        """The rows as they are now, whenever the frame is collected."""
        return self.at(version).scan(columns=columns, partitions=partitions)

    def get(
        self, keys: Keys, *, columns: Names | None = None, version: Version = None
    ) -> pl.DataFrame:
        """The rows that have these keys."""
        return self.at(version).get(self._keys(keys), columns=columns)

    def sql(
        self, query: str, *, partitions: object = None, version: Version = None
    ) -> pl.DataFrame:
        """The answer to one SELECT in DuckDB's SQL, in which the store is called `data`."""
        return self.at(version).sql(query, partitions=partitions)

    def history(self, *, limit: int | None = None) -> pl.DataFrame:
        """The commits, latest first."""
        return reports.history(self._table.catalog.history(limit))

    def files(self, *, version: Version = None) -> pl.DataFrame:
        """What a read merges: a row for each file in each partition and bucket."""
        return reports.files(self.at(version))

    def coverage(self, columns: Names, *, version: Version = None) -> pl.DataFrame:
        """In each partition, the share of rows that have a value in each of these columns."""
        return reports.coverage(self.at(version), names_in(columns))

    def repeated_keys(self, *, version: Version = None) -> pl.DataFrame:
        """The keys that occur in several partitions, with those partitions."""
        return reports.repeated_keys(self.at(version))

    def snapshot(self, name: str, *, version: Version = None) -> StoreVersion:
        """Name a version, which then outlasts every vacuum. Its path is `store@name`."""
        self._table.catalog.add_snapshot(name, version)
        return self.at(name)

    def snapshots(self) -> dict[str, int]:
        return self._table.catalog.snapshots()

    def drop_snapshot(self, name: str) -> None:
        self._table.catalog.drop_snapshot(str(name))

    def compact(self, *, partitions: object = None, progress: Progress = silent) -> Compaction:
        """Merge each partition's files now. No version changes, and writers need not wait."""
        return self._table.compact(partitions, progress)

    def vacuum(self, *, grace: timedelta | str = "7d") -> maintenance.Vacuum:
        """Give up unnamed versions that were replaced before the grace period, and free their files."""
        return maintenance.vacuum(self._table.catalog, self.path, grace)

    def verify(self, *, version: Version = None, progress: Progress = silent) -> int:
        """Check the catalog and a version's files against their checksums. Gives the number of files."""
        self._table.catalog.database.verify()
        return self.at(version).verify(progress)

    def _keys(self, keys: Any) -> pl.DataFrame:
        """Text is a key here, never a path."""
        if is_table(keys) and not isinstance(keys, str | pl.DataFrame):
            batches = self._batches(keys, {}, [], silent)
            return pl.concat(key_frame(rows, self.spec) for rows, _ in batches)
        return key_frame(keys, self.spec)

    def _batches(
        self,
        source: "TableLike | Iterable[TableLike]",
        read: dict[str, Any],
        notes: list[str],
        progress: Progress,
    ) -> Iterator[commits.Batch]:
        is_many = (
            isinstance(source, Iterable) and not is_table(source) and not isinstance(source, dict)
        )
        one: Any
        for one in source if is_many else [source]:  # type: ignore[union-attr]
            if isinstance(one, pl.DataFrame) and not read:
                yield one, {}
                continue
            schema, scratch = self._table.catalog.schema(), workspace.folder("scratch")
            yield from commits.batches(as_table(one, read), schema, scratch, notes, progress)
