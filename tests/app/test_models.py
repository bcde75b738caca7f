import re
import shlex

import numpy as np
import polars as pl
import pytest
from scipy import io, sparse

import aliquot as aq
from commands import aliquot
from samples import every_type, odd_names

SPARSITY_TABS = ["Columns and rows", "Memory", "Training time", "How CSR works", "Write a file"]
MODEL_TABS = ["Learning curve", "Features", "Scores and mistakes", "Save and predict"]


def labelled(widgets, label):
    return next(widget for widget in widgets if widget.label == label)


def run(widget, **state):
    for key, value in state.items():
        widget.root._runner.session_state[key.replace("_", "-")] = value
    app = widget.run()
    assert not app.exception
    assert not app.error
    return app


@pytest.fixture
def table(tmp_path):
    odd_names().with_columns(every_type(200)).write_parquet(tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


@pytest.mark.parametrize("tab", SPARSITY_TABS)
def test_every_tab_of_sparsity(visit, table, tab):
    app = visit("Sparsity", table, **{"sparsity-tab": tab})
    assert labelled(app.tabs, tab).children
    assert not app.error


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
    labelled(app.text_input, "Write an .npz, .mtx or .svm to").set_value(str(tmp_path / "m.npz"))
    run(labelled(app.button, "Write").click(), sparsity_tab="Write a file")
    assert (sparse.load_npz(tmp_path / "m.npz") != matrix).nnz == 0


@pytest.mark.parametrize("target", ["bool", "*"])
def test_training_and_every_tab_of_its_result(visit, table, target):
    app = visit("Models", table)
    labelled(app.selectbox, "Predict").set_value(target)
    labelled(app.selectbox, "With").set_value("tree")
    app = run(labelled(app.button, "Train").click())
    assert "test rows drawn at random" in app.main.markdown[0].value
    app = run(app.main, models_tab="Learning curve")
    app = run(app.toggle[0].set_value(True), models_tab="Learning curve")
    assert any("One model on all" in text.value for text in app.markdown)
    for tab in MODEL_TABS:
        assert labelled(run(app.main, models_tab=tab).tabs, tab).children


def test_the_commands_shown_reproduce_the_pages(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=500)
    pl.DataFrame({"x": x, "c": np.where(x > 1, "a", "b"), "y": np.exp(x)}).write_csv("it's.csv")
    app = visit("Sparsity", "it's.csv")
    assert app.main.markdown[0].value in aliquot(*shlex.split(app.code[1].value)[1:]).out

    app = visit("Models", "it's.csv")
    labelled(app.selectbox, "With").set_value("linear")
    app = run(labelled(app.button, "Train").click())
    assert aliquot(*shlex.split(app.code[1].value.splitlines()[0])[1:]).code == 0
    assert f"{aq.load_model('model.aqm').score.value:.4g}" in app.main.markdown[0].value.replace(
        "\\", ""
    )
