"""Reading, partitioning, opening, profiling and cleaning a table."""

from concurrent import futures
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Unpack

import polars as pl

from aliquot.api import cache, workspace
from aliquot.api.dataset import Dataset
from aliquot.api.inputs import TableLike, as_table, load_blocks, scheduler_of
from aliquot.cleaning.export import Cleaning, check_target, write_cleaned
from aliquot.cleaning.rule_file import Rules, as_rules
from aliquot.cleaning.rules import has_to_learn
from aliquot.engine import executor as engine
from aliquot.engine.executor import Progress, Scheduler, silent
from aliquot.engine.formatting import parse_bytes
from aliquot.engine.limits import DEFAULT_MEMORY
from aliquot.engine.options import Confidence, Count, Seed, Share, Size, validated
from aliquot.errors import RejectedRowsWarning, warn
from aliquot.io.options import ReadKeywords
from aliquot.io.reader import Reader
from aliquot.io.storage import Location, locate
from aliquot.sampling.one_pass import sample_table
from aliquot.sampling.shuffle import shuffle
from aliquot.stats.profile import Profile, is_small, profile_table


@validated
def scan(source: TableLike, **read: Unpack[ReadKeywords]) -> pl.LazyFrame:
    """A lazy frame of any table. A text file is read once now, as all its rows decide its types.

    Every function that takes a table takes these reading options. Each is worked out from the
    file unless it is given.

    Args:
        source: A path, a pattern, a folder, a URL or a list of them; a Delta or Iceberg table; a
            table or a query in a database; a frame; an Arrow stream; a dataset; a sample store.
        separator: A character, `tab`, `spaces`, or `none` for one column.
        quote: A character, or "" if quotes are plain text.
        encoding: Any that Python knows.
        header: True if exactly one row holds the names, False if none does.
        skip_lines: How many lines lie above the table.
        footer: False keeps a last row of totals as data; True rejects any last row.
        sheet: The name of a workbook's sheet, or of a list in a JSON object.
        decimal: The decimal mark.
        day_first: How to read 01/02/2024.
        date_format: Such as %d/%m/%y.
        missing: The words that mean missing, in place of the usual ones.
        types: Columns' types, such as {"zip": "text"}.
        file_column: The name of a column to add, which holds the path of each row's file.

    >>> aq.scan(demo.weather(), types={"year": "text"}).select("year", "temp").collect().row(0)
    ('2013', 39.02)
    """
    resolved = as_table(source, read)
    if resolved.blocks is not None:
        return Dataset(resolved.blocks).scan()
    reader = Reader(resolved)
    frame = reader.scan()
    _warn(reader.log.rejection())
    return frame


@validated
def partition(
    source: TableLike,
    target: Location,
    *,
    keep: Count | None = None,
    block_rows: Count | None = None,
    seed: Seed = 0,
    memory: Size = DEFAULT_MEMORY,
    overwrite: bool = False,
    progress: Progress = silent,
    scheduler: Scheduler = None,
    executor: futures.Executor | None = None,
    **read: Unpack[ReadKeywords],
) -> Dataset:
    """Write a table, or a sample of it, as random blocks. Reading options are as for `scan`.

    The same table, `keep`, `seed`, `block_rows` and `memory` give the same blocks on any machine.

    Args:
        source: Any table.
        target: The dataset's folder.
        keep: How many rows to keep, as `open` does. By default it is a full shuffle of all.
        block_rows: The rows of a block: by default a hundredth of those kept, up to 100,000.
        memory: The budget, in bytes or as in "500MB".
        overwrite: Replace a dataset that is there.
        progress: Called with a stage and the share done. It may raise `Cancelled`.
        scheduler: A Dask cluster to do this work, and that of the dataset which is returned.
        executor: An executor of your own to run on.

    >>> aq.partition(demo.weather(), "weather.aq", block_rows=1000).n_blocks
    27
    >>> sample = aq.partition(demo.weather(), "sample.aq", keep=5000)
    >>> sample.n_rows, sample.rows_kept
    (26115, 5000)
    """
    with cluster(scheduler := scheduler_of(source, scheduler)):
        table, folder = as_table(source, read), locate(target)
        table = table if keep is None else table.pinned()
        write = shuffle if keep is None else partial(sample_table, keep=keep)
        manifest = write(
            table,
            folder,
            block_rows=block_rows,
            seed=seed,
            memory=parse_bytes(memory),
            overwrite=overwrite,
            progress=progress,
            executor=executor,
        )
    _warn(manifest.rejection)
    return Dataset(load_blocks(folder, table), scheduler)


@validated
def open(
    path: TableLike,
    *,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> Dataset:
    """Open any table, or a dataset that `partition` wrote. Reading options are as for `scan`.

    The first time takes one pass, for the exact statistics and a random sample: a tenth of the
    rows, at least a million and at most five, within 500 MB. Those are cached, so that later only
    the files that have changed are read. Exact answers come from the table itself.

    Args:
        path: Any table.
        scheduler: A Dask cluster to do this work, and that of the dataset which is returned.
        progress: Called with a stage and the share done. It may raise `Cancelled`.

    >>> aq.open(demo.weather()).n_rows
    26115
    """
    table = as_table(path, read)
    with cluster(scheduler := scheduler_of(path, scheduler)):
        blocks = workspace.open_listed(table, progress)
    _warn(blocks.manifest.rejection if blocks is not table else None)
    return Dataset(blocks, scheduler)


@validated
def profile(
    source: TableLike,
    *,
    fraction: Share | None = None,
    seed: Seed = 0,
    confidence: Confidence = 0.95,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> Profile:
    """Profile any table: a small one exactly, a large one from blocks kept in the workspace.

    The options are those of `Dataset.profile`, and the reading options of `scan`.

    >>> aq.profile(pl.DataFrame({"fare": [4.5, 9.0, None, 13.5]}))["fare"].mean
    9.0
    """
    resolved = as_table(source, read)
    if cache.current(resolved) is None:
        reader = Reader(resolved)
        if is_small(reader.info.rows, len(reader.schema), reader.info.size):
            whole = profile_table(reader, progress)
            _warn(reader.log.rejection())
            return whole
    with (
        cluster(scheduler_of(source, scheduler)),
        workspace.blocks_of(resolved, progress) as blocks,
    ):
        _warn(blocks.manifest.rejection)
        return Dataset(blocks).profile(
            fraction=fraction, seed=seed, confidence=confidence, progress=progress
        )


@validated
def clean(
    source: TableLike,
    target: Location,
    rules: Rules | Location,
    *,
    overwrite: bool = False,
    scheduler: Scheduler = None,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> Cleaning:
    """Apply rules to every row of any table. Reading options are as for `scan`.

    The table is opened first only if a rule has to learn from it.

    Args:
        target: A .parquet, .csv or .tsv file, which keeps the source's order, or a .aq dataset.
        rules: Rules, or the path of a rule file.
        overwrite: Replace what is there.

    >>> rules = aq.Rules([{"do": "check", "column": "wind_speed", "max": 200, "on_fail": "drop"}])
    >>> done = aq.clean(demo.weather(), "weather.parquet", rules)
    >>> done.rows_in - done.rows_out, done.dropped_path.name
    (1, 'weather.dropped.parquet')
    """
    rules = as_rules(rules)
    with cluster(scheduler_of(source, scheduler)):
        table, path = as_table(source, read), locate(target)
        check_target(path, table, overwrite=overwrite)
        blocks = workspace.blocks_of(table, progress) if any(map(has_to_learn, rules)) else None
        with blocks or nullcontext(table) as rows:
            return write_cleaned(rows, rules, path, overwrite=overwrite, progress=progress)


@validated
def cluster(scheduler: Scheduler) -> AbstractContextManager[None]:
    """Run the work of a `with` block on a Dask cluster. "threads" keeps it on this machine.

    >>> with aq.cluster("threads"):  # Or the address that `dask scheduler` prints.
    ...     ds.estimate("count", where="origin = 'JFK'", fraction=1).value
    111279
    """
    return engine.cluster(scheduler)


def _warn(rejection: str | None) -> None:
    if rejection:
        warn(RejectedRowsWarning(rejection))
