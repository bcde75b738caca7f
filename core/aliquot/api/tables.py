"""Reading, partitioning, opening and profiling a table."""

import warnings
from concurrent.futures import Executor
from typing import Any

import polars as pl

from aliquot import workspace
from aliquot.blocks.plan import DEFAULT_MEMORY
from aliquot.blocks.shuffle import shuffle
from aliquot.blocks.stored import Blocks
from aliquot.dataset import Dataset
from aliquot.errors import RejectedRowsWarning
from aliquot.estimate.profile import Profile, is_small, profile_whole
from aliquot.estimate.requests import check_confidence, check_fraction
from aliquot.inputs import Table, as_source, open_blocks, scheduler_of
from aliquot.sources.reader import Reader
from aliquot.storage import Location, locate
from aliquot.tasks import Progress, Scheduler, cluster, silent
from aliquot.units import parse_bytes


def scan(source: Table, **read: Any) -> pl.LazyFrame:
    """A lazy frame of any table. A text file is read once now, as all rows decide its types."""
    resolved = as_source(source, read)
    if isinstance(resolved, Blocks):
        return Dataset(resolved).scan()
    reader = Reader(resolved)
    frame = reader.scan()
    _warn(reader.account.rejection())
    return frame


def partition(
    source: Table,
    target: Location,
    *,
    block_rows: int | None = None,
    seed: int = 0,
    memory: int | str = DEFAULT_MEMORY,
    overwrite: bool = False,
    progress: Progress = silent,
    scheduler: Scheduler = None,
    executor: Executor | None = None,
    **read: Any,
) -> Dataset:
    """Shuffle a table into random blocks in the folder `target`.

    The same table, seed, `block_rows` and `memory` give the same blocks on any machine.
    With a `scheduler`, a Dask cluster does the work, and that of the dataset which is returned.
    """
    with cluster(scheduler := scheduler_of(source, scheduler)):
        folder = locate(target)
        manifest = shuffle(
            as_source(source, read),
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
    source: Table,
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
    resolved = as_source(source, read)
    if not isinstance(resolved, Blocks) and not workspace.has_blocks(resolved):
        reader = Reader(resolved)
        if is_small(reader.outline.rows, len(reader.layout), reader.outline.size):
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
