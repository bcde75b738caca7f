"""SparseTable: a CSR matrix with its columns' names and its rows' labels, its spy plot and its files."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise, repeat
from typing import IO, TYPE_CHECKING, Annotated, Any

import numpy as np
import polars as pl
from propcache.api import cached_property
from pydantic import BeforeValidator, Field, PositiveFloat
from scipy import sparse

from aliquot.engine.columns import EXACT_FLOATS
from aliquot.engine.executor import Progress, silent
from aliquot.engine.formatting import counted, format_bytes
from aliquot.engine.limits import check_memory
from aliquot.engine.options import Seed, validated
from aliquot.engine.results import Result
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.matrices import Array, Csr
from aliquot.io.reader import BATCH_BYTES, Reader
from aliquot.io.storage import AnyPath, Location, cache_folder, locate
from aliquot.io.table import Table
from aliquot.io.transaction import new_file
from aliquot.sampling.spill import in_source_order
from aliquot.sparse.encoding import Encoded, Encoder, FormatSizes, Values, index_dtype
from aliquot.sparse.report import column_counts
from aliquot.sparse.vocabulary import Selection, Vocabulary, as_categories

if TYPE_CHECKING:
    from aliquot.sparse.timing import TrainingTimes


ROW_BINS, COLUMN_BINS = 40, 100
_LOOKUP_COLUMNS = 2**24

Span = tuple[int, int]
_Window = Annotated[
    Span,
    BeforeValidator(lambda ends: tuple(np.ravel(ends).tolist())),
    Field(description="a start and a stop"),
]
"""From a first position to before a last."""

Writer = Callable[[IO[bytes], Csr, pl.Series | None, Vocabulary], None]
_BATCH_VALUES = 10**6
_SLICE_VALUES, _MOST_ROOM = 2**19, 2**27
_COLUMN_BYTES = 2**17
"""A wide table is read in larger batches, as each column of one has a fixed cost."""


@dataclass(frozen=True, repr=False)
class Spy(Result):
    rows: Span
    columns: Span
    is_cells: bool
    """Whether each bin is a single cell."""
    bins: pl.DataFrame

    def to_frame(self) -> pl.DataFrame:
        """The bins that store anything: their edges, names, counts and, for cells, the value."""
        return self.bins


def spy(
    matrix: Csr,
    vocabulary: Vocabulary,
    rows: Span | None,
    columns: Span | None,
    *,
    by_density: bool,
) -> Spy:
    place, order = _by_density(matrix) if by_density else (None, None)
    width = matrix.shape[1] if order is None else len(order)
    rows, columns = _clip(rows, matrix.shape[0], "rows"), _clip(columns, width, "columns")
    row_edges, column_edges = _edges(rows, ROW_BINS), _edges(columns, COLUMN_BINS)
    step = column_edges[1] - column_edges[0] if len(column_edges) > 1 else 1
    is_cells = rows[1] - rows[0] <= ROW_BINS and step == 1

    shape = len(row_edges) - 1, len(column_edges) - 1
    stored, missing, values = np.zeros(shape, int), np.zeros(shape, int), np.full(shape, np.nan)
    for band, (start, end) in enumerate(pairwise(matrix.indptr[row_edges])):
        places, data = matrix.indices[start:end], matrix.data[start:end]
        places = place(places) if place else places
        if columns != (0, width):
            is_inside = (columns[0] <= places) & (places < columns[1])
            places, data = places[is_inside] - columns[0], data[is_inside]
        bins = places // places.dtype.type(step)
        stored[band] = np.bincount(bins, minlength=shape[1])
        missing[band] = np.bincount(bins[np.isnan(data)], minlength=shape[1])
        if is_cells:
            values[band, bins] = data

    def names(places: Array) -> pl.Series:
        positions = places if order is None else order[places]
        return pl.Series(vocabulary.names(positions.tolist()), dtype=pl.String)

    down, across = np.nonzero(stored)
    areas = np.outer(np.diff(row_edges) * 1.0, np.diff(column_edges))
    frame = pl.DataFrame(
        {
            "row": row_edges[down],
            "row_end": row_edges[down + 1],
            "column": column_edges[across],
            "column_end": column_edges[across + 1],
            "first_name": names(column_edges[:-1])[across],
            "last_name": names(column_edges[1:] - 1)[across],
            "stored": stored[down, across],
            "missing": missing[down, across],
            "density": (stored / areas)[down, across],
            "value": pl.Series(values[down, across], nan_to_null=True),
        }
    )
    return Spy(rows, columns, is_cells, frame)


def _by_density(matrix: Csr) -> tuple[Callable[[Array], Array], Array]:
    """A map from positions to places, and the positions in order. Empty columns have no place."""
    positions, counts = column_counts(matrix)
    ranking = np.argsort(-counts, kind="stable")
    places = np.argsort(ranking).astype(matrix.indices.dtype)
    if matrix.shape[1] > _LOOKUP_COLUMNS:
        return lambda indices: places[np.searchsorted(positions, indices)], positions[ranking]
    lookup = np.zeros(matrix.shape[1], places.dtype)
    lookup[positions] = places
    return lookup.take, positions[ranking]


def _clip(span: Span | None, size: int, what: str) -> Span:
    if span is None:
        return 0, size
    if not 0 <= span[0] < min(span[1], size):
        raise AliquotError(f"{what} is {span}; give a start and an end within 0 to {size:,}.")
    return span[0], min(span[1], size)


def _edges(span: Span, most: int) -> Array:
    """Bins of one whole size, as a mix of two sizes would draw stripes that are not in the data."""
    step = max(1, -(-(span[1] - span[0]) // most))
    return np.append(np.arange(*span, step), span[1])


def writer_for(path: AnyPath) -> Writer:
    writers = {".npz": _npz, ".mtx": _market, **dict.fromkeys(matrices.SUFFIXES, _svmlight)}
    if path.suffix.lower() not in writers:
        raise AliquotError(f"Cannot tell a format from {path}. End it with {', '.join(writers)}.")
    return writers[path.suffix.lower()]


def _npz(file: IO[bytes], matrix: Csr, labels: pl.Series | None, vocabulary: Vocabulary) -> None:
    """SciPy's own layout. It ignores the arrays that hold the vocabulary and the labels."""
    arrays: dict[str, Any] = {name: getattr(matrix, name) for name in ("data", "indices", "indptr")}
    arrays["vocabulary"] = np.frombuffer(vocabulary.model_dump_json().encode(), np.uint8)
    if labels is not None:
        if labels.dtype.is_nested() or labels.dtype == pl.Binary:
            raise AliquotError(f"Labels of {labels.dtype} cannot be saved. Choose another target.")
        labels = labels.alias("")
        arrays["unlabelled"] = labels.is_null().arg_true().to_numpy()
        if labels.dtype.is_numeric() or labels.dtype == pl.Boolean:
            arrays["labels"] = Values(np.dtype(np.float64)).numbers("label", labels)
        else:
            arrays["labels"] = as_categories(labels).fill_null("").to_numpy().astype(str)
    np.savez(file, format=b"csr", shape=matrix.shape, _is_array=True, allow_pickle=False, **arrays)


def _market(file: IO[bytes], matrix: Csr, labels: pl.Series | None, _: Vocabulary) -> None:
    from scipy.io import mmwrite  # It would slow every command that only measures.

    if labels is not None:
        raise AliquotError(
            "Matrix Market has no place for labels. Write .npz or .svm, or leave out the target."
        )
    # SciPy would write a float32 with too few digits to read back as the same float64.
    wide = {"f": np.float64, "u": np.uint64}.get(matrix.dtype.kind, np.int64)
    mmwrite(file, matrix.astype(wide, copy=False), symmetry="general")


def _svmlight(file: IO[bytes], matrix: Csr, labels: pl.Series | None, _: Vocabulary) -> None:
    """Indices count from 1. Without labels, every line has the label 0."""
    rows, width = matrix.shape
    labels = pl.zeros(rows, pl.Int8, eager=True) if labels is None else labels.alias("")
    if labels.has_nulls() or not (labels.dtype.is_numeric() or labels.dtype == pl.Boolean):
        raise AliquotError("svmlight needs a number as the label of every row. Write .npz instead.")
    labels = labels.cast(pl.Int8) if labels.dtype == pl.Boolean else labels
    step = max(1, _BATCH_VALUES * rows // (matrix.nnz + 1))
    for start in range(0, rows, step):
        part = matrix[start : start + step]
        indices, indptr = part.indices.astype(np.int64) + 1, part.indptr.copy()
        values = _for_svmlight(part.data)
        if not start and width not in indices[: indptr[1]]:
            # Readers take the width from the highest index that they meet.
            indices, values = np.insert(indices, indptr[1], width), np.insert(values, indptr[1], 0)
            indptr[1:] += 1
        text = pl.Series(values).cast(pl.String).str.strip_suffix(".0")
        pairs = " " + pl.Series(indices).cast(pl.String) + ":" + text
        lines = matrices.lists(indptr, pairs).list.join("")
        lines = labels[start : start + step].cast(pl.String) + lines
        lines.to_frame().write_csv(file, include_header=False, quote_style="never")


def _for_svmlight(values: Array) -> Array:
    """Integers keep every digit. Its readers hold floats, so one that those would round is refused."""
    if values.dtype.kind not in "iu":
        return values.astype(np.float64)
    for value in values[(values > EXACT_FLOATS) | (values < -EXACT_FLOATS)].tolist():
        if float(value) != value:
            raise AliquotError(
                f"The matrix holds {value}, which svmlight's floats would round. Write .npz or .mtx."
            )
    return values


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


def convert(source: Table, selection: Selection, values: Values, progress: Progress) -> SparseTable:
    """Stream a table into one matrix, with its rows in source order."""
    reader = Reader(source)
    if reader.is_numbered:
        with in_source_order(source, cache_folder("scratch"), progress) as ordered:
            return _convert(Reader(ordered), selection, values, progress)
    return _convert(reader, selection, values, progress)


def _convert(
    reader: Reader, selection: Selection, values: Values, progress: Progress
) -> SparseTable:
    size = int(np.clip(_COLUMN_BYTES * len(reader.schema), BATCH_BYTES, 4 * BATCH_BYTES))

    def attempt() -> SparseTable:
        vocabulary = selection.fit(reader, progress)
        encoder = Encoder(reader.schema, vocabulary, values)
        stack, labels = _Stack(vocabulary.width, values.dtype, reader.info.rows), []
        unknown: Counter[str] = Counter()
        no_rows = encoder(reader.schema.stored.to_frame())
        batches = reader.map(repeat(partial(_in_slices, encoder)), size=size, progress=progress)
        for batch in chain([no_rows], chain.from_iterable(batches)):
            stack.add(batch.matrix)
            labels += [] if batch.labels is None else [batch.labels]
            unknown += batch.unknown
        notes = [*reader.notes, *selection.notes(reader.schema, vocabulary)]
        notes += [
            f"The vocabulary has no column for {counted(count, 'value')} of {name!r}: left out."
            for name, count in unknown.items()
        ]
        return SparseTable(stack.matrix(), vocabulary, pl.concat(labels) if labels else None, notes)

    table = reader.until_schema_holds(attempt)
    if not table.vocabulary.parts:
        raise AliquotError(
            f"{reader.source.name} has no numeric column to convert. The option one_hot encodes text."
        )
    return table


def _in_slices(encoder: Encoder, rows: pl.DataFrame) -> list[Encoded]:
    """Each stores about `_SLICE_VALUES`, so that encoding it stays in the processor's cache."""
    slices, start, step = list[Encoded](), 0, _SLICE_VALUES // rows.width + 1
    while start < rows.height:
        slices.append(encoder(rows.slice(start, step)))
        start += step
        step = min(8 * step, step * _SLICE_VALUES // (slices[-1].matrix.nnz + 1) + 1)
    return slices


class _Stack:
    """CSR that grows in place. `vstack` would hold every batch, and then a copy of them all."""

    def __init__(self, width: int, dtype: np.dtype[Any], expected_rows: int) -> None:
        self._width, self._expected_rows = width, expected_rows
        self._data = np.empty(0, dtype)
        self._indices = np.empty(0, index_dtype(width))
        self._indptr = np.zeros(1, np.int64)

    def add(self, rows: Csr) -> None:
        start = int(self._indptr[-1])
        height, stored = len(self._indptr) - 1 + rows.shape[0], start + rows.nnz
        needed = FormatSizes(height, self._width, stored, self._data.itemsize).csr
        check_memory(needed, "The matrix", "Convert a fraction, or each part of a split.")
        self._indices = self._indices.astype(index_dtype(height, self._width, stored), copy=False)
        if stored and not start:
            # Room that is never touched costs nothing, and NumPy gets it in huge pages.
            room = min(stored * self._expected_rows // height * 5 // 4, _MOST_ROOM)
            self._data = np.empty(room, self._data.dtype)
            self._indices = np.empty(room, self._indices.dtype)
        _put(self._indptr, len(self._indptr), rows.indptr[1:] + self._indptr[-1])
        _put(self._indices, start, rows.indices)
        _put(self._data, start, rows.data)

    def matrix(self) -> Csr:
        for array in (self._data, self._indices):
            array.resize(self._indptr[-1], refcheck=False)
        arrays = self._data, self._indices, self._indptr.astype(self._indices.dtype)
        return sparse.csr_array(arrays, shape=(len(self._indptr) - 1, self._width))


def _put(array: Array, start: int, more: Array) -> None:
    if (end := start + len(more)) > len(array):
        array.resize(end, refcheck=False)
    array[start:end] = more
