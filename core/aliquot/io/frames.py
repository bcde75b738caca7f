"""Tables that are already in Python: Polars, pandas and Arrow."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl
import pyarrow as pa

from aliquot.engine.columns import ROW, check_storable, distinct_names
from aliquot.errors import SourceError
from aliquot.io.labels import has_labels, with_labels
from aliquot.io.options import ReadOptions
from aliquot.io.schema import check_schema
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table

if TYPE_CHECKING:
    import pandas as pd

F = TypeVar("F", pl.DataFrame, pl.LazyFrame)

_SAMPLE_ROWS = 1000


class FrameTable(Table):
    name = "the frame"

    def __init__(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        options: ReadOptions,
        untyped: frozenset[str] = frozenset(),
    ) -> None:
        self._frame = frame
        with reading(self.name):
            check_schema(frame.collect_schema())
            head = frame.lazy().head(_SAMPLE_ROWS).collect()
            count = frame.lazy().select(pl.len()).collect().item()
        if objects := [name for name, dtype in head.schema.items() if dtype == pl.Object]:
            raise SourceError(f"Column {objects[0]!r} holds Python objects. Convert it first.")
        self._row_bytes = row_bytes(head)
        self._info = SourceInfo(
            head.schema, count, count * self._row_bytes, untyped, options=options
        )

    def info(self) -> SourceInfo:
        return self._info

    def fragments(self, size: int) -> Iterator[Fragment]:
        if isinstance(self._frame, pl.DataFrame):
            yield from slices(self._frame, size, self.name)
            return
        # One scan serves all fragments, as a query's order may differ between two.
        with reading(self.name):
            for batch in self._frame.collect_batches(chunk_size=max(1, size // self._row_bytes)):
                yield Fragment(self.name, size, partial(RawBatch, batch.lazy()))


def without_reserved(frame: F) -> F:
    """A user's column never passes for the numbers of shuffled rows."""
    return frame.rename({ROW: f"{ROW}_2"}, strict=False)


def row_bytes(sample: pl.DataFrame) -> int:
    """About how much memory one row takes, counting the offset of each text cell."""
    sample = sample.head(_SAMPLE_ROWS)
    offsets = 8 * sample.dtypes.count(pl.String())
    return max(1, int(sample.estimated_size()) // max(1, sample.height) + offsets)


def slices(frame: pl.DataFrame, size: int, origin: str) -> Iterator[Fragment]:
    each = row_bytes(frame.gather_every(frame.height // _SAMPLE_ROWS + 1))
    for part in frame.iter_slices(max(1, size // each)):
        yield Fragment(
            origin, part.height * each, partial(RawBatch, part.lazy()), is_in_memory=True
        )


def from_arrow(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    names = table.schema.names
    if len(set(names)) < len(names) or "" in names:
        table = table.rename_columns(distinct_names(names))
    table = with_labels(table)
    if (schema := for_polars(table.schema)) != table.schema:
        table = table.cast(schema)
    return pl.DataFrame(table)


def for_polars(schema: pa.Schema) -> pa.Schema:
    """Polars knows no zone such as +05:30, so those instants are given in UTC."""
    fields = (pa.field(f.name, pa.string()) if has_labels(f) else f for f in schema)
    return pa.schema(map(_field_for_polars, fields), schema.metadata)


def _field_for_polars(field: pa.Field) -> pa.Field:
    check_storable([field.name])
    dtype = field.type
    if pa.types.is_timestamp(dtype) and dtype.tz and not _is_known_zone(dtype.tz):
        return field.with_type(pa.timestamp(dtype.unit, "UTC"))
    if pa.types.is_dictionary(dtype):
        values = _field_for_polars(field.with_type(dtype.value_type))
        return field if values.type == dtype.value_type else values
    own = [dtype.field(i) for i in range(dtype.num_fields)]
    if (inner := list(map(_field_for_polars, own))) == own:
        return field
    if pa.types.is_struct(dtype):
        return field.with_type(pa.struct(inner))
    if pa.types.is_map(dtype):
        return field.with_type(pa.map_(*inner[0].type))
    is_fixed = pa.types.is_fixed_size_list(dtype)
    return field.with_type(pa.list_(*inner, dtype.list_size) if is_fixed else pa.large_list(*inner))


@cache
def _is_known_zone(zone: str) -> bool:
    try:
        pl.Series(dtype=pl.Datetime).dt.convert_time_zone(zone)
    except pl.exceptions.ComputeError:
        return False
    return True


def _exact_array(values: "pd.Series[Any]") -> "pa.Array | None":
    """The values in Arrow, unless it would cut times to dates."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return None
    is_cut = pa.types.is_date(array.type) and any(isinstance(v, datetime) for v in values.dropna())
    return None if is_cut else array


def from_pandas(frame: "pd.DataFrame", options: ReadOptions) -> FrameTable:
    """A named index becomes a column. A column of mixed Python objects is read like CSV text."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, Any] = {}
    mixed = set()
    for name, (_, values) in zip(distinct_names(map(str, frame)), frame.items(), strict=True):
        columns[name] = _exact_array(values)
        if columns[name] is None:
            columns[name] = pa.array(values.astype("string"), from_pandas=True)
            mixed.add(name)
    return FrameTable(without_reserved(from_arrow(pa.table(columns))), options, frozenset(mixed))
