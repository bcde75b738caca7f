"""The first pass: count a table's rows, and keep on disk the few keys that decide their parts."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.engine.columns import Integers, cells
from aliquot.io.schema import TableSchema
from aliquot.sampling.aggregate import Aggregate, Batch, Sample
from aliquot.splitting.config import Roles
from aliquot.splitting.hashing import hash_keys

PARTITION_ROWS = 50_000
"""Parts are assigned in runs of this many source rows, however the table is read."""
GROUP, TIME = "group", "time"

Labels = npt.NDArray[np.uint16]
"""The number of each row's part."""


@dataclass(frozen=True)
class Keys:
    schema: TableSchema
    """That of the columns which the keys were taken from."""
    folder: Path
    heights: list[int]
    """The rows of each batch."""
    sample: pl.DataFrame = field(default_factory=pl.DataFrame)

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
        return rebatch(self.batches(*names), self.partition_sizes.tolist())


@dataclass(frozen=True)
class _State:
    heights: list[int]
    sample: pl.DataFrame
    keys: bytes = b""
    """One batch's, on their way from a worker to the local disk."""


@dataclass
class KeyPass(Aggregate[_State, Keys]):
    """Spills each batch's `keys` into a local folder. By itself it only counts the rows."""

    folder: Path

    def keys(self, schema: TableSchema, rows: pl.DataFrame) -> dict[str, pl.Series]:
        return {}

    def sample(self, index: int, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows to keep in memory."""
        return pl.DataFrame()

    def partial(self, batch: Batch) -> _State:
        rows, file = batch.stored(), io.BytesIO()
        if batch.index < 0:
            return _State([], pl.DataFrame())
        if rows.height and (keys := self.keys(batch.schema, rows)):
            pl.DataFrame(keys).write_ipc(file, compat_level=pl.CompatLevel.oldest())
        return _State([rows.height], self.sample(batch.index, rows), file.getvalue())

    def merge(self, a: _State, b: _State) -> _State:
        if b.keys:
            (self.folder / str(len(a.heights))).write_bytes(b.keys)
        return _State(a.heights + b.heights, a.sample.vstack(b.sample))

    def result(self, state: _State, sample: Sample) -> Keys:
        return Keys(sample.schema, self.folder, state.heights, state.sample)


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


def rebatch(frames: Iterable[pl.DataFrame], heights: Iterable[int]) -> Iterator[pl.DataFrame]:
    """The same rows in frames of other heights."""
    frames = iter(frames)
    held = next(frames)
    for height in heights:
        while held.height < height:
            held = held.vstack(next(frames))
        yield held[:height].rechunk()
        held = held[height:]
