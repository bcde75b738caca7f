"""What a pass keeps of each file, or other part, of a table, so that a refresh need not read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa
from pydantic import BaseModel

from aliquot.engine.columns import ROW, Hashes, Integers
from aliquot.io.checksums import dump_versioned
from aliquot.io.inference import MatchCounts
from aliquot.io.read_log import PartLog
from aliquot.io.schema import TableSchema
from aliquot.io.spellings import Digits
from aliquot.io.storage import AnyPath
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.manifest import decode_schema, encode_schema
from aliquot.sampling.packed_batch import Value
from aliquot.sampling.packing import to_array, write_frame
from aliquot.sampling.sketches import TableSketch
from aliquot.sampling.tail_index import TailIndex

PARTS = "parts.json"
PART_STATS, PART_EXTREMES = "part-stats.parquet", "part-extremes.parquet"
HASHES, CANDIDATES = "hashes.parquet", "candidates.parquet"
_NONE = np.empty(0, np.uint64)
_LOOSE = 64
"""How many batches' states may wait to be merged."""


HashesByPart = dict[tuple[str, int], list[tuple[Hashes, Hashes]]]
"""By column and word: hashes with their parts. Slot `s` is bit `s % 64` of the word `s // 64`."""


class Part(BaseModel):
    slot: int
    versions: dict[str, str | None] = {}
    """Its own, and those of any small parts that follow it and count as one with it."""
    rows: int = 0
    empty_rows: int = 0
    rejected_rows: int = 0
    notes: Sequence[str] = ()
    arrow_schema: str = ""
    matches: Mapping[str, MatchCounts] = {}
    digits: Mapping[str, Digits] = {}
    groups: dict[str, list[tuple[Value, int]]] = {}


class PartsFile(BaseModel, ser_json_inf_nan="constants"):
    format_version: int = 1
    libraries: str
    slots: int
    parts: dict[str, Part]
    hash_limits: dict[str, int]
    nullable: frozenset[str]
    tail_size: int
    tail_cutoffs: dict[str, tuple[float, float]]


@cache
def libraries() -> str:
    """Polars' hashes, and the spellings that were tried on text, differ between releases."""
    return f"aliquot {version('aliquot')}, polars {pl.__version__}"


@dataclass
class Summary:
    """Of the parts that have been read. It grows a batch at a time, and can lose whole parts."""

    sketch: TableSketch
    slots: int = 0
    """How many parts there have ever been."""
    parts: dict[str, Part] = field(default_factory=dict)
    _stats: dict[str, list[BlockStats]] = field(default_factory=dict)
    _counts: dict[str, dict[str, dict[Value, int]]] = field(default_factory=dict)
    _hashes: HashesByPart = field(default_factory=dict)
    _candidates: list[pl.DataFrame] = field(default_factory=list)
    """Whole rows, among which are all that the tail index may want, numbered by `_start`."""

    @property
    def schema(self) -> TableSchema:
        return self.sketch.schema

    def add(self, name: str, sketch: TableSketch, stats: BlockStats) -> None:
        """A batch of one part."""
        if name not in self.parts:
            self.parts[name] = Part(slot=self.slots)
            self._stats[name], self._counts[name] = [], {}
            self.slots += 1
        self.sketch = self.sketch.merge(sketch)
        self._stats[name].append(stats)
        if len(self._stats[name]) > _LOOSE:
            self._stats[name] = [self._stats_of(name)]
        for key in self.sketch.groups:
            counts, own = self._counts[name].setdefault(key, {}), sketch.groups[key]
            for value, count in zip(own.values, own.counts.tolist(), strict=True):
                counts[value] = counts.get(value, 0) + count
        word, bit = divmod(self.parts[name].slot, 64)
        for column, distinct in sketch.distinct.items():
            if len(distinct.hashes):
                entries = self._hashes.setdefault((column, word), [])
                entries.append((distinct.hashes, np.array(1 << bit, np.uint64)))
                if len(entries) > _LOOSE or bit == 63:
                    self._merged_hashes(column, word)

    def add_candidates(self, name: str, rows: pl.DataFrame, first: int) -> None:
        """Rows of a part, whose numbers count from its row `first`."""
        self._candidates.append(rows.with_columns(rows[ROW] + (first + _start(self.parts[name]))))
        wanted = 2 * len(self.sketch.tails) * self._tail_size + self.sketch.rare_rows
        if sum(map(len, self._candidates[1:])) > wanted or len(self._candidates) > _LOOSE:
            self.candidates()

    def _merged_hashes(self, column: str, word: int) -> tuple[Hashes, Hashes]:
        """Of those that are still in the sketch."""
        sketch = self.sketch.distinct[column]
        bits = np.zeros(len(sketch.hashes), np.uint64)
        for hashes, own in self._hashes[column, word]:
            is_in = hashes <= np.uint64(sketch.cutoff)
            bits[np.searchsorted(sketch.hashes, hashes[is_in])] |= own[is_in] if own.ndim else own
        self._hashes[column, word] = [(sketch.hashes[bits > 0], bits[bits > 0])]
        return self._hashes[column, word][0]

    @property
    def _tail_size(self) -> int:
        return max((low.size for low, _ in self.sketch.tails.values()), default=0)

    def candidates(self) -> pl.DataFrame:
        rows = pl.concat([no_rows(self.schema), *self._candidates], rechunk=True)
        self._candidates = [TailIndex.widest(self.sketch).among(rows)]
        return self._candidates[0]

    def numbered_candidates(self) -> pl.DataFrame:
        """With their numbers in the table."""
        renumbering = Renumbering.of(slot_starts(self.parts), first_rows(self.parts))
        return renumbering.apply(self.candidates(), self.schema)

    def _stats_of(self, name: str) -> BlockStats:
        own = self._stats[name]
        return own[0] if len(own) == 1 else BlockStats.join(self.schema, own).total()

    def stats(self) -> BlockStats:
        """With each part in the place of a block."""
        return BlockStats.join(self.schema, map(self._stats_of, self.parts))

    def finish(
        self,
        logs: Mapping[str, PartLog],
        versions: Mapping[str, str | None],
        notes: Mapping[str, Sequence[str]],
    ) -> None:
        """Take in how the new parts were read, and put all in the table's order."""
        names, places = list(versions), {name: place for place, name in enumerate(versions)}
        encoded = cache(lambda columns: encode_schema(pl.Schema(columns)))
        for name, log in logs.items():
            members = names[places[name] : places[log.members[-1]] + 1]
            self.parts[name] = Part(
                versions={member: versions[member] for member in members},
                slot=self.parts[name].slot,
                rows=log.rows,
                empty_rows=log.empty_rows,
                rejected_rows=log.rejects.height,
                notes=[note for member in members for note in notes.get(member, ())],
                arrow_schema=encoded(tuple(log.types.schema.items())),
                matches=log.types.matches,
                digits=log.types.digits,
                groups={key: list(own.items()) for key, own in self._counts[name].items()},
            )
        self.parts = {name: self.parts[name] for name in versions if name in self.parts}

    def names(self) -> list[str]:
        """The columns, in the order in which the parts bring them."""
        schemas = dict.fromkeys(part.arrow_schema for part in self.parts.values())
        return list(dict.fromkeys(name for own in schemas for name in decode_schema(own)))

    def _hash_frame(self) -> pl.DataFrame:
        keys = sorted(self._hashes)
        merged = [self._merged_hashes(*key) for key in keys]
        edges = to_array(np.cumsum([0, *(len(hashes) for hashes, _ in merged)]))
        lists = {
            name: pa.LargeListArray.from_arrays(edges, to_array(np.concatenate([_NONE, *own])))
            for name, own in (("hashes", [h for h, _ in merged]), ("bits", [b for _, b in merged]))
        }
        named = pl.DataFrame(keys, {"column": pl.String, "word": pl.Int64}, orient="row")
        return named.hstack(pl.DataFrame(lists))

    def write(self, run: AnyPath) -> None:
        stats, sketch = self.stats(), self.sketch
        write_frame(stats.to_frame(), run / PART_STATS)
        write_frame(stats.extremes, run / PART_EXTREMES)
        write_frame(self._hash_frame(), run / HASHES)
        write_frame(self.candidates(), run / CANDIDATES)
        for part in self.parts.values():
            part.groups = {key: own for key, own in part.groups.items() if key in sketch.groups}
        cutoffs = sketch.cutoffs()
        file = PartsFile(
            libraries=libraries(),
            slots=self.slots,
            parts=self.parts,
            hash_limits=cutoffs.hashes,
            nullable=sketch.nullable,
            tail_size=cutoffs.tail_size,
            tail_cutoffs=cutoffs.tails,
        )
        (run / PARTS).write_bytes(dump_versioned(file))


def no_rows(schema: TableSchema) -> pl.DataFrame:
    return schema.numbered.to_frame()


def _start(part: Part) -> int:
    """A number for its first row that stays as other parts come and go."""
    return part.slot << 40


def slot_starts(parts: Mapping[str, Part]) -> dict[str, int]:
    return {name: _start(part) for name, part in parts.items()}


def first_rows(parts: Mapping[str, Part]) -> dict[str, int]:
    """The number of each part's first row."""
    sizes = np.array([part.rows for part in parts.values()], np.int64)
    return dict(zip(parts, (sizes.cumsum() - sizes).tolist(), strict=True))


@dataclass(frozen=True)
class Renumbering:
    """Where each of a table's parts started, and where it starts now; -1 if it is gone."""

    before: Integers
    now: Integers

    @classmethod
    def of(cls, before: Mapping[str, int], now: Mapping[str, int]) -> Self:
        names = sorted(before, key=before.__getitem__)
        return cls(*(np.array([at.get(n, -1) for n in names], np.int64) for at in (before, now)))

    def apply(self, rows: pl.DataFrame, schema: TableSchema) -> pl.DataFrame:
        """The rows that are left, with nulls in the columns that they lack."""
        old = rows[ROW].to_numpy()
        part = np.searchsorted(self.before, old, side="right") - 1
        present = set(rows.columns)
        columns = {
            column.name: rows.get_column(column.name)
            if column.name in present
            else pl.Series(dtype=column.dtype).clear(rows.height)
            for column in schema
        }
        moved = pl.DataFrame({**columns, ROW: old + (self.now - self.before)[part]})
        return moved if (self.now >= 0).all() else moved.filter(self.now[part] >= 0)
