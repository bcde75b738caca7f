"""All is there after a change of page, a reload, a restart or a change of the source."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from tests.app.user import choose, click, fill, grid, run, widget, words

from aliquot.api import record
from aliquot.api.workspace import Entry, remembered
from aliquot.app import current, rules, split
from aliquot.app.settings import Settings
from aliquot.io.options import ReadOptions
from commands import aliquot

CHOICES = {
    "Estimate": {"Where": "age > 30", "Of": "age", "Ask": "SQL", "One SELECT": "select 42"},
    "Quality": {"Outliers": "tukey", "Look inside": "town"},
    "Split": {"Split": split.TIME, "Time": "age", "Gap": "2", "Test": 30},
    "Models": {"Leaving out": ["id"], "Test on": "Whole groups", "By": "town", "Seed": 4},
}


@pytest.mark.parametrize("page", CHOICES)
def test_settings_outlast_a_restart_and_a_change_of_the_source(visit, restart, loans, page):
    choose(visit(page, loans), **CHOICES[page])
    loans.write_text(loans.read_text() + "400,Bath,20.5,40,true\n")
    restart()
    app = visit(page, table=Entry.of(loans).key)
    for label, value in reversed(CHOICES[page].items()):
        assert widget(app, label).value == value
        if label == "Ask":
            choose(app, Ask="Choose")


def test_a_tab_shows_what_another_has_set_and_an_earlier_question_comes_back(visit, loans):
    one, other = visit("Estimate", loans), visit("Estimate", loans)
    choose(one, Statistic="max")
    assert widget(choose(other, Where="id > 9"), "Statistic").value == "max"
    first = next(button for button in other.button if button.label.startswith("mean"))
    assert [widget(click(other, first.label), n).value for n in ("Statistic", "Where")] == [
        "mean",
        "",
    ]


def test_a_column_that_the_source_lost_is_chosen_again_when_it_is_back(visit, loans):
    choose(visit("Split", loans), **{"Keep each group": ["town"]})
    for old, new, expected in (("town", "city", []), ("city", "town", ["town"])):
        loans.write_text(loans.read_text().replace(old, new))
        assert widget(visit("Split", loans), "Keep each group").value == expected


def test_an_exact_answer_stays_exact(visit, restart, flights):
    click(
        choose(visit("Estimate", flights.path), Of="distance", Where="day > 3"), "Compute exactly"
    )
    restart()
    assert "Exact." in words(visit("Estimate", flights.path))


def test_models_outlast_a_failed_training_and_a_restart_and_can_be_loaded(
    visit, restart, loans, downloads, tmp_path
):
    app = click(choose(visit("Models", loans), With="tree"), "Train")
    score = next(line for line in words(app).splitlines() if line.startswith("Predicting late"))
    click(choose(app, **{"Leaving out": ["id", "town", "income", "age"]}), "Train")
    assert app.error
    assert score in words(app)

    restart()
    assert visit("Models", loans).get("vega_lite_chart")  # The features' importance.
    assert len(grid(visit("Models", loans, **{"models-tab": "Scores and mistakes"})))
    app = visit("Models", loans, **{"models-tab": "Save and predict"})
    (tmp_path / "m.aqm").write_bytes(downloads["loans-model.aqm"]())
    assert score not in words(click(app, "Delete this model for good"))
    assert not list(Entry.of(loans).folder.glob("models/*"))
    assert "loans" in click(fill(app, "A model's path", "loans.csv"), "Load").error[0].value
    assert score in words(click(fill(app, "A model's path", "m.aqm"), "Load"))


def test_a_correction_outlasts_a_command_and_a_reading_that_fails(visit, loans):
    current.choose(Entry.of(loans, ReadOptions(types={"id": "text"})))
    app = visit("Profile", table=Entry.of(loans).key, reading=True)
    assert aliquot("profile", loans).code == 0
    assert click(fill(app, "Date format", "%d"), "Read it again", reading=True).error
    assert not click(fill(app, "Date format", ""), "Read it again").error
    assert remembered(loans).options == ReadOptions(types={"id": "text"})


def test_two_tabs_add_and_remove_rules_without_losing_one(visit, loans):
    one, other, entry = visit("Clean", loans), visit("Clean", loans), Entry.of(loans)
    click(fill(fill(one, "Columns", ["age"]), "Values", "1"), "Add")
    click(fill(fill(other, "Columns", ["id"]), "Values", "2"), "Add")
    assert [rule.columns for rule in rules.load(entry)] == [["age"], ["id"]]
    run(one).button(key="Remove-0").click().run()
    other.button(key="Remove-0").click().run()  # It is gone already.
    assert [rule.columns for rule in rules.load(entry)] == [["id"]]


def test_writers_at_once_lose_nothing(loans):
    settings = Settings(Entry.of(loans), "page")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: settings.change("n", lambda n: n + 1, 0), range(40)))
    assert settings.get("n") == 40


@pytest.mark.parametrize(
    ("content", "reason"),
    [('{"format_version": 1, "loca', "damaged"), ('{"format_version": 2}', "upgrade Aliquot")],
)
def test_a_record_that_cannot_be_read_is_explained_and_left_alone(visit, loans, content, reason):
    (entry := Entry.of(loans)).save()
    (path := entry.folder / record.FILE).write_text(content)
    assert reason in words(visit())
    assert reason in words(visit("Clean", table=entry.key))
    assert aliquot("estimate", loans, "count").code == 0
    assert path.read_text() == content


def test_the_column_that_a_query_draws_is_kept(visit, loans):
    choose(visit("Estimate", loans), Ask="SQL", Draw="rows")
    assert widget(visit("Estimate", loans), "Draw").value == "rows"
