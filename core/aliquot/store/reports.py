"""Tables about a version: where its rows are stored, and what they lack or repeat."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from aliquot.engine.columns import cells, check_names, distinct_names
from aliquot.store.frames import numbered
from aliquot.store.merge import TASK_BYTES, Merger
from aliquot.store.records import Commit
from aliquot.store.version import StoreVersion

_KEYS_AT_ONCE = TASK_BYTES // 16
_LABEL = re.compile("label|target|y|click(ed)?|conver(ted|sion)", re.IGNORECASE)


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
