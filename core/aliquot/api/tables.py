"""Reading, partitioning, opening and profiling a table."""

import warnings
from concurrent.futures import Executor
from pathlib import Path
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
from aliquot.inputs import Location, Table, as_source
from aliquot.sources.reader import Reader
from aliquot.tasks import Progress, silent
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
    executor: Executor | None = None,
    **read: Any,
) -> Dataset:
    """Shuffle a table into random blocks in the folder `target`.

    The same table, seed, `block_rows` and `memory` give the same blocks on any machine.
    """
    folder = Path(target).expanduser()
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
    return Dataset(Blocks(folder))


def open(path: Location) -> Dataset:
    """Open a dataset that `partition` wrote."""
    blocks = Blocks(Path(path).expanduser())
    blocks.check_files()
    return Dataset(blocks)


def profile(
    source: Table,
    *,
    fraction: float | None = None,
    seed: int = 0,
    confidence: float = 0.95,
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
    with workspace.blocks_of(resolved, progress) as blocks:
        _warn(blocks.manifest.notes[0] if blocks.manifest.rejected_rows else None)
        return Dataset(blocks).profile(
            fraction=fraction, seed=seed, confidence=confidence, progress=progress
        )


def _warn(rejection: str | None) -> None:
    if rejection:
        warnings.warn(rejection, RejectedRowsWarning, stacklevel=3)
