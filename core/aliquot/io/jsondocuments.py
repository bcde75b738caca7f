"""JSON that is not a record to a line: arrays, indented records, and tables inside one object."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from aliquot.engine.columns import Integers, distinct_names
from aliquot.errors import SourceError

Rows = list[dict[str, Any]]

_BETWEEN = b", []"
_AS_SPACES = bytes.maketrans(b"\r\n\t", b"   ")


def _outermost(data: bytes) -> tuple[Integers, Integers]:
    """Where the outermost objects and lists start and end. Only the last may lack its end."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(data, np.uint8)
    folded = codes | 32  # Square brackets become curly ones.
    marks = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    marks = marks[np.searchsorted(np.flatnonzero(codes == ord('"')), marks) % 2 == 0]
    opens = folded[marks] == ord("{")
    depths = np.where(opens, 1, -1).cumsum()
    return marks[opens & (depths == 1)], marks[~opens & (depths == 0)] + 1


def item_end(data: bytes, start: int, end: int) -> int:
    """The `RecordEnd` of an array's items, or of indented records."""
    return start + int(_outermost(data[start:end])[1].max(initial=0))


def first_item_end(data: bytes) -> int | None:
    return next(map(int, _outermost(data)[1]), None)


def as_lines(data: bytes) -> bytes:
    """Items, one to a line. Whatever else stands among them gets a line too, and so is rejected."""
    starts, ends = _outermost(data)
    data, starts = data.translate(_AS_SPACES), starts[: len(ends)]
    codes = np.frombuffer(data, np.uint8).copy()
    lefts, rights = np.append(0, ends), np.append(starts, len(data))
    sizes = rights - lefts
    gaps = np.repeat(rights - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    if sizes[1:-1].all() and not codes[gaps].tobytes().strip(_BETWEEN):
        codes[gaps] = ord(" ")
        codes[ends[:-1]] = ord("\n")
        return codes.tobytes()
    cuts = np.column_stack([lefts, rights]).ravel().tolist()
    pieces = (
        data[a:b] if i % 2 else data[a:b].strip(_BETWEEN) for i, (a, b) in enumerate(pairwise(cuts))
    )
    return b"\n".join(filter(None, pieces))


def table_in(document: dict[str, Any], key: str | None, origin: str) -> tuple[Rows, str] | None:
    """The rows that one object holds, and in words where they were found."""
    values = list(document.values())
    names, data = document.get("columns"), document.get("data", document.get("rows"))
    if isinstance(names, list) and _all_are(list, data) and {*map(len, data or ())} == {len(names)}:
        names = distinct_names(str(n.get("name", n) if isinstance(n, dict) else n) for n in names)
        rows = [dict(zip(names, row, strict=True)) for row in data or ()]
        return _indexed(rows, document.get("index")), "its lists of cells, named by 'columns'"
    if lists := dict(_lists_of_records(document, "")):
        key = key or max(
            lists, key=lambda name: (name == "data", len(lists[name]), -name.count("."))
        )
        listed = ", ".join(map(repr, lists))
        if key not in lists:
            raise SourceError(f"{origin} has no list of records {key!r}. It has {listed}.")
        more = f". The option sheet takes any of {listed}" if len(lists) > 1 else ""
        return lists[key], f"the list {key!r}{more}"
    if _all_are(dict, values) and (labels := list(values[0])):
        if all(list(value) == labels for value in values) and _is_by_column(document):
            rows = [{name: cells[label] for name, cells in document.items()} for label in labels]
            return _indexed(rows, labels), "its keys, each taken as a column"
        if len(values) > 1 and set(labels).intersection(*values):
            return _indexed(values, list(document)), "its keys, each taken as a row"
    if _all_are(list, values) and len({*map(len, values)}) == 1:
        rows = [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        return rows, "its keys, each taken as a column"
    return None


def _all_are(kind: type, values: object) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _lists_of_records(document: dict[str, Any], path: str) -> Iterator[tuple[str, Rows]]:
    for key, value in document.items():
        if _all_are(dict, value):
            yield path + key, value
        # Under a row's number, a list is one of the table's cells.
        elif isinstance(value, dict) and not key.isdecimal() and "0" not in value:
            yield from _lists_of_records(value, f"{path}{key}.")


def _is_by_column(document: dict[str, dict[str, Any]]) -> bool:
    """pandas writes columns outside by default, and rows on request.

    A column has one type. Where that holds both ways, a table is longer than it is wide.
    """
    inner = list(document.values())
    if all(map(str.isdecimal, inner[0])) or all(map(str.isdecimal, document)):
        return all(map(str.isdecimal, inner[0]))
    outside = [list(cells.values()) for cells in inner]
    is_short = len(inner[0]) < len(inner) and _are_columns(zip(*outside, strict=True))
    return _are_columns(outside) and not is_short


def _are_columns(lists: Iterable[Iterable[Any]]) -> bool:
    return all(len({isinstance(v, str) for v in own if v is not None}) < 2 for own in lists)


def _indexed(rows: Rows, index: object) -> Rows:
    """With the rows' labels as a column, unless they only count the rows."""
    if not isinstance(index, list) or len(index) != len(rows):
        return rows
    if list(map(str, index)) == list(map(str, range(len(rows)))):
        return rows
    name = distinct_names([*{name: None for row in rows for name in row}, "index"])[-1]
    return [{name: label, **row} for label, row in zip(index, rows, strict=True)]
