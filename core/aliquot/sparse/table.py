"""SparseTable: a CSR matrix that knows its columns' names and its rows' labels."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from aliquot.errors import AliquotError
from aliquot.output import new_file
from aliquot.results import Result
from aliquot.sources.vectors import Csr
from aliquot.sparse.spy import Span, Spy, spy
from aliquot.sparse.tally import column_counts
from aliquot.sparse.vocabulary import Vocabulary
from aliquot.sparse.writing import writer_for
from aliquot.storage import Location, locate
from aliquot.tasks import Progress, silent
from aliquot.units import format_bytes

if TYPE_CHECKING:
    from aliquot.sparse.trial import Trial


@dataclass(frozen=True, repr=False, eq=False)
class SparseTable(Result):
    matrix: Csr
    vocabulary: Vocabulary
    labels: pl.Series | None = None
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join([f"SparseTable({self.summary})", *self.notes])

    @property
    def summary(self) -> str:
        rows, columns = self.matrix.shape
        stored = f"{self.matrix.nnz:,} stored {self.matrix.dtype} values"
        return f"{rows:,} × {columns:,}: {stored} in {format_bytes(self.n_bytes)}"

    @property
    def n_bytes(self) -> int:
        return self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    @cached_property
    def n_used_columns(self) -> int:
        """How many columns store anything."""
        return len(column_counts(self.matrix)[0])

    @property
    def names(self) -> list[str]:
        return [self.vocabulary.name(position) for position in range(self.matrix.shape[1])]

    def to_frame(self) -> pl.DataFrame:
        """One line for each stored value: its row, its column's position, and the value."""
        entries = self.matrix.tocoo(copy=False)
        return pl.DataFrame({"row": entries.row, "column": entries.col, "value": entries.data})

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write .npz, which keeps the vocabulary too, Matrix Market (.mtx) or svmlight (.svm)."""
        target = locate(path)
        write = writer_for(target)
        with new_file(target, overwrite=overwrite) as draft, draft.open("wb") as file:
            write(file, self.matrix, self.labels, self.vocabulary)

    def spy(
        self, *, rows: Span | None = None, columns: Span | None = None, by_density: bool = False
    ) -> Spy:
        """Where the values lie within a window. `by_density` puts the fullest columns first."""
        return spy(self.matrix, self.vocabulary.name, rows, columns, by_density=by_density)

    def time_training(
        self, *, seconds: float = 20, seed: int = 0, progress: Progress = silent
    ) -> "Trial":
        """Train three classifiers on this matrix and on its dense twin, within a time budget."""
        from aliquot.sparse.trial import run_trial

        if self.labels is None:
            raise AliquotError("Training needs labels. Name a target when converting the table.")
        return run_trial(self.matrix, self.labels, seconds, seed, progress)
