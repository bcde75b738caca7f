"""Streaming a table into one CSR matrix."""

from collections import Counter
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.engine.limits import check_memory
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array, Csr
from aliquot.io.reader import BATCH_BYTES, Reader
from aliquot.io.storage import cache_folder
from aliquot.io.table import Table
from aliquot.sampling.spill import in_source_order
from aliquot.sparse.encoding import Encoded, Encoder, FormatSizes, Values, index_dtype
from aliquot.sparse.table import SparseTable
from aliquot.sparse.vocabulary import Selection

_SLICE_VALUES, _MOST_ROOM = 2**19, 2**27
_COLUMN_BYTES = 2**17
"""A wide table is read in larger batches, as each column of one has a fixed cost."""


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
