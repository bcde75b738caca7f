"""Keeping a store tidy beside its writers and readers: compaction and vacuum."""

import re
import time
from bisect import bisect_right
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate, groupby
from pathlib import Path

import sqlalchemy as sa

from aliquot.engine.executor import Progress
from aliquot.errors import writing
from aliquot.io import storage
from aliquot.io.storage import AnyPath
from aliquot.store import database as db
from aliquot.store.catalog import Catalog, add_runs, named_versions
from aliquot.store.files import DATA
from aliquot.store.merge import Merged
from aliquot.store.records import Run
from aliquot.store.spec import RESERVED, StoreError
from aliquot.store.version import StoreVersion
from aliquot.store.writer import FILE_NAME, Draft

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

FEWEST_RUNS = 32
_RUN_BYTES = 2**18
"""Opening a run costs about as much as reading this many bytes."""
_TURN_BYTES = 32 * 10**6
_MOST_TURNS = 12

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
class Vacuum:
    files: int
    size: int
    """The bytes freed."""
    oldest_version: int
    """Versions before this one can be read only if they have a name."""


def vacuum(catalog: Catalog, folder: AnyPath, grace: timedelta | str) -> Vacuum:
    cutoff = time.time() - _seconds(grace)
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
        forget_unused_files(connection)
    return Vacuum(*sweep(catalog, folder, "", cutoff), horizon)


def forget_unused_files(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> None:
    is_used = sa.exists().where(db.runs.c.file == db.files.c.name)
    connection.execute(db.files.delete().where(~is_used, *conditions))
    connection.execute(db.head.update().values(removals=db.head.c.removals + 1))


def sweep(catalog: Catalog, folder: AnyPath, ending: str, cutoff: float) -> tuple[int, int]:
    """Remove the store's own files that no one lists, and give their number and size."""
    with writing(folder):
        found = _sizes(folder / DATA, ending, cutoff)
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


def _sizes(data: AnyPath, ending: str, cutoff: float) -> dict[str, int]:
    """On a disk, whose locks may not reach every machine, recent files are left out."""
    if not isinstance(data, Path):
        return {
            n: stamp.size for n, stamp in storage.files_under(data).items() if n.endswith(ending)
        }
    sizes = {}
    for path in data.glob(f"*{ending}"):
        with suppress(FileNotFoundError):
            if (status := path.stat()).st_mtime <= cutoff:
                sizes[path.name] = status.st_size
    return sizes


def _seconds(grace: timedelta | str) -> float:
    if isinstance(grace, timedelta) and grace >= timedelta(0):
        return grace.total_seconds()
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])|0", str(grace)):
        return float(match[1]) * _SECONDS[match[2]] if match[1] else 0.0
    raise StoreError(f"{grace!r} is not a grace period. Write it like '7d', '12h', '30m' or '0'.")


@dataclass(frozen=True)
class Compaction:
    version: int
    partitions: int
    runs_before: int
    runs_after: int


def due(catalog: Catalog, written: int) -> set[str]:
    """One turn's share of the partitions whose deltas cost more to read than their base.

    Waiting that long keeps the work of compaction in proportion to the work of writing. A turn
    delays a writer that has just `written` some bytes, so it takes few partitions, the most
    overdue first. It takes a fixed share at least, so that none waits for long.
    """
    with catalog.database.reading() as connection:
        catalog.database.check(connection, db.LIVE_RUNS)
        overdue = connection.execute(_DUE).all()
    costs = list(accumulate(cost for _, cost in overdue))
    count = max(bisect_right(costs, _TURN_BYTES + 2 * written), -(-len(costs) // _MOST_TURNS))
    return {partition for partition, _ in overdue[:count]}


def compact(
    catalog: Catalog, version: StoreVersion, chosen: Collection[str], progress: Progress
) -> Compaction:
    """Each partition is replaced as soon as it is merged, so a stop keeps the work so far."""
    untidy = [
        name
        for name in version.partitions.names
        if name in chosen and not all(_is_tidy(run, version) for run in version.runs[name])
    ]
    partitions = before = after = 0
    merges = groupby(version.merged(version.schema.names(), set(untidy)), lambda pair: pair[0])
    for partition, portions in merges:
        progress("Compacting", untidy.index(partition) / len(untidy))
        with Draft(version.folder, version.spec, catalog.leases) as draft:
            for _, merged in portions:
                if merged:
                    _write(draft, version, partition, merged)
            if _replace(catalog, partition, version.version, draft):
                partitions += 1
                before, after = before + len(version.runs[partition]), after + len(draft.runs)
            else:
                draft.withdraw()
    return Compaction(version.version, partitions, before, after)


def _is_tidy(run: Run, version: StoreVersion) -> bool:
    """Whether it is merged already, and holds no column that was dropped since."""
    held = sum(map(run.holds, version.state.schema.fields.values()))
    return run.file.kind == "base" and held == len(run.file.columns)


def _write(draft: Draft, version: StoreVersion, partition: str, merged: Merged) -> None:
    columns = version.partitions.constants(partition, version.spec.partition_by, merged.rows.height)
    clocks, kept = dict[str, str](), list[str]()
    for names, times in merged.clocks:
        same = (c.name for c in columns if c.name in kept and c.equals(times))
        if (clock := next(same, None)) is None:
            kept.append(clock := f"{RESERVED}time_{len(kept)}__")
            columns.append(times.alias(clock))
        clocks |= dict.fromkeys(names, clock)
    draft.write(merged.rows.hstack(columns), "base", {partition: merged.buckets}, clocks)


def _replace(catalog: Catalog, partition: str, version: int, draft: Draft) -> bool:
    """The new runs take the version that was read, so that later commits still come after them."""
    runs, here = draft.offer(), db.runs.c.partition == partition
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
            forget_unused_files(connection, _IS_BASE)
        catalog.leases.confirm(draft.lease, connection)
        add_runs(connection, runs, version)
    return True
