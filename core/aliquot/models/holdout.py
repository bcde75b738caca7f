"""Which rows are for training, which decide when to stop, and which give the reported score.

Blocks are random samples, so whole ones can be held out. By group or by time, and where blocks are
few, every row gets a key instead, and two cuts through the keys divide each block in three.
So it is where the table has copies of rows, which share a key.
If the blocks hold only a sample, further ones from its source come after them.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import Literal

import numpy as np
import polars as pl

from aliquot.cleaning.fitting import Training, fitting_blocks
from aliquot.cleaning.view import CleanedBlocks
from aliquot.engine.columns import ROW, STEP, Floats, Hashes, Integers, cells, col, floats, mix
from aliquot.engine.executor import Executor, Progress, silent
from aliquot.errors import AliquotError
from aliquot.io.matrices import Array
from aliquot.io.reader import Reader
from aliquot.io.table import Table
from aliquot.models.copies import has_copies, is_drawn_from, row_hashes, share_their_target
from aliquot.models.features import Features
from aliquot.models.preprocessing import Converter, Preprocessor, far_notes, unreadable_notes
from aliquot.models.settings import Settings
from aliquot.sampling.aggregate import Aggregate, Batch, Sample, execute
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.further_rows import FurtherBlocks
from aliquot.sparse.vocabulary import as_categories, categories_of
from aliquot.stats.intervals import JACKKNIFE_GROUPS

Role = Literal["train", "validation", "test"]

_VALIDATION, _TEST = 0.1, 0.2
_FEWEST_BLOCKS, _FEWEST_FOLDS = 10, 5
_KEY_SAMPLE, _SAMPLE_BYTES = 100_000, 5 * 10**7
_MOST_EXCLUDED = 0.9
_TEST_BYTES = 5 * 10**8
_GROUP = "__aliquot_group__"
"""Holds the name of each row's group, which the parsed view may have lost."""


@dataclass(frozen=True)
class _Cuts:
    validation: float
    test: float
    """The keys at which each starts."""

    def holds(self, role: Role, keys: Floats) -> Array:
        edges = {
            "train": (-math.inf, self.validation),
            "validation": (self.validation, self.test),
            "test": (self.test, math.inf),
        }
        start, end = edges[role]
        return (start <= keys) & (keys < end)


class Holdout:
    def __init__(
        self,
        blocks: Blocks,
        names: list[str],
        target: str,
        settings: Settings,
        progress: Progress,
        *,
        has_test: bool,
    ) -> None:
        """With `has_test`, test rows come from elsewhere, and none are set aside here."""
        self.blocks, self._target, self._settings = blocks, target, settings
        self._names = [*names, ROW]
        self._shares: dict[Role, float] = {
            "validation": _VALIDATION,
            "test": _TEST * (not has_test),
        }
        self._order: list[int] = blocks.order(settings.seed).tolist()
        self._further: list[int] = []
        self._held: set[int] = set()
        self._excluded: tuple[list[str], Hashes] | None = None
        self.has_copies = self._has_copies(names) and self._has_copies(blocks.schema.names)
        self._hashed = names if self.has_copies else []
        self._key_names = [settings.key] if settings.key else self._hashed
        self._for_keys = [*dict.fromkeys([ROW, *self._key_names, *self._hashed])]
        self._cuts = self._cut() if self._key_names or len(blocks) < _FEWEST_BLOCKS else None
        if blocks.has_learned:
            self.blocks = blocks.fitted_on(self._for_rules(blocks))
        self.lacks_rows = not blocks.is_complete and blocks.base.original() is None
        """Whether the blocks are a sample, and its source has changed or is gone."""
        self.fetch_anew(progress)
        if not self.lacks_rows:
            self._further = list(range(len(blocks), len(blocks) + len(self._source)))

    def fetch_anew(self, progress: Progress) -> None:
        """Let go of the rows from the source. A later pass for them reports to `progress`."""
        self._source = FurtherBlocks(self.blocks, self._names, self._settings.seed, progress)

    def __getstate__(self) -> dict[str, object]:
        """A worker reads only the dataset's own blocks."""
        return vars(self) | {"_source": None}

    @property
    def spare(self) -> list[int]:
        """The blocks that can be trained on whatever is held out later."""
        if self._cuts:
            return self._order + self._further
        most = self._most("validation") + self._most("test")
        reserved = {*self._reserve("validation"), *self._reserve("test")}
        return self._order[: len(self._order) - most] + [
            index for index in self._further if index not in reserved
        ]

    @property
    def training(self) -> list[int]:
        """The blocks that have not been held out, the dataset's own first."""
        return [index for index in self._order + self._further if index not in self._held]

    def read(self, index: int, role: Role = "train") -> pl.DataFrame:
        """One block's parsed rows of a role, but for those without a target."""
        if index < len(self.blocks):
            return self._of_role(self._parsed(index, self._names), role)
        return self._of_role(self._labelled(self._source.read(index - len(self.blocks))), role)

    def loaders(self, indices: Sequence[int]) -> list[Callable[[], pl.DataFrame]]:
        """`read`, for any worker to call. Rows from the source are fetched now, and go with them."""
        own = len(self.blocks)
        self._source.fetch([index - own for index in indices if index >= own])
        return [partial(self.read, i) if i < own else self.read(i).clone for i in indices]

    def collect(self, indices: Sequence[int], progress: Progress = silent) -> pl.DataFrame:
        self.fetch_anew(progress)
        frames: list[pl.DataFrame] = list(Executor().map(call, self.loaders(indices)))
        self.fetch_anew(silent)
        return pl.concat(frames)

    def hold(self, role: Role, rows: int) -> pl.DataFrame:
        """Set aside about this many rows, or the role's share of a smaller table."""
        pool = [index for index in reversed(self._order) if index not in self._held]
        pool = (
            pool + self._further if self._cuts else pool[: self._most(role)] + self._reserve(role)
        )
        frames = read_until(partial(self.read, role=role), pool, lambda read: height(read) >= rows)
        self._held.update(() if self._cuts else pool[: len(frames)])
        if not height(frames):
            raise AliquotError(
                f"Too few rows have a value of {self._target!r} to hold some out for {role}."
            )
        return pl.concat(frames)

    def keep_apart(self, test: pl.DataFrame, names: list[str], origin: str) -> None:
        """See that no member learns from the rows of a test table."""
        hashes, own = row_hashes(test, names), row_hashes(self._sample(names), names)
        if self.has_copies and np.isin(own, hashes).mean() <= _MOST_EXCLUDED:
            self._excluded = names, np.unique(hashes)
        elif self.has_copies or is_drawn_from(hashes, own):
            raise AliquotError(
                f"Rows of {origin} are in the training table too, so the score would be too good. "
                "Train on the split's other part, or drop duplicates before splitting."
            )

    def folds(self, rows: pl.DataFrame) -> Integers | None:
        """Sets of rows that vary independently: whole groups, or stretches of time. None if few."""
        if not self._key_names or not set(self._key_names) <= set(rows.columns):
            return np.arange(rows.height) % JACKKNIFE_GROUPS
        _, places = np.unique(self._keys(rows), return_inverse=True)
        folds = places * JACKKNIFE_GROUPS // (places.max() + 1)
        return folds if len(np.unique(folds)) >= _FEWEST_FOLDS else None

    def _for_rules(self, cleaned: Blocks) -> Training:
        """The rows that fill values and outlier bounds may be learnt from."""
        among = fitting_blocks(cleaned, 1, np.array(self.spare))
        if self._cuts is None:
            return Training(among)
        # Rows that a rule drops must have their say in fitting it, so none is dropped here.
        view = CleanedBlocks.of(cleaned.base, cleaned.rules, "predict")
        rows = self._parse(view, view.collect(among, self._for_keys))
        ours = rows[ROW].filter(self._cuts.holds("train", self._keys(rows))).implode()
        return Training(among, lambda numbers: numbers.is_in(ours))

    def _sample(self, names: list[str]) -> pl.DataFrame:
        def is_enough(frames: list[pl.DataFrame]) -> bool:
            size = height(frames) * frames[0].estimated_size() / max(frames[0].height, 1)
            return height(frames) >= _KEY_SAMPLE or size >= _SAMPLE_BYTES

        def read(index: int) -> pl.DataFrame:
            return self.blocks.schema.parse(self.blocks.read(index, names))

        return pl.concat(read_until(read, self._order, is_enough) or [pl.DataFrame(schema=names)])

    def _has_copies(self, names: list[str]) -> bool:
        sample = self._sample(names)
        share = sample.height / max(self.blocks.table_rows, 1)
        return has_copies(sample, names, share) and share_their_target(sample, names, self._target)

    def _most(self, role: Role) -> int:
        return round(self._shares[role] * len(self._order))

    def _reserve(self, role: Role) -> list[int]:
        """The role's share of the further blocks, spread out so that one pass serves all roles."""
        places = {"validation": (7,), "test": (8, 9)}[role] if self._shares[role] else ()
        return [index for place, index in enumerate(self._further) if place % 10 in places]

    def _of_role(self, rows: pl.DataFrame, role: Role) -> pl.DataFrame:
        if self._excluded and role == "train":
            names, hashes = self._excluded
            rows = rows.filter(~np.isin(row_hashes(rows, names), hashes))
        return rows.filter(self._cuts.holds(role, self._keys(rows))) if self._cuts else rows

    def _parsed(self, index: int, names: list[str]) -> pl.DataFrame:
        return self._labelled(self.blocks.read(index, names))

    def _labelled(self, stored: pl.DataFrame) -> pl.DataFrame:
        rows = self._parse(self.blocks, stored)
        is_whole = not cells(rows, self._target).has_nulls()
        return rows if is_whole else rows.filter(col(self._target).is_not_null())

    def _parse(self, blocks: Blocks, stored: pl.DataFrame) -> pl.DataFrame:
        rows, group = blocks.schema.parse(stored), self._settings.group
        if not group:
            return rows
        return rows.hstack(
            [categories_of(blocks.schema[group], cells(stored, group)).alias(_GROUP)]
        )

    def _keys(self, rows: pl.DataFrame) -> Floats:
        """NaN, which no role takes, for a row without a time. A row without a group is its own."""
        settings = self._settings
        if settings.time:
            return floats(cells(rows, settings.time))
        numbers = rows[ROW].to_numpy() if ROW in rows.columns else np.arange(rows.height)
        if self._hashed and set(self._hashed) <= set(rows.columns):
            numbers = row_hashes(rows, self._hashed)
        own = _scatter(numbers, settings.seed)
        if not settings.group:
            return own
        groups = as_categories(cells(rows, _GROUP if _GROUP in rows else settings.group))
        names = groups.drop_nulls().unique()
        digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
        keys = _scatter(np.frombuffer(digests, "<u8"), settings.seed)
        shared = groups.replace_strict(names, keys, default=None, return_dtype=pl.Float64)
        return np.where(groups.is_null().to_numpy(), own, shared.to_numpy())

    def _cut(self) -> _Cuts:
        key = self._settings.key
        read = partial(self._parsed, names=[*dict.fromkeys([self._target, *self._for_keys])])
        sample = read_until(read, self._order, lambda frames: height(frames) >= _KEY_SAMPLE)
        found = self._keys(pl.concat(sample)) if sample else np.empty(0)
        keys, counts = np.unique(found[~np.isnan(found)], return_counts=True)
        has_test = self._shares["test"] > 0
        if len(keys) < 2 + has_test:
            what = f"distinct values of {key!r}" if key else "rows"
            raise AliquotError(
                f"There are {len(keys)} {what} with a value of {self._target!r}. Training, "
                "stopping and testing each need their own."
            )
        before = (counts.cumsum() - counts) / counts.sum()
        test = max(2, int(np.abs(before - 1 + _TEST).argmin())) if has_test else len(keys)
        validation = int(np.abs(before - 1 + sum(self._shares.values())).argmin())
        return _Cuts(keys[min(max(validation, 1), test - 1)], keys[test] if has_test else math.inf)


def read_until(
    read: Callable[[int], pl.DataFrame],
    indices: Sequence[int],
    is_enough: Callable[[list[pl.DataFrame]], bool],
) -> list[pl.DataFrame]:
    frames = []
    for index in indices:
        frames.append(read(index))
        if is_enough(frames):
            break
    return frames


def height(frames: list[pl.DataFrame]) -> int:
    return sum(frame.height for frame in frames)


def _scatter(numbers: Array, seed: int) -> Floats:
    """Each number gets a place from 0 to 1 that looks random, and always the same."""
    return np.asarray(
        mix(numbers.astype(np.uint64) + np.uint64(seed * int(STEP) % 2**64)) / 2.0**64
    )


def read_test(
    table: Table,
    blocks: Blocks,
    preprocessor: Preprocessor,
    features: Features,
    target: str,
    settings: Settings,
) -> tuple[pl.DataFrame, list[str]]:
    """A test table's rows that have a target, or as large a sample as fits, and notes on them."""
    preprocessor = preprocessor.for_table(table)
    source = preprocessor.source(table)
    if _files(table, source) & _files(blocks, blocks.base.original()):
        raise AliquotError(
            f"{table.name} is the training table, or shares files with it. Give other test rows."
        )
    reader, names = (
        Reader(source.whole()),
        [target, *features.columns, *filter(None, [settings.key])],
    )
    share = min(1, _TEST_BYTES / max(reader.info.size, 1))

    def aggregate() -> _TestRows:
        converter = preprocessor.bind(reader.schema, table.name, names, "clean")
        return _TestRows(converter, target, share, settings.seed)

    frames, unreadable = execute(reader, aggregate, executor=Executor())
    if not frames:
        raise AliquotError(f"No row of {table.name} has a value of {target!r} to test on.")
    rows = pl.concat(frames)
    notes = [
        *filter(None, [reader.log.rejection()]),
        *preprocessor.spelling_notes(source, names),
        *unreadable_notes(unreadable),
        *features.unknown_notes(features.count_unknown(rows), rows.height),
        *far_notes(features.count_far(rows, aggregate().converter.edited), rows.height),
    ]
    return rows, [f"In the test table, {note[0].lower()}{note[1:]}" for note in notes]


def _files(*tables: Table | None) -> set[object]:
    return {path.resolve() for table in tables if table is not None for path in table.paths}


_Labelled = tuple[list[pl.DataFrame], Counter[str]]
"""Rows that have a target, and by column how many cells could not be read."""


@dataclass
class _TestRows(Aggregate[_Labelled, _Labelled]):
    converter: Converter
    target: str
    share: float
    seed: int

    def partial(self, batch: Batch) -> _Labelled:
        stored = batch.stored()
        drawn = stored if self.share == 1 else stored.sample(fraction=self.share, seed=self.seed)
        rows, unreadable = self.converter(drawn)
        labelled = rows.filter(col(self.target).is_not_null())
        return [labelled] if labelled.height else [], unreadable

    def merge(self, a: _Labelled, b: _Labelled) -> _Labelled:
        return a[0] + b[0], a[1] + b[1]

    def result(self, state: _Labelled, sample: Sample) -> _Labelled:
        return state
