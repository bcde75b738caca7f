"""The two-stage shuffle that turns any source into a Random Sample Partition.

Stage one shuffles batches and spills each to one file. Only then is the number of rows known, so
only then are the batches' slices dealt to buckets, each a few blocks. Stage two shuffles each
bucket and writes its blocks. Together that is a uniform permutation of all rows.
"""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import polars as pl

from aliquot import limits, storage
from aliquot.blocks.blockfile import write_frame
from aliquot.blocks.census import Census
from aliquot.blocks.facts import Facts
from aliquot.blocks.folder import check_target, new_run
from aliquot.blocks.manifest import ColumnEntry, Manifest, Origin, encode_schema
from aliquot.blocks.packing import pack
from aliquot.blocks.plan import Budget, deal
from aliquot.blocks.spill import Spill
from aliquot.blocks.stages import BlockWriter, Bucket, Gathered, scatter
from aliquot.blocks.stored import Blocks
from aliquot.blocks.tails import BLOCK, choose_ranges
from aliquot.columns import ROW, Integers
from aliquot.errors import AliquotError
from aliquot.output import check_not_source
from aliquot.relay import relay_in
from aliquot.sources.batches import as_codes
from aliquot.sources.files import FileSource, relayed
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.storage import AnyPath
from aliquot.tasks import Progress, Runner, part_of, silent

_FEW_VALUES = 2000
_SCATTER, _DEAL, _GATHER = range(3)
"""Keeps the stages' random streams apart."""


def disk_needed(reader: Reader) -> int:
    """The spill holds every packed row, and the blocks take up to as much again."""
    head = reader.head.with_columns(as_codes(repetitive_text(reader)))
    return int(2 * reader.outline.rows * sum(a.nbytes for a in pack(head)) // max(head.height, 1))


def repetitive_text(reader: Reader) -> list[str]:
    """The text columns that are cheaper to move as codes, judging by their first rows."""
    return [
        values.name
        for values in reader.head
        if values.dtype == pl.String == reader.layout[values.name].parsed_dtype
        and 20 * values.n_unique() < len(values)
    ]


def _origin(source: Source) -> Origin | None:
    if not isinstance(source, FileSource):
        return None
    return Origin(location=str(storage.locate(source.name).absolute()), options=source.options)


def shuffle(
    source: Source,
    target: AnyPath,
    *,
    memory: int,
    block_rows: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = silent,
    executor: Executor | None = None,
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
        with relay_in(run.folder) as relay:
            reader.source = relayed(source, relay)
            job = _Shuffle(reader, run.folder, seed, budget, progress, executor)
            manifest = job.write(block_rows)
        run.commit(manifest)
    return manifest


@dataclass(frozen=True)
class _Spilled:
    spills: list[Spill]
    census: Census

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
    executor: Executor | None

    def write(self, block_rows: int | None) -> Manifest:
        spilled = self.reader.settle(self._scatter)
        if isinstance(self.reader.source, Blocks):
            self.reader.account.rejects = self.reader.source.rejects()
        layout, rows = self.reader.layout, int(spilled.rows.sum())
        sizes = self.budget.block_sizes(rows, spilled.row_bytes, len(layout), block_rows)
        distinct = {name: s.count(rows).value for name, s in spilled.census.sketches.items()}
        few = min(_FEW_VALUES, sizes.max(initial=0) // 4)
        writer = BlockWriter(
            self.run,
            layout,
            choose_ranges(spilled.census.tails, rows, spilled.row_bytes),
            few_values=frozenset(name for name, count in distinct.items() if count <= few),
            unique=frozenset(name for name, count in distinct.items() if count > 0.9 * rows),
            nullable=frozenset(spilled.census.nullable),
        )
        gathered = list(self._gather(spilled, sizes, writer))
        storage.remove_tree(self.run / "spill")
        facts = self._write_side_files(gathered)
        return Manifest(
            seed=self.seed,
            source=self.reader.source.name,
            fingerprint=self.reader.fingerprint,
            origin=_origin(self.reader.source),
            read_options=self.reader.outline.options,
            notes=self.reader.notes,
            rejected_rows=self.reader.account.rejects.height,
            run=self.run.name,
            row_bytes=spilled.row_bytes,
            arrow_schema=encode_schema(layout.schema),
            columns=[
                ColumnEntry(
                    name=column.name,
                    type=str(column.dtype),
                    spelling=column.spelling,
                    placeholders=column.placeholders,
                    distinct=spilled.census.sketches[column.name].count(facts[column.name].count),
                    range=writer.ranges.get(column.name),
                )
                for column in layout
            ],
            block_rows=sizes.tolist(),
            block_bytes=[size for part in gathered for size in part.file_sizes],
        )

    def _scatter(self) -> _Spilled:
        folder, table_bytes = self.run / "spill", self.reader.outline.size
        folder.mkdir(exist_ok=True)
        layout = self.reader.layout
        size, census = self.budget.batch_bytes(table_bytes, len(layout)), Census(layout)
        works = (
            partial(
                scatter,
                folder / f"{i}.arrow",
                table_bytes // size + 1,
                census.sieve(),
                (self.seed, _SCATTER, i),
            )
            for i in count()
        )
        spills = []
        for batch in self.reader.map(
            works,
            size=size,
            runner=Runner.anywhere(self.budget.workers(size, len(layout)), self.executor),
            progress=part_of(self.progress, 0, 0.5),
            coded=repetitive_text(self.reader),
        ):
            census.add(batch.findings)
            spills += [batch.spill] if batch.spill else []
        return _Spilled(spills, census)

    def _gather(
        self, spilled: _Spilled, sizes: Integers, writer: BlockWriter
    ) -> Iterator[Gathered]:
        block_bytes = int(sizes.max(initial=1)) * spilled.row_bytes
        bucket_bytes = self.budget.batch_bytes(
            int(sizes.sum()) * spilled.row_bytes, len(writer.layout)
        )
        blocks_each = max(1, bucket_bytes // block_bytes)
        workers = self.budget.workers(blocks_each * block_bytes, len(writer.layout))
        runner = Runner.anywhere(workers, self.executor)
        buckets = self._buckets(spilled, sizes, blocks_each)
        with closing(runner.map(writer.write, buckets)) as results:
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
        hands = deal(rows, list(map(sum, groups)), np.random.default_rng((self.seed, _DEAL)))
        for first, group, (starts, counts) in zip(firsts, groups, hands, strict=True):
            held = np.flatnonzero(counts).tolist()
            slices = [spilled.spills[i].slice(int(starts[i]), int(counts[i])) for i in held]
            yield Bucket(first, group, slices, before[held].tolist(), (self.seed, _GATHER, first))

    def _write_side_files(self, gathered: list[Gathered]) -> Facts:
        layout = self.reader.layout
        facts = Facts.join(layout, (part.facts for part in gathered))
        no_rows = pl.Schema({**layout.schema, ROW: pl.Int64(), BLOCK: pl.Int64()}).to_frame()
        tail_rows = pl.concat([no_rows, *(part.tail_rows for part in gathered)], rechunk=True)
        write_frame(facts.to_frame(), self.run / "facts.parquet")
        write_frame(facts.extremes, self.run / "extremes.parquet")
        write_frame(tail_rows, self.run / "tails.parquet")
        write_frame(self.reader.account.rejects, self.run / "rejects.parquet")
        return facts
