"""Duplicate rows cannot be seen in a sample. Finding them takes one pass, in bounded memory."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from aliquot.columns import ROW
from aliquot.errors import writing

_ROWS_IN_MEMORY = 5 * 10**6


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
