"""Which of a table's columns and categories become which columns of a matrix.

It is fitted once and kept, so that a test part gets the same columns as its training part.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, Field, ValidationError

from aliquot.columns import Integers
from aliquot.errors import SourceError
from aliquot.output import new_file
from aliquot.sources import vectors
from aliquot.sources.layout import Column
from aliquot.sources.matrices import is_npz
from aliquot.sources.streams import File, reading
from aliquot.storage import Location, locate

UNKNOWN = -1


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
            found = cls.inside(file) if is_npz(file) else cls._parse(file.head(2**30), file)
        if found is None:
            raise SourceError(f"{file} holds no vocabulary, as Aliquot did not write it.")
        return found

    @classmethod
    def inside(cls, file: File) -> "Vocabulary | None":
        if not is_npz(file):
            return None
        with file.raw() as raw, np.load(raw) as arrays:
            is_there = "vocabulary" in arrays
            return cls._parse(arrays["vocabulary"].tobytes(), file) if is_there else None

    @classmethod
    def _parse(cls, text: bytes, file: File) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise SourceError(
                f"{file} is not a vocabulary of version 1 ({error.errors()[0]['msg']}). "
                "Save it again from the training part."
            ) from None

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        with new_file(locate(path), overwrite=overwrite) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")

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
