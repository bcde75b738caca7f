"""A sparse matrix as one column of a table: each cell is a row, and lists only what it stores.

In that form a matrix of any width is shuffled, split and learnt from like every other table.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl
import pyarrow as pa

from aliquot.columns import Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array: TypeAlias = npt.NDArray[Any]
Csr: TypeAlias = "csr_array[Any, tuple[int, int]]"

LABEL, QUERY, FEATURES = "label", "qid", "features"
"""The columns of a sparse file, when it is read as a table."""


def is_vector(dtype: pl.DataType) -> bool:
    fields = [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else []
    return fields == ["size", "indices", "values"]


def pack(size: int | None, indptr: Array, indices: Array, values: Array) -> pl.Series:
    """CSR's arrays as a column. The size is None where the file does not say how wide it is."""
    fields = {
        "size": pl.repeat(size, len(indptr) - 1, dtype=pl.Int64, eager=True),
        "indices": lists(indptr, pl.Series(indices).cast(pl.Int64)),
        "values": lists(indptr, pl.Series(values)),
    }
    return pl.DataFrame(fields).to_struct(FEATURES)


def lists(indptr: Array, items: pl.Series) -> pl.Series:
    """Items cut into one list for each row."""
    offsets = pl.Series(indptr).cast(pl.Int64).to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets, items.rechunk().to_arrow()))


def unpack(vectors: pl.Series) -> tuple[Integers, Integers, Array]:
    """The row, the index and the value of everything that a column stores."""
    indices, values = (vectors.struct.field(name) for name in ("indices", "values"))
    lengths = indices.list.len().fill_null(0).to_numpy()
    flat = (field.filter(lengths > 0).explode().to_numpy() for field in (indices, values))
    return np.repeat(np.arange(len(vectors)), lengths), next(flat), next(flat)
