"""From a table's columns to a model's matrix, by rules that are fitted on training rows alone."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import accumulate, pairwise
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl
from propcache.api import cached_property
from pydantic import BaseModel
from scipy.special import betainc

from aliquot.engine.columns import Floats, Integers, cells, floats
from aliquot.engine.formatting import counted
from aliquot.io import matrices
from aliquot.io.matrices import Array, Csr
from aliquot.sparse.encoding import Entries, Values, assemble, category_entries, vector_entries
from aliquot.sparse.vocabulary import UNKNOWN, OneHot, Vector, as_categories, count_categories

Matrix: TypeAlias = "Array | Csr"
Form = Literal["codes", "dense", "sparse"]
"""`codes` is for histogram boosting, which takes categories as numbers and missing cells as NaN."""
Calendar = Literal["month", "weekday", "hour"]

_MOST_CODES, _MOST_CATEGORIES, _FEWEST_ROWS = 250, 2000, 5
_SPARSE_BELOW = 0.25
_SURPRISE = 0.01
_FAR = 4
"""In standard deviations."""
_LARGEST = 1e30
"""Trees compute in float32."""
_FLOATS = Values(np.dtype(np.float64), rounding=True)


class Number(BaseModel, frozen=True):
    column: str
    mean: float
    """What a missing cell is filled with."""
    centre: float
    scale: float
    has_gaps: bool
    """Whether a second column says which cells were missing."""
    density: float

    @classmethod
    def fit(cls, column: str, values: pl.Series, *, is_signed: bool) -> Self | None:
        numbers = _numbers(values)
        present = numbers[~np.isnan(numbers)] if values.has_nulls() else numbers
        spread = float(present.std()) if len(present) and np.ptp(present) else 0
        if not spread and len(present) in (0, len(numbers)):
            return None
        mean, density = float(present.mean()), np.count_nonzero(numbers) / len(numbers)
        centre = mean if is_signed else 0
        if density <= 0.5:
            # Centring would fill in the zeros, and dividing by the spread inflate a rare column.
            centre, spread = 0, math.sqrt(np.square(present).mean() / density)
        return cls(
            column=column,
            mean=mean,
            centre=centre,
            scale=spread or 1,
            has_gaps=len(present) < len(numbers),
            density=density,
        )

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def raw(self, rows: pl.DataFrame) -> Floats:
        return _numbers(cells(rows, self.column))

    def columns(self, rows: pl.DataFrame) -> list[Array]:
        numbers = self.raw(rows)
        is_gap = np.isnan(numbers)
        filled = np.where(is_gap, self.mean, numbers) if is_gap.any() else numbers
        return [(filled - self.centre) / self.scale, is_gap][: self.width]


class Category(BaseModel, frozen=True):
    """Text, or a part of a date."""

    encoding: OneHot
    calendar: Calendar | None = None
    pooled_share: float = 0.25
    """Of the training rows, in categories too rare to list. Files of version 1 do not say."""

    @classmethod
    def fit(
        cls, column: str, values: pl.Series, calendar: Calendar | None, most: int
    ) -> Self | None:
        counts = count_categories(_part(values, calendar))
        encoding = OneHot.fit(column, counts, most, _FEWEST_ROWS)
        if encoding.width < 2:
            return None
        pooled = counts["count"].filter(_is_unlisted(encoding, counts["value"])).sum() / len(values)
        return cls(encoding=encoding, calendar=calendar, pooled_share=float(pooled))

    @property
    def column(self) -> str:
        return self.encoding.column

    @property
    def width(self) -> int:
        return self.encoding.width

    def values(self, rows: pl.DataFrame) -> pl.Series:
        return _part(cells(rows, self.column), self.calendar)

    def raw(self, rows: pl.DataFrame) -> Floats:
        codes = self.encoding.codes(self.values(rows))
        return np.where(codes == UNKNOWN, np.nan, codes)

    def count_unknown(self, rows: pl.DataFrame) -> int:
        """New months are to be expected, and so are not counted."""
        return 0 if self.calendar else int(_is_unlisted(self.encoding, self.values(rows)).sum())

    def is_surprising(self, unknown: int, rows: int) -> bool:
        """Whether unknown cells are clearly more than the rare categories of training explain."""
        share = self.pooled_share * self.encoding.has_other
        tolerated = min(2 * share, (1 + share) / 2)
        # The binomial's upper tail, which bdtrc gives only for fewer than 2^31 rows.
        return bool(betainc(unknown, rows - unknown + 1, tolerated) < _SURPRISE)


class Sparse(BaseModel, frozen=True):
    """A column of sparse rows."""

    encoding: Vector
    has_gaps: bool
    """Whether each index has a twin that says where its value was missing."""

    @classmethod
    def fit(cls, column: str, values: pl.Series) -> Self:
        has_gaps = not np.isfinite(matrices.unpack(values)[2]).all()
        return cls(encoding=Vector.fit(column, values), has_gaps=has_gaps)

    @property
    def column(self) -> str:
        return self.encoding.column

    @property
    def width(self) -> int:
        return self.encoding.width * (1 + self.has_gaps)

    def entries(self, rows: pl.DataFrame) -> Entries:
        at, indices, values, _ = vector_entries(self.encoding, cells(rows, self.column), _FLOATS)
        is_gap = np.isnan(values)
        twins = indices + is_gap * self.has_gaps * self.encoding.width
        return Entries(at, twins, np.where(is_gap, self.has_gaps, values.clip(-_LARGEST, _LARGEST)))

    def count_unknown(self, rows: pl.DataFrame) -> int:
        _, indices, values = matrices.unpack(cells(rows, self.column))
        is_outside = (indices < self.encoding.start) | (indices >= self.encoding.stop)
        return int(np.count_nonzero(values[is_outside]))


class Features(BaseModel, frozen=True, ignored_types=(cached_property,)):
    numbers: list[Number]
    categories: list[Category]
    sparse: list[Sparse]
    form: Form

    @classmethod
    def fit(cls, rows: pl.DataFrame, forms: tuple[Form, ...], *, is_signed: bool) -> Self:
        """`forms` are those that the model takes, and `is_signed` whether it takes negatives."""
        most = _MOST_CODES if "codes" in forms else _MOST_CATEGORIES
        found = [
            feature
            for name in rows.columns
            for feature in _fit(name, cells(rows, name), most, is_signed)
            if feature
        ]
        numbers = [feature for feature in found if isinstance(feature, Number)]
        categories = [feature for feature in found if isinstance(feature, Category)]
        sparse = [feature for feature in found if isinstance(feature, Sparse)]
        stored = sum(number.density for number in numbers) + len(categories)
        is_sparse = sparse or stored < _SPARSE_BELOW * sum(feature.width for feature in found)
        form: Form = "sparse" if is_sparse and "sparse" in forms else forms[0]
        return cls(numbers=numbers, categories=categories, sparse=sparse, form=form)

    @property
    def parts(self) -> list[Number | Category | Sparse]:
        return [*self.numbers, *self.categories, *self.sparse]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(part.column for part in self.parts))

    @cached_property
    def offsets(self) -> list[int]:
        """Where each part starts in the matrix, and then the matrix's width."""
        return [0, *accumulate(1 if self.form == "codes" else p.width for p in self.parts)]

    @property
    def coded(self) -> list[int]:
        """In the form `codes`, the columns that hold categories."""
        return list(range(len(self.numbers), len(self.numbers) + len(self.categories)))

    def row_bytes(self) -> int:
        """About what one row of the matrix takes, sparse rows aside."""
        stored = sum(number.density for number in self.numbers) + len(self.categories)
        return round(12 * stored) if self.form == "sparse" else 8 * self.offsets[-1]

    def owners(self) -> Integers:
        """For each of the matrix's columns, the first one that comes from the same feature."""
        firsts: dict[str, int] = {}
        owners = []
        for part, (start, end) in zip(self.parts, pairwise(self.offsets), strict=True):
            count = part.encoding.width if isinstance(part, Sparse) else 1
            first = firsts.setdefault(part.column, start)
            owners.append(first + np.arange(end - start) % count)
        return np.concatenate(owners)

    def name(self, position: int) -> str:
        """The feature behind a column of the matrix. Each index of sparse rows is a feature."""
        index = bisect_right(self.offsets, position) - 1
        part, offset = self.parts[index], position - self.offsets[index]
        return part.encoding.name(offset) if isinstance(part, Sparse) else part.column

    def count_unknown(self, rows: pl.DataFrame) -> Counter[str]:
        """By column, the categories and sparse indices that the matrix has no column for."""
        parts: list[Category | Sparse] = [*self.categories, *self.sparse]
        return Counter({p.column: count for p in parts if (count := p.count_unknown(rows))})

    def count_far(self, rows: pl.DataFrame, names: Collection[str]) -> Counter[str]:
        """For each of these columns of numbers, the cells that lie far from those of training."""
        return Counter(
            {
                own.column: int((abs(own.raw(rows) - own.mean) > _FAR * own.scale).sum())
                for own in self.numbers
                if own.column in names
            }
        )

    def unknown_notes(self, unknown: Counter[str], rows: int) -> Iterator[str]:
        for part in self.categories:
            if (count := unknown[part.column]) and part.is_surprising(count, rows):
                yield (
                    f"Column {part.column!r} has {counted(count, 'cell')} with a category that the "
                    "model has not learnt. Check their spelling, or train again."
                )
        for name in (part.column for part in self.sparse if unknown[part.column]):
            yield (
                f"Column {name!r} has {counted(unknown[name], 'value')} at an index beyond those "
                "of training, which the model ignores."
            )

    def transform(self, rows: pl.DataFrame) -> Matrix:
        if self.form == "sparse":
            return assemble(list(self._entries(rows)), self.offsets, rows.height, _FLOATS.dtype)
        matrix = np.zeros((rows.height, self.offsets[-1]), order="F")
        parts: list[Number | Category] = [*self.numbers, *self.categories]
        for part, offset in zip(parts, self.offsets, strict=False):
            if self.form == "codes":
                matrix[:, offset] = part.raw(rows)
            elif isinstance(part, Category):
                at, indices, *_ = category_entries(part.encoding, part.values(rows))
                matrix[at, offset + indices] = 1
            else:
                for place, column in enumerate(part.columns(rows), offset):
                    matrix[:, place] = column
        return matrix

    def _entries(self, rows: pl.DataFrame) -> Iterator[Entries]:
        for number in self.numbers:
            columns = np.stack(number.columns(rows))
            places, at = np.nonzero(columns)
            yield Entries(at, places, columns[places, at])
        yield from (category_entries(c.encoding, c.values(rows)) for c in self.categories)
        yield from (part.entries(rows) for part in self.sparse)


def _fit(
    name: str, values: pl.Series, most: int, is_signed: bool
) -> Iterator[Number | Category | Sparse | None]:
    dtype = values.dtype
    if matrices.is_vector(dtype):
        yield Sparse.fit(name, values)
    elif dtype in (pl.String, pl.Categorical, pl.Enum):
        yield Category.fit(name, values, None, most)
    elif dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Boolean:
        yield Number.fit(name, values, is_signed=is_signed)
        if dtype in (pl.Date, pl.Datetime):
            yield Category.fit(name, values, "month", most)
            yield Category.fit(name, values, "weekday", most)
        if dtype in (pl.Datetime, pl.Time):
            yield Category.fit(name, values, "hour", most)


def _is_unlisted(encoding: OneHot, values: pl.Series) -> pl.Series:
    listed = pl.Series(encoding.categories, dtype=pl.String).implode()
    return (~as_categories(values).is_in(listed)).fill_null(False)


def _numbers(values: pl.Series) -> Floats:
    if values.dtype in (pl.Date, pl.Datetime):
        values = values.dt.epoch("ms")
    elif values.dtype == pl.Duration:
        values = values.dt.total_microseconds()
    return floats(values).clip(-_LARGEST, _LARGEST)


def _part(values: pl.Series, calendar: Calendar | None) -> pl.Series:
    part: pl.Series = getattr(values.dt, calendar)() if calendar else values
    return part
