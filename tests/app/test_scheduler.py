"""The setting for a Dask scheduler, without one. tests/browser/test_cluster.py has a real one."""

import sys

import pytest
from tests.app.user import choose, click, fill, widget, words


def use(app, address):
    app.sidebar.text_input[0].set_value(address)
    return click(app, "Use it")


def test_a_missing_extra_is_explained_and_can_be_done_without(visit, write, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "aliquot.engine.cluster", raising=False)
    monkeypatch.setenv("ALIQUOT_SCHEDULER", "tcp://127.0.0.1:1")
    app = visit("Profile", write("a\n1\n2\n"))
    assert "pip install '.[dask]'" in words(app)
    assert "2 rows" in words(use(app, ""))
    assert "pip install" in use(app, "tcp://127.0.0.1:1").sidebar.error[0].value
    assert "scheduler" not in app.code[0].value


@pytest.mark.parametrize("page", ["Home", "Profile", "Split"])
def test_a_secret_is_never_repeated(visit, write, monkeypatch, home, page):
    monkeypatch.setenv("ALIQUOT_SCHEDULER", "tls://me:hunter2@127.0.0.1:1")
    url = "s3://me:hunter2@bucket/t"
    if page == "Home":
        app = click(fill(visit(), "A file", url), "Open")
    elif page == "Split":
        app = choose(visit(page, write("a\n1\n2\n3\n4\n5\n")), Folder=url)
    else:
        app = use(visit(page, write("a\n1\n")), "tls://me:hunter2@127.0.0.1:1")
    assert app.error
    assert app.sidebar.warning
    shown = [*app.markdown, *app.caption, *app.error, *app.warning, *app.code]
    assert not [text for text in shown if "hunter2" in text.value]
    assert not [path for path in home.glob("tables/*/*.json") if "hunter2" in path.read_text()]


def test_a_typed_url_is_kept_without_its_password(visit, loans, home):
    url = "postgresql://me:hunter2@127.0.0.1:1/db?table=t"
    app = choose(visit("Models", loans), **{"Test on": "Another table", "Its path": url})
    assert widget(app, "Its path").value == url.replace(":hunter2", "")
    assert "hunter2" not in next(home.glob("tables/*/record.json")).read_text()
