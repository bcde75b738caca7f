"""The first pass: count a table's rows, and keep on disk the few keys that decide their parts."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.engine.columns import Integers, cells
from aliquot.engine.executor import Executor, Progress
from aliquot.engine.limits import Budget
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.splitting.config import Roles
from aliquot.splitting.hashing import hash_keys

PARTITION_ROWS = 50_000
"""Parts are dealt in runs of this many source rows, however the table is read."""
GROUP, TIME = "group", "time"

Labels = npt.NDArray[np.uint16]
"""The number of each row's part."""
Sampler = Callable[[int, pl.DataFrame], pl.DataFrame]
Extract = Callable[[TableSchema, pl.DataFrame], dict[str, pl.Series]]


@dataclass(frozen=True)
class Batching:
    """Passes that share this get the same batches."""

    size: int
    executor: Executor

    @classmethod
    def of(cls, reader: Reader, budget: Budget) -> "Batching":
        size = budget.batch_bytes(reader.info.size, len(reader.schema))
        return cls(size, Executor.anywhere(budget.workers(size)))


@dataclass(frozen=True)
class Keys:
    schema: TableSchema
    """That of the columns which the keys were taken from."""
    folder: Path
    heights: list[int]
    """The rows of each batch."""

    @property
    def n_rows(self) -> int:
        return sum(self.heights)

    @property
    def partition_starts(self) -> range:
        return range(0, self.n_rows, PARTITION_ROWS)

    @property
    def partition_sizes(self) -> Integers:
        return np.diff([*self.partition_starts, self.n_rows])

    def batches(self, *names: str) -> Iterator[pl.DataFrame]:
        for index, height in enumerate(self.heights):
            if height:
                with (self.folder / str(index)).open("rb") as file:
                    yield pl.read_ipc(file, columns=list(names))

    def partitions(self, *names: str) -> Iterator[pl.DataFrame]:
        return recut(self.batches(*names), self.partition_sizes.tolist())


def survey(
    reader: Reader,
    extract: Extract,
    folder: Path,
    batching: Batching,
    progress: Progress,
    sample: Sampler = lambda *_: pl.DataFrame(),
) -> tuple[Keys, pl.DataFrame]:
    """Spill the keys of each batch into `folder`. What `sample` picks stays in memory."""

    def attempt() -> tuple[Keys, pl.DataFrame]:
        works = (partial(_take, extract, sample, reader.schema, index) for index in count())
        taken = reader.map(works, size=batching.size, executor=batching.executor, progress=progress)
        heights, samples = [], []
        for index, (height, keys, picked) in enumerate(taken):
            if keys:
                (folder / str(index)).write_bytes(keys)
            heights.append(height)
            samples.append(picked)
        return Keys(reader.schema, folder, heights), pl.concat(samples or [pl.DataFrame()])

    return reader.settle(attempt)


def _take(
    extract: Extract, sample: Sampler, schema: TableSchema, index: int, rows: pl.DataFrame
) -> tuple[int, bytes, pl.DataFrame]:
    file = io.BytesIO()
    if rows.height and (keys := extract(schema, rows)):
        pl.DataFrame(keys).write_ipc(file, compat_level=pl.CompatLevel.oldest())
    return rows.height, file.getvalue(), sample(index, rows)


def role_keys(
    roles: Roles, seed: int, schema: TableSchema, rows: pl.DataFrame
) -> dict[str, pl.Series]:
    """Each row's classes, the hash of its group, and its time, under names of our own."""
    keys = {}
    for key, name in class_keys(roles).items():
        is_binned = roles.bins and schema[name].kind in ("number", "time")
        keys[key] = (
            schema[name].parse(cells(rows, name)) if is_binned else _name(schema, rows, name)
        )
    if roles.group:
        keys[GROUP] = hash_keys(identities(schema, rows, roles.group), seed)
    if roles.time is not None:
        keys[TIME] = schema[roles.time].parse(cells(rows, roles.time))
    return keys


def class_keys(roles: Roles) -> dict[str, str]:
    return {f"class {position}": name for position, name in enumerate(roles.stratify)}


def identities(schema: TableSchema, rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({str(i): _name(schema, rows, name) for i, name in enumerate(names)})


def _name(schema: TableSchema, rows: pl.DataFrame, name: str) -> pl.Series:
    """Cells as names of things. Unlike in the parsed view, `A7` among numbers is not null."""
    column, values = schema[name], cells(rows, name)
    if column.kind == "text":
        values = values.cast(pl.String)
    is_missing = column.is_missing(values)
    return values.zip_with(~is_missing, values.clear(1)) if is_missing.any() else values


def recut(frames: Iterable[pl.DataFrame], heights: Iterable[int]) -> Iterator[pl.DataFrame]:
    """The same rows in frames of other heights."""
    frames = iter(frames)
    held = next(frames)
    for height in heights:
        while held.height < height:
            held = held.vstack(next(frames))
        yield held[:height].rechunk()
        held = held[height:]
