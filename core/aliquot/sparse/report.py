"""Sparsity: how much of a table is zero, and what each format would take."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import repeat
from operator import add

import numpy as np
import polars as pl

from aliquot.estimate.intervals import z_score
from aliquot.results import Figure, Result, plain
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.sparse.encoding import Encoder
from aliquot.sparse.memory import ADVICE, ESTIMATED, Shape
from aliquot.sparse.selection import Selection
from aliquot.sparse.tally import Tally
from aliquot.sparse.values import DTYPES, Values
from aliquot.sparse.vocabulary import Vocabulary
from aliquot.tasks import Progress

WHOLE = "whole table"
_LISTED_COLUMNS = 10**6
_SUMMARY = (
    *("n_rows", "n_columns", "rows_read", "exact", "zeros", "missing", "nonzero", "stored"),
    *("break_even", "pays", "narrowest", "notes"),
)


@dataclass(frozen=True, repr=False)
class Sparsity(Result):
    """Missing cells are counted apart from zeros. They are stored, as NaN, and so take memory."""

    vocabulary: Vocabulary
    tally: Tally
    n_rows: int
    disk_bytes: int | None
    notes: list[str]
    parts: Mapping[str, "Sparsity"] = field(default_factory=dict)
    """The parts of a split."""
    is_planned: bool = False
    """Whether this is a part that is yet to be drawn at random from the tallied rows."""

    def __repr__(self) -> str:
        shape = f"{self.n_rows:,} × {self.n_columns:,}"
        return f"Sparsity({shape}: {self.zeros:.1%} zeros, {self.missing:.1%} missing)"

    @property
    def n_columns(self) -> int:
        return self.vocabulary.width

    @property
    def rows_read(self) -> int:
        return self.tally.rows

    @property
    def exact(self) -> bool:
        return self.rows_read == self.n_rows and not self.is_planned

    @property
    def nonzero(self) -> float:
        """Like `missing` and `zeros`, a share of all cells."""
        return self._share("nonzero")

    @property
    def missing(self) -> float:
        return self._share("missing")

    @property
    def zeros(self) -> float:
        return 1 - self.density

    @property
    def density(self) -> float:
        """The share of cells that a sparse format stores."""
        return self._share("nonzero", "missing")

    @property
    def stored(self) -> Figure:
        """How many values a sparse format stores, with an approximate 95% interval if unsure."""
        counts = self.tally.by_row.select(pl.col("nonzero") + pl.col("missing")).to_series()
        weights = self.tally.by_row["rows"].to_numpy()
        total = int(counts.to_numpy() @ weights)
        if self.exact or not total:
            return Figure(total, total, total, self.exact)
        mean = total / self.rows_read
        variance = np.average((counts.to_numpy() - mean) ** 2, weights=weights)
        spread = math.sqrt(variance * abs(1 / self.rows_read - 1 / max(self.n_rows, 1)))
        margin = z_score(0.95) * spread
        value, low, high = (round(max(0, mean + d) * self.n_rows) for d in (0, -margin, margin))
        return Figure(value, low, high)

    @property
    def shape(self) -> Shape:
        return Shape(self.n_rows, self.n_columns, int(self.stored.value))

    @property
    def narrowest(self) -> str:
        """The smallest type that holds every value that was read, exactly."""
        return next(name for name in DTYPES if name in self.tally.dtypes)

    @property
    def break_even(self) -> float:
        """The density below which CSR is smaller than a dense array, both of float64."""
        return self.shape.break_even

    @property
    def pays(self) -> bool:
        return self.shape.csr < self.shape.dense

    def to_frame(self) -> pl.DataFrame:
        """Each column's shares. Of over a million columns, those with only zeros are left out."""
        counts = self.tally.by_column
        if self.n_columns <= _LISTED_COLUMNS:
            every = pl.int_range(self.n_columns, eager=True).to_frame("position")
            counts = every.join(counts, "position", "left").fill_null(0)
        counts, rows = counts.sort("position"), max(self.rows_read, 1)
        return counts.select(
            pl.Series("column", map(self.vocabulary.name, counts["position"]), pl.String),
            zeros=1 - (pl.col("nonzero") + pl.col("missing")) / rows,
            missing=pl.col("missing") / rows,
            nonzero=pl.col("nonzero") / rows,
        )

    def by_row(self) -> pl.DataFrame:
        """How many of the rows read have each number of zero, missing and other cells."""
        zeros = self.n_columns - pl.col("nonzero") - pl.col("missing")
        rows = self.tally.by_row.select(zeros.alias("zeros"), "missing", "nonzero", "rows")
        return rows.sort("nonzero", "missing")

    def memory(self) -> pl.DataFrame:
        """Bytes in each form, with float64 values and with the narrowest, for each part."""
        parts = [(WHOLE, self), *self.parts.items()]
        lines = [(name, *line) for name, part in parts for line in part._lines(self.narrowest)]
        schema = {"part": str, "form": str, "bytes": int, "narrow_bytes": int, "exact": bool}
        return pl.DataFrame(lines, schema, orient="row").with_columns(
            suits=pl.col("form").replace_strict(ADVICE, default=None)
        )

    def planned(self, share: float) -> "Sparsity":
        """What to expect of a random part with this share of the rows."""
        rows = round(self.n_rows * share)
        return replace(self, n_rows=rows, disk_bytes=None, parts={}, is_planned=True)

    def to_json(self) -> str:
        summary = {name: getattr(self, name) for name in _SUMMARY}
        frames = {"memory": self.memory(), "columns": self.to_frame(), "rows": self.by_row()}
        return json.dumps(plain(summary | frames))

    def _lines(self, narrowest: str) -> list[tuple[str, int, int | None, bool]]:
        narrow = replace(self.shape, itemsize=np.dtype(narrowest).itemsize).bytes()
        lines: list[tuple[str, int, int | None, bool]] = []
        if self.disk_bytes is not None:
            lines.append(("On disk", self.disk_bytes, None, True))
        if self.tally.frame_bytes:
            size = self.tally.frame_bytes * self.n_rows // max(self.rows_read, 1)
            lines.append(("Data frame", size, None, self.exact))
        for form, size in self.shape.bytes().items():
            is_objects = form in ESTIMATED
            is_exact = form == "Dense" or (self.exact and not is_objects)
            lines.append((form, size, None if is_objects else narrow[form], is_exact))
        return lines

    def _share(self, *kinds: str) -> float:
        count = sum(int(self.tally.by_column[kind].sum()) for kind in kinds)
        return count / max(self.rows_read * self.n_columns, 1)


def measure(
    source: Source, selection: Selection, disk_bytes: int | None, progress: Progress
) -> Sparsity:
    """Count in one pass and in bounded memory what converting the source would store."""
    reader, values = Reader(source), Values(np.dtype(np.float64), rounding=True)

    def attempt() -> Sparsity:
        vocabulary = selection.fit(reader, progress)
        encoder = Encoder(reader.layout, vocabulary, values)
        plain_columns = [p.column for p in vocabulary.parts if p.kind != "vector"]

        def count(rows: pl.DataFrame) -> Tally:
            size = sum(rows.get_column(name).estimated_size() for name in plain_columns)
            return Tally.of(encoder(rows).matrix, int(size))

        no_rows = count(reader.layout.schema.to_frame())
        tally = reduce(add, reader.map(repeat(count), progress=progress), no_rows)
        notes = [*reader.notes, *selection.notes(reader.layout, vocabulary)]
        return Sparsity(vocabulary, tally, tally.rows, disk_bytes, notes)

    return reader.settle(attempt)
