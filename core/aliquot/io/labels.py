"""Arrow's extension types whose storage means nothing alone, as the text that people know."""

import json
from collections.abc import Callable
from typing import Any

import polars as pl
import pyarrow as pa

_NAME, _PARAMETERS = b"ARROW:extension:name", b"ARROW:extension:metadata"


def _periods(ordinals: pl.Series, parameters: dict[str, Any]) -> pl.Series:
    import pandas as pd

    distinct = ordinals.drop_nulls().unique()
    periods = pd.PeriodIndex.from_ordinals(distinct.to_numpy(), freq=parameters["freq"])
    labels = pl.Series(list(map(str, periods)), dtype=pl.String)
    return ordinals.replace_strict(distinct, labels, default=None, return_dtype=pl.String)


def _intervals(ends: pl.Series, parameters: dict[str, Any]) -> pl.Series:
    opening = "[" if parameters["closed"] in ("left", "both") else "("
    closing = "]" if parameters["closed"] in ("right", "both") else ")"
    left, right = (end.cast(pl.String) for end in ends.struct.unnest())
    return opening + left + ", " + right + closing


def _uuids(values: pl.Series, _: dict[str, Any]) -> pl.Series:
    digits = values.bin.encode("hex")
    a, b, c, d, e = (digits.str.slice(*at) for at in ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12)))
    return a + "-" + b + "-" + c + "-" + d + "-" + e


_LABELS: dict[str, Callable[[pl.Series, dict[str, Any]], pl.Series]] = {
    "pandas.period": _periods,
    "pandas.interval": _intervals,
    "arrow.uuid": _uuids,
}


def _extension(field: pa.Field) -> tuple[str, bytes]:
    """Until pandas has registered its types, they are only marks on a field."""
    dtype = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if isinstance(dtype, pa.ExtensionType):
        return dtype.extension_name, dtype.__arrow_ext_serialize__()
    marks = field.metadata or {}
    name = getattr(dtype, "extension_name", marks.get(_NAME, b"").decode())
    return name, marks.get(_PARAMETERS, b"")


def has_labels(field: pa.Field) -> bool:
    return _extension(field)[0] in _LABELS


def with_labels(table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    for position, field in enumerate(table.schema):
        if has_labels(field):
            name, parameters = _extension(field)
            values = pa.chunked_array(table.column(position)).combine_chunks()
            if pa.types.is_dictionary(values.type):
                values = values.dictionary_decode()
            stored = pl.Series(getattr(values, "storage", values))
            labels = _LABELS[name](stored, json.loads(parameters or "{}"))
            table = table.set_column(position, field.name, labels.rechunk().to_arrow())
    return table
