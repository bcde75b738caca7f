import shlex

import pytest
from tests.app.user import choose, click, words

import aliquot as aq
from aliquot.app import split
from commands import aliquot
from samples import odd_names


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    odd_names().with_row_index("id").write_csv(path := tmp_path / "it's.csv")
    return path


def test_a_trial_run_writes_nothing_for_the_user(visit, source, home):
    app = visit("Split", source)
    assert any("No leaks" in text.value for text in app.markdown)
    assert list(source.parent.iterdir()) == [source]
    assert not list((home / "scratch").iterdir())


@pytest.mark.parametrize(
    "choices",
    [
        {"Parts": split.THREE, "Stratify by": ["*"], "Keep each group": ["^a$"], "Seed": 3},
        {"Split": split.TIME, "Gap": "5", "Format": "CSV"},
        {"Split": split.KEY, "Key": ["id"]},
        {"Split": split.BLOCKS},
    ],
    ids=["random", "time", "key", "blocks"],
)
def test_the_page_its_python_and_its_command_write_the_same_parts(visit, source, choices):
    app = choose(visit("Split", source), **choices)
    exec(choose(app, Folder="python").code[0].value, {})
    for line in choose(app, Folder="shell").code[1].value.splitlines():
        assert aliquot(*shlex.split(line)[1:], "--overwrite").code == 0
    assert (
        "Wrote the parts" in click(choose(app, Folder="page"), "Write the parts").success[0].value
    )
    page, *others = (aq.open_split(f).scan("test").collect() for f in ("page", "python", "shell"))
    assert page.height
    assert all(page.equals(other) for other in others)


@pytest.mark.parametrize("view", ["Class balance", "Leaks", "Apportioning"])
def test_every_view_draws(visit, source, view):
    app = choose(visit("Split", source), **{"Stratify by": ["^.*$"]})
    app.session_state["view"] = view
    tab = next(tab for tab in app.run().tabs if tab.label == view)
    assert tab.dataframe or "No leaks" in tab.markdown[0].value


@pytest.mark.parametrize("kind", split.KINDS)
def test_a_large_table_is_tried_on_a_sample(visit, source, monkeypatch, kind):
    monkeypatch.setattr(split, "trial_rows", lambda _: 100)
    app = choose(visit("Split", source), Split=kind)
    assert "A trial on 100 random rows" in words(app)
    assert any("In the sample: No leaks" in text.value for text in app.markdown)
    click(app, "Write the parts")
    assert sum(aq.open_split("it-s-split").sizes.values()) == 600


def test_impossible_sizes_get_a_message(visit, source):
    app = choose(visit("Split", source), Parts=split.THREE, Validation=60, Test=50)
    assert "train" in app.warning[0].value
