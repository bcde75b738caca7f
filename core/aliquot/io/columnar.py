"""Parquet and Arrow files, whose columns come with their types."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from aliquot.engine import limits
from aliquot.engine.columns import leaves
from aliquot.errors import SourceError
from aliquot.io import storage
from aliquot.io.checksums import CheckedParquet
from aliquot.io.frames import for_polars, from_arrow, row_bytes, slices
from aliquot.io.reader import lazy_frame
from aliquot.io.row_groups import AHEAD, Footer, GroupStream, arrow_reader, in_batches
from aliquot.io.schema import cleaning_in, columns_in
from aliquot.io.streams import File, reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, evenly_spaced
from aliquot.io.views import loaded_here

_SAMPLE_ROWS, _SAMPLE_BYTES = 1000, 2**20
_LONG_FOOTER, _LARGE_GROUP = 2 * 10**6, 10**8


@dataclass(frozen=True)
class _Layout:
    """What a file's schema and a sample of its rows tell, which holds for others like it."""

    key: object
    stored_row_bytes: float
    fields: pa.Schema
    types: pl.Schema
    row_bytes: int
    int96: list[str]
    unit: str
    is_streamed: bool
    is_scanned: bool

    @classmethod
    def of(cls, file: File, checked: CheckedParquet, key: object, stored: float) -> Self:
        parquet = arrow_reader(checked)
        meta, schema = parquet.metadata, parquet.schema_arrow
        limits.check_columns(len(schema), str(file))
        # Polars refuses repeated names and intervals, and garbles Spark's year 9999.
        int96 = [column.path for column in parquet.schema if column.physical_type == "INT96"]
        is_streamed = (
            bool(int96)
            or len(set(schema.names)) < len(schema)
            or any(column.converted_type == "INTERVAL" for column in parquet.schema)
        )
        if (unit := _int96_unit(checked, int96, str(file))) != "us":
            parquet = arrow_reader(checked, unit=unit)
        is_scanned = not is_streamed and for_polars(schema) == schema and _suits_polars(checked)
        # Polars would take far more than the sample's size for large rows, or in a large group.
        is_light = (count := _sample_rows(meta)) == _SAMPLE_ROWS and not _has_large_group(meta)
        if is_light and is_scanned:
            checked.verify(range(min(1, meta.num_row_groups)))
            head = _scan(file).head(count).collect()
        else:
            first = next(in_batches(parquet, count, range(meta.num_row_groups)), None)
            head = from_arrow(first or parquet.read_row_groups([]))
        types = _scan(file).collect_schema() if is_scanned and not is_light else head.schema
        return cls(
            key, stored, schema, types, row_bytes(head), int96, unit, is_streamed, is_scanned
        )

    def fits(self, file: File, checked: CheckedParquet, key: object, stored: float) -> bool:
        is_alike = key == self.key and stored / 2 <= self.stored_row_bytes <= 2 * stored
        return is_alike and _int96_unit(checked, self.int96, str(file)) == self.unit


def _suits_polars(file: CheckedParquet) -> bool:
    """It would reach S3 with its own idea of the credentials, and counts rows in 32 bits.

    It also parses the footer again for each fragment.
    """
    meta = file.metadata
    has_long_footer = meta.serialized_size > _LONG_FOOTER and meta.num_row_groups > 1
    return meta.num_rows < 2**32 - 1 and not has_long_footer and file.suits_polars


def _layout_key(file: CheckedParquet) -> object:
    schema = file.metadata.schema
    columns = repr(schema).partition("\n")[2]  # The first line is the object's address.
    hints = schema.to_arrow_schema().remove_metadata().serialize().to_pybytes()
    return columns, hints, _suits_polars(file)


class Parquet:
    def __init__(self, file: File, like: "Parquet | None" = None) -> None:
        """If it turns out to be `like` another, only its footer is read."""
        self._file = file
        with Footer(file).open() as checked:
            meta, key = checked.metadata, _layout_key(checked)
            groups = map(meta.row_group, range(meta.num_row_groups))
            sizes = [(group.num_rows, group.total_byte_size) for group in groups]
            stored = sum(size for _, size in sizes) / meta.num_rows if meta.num_rows else 0
            if like and like._layout.fits(file, checked, key, stored):
                self._layout: _Layout = like._layout
            else:
                self._layout = _Layout.of(file, checked, key, stored)
            self._has_checksums = checked.has_own
        self._groups = [(rows, max(rows * self._layout.row_bytes, size)) for rows, size in sizes]
        self._encoded = [size for _, size in sizes]
        self._starts = [0, *accumulate(rows for rows, _ in sizes)]
        size, declared = sum(size for _, size in self._groups), columns_in(meta.metadata)
        self.fields, self.cleaning = self._layout.fields, cleaning_in(meta.metadata)
        self.info = SourceInfo(self._layout.types, meta.num_rows, size, declared=declared)

    def fragments(self, size: int) -> Iterator[Fragment]:
        footer, first, taken = Footer(self._file), 0, 0
        for index, (rows, group_size) in enumerate(self._groups):
            is_streamed = group_size > 1.5 * size or self._layout.is_streamed
            if taken and (is_streamed or taken + group_size > size):
                yield self._fragment(footer, range(first, index), taken)
                first, taken = index, 0
            if not is_streamed:
                taken += group_size
            elif rows:
                yield from self._slices(footer, index, size)
                first = index + 1
        if taken:
            yield self._fragment(footer, range(first, len(self._groups)), taken)

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        """The first rows of some row groups, which takes only their first pages."""
        footer = Footer(self._file)

        def load(group: int, share: int) -> RawBatch:
            return next(self._slices(footer, group, share)).load()

        groups = evenly_spaced([i for i, (rows, _) in enumerate(self._groups) if rows], count)
        for group in groups:
            share = size // len(groups)
            yield Fragment(str(self._file), share, partial(load, group, share))

    def _fragment(self, footer: Footer, groups: range, size: int) -> Fragment:
        schema, start, end = self.info.schema, self._starts[groups.start], self._starts[groups.stop]
        load = partial(_fetch_groups, footer, schema, groups)
        if self._layout.is_scanned:
            checked = groups if self._has_checksums else None
            load = partial(_read_rows, footer, schema, start, end, checked)
        return Fragment(str(self._file), size, load, rows=end - start)

    def _slices(self, footer: Footer, group: int, size: int) -> Iterator[Fragment]:
        """Polars decodes faster, but unpacks all of a row group's pages again for each slice."""
        schema, (rows, group_size) = self.info.schema, self._groups[group]
        step = max(1, size * rows // group_size)
        if self._layout.is_scanned and 2 * self._encoded[group] <= size:
            checked = range(group, group + 1) if self._has_checksums else None
            first, last = self._starts[group : group + 2]
            for start, end in pairwise([*range(first, last, step), last]):
                load = partial(_read_rows, footer, schema, start, end, checked)
                yield Fragment(str(self._file), size, load, rows=end - start)
            return
        if self._layout.is_scanned:  # PyArrow's types may differ from those that Polars reads.
            schema = from_arrow(pa.Table.from_batches([], self.fields)).schema
        ahead = max(AHEAD, size // len(schema)) if storage.is_remote(self._file.path) else AHEAD
        stream = GroupStream(footer, schema, group, rows, step, ahead, self._layout.unit)
        for start in range(0, rows, step):
            load, count = partial(stream.load, start), min(step, rows - start)
            fragment = Fragment(str(self._file), size, load, is_in_memory=True, rows=count)
            yield loaded_here(fragment)


def _int96_unit(file: CheckedParquet, paths: list[str], origin: str) -> str:
    """INT96 holds any year to the nanosecond, and 64 bits only one or the other."""
    if not paths or any(
        key.startswith(b"org.apache.spark") for key in file.metadata.metadata or ()
    ):
        return "us"  # Spark has nothing finer.
    has_nanoseconds = has_far_years = False
    readings = (arrow_reader(file, unit=unit).iter_batches(columns=paths) for unit in ("us", "ns"))
    for both in zip(*readings, strict=True):
        for times in zip(*(leaves(from_arrow(batch).to_struct()) for batch in both), strict=True):
            if times[0].dtype == pl.Datetime:
                micro, nano = (t.drop_nulls().to_physical().to_numpy() for t in times)
                has_nanoseconds |= bool((nano != micro * 1000).any())  # Both overflow alike.
                has_far_years |= bool((abs(micro) >= 2**63 // 1000).any())
    if has_nanoseconds and has_far_years:
        raise SourceError(
            f"{origin} has INT96 timestamps with nanoseconds and others outside the years 1678 to "
            "2261, which no one unit holds. Write it again with INT64 timestamps."
        )
    return "ns" if has_nanoseconds else "us"


def _has_large_group(meta: pq.FileMetaData) -> bool:
    return bool(meta.num_row_groups and meta.row_group(0).total_byte_size > _LARGE_GROUP)


def _sample_rows(meta: pq.FileMetaData) -> int:
    if not meta.num_row_groups:
        return _SAMPLE_ROWS
    first = meta.row_group(0)
    fitting = _SAMPLE_BYTES * first.num_rows // max(first.total_byte_size, 1)
    return int(max(1, min(_SAMPLE_ROWS, fitting)))


def _scan(file: File, schema: pl.Schema | None = None) -> pl.LazyFrame:
    path = Path(str(file)).absolute()
    return pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=schema)


def _read_rows(
    footer: Footer, schema: pl.Schema, start: int, end: int, groups: range | None
) -> RawBatch:
    """Rows for Polars to decode. It checks nothing, so the row `groups` are checked first."""
    if groups:
        with footer.open() as checked:
            checked.verify(groups)
    return RawBatch(_scan(footer.file, schema).slice(start, end - start))


def _fetch_groups(footer: Footer, schema: pl.Schema, groups: range) -> RawBatch:
    def fetch(names: list[str]) -> Iterator[pl.DataFrame]:
        with footer.open() as checked:
            wanted = None if names == schema.names() else names
            yield from_arrow(arrow_reader(checked, 0).read_row_groups(groups, wanted))[names]

    return RawBatch(lazy_frame(schema, fetch))


class Arrow:
    def __init__(self, file: File) -> None:
        self._file = file
        with _batches(file) as (schema, batches):
            limits.check_columns(len(schema), str(file))
            head = from_arrow(next(iter(batches), pa.Table.from_batches([], schema)))
        size = max(file.size, head.height * row_bytes(head))
        self.info = SourceInfo(head.schema, size // row_bytes(head), size)

    def fragments(self, size: int) -> Iterator[Fragment]:
        with reading(str(self._file)), _batches(self._file) as (_, batches):
            for batch in batches:
                yield from slices(from_arrow(batch), size, str(self._file))


@contextmanager
def _batches(source: File) -> Iterator[tuple[pa.Schema, Iterable[pa.RecordBatch]]]:
    with storage.open_input(source.path, source.size) as file:
        if file.read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(file)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            reader = pa.ipc.open_stream(file)
            yield reader.schema, reader
