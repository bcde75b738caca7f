"""All that the app of release 0.2.0 stored comes through: options, rules, split and results."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from tests.app.user import words

import aliquot as aq
from aliquot.api.workspace import Entry, remembered
from aliquot.app import rules
from aliquot.io.options import ReadOptions
from commands import aliquot

OLD = Path(__file__).parents[1] / "released/0.2.0"
RUNS = "run-c028da28de39", "run-f9e3efbbf160"
"""The shuffles of the table and of its train part, which the stored results name."""


@pytest.fixture
def table(home, tmp_path):
    """The stored files name absolute paths and files' times, so those are filled in."""
    pl.DataFrame({"x": [1, -999, 3], "zip": [1, 2, 3]}).write_csv(source := tmp_path / "t.csv")
    parts = shutil.copytree(OLD / "split-parquet", tmp_path / "t-split")
    entry = Entry.of(source, ReadOptions(types={"zip": "text"}))
    for own, run in zip((entry, Entry.of(parts / "train")), RUNS, strict=True):
        (own.cache / "blocks").mkdir(parents=True)
        manifest = {"run": run, "fingerprint": own.source().fingerprint().partition("-")[0]}
        (own.cache / "blocks/aliquot.json").write_text(json.dumps(manifest))

    (entry.folder / "journal").mkdir()
    old = OLD / "workspace"
    for file in (old / "rules.toml", *old.glob("*.json"), *old.glob("journal/*")):
        text = file.read_text(encoding="utf-8").replace("/data/", f"{tmp_path.as_posix()}/")
        if file.name == "parts.json":
            split = json.loads((parts / "split.json").read_text())
            identity = {name: split[name] for name in ("fingerprint", "recipe", "rows")}
            text = json.dumps(json.loads(text) | {"manifest": json.dumps(identity)})
        (entry.folder / file.relative_to(old)).write_text(text, encoding="utf-8")
    (entry.folder / "journal/estimate-cut.json").write_text('{"format_version":1,"st')
    return entry


def test_its_report_and_its_split_are_whole(visit, table, downloads):
    assert aliquot("estimate", table.location, "count", "--types", "zip=text").code == 0
    assert remembered(table.location) == table
    text = words(visit("Report", table=table.key))
    assert "Left out" not in text
    for result in ("mean(x) for each zip", "1 rule", "each user in one part", "CSR", "ROC AUC"):
        assert result in text
    assert "-65.93</td>" in downloads["t-report.html"]()
    assert "train part" in visit("Sparsity", table=table.key).title[0].value


def test_its_results_are_outdated_by_new_rules_and_its_rule_file_stays(visit, table):
    before = rules.load(table)
    rules.add(table, aq.Rules([{"do": "drop_duplicates"}]))
    assert "ROC AUC" not in words(visit("Report", table=table.key))
    assert aq.Rules.load(table.folder / "rules.toml") == before
