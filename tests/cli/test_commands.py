import json
import shlex
import subprocess
import sys

import polars as pl
import pytest

import aliquot as aq
from aliquot import demo
from aliquot.app.code import command
from aliquot.io.writers import spreadsheet_csv
from commands import aliquot


def test_partition_then_profile(write, tmp_path):
    source = write("Title\nzip;price\n1;1,5\n2;2,5\n3;4;5\n")
    written = aliquot("partition", source, tmp_path / "out", "--types", "zip=text", "--json")
    assert json.loads(written.out)["rejected_rows"] == 1
    assert "line 5" in written.err
    profile = json.loads(aliquot("profile", tmp_path / "out", "--json").out)
    assert (profile["columns"]["price"]["mean"], profile["columns"]["zip"]["type"]) == (2, "text")


def test_tables_in_the_terminal(write):
    assert "26,115 rows" in aliquot("profile", demo.weather()).out
    assert "1,048" in aliquot("profile", demo.weather(), "--column", "wind_speed").out
    shown = aliquot("profile", write("[red]x[/red],\x1b[2Jy\n1,2\n")).out
    assert "[red]x[/red]" in shown
    assert "\x1b" not in shown


def test_the_report_escapes_text_and_replaces_nothing_unasked(write, tmp_path):
    source, report = write("<i>a</i>,b\n</script><b>,1\n"), tmp_path / "report.html"
    assert aliquot("profile", source, "--html", report).code == 0
    assert "<i>a" not in report.read_text()
    assert "</script><b>" not in report.read_text()
    assert aliquot("profile", source, "--html", report).code == 2
    assert aliquot("profile", source, "--html", source, "--overwrite").code == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["profile", "absent.csv"],
        ["profile", demo.weather(), "--fraction", "2"],
        ["partition"],
        ["demo", "nope"],
    ],
)
def test_bad_input_exits_with_2(arguments):
    result = aliquot(*arguments)
    assert (result.code, result.out) == (2, "")
    assert "Error" in result.err


def test_generators_are_seeded(tmp_path):
    for name in "ab":
        aliquot("demo", "orders", tmp_path / name, "--rows", "1234")
    assert pl.read_parquet(tmp_path / "a").equals(pl.read_parquet(tmp_path / "b"))
    assert aq.profile(tmp_path / "a").n_rows == 1234
    assert "synthetic" in pl.read_parquet_metadata(tmp_path / "a")


def test_the_commands_that_the_app_shows_run(write):
    source = write("d;n\n01/02/2024;-\n", "it's a $file.csv")
    line = command(
        "profile", str(source), day_first=False, missing=["-"], types={"n": "text"}, json=True
    )
    columns = json.loads(aliquot(*shlex.split(line)[1:]).out)["columns"]
    assert (columns["d"]["min"], columns["n"]["missing"]) == ("2024-01-02", 1)


def test_a_spreadsheet_takes_no_text_for_a_formula():
    frame = pl.DataFrame({"=a": ["=1+1", "-2+3", "@x", "-1.5", "a=b"]})
    assert spreadsheet_csv(frame).split() == ["'=a", "'=1+1", "'-2+3", "'@x", "-1.5", "a=b"]


@pytest.mark.parametrize(
    ("script", "heavy"),
    [
        ("import aliquot.cli", {"polars", "numpy", "pyarrow"}),
        (
            "import aliquot as aq, aliquot.demo as d; aq.profile(d.weather())",
            {"altair", "dask", "duckdb", "pandas", "scipy", "sklearn", "sqlalchemy", "streamlit"},
        ),
    ],
)
def test_imports_stay_light(script, heavy):
    modules = subprocess.check_output(
        [sys.executable, "-c", f"{script}; import sys; print(*sys.modules)"], text=True
    )
    assert not heavy & set(modules.split())


def test_estimates(flights):
    def ask(*arguments):
        return [json.loads(line) for line in aliquot(*arguments, "--json").out.splitlines()]

    question = (
        "estimate",
        flights.path,
        "mean",
        "distance",
        "--by",
        "origin",
        "--fraction",
        "0.05",
    )
    (result,) = ask(*question)
    assert (
        result["rows"]
        == flights.estimate("mean", "distance", by="origin", fraction=0.05).to_frame().to_dicts()
    )
    assert ask(*question, "--steps")[-1]["rows_read"] == result["rows_read"]
    assert ask(*question, "--difference", "JFK", "LGA")[0][0]["low"] > 400
    assert len(ask(*question, "--per-block")[0]) == 300
    assert len(ask(*question, "--compare")[0]) == 3
    assert "≈" in aliquot(*question).out
    slope = ask("bootstrap", flights.path, "regression", "air_time", "distance")[0]["rows"][1]
    assert slope["value"] == pytest.approx(0.126, abs=0.002)


def test_sql_on_a_raw_file(write):
    result = aliquot("sql", write("a\n1\n2\n"), "from data order by a desc limit 1")
    assert result.out.split()[-1] == "2"
    assert "Ran exactly" in result.err


def test_from_suggestions_to_a_clean_file_and_a_gate(write, tmp_path):
    source = write(
        "id,size\n" + "".join(f"{i},{i % 50}\n" for i in range(200)) + "200,12kg\n201,-999\n0,0\n"
    )
    rules = write(aliquot("quality", source, "--suggest").out, "rules.toml")
    assert "12kg" in aliquot("quality", source, "--examples", "size").out
    assert "drop duplicate rows" in aliquot("clean", source, "--rules", rules).out
    report = json.loads(
        aliquot("clean", source, tmp_path / "out.csv", "--rules", rules, "--json").out
    )
    counts = [rule["count"] for rule in report["rules"]]
    assert (report["rows_out"], counts) == (202, [203 + 1, 1, 1])  # Each number, and one unit.
    assert (
        json.loads(aliquot("estimate", source, "min", "size", "--rules", rules, "--json").out)[
            "rows"
        ][0]["value"]
        == 0
    )
    failed = aliquot("quality", source, "--max-error", "0")
    assert (failed.code, "size: at least" in failed.out) == (1, True)
    assert aliquot("quality", tmp_path / "out.csv", "--max-error", "0").code == 0


def test_plain_rules_need_no_shuffle(write, tmp_path, home):
    rules = write('version = 1\n[[rule]]\ndo = "filter"\nwhere = "a > 1"', "rules.toml")
    assert aliquot("clean", write("a\n1\n2\n"), tmp_path / "out.csv", "--rules", rules).code == 0
    assert (tmp_path / "out.csv").read_text() == "a\n2\n"
    assert not list(home.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("clean t.csv --rules r.toml --save-rules t.csv --overwrite", "source"),
        ("clean t.csv o.csv --rules r.toml --save-rules o.csv --overwrite", "other output"),
        ("sparse t.csv m.npz --save-vocabulary m.npz --overwrite", "other output"),
        ("sparse t.csv --split test=0.2", "add up to 1"),
        ("quality t.csv --max-error 0 --flaws", "thresholds"),
        ("quality t.csv --suggest --json", "rule file"),
    ],
)
def test_options_that_clash_are_refused(write, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    source = write("x\n1\n2\n", "t.csv")
    aq.Rules().add(do="fill", column="x", strategy="mean").save("r.toml")
    outcome = aliquot(*words.split())
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err
    assert (source.read_text(), len(list(tmp_path.iterdir()))) == ("x\n1\n2\n", 2)


def test_examples_as_csv_have_a_column_for_each_field(write):
    out = aliquot("quality", write("x\n1\n2\n3\n4\nten\n"), "--examples=x", "--csv").out
    assert out == "class,source_row,value\nerror,4,ten\n"
