"""Writing batches of rows into the folders of their parts."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np
import polars as pl

from aliquot import storage
from aliquot.blocks.manifest import encode_schema
from aliquot.checksums import add_checksums
from aliquot.errors import writing
from aliquot.output import check_fits_csv, new_file
from aliquot.relay import Parcel, Relay
from aliquot.sources.layout import Layout
from aliquot.sources.options import NO_SEPARATOR, ReadOptions
from aliquot.split.keys import Labels
from aliquot.storage import AnyPath

_REJECTS = "_rejects.csv"
"""Readers of folders skip such a name."""

Lines = dict[str, Parcel[bytes]]
"""A batch's CSV for each part."""


@dataclass(frozen=True)
class Parts:
    """Each batch adds a Parquet file to a part, or lines to its one CSV file."""

    folder: AnyPath
    names: Sequence[str]
    csv: ReadOptions | None
    relay: Relay = field(default_factory=Relay)

    def write(self, layout: Layout, index: int, labels: Labels, rows: pl.DataFrame) -> Lines:
        """One worker's job. Lines must be appended in order, so they are left to `gather`."""
        parts = divide(rows, labels, self.names)
        if self.csv:
            return {name: self.relay.put(self.encode(layout, own)) for name, own in parts}
        for name, own in parts:
            with writing(self.folder):
                self.path(name, index).write_bytes(self.encode(layout, own))
        return {}

    def gather(self, layout: Layout, written: Iterable[Lines]) -> None:
        """Start the parts afresh, then run the writing. An empty part still has its columns."""
        for name in self.names:
            storage.remove_tree(self.folder / name)
            (self.folder / name).mkdir()
        if self.csv:
            header = csv_lines(layout.schema.to_frame(), self.csv, True)
            self.relay.funnel(partial(self._append, header), written)
            return
        deque(written, maxlen=0)
        for name in self.names:
            if not storage.files_under(self.folder / name):
                self.path(name).write_bytes(self.encode(layout, layout.schema.to_frame()))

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

    def encode(self, layout: Layout, rows: pl.DataFrame) -> bytes:
        if self.csv:
            return csv_lines(rows, self.csv, False)
        # In memory first: Polars would report a full disk as a damaged file.
        rows.write_parquet(file := io.BytesIO(), compression="snappy", metadata=_metadata(layout))
        add_checksums(file)
        return file.getvalue()

    def path(self, name: str, index: int = 0) -> AnyPath:
        return self.folder / name / (f"{name}.csv" if self.csv else f"part-{index:06}.parquet")


@lru_cache(1)
def _metadata(layout: Layout) -> dict[str, str]:
    """Text may come as codes, which are quicker to write. It must read back as text."""
    return {"ARROW:schema": encode_schema(layout.schema), **layout.metadata()}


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
