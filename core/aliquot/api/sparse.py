"""Measuring a table's sparsity, converting it to CSR, and reading sparse files."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy.typing as npt

from aliquot.api import workspace
from aliquot.api.inputs import TableLike, as_table
from aliquot.engine.executor import THREADS, Progress, cluster, silent
from aliquot.engine.options import check_fraction
from aliquot.errors import AliquotError, SourceError
from aliquot.io import matrices
from aliquot.io.files import FileTable
from aliquot.io.listing import is_hidden
from aliquot.io.matrices import Matrix, is_matrix, is_svmlight
from aliquot.io.storage import AnyPath, Location, files_under, locate, stamp
from aliquot.io.streams import File, reading
from aliquot.io.table import Table
from aliquot.sampling.blocks import Blocks, BlockSample
from aliquot.sampling.spill import in_source_order
from aliquot.sparse.encoding import Missing, Values
from aliquot.sparse.report import Sparsity, measure
from aliquot.sparse.table import SparseTable, convert
from aliquot.sparse.vocabulary import Selection, Vector, Vocabulary


def to_sparse(
    source: TableLike,
    *,
    columns: Sequence[str] | None = None,
    target: str | None = None,
    one_hot: bool | Sequence[str] = False,
    max_categories: int | None = None,
    vocabulary: "Vocabulary | Location | None" = None,
    dtype: npt.DTypeLike = "float64",
    rounding: bool = False,
    missing_as: Missing = "nan",
    fraction: float = 1,
    seed: int = 0,
    progress: Progress = silent,
    **read: Any,
) -> SparseTable:
    """Stream any table to CSR, with its rows in source order.

    Numbers and truth values become columns. `one_hot` encodes the named columns, or if True all
    text; `vocabulary` repeats an earlier conversion's columns. `target` is kept apart as labels.
    A value that `dtype` cannot hold is an error unless `rounding` is allowed. A `fraction` below
    1 converts only that share of the table's random blocks.
    """
    values = Values.of(dtype, missing_as, rounding)
    selection = _selection(columns, target, one_hot, max_categories, vocabulary)
    whole = as_table(source, read)
    with (
        cluster(THREADS),
        _share_of(selection.as_spelled(whole), fraction, seed, progress) as rows,
        in_source_order(rows, workspace.folder("scratch"), progress) as ordered,
    ):
        table = convert(ordered, selection, values, progress)
    return replace(table, vocabulary=_named(whole, table.vocabulary))


def read_sparse(path: Location, *, progress: Progress = silent) -> SparseTable:
    """Read an .npz, Matrix Market or svmlight file as CSR."""
    file = File(locate(path))
    with reading(str(path)):
        if is_svmlight(file) and not is_matrix(file):
            return to_sparse(path, progress=progress)
        if not is_matrix(file):
            raise SourceError(
                f"{path} is not an .npz, Matrix Market or svmlight file. `to_sparse` converts tables."
            )
        matrix = Matrix(file)
        unnamed = Vocabulary(parts=[Vector(column=matrices.FEATURES, stop=matrix.csr.shape[1])])
        return SparseTable(matrix.csr, Vocabulary.inside(file) or unnamed, matrix.labels)


def sparsity(
    source: TableLike,
    *,
    columns: Sequence[str] | None = None,
    target: str | None = None,
    one_hot: bool | Sequence[str] = False,
    max_categories: int | None = None,
    vocabulary: "Vocabulary | Location | None" = None,
    split: "Location | Mapping[str, float] | None" = None,
    fraction: float = 1,
    seed: int = 0,
    progress: Progress = silent,
    **read: Any,
) -> Sparsity:
    """Count what `to_sparse` would store, in bounded memory, and compare the formats' sizes.

    `split` adds each part's sizes: exact ones for a folder that `aq.split` wrote, expected ones
    for shares such as `{"train": 0.8, "test": 0.2}`.
    """
    selection = _selection(columns, target, one_hot, max_categories, vocabulary)
    _check_split(split)
    whole = as_table(source, read)
    with _share_of(selection.as_spelled(whole), fraction, seed, progress) as rows:
        result = measure(rows, selection, _disk_bytes(whole), progress)
    if isinstance(rows, BlockSample) and rows.share:
        result = replace(result, n_rows=round(result.n_rows / rows.share))
    if isinstance(split, Mapping):
        parts = {name: result.planned(share) for name, share in split.items()}
    else:
        same = Selection(vocabulary=result.vocabulary)
        sources = {folder.name: as_table(folder, {}) for folder in _part_folders(split)}
        parts = {
            name: measure(same.as_spelled(s), same, _disk_bytes(s), progress)
            for name, s in sources.items()
        }
    return replace(result, vocabulary=_named(whole, result.vocabulary), parts=parts)


def _selection(
    columns: Sequence[str] | None,
    target: str | None,
    one_hot: bool | Sequence[str],
    max_categories: int | None,
    vocabulary: "Vocabulary | Location | None",
) -> Selection:
    return Selection(
        [columns] if isinstance(columns, str) else columns,
        target,
        [one_hot] if isinstance(one_hot, str) else one_hot,
        max_categories,
        vocabulary if isinstance(vocabulary, Vocabulary | None) else Vocabulary.load(vocabulary),
    )


@contextmanager
def _share_of(source: Table, fraction: float, seed: int, progress: Progress) -> Iterator[Table]:
    if check_fraction(fraction) == 1:
        # A dataset's own files are in order already, which saves undoing the shuffle.
        yield (source.original() if isinstance(source, Blocks) else None) or source
    else:
        with workspace.blocks_of(source, progress) as blocks:
            yield BlockSample(blocks, fraction, seed)


def _named(source: Table, vocabulary: Vocabulary) -> Vocabulary:
    """The columns of an .npz file that Aliquot wrote get their names back."""
    if isinstance(source, FileTable) and len(source.paths) == 1:
        own = Vocabulary.inside(File(source.paths[0]))
        if own and own.width == vocabulary.width:
            return own
    return vocabulary


def _disk_bytes(source: Table) -> int | None:
    if isinstance(source, Blocks):
        return sum(source.manifest.block_bytes)
    return sum(stamp(p).size for p in source.paths) if isinstance(source, FileTable) else None


def _check_split(split: "Location | Mapping[str, float] | None") -> None:
    if isinstance(split, Mapping):
        if min(split.values(), default=0) <= 0 or not math.isclose(sum(split.values()), 1):
            raise AliquotError(f"The shares {dict(split)} must be above 0 and add up to 1.")
    elif split is not None and not _part_folders(split):
        raise SourceError(f"{split} holds no parts. Give a folder that `split` wrote.")


def _part_folders(split: "Location | None") -> list[AnyPath]:
    if split is None:
        return []
    folder = locate(split)
    names = {name.partition("/")[0] for name in files_under(folder) if "/" in name}
    return [folder / name for name in sorted(names) if not is_hidden(Path(name))]
