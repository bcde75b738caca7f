"""Sources seen another way: a few of their columns, their bare text, or several as one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import polars as pl
import polars.selectors as cs

from aliquot.columns import col
from aliquot.errors import AliquotError
from aliquot.sources.batches import storable_schema
from aliquot.sources.evidence import unite
from aliquot.sources.protocol import Cells, Outline, Piece, Source
from aliquot.storage import AnyPath

PART = "__aliquot_part__"
"""The reserved column that numbers each row's part."""

_Change = Callable[[pl.LazyFrame], pl.LazyFrame]


@dataclass(frozen=True)
class _View:
    """Its pieces are those of its sources, so it is read in the same batches as they are."""

    sources: Sequence[tuple[Source, _Change]]
    _outline: Outline

    @property
    def name(self) -> str:
        return " and ".join(source.name for source, _ in self.sources)

    @property
    def paths(self) -> tuple[AnyPath, ...]:
        return tuple(path for source, _ in self.sources for path in source.paths)

    def fingerprint(self) -> str:
        return repr([source.fingerprint() for source, _ in self.sources])

    def outline(self) -> Outline:
        return self._outline

    def pieces(self, size: int) -> Iterator[Piece]:
        for source, change in self.sources:
            for piece in source.pieces(size):
                yield replace(piece, load=partial(_load, piece.load, change))


def only(source: Source, names: Sequence[str]) -> Source:
    """Some of the columns. With none, Parquet's rows are counted without being read."""
    return _View([(source, partial(_select, names, 0))], _narrowed(source.outline(), names))


def as_text(source: Source) -> Source:
    """Text stays as it is spelled, whatever it means."""
    outline = source.outline()
    options = outline.options.model_copy(update={"types": {}})
    return _View(
        [(source, pl.LazyFrame.lazy)], replace(outline, loose=frozenset(), options=options)
    )


def stacked(parts: Mapping[str, Source]) -> tuple[Source, list[str]]:
    """The parts as one table, so that a column has one type in all. Also the columns some lack."""
    outlines = [source.outline() for source in parts.values()]
    schemas = [storable_schema(outline.schema) for outline in outlines]
    casts = [
        {
            name: _as_spelled(name, dtype)
            for name, dtype in own.items()
            if any(other.get(name, dtype) != dtype for other in schemas)
        }
        for own in schemas
    ]
    schemas = [
        own.to_frame().with_columns(cast.values()).schema
        for own, cast in zip(schemas, casts, strict=True)
    ]
    schema = reduce(unite, schemas)
    shared = {name: None for name in schema if all(name in own for own in schemas)}
    if not shared:
        raise AliquotError(f"{' and '.join(parts)} have no column in common to compare.")
    text = next((outline for outline in outlines if outline.loose is None), None)
    united = Outline(
        schema,
        rows=sum(outline.rows for outline in outlines),
        size=sum(outline.size for outline in outlines),
        loose=None if text else frozenset().union(*(outline.loose or () for outline in outlines)),
        declared={name: c for outline in outlines for name, c in outline.declared.items()},
        options=(text or outlines[0]).options,
    )
    sources = [
        (source, partial(_select, list(shared), n, casts=casts[n]))
        for n, source in enumerate(parts.values())
    ]
    return _View(sources, _narrowed(united, list(shared))), [n for n in schema if n not in shared]


def _as_spelled(name: str, dtype: pl.DataType) -> pl.Expr:
    """Widened as it is, a float32's 0.1 would become 0.10000000149."""
    if dtype in (pl.Float16, pl.Float32):
        return col(name).cast(pl.String).cast(pl.Float64)
    return col(name).cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else col(name)


def _narrowed(outline: Outline, names: Sequence[str]) -> Outline:
    schema = {name: outline.schema[name] for name in names} | {PART: pl.UInt16()}
    types = {name: wanted for name, wanted in outline.options.types.items() if name in schema}
    options = outline.options.model_copy(update={"types": types})
    return replace(outline, schema=pl.Schema(schema), options=options)


def _select(
    names: Sequence[str], part: int, rows: pl.LazyFrame, casts: Mapping[str, pl.Expr] = {}
) -> pl.LazyFrame:
    present = rows.collect_schema()
    kept = cs.by_name([name for name in names if name in present])
    rows = rows.with_columns(cast for name, cast in casts.items() if name in present)
    return rows.select(kept, pl.repeat(part, pl.len(), dtype=pl.UInt16).alias(PART))


def _load(load: Callable[[], Cells], change: _Change) -> Cells:
    cells = load()
    return replace(cells, rows=change(cells.rows))
