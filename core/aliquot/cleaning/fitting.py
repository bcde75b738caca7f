"""Compiling rules for a dataset: learning fill values and outlier bounds, and finding duplicates."""

import math
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl

from aliquot.cleaning import outliers
from aliquot.cleaning import rules as kinds
from aliquot.cleaning.cells import FieldError, values_of
from aliquot.cleaning.cleaner import Cleaner
from aliquot.cleaning.compiler import CompiledRules, blaming
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Rule, is_learned
from aliquot.engine.columns import ROW, Integers, cells
from aliquot.engine.executor import Progress, silent
from aliquot.errors import writing
from aliquot.io.schema import Column
from aliquot.io.table import Table
from aliquot.io.views import PART
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.blockwise import Listing

T = TypeVar("T")

_SEARCHING = "Looking for duplicates"
_ROWS_IN_MEMORY = 5 * 10**6
_ALL_ROWS, _ALL_CELLS = 10**6, 15 * 10**6
_SAMPLE_CELLS, _FEWEST_ROWS, _MOST_ROWS = 3 * 10**6, 20_000, 500_000
_remembered: OrderedDict[Hashable, Any] = OrderedDict()


def remember(key: Hashable, compute: Callable[[], T]) -> T:
    """Keep the latest results, so that editing one rule does not refit those before it."""
    value: T = _remembered.pop(key) if key in _remembered else compute()
    _remembered[key] = value
    if len(_remembered) > 256:
        _remembered.popitem(last=False)
    return value


def fitting_blocks(blocks: Blocks, columns: int, among: Integers | None = None) -> Integers:
    """What values are learned from: all of a small table, else always the same few blocks."""
    among = blocks.order(0) if among is None else among
    total = int(blocks.sizes[among].sum())
    if total <= _ALL_ROWS and total * columns <= _ALL_CELLS:
        return among
    rows = min(max(_SAMPLE_CELLS // columns, _FEWEST_ROWS), _MOST_ROWS)
    return among[: math.ceil(rows / blocks.sizes[0])]


@dataclass(frozen=True)
class Training:
    """The rows that rules may learn from."""

    blocks: Integers | None = None
    rows: Callable[[pl.Series], pl.Series] | None = None
    """Picks among row numbers."""

    def cleaned(self, cleaner: Cleaner, stored: pl.DataFrame) -> pl.DataFrame:
        if self.rows and stored.height:
            stored = stored.filter(self.rows(stored[ROW]))
        return cleaner.run(stored).rows


def compile_rules(
    table: Table,
    compiled: CompiledRules,
    rules: Rules,
    training: Training | None = None,
    progress: Progress = silent,
) -> CompiledRules:
    """Add rules to `compiled`, each after it has learned from what those before it give.

    The table's types are settled. Only rules that learn need it to have blocks.
    """
    mode = compiled.mode
    for index, rule in enumerate(rules, len(compiled.rules)):
        compiled.check_columns(rule)
        duplicates = None
        if isinstance(rule, kinds.DropDuplicates) and mode == "clean":
            duplicates = find_duplicates(table, compiled, rule.columns, progress)
        elif is_learned(rule) and (mode != "audit" or isinstance(rule, kinds.Check)):
            with blaming(index + 1, rule, "columns"):
                fit = partial(_fit, table, compiled, rule, training or Training())
                rule = fit() if training else _remember(table, compiled, repr(rule), fit)
        compiled.add(rule, duplicates)
    return compiled


def _remember(
    table: Table, compiled: CompiledRules, question: Hashable, answer: Callable[[], T]
) -> T:
    """An answer depends on the rows, and on the rules so far."""
    if (fingerprint := table.fingerprint()) is None:
        return answer()
    modes = tuple(map(compiled.mode_of, range(len(compiled.rules))))
    return remember((fingerprint, compiled.source, modes, repr(compiled.rules), question), answer)


def _fit(table: Table, compiled: CompiledRules, rule: Rule, training: Training) -> Rule:
    def sample(cleaner: Cleaner) -> pl.DataFrame:
        blocks = table.blocks
        assert blocks is not None
        drawn = fitting_blocks(blocks, len(cleaner.outputs), training.blocks)
        rows = training.cleaned(cleaner, blocks.collect(drawn, [*cleaner.inputs, ROW]))
        is_partial = training.blocks is None and blocks.sizes[drawn].sum() < blocks.table_rows
        if not (is_partial and isinstance(rule, kinds.Fill)):
            return rows
        # A fill cannot do without a value. Where a sample has none, the table has few.
        parsed = compiled.schema.parse(rows)
        for name in (name for name in cleaner.outputs.values() if not parsed[name].count()):
            found = execute(blocks, _Values(Cleaner.of(compiled, [name]), training))
            rows = pl.concat([rows, found], how="diagonal")
        return rows

    return learn(compiled, rule, sample)


class _Values(Listing[pl.DataFrame, pl.DataFrame]):
    """The training rows in which a cleaner's one column has a value."""

    batch_rows = None

    def __init__(self, cleaner: Cleaner, training: Training) -> None:
        self.cleaner, self.training, self.columns = cleaner, training, [*cleaner.inputs, ROW]

    def partial(self, batch: Batch) -> list[pl.DataFrame]:
        [name], rows = (
            self.cleaner.outputs.values(),
            self.training.cleaned(self.cleaner, batch.stored()),
        )
        has_value = self.cleaner.compiled.schema[name].parse(cells(rows, name)).is_not_null()
        return [rows[[name]].filter(has_value)]

    def result(self, state: list[pl.DataFrame], sample: Sample) -> pl.DataFrame:
        return pl.concat(state)


def learn(compiled: CompiledRules, rule: Rule, clean: Callable[[Cleaner], pl.DataFrame]) -> Rule:
    """A rule with the values that it lacks, from the rows that `clean` gives of a cleaner."""
    assert isinstance(rule, kinds.Fill | kinds.Clip | kinds.Check)
    if not (names := [name for name in rule.columns if name not in rule.fitted]):
        return rule
    rows = clean(Cleaner.of(compiled, names))
    fitted: dict[str, Any] = dict(rule.fitted)
    for name in names:
        column = compiled.slots[name].column
        values = column.parse(cells(rows, name)).drop_nulls()
        if isinstance(rule, kinds.Fill):
            fitted[name] = _fill_value(values, column, rule.strategy)
        elif column.kind in ("number", "time"):
            fitted[name] = outliers.fit_column(values, rule.outliers or "default")
    return rule.model_copy(update={"fitted": fitted})


def _fill_value(values: pl.Series, column: Column, strategy: str | None) -> Any:
    if values.is_empty():
        raise FieldError("strategy", f"{column.name!r} has no value to take a {strategy} of")
    if column.kind not in ("number", "time") and (strategy != "mode" or column.kind == "other"):
        raise FieldError("strategy", f"{values_of(column)} have no {strategy}")
    dtype = values.dtype
    if strategy == "mode":
        return _as_value(values.mode().sort().head(1))
    if dtype.is_float():
        return values.mean() if strategy == "mean" else values.median()
    centre = _exact_centre(values.to_physical(), is_mean=strategy == "mean")
    if isinstance(dtype, pl.Decimal):
        return _as_value(pl.Series([Decimal(f"{round(centre)}e-{dtype.scale}")]))
    if dtype.is_integer():
        # From 2**52 on, the nearest integer is nearer than the nearest float.
        return round(centre) if centre.denominator == 1 or abs(centre) >= 2**52 else float(centre)
    return _as_value(pl.Series([math.floor(centre)]).cast(dtype))


def _exact_centre(integers: pl.Series, *, is_mean: bool) -> Fraction:
    """Polars takes a mean or a median in floats, which have 16 digits."""
    ends: list[Any] = [integers.min(), integers.max()]
    count, largest = len(integers), max(map(abs, ends))
    if is_mean:
        fits = largest * count < 2**127
        return Fraction(int(integers.cast(pl.Int128).sum()) if fits else sum(integers), count)
    if largest < 2**52:  # Floats hold these, and Polars needs no sort.
        return Fraction(cast(float, integers.cast(pl.Int64).median()))
    ordered = integers.sort()
    return Fraction(ordered[count // 2] + ordered[(count - 1) // 2], 2)


def _as_value(cell: pl.Series) -> Any:
    """As a rule file can hold it: in text, if a float or a datetime would lose digits."""
    if cell.dtype == pl.Datetime and cell.dt.nanosecond()[0] % 1000:
        return cell.dt.to_string("iso:strict")[0]
    if isinstance(value := cell[0], Decimal):
        return float(value) if Decimal(str(float(value))) == value else f"{value:f}"
    return value


def find_duplicates(
    table: Table, compiled: CompiledRules, names: list[str], progress: Progress
) -> pl.Series:
    """The rising numbers of the cleaned rows that repeat an earlier one in `names`, or in all."""

    def search() -> pl.Series:
        cleaner = Cleaner.of(compiled, names or list(compiled.slots))
        duplicates = _Duplicates(cleaner, table.whole().info().rows)
        return execute(table, duplicates, progress=lambda _, done: progress(_SEARCHING, done))

    return _remember(table, compiled, tuple(names), search)


class _Duplicates(Aggregate[pl.DataFrame, pl.Series]):
    def __init__(self, cleaner: Cleaner, table_rows: int) -> None:
        self.cleaner, self.table_rows, self.columns = cleaner, table_rows, [*cleaner.inputs, ROW]

    def partial(self, batch: Batch) -> pl.DataFrame:
        return signatures(self.cleaner.run(batch.stored()).rows)

    def fold(self, states: Iterator[pl.DataFrame]) -> pl.DataFrame:
        return later_copies(states, self.table_rows).to_frame()

    def result(self, state: pl.DataFrame, sample: Sample) -> pl.Series:
        return state[ROW]


def signatures(rows: pl.DataFrame) -> pl.DataFrame:
    """128 bits that stand for each row's cells, with its `ROW`."""
    cells = rows.drop(ROW, PART, strict=False)
    cells = cells.rename({name: str(i) for i, name in enumerate(cells.columns)})
    return pl.DataFrame(
        {"a": cells.hash_rows(1), "b": cells.hash_rows(2), ROW: rows[ROW].cast(pl.UInt64)}
    )


def later_copies(batches: Iterable[pl.DataFrame], total: int) -> pl.Series:
    """From all rows' `signatures`, the rising numbers of those that repeat an earlier row.

    They wait on the disk, in parts that each fit in memory.
    """
    parts = total // _ROWS_IN_MEMORY + 1
    with (
        writing(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="aliquot-") as folder,
    ):
        paths = [Path(folder, str(part)) for part in range(parts)]
        for batch in batches:
            for (part,), rows in batch.group_by((pl.col("a") % parts).alias("part")):
                with paths[part].open("ab") as file:
                    file.write(rows.select("a", "b", ROW).to_numpy(order="c").tobytes())
        found = [
            _repeats(np.fromfile(path, np.uint64).reshape(-1, 3)) for path in paths if path.exists()
        ]
    return pl.concat([pl.Series(ROW, dtype=pl.Int64), *found]).sort()


def _repeats(table: np.typing.NDArray[np.uint64]) -> pl.Series:
    rows = pl.DataFrame(dict(zip(("a", "b", ROW), table.T, strict=True)))
    shared = rows.filter(pl.col("a").is_duplicated())
    return shared.filter(pl.col(ROW) > pl.col(ROW).min().over("a", "b"))[ROW].cast(pl.Int64)
