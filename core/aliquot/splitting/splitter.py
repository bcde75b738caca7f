"""Splitting a table that can be read twice, by its rows or by its blocks."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import polars as pl

from aliquot.cleaning.fitting import Training
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine import limits
from aliquot.engine.columns import ROW, Integers, check_names
from aliquot.engine.executor import Progress, part_of, silent
from aliquot.engine.limits import Budget
from aliquot.errors import AliquotError
from aliquot.io import storage, views
from aliquot.io.exchange import exchange_in
from aliquot.io.reader import Reader, changed
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.shuffle import repetitive_text
from aliquot.sampling.spill import in_source_order
from aliquot.sampling.subset import write_subset
from aliquot.splitting.apportion import part_sizes
from aliquot.splitting.assignment import Assignment, deal_hashes, deal_rows, deal_strata, deal_times
from aliquot.splitting.config import LEFT_OUT, SplitConfig, SplitManifest
from aliquot.splitting.groups import deal_groups
from aliquot.splitting.hashing import hash_keys, hash_rows
from aliquot.splitting.keys import (
    GROUP,
    Batching,
    Keys,
    Labels,
    identities,
    recut,
    role_keys,
    survey,
)
from aliquot.splitting.parts import Lines, Parts, csv_options, keep_rejects, key_cells

RULES = "rules.toml"
_WAY_OUT = "Split the uncleaned table, clean the training rows, and apply their rules to the rest."


def refit(
    view: CleanedBlocks, deal: Assignment, recipe: SplitConfig, folder: AnyPath
) -> tuple[CleanedBlocks, str]:
    """The same rows, cleaned with values from the part `train` or else the first, and a note."""
    if recipe.folds:
        raise AliquotError(
            f"The rules learn from rows, and folds share no training part. {_WAY_OUT}"
        )
    parts = list(recipe.shares)
    training = parts.index("train") if "train" in parts else 0
    kept = _kept_rows(view)
    is_training = np.zeros_like(kept)
    is_training[kept] = np.concatenate([labels == training for labels in deal.labels()])

    def among_training(numbers: pl.Series) -> pl.Series:
        known = numbers.to_numpy()
        return pl.Series(is_training.take(known, mode="clip") & (known < len(kept)))

    refitted = view.fitted_on(Training(rows=among_training))
    if not np.array_equal(kept, _kept_rows(refitted)):
        raise AliquotError(f"Which rows the rules drop depends on what they learn. {_WAY_OUT}")
    refitted.rules.save(folder / RULES)
    return refitted, f"The rules learned from {parts[training]!r} alone. They are in {RULES}."


def _kept_rows(view: CleanedBlocks) -> np.ndarray:
    """For each of the source's row numbers, up to the last in the view, whether it is there."""

    def numbers() -> Iterator[np.ndarray]:
        return (rows[ROW].to_numpy() for rows in view.stream(range(len(view)), [ROW]))

    kept = np.zeros(max(own.max(initial=0) for own in numbers()) + 1, bool)
    for own in numbers():
        kept[own] = True
    return kept


def split_blocks(source: Table, folder: AnyPath, recipe: SplitConfig) -> SplitManifest:
    # A cleaned view has no files that a part could share.
    if isinstance(source, CleanedBlocks) or not isinstance(source, Blocks):
        raise AliquotError(
            f"{source.name} has no blocks of its own to split by. Partition it first, or split its rows."
        )
    source.check_files()
    counts = part_sizes(len(source), recipe.shares, "block")
    drawn = np.split(source.order(recipe.seed), counts.cumsum()[:-1])
    rows = {}
    for name, blocks in zip(recipe.shares, drawn, strict=True):
        write_subset(source, np.sort(blocks), folder / name)
        rows[name] = int(source.sizes[blocks].sum())
    return SplitManifest(recipe=recipe, rows=rows)


def split_rows(
    source: Table, folder: AnyPath, recipe: SplitConfig, budget: Budget, progress: Progress
) -> SplitManifest:
    progress("Reading", 0.0)
    check_names([*recipe.columns, *recipe.key], source.info().schema)
    with ExitStack() as stack:

        def in_order(table: Table) -> tuple[Table, Reader]:
            ordered = stack.enter_context(
                in_source_order(table, folder, part_of(progress, 0, 0.15), budget)
            )
            return ordered, Reader(views.as_text(ordered) if recipe.format == "csv" else ordered)

        scratch = stack.enter_context(storage.local_scratch(folder))
        exchange = stack.enter_context(exchange_in(folder))
        ordered, reader = in_order(source.for_workers(exchange))
        csv = csv_options(source.info().options) if recipe.format == "csv" else None
        parts = Parts(folder, list(recipe.shares), csv, exchange)
        _check_disk(reader, parts)
        batching = Batching.of(reader, budget)
        keys, _ = survey(
            Reader(_key_columns(ordered, recipe)),
            partial(_extract, recipe),
            Path(scratch),
            batching,
            part_of(progress, 0.15, 0.3),
        )
        if not keys.n_rows:
            raise AliquotError(f"{source.name} has no rows to split.")
        deal, heights = _deal(keys, recipe), keys.heights
        if isinstance(source, CleanedBlocks) and source.has_learned:
            refitted, note = refit(source, deal, recipe, folder)
            ordered, reader = in_order(refitted)
            # Other values make other batches, so these are counted anew.
            counter = Reader(views.only(ordered, []))
            batches, _ = survey(counter, lambda *_: {}, Path(scratch), batching, silent)
            deal, heights = replace(deal, notes=[*deal.notes, note]), batches.heights
        if deal.leaves_out:
            parts = replace(parts, names=[*parts.names, LEFT_OUT])
        writing = partial(_report_writing, part_of(progress, 0.3, 1))
        counts = reader.settle(partial(_write, reader, heights, deal, parts, batching, writing))
    kept = counts[:, : len(recipe.shares)]
    return SplitManifest(
        recipe=recipe,
        csv_options=csv,
        rows=dict(zip(recipe.shares, kept.sum(axis=0).tolist(), strict=True)),
        left_out=int(counts.sum() - kept.sum()),
        notes=[*reader.notes, *keep_rejects(reader.account.rejects, folder), *deal.notes],
        partitions=kept.tolist(),
    )


def _check_disk(reader: Reader, parts: Parts) -> None:
    head = reader.head
    some, none = (len(parts.encode(reader.schema, rows)) for rows in (head, head.clear()))
    limits.check_disk((some - none) * reader.info.rows // max(head.height, 1), parts.folder)


def _key_columns(source: Table, recipe: SplitConfig) -> Table:
    if recipe.key:
        # A key is hashed as it is spelled: as a file grows, its columns' types may change.
        return views.only(views.as_text(source), recipe.key)
    return source if recipe.duplicates_together else views.only(source, recipe.columns)


def _extract(recipe: SplitConfig, schema: TableSchema, rows: pl.DataFrame) -> dict[str, pl.Series]:
    if recipe.key:
        return {GROUP: hash_keys(key_cells(rows, recipe.key), recipe.seed)}
    keys = role_keys(recipe, recipe.seed, schema, rows)
    if not recipe.duplicates_together:
        return keys
    # Identical rows share their group if they have one. Otherwise they are one.
    whole = pl.Series(hash_rows(identities(schema, rows, schema.names), recipe.seed))
    return keys | {GROUP: keys[GROUP].fill_null(whole) if recipe.group else whole}


def _deal(keys: Keys, recipe: SplitConfig) -> Assignment:
    if recipe.key or recipe.coin:
        return deal_hashes(keys, recipe)
    if recipe.time is not None:
        return deal_times(keys, recipe, keys.schema[recipe.time])
    if recipe.keeps_together:
        return deal_groups(keys, recipe)
    return deal_strata(keys, recipe) if recipe.stratify else deal_rows(keys, recipe)


def _write(
    reader: Reader,
    heights: list[int],
    deal: Assignment,
    parts: Parts,
    batching: Batching,
    progress: Progress,
) -> Integers:
    """The second pass. Gives the rows that each partition gave to each part."""
    schema, counts = reader.schema, []

    def dealt() -> Iterator[pl.DataFrame]:
        for labels in deal.labels():
            counts.append(np.bincount(labels, minlength=len(parts.names)))
            yield pl.DataFrame({"part": labels})

    batches = (frame["part"].to_numpy() for frame in recut(dealt(), heights))
    works = (
        partial(_write_batch, reader.source.name, parts, schema, index, labels)
        for index, labels in enumerate(chain(batches, repeat(np.empty(0, np.uint16))))
    )
    coded = () if parts.csv else repetitive_text(reader)
    written = reader.map(
        works, size=batching.size, executor=batching.executor, progress=progress, coded=coded
    )
    parts.gather(schema, written)
    if reader.account.rows != sum(heights):
        raise changed(reader.source.name)
    return np.array(counts)


def _write_batch(
    origin: str, parts: Parts, schema: TableSchema, index: int, labels: Labels, rows: pl.DataFrame
) -> Lines:
    if rows.height != len(labels):
        raise changed(origin)
    return parts.write(schema, index, labels, rows[schema.names])


def _report_writing(progress: Progress, _: str, done: float) -> None:
    progress("Writing parts", done)
