"""Compaction and vacuum, which run beside a store's writers and readers."""

import re
import time
from bisect import bisect_right
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, groupby
from typing import Annotated

import sqlalchemy as sa

from aliquot.engine.executor import Progress, silent
from aliquot.errors import AliquotError, warn, writing
from aliquot.io import storage
from aliquot.store import database as db
from aliquot.store.catalog import Catalog, RunFilter, add_runs, named_versions
from aliquot.store.commits import FILE_NAME, StoreTransaction
from aliquot.store.files import DATA
from aliquot.store.merge import Merged, Merger
from aliquot.store.records import Commit, Run, State
from aliquot.store.spec import RESERVED, CompactionWarning

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

_COMPACT_EVERY = 8
FEWEST_RUNS = 32
_RUN_BYTES = 2**18
"""Opening a run costs about as much as reading this many bytes."""
_ROUND_BYTES = 32 * 10**6
_MOST_ROUNDS = 12

_IS_BASE = db.files.c.kind == "base"
_MEMORY = db.runs.c.rows * db.files.c.row_bytes
_DELTAS = sa.func.sum(sa.case((_IS_BASE, 0), else_=1))
_DUE = (
    sa.select(db.runs.c.partition, sa.func.sum(_MEMORY + _RUN_BYTES))
    .join(db.files, db.files.c.name == db.runs.c.file)
    .where(db.runs.c.until == db.FOREVER)
    .group_by(db.runs.c.partition)
    .having(
        _DELTAS >= FEWEST_RUNS,
        sa.func.sum(sa.case((_IS_BASE, -_MEMORY), else_=_MEMORY + _RUN_BYTES)) >= 0,
    )
    .order_by(_DELTAS.desc(), db.runs.c.partition)
)


@dataclass(frozen=True)
class Compaction:
    version: int
    partitions: int
    runs_before: int
    runs_after: int


def compact_if_due(catalog: Catalog, commit: Commit, written: StoreTransaction) -> None:
    """Now and then a writer compacts what is due, unless another is doing so."""
    if commit.version % _COMPACT_EVERY and written.n_files < _COMPACT_EVERY:
        return
    try:
        with catalog.leases.compaction_lock() as is_alone:
            if is_alone and (due := _due(catalog, sum(run.memory for run in written.runs))):
                compact(catalog, None, silent, db.runs.c.partition.in_(due))
    except (AliquotError, OSError) as error:
        message = f"Version {commit.version} is committed, but compaction failed: {error}"
        warn(CompactionWarning(message))


def _due(catalog: Catalog, written: int) -> set[str]:
    """One round's share of the partitions whose deltas cost more to read than their base.

    Waiting that long keeps the work of compaction in proportion to the work of writing. A round
    delays a writer that has just `written` some bytes, so it takes few partitions, the most
    overdue first. It takes a fixed share at least, so that none waits for long.
    """
    with catalog.database.reading() as connection:
        catalog.database.check(connection, db.LIVE_RUNS)
        overdue = connection.execute(_DUE).all()
    costs = list(accumulate(cost for _, cost in overdue))
    count = max(bisect_right(costs, _ROUND_BYTES + 2 * written), -(-len(costs) // _MOST_ROUNDS))
    return {partition for partition, _ in overdue[:count]}


def compact(
    catalog: Catalog, partitions: object, progress: Progress, *only: RunFilter
) -> Compaction:
    # The state is not kept, as its lease would keep the bases that are replaced.
    result = rewrite(catalog, catalog.state(None, *only), partitions, progress)
    _remove_orphans(catalog, ".base.parquet", time.time())
    return result


def rewrite(catalog: Catalog, state: State, partitions: object, progress: Progress) -> Compaction:
    """Each partition is replaced as soon as it is merged, so a stop keeps the work so far."""
    chosen = state.partitions.choose(partitions)
    names = [
        name
        for name in state.partitions.names
        if name in chosen and not all(_is_compact(run, state) for run in state.by_partition[name])
    ]
    done = before = after = 0
    merges = Merger(state, set(names)).merged(list(state.schema.fields))
    for partition, results in groupby(merges, lambda pair: pair[0]):
        progress("Compacting", names.index(partition) / len(names))
        with StoreTransaction(catalog) as transaction:
            for _, merged in results:
                if merged:
                    _write(transaction, state, partition, merged)
            transaction.prepare()
            if _replace(catalog, partition, state.version, transaction):
                done += 1
                before += len(state.by_partition[partition])
                after += len(transaction.runs)
            else:
                transaction.roll_back()
    return Compaction(state.version, done, before, after)


def _is_compact(run: Run, state: State) -> bool:
    """Whether it is merged already, and holds no column that was dropped since."""
    held = sum(map(run.holds, state.schema.fields.values()))
    return run.file.kind == "base" and held == len(run.file.columns)


def _write(transaction: StoreTransaction, state: State, partition: str, merged: Merged) -> None:
    columns = state.partitions.constants(partition, state.spec.partition_by, merged.rows.height)
    clocks, kept = dict[str, str](), list[str]()
    for names, times in merged.clocks:
        same = (c.name for c in columns if c.name in kept and c.equals(times))
        if (clock := next(same, None)) is None:
            kept.append(clock := f"{RESERVED}time_{len(kept)}__")
            columns.append(times.alias(clock))
        clocks |= dict.fromkeys(names, clock)
    transaction.write(merged.rows.hstack(columns), "base", {partition: merged.buckets}, clocks)


def _replace(catalog: Catalog, partition: str, version: int, transaction: StoreTransaction) -> bool:
    """The new runs take the version that was read, so that later commits still come after them."""
    here = db.runs.c.partition == partition
    is_old = here & (db.runs.c.until == db.FOREVER) & (db.runs.c.since <= version)
    with catalog.database.writing() as (connection, head):
        kinds = sa.select(db.files.c.kind, db.runs.c.since).where(
            db.files.c.name == db.runs.c.file, is_old
        )
        old = dict(connection.execute(kinds).all())
        if not old or old.get("base") == version:
            return False  # Another compaction got here first.
        connection.execute(
            db.runs.update().where(is_old), {"until": version, "replaced": time.time()}
        )
        # An earlier base is only a shortcut while the runs that it replaced are all there.
        base = old.get("base", -1)
        named = named_versions(connection).values()
        if base > head.horizon and not any(base <= snapshot < version for snapshot in named):
            ended = here & (db.runs.c.until == version) & (db.runs.c.since == base)
            connection.execute(db.runs.delete().where(ended))
            connection.execute(
                db.runs.update().where(here, db.runs.c.until == base), {"until": version}
            )
            _forget_unused_files(connection, _IS_BASE)
        catalog.leases.confirm(transaction.lease, connection)
        add_runs(connection, transaction.runs, version)
    return True


def _seconds(grace: object) -> float | None:
    if isinstance(grace, timedelta):
        return grace.total_seconds() if grace >= timedelta(0) else None
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])|0", str(grace)):
        return float(match[1]) * _SECONDS[match[2]] if match[1] else 0.0
    return None


Grace = Annotated[
    "timedelta | str",
    lambda given: _seconds(given) is not None,
    "a period like '7d', '12h', '30m' or '0'",
]


@dataclass(frozen=True)
class Vacuum:
    files: int
    size: int
    """The bytes freed."""
    oldest_version: int
    """Versions before this one can be read only if they have a name."""


def vacuum(catalog: Catalog, grace: Grace) -> Vacuum:
    cutoff = time.time() - (_seconds(grace) or 0)
    catalog.database.verify()
    runs, snapshots = db.runs.c, db.snapshots.c
    with catalog.database.writing() as (connection, head):
        # The version that was the latest at the cutoff stays, with all after it.
        recent = sa.select(sa.func.min(db.commits.c.version)).where(db.commits.c.time > cutoff)
        first_recent = connection.execute(recent).scalar()
        horizon = max(head.horizon, head.version if first_recent is None else first_recent - 1)
        is_named = sa.exists().where(
            runs.since <= snapshots.version, snapshots.version < runs.until
        )
        connection.execute(
            db.runs.delete().where(runs.until <= horizon, runs.replaced <= cutoff, ~is_named)
        )
        connection.execute(db.head.update(), {"horizon": horizon})
        _forget_unused_files(connection)
    return Vacuum(*_remove_orphans(catalog, "", cutoff), horizon)


def _forget_unused_files(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    is_used = sa.exists().where(db.runs.c.file == db.files.c.name)
    connection.execute(db.files.delete().where(~is_used, *conditions))
    connection.execute(db.head.update().values(removals=db.head.c.removals + 1))


def _remove_orphans(catalog: Catalog, ending: str, cutoff: float) -> tuple[int, int]:
    """Remove the store's own files that no one lists, and give their number and size."""
    with writing(folder := catalog.folder):
        # On a disk, whose locks may not reach every machine, recent files are left out.
        found = storage.sizes_before(folder / DATA, ending, cutoff)
        # A writer lets go after the catalog has its files, and a reader takes hold before it
        # checks that the catalog still has them. So leases are read on both sides of the catalog.
        needed = catalog.leases.held()
        needed |= catalog.file_names()
        needed |= catalog.leases.held()
        unused = [
            name
            for name in found
            if (ours := re.fullmatch(FILE_NAME, name)) and not needed & {name, ours[1]}
        ]
        storage.remove(folder / DATA, unused)
    return len(unused), sum(found[name] for name in unused)
