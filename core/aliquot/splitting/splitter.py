"""Splitting into a staged folder: a table by its rows or its blocks, or a stream.

A split by rows takes three steps. A first pass spills the keys that decide the parts (`keys`).
From those, each row gets its part's label (`assignment`, `groups`). A second pass writes the rows
by their labels (`parts`).
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from aliquot.cleaning.provenance import all_rules
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import check_names
from aliquot.engine.executor import Executor, Progress, part_of
from aliquot.engine.limits import Budget
from aliquot.errors import AliquotError, OutputError
from aliquot.io import storage, views
from aliquot.io.delimited import CsvPipe
from aliquot.io.exchange import exchange_in
from aliquot.io.options import ReadOptions
from aliquot.io.reader import BATCH_BYTES, Reader
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table
from aliquot.sampling.aggregate import execute
from aliquot.sampling.spill import in_source_order
from aliquot.sampling.subset import write_subset
from aliquot.splitting.assignment import (
    Assignment,
    assign_hashes,
    assign_randomly,
    assign_strata,
    assign_stream,
    assign_times,
    part_sizes,
)
from aliquot.splitting.config import LEFT_OUT, SplitConfig, SplitManifest
from aliquot.splitting.groups import assign_groups
from aliquot.splitting.keys import (
    GROUP,
    KeyPass,
    Keys,
    Labels,
    hash_keys,
    hash_rows,
    identities,
    key_cells,
    role_keys,
)
from aliquot.splitting.parts import Lines, Parts, WritePass, csv_options, keep_rejects
from aliquot.splitting.refitting import refit

RULES = "rules.toml"
_STREAM_WORKERS, _MOST_JOINED = 2, 1000


def check_apart(source: Table, target: AnyPath, config: SplitConfig) -> None:
    parts = Parts(target, list(config.shares), ReadOptions() if config.format == "csv" else None)
    source.check_apart(target, [] if config.blocks else list(map(parts.path, parts.names)))
    if source.blocks is not None and storage.is_within(target, source.blocks.folder):
        raise OutputError(f"{target} is inside the source, {source.name}. Choose another path.")


def split_rows(
    source: Table, folder: AnyPath, config: SplitConfig, budget: Budget, progress: Progress
) -> SplitManifest:
    progress("Reading", 0.0)
    view, cleaned_by, source = source.blocks, all_rules(source), source.whole()
    check_names([*config.columns, *config.key], source.info().schema)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(storage.local_scratch(folder)))
        exchange = stack.enter_context(exchange_in(folder))

        def in_order(table: Table) -> tuple[Table, Reader]:
            rows = table.whole().for_workers(exchange)
            sorting = in_source_order(rows, folder, part_of(progress, 0, 0.15), budget)
            ordered = stack.enter_context(sorting)
            return ordered, Reader(views.as_text(ordered) if config.format == "csv" else ordered)

        ordered, reader = in_order(source)
        csv = csv_options(source.info().options) if config.format == "csv" else None
        parts = Parts(folder, list(config.shares), csv, exchange)
        parts.check_disk(reader)
        # One size for every pass, so that they all get the same batches.
        size = budget.batch_bytes(reader.info.size, len(reader.schema))
        run = partial(execute, budget=budget, batch_bytes=size)

        def assign(rows: Table) -> tuple[Assignment, list[int]]:
            finding, key_reader = part_of(progress, 0.15, 0.3), Reader(_key_columns(rows, config))
            keys = run(key_reader, _SplitKeys(scratch, config), progress=finding)
            if not keys.n_rows:
                raise AliquotError(f"{source.name} has no rows to split.")
            return _assign(keys, config), keys.heights

        assignment, heights = assign(ordered)
        if view is not None and view.has_learned:
            refitted, assignment = refit(
                CleanedBlocks.of(view),
                assignment,
                lambda rows: assign(in_order(rows)[0])[0],
                config,
                folder / RULES,
            )
            cleaned_by, (ordered, reader) = all_rules(refitted), in_order(refitted)
            # Other values make other batches, so these are counted anew.
            heights = run(Reader(views.only(ordered, [])), KeyPass(scratch)).heights
        if assignment.leaves_out:
            parts = replace(parts, names=[*parts.names, LEFT_OUT])

        counts = run(
            reader,
            partial(WritePass, reader, parts, assignment, heights),
            progress=lambda _, done: part_of(progress, 0.3, 1)("Writing parts", done),
        )
    kept = counts[:, : len(config.shares)]
    return SplitManifest(
        recipe=config,
        cleaned_by=cleaned_by,
        csv_options=csv,
        csv_checksums=parts.checksums(),
        rows=dict(zip(config.shares, kept.sum(axis=0).tolist(), strict=True)),
        left_out=int(counts.sum() - kept.sum()),
        notes=[*reader.notes, *keep_rejects(reader.log.rejects, folder), *assignment.notes],
        partitions=kept.tolist(),
    )


def assign_parts(table: Table, config: SplitConfig) -> Labels:
    """The part that `split_rows` would give each row of a table that is not shuffled."""
    check_names([*config.columns, *config.key], table.info().schema)
    with storage.local_scratch(storage.cache_folder("scratch")) as scratch:
        keys = execute(Reader(_key_columns(table, config)), _SplitKeys(Path(scratch), config))
        return np.concatenate([np.empty(0, np.uint16), *_assign(keys, config).labels()])


def _key_columns(source: Table, config: SplitConfig) -> Table:
    if config.key:
        # A key is hashed as it is spelled: as a file grows, its columns' types may change.
        return views.only(views.as_text(source), config.key)
    return source if config.duplicates_together else views.only(source, config.columns)


@dataclass
class _SplitKeys(KeyPass):
    config: SplitConfig

    def keys(self, schema: TableSchema, rows: pl.DataFrame) -> dict[str, pl.Series]:
        config = self.config
        if config.key:
            return {GROUP: hash_keys(key_cells(rows, config.key), config.seed)}
        keys = role_keys(config, config.seed, schema, rows)
        if not config.duplicates_together:
            return keys
        # Identical rows share their group if they have one. Otherwise they are one.
        whole = pl.Series(hash_rows(identities(schema, rows, schema.names), config.seed))
        return keys | {GROUP: keys[GROUP].fill_null(whole) if config.group else whole}


def _assign(keys: Keys, config: SplitConfig) -> Assignment:
    if config.key or config.coin:
        return assign_hashes(keys, config)
    if config.time is not None:
        return assign_times(keys, config, keys.schema[config.time])
    if config.keeps_together:
        return assign_groups(keys, config)
    return assign_strata(keys, config) if config.stratify else assign_randomly(keys, config)


def split_blocks(source: Table, folder: AnyPath, config: SplitConfig) -> SplitManifest:
    # A cleaned view has no files that a part could share.
    if (blocks := source.blocks) is None or blocks.is_cleaned:
        raise AliquotError(
            f"{source.name} has no blocks of its own to split by. Partition it first, or split "
            "its rows."
        )
    blocks.check_complete("A split by blocks", "split its rows")
    blocks.check_files()
    counts = part_sizes(len(blocks), config.shares, "block")
    drawn, rows = np.split(blocks.order(config.seed), counts.cumsum()[:-1]), {}
    for name, indices in zip(config.shares, drawn, strict=True):
        write_subset(blocks, np.sort(indices), folder / name)
        rows[name] = int(blocks.sizes[indices].sum())
    return SplitManifest(recipe=config, rows=rows)


def split_stream(
    batches: Iterable[pl.DataFrame], folder: AnyPath, config: SplitConfig, progress: Progress
) -> SplitManifest:
    """One pass does it all, as a row's hash alone decides its part. CSV stays CSV by default."""
    pipe = batches if isinstance(batches, CsvPipe) else None
    is_csv = config.format == "csv" if config.format else pipe is not None
    csv = csv_options(pipe.info.options if pipe else ReadOptions()) if is_csv else None
    joined = _joined(batches)
    if (first := next(joined, None)) is None:
        raise AliquotError("The stream has no rows to split.")
    parts, counts = Parts(folder, list(config.shares), csv), np.zeros(len(config.shares), np.int64)

    def tasks() -> Iterator[tuple[int, Labels, pl.DataFrame]]:
        for index, (rows, labels) in enumerate(assign_stream(chain([first], joined), config)):
            counts[:] += np.bincount(labels, minlength=len(counts))
            progress(f"Split {counts.sum():,} rows", 0.0)
            yield index, labels, rows

    def write(task: tuple[int, Labels, pl.DataFrame]) -> Lines:
        return parts.write(TableSchema.of(task[2].schema), *task)

    parts.gather(TableSchema.of(first.schema), Executor(_STREAM_WORKERS).map(write, tasks()))
    return SplitManifest(
        recipe=config,
        csv_options=csv,
        csv_checksums=parts.checksums(),
        rows=dict(zip(parts.names, counts.tolist(), strict=True)),
        notes=[*pipe.notes, *keep_rejects(pipe.log.rejects, folder)] if pipe else [],
    )


def _joined(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small batches in a row become one, lest each make a file."""
    names: list[str] = []
    held: list[pl.DataFrame] = []
    size = 0
    for rows in filter(len, batches):
        names = names or rows.columns
        if odd := set(names) ^ set(rows.columns):
            raise AliquotError(
                f"Column {min(odd)!r} is in some batches only. Give all the same columns."
            )
        rows = rows[names]
        if held and (size >= BATCH_BYTES or rows.schema != held[0].schema):
            yield pl.concat(held, rechunk=True)
            held, size = [], 0
        held.append(rows)
        size += int(rows.estimated_size())
        if len(held) > _MOST_JOINED:
            held = [pl.concat(held, rechunk=True)]
    if held:
        yield pl.concat(held, rechunk=True)
