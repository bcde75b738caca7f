"""A hash of rows that no release of any library changes. The manual defines it: keep to that."""

import numpy as np
import polars as pl

from aliquot.engine.columns import STEP, Hashes, Integers, cells, mix
from aliquot.sampling.packing import to_array

_NULL = np.uint64(0x6E756C6C6E756C6C)
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}


def hash_positions(start: int, count: int, seed: int) -> Hashes:
    """A hash for each of `count` rows, the first of which is row `start`."""
    return mix(_seeded(seed) + np.arange(start, start + count, dtype=np.uint64) * STEP)


def hash_rows(rows: pl.DataFrame, seed: int) -> Hashes:
    hashes = _seeded(seed)
    for name in rows.columns:
        hashes = mix(hashes ^ _word(cells(rows, name)))
    return np.broadcast_to(hashes, rows.height)


def hash_keys(rows: pl.DataFrame, seed: int) -> pl.Series:
    """Like `hash_rows`, but null for a row whose cells are all null: it has no key."""
    hashes = pl.Series(hash_rows(rows, seed))
    if not all(values.has_nulls() for values in rows):
        return hashes
    return hashes.set(rows.select(pl.all_horizontal(pl.all().is_null())).to_series(), None)


def or_positions(hashes: pl.Series, start: int, seed: int) -> Hashes:
    """Rows without a key are not one group: each gets the hash of its position."""
    if hashes.has_nulls():
        positions = pl.Series(hash_positions(start, len(hashes), seed))
        hashes = hashes.zip_with(hashes.is_not_null(), positions)
    return hashes.to_numpy()


def nanoseconds(dtype: pl.DataType) -> int:
    """How long one step of a date, time or duration is."""
    return 86_400 * 10**9 if dtype == pl.Date else _NANOSECONDS[getattr(dtype, "time_unit", "ns")]


def _seeded(seed: int) -> Hashes:
    return mix(np.array([seed], np.uint64))


def _word(values: pl.Series) -> Hashes:
    """64 bits for each cell. A whole number gives the same ones in any type, text included."""
    if values.dtype.is_float():
        values = values.cast(pl.Float64).fill_nan(None)
    if values.has_nulls():
        words = np.full(len(values), _NULL)
        if values.count():
            words[values.is_not_null().to_numpy()] = _word(values.drop_nulls())
        return words
    dtype = values.dtype
    if dtype.is_integer() or dtype == pl.Boolean:
        return values.to_numpy().astype(np.uint64)
    if dtype.is_temporal():
        return _word(values.to_physical()) * np.uint64(nanoseconds(dtype))
    if dtype.is_float():
        whole = values.cast(pl.Int64, strict=False)
        return _whole_or(whole, whole == values, values.to_numpy().view(np.uint64))
    if dtype == pl.Struct:
        return hash_rows(values.struct.unnest(), 0)
    if dtype.is_nested():
        array = to_array(values)
        lengths = array.value_lengths().to_numpy().astype(np.int64)
        return _fold(_word(pl.Series(array.flatten())), lengths, lengths)
    if dtype == pl.Binary:
        return _bytes(values)
    text = values.cast(pl.String)
    if isinstance(dtype, pl.Decimal) and dtype.scale:
        text = text.str.strip_chars_end("0").str.strip_chars_end(".")
    whole = text.cast(pl.Int64, strict=False)
    return _whole_or(whole, whole.cast(pl.String) == text, _bytes(text))


def _whole_or(whole: pl.Series, is_whole: pl.Series, others: Hashes) -> Hashes:
    return np.where(is_whole.fill_null(False).to_numpy(), _word(whole.fill_null(0)), others)


def _bytes(values: pl.Series) -> Hashes:
    array = to_array(values.cast(pl.Binary))
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    padded = b"".join([data or b"", bytes(8)])
    lengths = np.diff(edges)
    counts = (lengths + 7) // 8
    starts = edges[:-1].repeat(counts) + 8 * _places(counts)
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))[starts]
    beyond = (starts + 8 - edges[1:].repeat(counts)).clip(0).astype(np.uint64)
    return _fold(words & (~np.uint64(0) >> np.uint64(8) * beyond), counts, lengths)


def _fold(words: Hashes, counts: Integers, lengths: Integers) -> Hashes:
    """One word for each run of `counts` words."""
    sums = np.zeros(len(words) + 1, np.uint64)
    mix(words ^ mix(_places(counts).astype(np.uint64))).cumsum(out=sums[1:])
    ends = counts.cumsum()
    return mix(sums[ends] - sums[ends - counts] + lengths.astype(np.uint64))


def _places(counts: Integers) -> Integers:
    places: Integers = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    return places
