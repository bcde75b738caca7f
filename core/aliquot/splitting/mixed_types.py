"""Columns whose type differs between tables. They are compared as text, spelled in one way."""

from collections.abc import Collection, Sequence

import polars as pl

from aliquot.engine.columns import cells
from aliquot.io import spellings
from aliquot.io.schema import TableSchema

Mixed = dict[str, list[str]]
"""For each such column, the spellings in which the tables' text was read."""

_FLOAT_DIGITS = 15
_REWRITES = {
    r"^(-?(?:0|[1-9][0-9]*))(?:\.0*|(\.[0-9]*[1-9])0*)$": "${1}${2}",
    r"^-0$": "0",
    r"^(?i:true)$": "1",
    r"^(?i:false)$": "0",
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]([0-9:.]+)(?:Z|\+00:?00)?$": "${1} ${2}",
    r"^((?:[0-9-]{10} )?[0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.0*|(\.[0-9]*[1-9])0*)$": "${1}${2}",
    r"^([0-9-]{10}) 00:00(?::00)?$": "${1}",
}
"""1.50 is 1.5, true is 1, and a day is its midnight. A leading zero stays: 042 is not 42."""


def mixed_columns(schemas: Sequence[TableSchema]) -> Mixed:
    shared = [name for name in schemas[0].names if all(name in schema for schema in schemas)]
    return {
        name: sorted({own for schema in schemas if (own := schema[name].spelling)})
        for name in shared
        if len({schema[name].dtype for schema in schemas} - {pl.Null()}) > 1
    }


def respelled(rows: pl.DataFrame, mixed: Mixed, names: Collection[str]) -> pl.DataFrame:
    """Rewrite those of the named columns that are mixed, and held as text."""
    texts = [cells(rows, name).alias(name) for name in mixed if name in names]
    return rows.with_columns(
        _canonical(text, mixed[text.name]).alias(text.name)
        for text in texts
        if text.dtype == pl.String
    )


def _canonical(text: pl.Series, read_as: Sequence[str]) -> pl.Series:
    text = text.alias("")
    for spelling in map(spellings.named, read_as):
        values = spelling.parse(text)
        fits = values.is_not_null()
        if values.dtype.is_numeric():
            fits &= (text.str.len_bytes() <= _FLOAT_DIGITS) & ~text.str.contains("^0[0-9]")
        text = values.cast(pl.String).zip_with(fits, text)
    floats = text.cast(pl.Float64, strict=False)
    whole = floats.cast(pl.Int128, strict=False)
    plain = whole.cast(pl.String).zip_with(whole == floats, floats.cast(pl.String))
    # Very large and very small floats are printed with an exponent.
    is_extreme = text.str.contains(r"^-?[0-9](\.[0-9]+)?[eE][-+]?[0-9]{1,2}$|^-?0\.0000[0-9]+$")
    text = plain.zip_with(is_extreme.fill_null(False), text)
    for pattern, replacement in _REWRITES.items():
        text = text.str.replace(pattern, replacement)
    return text
