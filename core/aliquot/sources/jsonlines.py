"""JSON Lines. Nested values keep their structure; plain ones are typed like a CSV's cells."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from aliquot import limits
from aliquot.errors import LimitError, SourceError
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import REJECTS, Cells, Outline, Piece
from aliquot.sources.streams import File, Run, Text, line_end

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')


class JsonLines:
    def __init__(self, file: File, options: ReadOptions) -> None:
        self._text, lines = Text.open(file, options.encoding)
        self._start = 3 if lines and lines[0].startswith("\ufeff") else 0
        first = "".join(lines).lstrip("\ufeff \t\r\n").partition("\n")[0].strip()
        if not first.startswith("{") or first == "{":
            raise SourceError(
                f"{file} is not JSON Lines, which has one object on each line. "
                "If it is one JSON array, `jq -c '.[]'` converts it."
            )
        options = options.model_copy(update={"encoding": self._text.encoding})
        rows = self._text.size * len(lines) // sum(map(len, lines))
        self.outline = Outline(pl.Schema(), rows, self._text.size, loose=None, options=options)

    def pieces(self, size: int) -> Iterator[Piece]:
        origin = str(self._text.file)
        # A parsed line takes several times the memory of its text.
        for run in self._text.runs(self._start, size // 2 + 1, line_end):
            yield Piece(origin, 2 * run.size, partial(_parse, origin, run), run.is_held)


def _parse(origin: str, run: Run) -> Cells:
    data = run.load()
    lines = data.splitlines()
    _check_depth(lines, origin)
    try:
        return Cells(_parse_regular(data, origin).lazy(), lines=len(lines))
    except pl.exceptions.PolarsError:
        return _parse_carefully(lines, origin)


def _check_depth(lines: list[bytes], origin: str) -> None:
    for line in lines:
        if line.count(b"{") + line.count(b"[") > limits.JSON_DEPTH:
            marks = np.frombuffer(_STRING.sub(b"", line), np.uint8)
            steps = np.isin(marks, list(b"[{")).astype(int) - np.isin(marks, list(b"]}"))
            if (depth := steps.cumsum().max(initial=0)) > limits.JSON_DEPTH:
                raise LimitError(
                    f"{origin} has JSON nested {depth:,} deep; the limit is {limits.JSON_DEPTH}."
                )


def _parse_regular(data: bytes, origin: str) -> pl.DataFrame:
    schema = pl.scan_ndjson(data, infer_schema_length=None).collect_schema()
    limits.check_columns(len(schema), origin)
    kept = {name: dtype if _is_kept(dtype) else pl.String for name, dtype in schema.items()}
    return pl.read_ndjson(data, schema=kept)


def _is_kept(dtype: pl.DataType) -> bool:
    """Parquet cannot hold an object without keys, so such a column stays JSON text."""
    return dtype == pl.Null or (dtype.is_nested() and "Struct({})" not in str(dtype))


def _parse_carefully(lines: list[bytes], origin: str) -> Cells:
    rows, rejects = [], []
    for number, line in enumerate(map(bytes.decode, lines), start=1):
        try:
            row = json.loads(line) if line.strip() else None
        except json.JSONDecodeError as error:
            rejects.append((origin, number, f"not JSON ({error.msg})", line))
            continue
        if isinstance(row, dict):
            rows.append(row)
        elif line.strip():
            rejects.append((origin, number, "not a JSON object", line))
    names = dict.fromkeys(name for row in rows for name in row)
    limits.check_columns(len(names), origin)
    frame = pl.DataFrame({name: _column([row.get(name) for row in rows], origin) for name in names})
    return Cells(frame.lazy(), pl.DataFrame(rejects, REJECTS, orient="row"), len(lines))


def _column(values: list[Any], origin: str) -> pl.Series:
    if all(value is None or isinstance(value, dict | list) for value in values):
        try:
            data = "\n".join(json.dumps({"value": value}) for value in values).encode()
            return _parse_regular(data, origin).to_series()
        except pl.exceptions.PolarsError:
            pass
    text = (
        v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values
    )
    return pl.Series(text, dtype=pl.String)
