"""Loading a saved model, and writing its predictions for a table of any size."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from aliquot import workspace
from aliquot.blocks.ordering import in_source_order
from aliquot.blocks.packing import to_arrow
from aliquot.columns import ROW
from aliquot.errors import AliquotError
from aliquot.inputs import Location, Table, as_source
from aliquot.models import storage
from aliquot.models.model import Model
from aliquot.output import check_absent, check_not_source, new_file
from aliquot.tasks import Progress, silent

_Writer = Callable[[Iterator[pl.DataFrame], Path], int]


def load_model(path: Location, *, trust: Sequence[str] = ()) -> Model:
    """Load a model without running any of the file's code.

    An estimator with types that are not scikit-learn's own loads only if `trust` names them.
    """
    return Model(*storage.load(Path(path).expanduser(), trust))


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
    path, table = Path(target).expanduser(), model.intake.source(as_source(source, read), {})
    writers: dict[str, _Writer] = {".parquet": _parquet, ".csv": _csv}
    if (write := writers.get(path.suffix.lower())) is None:
        raise AliquotError(f"Cannot tell a format from {path}. End it with .parquet or .csv.")
    check_absent(path, overwrite=overwrite)
    check_not_source(path, table.paths)
    with (
        in_source_order(table, workspace.folder("scratch"), progress) as ordered,
        new_file(path, overwrite=overwrite) as draft,
    ):
        return model.stream(
            ordered,
            lambda batches: write((b.drop(ROW, strict=False) for b in batches), draft),
            keep=keep,
            progress=progress,
        )


def _parquet(batches: Iterator[pl.DataFrame], path: Path) -> int:
    rows = 0
    with pq.ParquetWriter(path, to_arrow(next(batches)).schema) as writer:
        for batch in batches:
            writer.write_table(to_arrow(batch))
            rows += batch.height
    return rows


def _csv(batches: Iterator[pl.DataFrame], path: Path) -> int:
    header, rows = next(batches), 0
    if unfit := [
        n for n, t in header.schema.items() if t.is_nested() or t in (pl.Binary, pl.Duration)
    ]:
        raise AliquotError(f"CSV cannot hold the column {unfit[0]!r}. Write .parquet instead.")
    with path.open("wb") as file:
        header.write_csv(file)
        for batch in batches:
            batch.write_csv(file, include_header=False)
            rows += batch.height
    return rows
