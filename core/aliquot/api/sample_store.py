"""SampleStore: a table that many processes upsert into, a few columns at a time."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from itertools import chain
from typing import Annotated, Any, Self, Unpack

import polars as pl
from pydantic import Field, NonNegativeInt

from aliquot.api.inputs import TableLike, as_table, is_table
from aliquot.engine.columns import check_names
from aliquot.engine.executor import Progress, silent
from aliquot.engine.options import Columns, as_names, validated
from aliquot.io.options import ReadKeywords
from aliquot.io.storage import AnyPath, Location, locate
from aliquot.store import maintenance
from aliquot.store import version as reports
from aliquot.store.commits import Batch, StoreTransaction, read_batches
from aliquot.store.files import RunReader
from aliquot.store.folder import create_store, open_store
from aliquot.store.key_index import KeyIndex
from aliquot.store.maintenance import Compaction, Grace, Vacuum
from aliquot.store.records import Commit
from aliquot.store.schema import Schema
from aliquot.store.spec import BatchError, BucketCount, Spec, StoreError
from aliquot.store.version import StoreVersion, is_keys, key_frame

Version = int | str | None
"""A version's number, a snapshot's name, or None for the latest."""
Tables = Annotated[
    "TableLike | Iterable[TableLike]",
    lambda given: is_table(given) or (isinstance(given, Iterable) and not isinstance(given, dict)),
    "a table, such as a path or a frame, or an iterable of tables",
]
Keys = Annotated[
    "TableLike | Iterable[Any] | str | int | date",
    lambda given: is_table(given) or is_keys(given),
    "one key, a list of keys or a frame",
]
SnapshotName = Annotated[
    str,
    Field(
        pattern="^[A-Za-z][A-Za-z0-9_.-]{0,99}$",
        description="a letter and then up to 99 letters, digits, dots, dashes or underscores",
    ),
]
BatchId = Annotated[
    "str | int",
    lambda v: isinstance(v, str | int) and 0 < len(str(v)) <= 500 and str(v).isprintable(),
    "a whole number, or 1 to 500 printable characters",
]


class SampleStore:
    """Samples whose columns arrive at different times, joined by key when they are read.

    Any number of threads and processes may write and read at once. Methods that read take
    `version`: a number, a snapshot's name, or None for the latest.

    >>> store = aq.SampleStore.create("samples", key="id", partition_by="hour")
    >>> _ = store.upsert(pl.DataFrame({"id": ["a", "b"], "hour": [9, 10], "price": [4.5, 12.0]}))
    >>> store.version, store.schema.names()
    (1, ['id', 'hour', 'price'])
    """

    def __init__(self, folder: AnyPath, catalog: str | None, auto_compact: bool) -> None:
        self._catalog = open_store(folder, catalog)
        self._auto_compact, self._key_index = auto_compact, KeyIndex()

    @classmethod
    @validated
    def create(
        cls,
        path: Location,
        *,
        key: Columns,
        partition_by: Columns | None = None,
        buckets: BucketCount = 1,
        event_time: str | None = None,
        catalog: Location | None = None,
        exist_ok: bool = False,
    ) -> Self:
        """Make a store in a new or empty folder, on a disk or at an s3:// URL.

        Args:
            key: The columns that identify a sample.
            partition_by: Columns such as the hour. A row's identity is its partition and its key.
            buckets: The number of hash buckets in each partition.
            event_time: The column by which a newer update outranks an older one.
            catalog: A PostgreSQL URL. On S3 it is needed, and may also be a local .sqlite file.
            exist_ok: Open the store if it exists with the same settings.

        >>> aq.SampleStore.create("clicks", key=["user", "item"], buckets=4).version
        0
        """
        spec = Spec.of(
            id=secrets.token_hex(8),
            key=as_names(key),
            partition_by=as_names(partition_by),
            buckets=buckets,
            event_time=event_time,
        )
        create_store(locate(path).absolute(), spec, _text(catalog), exist_ok=exist_ok)
        return cls.open(path, catalog=catalog)

    @classmethod
    @validated
    def open(
        cls, path: Location, *, catalog: Location | None = None, auto_compact: bool = True
    ) -> Self:
        """Open a store.

        Args:
            catalog: Stands in for the recorded one, which has no password.
            auto_compact: Whether a commit now and then compacts the partitions that are due.

        >>> aq.SampleStore.open("samples").version
        1
        """
        return cls(locate(path), _text(catalog), auto_compact)

    def __repr__(self) -> str:
        return f"SampleStore({str(self.path)!r}, key={list(self.spec.key)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens it afresh. A pickle may reach a disk, so it holds no password."""
        catalog = self.spec.catalog and self._catalog.database.name
        return SampleStore, (self.path, catalog, self._auto_compact)

    @property
    def path(self) -> Any:
        """Its folder: a `pathlib.Path`, or on S3 a path whose `str` is its URL."""
        return self._catalog.folder

    @property
    def spec(self) -> Spec:
        """Its key, partition columns, buckets, event-time column and catalog."""
        return self._catalog.spec

    @property
    def version(self) -> int:
        """The number of the latest version."""
        return int(self._catalog.head().version)

    @property
    def versions(self) -> range:
        """Those that can be read without a name."""
        head = self._catalog.head()
        return range(head.horizon, head.version + 1)

    @property
    def schema(self) -> pl.Schema:
        """The latest version's columns and their types."""
        return pl.Schema(self._catalog.schema().dtypes)

    @validated
    def upsert(
        self,
        source: Tables,
        *,
        batch_id: BatchId | None = None,
        skip_unknown: bool = False,
        progress: Progress = silent,
        **read: Unpack[ReadKeywords],
    ) -> Commit:
        """Set the given columns of the given keys, from a table or many, in one commit.

        An absent column is left alone, and a null overwrites. Rows without the partition column go
        where the store has their key. `aq.scan` lists the reading options.

        Args:
            batch_id: A name for the commit. If it was committed before, nothing changes.
            skip_unknown: Leave out the rows whose partition cannot be found, instead of refusing.

        >>> commit = store.upsert(pl.DataFrame({"id": ["b"], "clicked": [True]}))
        >>> commit.version, commit.rows, commit.columns
        (2, 1, ('clicked',))
        """
        notes: list[str] = []
        batches = self._batches(source, read, notes, progress)
        commit = self._commit(
            batch_id, lambda t: t.upsert(batches, self._key_index, skip_unknown=skip_unknown)
        )
        return replace(commit, notes=tuple(notes))

    @validated
    def delete(
        self,
        keys: Keys | None = None,
        *,
        source: Tables | None = None,
        batch_id: BatchId | None = None,
        **read: Unpack[ReadKeywords],
    ) -> Commit:
        """Delete the rows with these keys, or with those of the table `source`.

        Without the partition column, a key is deleted from every partition. The other options are
        those of `upsert`.

        >>> _ = store.upsert(pl.DataFrame({"id": ["c"], "hour": [10]}))
        >>> store.delete(["c", "unknown"]).rows
        1
        """
        if keys is None and source is None:
            raise StoreError("Give the keys to delete, or a table of them as source.")
        notes: list[str] = []
        given = [] if keys is None else [self._keys(keys)]
        listed = () if source is None else self._batches(source, read, notes, silent)
        batches = chain(given, (key_frame(rows, self.spec) for rows, _ in listed))
        commit = self._commit(batch_id, lambda t: t.delete(batches, self._key_index))
        return replace(commit, notes=tuple(notes))

    @validated
    def drop_columns(self, columns: Columns) -> Commit:
        """Drop columns. Earlier versions keep them, and if they come back, they start out empty.

        >>> _ = store.upsert(pl.DataFrame({"id": ["a"], "note": ["test"]}))
        >>> store.drop_columns("note").columns
        ('note',)
        """
        names = as_names(columns)

        def change(schema: Schema, _: int) -> Schema:
            check_names(names, schema.fields)
            for name in names:
                if role := self.spec.roles.get(name):
                    raise BatchError(f"{name!r} is the store's {role} column, so it has to stay.")
            return schema.without(names)

        return self._catalog.commit("drop", change, columns=names)

    @validated
    def at(self, version: Version = None) -> StoreVersion:
        """One version, to read several times or to pass wherever a table is wanted.

        >>> store.at(1).n_rows
        2
        """
        return StoreVersion(self._catalog.state(version), version)

    @validated
    def scan(
        self, *, columns: Columns | None = None, partitions: object = None, version: Version = None
    ) -> pl.LazyFrame:
        """The rows as they are now, whenever the frame is collected.

        A query reads only the columns and the partitions that it needs.

        Args:
            partitions: One partition's value or a list of them. Several columns' come as a tuple.

        >>> store.scan(partitions=[10]).collect().rows()
        [('b', 10, 12.0, True)]
        """
        return self.at(version).scan(columns=columns, partitions=partitions)

    @validated
    def get(
        self, keys: Keys, *, columns: Columns | None = None, version: Version = None
    ) -> pl.DataFrame:
        """The rows that have these keys, in every partition unless a frame of keys names one.

        Args:
            keys: One key, a list of keys or a frame. A key of several columns is a tuple.

        >>> store.get("a", columns=["hour", "price"]).rows()
        [(9, 4.5)]
        """
        return self.at(version).get(self._keys(keys), columns=columns)

    @validated
    def sql(
        self, query: str, *, partitions: object = None, version: Version = None
    ) -> pl.DataFrame:
        """The exact answer to one SELECT in DuckDB's SQL, in which the store is called `data`.

        `partitions` is as in `scan`. Conditions on partition columns prune too.

        >>> store.sql("select sum(price) from data").item()
        16.5
        """
        return self.at(version).sql(query, partitions=partitions)

    @validated
    def history(self, *, limit: NonNegativeInt | None = None) -> pl.DataFrame:
        """The commits, latest first, and at most `limit` of them.

        >>> store.history(limit=2)["operation"].to_list()
        ['drop', 'upsert']
        """
        return reports.history(self._catalog.history(limit))

    @validated
    def files(self, *, version: Version = None) -> pl.DataFrame:
        """What a read merges: a row for each file in each partition and bucket.

        >>> store.files(version=2).select("partition", "kind").rows()
        [('9', 'upsert'), ('10', 'upsert'), ('10', 'update')]
        """
        return reports.files(self.at(version))

    @validated
    def coverage(self, columns: Columns, *, version: Version = None) -> pl.DataFrame:
        """In each partition, the share of rows that have a value in each of these columns.

        >>> store.coverage("clicked").select("partition", "coverage").rows()
        [('9', 0.0), ('10', 1.0)]
        """
        return reports.coverage(self.at(version), as_names(columns))

    @validated
    def repeated_keys(self, *, version: Version = None) -> pl.DataFrame:
        """The keys that occur in several partitions, with those partitions.

        >>> _ = store.upsert(pl.DataFrame({"id": ["a"], "hour": [10]}))
        >>> store.repeated_keys().rows()
        [('a', ['9', '10'])]
        """
        return reports.repeated_keys(self.at(version))

    @validated
    def snapshot(self, name: SnapshotName, *, version: Version = None) -> StoreVersion:
        """Name a version, which then outlasts every vacuum. Its path is `store@name`.

        >>> store.snapshot("baseline", version=2).n_rows
        2
        """
        self._catalog.add_snapshot(name, version)
        return self.at(name)

    def snapshots(self) -> dict[str, int]:
        """The version of each snapshot, by its name.

        >>> store.snapshots()
        {'baseline': 2}
        """
        return self._catalog.snapshots()

    @validated
    def drop_snapshot(self, name: str) -> None:
        """Remove a snapshot's name, so that a vacuum may give up its version.

        >>> store.drop_snapshot("baseline")
        """
        self._catalog.drop_snapshot(name)

    @validated
    def compact(self, *, partitions: object = None, progress: Progress = silent) -> Compaction:
        """Merge the files of these partitions, or of all. No version changes, and no writer waits.

        >>> store.compact().runs_after
        2
        """
        return maintenance.compact(self._catalog, partitions, progress)

    @validated
    def vacuum(self, *, grace: Grace = "7d") -> Vacuum:
        """Give up the unnamed versions that were replaced over `grace` ago, and free their files.

        >>> store.vacuum(grace="0").oldest_version == store.version
        True
        """
        return maintenance.vacuum(self._catalog, grace)

    @validated
    def verify(self, *, version: Version = None, progress: Progress = silent) -> int:
        """Check the catalog and a version's files against their checksums, and count the files.

        >>> store.verify()
        2
        """
        self._catalog.database.verify()
        state = self._catalog.state(version)
        files = list(dict.fromkeys(run.file for run in state.runs))
        RunReader(self.path, ()).verify(files, progress)
        return len(files)

    def _commit(
        self, batch_id: BatchId | None, write: Callable[[StoreTransaction], Commit]
    ) -> Commit:
        if earlier := self._catalog.replayed(_text(batch_id)):
            return earlier
        with StoreTransaction(self._catalog, _text(batch_id)) as transaction:
            commit = write(transaction)
        if self._auto_compact:
            maintenance.compact_if_due(self._catalog, commit, transaction)
        return commit

    def _keys(self, keys: Any) -> pl.DataFrame:
        """Text is a key here, never a path."""
        if is_table(keys) and not isinstance(keys, str | list | tuple | pl.DataFrame):
            batches = self._batches(keys, {}, [], silent)
            return pl.concat(key_frame(rows, self.spec) for rows, _ in batches)
        return key_frame(keys, self.spec)

    def _batches(
        self, source: Any, read: Mapping[str, Any], notes: list[str], progress: Progress
    ) -> Iterator[Batch]:
        for one in (
            [source] if is_table(source) and not isinstance(source, list | tuple) else source
        ):
            if isinstance(one, pl.DataFrame) and not read:
                yield one, {}
            else:
                table = as_table(one, read)
                yield from read_batches(table, self._catalog.schema(), notes, progress)


def _text(given: object) -> str | None:
    return None if given is None else str(given)
