"""Reading a dataset: its random blocks, and what it knows exactly of the whole table."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.engine.columns import ROW, Integers, cells
from aliquot.engine.executor import Executor, cores
from aliquot.engine.results import Figure
from aliquot.errors import DatasetError
from aliquot.io import storage
from aliquot.io.listing import MANIFEST
from aliquot.io.locations import has_secrets
from aliquot.io.options import ReadOptions
from aliquot.io.schema import CleanedBy, Column
from aliquot.io.storage import AnyPath
from aliquot.io.table import Address, Fragment, RawBatch, SourceInfo, Table
from aliquot.io.views import settled
from aliquot.sampling.column_stats import BlockStats, ColumnStats
from aliquot.sampling.groups import Groups, KnownValues
from aliquot.sampling.groups import from_frame as groups_from
from aliquot.sampling.manifest import (
    EXTREMES,
    GROUPS,
    REJECTS,
    STATS,
    TAILS,
    Manifest,
    block_name,
)
from aliquot.sampling.memory import ColumnCache, capacity
from aliquot.sampling.packing import read_table, restore, to_arrow
from aliquot.sampling.sketches import BLOCK, Range
from aliquot.sampling.source import Source, open_address

_RUN_ROWS, _RUN_BYTES = 50_000, 4 * 10**7


class Blocks(Table):
    """A table with random blocks of its rows: of all of them or, unless `is_complete`, of some.

    `sizes`, `order` and whatever takes block indices are about the blocks. All else is about the
    table, the statistics and the tail index included, and reads the source if it has to.
    """

    given: Any = ()
    """The cleaning rules through which the stored rows are seen, as the user gave them."""
    rules: Any = ()
    """The same rules with what they learned, so that they do the same to any other table."""
    compiled: Any = None
    """The same rules, ready to run."""
    definition = ""
    """Those rules as text."""
    keeps_every_row = True

    def __init__(
        self,
        folder: AnyPath,
        source: Table | None = None,
        opener: Callable[[Address], Table] = open_address,
    ) -> None:
        """`source` is the table that they were made from, if it is at hand. `opener` finds others."""
        self.folder = folder.absolute()
        self.name = str(folder)
        self.paths = (self.folder / MANIFEST,)
        self.manifest = Manifest.load(folder)
        self.source = Source(self.name, self.manifest, source, opener)
        self.schema = self.manifest.table_schema()
        self.sizes: Integers = np.array(self.manifest.block_rows, np.int64)
        self.run = self.folder / self.manifest.run
        self.memory, self.in_use = ColumnCache(), set[int]()
        self._known_values: dict[str, KnownValues] = {}
        self.records: dict[str, Any] = {}
        """What passes have recorded of expressions, shared with every view of these blocks."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A task carries only the dataset's address, and each worker reads the manifest once."""
        return _reopened, (self.folder, self.manifest.run)

    @property
    def blocks(self) -> "Blocks":
        return self

    @property
    def base(self) -> "Blocks":
        """The blocks before cleaning."""
        return self

    @property
    def is_cleaned(self) -> bool:
        return self.base is not self

    @property
    def has_learned(self) -> bool:
        """Whether a rule took some value from these rows, which would leak from a test part."""
        return False

    def fitted_on(self, training: Any) -> "Blocks":
        """The same blocks, with rules that learn from the rows that a `Training` picks."""
        return self

    @cached_property
    def table_rows(self) -> int:
        """The rows of the table that the blocks are a sample of, before any rule drops some."""
        return self.manifest.table_rows or int(self.sizes.sum())

    @property
    def is_complete(self) -> bool:
        """Whether the blocks hold every row of that table."""
        return self.table_rows == int(self.sizes.sum())

    @property
    def is_shuffled(self) -> bool:  # type: ignore[override]
        return self.is_complete or self.whole().is_shuffled

    def whole(self) -> Table:
        """A table of every row: the blocks if they are complete, and else their original."""
        if self.is_complete:
            return self
        if (original := self.original()) is None:
            state = "is gone or cannot be read. Restore it"
            if (origin := self.source.find()) is not None:
                state = f"{self.source.change_in(origin)}. Refresh the dataset"
            raise DatasetError(
                "This needs every row. The dataset holds only a sample, and its source, "
                f"{self.manifest.source}, {state}, or ask for an estimate."
            )
        return settled(original, self.schema, self.table_rows)

    def has_every_row(self) -> bool:
        """Whether `whole` can give them."""
        return self.is_complete or self.base.original() is not None

    def where_whole(self, executor: Executor) -> Executor:
        """The executor, if its workers can get every row by themselves, and else this process's."""
        origin, fingerprint = self.manifest.origin, self.manifest.fingerprint
        can_reopen = origin and fingerprint and not has_secrets(origin.location)
        return executor if self.is_complete or can_reopen else Executor()

    def check_complete(self, work: str, instead: str) -> None:
        if not self.is_complete:
            raise DatasetError(
                f"{work} needs every block, and this dataset holds only a sample of its table. "
                f"`aq.partition` or `aliquot partition` without keep makes them all. Or {instead}."
            )

    @cached_property
    def n_rows(self) -> int:
        """The rows that the rules keep."""
        return self.table_rows

    def __len__(self) -> int:
        return len(self.sizes)

    def order(self, seed: int) -> Integers:
        """The order in which blocks are drawn."""
        return np.random.default_rng(seed).permutation(len(self))

    def count_for(self, fraction: float) -> int:
        """How many blocks hold this share of the table. A sample may not have so many."""
        return math.ceil(fraction * len(self) / self.share_held)

    @property
    def share_held(self) -> float:
        """The share of the table's rows that the blocks hold."""
        return 1 if self.is_complete else int(self.sizes.sum()) / self.table_rows

    def read(self, index: int, names: Sequence[str]) -> pl.DataFrame:
        """Columns of one block as they are stored. `ROW` may be among them."""
        return restore(self._read_table(index, names), self.schema)

    def in_runs(self, indices: Integers, size: int = _RUN_BYTES) -> list[Integers]:
        """Small blocks joined into tasks, as a task has a fixed cost for each column."""
        rows = min(_RUN_ROWS, size // self.manifest.row_bytes)
        each = max(1, rows // int(self.sizes.max(initial=1)))
        return [indices[start : start + each] for start in range(0, len(indices), each)]

    def read_parsed(self, indices: Integers, names: Sequence[str]) -> pa.Table:
        """Blocks' parsed view for DuckDB or NumPy, left in the files' encodings if it can be."""
        table = pa.concat_tables(self._read_table(index, names) for index in indices.tolist())
        if unparsed := [name for name in names if name in self._needs_parsing]:
            parsed = self.schema.parse(restore(table.select(unparsed), self.schema))
            for name, column in zip(unparsed, to_arrow(parsed).columns, strict=True):
                table = table.set_column(names.index(name), name, column)
        return table

    @cached_property
    def _needs_parsing(self) -> set[str]:
        def hides_nulls(column: Column) -> bool:
            stats = self.stats[column.name]
            return bool(stats.nan or stats.errors or (stats.missing and column.placeholders))

        return {c.name for c in self.schema if c.is_stored_as_text or hides_nulls(c)}

    def _read_table(self, index: int, names: Sequence[str]) -> pa.Table:
        read = partial(self._read_file, index)
        wanted = names or [ROW]
        return self.memory.columns(index, wanted, read) if index in self.in_use else read(wanted)

    def _read_file(self, index: int, names: Sequence[str]) -> pa.Table:
        name, rows, size = self.manifest.block_file(index)
        path = self.run / name
        table = read_table(path, f"Block {index}", names=names, size=size)
        if table.num_rows != rows:
            raise DatasetError(
                f"Block {index} has {table.num_rows:,} rows instead of {rows:,}: {path}."
            )
        return table

    def keep_in_memory(self, indices: Integers) -> None:
        """Once their columns are read, and for as long as the budget has room."""
        if len(indices) < len(self) or self.sizes.sum() * self.manifest.row_bytes < capacity():
            self.base.in_use.update(indices.tolist())

    def stream(self, indices: Iterable[int], names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These blocks one at a time, read ahead on threads."""
        return Executor().map(partial(self.read, names=names), map(int, indices))

    def collect(self, indices: Integers | Sequence[int], names: Sequence[str]) -> pl.DataFrame:
        """These blocks as one frame."""
        executor = Executor(cores() if len(indices) > 1 else 0)
        if tables := list(executor.map(partial(self._read_table, names=names), map(int, indices))):
            return restore(pa.concat_tables(tables), self.schema)
        return pl.DataFrame(schema={name: self.schema.numbered[name] for name in names})

    def check_files(self) -> None:
        """Name the first block that is missing or cut short, even if no draw would touch it."""
        found = storage.files_under(self.run)
        for index, size in enumerate(self.manifest.block_bytes):
            if (stamp := found.get(block_name(index))) is None or stamp.size != size:
                self.read(index, [ROW])

    @cached_property
    def stats(self) -> BlockStats:
        """Of the whole table: each block's, and then those of any rows that no block holds."""
        return BlockStats.from_frames(self.schema, self.side(STATS), self.side(EXTREMES))

    @cached_property
    def distinct(self) -> dict[str, Figure]:
        return {column.name: column.distinct for column in self.manifest.columns}

    @cached_property
    def tail_rows(self) -> pl.DataFrame:
        """The whole table's tail index, with `ROW` and `BLOCK`. A row need not be in any block."""
        return restore(self.side(TAILS), self.schema)

    @cached_property
    def tail_places(self) -> pl.DataFrame:
        """`ROW` and `BLOCK` of every row in the tail index."""
        return self.side(TAILS, [ROW, BLOCK])

    def has_tail(self, names: Iterable[str]) -> bool:
        return any(name in self._with_tail for name in names)

    @cached_property
    def _with_tail(self) -> set[str]:
        return {own.name for own in self.manifest.columns if own.range or own.has_rare}

    def tail_rows_for(self, names: Sequence[str]) -> pl.DataFrame:
        """These columns of the tail index, with `ROW` and `BLOCK`; no rows if none has a tail."""
        if not self.has_tail(names):
            return self.no_tail_rows(names)
        read = partial(self._side_table, TAILS)
        return restore(self.memory.columns(TAILS, [*names, ROW, BLOCK], read), self.schema)

    def no_tail_rows(self, names: Sequence[str]) -> pl.DataFrame:
        return self.collect([], [*names, ROW]).with_columns(pl.col(ROW).alias(BLOCK))

    def is_stored(self, name: str | None) -> bool:
        """Whether this is a column whose values are those that the first pass measured."""
        return name is not None

    def filters_on_base(self, names: Sequence[str]) -> list[str] | None:
        """The SQL conditions that make these columns from those of `base`, if nothing else does."""
        return None if self.is_cleaned else []

    def known_stats(self, name: str) -> ColumnStats | None:
        """A column's statistics, if they are at hand without reading the table."""
        return self.stats[name]

    def known_distinct(self, name: str) -> Figure | None:
        return self.distinct[name]

    @cached_property
    def groups(self) -> dict[str, Groups]:
        """Of each column of few values, before any cleaning."""
        is_recorded = any(column.has_groups for column in self.manifest.columns)
        return groups_from(self.side(GROUPS)) if is_recorded else {}

    def known_values(self, name: str) -> KnownValues | None:
        """Of a column that has few."""
        if name not in self._known_values and name in self.groups:
            in_tail = cells(self.tail_rows_for([name]), name)
            self._known_values[name] = KnownValues.of(self.groups[name], self.schema, name, in_tail)
        return self._known_values.get(name)

    def bounds(self, name: str) -> Range:
        """Where all of a column's values lie. An unknown bound is infinite."""
        kind = self.schema[name].kind
        if kind not in ("number", "boolean") or not self.stats[name].count:
            return -math.inf, math.inf
        return self.stats.bounds(name)

    def rest_range(self, name: str) -> Range:
        """Where a column's values lie outside the tail index."""
        return self._ranges[name] or self.bounds(name)

    @cached_property
    def _ranges(self) -> dict[str, Range | None]:
        return {column.name: column.range for column in self.manifest.columns}

    def rejects(self) -> pl.DataFrame:
        return self.side(REJECTS)

    def side(self, name: str, names: Sequence[str] | None = None) -> pl.DataFrame:
        """One of the files beside the blocks."""
        return pl.DataFrame(self._side_table(name, names))

    def _side_table(self, name: str, names: Sequence[str] | None) -> pa.Table:
        what = f"The dataset's file of {name.removesuffix('.parquet')}"
        return read_table(self.run / name, what, names=names)

    def original(self) -> Table | None:
        if self.is_complete and self.manifest.fingerprint is None:
            return None  # Only a sample's is pinned, so a query might now give other rows.
        return self.source.unchanged()

    def cleanings(self) -> list[CleanedBy]:
        return self.manifest.cleanings

    def check_origin(self) -> None:
        self.base.whole()

    def address(self) -> Address | None:
        return Address(location=str(self.folder), options=ReadOptions())

    def disk_bytes(self) -> int:
        return sum(self.manifest.block_bytes)

    def check_apart(self, target: AnyPath, files: Iterable[AnyPath] | None = None) -> None:
        super().check_apart(target, files)
        if origin := self.source.find():
            origin.check_apart(target, files)

    def outdated(self) -> str | None:
        """A note, if the source has changed since. It is none for a full copy of one that is gone."""
        if (origin := self.source.find()) is None:
            gone = f"{self.manifest.source} is gone or cannot be read, so there are only estimates."
            return None if self.is_complete else gone
        if self.source.is_same(origin):
            return None if origin.blocks is None else origin.blocks.outdated()
        change = self.source.change_in(origin)
        holds = "may hold" if change.startswith("may") else "holds"
        return (
            f"{origin.name} {change} since {self.name} was made from it, so the dataset {holds} "
            "the earlier rows. Refresh it to get the new ones."
        )

    @property
    def notes(self) -> list[str]:
        return list(filter(None, [self.outdated(), *self.manifest.notes]))

    def fingerprint(self) -> str:
        return self.manifest.run

    def info(self) -> SourceInfo:
        if not self.is_complete:
            return self.whole().info()
        return self.info_of(self.table_rows)

    def fragments(self, size: int) -> Iterator[Fragment]:
        if not self.is_complete:
            return (replace(own, part="") for own in self.whole().fragments(size))
        return map(self.fragment_of, self.in_runs(np.arange(len(self)), size))

    def info_of(self, rows: int) -> SourceInfo:
        """Of blocks with so many rows."""
        declared = {column.name: column for column in self.schema}
        size = rows * self.manifest.row_bytes
        return SourceInfo(self.schema.stored, rows, size, declared=declared)

    def fragment_of(self, indices: Integers) -> Fragment:
        size = int(self.sizes[indices].sum()) * self.manifest.row_bytes
        return Fragment(self.name, size, partial(self._cells, indices))

    def _cells(self, indices: Integers) -> RawBatch:
        return RawBatch(self.collect(indices, [*self.schema.names, ROW]).lazy())


@lru_cache(8)
def _reopened(folder: AnyPath, run: str) -> Blocks:
    if not folder.exists():
        raise DatasetError(f"{folder} does not exist.") from FileNotFoundError(folder)
    if (blocks := Blocks(folder)).manifest.run != run:
        raise DatasetError(f"{folder} was overwritten. Open it again.")
    return blocks


class BlockSample(Table):
    """A table of as many random blocks as hold a `fraction` of the rows."""

    is_shuffled = True

    def __init__(self, blocks: Blocks, fraction: float, seed: int) -> None:
        self.name, self.paths, self._blocks = blocks.name, blocks.paths, blocks
        self._drawn = blocks.order(seed)[: blocks.count_for(fraction)]
        self._rows = int(blocks.sizes[self._drawn].sum())
        self.share = self._rows / max(blocks.table_rows, 1)

    def info(self) -> SourceInfo:
        return self._blocks.info_of(self._rows)

    def fragments(self, size: int) -> Iterator[Fragment]:
        return map(self._blocks.fragment_of, self._drawn[:, None])
