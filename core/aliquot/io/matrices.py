"""Sparse matrix files as tables: SciPy's .npz, Matrix Market and svmlight. None is ever made dense."""

import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from aliquot.engine.columns import EXACT_FLOATS, Integers
from aliquot.engine.limits import check_memory
from aliquot.errors import SourceError, first_line
from aliquot.io.options import ReadOptions
from aliquot.io.streams import File, reading
from aliquot.io.table import Fragment, RawBatch, SourceInfo
from aliquot.io.text import Text, line_end

if TYPE_CHECKING:
    from scipy.sparse import csr_array


Array: TypeAlias = npt.NDArray[Any]
Csr: TypeAlias = "csr_array[Any, tuple[int, int]]"

LABEL, QUERY, FEATURES = "label", "qid", "features"
"""The columns of a sparse file, when it is read as a table."""

_ENTRY_BYTES = 16

SUFFIXES = (".svm", ".svmlight", ".libsvm")
_HEAD_BYTES = 2**16
_EXPANSION = 8
"""How many bytes a byte of text takes while it is parsed."""
_LINE = re.compile(rb"\s*[-+0-9.eE,]+(\s+qid:[0-9]+)?(\s+[0-9]+:\S+)*\s*")


def is_vector(dtype: pl.DataType) -> bool:
    fields = [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else []
    return fields == ["size", "indices", "values"]


def pack(size: int | None, indptr: Array, indices: Array, values: Array) -> pl.Series:
    """CSR's arrays as a column. The size is None where the file does not say how wide it is."""
    fields = {
        "size": pl.repeat(size, len(indptr) - 1, dtype=pl.Int64, eager=True),
        "indices": lists(indptr, pl.Series(indices).cast(pl.Int64)),
        "values": lists(indptr, pl.Series(values)),
    }
    return pl.DataFrame(fields).to_struct(FEATURES)


def lists(indptr: Array, items: pl.Series) -> pl.Series:
    """Items cut into one list for each row."""
    offsets = pl.Series(indptr).cast(pl.Int64).to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, items.rechunk().to_arrow()))


def unpack(vectors: pl.Series) -> tuple[Integers, Integers, Array]:
    """The row, the index and the value of everything that a column stores."""
    indices, values = (vectors.struct.field(name) for name in ("indices", "values"))
    lengths = indices.list.len().fill_null(0).to_numpy()
    flat = (field.filter(lengths > 0).explode().to_numpy() for field in (indices, values))
    return np.repeat(np.arange(len(vectors)), lengths), next(flat), next(flat)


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
        self.info = SourceInfo(self._rows(0, 0).rows.collect_schema(), rows, size)

    def fragments(self, size: int) -> Iterator[Fragment]:
        rows, total = self.csr.shape[0], self.info.size
        step = max(1, size * rows // max(total, 1))
        for start in range(0, rows, step):
            end = min(start + step, rows)
            share = total * (end - start) // rows
            yield Fragment(
                str(self.file), share, partial(self._rows, start, end), is_in_memory=True
            )

    def _rows(self, start: int, end: int) -> RawBatch:
        indptr = self.csr.indptr[start : end + 1]
        span = slice(indptr[0], indptr[-1])
        features = pack(
            self.csr.shape[1], indptr - indptr[0], self.csr.indices[span], self.csr.data[span]
        )
        labels = [] if self.labels is None else [self.labels[start:end]]
        return RawBatch(pl.LazyFrame([*labels, features]))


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
        labels = pl.Series(LABEL, arrays["labels"]) if "labels" in arrays else None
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


def is_svmlight(file: File) -> bool:
    if {suffix.lower() for suffix in PurePath(file.path.name).suffixes[-2:]} & set(SUFFIXES):
        return True
    lines = [line.partition(b"#")[0] for line in _head(file).splitlines()[:20]]
    # One or two pairs on a line could be times of day.
    return all(_LINE.fullmatch(line) for line in lines if line.strip()) and any(
        line.count(b":") >= 3 for line in lines
    )


class Svmlight:
    def __init__(self, file: File, options: ReadOptions) -> None:
        head = _head(file)
        self._text = Text(file, "utf-8", file.unpacked_size(file.head(_HEAD_BYTES) or b"\n"))
        first = _parse(str(file), lambda: head).rows.collect()
        rows = first.height * self._text.size // max(len(head), 1)
        # As in any text, late lines may change a type or bring a column.
        self.info = SourceInfo(
            first.schema, rows, 3 * self._text.size, untyped=None, options=options
        )

    def fragments(self, size: int) -> Iterator[Fragment]:
        origin = str(self._text.file)
        for chunk in self._text.chunks(0, max(1, size // _EXPANSION), line_end):
            yield Fragment(
                origin, 3 * chunk.size, partial(_parse, origin, chunk.load), chunk.is_in_memory
            )


def _head(file: File) -> bytes:
    """The file's start, cut between two pairs."""
    head = file.head(_HEAD_BYTES)
    return head if len(head) < _HEAD_BYTES else head[: max(head.rfind(b" "), 0)]


def _parse(origin: str, load: Callable[[], bytes]) -> RawBatch:
    lines = pl.Series(load().decode(errors="replace").split("\n"))
    words = lines.str.replace("#.*", "").str.extract_all(r"\S+")
    words = words.filter(words.list.len() > 0)
    columns = [_labels(words.list.first(), origin).alias(LABEL)]

    pairs = pl.DataFrame({"pair": words}).with_row_index("row").explode("pair")
    pairs = pairs.filter(~pl.col("row").is_first_distinct())
    is_query = pairs["pair"].str.starts_with("qid:")
    if is_query.any():
        queries, pairs = pairs.filter(is_query), pairs.filter(~is_query)
        ids = _numbers(queries["pair"].str.slice(4), pl.Int64(), origin)
        columns.append(ids.clear(len(words)).scatter(queries["row"], ids).alias(QUERY))

    indices, values = pairs["pair"].str.splitn(":", 2).struct.unnest()
    indptr = np.searchsorted(pairs["row"].to_numpy(), np.arange(len(words) + 1))
    features = pack(
        None,
        indptr,
        _numbers(indices, pl.UInt64(), origin, pairs["pair"]).to_numpy(),
        _floats(values, origin, pairs["pair"]).to_numpy(),
    )
    return RawBatch(pl.LazyFrame([*columns, features]))


def _labels(text: pl.Series, origin: str) -> pl.Series:
    if not (whole := text.cast(pl.Int64, strict=False)).has_nulls():
        return whole
    labels = _floats(text, origin)
    is_whole = (labels == labels.cast(pl.Int32, strict=False)).fill_null(False).all()
    return labels.cast(pl.Int64) if is_whole else labels


def _floats(text: pl.Series, origin: str, words: pl.Series | None = None) -> pl.Series:
    numbers = _numbers(text, pl.Float64(), origin, words)
    for number in text.filter(numbers.abs() >= EXACT_FLOATS):
        if number.lstrip("+-").isdecimal() and Decimal(number) != Decimal(float(number)):
            raise SourceError(
                f"{origin} holds {number[:60]}, which svmlight's floats would round. Keep such "
                f"integers in an .npz or Parquet file, or accept that by writing {float(number):.16e}."
            )
    return numbers


def _numbers(
    text: pl.Series, dtype: pl.DataType, origin: str, words: pl.Series | None = None
) -> pl.Series:
    numbers = text.cast(dtype, strict=False)
    if numbers.has_nulls():
        word = (text if words is None else words).filter(numbers.is_null())[0]
        raise SourceError(
            f"{origin} holds {word[:60]!r}. A line of svmlight is one number, the label, and then "
            "pairs such as 12:0.5. If this is a table, name its separator."
        )
    return numbers
