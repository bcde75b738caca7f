from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.errors import RejectedRowsWarning
from aliquot.io import storage
from samples import every_type, odd_names


def column(store, name):
    return store.scan().collect().get_column(name).to_list()


def files(store):
    return sorted((store.path / "data").iterdir())


def test_absent_columns_stay_nulls_overwrite_and_the_last_row_wins(store):
    store.upsert(pl.DataFrame({"id": ["a", "b", "b"], "hour": 1, "x": [None, 7, 8]}))
    assert store.scan().collect().rows() == [
        ("a", 1, None, True),
        ("b", 1, 8, None),
        ("c", 2, 3, False),
        ("d", 2, 4, None),
    ]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"id": ["a", None], "hour": 1}, "key column 'id' is null in 1 of the batch's 2 rows"),
        ({"id": ["a"], "hour": [None]}, "partition column 'hour' is null"),
        ({"ID": ["a"], "hour": 1}, "lacks the key column 'id'. Its columns are 'ID', 'hour'"),
        ({"id": [1.5], "hour": 1}, "is Float64; it must hold text, integers"),
        ({"id": [1], "hour": 1}, "'id' is String in the store and Int64 in the batch"),
        ({"id": ["a"], "x": ["12kg"]}, "'x' is Int64 in the store and String in the batch"),
        ({"id": ["a", "zz"], "y": True}, r"does not have 1 key \('zz'\).*Add 'hour'"),
        ({"id": ["a"], "s": [[{}]]}, "a struct without members"),
        ({"id": ["a"], "__aliquot_x": 1}, "reserved"),
        ({"id": ["a"], "a\0": 1}, "holds a NUL character"),
        ({"id": ["a"], "s": [[{"a\0": 1}]]}, "holds a NUL character"),
    ],
)
def test_a_bad_batch_commits_nothing_not_even_the_batches_before_it(store, batch, message):
    before, good = files(store), pl.DataFrame({"id": ["e"], "hour": [3], "new": [1]})
    with pytest.raises(aq.AliquotError, match=message):
        store.upsert([good, pl.DataFrame(batch)])
    assert (store.version, files(store)) == (2, before)
    assert "new" not in store.schema


def test_a_key_in_two_partitions_is_two_rows_and_cannot_be_routed(store):
    store.upsert(pl.DataFrame({"id": ["a"], "hour": [2], "x": [9]}))
    assert store.get("a")["x"].to_list() == [1, 9]
    assert store.repeated_keys().rows() == [("a", ["1", "2"])]
    with pytest.raises(aq.AliquotError, match=r"\('a'\) in several partitions"):
        store.upsert(pl.DataFrame({"id": ["a"], "y": [False]}))
    assert store.delete("a").rows == 2


def test_labels_find_features_of_the_same_commit(create):
    store = create(partition_by="day")
    features = pl.DataFrame({"id": [1], "day": [date(2024, 1, 2)]})
    store.upsert([features, pl.DataFrame({"id": [1], "y": [5]})])
    assert store.scan().collect().rows() == [(1, date(2024, 1, 2), 5)]


def test_a_label_that_races_a_deletion_does_not_bring_the_row_back(store):
    def labels():
        yield pl.DataFrame({"id": ["b"], "y": [True]})
        store.delete(["b"])

    store.upsert(labels())
    assert column(store, "id") == ["a", "c", "d"]


def test_a_type_that_another_writer_settled_meanwhile_is_refused(store):
    def late():
        yield pl.DataFrame({"id": ["a"], "z": ["text"]})
        store.upsert(pl.DataFrame({"id": ["a"], "z": [1]}))

    with pytest.raises(aq.AliquotError, match="'z' is Int64 in the store"):
        store.upsert(late())
    assert len(files(store)) == store.version == 3


def test_a_replay_is_harmless_even_if_it_races_the_original(store):
    def batches(value):
        yield pl.DataFrame({"id": ["a"], "x": [value]})
        if value == 6:
            store.upsert(batches(5), batch_id=17)

    assert store.upsert(batches(6), batch_id=17).is_replay
    store.vacuum(grace="0")
    assert store.upsert(batches(7), batch_id="17").version == store.version == 3
    assert (column(store, "x")[0], len(files(store))) == (5, 3)


@pytest.mark.parametrize("batch_id", ["", "a\nb", "a" * 501])
def test_a_batch_id_is_short_and_printable(store, batch_id):
    with pytest.raises(aq.AliquotError, match="1 to 500 printable characters"):
        store.delete("a", batch_id=batch_id)


def test_event_times_order_each_stream_by_itself(create):
    store = create(event_time="at")

    def send(minute, **cells):
        store.upsert(pl.DataFrame({"id": [1], "at": datetime(2024, 1, 1, 0, minute), **cells}))

    send(30, label=1)
    send(10, feature=1.0)
    store.compact()
    send(20, label=0)
    send(20, feature=2.0)
    assert store.get(1, columns=["label", "feature"]).rows() == [(1, 2.0)]
    store.upsert(pl.DataFrame({"id": [1], "label": [9]}))
    send(25, label=0)
    assert column(store, "label") == [9]
    with pytest.raises(aq.AliquotError, match="event time column 'at' is null"):
        store.upsert(pl.DataFrame({"id": [1], "at": [None]}))


MOMENT = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("first", "second", "wider"),
    [
        (pl.Series([1], dtype=pl.Int8), pl.Series([2**40]), pl.Int64),
        (pl.Series([255], dtype=pl.UInt8), pl.Series([-1], dtype=pl.Int8), pl.Int16),
        (pl.Series([2**53]), pl.Series([1.6]), pl.Float64),
        (pl.Series([0.5], dtype=pl.Float32), pl.Series([2**24 + 1], dtype=pl.Int32), pl.Float64),
        (pl.Series([2**63], dtype=pl.UInt64), pl.Series([5]), pl.UInt64),
        (pl.Series([None]), pl.Series(["text"]), pl.String),
        (pl.Series([1]), pl.Series([None], dtype=pl.String), pl.Int64),
        (pl.Series(["a"], dtype=pl.Categorical), pl.Series(["b"]), pl.String),
        (pl.Series([Decimal("9.25")], dtype=pl.Decimal(3, 2)), pl.Series([7]), pl.Decimal(21, 2)),
        (pl.Series([[1]], dtype=pl.List(pl.Int8)), pl.Series([[999]]), pl.List(pl.Int64)),
        (
            pl.Series([MOMENT], dtype=pl.Datetime("ms", "UTC")),
            pl.Series([MOMENT]).dt.convert_time_zone("Asia/Tokyo"),
            pl.Datetime("us", "UTC"),
        ),
        (pl.Series([2**53 + 1]), pl.Series([1.6]), None),
        (pl.Series([1.6]), pl.Series([2**53 + 1]), None),
        (pl.Series([2**63], dtype=pl.UInt64), pl.Series([-1]), None),
        (pl.Series([datetime(9999, 1, 1)]), pl.Series([1]).cast(pl.Datetime("ns")), None),
        (pl.Series([MOMENT]), pl.Series([datetime(2024, 1, 1)]), None),
        (pl.Series([True]), pl.Series([1]), None),
        (pl.Series(["1"]), pl.Series([1]), None),
    ],
)
def test_types_widen_only_if_no_value_changes(create, first, second, wider):
    store = create()
    store.upsert(pl.DataFrame({"id": [1], "v": first}))
    if wider is None:
        with pytest.raises(aq.AliquotError, match="no type holds the values of both"):
            store.upsert(pl.DataFrame({"id": [2], "v": second}))
        return
    store.upsert(pl.DataFrame({"id": [2], "v": second}))
    assert store.schema["v"] == wider
    assert column(store, "v") == [*first.to_list(), *second.to_list()]


def test_a_struct_gains_members(create):
    store = create()
    store.upsert(pl.DataFrame({"id": [1, 2], "v": [{"a": 1, "b": "x"}, None]}))
    store.upsert(pl.DataFrame({"id": [3], "v": [{"c": 2.5, "a": 4}]}))
    assert column(store, "v") == [
        {"a": 1, "b": "x", "c": None},
        None,
        {"a": 4, "b": None, "c": 2.5},
    ]


def test_a_dropped_column_returns_empty_and_in_any_type(store):
    store.compact()
    store.drop_columns("x")
    store.upsert(pl.DataFrame({"id": ["b"], "x": ["new"]}))
    assert column(store, "x") == [None, "new", None, None]
    assert store.scan(version=2).collect()["x"].to_list() == [1, 2, 3, 4]
    with pytest.raises(aq.AliquotError, match="partition column, so it has to stay"):
        store.drop_columns("hour")


@pytest.mark.parametrize("rows", [300, 9000])
@pytest.mark.parametrize("make", [lambda rows: every_type(rows // 3), odd_names])
def test_every_type_and_name_survives_merging_and_compaction(create, make, rows):
    frame = make(rows).with_row_index("^id$").with_columns(part=pl.int_range(rows) // (rows // 3))
    store = create("^id$", partition_by="part")
    store.upsert(frame)
    store.upsert(frame[::2][[name for name in frame.columns if name != "part"]])
    expected = frame.cast({pl.Categorical: pl.String, pl.Enum: pl.String})
    for _ in range(2):
        found = store.scan().collect()
        assert_frame_equal(found[expected.columns], expected)
        store.compact()


@pytest.mark.parametrize("rows", [3, 20_000])
def test_a_column_without_a_name_survives(create, rows):
    store = create(partition_by="hour")
    store.upsert(pl.DataFrame({"id": range(rows), "hour": 1, "": 1, "column_1": 5}))
    store.upsert(pl.DataFrame({"id": [1], "": 2}))
    for _ in range(2):
        assert column(store, "")[:3] == [1, 2, 1]
        assert store.get(1).to_dicts() == [{"id": 1, "hour": 1, "": 2, "column_1": 5}]
        store.compact()


def test_columns_with_roles_may_have_any_name(create):
    store = create(["*", "0"], partition_by="^a$", event_time="^.*$", buckets=2)
    store.upsert(pl.DataFrame({"*": ["k", "k"], "0": 1, "^a$": "p", "^.*$": [2, 1], "row": [1, 2]}))
    store.upsert(pl.DataFrame({"*": ["k"], "0": 1, "^.*$": 3, "time": 4}))
    store.compact()
    assert store.get(("k", 1)).rows() == [("k", 1, "p", 3, 1, 4)]
    assert store.coverage("time")["coverage"].to_list() == [1]
    assert store.repeated_keys().is_empty()
    assert store.delete([("k", 1)]).rows == 1


def test_any_source_can_be_upserted(create, tmp_path, shuffled):
    store, frame = create(), pl.DataFrame({"id": [1] * 500, "v": range(500)})
    frame.write_parquet(path := tmp_path / "t.parquet")
    others = [frame.lazy(), frame.to_pandas(), frame.to_arrow(), path, str(path)]
    streams = [pa.table(frame).to_reader(100), shuffled(frame, block_rows=50)]
    for source in [*others, *streams]:
        store.delete([1])
        store.upsert(source)
        assert column(store, "v") == [499]
    with pytest.raises(aq.AliquotError, match=r"source is {.*it must be a table"):
        store.upsert({"id": [1]})


def test_text_files_are_read_in_the_light_of_the_store(create, write):
    store = create()
    store.upsert(write("id,zip,later\n007,0870,\nx1,1000,\n"))
    store.upsert(write("id,zip,later\n12,2000,1.5\n"))
    assert store.get("12").rows() == [("12", "2000", 1.5)]
    with pytest.warns(RejectedRowsWarning) as caught:
        commit = store.upsert(write("id,later\n007,1\n12,2,3\nx1,4\n"))
    assert (commit.rows, caught[0].filename) == (2, __file__)
    assert "1 row could not be read" in commit.notes[0]


def test_a_file_of_missing_markers_clears_numbers(store, write):
    store.upsert(write("id,x\na,NA\nb,null\n"))
    assert column(store, "x") == [None, None, 3, 4]


def test_a_column_held_as_text_keeps_its_intended_type(create, write):
    store = create()
    store.upsert(write("id,kg\n" + "".join(f"{i},{i}\n" for i in range(50)) + "50,12kg\n"))
    assert store.schema["kg"] == pl.String
    assert aq.profile(store)["kg"].type == "integer"


def test_the_digits_of_one_file_do_not_round_the_next(create, write):
    store, rows = create(), "".join(f"{i},1234567890123456789{i}.25\n" for i in range(50))
    store.upsert(write(f"id,kg\n{rows}50,12kg\n"))
    store.upsert(write("id,kg\n51,0.001\n"))
    assert aq.profile(store)["kg"].min == 0.001


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_full_disk_commits_nothing(store, monkeypatch, is_folder):
    def full(path):
        if path.is_dir() == is_folder:
            raise OSError(28, "No space left on device")

    before = files(store)
    monkeypatch.setattr(storage, "sync", full)
    with pytest.raises(aq.AliquotError, match="No space left"):
        store.upsert(pl.DataFrame({"id": ["a"], "x": [0]}))
    assert (store.version, files(store)) == (2, before)


@pytest.mark.parametrize(
    ("first", "options", "later"),
    [
        ("25/01/2024", {}, "01/02/2024"),
        ("01/25/2024", {}, "02/01/2024"),
        ("25.01.24", {"date_format": "%d.%m.%y"}, "01.02.24"),
    ],
)
def test_unclear_dates_are_read_as_earlier_batches_were(create, write, first, options, later):
    store = create()
    store.upsert(write(f"id,day\n1,{first}\n"), **options)
    commit = aq.SampleStore.open(store.path).upsert(write(f"id,day\n2,{later}\n"))
    assert "earlier batches" in commit.notes[0]
    assert str(store.get(2)["day"].item()) == "2024-02-01"


def test_unclear_dates_are_refused_if_earlier_batches_disagree(create, write):
    store = create()
    for day in ("25/01/2024", "01/25/2024", "26/01/2024"):
        store.upsert(write(f"id,day\n1,{day}\n"))
    with pytest.raises(aq.AliquotError, match="Date in the store"):
        store.upsert(write("id,day\n2,01/02/2024\n"))
