import polars as pl
import pytest

import aliquot as aq
from aliquot.display.document import Step, describe
from aliquot.display.html import report
from aliquot.display.quality import cleaning_step
from commands import aliquot

ROWS = range(600)
SECRETS = {
    "contact": [f"secret{i % 7}@example.org" for i in ROWS],
    "who": [f"Secret Person{i}" + " " * (i % 9 == 0) for i in ROWS],
    "call": [f"+44 7700 9001{i % 12:02}" for i in ROWS],
    "code": [f"0770090{i:04}" for i in ROWS],
    "phone": [7700900000 + i for i in ROWS],
    "CustomerId": [f"secret-{i % 40}" for i in ROWS],
}
PEOPLE = pl.DataFrame({**SECRETS, "city": ["Oslo", "Lima"] * 300, "n": ROWS})


def shows_identifiers(page):
    own = page.partition('<script type="module">')[0].lower()
    return any(word in own for word in ("secret", "7700 9", "770090", "7,700,90"))


def test_a_profile_leaves_identifiers_out_unless_asked(write, tmp_path):
    source = write(PEOPLE.write_csv())
    page = aq.profile(source).to_html()
    assert not shows_identifiers(page)
    assert "Oslo" in page
    assert shows_identifiers(aq.profile(source).to_html(identifiers=True))
    assert f"The values of {', '.join(SECRETS)} are left out" in page
    for asked in ([], ["--identifiers"]):
        aliquot("profile", source, "--html", tmp_path / "r.html", "--overwrite", *asked)
        assert shows_identifiers((tmp_path / "r.html").read_text()) == bool(asked)


@pytest.fixture
def dataset(shuffled):
    return shuffled(PEOPLE)


RULES = aq.Rules(
    [
        {"do": "map", "column": "who", "mapping": {"Secret Person1": "Secret Person2"}},
        {"do": "map", "column": "city", "mapping": {"Oslo": "Bergen"}},
        {"do": "drop_columns", "columns": ["who"]},
    ]
)


def test_no_step_of_a_report_shows_them(dataset, tmp_path):
    cleaned, condition = dataset.clean(RULES), "who = 'Secret Person3'"
    parts = aq.split(dataset, tmp_path / "parts", stratify="CustomerId")
    steps = [
        describe(dataset.estimate("mean", "n", by="upper(who)")),
        describe(dataset.estimate("max", "who")),
        describe(dataset.estimate("count", where=condition), where=condition),
        describe(dataset.sql("select * from data"), query="select * from data").cut(50),
        cleaning_step(cleaned.effect(), dataset.quality(), cleaned.quality()),
        describe(parts, report=parts.report),
        describe(aq.sparsity(dataset, one_hot=True)),
    ]
    profile, raw = cleaned.profile(), dataset.profile()
    blank = aq.profile(PEOPLE[["n"]])
    for step in map(Step, steps):
        assert shows_identifiers(report(blank, None, [step], identifiers=True))
        assert not shows_identifiers(report(profile, None, [step], raw=raw)), step.document.summary
    harmless = describe(dataset.estimate("distinct", "who", by="city"))
    page = report(profile, None, [Step(harmless), Step(steps[4])], raw=raw)
    assert "distinct(who) for each city" in page
    assert "with &#39;Bergen&#39;" in page


def test_nor_does_another_results_page(dataset, tmp_path):
    for result in (
        dataset.estimate("count", by="who"),
        dataset.estimate("max", "CustomerId"),
        dataset.sql("select * from data"),
        dataset.clean(RULES).effect(),
        aq.split(dataset, tmp_path / "parts", stratify="CustomerId").report,
        aq.sparsity(dataset, columns=["who"], one_hot=True),
    ):
        assert shows_identifiers(result.to_html(identifiers=True))
        assert not shows_identifiers(result.to_html())
    assert not shows_identifiers(dataset.suggestions().to_html())
    assert "Oslo" in dataset.estimate("count", by="city").to_html()


def test_a_stray_address_is_left_out_of_headings_and_captions():
    channels = ["web", "shop"] * 1000 + ["secret@example.org"] * 4
    ds = aq.open(pl.DataFrame({"channel": channels, "k": [1, 2, 3] * 668}))
    for found in (ds.pivot("count", rows="k", columns="channel"), ds.histogram("k", by="channel")):
        assert "secret@" not in found.to_html()
        assert "secret@" in found.to_html(identifiers=True)
