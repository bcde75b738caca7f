"""JSON, read as JSON Lines. Nested values keep their structure; plain ones are typed like a CSV's cells."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from aliquot.engine import limits
from aliquot.engine.columns import EXACT_FLOATS, leaves
from aliquot.engine.formatting import format_bytes
from aliquot.errors import LimitError, SourceError
from aliquot.io import jsondocuments
from aliquot.io.options import ReadOptions
from aliquot.io.refusals import refusal
from aliquot.io.streams import File
from aliquot.io.table import REJECTS, Fragment, RawBatch, SourceInfo
from aliquot.io.text import LONGEST_RECORD, SAMPLE_BYTES, Chunk, Text, line_end

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')
_AS_BRACKET, _NOT_OPENING = bytes.maketrans(b"{", b"["), bytes(set(range(256)) - set(b"[{\n"))
_NUMBER = rb"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|(?<![\w.+-])(%b)(?=\s*[],}])' % _NUMBER)
_LONG_NUMBER = (
    r"[:,\[]\s*-?(?:9[0-9]{18}|[0-9]{20}|[0-9]{16,}\.|0\.0*[1-9][0-9]{17}"
    r"|[0-9.]+[eE][-+]?0*(?:[3-9][0-9]{2}|[1-9][0-9]{3})|"
    + "|".join(rf"[1-9][0-9]{{{n}}}\.[0-9]{{{17 - n}}}" for n in range(15))
    + ")"
)
"""Finds, quickly, every number that 64 bits may not hold."""


_LINE, _TITLE_BYTES = re.compile(rb'\n\{\s*"[^\n]*\}\r?\n'), 2**14
_ADVICE = "A table is an array of objects, or one object on each line."


class Json:
    def __init__(self, file: File, options: ReadOptions) -> None:
        head, self._origin = file.head(SAMPLE_BYTES), str(file)
        self._text, self._decimal = Text.of(file, head, options.encoding), options.decimal
        head = head.decode(self._text.encoding, "ignore").encode()
        start = re.match(rb"(?:\xef\xbb\xbf)?(\s*\[)?", head)
        assert start is not None
        self._start, self._is_array, head = start.end(), bool(start[1]), head[start.end() :].strip()
        if not head.startswith(b"{") and (self._is_array or not _LINE.search(head[:_TITLE_BYTES])):
            kind = "a JSON array without objects" if self._is_array else "not JSON"
            shown = head[:30].decode(errors="ignore")
            raise SourceError(f"{file} is {kind}: it starts with {shown!r}. {_ADVICE}")
        notes = self._text.notes
        end = jsondocuments.first_item_end(head)
        self._has_lines = not self._is_array and _has_lines(head, end)
        is_named_for_lines = re.search(r"\.(jsonl|ndjson)(\.\w+)?$", str(file), re.IGNORECASE)
        is_alone = end in (None, len(head)) and not self._is_array and not is_named_for_lines
        if is_alone and (found := self._table_in_document(options.sheet)):
            lines, where = found
            self._text = Text(replace(file, held=lines), "utf-8", len(lines))
            self._start, self._has_lines, head = 0, True, lines[:SAMPLE_BYTES]
            notes += (f"The file is one JSON object. The rows are from {where}.",)
        count = (head if self._has_lines else jsondocuments.as_lines(head)).count(b"\n") + 1
        self.info = SourceInfo(
            pl.Schema(),
            self._text.size * count // (len(head) + 1),
            self._text.size,
            untyped=None,
            options=options.model_copy(update={"encoding": self._text.encoding}),
            notes=notes,
        )

    def _table_in_document(self, key: str | None) -> tuple[bytes, str] | None:
        """As JSON Lines, if the file is one object with a table in it, and not its first record."""
        file = self._text.file
        data = file.head(LONGEST_RECORD)
        if is_cut := len(data) == LONGEST_RECORD:
            data = data.rstrip(bytes(range(128, 256)))
        data = data.decode(self._text.encoding).encode()[self._start :]
        if is_cut and jsondocuments.first_item_end(data) is None:
            raise LimitError(
                f"{file} is one JSON object of more than {format_bytes(LONGEST_RECORD)}, the limit. "
                "An array of objects, or one object on each line, may be of any size."
            )
        _check_depth([data], self._origin)
        with suppress(json.JSONDecodeError):
            if found := jsondocuments.table_in(json.loads(_quote_long(data)), key, self._origin):
                return "\n".join(map(json.dumps, found[0])).encode(), found[1]
            if not self._has_lines:
                raise refusal(file, "a JSON document with no table in it", _ADVICE)
        return None

    def fragments(self, size: int) -> Iterator[Fragment]:
        record_end = line_end if self._has_lines else jsondocuments.item_end
        # A parsed line takes several times the memory of its text.
        return map(self._fragment, self._text.chunks(self._start, size // 2 + 1, record_end))

    def scattered(self, count: int, size: int) -> Iterator[Fragment]:
        if not self._has_lines:
            return islice(self.fragments(size), 1)
        chunks = self._text.scattered(self._start, count, size // 2 + 1, line_end)
        return map(self._fragment, chunks)

    def _fragment(self, chunk: Chunk) -> Fragment:
        if not self._has_lines:
            chunk = replace(chunk, load=partial(_load_items, self._origin, chunk, self._is_array))
        load = partial(_parse, self._origin, chunk, self._decimal)
        return Fragment(self._origin, 2 * chunk.size, load, chunk.is_in_memory)


def _has_lines(head: bytes, first_end: int | None) -> bool:
    """A first line that is broken or a comment is rejected like any other, and tells nothing."""
    is_indented = re.match(rb"[^\n]*\n\s*[^\s{]", head[:first_end])
    is_followed = first_end and re.match(rb"[ \t]*[,{]", head[first_end:])
    return not head.startswith(b"{") or not (is_indented or is_followed)


def _load_items(origin: str, chunk: Chunk, is_array: bool) -> bytes:
    data = chunk.load()
    if is_array and chunk.is_last and not data.rstrip().endswith(b"]"):
        raise SourceError(f"{origin} ends inside its JSON array. It may be damaged.")
    return jsondocuments.as_lines(data)


def _parse(origin: str, chunk: Chunk, decimal: str | None) -> RawBatch:
    data = chunk.load()
    lines = data.splitlines()
    # Few lines open enough brackets to be worth a closer look.
    if b"[" * (limits.JSON_DEPTH + 1) in data.translate(_AS_BRACKET, _NOT_OPENING):
        _check_depth(lines, origin)
    data = _quote_long(b"\n".join(map(_with_commas, lines)) if decimal == "," else data)
    try:
        return RawBatch(_parse_regular(data, origin).lazy(), lines=len(lines))
    except pl.exceptions.PolarsError:
        return _parse_carefully(lines, data.splitlines(), origin)


def _with_commas(line: bytes) -> bytes:
    """Spell its cells' numbers as the file's text does, where `1.234` would be thousands."""
    depth = end = 0

    def spelled(token: re.Match[bytes]) -> bytes:
        nonlocal depth, end
        between, end = line[end : token.start()], token.end()
        depth += sum(map(between.count, b"[{")) - sum(map(between.count, b"]}"))
        return b'"%b"' % token[1].replace(b".", b",") if token[1] and depth == 1 else token[0]

    return _TOKEN.sub(spelled, line)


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
    rows = pl.read_ndjson(data, schema=kept)
    # Among floats inside a nested value, even an integer of 64 bits is rounded.
    mixed = [values.name for values in rows if _has_large_floats(values)]
    if mixed and (quoted := _quote(data, EXACT_FLOATS)) != data:
        exact = _parse_regular(quoted, origin)
        return rows.with_columns(map(exact.get_column, mixed))
    return rows


def _has_large_floats(values: pl.Series) -> bool:
    floats = (leaf for leaf in leaves(values.alias("")) if leaf.dtype.is_float())
    return any((leaf.abs() >= EXACT_FLOATS).any() for leaf in floats)


def _quote_long(data: bytes) -> bytes:
    is_long = pl.Series([data.decode(errors="replace")]).str.contains(_LONG_NUMBER).item()
    return _quote(data, 2**63) if is_long else data


def _quote(data: bytes, limit: int) -> bytes:
    """Make text of the integers beyond a limit, and of the numbers that a float would round."""

    def quoted(token: re.Match[bytes]) -> bytes:
        is_kept = token[1] is None or _fits(token[1].decode(), limit)
        return token[0] if is_kept else b'"%b"' % token[1]

    return _TOKEN.sub(quoted, data)


def _fits(number: str, limit: int) -> bool:
    if number.lstrip("-").isdecimal():
        return -limit <= Decimal(number) < limit
    digits, _, exponent = number.lower().partition("e")
    count, size = len(digits.replace(".", "").strip("-0")), abs(float(number))
    # A float prints in at most 17 digits. With an exponent, more are a writer's habit.
    is_short = bool(exponent) or count <= (17 if size < EXACT_FLOATS else 15)
    return not count or (is_short and 0 < size < math.inf)


def _is_kept(dtype: pl.DataType) -> bool:
    """Parquet cannot hold an object without keys, so such a column stays JSON text."""
    return dtype == pl.Null or (dtype.is_nested() and "Struct({})" not in str(dtype))


def _parse_carefully(lines: list[bytes], quoted: list[bytes], origin: str) -> RawBatch:
    rows: list[dict[str, Any]] = []
    rejects, skipped = [], []
    for number, (line, exact) in enumerate(zip(map(bytes.decode, lines), quoted, strict=False), 1):
        try:
            row = json.loads(exact.decode()) if line.strip() else None
        except json.JSONDecodeError as error:
            rejects.append((origin, number, f"not JSON ({error.msg})", line))
            skipped.append(len(rows))
            continue
        if isinstance(row, dict):
            rows.append(row)
        elif line.strip():
            rejects.append((origin, number, "not a JSON object", line))
            skipped.append(len(rows))
    names = dict.fromkeys(name for row in rows for name in row)
    limits.check_columns(len(names), origin)
    frame = pl.DataFrame({name: _column([row.get(name) for row in rows], origin) for name in names})
    rejected = pl.DataFrame(rejects, REJECTS, orient="row")
    return RawBatch(frame.lazy(), rejected, len(lines), skipped=tuple(skipped))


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
    # An escape may be half of a character, if its text was cut.
    return pl.Series((v and v.encode(errors="replace").decode() for v in text), dtype=pl.String)
