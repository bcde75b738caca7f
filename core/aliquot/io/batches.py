"""One worker's job: from a few fragments of a source to a batch of typed rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import polars as pl

from aliquot.engine import limits
from aliquot.engine.columns import ROW, cells, col
from aliquot.errors import LimitError, SourceError
from aliquot.io import spellings
from aliquot.io.inference import (
    TypeStats,
    candidates,
    count_all_matches,
    is_untyped,
    storable,
    typed_placeholders,
    union_schemas,
)
from aliquot.io.schema import TableSchema
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo

OWN = "aliquot"
"""The namespace of categories that belong to one batch."""


@dataclass(frozen=True)
class LoadedBatch:
    """Rows as their source holds them, with the readings that were tried on their text."""

    rows: pl.DataFrame
    stats: TypeStats
    readings: dict[str, dict[str, pl.Series]]
    schemas: list[pl.Schema]
    """Each fragment's own."""

    def stats_for(self, schema: TableSchema) -> TypeStats:
        """With the digits of the columns that the schema says have unusually many."""
        digits = {
            column.name: spellings.named(base).digits(cells(self.rows, column.name).cast(pl.String))
            for column in schema
            if (base := spellings.base_of(column.spelling)) and column.name in self.readings
        }
        return replace(self.stats, digits=digits)

    def typed(self, schema: TableSchema) -> pl.DataFrame | None:
        """The rows in the schema's types, or None if they contradict it."""
        if self.stats.schema.names() != schema.names:
            return None
        changed = []
        for column in schema:
            if column.spelling and not column.is_stored_as_text:
                if (values := self._read(column.name, column.spelling)) is None:
                    return None
                changed.append(values.alias(column.name))
            elif self.stats.schema[column.name] != column.dtype:
                return None
        return self.rows.with_columns(changed)

    def _read(self, name: str, spelling: str) -> pl.Series | None:
        counts = self.stats.matches[name]
        if counts.fits[spelling] < counts.present or counts.units:
            return None
        if spelling in self.readings[name]:
            return self.readings[name][spelling]
        return spellings.named(spelling).parse(cells(self.rows, name))


def load(
    fragments: Sequence[Fragment], info: SourceInfo, schema: pl.Schema, coded: Sequence[str] = ()
) -> tuple[LoadedBatch, list[RawBatch]]:
    """Read fragments into a schema, widened if they need it. The cells come back without rows.

    The `coded` text columns become categoricals, which Parquet's dictionaries give for free.
    """
    loaded, frames = [], []
    for fragment in fragments:
        with reading(fragment.origin):
            loaded.append(fragment.load())
    # Comparing schemas takes longer than reading a short column, so it is done once where it can be.
    schemas = [
        schema if (own := part.rows.collect_schema()) == schema else storable_schema(own)
        for part in loaded
    ]
    schema = reduce(union_schemas, schemas, schema)
    untyped = {name: None for name, dtype in schema.items() if is_untyped(info, name, dtype)}
    codes = as_codes(name for name in coded if name not in untyped)
    for fragment, part, own in zip(fragments, loaded, schemas, strict=True):
        with reading(fragment.origin):
            conformed = part.rows if own is schema else _conform(part.rows, schema, fragment.origin)
            frames.append(conformed.with_columns(codes).collect())
        _check_cells(frames[-1], fragment.origin)
    rows = pl.concat(frames) if frames else schema.to_frame()

    possible, placeholders = candidates(info.options), typed_placeholders(info.options)
    text = pl.DataFrame({name: rows.get_column(name) for name in untyped})
    examined = count_all_matches(text, possible, placeholders)
    matches = {name: counts for name, (counts, _) in examined.items()}
    readings = {name: readings for name, (_, readings) in examined.items()}
    rows = rows.with_columns(as_codes(name for name in coded if name in untyped))
    leftovers = [RawBatch(pl.LazyFrame(), c.rejects, c.lines, c.empty_rows) for c in loaded]
    return LoadedBatch(rows, TypeStats(schema, matches), readings, schemas), leftovers


def as_codes(names: Iterable[str]) -> list[pl.Expr]:
    """Categories of this batch's own: shared ones would grow with the whole table."""
    return [col(name).cast(pl.Categorical(pl.Categories.random(OWN))) for name in names]


def storable_schema(schema: pl.Schema) -> pl.Schema:
    return pl.Schema({name: storable(dtype) for name, dtype in schema.items() if name != ROW})


def _conform(rows: pl.LazyFrame, schema: pl.Schema, origin: str) -> pl.LazyFrame:
    own = rows.collect_schema()
    numbers = [pl.col(ROW)] if own.pop(ROW, None) else []
    if own == schema:
        return rows
    frame = rows.collect()
    columns = {
        name: _widen(cells(frame, name), dtype, f"Column {name!r} of {origin}")
        if name in own
        else pl.repeat(None, frame.height, dtype=dtype, eager=True)
        for name, dtype in schema.items()
    }
    return pl.DataFrame(columns).with_columns(frame.select(numbers)).lazy()


def _widen(values: pl.Series, dtype: pl.DataType, what: str) -> pl.Series:
    if values.dtype == dtype:
        return values
    if values.dtype.is_nested():
        if dtype == pl.String:
            encoded = values.to_frame("v").to_struct().struct.json_encode()
            return encoded.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
        both = [pl.Schema({"v": dtype}).to_frame(), values.to_frame("v")]
        widened = pl.concat(both, how="vertical_relaxed").to_series()
    else:
        widened = values.cast(dtype)
    if _is_rounded(values, widened):
        raise SourceError(
            f"{what} is {values.dtype}, and other rows or files make it {dtype}, which would round "
            "its values. Give the column one type throughout."
        )
    return widened


def _is_rounded(values: pl.Series, widened: pl.Series) -> bool:
    if isinstance(values.dtype, pl.Struct) and widened.dtype == pl.Struct:
        old, new = values.struct.unnest(), widened.struct.unnest()
        return any(_is_rounded(cells(old, name), cells(new, name)) for name in old.columns)
    if values.dtype.is_nested() and widened.dtype.is_nested():
        return _is_rounded(values.explode(), widened.explode())
    is_number = widened.dtype.is_numeric() and values.dtype != widened.dtype
    return is_number and not widened.cast(values.dtype, strict=False).equals(values)


def _check_cells(frame: pl.DataFrame, origin: str) -> None:
    for name, dtype in zip(frame.columns, frame.dtypes, strict=True):
        is_text = type(dtype) in (pl.String, pl.Binary)
        if is_text and (column := frame.get_column(name)).estimated_size() > limits.CELL_BYTES:
            sizes = column.alias("").cast(pl.Binary).bin.size()
            if len(long := sizes.filter(sizes > limits.CELL_BYTES)):
                raise LimitError(
                    f"Column {column.name!r} of {origin} has a cell of {long[0]:,} bytes; "
                    "the limit is 16 MiB."
                )
