"""Reading a dataset: its blocks, its facts and its tail index. It is also a source."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from aliquot.blocks.blockfile import read_frame
from aliquot.blocks.facts import Facts
from aliquot.blocks.folder import block_path
from aliquot.blocks.manifest import Manifest
from aliquot.blocks.packing import restore
from aliquot.blocks.tails import Range
from aliquot.columns import ROW, Integers
from aliquot.errors import AliquotError, DatasetError
from aliquot.results import Figure
from aliquot.sources.listing import MANIFEST
from aliquot.sources.protocol import Cells, Outline, Piece
from aliquot.tasks import Runner


class Blocks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.name = str(folder)
        self.paths = (self.folder / MANIFEST,)
        self.manifest = Manifest.load(folder)
        self.layout = self.manifest.layout()
        self.sizes: Integers = np.array(self.manifest.block_rows, np.int64)
        self.n_rows = int(self.sizes.sum())
        self._run = self.folder / self.manifest.run

    def __len__(self) -> int:
        return len(self.sizes)

    def order(self, seed: int) -> Integers:
        """The order in which blocks are drawn."""
        if seed < 0:
            raise AliquotError(f"The seed is {seed}; it must not be negative.")
        return np.random.default_rng(seed).permutation(len(self))

    def read(self, index: int, names: Sequence[str]) -> pl.DataFrame:
        """Columns of one block as they are stored. `ROW` may be among them."""
        path, size = block_path(self._run, index), self.manifest.block_bytes[index]
        frame = read_frame(path, f"Block {index}", names=names or [ROW], size=size)
        if frame.height != self.sizes[index]:
            raise DatasetError(
                f"Block {index} has {frame.height:,} rows instead of {self.sizes[index]:,}: {path}."
            )
        return restore(frame, self.layout)

    def stream(self, indices: Iterable[int], names: Sequence[str]) -> Iterator[pl.DataFrame]:
        return Runner().run(partial(self.read, int(index), names) for index in indices)

    def collect(self, indices: Iterable[int], names: Sequence[str]) -> pl.DataFrame:
        schema = {**self.layout.schema, ROW: pl.Int64()}
        no_rows = pl.Schema({name: schema[name] for name in names}).to_frame()
        return pl.concat([no_rows, *self.stream(indices, names)])

    def check_files(self) -> None:
        """Name the first block that is missing or cut short, even if no draw would touch it."""
        for index, size in enumerate(self.manifest.block_bytes):
            path = block_path(self._run, index)
            if not path.exists() or path.stat().st_size != size:
                self.read(index, [ROW])

    @cached_property
    def facts(self) -> Facts:
        return Facts.from_frames(self.layout, self._side("facts"), self._side("extremes"))

    @cached_property
    def distinct(self) -> dict[str, Figure]:
        return {column.name: column.distinct for column in self.manifest.columns}

    @cached_property
    def tail_rows(self) -> pl.DataFrame:
        """The tail index as stored, with `ROW` and `BLOCK`."""
        return restore(self._side("tails"), self.layout)

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Where each numeric column's values lie outside the tail index."""
        recorded = {column.name: column.range for column in self.manifest.columns}
        return {n: recorded[n] or self.facts.bounds(n) for n in self.layout.of_kind("number")}

    def rejects(self) -> pl.DataFrame:
        return self._side("rejects")

    def _side(self, name: str) -> pl.DataFrame:
        return read_frame(self._run / f"{name}.parquet", f"The dataset's file of {name}")

    def fingerprint(self) -> str:
        return self.manifest.run

    def outline(self) -> Outline:
        declared = {column.name: column for column in self.layout}
        size = self.n_rows * self.manifest.row_bytes
        return Outline(self.layout.schema, self.n_rows, size, declared=declared)

    def pieces(self, size: int) -> Iterator[Piece]:
        for index, rows in enumerate(self.manifest.block_rows):
            yield Piece(self.name, rows * self.manifest.row_bytes, partial(self._cells, index))

    def _cells(self, index: int) -> Cells:
        return Cells(self.read(index, [*self.layout.names, ROW]).lazy())
