import io
import json
import os
import re
import shutil
import zipfile

import numpy as np
import polars as pl
import pytest
import skops.io
from polars.testing import assert_frame_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from tests.released import writer

import aliquot as aq
from flips import check_flips


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (members | {name: change(members[name])}).items():
            archive.writestr(member, content)


def describe(path, **changes):
    rewrite(path, "model.json", lambda text: json.dumps(json.loads(text) | changes))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.aqm"


@pytest.fixture
def saved(orders, path):
    orders.train("amount", model="tree", drop="large").save(path)
    return path


@pytest.fixture
def own(orders, path):
    orders.train("amount", model=ExtraTreesRegressor(1, max_depth=2), drop="large").save(path)
    return path


def check_outlives_scikit_learn(trained, rows, path):
    trained.save(path)
    describe(path, scikit_learn="0.24.1")
    loaded = aq.load_model(path)
    assert_frame_equal(loaded.predict(rows), trained.predict(rows), rel_tol=1e-10, abs_tol=1e-12)
    assert loaded.report == trained.report
    with zipfile.ZipFile(path) as archive:
        assert not any(
            re.search(rb"sklearn|aliquot\.", archive.read(n)) for n in archive.namelist()
        )


@pytest.mark.parametrize(
    ("target", "model", "params"),
    [
        ("large", "boosting", {"max_iter": 3}),
        ("zip", "boosting", {"max_iter": 2}),
        ("amount", "boosting", {"max_iter": 2, "max_leaf_nodes": 200, "min_samples_leaf": 2}),
        ("amount", "boosting", {"max_iter": 2, "loss": "gamma"}),
        ("zip", "forest", {"n_estimators": 2}),
        ("amount", "tree", {}),
        ("zip", "linear", {}),
        ("amount", "linear", {"fit_intercept": False}),
    ],
)
def test_a_named_model_predicts_the_same_under_any_scikit_learn(shop, path, target, model, params):
    gaps = pl.when(pl.col("noise") > -1.5).then(pl.col("id").str.tail(1))
    rows = shop.with_columns(pl.col("amount").abs(), shelf=gaps)
    dataset = aq.partition(rows, path.with_suffix(".aq"), block_rows=400)
    trained = dataset.train(target, model=model, params=params, member_rows=1200)
    check_outlives_scikit_learn(trained, rows.with_columns(pl.col("day").dt.offset_by("1y")), path)


@pytest.mark.parametrize(
    ("labels", "params"),
    [(2, {}), (2, {"loss": "exponential"}), (3, {"init": "zero"}), (50, {"loss": "huber"})],
)
def test_so_does_boosting_on_sparse_rows(path, labels, params):
    rows = writer.model_table("boosting-label")[0].with_columns(label=pl.int_range(400) % labels)
    trained = aq.partition(rows, path.with_suffix(".aq")).train(
        "label", params={"n_estimators": 2, **params}
    )
    check_outlives_scikit_learn(trained, pl.concat([rows] * 3), path)


def test_so_do_members_that_saw_one_class(path):
    rows = pl.DataFrame({"x": np.arange(2000), "y": np.arange(2000) < 12})
    dataset = aq.partition(rows, path.with_suffix(".aq"), block_rows=50)
    trained = dataset.train("y", model="tree", member_rows=50, tolerance=0, metric="accuracy")
    assert {len(member.classes) for member in trained.ensemble.members} == {1, 2}
    check_outlives_scikit_learn(trained, rows, path)


def test_an_estimator_of_your_own_stays_tied_to_its_release(orders, shop, path):
    trained = orders.train("large", model=LinearSVC(), drop="amount")
    trained.save(path)
    assert_frame_equal(aq.load_model(path).predict(shop), trained.predict(shop))
    describe(path, scikit_learn="0.24.1")
    with pytest.raises(aq.AliquotError, match=r"LinearSVC, which needs scikit-learn 0\.24\.1"):
        aq.load_model(path)


def test_arrays_that_disagree_with_their_estimator_are_not_saved(orders, shop, path, monkeypatch):
    monkeypatch.setattr(Ridge, "predict", lambda self, matrix: matrix @ self.coef_ + 100)
    trained = orders.train("amount", model="linear")
    trained.save(path)
    assert_frame_equal(aq.load_model(path).predict(shop), trained.predict(shop))


@pytest.mark.parametrize("version", [1, 2])
def test_loading_runs_no_code(own, version):
    step = FunctionTransformer(os.mkdir)
    rewrite(own, "members.skops", lambda _: skops.io.dumps([make_pipeline(step)]))
    describe(own, format_version=version)
    with pytest.raises(aq.AliquotError, match=r"could run code.*mkdir"):
        aq.load_model(own)


def test_a_tree_of_your_own_that_points_outside_itself_is_refused(own):
    def damage(content):
        forests = skops.io.loads(content, ["sklearn.tree._tree.Tree"])
        forests[0].estimators_[0].tree_.children_left[0] = 10**6
        return skops.io.dumps(forests)

    rewrite(own, "members.skops", damage)
    with pytest.raises(aq.AliquotError, match="points outside itself"):
        aq.load_model(own)


@pytest.mark.parametrize("child", [0, 10**6])
def test_a_tree_that_loops_or_points_outside_itself_is_refused(saved, child):
    def damage(content):
        children = np.load(io.BytesIO(content))
        children[0, 0] = child
        np.save(damaged := io.BytesIO(), children)
        return damaged.getvalue()

    rewrite(saved, "members/0/children.npy", damage)
    with pytest.raises(aq.AliquotError, match="points outside itself"):
        aq.load_model(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "format version 4"),
        ({"features": None}, "not a whole Aliquot model"),
    ],
)
def test_other_versions_and_damage(saved, change, message):
    describe(saved, **change)
    with pytest.raises(aq.AliquotError, match=message):
        aq.load_model(saved)


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["0.2.0-scikit-learn-1.9", "format-2"])
def test_a_flipped_bit_gives_the_same_predictions_or_names_the_file(folder, path):
    shutil.copy(writer.MODEL_FILES / folder / "boosting-size.aqm", path)
    rows = writer.model_table("boosting-size")[0]
    assert check_flips(path, lambda: aq.load_model(path).predict(rows).rows())
