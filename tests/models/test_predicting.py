import io
import json
import os
import zipfile

import polars as pl
import pytest
import skops.io
from polars.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

import aliquot as aq
from aliquot.api.models import write_predictions
from commands import aliquot


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (members | {name: change(members[name])}).items():
            archive.writestr(member, content)


@pytest.fixture
def saved(orders, tmp_path):
    orders.train("amount", model="tree", drop="large").save(path := tmp_path / "m.aqm")
    return path


@pytest.mark.parametrize(
    ("model", "params"),
    [("boosting", {"max_iter": 3}), ("forest", {"n_estimators": 2}), (LinearSVC(), {})],
)
def test_a_saved_model_predicts_the_same(orders, shop, tmp_path, model, params):
    trained = orders.train("large", model=model, params=params, drop="amount")
    trained.save(tmp_path / "m.aqm")
    loaded = aq.load_model(tmp_path / "m.aqm")
    assert_frame_equal(loaded.predict(shop), trained.predict(shop))
    assert loaded.report == trained.report


def test_every_source_gives_the_same_predictions_in_its_order(classifier, orders, shop, tmp_path):
    expected = classifier.predict(shop, keep=["id"])
    shop.drop("large").write_csv(tmp_path / "new.csv", null_value="NA")
    for source in (orders, orders.path, shop.to_pandas(), shop.lazy(), tmp_path / "new.csv"):
        assert_frame_equal(classifier.predict(source, keep=["id"]), expected)
    assert write_predictions(classifier, orders, tmp_path / "p.parquet", keep=["id"]) == 4000
    assert_frame_equal(pl.read_parquet(tmp_path / "p.parquet"), expected)


def test_a_sample_store_is_a_source_too(classifier, shop, tmp_path):
    store = aq.SampleStore.create(tmp_path / "store", key="id")
    store.upsert(shop[:50])
    assert classifier.predict(store).height == 50
    assert write_predictions(classifier, tmp_path / "store", tmp_path / "p.csv") == 50


def test_a_small_file_is_read_as_the_training_table_was(classifier, shop, write):
    row = shop.filter(pl.col("price").is_null(), zip="120")[:1]
    path = write(f"price,zip,day,noise\n,120,{row['day'][0]},{row['noise'][0]}\n")
    assert_frame_equal(classifier.predict(path), classifier.predict(row))
    assert classifier.predict(shop[:0]).schema == classifier.predict(row).schema
    assert classifier.predict(row.with_columns(zip=pl.lit("new"), day=None)).height == 1


def test_a_missing_or_changed_column_is_named(classifier, shop):
    with pytest.raises(aq.AliquotError, match="lacks: 'zip'"):
        classifier.predict(shop.drop("zip"))
    with pytest.raises(aq.AliquotError, match="'price' holds text"):
        classifier.predict(shop.with_columns(price=pl.lit("dear")))


def test_loading_runs_no_code(saved, tmp_path):
    step = FunctionTransformer(os.mkdir)
    rewrite(saved, "members.skops", lambda _: skops.io.dumps([make_pipeline(step)]))
    with pytest.raises(aq.AliquotError, match=r"could run code.*mkdir"):
        aq.load_model(saved)


def test_a_tree_that_points_outside_itself_is_refused(saved):
    def damage(content):
        trees: list[DecisionTreeRegressor] = skops.io.loads(content, ["sklearn.tree._tree.Tree"])
        trees[0].tree_.children_left[0] = 10**6
        return skops.io.dumps(trees)

    rewrite(saved, "members.skops", damage)
    with pytest.raises(aq.AliquotError, match="points outside itself"):
        aq.load_model(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"scikit_learn": "0.24.1"}, "needs scikit-learn 0.24.1"),
        ({"features": None}, "not a whole Aliquot model"),
    ],
)
def test_other_versions_and_damage(saved, change, message):
    rewrite(saved, "model.json", lambda text: json.dumps(json.loads(text) | change))
    with pytest.raises(aq.AliquotError, match=message):
        aq.load_model(saved)


def test_the_commands_train_and_predict(shop, tmp_path):
    table, model = tmp_path / "shop.csv", tmp_path / "m.aqm"
    shop[:1500].write_csv(table)
    options = ["--drop=amount", "--model=tree", "--params=max_depth=5"]
    text = aliquot("train", table, "large", model, *options, "--reference", "--importance").out
    assert all(words in text for words in ("ROC AUC", "One model on all", "Score lost"))
    report = json.loads(aliquot("train", table, "large", *options, "--json").out)
    assert report["score"]["value"] == aq.load_model(model).score.value

    printed = pl.read_csv(io.StringIO(aliquot("predict", model, table, "--keep=id").out))
    assert_frame_equal(printed, aq.load_model(model).predict(table, keep=["id"]))
    assert "exists" in aliquot("train", table, "large", model).err
    assert "source itself" in aliquot("predict", model, table, table, "--overwrite").err
    assert aliquot("predict", table, table).code == 2
