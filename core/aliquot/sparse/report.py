"""Sparsity: how much of a table is zero, and what each format would take."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from aliquot.engine.columns import EXACT_FLOATS
from aliquot.engine.executor import Progress
from aliquot.engine.results import Figure, Result, plain
from aliquot.io.matrices import Array, Csr
from aliquot.io.reader import Reader
from aliquot.io.table import Table
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sparse.encoding import (
    ADVICE,
    DTYPES,
    ESTIMATED,
    Encoder,
    FormatSizes,
    Values,
)
from aliquot.sparse.vocabulary import Selection, Vocabulary
from aliquot.stats.intervals import z_score

_LISTED_COLUMNS = 2**22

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


@dataclass(frozen=True)
class StoredCounts(Aggregate[Tally, "Sparsity"]):
    """What converting rows would store. Only a batch at a time is converted."""

    selection: Selection
    vocabulary: Vocabulary

    def partial(self, batch: Batch) -> Tally:
        rows, floats = batch.stored(), Values(np.dtype(np.float64), rounding=True)
        matrix = Encoder(batch.schema, self.vocabulary, floats)(rows).matrix
        gaps = np.flatnonzero(np.isnan(matrix.data))
        positions, stored = column_counts(matrix)
        places = np.searchsorted(positions, matrix.indices[gaps])
        absent = np.bincount(places, minlength=len(positions))
        by_column = {"position": positions, "nonzero": stored - absent, "missing": absent}
        missing = np.diff(np.searchsorted(gaps, matrix.indptr))
        by_row = pl.DataFrame({"nonzero": np.diff(matrix.indptr) - missing, "missing": missing})
        plain_columns = (part.column for part in self.vocabulary.parts if part.kind != "vector")
        return Tally(
            pl.DataFrame(by_column).cast(pl.Int64),
            by_row.group_by("nonzero", "missing").len("rows").cast(pl.Int64),
            _fitting(matrix.data),
            int(sum(rows.get_column(name).estimated_size() for name in plain_columns)),
        )

    def merge(self, a: Tally, b: Tally) -> Tally:
        return Tally(
            pl.concat([a.by_column, b.by_column]).group_by("position").sum(),
            pl.concat([a.by_row, b.by_row]).group_by("nonzero", "missing").sum(),
            a.dtypes & b.dtypes,
            a.frame_bytes + b.frame_bytes,
        )

    def result(self, state: Tally, sample: Sample) -> "Sparsity":
        notes = [*sample.notes, *self.selection.notes(sample.schema, self.vocabulary)]
        return Sparsity(self.vocabulary, state, sample.table_rows, notes)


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
    if max(-low, high) < EXACT_FLOATS and np.array_equal(np.rint(data), data):
        ranges = {name: np.iinfo(name) for name in DTYPES if "int" in name}
        fitting |= {name for name, holds in ranges.items() if holds.min <= low <= high <= holds.max}
    return frozenset(fitting)


@dataclass(frozen=True, repr=False)
class Sparsity(Result):
    """How much of a table is zero, and what it would take in each format.

    Missing cells are counted apart from zeros. They are stored, as NaN, and so take memory.

    >>> report = aq.sparsity(pl.DataFrame({"x": [0, 0, 0, 5], "y": [0, None, 0, 0]}))
    >>> report.zeros, report.missing, report.pays
    (0.75, 0.125, True)
    """

    vocabulary: Vocabulary
    tally: Tally
    n_rows: int
    notes: list[str]
    disk_bytes: int | None = None
    parts: Mapping[str, "Sparsity"] = field(default_factory=dict)
    """The parts of a split."""
    is_planned: bool = False
    """Whether this is a part that is yet to be drawn at random from the tallied rows."""

    @property
    def n_columns(self) -> int:
        """The columns of the matrix."""
        return self.vocabulary.width

    @property
    def rows_read(self) -> int:
        """The rows that were counted."""
        return int(self.tally.by_row["rows"].sum())

    @property
    def exact(self) -> bool:
        """Whether they are all of its rows."""
        return self.rows_read == self.n_rows and not self.is_planned

    @property
    def nonzero(self) -> float:
        """The share of cells that hold any other value."""
        return self._share("nonzero")

    @property
    def missing(self) -> float:
        """The share of cells that are missing or in error."""
        return self._share("missing")

    @property
    def zeros(self) -> float:
        """The share of cells that are zero."""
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
    def shape(self) -> FormatSizes:
        """The matrix's sizes, with float64 values."""
        return FormatSizes(self.n_rows, self.n_columns, int(self.stored.value))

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
        """Whether CSR is smaller than a dense array."""
        return self.shape.csr < self.shape.dense

    def to_frame(self) -> pl.DataFrame:
        """Each column's shares. Of over a million columns, those with only zeros are left out.

        >>> report.to_frame().row(1, named=True)
        {'column': 'y', 'zeros': 0.75, 'missing': 0.25, 'nonzero': 0.0}
        """
        counts = self.tally.by_column
        if self.n_columns <= _SHOWN_COLUMNS:
            every = pl.int_range(self.n_columns, eager=True).to_frame("position")
            counts = every.join(counts, "position", "left").fill_null(0)
        counts, rows = counts.sort("position"), max(self.rows_read, 1)
        return counts.select(
            pl.Series("column", self.vocabulary.names(counts["position"]), pl.String),
            zeros=1 - (pl.col("nonzero") + pl.col("missing")) / rows,
            missing=pl.col("missing") / rows,
            nonzero=pl.col("nonzero") / rows,
        )

    def by_row(self) -> pl.DataFrame:
        """How many of the rows read have each number of zero, missing and other cells.

        >>> report.by_row().row(0, named=True)
        {'zeros': 2, 'missing': 0, 'nonzero': 0, 'rows': 2}
        """
        zeros = self.n_columns - pl.col("nonzero") - pl.col("missing")
        rows = self.tally.by_row.select(zeros.alias("zeros"), "missing", "nonzero", "rows")
        return rows.sort("nonzero", "missing")

    def memory(self) -> pl.DataFrame:
        """Bytes in each form, with float64 values and with the narrowest, for each part.

        >>> report.memory().filter(form="CSR").select("bytes", "narrow_bytes").row(0)
        (44, 36)
        """
        parts = [(WHOLE, self), *self.parts.items()]
        lines = [(name, *line) for name, part in parts for line in part._lines(self.narrowest)]
        schema = {"part": str, "form": str, "bytes": int, "narrow_bytes": int, "exact": bool}
        return pl.DataFrame(lines, schema, orient="row").with_columns(
            suits=pl.col("form").replace_strict(ADVICE, default=None)
        )

    def to_json(self) -> str:
        """The summary and the three frames.

        >>> report.to_json()
        '{"n_rows": 4, "n_columns": 2, ...}'
        """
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


def measure(source: Table, selection: Selection, progress: Progress) -> Sparsity:
    """Count in one pass and in bounded memory what converting the source would store."""
    reader = Reader(source)
    found = execute(
        reader, lambda: StoredCounts(selection, selection.fit(reader, progress)), progress=progress
    )
    rows = round(found.n_rows / (source.share or 1))
    return replace(found, n_rows=rows, disk_bytes=source.disk_bytes())


def random_part(whole: Sparsity, share: float) -> Sparsity:
    """What to expect of a random part with this share of the rows."""
    return replace(whole, n_rows=round(whole.n_rows * share), disk_bytes=None, is_planned=True)
