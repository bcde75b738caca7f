import re
import shlex

import numpy as np
import polars as pl
import pytest
from scipy import io, sparse
from tests.app.user import choose, click, fill, run, words

import aliquot as aq
from aliquot.api.workspace import Entry
from aliquot.app import models, sparsity
from commands import aliquot
from samples import every_type, odd_names


def has_content(app, tab):
    return not app.error and next(own for own in app.tabs if own.label == tab).children


@pytest.fixture
def table(tmp_path):
    odd_names().with_columns(every_type(200)).write_parquet(tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


@pytest.mark.parametrize("tab", sparsity.TABS)
def test_every_tab_of_sparsity(visit, table, tab):
    app = visit("Sparsity", table, **{"sparsity-tab": tab})
    assert has_content(app, tab)


def test_the_small_matrix_shows_its_arrays(visit, table):
    app = visit("Sparsity", table, **{"sparsity-tab": "How CSR works"})
    lines = [text.value for text in app.markdown if text.value.startswith("`")]
    assert [re.findall(r"\d", line) for line in lines] == [
        list("01337"),
        list("0120123"),
        list("1122111"),
    ]
    assert [re.findall(r"\*\*(\d)", line) for line in lines] == [list("13"), list("12"), list("12")]


def test_a_matrix_too_big_to_be_dense_opens_and_is_written(visit, tmp_path):
    matrix = sparse.random_array((2000, 10**7), density=1e-7, rng=0, format="csr")
    io.mmwrite(source := tmp_path / "m.mtx", matrix)
    assert "10,000,000 columns" in visit("Sparsity", source).main.markdown[0].value
    app = visit("Sparsity", source, **{"sparsity-tab": "Write a file"})
    click(
        fill(app, "Write an", str(tmp_path / "m.npz")), "Write", **{"sparsity-tab": "Write a file"}
    )
    assert (sparse.load_npz(tmp_path / "m.npz") != matrix).nnz == 0


@pytest.mark.parametrize("target", ["bool", "*"])
def test_training_and_every_tab_of_its_result(visit, table, target):
    app = click(choose(visit("Models", table), Predict=target, With="tree"), "Train")
    assert "test rows drawn at random" in words(app)
    labels = [tab.label for tab in app.tabs]
    assert set(models.TABS) - set(labels) == ({"Threshold"} if target == "*" else set())
    for tab in reversed(labels):
        assert has_content(run(app, **{"models-tab": tab}), tab)
    run(app, **(tab := {"models-tab": "Learning curve"}))
    click(app, "Compare with one model trained on all the rows", **tab)
    assert "One model on all" in words(run(app, **tab))


def test_a_chosen_threshold_is_in_the_file_and_the_code(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    pl.DataFrame({"x": x, "y": x + noise > 1}).write_csv("t.csv")
    tab = {"models-tab": "Threshold"}
    app = run(click(choose(visit("Models", "t.csv"), With="linear"), "Train"), **tab)
    for value in (0.3, 0.2):
        click(fill(app, "Threshold", value), "Save it with the model", **tab)
        assert f"from a probability of {value}" in words(run(app, **tab))
        models.fresh.clear()  # As after a restart.
    [kept] = (Entry.of("t.csv").folder / "models").iterdir()
    assert aliquot(*shlex.split(app.code[1].value)[1:]).code == 0
    exec(app.code[0].value, names := {})
    assert names["model"].threshold == 0.2
    assert aq.load_model(kept).predict("t.csv").equals(names["model"].predict("t.csv"))


SERIAL, AMOUNTS = np.arange(300), np.random.default_rng(0).lognormal(size=300)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"fare": AMOUNTS, "ticket": SERIAL**3}, "fare"),
        ({"size": SERIAL % 7, "StoreID": (AMOUNTS * 20).astype(int), "zip": SERIAL % 3}, "size"),
        ({"kind": list("abc") * 100, "email": [f"{n % 9}@b.org" for n in SERIAL]}, "kind"),
        ({"churned": SERIAL % 2, "is_new": SERIAL % 3 > 0, "paid": AMOUNTS}, "churned"),
        (
            {"size": SERIAL % 7, "storeid": SERIAL % 2, "uid": SERIAL % 9, "fold": SERIAL % 2},
            "size",
        ),
        ({"score": SERIAL / 7, "visit": SERIAL // 3}, "score"),
        ({"score": SERIAL / 7, "paid": SERIAL % 2}, "paid"),
        ({"n": SERIAL, "who": [f"u{n}" for n in SERIAL], "same": [1] * 300}, None),
    ],
)
def test_the_suggested_target_is_never_an_identifier(visit, tmp_path, columns, expected):
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    app = visit("Models", tmp_path / "t.parquet")
    assert app.selectbox[0].value == expected
    assert next(own for own in app.button if own.label == "Train").disabled == (expected is None)


def test_the_commands_shown_reproduce_the_pages(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=500)
    pl.DataFrame({"x": x, "c": np.where(x > 1, "a", "b"), "y": np.exp(x)}).write_csv("it's.csv")
    app = visit("Sparsity", "it's.csv")
    assert app.main.markdown[0].value in aliquot(*shlex.split(app.code[1].value)[1:]).out

    app = click(choose(visit("Models", "it's.csv"), With="linear"), "Train")
    assert aliquot(*shlex.split(app.code[1].value)[1:]).code == 0
    assert f"{aq.load_model('it-s-model.aqm').score.value:.4g}" in words(app)


def test_predicting_says_what_the_model_could_not_use(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"x": range(100), "y": range(100)}).write_csv("t.csv")
    (tmp_path / "new.csv").write_text("x,z\n1,a\ntwo,a\n3,a,extra\n4,a\n")
    tab = {"models-tab": "Save and predict"}
    app = click(choose(visit("Models", "t.csv"), Predict="y", With="linear"), "Train")
    app = click(fill(run(app, **tab), "Predict for", "new.csv"), "Predict", **tab)
    assert "has 1 cell that could not be read" in words(app)
    assert "1 row could not be read" in words(app)
    assert pl.read_parquet("t-predictions.parquet")[
        "prediction"
    ].is_null().arg_true().to_list() == [2]
