"""Compiling rules for a dataset: learning fill values and fences, and finding duplicates."""

import math
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from aliquot.cleaning import outliers
from aliquot.cleaning import rules as kinds
from aliquot.cleaning.cells import FieldError
from aliquot.cleaning.compiler import Cleaner, CompiledRules, Mode, blaming
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Rule, is_learned
from aliquot.engine.columns import ROW, Integers, cells, floats
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.errors import writing
from aliquot.io.schema import Column
from aliquot.sampling.blocks import Blocks

_ROWS_IN_MEMORY = 5 * 10**6

T = TypeVar("T")

_ALL_ROWS, _ALL_CELLS = 10**6, 15 * 10**6
_SAMPLE_CELLS, _FEWEST_ROWS, _MOST_ROWS = 3 * 10**6, 20_000, 500_000
_remembered: OrderedDict[Hashable, Any] = OrderedDict()


def signatures(rows: pl.DataFrame) -> pl.DataFrame:
    """128 bits that stand for each row's cells, with its `ROW`."""
    cells = rows.drop(ROW)
    cells = cells.rename({name: str(i) for i, name in enumerate(cells.columns)})
    return pl.DataFrame(
        {"a": cells.hash_rows(1), "b": cells.hash_rows(2), ROW: rows[ROW].cast(pl.UInt64)}
    )


def later_copies(batches: Iterable[pl.DataFrame], total: int) -> pl.Series:
    """From all rows' `signatures`, the rising numbers of those that repeat an earlier row."""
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


def compile_rules(
    blocks: Blocks,
    rules: Rules,
    mode: Mode = "clean",
    training: Training | None = None,
    progress: Progress = silent,
    cleaning: int = 0,
) -> CompiledRules:
    compiled = CompiledRules(blocks.schema, mode, cleaning)
    for index, rule in enumerate(rules):
        mode = compiled.mode_of(index)
        compiled.check_columns(rule)
        key = (blocks.fingerprint(), mode, min(cleaning, index), repr(compiled.rules), repr(rule))
        duplicates = None
        if isinstance(rule, kinds.DropDuplicates) and mode == "clean":
            duplicates = remember(
                key, partial(find_duplicates, blocks, compiled, rule.columns, progress)
            )
        elif is_learned(rule) and (mode != "audit" or isinstance(rule, kinds.Check)):
            with blaming(len(compiled.rules) + 1, rule, "columns"):
                fit = partial(_fit, blocks, compiled, rule, training or Training())
                rule = fit() if training else remember(key, fit)
        compiled.add(rule, duplicates)
    return compiled


def find_duplicates(
    blocks: Blocks, compiled: CompiledRules, names: list[str], progress: Progress
) -> pl.Series:
    cleaner = Cleaner.of(compiled, names or list(compiled.slots))

    def all_signatures() -> Iterator[pl.DataFrame]:
        runs = blocks.in_runs(blocks.order(0))
        for done, batch in enumerate(
            Executor.anywhere().map(partial(_sign, blocks, cleaner), runs)
        ):
            progress("Looking for duplicates", done / len(runs))
            yield batch

    return later_copies(all_signatures(), blocks.n_rows)


def _sign(blocks: Blocks, cleaner: Cleaner, indices: Integers) -> pl.DataFrame:
    return signatures(cleaner.run(blocks.collect(indices, [*cleaner.inputs, ROW])).rows)


def _fit(blocks: Blocks, compiled: CompiledRules, rule: Rule, training: Training) -> Rule:
    assert isinstance(rule, kinds.Fill | kinds.Clip | kinds.Check)
    names = [name for name in rule.columns if name not in rule.fitted]
    if not names:
        return rule
    cleaner = Cleaner.of(compiled, names)
    stored = blocks.collect(
        fitting_blocks(blocks, len(names), training.blocks), [*cleaner.inputs, ROW]
    )
    rows = cleaner.run(stored.filter(training.rows(stored[ROW])) if training.rows else stored).rows
    fitted: dict[str, Any] = dict(rule.fitted)
    for name in names:
        column = compiled.slots[name].column
        values = column.parse(cells(rows, name)).drop_nulls()
        if isinstance(rule, kinds.Fill):
            fitted[name] = _fill_value(values, column, rule.strategy)
        elif column.kind in ("number", "time"):
            fitted[name] = outliers.fit(floats(values), rule.outliers or "default")
    return rule.model_copy(update={"fitted": fitted})


def _fill_value(values: pl.Series, column: Column, strategy: str | None) -> Any:
    if values.is_empty():
        raise FieldError("strategy", f"{column.name!r} has no value to take a {strategy} of")
    if strategy == "mode" and column.kind != "other":
        value = values.mode().sort()[0]
    elif column.kind in ("number", "time"):
        value = values.mean() if strategy == "mean" else values.median()
    else:
        raise FieldError(
            "strategy", f"the {column.type_name} values of {column.name!r} have no {strategy}"
        )
    if column.parsed_dtype == pl.Date:
        return pl.Series([value]).cast(pl.Date)[0]
    if isinstance(column.dtype, pl.Decimal):
        return round(float(value) if isinstance(value, Decimal | float) else 0, column.dtype.scale)
    return (
        int(value)
        if isinstance(value, float) and column.dtype.is_integer() and value.is_integer()
        else value
    )
