"""Which of a table's columns and categories become which columns of a matrix.

It is fitted once and kept, so that a test part gets the same columns as its training part.
"""

import io
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from aliquot.columns import Integers
from aliquot.errors import AliquotError, SourceError, first_line
from aliquot.output import new_file
from aliquot.sources import spellings, vectors
from aliquot.sources.layout import TEXT_PLACEHOLDERS, Column
from aliquot.sources.matrices import is_npz
from aliquot.sources.streams import File, reading
from aliquot.storage import Location, locate
from aliquot.versioned import dump_versioned, load_versioned

UNKNOWN = -1
_MEMBER = "vocabulary.npy"
_REMEDY = "Save the vocabulary again from the training part."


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
        _, indices, _ = vectors.unpack(values)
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
