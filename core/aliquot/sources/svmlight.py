"""svmlight and LIBSVM files: on each line a label, then `index:value` for what is not zero.

Indices are kept as they are written. Guessing for each file whether they count from 0 or from 1
could shift a test file against its training file.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial
from pathlib import PurePath

import numpy as np
import polars as pl

from aliquot.errors import SourceError
from aliquot.sources import vectors
from aliquot.sources.evidence import EXACT_FLOATS
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Cells, Outline, Piece
from aliquot.sources.streams import File, Text, line_end

SUFFIXES = (".svm", ".svmlight", ".libsvm")
_HEAD_BYTES = 2**16
_EXPANSION = 8
"""How many bytes a byte of text takes while it is parsed."""
_LINE = re.compile(rb"\s*[-+0-9.eE,]+(\s+qid:[0-9]+)?(\s+[0-9]+:\S+)*\s*")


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
        self.outline = Outline(first.schema, rows, 3 * self._text.size, loose=None, options=options)

    def pieces(self, size: int) -> Iterator[Piece]:
        origin = str(self._text.file)
        for run in self._text.runs(0, max(1, size // _EXPANSION), line_end):
            yield Piece(origin, 3 * run.size, partial(_parse, origin, run.load), run.is_held)


def _head(file: File) -> bytes:
    """The file's start, cut between two pairs."""
    head = file.head(_HEAD_BYTES)
    return head if len(head) < _HEAD_BYTES else head[: max(head.rfind(b" "), 0)]


def _parse(origin: str, load: Callable[[], bytes]) -> Cells:
    lines = pl.Series(load().decode(errors="replace").split("\n"))
    words = lines.str.replace("#.*", "").str.extract_all(r"\S+")
    words = words.filter(words.list.len() > 0)
    columns = [_labels(words.list.first(), origin).alias(vectors.LABEL)]

    pairs = pl.DataFrame({"pair": words}).with_row_index("row").explode("pair")
    pairs = pairs.filter(~pl.col("row").is_first_distinct())
    is_query = pairs["pair"].str.starts_with("qid:")
    if is_query.any():
        queries, pairs = pairs.filter(is_query), pairs.filter(~is_query)
        ids = _numbers(queries["pair"].str.slice(4), pl.Int64(), origin)
        columns.append(ids.clear(len(words)).scatter(queries["row"], ids).alias(vectors.QUERY))

    indices, values = pairs["pair"].str.splitn(":", 2).struct.unnest()
    indptr = np.searchsorted(pairs["row"].to_numpy(), np.arange(len(words) + 1))
    features = vectors.pack(
        None,
        indptr,
        _numbers(indices, pl.UInt64(), origin, pairs["pair"]).to_numpy(),
        _floats(values, origin, pairs["pair"]).to_numpy(),
    )
    return Cells(pl.LazyFrame([*columns, features]))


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
