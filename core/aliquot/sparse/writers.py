"""Writing a matrix as .npz, Matrix Market or svmlight."""

from collections.abc import Callable
from typing import IO, Any

import numpy as np
import polars as pl

from aliquot.engine.columns import EXACT_FLOATS
from aliquot.errors import AliquotError
from aliquot.io import matrices
from aliquot.io.matrices import Array, Csr
from aliquot.io.storage import AnyPath
from aliquot.sparse.encoding import Values
from aliquot.sparse.vocabulary import Vocabulary, as_categories

Writer = Callable[[IO[bytes], Csr, pl.Series | None, Vocabulary], None]
_BATCH_VALUES = 10**6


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
