"""One pass over a table, for its exact statistics and a bounded random sample, and its refresh.

Every row is spilled with the same chance, which only falls as a table grows. So a new file's rows
can join the earlier ones at any time, and the result is distributed as a fresh pass's would be.
The shuffle's second stage then draws the blocks from those rows. The few that it leaves over are
kept as well, since a refresh needs them all.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np
import polars as pl
import pyarrow as pa

from aliquot.engine.columns import ROW, Integers
from aliquot.engine.executor import Executor, Progress, part_of, silent
from aliquot.engine.limits import Budget
from aliquot.errors import DatasetError, SourceError, writing
from aliquot.io import storage
from aliquot.io.batches import as_codes
from aliquot.io.exchange import exchange_in
from aliquot.io.read_log import PartLog
from aliquot.io.reader import Reader
from aliquot.io.schema import CleanedBy, TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.table import REJECTS, Table
from aliquot.io.transaction import check_not_source
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.groups import to_watch
from aliquot.sampling.manifest import Manifest, Run, Sampling, check_target, new_run
from aliquot.sampling.packed_batch import PackedBatch
from aliquot.sampling.packing import gather, pack, restore, to_array, unpacked
from aliquot.sampling.refresh import Stale, Unchanged
from aliquot.sampling.reservoir import Reservoir
from aliquot.sampling.shuffle import (
    BlockWriter,
    Gathering,
    bundled,
    manifest_of,
    packed_row_bytes,
    repetitive_text,
)
from aliquot.sampling.sketches import BLOCK, MAX_BYTES, Cutoffs, TableSketch, tail_size
from aliquot.sampling.summary import Renumbering, Summary, first_rows
from aliquot.sampling.tail_index import TailIndex

SHARE, FEWEST_ROWS, MOST_ROWS, MOST_BYTES = 0.1, 10**6, 5 * 10**6, 5 * 10**8
_OVERESTIMATE = 1.15
_FEWEST_CANDIDATES = 20_000
_BATCH_BYTES = 80 * 10**6
"""Less would leave the threads waiting for each other's Python, of which each batch has the same."""
_BATCH_ROWS = 10**6
"""More narrow rows would pass the budget, as each cell is hashed and measured in eight bytes."""
_DRAW, _SPILL = 3, 4
"""Keeps the random streams apart, from each other and from the shuffle's."""


def rows_to_keep(rows: int, row_bytes: int, keep: int | None) -> int:
    usual = min(max(round(SHARE * rows), FEWEST_ROWS), MOST_ROWS, MOST_BYTES // row_bytes)
    return min(rows, keep or max(usual, 1))


def rate_for(rows: int, row_bytes: int, keep: int | None) -> float:
    """The chance for each row that all but surely gives enough of them."""
    wanted = rows_to_keep(rows, row_bytes, keep)
    return min(1.0, (wanted + 5 * math.sqrt(wanted) + 10) / max(rows, 1))


def disk_needed(reader: Reader, keep: int | None = None) -> int:
    """The spill holds the sample's rows, and the blocks take up to as much again."""
    row_bytes = packed_row_bytes(reader)
    return 2 * row_bytes * rows_to_keep(reader.info.rows, row_bytes, keep)


def sample_table(
    source: Table,
    target: AnyPath,
    *,
    memory: int,
    keep: int | None = None,
    block_rows: int | None = None,
    seed: int = 0,
    earlier: Blocks | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    executor: futures.Executor | None = None,
) -> Manifest:
    """Of an `earlier` dataset of this table, whatever is still true is taken over."""
    check_not_source(target, source.paths)
    check_target(target, overwrite=overwrite)
    progress("Reading", 0.0)
    where = Executor.anywhere(pool=executor)
    with new_run(target, overwrite=overwrite) as run, writing(target):
        job = _Job(source, run, Budget(memory), keep, block_rows, seed, where, progress)
        if earlier is not None:
            # Whatever is wrong with the table itself will show again in the fresh pass.
            with suppress(Stale, DatasetError, SourceError):
                return job.refresh(Unchanged.of(earlier, source.versions()))
        return job.fresh()


@dataclass(frozen=True)
class _Summarised:
    """What a batch adds. Its rows are numbered from its first, unless the source numbers them."""

    rows: int
    sketch: TableSketch
    stats: BlockStats
    candidates: pl.DataFrame | None
    drawn: pa.Table


def _summarise(cutoffs: Cutoffs, rate: float, seed: tuple[int, ...], batch: Batch) -> _Summarised:
    rows, schema = batch.stored(), batch.schema
    packed = PackedBatch(schema, pack(rows[schema.names], has_views=True))
    sketch, stats = cutoffs.sketch(packed), BlockStats.of_batch(packed, [rows.height])
    numbers = rows[ROW].cast(pl.Int64).to_numpy() if ROW in rows.columns else np.arange(rows.height)

    def taken(places: Integers) -> list[pa.Array]:
        return [*gather(packed.arrays, places), to_array(numbers[places])]

    rng, candidates = np.random.default_rng((*seed, batch.index)), None
    drawn = np.sort(rng.choice(rows.height, rng.binomial(rows.height, rate), False, shuffle=False))
    if len(places := TailIndex.widest(sketch, cutoffs).find(packed)):
        candidates = restore(unpacked(taken(places), schema), schema)
    return _Summarised(rows.height, sketch, stats, candidates, bundled(taken(drawn), schema))


@dataclass
class _Pass(Aggregate[_Summarised | None, "_Pass"]):
    """One attempt at the parts that are not known yet. It gathers its states as they come."""

    reader: Reader
    summary: Summary
    reservoir: Reservoir
    rate: float
    """The chance with which the workers draw a row."""
    seed: tuple[int, ...]
    keep: int | None
    known_before: dict[str, int]
    """For each part, the rows of the known parts that precede it."""

    def __post_init__(self) -> None:
        self.coded = repetitive_text(self.reader)
        self._first_row_bytes = packed_row_bytes(self.reader)
        self._known_rows = sum(part.rows for part in self.summary.parts.values())

    def partial(self, batch: Batch) -> None:
        """Of the batch of no rows, as `partials` has the others."""

    def partials(self) -> Iterator[Callable[[Batch], _Summarised]]:
        while True:
            yield partial(_summarise, self.summary.sketch.cutoffs(), self.rate, self.seed)

    def fold(self, states: Iterator[_Summarised | None]) -> None:
        reader = self.reader
        for state in filter(None, states):
            name, part = next(reversed(reader.log.parts.items()))
            in_part, in_table = part.rows - state.rows, reader.log.rows - state.rows
            if reader.is_numbered:
                in_part = in_table = 0
            self.summary.add(name, state.sketch, state.stats)
            if state.candidates is not None:
                self.summary.add_candidates(name, state.candidates, in_part)
            # There may prove to be more rows than were expected, or longer ones.
            self.reservoir.lower(rate_for(self.rows, self.row_bytes, self.keep))
            self.reservoir.add(state.drawn, self.rate, in_table + self.known_before[name])

    @property
    def rows(self) -> int:
        return self._known_rows + self.reader.log.rows

    @property
    def row_bytes(self) -> int:
        return max(self._first_row_bytes, self.reservoir.row_bytes)

    def result(self, state: _Summarised | None, sample: Sample) -> "_Pass":
        return self


@dataclass(frozen=True)
class _Job:
    source: Table
    run: Run
    budget: Budget
    keep: int | None
    block_rows: int | None
    seed: int
    executor: Executor
    progress: Progress

    def fresh(self) -> Manifest:
        reader = Reader(self.source, known={})
        storage.check_disk(disk_needed(reader, self.keep), self.run.folder.parent)
        done = self._read(reader, _fewest(reader))
        if self._is_short(done, is_strict=self.keep is not None):
            done = self._read(reader, done.rows)
        return self._write(done)

    def refresh(self, unchanged: Unchanged) -> Manifest:
        known = unchanged.logs
        reader = Reader(self.source, known)
        # Too low a rate could only be mended by reading everything.
        done = self._read(
            reader, sum(log.rows for log in known.values()) + _fewest(reader) // 4, unchanged
        )
        if self._is_short(done, is_strict=False) or not _has_fresh_columns(done, unchanged):
            raise Stale
        self._add_earlier(done, unchanged)
        return self._write(done, unchanged)

    def _is_short(self, done: _Pass, *, is_strict: bool) -> bool:
        """Whether the table proved so much smaller than expected that too few rows were drawn."""
        wanted = rate_for(done.rows, done.row_bytes, self.keep)
        return done.rate < (wanted if is_strict or wanted == 1 else wanted / 2)

    def _read(self, reader: Reader, expected: int, unchanged: Unchanged | None = None) -> _Pass:
        row_bytes, versions = packed_row_bytes(reader), self.source.versions()
        rate, known = rate_for(expected, row_bytes, self.keep), {}
        if unchanged:
            rate, known = min(rate, unchanged.sampling.rate), unchanged.parts
        sizes = (known[name].rows if name in known else 0 for name in versions)
        known_before = dict(zip(versions, accumulate(sizes, initial=0), strict=False))
        seed = (self.seed, _refreshes(unchanged))
        size = self.budget.batch_bytes(0, len(reader.schema), least=_batch_bytes(reader))

        def attempt() -> _Pass:
            schema, folder = reader.schema, self.run.folder / "spill"
            if unchanged:
                summary = unchanged.summary(schema, row_bytes)
            else:
                sketch = TableSketch.empty(schema, _tail_size(schema, expected, row_bytes))
                summary = Summary(sketch.watching(to_watch(schema, reader.head), row_bytes))
            rng = np.random.default_rng((*seed, _SPILL))
            reservoir = Reservoir(folder, size // 4, rng, rate)
            return _Pass(reader, summary, reservoir, rate, (*seed, _DRAW), self.keep, known_before)

        (self.run.folder / "spill").mkdir(exist_ok=True)
        unread = reader.source
        with exchange_in(self.run.folder) as exchange:
            reader.source = unread.for_workers(exchange)
            done = execute(
                reader,
                attempt,
                budget=self.budget,
                batch_bytes=size,
                executor=self.executor,
                progress=part_of(self.progress, 0, 0.8),
            )
        reader.source = unread
        done.summary.finish(reader.log.parts, versions, reader.info.part_notes)
        return done

    def _add_earlier(self, done: _Pass, unchanged: Unchanged) -> None:
        old, schema = unchanged.blocks, done.reader.schema
        renumbering = Renumbering.of(first_rows(unchanged.file.parts), unchanged.now(done.summary))

        def read(index: int) -> pa.Table:
            rows = renumbering.apply(old.read(index, [*old.schema.names, ROW]), schema)
            return bundled(pack(rows.with_columns(as_codes(done.coded))), schema)

        files = range(len(old) + bool(unchanged.sampling.spare_rows))
        for rows in Executor().map(read, files):
            done.reservoir.add(rows, unchanged.sampling.rate)
            self.progress("Drawing the sample again", 0.8)

    def _write(self, done: _Pass, unchanged: Unchanged | None = None) -> Manifest:
        reader, summary, reservoir, rows = done.reader, done.summary, done.reservoir, done.rows
        spills = reservoir.sample()
        schema, row_bytes = reader.schema, reservoir.row_bytes
        drawn = sum(spill.rows for spill in spills)
        kept = min(drawn, rows_to_keep(rows, done.row_bytes, self.keep))
        sizes = self.budget.block_sizes(kept, row_bytes, len(schema), self.block_rows)

        index = TailIndex.chosen(summary.sketch, rows, row_bytes)
        writer = BlockWriter.of(self.run.folder, summary.sketch, index, sizes)
        gathering = Gathering(spills, row_bytes, self.seed, self.budget, self.executor)
        written = gathering.write(
            replace(writer, measures=kept == rows),
            np.append(sizes, drawn - kept) if drawn > kept else sizes,
            part_of(self.progress, 0.8, 1),
        )
        storage.remove_tree(self.run.folder / "spill")

        stats = written.stats if kept == rows else summary.stats().total()
        in_blocks = written.tail_rows.filter(pl.col(BLOCK) < len(sizes))
        others = index.among(summary.numbered_candidates()).join(in_blocks, ROW, "anti")
        tail_rows = in_blocks.vstack(
            others.sort(ROW).with_columns(pl.lit(-1, pl.Int64).alias(BLOCK))
        )
        self._complete_log(reader, summary, unchanged.logs if unchanged else {})
        sampling = Sampling(
            keep=self.keep,
            rate=reservoir.rate,
            refreshes=_refreshes(unchanged),
            spare_rows=drawn - kept,
            spare_bytes=sum(written.file_sizes[len(sizes) :]),
        )
        manifest = manifest_of(self.source, reader, summary.sketch, index, stats, self.run)(
            seed=self.seed,
            row_bytes=row_bytes,
            wanted_block_rows=self.block_rows,
            block_rows=sizes.tolist(),
            block_bytes=written.file_sizes[: len(sizes)],
            table_rows=rows if kept < rows else None,
            sampling=sampling,
            cleanings=self._cleanings(reader.source, unchanged),
        )
        summary.write(self.run.folder)
        self.run.commit(manifest, stats, tail_rows, reader.log.rejects, summary.sketch.groups)
        return manifest

    def _cleanings(self, new: Table, unchanged: Unchanged | None) -> list[CleanedBy]:
        """Known parts are opened again only if they were not all cleaned alike."""
        if unchanged is None or len(known := unchanged.blocks.cleanings() or [[]]) > 1:
            return self.source.cleanings()
        return known + [own for own in new.cleanings() if own not in known]

    def _complete_log(self, reader: Reader, summary: Summary, known: dict[str, PartLog]) -> None:
        """So that the reader's notes are of the whole table."""
        logs = list(map((known | reader.log.parts).__getitem__, summary.parts))
        rejects = [REJECTS.to_frame(), *(log.rejects for log in logs), self.source.rejects()]
        reader.log.rejects = pl.concat(rejects, rechunk=True)
        reader.log.empty_rows = sum(log.empty_rows for log in logs)
        notes = [note for part in summary.parts.values() for note in part.notes]
        reader.info = replace(reader.info, notes=tuple(dict.fromkeys([*notes, *reader.info.notes])))


def _has_fresh_columns(done: _Pass, unchanged: Unchanged) -> bool:
    """Whether a fresh pass would give them in this order, and would unite none that differ in case."""
    names, old = done.reader.schema.names, unchanged.blocks.schema
    folded, by_parts = Counter(map(str.casefold, names)), done.summary.names()
    is_respelled = any(folded[name.casefold()] > 1 for name in names if name not in old)
    return names[: len(by_parts)] == by_parts and not is_respelled


def _refreshes(unchanged: Unchanged | None) -> int:
    """How many there have been, this one included."""
    return unchanged.sampling.refreshes + 1 if unchanged else 0


def _batch_bytes(reader: Reader) -> int:
    info = reader.info
    return min(_BATCH_BYTES, _BATCH_ROWS * info.row_bytes) if info.rows else _BATCH_BYTES


def _fewest(reader: Reader) -> int:
    """How many rows it has to read, unless its estimate is far too high."""
    return int(reader.info.rows / _OVERESTIMATE)


def _tail_size(schema: TableSchema, rows: int, row_bytes: int) -> int:
    """The whole rows of every tail are held until the pass ends, so wide tables get short ones."""
    room = min(max(_FEWEST_CANDIDATES, rows // 100), MAX_BYTES // row_bytes)
    return min(tail_size(len(schema)), 1 + room // (2 * len(schema.of_kind("number")) or 1))
