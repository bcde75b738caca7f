"""The two-stage shuffle that turns any source into a Random Sample Partition.

Stage one shuffles batches and spills each to one file. Only then is the number of rows known, so
only then are the batches' slices dealt to buckets, each a few blocks. Stage two shuffles each
bucket and writes its blocks. Together that is a uniform permutation of all rows.
"""

import math
from collections.abc import Iterator
from concurrent import futures
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, count

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from aliquot.engine import limits
from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, part_of, silent
from aliquot.engine.limits import (
    Budget,
)
from aliquot.errors import AliquotError, writing
from aliquot.io import storage
from aliquot.io.batches import as_codes
from aliquot.io.exchange import exchange_in
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import Table
from aliquot.io.transaction import check_not_source
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.manifest import (
    ColumnEntry,
    Manifest,
    block_name,
    check_target,
    encode_schema,
    new_run,
)
from aliquot.sampling.packing import (
    bundle,
    bundles,
    gather,
    join,
    numbers,
    pack,
    restore,
    to_array,
    unbundle,
    unpack,
    write_block,
    write_frame,
)
from aliquot.sampling.sketches import BLOCK, Candidates, Cutoffs, Range, Sketches, choose_ranges
from aliquot.sampling.spill import Slice, Spill, read_slices

Seed = tuple[int, ...]

_FEW_VALUES = 2000
_SCATTER, _DEAL, _GATHER = range(3)
"""Keeps the stages' random streams apart."""


@dataclass(frozen=True)
class Scattered:
    spill: Spill | None
    findings: Candidates


def scatter(
    path: AnyPath, slices: int, cutoffs: Cutoffs, seed: Seed, rows: pl.DataFrame
) -> Scattered:
    """Stage one: shuffle a batch and spill it."""
    order = np.random.default_rng(seed).permutation(rows.height)
    numbered = rows if ROW in rows.columns else rows.with_row_index(ROW)
    names = [*cutoffs.schema.names, ROW]
    packed = pack(numbered[names], order)
    findings = cutoffs.sift(packed[:-1])
    if rows.is_empty():
        return Scattered(None, findings)
    groups = [*bundles(cutoffs.schema), [len(cutoffs.schema)]]
    shuffled = pa.table({names[group[0]]: bundle([packed[i] for i in group]) for group in groups})
    with writing(path.parent.parent.parent):
        return Scattered(Spill.write(shuffled, path, slices), findings)


@dataclass(frozen=True)
class Bucket:
    """A few consecutive blocks, and the slices that fill them."""

    first_block: int
    sizes: list[int]
    slices: list[Slice]
    rows_before: list[int]
    """What to add to each slice's row numbers to get the source's."""
    seed: Seed


@dataclass(frozen=True)
class Gathered:
    file_sizes: list[int]
    stats: BlockStats
    tail_rows: pl.DataFrame


@dataclass(frozen=True)
class BlockWriter:
    run: AnyPath
    schema: TableSchema
    ranges: dict[str, Range]
    few_values: frozenset[str]
    unique: frozenset[str]
    nullable: frozenset[str]

    def write(self, bucket: Bucket) -> Gathered:
        """Stage two: join a bucket's slices, shuffle them, and write them as blocks."""
        with writing(self.run.parent):
            *packed, row_numbers = self._shuffle(bucket)
            table = self._unpack(packed, row_numbers)
            file_sizes, start = [], 0
            for index, size in enumerate(bucket.sizes, bucket.first_block):
                rows, path = table.slice(start, size), self.run / block_name(index)
                file_sizes.append(
                    write_block(rows, path, few_values=self.few_values, unique=self.unique)
                )
                start += size
        tail = self._find_tail(packed)
        blocks = bucket.first_block + np.searchsorted(np.cumsum(bucket.sizes), tail, side="right")
        tail_rows = restore(table.take(to_array(tail)), self.schema)
        stats = BlockStats.of(self.schema, packed, bucket.sizes)
        return Gathered(file_sizes, stats, tail_rows.with_columns(pl.Series(BLOCK, blocks)))

    def _shuffle(self, bucket: Bucket) -> list[pa.Array]:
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

    def _unpack(self, packed: list[pa.Array], row_numbers: pa.Array) -> pa.Table:
        arrays = {
            c.name: unpack(array, c.dtype) for c, array in zip(self.schema, packed, strict=True)
        }
        arrays[ROW] = row_numbers
        # Parquet spends time and space on saying of each cell that it is not null.
        fields = [pa.field(name, a.type, name in self.nullable) for name, a in arrays.items()]
        return pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields))

    def _find_tail(self, packed: list[pa.Array]) -> Integers:
        is_tail = np.zeros(len(packed[0]), bool)
        for column, array in zip(self.schema, packed, strict=True):
            if column.name in self.ranges:
                low, high = self.ranges[column.name]
                values = numbers(column, column.parse(pl.Series(array)))
                is_tail |= (values < low) | (values > high)
        return np.flatnonzero(is_tail)


def disk_needed(reader: Reader) -> int:
    """The spill holds every packed row, and the blocks take up to as much again."""
    head = reader.head.with_columns(as_codes(repetitive_text(reader)))
    return int(2 * reader.info.rows * sum(a.nbytes for a in pack(head)) // max(head.height, 1))


def repetitive_text(reader: Reader) -> list[str]:
    """The text columns that are cheaper to move as codes, judging by their first rows."""
    return [
        values.name
        for values in reader.head
        if values.dtype == pl.String == reader.schema[values.name].parsed_dtype
        and 20 * values.n_unique() < len(values)
    ]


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
    if block_rows is not None and block_rows < 1:
        raise AliquotError(f"block_rows is {block_rows}; it must be at least 1.")
    if seed < 0:
        raise AliquotError(f"The seed is {seed}; it must not be negative.")
    budget = Budget(memory)
    check_not_source(target, source.paths)
    check_target(target, overwrite=overwrite)
    progress("Reading", 0.0)
    reader = Reader(source)
    with new_run(target, overwrite=overwrite) as run:
        limits.check_disk(disk_needed(reader), target)
        with exchange_in(run.folder) as exchange:
            reader.source = source.for_workers(exchange)
            job = _Shuffle(reader, run.folder, seed, budget, progress, executor)
            manifest = job.write(block_rows)
        run.commit(manifest)
    return manifest


@dataclass(frozen=True)
class _Spilled:
    spills: list[Spill]
    sketches: Sketches

    @property
    def rows(self) -> Integers:
        return np.array([spill.rows for spill in self.spills], np.int64)

    @property
    def row_bytes(self) -> int:
        return math.ceil(sum(spill.size for spill in self.spills) / max(self.rows.sum(), 1)) or 1


@dataclass(frozen=True)
class _Shuffle:
    reader: Reader
    run: AnyPath
    seed: int
    budget: Budget
    progress: Progress
    executor: futures.Executor | None

    def write(self, block_rows: int | None) -> Manifest:
        spilled = self.reader.settle(self._scatter)
        self.reader.account.rejects = self.reader.source.rejects().vstack(
            self.reader.account.rejects
        )
        schema, rows = self.reader.schema, int(spilled.rows.sum())
        sizes = self.budget.block_sizes(rows, spilled.row_bytes, len(schema), block_rows)
        distinct = {name: s.count(rows).value for name, s in spilled.sketches.sketches.items()}
        few = min(_FEW_VALUES, sizes.max(initial=0) // 4)
        writer = BlockWriter(
            self.run,
            schema,
            choose_ranges(spilled.sketches.tails, rows, spilled.row_bytes),
            few_values=frozenset(name for name, count in distinct.items() if count <= few),
            unique=frozenset(name for name, count in distinct.items() if count > 0.9 * rows),
            nullable=frozenset(spilled.sketches.nullable),
        )
        gathered = list(self._gather(spilled, sizes, writer))
        storage.remove_tree(self.run / "spill")
        stats = self._write_side_files(gathered)
        return Manifest(
            seed=self.seed,
            source=self.reader.source.name,
            fingerprint=self.reader.fingerprint,
            origin=self.reader.source.address(),
            read_options=self.reader.info.options,
            notes=self.reader.notes,
            rejected_rows=self.reader.account.rejects.height,
            run=self.run.name,
            row_bytes=spilled.row_bytes,
            arrow_schema=encode_schema(schema.stored),
            columns=[
                ColumnEntry(
                    name=column.name,
                    type=str(column.dtype),
                    spelling=column.spelling,
                    placeholders=column.placeholders,
                    distinct=spilled.sketches.sketches[column.name].count(stats[column.name].count),
                    range=writer.ranges.get(column.name),
                )
                for column in schema
            ],
            block_rows=sizes.tolist(),
            block_bytes=[size for part in gathered for size in part.file_sizes],
        )

    def _scatter(self) -> _Spilled:
        folder, table_bytes = self.run / "spill", self.reader.info.size
        folder.mkdir(exist_ok=True)
        schema = self.reader.schema
        size, sketches = self.budget.batch_bytes(table_bytes, len(schema)), Sketches(schema)
        works = (
            partial(
                scatter,
                folder / f"{i}.arrow",
                table_bytes // size + 1,
                sketches.cutoffs(),
                (self.seed, _SCATTER, i),
            )
            for i in count()
        )
        spills = []
        for batch in self.reader.map(
            works,
            size=size,
            executor=Executor.anywhere(self.budget.workers(size, len(schema)), self.executor),
            progress=part_of(self.progress, 0, 0.5),
            coded=repetitive_text(self.reader),
        ):
            sketches.add(batch.findings)
            spills += [batch.spill] if batch.spill else []
        return _Spilled(spills, sketches)

    def _gather(
        self, spilled: _Spilled, sizes: Integers, writer: BlockWriter
    ) -> Iterator[Gathered]:
        block_bytes = int(sizes.max(initial=1)) * spilled.row_bytes
        bucket_bytes = self.budget.batch_bytes(
            int(sizes.sum()) * spilled.row_bytes, len(writer.schema)
        )
        blocks_each = max(1, bucket_bytes // block_bytes)
        workers = self.budget.workers(blocks_each * block_bytes, len(writer.schema))
        executor = Executor.anywhere(workers, self.executor)
        buckets = self._buckets(spilled, sizes, blocks_each)
        with closing(executor.map(writer.write, buckets)) as results:
            for done, gathered in enumerate(results, start=1):
                yield gathered
                self.progress(
                    "Writing blocks", min(1.0, 0.5 + 0.5 * done * blocks_each / len(sizes))
                )

    def _buckets(self, spilled: _Spilled, sizes: Integers, blocks_each: int) -> Iterator[Bucket]:
        firsts = range(0, len(sizes), blocks_each)
        groups = [sizes[first : first + blocks_each].tolist() for first in firsts]
        rows = spilled.rows
        before = np.zeros_like(rows) if self.reader.is_numbered else rows.cumsum() - rows
        hands = draw_slices(rows, list(map(sum, groups)), np.random.default_rng((self.seed, _DEAL)))
        for first, group, (starts, counts) in zip(firsts, groups, hands, strict=True):
            held = np.flatnonzero(counts).tolist()
            slices = [spilled.spills[i].slice(int(starts[i]), int(counts[i])) for i in held]
            yield Bucket(first, group, slices, before[held].tolist(), (self.seed, _GATHER, first))

    def _write_side_files(self, gathered: list[Gathered]) -> BlockStats:
        schema = self.reader.schema
        stats = BlockStats.join(schema, (part.stats for part in gathered))
        no_rows = pl.Schema({**schema.stored, ROW: pl.Int64(), BLOCK: pl.Int64()}).to_frame()
        tail_rows = pl.concat([no_rows, *(part.tail_rows for part in gathered)], rechunk=True)
        write_frame(stats.to_frame(), self.run / "facts.parquet")
        write_frame(stats.extremes, self.run / "extremes.parquet")
        write_frame(tail_rows, self.run / "tails.parquet")
        write_frame(self.reader.account.rejects, self.run / "rejects.parquet")
        return stats


def draw_slices(
    batch_rows: Integers, bucket_rows: list[int], rng: np.random.Generator
) -> Iterator[tuple[Integers, Integers]]:
    """For each bucket, where its slice of each shuffled batch starts, and how long it is.

    The lengths are those of a simple random sample of the rows still left, so the whole shuffle
    is a uniform permutation. NumPy's hypergeometric sampler stops at a billion rows. Instead a
    coin per row draws about the right number, and a few random rows make up the difference.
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
