"""Numbers on their way into a matrix: none is rounded, and none missing becomes zero, unasked."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
import numpy.typing as npt
import polars as pl

from aliquot.errors import AliquotError
from aliquot.sources.vectors import Array

Missing = Literal["nan", "zero", "error"]

DTYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32"),
    *("int64", "uint64", "float64", "bool"),
)


@dataclass(frozen=True)
class Values:
    dtype: np.dtype[Any]
    missing: Missing = "nan"
    rounding: bool = False

    @classmethod
    def of(cls, dtype: npt.DTypeLike, missing: Missing, rounding: bool) -> Self:
        name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        if name not in DTYPES:
            raise AliquotError(f"dtype is {name!r}; choose from {', '.join(DTYPES)}.")
        if missing not in get_args(Missing):
            raise AliquotError(f"missing_as is {missing!r}; choose nan, zero or error.")
        if rounding and np.dtype(name).kind != "f":
            raise AliquotError(f"Rounding applies to float32 and float64, not to {name}.")
        return cls(np.dtype(name), missing, rounding)

    def numbers(self, column: str, parsed: pl.Series) -> Array:
        """A column for NumPy, with zero where it is null."""
        if parsed.dtype.is_decimal():
            parsed = self._from_decimals(column, parsed)
        elif parsed.dtype == pl.Float16:
            parsed = parsed.cast(pl.Float32)
        return (parsed.fill_null(strategy="zero") if parsed.has_nulls() else parsed).to_numpy()

    def cast(self, column: str, numbers: Array) -> Array:
        if numbers.dtype == self.dtype:
            return numbers
        with np.errstate(invalid="ignore", over="ignore"):
            cast = numbers.astype(self.dtype)
            fits = np.isfinite(cast) if self.rounding else _are_equal(cast, numbers)
        if not fits.all():
            raise self._misfit(column, numbers[~fits][0].item())
        return cast

    def gaps(self, column: str, count: int) -> Array:
        """What is stored for some missing cells: NaN for each, or nothing."""
        if self.missing == "zero" or not count:
            return np.empty(0, self.dtype)
        if self.missing == "nan" and self.dtype.kind == "f":
            return np.full(count, np.nan, self.dtype)
        raise AliquotError(
            f"Column {column!r} has missing cells or errors. Store them as NaN (missing_as='nan' with "
            "a float dtype), count them as zero (missing_as='zero'), or fill them first."
        )

    def _from_decimals(self, column: str, decimals: pl.Series) -> pl.Series:
        whole = decimals.cast(pl.Int64, strict=False)
        if whole.cast(decimals.dtype, strict=False).equals(decimals):
            return whole
        floats = decimals.cast(pl.Float64)
        back = floats.cast(pl.String).cast(decimals.dtype, strict=False)
        if not self.rounding and not back.equals(decimals):
            raise self._misfit(column, decimals.filter(back.ne_missing(decimals))[0])
        return floats

    def _misfit(self, column: str, value: object) -> AliquotError:
        wider = "int64 or uint64" if isinstance(value, int) else "float64"
        ways = [f"choose the dtype {wider}"] * (self.dtype.name not in wider)
        ways += ["allow rounding"] * (self.dtype.kind == "f" and not self.rounding)
        return AliquotError(
            f"Column {column!r} holds {value}, which {self.dtype} cannot hold exactly. "
            f"Leave the column out{''.join(f', or {way}' for way in ways)}."
        )


def _are_equal(cast: Array, numbers: Array) -> Array:
    """Casting back alone misses a wrapped sign, and comparing alone a rounded integer."""
    return np.asarray((cast.astype(numbers.dtype) == numbers) & (cast == numbers))
