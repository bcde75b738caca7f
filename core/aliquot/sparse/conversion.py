"""Streaming a whole source to CSR, in little more memory than the result takes."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from aliquot.errors import AliquotError
from aliquot.limits import check_memory
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.sources.vectors import Array, Csr
from aliquot.sparse.encoding import Encoder
from aliquot.sparse.memory import Shape, index_dtype
from aliquot.sparse.selection import Selection
from aliquot.sparse.table import SparseTable
from aliquot.sparse.values import Values
from aliquot.tasks import Progress
from aliquot.units import counted


def convert(
    source: Source, selection: Selection, values: Values, progress: Progress
) -> SparseTable:
    reader = Reader(source)

    def attempt() -> SparseTable:
        vocabulary = selection.fit(reader, progress)
        encoder = Encoder(reader.layout, vocabulary, values)
        stack, labels = _Stack(vocabulary.width, values.dtype), []
        unknown: Counter[str] = Counter()
        no_rows = encoder(reader.layout.schema.to_frame())
        for batch in chain([no_rows], reader.map(repeat(encoder), progress=progress)):
            stack.add(batch.matrix)
            labels += [] if batch.labels is None else [batch.labels]
            unknown += batch.unknown
        notes = [*reader.notes, *selection.notes(reader.layout, vocabulary), *_unknown(unknown)]
        return SparseTable(stack.matrix(), vocabulary, pl.concat(labels) if labels else None, notes)

    table = reader.settle(attempt)
    if not table.vocabulary.parts:
        raise AliquotError(
            f"{source.name} has no numeric column to convert. The option one_hot encodes text."
        )
    return table


def _unknown(counts: Counter[str]) -> Iterable[str]:
    for column, count in counts.items():
        yield f"The vocabulary has no column for {counted(count, 'value')} of {column!r}: left out."


class _Stack:
    """CSR that grows in place. `vstack` would hold every batch, and then a copy of them all."""

    def __init__(self, width: int, dtype: np.dtype[Any]) -> None:
        self._width = width
        self._data = np.empty(0, dtype)
        self._indices = np.empty(0, index_dtype(width))
        self._indptr = np.zeros(1, np.int64)

    def add(self, rows: Csr) -> None:
        height, stored = len(self._indptr) - 1 + rows.shape[0], len(self._data) + rows.nnz
        needed = Shape(height, self._width, stored, self._data.itemsize).csr
        check_memory(needed, "The matrix", "Convert a fraction, or each part of a split.")
        self._indices = self._indices.astype(index_dtype(height, self._width, stored), copy=False)
        _extend(self._indptr, rows.indptr[1:] + self._indptr[-1])
        _extend(self._indices, rows.indices)
        _extend(self._data, rows.data)

    def matrix(self) -> Csr:
        arrays = self._data, self._indices, self._indptr.astype(self._indices.dtype)
        return sparse.csr_array(arrays, shape=(len(self._indptr) - 1, self._width))


def _extend(array: Array, more: Array) -> None:
    end = len(array)
    array.resize(end + len(more), refcheck=False)
    array[end:] = more
