"""Rows on their way into DuckDB and out of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

import polars as pl
import pyarrow as pa

from aliquot.errors import QueryError, first_line
from aliquot.io.frames import from_arrow

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

Part: TypeAlias = pl.DataFrame | pa.Table


def of(part: Part, aliases: Mapping[str, str]) -> pa.Table:
    """With the columns under their names in SQL."""
    newest = pl.CompatLevel.newest()
    table: pa.Table = part.to_arrow(compat_level=newest) if isinstance(part, pl.DataFrame) else part
    # DuckDB has no float16.
    columns = [own.cast(pa.float32()) if own.type == pa.float16() else own for own in table.columns]
    return pa.Table.from_arrays(columns, [aliases.get(name, name) for name in table.column_names])


@dataclass
class Slot:
    """A table in memory, which can be exchanged under the view that DuckDB has of it."""

    rows: pa.Table

    def __arrow_c_schema__(self) -> object:
        return self.rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.__arrow_c_stream__()


class Parts:
    """A table that DuckDB can scan any number of times."""

    def __init__(
        self, parts: Callable[[], Iterable[Part]], no_rows: Part, aliases: Mapping[str, str]
    ) -> None:
        self._parts, self._aliases = parts, aliases
        self.failures: list[BaseException] = []
        """DuckDB would pass on only the text of an error in the stream."""
        # The first part tells the encodings, and the first scan goes on from it.
        self._rest: Iterator[Part] | None = iter(parts())
        self._first = of(next(self._rest, no_rows), aliases)

    def __arrow_c_schema__(self) -> object:
        return self._first.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._first.schema, self._batches())
        return reader.__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        rest, self._rest = self._rest or islice(self._parts(), 1, None), None
        try:
            yield from self._first.to_batches()
            for table in (of(part, self._aliases) for part in rest):
                is_alike = table.schema.types == self._first.schema.types
                yield from (table if is_alike else table.cast(self._first.schema)).to_batches()
        except GeneratorExit:
            raise
        except BaseException as error:
            self.failures.append(error)
            raise


def result(relation: "DuckDBPyRelation") -> pa.Table:
    rows = relation.to_arrow_table()
    return pa.Table.from_arrays(list(map(_without_intervals, rows.columns)), rows.column_names)


def to_frame(rows: pa.Table) -> pl.DataFrame:
    try:
        return from_arrow(rows)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise QueryError(f"Cast the result to plainer types: {first_line(error)}.") from error


def _without_intervals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars has durations only. As in DuckDB's own arithmetic, a month counts as 30 days."""
    if not pa.types.is_interval(column.type):
        return column
    spans = (
        span and timedelta(30 * span.months + span.days, microseconds=span.nanoseconds // 1000)
        for span in column.to_pylist()
    )
    return pa.chunked_array([pl.Series(spans, dtype=pl.Duration("us")).to_arrow()])
