"""Reading, partitioning, opening, profiling and cleaning a table."""

import warnings
from concurrent import futures
from typing import Any

import polars as pl

from aliquot.api import workspace
from aliquot.api.dataset import Dataset
from aliquot.api.inputs import TableLike, as_table, open_blocks, scheduler_of
from aliquot.cleaning.export import Cleaning, check_target, write_source, write_view
from aliquot.cleaning.rule_file import Rules, as_rules
from aliquot.cleaning.rules import needs_the_table
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.executor import Progress, Scheduler, cluster, silent
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY
from aliquot.engine.options import check_confidence, check_fraction
from aliquot.errors import RejectedRowsWarning
from aliquot.io.reader import Reader
from aliquot.io.storage import Location, locate
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.shuffle import shuffle
from aliquot.stats.profile import Profile, is_small, profile_whole


def scan(source: TableLike, **read: Any) -> pl.LazyFrame:
    """A lazy frame of any table. A text file is read once now, as all rows decide its types."""
    resolved = as_table(source, read)
    if isinstance(resolved, Blocks):
        return Dataset(resolved).scan()
    reader = Reader(resolved)
    frame = reader.scan()
    _warn(reader.account.rejection())
    return frame


def partition(
    source: TableLike,
    target: Location,
    *,
    block_rows: int | None = None,
    seed: int = 0,
    memory: int | str = DEFAULT_MEMORY,
    overwrite: bool = False,
    progress: Progress = silent,
    scheduler: Scheduler = None,
    executor: futures.Executor | None = None,
    **read: Any,
) -> Dataset:
    """Shuffle a table into random blocks in the folder `target`.

    The same table, seed, `block_rows` and `memory` give the same blocks on any machine.
    With a `scheduler`, a Dask cluster does the work, and that of the dataset which is returned.
    """
    with cluster(scheduler := scheduler_of(source, scheduler)):
        folder = locate(target)
        manifest = shuffle(
            as_table(source, read),
            folder,
            block_rows=block_rows,
            seed=seed,
            memory=parse_bytes(memory),
            overwrite=overwrite,
            progress=progress,
            executor=executor,
        )
    _warn(manifest.notes[0] if manifest.rejected_rows else None)
    return Dataset(Blocks(folder), scheduler)


def open(path: Location, *, scheduler: Scheduler = None) -> Dataset:
    """Open a dataset that `partition` wrote. With a `scheduler`, a Dask cluster does its work."""
    blocks = workspace.hold(open_blocks(locate(path)))
    blocks.check_files()
    return Dataset(blocks, scheduler)


def profile(
    source: TableLike,
    *,
    fraction: float | None = None,
    seed: int = 0,
    confidence: float = 0.95,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Any,
) -> Profile:
    """Profile any table: a small one exactly, a large one from blocks kept in the workspace."""
    check_confidence(confidence)
    check_fraction(1 if fraction is None else fraction)
    resolved = as_table(source, read)
    if not isinstance(resolved, Blocks) and not workspace.has_blocks(resolved):
        reader = Reader(resolved)
        if is_small(reader.info.rows, len(reader.schema), reader.info.size):
            stored = reader.collect(progress)
            _warn(reader.account.rejection())
            return profile_whole(reader, stored)
    with (
        cluster(scheduler_of(source, scheduler)),
        workspace.blocks_of(resolved, progress) as blocks,
    ):
        _warn(blocks.manifest.notes[0] if blocks.manifest.rejected_rows else None)
        return Dataset(blocks).profile(
            fraction=fraction, seed=seed, confidence=confidence, progress=progress
        )


def _warn(rejection: str | None) -> None:
    if rejection:
        warnings.warn(rejection, RejectedRowsWarning, stacklevel=3)


def clean(
    source: TableLike,
    target: Location,
    rules: "Rules | Location",
    *,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Any,
) -> Cleaning:
    """Apply rules to every row, and write .parquet, .csv or .tsv in source order, or a .aq dataset.

    The table is shuffled first only if a rule has to learn from it or to find duplicates in it.
    `rules` may be the path of a rule file.
    """
    rules = as_rules(rules)
    with cluster(scheduler_of(source, scheduler)):
        resolved, path = as_table(source, read), locate(target)
        kind = check_target(path, resolved, overwrite=overwrite)
        if isinstance(resolved, Blocks) or kind == ".aq" or any(map(needs_the_table, rules)):
            with workspace.blocks_of(resolved, progress) as blocks:
                view = CleanedBlocks(blocks, rules, progress=progress)
                return write_view(view, path, overwrite=overwrite, progress=progress)
        return write_source(resolved, rules, path, overwrite=overwrite, progress=progress)
