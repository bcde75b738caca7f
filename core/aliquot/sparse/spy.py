"""A spy plot: where a matrix stores its values, in a grid of bins."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from aliquot.engine.results import Result
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array, Csr
from aliquot.sparse.report import column_counts
from aliquot.sparse.vocabulary import Vocabulary

ROW_BINS, COLUMN_BINS = 40, 100
_LOOKUP_COLUMNS = 2**24

Span = tuple[int, int]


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
