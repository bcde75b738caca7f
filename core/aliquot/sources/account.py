"""Every line of a source is a row, an empty row, or a reject with its reason."""

from dataclasses import dataclass, field

import polars as pl

from aliquot import limits
from aliquot.errors import LimitError
from aliquot.sources.protocol import REJECTS, Cells
from aliquot.units import counted, format_bytes


@dataclass
class Account:
    """Where each of a source's rows went."""

    rows: int = 0
    empty_rows: int = 0
    rejects: pl.DataFrame = field(default_factory=REJECTS.to_frame)
    _lines: dict[str, int] = field(default_factory=dict)

    def add(self, origin: str, cells: Cells) -> None:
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
