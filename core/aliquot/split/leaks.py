"""What crosses from one part to another: identical rows, groups, or stretches of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from aliquot.blocks.plan import Budget
from aliquot.split.keys import TIME, Keys
from aliquot.split.views import PART

Kind = Literal["identical rows", "shared groups", "overlapping time"]

_RECORD = np.dtype([("hash", "u8"), (PART, "u2"), ("rows", "u4")])
_BYTES_A_ROW = 300
"""The memory that counting a bucket may take."""


@dataclass(frozen=True)
class Leak:
    """The outcome of one check on one part. It is a leak if `rows` is not 0."""

    kind: Kind
    part: str
    rows: int
    """Those with a copy or a group in another part, or not later than every earlier part."""
    shared: int | None = None
    """How many different rows or groups those are."""
    distinct: int | None = None
    """How many the part has in all."""


@dataclass(frozen=True)
class Span:
    part: str
    first: Any
    last: Any


def shared_hashes(
    keys: Keys, key: str, kind: Kind, parts: Sequence[str], budget: Budget
) -> list[Leak]:
    """Equal hashes meet in the same bucket on disk, and one bucket is counted at a time."""
    buckets = keys.n_rows * _BYTES_A_ROW // budget.memory + 1
    for batch in keys.batches(key, PART):
        tally = batch.drop_nulls().group_by(pl.col(key).alias("hash"), PART).len("rows")
        pieces = tally.with_columns(bucket=pl.col("hash") % buckets).partition_by(
            "bucket", include_key=False, as_dict=True
        )
        for (bucket,), records in pieces.items():
            with (keys.folder / f"{key}-{bucket}").open("ab") as file:
                file.write(records.to_numpy(structured=True).astype(_RECORD).data)
    totals = np.zeros((3, len(parts)), np.int64)
    for path in list(keys.folder.glob(f"{key}-*")):
        totals += _count(np.fromfile(path, _RECORD), len(parts))
        path.unlink()
    return [Leak(kind, part, *own) for part, own in zip(parts, totals.T.tolist(), strict=True)]


def _count(records: np.ndarray, parts: int) -> np.ndarray:
    """For each part: the rows whose hash is in another too, those hashes, and all its hashes."""
    ordered = np.sort(records["hash"])
    repeats = pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])
    # Most hashes occur once, and need only be counted.
    is_repeated = pl.Series(records["hash"]).is_in(repeats.implode()).to_numpy()
    repeated = pl.DataFrame({name: records[name][is_repeated] for name in ("hash", PART, "rows")})
    each = repeated.group_by("hash", PART).agg(pl.col("rows").cast(pl.Int64).sum())
    shared = each.filter(pl.col("hash").is_duplicated())

    def by_part(labels: Any, weights: Any = None) -> np.ndarray:
        return np.bincount(labels, weights, parts).astype(np.int64)

    distinct = by_part(records[PART][~is_repeated]) + by_part(each[PART])
    return np.stack([by_part(shared[PART], shared["rows"]), by_part(shared[PART]), distinct])


def overlapping_times(keys: Keys, parts: Sequence[str]) -> tuple[list[Leak], list[Span]]:
    """The parts are meant to follow each other in the order given."""
    time = pl.col(TIME)
    ends = pl.concat(
        batch.group_by(PART).agg(first=time.min(), last=time.max())
        for batch in keys.batches(TIME, PART)
    )
    every = pl.DataFrame({PART: np.arange(len(parts), dtype=np.uint16)})
    spans = every.join(ends.group_by(PART).agg(pl.min("first"), pl.max("last")), PART, "left").sort(
        PART
    )
    reached = spans["last"].cum_max().forward_fill().shift()
    early = np.zeros(len(parts), np.int64)
    for batch in keys.batches(TIME, PART):
        labels = batch[PART].filter(batch[TIME] <= reached.gather(batch[PART]))
        early += np.bincount(labels, minlength=len(parts))
    return (
        [Leak("overlapping time", *own) for own in zip(parts, early.tolist(), strict=True)],
        [Span(parts[part], first, last) for part, first, last in spans.iter_rows()],
    )
