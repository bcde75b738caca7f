"""The store beside a dict that does the same things in the plainest way."""

from copy import deepcopy

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from aliquot.engine.executor import silent
from aliquot.store import maintenance, merge
from aliquot.store.spec import BatchError, StoreError

KEYS = st.sampled_from(["", "a", "b", "é", "a long shared start 1", "a long shared start 2"])
HOURS, TIMES, VALUES = st.integers(9, 10), st.integers(0, 3), st.none() | st.integers(0, 99)
CELLS = ["x", "y", "*"]
ROWS = st.lists(
    st.fixed_dictionaries({"id": KEYS, "hour": HOURS, "t": TIMES, **dict.fromkeys(CELLS, VALUES)}),
    min_size=1,
    max_size=6,
)
TYPES = st.sampled_from([pl.Int8, pl.Int64, pl.Float32])


class Machine(RuleBasedStateMachine):
    def __init__(self, create, monkeypatch):
        super().__init__()
        self.create, self.monkeypatch = create, monkeypatch
        self.rows, self.columns = {}, set()
        """Each (hour, id) has its cells, and each cell its value and latest event time."""
        self.versions, self.horizon = [({}, set())], 0
        self.snapshots, self.readers, self.batch_ids = {}, [], set()

    @initialize(buckets=st.sampled_from([1, 3]), task=st.sampled_from([100, 10**6]), rows=ROWS)
    def start(self, buckets, task, rows):
        self.monkeypatch.setattr(merge, "TASK_BYTES", task)
        self.monkeypatch.setattr(merge, "_SAMPLES", 2)
        self.store = self.create(partition_by="hour", buckets=buckets, event_time="t")
        self.upsert([(rows, {"x"})], pl.Int8, None)

    def committed(self, commit):
        assert commit.version == len(self.versions)
        self.versions.append(deepcopy((self.rows, self.columns)))

    def apply(self, row):
        cells, time = self.rows.setdefault((row["hour"], row["id"]), {}), row.get("t")
        for name in row.keys() - {"id", "hour"}:
            self.columns.add(name)
            _, latest = cells.get(name, (None, None))
            if time is None or latest is None or time >= latest:
                cells[name] = (row[name], latest if time is None else time)

    @rule(
        batches=st.lists(st.tuples(ROWS, st.sets(st.sampled_from([*CELLS, "t"]))), max_size=3),
        dtype=TYPES,
        batch_id=st.none() | st.sampled_from("pqrs"),
    )
    def upsert(self, batches, dtype, batch_id):
        frames = [frame(rows, ["id", "hour", *sorted(names)], dtype) for rows, names in batches]
        commit = self.store.upsert(iter(frames), batch_id=batch_id)
        assert commit.is_replay == (batch_id in self.batch_ids)
        if not commit.is_replay:
            self.batch_ids |= {batch_id} - {None}
            for row in (row for batch in frames for row in batch.to_dicts()):
                self.apply(row)
            self.committed(commit)

    @rule(rows=ROWS, names=st.sets(st.sampled_from([*CELLS, "t"])), skip=st.booleans())
    def upsert_by_key(self, rows, names, skip):
        batch = frame(rows, ["id", *sorted(names)], pl.Int8)
        hours = [[hour for hour, key in self.rows if key == row["id"]] for row in rows]
        if any(len(found) > 1 or not (found or skip) for found in hours):
            with pytest.raises(BatchError, match=r"several partitions|does not have"):
                self.store.upsert(batch, skip_unknown=skip)
            return
        commit = self.store.upsert(batch, skip_unknown=skip)
        assert commit.skipped == hours.count([])
        self.columns |= names
        for row, found in zip(batch.to_dicts(), hours, strict=True):
            if found:
                self.apply({**row, "hour": found[0]})
        self.committed(commit)

    @rule(key=KEYS, hour=st.none() | HOURS)
    def delete(self, key, hour):
        keys = [key] if hour is None else pl.DataFrame({"id": [key], "hour": [hour]})
        gone = [row for row in self.rows if row[1] == key and hour in (None, row[0])]
        commit = self.store.delete(keys)
        assert commit.rows == len(gone)
        self.rows = {row: cells for row, cells in self.rows.items() if row not in gone}
        self.committed(commit)

    @rule(name=st.sampled_from(CELLS))
    def drop(self, name):
        if name in self.columns:
            self.columns.remove(name)
            for cells in self.rows.values():
                cells.pop(name, None)
            self.committed(self.store.drop_columns(name))

    @rule()
    def compact(self):
        self.store.compact()

    @rule(data=st.data())
    def finish_a_slow_compaction(self, data):
        if self.readers:
            old = data.draw(st.sampled_from(self.readers))
            maintenance.rewrite(self.store._catalog, old.state, None, silent)

    @rule()
    def vacuum(self):
        self.horizon = self.store.vacuum(grace="0").oldest_version
        assert self.horizon == len(self.versions) - 1

    @rule(name=st.sampled_from("mn"))
    def toggle_snapshot(self, name):
        if self.snapshots.pop(name, None) is None:
            self.snapshots[name] = self.store.snapshot(name).version
        else:
            self.store.drop_snapshot(name)

    @rule()
    def start_reading(self):
        self.readers = [*self.readers[-1:], self.store.at()]

    @rule(keys=st.lists(KEYS, max_size=3))
    def look_up(self, keys):
        rows = {row: cells for row, cells in self.rows.items() if row[1] in keys}
        check(self.store.get(keys), rows, self.columns)

    @rule(data=st.data())
    def read_the_past(self, data):
        version = data.draw(st.integers(0, len(self.versions) - 1))
        if version < self.horizon and version not in self.snapshots.values():
            with pytest.raises(StoreError, match="vacuumed"):
                self.store.at(version)
        else:
            check(self.store.scan(version=version).collect(), *self.versions[version])

    @invariant()
    def agrees(self):
        check(self.store.scan().collect(), self.rows, self.columns)

    def teardown(self):
        latest = self.store.at()
        fragments = [fragment.load().rows.collect() for fragment in latest.fragments(200)]
        assert [
            row for fragment in fragments for row in fragment.rows()
        ] == latest.scan().collect().rows()
        for version in [*self.readers, *map(self.store.at, self.snapshots)]:
            check(version.scan().collect(), *self.versions[version.version])
            assert version.n_rows == len(self.versions[version.version][0])


def frame(rows, names, dtype):
    schema = {name: dtype if name in CELLS else None for name in names}
    return pl.DataFrame({name: [row[name] for row in rows] for name in names}, schema)


def check(found, rows, columns):
    assert set(found.columns) == {"id", "hour", *columns}
    expected = [
        {"hour": hour, "id": key, **{name: cells.get(name, [None])[0] for name in columns}}
        for (hour, key), cells in sorted(rows.items())
    ]
    assert sorted(found.to_dicts(), key=lambda row: (row["hour"], row["id"])) == expected


@pytest.mark.slow
def test_the_store_does_what_a_dict_would(create, monkeypatch):
    run_state_machine_as_test(
        lambda: Machine(create, monkeypatch), settings=settings(stateful_step_count=25)
    )
