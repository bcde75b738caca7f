import io
import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.api.models import write_predictions
from commands import aliquot


def test_every_source_gives_the_same_predictions_in_its_order(classifier, orders, shop, tmp_path):
    expected = classifier.predict(shop, keep=["id"])
    shop.drop("large").write_csv(tmp_path / "new.csv", null_value="NA")
    for source in (orders, orders.path, shop.to_pandas(), shop.lazy(), tmp_path / "new.csv"):
        assert_frame_equal(classifier.predict(source, keep=["id"]), expected)
    assert write_predictions(classifier, orders, tmp_path / "p.parquet", keep=["id"]) == 4000
    assert_frame_equal(pl.read_parquet(tmp_path / "p.parquet"), expected)


def test_predictions_never_join_their_source(classifier, shop, tmp_path):
    shop.write_parquet(tmp_path / "new.parquet")
    with pytest.raises(aq.AliquotError, match="inside the source"):
        write_predictions(classifier, tmp_path, tmp_path / "p.parquet")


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
    assert classifier.predict(row.with_columns(day=None)).height == 1


def test_a_missing_or_changed_column_is_named(classifier, shop):
    with pytest.raises(aq.AliquotError, match="lacks: 'zip'"):
        classifier.predict(shop.drop("zip"))
    with pytest.raises(aq.AliquotError, match="'price' holds text"):
        classifier.predict(shop.with_columns(price=pl.lit("dear")))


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
