"""Handing rows from one task to the next: in memory on threads, through storage on a cluster."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import polars as pl

from aliquot.engine.executor import Executor, current_cluster
from aliquot.errors import writing
from aliquot.io import storage
from aliquot.io.storage import AnyPath

T = TypeVar("T")
R = TypeVar("R")

Deferred = Callable[[], T]
"""Gives what was handed over. On a cluster it is only a path until it is called."""


@dataclass(frozen=True)
class Exchange:
    folder: "AnyPath | None" = None

    def put(self, data: bytes) -> Deferred[bytes]:
        if self.folder is None:
            return in_memory(data)
        path = self.folder / secrets.token_hex(8)
        with writing(self.folder.parent):
            path.write_bytes(data)
        return partial(storage.read_range, path, 0, len(data))

    def put_frame(self, rows: pl.DataFrame) -> Deferred[pl.DataFrame]:
        if self.folder is None or rows.is_empty():
            return in_memory(rows if rows.height else rows.clear())
        data = rows.write_ipc(None, compression="lz4", compat_level=pl.CompatLevel.oldest())
        return partial(_frame, self.put(data.getvalue()))

    def gather(self, consume: Callable[[Iterable[T]], R], results: Iterable[T]) -> R:
        """Give tasks' results to one consumer: as they come, or on a worker once all are there."""
        if self.folder is None:
            return consume(results)
        [outcome] = Executor.anywhere().map(consume, [list(results)])
        return outcome


@contextmanager
def exchange_in(parent: AnyPath) -> Iterator[Exchange]:
    """An exchange whose files, if it needs any, are inside a folder that every worker sees."""
    if current_cluster() is None:
        yield Exchange()
    else:
        with storage.scratch(parent) as folder:
            yield Exchange(folder)


def in_memory(value: T) -> Deferred[T]:
    return partial(_itself, value)


def _itself(value: T) -> T:
    return value


def _frame(data: Deferred[bytes]) -> pl.DataFrame:
    return pl.read_ipc(data())
