"""Writing rows into the folders of their parts: a table's batches, or a stream that passes once."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain

import numpy as np
import polars as pl
import polars.selectors as cs

from aliquot.engine.columns import check_names
from aliquot.engine.executor import Executor, Progress
from aliquot.errors import AliquotError, writing
from aliquot.io import storage
from aliquot.io.checksums import add_checksums
from aliquot.io.exchange import Exchange, Parcel
from aliquot.io.options import NO_SEPARATOR, ReadOptions
from aliquot.io.reader import BATCH_BYTES
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import new_file
from aliquot.io.writers import check_fits_csv
from aliquot.sampling.manifest import encode_schema
from aliquot.splitting.assignment import by_hash
from aliquot.splitting.config import SplitConfig, SplitManifest
from aliquot.splitting.hashing import hash_keys, hash_positions, or_coins
from aliquot.splitting.keys import Labels

_REJECTS = "_rejects.csv"
"""Readers of folders skip such a name."""

Lines = dict[str, Parcel[bytes]]
"""A batch's CSV for each part."""

_WORKERS, _MOST_JOINED = 2, 1000


@dataclass(frozen=True)
class Parts:
    """Each batch adds a Parquet file to a part, or lines to its one CSV file."""

    folder: AnyPath
    names: Sequence[str]
    csv: ReadOptions | None
    exchange: Exchange = field(default_factory=Exchange)

    def write(self, schema: TableSchema, index: int, labels: Labels, rows: pl.DataFrame) -> Lines:
        """One worker's job. Lines must be appended in order, so they are left to `gather`."""
        parts = divide(rows, labels, self.names)
        if self.csv:
            return {name: self.exchange.put(self.encode(schema, own)) for name, own in parts}
        for name, own in parts:
            with writing(self.folder):
                self.path(name, index).write_bytes(self.encode(schema, own))
        return {}

    def gather(self, schema: TableSchema, written: Iterable[Lines]) -> None:
        """Start the parts afresh, then run the writing. An empty part still has its columns."""
        for name in self.names:
            storage.remove_tree(self.folder / name)
            (self.folder / name).mkdir()
        if self.csv:
            header = csv_lines(schema.stored.to_frame(), self.csv, True)
            self.exchange.funnel(partial(self._append, header), written)
            return
        deque(written, maxlen=0)
        for name in self.names:
            if not storage.files_under(self.folder / name):
                self.path(name).write_bytes(self.encode(schema, schema.stored.to_frame()))

    def _append(self, header: bytes, written: Iterable[Lines]) -> None:
        for name in self.names:  # A lost worker may have begun this before.
            storage.remove(self.folder / name, list(storage.files_under(self.folder / name)))
        with ExitStack() as stack:
            drafts = {name: stack.enter_context(new_file(self.path(name))) for name in self.names}
            for draft in drafts.values():
                draft.write_bytes(header)
            for lines in written:
                for name, text in lines.items():
                    with drafts[name].open("ab") as file:
                        file.write(text())

    def encode(self, schema: TableSchema, rows: pl.DataFrame) -> bytes:
        if self.csv:
            return csv_lines(rows, self.csv, False)
        # In memory first: Polars would report a full disk as a damaged file.
        rows.write_parquet(file := io.BytesIO(), compression="snappy", metadata=_metadata(schema))
        add_checksums(file)
        return file.getvalue()

    def path(self, name: str, index: int = 0) -> AnyPath:
        return self.folder / name / (f"{name}.csv" if self.csv else f"part-{index:06}.parquet")


@lru_cache(1)
def _metadata(schema: TableSchema) -> dict[str, str]:
    """Text may come as codes, which are quicker to write. It must read back as text."""
    return {"ARROW:schema": encode_schema(schema.stored), **schema.metadata()}


def divide(
    rows: pl.DataFrame, labels: Labels, names: Sequence[str]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Each part that has any of the rows, with those rows in their order."""
    for part in np.flatnonzero(np.bincount(labels)).tolist():
        yield names[part], rows.filter(pl.Series(labels == part))


def keep_rejects(rejects: pl.DataFrame, folder: AnyPath) -> list[str]:
    """Write the source's lines that were not rows, if there are any, and give a note on that."""
    if rejects.is_empty():
        return []
    (folder / _REJECTS).write_bytes(rejects.write_csv().encode())
    return [f"The lines that could not be read are in {_REJECTS}."]


def csv_options(read: ReadOptions) -> ReadOptions:
    """How CSV parts are written, and so read: like their source, where any tool can follow that."""
    separator = "," if read.separator in (None, " ", NO_SEPARATOR) else read.separator
    fixed = {"quote": '"', "encoding": "utf-8", "skip_lines": 0, "footer": False, "sheet": None}
    return read.model_copy(
        update={"separator": separator, "header": read.header is not False, **fixed}
    )


def csv_lines(rows: pl.DataFrame, options: ReadOptions, is_first: bool) -> bytes:
    check_fits_csv(rows.schema)
    rows.write_csv(
        file := io.BytesIO(),
        include_header=is_first and bool(options.header),
        separator=options.separator or ",",
        null_value='""' if rows.width == 1 else "",  # Readers skip an empty line.
    )
    return file.getvalue()


def key_cells(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Only an empty cell is no key: whether `NA` is one would depend on the rows around it."""
    check_names(key, rows.columns)
    own = pl.DataFrame({str(position): rows[name] for position, name in enumerate(key)})
    return own.with_columns(cs.string().replace("", None), cs.float().fill_nan(None))


def label(
    batches: Iterable[pl.DataFrame], recipe: SplitConfig
) -> Iterator[tuple[pl.DataFrame, Labels]]:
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
    recipe: SplitConfig,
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
            yield partial(parts.write, TableSchema.of(rows.schema), index, labels, rows)

    parts.gather(TableSchema.of(first.schema), Executor(_WORKERS).run(tasks()))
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
