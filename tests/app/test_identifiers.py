import polars as pl
import pytest

import aliquot as aq
from aliquot.display import document
from aliquot.display.html import report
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
        document.estimate(dataset.estimate("mean", "n", by="upper(who)"), ""),
        document.estimate(dataset.estimate("max", "who"), ""),
        document.estimate(dataset.estimate("count", where=condition), condition),
        document.estimate(dataset.sql("select * from data"), "select * from data"),
        document.cleaning(cleaned.effect(), dataset.quality(), cleaned.quality()),
        document.split(parts, parts.report),
        document.sparsity(aq.sparsity(dataset, one_hot=True)),
    ]
    profile, raw = cleaned.profile(), dataset.profile()
    for step in steps:
        assert shows_identifiers(step.model_dump_json())
        assert not shows_identifiers(report(profile, None, [step], raw=raw)), step.title
    harmless = document.estimate(dataset.estimate("distinct", "who", by="city"), "")
    page = report(profile, None, [harmless, steps[4]], raw=raw)
    assert "distinct(who) for each city" in page
    assert "with &#39;Bergen&#39;" in page


def test_nor_does_another_results_page(dataset):
    for result in (
        dataset.estimate("count", by="who"),
        dataset.estimate("max", "CustomerId"),
        dataset.sql("select * from data"),
        dataset.clean(RULES).effect(),
        aq.sparsity(dataset, columns=["who"], one_hot=True),
    ):
        assert shows_identifiers(result.to_html(identifiers=True))
        assert not shows_identifiers(result.to_html())
    assert not shows_identifiers(dataset.suggestions().to_html())
    assert "Oslo" in dataset.estimate("count", by="city").to_html()
