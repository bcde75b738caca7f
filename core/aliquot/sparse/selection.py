"""From what a user asks for to a vocabulary. Categories take a pass over the table to find."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat

import polars as pl

from aliquot.blocks.stored import Blocks
from aliquot.columns import cells, check_names
from aliquot.errors import AliquotError, LimitError
from aliquot.sources import vectors
from aliquot.sources.files import FileSource, keeping_text
from aliquot.sources.layout import Column, Layout
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.sparse.vocabulary import (
    Number,
    OneHot,
    Part,
    Vector,
    Vocabulary,
    categories_of,
    count_categories,
)
from aliquot.tasks import Progress
from aliquot.units import counted

MOST_CATEGORIES = 5_000_000
_Findings = dict[str, pl.DataFrame | Vector]


@dataclass(frozen=True)
class Selection:
    columns: Sequence[str] | None = None
    target: str | None = None
    one_hot: bool | Sequence[str] = False
    max_categories: int | None = None
    vocabulary: Vocabulary | None = None

    def __post_init__(self) -> None:
        if self.max_categories is not None and self.max_categories < 1:
            raise AliquotError(f"max_categories is {self.max_categories}; it must be 1 or more.")
        if self.vocabulary and (self.columns or self.one_hot or self.max_categories):
            raise AliquotError(
                "A vocabulary fixes the columns, so leave out columns, one_hot and max_categories."
            )

    def as_spelled(self, source: Source) -> Source:
        """The table, with text that the vocabulary matches left as text if its files are at hand."""
        parts = self.vocabulary.parts if self.vocabulary else ()
        names = [part.column for part in parts if isinstance(part, OneHot) and part.is_text]
        files = (source.original() if names and isinstance(source, Blocks) else None) or source
        if not names or not isinstance(files, FileSource):
            return source
        layout = source.layout if isinstance(source, Blocks) else Reader(source).layout
        is_typed = any(name in layout and layout[name].kind != "text" for name in names)
        return keeping_text(files, names) if is_typed else source

    def fit(self, reader: Reader, progress: Progress) -> Vocabulary:
        """The vocabulary for the reader's present layout. Call it inside `Reader.settle`."""
        if self.vocabulary:
            return self._reused(self.vocabulary, reader.layout)
        found: _Findings = {}
        if any(map(self._needs_pass, self._chosen(reader.layout))):
            found = reader.settle(lambda: self._survey(reader, progress))
        parts = [self._part(c, found.get(c.name)) for c in self._chosen(reader.layout)]
        return Vocabulary(parts=[p for p in parts if p], target=self._target(reader.layout))

    def notes(self, layout: Layout, vocabulary: Vocabulary) -> list[str]:
        used = {part.column for part in vocabulary.parts}
        chosen = [] if self.vocabulary else self._chosen(layout)
        if not (left := [column for column in chosen if column.name not in used]):
            return []
        names = listed([column.name for column in left])
        hint = " One-hot encoding takes in text." * any(c.kind == "text" for c in left)
        return [f"Left out {counted(len(left), 'column')} without numbers: {names}.{hint}"]

    def _reused(self, vocabulary: Vocabulary, layout: Layout) -> Vocabulary:
        check_names((part.column for part in vocabulary.parts), dict.fromkeys(layout.names))
        target = layout[self.target].name if self.target else vocabulary.target
        if target in {part.column for part in vocabulary.parts}:
            raise AliquotError(f"{target!r} is a feature in the vocabulary, so it is no target.")
        return Vocabulary(parts=vocabulary.parts, target=target if target in layout.names else None)

    def _target(self, layout: Layout) -> str | None:
        return default_target(layout) if self.target is None else layout[self.target].name

    def _chosen(self, layout: Layout) -> list[Column]:
        check_names(self._listed, layout.names)
        beside = {self._target(layout), *([vectors.QUERY] if default_target(layout) else [])}
        chosen = layout if self.columns is None else layout.select([*self.columns, *self._listed])
        return [column for column in chosen if column.name not in beside]

    @property
    def _listed(self) -> Sequence[str]:
        return () if isinstance(self.one_hot, bool) else self.one_hot

    def _is_encoded(self, column: Column) -> bool:
        if column.name in self._listed and column.kind == "other":
            raise AliquotError(f"Column {column.name!r} holds {column.type_name}, not categories.")
        return column.name in self._listed or (self.one_hot is True and column.kind == "text")

    def _needs_pass(self, column: Column) -> bool:
        return self._is_encoded(column) or vectors.is_vector(column.dtype)

    def _survey(self, reader: Reader, progress: Progress) -> _Findings:
        work = partial(_find, list(filter(self._needs_pass, self._chosen(reader.layout))))
        no_rows = work(reader.layout.schema.to_frame())
        return reduce(_merge, reader.map(repeat(work), progress=progress), no_rows)

    def _part(self, column: Column, found: pl.DataFrame | Vector | None) -> Part | None:
        if isinstance(found, pl.DataFrame):
            part = OneHot.fit(column.name, found, self.max_categories)
            return part.model_copy(update={"is_text": column.kind == "text"})
        return found or (Number(column=column.name) if holds_numbers(column) else None)


def holds_numbers(column: Column) -> bool:
    return column.kind in ("number", "boolean")


def default_target(layout: Layout) -> str | None:
    """A sparse file's labels, which must not end up among its features."""
    names = (vectors.LABEL, vectors.FEATURES)
    is_labelled = all(n in layout for n in names) and vectors.is_vector(layout[names[1]].dtype)
    return vectors.LABEL if is_labelled else None


def _find(columns: list[Column], rows: pl.DataFrame) -> _Findings:
    return {
        column.name: Vector.fit(column.name, cells(rows, column.name))
        if vectors.is_vector(column.dtype)
        else count_categories(categories_of(column, cells(rows, column.name)))
        for column in columns
    }


def _merge(first: _Findings, second: _Findings) -> _Findings:
    merged: _Findings = {}
    for name, one in first.items():
        other = second[name]
        if isinstance(one, Vector) and isinstance(other, Vector):
            merged[name] = one | other
        elif isinstance(one, pl.DataFrame) and isinstance(other, pl.DataFrame):
            merged[name] = counts = pl.concat([one, other]).group_by("value").sum()
            if counts.height > MOST_CATEGORIES:
                raise LimitError(
                    f"Column {name!r} has over {MOST_CATEGORIES:,} categories, the limit for "
                    "one-hot encoding. Name the columns to encode, and leave this one out."
                )
    return merged


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(map(repr, names[:most])) + ", ..." * (len(names) > most)
