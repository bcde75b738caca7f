"""Loading a saved model, and writing its predictions for a table of any size."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from aliquot.api import workspace
from aliquot.api.inputs import TableLike, as_table
from aliquot.cleaning.rule_file import Rules
from aliquot.cleaning.rules import Check, DropDuplicates, Filter, is_learned
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW
from aliquot.engine.executor import THREADS, Progress, cluster, silent
from aliquot.errors import AliquotError
from aliquot.io.storage import Location, locate
from aliquot.io.table import Table
from aliquot.io.transaction import check_absent, new_file
from aliquot.io.writers import SEPARATORS, appending
from aliquot.models import storage
from aliquot.models.model import Model, dropped_rows
from aliquot.sampling.spill import in_source_order

_warn = partial(warnings.warn, stacklevel=2)


def load_model(path: Location, *, trust: Sequence[str] = ()) -> Model:
    """Load a model without running any of the file's code.

    An estimator with types that are not scikit-learn's own loads only if `trust` names them.
    """
    return Model(*storage.load(locate(path), trust))


def write_predictions(
    model: Model,
    source: TableLike,
    target: Location,
    *,
    keep: Sequence[str] = (),
    rules: Rules | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    warn: Callable[[Warning], object] = _warn,
    **read: Any,
) -> int:
    """Stream `model.predict` to a .parquet or .csv file, and return the number of rows.

    `rules` are for a model that learnt from a table that was written clean. They drop no row.
    """
    path, table = locate(target), model.intake.source(as_table(source, read), {})
    if path.suffix.lower() not in (".parquet", *SEPARATORS):
        raise AliquotError(f"Cannot tell a format from {path}. End it with .parquet or .csv.")
    check_absent(path, overwrite=overwrite)
    table.check_apart(path)
    if rules is not None:
        rules = None if model.intake.has_rules(rules) else _for_cells(rules, table, progress)
    with (
        cluster(THREADS),
        in_source_order(table, workspace.folder("scratch"), progress) as ordered,
        new_file(path, overwrite=overwrite) as draft,
    ):

        def write(batches: Iterator[pl.DataFrame]) -> int:
            frames, rows = (batch.drop(ROW, strict=False) for batch in batches), 0
            with appending(draft, path.suffix, next(frames).schema) as add:
                for frame in frames:
                    add(frame)
                    rows += frame.height
            return rows

        rows, problems = model.stream(ordered, write, keep=keep, rules=rules, progress=progress)
    for problem in (*dropped_rows(table), *problems):
        warn(problem)
    return rows


def _for_cells(rules: Rules, table: Table, progress: Progress) -> Rules:
    """The rules that change cells, fitted. The others may name the target, which new rows lack."""
    rules = Rules(
        rule
        for rule in rules
        if not isinstance(rule, Filter | DropDuplicates)
        and not (isinstance(rule, Check) and rule.on_fail != "blank")
    )
    if not any(map(is_learned, rules)):
        return rules
    with workspace.blocks_of(table, progress) as blocks:
        return CleanedBlocks(blocks, rules, "predict", progress=progress).rules
