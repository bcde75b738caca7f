import pytest
from streamlit.testing.v1 import AppTest

from aliquot.api.workspace import remembered
from aliquot.app import current, jobs, models
from aliquot.bundled import app_folder


@pytest.fixture
def visit(monkeypatch):
    """Open a page, on a table if one is given, once its long work has ended."""
    monkeypatch.setattr(jobs.Job.wait, "__defaults__", (None,))
    monkeypatch.setattr(jobs, "_jobs", {})
    monkeypatch.setattr(current, "_chosen", {})
    monkeypatch.setattr(jobs, "_chosen", {})
    monkeypatch.delenv("ALIQUOT_SCHEDULER", raising=False)
    monkeypatch.setattr(models, "fresh", {})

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
