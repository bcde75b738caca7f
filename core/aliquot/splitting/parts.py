"""Writing rows into the folders of their parts: as Parquet files, or as one CSV file each."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, repeat

import numpy as np
import polars as pl

from aliquot.engine.columns import Integers
from aliquot.engine.executor import Executor
from aliquot.errors import writing
from aliquot.io import storage
from aliquot.io.checksums import add_checksums
from aliquot.io.exchange import Deferred, Exchange
from aliquot.io.listing import checksum_of
from aliquot.io.options import NO_SEPARATOR, ReadOptions
from aliquot.io.reader import Reader, changed
from aliquot.io.schema import TableSchema
from aliquot.io.storage import AnyPath
from aliquot.io.transaction import new_file
from aliquot.io.writers import check_fits_csv
from aliquot.sampling.aggregate import Aggregate, Batch, Sample
from aliquot.sampling.manifest import encode_schema
from aliquot.sampling.shuffle import repetitive_text
from aliquot.splitting.assignment import Assignment
from aliquot.splitting.keys import (
    Labels,
    rebatch,
)

_REJECTS = "_rejects.csv"
"""Readers of folders skip such a name."""

Lines = dict[str, Deferred[bytes]]
"""A batch's CSV for each part."""


@dataclass(frozen=True)
class Parts:
    """Each batch adds a Parquet file to a part, or lines to its one CSV file."""

    folder: AnyPath
    names: Sequence[str]
    csv: ReadOptions | None
    exchange: Exchange = field(default_factory=Exchange)

    def write(self, schema: TableSchema, index: int, labels: Labels, rows: pl.DataFrame) -> Lines:
        """One worker's job. Lines must be appended in order, so they are left to `gather`."""
        parts = (
            (self.names[part], rows.filter(pl.Series(labels == part)))
            for part in np.flatnonzero(np.bincount(labels)).tolist()
        )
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
            self.exchange.gather(partial(self._append, header), written)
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

    def checksums(self) -> dict[str, str]:
        """Of the CSV files. Parquet holds its own."""
        names = self.names if self.csv else ()
        sums = Executor.anywhere().map(checksum_of, map(self.path, names))
        return dict(zip(names, sums, strict=True))

    def check_disk(self, reader: Reader) -> None:
        head = reader.head
        some, none = (len(self.encode(reader.schema, rows)) for rows in (head, head.clear()))
        storage.check_disk((some - none) * reader.info.rows // max(head.height, 1), self.folder)


@lru_cache(1)
def _metadata(schema: TableSchema) -> dict[str, str]:
    """Text may come as codes, which are quicker to write. It must read back as text."""
    return {"ARROW:schema": encode_schema(schema.stored), **schema.metadata()}


class WritePass(Aggregate[Lines, Integers]):
    """Sends each batch off with its labels. Gives the rows that each partition gave to each part.

    `heights` are those of the key pass, whose batches this one must get too.
    """

    def __init__(
        self, reader: Reader, parts: Parts, assignment: Assignment, heights: list[int]
    ) -> None:
        self.coded = () if parts.csv else repetitive_text(reader)
        self._name, self._schema = reader.source.name, reader.schema
        self._parts, self._assignment, self._heights = parts, assignment, heights
        self._counts: list[Integers] = []

    def partial(self, batch: Batch) -> Lines:
        """Only the batch of no rows comes here. The others need their labels."""
        return {}

    def partials(self) -> Iterator[Callable[[Batch], Lines]]:
        batches = (frame["part"].to_numpy() for frame in rebatch(self._labels(), self._heights))
        for labels in chain(batches, repeat(np.empty(0, np.uint16))):
            yield partial(_write_batch, self._name, self._parts, labels)

    def fold(self, states: Iterator[Lines]) -> Lines:
        self._parts.gather(self._schema, states)
        return {}

    def result(self, state: Lines, sample: Sample) -> Integers:
        if sample.rows != sum(self._heights):
            raise changed(self._name)
        return np.array(self._counts)

    def _labels(self) -> Iterator[pl.DataFrame]:
        for labels in self._assignment.labels():
            self._counts.append(np.bincount(labels, minlength=len(self._parts.names)))
            yield pl.DataFrame({"part": labels})


def _write_batch(origin: str, parts: Parts, labels: Labels, batch: Batch) -> Lines:
    if (rows := batch.stored()).height != len(labels):
        raise changed(origin)
    return parts.write(batch.schema, batch.index, labels, rows[batch.schema.names])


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
