"""The two-stage shuffle that turns any source into a Random Sample Partition.

Stage one shuffles batches and spills each to one file. Only then is the number of rows known, so
only then are the batches' slices assigned to buckets, each a few blocks. Stage two shuffles each
bucket and writes its blocks. Together that is a uniform permutation of all rows.
"""

import math
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, part_of, silent
from aliquot.engine.limits import Budget
from aliquot.errors import writing
from aliquot.io import storage
from aliquot.io.batches import as_codes
from aliquot.io.exchange import exchange_in
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table
from aliquot.io.transaction import check_not_source
from aliquot.sampling.aggregate import Batch, execute
from aliquot.sampling.blockwise import Sketched, Sketching
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.groups import to_watch
from aliquot.sampling.manifest import (
    SPARE,
    ColumnEntry,
    Manifest,
    Run,
    block_name,
    check_target,
    encode_schema,
    new_run,
)
from aliquot.sampling.packed_batch import PackedBatch
from aliquot.sampling.packing import (
    bundle,
    bundles,
    gather,
    join,
    pack,
    restore,
    to_array,
    unbundle,
    unpacked,
    write_block,
)
from aliquot.sampling.sketches import BLOCK, Cutoffs, TableSketch
from aliquot.sampling.spill import Slice, Spill, read_slices
from aliquot.sampling.tail_index import TailIndex

_FEW_VALUES = 2000
_SCATTER, _ASSIGN, _GATHER = range(3)
"""Keeps the stages' random streams apart."""


def shuffle(
    source: Table,
    target: AnyPath,
    *,
    memory: int,
    block_rows: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    executor: futures.Executor | None = None,
) -> Manifest:
    budget, where = Budget(memory), Executor.anywhere(pool=executor)
    check_not_source(target, source.paths)
    check_target(target, overwrite=overwrite)
    progress("Reading", 0.0)
    reader = Reader(source)
    with new_run(target, overwrite=overwrite) as run:
        storage.check_disk(disk_needed(reader), target)
        with exchange_in(run.folder) as exchange:
            reader.source = source.for_workers(exchange)
            spills, sketch = _scatter(reader, run, seed, budget, where, part_of(progress, 0, 0.5))
        counts = np.array([spill.rows for spill in spills], np.int64)
        rows = int(counts.sum())
        row_bytes = math.ceil(sum(spill.size for spill in spills) / max(rows, 1)) or 1
        sizes = budget.block_sizes(rows, row_bytes, len(reader.schema), block_rows)
        index = TailIndex.chosen(sketch, rows, row_bytes)
        writer = BlockWriter.of(run.folder, sketch, index, sizes)
        before = None if reader.is_numbered else counts.cumsum() - counts
        gathering = Gathering(spills, row_bytes, seed, budget, where, before)
        written = gathering.write(writer, sizes, part_of(progress, 0.5, 1))
        storage.remove_tree(run.folder / "spill")

        reader.log.rejects = source.rejects().vstack(reader.log.rejects)
        manifest = manifest_of(source, reader, sketch, index, written.stats, run)(
            seed=seed,
            row_bytes=row_bytes,
            wanted_block_rows=block_rows,
            block_rows=sizes.tolist(),
            block_bytes=written.file_sizes,
            cleanings=source.cleanings(),
        )
        run.commit(manifest, written.stats, written.tail_rows, reader.log.rejects, sketch.groups)
    return manifest


def manifest_of(
    source: Table,
    reader: Reader,
    sketch: TableSketch,
    index: TailIndex,
    stats: BlockStats,
    run: Run,
) -> Callable[..., Manifest]:
    """All of it that is about the table, and not about the blocks."""
    columns = [
        ColumnEntry(
            name=column.name,
            type=str(column.dtype),
            spelling=column.spelling,
            placeholders=column.placeholders,
            distinct=sketch.distinct[column.name].count(stats[column.name].count),
            range=index.ranges.get(column.name),
            has_groups=column.name in sketch.groups,
            has_rare=column.name in index.rare,
        )
        for column in reader.schema
    ]
    return partial(
        Manifest,
        source=source.name,
        fingerprint=reader.fingerprint,
        origin=source.address(),
        read_options=reader.info.options,
        notes=reader.notes,
        rejected_rows=reader.log.rejects.height,
        run=run.folder.name,
        arrow_schema=encode_schema(reader.schema.stored),
        columns=columns,
    )


def disk_needed(reader: Reader) -> int:
    """The spill holds every packed row, and the blocks take up to as much again."""
    return 2 * reader.info.rows * packed_row_bytes(reader)


def packed_row_bytes(reader: Reader) -> int:
    """Judging by the first rows."""
    head = reader.head.with_columns(as_codes(repetitive_text(reader)))
    return max(1, sum(array.nbytes for array in pack(head)) // max(head.height, 1))


def repetitive_text(reader: Reader) -> list[str]:
    """The text columns that are cheaper to move as codes, judging by their first rows."""
    return [
        values.name
        for values in reader.head
        if values.dtype == pl.String == reader.schema[values.name].parsed_dtype
        and 20 * values.n_unique() < len(values)
    ]


def _scatter(
    reader: Reader, run: Run, seed: int, budget: Budget, executor: Executor, progress: Progress
) -> Sketched[Spill]:
    """Stage one."""
    size = budget.batch_bytes(reader.info.size, len(reader.schema))
    (run.folder / "spill").mkdir(exist_ok=True)
    work = partial(_spill_batch, run.folder, reader.info.size // size + 1, seed)

    def attempt() -> Sketching[Spill]:
        groups = to_watch(reader.schema, reader.head)
        empty = TableSketch.empty(reader.schema).watching(groups, packed_row_bytes(reader))
        return Sketching(reader.schema, work, repetitive_text(reader), empty)

    return execute(reader, attempt, budget=budget, executor=executor, progress=progress)


def _spill_batch(
    run: AnyPath, slices: int, seed: int, cutoffs: Cutoffs, batch: Batch
) -> Sketched[Spill]:
    rows, schema = batch.stored(), batch.schema
    order = np.random.default_rng((seed, _SCATTER, batch.index)).permutation(rows.height)
    numbered = rows if ROW in rows.columns else rows.with_row_index(ROW)
    packed = pack(numbered[[*schema.names, ROW]], order)
    sketch = cutoffs.sketch(PackedBatch(schema, packed[:-1]))
    if rows.is_empty():
        return [], sketch
    with writing(run.parent):
        path = run / "spill" / f"{batch.index}.arrow"
        return [Spill.write(bundled(packed, schema), path, slices)], sketch


def bundled(packed: list[pa.Array], schema: TableSchema) -> pa.Table:
    """Packed columns, followed by the rows' numbers, as a spill holds them."""
    names, groups = [*schema.names, ROW], [*bundles(schema), [len(schema)]]
    return pa.table({names[group[0]]: bundle([packed[i] for i in group]) for group in groups})


@dataclass(frozen=True)
class Gathering:
    """Stage two: blocks drawn at random from the rows of some spills."""

    spills: list[Spill]
    row_bytes: int
    seed: int
    budget: Budget
    executor: Executor
    rows_before: Integers | None = None
    """What to add to each spill's row numbers to get the table's."""

    def write(self, writer: "BlockWriter", sizes: Integers, progress: Progress) -> "Written":
        schema, block_bytes = writer.schema, int(sizes.max(initial=1)) * self.row_bytes
        bucket_bytes = self.budget.batch_bytes(int(sizes.sum()) * self.row_bytes, len(schema))
        each = max(1, bucket_bytes // block_bytes)
        workers = self.budget.workers(each * block_bytes, len(schema))
        executor, parts = replace(self.executor, workers=workers), []
        with closing(executor.map(writer.write, self._buckets(sizes, each))) as results:
            for written in results:
                parts.append(written)
                progress("Writing blocks", len(parts) * each / len(sizes))
        no_rows = pl.Schema({**schema.numbered, BLOCK: pl.Int64()}).to_frame()
        return Written(
            [size for part in parts for size in part.file_sizes],
            BlockStats.join(schema, (part.stats for part in parts)),
            pl.concat([no_rows, *(part.tail_rows for part in parts)], rechunk=True),
        )

    def _buckets(self, sizes: Integers, each: int) -> Iterator["_Bucket"]:
        firsts = range(0, len(sizes), each)
        groups = [sizes[first : first + each].tolist() for first in firsts]
        rows = np.array([spill.rows for spill in self.spills], np.int64)
        before = np.zeros_like(rows) if self.rows_before is None else self.rows_before
        draws = draw_slices(
            rows, list(map(sum, groups)), np.random.default_rng((self.seed, _ASSIGN))
        )
        for first, group, (starts, counts) in zip(firsts, groups, draws, strict=True):
            held = np.flatnonzero(counts).tolist()
            slices = [self.spills[i].slice(int(starts[i]), int(counts[i])) for i in held]
            yield _Bucket(first, group, slices, before[held].tolist(), (self.seed, _GATHER, first))


def draw_slices(
    batch_rows: Integers, bucket_rows: list[int], rng: np.random.Generator
) -> Iterator[tuple[Integers, Integers]]:
    """For each bucket, where its slice of each shuffled batch starts, and how long it is.

    The lengths are those of a simple random sample of the rows still left, so the whole shuffle
    is a uniform permutation. NumPy's hypergeometric sampler stops at a billion rows. Instead a
    binomial draw takes about the right number, and a few random rows make up the difference.
    """
    left = batch_rows.copy()
    for wanted in bucket_rows:
        taken = rng.binomial(left, wanted / left.sum())
        surplus = int(taken.sum()) - wanted
        pool = taken if surplus > 0 else left - taken
        picks = rng.choice(int(pool.sum()), abs(surplus), replace=False)
        owners = np.searchsorted(pool.cumsum(), picks, side="right")
        taken -= np.sign(surplus) * np.bincount(owners, minlength=len(left))
        yield batch_rows - left, taken
        left = left - taken


@dataclass(frozen=True)
class _Bucket:
    """A few consecutive blocks, and the slices that fill them."""

    first_block: int
    sizes: list[int]
    slices: list[Slice]
    rows_before: list[int]
    """What to add to each slice's row numbers to get the source's."""
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Written:
    file_sizes: list[int]
    stats: BlockStats
    tail_rows: pl.DataFrame


@dataclass(frozen=True)
class BlockWriter:
    run: AnyPath
    index: TailIndex
    blocks: int
    """How many there are. Any further rows are spare."""
    few_values: frozenset[str]
    unique: frozenset[str]
    nullable: frozenset[str]
    measures: bool = True
    """Whether each block's statistics are wanted."""

    @classmethod
    def of(cls, run: AnyPath, sketch: TableSketch, index: TailIndex, sizes: Integers) -> Self:
        rows, few = int(sizes.sum()), min(_FEW_VALUES, sizes.max(initial=0) // 4)
        distinct = {name: own.count(rows).value for name, own in sketch.distinct.items()}
        return cls(
            run,
            index,
            len(sizes),
            few_values=frozenset(name for name, count in distinct.items() if count <= few),
            unique=frozenset(name for name, count in distinct.items() if count > 0.9 * rows),
            nullable=sketch.nullable,
        )

    @property
    def schema(self) -> TableSchema:
        return self.index.schema

    def write(self, bucket: _Bucket) -> Written:
        """Join a bucket's slices, shuffle them, and write them as blocks."""
        with writing(self.run.parent):
            packed = self._shuffle(bucket)
            table = unpacked(packed, self.schema, self.nullable)
            file_sizes, start = [], 0
            for index, size in enumerate(bucket.sizes, bucket.first_block):
                rows = table.slice(start, size)
                path = self.run / (block_name(index) if index < self.blocks else SPARE)
                file_sizes.append(
                    write_block(rows, path, few_values=self.few_values, unique=self.unique)
                )
                start += size
        batch = PackedBatch(self.schema, packed[:-1])
        tail = self.index.find(batch)
        blocks = bucket.first_block + np.searchsorted(np.cumsum(bucket.sizes), tail, side="right")
        tail_rows = restore(table.take(to_array(tail)), self.schema)
        stats = BlockStats.join(self.schema, [])
        if self.measures:
            stats = BlockStats.of_batch(batch, bucket.sizes)
        return Written(file_sizes, stats, tail_rows.with_columns(pl.Series(BLOCK, blocks)))

    def _shuffle(self, bucket: _Bucket) -> list[pa.Array]:
        spilled = pa.concat_tables(read_slices(bucket.slices), promote_options="permissive")
        *columns, row_numbers = spilled.columns
        before = np.repeat(bucket.rows_before, [s.count for s in bucket.slices])
        row_numbers = pc.add(row_numbers.combine_chunks(), to_array(before))
        order = np.random.default_rng(bucket.seed).permutation(len(before))
        joined = chain(map(self._join, spilled.column_names, columns), [row_numbers])
        *shuffled, row_numbers = gather(joined, order)
        packed: dict[int, pa.Array] = {}
        for group, rows in zip(bundles(self.schema), shuffled, strict=True):
            packed.update(zip(group, unbundle(rows, len(group)), strict=True))
        return [*(packed[position] for position in sorted(packed)), row_numbers]

    def _join(self, name: str, slices: pa.ChunkedArray) -> pa.Array:
        # Merging dictionaries pays only while they are small.
        if pa.types.is_dictionary(slices.type) and name not in self.few_values:
            slices = slices.cast(slices.type.value_type)
        return join(slices)
