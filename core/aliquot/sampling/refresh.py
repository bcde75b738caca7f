"""What a refresh takes over from an earlier dataset: all that it knows of the unchanged parts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from propcache.api import cached_property

from aliquot.engine.columns import Floats, cells
from aliquot.errors import DatasetError
from aliquot.io.checksums import load_versioned
from aliquot.io.inference import TypeStats
from aliquot.io.read_log import PartLog
from aliquot.io.schema import Column, TableSchema
from aliquot.sampling.blocks import Blocks
from aliquot.sampling.column_stats import BlockStats
from aliquot.sampling.groups import Groups
from aliquot.sampling.manifest import Sampling, decode_schema
from aliquot.sampling.packed_batch import PackedBatch
from aliquot.sampling.packing import pack, restore
from aliquot.sampling.sketches import DistinctSketch, TableSketch, TailSketch
from aliquot.sampling.summary import (
    CANDIDATES,
    HASHES,
    PART_EXTREMES,
    PART_STATS,
    PARTS,
    HashesByPart,
    Part,
    PartsFile,
    Renumbering,
    Summary,
    first_rows,
    libraries,
    slot_starts,
)

_FEWEST_HASHES = 256
_FAR_OUT = 8
"""How many standard deviations from the mean an extreme lies in a tail that counts as heavy."""


class Stale(Exception):
    """What was kept of the unchanged parts is not enough, so they have to be read again."""


@dataclass(frozen=True)
class Unchanged:
    """Those parts of an earlier dataset's table that still have their versions."""

    blocks: Blocks
    sampling: Sampling
    file: PartsFile
    parts: dict[str, Part]

    @classmethod
    def of(cls, blocks: Blocks, versions: Mapping[str, str | None]) -> Self:
        if (sampling := blocks.manifest.sampling) is None:
            raise Stale
        file = load_versioned(PartsFile, blocks.run / PARTS, DatasetError, "")
        now, places = list(versions.items()), {name: at for at, name in enumerate(versions)}
        parts = {
            name: part
            for name, part in file.parts.items()
            if name in places
            and None not in part.versions.values()
            and now[places[name] : places[name] + len(part.versions)] == [*part.versions.items()]
        }
        if not parts or file.libraries != libraries():
            raise Stale
        return cls(blocks, sampling, file, parts)

    @cached_property
    def logs(self) -> dict[str, PartLog]:
        rejects, logs = self.blocks.rejects(), {}
        schemas = {own: decode_schema(own) for own in {p.arrow_schema for p in self.parts.values()}}
        for name, part in self.file.parts.items():
            own, rejects = rejects[: part.rejected_rows], rejects[part.rejected_rows :]
            if name in self.parts:
                types = TypeStats(schemas[part.arrow_schema], part.matches, part.digits)
                logs[name] = PartLog(types, part.rows, part.empty_rows, own, list(part.versions))
        return logs

    def now(self, summary: Summary) -> dict[str, int]:
        """Where they start in the refreshed table."""
        return {n: first for n, first in first_rows(summary.parts).items() if n in self.parts}

    def summary(self, schema: TableSchema, row_bytes: int) -> Summary:
        """In a schema that may have gained or lost columns."""
        old = self.blocks.schema
        if any(column != old[column.name] for column in schema if column.name in old):
            raise Stale
        every = BlockStats.from_frames(old, *map(self.blocks.side, (PART_STATS, PART_EXTREMES)))
        places = [place for place, name in enumerate(self.file.parts) if name in self.parts]
        stats = every.of_blocks(np.array(places, np.int64)).with_schema(schema)
        earlier = restore(self.blocks.side(CANDIDATES), old)
        left = Renumbering.of(slot_starts(self.file.parts), slot_starts(self.parts))
        candidates = left.apply(earlier, schema)
        hashes = self._hashes(schema)
        sketch = TableSketch.empty(schema, self.file.tail_size)
        sketch = replace(
            sketch,
            distinct=self._distinct(sketch, hashes, stats),
            tails=self._tails(sketch, candidates, earlier, stats),
            nullable=frozenset(c.name for c in schema if c.name not in old) | self.file.nullable,
        ).watching(self._groups(schema), row_bytes)
        by_part = {name: [stats.of_blocks(np.array([i]))] for i, name in enumerate(self.parts)}
        parts = dict(self.parts)
        return Summary(sketch, self.file.slots, parts, by_part, {}, hashes, [candidates])

    def _hashes(self, schema: TableSchema) -> HashesByPart:
        live, found = np.zeros(self.file.slots // 64 + 1, np.uint64), {}
        for part in self.parts.values():
            live[part.slot // 64] |= np.uint64(1 << part.slot % 64)
        for column, word, hashes, bits in zip(*self.blocks.side(HASHES), strict=True):
            left = bits.to_numpy() & live[word]
            if column in schema and left.any():
                found[column, word] = [(hashes.to_numpy()[left > 0], left[left > 0])]
        return found

    def _distinct(
        self, empty: TableSketch, hashes: HashesByPart, stats: BlockStats
    ) -> dict[str, DistinctSketch]:
        found = dict(empty.distinct)
        for name in found.keys() & self.file.hash_limits.keys():
            if stats[name].count:
                found[name] = replace(found[name], limit=self.file.hash_limits[name])
        for (name, _), [(own, _)] in hashes.items():
            found[name] = found[name].add(own)
        for sketch in found.values():
            if sketch.is_partial and len(sketch.hashes) < max(_FEWEST_HASHES, sketch.size // 4):
                raise Stale
        return found

    def _tails(
        self, empty: TableSketch, rows: pl.DataFrame, earlier: pl.DataFrame, stats: BlockStats
    ) -> dict[str, tuple[TailSketch, TailSketch]]:
        """Only rows beyond the earlier cutoffs are at hand, so those fill the sketches up."""
        tails = dict(empty.tails)
        for name in tails.keys() & self.file.tail_cutoffs.keys():
            if not (own := stats[name]).count:
                continue
            now, before = (_numbers(empty.schema[name], frame) for frame in (rows, earlier))
            ends = []
            for side, sign in enumerate((-1, 1)):
                tail, cutoff = tails[name][side], self.file.tail_cutoffs[name][side]
                end, beyond = sign * stats.bounds(name)[side], sign * now[sign * now > cutoff]
                is_lost = end < cutoff or 10 * len(beyond) < (sign * before > cutoff).sum()
                if is_lost and end - sign * own.moments.mean > _FAR_OUT * own.moments.std:
                    raise Stale
                filling = np.full(tail.size if cutoff > -np.inf else 0, min(cutoff, end))
                ends.append(tail.add(np.concatenate([beyond, filling])))
            tails[name] = ends[0], ends[1]
        return tails

    def _groups(self, schema: TableSchema) -> dict[str, Groups]:
        old, rows = self.blocks.schema, sum(part.rows for part in self.parts.values())
        gone = [part for name, part in self.file.parts.items() if name not in self.parts]
        found = {}
        for name, groups in self.blocks.groups.items():
            for part in gone:
                groups = groups.without(part.groups.get(name, [(None, part.rows)]))
            if name in schema:
                found[name] = groups.with_numbers(old.of_kind("number"), schema.of_kind("number"))
        blank = Groups([None], np.array([rows]), np.array([False]), np.empty((1, 3, 0)))
        added = [c.name for c in schema if c.name not in old and c.kind != "other"]
        return found | dict.fromkeys(added, blank[blank.counts > 0])


def _numbers(column: Column, rows: pl.DataFrame) -> Floats:
    packed = pack(cells(rows, column.name).to_frame())
    return PackedBatch(TableSchema((column,)), packed).numbers(0)
