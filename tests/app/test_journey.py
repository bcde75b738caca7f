"""Each page carries the last one's result on, and the report gathers them."""

import shlex
import shutil
import threading

import numpy as np
import polars as pl
import pytest
from tests.app.user import choose, click, fill, run, words

import aliquot as aq
from aliquot.api.workspace import Entry
from aliquot.app import jobs, journal, parts, rules
from aliquot.app.code import command
from aliquot.app.table import PageTable
from aliquot.display.html import script
from aliquot.engine.executor import silent
from commands import aliquot

RULES = aq.Rules([{"do": "mark_missing", "column": "x", "values": [-999]}])


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=500)
    rows = pl.DataFrame({"x": np.where(x > 1.5, -999, x), "user": np.arange(500) // 5, "y": x > 0})
    rows.write_csv(path := tmp_path / "t.csv", separator=";")
    return path


@pytest.fixture
def split(visit, source):
    """The source, cleaned and split into the folder t-split."""
    visit("Estimate", source)
    rules.add(Entry.of(source), RULES)
    app = choose(visit("Split", source), **{"Keep each group": ["user"]}, Format="CSV")
    assert "Wrote the parts" in click(app, "Write the parts").success[0].value
    return source


def steps(source):
    entry = Entry.of(source)
    table = PageTable(entry, aq.Dataset(entry.open(silent)))
    given = rules.load(entry)
    return journal.gather(PageTable(entry, table.dataset.clean(given), given))


def test_the_parts_reach_the_model_and_the_reports_code_repeats_it_all(visit, split):
    assert "400 rows" in words(visit("Sparsity", split))
    app = click(choose(visit("Models", split), With="tree"), "Train")
    assert "on 100 test rows of the test table" in words(app)
    assert "group='user'" in app.code[0].value

    tab = {"models-tab": "Save and predict"}
    fill(run(app, **tab), "Predict for", "t.csv")
    assert "500 predictions" in words(click(app, "Predict", **tab))

    sections = list(steps(split).current.values())
    assert [s.document.title for s in sections] == [
        "Estimate",
        "Cleaning",
        "Split",
        "Sparsity",
        "Model",
    ]
    shutil.rmtree("t-split")
    exec(script(sections), {})
    exec(script(sections), names := {})
    assert f"{names['model'].score.value:.4g}" in sections[-1].document.summary
    cleaned = aq.partition("t.csv", "again.aq").clean(RULES)
    assert pl.read_parquet("t-predictions.parquet").equals(names["model"].predict(cleaned))
    [downloaded] = (Entry.of(split).folder / "models").iterdir()
    assert aq.load_model(downloaded).predict("t.csv").equals(names["model"].predict(cleaned))


def test_parts_from_other_rules_are_not_used_or_reported(visit, split):
    visit("Sparsity", split)
    rules.add(Entry.of(split), aq.Rules([{"do": "drop_columns", "column": "user"}]))
    assert steps(split).outdated == ["Split", "Sparsity"]
    app = visit("Sparsity", split)
    assert "changed since it was split" in app.warning[0].value
    assert "500 rows" in words(app)


def test_a_split_outlives_the_server_but_not_its_folder(visit, split):
    jobs._jobs.clear()
    assert "train part" in visit("Models", split).title[0].value
    assert "Wrote the parts" in words(visit("Split", split))
    shutil.rmtree("t-split")
    assert "train part" not in visit("Models", split).title[0].value


def test_a_page_waits_for_parts_that_are_still_being_written(visit, source, monkeypatch):
    entry = Entry.of(source)
    table, is_watched = PageTable(entry, aq.Dataset(entry.open(silent))), threading.Event()

    def write(_):
        is_watched.wait(60)
        parts.save(entry, aq.split(source, "parts"), table.basis)

    job = jobs.start(parts.job(table.version), write)
    monkeypatch.setattr(job, "wait", lambda *_: (is_watched.set(), jobs.Job.wait(job)))
    assert "400 rows" in words(visit("Sparsity", source))


def test_a_name_that_begins_with_a_dash_is_no_option(write):
    line = command("estimate", str(write("-x\n1\n3\n")), "mean", "-x", rel_error=0.1)
    assert aliquot(*shlex.split(line)[1:]).code == 0
