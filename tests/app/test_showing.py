"""What a page shows is what happens."""

from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as some
from tests.app.user import choose, click, fill, grid, run, widget, words

import aliquot as aq
from aliquot.api.workspace import Entry
from aliquot.app import rules
from aliquot.cleaning.rule_file import Rules


def test_a_file_is_not_said_to_be_written_once_the_rules_have_changed(visit, loans):
    app = click(click(visit("Clean", loans), "Accept"), "Write")
    assert "Wrote" in words(app)
    assert "Wrote" not in words(click(click(app, "Accept"), "Undo"))


@pytest.mark.parametrize("part", ["test", "train"])
def test_a_deleted_part_is_noticed(visit, loans, part):
    click(visit("Split", loans), "Write the parts")
    next(loans.parent.glob(f"loans-split/{part}/*")).unlink()
    for page in ("Split", "Models"):
        text = words(visit(page, loans))
        assert "are not as written" in text
        assert "Wrote" not in text


def test_a_mapping_without_a_replacement_is_refused_and_a_rule_is_edited_in_its_form(visit, loans):
    app = choose(visit("Clean", loans), **{"Kind of rule": "map"})
    click(fill(fill(app, "Columns", ["town"]), "Mapping", "Leeds, York = North"), "Add")
    assert "'Leeds' is not written as old = new" in words(app)
    click(fill(app, "Mapping", 'Leeds = "L, S", "=1+1" = 2'), "Add")
    assert widget(app, "Mapping").value == 'Leeds = "L, S", "=1+1" = 2'
    click(fill(app, "Mapping", "York = Y"), "Save")
    assert [rule.mapping for rule in rules.load(Entry.of(loans))] == [{"York": "Y"}]


VALUES = some.one_of(some.text(), some.integers(-9, 9), some.floats(allow_nan=False), some.dates())


@given(some.lists(VALUES), some.dictionaries(some.text(), VALUES))
def test_a_form_reads_back_what_it_shows(values, mapping):
    assert rules._values(rules._spelled(values)) == values
    assert rules._mapping(rules._spelled(mapping)) == mapping


EVERY_FIELD = [
    {"do": "cast", "column": "town", "to": "date", "day_first": False, "date_format": "%d %m %y"},
    {"do": "replace", "column": "town", "pattern": "12", "replacement": " 7"},
    {"do": "check", "column": "age", "min": 0, "allowed": [1, "1"], "on_fail": "drop"},
    {"do": "fill", "column": "lost", "value": "007"},
    {"do": "rename", "column": "id", "to": "1"},
    {"do": "derive", "column": "2", "sql": "1"},
    {"do": "check", "where": "true", "flag_column": "3"},
]


def test_saving_a_form_untouched_changes_no_rule(visit, loans):
    rules.add(entry := Entry.of(loans), given := Rules(EVERY_FIELD))
    app = visit("Clean", loans)
    for place in range(len(given)):
        [button for button in app.button if button.label == "Save"][place].click()
        run(app)
    assert rules.load(entry) == given


def test_every_suggestion_can_be_accepted_and_the_table_split(visit, loans, write):
    app = visit("Clean", loans)
    assert "Outliers" in words(app)
    click(app, next(button.label for button in app.button if "Accept all" in button.label))
    assert "Wrote the parts" in words(click(visit("Split", loans), "Write the parts"))

    wide = write(pl.DataFrame({f"c{n}": [" a", "b", "c"] for n in range(8)}).write_csv())
    app = visit("Clean", wide, **{"suggestion-page": 2})
    click(app, "Accept", **{"suggestion-page": 2})
    assert [rule.columns for rule in rules.load(Entry.of(wide))] == [["c6"]]


@pytest.mark.parametrize(
    "rule",
    [
        {"do": "trim", "column": "gone"},
        {"do": "map", "column": "age", "mapping": {"x": "y"}},
        {"do": "fill", "column": "late", "value": "perhaps"},
        {"do": "clip", "column": "town", "max": 3},
        {"do": "filter", "where": "town::int > 0"},
        {"do": "drop_columns", "columns": ["id", "town", "income", "age", "late"]},
    ],
    ids=lambda rule: rule["do"],
)
def test_a_rule_that_does_not_fit_is_explained_and_can_be_removed(visit, loans, rule):
    rules.add(Entry.of(loans), Rules([rule]))
    for page in ("Profile", "Quality", "Clean"):
        app = visit(page, loans)
        assert app.error
    assert not app.button(key="Remove-0").click().run().error


def test_numbers_sort_by_size_keep_their_digits_and_say_where_they_are_cut(visit, tmp_path):
    groups = pl.int_range(2500, eager=True)
    frame = {"g": groups.cast(pl.String).scatter(0, ""), "x": groups * 3 / 7, "big": 9 * 10**18}
    pl.DataFrame(frame).write_parquet(path := tmp_path / "t.parquet")
    app = choose(visit("Estimate", path), Of="x", **{"For each": ["g || ''"]})
    assert "The first 1,000 of 2,500 rows" in words(app)
    values, shown = app.dataframe[0].value["value"], grid(app)["value"]
    assert values.dtype == float
    assert list(values) == pytest.approx([float(text.replace(",", "")) for text in shown])
    assert "0.4285714" in shown[0]

    choose(app, Statistic="sum", Of="big", **{"For each": ["x > 9"]})
    assert grid(app)["value"][0] == f"{22 * 9 * 10**18:,}"
    choose(app, Ask="SQL", **{"One SELECT": "select sum(big) s from (from data limit 2)"})
    assert Decimal(app.dataframe[0].value["s"][0]) == 18 * 10**18


def test_an_answer_without_a_statistic_or_without_rows_is_shown(visit, loans):
    app = choose(visit("Estimate", loans), Ask="SQL")
    towns = "select town from data where age > 1 group by 1 having avg(age) > 9"
    assert sorted(grid(choose(app, **{"One SELECT": towns}))["town"]) == ["=1+1", "Leeds", "York"]
    none = "select avg(age) from data where age > 1 having avg(age) > 999"
    assert "no rows" in words(choose(app, **{"One SELECT": none}))


def test_the_empty_text_is_a_group_of_its_own(visit, loans):
    app = choose(visit("Estimate", loans), **{"For each": ["if(id < 9, '', 'a')"]})
    assert list(grid(app).iloc[:, 0]) == ["(empty)", "a"]


@pytest.mark.parametrize("path", ["~data/x", "x" * 300, "x/" * 3000, "a\0b"], ids=range(4))
def test_an_impossible_path_gets_a_message(visit, loans, path):
    assert click(fill(visit(), "A file", path), "Open").error
    assert click(fill(click(visit("Clean", loans), "Accept"), "Write a", path), "Write").error
    assert click(fill(visit("Store"), "The store's folder", path), "Open").error


def test_a_table_with_the_longest_name_has_its_outputs(visit, loans):
    long = loans.rename(f"{'x' * 251}.csv")
    assert "Wrote" in words(click(visit("Split", long), "Write the parts"))


def test_a_matrix_with_gaps_is_written_as_float32(visit, write, tmp_path):
    tab = {"sparsity-tab": "Write a file"}
    app = visit("Sparsity", write("x,z,y\n1.5,0,1\n,3,0\n0,,1\n"), **tab)
    fill(fill(fill(app, "Type", "float32"), "Labels", "y"), "Write an", str(tmp_path / "m.svm"))
    assert "Wrote" in words(click(app, "Write", **tab))
    assert aq.read_sparse(tmp_path / "m.svm").matrix.toarray()[0].tolist() == [1.5, 0]


def test_the_home_page_counts_leftover_files(visit, loans, home):
    visit("Profile", loans)
    (home / "tables" / ("0" * 16)).mkdir()
    (home / "tables" / ("0" * 16) / "spill").write_bytes(bytes(3 * 10**6))
    assert "3.0 MB is demo stores and leftover files" in words(visit())


def test_the_first_question_is_not_by_a_column_that_nearly_never_varies(visit, write):
    rows = "".join(f"{'NY'[n == 0]},{'abc'[n % 3]},{n}\n" for n in range(60))
    assert "mean(x) for each kind" in words(visit("Estimate", write(f"flag,kind,x\n{rows}")))
