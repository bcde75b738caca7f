"""The check of any parts, made here or elsewhere: their sizes, classes, drift and leaks."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from aliquot.engine.columns import Floats, cells, check_names
from aliquot.engine.executor import Progress, part_of
from aliquot.engine.formatting import listed
from aliquot.engine.limits import Budget
from aliquot.engine.results import Result, plain
from aliquot.errors import AliquotError
from aliquot.io import spellings
from aliquot.io.reader import Reader
from aliquot.io.schema import TableSchema
from aliquot.io.table import Table
from aliquot.io.views import PART, stacked
from aliquot.sampling.aggregate import execute
from aliquot.splitting.assignment import check_time
from aliquot.splitting.config import Roles
from aliquot.splitting.keys import GROUP, TIME, KeyPass, Keys, role_keys
from aliquot.splitting.strata import Strata
from aliquot.stats.drift import Distribution, Drift, measure_drift

Kind = Literal["identical rows", "shared groups", "overlapping time"]

_RECORD = np.dtype([("hash", "u8"), (PART, "u2"), ("rows", "u4")])
_BYTES_A_ROW = 300
"""The memory that counting a bucket may take."""

_CONTENT = "content"
_SAMPLE_ROWS = 100_000
"""Of each part, unless that takes too much of the memory."""
_DRIFT = {
    **dict.fromkeys(("column", "part"), pl.String),
    **dict.fromkeys(("distance", "low", "high", "p_value"), pl.Float64),
    "drifts": pl.Boolean,
}
_BALANCE = pl.Schema({"class": pl.String, "part": pl.String, "rows": pl.Int64, "share": pl.Float64})

Mixed = dict[str, list[str]]
"""The columns whose type differs between the tables, with the spellings in which their text was
read. They are compared as text, spelled in one way."""

_FLOAT_DIGITS = 15
_REWRITES = {
    r"^(-?(?:0|[1-9][0-9]*))(?:\.0*|(\.[0-9]*[1-9])0*)$": "${1}${2}",
    r"^-0$": "0",
    r"^(?i:true)$": "1",
    r"^(?i:false)$": "0",
    r"^([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]([0-9:.]+)(?:Z|\+00:?00)?$": "${1} ${2}",
    r"^((?:[0-9-]{10} )?[0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.0*|(\.[0-9]*[1-9])0*)$": "${1}${2}",
    r"^([0-9-]{10}) 00:00(?::00)?$": "${1}",
}
"""1.50 is 1.5, true is 1, and a day is its midnight. A leading zero stays: 042 is not 42."""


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


@dataclass(frozen=True, repr=False)
class SplitReport(Result):
    """Parts compared with each other: their sizes, class balance, drift and leaks.

    >>> train, test = pl.DataFrame({"user": [1, 2, 3]}), pl.DataFrame({"user": [3, 4]})
    >>> report = aq.check_split({"train": train, "test": test})
    >>> report.sizes, report.passed
    ({'train': 3, 'test': 2}, False)
    """

    sizes: dict[str, int]
    balance: pl.DataFrame
    """class, part, rows, and their share of the part."""
    drift: list[Drift]
    spreads: dict[str, Distribution]
    checks: list[Leak]
    spans: list[Span]
    notes: list[str]

    @property
    def leaks(self) -> list[Leak]:
        """The checks that found rows."""
        return [check for check in self.checks if check.rows]

    @property
    def drifting(self) -> list[str]:
        """The columns that drift in some part, the farthest first."""
        return list(dict.fromkeys(drift.column for drift in self.drift if drift.drifts))

    @property
    def passed(self) -> bool:
        """Whether nothing leaks. Drift is no failure: a split by time is meant to show it."""
        return not self.leaks

    def to_frame(self) -> pl.DataFrame:
        """The drift of each column in each part but the first.

        >>> report.to_frame().select("column", "part", "drifts").rows()
        [('user', 'test', False)]
        """
        rows = [
            (d.column, d.part, *astuple(d.distance)[:3], d.p_value, d.drifts) for d in self.drift
        ]
        return pl.DataFrame(rows, _DRIFT, orient="row")

    def to_json(self) -> str:
        """Every field, and whether the parts passed.

        >>> report.to_json()
        '{"passed": false, "sizes": {"train": 3, "test": 2}, ...}'
        """
        return json.dumps({"passed": self.passed, **plain(self)}, ensure_ascii=False)


def check_parts(
    parts: Mapping[str, Table], roles: Roles, scratch: Path, budget: Budget, progress: Progress
) -> SplitReport:
    """Read every row once. All is exact but the drift of large parts, which a sample tells."""
    progress("Checking", 0.0)
    for part in parts.values():
        check_names(roles.columns, part.info().schema)
    source, unshared = stacked(parts)
    reader, names = Reader(source), list(parts)
    mixed = _mixed_columns([Reader(part).schema for part in parts.values()])
    keys = execute(
        reader,
        _ReportKeys(scratch, roles, mixed, _sampling_rates(parts, budget)),
        budget=budget,
        progress=lambda _, done: part_of(progress, 0, 0.8)("Checking", done),
    )
    if not keys.n_rows:
        raise AliquotError(f"{source.name} have no rows to compare.")
    counts = np.sum([np.bincount(b[PART], minlength=len(names)) for b in keys.batches(PART)], 0)
    sizes = dict(zip(names, counts.tolist(), strict=True))

    progress("Looking for leaks", 0.8)
    checks, spans = _shared_hashes(keys, _CONTENT, "identical rows", names, budget), list[Span]()
    if roles.group:
        checks += _shared_hashes(keys, GROUP, "shared groups", names, budget)
    if roles.time is not None:
        check_time(keys.schema[roles.time])
        overlaps, spans = _overlapping_times(keys, names)
        checks += overlaps

    progress("Measuring drift", 0.95)
    balance, absences = _balance(keys, roles, names)
    notes = [note for note in (reader.log.rejection(),) if note] + absences
    if unshared:
        notes.append(f"Columns that some parts lack were not compared: {listed(unshared)}.")
    # The columns that divide the parts differ by design, and were checked for leaks instead.
    others = [name for name in keys.schema.names if name not in (PART, roles.time, *roles.group)]
    compared = keys.schema.select(others)
    sample = _respelled(keys.sample, mixed, compared.of_kind("text"))
    drift, spreads = measure_drift(compared, sample, sizes)
    return SplitReport(sizes, balance, drift, spreads, checks, spans, notes)


@dataclass
class _ReportKeys(KeyPass):
    """A hash of each row beside the keys of its roles, and a sample of each part for the drift."""

    roles: Roles
    mixed: Mixed
    rates: Floats

    def keys(self, schema: TableSchema, rows: pl.DataFrame) -> dict[str, pl.Series]:
        parsed_later = {self.roles.time, *(self.roles.stratify if self.roles.bins else ())}
        rows = _respelled(rows, self.mixed, set(schema.names) - parsed_later)
        # Polars' own hash will do, as these never leave one run of the program.
        numbered = {str(i): rows[name] for i, name in enumerate(schema.names) if name != PART}
        keys = role_keys(self.roles, 0, schema, rows)
        return keys | {PART: rows[PART], _CONTENT: pl.DataFrame(numbered).hash_rows()}

    def sample(self, index: int, rows: pl.DataFrame) -> pl.DataFrame:
        draws = np.random.default_rng(index).random(rows.height)
        picked = rows.filter(pl.Series(draws < self.rates[rows[PART].to_numpy()]))
        # A copy, as filtered text would keep the whole batch's in memory.
        return pl.read_ipc(picked.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue())


def _sampling_rates(parts: Mapping[str, Table], budget: Budget) -> Floats:
    infos = [part.info() for part in parts.values()]
    room = budget.memory / (10 * len(parts))
    return np.array([min(_SAMPLE_ROWS / (o.rows or 1), room / (o.size or 1)) for o in infos])


def _shared_hashes(
    keys: Keys, key: str, kind: Kind, parts: Sequence[str], budget: Budget
) -> list[Leak]:
    """Equal hashes meet in the same bucket on disk, and one bucket is counted at a time."""
    buckets = keys.n_rows * _BYTES_A_ROW // budget.memory + 1
    for batch in keys.batches(key, PART):
        tally = batch.drop_nulls().group_by(pl.col(key).alias("hash"), PART).len("rows")
        by_bucket = tally.with_columns(bucket=pl.col("hash") % buckets).partition_by(
            "bucket", include_key=False, as_dict=True
        )
        for (bucket,), records in by_bucket.items():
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


def _overlapping_times(keys: Keys, parts: Sequence[str]) -> tuple[list[Leak], list[Span]]:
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


def _mixed_columns(schemas: Sequence[TableSchema]) -> Mixed:
    shared = [name for name in schemas[0].names if all(name in schema for schema in schemas)]
    return {
        name: sorted({own for schema in schemas if (own := schema[name].spelling)})
        for name in shared
        if len({schema[name].dtype for schema in schemas} - {pl.Null()}) > 1
    }


def _respelled(rows: pl.DataFrame, mixed: Mixed, names: Collection[str]) -> pl.DataFrame:
    """Rewrite those of the named columns that are mixed, and held as text."""
    texts = [cells(rows, name).alias(name) for name in mixed if name in names]
    return rows.with_columns(
        _canonical(text, mixed[text.name]).alias(text.name)
        for text in texts
        if text.dtype == pl.String
    )


def _canonical(text: pl.Series, read_as: Sequence[str]) -> pl.Series:
    text = text.alias("")
    for spelling in map(spellings.named, read_as):
        values = spelling.parse(text)
        fits = values.is_not_null()
        if values.dtype.is_numeric():
            fits &= (text.str.len_bytes() <= _FLOAT_DIGITS) & ~text.str.contains("^0[0-9]")
        text = values.cast(pl.String).zip_with(fits, text)
    floats = text.cast(pl.Float64, strict=False)
    whole = floats.cast(pl.Int128, strict=False)
    plain = whole.cast(pl.String).zip_with(whole == floats, floats.cast(pl.String))
    # Very large and very small floats are printed with an exponent.
    is_extreme = text.str.contains(r"^-?[0-9](\.[0-9]+)?[eE][-+]?[0-9]{1,2}$|^-?0\.0000[0-9]+$")
    text = plain.zip_with(is_extreme.fill_null(False), text)
    for pattern, replacement in _REWRITES.items():
        text = text.str.replace(pattern, replacement)
    return text
