"""Exact order statistics of a key too long to sort, found sixteen bits at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from aliquot.columns import Floats, Integers, floats
from aliquot.mixing import Hashes
from aliquot.split.keys import Keys

Scale = Integers | Floats

_DIGITS = 2**16
_SIGN = 2**63


@dataclass(frozen=True)
class Ranked:
    value: Any
    """On the scale of `on_scale`."""
    below: int
    """How many values are smaller."""
    equal: int


def on_scale(values: pl.Series) -> Scale:
    """Numbers or times in order, with 0 for null. Integers and times keep every digit."""
    physical = values.to_physical() if values.dtype.is_temporal() else values
    filled = physical.fill_null(0) if physical.has_nulls() else physical
    if filled.dtype.is_signed_integer():
        return (filled if filled.dtype == pl.Int64 else filled.cast(pl.Int64)).to_numpy()
    numbers: Floats = floats(filled) + 0.0  # Adding 0 turns -0 into 0.
    return numbers


def count_values(keys: Keys, name: str) -> int:
    return sum(batch[name].count() for batch in keys.batches(name))


def find_ranks(keys: Keys, name: str, ranks: Sequence[int]) -> list[Ranked]:
    """The values at these positions, from 0, if the key's values were sorted."""

    def scan() -> Iterator[Scale]:
        return (on_scale(batch[name].drop_nulls()) for batch in keys.batches(name))

    found = [Ranked(0, 0, 0)] * len(ranks)
    for shift in (48, 32, 16, 0):
        counts = {known.value: np.zeros(_DIGITS, np.int64) for known in found}
        for values in scan():
            leading = _as_bits(values) >> np.uint64(shift)
            prefixes, digits = leading >> np.uint64(16), leading.astype(np.uint16)
            for prefix, tally in counts.items():
                tally += np.bincount(digits[prefixes == prefix], minlength=_DIGITS)
        found = [_narrow(k, counts[k.value], rank) for k, rank in zip(found, ranks, strict=True)]
    is_float = next(scan()).dtype.kind == "f"
    return [Ranked(_from_bits(known.value, is_float), known.below, known.equal) for known in found]


def _narrow(known: Ranked, tally: Integers, rank: int) -> Ranked:
    digit = int(np.searchsorted(tally.cumsum(), rank - known.below, side="right"))
    below = known.below + int(tally[:digit].sum())
    return Ranked(known.value * _DIGITS + digit, below, int(tally[digit]))


def _as_bits(values: Scale) -> Hashes:
    """Unsigned integers in the same order."""
    signed = _mirror(values.view(np.int64)) if values.dtype.kind == "f" else values
    return signed.view(np.uint64) ^ np.uint64(_SIGN)


def _from_bits(bits: int, is_float: bool) -> Any:
    signed = np.array([bits - _SIGN], np.int64)
    return (_mirror(signed).view(np.float64) if is_float else signed).item()


def _mirror(bits: Integers) -> Integers:
    """The bits of negative floats count the wrong way. Doing this twice undoes it."""
    return bits ^ ((bits >> 63) & (_SIGN - 1))
