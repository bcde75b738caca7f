"""A split's first pass, which spills the few keys that decide the parts, and the keys' hash."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import numpy.typing as npt
import polars as pl
import polars.selectors as cs

from aliquot.engine.columns import STEP, Hashes, Integers, cells, check_names, mix
from aliquot.io.schema import TableSchema
from aliquot.sampling.aggregate import Aggregate, Batch, Sample
from aliquot.sampling.packing import to_array
from aliquot.splitting.config import Roles

PARTITION_ROWS = 50_000
"""Parts are assigned in runs of this many source rows, however the table is read."""
GROUP, TIME = "group", "time"

Labels = npt.NDArray[np.uint16]
"""The number of each row's part."""

_NULL = np.uint64(0x6E756C6C6E756C6C)
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}


@dataclass(frozen=True)
class Keys:
    schema: TableSchema
    """That of the columns which the keys were taken from."""
    folder: Path
    heights: list[int]
    """The rows of each batch."""
    sample: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def n_rows(self) -> int:
        return sum(self.heights)

    @property
    def partition_starts(self) -> range:
        return range(0, self.n_rows, PARTITION_ROWS)

    @property
    def partition_sizes(self) -> Integers:
        return np.diff([*self.partition_starts, self.n_rows])

    def batches(self, *names: str) -> Iterator[pl.DataFrame]:
        for index, height in enumerate(self.heights):
            if height:
                with (self.folder / str(index)).open("rb") as file:
                    yield pl.read_ipc(file, columns=list(names))

    def partitions(self, *names: str) -> Iterator[pl.DataFrame]:
        return rebatch(self.batches(*names), self.partition_sizes.tolist())


@dataclass(frozen=True)
class _State:
    heights: list[int]
    sample: pl.DataFrame
    keys: bytes = b""
    """One batch's, on their way from a worker to the local disk."""


@dataclass
class KeyPass(Aggregate[_State, Keys]):
    """Spills each batch's `keys` into a local folder. By itself it only counts the rows."""

    folder: Path

    def keys(self, schema: TableSchema, rows: pl.DataFrame) -> dict[str, pl.Series]:
        return {}

    def sample(self, index: int, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows to keep in memory."""
        return pl.DataFrame()

    def partial(self, batch: Batch) -> _State:
        rows, file = batch.stored(), io.BytesIO()
        if batch.index < 0:
            return _State([], pl.DataFrame())
        if rows.height and (keys := self.keys(batch.schema, rows)):
            pl.DataFrame(keys).write_ipc(file, compat_level=pl.CompatLevel.oldest())
        return _State([rows.height], self.sample(batch.index, rows), file.getvalue())

    def merge(self, a: _State, b: _State) -> _State:
        if b.keys:
            (self.folder / str(len(a.heights))).write_bytes(b.keys)
        return _State(a.heights + b.heights, a.sample.vstack(b.sample))

    def result(self, state: _State, sample: Sample) -> Keys:
        return Keys(sample.schema, self.folder, state.heights, state.sample)


def role_keys(
    roles: Roles, seed: int, schema: TableSchema, rows: pl.DataFrame
) -> dict[str, pl.Series]:
    """Each row's classes, the hash of its group, and its time, under names of our own."""
    keys = {}
    for key, name in class_keys(roles).items():
        is_binned = roles.bins and schema[name].kind in ("number", "time")
        keys[key] = (
            schema[name].parse(cells(rows, name)) if is_binned else _name(schema, rows, name)
        )
    if roles.group:
        keys[GROUP] = hash_keys(identities(schema, rows, roles.group), seed)
    if roles.time is not None:
        keys[TIME] = schema[roles.time].parse(cells(rows, roles.time))
    return keys


def class_keys(roles: Roles) -> dict[str, str]:
    return {f"class {position}": name for position, name in enumerate(roles.stratify)}


def identities(schema: TableSchema, rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({str(i): _name(schema, rows, name) for i, name in enumerate(names)})


def _name(schema: TableSchema, rows: pl.DataFrame, name: str) -> pl.Series:
    """Cells as names of things. Unlike in the parsed view, `A7` among numbers is not null."""
    column, values = schema[name], cells(rows, name)
    if column.kind == "text":
        values = values.cast(pl.String)
    is_missing = column.is_missing(values)
    return values.zip_with(~is_missing, values.clear(1)) if is_missing.any() else values


def key_cells(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Only an empty cell is no key: whether `NA` is one would depend on the rows around it."""
    check_names(key, rows.columns)
    own = pl.DataFrame({str(position): rows[name] for position, name in enumerate(key)})
    return own.with_columns(cs.string().replace("", None), cs.float().fill_nan(None))


def rebatch(frames: Iterable[pl.DataFrame], heights: Iterable[int]) -> Iterator[pl.DataFrame]:
    """The same rows in frames of other heights."""
    frames = iter(frames)
    held = next(frames)
    for height in heights:
        while held.height < height:
            held = held.vstack(next(frames))
        yield held[:height].rechunk()
        held = held[height:]


# No release of any library changes the hashes below. The manual defines them: keep to that.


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
