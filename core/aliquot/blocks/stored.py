"""Reading a dataset: its blocks, its facts and its tail index. It is also a source."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot import storage
from aliquot.blocks.blockfile import read_table
from aliquot.blocks.facts import ColumnFacts, Facts
from aliquot.blocks.folder import block_name
from aliquot.blocks.manifest import Manifest
from aliquot.blocks.packing import restore, to_arrow
from aliquot.blocks.tails import BLOCK, Range
from aliquot.columns import ROW, Integers
from aliquot.errors import AliquotError, DatasetError
from aliquot.results import Figure
from aliquot.sources.files import FileSource, is_same_version
from aliquot.sources.layout import Column
from aliquot.sources.listing import MANIFEST
from aliquot.sources.protocol import Cells, Outline, Piece, Source
from aliquot.storage import AnyPath
from aliquot.tasks import Progress, Runner, cores

_RUN_ROWS, _RUN_BYTES = 50_000, 4 * 10**7


class Blocks:
    keeps_every_row = True
    definition = ""
    """The rules through which the stored rows are seen, as text."""

    def __init__(self, folder: AnyPath) -> None:
        self.folder = folder.absolute()
        self.name = str(folder)
        self.paths = (self.folder / MANIFEST,)
        self.manifest = Manifest.load(folder)
        self.layout = self.manifest.layout()
        self.sizes: Integers = np.array(self.manifest.block_rows, np.int64)
        self._run = self.folder / self.manifest.run
        self.records: dict[str, Any] = {}
        """What passes have recorded of expressions, shared with every view of these blocks."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A task carries only the dataset's address, and each worker reads the manifest once."""
        return _reopened, (self.folder, self.manifest.run)

    @cached_property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    def __len__(self) -> int:
        return len(self.sizes)

    def order(self, seed: int) -> Integers:
        """The order in which blocks are drawn."""
        if seed < 0:
            raise AliquotError(f"The seed is {seed}; it must not be negative.")
        return np.random.default_rng(seed).permutation(len(self))

    def read(self, index: int, names: Sequence[str]) -> pl.DataFrame:
        """Columns of one block as they are stored. `ROW` may be among them."""
        return restore(self._read_table(index, names), self.layout)

    def in_runs(self, indices: Integers, size: int = _RUN_BYTES) -> list[Integers]:
        """Small blocks joined into tasks, as a task has a fixed cost for each column."""
        rows = min(_RUN_ROWS, size // self.manifest.row_bytes)
        each = max(1, rows // int(self.sizes.max(initial=1)))
        return [indices[start : start + each] for start in range(0, len(indices), each)]

    def read_parsed(self, indices: Integers, names: Sequence[str]) -> pa.Table:
        """Blocks' parsed view for DuckDB or NumPy, left in the files' encodings if it can be."""
        table = pa.concat_tables(self._read_table(index, names) for index in indices.tolist())
        if unparsed := [name for name in names if name in self._needs_parsing]:
            parsed = self.layout.parse(restore(table.select(unparsed), self.layout))
            for name, column in zip(unparsed, to_arrow(parsed).columns, strict=True):
                table = table.set_column(names.index(name), name, column)
        return table

    @cached_property
    def _needs_parsing(self) -> set[str]:
        def hides_nulls(column: Column) -> bool:
            facts = self.facts[column.name]
            return bool(facts.nan or facts.errors or (facts.missing and column.placeholders))

        return {c.name for c in self.layout if c.is_held_as_text or hides_nulls(c)}

    def _read_table(self, index: int, names: Sequence[str]) -> pa.Table:
        path, size = self._run / block_name(index), self.manifest.block_bytes[index]
        table = read_table(path, f"Block {index}", names=names or [ROW], size=size)
        if table.num_rows != self.sizes[index]:
            raise DatasetError(
                f"Block {index} has {table.num_rows:,} rows instead of {self.sizes[index]:,}: {path}."
            )
        return table

    def stream(self, indices: Iterable[int], names: Sequence[str]) -> Iterator[pl.DataFrame]:
        return Runner().run(partial(self.read, int(index), names) for index in indices)

    def collect(self, indices: Integers | Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        read = partial(self._read_table, names=names)
        if tables := list(Runner(cores() if len(indices) > 1 else 0).map(read, map(int, indices))):
            return restore(pa.concat_tables(tables), self.layout)
        schema = {**self.layout.schema, ROW: pl.Int64()}
        return pl.DataFrame(schema={name: schema[name] for name in names})

    def scan_parsed(self, names: Sequence[str], progress: Progress) -> Iterator[pa.Table]:
        done, runs = 0, self.in_runs(np.arange(len(self)))
        for table in Runner().map(partial(self.read_parsed, names=names), runs):
            progress("Reading every row", done / self.sizes.sum())
            done += table.num_rows
            yield table

    def check_files(self) -> None:
        """Name the first block that is missing or cut short, even if no draw would touch it."""
        found = storage.files_under(self._run)
        for index, size in enumerate(self.manifest.block_bytes):
            if (stamp := found.get(block_name(index))) is None or stamp.size != size:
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
    def tail_places(self) -> pl.DataFrame:
        """`ROW` and `BLOCK` of every row in the tail index."""
        return self._side("tails", [ROW, BLOCK])

    def has_tail(self, names: Iterable[str]) -> bool:
        return any(self._ranges.get(name) for name in names)

    def tail_rows_for(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns of the tail index, with `ROW` and `BLOCK`; no rows if none has a tail."""
        if not self.has_tail(names):
            return self.collect([], [*names, ROW]).with_columns(pl.col(ROW).alias(BLOCK))
        return restore(self._side("tails", [*names, ROW, BLOCK]), self.layout)

    def is_stored(self, name: str | None) -> bool:
        """Whether this is a column whose values are those that the shuffle measured."""
        return name is not None

    def known_facts(self, name: str) -> ColumnFacts | None:
        """A column's facts, if they are at hand without reading the table."""
        return self.facts[name]

    def known_distinct(self, name: str) -> Figure | None:
        return self.distinct[name]

    def bounds(self, name: str) -> Range:
        """Where all of a column's values lie. An unknown bound is infinite."""
        kind = self.layout[name].kind
        if kind not in ("number", "boolean") or not self.facts[name].count:
            return -math.inf, math.inf
        return self.facts.bounds(name)

    def rest_range(self, name: str) -> Range:
        """Where a column's values lie outside the tail index."""
        return self._ranges[name] or self.bounds(name)

    @cached_property
    def _ranges(self) -> dict[str, Range | None]:
        return {column.name: column.range for column in self.manifest.columns}

    def rejects(self) -> pl.DataFrame:
        return self._side("rejects")

    def _side(self, name: str, names: Sequence[str] | None = None) -> pl.DataFrame:
        return pl.DataFrame(
            read_table(self._run / f"{name}.parquet", f"The dataset's file of {name}", names=names)
        )

    def origin(self) -> Source | None:
        """The files that are now where those that were shuffled were, if there are any."""
        if origin := self.manifest.origin:
            with suppress(AliquotError):
                return FileSource(origin.location, origin.options)
        return None

    def original(self) -> Source | None:
        """The files that were shuffled, if they are still there and unchanged."""
        source = self.origin()
        with suppress(AliquotError):
            if source and is_same_version(source, self.manifest.fingerprint):
                return source
        return None

    def outdated(self) -> str | None:
        """A note, if the files that were shuffled have changed since. It is none if they are gone."""
        if (origin := self.origin()) is None or Blocks.original(self):
            return None
        return (
            f"{origin.name} has changed since {self.name} was made from it, so the dataset holds "
            "the earlier rows. Partition it again to get the new ones."
        )

    @property
    def notes(self) -> list[str]:
        return list(filter(None, [self.outdated(), *self.manifest.notes]))

    def fingerprint(self) -> str:
        return self.manifest.run

    def outline(self) -> Outline:
        declared = {column.name: column for column in self.layout}
        rows = int(self.sizes.sum())
        return Outline(self.layout.schema, rows, rows * self.manifest.row_bytes, declared=declared)

    def pieces(self, size: int) -> Iterator[Piece]:
        for run in self.in_runs(np.arange(len(self)), size):
            run_bytes = int(self.sizes[run].sum()) * self.manifest.row_bytes
            yield Piece(self.name, run_bytes, partial(self._cells, run))

    def _cells(self, indices: Integers) -> Cells:
        return Cells(self.collect(indices, [*self.layout.names, ROW]).lazy())


@lru_cache(8)
def _reopened(folder: AnyPath, run: str) -> Blocks:
    if not folder.exists():
        raise DatasetError(f"{folder} does not exist.") from FileNotFoundError(folder)
    if (blocks := Blocks(folder)).manifest.run != run:
        raise DatasetError(f"{folder} was overwritten. Open it again.")
    return blocks
