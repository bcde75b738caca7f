"""Loading a saved model, and writing its predictions for a table of any size."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from aliquot import workspace
from aliquot.blocks.ordering import in_source_order
from aliquot.columns import ROW
from aliquot.errors import AliquotError
from aliquot.inputs import Table, as_source
from aliquot.models import storage
from aliquot.models.model import Model
from aliquot.output import check_absent, check_not_source, new_file
from aliquot.sources.writing import SEPARATORS, appending
from aliquot.storage import Location, locate
from aliquot.tasks import THREADS, Progress, cluster, silent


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
    overwrite: bool = False,
    progress: Progress = silent,
    **read: Any,
) -> int:
    """Stream `model.predict` to a .parquet or .csv file, and return the number of rows."""
    path, table = locate(target), model.intake.source(as_source(source, read), {})
    if path.suffix.lower() not in (".parquet", *SEPARATORS):
        raise AliquotError(f"Cannot tell a format from {path}. End it with .parquet or .csv.")
    check_absent(path, overwrite=overwrite)
    check_not_source(path, table.paths)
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

        return model.stream(ordered, write, keep=keep, progress=progress)
