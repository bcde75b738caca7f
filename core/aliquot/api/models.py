"""Loading a saved model, and writing its predictions for a table of any size."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from aliquot import workspace
from aliquot.blocks.ordering import in_source_order
from aliquot.columns import ROW
from aliquot.errors import AliquotError
from aliquot.inputs import Table, as_source
from aliquot.models import storage
from aliquot.models.model import Model, dropped_rows
from aliquot.output import check_absent, new_file
from aliquot.quality.rulefile import Rules
from aliquot.quality.rules import Check, DropDuplicates, Filter, is_learned
from aliquot.quality.view import Cleaned
from aliquot.sources.files import check_apart
from aliquot.sources.protocol import Source
from aliquot.sources.writing import SEPARATORS, appending
from aliquot.storage import Location, locate
from aliquot.tasks import THREADS, Progress, cluster, silent

_warn = partial(warnings.warn, stacklevel=2)


def load_model(path: Location, *, trust: Sequence[str] = ()) -> Model:
    """Load a model without running any of the file's code.

    An estimator with types that are not scikit-learn's own loads only if `trust` names them.
    """
    return Model(*storage.load(locate(path), trust))


def write_predictions(
    model: Model,
    source: Table,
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
    path, table = locate(target), model.intake.source(as_source(source, read), {})
    if path.suffix.lower() not in (".parquet", *SEPARATORS):
        raise AliquotError(f"Cannot tell a format from {path}. End it with .parquet or .csv.")
    check_absent(path, overwrite=overwrite)
    check_apart(table, path)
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


def _for_cells(rules: Rules, table: Source, progress: Progress) -> Rules:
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
        return Cleaned(blocks, rules, "predict", progress=progress).rules
