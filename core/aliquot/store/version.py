"""One version of a store: a Table that is merged as it is read."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Annotated, Any

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import cells, check_names, distinct_names
from aliquot.engine.options import Columns, as_names, validated
from aliquot.io.frames import row_bytes
from aliquot.io.listing import STORE
from aliquot.io.options import ReadOptions
from aliquot.io.reader import lazy_frame
from aliquot.io.storage import locate
from aliquot.io.table import Address, Fragment, RawBatch, SourceInfo, Table
from aliquot.store.frames import numbered, semi_join
from aliquot.store.key_index import KeyFilter, KeyIndex
from aliquot.store.merge import TASK_BYTES, Merger, SparseIndex, row_ranges
from aliquot.store.records import Commit, State
from aliquot.store.spec import Spec, StoreError

_HEAD_ROWS = 1000

_KEYS_AT_ONCE = TASK_BYTES // 16
_LABEL = re.compile("label|target|y|click(ed)?|conver(ted|sion)", re.IGNORECASE)


def is_keys(given: object) -> bool:
    """A dict is not: its own keys are more likely names of columns than rows' keys."""
    kinds = (pl.DataFrame, Iterable, int, date, np.generic)
    return isinstance(given, kinds) and not isinstance(given, Mapping)


Keys = Annotated[
    "pl.DataFrame | Iterable[Any] | str | int | date", is_keys, "one key, a list of keys or a frame"
]


class StoreVersion(Table):
    """One version of a sample store, from `SampleStore.at`. Every feature takes it as a table.

    It never changes, and no vacuum removes its files while it or a scan of it exists. Rows come in
    the order of partition, bucket and key, compacted or not.

    >>> store = aq.SampleStore.create("samples", key="id")
    >>> _ = store.upsert(pl.DataFrame({"id": ["a", "b"], "price": [4.5, 12.0]}))
    >>> version = store.at()
    >>> _ = store.delete("a")
    >>> version.version, version.n_rows
    (1, 2)
    """

    def __init__(self, state: State, wanted: int | str | None) -> None:
        self.state, self.spec, self._wanted = state, state.spec, wanted
        self.runs, self.partitions = state.by_partition, state.partitions
        self.name = str(state.folder) + ("" if wanted is None else f"@{wanted}")
        self.paths = (state.folder / STORE,)

    def __repr__(self) -> str:
        return f"StoreVersion({str(self.state.folder)!r}, version {self.version})"

    def __reduce__(self) -> tuple[Any, ...]:
        return StoreVersion, (self.state, self._wanted)

    @property
    def version(self) -> int:
        """Its number."""
        return self.state.version

    @property
    def schema(self) -> pl.Schema:
        """Its columns and their types."""
        return pl.Schema(self.state.schema.dtypes)

    @cached_property
    def n_rows(self) -> int:
        """Counting merges the keys, but reads no other column."""
        return Merger(self.state).count()

    @validated
    def scan(self, *, columns: Columns | None = None, partitions: object = None) -> pl.LazyFrame:
        """The rows, lazily. The options are those of `SampleStore.scan`.

        >>> version.scan(columns="price").collect().rows()
        [(4.5,), (12.0,)]
        """
        dtypes = self.state.schema.select(self._columns(columns))
        chosen = self.partitions.choose(partitions)

        def stream(names: Sequence[str], test: pl.Expr | None = None) -> Iterator[pl.DataFrame]:
            return Merger(self.state, chosen & self.partitions.matching(test)).stream(names)

        return lazy_frame(dtypes, stream, stream)

    @validated
    def get(self, keys: Keys, *, columns: Columns | None = None) -> pl.DataFrame:
        """The rows that have these keys. The options are those of `SampleStore.get`.

        >>> version.get("a").rows()
        [('a', 4.5)]
        """
        names = self._columns(columns)
        found = KeyIndex().locate(self.state, key_frame(keys, self.spec))
        frames = [self.state.schema.select(names).to_frame()]
        if found.height:
            key_filter = KeyFilter(found[list(self.spec.key)], self.spec.buckets)
            merger = Merger(self.state, self.partitions.holding(found), key_filter)
            wanted = list(dict.fromkeys([*names, *self.spec.identity]))
            frames += (semi_join(rows, found)[names] for rows in merger.stream(wanted))
        return pl.concat(frames)

    @validated
    def sql(self, query: str, *, partitions: object = None) -> pl.DataFrame:
        """The exact answer to one SELECT. The options are those of `SampleStore.sql`.

        >>> version.sql("select sum(price) from data").item()
        16.5
        """
        from aliquot.sql.syntax import run_select  # They bring sqlglot with them.
        from aliquot.store.pruning import matching_sql

        chosen = self.partitions.choose(partitions)
        chosen &= matching_sql(query, self.partitions, self.schema)
        return run_select(query, Merger(self.state, chosen).stream, self.schema)

    def fingerprint(self) -> str:
        return f"{self.spec.id}@{self.version}@{self.state.time!r}"

    def address(self) -> Address:
        return Address(location=str(locate(self.name).absolute()), options=ReadOptions())

    def info(self) -> SourceInfo:
        declared = {column.name: column for column in self.state.schema.table_schema}
        rows = sum(index.rows for index in self._indexes)
        return SourceInfo(self.schema, rows, rows * self._row_bytes, declared=declared)

    def fragments(self, size: int) -> Iterator[Fragment]:
        # Cut by row count alone, so that a seeded shuffle is the same after a compaction.
        for runs, skipped, rows in row_ranges(self._indexes, max(1, size // self._row_bytes)):
            part = replace(self.state, runs=tuple(runs))
            yield Fragment(self.name, rows * self._row_bytes, partial(_cells, part, skipped, rows))

    @cached_property
    def _indexes(self) -> list[SparseIndex]:
        return Merger(self.state).indexes()

    @cached_property
    def _row_bytes(self) -> int:
        """Measured on a fresh copy, as a frame's size depends on how it was put together."""
        head = self.schema.to_frame()
        for rows in Merger(self.state).stream(head.columns):
            head = pl.concat([head, rows]).head(_HEAD_ROWS)
            if head.height == _HEAD_ROWS:
                break
        head.write_parquet(copy := io.BytesIO())
        return row_bytes(pl.read_parquet(copy.getvalue()))

    def _columns(self, columns: Columns | None) -> list[str]:
        names = list(dict.fromkeys(as_names(columns))) or self.schema.names()
        check_names(names, self.state.schema.fields)
        return names


def _cells(state: State, skipped: int, rows: int) -> RawBatch:
    merged = pl.concat(Merger(state).stream(list(state.schema.fields)))
    return RawBatch(merged.slice(skipped, rows).lazy())


def key_frame(keys: Keys, spec: Spec) -> pl.DataFrame:
    """The key columns of some keys, and any partition columns that came with them."""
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


def columns(version: StoreVersion) -> pl.DataFrame:
    roles = version.spec.roles
    rows = [
        (name, str(field.dtype), roles.get(name, ""), field.since)
        for name, field in version.state.schema.fields.items()
    ]
    return pl.DataFrame(rows, ["column", "type", "role", "since version"], orient="row")


def likely_label(version: StoreVersion, names: Sequence[str]) -> str:
    """The column that is named like a label, or else one that came by key, or else the last."""
    routed = {
        n for run in version.state.runs if run.file.kind == "update" for n in run.file.columns
    }
    return max(reversed(names), key=lambda n: (bool(_LABEL.fullmatch(n)), n in routed))


def snapshots(named: Mapping[str, int]) -> pl.DataFrame:
    return pl.DataFrame(list(named.items()), {"name": pl.String, "version": pl.Int64}, orient="row")


def history(commits: Sequence[Commit]) -> pl.DataFrame:
    schema: dict[str, Any] = {
        "version": pl.Int64,
        "time": pl.Datetime("us", "UTC"),
        "operation": pl.String,
        "rows": pl.Int64,
        "columns": pl.List(pl.String),
        "batch_id": pl.String,
    }
    return pl.DataFrame(
        {name: [getattr(c, name) for c in commits] for name in schema}, pl.Schema(schema)
    )


def files(version: StoreVersion) -> pl.DataFrame:
    rows = [
        (label, bucket, run.version, file.kind, rows, rows * file.size // file.rows, file.name)
        for partition, label in _labels(version).items()
        for run in version.runs[partition]
        for file in [run.file]
        for bucket, rows in run.buckets
    ]
    whole, text = pl.Int64(), pl.String()
    schema = {"partition": text, "bucket": whole, "version": whole, "kind": text}
    return pl.DataFrame(rows, schema | {"rows": whole, "bytes": whole, "file": text}, orient="row")


def coverage(version: StoreVersion, names: Sequence[str]) -> pl.DataFrame:
    table = version.state.schema.table_schema
    check_names(names, table.names)
    sizes, missing = Counter[str](), Counter[tuple[str, str]]()
    for partition, merged in Merger(version.state).merged(names):
        if merged:
            sizes[partition] += merged.rows.height
            for name in set(names) - set(version.spec.identity):
                is_missing = table[name].is_missing(cells(merged.rows, name))
                missing[partition, name] += int(is_missing.sum())
    rows = [
        (label, name, sizes[partition], sizes[partition] - missing[partition, name])
        for partition, label in _labels(version).items()
        for name in names
        if sizes[partition]
    ]
    schema = {"partition": pl.String, "column": pl.String, "rows": pl.Int64, "present": pl.Int64}
    frame = pl.DataFrame(rows, schema, orient="row")
    return frame.with_columns(coverage=pl.col("present") / pl.col("rows"))


def repeated_keys(version: StoreVersion) -> pl.DataFrame:
    """Keys are compared a share at a time, so that memory does not grow with the store."""
    key, labels = version.spec.key, _labels(version)
    no_keys = numbered(version.state.schema.select(key).to_frame())
    passes = sum(run.rows for run in version.state.runs if run.file.makes_rows) // _KEYS_AT_ONCE + 1
    found = []
    for share in range(passes):
        parts = [no_keys.with_columns(partition=pl.lit("", pl.String))]
        for partition, merged in Merger(version.state).merged(key):
            if merged:
                keys = numbered(merged.rows[list(key)])
                keys = keys.filter(keys.hash_rows() % passes == share) if passes > 1 else keys
                parts.append(keys.with_columns(partition=pl.lit(labels[partition])))
        seen = pl.concat(parts)
        found.append(seen.filter(seen.drop("partition").is_duplicated()))
    repeated = pl.concat(found).group_by(no_keys.columns).agg("partition").sort(no_keys.columns)
    names = [*key, distinct_names([*key, "partitions"])[-1]]
    return pl.DataFrame(dict(zip(names, repeated, strict=True)))


def _labels(version: StoreVersion) -> dict[str, str]:
    return dict(zip(version.partitions.names, version.partitions.labels, strict=True))
