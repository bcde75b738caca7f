"""Sparsity: how much of a table is zero, and what each format would take."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import repeat
from operator import add
from typing import Self

import numpy as np
import polars as pl

from aliquot.engine.executor import Progress
from aliquot.engine.results import Figure, Result, plain
from aliquot.io.matrices import Array, Csr
from aliquot.io.reader import Reader
from aliquot.io.table import Table
from aliquot.sparse.encoding import ADVICE, DTYPES, ESTIMATED, Encoder, Shape, Values
from aliquot.sparse.vocabulary import Selection, Vocabulary
from aliquot.stats.intervals import z_score

_LISTED_COLUMNS = 2**22
_LARGEST_WHOLE_FLOAT = 2**53

WHOLE = "whole table"
_SHOWN_COLUMNS = 10**6
_SUMMARY = (
    *("n_rows", "n_columns", "rows_read", "exact", "zeros", "missing", "nonzero", "stored"),
    *("break_even", "pays", "narrowest", "notes"),
)


@dataclass(frozen=True)
class Tally:
    by_column: pl.DataFrame
    """`position`, `nonzero` and `missing`, for each column that stores anything."""
    by_row: pl.DataFrame
    """How many `rows` have each pair of `nonzero` and `missing` counts."""
    dtypes: frozenset[str]
    """The types that hold every value exactly."""
    frame_bytes: int

    @classmethod
    def of(cls, matrix: Csr, frame_bytes: int = 0) -> Self:
        gaps = np.flatnonzero(np.isnan(matrix.data))
        positions, stored = column_counts(matrix)
        absent = np.bincount(
            np.searchsorted(positions, matrix.indices[gaps]), minlength=len(positions)
        )
        by_column = {"position": positions, "nonzero": stored - absent, "missing": absent}
        missing = np.diff(np.searchsorted(gaps, matrix.indptr))
        by_row = pl.DataFrame({"nonzero": np.diff(matrix.indptr) - missing, "missing": missing})
        return cls(
            pl.DataFrame(by_column).cast(pl.Int64),
            by_row.group_by("nonzero", "missing").len("rows").cast(pl.Int64),
            _fitting(matrix.data),
            frame_bytes,
        )

    def __add__(self, other: Self) -> "Tally":
        return Tally(
            pl.concat([self.by_column, other.by_column]).group_by("position").sum(),
            pl.concat([self.by_row, other.by_row]).group_by("nonzero", "missing").sum(),
            self.dtypes & other.dtypes,
            self.frame_bytes + other.frame_bytes,
        )

    @property
    def rows(self) -> int:
        return int(self.by_row["rows"].sum())


def column_counts(matrix: Csr) -> tuple[Array, Array]:
    """The columns that store anything, in order, and how much each stores."""
    if matrix.shape[1] > _LISTED_COLUMNS:
        return np.unique(matrix.indices, return_counts=True)
    counts = np.bincount(matrix.indices)
    return np.flatnonzero(counts), counts[counts > 0]


@np.errstate(over="ignore")
def _fitting(data: Array) -> frozenset[str]:
    fitting = {"float64"}
    if np.array_equal(data.astype(np.float32), data, equal_nan=True):
        fitting.add("float32")
    low, high = data.min(initial=0), data.max(initial=0)
    if max(-low, high) < _LARGEST_WHOLE_FLOAT and np.array_equal(np.rint(data), data):
        ranges = {name: np.iinfo(name) for name in DTYPES if "int" in name}
        fitting |= {name for name, holds in ranges.items() if holds.min <= low <= high <= holds.max}
    return frozenset(fitting)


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
        if self.n_columns <= _SHOWN_COLUMNS:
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
    source: Table, selection: Selection, disk_bytes: int | None, progress: Progress
) -> Sparsity:
    """Count in one pass and in bounded memory what converting the source would store."""
    reader, values = Reader(source), Values(np.dtype(np.float64), rounding=True)

    def attempt() -> Sparsity:
        vocabulary = selection.fit(reader, progress)
        encoder = Encoder(reader.schema, vocabulary, values)
        plain_columns = [p.column for p in vocabulary.parts if p.kind != "vector"]

        def count(rows: pl.DataFrame) -> Tally:
            size = sum(rows.get_column(name).estimated_size() for name in plain_columns)
            return Tally.of(encoder(rows).matrix, int(size))

        no_rows = count(reader.schema.stored.to_frame())
        tally = reduce(add, reader.map(repeat(count), progress=progress), no_rows)
        notes = [*reader.notes, *selection.notes(reader.schema, vocabulary)]
        return Sparsity(vocabulary, tally, tally.rows, disk_bytes, notes)

    return reader.settle(attempt)
