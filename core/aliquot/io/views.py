"""Tables seen another way: a few of their columns, numbered, as bare text, or several as one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import tee

import polars as pl
import polars.selectors as cs

from aliquot.engine.columns import ROW, col
from aliquot.engine.executor import Executor
from aliquot.errors import AliquotError
from aliquot.io.batches import storable_schema
from aliquot.io.exchange import in_memory
from aliquot.io.inference import union_schemas
from aliquot.io.schema import CleanedBy, TableSchema, agreed_columns
from aliquot.io.storage import AnyPath
from aliquot.io.streams import reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table

PART = "__aliquot_part__"
"""The reserved column that numbers each row's part."""

Change = Callable[[RawBatch], RawBatch]


@dataclass(eq=False)
class View(Table):
    """A table made of others, which has their names and files. See `view`."""

    sources: Sequence[Table]
    source_info: SourceInfo
    make_fragments: Callable[[int], Iterable[Fragment]]

    def __post_init__(self) -> None:
        self.name = " and ".join(source.name for source in self.sources)
        self.paths = tuple(path for source in self.sources for path in source.paths)

    def fingerprint(self) -> str | None:
        own = [source.fingerprint() for source in self.sources]
        return None if None in own else repr(own)

    def would_read(self, file: AnyPath) -> bool:
        return any(source.would_read(file) for source in self.sources)

    def cleanings(self) -> list[CleanedBy]:
        return [own for source in self.sources for own in source.cleanings() or [[]]]

    def check_origin(self) -> None:
        for source in self.sources:
            source.check_origin()

    def info(self) -> SourceInfo:
        return self.source_info

    def fragments(self, size: int) -> Iterator[Fragment]:
        return iter(self.make_fragments(size))


def view(source: Table, change: Change | None = None, info: SourceInfo | None = None) -> Table:
    """A table in the same fragments, with `change` applied to each, or with another `info`."""
    fragments = partial(_changed, [(source, change)]) if change else source.fragments
    return View([source], info or source.info(), fragments)


def only(source: Table, names: Sequence[str]) -> Table:
    """Some of the columns, `ROW` among them or not. With none, Parquet's rows are only counted."""
    info = _narrowed(source.info(), [name for name in names if name != ROW])
    names = list(dict.fromkeys(names))
    rows = source.projected(names) or (numbered(source) if ROW in names else source)
    return view(rows, partial(_select, names, 0, {}), info)


def numbered(source: Table) -> Table:
    """With each row's number in `ROW`. Text is counted just ahead of being read."""

    def fragments(size: int) -> Iterator[Fragment]:
        own, ahead = tee(source.fragments(size))
        first, counts = 0, Executor.anywhere().map(_count, ahead)
        for fragment in own:
            yield changing(fragment, partial(_number, first))
            first += next(counts)

    if source.is_shuffled:
        return source
    info = source.info()
    return source.projected([*info.schema, ROW]) or View([source], info, fragments)


def _count(fragment: Fragment) -> int:
    if fragment.rows is not None:
        return fragment.rows
    with reading(fragment.origin):
        return int(fragment.load().rows.select(pl.len()).collect().item())


def _number(first: int, cells: RawBatch) -> RawBatch:
    numbers = pl.col(ROW).cast(pl.Int64) + first
    return replace(cells, rows=cells.rows.with_row_index(ROW).with_columns(numbers))


def settled(source: Table, schema: TableSchema, rows: int) -> Table:
    """A table whose types and number of rows an earlier pass has found."""
    info = source.info()
    raw = {c.name: info.schema.get(c.name, pl.String()) if c.spelling else c.dtype for c in schema}
    table = view(source, info=replace(info, schema=pl.Schema(raw), rows=rows, settled=schema))
    table.is_shuffled = source.is_shuffled
    return table


def as_text(source: Table) -> Table:
    """Text stays as it is spelled, whatever it means."""
    info = source.info()
    options = info.options.model_copy(update={"types": {}})
    return view(source, info=replace(info, untyped=frozenset(), options=options, settled=None))


def stacked(parts: Mapping[str, Table]) -> tuple[Table, list[str]]:
    """The parts as one table, so that a column has one type in all. Also the columns some lack."""
    infos = [source.info() for source in parts.values()]
    schemas = [storable_schema(info.schema) for info in infos]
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
    schema = reduce(union_schemas, schemas)
    shared = {name: None for name in schema if all(name in own for own in schemas)}
    if not shared:
        raise AliquotError(f"{' and '.join(parts)} have no column in common to compare.")
    text = next((info for info in infos if info.untyped is None), None)
    united = SourceInfo(
        schema,
        rows=sum(info.rows for info in infos),
        size=sum(info.size for info in infos),
        untyped=None if text else frozenset().union(*(info.untyped or () for info in infos)),
        declared=agreed_columns((info.schema, info.declared) for info in infos),
        options=(text or infos[0]).options,
    )
    sources = list(parts.values())
    changes = [partial(_select, list(shared), n, cast) for n, cast in enumerate(casts)]
    fragments = partial(_changed, list(zip(sources, changes, strict=True)))
    lacking = [name for name in schema if name not in shared]
    return View(sources, _narrowed(united, list(shared)), fragments), lacking


def _as_spelled(name: str, dtype: pl.DataType) -> pl.Expr:
    """Widened as it is, a float32's 0.1 would become 0.10000000149."""
    if dtype in (pl.Float16, pl.Float32):
        return col(name).cast(pl.String).cast(pl.Float64)
    return col(name).cast(pl.String) if dtype in (pl.Categorical, pl.Enum) else col(name)


def _narrowed(info: SourceInfo, names: Sequence[str]) -> SourceInfo:
    schema = {name: info.schema[name] for name in names} | {PART: pl.UInt16()}
    types = {name: wanted for name, wanted in info.options.types.items() if name in schema}
    options = info.options.model_copy(update={"types": types})
    return replace(info, schema=pl.Schema(schema), options=options)


def _select(
    names: Sequence[str], part: int, casts: Mapping[str, pl.Expr], cells: RawBatch
) -> RawBatch:
    present = cells.rows.collect_schema()
    kept = cs.by_name([name for name in names if name in present])
    rows = cells.rows.with_columns(cast for name, cast in casts.items() if name in present)
    number = pl.repeat(part, pl.len(), dtype=pl.UInt16).alias(PART)
    return replace(cells, rows=rows.select(kept, number))


def _changed(sources: Iterable[tuple[Table, Change]], size: int) -> Iterator[Fragment]:
    return (changing(each, change) for source, change in sources for each in source.fragments(size))


def changing(fragment: Fragment, change: Change) -> Fragment:
    return replace(fragment, load=partial(_load, fragment.load, change))


def _load(load: Callable[[], RawBatch], change: Change) -> RawBatch:
    return change(load())


def loaded_here(fragment: Fragment) -> Fragment:
    """Another process is sent its rows, and not the secrets or the local copy that they take."""
    return replace(fragment, load=_LoadedHere(fragment.load))


@dataclass(frozen=True)
class _LoadedHere:
    load: Callable[[], RawBatch]

    def __call__(self) -> RawBatch:
        return self.load()

    def __reduce__(self) -> tuple[object, ...]:
        cells = self.load()
        return in_memory, (replace(cells, rows=cells.rows.collect().lazy()),)
