"""A store's Parquet files: written once and durably, and read a run of rows at a time."""

import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot.engine.executor import Executor, Progress
from aliquot.errors import first_line, writing
from aliquot.io import storage
from aliquot.io.checksums import CheckedParquet, open_parquet, write_parquet
from aliquot.io.storage import AnyPath
from aliquot.sampling.packing import is_integral, to_arrow
from aliquot.store.frames import pick, recast
from aliquot.store.records import DataFile, Run
from aliquot.store.spec import StoreError

DATA = "data"
_FEWEST_ROWS, _MOST_ROWS, _MOST_BYTES = 2048, 2**17, 2**24
"""The bounds of a row group."""
_CACHE_BYTES = 256 * 10**6
_LONG_RUN = 2**14
_MANY_CELLS = 2**15
"""Polars decodes faster than PyArrow, but takes longer to start on each row group."""
_DAMAGE = (
    *(OSError, LookupError, UnicodeError, pa.ArrowException),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


def write(
    rows: pl.DataFrame, path: AnyPath, key: Sequence[str], *, starts: Sequence[int], is_base: bool
) -> int:
    """Write rows whose runs begin at `starts`, and give the file's size.

    A base is written for readers: its row groups record their range of keys, for look-ups to skip
    them, and its integers are plain, which is quicker to read but more to write.
    """
    table = _with_required(to_arrow(rows))
    # Encodings are set by the paths of leaf columns, which a dot in a name makes ambiguous.
    plain = {name: dtype for name, dtype in rows.schema.items() if "." not in name}
    text = [name for name, dtype in plain.items() if dtype == pl.String and name not in key]
    integers = [n for n, dtype in plain.items() if is_integral(dtype) and not dtype.is_decimal()]
    longest = max(1, min(_MOST_ROWS, _MOST_BYTES * rows.height // max(table.nbytes, 1)))
    groups = pairwise([*_group_starts(starts), rows.height])
    with writing(path):
        return write_parquet(
            path,
            table.schema,
            (table.slice(start, stop - start) for start, stop in groups),
            row_group_size=longest,
            durable=True,
            use_dictionary=text,
            compression=dict.fromkeys(text, "lz4"),
            store_decimal_as_integer=True,
            column_encoding={} if is_base else dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            write_statistics=[key[0]] if is_base else False,
            write_batch_size=2**13,
            max_rows_per_page=_MOST_ROWS,
            write_page_checksum=True,
        )


def _with_required(table: pa.Table) -> pa.Table:
    """A column that is declared free of nulls is written in half the time."""
    fields = [
        field.with_nullable(column.null_count > 0 or pa.types.is_null(field.type))
        for field, column in zip(table.schema, table.columns, strict=True)
    ]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def _group_starts(starts: Sequence[int]) -> list[int]:
    """A run starts a row group, unless that would leave the group before it tiny."""
    kept = [0]
    for start in starts:
        if start - kept[-1] >= _FEWEST_ROWS:
            kept.append(start)
    return kept


class RunReader:
    """Reads runs under their checksums, for one pass that is going to need about those `expected`."""

    def __init__(self, store: AnyPath, expected: Iterable[Run]) -> None:
        self._folder, self._executor = store / DATA, storage.executor_for(store)
        self._footer = lru_cache(4096)(partial(_footer, self._folder))
        self._locks = {file: threading.Lock() for file in _worth_caching(expected)}
        self._cache: dict[tuple[DataFile, tuple[str, ...]], pl.DataFrame] = {}

    def read(self, run: Run, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        """Columns of a run in the pass's types, which may be wider than those written."""
        names, file = tuple(schema), run.file
        with self._reading(file):
            if file not in self._locks:
                return recast(self._rows(file, names, run.start, run.rows), schema)
            with self._locks[file]:
                if (file, names) not in self._cache:
                    self._cache[file, names] = recast(self._rows(file, names, 0, file.rows), schema)
            return self._cache[file, names].slice(run.start, run.rows)

    def read_all(
        self, runs: Sequence[Run], schemas: Sequence[Mapping[str, pl.DataType]]
    ) -> list[pl.DataFrame]:
        frames = self._read_long(runs, schemas)
        # In one and the same order, threads that need the same files would wait on each other.
        others = [at for at in range(len(runs)) if at not in frames]
        others.sort(key=lambda at: hash((threading.get_ident(), at)))
        read = self._executor.map(lambda at: self.read(runs[at], schemas[at]), others)
        frames |= zip(others, read, strict=True)
        return [frames[at] for at in range(len(runs))]

    def verify(self, files: Sequence[DataFile], progress: Progress) -> None:
        for done, _ in enumerate(Executor().map(self._verify, files), 1):
            progress("Checking", done / len(files))

    def ranges(self, run: Run, name: str) -> Iterator[tuple[int, int, tuple[Any, Any] | None]]:
        """The run's rows in each row group, with the range of a column there if it is known."""
        with self._reading(run.file):
            footer = self._footer(run.file)
        for group in footer.groups(run.start, run.rows):
            known = footer.metadata.row_group(group).column(footer.leaves[name][0]).statistics
            span = (known.min, known.max) if known and known.has_min_max else None
            start, stop = footer.starts[group] - run.start, footer.starts[group + 1] - run.start
            yield max(start, 0), min(stop, run.rows), span

    def _verify(self, file: DataFile) -> None:
        with self._reading(file), self._opened(file) as opened:
            reader = opened.reader()
            for group in range(reader.num_row_groups):
                reader.read_row_group(group, use_threads=False)

    def _read_long(
        self, runs: Sequence[Run], schemas: Sequence[Mapping[str, pl.DataType]]
    ) -> dict[int, pl.DataFrame]:
        """Polars starts up once for all. If that fails, reading each run alone names the file."""
        with suppress(*_DAMAGE):
            scans = {
                at: scan
                for at, (run, schema) in enumerate(zip(runs, schemas, strict=True))
                if run.file not in self._locks
                and (scan := self._scan(run.file, list(schema), run.start, run.rows)) is not None
            }
            frames = zip(scans, pl.collect_all(scans.values()) if scans else [], strict=True)
            return {at: recast(frame, schemas[at]) for at, frame in frames}
        return {}

    def _scan(
        self, file: DataFile, names: Sequence[str], start: int, count: int
    ) -> pl.LazyFrame | None:
        """The rows, checked, for Polars to decode. None if that is better left to PyArrow."""
        if storage.is_remote(self._folder) or (cells := count * len(names)) < _MANY_CELLS:
            return None
        footer = self._footer(file)
        groups = footer.groups(start, count)
        if not footer.suits_polars or cells < _MANY_CELLS * len(groups):
            return None
        with self._opened(file) as opened:
            opened.verify(groups, footer.leaves_of(names))
        rows = pl.scan_parquet(str(self._folder / file.name), glob=False, hive_partitioning=False)
        rows = rows.select(pl.selectors.by_name(names))
        return rows if count == file.rows else rows.slice(start, count)

    def _rows(self, file: DataFile, names: Sequence[str], start: int, count: int) -> pl.DataFrame:
        if (scan := self._scan(file, names, start, count)) is not None:
            return scan.collect()
        footer = self._footer(file)
        groups = footer.groups(start, count)
        with self._opened(file) as opened:
            reader = opened.reader().reader
            table = reader.read_row_groups(groups, footer.leaves_of(names), use_threads=False)
        table = table.slice(start - footer.starts[groups[0]], count)
        if table.num_rows != count:
            raise OSError("it lacks some rows")
        # Polars would rename a column whose name is empty.
        numbers = list(map(str, range(table.num_columns)))
        frame = pl.DataFrame(table.rename_columns(numbers))
        frame.columns = table.column_names
        return pick(frame, names)

    def _opened(self, file: DataFile) -> AbstractContextManager[CheckedParquet]:
        return open_parquet(self._folder / file.name, file.size, self._footer(file).metadata)

    @contextmanager
    def _reading(self, file: DataFile) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            path = self._folder / file.name
            state = f"damaged ({first_line(error)})" if path.exists() else "missing"
            raise StoreError(
                f"A file of the store is {state}: {path}. Restore it from a backup."
            ) from error


@dataclass(frozen=True)
class _Footer:
    metadata: pq.FileMetaData
    starts: list[int]
    """The first row of each row group."""
    leaves: dict[str, list[int]]
    suits_polars: bool

    def groups(self, start: int, count: int) -> range:
        return range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, start + count))

    def leaves_of(self, names: Iterable[str]) -> list[int]:
        return [leaf for name in names for leaf in self.leaves[name]]


def _footer(folder: AnyPath, file: DataFile) -> _Footer:
    with open_parquet(folder / file.name, file.size) as opened:
        metadata, leaves = opened.metadata, dict[str, list[int]]()
        for leaf, (name, *_) in enumerate(opened.reader().reader.column_paths):
            leaves.setdefault(name, []).append(leaf)
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        return _Footer(metadata, list(accumulate(sizes, initial=0)), leaves, opened.suits_polars)


def _worth_caching(runs: Iterable[Run]) -> set[DataFile]:
    """Files that are tiny or mostly wanted, in short runs: decoding each once is far quicker."""
    counts, rows = Counter[DataFile](), Counter[DataFile]()
    for run in runs:
        counts[run.file] += 1
        rows[run.file] += run.rows
    shared = [
        file
        for file, count in counts.items()
        if count > 1 and file.rows <= min(2 * max(rows[file], _FEWEST_ROWS), count * _LONG_RUN)
    ]
    shared.sort(key=lambda file: file.rows * file.row_bytes)
    totals = list(accumulate(file.rows * file.row_bytes for file in shared))
    return set(shared[: bisect_right(totals, _CACHE_BYTES)])
