import json

import polars as pl
import pytest

import aliquot as aq
from commands import aliquot
from flips import check_flips

LIMITS = ["max_missing", "max_error", "max_outlier", "min_valid_rows"]


@pytest.mark.parametrize("text", ["", "\n", "\ufeff", "a,b\n"])
def test_the_command_fails_an_empty_table(write, text):
    check = 'version = 1\n[[rule]]\ndo = "check"\ncolumn = "a"\nmin = 0\n'
    given = ("quality", write(text), "--min-valid-rows", 0.9)
    result = aliquot(*given, "--rules", write(check, "rules.toml"))
    assert (result.code, result.out) == (1, "Failed: there are no rows to judge.\n")
    assert json.loads(aliquot(*given, "--json").out)["passed"] is False


@pytest.mark.parametrize("limit", LIMITS)
def test_no_threshold_passes_without_rows(shuffled, limit):
    frame, gate = pl.DataFrame({"a": range(500)}), aq.Rules([], [{limit: int("max" in limit)}])
    assert not shuffled(frame.clear()).gate(gate).passed
    dataset, nothing = shuffled(frame), aq.Rules().add(do="filter", where="a < 0")
    assert dataset.gate(gate).passed
    assert not dataset.gate(nothing + gate).passed
    assert not dataset.clean(nothing).gate(gate).passed
    with pytest.raises(aq.AliquotError, match="Threshold 2 sets no limit"):
        dataset.gate(gate + aq.Rules([], [{"columns": ["a"]}]))


def test_positions_count_as_in_a_list():
    def order(rules):
        return "".join(rule.columns[0] for rule in rules)

    rules = aq.Rules({"do": "trim", "column": name} for name in "abc")
    assert [order(rules.without(index)) for index in (-1, -3, 1)] == ["ab", "bc", "ac"]
    assert [order(rules.moved(*move)) for move in [(-1, 0), (0, -1), (0, 1)]] == [
        "cab",
        "bca",
        "bac",
    ]
    for wrong in (3, -4):
        with pytest.raises(aq.AliquotError, match="Give -3 to 2"):
            rules.without(wrong)
        with pytest.raises(aq.AliquotError, match="Give -3 to 2"):
            rules.moved(0, wrong)


def test_a_damaged_rule_file_gives_rules_or_is_named(tmp_path):
    rules = [
        {"do": "check", "column": "a", "min": 0, "pattern": "^[a-z]+(x|y)$", "where": "a > 1"},
        {"do": "cast", "column": "b", "to": "date", "date_format": "%d/%m/%Y"},
        {"do": "map", "column": "c", "mapping": {"x": "y"}},
        {"do": "fill", "column": "d", "strategy": "mean", "fitted": {"d": 1.5}},
    ]
    aq.Rules(rules, [{"max_error": 0.1}]).save(path := tmp_path / "mine.toml")
    assert check_flips(path, lambda: isinstance(aq.Rules.load(path), aq.Rules))
