import json
import warnings

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import r2_score

import aliquot as aq
from aliquot.engine.columns import ROW
from aliquot.errors import OutdatedDatasetWarning
from commands import aliquot

RULES = aq.Rules(
    [
        {"do": "rename", "column": "zip", "to": "area"},
        {"do": "map", "column": "area", "mapping": {"7": "007"}},
        {"do": "filter", "where": "amount > -1"},
        {"do": "fill", "column": "price", "strategy": "mean"},
    ]
)


@pytest.mark.parametrize("way", [{}, {"group": "area"}, {"time": "day"}])
def test_rules_learn_from_training_rows_alone(orders, shop, way):
    model = orders.clean(RULES).train("amount", model="linear", drop="large", **way)
    holdout = model.held_out.holdout
    trained_on = holdout.collect(holdout.training)[ROW]
    assert model.rules.rules[-1].fitted["price"] == pytest.approx(shop[trained_on]["price"].mean())


def test_a_saved_model_cleans_what_it_is_given_and_drops_no_row(orders, shop, tmp_path):
    cleaned = orders.clean(RULES)
    cleaned.train("amount", model="linear", drop="large").save(tmp_path / "m.aqm")
    model = aq.load_model(tmp_path / "m.aqm")
    fill = model.rules.rules[-1].fitted["price"]
    dirty = shop.drop("amount", "id").with_columns(pl.col("zip").replace("007", "7"))
    dirty.write_csv(tmp_path / "new.csv")
    expected = model.predict(shop.with_columns(pl.col("price").fill_null(fill)))
    assert expected.height == shop.height
    for source in (dirty, tmp_path / "new.csv", cleaned):
        assert_frame_equal(model.predict(source), expected)
    with pytest.raises(aq.AliquotError, match="its own rules"):
        model.predict(orders.clean(RULES.without(1)))


def test_the_commands_take_rules(shop, tmp_path):
    train, test, rules = (tmp_path / name for name in ("train.csv", "test.csv", "rules.toml"))
    shop[:1000].write_csv(train)
    shop[1000:1500].write_csv(test)
    RULES.save(rules)
    text = aliquot("train", train, "amount", "--model=linear", "--rules", rules, "--test", test).out
    assert f"on {(shop['amount'][1000:1500] > -1).sum()} test rows" in text
    assert aliquot("sparse", train, tmp_path / "m.npz", "--rules", rules).code == 0
    assert aq.read_sparse(tmp_path / "m.npz").matrix.shape[0] == (shop["amount"][:1000] > -1).sum()


TWICE_IS_WRONG = aq.Rules(
    [
        {"do": "rename", "column": "zip", "to": "area"},
        {"do": "replace", "column": "price", "pattern": " kg"},
        {"do": "cast", "column": "price", "to": "number"},
        {"do": "derive", "column": "price", "sql": "price * 10"},
        {"do": "filter", "where": "amount > -1"},
        {"do": "fill", "column": "price", "strategy": "mean"},
    ]
)


@pytest.fixture
def raw(shop, tmp_path):
    rows = shop[:1000].select(
        "id", "zip", "amount", price=pl.format("{} kg", pl.col("price").round(2))
    )
    rows.write_csv(tmp_path / "raw.csv")
    return tmp_path / "raw.csv"


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_model_of_cleaned_parts_takes_raw_rows(raw, tmp_path, kind):
    parts = aq.split(aq.open(raw).clean(TWICE_IS_WRONG), tmp_path / "parts", format=kind)
    train, test = parts.paths.values()
    aq.open(train).train("amount", model="linear", test=test).save(tmp_path / "m.aqm")
    model, clean = aq.load_model(tmp_path / "m.aqm"), parts.scan("test").collect()
    assert model.rules == aq.Rules.load(parts.path / "rules.toml")

    found = clean.join(model.predict(raw, keep="id"), on="id", maintain_order="left")
    assert r2_score(found["amount"], found["prediction"]) == pytest.approx(model.score.value)
    for own in (
        model.predict(test),
        model.predict(aq.open(test)),
        model.predict(clean, cleaned=True),
    ):
        assert_frame_equal(own, found.select("prediction"))
    with pytest.raises(aq.AliquotError, match=r"lacks: 'zip'.*option cleaned"):
        model.predict(clean)


def test_rules_add_up_over_splits_and_none_is_applied_twice(raw, shop, tmp_path):
    more = aq.Rules().add(do="derive", column="price", sql="price - 100")
    first = aq.split(aq.open(raw).clean(TWICE_IS_WRONG), tmp_path / "first")
    second = aq.split(aq.open(first.paths["train"]).clean(more), tmp_path / "second")
    new = shop[1000:1500].with_columns(price=pl.format("{} kg", pl.col("price").round(2)))
    model = aq.open(second.paths["train"]).clean(more).train("amount", model="linear", test=new)
    assert (len(model.rules), model.score.value > 0.3) == (8, True)
    expected = model.predict(raw, keep="id")
    for part in (first.paths["test"], second.paths["test"]):
        found = model.predict(part, keep="id")
        assert_frame_equal(found, expected.join(found, on="id", how="semi", maintain_order="left"))
    other = aq.split(aq.open(raw).clean(TWICE_IS_WRONG.without(3)), tmp_path / "other")
    with pytest.raises(aq.AliquotError, match="cleaned by other rules"):
        model.predict(other.paths["test"])


def test_the_commands_carry_rules_from_a_split_to_its_model(raw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TWICE_IS_WRONG.without(-1).save("rules.toml")
    assert aliquot("split", raw, "parts", "--rules=rules.toml").code == 0
    assert "its 5 rules" in aliquot("train", "parts/train", "amount", "m.aqm", "--model=linear").out
    assert aliquot("clean", raw, "clean.parquet", "--rules=rules.toml").code == 0
    lines = set(aliquot("predict", "m.aqm", raw, "--keep=id").out.splitlines())
    for given in (["parts/test"], ["clean.parquet", "--cleaned"], [raw, "--rules=rules.toml"]):
        printed = aliquot("predict", "m.aqm", *given, "--keep=id").out.splitlines()
        assert len(printed) > 100
        assert len(lines.intersection(printed)) == len(printed)


@pytest.mark.parametrize("way", ["clean.parquet", "clean.aq", "partition", "sample of a part"])
def test_written_rows_keep_their_rules(raw, tmp_path, way):
    view, path = aq.open(raw).clean(TWICE_IS_WRONG), tmp_path / way
    if way == "partition":
        aq.partition(view, path)
    elif way == "sample of a part":
        parts = aq.split(view, tmp_path / "parts")
        aq.partition(parts.paths["train"], path, keep=500)
        parts.path.rename(tmp_path / "moved")
    else:
        aq.clean(raw, path, TWICE_IS_WRONG.without(-1))
    with warnings.catch_warnings(action="ignore", category=OutdatedDatasetWarning):
        written = aq.open(path)
    model = written.train("amount", model="linear")
    found = model.predict(raw, keep=["id", "amount"])
    assert r2_score(found["amount"], found["prediction"]) > 0.3
    if written.blocks.is_complete:
        own = model.predict(path, keep=["id", "amount"])
        assert_frame_equal(own, found.join(own, on="id", how="semi", maintain_order="left"))


@pytest.mark.parametrize("is_written", [False, True])
def test_features_made_from_the_target_are_left_out(orders, shop, tmp_path, is_written):
    rules = aq.Rules().add(do="derive", column="q", sql="amount + noise")
    rules = rules.add(do="check", column="noise", where="amount > 0", on_fail="blank")
    view = orders.clean(rules.add(do="rename", column="amount", to="y"))
    view = aq.partition(view, tmp_path / "c.aq") if is_written else view
    view = view.clean(aq.Rules().add(do="derive", column="r", sql="q * 2"))
    model = view.train("y", model="linear", drop="large")
    assert set(model.features) == {"price", "zip", "day"}
    assert "from the target: 'noise', 'q'" in model.notes[0]
    assert model.predict(shop.drop("amount")).height == shop.height
    with pytest.raises(aq.AliquotError, match="make 'r' from the target"):
        view.train("y", features=["price", "r"])


def test_rules_applied_to_a_clean_frame_give_a_warning(orders):
    view = orders.clean(aq.Rules().add(do="derive", column="noise", sql="noise * 10 + 5"))
    model = view.train("amount", model="linear", features="noise")
    with pytest.warns(UserWarning, match="far from the values of 'noise'"):
        model.predict(view.scan())


def test_a_cleaned_parquet_file_tells_nothing_of_what_its_rules_removed(tmp_path):
    rows = pl.DataFrame({"ward": ["oncology", "maternity"], "diagnosis": ["x", "y"]})
    rules = aq.Rules().add(do="map", column="ward", mapping={"oncology": "A", "maternity": "B"})
    aq.clean(
        rows, path := tmp_path / "t.parquet", rules.add(do="drop_columns", columns=["diagnosis"])
    )
    assert pl.read_parquet(path).to_dict(as_series=False) == {"ward": ["A", "B"]}
    metadata = json.loads(pl.read_parquet_metadata(path)["aliquot"])
    assert metadata == {"version": 1, "columns": {}, "cleaning": metadata["cleaning"]}
    assert len(bytes.fromhex(metadata["cleaning"])) == 16


def test_a_model_of_some_rows_predicts_the_others():
    ds = aq.open(pl.DataFrame({"x": range(400)}).with_columns(y=2.0 * pl.col("x")))
    model = ds.filter("x < 300").train("y", model="linear")
    with pytest.warns(UserWarning, match="drop 300 of 400"):
        found = model.predict(ds.filter("x >= 300"))
    assert sorted(found["prediction"]) == pytest.approx(range(600, 800, 2), rel=0.01)


def test_a_test_table_that_was_cleaned_already_gets_a_note():
    rows = pl.DataFrame({"x": range(1000, 1600)}).with_columns(y=pl.col("x").log())
    rules = aq.Rules().add(do="derive", column="x", sql="ln(x)")
    cleaned, test = aq.open(rows[::2]).clean(rules), rules.apply(rows[1::2])
    assert "cleaned already" in cleaned.train("y", model="linear", test=test).notes[-1]


def test_a_refreshed_dataset_has_the_rules_that_all_its_files_share(tmp_path):
    rows = pl.DataFrame({"x": range(1, 201)}).with_columns(y=pl.col("x").log())
    rules, months = aq.Rules().add(do="derive", column="x", sql="ln(x)"), tmp_path / "months"
    months.mkdir()

    def carried():
        return len(aq.open(months).train("y", model="linear").rules)

    for month in range(3):
        aq.clean(rows + 200 * month, months / f"{month}.parquet", rules)
        assert carried() == 1
    rows.cast(float).write_parquet(months / "3.parquet")
    assert carried() == 0
    (months / "3.parquet").unlink()
    assert carried() == 1
