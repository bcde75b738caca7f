"""What a table must offer to be read by every feature."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import polars as pl

from aliquot.sources.layout import Column
from aliquot.sources.options import ReadOptions
from aliquot.storage import AnyPath

REJECTS = pl.Schema({"file": pl.String, "line": pl.Int64, "reason": pl.String, "text": pl.String})


@dataclass(frozen=True)
class Outline:
    """What is known of a table before it is read."""

    schema: pl.Schema
    """The columns so far. Later rows may add some, or widen their types."""
    rows: int
    """About how many there are."""
    size: int
    """About how many bytes the table takes in memory."""
    loose: frozenset[str] | None = frozenset()
    """The text columns whose cells decide their type. None stands for all of them."""
    declared: Mapping[str, Column] = field(default_factory=dict)
    """The columns whose meaning the source knows."""
    options: ReadOptions = field(default_factory=ReadOptions)
    """The user's options, with what was worked out filled in."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cells:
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
class Piece:
    """A promise of `Cells`, small enough to send to whichever worker keeps it."""

    origin: str
    """The file or frame, as messages name it."""
    size: int
    load: Callable[[], Cells]
    is_held: bool = False
    """Whether it carries its rows after all, as they cannot be read apart from the others."""
    is_current: Callable[[], bool] | None = None
    """Whether its file is still the one that was opened."""


@runtime_checkable
class Source(Protocol):
    @property
    def name(self) -> str:
        """The table, as messages name it."""

    @property
    def paths(self) -> tuple[AnyPath, ...]:
        """The files that hold it, which no output may replace."""

    def fingerprint(self) -> str | None:
        """Something that changes when the table does, or None if there is no way to tell.

        A source that can no longer read the version that it opened may refuse instead.
        """

    def outline(self) -> Outline: ...

    def pieces(self, size: int) -> Iterator[Piece]:
        """All rows, in runs that take about `size` bytes of memory."""
