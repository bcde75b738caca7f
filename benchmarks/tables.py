"""Seeded tables of many shapes, so that no figure rests on one that the code was tuned to."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.harness import WORK, scratch

SIZE = 10**9
"""About how many bytes the cells of one table take in memory."""
KINDS = ("integer", "float", "decimal", "date", "text")
_WORD_BYTES = 7


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@cache
def _words():
    rng, letters = np.random.default_rng(0), np.array(list("abcdefghijklmnopqrstuvwxyz"))
    return pl.Series(["".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(20_000)])


def _phrases(rng, count, words):
    """The words are as unevenly common as those of a language."""
    drawn = (_words()[(len(_words()) ** rng.random(count)).astype(int)] for _ in range(words))
    return pl.select(pl.concat_str(map(pl.lit, drawn), separator=" ")).to_series()


@dataclass(frozen=True)
class Column:
    kind: str
    values: int | None
    """How many different ones it draws from. None draws each cell anew."""
    words: int
    nulls: float
    zeros: float
    seed: int

    @classmethod
    def draw(cls, rng, kind, nulls, zeros):
        is_free = rng.random() < {"float": 0.8, "decimal": 0.6}.get(kind, 0.3)
        values = None if is_free else round(_log_uniform(rng, 2, 100_000))
        words = round(_log_uniform(rng, 2, 40) if is_free else _log_uniform(rng, 1, 3))
        nulls = rng.uniform(0, 0.6) if rng.random() < nulls else 0
        return cls(kind, values, words, nulls, zeros, int(rng.integers(2**32)))

    @property
    def cell_bytes(self):
        return 8 + (self.kind == "text") * _WORD_BYTES * self.words * (1 - self.nulls)

    def cells(self, rng, count):
        if self.values:
            skewed = (self.values + 1) ** rng.random(count) - 1
            cells = _pool(self)[skewed.astype(np.uint32)]
        else:
            cells = self.fresh(rng, count)
        if self.zeros and cells.dtype.is_numeric():
            cells = cells.scatter(np.flatnonzero(rng.random(count) < self.zeros), 0)
        if self.nulls:
            cells = pl.select(pl.when(pl.Series(rng.random(count) > self.nulls)).then(cells))[:, 0]
        return cells.cast(pl.Decimal(15, 2)) if self.kind == "decimal" else cells

    def fresh(self, rng, count):
        match self.kind:
            case "integer":
                return pl.Series(rng.integers(1, 10 * (self.values or 10**11), count))
            case "float":
                return pl.Series(rng.lognormal(0, 1, count) * rng.choice([-1, 1], count))
            case "decimal":
                return pl.Series(rng.lognormal(4, 1, count).round(2) + 0.01)
            case "date" if self.values:
                return pl.Series(rng.integers(10_000, 20_000, count)).cast(pl.Date)
            case "date":
                return pl.Series(rng.integers(16 * 10**14, 17 * 10**14, count)).cast(pl.Datetime)
        return _phrases(rng, count, self.words)


@cache
def _pool(column):
    return column.fresh(np.random.default_rng(column.seed), column.values)


@dataclass(frozen=True)
class Shape:
    seed: int
    columns: tuple[Column, ...]
    rows: int
    group_rows: int
    compression: str

    @classmethod
    def draw(cls, seed, size=SIZE):
        """5 to 300 columns in any mix of kinds. In a third of the tables most numbers are zero."""
        rng = np.random.default_rng(seed)
        kinds = rng.choice(KINDS, round(_log_uniform(rng, 5, 300)), p=rng.dirichlet([0.8] * 5))
        nulls, zeros = rng.random() ** 2, rng.uniform(0.5, 0.99) * (rng.random() < 1 / 3)
        return cls._of(seed, rng, [Column.draw(rng, str(k), nulls, zeros) for k in kinds], size)

    @classmethod
    def sparse(cls, seed, zeros, size=SIZE):
        """50 to 1,000 columns of integers and floats."""
        rng = np.random.default_rng(seed)
        kinds = rng.choice(KINDS[:2], round(_log_uniform(rng, 50, 1000)), p=rng.dirichlet([1, 1]))
        return cls._of(seed, rng, [Column.draw(rng, str(k), 0, zeros) for k in kinds], size)

    @classmethod
    def _of(cls, seed, rng, columns, size):
        rows = int(size / sum(column.cell_bytes for column in columns))
        group_rows = min(rows, round(_log_uniform(rng, 10_000, 1_000_000)))
        return cls(seed, tuple(columns), rows, group_rows, str(rng.choice(["snappy", "zstd"])))

    def __str__(self):
        counts = Counter(column.kind for column in self.columns)
        kinds = ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind])
        zeros = f", {zeros:.1%} zeros" if (zeros := self.columns[0].zeros) else ""
        return f"{self.rows:,} rows in groups of {self.group_rows:,}; {kinds}{zeros}"

    def frames(self):
        rng = np.random.default_rng((self.seed, 1))
        for start in range(0, self.rows, self.group_rows):
            count = min(self.group_rows, self.rows - start)
            yield pl.DataFrame(
                {f"{c.kind}_{i}": c.cells(rng, count) for i, c in enumerate(self.columns)}
            )

    def parquet(self):
        """As PyArrow writes it by default, but for the row groups and the compression."""
        path = WORK / f"table-{self.seed}-{self.rows}x{len(self.columns)}.parquet"
        if not path.exists():
            tables = (rows.to_arrow(compat_level=pl.CompatLevel.oldest()) for rows in self.frames())
            first = next(tables)
            with scratch() as folder:
                options = {"compression": self.compression}
                with pq.ParquetWriter(folder / path.name, first.schema, **options) as writer:
                    writer.write_table(first)
                    for table in tables:
                        writer.write_table(table)
                (folder / path.name).rename(path)
        return path
