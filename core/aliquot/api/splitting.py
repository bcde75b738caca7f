"""Splitting a table or a stream, and checking parts from anywhere."""

import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import polars as pl
import pyarrow as pa

from aliquot.api import tables, workspace
from aliquot.api.dataset import Dataset
from aliquot.api.inputs import TableLike, as_table, scheduler_of
from aliquot.engine.columns import ROW
from aliquot.engine.executor import Executor, Progress, Scheduler, cluster, silent
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY, Budget
from aliquot.engine.results import Result
from aliquot.errors import AliquotError, OutputError, writing
from aliquot.io import storage
from aliquot.io.delimited import CsvPipe
from aliquot.io.files import is_same_version
from aliquot.io.frames import FrameTable, without_reserved
from aliquot.io.listing import checksum_of
from aliquot.io.options import ReadOptions
from aliquot.io.reader import Reader
from aliquot.io.storage import AnyPath, Location, locate
from aliquot.io.table import Table
from aliquot.io.transaction import Transaction
from aliquot.sampling.blocks import Blocks
from aliquot.splitting.config import Format, Roles, SplitConfig, SplitManifest
from aliquot.splitting.keys import PARTITION_ROWS
from aliquot.splitting.parts import Parts, csv_options, keep_rejects, label, split_stream
from aliquot.splitting.report import SplitReport, check_parts
from aliquot.splitting.splitter import split_blocks, split_rows

Columns: TypeAlias = str | Sequence[str] | None
Stream: TypeAlias = "IO[bytes] | Iterable[TableLike]"


@dataclass(frozen=True, repr=False)
class Split(Result):
    """The parts in a folder, and how they were made."""

    path: AnyPath
    manifest: SplitManifest
    scheduler: Scheduler = field(default=None, compare=False)

    def __repr__(self) -> str:
        return "\n".join([f"Split({str(self.path)!r}: {self.sizes})", *self.notes])

    @property
    def sizes(self) -> dict[str, int]:
        return self.manifest.rows

    @property
    def notes(self) -> list[str]:
        return self.manifest.notes

    @property
    def paths(self) -> dict[str, AnyPath]:
        return {name: self.path / name for name in self.sizes}

    @property
    def datasets(self) -> dict[str, Dataset]:
        """The parts of a split by blocks."""
        return {
            name: tables.open(path, scheduler=self.scheduler) for name, path in self.paths.items()
        }

    def scan(self, *parts: str) -> pl.LazyFrame:
        """The rows of one part, or of several, such as all folds but one."""
        if not parts or not set(parts) <= set(self.sizes):
            raise AliquotError(f"Cannot scan {list(parts)}. The parts are {list(self.sizes)}.")
        if (csv := self.manifest.csv_options) is None:
            return pl.concat([tables.scan(self.paths[p]) for p in parts], how="vertical_relaxed")
        # All parts together settle the types, as they did in the source.
        whole = Reader(as_table(self.path, csv.model_dump()))
        whole.settle_types()
        readers = [
            Reader(as_table(self.paths[p], csv.model_dump())) for p in parts if self.sizes[p]
        ]
        for reader in readers:
            reader.assume(whole.schema)
        return pl.concat([whole.schema.stored.to_frame().lazy(), *map(Reader.lazy, readers)])

    def to_frame(self) -> pl.DataFrame:
        """Each part's rows, their share of those in parts, and the share that was asked for."""
        asked = map(float, self.manifest.recipe.shares.values())
        frame = pl.DataFrame({"part": list(self.sizes), "rows": list(self.sizes.values())})
        return frame.with_columns(share=pl.col("rows") / pl.sum("rows"), asked=pl.Series(asked))

    def to_json(self) -> str:
        summary = self.manifest.model_dump(mode="json", exclude={"partitions", "csv_checksums"})
        return json.dumps({"path": str(self.path), **summary}, ensure_ascii=False)

    def apportioning(self) -> pl.DataFrame:
        """What each partition, a fixed run of source rows, gave to each part, beside its quota."""
        total = sum(self.sizes.values())
        lines = [
            (index, index * PARTITION_ROWS, name, sum(counts) * size / total, rows)
            for index, counts in enumerate(self.manifest.partitions)
            for (name, size), rows in zip(self.sizes.items(), counts, strict=True)
        ]
        return pl.DataFrame(
            lines, ["partition", "first_row", "part", "quota", "rows"], orient="row"
        )

    @cached_property
    def report(self) -> SplitReport:
        """Sizes, class balance, drift and leaks. The parts are read for it on first use."""
        return self.check()

    def check(
        self, *, memory: int | str = DEFAULT_MEMORY, progress: Progress = silent
    ) -> SplitReport:
        """Make the report afresh."""
        recipe = self.manifest.recipe
        return check_split(
            {name: self._source(name) for name in self.sizes},
            stratify=recipe.stratify,
            bins=recipe.bins,
            group=recipe.group or recipe.key,
            time=recipe.time,
            memory=memory,
            scheduler=self.scheduler,
            progress=progress,
        )

    def repeat(
        self, target: Location, source: "TableLike | Stream | None" = None, **how: Any
    ) -> "Split":
        """Split the same table again, or another `source` in the same way."""
        read = self.manifest.read_options.model_dump(exclude_defaults=True)
        if source is None:
            if (source := self.manifest.source) is None:
                raise AliquotError(f"{self.path} was not split from files. Give the source.")
            if not is_same_version(as_table(source, read), self.manifest.fingerprint):
                raise AliquotError(
                    f"{source} has changed since it was split. Give it as the source to split it "
                    "as it is now."
                )
        own: dict[str, Any] = {"scheduler": self.scheduler}
        return split(source, target, **self.manifest.recipe.options, **(read | own | how))

    def _source(self, name: str) -> Table | pl.DataFrame:
        csv = self.manifest.csv_options
        if csv and not csv.header and not self.sizes[name]:  # Its file is empty.
            return self.scan(name).collect()
        return as_table(self.paths[name], csv.model_dump() if csv else {})


def split(
    source: "TableLike | Stream",
    target: Location,
    *,
    sizes: Mapping[str, float] | None = None,
    folds: int | None = None,
    stratify: Columns = None,
    bins: int | None = None,
    min_per_class: int = 0,
    group: Columns = None,
    duplicates_together: bool = False,
    time: str | None = None,
    gap: timedelta | float | str | None = None,
    blocks: bool = False,
    key: Columns = None,
    coin: bool = False,
    seed: int = 0,
    format: Format | None = None,
    memory: int | str = DEFAULT_MEMORY,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Any,
) -> Split:
    """Write a table's rows to one folder in `target` for each part, by default 80% and 20%.

    Sizes are exact, and the table and the seed alone fix each row's part.

    - `stratify` keeps every class's share in each part. `bins` cuts a number into classes.
    - `group` keeps rows with the same value in one part, and `duplicates_together` identical ones.
    - `time` puts the parts one after the other, and leaves out the `gap` before each cut.
    - `blocks` deals out a dataset's whole blocks, and gives datasets.
    - `key` and `coin` give sizes that are only near, but a row keeps its part as the table grows.
      They alone can split a stream: an iterator of frames, or CSV from a binary file object.
    """
    recipe = SplitConfig.of(
        sizes=sizes,
        folds=folds,
        stratify=stratify,
        bins=bins,
        min_per_class=min_per_class,
        group=group,
        duplicates_together=duplicates_together,
        time=time,
        gap=gap,
        blocks=blocks,
        key=key,
        coin=coin,
        seed=seed,
        format=format,
    )
    path, budget = locate(target).absolute(), Budget(parse_bytes(memory))
    with cluster(scheduler := scheduler_of(source, scheduler)):
        origin: dict[str, Any] = {"read_options": ReadOptions.of(read)}
        table = None if _is_stream(source) else _read_once(cast("TableLike", source), read)
        if table is not None:
            origin |= {"source": _location(source), "fingerprint": table.fingerprint()}
            _check_apart(table, path, recipe)
        with Transaction(overwrite=overwrite) as transaction:
            folder = transaction.folder(path)
            if table is None:
                manifest = _split_stream(cast("Stream", source), folder, recipe, read, progress)
            elif recipe.blocks:
                manifest = split_blocks(table, folder, recipe)
            else:
                manifest = split_rows(table, folder, recipe, budget, progress)
            if csv := manifest.csv_options:
                parts = Parts(folder, list(recipe.shares), csv)
                sums = Executor.anywhere().map(checksum_of, map(parts.path, parts.names))
                origin["csv_checksums"] = dict(zip(parts.names, sums, strict=True))
            manifest = manifest.model_copy(update=origin)
            manifest.save(folder)
    return Split(path, manifest, scheduler)


def split_batches(
    batches: Stream,
    *,
    sizes: Mapping[str, float] | None = None,
    folds: int | None = None,
    key: Columns = None,
    seed: int = 0,
    **read: Any,
) -> Iterator[dict[str, pl.DataFrame]]:
    """Yield each batch of an endless stream as its parts, by the hash of `key` or else a coin."""
    recipe = SplitConfig.of(sizes=sizes, folds=folds, key=key, seed=seed)
    return (
        {name: rows.filter(pl.Series(labels == part)) for part, name in enumerate(recipe.shares)}
        for rows, labels in label(_frames(batches, read), recipe)
    )


def open_split(path: Location, *, scheduler: Scheduler = None) -> Split:
    """Open a folder that `split` wrote."""
    folder = locate(path).absolute()
    return Split(folder, SplitManifest.load(folder), scheduler)


def check_split(
    parts: Mapping[str, TableLike],
    *,
    stratify: Columns = None,
    bins: int | None = None,
    group: Columns = None,
    time: str | None = None,
    memory: int | str = DEFAULT_MEMORY,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Any,
) -> SplitReport:
    """Compare any tables with the first: their sizes, classes, drift, and what they share."""
    if not isinstance(parts, Mapping) or len(parts) < 2:
        raise AliquotError("Give two or more tables by name, as in {'train': ..., 'test': ...}.")
    roles = Roles.of(stratify=stratify, bins=bins, group=group, time=time)
    budget, home = Budget(parse_bytes(memory)), workspace.folder("scratch")
    with cluster(scheduler), writing(home), storage.local_scratch(home) as scratch:
        sources = {str(name): as_table(part, read) for name, part in parts.items()}
        return check_parts(sources, roles, Path(scratch), budget, progress)


def _is_stream(source: object) -> bool:
    return isinstance(source, Iterator | list | tuple | pa.RecordBatchReader)


def _read_once(table: TableLike, read: dict[str, Any]) -> Table:
    if isinstance(table, pl.LazyFrame):
        # A query's order may differ between two runs. Numbered rows are read once, and spilled.
        numbered = without_reserved(table).with_columns(pl.int_range(pl.len()).alias(ROW))
        return FrameTable(numbered, ReadOptions.of(read))
    return as_table(table, read)


def _location(source: object) -> str | None:
    """Where the very same table can be opened again. A view of a dataset has no such place."""
    place = source.path if isinstance(source, Dataset) and type(source.blocks) is Blocks else source
    return workspace.Entry.of(place).location if storage.is_location(place) else None


def _check_apart(table: Table, target: AnyPath, recipe: SplitConfig) -> None:
    parts = Parts(target, list(recipe.shares), ReadOptions() if recipe.format == "csv" else None)
    table.check_apart(target, [] if recipe.blocks else list(map(parts.path, parts.names)))
    if table.blocks is not None and storage.is_within(target, table.blocks.folder):
        raise OutputError(f"{target} is inside the source, {table.name}. Choose another path.")


def _frames(stream: Stream, read: dict[str, Any]) -> Iterable[pl.DataFrame]:
    if isinstance(stream, CsvPipe):
        return stream
    if isinstance(stream, io.IOBase):
        binary = cast("IO[bytes]", getattr(stream, "buffer", None) or stream)
        return CsvPipe(binary, ReadOptions.of(read))
    return (_frame(batch, read) for batch in stream)


def _frame(batch: Any, read: dict[str, Any]) -> pl.DataFrame:
    if isinstance(batch, pl.DataFrame):
        return batch
    if isinstance(batch, str | bytes | os.PathLike):
        raise AliquotError(
            f"A stream's batch must be a frame, not a {type(batch).__name__}. "
            "For several files, give their folder or a pattern."
        )
    table = pa.table(batch) if isinstance(batch, pa.RecordBatch) else batch
    return Reader(as_table(table, read)).collect()


def _split_stream(
    stream: Stream, folder: AnyPath, recipe: SplitConfig, read: dict[str, Any], progress: Progress
) -> SplitManifest:
    recipe = recipe.for_stream()
    frames = _frames(stream, read)
    if not isinstance(frames, CsvPipe):
        csv = csv_options(ReadOptions()) if recipe.format == "csv" else None
        return split_stream(frames, folder, recipe, csv, progress)
    csv = None if recipe.format == "parquet" else csv_options(frames.info.options)
    manifest = split_stream(frames, folder, recipe, csv, progress)
    notes = [*frames.notes, *keep_rejects(frames.account.rejects, folder)]
    return manifest.model_copy(update={"notes": notes})
