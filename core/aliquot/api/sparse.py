"""Measuring a table's sparsity, converting it to CSR, and reading sparse files."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from aliquot.api import workspace
from aliquot.api.inputs import TableLike, as_table
from aliquot.engine.executor import THREADS, Progress, cluster, silent
from aliquot.engine.options import Columns, Count, Seed, Share, as_names, validated
from aliquot.errors import AliquotError, SourceError
from aliquot.io import matrices
from aliquot.io.formats import is_hidden
from aliquot.io.options import ReadKeywords
from aliquot.io.storage import Location, files_under, locate
from aliquot.io.streams import File, reading
from aliquot.io.table import Table
from aliquot.sampling.further_rows import random_share
from aliquot.sparse.conversion import convert
from aliquot.sparse.encoding import DType, Missing, Values
from aliquot.sparse.report import Sparsity, measure, random_part
from aliquot.sparse.table import SparseTable
from aliquot.sparse.vocabulary import Selection, Vector, Vocabulary, vocabulary_in


@validated
def to_sparse(
    source: TableLike,
    *,
    columns: Columns | None = None,
    target: str | None = None,
    one_hot: bool | Columns = False,
    max_categories: Count | None = None,
    vocabulary: Vocabulary | Location | None = None,
    dtype: DType = "float64",
    rounding: bool = False,
    missing_as: Missing = "nan",
    fraction: Share = 1,
    seed: Seed = 0,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> SparseTable:
    """Stream any table to CSR, with its rows in source order.

    Its `columns` of numbers or booleans, by default all, become the matrix's; `target` is kept
    apart as labels. `one_hot` encodes the named columns, or if True all text, each in its
    `max_categories` commonest categories. `vocabulary` repeats an earlier conversion's columns.

    A value that `dtype` cannot hold is an error unless `rounding` is allowed. `missing_as` stores
    missing cells as "nan" or "zero", or makes them an "error". A `fraction` below 1 converts only
    that share of the table's random blocks, drawn by `seed`. `aq.scan` lists the reading options.

    >>> table = aq.to_sparse(pl.DataFrame({"fare": [7.5, 0], "vendor": ["a", "b"]}), one_hot=True)
    >>> table.names, table.matrix.toarray().tolist()
    (['fare', 'vendor=a', 'vendor=b'], [[7.5, 1.0, 0.0], [0.0, 0.0, 1.0]])
    """
    values = Values(np.dtype(dtype), missing_as, rounding)
    selection = _selection(columns, target, one_hot, max_categories, vocabulary)
    whole = as_table(source, read)
    with (
        cluster(THREADS),
        _share_of(selection.as_spelled(whole), fraction, seed, progress) as rows,
    ):
        table = convert(rows, selection, values, progress)
    return replace(table, vocabulary=_named(whole, table.vocabulary))


@validated
def read_sparse(
    path: Location,
    *,
    vocabulary: Vocabulary | Location | None = None,
    zero_based: bool | None = None,
    progress: Progress = silent,
) -> SparseTable:
    """Read the .npz, Matrix Market or svmlight file at `path` as CSR.

    `vocabulary` gives it the columns of another file. Otherwise `zero_based` says whether
    svmlight's indices count from 0 or from 1; by default from 0 if a 0 occurs.

    >>> aq.to_sparse(pl.DataFrame({"x": [0.0, 2.5]})).save("x.mtx")
    >>> aq.read_sparse("x.mtx").matrix.toarray().tolist()
    [[0.0], [2.5]]
    """
    file = File(locate(path))
    with reading(str(path)):
        is_matrix = matrices.is_matrix(file)
        if not (is_matrix or matrices.is_svmlight(file)):
            raise SourceError(
                f"{path} is not an .npz, Matrix Market or svmlight file. `to_sparse` converts tables."
            )
        if is_matrix and vocabulary is None:
            matrix = matrices.Matrix(file)
            unnamed = Vocabulary(parts=[Vector(column=matrices.FEATURES, stop=matrix.csr.shape[1])])
            return SparseTable(matrix.csr, vocabulary_in(file) or unnamed, matrix.labels)
    selection = Selection(vocabulary=_loaded(vocabulary), zero_based=zero_based)
    with cluster(THREADS):
        return convert(as_table(path, {}), selection, Values(np.dtype(np.float64)), progress)


@validated
def sparsity(
    source: TableLike,
    *,
    columns: Columns | None = None,
    target: str | None = None,
    one_hot: bool | Columns = False,
    max_categories: Count | None = None,
    vocabulary: Vocabulary | Location | None = None,
    split: Location | Mapping[str, float] | None = None,
    fraction: Share = 1,
    seed: Seed = 0,
    progress: Progress = silent,
    **read: Unpack[ReadKeywords],
) -> Sparsity:
    """Count what `to_sparse` would store, in bounded memory, and compare the formats' sizes.

    `split` adds each part's sizes: exact ones for a folder that `aq.split` wrote, expected ones
    for shares such as `{"train": 0.8, "test": 0.2}`. The other options are those of `to_sparse`.

    >>> aq.sparsity(pl.DataFrame({"x": [0, 0, 0, 5], "y": [0, None, 0, 0]})).zeros
    0.75
    """
    selection = _selection(columns, target, one_hot, max_categories, vocabulary)
    shares, written = (_shares(split), {}) if isinstance(split, Mapping) else ({}, _parts(split))
    whole = as_table(source, read)
    with _share_of(selection.as_spelled(whole), fraction, seed, progress) as rows:
        result = replace(measure(rows, selection, progress), disk_bytes=whole.disk_bytes())
    same = Selection(vocabulary=result.vocabulary)
    parts = {name: random_part(result, share) for name, share in shares.items()}
    parts |= {name: measure(same.as_spelled(s), same, progress) for name, s in written.items()}
    return replace(result, vocabulary=_named(whole, result.vocabulary), parts=parts)


def _selection(
    columns: Columns | None,
    target: str | None,
    one_hot: bool | Columns,
    max_categories: int | None,
    vocabulary: Vocabulary | Location | None,
) -> Selection:
    return Selection(
        None if columns is None else as_names(columns),
        target,
        one_hot if isinstance(one_hot, bool) else as_names(one_hot),
        max_categories,
        _loaded(vocabulary),
    )


def _loaded(given: Vocabulary | Location | None) -> Vocabulary | None:
    return given if isinstance(given, Vocabulary | None) else Vocabulary.load(given)


@contextmanager
def _share_of(source: Table, fraction: float, seed: int, progress: Progress) -> Iterator[Table]:
    if fraction == 1:
        # A dataset's own files are in order already, which saves undoing the shuffle.
        yield (source.is_shuffled and source.original()) or source.whole()
    else:
        with workspace.blocks_of(source, progress) as blocks:
            yield random_share(blocks, fraction, seed)


def _named(source: Table, vocabulary: Vocabulary) -> Vocabulary:
    """The columns of an .npz file that Aliquot wrote get their names back."""
    own = vocabulary_in(File(source.paths[0])) if len(source.paths) == 1 else None
    return own if own and own.width == vocabulary.width else vocabulary


def _shares(split: Mapping[str, float]) -> Mapping[str, float]:
    if min(split.values(), default=0) <= 0 or not math.isclose(sum(split.values()), 1):
        raise AliquotError(f"The shares {dict(split)} must be above 0 and add up to 1.")
    return split


def _parts(split: Location | None) -> dict[str, Table]:
    if split is None:
        return {}
    folder = locate(split)
    names = {name.partition("/")[0] for name in files_under(folder) if "/" in name}
    if not (shown := sorted(name for name in names if not is_hidden(Path(name)))):
        raise SourceError(f"{split} holds no parts. Give a folder that `split` wrote.")
    return {name: as_table(folder / name, {}) for name in shown}
