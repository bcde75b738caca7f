"""How locations are written down, and lists of files."""

import json

import polars as pl
import pytest

import aliquot as aq
from aliquot.api.inputs import as_table
from aliquot.errors import OutputError, SourceError
from aliquot.io.locations import DatabaseUrl, canonical, revealed, short_name
from commands import aliquot


@pytest.mark.parametrize(
    ("given", "stored", "password"),
    [
        ("postgres://me:hunter2@db/shop?table=t", "postgresql://me@db/shop?table=t", "hunter2"),
        ("postgresql+psycopg://me:a@b%2F:#@db:1/s", "postgresql://me@db:1/s", "a@b/:#"),
        (
            "postgresql://db/s?password=a%26b&sslmode=require&query=select '@'",
            "postgresql://db/s?sslmode=require&query=select '@'",
            "a&b",
        ),
        (
            "postgresql://me:pw@[::1]:5,b/s?table=a.b&host=/run",
            "postgresql://me@[::1]:5,b/s?host=/run&table=a.b",
            "pw",
        ),
    ],
)
def test_a_databases_password_is_kept_in_memory_alone(given, stored, password):
    assert canonical(given) == stored == canonical(stored)
    assert DatabaseUrl.parse(stored).secrets == {"password": password}


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2/more@db/shop",
        "postgresql://me:12/hunter2@db/shop",
        "postgresql://me:12?hunter2@db/shop",
        "postgresql://db/shop?password=a&hunter2",
        "postgresql://me:hunter2",
        "https://me:hunter2/more@host/t.csv",
        "sqlite://me:hunter2@host/t.db",
        "mysql://me:hunter2@host/shop",
        "jdbc:postgresql://db/shop?password=hunter2",
        "host=db password=hunter2",
        " postgresql://me:hunter2@db/shop",
        "postgresql:/me:hunter2@db/shop",  # As `Path` spells it.
        "['https://me:hunter2@host/t.csv']",
    ],
)
def test_a_malformed_url_is_refused_and_not_repeated(url):
    for given in (url, [url, url]):
        with pytest.raises(SourceError) as raised:
            canonical(given)
        assert "hunter2" not in str(raised.value)


def test_a_wrong_argument_is_not_repeated_with_its_password():
    with pytest.raises(aq.AliquotError, match=r"\['postgresql://...', 3\]"):
        aq.scan(["postgresql://db/shop?password=hunter2", 3])
    for before in ((), ("profile", "t.csv"), ("store",)):
        outcome = aliquot(*before, "postgresql://me:hunter2@db/shop")
        assert "postgresql://..." in outcome.err
        assert "hunter2" not in outcome.err


def test_a_web_urls_parameters_are_hidden_unless_they_are_plain():
    assert canonical(plain := "https://host/export?format=csv&gid=0") == plain
    one, other = (canonical(f"https://me:pw@host/t.csv?sig={n}#top") for n in ("hunter2", "3"))
    assert one != other
    assert one.startswith("https://host/t.csv?hidden-")
    assert revealed(canonical(one)) == ("https://host/t.csv?sig=hunter2", "me:pw")
    assert short_name(one) == "t.csv"
    with pytest.raises(SourceError, match="Give its whole URL"):
        revealed("https://host/t.csv?hidden-0123")


@pytest.mark.parametrize("path", ["~nobody-here/t.csv", "a" * 300, "a/" * 3000, "a\0b"])
def test_an_impossible_path_gets_a_plain_error(path):
    with pytest.raises(SourceError):
        aq.scan(path)


def test_a_list_of_files_is_one_table_in_its_order(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("n\n1\n", "set=a/year=2023/x.csv"), write("n,m\n2.5,x\n", "set=a/year=2024/x.csv")
    listed = ["set=a/year=2024/x.csv", tmp_path / "set=a/*/*.csv"]
    rows = aq.scan(listed, file_column="file").collect()
    assert rows.to_dict(as_series=False) == {
        "n": [2.5, 1.0],
        "m": ["x", None],
        "year": [2024, 2023],
        "file": [f"{tmp_path}/set=a/year={year}/x.csv" for year in (2024, 2023)],
    }
    address = as_table(listed, {"file_column": "file"}).address()
    assert aq.scan(address.location, file_column="file").collect().equals(rows)
    assert short_name(address.location) == "x.csv and 1 more"
    command = ("sql", json.dumps(list(map(str, listed))), "SELECT count(DISTINCT f) + 40 FROM data")
    assert "42" in aliquot(*command, "--file-column", "f").out
    with pytest.raises(OutputError, match="inside the source"):
        aq.clean(listed, "set=a/year=2023/more.csv", aq.Rules())
    with pytest.raises(SourceError, match=r"absent\.csv does not exist"):
        aq.scan([*listed, "absent.csv"])


def test_the_file_column_replaces_no_column(write):
    with pytest.raises(SourceError, match="has a column 'N' already"):
        aq.scan(write("n\n1\n"), file_column="N")
    with pytest.raises(SourceError, match="is for files"):
        aq.scan(pl.DataFrame({"n": [1]}), file_column="file")
