import numpy as np
import polars as pl
import pytest
import streamlit as st
from streamlit.components.v2 import manifest_scanner
from streamlit.testing.v1 import AppTest

from aliquot.api.workspace import remembered
from aliquot.app import current, jobs, models, stores
from aliquot.bundled import app_folder
from aliquot.store import folder

MEMORY = [
    (jobs, "_jobs"),
    (jobs, "_chosen"),
    (current, "_chosen"),
    (models, "fresh"),
    (stores, "_opened"),
]


@pytest.fixture
def restart(monkeypatch):
    """Forget all that the server holds in its memory."""

    def restart():
        for module, name in MEMORY:
            monkeypatch.setattr(module, name, {})
        folder.stand_ins.clear()

    return restart


@pytest.fixture
def visit(monkeypatch, restart):
    """Open a page, on a table if one is given, once its long work has ended."""
    monkeypatch.setattr(jobs.Job.wait, "__defaults__", (None,))
    restart()
    # Each AppTest would search every installed package, which takes longer than most pages.
    monkeypatch.setattr(manifest_scanner, "scan_component_manifests", lambda *_: [])
    monkeypatch.delenv("ALIQUOT_SCHEDULER", raising=False)

    def visit(page=None, table=None, /, **state):
        app = AppTest.from_file(app_folder() / "app.py", default_timeout=60)
        if table is not None:
            entry = remembered(table)
            current._chosen[entry.key] = entry
            app.query_params["table"] = entry.key
        for key, value in state.items():
            app.session_state[key] = value
        app = (app.switch_page(f"pages/{page}.py") if page else app).run()
        assert not app.exception
        return app

    return visit


@pytest.fixture
def loans(tmp_path, monkeypatch):
    """A small table with a sentinel value and an outlier, in the server's folder."""
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), 400
    income = rng.lognormal(3, 0.5, rows).round(3)
    frame = {
        "id": np.arange(rows),
        "town": rng.choice(["Leeds", "York", "=1+1"], rows),
        "income": np.where(np.arange(rows) == 7, 1e6, income),
        "age": np.where(rng.random(rows) < 0.03, -999, rng.integers(18, 80, rows)),
        "late": income + rng.normal(0, 5, rows) < 18,
    }
    pl.DataFrame(frame).write_csv(path := tmp_path / "loans.csv")
    return path


@pytest.fixture
def downloads(monkeypatch):
    """What makes each file that a page offered, by its name."""
    offered, button = {}, st.download_button

    def recording(label, data, name, *arguments, **options):
        offered[name] = data if callable(data) else lambda: data
        return button(label, data, name, *arguments, **options)

    monkeypatch.setattr(st, "download_button", recording)
    return offered
