"""SciPy's .npz and Matrix Market files. They are held in memory as CSR, never as a dense array."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import polars as pl

from aliquot.errors import SourceError, first_line
from aliquot.limits import check_memory
from aliquot.sources import vectors
from aliquot.sources.protocol import Cells, Outline, Piece
from aliquot.sources.streams import File, reading
from aliquot.sources.vectors import Csr

_ENTRY_BYTES = 16


def is_npz(file: File) -> bool:
    if file.compression or file.head(2) != b"PK":
        return False
    with suppress(zipfile.BadZipFile), file.archive() as archive:
        return {"format.npy", "shape.npy"} <= set(archive.namelist())
    return False


def is_matrix(file: File) -> bool:
    return file.head(14) == b"%%MatrixMarket" or is_npz(file)


class Matrix:
    def __init__(self, file: File) -> None:
        self.file = file
        with _decoding(file):
            self.csr, self.labels = _load_npz(file) if is_npz(file) else (_load_market(file), None)
        if self.csr.ndim != 2 or self.csr.dtype.kind not in "biuf":
            raise SourceError(
                f"{file} holds {self.csr.dtype} in {self.csr.ndim} dimensions. Aliquot reads "
                "real numbers in rows and columns."
            )
        self.csr.sum_duplicates()
        rows = self.csr.shape[0]
        size = _ENTRY_BYTES * (self.csr.nnz + 2 * rows)
        self.outline = Outline(self._rows(0, 0).rows.collect_schema(), rows, size)

    def pieces(self, size: int) -> Iterator[Piece]:
        rows, total = self.csr.shape[0], self.outline.size
        step = max(1, size * rows // max(total, 1))
        for start in range(0, rows, step):
            end = min(start + step, rows)
            share = total * (end - start) // rows
            yield Piece(str(self.file), share, partial(self._rows, start, end), is_held=True)

    def _rows(self, start: int, end: int) -> Cells:
        indptr = self.csr.indptr[start : end + 1]
        span = slice(indptr[0], indptr[-1])
        features = vectors.pack(
            self.csr.shape[1], indptr - indptr[0], self.csr.indices[span], self.csr.data[span]
        )
        labels = [] if self.labels is None else [self.labels[start:end]]
        return Cells(pl.LazyFrame([*labels, features]))


@contextmanager
def _decoding(file: File) -> Iterator[None]:
    with reading(str(file)):
        try:
            yield
        except (ValueError, KeyError, TypeError, OverflowError, RuntimeError) as error:
            raise SourceError(f"{file} is not a valid matrix: {first_line(error)}.") from error


def _load_npz(file: File) -> tuple[Csr, pl.Series | None]:
    from scipy import sparse

    with file.archive() as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_memory(size, str(file))
        _check_archive(archive)
    with file.raw() as raw, np.load(raw) as arrays:
        check_memory(size + 8 * int(arrays["shape"][0]), str(file))
        labels = pl.Series(vectors.LABEL, arrays["labels"]) if "labels" in arrays else None
        if labels is not None and "unlabelled" in arrays:
            labels = labels.scatter(arrays["unlabelled"], None)
    with file.raw() as raw:
        stored = sparse.load_npz(raw)
    if isinstance(stored, sparse.sparray | sparse.spmatrix) and hasattr(stored, "check_format"):
        stored.check_format()  # SciPy's routines trust the indices.
    if labels is not None and len(labels) != stored.shape[0]:
        raise ValueError(f"it has {len(labels):,} labels for {stored.shape[0]:,} rows")
    return sparse.csr_array(stored), labels


def _check_archive(archive: zipfile.ZipFile) -> None:
    """NumPy would take a damaged shape at its word, and stop before a member's CRC is checked."""
    if damaged := archive.testzip():
        raise ValueError(f"{damaged} fails its checksum, so the file is damaged")
    # A damaged length in the directory hides the entries after it, such as the labels.
    if any(b"PK\x01\x02" in member.comment + member.extra for member in archive.infolist()):
        raise ValueError("its directory is damaged")


def _load_market(file: File) -> Csr:
    from scipy import io, sparse

    header = re.search(rb"(?m)^[ \t]*[0-9]+([ \t]+[0-9]+){1,2}", file.head(2**20))
    if header is None:
        raise ValueError("no line gives its size")
    rows, columns, *entries = map(int, header[0].split())
    check_memory(8 * rows + 2 * _ENTRY_BYTES * (entries or [rows * columns])[0], str(file))
    with file.open() as stream:
        return sparse.csr_array(io.mmread(stream, spmatrix=False))
