import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.engine.columns import ROW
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
