"""Rules on a frame in memory or a lazy query, which is one batch however long it is."""

from typing import TYPE_CHECKING, Any, TypeVar, cast

import polars as pl

from aliquot.cleaning.cleaner import Cleaner
from aliquot.cleaning.compiler import CompiledRules, blaming
from aliquot.cleaning.fitting import learn
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import has_to_learn
from aliquot.engine.columns import ROW, distinct_names
from aliquot.io.frames import FrameTable, from_pandas
from aliquot.io.options import ReadOptions
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema

if TYPE_CHECKING:
    import pandas as pd

F = TypeVar("F", pl.DataFrame, pl.LazyFrame, "pd.DataFrame")
Rows = pl.DataFrame | pl.LazyFrame

_HEAD_ROWS = 5000


def as_polars(frame: "Rows | pd.DataFrame") -> tuple[Rows, TableSchema]:
    """With the schema that opening it would find. Only the first rows of text are read for that."""
    if not isinstance(frame, Rows):
        reader = Reader(from_pandas(frame.reset_index(drop=True), ReadOptions()))
        return reader.collect(), reader.schema
    columns = {column.name: column for column in TableSchema.of(frame.collect_schema())}
    if text := [name for name, column in columns.items() if column.dtype == pl.String]:
        head = frame.lazy().select(pl.selectors.by_name(text)).head(_HEAD_ROWS).collect()
        columns |= {
            column.name: column for column in Reader(FrameTable(head, ReadOptions())).schema
        }
    return frame, TableSchema(tuple(columns.values()))


def compile_for(rows: Rows, schema: TableSchema, rules: Rules) -> CompiledRules:
    """Rules that have to learn do so now, from all rows of the columns that they need."""
    compiled = CompiledRules(schema)
    for number, rule in enumerate(rules, 1):
        compiled.check_columns(rule)
        if has_to_learn(rule):
            with blaming(number, rule, "columns"):
                rule = learn(compiled, rule, lambda cleaner: cleaner.query(rows.lazy()).collect())
        compiled.add(rule, is_one_batch=True)
    return compiled


def cleaned(frame: F, rows: Rows, compiled: CompiledRules) -> F:
    """The `frame`, which `as_polars` gave as `rows`, cleaned and still of its own kind."""
    cleaner = Cleaner.of(compiled, list(compiled.slots))
    if isinstance(rows, pl.LazyFrame):
        return cleaner.query(rows)  # type: ignore[return-value]
    kept = cleaner.run(rows).rows
    if isinstance(frame, pl.DataFrame):
        return kept.drop(ROW)
    return cast(F, _as_pandas(frame, kept, compiled))


def _as_pandas(frame: Any, kept: pl.DataFrame, compiled: CompiledRules) -> "pd.DataFrame":
    """The rows keep their index, and the columns that no rule touched their types and labels."""
    import pandas as pd

    before, names = frame.iloc[kept[ROW].to_numpy()], distinct_names(map(str, frame))
    columns = []
    for name, slot in compiled.slots.items():
        if slot.key in compiled.edited:
            columns.append(_pandas_column(kept[name]).set_axis(before.index))
        else:
            own = before.iloc[:, place := int(slot.key)]
            columns.append(own if name == names[place] else own.rename(name))
    return pd.concat(columns, axis=1)


def _pandas_column(cells: pl.Series) -> "pd.Series[Any]":
    """With gaps, pandas' own types would make floats of integers, and objects of booleans."""
    if cells.has_nulls() and (cells.dtype.is_integer() or cells.dtype == pl.Boolean):
        nullable = "boolean" if cells.dtype == pl.Boolean else str(cells.dtype)
        return cells.to_pandas(use_pyarrow_extension_array=True).astype(nullable)
    return cells.to_pandas()
