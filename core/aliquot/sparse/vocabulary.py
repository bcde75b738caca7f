"""Which of a table's columns and categories become which columns of a matrix.

It is fitted once and kept, so that a test part gets the same columns as its training part.
"""

import io
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import accumulate, repeat
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from aliquot.engine.columns import Integers, cells, check_names
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted
from aliquot.errors import AliquotError, LimitError, SourceError, first_line
from aliquot.io import matrices, spellings
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.files import FileTable
from aliquot.io.matrices import is_npz
from aliquot.io.reader import Reader
from aliquot.io.schema import TEXT_PLACEHOLDERS, Column, TableSchema
from aliquot.io.storage import Location, locate
from aliquot.io.streams import File, reading
from aliquot.io.table import Table
from aliquot.io.transaction import new_file
from aliquot.sampling.blocks import Blocks

UNKNOWN = -1
_MEMBER = "vocabulary.npy"
_REMEDY = "Save the vocabulary again from the training part."

MOST_CATEGORIES = 5_000_000


class Number(BaseModel, frozen=True):
    kind: Literal["number"] = "number"
    column: str

    @property
    def width(self) -> int:
        return 1

    def name(self, offset: int) -> str:
        return self.column


class OneHot(BaseModel, frozen=True):
    kind: Literal["one-hot"] = "one-hot"
    column: str
    categories: tuple[str | None, ...]
    """None stands for a missing cell."""
    has_other: bool = False
    """Whether one more column takes every category that is not listed."""
    is_text: bool = False
    """Whether another file's cells must be taken as they are spelled, even if they look like numbers."""

    @classmethod
    def fit(cls, column: str, counts: pl.DataFrame, most: int | None, fewest: int = 1) -> Self:
        """Keep the `most` commonest categories among those that occur `fewest` times or more."""
        present = counts.drop_nulls().sort("count", "value", descending=[True, False])
        kept = present.filter(pl.col("count") >= fewest)[:most]["value"].sort()
        missing = [None] * counts["value"].null_count()
        return cls(column=column, categories=(*kept, *missing), has_other=len(kept) < len(present))

    @property
    def width(self) -> int:
        return len(self.categories) + self.has_other

    def name(self, offset: int) -> str:
        category = self.categories[offset] if offset < len(self.categories) else "(other)"
        return f"{self.column}={'(missing)' if category is None else category}"

    def spelled(self, column: Column, stored: pl.Series) -> pl.Series:
        """Another table's cells as the categories are spelled."""
        if not self.is_text or column.kind == "text":
            return categories_of(column, stored)
        if column.is_held_as_text:
            return Column(column.name, pl.String(), None, TEXT_PLACEHOLDERS).parse(stored)
        # The text is gone, as in a dataset that read 1.50 as a number, so values are matched.
        words = pl.Series(self.categories, dtype=pl.String)
        words = words.filter(~words.str.contains("^0[0-9]+$"))
        readings = [s.parse(words) for s in spellings.SPELLINGS if s.dtype == column.dtype]
        values = pl.select(pl.coalesce([*map(as_categories, readings), words])).to_series()
        own = categories_of(column, stored)
        is_used = values.is_in(own.implode()).fill_null(False)
        words, values = words.filter(is_used), values.filter(is_used)
        if values.is_duplicated().any():
            alike = words.filter(values == values.filter(values.is_duplicated())[0])
            raise AliquotError(
                f"Column {column.name!r} was read as {column.type_name}, so the vocabulary's "
                f"{alike[0]!r} and {alike[1]!r} cannot be told apart. Read it as text, with the "
                "option types."
            )
        return own.replace(values, words)

    def codes(self, values: pl.Series) -> Integers:
        """Each cell's place among the categories, or `UNKNOWN`."""
        text = as_categories(values)
        known = pl.Series(self.categories, dtype=pl.String)
        other = len(known) if self.has_other else UNKNOWN
        places = pl.int_range(len(known), eager=True)
        return text.replace_strict(known, places, default=other, return_dtype=pl.Int64).to_numpy()


class Vector(BaseModel, frozen=True):
    """A column of sparse rows, whose indices run from `start` to before `stop`."""

    kind: Literal["vector"] = "vector"
    column: str
    start: int = 0
    stop: int

    @classmethod
    def fit(cls, column: str, values: pl.Series) -> Self:
        """Where no size is declared, indices count from 1 unless a 0 is among them."""
        _, indices, _ = matrices.unpack(values)
        size = values.struct.field("size").drop_nulls().to_numpy().max(initial=0)
        start = 0 if size else indices.min(initial=1)
        return cls(column=column, start=int(start), stop=int(max(size, indices.max(initial=0) + 1)))

    def __or__(self, other: Self) -> "Vector":
        start, stop = min(self.start, other.start), max(self.stop, other.stop)
        return Vector(column=self.column, start=start, stop=stop)

    @property
    def width(self) -> int:
        return self.stop - self.start

    def name(self, offset: int) -> str:
        return f"{self.column}[{self.start + offset}]"


Part = Number | OneHot | Vector


def as_categories(values: pl.Series) -> pl.Series:
    """Cells as text. 3 and 3.0 are one category, as two files may type a column differently."""
    text = values.dt.to_string("iso") if values.dtype == pl.Duration else values.cast(pl.String)
    return text.str.strip_suffix(".0").replace("-0", "0") if values.dtype.is_float() else text


def categories_of(column: Column, stored: pl.Series) -> pl.Series:
    """Cells as names of things. Unlike in the parsed view, `A7` among numbers is not null."""
    parsed = as_categories(column.parse(stored))
    if not column.is_held_as_text:
        return parsed
    return parsed.zip_with(parsed.is_not_null() | column.is_missing(stored), stored)


def count_categories(values: pl.Series) -> pl.DataFrame:
    counts = as_categories(values).alias("value").value_counts()
    return counts.cast({"count": pl.Int64})


class Vocabulary(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    parts: Sequence[Annotated[Part, Field(discriminator="kind")]]
    target: str | None = None
    """The column that is kept beside the matrix, as its labels."""

    @classmethod
    def load(cls, path: Location) -> "Vocabulary":
        """Read what `save` wrote, or the vocabulary inside an .npz file that Aliquot wrote."""
        file = File(locate(path))
        with reading(str(file)):
            is_archive = file.head(2) == b"PK"
        if not is_archive:
            return load_versioned(cls, file.path, SourceError, _REMEDY)
        if (found := cls.inside(file)) is None:
            raise SourceError(f"{file} holds no vocabulary: it is damaged, or not Aliquot's.")
        return found

    @classmethod
    def inside(cls, file: File) -> "Vocabulary | None":
        with reading(str(file)):
            try:
                if not is_npz(file):
                    return None
                with file.archive() as archive:
                    if _MEMBER not in archive.namelist():
                        return None
                    # Reading a member to its end checks its CRC.
                    array = np.load(io.BytesIO(archive.read(_MEMBER)))
                return cls.model_validate_json(array.tobytes())
            except (ValueError, RuntimeError) as error:
                raise SourceError(
                    f"{file} holds no vocabulary of version 1 ({first_line(error)}). {_REMEDY}"
                ) from None

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        with new_file(locate(path), overwrite=overwrite) as draft:
            draft.write_bytes(dump_versioned(self))

    @cached_property
    def offsets(self) -> list[int]:
        """Where each part starts, and then where the last one ends."""
        return [0, *accumulate(part.width for part in self.parts)]

    @property
    def width(self) -> int:
        return self.offsets[-1]

    def name(self, position: int) -> str:
        """One column's name. A hashed matrix has too many to list them all."""
        index = bisect_right(self.offsets, position) - 1
        return self.parts[index].name(position - self.offsets[index])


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

    def as_spelled(self, source: Table) -> Table:
        """The table, with text that the vocabulary matches left as text if its files are at hand."""
        parts = self.vocabulary.parts if self.vocabulary else ()
        names = [part.column for part in parts if isinstance(part, OneHot) and part.is_text]
        files = (source.original() if names and isinstance(source, Blocks) else None) or source
        if not names or not isinstance(files, FileTable):
            return source
        schema = source.schema if isinstance(source, Blocks) else Reader(source).schema
        is_typed = any(name in schema and schema[name].kind != "text" for name in names)
        return files.keeping_text(names) if is_typed else source

    def fit(self, reader: Reader, progress: Progress) -> Vocabulary:
        """The vocabulary for the reader's present layout. Call it inside `Reader.settle`."""
        if self.vocabulary:
            return self._reused(self.vocabulary, reader.schema)
        found: _Findings = {}
        if any(map(self._needs_pass, self._chosen(reader.schema))):
            found = reader.settle(lambda: self._survey(reader, progress))
        parts = [self._part(c, found.get(c.name)) for c in self._chosen(reader.schema)]
        return Vocabulary(parts=[p for p in parts if p], target=self._target(reader.schema))

    def notes(self, schema: TableSchema, vocabulary: Vocabulary) -> list[str]:
        used = {part.column for part in vocabulary.parts}
        chosen = [] if self.vocabulary else self._chosen(schema)
        if not (left := [column for column in chosen if column.name not in used]):
            return []
        names = listed([column.name for column in left])
        hint = " One-hot encoding takes in text." * any(c.kind == "text" for c in left)
        return [f"Left out {counted(len(left), 'column')} without numbers: {names}.{hint}"]

    def _reused(self, vocabulary: Vocabulary, schema: TableSchema) -> Vocabulary:
        check_names((part.column for part in vocabulary.parts), dict.fromkeys(schema.names))
        target = schema[self.target].name if self.target else vocabulary.target
        if target in {part.column for part in vocabulary.parts}:
            raise AliquotError(f"{target!r} is a feature in the vocabulary, so it is no target.")
        return Vocabulary(parts=vocabulary.parts, target=target if target in schema.names else None)

    def _target(self, schema: TableSchema) -> str | None:
        return default_target(schema) if self.target is None else schema[self.target].name

    def _chosen(self, schema: TableSchema) -> list[Column]:
        check_names(self._listed, schema.names)
        beside = {self._target(schema), *([matrices.QUERY] if default_target(schema) else [])}
        chosen = schema if self.columns is None else schema.select([*self.columns, *self._listed])
        return [column for column in chosen if column.name not in beside]

    @property
    def _listed(self) -> Sequence[str]:
        return () if isinstance(self.one_hot, bool) else self.one_hot

    def _is_encoded(self, column: Column) -> bool:
        if column.name in self._listed and column.kind == "other":
            raise AliquotError(f"Column {column.name!r} holds {column.type_name}, not categories.")
        return column.name in self._listed or (self.one_hot is True and column.kind == "text")

    def _needs_pass(self, column: Column) -> bool:
        return self._is_encoded(column) or matrices.is_vector(column.dtype)

    def _survey(self, reader: Reader, progress: Progress) -> _Findings:
        work = partial(_find, list(filter(self._needs_pass, self._chosen(reader.schema))))
        no_rows = work(reader.schema.stored.to_frame())
        return reduce(_merge, reader.map(repeat(work), progress=progress), no_rows)

    def _part(self, column: Column, found: pl.DataFrame | Vector | None) -> Part | None:
        if isinstance(found, pl.DataFrame):
            part = OneHot.fit(column.name, found, self.max_categories)
            return part.model_copy(update={"is_text": column.kind == "text"})
        return found or (Number(column=column.name) if holds_numbers(column) else None)


def holds_numbers(column: Column) -> bool:
    return column.kind in ("number", "boolean")


def default_target(schema: TableSchema) -> str | None:
    """A sparse file's labels, which must not end up among its features."""
    names = (matrices.LABEL, matrices.FEATURES)
    is_labelled = all(n in schema for n in names) and matrices.is_vector(schema[names[1]].dtype)
    return matrices.LABEL if is_labelled else None


def _find(columns: list[Column], rows: pl.DataFrame) -> _Findings:
    return {
        column.name: Vector.fit(column.name, cells(rows, column.name))
        if matrices.is_vector(column.dtype)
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
