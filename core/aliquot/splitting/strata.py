"""The classes of a stratified split: each combination of values or bins, null among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine import limits
from aliquot.engine.columns import Hashes, Integers, Scale, on_scale
from aliquot.engine.formatting import format_number
from aliquot.errors import AliquotError, LimitError
from aliquot.splitting.config import Roles
from aliquot.splitting.keys import Keys, class_keys

_DIGITS = 2**16
_SIGN = 2**63

_MOST_NAMED = 3


@dataclass(frozen=True)
class Ranked:
    value: Any
    """On the scale of `on_scale`."""
    below: int
    """How many values are smaller."""
    equal: int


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


@dataclass(frozen=True)
class _Bins:
    """Bins of equal numbers of rows, as far as ties allow. Each includes its upper edge."""

    edges: list[Any]
    dtype: pl.DataType

    def place(self, values: pl.Series) -> pl.Series:
        places = pl.Series(np.searchsorted(self.edges, on_scale(values)), dtype=pl.UInt8)
        return places.set(values.is_null(), None).alias(values.name)

    @cached_property
    def names(self) -> list[str]:
        if self.dtype.is_temporal():
            shown = list(map(str, pl.Series(self.edges).cast(self.dtype)))
        elif len(set(shown := list(map(format_number, self.edges)))) < len(shown):
            shown = list(map(str, self.edges))
        return [*(f"up to {edge}" for edge in shown), f"over {shown[-1]}"]


@dataclass(frozen=True)
class Strata:
    bins: dict[str, _Bins]
    classes: pl.DataFrame
    """One row of keys for each stratum, sorted."""
    sizes: Integers

    @classmethod
    def of(cls, keys: Keys, roles: Roles) -> Self:
        names, bins = list(class_keys(roles)), _choose_bins(keys, roles)
        for name in roles.stratify:
            if (dtype := keys.schema[name].dtype).is_nested():
                raise AliquotError(f"Cannot stratify on {name!r}, whose cells are {dtype}.")
        tally = pl.DataFrame()
        for batch in keys.batches(*names):
            counts = _binned(batch, bins).group_by(names).agg(pl.len().cast(pl.Int64))
            tally = tally.vstack(counts).group_by(names).sum()
            if tally.height > limits.GROUPS:
                raise LimitError(
                    f"Stratifying on {', '.join(map(repr, roles.stratify))} gives more than "
                    f"{limits.GROUPS:,} classes, the limit. For a number, set bins."
                )
        tally = tally.sort(names, nulls_last=True)
        return cls(bins, tally.drop("len"), tally["len"].to_numpy())

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def keys(self) -> list[str]:
        return self.classes.columns

    def codes(self, rows: pl.DataFrame) -> Integers:
        """The number of each row's stratum."""
        own, known = _binned(rows[self.keys], self.bins), self.classes.with_row_index()
        found = own.join(known, self.keys, "left", nulls_equal=True, maintain_order="left")
        return found["index"].to_numpy().astype(np.int64)

    @cached_property
    def names(self) -> list[str]:
        def shown(key: str, value: Any) -> str:
            if value is None:
                return "(missing)"
            return self.bins[key].names[value] if key in self.bins else str(value)

        return [", ".join(map(shown, self.keys, row)) for row in self.classes.iter_rows()]

    def mention(self, is_meant: np.ndarray) -> str:
        """Some classes for a note, the largest first."""
        meant = np.flatnonzero(is_meant)
        named = meant[np.argsort(-self.sizes[meant], kind="stable")][:_MOST_NAMED]
        more = f" and {len(meant) - len(named):,} more" if len(meant) > len(named) else ""
        listed = ", ".join(repr(self.names[stratum][:40]) for stratum in named)
        return f"{'class' if len(meant) == 1 else 'classes'} {listed}{more}"

    def absences(self, counts: Integers, parts: list[str]) -> list[str]:
        """Notes on the parts that lack a class of more than one row."""
        lacking = {part: (counts[:, p] == 0) & (self.sizes > 1) for p, part in enumerate(parts)}
        return [
            f"Part {part!r} has no row of {self.mention(is_absent)}."
            for part, is_absent in lacking.items()
            if is_absent.any()
        ]


def _binned(classes: pl.DataFrame, bins: dict[str, _Bins]) -> pl.DataFrame:
    return classes.with_columns(own.place(classes[key]) for key, own in bins.items())


def _choose_bins(keys: Keys, roles: Roles) -> dict[str, _Bins]:
    """Bins for the numbers and times that have more than `bins` different values."""
    if not roles.bins:
        return {}
    ordered = keys.schema.of_kind("number", "time")
    if not set(ordered) & set(roles.stratify):
        listed = ", ".join(map(repr, roles.stratify))
        raise AliquotError(f"bins cuts numbers or times, and there are none in {listed}.")
    bins = {}
    for key, name in class_keys(roles).items():
        if name in ordered and _has_more_values(keys, key, roles.bins):
            last = count_values(keys, key) - 1
            ranks = [last * cut // roles.bins for cut in range(1, roles.bins)]
            edges = sorted({ranked.value for ranked in find_ranks(keys, key, ranks)})
            bins[key] = _Bins(edges, keys.schema[name].parsed_dtype)
    return bins


def _has_more_values(keys: Keys, key: str, count: int) -> bool:
    seen = pl.DataFrame()
    for batch in keys.batches(key):
        seen = seen.vstack(batch.drop_nulls()).unique()
        if seen.height > count:
            return True
    return False
