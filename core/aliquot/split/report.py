"""The check of any parts, made here or elsewhere: their sizes, classes, drift and leaks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from aliquot.blocks.plan import Budget
from aliquot.columns import Floats, check_names
from aliquot.errors import AliquotError
from aliquot.results import Result, plain
from aliquot.sources.layout import Layout
from aliquot.sources.protocol import Source
from aliquot.sources.reader import Reader
from aliquot.split.drift import Drift, Spread, measure_drift
from aliquot.split.keys import GROUP, Batching, Keys, role_keys, survey
from aliquot.split.leaks import Leak, Span, overlapping_times, shared_hashes
from aliquot.split.mixed import Mixed, mixed_columns, respelled
from aliquot.split.recipe import Roles
from aliquot.split.strata import Strata
from aliquot.split.timeline import check_time
from aliquot.split.views import PART, stacked
from aliquot.tasks import Progress, part_of

_CONTENT = "content"
_SAMPLE_ROWS = 100_000
"""Of each part, unless that takes too much of the memory."""
_BALANCE = pl.Schema({"class": pl.String, "part": pl.String, "rows": pl.Int64, "share": pl.Float64})


@dataclass(frozen=True, repr=False)
class SplitReport(Result):
    sizes: dict[str, int]
    balance: pl.DataFrame
    """class, part, rows, and their share of the part."""
    drift: list[Drift]
    spreads: dict[str, Spread]
    checks: list[Leak]
    spans: list[Span]
    notes: list[str]

    @property
    def leaks(self) -> list[Leak]:
        return [check for check in self.checks if check.rows]

    @property
    def drifting(self) -> list[str]:
        return list(dict.fromkeys(drift.column for drift in self.drift if drift.drifts))

    @property
    def passed(self) -> bool:
        """Whether nothing leaks. Drift is no failure: a split by time is meant to show it."""
        return not self.leaks

    def __repr__(self) -> str:
        leaks = list(dict.fromkeys(leak.kind for leak in self.leaks))
        return f"SplitReport(sizes={self.sizes}, leaks={leaks}, drifting={self.drifting})"

    def to_frame(self) -> pl.DataFrame:
        """The drift of each column in each part but the first."""
        schema = {
            **dict.fromkeys(("column", "part"), pl.String),
            **dict.fromkeys(("distance", "low", "high", "p_value"), pl.Float64),
            "drifts": pl.Boolean,
        }
        rows = [
            (
                d.column,
                d.part,
                d.distance.value,
                d.distance.low,
                d.distance.high,
                d.p_value,
                d.drifts,
            )
            for d in self.drift
        ]
        return pl.DataFrame(rows, schema, orient="row")

    def to_json(self) -> str:
        return json.dumps({"passed": self.passed, **plain(self)}, ensure_ascii=False)


def check_parts(
    parts: Mapping[str, Source], roles: Roles, scratch: Path, budget: Budget, progress: Progress
) -> SplitReport:
    """Read every row once. All is exact but the drift of large parts, which a sample tells."""
    progress("Checking", 0.0)
    for part in parts.values():
        check_names(roles.columns, part.outline().schema)
    source, unshared = stacked(parts)
    reader, names = Reader(source), list(parts)
    mixed = mixed_columns([Reader(part).layout for part in parts.values()])
    keys, sample = survey(
        reader,
        partial(_extract, roles, mixed),
        scratch,
        Batching.of(reader, budget),
        lambda _, done: part_of(progress, 0, 0.8)("Checking", done),
        partial(_sample, _sampling_rates(parts, budget)),
    )
    if not keys.n_rows:
        raise AliquotError(f"{source.name} have no rows to compare.")
    counts = np.sum([np.bincount(b[PART], minlength=len(names)) for b in keys.batches(PART)], 0)
    sizes = dict(zip(names, counts.tolist(), strict=True))

    progress("Looking for leaks", 0.8)
    checks, spans = shared_hashes(keys, _CONTENT, "identical rows", names, budget), list[Span]()
    if roles.group:
        checks += shared_hashes(keys, GROUP, "shared groups", names, budget)
    if roles.time is not None:
        check_time(keys.layout[roles.time])
        overlaps, spans = overlapping_times(keys, names)
        checks += overlaps

    progress("Measuring drift", 0.95)
    balance, absences = _balance(keys, roles, names)
    notes = [note for note in (reader.account.rejection(),) if note] + absences
    if unshared:
        listed = ", ".join(map(repr, unshared[:8])) + (", ..." if len(unshared) > 8 else "")
        notes.append(f"Columns that some parts lack were not compared: {listed}.")
    # The columns that divide the parts differ by design, and were checked for leaks instead.
    others = [name for name in keys.layout.names if name not in (PART, roles.time, *roles.group)]
    compared = keys.layout.select(others)
    sample = respelled(sample, mixed, compared.of_kind("text"))
    drift, spreads = measure_drift(compared, sample, sizes)
    return SplitReport(sizes, balance, drift, spreads, checks, spans, notes)


def _extract(
    roles: Roles, mixed: Mixed, layout: Layout, rows: pl.DataFrame
) -> dict[str, pl.Series]:
    parsed_later = {roles.time, *(roles.stratify if roles.bins else ())}
    rows = respelled(rows, mixed, set(layout.names) - parsed_later)
    # Polars' own hash will do, as these never leave one run of the program.
    numbered = {str(i): rows[name] for i, name in enumerate(layout.names) if name != PART}
    keys = role_keys(roles, 0, layout, rows)
    return keys | {PART: rows[PART], _CONTENT: pl.DataFrame(numbered).hash_rows()}


def _sampling_rates(parts: Mapping[str, Source], budget: Budget) -> Floats:
    outlines = [part.outline() for part in parts.values()]
    room = budget.memory / (10 * len(parts))
    return np.array([min(_SAMPLE_ROWS / (o.rows or 1), room / (o.size or 1)) for o in outlines])


def _sample(rates: Floats, index: int, rows: pl.DataFrame) -> pl.DataFrame:
    coins = np.random.default_rng(index).random(rows.height)
    picked = rows.filter(pl.Series(coins < rates[rows[PART].to_numpy()]))
    # A copy, as filtered text would keep the whole batch's in memory.
    return pl.read_ipc(picked.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue())


def _balance(keys: Keys, roles: Roles, parts: list[str]) -> tuple[pl.DataFrame, list[str]]:
    if not roles.stratify:
        return _BALANCE.to_frame(), []
    strata = Strata.of(keys, roles)
    counts = np.zeros((len(strata), len(parts)), np.int64)
    for batch in keys.batches(PART, *strata.keys):
        np.add.at(counts.reshape(-1), strata.codes(batch) * len(parts) + batch[PART].to_numpy(), 1)
    stratum, part = np.indices(counts.shape).reshape(2, -1)
    columns = (
        pl.Series(strata.names).gather(stratum),
        pl.Series(parts).gather(part),
        counts.ravel(),
        (counts / counts.sum(axis=0).clip(1)).ravel(),
    )
    balance = pl.DataFrame(dict(zip(_BALANCE, columns, strict=True)), _BALANCE)
    return balance, strata.absences(counts, parts)
