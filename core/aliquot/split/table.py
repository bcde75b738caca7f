"""Splitting a table that can be read twice, by its rows or by its blocks."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import polars as pl

from aliquot import limits, storage
from aliquot.blocks.ordering import in_source_order
from aliquot.blocks.plan import Budget
from aliquot.blocks.shuffle import repetitive_text
from aliquot.blocks.stored import Blocks
from aliquot.blocks.subset import write_subset
from aliquot.columns import Integers, check_names
from aliquot.errors import AliquotError
from aliquot.quality.view import Cleaned
from aliquot.relay import relay_in
from aliquot.sources.files import relayed
from aliquot.sources.layout import Layout
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader, changed
from aliquot.split import views
from aliquot.split.apportion import part_sizes
from aliquot.split.dealing import Deal, deal_hashes, deal_rows, deal_strata
from aliquot.split.groups import deal_groups
from aliquot.split.hashing import hash_keys, hash_rows
from aliquot.split.keys import GROUP, Batching, Keys, Labels, identities, recut, role_keys, survey
from aliquot.split.manifest import SplitManifest
from aliquot.split.parts import Lines, Parts, csv_options, keep_rejects
from aliquot.split.recipe import LEFT_OUT, Recipe
from aliquot.split.refitting import refit
from aliquot.split.stream import key_cells
from aliquot.split.timeline import deal_times
from aliquot.storage import AnyPath
from aliquot.tasks import Progress, part_of, silent


def split_blocks(source: Source, folder: AnyPath, recipe: Recipe) -> SplitManifest:
    # A cleaned view has no files that a part could share.
    if isinstance(source, Cleaned) or not isinstance(source, Blocks):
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
    source: Source, folder: AnyPath, recipe: Recipe, budget: Budget, progress: Progress
) -> SplitManifest:
    progress("Reading", 0.0)
    check_names([*recipe.columns, *recipe.key], source.outline().schema)
    with ExitStack() as stack:

        def in_order(table: Source) -> tuple[Source, Reader]:
            ordered = stack.enter_context(
                in_source_order(table, folder, part_of(progress, 0, 0.15), budget)
            )
            return ordered, Reader(views.as_text(ordered) if recipe.format == "csv" else ordered)

        scratch = stack.enter_context(storage.local_scratch(folder))
        relay = stack.enter_context(relay_in(folder))
        ordered, reader = in_order(relayed(source, relay))
        csv = csv_options(source.outline().options) if recipe.format == "csv" else None
        parts = Parts(folder, list(recipe.shares), csv, relay)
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
        if isinstance(source, Cleaned) and source.has_learned:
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
    some, none = (len(parts.encode(reader.layout, rows)) for rows in (head, head.clear()))
    limits.check_disk((some - none) * reader.outline.rows // max(head.height, 1), parts.folder)


def _key_columns(source: Source, recipe: Recipe) -> Source:
    if recipe.key:
        # A key is hashed as it is spelled: as a file grows, its columns' types may change.
        return views.only(views.as_text(source), recipe.key)
    return source if recipe.duplicates_together else views.only(source, recipe.columns)


def _extract(recipe: Recipe, layout: Layout, rows: pl.DataFrame) -> dict[str, pl.Series]:
    if recipe.key:
        return {GROUP: hash_keys(key_cells(rows, recipe.key), recipe.seed)}
    keys = role_keys(recipe, recipe.seed, layout, rows)
    if not recipe.duplicates_together:
        return keys
    # Identical rows share their group if they have one. Otherwise they are one.
    whole = pl.Series(hash_rows(identities(layout, rows, layout.names), recipe.seed))
    return keys | {GROUP: keys[GROUP].fill_null(whole) if recipe.group else whole}


def _deal(keys: Keys, recipe: Recipe) -> Deal:
    if recipe.key or recipe.coin:
        return deal_hashes(keys, recipe)
    if recipe.time is not None:
        return deal_times(keys, recipe, keys.layout[recipe.time])
    if recipe.keeps_together:
        return deal_groups(keys, recipe)
    return deal_strata(keys, recipe) if recipe.stratify else deal_rows(keys, recipe)


def _write(
    reader: Reader,
    heights: list[int],
    deal: Deal,
    parts: Parts,
    batching: Batching,
    progress: Progress,
) -> Integers:
    """The second pass. Gives the rows that each partition gave to each part."""
    layout, counts = reader.layout, []

    def dealt() -> Iterator[pl.DataFrame]:
        for labels in deal.labels():
            counts.append(np.bincount(labels, minlength=len(parts.names)))
            yield pl.DataFrame({"part": labels})

    batches = (frame["part"].to_numpy() for frame in recut(dealt(), heights))
    works = (
        partial(_write_batch, reader.source.name, parts, layout, index, labels)
        for index, labels in enumerate(chain(batches, repeat(np.empty(0, np.uint16))))
    )
    coded = () if parts.csv else repetitive_text(reader)
    written = reader.map(
        works, size=batching.size, runner=batching.runner, progress=progress, coded=coded
    )
    parts.gather(layout, written)
    if reader.account.rows != sum(heights):
        raise changed(reader.source.name)
    return np.array(counts)


def _write_batch(
    origin: str, parts: Parts, layout: Layout, index: int, labels: Labels, rows: pl.DataFrame
) -> Lines:
    if rows.height != len(labels):
        raise changed(origin)
    return parts.write(layout, index, labels, rows[layout.names])


def _report_writing(progress: Progress, _: str, done: float) -> None:
    progress("Writing parts", done)
