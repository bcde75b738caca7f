"""Dataset: the one object that users hold. It only hands work to the features."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from aliquot.blocks.randomness import Comparison, Randomness, check_randomness, compare_sampling
from aliquot.blocks.stored import Blocks
from aliquot.errors import AliquotError
from aliquot.estimate.profile import Profile, profile_blocks
from aliquot.sources.reader import lazy_frame
from aliquot.tasks import Progress, silent


class Dataset:
    """A table stored as blocks, each a simple random sample of its rows.

    Frames hold the cells as they are stored. With `parsed=True` they hold what statistics see:
    every column in its intended type, and missing cells and errors as null.
    """

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks

    def __repr__(self) -> str:
        shape = f"{self.n_rows:,} rows × {len(self.columns):,} columns"
        return f"Dataset({str(self.path)!r}: {shape} in {self.n_blocks:,} blocks)"

    @property
    def path(self) -> Path:
        return self.blocks.folder

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    @property
    def n_blocks(self) -> int:
        return len(self.blocks)

    @property
    def columns(self) -> list[str]:
        return self.blocks.layout.names

    @property
    def schema(self) -> pl.Schema:
        """The types in which the columns are stored."""
        return self.blocks.layout.schema

    @property
    def notes(self) -> list[str]:
        """What was skipped or unclear when the source was read."""
        return self.blocks.manifest.notes

    def rejects(self) -> pl.DataFrame:
        """The source's lines that were not rows: file, line, reason and text."""
        return self.blocks.rejects()

    def block(self, index: int, *, parsed: bool = False) -> pl.DataFrame:
        if not 0 <= index < self.n_blocks:
            raise AliquotError(
                f"There is no block {index}; the {self.n_blocks:,} blocks count from 0."
            )
        return self._view(self.blocks.read(index, self.columns), parsed)

    def sample(self, *, blocks: int = 1, seed: int = 0, parsed: bool = False) -> pl.DataFrame:
        """The rows of some blocks, drawn at random: a simple random sample of the table."""
        if not 0 <= blocks <= self.n_blocks:
            raise AliquotError(f"Cannot draw {blocks:,} blocks from {self.n_blocks:,}.")
        drawn = self.blocks.order(seed)[:blocks]
        return self._view(self.blocks.collect(drawn, self.columns), parsed)

    def scan(self, *, parsed: bool = False) -> pl.LazyFrame:
        """All rows, block by block."""

        def stream(names: list[str]) -> Iterator[pl.DataFrame]:
            for frame in self.blocks.stream(range(self.n_blocks), names):
                yield self._view(frame, parsed)

        self.blocks.check_files()
        return lazy_frame(self.blocks.layout.parsed_schema if parsed else self.schema, stream)

    def profile(
        self,
        *,
        fraction: float | None = None,
        seed: int = 0,
        confidence: float = 0.95,
        progress: Progress = silent,
    ) -> Profile:
        """Profile every column. A small table is read whole, a large one for a few blocks."""
        return profile_blocks(
            self.blocks, fraction=fraction, seed=seed, confidence=confidence, progress=progress
        )

    def randomness(self, *, seed: int = 0) -> Randomness:
        """Test whether the blocks are as alike as random samples should be."""
        return check_randomness(self.blocks, seed)

    def compare_sampling(self, column: str, *, seed: int = 0) -> Comparison:
        """One column in random blocks, in file-order chunks and in row-level samples."""
        return compare_sampling(self.blocks, column, seed)

    def _view(self, stored: pl.DataFrame, parsed: bool) -> pl.DataFrame:
        return self.blocks.layout.parse(stored) if parsed else stored
