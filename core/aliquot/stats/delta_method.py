"""Intervals for statistics that are smooth functions of sums: sum, mean, ratio, moments, Pearson.

The tail index is summed exactly and the sample's sums are scaled up to the other rows, with the
variance of the statistic's linear part. A sample cannot see what is rare, so the interval is also
worked out with two imagined rows at each end of the range, and the widest reach is reported.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, product
from operator import add
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from propcache.api import cached_property

from aliquot.engine.columns import Floats, Integers
from aliquot.engine.results import Ends, Intervals
from aliquot.sampling import column_stats
from aliquot.stats.intervals import t_score

IMAGINED_ROWS = 2
SHAPES = ("skew", "kurtosis")
"""One far row moves these more than many do."""
_MOST_CONCENTRATED = 0.2
"""The sum of the squared shares that rows have in a group's variance, beyond which a few decide it."""
_LANES = 8
"""Rows take turns among so many sums for a group, so that no addition waits for the one before."""


@dataclass(frozen=True)
class Rows:
    """Matching rows: each one's group, and each argument's value, with NaN for null."""

    groups: Integers
    values: dict[str, Floats]
    places: npt.NDArray[np.integer] | None = None
    """Each one's place in its batch, or the bucket assigned to it."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> "Rows":
        filled = [part for part in parts if len(part.groups)] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        values = {n: np.concatenate([part.values[n] for part in filled]) for n in filled[0].values}
        places = [part.places for part in filled if part.places is not None]
        groups = np.concatenate([part.groups for part in filled])
        return Rows(groups, values, np.concatenate(places) if len(places) == len(filled) else None)

    def __getitem__(self, keep: npt.NDArray[np.bool_]) -> "Rows":
        if (count := np.count_nonzero(keep)) == len(keep):
            return self
        # A mask is quick only over long runs.
        rows = keep if count > 0.99 * len(keep) else np.flatnonzero(keep)
        values = {name: own[rows] for name, own in self.values.items()}
        return Rows(self.groups[rows], values, None if self.places is None else self.places[rows])

    def having(self, names: list[str]) -> "Rows":
        """The rows that have a value for all of these arguments. Other arguments may be left out."""
        values = {name: self.values[name] for name in names}
        gaps = [gap for gap in map(np.isnan, values.values()) if gap.any()]
        return replace(self, values=values)[~reduce(np.logical_or, gaps)] if gaps else self

    def totals(self, count: int, terms: Floats | float = 1.0) -> Floats:
        """The sum of a term for each row, or else the number of rows, in each of `count` groups."""
        sums = np.zeros(count * _LANES)
        np.add.at(sums, self._lanes, terms)
        return np.asarray(np.einsum("gl->g", sums.reshape(count, _LANES)))

    @cached_property
    def _lanes(self) -> Integers:
        lanes = np.multiply(self.groups, _LANES, dtype=np.int64)
        lanes += np.arange(len(lanes), dtype=np.int32) & (_LANES - 1)
        return np.asarray(lanes)


@dataclass(frozen=True)
class Smooth:
    powers: tuple[tuple[int, ...], ...]
    """Each sum is over rows, of the product of the arguments to these powers."""
    function: Callable[..., Any]
    """Of those sums. It must take complex numbers, which is how it is differentiated."""
    is_centred: bool = True
    """Whether the arguments' means are taken off first, so that no large terms cancel."""
    fewest_rows: int = 0
    """With fewer matching rows in the sample, the linear part says too little."""


def _central(n: Any, s1: Any, s2: Any, s3: Any = 0, s4: Any = 0) -> tuple[Any, Any, Any]:
    mean = s1 / n
    return (
        s2 - mean * s1,
        s3 - 3 * mean * s2 + 2 * mean**2 * s1,
        s4 - 4 * mean * s3 + 6 * mean**2 * s2 - 3 * mean**3 * s1,
    )


def _pearson(n: Any, x: Any, y: Any, xx: Any, yy: Any, xy: Any) -> Any:
    return (xy - x * y / n) / np.sqrt(xx - x * x / n) / np.sqrt(yy - y * y / n)


def _up_to(power: int) -> tuple[tuple[int, ...], ...]:
    return tuple((p,) for p in range(power + 1))


SMOOTH = {
    "sum": Smooth(((1,),), lambda x: x, is_centred=False),
    "ratio": Smooth(((1, 0), (0, 1)), lambda x, y: x / y, is_centred=False, fewest_rows=1),
    "mean": Smooth(_up_to(1), lambda n, x: x / n, fewest_rows=1),
    "std": Smooth(_up_to(2), lambda *s: column_stats.std(s[0], _central(*s)[0]), fewest_rows=5),
    "skew": Smooth(
        _up_to(3), lambda *s: column_stats.skew(s[0], *_central(*s)[:2]), fewest_rows=20
    ),
    "kurtosis": Smooth(
        _up_to(4), lambda *s: column_stats.kurtosis(s[0], *_central(*s)[::2]), fewest_rows=30
    ),
    "pearson": Smooth(((0, 0), (1, 0), (0, 1), (2, 0), (0, 2), (1, 1)), _pearson, fewest_rows=10),
}


@dataclass(frozen=True)
class Design:
    """How the sample relates to the table's rows outside the tail index."""

    read: int
    total: int
    groups: int
    confidence: float

    @property
    def scale(self) -> float:
        return self.total / max(self.read, 1)


def monomial(arguments: Sequence[Floats], powers: Sequence[int]) -> Floats:
    factors = [
        values for values, power in zip(arguments, powers, strict=True) for _ in range(power)
    ]
    return reduce(np.multiply, factors) if factors else np.ones_like(arguments[0])


@dataclass(frozen=True)
class PowerSums:
    """All that a statistic needs of the rows, in each group."""

    statistic: str
    design: Design
    rows: Rows
    """Those that count, of the ones drawn outside the tail index."""
    arguments: list[Floats]
    """Their values, less their group's `centres`."""
    centres: list[Floats]
    seen: Floats
    """How many they are."""
    read: Floats
    """Their sum for each of the statistic's powers."""
    gram: Floats
    """Likewise, for each product of two powers."""
    known: Floats
    """Like `read`, with the tail index added."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, statistic: str, names: list[str], rest: Rows, tail: Rows, design: Design) -> Self:
        smooth = SMOOTH[statistic]
        rest, tail = (_usable(statistic, rows, names) for rows in (rest, tail))
        sampled, certain = ([rows.values[name] for name in names] for rows in (rest, tail))
        of_rest, of_tail = (partial(rows.totals, design.groups) for rows in (rest, tail))
        seen, centres = of_rest(), [np.zeros(design.groups)] * len(names)
        if smooth.is_centred:
            count, pairs = seen * design.scale + of_tail(), zip(sampled, certain, strict=True)
            centres = [
                np.nan_to_num((of_rest(a) * design.scale + of_tail(b)) / count) for a, b in pairs
            ]
            sampled, certain = (
                [rows.values[n] - c.take(rows.groups) for n, c in zip(names, centres, strict=True)]
                for rows in (rest, tail)
            )
        products = [[tuple(map(add, a, b)) for b in smooth.powers] for a in smooth.powers]
        wanted = {*smooth.powers, *chain(*products)}
        sums = {p: of_rest(monomial(sampled, p)) if any(p) else seen for p in wanted}
        read = np.array([sums[p] for p in smooth.powers])
        gram = np.array([[sums[p] for p in own] for own in products])
        known = read + [of_tail(monomial(certain, p)) for p in smooth.powers]
        return cls(statistic, design, rest, sampled, centres, seen, read, gram, known)

    @np.errstate(all="ignore")
    def intervals(self, ranges: Sequence[Ends]) -> Intervals:
        """Each group's statistic. `ranges` bound the arguments outside the tail index."""
        statistic, smooth, design = self.statistic, SMOOTH[self.statistic], self.design
        seen, read, gram, known = self.seen, self.read, self.gram, self.known

        def interval(imagined: Floats, copies: float) -> tuple[Floats, Floats]:
            rows, unread = design.read + copies, design.total - design.read
            sample = read + copies * imagined
            value, slope = _with_gradient(smooth, known + sample * (unread / max(rows, 1)))
            squares = (
                np.einsum("ig,ijg,jg->g", slope, gram, slope)
                + copies * (slope * imagined).sum(axis=0) ** 2
            )
            variance = np.maximum(squares - (slope * sample).sum(axis=0) ** 2 / rows, 0) / (
                rows - 1
            )
            return value, t_score(design.confidence, seen + copies) * np.sqrt(
                variance * design.total * unread / rows
            )

        value, margin = interval(np.zeros_like(read), 0)
        low, high = value - margin, value + margin
        corners = list(product(*ranges))
        if statistic == "sum" and (seen == design.read).any():
            corners.append(
                (0,)
            )  # Every row drawn has a value, yet others may have none, or not match.
        for corner in corners:
            point = [end - centre for end, centre in zip(corner, self.centres, strict=True)]
            imagined = np.array([monomial(point, p) for p in smooth.powers])
            reached = [interval(imagined, IMAGINED_ROWS)]
            if statistic in SHAPES:  # Down to a single row of the table.
                fewer = np.geomspace(1 / max(design.scale, 1), IMAGINED_ROWS, 3, endpoint=False)
                reached += [(interval(imagined, copies)[0], margin) for copies in fewer]
            for middle, own in reached:
                low, high = np.fmin(low, middle - own), np.fmax(high, middle + own)

        is_bounded = all(np.isfinite(end).all() for ends in ranges for end in ends)
        is_vague = (seen < smooth.fewest_rows) | ~np.isfinite(value) | (not is_bounded)
        if statistic in SHAPES:
            is_vague |= gram[2, 2] > _MOST_CONCENTRATED * read[2] ** 2
        if statistic == "ratio":
            is_vague |= _may_vanish(read[1], gram[1, 1], known[1] - read[1], design.scale)
        shift = self.centres[0] if statistic == "mean" else 0
        return Intervals(
            value + shift,
            np.where(is_vague, -np.inf, low + shift),
            np.where(is_vague, np.inf, high + shift),
        )

    @np.errstate(all="ignore")
    def influence(self) -> Floats:
        """For each of the `rows`, its term in the linear part of its group's statistic."""
        if self.statistic == "sum":
            return self.arguments[0]
        smooth = SMOOTH[self.statistic]
        _, slope = _with_gradient(smooth, self.known + self.read * (self.design.scale - 1))
        pairs = zip(slope, smooth.powers, strict=True)
        terms = (own.take(self.rows.groups) * monomial(self.arguments, p) for own, p in pairs)
        return np.asarray(reduce(np.add, terms))


def _usable(statistic: str, rows: Rows, names: list[str]) -> Rows:
    """A ratio's two sums each skip their own nulls; other statistics skip the row."""
    if statistic == "ratio":
        values = {name: rows.values[name] for name in names}
        return replace(rows, values={n: np.where(np.isnan(v), 0, v) for n, v in values.items()})
    return rows.having(names)


def _may_vanish(read: Floats, squares: Floats, certain: Floats, scale: float) -> Any:
    """Whether a denominator is too near zero for a ratio to be about linear in it."""
    return np.abs(certain + read * scale) < 4 * np.sqrt(squares * scale * (scale - 1))


def _with_gradient(smooth: Smooth, sums: Floats) -> tuple[Floats, Floats]:
    """A tiny imaginary step in each sum gives the derivative without any cancellation."""
    steps = 1e-20 * (np.abs(sums) + 1e-100)
    nudges = 1j * np.eye(len(sums))[:, :, None] * steps
    return smooth.function(*sums), np.array(
        [smooth.function(*(sums + n)).imag for n in nudges]
    ) / steps
