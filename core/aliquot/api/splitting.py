"""Splitting a table or a stream, and checking parts from anywhere."""

import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import IO, Annotated, Any, TypeAlias, Unpack, cast

import polars as pl
import pyarrow as pa
from propcache.api import cached_property

from aliquot.api import tables
from aliquot.api.dataset import Dataset
from aliquot.api.inputs import TableLike, as_table, is_table, scheduler_of
from aliquot.engine.columns import ROW
from aliquot.engine.executor import Progress, Scheduler, cluster, silent
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY, Budget
from aliquot.engine.options import Columns, Seed, Size, validated
from aliquot.engine.results import Result
from aliquot.errors import AliquotError, writing
from aliquot.io import storage
from aliquot.io.delimited import CsvPipe
from aliquot.io.files import change_since, is_same_version
from aliquot.io.frames import FrameTable, without_reserved
from aliquot.io.locations import canonical, is_file_list
from aliquot.io.options import ReadKeywords, ReadOptions
from aliquot.io.reader import Reader
from aliquot.io.storage import AnyPath, Location, cache_folder, locate
from aliquot.io.table import Table
from aliquot.io.transaction import Transaction
from aliquot.io.views import settled
from aliquot.splitting.assignment import assign_stream
from aliquot.splitting.config import (
    Bins,
    Folds,
    Format,
    Minimum,
    Roles,
    Sizes,
    SplitConfig,
    SplitManifest,
)
from aliquot.splitting.keys import PARTITION_ROWS
from aliquot.splitting.report import SplitReport, check_parts
from aliquot.splitting.splitter import check_apart, split_blocks, split_rows, split_stream


def _is_stream(given: object) -> bool:
    return isinstance(given, Iterable) and not (is_table(given) or isinstance(given, Mapping))


def _has_batches(given: object) -> bool:
    """An iterator of frames may also offer itself as one Arrow stream."""
    return _is_stream(given) or isinstance(given, Iterator | pa.RecordBatchReader)


def _are_named_tables(given: object) -> bool:
    return isinstance(given, Mapping) and len(given) > 1 and all(map(is_table, given.values()))


Stream: TypeAlias = Annotated[
    "IO[bytes] | Iterable[TableLike]",
    _has_batches,
    "an iterator of frames, or a binary file of CSV",
]
NamedTables: TypeAlias = Annotated[
    "Mapping[str, TableLike]",
    _are_named_tables,
    "two or more tables by name, as in {'train': ..., 'test': ...}",
]


@dataclass(frozen=True, repr=False)
class Split(Result):
    """The parts in a folder, and how they were made.

    >>> parts = aq.split(pl.DataFrame({"id": range(10)}), "parts")
    >>> parts.sizes
    {'train': 8, 'test': 2}
    """

    path: AnyPath
    manifest: SplitManifest
    scheduler: Scheduler = field(default=None, compare=False)

    @property
    def sizes(self) -> dict[str, int]:
        """Each part's rows."""
        return self.manifest.rows

    @property
    def notes(self) -> list[str]:
        """How the table was read, and where the split differs from what was asked."""
        return self.manifest.notes

    @property
    def paths(self) -> dict[str, AnyPath]:
        """Each part's folder."""
        return {name: self.path / name for name in self.sizes}

    @property
    def datasets(self) -> dict[str, Dataset]:
        """The parts of a split by blocks."""
        return {
            name: tables.open(path, scheduler=self.scheduler) for name, path in self.paths.items()
        }

    @validated
    def scan(self, *parts: str) -> pl.LazyFrame:
        """The rows of one part, or of several, such as all folds but one.

        >>> parts.scan("test").collect().height
        2
        """
        if not parts or not set(parts) <= set(self.sizes):
            raise AliquotError(f"Cannot scan {list(parts)}. The parts are {list(self.sizes)}.")
        if (csv := self.manifest.csv_options) is None:
            return pl.concat([tables.scan(self.paths[p]) for p in parts], how="vertical_relaxed")
        # All parts together settle the types, as they did in the source.
        whole = Reader(as_table(self.path, csv.model_dump()))
        whole.infer_schema()
        frames = [whole.schema.stored.to_frame().lazy()]
        for part in filter(self.sizes.get, parts):
            table = as_table(self.paths[part], csv.model_dump())
            frames.append(Reader(settled(table, whole.schema, self.sizes[part])).scan())
        return pl.concat(frames)

    def to_frame(self) -> pl.DataFrame:
        """Each part's rows, their share of those in parts, and the share that was asked for.

        >>> parts.to_frame().rows()
        [('train', 8, 0.8, 0.8), ('test', 2, 0.2, 0.2)]
        """
        asked = map(float, self.manifest.recipe.shares.values())
        frame = pl.DataFrame({"part": list(self.sizes), "rows": list(self.sizes.values())})
        return frame.with_columns(share=pl.col("rows") / pl.sum("rows"), asked=pl.Series(asked))

    def to_json(self) -> str:
        """The folder, the options and the outcome.

        >>> parts.to_json()
        '{"path": ..., "rows": {"train": 8, "test": 2}, ...}'
        """
        bulky = {"partitions", "csv_checksums", "cleaned_by"}
        summary = self.manifest.model_dump(mode="json", exclude=bulky)
        return json.dumps({"path": str(self.path), **summary}, ensure_ascii=False)

    def apportioning(self) -> pl.DataFrame:
        """What each partition, a fixed run of source rows, gave to each part, beside its quota.

        >>> parts.apportioning().select("partition", "part", "quota", "rows").rows()
        [(0, 'train', 8.0, 8), (0, 'test', 2.0, 2)]
        """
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

    @validated
    def check(self, *, memory: Size = DEFAULT_MEMORY, progress: Progress = silent) -> SplitReport:
        """Make the report afresh, within the budget `memory`.

        >>> parts.check().passed
        True
        """
        config = self.manifest.recipe
        return check_split(
            {name: self._source(name) for name in self.sizes},
            stratify=config.stratify,
            bins=config.bins,
            group=config.group or config.key,
            time=config.time,
            memory=memory,
            scheduler=self.scheduler,
            progress=progress,
        )

    @validated
    def repeat(
        self,
        target: Location,
        source: TableLike | Stream | None = None,
        *,
        memory: Size = DEFAULT_MEMORY,
        overwrite: bool = False,
        scheduler: Scheduler = None,
        progress: Progress = silent,
        **read: Unpack[ReadKeywords],
    ) -> "Split":
        """Split the same table again into `target`, or another `source` in the same way.

        The further options are those of `aq.split` that do not decide a row's part.

        >>> parts.repeat("again", pl.DataFrame({"id": range(100)})).sizes
        {'train': 80, 'test': 20}
        """
        known = self.manifest
        first_read = known.read_options.model_dump(exclude_defaults=True)
        if source is None:
            if (source := known.source) is None:
                raise AliquotError(f"{self.path} was not split from files. Give the source.")
            if not is_same_version(table := as_table(source, first_read), known.fingerprint):
                raise AliquotError(
                    f"{table.name} {change_since(table, known.fingerprint)} since it was split. Give "
                    "it as the source to split it as it is now."
                )
        return split(
            source,
            target,
            memory=memory,
            overwrite=overwrite,
            scheduler=scheduler or self.scheduler,
            progress=progress,
            **{**known.recipe.options, **first_read, **read},
        )

    def _source(self, name: str) -> Table | pl.DataFrame:
        csv = self.manifest.csv_options
        if csv and not csv.header and not self.sizes[name]:  # Its file is empty.
            return self.scan(name).collect()
        return as_table(self.paths[name], csv.model_dump() if csv else {})


@validated
def split(
    source: TableLike | Stream,
    target: Location,
    *,
    sizes: Sizes | None = None,
    folds: Folds | None = None,
    stratify: Columns | None = None,
    bins: Bins | None = None,
    min_per_class: Minimum = 0,
    group: Columns | None = None,
    duplicates_together: bool = False,
    time: str | None = None,
    gap: timedelta | float | str | None = None,
    blocks: bool = False,
    key: Columns | None = None,
    coin: bool = False,
    seed: Seed = 0,
    format: Format | None = None,
    memory: Size = DEFAULT_MEMORY,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> Split:
    """Write a table's rows to one folder in `target` for each part, by default 80% and 20%.

    Sizes are exact, and the table and the seed alone fix each row's part.

    Args:
        source: Any table, read with the options of `aq.scan`. Or a stream, which passes once and
            is split by `key` or `coin`: an iterator of frames, or CSV from a binary file object.
        target: The folder for the parts. An earlier split is replaced only with `overwrite`.
        sizes: Each part's share of the rows, by its name.
        folds: This many equal parts instead.
        stratify: Columns whose classes keep their shares in each part.
        bins: Cut stratified numbers and times into this many classes.
        min_per_class: The fewest rows of each class in each part.
        group: Columns whose equal values stay in one part.
        duplicates_together: Keep identical rows in one part.
        time: A column by which the parts follow each other.
        gap: Leave out this much time before each cut, like "7d".
        blocks: Assign a dataset's whole blocks, and give datasets.
        key: Columns whose hash decides the part. Sizes are then only near, but a row keeps its
            part as the table grows.
        coin: Assign each row at random by itself, with the same effect.
        format: parquet, or csv, which is the default for a stream of CSV.
        memory: The memory budget.
        scheduler: A Dask cluster to do the work.

    >>> parts = aq.split(demo.weather(), "parts", folds=3, group="origin")
    >>> parts.scan("fold-1").collect()["origin"].n_unique()
    1
    """
    config = SplitConfig.of(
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
    origin: dict[str, Any] = {"read_options": ReadOptions.of(**read)}
    scheduler = scheduler_of(source, scheduler)
    with cluster(scheduler), Transaction(overwrite=overwrite) as transaction:
        if _is_stream(source):
            folder, config = transaction.folder(path), config.for_stream()
            manifest = split_stream(_frames(cast(Stream, source), read), folder, config, progress)
        else:
            table = _read_once(cast(TableLike, source), read)
            origin |= {"source": _location(source, table), "fingerprint": table.fingerprint()}
            check_apart(table, path, config)
            folder = transaction.folder(path)
            if blocks:
                manifest = split_blocks(table, folder, config)
            else:
                manifest = split_rows(table, folder, config, budget, progress)
        manifest = manifest.model_copy(update=origin)
        manifest.save(folder)
    return Split(path, manifest, scheduler)


@validated
def split_batches(
    batches: Stream,
    *,
    sizes: Sizes | None = None,
    folds: Folds | None = None,
    key: Columns | None = None,
    seed: Seed = 0,
    **read: Unpack[ReadKeywords],
) -> Iterator[dict[str, pl.DataFrame]]:
    """Yield each batch of an endless stream as its parts, with nothing written.

    Args:
        batches: An iterator of frames, or CSV from a binary file object, read with the options of
            `aq.scan`.
        sizes: Each part's share of the rows, by default 80% and 20%. They are only near.
        folds: This many equal parts instead.
        key: Columns whose hash decides the part. Without it, each row is assigned at random.

    >>> batches = pl.DataFrame({"user": [1, 2, 3, 1, 2, 3]}).iter_slices(3)
    >>> [parts["fold-1"]["user"].to_list() for parts in aq.split_batches(batches, folds=2, key="user")]
    [[1], [1]]
    """
    config = SplitConfig.of(sizes=sizes, folds=folds, key=key, seed=seed)
    return (
        {name: rows.filter(pl.Series(labels == part)) for part, name in enumerate(config.shares)}
        for rows, labels in assign_stream(_frames(batches, read), config)
    )


@validated
def open_split(path: Location, *, scheduler: Scheduler = None) -> Split:
    """Open a folder that `split` wrote. With a `scheduler`, a Dask cluster makes its report.

    >>> _ = aq.split(pl.DataFrame({"id": range(10)}), "parts")
    >>> aq.open_split("parts").sizes
    {'train': 8, 'test': 2}
    """
    folder = locate(path).absolute()
    return Split(folder, SplitManifest.load(folder), scheduler)


@validated
def check_split(
    parts: NamedTables,
    *,
    stratify: Columns | None = None,
    bins: Bins | None = None,
    group: Columns | None = None,
    time: str | None = None,
    memory: Size = DEFAULT_MEMORY,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> SplitReport:
    """Compare any tables with the first: their sizes, classes, drift, and what they share.

    Args:
        parts: Two or more tables by name, read with the options of `aq.scan`.
        stratify: Columns whose classes are counted in each part.
        bins: Cut stratified numbers and times into this many classes.
        group: Columns whose values no two parts should share.
        time: A column by which the parts should follow each other, in the order given.
        memory: The memory budget.
        scheduler: A Dask cluster to read the parts.

    >>> train = pl.DataFrame({"user": [1, 2, 3], "paid": [5, 6, 7]})
    >>> test = pl.DataFrame({"user": [3, 4], "paid": [8, 9]})
    >>> report = aq.check_split({"train": train, "test": test}, group="user")
    >>> [(leak.kind, leak.part, leak.rows) for leak in report.leaks]
    [('shared groups', 'train', 1), ('shared groups', 'test', 1)]
    """
    roles = Roles.of(stratify=stratify, bins=bins, group=group, time=time)
    budget, home = Budget(parse_bytes(memory)), cache_folder("scratch")
    with cluster(scheduler), writing(home), storage.local_scratch(home) as scratch:
        sources = {str(name): as_table(part, read) for name, part in parts.items()}
        return check_parts(sources, roles, Path(scratch), budget, progress)


def _read_once(table: TableLike, read: Mapping[str, Any]) -> Table:
    if isinstance(table, pl.LazyFrame):
        # A query's order may differ between two runs. Numbered rows are read once, and spilled.
        numbered = without_reserved(table).with_columns(pl.int_range(pl.len()).alias(ROW))
        return FrameTable(numbered, ReadOptions.of(**read))
    return as_table(table, read)


def _location(source: object, table: Table) -> str | None:
    """Where the very same table can be opened again. A view of a dataset has no such place."""
    if storage.is_location(source) or is_file_list(source):
        return canonical(source)
    address = None if table.blocks is None else table.address()
    return address.location if address else None


def _frames(stream: Stream, read: Mapping[str, Any]) -> Iterable[pl.DataFrame]:
    if isinstance(stream, CsvPipe):
        return stream
    if isinstance(stream, io.IOBase):
        binary = cast("IO[bytes]", getattr(stream, "buffer", None) or stream)
        return CsvPipe(binary, ReadOptions.of(**read))
    return (_frame(batch, read) for batch in stream)


def _frame(batch: Any, read: Mapping[str, Any]) -> pl.DataFrame:
    if isinstance(batch, pl.DataFrame):
        return batch
    if isinstance(batch, str | bytes | os.PathLike):
        raise AliquotError(
            f"A stream's batch must be a frame, not a {type(batch).__name__}. "
            "For several files, give a list of them, their folder or a pattern."
        )
    table = pa.table(batch) if isinstance(batch, pa.RecordBatch) else batch
    return Reader(as_table(table, read)).collect()
