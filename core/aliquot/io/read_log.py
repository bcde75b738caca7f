"""Where each of a source's rows went: into the table, or among the empty or rejected ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from aliquot.engine import limits
from aliquot.engine.formatting import counted, format_bytes
from aliquot.errors import LimitError
from aliquot.io.inference import TypeStats
from aliquot.io.table import REJECTS, Fragment, RawBatch


@dataclass
class PartLog:
    """What reading one part of a table found, which spares reading it again."""

    types: TypeStats
    """Under the part's own columns."""
    rows: int = 0
    empty_rows: int = 0
    rejects: pl.DataFrame = field(default_factory=REJECTS.to_frame)
    members: Sequence[str] = ()
    """Its own name, and those of any small parts that followed in its batch and count as one with it."""


@dataclass
class ReadLog:
    rows: int = 0
    empty_rows: int = 0
    rejects: pl.DataFrame = field(default_factory=REJECTS.to_frame)
    parts: dict[str, PartLog] = field(default_factory=dict)
    """Those read so far, if they are read apart."""
    _lines: dict[str, int] = field(default_factory=dict)

    def add_batch(
        self,
        fragments: list[Fragment],
        rows: int,
        leftovers: list[RawBatch],
        types: TypeStats | None,
    ) -> None:
        """With its `types`, the batch is also logged under its part."""
        empty_rows, rejected = self.empty_rows, self.rejects.height
        self.rows += rows
        for fragment, leftover in zip(fragments, leftovers, strict=True):
            self.add(fragment.origin, leftover)
        if types:
            part = self.parts.setdefault(fragments[0].part, PartLog(TypeStats(types.schema)))
            part.types += types
            part.members = list(dict.fromkeys(fragment.part for fragment in fragments))
            part.rows += rows
            part.empty_rows += self.empty_rows - empty_rows
            part.rejects = part.rejects.vstack(self.rejects[rejected:])

    def add(self, origin: str, cells: RawBatch) -> None:
        above = self._lines.get(origin, 0)
        self._lines[origin] = above + cells.lines
        self.empty_rows += cells.empty_rows
        if cells.rejects.height:
            self.rejects = self.rejects.vstack(cells.rejects.with_columns(pl.col("line") + above))
            if self.rejects.estimated_size() > limits.REJECTED_BYTES:
                raise LimitError(
                    f"More than {format_bytes(limits.REJECTED_BYTES)} of rows do not fit the "
                    f"table. {self._first_reject()} Check the options separator and quote."
                )

    def rejection(self) -> str | None:
        if self.rejects.is_empty():
            return None
        return f"{counted(self.rejects.height, 'row')} could not be read. {self._first_reject()}"

    def _first_reject(self) -> str:
        file, line, reason, _ = self.rejects.row(0)
        return f"The first is line {line:,} of {file}: {reason}."
