"""Cells and rows that a model cannot use are counted aloud, and shift no prediction."""

import io
import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.api.models import write_predictions
from commands import aliquot

X = np.arange(1000)
TABLE = pl.DataFrame({"x": X, "c": np.where(X % 2, "red", "blue"), "y": X + 100.0 * (X % 2)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("unusable")


@pytest.fixture(scope="module")
def dataset(folder):
    TABLE.write_csv(folder / "train.csv")
    return aq.partition(folder / "train.csv", folder / "train.aq")


@pytest.fixture(scope="module")
def model(dataset, folder):
    (model := dataset.train("y", model="linear", params={"alpha": 1e-6})).save(folder / "m.aqm")
    return model


def rounded(predictions):
    return predictions["prediction"].round().to_list()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1,red\n" + "$5,red\n" * 1000, "'x' has 1,000 cells that could not be read"),
        ("$5,red\n" * 19, "'x' has 19 cells that could not be read"),
        ("1,red\n" * 99 + "12kg,red\nNA,red\n", "'x' has 1 cell that could not be read"),
        ("1.5,red\ninf,red\n", "'x' has 1 cell that could not be read"),
        ("1,RED\n" * 1000, "'c' has 1,000 cells with a category"),
        ("1,red\n" * 999 + "1,green\n1,\n", "'c' has 1 cell with a category"),
    ],
)
def test_cells_are_counted_by_column(model, folder, write, lines, message):
    path = write("x,c\n" + lines)
    with pytest.warns(UserWarning, match=message):
        model.predict(path)
    assert message in aliquot("predict", folder / "m.aqm", path).err


def test_so_are_those_that_a_rule_fails_to_cast_and_then_fills(tmp_path):
    rules = aq.Rules().add(do="replace", column="x", pattern=r"\$")
    rules = rules.add(do="cast", column="x", to="number").add(do="fill", column="x", value=0)
    dollars = TABLE.with_columns(pl.format("${}", "x").alias("x"))
    model = aq.partition(dollars, tmp_path).clean(rules).train("y", model="linear")
    with pytest.warns(UserWarning, match="'x' has 2 cells that could not be read"):
        model.predict(pl.DataFrame({"x": ["$1", "€2", "€3", None, "NA"], "c": "red"}))


def test_rare_categories_are_no_surprise_until_they_are_common(tmp_path):
    rows = TABLE.with_columns(
        c=pl.when(pl.col("x") % 20 == 0).then(pl.col("x").cast(str)).otherwise("c")
    )
    model = aq.partition(rows, tmp_path).train("y", model="linear")
    model.predict(rows)
    with pytest.warns(UserWarning, match="'c' has 1,000 cells"):
        model.predict(rows.with_columns(pl.col("c").str.to_uppercase()))


def test_sparse_indices_beyond_training(tmp_path):
    (tmp_path / "a.svm").write_text("0 1:1\n1 2:1\n" * 50)
    (tmp_path / "b.svm").write_text("0 1:1 7:1 9:1\n")
    model = aq.partition(tmp_path / "a.svm", tmp_path / "a.aq").train("label", model="linear")
    with pytest.warns(UserWarning, match="'features' has 2 values at an index beyond"):
        model.predict(tmp_path / "b.svm")


def test_a_test_table_gets_notes(dataset, write):
    notes = dataset.train(
        "y", model="linear", test=write("x,c,y\n$5,red,1\n2,RED,2\n3,red,9\n")
    ).notes
    assert any("test table, column 'x' has 1 cell" in note for note in notes)
    assert any("test table, column 'c' has 1 cell" in note for note in notes)


@pytest.mark.parametrize(
    "text",
    [
        "x,c\n1,red\n2,red,extra\n3,blue\n4,red\n",
        'x,c,note\n1,red,"two\nlines"\n\n2\n3,blue,a\n4,red,b\n',
        '{"x":1,"c":"red"}\n{"x":2,\n\n{"x":3,"c":"blue"}\n{"x":4,"c":"red"}\n',
    ],
)
def test_a_record_that_is_not_a_row_keeps_its_place(model, folder, write, tmp_path, text):
    with pytest.warns(UserWarning, match="1 row could not be read"):
        predicted = model.predict(path := write(text), keep="x")
    assert (predicted["x"].to_list(), rounded(predicted)) == ([1, None, 3, 4], [101, None, 3, 104])
    aq.Rules().add(do="trim", column="c").save(rules := tmp_path / "rules.toml")
    for options in ([], ["--rules", rules]):
        printed = aliquot("predict", folder / "m.aqm", path, *options).out
        assert rounded(pl.read_csv(io.StringIO(printed))) == [101, None, 3, 104]


def test_a_dataset_is_predicted_from_its_source_or_says_that_rows_are_absent(model, tmp_path):
    (path := tmp_path / "new.csv").write_text("x,c\n1,red\n2,red,extra\n3,blue\n4,red\n")
    with pytest.warns(UserWarning, match="1 row could not be read"):
        dataset = aq.partition(path, tmp_path / "new.aq")
    for message, expected in [
        ("None has a prediction", [101, None, 3, 104]),
        ("do not line up", [101, 3, 104]),
    ]:
        with pytest.warns(UserWarning, match=message):
            assert rounded(model.predict(dataset)) == expected
        with pytest.warns(UserWarning, match=message):
            write_predictions(model, dataset, tmp_path / "p.parquet", overwrite=True)
        assert rounded(pl.read_parquet(tmp_path / "p.parquet")) == expected
        path.unlink(missing_ok=True)


def test_categories_that_look_like_numbers_keep_their_spelling_in_a_dataset(tmp_path):
    rows = pl.DataFrame({"c": ["1.10", "A", "7"] * 300, "y": [10.5, 20.5, 30.5] * 300})
    training = aq.partition(rows, tmp_path / "train.aq")
    (path := tmp_path / "new.csv").write_text("c,y\n1.10,10.5\n7,30.5\n")
    dataset = aq.partition(path, tmp_path / "new.aq")
    model = training.train("y", model="tree", test=dataset, metric="mae")
    assert model.score.value == 0
    assert model.predict(dataset)["prediction"].to_list() == [10.5, 30.5]
    path.unlink()
    with (
        pytest.warns(UserWarning, match="'c' held text in training, and .* stores it as number"),
        pytest.warns(UserWarning, match="has not learnt"),
    ):
        model.predict(dataset)


def test_places_hold_across_files(model, tmp_path):
    (tmp_path / "a.csv").write_text("x,c\n1,blue\n,\n2,blue\n3,blue\n4,blue,extra\n")
    (tmp_path / "b.csv").write_text("x,c\n5,blue\n6,blue,extra\n7,blue,extra\n8,blue\n9,blue\n")
    with pytest.warns(UserWarning, match="3 rows could not be read"):
        write_predictions(model, tmp_path / "*.csv", tmp_path / "p.parquet")
    expected = [1, None, 2, 3, None, 5, None, None, 8, 9]
    assert rounded(pl.read_parquet(tmp_path / "p.parquet")) == expected


@pytest.mark.parametrize(
    "text", ["x,c,y\n1, red,\n1, red,\n,blue,\n4,blue,\n", "x,c\n1, red\n1, red\n,blue\n4,blue\n"]
)
def test_rules_clean_cells_and_drop_no_row(model, folder, write, tmp_path, text):
    rules = aq.Rules().add(do="filter", where="y is not null").add(do="drop_duplicates")
    rules = rules.add(do="trim", column="c").add(do="fill", column="x", strategy="mean")
    rules.add(do="check", column="x", min=3, on_fail="drop").save(path := tmp_path / "rules.toml")
    printed = aliquot("predict", folder / "m.aqm", write(text), "--rules", path).out
    assert rounded(pl.read_csv(io.StringIO(printed))) == [101, 101, 2, 4]


def test_a_cleaned_dataset_says_how_many_rows_it_dropped(model, dataset):
    cleaned = dataset.clean(aq.Rules().add(do="filter", where="x < 10"))
    with pytest.warns(UserWarning, match="Rules drop 990 of 1,000 rows"):
        assert_frame_equal(model.predict(cleaned), model.predict(TABLE[:10]))


@pytest.mark.parametrize("labels", [X < 3, np.where(X < 3, X, 9)])
def test_a_class_that_the_test_rows_lack_gives_a_note_and_no_score(tmp_path, labels):
    dataset = aq.partition(pl.DataFrame({"x": X, "y": labels}), tmp_path)
    model = dataset.train("y", model="tree", time="x")
    assert math.isnan(model.score.value)
    assert any("The test rows lack" in note for note in model.notes)
    assert dict(model.scores["metric", "value"].rows())["accuracy"] == 1
