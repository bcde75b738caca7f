"""Vocabulary: which of a table's columns and categories become which columns of a matrix."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from propcache.api import cached_property
from pydantic import BaseModel, Field

from aliquot.engine.columns import Integers, cells, check_names
from aliquot.engine.executor import Progress
from aliquot.engine.formatting import counted, listed
from aliquot.engine.options import validated
from aliquot.errors import AliquotError, LimitError, SourceError, first_line
from aliquot.io import matrices, spellings
from aliquot.io.checksums import dump_versioned, load_versioned
from aliquot.io.reader import Reader
from aliquot.io.schema import TEXT_PLACEHOLDERS, Column, TableSchema
from aliquot.io.storage import Location, locate
from aliquot.io.streams import File, reading
from aliquot.io.table import Table
from aliquot.io.transaction import new_file
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute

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
        if column.is_stored_as_text:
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
    has_size: bool = Field(default=True, exclude=True)
    """Whether the rows declare their size. If not, `start` is a guess."""

    @classmethod
    def fit(cls, column: str, values: pl.Series) -> Self:
        """Where no size is declared, indices count from 1 unless a 0 is among them."""
        _, indices, _ = matrices.unpack(values)
        size = values.struct.field("size").drop_nulls().to_numpy().max(initial=0)
        start = 0 if size else indices.min(initial=1)
        stop = max(size, indices.max(initial=0) + 1)
        return cls(column=column, start=int(start), stop=int(stop), has_size=bool(size))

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
    if not column.is_stored_as_text:
        return parsed
    return parsed.zip_with(parsed.is_not_null() | column.is_missing(stored), stored)


def count_categories(values: pl.Series) -> pl.DataFrame:
    counts = as_categories(values).alias("value").value_counts()
    return counts.cast({"count": pl.Int64})


class Vocabulary(BaseModel, frozen=True, ignored_types=(cached_property,)):
    """The columns of a matrix. Pass it to `to_sparse` to give another table the same ones.

    >>> train = pl.DataFrame({"fare": [7.5, 0], "vendor": ["a", "b"]})
    >>> vocabulary = aq.to_sparse(train, one_hot=True).vocabulary
    >>> aq.to_sparse(train.tail(1), vocabulary=vocabulary).names
    ['fare', 'vendor=a', 'vendor=b']
    """

    format_version: Literal[1] = 1
    parts: Sequence[Annotated[Part, Field(discriminator="kind")]]
    target: str | None = None
    """The column that is kept beside the matrix, as its labels."""

    @classmethod
    @validated
    def load(cls, path: Location) -> "Vocabulary":
        """Read the file at `path`: one that `save` wrote, or an .npz file of Aliquot's.

        >>> vocabulary.save("columns.json", overwrite=True)
        >>> vocabulary.load("columns.json").width
        3
        """
        file = File(locate(path))
        with reading(str(file)):
            is_archive = file.head(2) == b"PK"
        if not is_archive:
            return load_versioned(cls, file.path, SourceError, _REMEDY)
        if (found := vocabulary_in(file)) is None:
            raise SourceError(f"{file} holds no vocabulary: it is damaged, or not Aliquot's.")
        return found

    @validated
    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write it to `path` as JSON. A file that exists is replaced only with `overwrite`.

        >>> vocabulary.save("columns.json", overwrite=True)
        """
        with new_file(locate(path), overwrite=overwrite) as draft:
            draft.write_bytes(dump_versioned(self))

    @cached_property
    def offsets(self) -> list[int]:
        """Where each part starts, and then where the last one ends."""
        return [0, *accumulate(part.width for part in self.parts)]

    @property
    def width(self) -> int:
        """How many columns the matrix has."""
        return self.offsets[-1]

    @validated
    def names(self, positions: Iterable[int]) -> list[str]:
        """The names of the columns at these `positions`. A hashed matrix has too many to list all.

        >>> vocabulary.names([0, 2])
        ['fare', 'vendor=b']
        """
        places = ((bisect_right(self.offsets, position) - 1, position) for position in positions)
        return [self.parts[part].name(position - self.offsets[part]) for part, position in places]


def vocabulary_in(file: File) -> Vocabulary | None:
    """That of an .npz file which Aliquot wrote."""
    with reading(str(file)):
        try:
            if not matrices.is_npz(file):
                return None
            with file.archive() as archive:
                if _MEMBER not in archive.namelist():
                    return None
                # Reading a member to its end checks its CRC.
                array = np.load(io.BytesIO(archive.read(_MEMBER)))
            return Vocabulary.model_validate_json(array.tobytes())
        except (ValueError, RuntimeError) as error:
            raise SourceError(
                f"{file} holds no vocabulary of version 1 ({first_line(error)}). {_REMEDY}"
            ) from None


_Findings = dict[str, pl.DataFrame | Vector]
"""By column: the counts of its categories, or the range of its indices."""


@dataclass(frozen=True)
class Selection(Aggregate[_Findings, Vocabulary]):
    """The user's choice of columns. As an aggregate, it searches a table for their categories."""

    features: Sequence[str] | None = None
    target: str | None = None
    one_hot: bool | Sequence[str] = False
    max_categories: int | None = None
    vocabulary: Vocabulary | None = None
    zero_based: bool | None = None

    def __post_init__(self) -> None:
        if self.vocabulary and (self.features or self.one_hot or self.max_categories):
            raise AliquotError(
                "A vocabulary fixes the columns, so leave out columns, one_hot and max_categories."
            )

    def as_spelled(self, source: Table) -> Table:
        """The table, with text that the vocabulary matches left as text if its files are at hand."""
        parts = self.vocabulary.parts if self.vocabulary else ()
        names = [part.column for part in parts if isinstance(part, OneHot) and part.is_text]
        if not names:
            return source
        files = source.original() or source
        if (spelled := files.keeping_text(names)) is files:
            return source
        schema = (Reader(source) if source.blocks is None else source.blocks).schema
        is_typed = any(name in schema and schema[name].kind != "text" for name in names)
        return spelled if is_typed else source

    def fit(self, reader: Reader, progress: Progress) -> Vocabulary:
        """The vocabulary for the reader's present column types. Call it inside `until_schema_holds`."""
        if self.vocabulary:
            return self._reused(self.vocabulary, reader.schema)
        if self._searched(reader.schema):
            return execute(reader, self, progress=progress)
        return self._vocabulary(reader.schema, {})

    def partial(self, batch: Batch) -> _Findings:
        rows = batch.stored()
        return {
            column.name: Vector.fit(column.name, cells(rows, column.name))
            if matrices.is_vector(column.dtype)
            else count_categories(categories_of(column, cells(rows, column.name)))
            for column in self._searched(batch.schema)
        }

    def merge(self, a: _Findings, b: _Findings) -> _Findings:
        return {name: _merged(name, a[name], b[name]) for name in a}

    def result(self, state: _Findings, sample: Sample) -> Vocabulary:
        return self._vocabulary(sample.schema, state)

    def notes(self, schema: TableSchema, vocabulary: Vocabulary) -> list[str]:
        if self.vocabulary:
            return []
        notes = [
            f"{part.column!r} holds the index 0, so its indices count from 0. A file without one "
            "counts from 1: read it with vocabulary= or zero_based=True to get the same columns."
            for part in vocabulary.parts
            if isinstance(part, Vector) and not part.has_size and part.start == 0
        ]
        used = {part.column for part in vocabulary.parts}
        if left := [column for column in self._chosen(schema) if column.name not in used]:
            names = listed([column.name for column in left])
            hint = " To include text, one-hot encode it." * any(c.kind == "text" for c in left)
            notes.append(f"Left out {counted(len(left), 'column')} without numbers: {names}.{hint}")
        return notes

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
        chosen = schema if self.features is None else schema.select([*self.features, *self._listed])
        return [column for column in chosen if column.name not in beside]

    @property
    def _listed(self) -> Sequence[str]:
        return () if isinstance(self.one_hot, bool) else self.one_hot

    def _searched(self, schema: TableSchema) -> list[Column]:
        chosen = self._chosen(schema)
        return [c for c in chosen if self._is_encoded(c) or matrices.is_vector(c.dtype)]

    def _is_encoded(self, column: Column) -> bool:
        if column.name in self._listed and column.kind == "other":
            raise AliquotError(f"Column {column.name!r} holds {column.type_name}, not categories.")
        return column.name in self._listed or (self.one_hot is True and column.kind == "text")

    def _vocabulary(self, schema: TableSchema, found: _Findings) -> Vocabulary:
        parts = (self._part(column, found.get(column.name)) for column in self._chosen(schema))
        return Vocabulary(parts=list(filter(None, parts)), target=self._target(schema))

    def _part(self, column: Column, found: pl.DataFrame | Vector | None) -> Part | None:
        if isinstance(found, pl.DataFrame):
            part = OneHot.fit(column.name, found, self.max_categories)
            return part.model_copy(update={"is_text": column.kind == "text"})
        if found and not found.has_size and self.zero_based is not None:
            if found.start == 0 and not self.zero_based:
                raise SourceError(f"{column.name!r} holds the index 0, but zero_based is False.")
            return Vector(column=column.name, start=int(not self.zero_based), stop=found.stop)
        return found or (Number(column=column.name) if holds_numbers(column) else None)


def holds_numbers(column: Column) -> bool:
    return column.kind in ("number", "boolean")


def default_target(schema: TableSchema) -> str | None:
    """A sparse file's labels, which must not end up among its features."""
    names = (matrices.LABEL, matrices.FEATURES)
    is_labelled = all(n in schema for n in names) and matrices.is_vector(schema[names[1]].dtype)
    return matrices.LABEL if is_labelled else None


def _merged(name: str, a: Any, b: Any) -> pl.DataFrame | Vector:
    if isinstance(a, Vector):
        start, stop = min(a.start, b.start), max(a.stop, b.stop)
        return Vector(column=name, start=start, stop=stop, has_size=a.has_size or b.has_size)
    counts: pl.DataFrame = pl.concat([a, b]).group_by("value").sum()
    if counts.height > MOST_CATEGORIES:
        raise LimitError(
            f"Column {name!r} has over {MOST_CATEGORIES:,} categories, the limit for "
            "one-hot encoding. Name the columns to encode, and leave this one out."
        )
    return counts
