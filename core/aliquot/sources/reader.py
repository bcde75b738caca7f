"""The one reader: passes over a source whose types are decided on all of its rows.

A pass starts from the layout that the first rows suggest and tallies the rest as it goes. If a
late cell contradicts that layout, the pass is done again from the source's text. Every pass
runs in one loop, which gives the rows of one version of the source or refuses.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Generic, TypeVar

import polars as pl
from polars.io.plugins import register_io_source

from aliquot import limits
from aliquot.columns import ROW, check_names
from aliquot.errors import Cancelled, SourceError, StorageError
from aliquot.relay import Parcel, held
from aliquot.sources import batches
from aliquot.sources.account import Account
from aliquot.sources.evidence import Evidence
from aliquot.sources.inference import infer
from aliquot.sources.layout import Layout
from aliquot.sources.protocol import Cells, Outline, Piece, Source
from aliquot.storage import REQUESTS
from aliquot.tasks import THREADS, Progress, Runner, cluster, current_cluster, silent
from aliquot.units import counted

T = TypeVar("T")

BATCH_BYTES = 32 * 10**6
_HEAD_BYTES = 2**19
_HEAD_ROWS = 5000
_PASSES = 3
"""A late cell can widen a column's type, and the wider type can then change its reading."""


@dataclass(frozen=True)
class _Outcome(Generic[T]):
    evidence: Evidence
    accounts: list[tuple[str, Cells]]
    rows: int
    results: list[T]
    """The work's result, unless the rows contradicted the layout."""

    def result(self, origin: str) -> T:
        """For a settled layout, which only other rows than before can contradict."""
        if not self.results:
            raise changed(origin)
        return self.results[0]


class Reader:
    layout: Layout
    _schema: pl.Schema
    """The columns as the source holds them, before their text is typed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.fingerprint = source.fingerprint()
        """The source's as it was before any of it was read."""
        self.account = Account()
        with self._blaming_changes(), cluster(THREADS):
            self.outline = source.outline()
            schema = batches.storable_schema(self.outline.schema)
            first = next(_group(source.pieces(_HEAD_BYTES), _HEAD_BYTES), [])
            self._head, _ = batches.load([_shorten(p) for p in first], self.outline, schema)
        self._judge(self._head.evidence)
        self._first_layout, self._is_whole = self.layout, True
        if not self.layout.columns:
            raise SourceError(f"{source.name} has no columns.")
        check_names(self.outline.options.types, self.layout.names)

    @property
    def head(self) -> pl.DataFrame:
        """The first rows, in the types that they suggest."""
        rows = self._head.typed(self._first_layout)
        assert rows is not None
        return _own_columns(rows)

    @property
    def is_numbered(self) -> bool:
        """Whether the rows are shuffled, and carry their source's row numbers in `ROW`."""
        return ROW in self._head.rows.columns

    @property
    def notes(self) -> list[str]:
        """What the user should know about how the table was read."""
        empty = self.account.empty_rows
        skipped = f"Skipped {counted(empty, 'empty row')}." if empty else None
        found = [self.account.rejection(), *self.outline.notes, skipped, *self._type_notes]
        return [note for note in found if note]

    def settle(self, attempt: Callable[[], T]) -> T:
        """Repeat `attempt`, which consumes one `map`, until the layout holds for every row."""
        for _ in range(_PASSES):
            assumed = self.layout
            result = attempt()
            if self._is_whole and self.layout == assumed:
                return result
        raise changed(self.source.name)

    def map(
        self,
        works: Iterable[Callable[[pl.DataFrame], T]],
        *,
        size: int = BATCH_BYTES,
        runner: Runner | None = None,
        progress: Progress = silent,
        coded: Sequence[str] = (),
    ) -> Iterator[T]:
        """Give each batch to the next of `works`, and yield the results in source order.

        Call it inside `settle`: the results stop early if the layout proves wrong.
        """
        self.account, self._is_whole = Account(), True
        evidence = Evidence(self._schema)
        wanted = (work if self._is_whole else None for work in works)
        with closing(self._pass(wanted, runner or Runner(), progress, size, coded)) as outcomes:
            for _, outcome in outcomes:
                evidence += outcome.evidence
                limits.check_columns(len(evidence.schema), self.source.name)
                self.account.rows += outcome.rows
                for origin, cells in outcome.accounts:
                    self.account.add(origin, cells)
                self._is_whole &= bool(outcome.results)
                if self._is_whole:
                    yield from outcome.results
        self._judge(evidence if self.account.rows else self._head.evidence)

    def collect(self, progress: Progress = silent) -> pl.DataFrame:
        """The whole table in memory."""
        frames = self.settle(lambda: list(self.map(repeat(_own_columns), progress=progress)))
        return pl.concat([self.layout.schema.to_frame(), *frames])

    def settle_types(self, progress: Progress = silent, runner: Runner | None = None) -> None:
        """Where cells decide the types, read them all, so that `stream` cannot be contradicted."""
        if self._head.evidence.tallies or self.outline.loose is None:
            self.settle(lambda: list(self.map(repeat(len), runner=runner, progress=progress)))

    def assume(self, layout: Layout) -> None:
        """Take the layout that an earlier pass over the same source settled."""
        self.layout = layout
        self._schema = pl.Schema(
            {
                c.name: self._schema.get(c.name, pl.String()) if c.spelling else c.dtype
                for c in layout
            }
        )

    def scan(self, progress: Progress = silent) -> pl.LazyFrame:
        self.settle_types(progress)
        return self.lazy()

    def lazy(self) -> pl.LazyFrame:
        """The rows, once the layout is settled."""
        return lazy_frame(self.layout.schema, lambda names: (rows[names] for rows in self.stream()))

    def stream(self, progress: Progress = silent) -> Iterator[pl.DataFrame]:
        """The rows in batches, once the layout is settled."""
        outcomes = self._pass(repeat(_itself), Runner(), progress, may_stop=True)
        return (outcome.result(self.source.name) for _, outcome in outcomes)

    def parcels(self, progress: Progress = silent) -> Iterator[tuple[int, Parcel[pl.DataFrame]]]:
        """Like `stream`, for other tasks to take up: each batch's height, and the batch.

        A cluster's workers only count the rows now, and read them again when they are wanted, so
        call `check_source` once they are done.
        """
        if current_cluster() is None:
            return ((rows.height, held(rows)) for rows in self.stream(progress))
        read = partial(_read, self.outline, self._schema, self.layout, ())
        return (
            (outcome.result(self.source.name), partial(_read_again, read, pieces, outcome.rows))
            for pieces, outcome in self._pass(repeat(len), Runner.anywhere(), progress)
        )

    def check_source(self) -> None:
        if self.source.fingerprint() != self.fingerprint:
            raise changed(self.source.name)

    def _pass(
        self,
        works: Iterable[Callable[[pl.DataFrame], T] | None],
        runner: Runner,
        progress: Progress,
        size: int = BATCH_BYTES,
        coded: Sequence[str] = (),
        *,
        may_stop: bool = False,
    ) -> Generator[tuple[list[Piece], _Outcome[T]]]:
        """Read each batch and do its work, then check the source.

        A consumer that `may_stop` before that check, as a lazy frame does, gets a batch only after
        the batch's own files were checked.
        """
        read, done = partial(_read, self.outline, self._schema, self.layout, coded), 0
        waiting: deque[list[Piece]] = deque()

        def tasks() -> Iterator[tuple[list[Piece], Callable[[pl.DataFrame], T] | None]]:
            for pieces, work in zip(_group(self.source.pieces(size), size), works, strict=False):
                waiting.append(pieces)
                yield pieces, work

        with self._blaming_changes(), closing(runner.map(read, tasks())) as outcomes:
            for outcome in outcomes:
                pieces = waiting.popleft()
                if may_stop and not _are_current(pieces):
                    raise changed(self.source.name)
                yield pieces, outcome
                done += sum(piece.size for piece in pieces)
                progress("Reading", min(1.0, done / max(self.outline.size, 1)))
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

    def _judge(self, evidence: Evidence) -> None:
        self._schema = evidence.schema
        self.layout, self._type_notes = infer(evidence, self.outline, self._head.rows)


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
        names = names or schema.names()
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
    outline: Outline,
    schema: pl.Schema,
    layout: Layout,
    coded: Sequence[str],
    task: tuple[list[Piece], Callable[[pl.DataFrame], T] | None],
) -> _Outcome[T]:
    pieces, work = task
    batch, accounts = batches.load(pieces, outline, schema, coded)
    evidence, count = batch.evidence, batch.rows.height
    rows = batch.typed(layout) if work else None
    del batch  # The text would otherwise stay in memory for as long as the work takes.
    return _Outcome(
        evidence,
        [(piece.origin, cells) for piece, cells in zip(pieces, accounts, strict=True)],
        count,
        [work(rows)] if work and rows is not None else [],
    )


def _read_again(
    read: Callable[..., _Outcome[pl.DataFrame]], pieces: list[Piece], height: int
) -> pl.DataFrame:
    outcome = read((pieces, _itself))
    if outcome.rows != height:
        raise changed(pieces[0].origin)
    return outcome.result(pieces[0].origin)


def _are_current(pieces: list[Piece]) -> bool:
    checks = {piece.origin: piece.is_current for piece in pieces if piece.is_current}
    is_remote = len(checks) > 1 and "://" in pieces[0].origin
    return all(Runner(REQUESTS if is_remote else 0).run(checks.values()))


def _group(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """Join small pieces, such as many little files, into batches of about `size` bytes."""
    group: list[Piece] = []
    total = 0
    for piece in pieces:
        if group and total + piece.size > 1.2 * size:
            yield group
            group, total = [], 0
        group.append(piece)
        total += piece.size
        if total >= 0.8 * size:
            yield group
            group, total = [], 0
    if group:
        yield group


def _shorten(piece: Piece) -> Piece:
    return Piece(piece.origin, piece.size, lambda: Cells(piece.load().rows.head(_HEAD_ROWS)))


def _itself(rows: pl.DataFrame) -> pl.DataFrame:
    return rows


def _own_columns(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop(ROW, strict=False)
