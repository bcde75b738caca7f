"""SparseTable: a CSR matrix with its columns' names and its rows' labels."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl
from propcache.api import cached_property
from pydantic import BeforeValidator, Field, PositiveFloat

from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import format_bytes
from aliquot.engine.options import Seed, validated
from aliquot.engine.results import Result
from aliquot.errors import AliquotError
from aliquot.io.matrices import Csr
from aliquot.io.storage import Location, locate
from aliquot.io.transaction import new_file
from aliquot.sparse.report import column_counts
from aliquot.sparse.spy import Span, Spy, spy
from aliquot.sparse.vocabulary import Vocabulary
from aliquot.sparse.writers import writer_for

if TYPE_CHECKING:
    from aliquot.sparse.timing import TrainingTimes


_Window = Annotated[
    Span,
    BeforeValidator(lambda ends: tuple(np.ravel(ends).tolist())),
    Field(description="a start and a stop"),
]
"""From a first position to before a last."""


@dataclass(frozen=True, repr=False, eq=False)
class SparseTable(Result):
    """A `scipy.sparse.csr_array` as `matrix`, with its `vocabulary` and its rows' `labels`.

    >>> frame = pl.DataFrame({"x": [0, 3] * 20, "y": 0, "label": [0, 1] * 20})
    >>> table = aq.to_sparse(frame, target="label")
    >>> table.matrix.shape, table.matrix.nnz, table.names
    ((40, 2), 20, ['x', 'y'])
    """

    matrix: Csr
    vocabulary: Vocabulary
    labels: pl.Series | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def summary(self) -> str:
        """Its shape and size, in words."""
        rows, columns = self.matrix.shape
        stored = f"{self.matrix.nnz:,} stored {self.matrix.dtype} values"
        return f"{rows:,} × {columns:,}: {stored} in {format_bytes(self.n_bytes)}"

    @property
    def n_bytes(self) -> int:
        """The memory that the matrix takes."""
        return self.matrix.data.nbytes + self.matrix.indices.nbytes + self.matrix.indptr.nbytes

    @cached_property
    def n_used_columns(self) -> int:
        """How many columns store anything."""
        return len(column_counts(self.matrix)[0])

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return self.vocabulary.names(range(self.matrix.shape[1]))

    def to_frame(self) -> pl.DataFrame:
        """One line for each stored value: its row, its column's position, and the value.

        >>> table.to_frame().row(0)
        (1, 0, 3.0)
        """
        entries = self.matrix.tocoo(copy=False)
        return pl.DataFrame({"row": entries.row, "column": entries.col, "value": entries.data})

    @validated
    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write .npz, which keeps the vocabulary too, Matrix Market (.mtx) or svmlight (.svm).

        The end of `path` gives the format. A file that exists is replaced only with `overwrite`.

        >>> table.save("table.npz")
        >>> aq.read_sparse("table.npz").names
        ['x', 'y']
        """
        target = locate(path)
        write = writer_for(target)
        with new_file(target, overwrite=overwrite) as draft, draft.open("wb") as file:
            write(file, self.matrix, self.labels, self.vocabulary)

    @validated
    def spy(
        self,
        *,
        rows: _Window | None = None,
        columns: _Window | None = None,
        by_density: bool = False,
    ) -> Spy:
        """Where the values lie, in a grid of bins or, up close, of single cells.

        `rows` and `columns` each give a start and an end. `by_density` puts the fullest columns first.

        >>> table.spy(rows=(0, 4)).to_frame().select("row", "first_name", "value").rows()
        [(1, 'x', 3.0), (3, 'x', 3.0)]
        """
        return spy(self.matrix, self.vocabulary, rows, columns, by_density=by_density)

    @validated
    def time_training(
        self, *, seconds: PositiveFloat = 20, seed: Seed = 0, progress: Progress = silent
    ) -> "TrainingTimes":
        """Time three classifiers on this matrix and on the same numbers in a dense array.

        `seconds` is the budget for all of them, and `seed` draws the training and test rows.

        >>> table.time_training(seconds=0.01).to_frame()["model"].to_list()
        ['LogisticRegression', 'LinearSVC', 'GradientBoostingClassifier']
        """
        from aliquot.sparse.timing import time_models

        if self.labels is None:
            raise AliquotError("Training needs labels. Name a target when converting the table.")
        return time_models(self.matrix, self.labels, seconds, seed, progress)
