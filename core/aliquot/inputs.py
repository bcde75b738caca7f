"""Whatever a user passes as a table becomes a source."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl
import pyarrow as pa

from aliquot.blocks.stored import Blocks
from aliquot.dataset import Dataset
from aliquot.errors import AliquotError
from aliquot.sources.files import FileSource
from aliquot.sources.frames import FrameSource, from_arrow, from_pandas
from aliquot.sources.listing import is_dataset
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Source

if TYPE_CHECKING:
    import pandas as pd

Location: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = (
    "Location | pl.DataFrame | pl.LazyFrame | pd.DataFrame | pa.Table | Dataset | Source"
)


def as_source(table: Table, read: dict[str, Any]) -> Source:
    options = ReadOptions.of(read)
    if isinstance(table, str | os.PathLike):
        if not is_dataset(folder := Path(table).expanduser()):
            return FileSource(table, options)
        table = Blocks(folder)
    if isinstance(table, pa.Table):
        table = from_arrow(table)
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return FrameSource(table, options)
    if (pandas := sys.modules.get("pandas")) and isinstance(table, pandas.DataFrame):
        return from_pandas(table, options)
    source = table.blocks if isinstance(table, Dataset) else table
    if not isinstance(source, Source):
        raise AliquotError(
            f"Cannot read a {type(table).__name__} as a table. Give a path, a pattern, a folder, "
            "a Polars or pandas frame, or a Dataset."
        )
    if options != ReadOptions():
        raise AliquotError(f"{source.name} was read already, so reading options do not apply.")
    return source
