"""Splitting rows that pass only once. A row's part depends on its key or position alone."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import polars as pl
import polars.selectors as cs

from aliquot.columns import check_names
from aliquot.errors import AliquotError
from aliquot.sources.layout import Layout
from aliquot.sources.options import ReadOptions
from aliquot.sources.reader import BATCH_BYTES
from aliquot.split.dealing import by_hash
from aliquot.split.hashing import hash_keys, hash_positions, or_coins
from aliquot.split.keys import Labels
from aliquot.split.manifest import SplitManifest
from aliquot.split.parts import Lines, Parts
from aliquot.split.recipe import Recipe
from aliquot.storage import AnyPath
from aliquot.tasks import Progress, Runner

_WORKERS, _MOST_JOINED = 2, 1000


def key_cells(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Only an empty cell is no key: whether `NA` is one would depend on the rows around it."""
    check_names(key, rows.columns)
    own = pl.DataFrame({str(position): rows[name] for position, name in enumerate(key)})
    return own.with_columns(cs.string().replace("", None), cs.float().fill_nan(None))


def label(batches: Iterable[pl.DataFrame], recipe: Recipe) -> Iterator[tuple[pl.DataFrame, Labels]]:
    """Each batch as it comes, with the labels of its rows."""
    start, shares = 0, recipe.shares
    for rows in batches:
        if recipe.key:
            hashes = hash_keys(key_cells(rows, recipe.key), recipe.seed)
            yield rows, by_hash(or_coins(hashes, start, recipe.seed), shares)
        else:
            yield rows, by_hash(hash_positions(start, rows.height, recipe.seed), shares)
        start += rows.height


def split_stream(
    batches: Iterable[pl.DataFrame],
    folder: AnyPath,
    recipe: Recipe,
    csv: ReadOptions | None,
    progress: Progress,
) -> SplitManifest:
    joined = _joined(batches)
    if (first := next(joined, None)) is None:
        raise AliquotError("The stream has no rows to split.")
    parts, counts = Parts(folder, list(recipe.shares), csv), np.zeros(len(recipe.shares), np.int64)

    def tasks() -> Iterator[partial[Lines]]:
        for index, (rows, labels) in enumerate(label(chain([first], joined), recipe)):
            counts[:] += np.bincount(labels, minlength=len(counts))
            progress(f"Split {counts.sum():,} rows", 0.0)
            yield partial(parts.write, Layout.of(rows.schema), index, labels, rows)

    parts.gather(Layout.of(first.schema), Runner(_WORKERS).run(tasks()))
    rows = dict(zip(parts.names, counts.tolist(), strict=True))
    return SplitManifest(recipe=recipe, csv_options=csv, rows=rows)


def _joined(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Small batches in a row become one, lest each make a file."""
    names: list[str] = []
    held: list[pl.DataFrame] = []
    size = 0
    for rows in filter(len, batches):
        names = names or rows.columns
        if odd := set(names) ^ set(rows.columns):
            raise AliquotError(
                f"Column {min(odd)!r} is in some batches only. Give all the same columns."
            )
        rows = rows[names]
        if held and (size >= BATCH_BYTES or rows.schema != held[0].schema):
            yield pl.concat(held, rechunk=True)
            held, size = [], 0
        held.append(rows)
        size += int(rows.estimated_size())
        if len(held) > _MOST_JOINED:
            held = [pl.concat(held, rechunk=True)]
    if held:
        yield pl.concat(held, rechunk=True)
