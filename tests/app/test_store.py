import polars as pl
import pytest
from tests.app.user import click, fill, run, words

import aliquot as aq
from aliquot.app import stores as store_list
from aliquot.app.home import recent
from aliquot.app.store import TABS
from samples import every_type, odd_names


@pytest.fixture
def store(tmp_path):
    return aq.SampleStore.create(tmp_path / "samples", key="id", partition_by="hour")


@pytest.fixture
def show(visit, store):
    return lambda tab: visit("Store", store=store_list.remember(store.path), **{"store-tab": tab})


@pytest.mark.parametrize("tab", TABS)
def test_every_tab_of_an_empty_and_of_an_awkward_store(store, show, tab):
    assert not show(tab).error
    rows = odd_names().with_columns(every_type(200), id=pl.int_range(600) // 2)
    store.upsert(rows.with_columns(hour=pl.int_range(600) % 2))
    app = show(tab)
    assert not app.error
    assert "600 rows" in app.markdown[0].value
    python = next(code.value for code in app.code if code.language == "python")
    if tab != "Upsert":
        exec(python, {})


def test_upserting_a_file_and_its_refusal(store, show, write):
    app = fill(show("Upsert"), "A file", str(write("id,hour,x\n1,5,0.5\n2,5,1.5\n")))
    assert "set 1 column of 2 rows" in click(app, "Upsert").success[0].value
    app = fill(show("Upsert"), "A file", str(write("id,label\n1,1\n3,0\n")))
    assert "does not have 1 key" in click(app, "Upsert").error[0].value
    store.upsert(pl.DataFrame({"id": [1], "label": [1], "z": [None]}))
    assert "50% of the rows have a value in label" in words(show("Label coverage"))


def test_the_headline_counts_the_files_that_a_compaction_leaves(store, show):
    for value in (1, 2):
        store.upsert(pl.DataFrame({"id": [value], "hour": [0]}))
    assert "from 2 files" in words(show("Files"))
    store.compact()
    assert "from 1 file " in words(show("Files"))


def test_upkeep_and_earlier_versions(store, show):
    for value in (1, 2):
        store.upsert(pl.DataFrame({"id": [value], "hour": [0]}))
    assert (
        "2 runs of rows became 1"
        in click(show("Files"), "Compact", **{"store-tab": "Files"}).success[0].value
    )
    click(
        fill(show("History"), "A name", "baseline"), "Take a snapshot", **{"store-tab": "History"}
    )
    assert store.snapshots() == {"baseline": 2}
    assert show("Rows").selectbox[0].set_value(1).run().markdown[0].value.startswith("1 row ")


def test_a_demo_store_is_deleted_and_the_users_own_only_forgotten(visit, store):
    demo = aq.SampleStore.create(store_list.demos() / "requests", key="id")
    demo.upsert(pl.DataFrame({"id": [1]}))
    visit("Profile", f"{demo.path}@1")
    for path in (store.path, demo.path):
        store_list.remember(path)
    click(click(visit("Store"), "Delete for good"), "Take it off")
    assert not store_list.known()
    assert not recent()
    assert not demo.path.exists()
    assert aq.SampleStore.open(store.path).spec == store.spec


def test_a_path_that_is_no_store_is_explained(visit, tmp_path):
    app = click(fill(visit("Store"), "The store's folder", str(tmp_path)), "Open")
    assert "There is no sample store" in app.error[0].value


def test_a_store_opens_like_any_table_and_follows_its_commits(visit, store):
    for rows in (1, 2):
        store.upsert(pl.DataFrame({"id": [rows], "hour": [0]}))
        assert f"{rows} row" in visit("Profile", store.path).markdown[0].value


def test_a_typed_path_is_upserted_and_not_an_earlier_upload(store, show, write):
    tab = {"store-tab": "Upsert"}
    app = run(fill(show("Upsert"), "From", "An upload"), **tab)
    app.file_uploader[0].upload("old.csv", b"id,hour\n1,1\n")
    click(app, "Upsert", **tab)
    assert not app.file_uploader[0].value
    run(fill(app, "From", "A path"), **tab)
    click(fill(app, "A file", str(write("id,hour\n2,1\n"))), "Upsert", **tab)
    assert sorted(store.scan().collect()["id"]) == [1, 2]


def test_typed_columns_make_the_store_and_its_sql_is_kept(visit, restart, tmp_path):
    app = fill(fill(visit("Store"), "Key columns", 'id, "a, b"'), "Partition by", "hour")
    click(fill(app, "A new or empty", str(tmp_path / "s")), "Create")
    spec = aq.SampleStore.open(tmp_path / "s").spec
    assert (spec.key, spec.partition_by) == (("id", "a, b"), ("hour",))
    state = {"store-tab": "SQL", "store": store_list.remember(tmp_path / "s")}
    run(fill(run(app, **state), "One SELECT", "select 42"), **state)
    restart()
    assert visit("Store", **state).dataframe[0].value.iloc[0, 0] == 42


def test_a_vacuum_spares_a_version_that_is_open_as_a_table(visit, restart, store, show):
    for value in (1, 2, 3):
        store.upsert(pl.DataFrame({"id": [value], "hour": [0]}))
    visit("Profile", f"{store.path}@1")
    store.compact()
    app = fill(show("Files"), "Keep the versions", "0")
    assert "Removed" in words(click(app, "Remove their files", **{"store-tab": "Files"}))
    assert store.at(1).n_rows == 1
    with pytest.raises(aq.AliquotError, match="vacuumed"):
        store.at(2)
