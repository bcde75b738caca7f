"""A store's Parquet files: written once and durably, and read a run of rows at a time."""

import io
import os
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot.engine.executor import Executor
from aliquot.errors import first_line, writing
from aliquot.io import storage
from aliquot.io.checksums import CheckedParquet, add_checksums
from aliquot.io.storage import AnyPath
from aliquot.sampling.packing import is_integral, to_arrow
from aliquot.store.frames import pick, recast
from aliquot.store.records import DataFile, Run
from aliquot.store.spec import StoreError

DATA = "data"
_FEWEST_ROWS, _MOST_ROWS, _MOST_BYTES = 2048, 2**17, 2**24
"""The bounds of a row group."""
_EAGER_BYTES, _BUFFER = 2**20, 2**18
_KEPT_BYTES = 256 * 10**6
_LONG_RUN = 2**14
"""Polars decodes faster than PyArrow, but takes longer to start."""
_DAMAGE = (
    *(OSError, LookupError, UnicodeError, pa.ArrowException),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


class _EagerFile(io.FileIO):
    """Sends data on to the disk while more is being encoded, which leaves `sync` little to do."""

    _written = _sent = 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        while rest:
            rest = rest[super().write(rest) :]
        self._written += len(data)
        if self._written - self._sent >= _EAGER_BYTES and hasattr(os, "posix_fadvise"):
            # On pages that are still dirty, this starts their writing and evicts nothing.
            length = self._written - self._sent
            os.posix_fadvise(self.fileno(), self._sent, length, os.POSIX_FADV_DONTNEED)
            self._sent = self._written
        return len(data)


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
    with writing(path), _durable(path) as file:
        with pq.ParquetWriter(
            buffered := pa.output_stream(file, buffer_size=_BUFFER),
            table.schema,
            use_dictionary=text,
            compression=dict.fromkeys(text, "snappy"),
            column_encoding={} if is_base else dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            write_statistics=[key[0]] if is_base else False,
            write_batch_size=2**13,
            max_rows_per_page=_MOST_ROWS,
            write_page_checksum=True,
        ) as writer:
            for start, stop in pairwise([*_group_starts(starts), rows.height]):
                writer.write_table(table.slice(start, stop - start), longest)
        buffered.flush()
        return add_checksums(file)


@contextmanager
def _durable(path: AnyPath) -> Iterator[IO[bytes]]:
    """A new file that outlasts a power cut once the block has ended."""
    if isinstance(path, Path):
        with _EagerFile(path, "x+b") as file:
            yield file
        storage.sync(path)
    else:
        yield (content := io.BytesIO())
        path.write_bytes(content.getvalue())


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


class Files:
    """Reads runs under their checksums, for one pass that is going to need about those `expected`."""

    def __init__(self, store: AnyPath, expected: Iterable[Run]) -> None:
        self._folder = store / DATA
        self._footer = lru_cache(4096)(partial(_footer, self._folder))
        self._kept = {file: threading.Lock() for file in _worth_keeping(expected)}
        self._wholes: dict[tuple[DataFile, tuple[str, ...]], pl.DataFrame] = {}

    def read(self, run: Run, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
        """Columns of a run, in types that may have widened since it was written."""
        names, file = tuple(schema), run.file
        with self._reading(file):
            if file not in self._kept:
                return recast(self._rows(file, names, run.start, run.rows), schema)
            with self._kept[file]:
                if (file, names) not in self._wholes:
                    self._wholes[file, names] = self._rows(file, names, 0, file.rows)
            return recast(self._wholes[file, names].slice(run.start, run.rows), schema)

    def read_all(
        self, runs: Sequence[Run], schemas: Sequence[Mapping[str, pl.DataType]]
    ) -> list[pl.DataFrame]:
        pairs = list(zip(runs, schemas, strict=True))
        if storage.is_remote(self._folder):
            return list(Executor(storage.REQUESTS).run(partial(self.read, *pair) for pair in pairs))
        # Polars starts up once for all. If that fails, reading each run alone names the file.
        frames: dict[int, pl.DataFrame] = {}
        long = [
            at
            for at, run in enumerate(runs)
            if run.file not in self._kept and self._suits_polars(run.file, run.rows)
        ]
        if len(long) > 1:
            with suppress(*_DAMAGE):
                scans = [
                    self._scan(runs[at].file, list(schemas[at]), runs[at].start, runs[at].rows)
                    for at in long
                ]
                frames = dict(zip(long, pl.collect_all(scans), strict=True))
        return [
            recast(frames[at], schema) if at in frames else self.read(run, schema)
            for at, (run, schema) in enumerate(pairs)
        ]

    def verify(self, file: DataFile) -> None:
        with self._reading(file), self._opened(file) as opened:
            reader = opened.reader(pre_buffer=storage.is_remote(self._folder))
            for group in range(reader.num_row_groups):
                reader.read_row_group(group, use_threads=False)

    def _suits_polars(self, file: DataFile, rows: int) -> bool:
        if rows < _LONG_RUN or storage.is_remote(self._folder):
            return False
        with self._reading(file):
            return not self._footer(file).needs_reader

    def _scan(self, file: DataFile, names: Sequence[str], start: int, count: int) -> pl.LazyFrame:
        footer = self._footer(file)
        with self._opened(file) as opened:
            opened.verify(footer.groups(start, count), footer.leaves_of(names))
        rows = pl.scan_parquet(str(self._folder / file.name), glob=False, hive_partitioning=False)
        return rows.select(pl.selectors.by_name(names)).slice(start, count)

    def _rows(self, file: DataFile, names: Sequence[str], start: int, count: int) -> pl.DataFrame:
        if self._suits_polars(file, count):
            return self._scan(file, names, start, count).collect()
        footer = self._footer(file)
        groups = footer.groups(start, count)
        with self._opened(file) as opened:
            # Buffering joins neighbouring columns into one request.
            reader = opened.reader(pre_buffer=storage.is_remote(self._folder)).reader
            table = reader.read_row_groups(groups, footer.leaves_of(names), use_threads=False)
        table = table.slice(start - footer.starts[groups[0]], count)
        if table.num_rows != count:
            raise OSError("it lacks some rows")
        # Polars would rename a column whose name is empty.
        numbers = list(map(str, range(table.num_columns)))
        frame = pl.DataFrame(table.rename_columns(numbers))
        frame.columns = table.column_names
        return frame if frame.columns == list(names) else pick(frame, names)

    def _opened(self, file: DataFile) -> AbstractContextManager[CheckedParquet]:
        return _parquet(self._folder, file, self._footer(file).metadata)

    def ranges(self, run: Run, name: str) -> Iterator[tuple[int, int, tuple[Any, Any] | None]]:
        """The run's rows in each row group, with the range of a column there if it is known."""
        with self._reading(run.file):
            footer = self._footer(run.file)
        for group in footer.groups(run.start, run.rows):
            known = footer.metadata.row_group(group).column(footer.leaves[name][0]).statistics
            span = (known.min, known.max) if known and known.has_min_max else None
            start, stop = footer.starts[group] - run.start, footer.starts[group + 1] - run.start
            yield max(start, 0), min(stop, run.rows), span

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
    needs_reader: bool
    """Release 0.2.0 wrote only Parquet's page checksums, which Polars does not check."""

    def groups(self, start: int, count: int) -> range:
        return range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, start + count))

    def leaves_of(self, names: Iterable[str]) -> list[int]:
        return [leaf for name in names for leaf in self.leaves[name]]


@contextmanager
def _parquet(
    folder: AnyPath, file: DataFile, metadata: pq.FileMetaData | None = None
) -> Iterator[CheckedParquet]:
    with storage.open_input(folder / file.name, file.size) as source:
        if source.size() != file.size:
            raise OSError(f"it has {source.size():,} bytes instead of {file.size:,}")
        yield CheckedParquet(source, metadata)


def _footer(folder: AnyPath, file: DataFile) -> _Footer:
    with _parquet(folder, file) as opened:
        metadata, leaves = opened.metadata, dict[str, list[int]]()
        for leaf, (name, *_) in enumerate(opened.reader().reader.column_paths):
            leaves.setdefault(name, []).append(leaf)
        sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
        return _Footer(metadata, list(accumulate(sizes, initial=0)), leaves, opened.needs_reader)


def _worth_keeping(runs: Iterable[Run]) -> set[DataFile]:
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
    return set(shared[: bisect_right(totals, _KEPT_BYTES)])
