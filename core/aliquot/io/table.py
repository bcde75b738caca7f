"""Table: what any input offers, so that every feature can read it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import polars as pl
from pydantic import BaseModel

from aliquot.errors import OutputError
from aliquot.io.exchange import Exchange
from aliquot.io.options import ReadOptions
from aliquot.io.schema import CleanedBy, Column, TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import check_not_source

if TYPE_CHECKING:
    from aliquot.sampling.blocks import Blocks

T = TypeVar("T")

REJECTS = pl.Schema({"file": pl.String, "line": pl.Int64, "reason": pl.String, "text": pl.String})


@dataclass(frozen=True)
class SourceInfo:
    """What is known of a table before it is read."""

    schema: pl.Schema
    """The columns so far. Later rows may add some, or widen their types."""
    rows: int
    """About how many there are."""
    size: int
    """About how many bytes the table takes in memory."""
    untyped: frozenset[str] | None = frozenset()
    """The text columns whose cells decide their type. None stands for all of them."""
    declared: Mapping[str, Column] = field(default_factory=dict)
    """The columns whose meaning the source knows."""
    options: ReadOptions = field(default_factory=ReadOptions)
    """The user's options, with what was worked out filled in."""
    notes: tuple[str, ...] = ()
    part_notes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Which of the notes are about which part."""
    settled: TableSchema | None = None
    """The types, if an earlier pass over all the rows has decided them."""

    @property
    def row_bytes(self) -> int:
        return max(1, self.size // max(1, self.rows))


@dataclass(frozen=True)
class RawBatch:
    """A run of rows as their source holds them, and an account of what was not a row."""

    rows: pl.LazyFrame
    """The rows, which may bring their own numbers in the column `ROW`."""
    rejects: pl.DataFrame = field(default_factory=REJECTS.to_frame)
    """Their lines count from the start of this run."""
    lines: int = 0
    empty_rows: int = 0
    skipped: tuple[int, ...] = ()
    """For each reject but a footer, and each row of separators alone: how many rows precede it."""


@dataclass(frozen=True)
class Fragment:
    """A promise of `RawBatch`, small enough to send to whichever worker keeps it."""

    origin: str
    """The file or frame, as messages name it."""
    size: int
    load: Callable[[], RawBatch]
    is_in_memory: bool = False
    """Whether it carries its rows after all, as they cannot be read apart from the others."""
    is_current: Callable[[], bool] | None = None
    """Whether its file is still the one that was opened."""
    part: str = ""
    """Which of the table's `versions` it belongs to."""
    rows: int | None = None
    """Exactly how many it has, if that is known without reading it."""


class Address(BaseModel):
    """Where a table is, as a `canonical` location, and how to read it."""

    location: str
    options: ReadOptions


class Table(ABC):
    """Rows from anywhere. A kind of table gives `name`, `info` and `fragments`.

    The other members say what else it can do, so that no feature needs to know its kind.
    """

    name: str
    """As messages name it."""
    paths: tuple[AnyPath, ...] = ()
    """The files that hold it, which no output may replace."""
    is_shuffled = False
    """Whether its rows come in random order, each with its first place in the column `ROW`."""
    share = 1.0
    """The share of a larger table's rows that it holds, if it is a random sample of one."""

    @abstractmethod
    def info(self) -> SourceInfo: ...

    @abstractmethod
    def fragments(self, size: int) -> Iterator[Fragment]:
        """All rows, in runs that take about `size` bytes of memory."""

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        """About `size` bytes of rows in all, from up to `count` places, without reading the rest.

        They are no random sample. A table that can only be read in order gives its first rows.
        """
        return islice(self.fragments(size), 1)

    def fingerprint(self) -> str | None:
        """Something that changes when the table does, or None if there is no way to tell.

        A table that can no longer read the version that it opened may refuse instead.
        """
        return None

    def check_origin(self) -> None:
        """Refuse if the rows come from another table, which has changed though this one has not."""
        return

    def versions(self) -> Mapping[str, str | None]:
        """The parts that change by themselves, such as files, in order and each with its version.

        It costs no more than listing them. A version of None is never taken to be unchanged.
        """
        return {"": self.fingerprint()}

    def subset(self, parts: Sequence[str]) -> "Table":
        """The rows of some parts, read as they are in the whole, at the cost of only those parts."""
        return self

    def address(self) -> Address | None:
        """How to open the very same table again, if that is possible."""
        return None

    @property
    def blocks(self) -> "Blocks | None":
        """The random blocks that it is stored as, if it is."""
        return None

    def whole(self) -> "Table":
        """A table of every row, in the form that a pass should read and watch for changes."""
        return self

    def projected(self, names: Sequence[str]) -> "Table | None":
        """Only these columns, `ROW` among them or not, if it has a way of its own to give them."""
        return None

    def original(self) -> "Table | None":
        """The same rows in their first order, if this table was shuffled and they are still there."""
        return None

    def cleanings(self) -> list[CleanedBy]:
        """The rules that its rows have been through, for each of its parts that may differ in that."""
        return []

    def parquet_files(self) -> Sequence[AnyPath]:
        """Parquet files on this machine that hold just its rows, if another engine may read those."""
        return ()

    def disk_bytes(self) -> int | None:
        """The size of its files, if it has any."""
        return None

    def is_blank(self) -> bool:
        """Whether it is files with nothing in them, not even a header."""
        return False

    def rejects(self) -> pl.DataFrame:
        """The lines that were not rows when an earlier pass made this table."""
        return REJECTS.to_frame()

    def would_read(self, file: AnyPath) -> bool:
        """Whether a file, once written, would become part of the table."""
        return False

    def keeping_text(self, names: Iterable[str]) -> "Table":
        """The same table. Where cells decide types, these columns stay text whatever they hold."""
        return self

    def pinned(self) -> "Table":
        """The same table, sure to give the same rows in the same order in every pass."""
        return self

    def for_workers(self, exchange: Exchange) -> "Table":
        """The same table, for a cluster whose workers hand rows on through `exchange`."""
        return self

    def check_apart(self, target: AnyPath, files: Iterable[AnyPath] | None = None) -> None:
        """Refuse a target that would replace the table, or whose `files` would become part of it."""
        check_not_source(target, self.paths)
        if any(map(self.would_read, [target] if files is None else files)):
            raise OutputError(
                f"{target} is inside the source, {self.name}, and would be read as part of it. "
                "Choose another path."
            )


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` of the items, the first and the last among them."""
    if len(items) <= count:
        return list(items)
    return [items[i * (len(items) - 1) // max(count - 1, 1)] for i in range(count)]
