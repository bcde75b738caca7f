"""The one reader: passes over a table whose types are decided on all of its rows."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, chain, groupby, islice, repeat
from operator import attrgetter, call, itemgetter
from typing import Generic, TypeVar

import polars as pl
from polars.io.plugins import register_io_source

from aliquot.engine import limits
from aliquot.engine.columns import ROW, check_names
from aliquot.engine.executor import THREADS, Executor, Progress, cluster, current_cluster, silent
from aliquot.engine.formatting import counted
from aliquot.errors import Cancelled, SourceError, StorageError
from aliquot.io import batches
from aliquot.io.column_types import infer
from aliquot.io.exchange import Deferred, in_memory
from aliquot.io.inference import TypeStats, union_schemas
from aliquot.io.read_log import PartLog, ReadLog
from aliquot.io.schema import TableSchema
from aliquot.io.storage import executor_for, locate
from aliquot.io.table import Fragment, RawBatch, SourceInfo, Table
from aliquot.io.views import only, settled

T = TypeVar("T")

BATCH_BYTES = 32 * 10**6
_HEAD_BYTES = 2**19
_HEAD_ROWS = 5000
_MANY_PARTS = 50
"""With more, the fixed cost of a batch for each would outweigh reading small ones."""
_PASSES = 4
"""A late cell can widen a column's type, then change its reading, and then its count of digits."""


@dataclass(frozen=True)
class _BatchResult(Generic[T]):
    stats: TypeStats
    leftovers: list[RawBatch]
    """For each fragment, what was not a row."""
    schemas: list[pl.Schema]
    """For each fragment, its own columns."""
    rows: int
    results: list[T]
    """The work's result, unless the rows contradicted the schema."""

    def own_types(self) -> TypeStats:
        """Without the columns that only other batches have."""
        return replace(self.stats, schema=reduce(union_schemas, self.schemas))

    def result(self, origin: str) -> T:
        """For a settled schema, which only other rows than before can contradict."""
        if not self.results:
            raise changed(origin)
        return self.results[0]


class Reader:
    """With `known` parts, which may be none, it reads only the others, and each apart.

    The types are then still those of the whole table.
    """

    schema: TableSchema
    _raw: pl.Schema
    """The columns as the source holds them, before their text is typed."""

    def __init__(self, source: Table, known: Mapping[str, PartLog] | None = None) -> None:
        self.source = self._whole = top = source
        parts = [] if known is None else list(source.versions())
        read = {name for log in (known or {}).values() for name in log.members}
        if known:
            top = source.subset(parts[:1])
            self.source = source.subset([name for name in parts if name not in read])
        stretches = zip(parts, accumulate(name in read for name in parts), strict=True)
        self._stretches = dict(stretches) if len(parts) > _MANY_PARTS else {}
        """Parts that have the same number here are neighbours, and may share a batch."""
        self.fingerprint = source.fingerprint()
        """The source's as it was before any of it was read."""
        self.log, self._is_apart = ReadLog(), known is not None
        self._known = sum((part.types for part in (known or {}).values()), TypeStats(pl.Schema()))
        with self._blaming_changes(), cluster(THREADS):
            self.info = self.source.info()
            schema = union_schemas(self._known.schema, batches.storable_schema(self.info.schema))
            first = next(_group(top.fragments(_HEAD_BYTES), _HEAD_BYTES), [])
            self._head, _ = batches.load(list(map(_shorten, first)), self.info, schema)
        self._infer(self._head.stats)
        if (stats := self._head.stats_for(self.schema)).digits:
            self._infer(stats)
        self._first_schema, self._is_whole = self.schema, True
        if not self.schema.columns:
            raise SourceError(f"{source.name} has no columns.")
        check_names(self.info.options.types, self.schema.names)

    @property
    def head(self) -> pl.DataFrame:
        """The first rows, in the types that they suggest. A column that came later is empty."""
        rows = self._head.typed(self._first_schema)
        assert rows is not None
        late = (pl.lit(None, c.dtype).alias(c.name) for c in self.schema if c.name not in rows)
        return _own_columns(rows).with_columns(late)

    @property
    def is_numbered(self) -> bool:
        """Whether the rows are shuffled, and carry their source's row numbers in `ROW`."""
        return ROW in self._head.rows.columns

    @property
    def notes(self) -> list[str]:
        """What the user should know about how the table was read."""
        empty = self.log.empty_rows
        skipped = f"Skipped {counted(empty, 'empty row')}." if empty else None
        found = [self.log.rejection(), *self.info.notes, skipped, *self.type_notes]
        return [note for note in found if note]

    def until_schema_holds(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt`, which consumes one `map`, until the schema holds for every row."""
        for _ in range(_PASSES):
            assumed = self.schema
            result = attempt()
            if self._is_whole and self.schema == assumed:
                return result
        raise changed(self.source.name)

    def map(
        self,
        works: Iterable[Callable[[pl.DataFrame], T]],
        *,
        size: int = BATCH_BYTES,
        executor: Executor | None = None,
        progress: Progress = silent,
        coded: Sequence[str] = (),
    ) -> Iterator[T]:
        """Give each batch to the next of `works`, and yield the results in source order.

        Call it inside `until_schema_holds`: the results stop early if the schema proves wrong.
        """
        self.log, self._is_whole = ReadLog(), True
        stats = TypeStats(self._raw)
        wanted = (work if self._is_whole else None for work in works)
        with closing(self._pass(wanted, executor or Executor(), progress, size, coded)) as outcomes:
            for fragments, outcome in outcomes:
                stats += outcome.stats
                limits.check_columns(len(stats.schema), self.source.name)
                own = outcome.own_types() if self._is_apart else None
                self.log.add_batch(fragments, outcome.rows, outcome.leftovers, own)
                self._is_whole &= bool(outcome.results)
                if self._is_whole:
                    yield from outcome.results
        self._infer(stats if self.log.rows or self._known.schema else self._head.stats)

    def collect(self, progress: Progress = silent) -> pl.DataFrame:
        """The whole table in memory."""
        frames = self.until_schema_holds(
            lambda: list(self.map(repeat(_own_columns), progress=progress))
        )
        return pl.concat([self.schema.stored.to_frame(), *frames])

    def infer_schema(self, progress: Progress = silent, executor: Executor | None = None) -> None:
        """Where cells decide the types, read them all, so that `stream` cannot be contradicted."""
        if not self.info.settled and (self._head.stats.matches or self.info.untyped is None):
            self.until_schema_holds(
                lambda: list(self.map(repeat(len), executor=executor, progress=progress))
            )

    def scan(self, progress: Progress = silent) -> pl.LazyFrame:
        """A lazy frame that reads only the columns that a query needs."""
        self.infer_schema(progress)

        def stream(names: list[str]) -> Iterator[pl.DataFrame]:
            reader = self
            if len(names) < len(self.schema):
                self.check_source()
                reader = Reader(only(settled(self.source, self.schema, self.info.rows), names))
            return (rows[names] for rows in reader.stream())

        return lazy_frame(self.schema.stored, stream)

    def stream(self, progress: Progress = silent) -> Iterator[pl.DataFrame]:
        """The rows in batches, once the schema is settled."""
        outcomes = self._pass(repeat(_itself), Executor(), progress, may_stop=True)
        return (outcome.result(self.source.name) for _, outcome in outcomes)

    def deferred_batches(
        self, progress: Progress = silent
    ) -> Iterator[tuple[int, Deferred[pl.DataFrame]]]:
        """Like `stream`, for other tasks to take up: each batch's height, and the batch.

        A cluster's workers only count the rows now, and read them again when they are wanted, so
        call `check_source` once they are done.
        """
        if current_cluster() is None:
            return ((rows.height, in_memory(rows)) for rows in self.stream(progress))
        read = partial(_read, self.info, self._raw, self.schema, ())
        return (
            (outcome.result(self.source.name), partial(_read_again, read, fragments, outcome.rows))
            for fragments, outcome in self._pass(repeat(len), Executor.anywhere(), progress)
        )

    def typed_fragments(self, size: int) -> Iterator[Fragment]:
        """The source's fragments with their cells in their types, once the schema is settled."""
        read = partial(_read, self.info, self._raw, self.schema, ())
        return (replace(f, load=partial(_typed, read, f)) for f in self.source.fragments(size))

    def check_source(self) -> None:
        self._whole.check_origin()
        if self._whole.fingerprint() != self.fingerprint:
            raise changed(self.source.name)

    def _pass(
        self,
        works: Iterable[Callable[[pl.DataFrame], T] | None],
        executor: Executor,
        progress: Progress,
        size: int = BATCH_BYTES,
        coded: Sequence[str] = (),
        *,
        may_stop: bool = False,
    ) -> Generator[tuple[list[Fragment], _BatchResult[T]]]:
        """Read each batch and do its work, then check the source.

        A consumer that `may_stop` before that check, as a lazy frame does, gets a batch only after
        the batch's own files were checked.
        """
        read, done = partial(_read, self.info, self._raw, self.schema, coded), 0
        waiting: deque[list[Fragment]] = deque()

        def tasks() -> Generator[tuple[list[Fragment], Callable[[pl.DataFrame], T] | None]]:
            own = self.source.fragments(size)
            groups = _by_part(own, size, self._stretches) if self._is_apart else _group(own, size)
            for fragments, work in zip(groups, works, strict=False):
                waiting.append(fragments)
                yield fragments, work

        with (
            self._blaming_changes(),
            closing(tasks()) as unread,  # A traceback would keep the source open.
            closing(executor.map(read, unread)) as outcomes,
        ):
            for outcome in outcomes:
                fragments = waiting.popleft()
                if may_stop and not _are_current(fragments):
                    raise changed(self.source.name)
                yield fragments, outcome
                done += sum(fragment.size for fragment in fragments)
                progress("Reading", min(1.0, done / max(self.info.size, 1)))
        self.check_source()

    @contextmanager
    def _blaming_changes(self) -> Iterator[None]:
        """A file that changes under a reader can fail in any way, and seems damaged."""
        try:
            yield
        except (Cancelled, StorageError):
            raise
        except Exception:
            self.check_source()
            raise

    def _infer(self, stats: TypeStats) -> None:
        stats = self._known + stats
        self._raw = stats.schema
        self.schema, self.type_notes = infer(stats, self.info, self._head.rows)
        if self.info.settled:
            by_name = {column.name: column for column in self.info.settled}
            own = (by_name.get(column.name, column) for column in self.schema)
            self.schema, self.type_notes = TableSchema(tuple(own)), []


def changed(name: str) -> SourceError:
    return SourceError(f"{name} changed while it was being read. Try again.")


def lazy_frame(
    schema: pl.Schema,
    stream: Callable[[list[str]], Iterable[pl.DataFrame]],
    pruned: Callable[[list[str], pl.Expr], Iterable[pl.DataFrame]] | None = None,
) -> pl.LazyFrame:
    """A lazy frame over a function that streams the columns asked of it.

    `pruned` does the same, but may leave out rows that fail a filter.
    """

    def produce(
        names: list[str] | None, predicate: pl.Expr | None, count: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # Asked for no column, it still has to tell how many rows there are.
        names = schema.names() if names is None else names or schema.names()[:1]
        # Polars counts rows before it filters them.
        test = predicate if count is None else None
        for frame in stream(names) if pruned is None or test is None else pruned(names, test):
            if count is not None:
                frame = frame.head(count)
                count -= frame.height
            yield frame if predicate is None else frame.filter(predicate)
            if count == 0:
                return

    return register_io_source(produce, schema=schema, is_pure=True)


def _read(
    info: SourceInfo,
    raw: pl.Schema,
    schema: TableSchema,
    coded: Sequence[str],
    task: tuple[list[Fragment], Callable[[pl.DataFrame], T] | None],
) -> _BatchResult[T]:
    fragments, work = task
    batch, leftovers = batches.load(fragments, info, raw, coded)
    stats, count = batch.stats_for(schema), batch.rows.height
    schemas = batch.schemas
    rows = batch.typed(schema) if work else None
    del batch  # The text would otherwise stay in memory for as long as the work takes.
    results = [work(rows)] if work and rows is not None else []
    return _BatchResult(stats, leftovers, schemas, count, results)


def _read_again(
    read: Callable[..., _BatchResult[pl.DataFrame]], fragments: list[Fragment], height: int
) -> pl.DataFrame:
    outcome = read((fragments, _itself))
    if outcome.rows != height:
        raise changed(fragments[0].origin)
    return outcome.result(fragments[0].origin)


def _typed(read: Callable[..., _BatchResult[pl.DataFrame]], fragment: Fragment) -> RawBatch:
    outcome = read(([fragment], _itself))
    return replace(outcome.leftovers[0], rows=outcome.result(fragment.origin).lazy())


def _are_current(fragments: list[Fragment]) -> bool:
    checks = {fragment.origin: fragment.is_current for fragment in fragments if fragment.is_current}
    executor = executor_for(locate(next(iter(checks)))) if len(checks) > 1 else Executor(0)
    return all(executor.map(call, checks.values()))


def _group(fragments: Iterable[Fragment], size: int) -> Iterator[list[Fragment]]:
    """Join small fragments, such as many little files, into batches of about `size` bytes."""
    group: list[Fragment] = []
    total = 0
    for fragment in fragments:
        if group and total + fragment.size > 1.2 * size:
            yield group
            group, total = [], 0
        group.append(fragment)
        total += fragment.size
        if total >= 0.8 * size:
            yield group
            group, total = [], 0
    if group:
        yield group


def _by_part(
    fragments: Iterable[Fragment], size: int, stretches: Mapping[str, int]
) -> Iterator[list[Fragment]]:
    """Batches that hold some of one part, or all of several small ones that are in one stretch."""

    def marked() -> Iterator[tuple[object, Fragment]]:
        for part, own in groupby(fragments, attrgetter("part")):
            first, *second = islice(own, 2)
            is_small = not second and first.size < size / 4
            key = stretches.get(part, part) if is_small else part
            yield from zip(repeat(key), chain([first], second, own))  # noqa: B031

    for _, run in groupby(marked(), itemgetter(0)):
        yield from _group(map(itemgetter(1), run), size)


def _shorten(fragment: Fragment) -> Fragment:
    return Fragment(
        fragment.origin, fragment.size, lambda: RawBatch(fragment.load().rows.head(_HEAD_ROWS))
    )


def _itself(rows: pl.DataFrame) -> pl.DataFrame:
    return rows


def _own_columns(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop(ROW, strict=False)
