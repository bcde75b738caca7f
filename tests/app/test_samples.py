"""The pages on a table whose blocks hold only a sample, with its source and without."""

import polars as pl
import pytest
from tests.app.user import choose, click, words

import aliquot as aq
from aliquot.app import page, split
from aliquot.errors import OutdatedDatasetWarning
from aliquot.io.files import FileTable
from aliquot.sampling import one_pass

PAGES = [name for name in page.PAGES if name not in ("Home", "Store")]


@pytest.fixture
def large(loans, monkeypatch):
    """20,000 rows, of which a fifth are kept."""
    rows, numbers = pl.concat([pl.read_csv(loans)] * 50), pl.int_range(pl.len())
    rows.with_columns(income=(pl.col("income") + numbers / 10**4).round(4)).write_csv(loans)
    monkeypatch.setattr(one_pass, "FEWEST_ROWS", 4000)
    return loans


def test_every_page_works_on_a_sample_and_its_parts_outlast_a_full_shuffle(visit, large):
    assert "needs every block" in words(choose(visit("Split", large), Split=split.BLOCKS))
    click(visit("Clean", large), "Accept")
    assert "train 16,000" in words(
        click(choose(visit("Split", large), Split=split.ROWS), "Write the parts")
    )
    assert "4,000 test rows" in words(click(choose(visit("Models", large), With="tree"), "Train"))
    assert [name for name in PAGES if visit(name, large).error] == []

    app = visit("Blocks", large)
    assert "of the table's 20,000 rows" in words(app)
    assert "hold the table's 20,000 rows" in words(click(app, "Shuffle every row"))
    assert "Left out" not in words(visit("Report", large))


def test_without_its_source_a_table_has_estimates_and_says_what_it_lacks(visit, restart, large):
    choose(visit("Estimate", large), Of="age", Where="id > 9", Stop=0.05, **{"For each": []})
    choose(visit("Estimate", large), Of="id")
    large.rename(elsewhere := large.with_name("elsewhere.csv"))
    restart()
    for name in PAGES:
        app = visit(name, large)
        assert "This is the table as it was read on" in words(app)
        assert not app.error, name
    app = visit("Estimate", large)
    with pytest.warns(OutdatedDatasetWarning):
        exec(app.code[0].value, {})
    assert "is gone" in click(app, "Compute exactly").error[0].value
    assert "95% intervals" in words(app)
    assert "is gone" in click(visit("Split", large), "Write the parts").error[0].value

    elsewhere.rename(large)
    assert not visit("Profile", large).warning


@pytest.mark.filterwarnings("ignore::aliquot.errors.OutdatedDatasetWarning")
def test_a_users_own_dataset_is_refreshed_when_they_ask(visit, loans):
    dataset = aq.partition(loans, "loans.aq", keep=200)
    loans.write_text(loans.read_text() + "400,Bath,20.5,40,true\n")
    app = visit("Profile", dataset.path)
    assert "has changed since" in words(app)
    assert "401 rows" in words(click(app, "Refresh the dataset"))
    assert not app.warning


def test_a_source_that_cannot_tell_whether_it_changed_is_read_again_when_asked(
    visit, tmp_path, monkeypatch
):
    monkeypatch.setattr(FileTable, "fingerprint", lambda _: None)
    (source := tmp_path / "t.csv").write_text("a\n1\n2\n")
    app = visit("Profile", source)
    source.write_text("a\n1\n2\n3\n")
    assert "2 rows" in words(app.run())
    assert "3 rows" in words(click(app, "Read again"))
