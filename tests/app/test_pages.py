import gzip
import io
import stat

import pytest
from tests.app.user import click, fill, grid

from aliquot.api.workspace import Entry
from aliquot.app import current
from aliquot.app.home import keep_upload, recent
from aliquot.bundled import app_folder
from aliquot.cleaning.rule_file import KINDS
from aliquot.engine import limits
from aliquot.errors import LimitError
from aliquot.io.options import ReadOptions
from samples import every_type, odd_names

PAGES = sorted(path.stem for path in (app_folder() / "pages").glob("*.py"))


def test_a_demo_opens_in_one_click(visit):
    app = click(visit(), "Open weather")
    assert "26,115 rows" in app.markdown[0].value
    assert app.dataframe[0].value.shape[0] == 15


@pytest.mark.parametrize("page", ["Profile", "Report"])
def test_a_page_without_a_table_offers_the_demos(visit, page):
    assert "weather" in click(visit(page), "Open weather").title[0].value


@pytest.mark.parametrize("page", PAGES)
@pytest.mark.parametrize(
    "frame",
    [odd_names(), every_type(), every_type().head(1), every_type().clear()],
    ids=["names", "types", "one row", "no rows"],
)
def test_any_table_on_any_page(visit, tmp_path, downloads, page, frame):
    frame.write_parquet(tmp_path / "t.parquet")
    assert not visit(page, tmp_path / "t.parquet").error
    assert all(make() for name, make in downloads.items() if name.endswith((".csv", ".parquet")))


@pytest.mark.parametrize(
    "tab", ["Rows", "Column by column", "Alerts", "Correlations", "Missing values"]
)
def test_every_tab_of_the_profile(visit, tmp_path, downloads, tab):
    odd_names().with_columns(every_type(200)).write_parquet(tmp_path / "t.parquet")
    app = visit("Profile", tmp_path / "t.parquet", tab=tab, reading=True)
    assert next(t for t in app.tabs if t.label == tab).children
    assert all(make() for name, make in downloads.items() if name.endswith((".csv", ".parquet")))


def test_a_wrong_path_gets_a_message(visit):
    app = fill(visit(), "A file", "/no/such.csv")
    assert "does not exist" in click(app, "Open").error[0].value


def test_a_misread_file_can_be_corrected(visit, write):
    source = write("a;b\nПривет;1\nмир;2\n".encode("cp1251"))  # noqa: RUF001
    current.choose(Entry.of(source, ReadOptions(encoding="utf-8")))
    app = visit("Profile", table=Entry.of(source).key)
    assert "encoding" in app.error[0].value
    fill(app, "Encoding", "cp1251")
    assert "Привет" in click(app, "Read it again").dataframe[0].value["Minimum"].tolist()


def test_a_changed_source_is_read_again(visit, write):
    app = visit("Profile", write("a\n1\n"))
    write("a\n1\n2\n")
    assert "2 rows" in app.run().markdown[0].value


def test_deleting_removes_only_what_the_app_made(visit, write, shuffled, home):
    source = write("a\n1\n")
    dataset = shuffled(source)
    visit("Profile", source), visit("Profile", dataset.path)
    upload = keep_upload("../up.csv", io.BytesIO(b"a\n1\n"))
    assert upload.owned_source.parent.parent == home / "uploads"
    assert stat.S_IMODE((home / "uploads").stat().st_mode) == 0o700
    app = visit()
    for _ in range(3):
        app = click(app, "Delete for good")
    assert not recent()
    assert not [path for path in home.rglob("*") if path.is_file() and path.stat().st_size]
    assert source.exists()
    assert dataset.block(0).height == 1


def test_an_upload_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    with pytest.raises(LimitError):
        keep_upload("a.csv.gz", io.BytesIO(gzip.compress(b"1\n" * 10_000)))
    assert not recent()


def test_an_estimate_is_continued_and_made_exact(visit, flights):
    def basis(app):
        return next(text.value for text in app.markdown if text.value.startswith("**"))

    app = visit("Estimate", flights.path)
    app = fill(app, "Of", "distance").run()
    first = basis(app)
    assert "Read" in first
    assert basis(click(app, "Continue")) != first
    assert "Exact" in basis(click(app, "Compute exactly"))


@pytest.mark.parametrize("tab", ["Block by block", "Why blocks?"])
def test_the_tabs_of_an_estimate(visit, flights, tab):
    app = visit("Estimate", flights.path, **{"estimate-tab": tab})
    assert len(app.get("vega_lite_chart")) == 3


def test_rules_are_accepted_undone_written_and_carried_on(visit, write, tmp_path):
    source = write("a,b\n" + "".join(f"{i},{i % 50}\n" for i in range(200)) + "200,-999\n")
    app = click(visit("Clean", source), "Accept")
    assert grid(app).set_index("Statistic").loc["Minimum"].tolist() == ["-999", "0"]
    assert not click(app, "Undo").dataframe
    click(app, "Accept")
    fill(app, "Write", str(tmp_path / "out.csv"))
    assert "201 of 201" in click(app, "Write").success[0].value
    for page in PAGES:
        assert not visit(page, source).error
    assert grid(visit("Profile", source))["Minimum"].tolist() == ["0", "0"]


def test_a_wrong_rule_can_be_taken_back(visit, write):
    app = visit("Clean", write("a\n1\n2\n"))
    app.text_area[0].set_value('version = 1\n[[rule]]\ndo = "trim"\ncolumn = "a"')
    assert "Rule 1" in click(app, "Use these rules").error[0].value
    assert not click(app, "Undo").error


@pytest.mark.parametrize("kind", KINDS)
def test_the_form_for_each_rule_names_what_is_lacking(visit, write, kind):
    app = visit("Clean", write("a\n1\n2\n"))
    fill(app, "Kind of rule", kind).run()
    assert bool(click(app, "Add").error) == (kind not in ("drop_duplicates", "extract"))
