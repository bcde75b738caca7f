"""From any source to the batches of a commit."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from aliquot.blocks.ordering import in_source_order
from aliquot.columns import cells
from aliquot.errors import RejectedRowsWarning
from aliquot.sources.frames import FrameSource, row_bytes
from aliquot.sources.inference import is_loose, typed_placeholders
from aliquot.sources.layout import Column
from aliquot.sources.options import ReadOptions
from aliquot.sources.protocol import Outline, Piece, Source
from aliquot.sources.reader import Reader
from aliquot.sources.streams import reading
from aliquot.store.errors import StoreError
from aliquot.store.schema import Schema
from aliquot.store.version import StoreVersion
from aliquot.tasks import Progress, part_of

Batch = tuple[pl.DataFrame, dict[str, Column]]
"""Rows, and the meaning of those text columns whose source knows it."""

FILE_BYTES = 64 * 10**6


def batches(
    source: Source, schema: Schema, scratch: Path, notes: list[str], progress: Progress
) -> Iterator[Batch]:
    """A source's rows in their order, as the last row of a key wins. `notes` gains the reader's."""
    with in_source_order(_AsStored(source, schema), scratch) as ordered:
        reader = Reader(ordered)
        rows = reader.scan(part_of(progress, 0, 0.4))
        notes += reader.notes
        if rejection := reader.account.rejection():
            warnings.warn(rejection, RejectedRowsWarning, stacklevel=5)
        meanings = {column.name: column for column in reader.layout if column.dtype == pl.String}
        loose = [name for name in meanings if is_loose(reader.outline, name, pl.String())]
        typed = [n for n in loose if schema.dtypes.get(n, pl.Null) not in (pl.Null, pl.String)]
        done, markers = 0, typed_placeholders(reader.outline.options)
        with reading(source.name):
            for batch in rows.collect_batches(chunk_size=FILE_BYTES // row_bytes(reader.head) + 1):
                # Text that is all blank says nothing about its column's type.
                blank = [name for name in loose if not cells(batch, name).count()]
                blank += [n for n in typed if n not in blank and _is_missing(batch, n, markers)]
                yield batch.with_columns(pl.lit(None).alias(name) for name in blank), meanings
                done += batch.height
                progress("Writing", 0.4 + 0.6 * min(1, done / max(1, reader.outline.rows)))
        if not done:
            yield (
                reader.layout.schema.to_frame().with_columns(pl.lit(None).alias(n) for n in loose),
                {},
            )


def _is_missing(batch: pl.DataFrame, name: str, markers: Sequence[str]) -> bool:
    """Text such as NA is a null where the store has numbers, even if no number is beside it."""
    return cells(batch, name).str.strip_chars().is_in(markers).all()


def typed_keys(texts: Sequence[str], version: StoreVersion) -> pl.DataFrame:
    """Keys as someone typed them, a value for each key column in turn, read like a file's cells."""
    key = version.spec.key
    if len(texts) % len(key):
        raise StoreError(f"Each key needs a value for each of {list(key)!r}, in that order.")
    columns = {name: pl.Series(texts[i :: len(key)], dtype=pl.String) for i, name in enumerate(key)}
    source = FrameSource(pl.DataFrame(columns), ReadOptions(), frozenset(key))
    return Reader(_AsStored(source, version.state.schema)).collect()


class _AsStored:
    """A source in which the store's text columns stay text, though this batch has only digits."""

    def __init__(self, source: Source, schema: Schema) -> None:
        self.name, self.paths = source.name, source.paths
        self._source, self._dtypes = source, schema.dtypes

    def fingerprint(self) -> str | None:
        return self._source.fingerprint()

    def pieces(self, size: int) -> Iterator[Piece]:
        return self._source.pieces(size)

    def outline(self) -> Outline:
        outline = self._source.outline()
        text = {
            name: "text"
            for name, dtype in outline.schema.items()
            if is_loose(outline, name, dtype) and self._dtypes.get(name) == pl.String
        }
        options = outline.options.model_copy(update={"types": text | outline.options.types})
        return replace(outline, options=options)
