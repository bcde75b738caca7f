from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aliquot as aq
from aliquot.cleaning import fitting
from aliquot.errors import RuleError
from samples import every_type, in_source_order, odd_names

NAN, INF = float("nan"), float("inf")


@pytest.fixture
def cleaned(shuffled):
    def cleaned(cells, *rules):
        dataset = shuffled(pl.DataFrame({"x": cells}), block_rows=2)
        view = dataset.clean(aq.Rules({"column": "x", **rule} for rule in rules))
        rows = in_source_order(view)
        assert rows.schema == view.schema
        return rows.to_series().to_list()

    return cleaned


@pytest.mark.parametrize(
    ("cells", "rule", "expected"),
    [
        ([1, -999, None], {"do": "mark_missing", "values": [-999.0]}, [1, None, None]),
        ([1.5, INF], {"do": "mark_missing", "values": [INF]}, [1.5, None]),
        (["a", "?", "0"], {"do": "mark_missing", "values": ["?", 0]}, ["a", None, None]),
        (
            [date(1900, 1, 1), date(2024, 1, 1)],
            {"do": "mark_missing", "values": ["1900-01-01"]},
            [None, date(2024, 1, 1)],
        ),
        (
            ["007", "1,234", "2.0", "1.6", "x"],
            {"do": "cast", "to": "integer"},
            [7, 1234, 2, None, None],
        ),
        (["1,5", "NA"], {"do": "cast", "to": "number", "decimal": ","}, [1.5, None]),
        ([1.0, 1.6, NAN], {"do": "cast", "to": "integer"}, [1, None, None]),
        ([0, 1, 2], {"do": "cast", "to": "boolean"}, [False, True, None]),
        (["01/02/2024"], {"do": "cast", "to": "date", "day_first": True}, [date(2024, 2, 1)]),
        (
            ["2024-01-01T01:00+01:00", "2024-01-02"],
            {"do": "cast", "to": "datetime"},
            [datetime(2024, 1, 1), datetime(2024, 1, 2)],
        ),
        ([1, None], {"do": "cast", "to": "text"}, ["1", None]),
        (["NA"], {"do": "replace", "pattern": "^NA$", "replacement": "America"}, ["America"]),
        ([" a ", None], {"do": "trim"}, ["a", None]),
        (["Oslo", "NA"], {"do": "case", "to": "lower"}, ["oslo", "NA"]),
        (pl.Series(["a", "b"], dtype=pl.Categorical), {"do": "case", "to": "upper"}, ["A", "B"]),
        (["a", "b", "c"], {"do": "map", "mapping": {"a": "b", "b": "a"}}, ["b", "a", "c"]),
        ([1, 2, 3], {"do": "map", "mapping": {"1": 2, "2": 0.5}}, [2, 0.5, 3]),
        (
            ["12kg", "kg3"],
            {"do": "replace", "pattern": r"(\d+)kg", "replacement": "$1"},
            ["12", "kg3"],
        ),
        ([-5, 5, None, 50], {"do": "clip", "min": 0, "max": 9.5}, [0, 5, None, 9.5]),
        (
            [Decimal("1.50"), Decimal("9.00")],
            {"do": "clip", "max": 2.5},
            [Decimal("1.50"), Decimal("2.50")],
        ),
        ([datetime(2020, 1, 1)], {"do": "clip", "min": date(2024, 1, 1)}, [datetime(2024, 1, 1)]),
        ([*range(9), 99], {"do": "clip", "outliers": "tukey"}, [*range(9), 13]),
        (
            [1.0, None, 99.0, INF],
            {"do": "check", "max": 9, "on_fail": "blank"},
            [1, None, None, None],
        ),
        ([1, None, 99], {"do": "check", "max": 9, "on_fail": "drop"}, [1, None]),
        (
            ["a1", "NA", None, "a1b"],
            {"do": "check", "pattern": r"a\d", "on_fail": "drop"},
            ["a1", "NA", None],
        ),
        (["a", "NA", "b"], {"do": "check", "allowed": ["a"], "on_fail": "drop"}, ["a", "NA"]),
        ([1, None, 3], {"do": "check", "where": "x < 2", "on_fail": "drop"}, [1, None]),
        ([1, 99], {"do": "check", "max": 9}, [1, 99]),
        ([1.0, NAN, None, INF], {"do": "fill", "value": 0}, [1, 0, 0, INF]),
        ([1, 2, None], {"do": "fill", "strategy": "mean"}, [1, 2, 1.5]),
        ([1, 2, 9, None], {"do": "fill", "strategy": "median"}, [1, 2, 9, 2]),
        (["b", "b", "a", "?"], {"do": "fill", "strategy": "mode"}, ["b", "b", "a", "b"]),
        ([date(2024, 1, 1), None], {"do": "fill", "strategy": "median"}, [date(2024, 1, 1)] * 2),
        ([3, 1, 3, None, 1, None], {"do": "drop_duplicates"}, [3, 1, None]),
    ],
)
def test_each_rule(cleaned, cells, rule, expected):
    assert cleaned(cells, rule) == expected


def test_rules_apply_in_order(cleaned):
    lower, allowed = (
        {"do": "case", "to": "lower"},
        {"do": "check", "allowed": ["yes"], "on_fail": "blank"},
    )
    assert cleaned(["YES", "yes", "no"], lower, allowed) == ["yes", "yes", None]
    assert cleaned(["YES", "yes", "no"], allowed, lower) == [None, "yes", None]


def test_columns_are_renamed_dropped_and_checked_together(shuffled):
    dataset = shuffled(pl.DataFrame({"a": [1, 5, 2, None], "b": [2, 3, 9, 1], "c": list("wxyz")}))
    rules = [
        {"do": "rename", "column": "a", "to": "start"},
        {"do": "check", "where": "start < b", "on_fail": "blank"},
        {"do": "filter", "where": "c <> 'y'"},
        {"do": "drop_columns", "column": "c"},
    ]
    view = dataset.clean(aq.Rules(rules))
    assert in_source_order(view).to_dict(as_series=False) == {
        "start": [1, None, None],
        "b": [2, None, 1],
    }
    assert view.scan().select("b").collect().height == view.n_rows == 3


def test_numbers_held_as_text_can_be_mended(shuffled, write):
    dataset = shuffled(write("x;y\n" + "1,5;0\n" * 20 + "12kg;0\n-999;0\nNA;0\n"))
    mend = (
        aq.Rules()
        .add(do="replace", column="x", pattern="kg")
        .add(do="mark_missing", column="x", values=[-999])
    )
    assert in_source_order(dataset.clean(mend.add(do="cast", column="x", to="number")))["x"][
        -4:
    ].to_list() == [1.5, 12, None, None]
    with pytest.raises(RuleError, match="Cast it first"):
        dataset.clean(aq.Rules().add(do="fill", column="x", value=0))


@given(
    st.lists(st.tuples(st.integers(0, 3) | st.none(), st.sampled_from(["a", "A", ""])), min_size=1)
)
def test_duplicates_go_over_the_whole_table(shuffled, monkeypatch, rows):
    monkeypatch.setattr(fitting, "_ROWS_IN_MEMORY", 4)
    frame = pl.DataFrame(rows, {"n": pl.Int64, "w": pl.String}, orient="row")
    view = shuffled(frame, block_rows=3).clean(
        aq.Rules().add(do="case", column="w", to="lower").add(do="drop_duplicates")
    )
    assert in_source_order(view).equals(
        frame.with_columns(pl.col("w").str.to_lowercase()).unique(keep="first", maintain_order=True)
    )


@pytest.mark.parametrize("frame", [odd_names(), every_type()], ids=["names", "types"])
def test_any_column_can_be_checked(shuffled, frame):
    rules = (
        aq.Rules().add(do="check", columns=frame.columns, on_fail="blank").add(do="drop_duplicates")
    )
    view = shuffled(frame).clean(rules)
    assert view.n_rows == frame.n_unique() == view.profile().n_rows


def test_learned_values_are_stored_and_reused(shuffled, tmp_path):
    train, test = (
        shuffled(pl.DataFrame({"x": cells})) for cells in ([1.0, 3.0, None], [100.0, None])
    )
    train.clean(aq.Rules().add(do="fill", column="x", strategy="median")).rules.save(
        tmp_path / "rules.toml"
    )
    assert in_source_order(test.clean(aq.Rules.load(tmp_path / "rules.toml")))["x"].to_list() == [
        100,
        2,
    ]


@given(
    st.text(min_size=1),
    st.text(),
    st.floats(allow_nan=False) | st.dates() | st.booleans() | st.integers(-99, 99),
)
def test_a_rule_file_reads_back(name, word, value):
    rules = aq.Rules(
        [
            {"do": "map", "column": name, "mapping": {word: value}},
            {"do": "clip", "column": name, "outliers": "mad", "fitted": {name: {"high": 2.5}}},
        ],
        [{"max_error": 0}],
    )
    assert aq.Rules.parse(rules.to_toml()) == rules


def test_editing():
    rules = aq.Rules({"do": "trim", "column": name} for name in "abc")
    assert [rule.columns[0] for rule in rules.moved(2, 0).without(1)] == ["c", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('do = "explode"', "Rule 2, field do"),
        ('do = "trim"\ncolums = ["x"]', r"Rule 2 \(trim\), field colums: there is no such field"),
        ('do = "case"\ncolumn = "w"', r"Rule 2 \(case\), field to"),
        ('do = "replace"\ncolumn = "w"\npattern = "("', "field pattern.*unclosed"),
        ('do = "clip"\ncolumn = "x"\nmin = 2\nmax = 1', "above max"),
        ('do = "trim"\ncolumn = "y"', r"Rule 2 \(trim\), field columns: There is no column 'y'"),
        ('do = "trim"\ncolumn = "x"', "field columns: 'x' holds integer"),
        ('do = "fill"\ncolumn = "x"\nvalue = "many"', "field value: 'many'"),
        ('do = "fill"\ncolumn = "w"\nstrategy = "mean"', "field strategy"),
        ('do = "check"\ncolumn = "w"\nmin = 1', "field min"),
        ('do = "rename"\ncolumn = "x"\nto = "w"', "field to"),
        ('do = "filter"\nwhere = "x > avg(x)"', "field where: An aggregate"),
        ('do = "filter"\nwhere = "exists (from \'a.csv\')"', "field where.*only the table"),
        ('do = "filter"\nwhere = "random() < 0.5"', "another value each time"),
        ('do = "fill"\ncolumn = "w"\nvalue = "N/A"', "itself counts as missing"),
        ("do = ", "not TOML"),
    ],
)
def test_a_mistake_names_the_rule_and_the_field(shuffled, text, message):
    dataset = shuffled(pl.DataFrame({"x": [1], "w": ["a"]}))
    with pytest.raises(RuleError, match=message):
        dataset.clean(
            aq.Rules.parse(f'version = 1\n[[rule]]\ndo = "trim"\ncolumn = "w"\n[[rule]]\n{text}')
        )


def test_a_rule_file_has_a_version():
    with pytest.raises(RuleError, match="Upgrade"):
        aq.Rules.parse("version = 2")
