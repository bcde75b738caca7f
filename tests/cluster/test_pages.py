"""The app's pages with a table on S3, work on Dask, and PostgreSQL as a catalog and as a source."""

import os
import secrets

import polars as pl
import pytest
import sqlalchemy as sa
from benchmarks import servers
from tests.app.conftest import restart, visit  # noqa: F401
from tests.app.user import choose, click, fill, run, words

import aliquot as aq
from aliquot.app import page, stores
from aliquot.io.storage import locate
from aliquot.sampling import one_pass

# ruff: noqa: F811

PAGES = [name for name in page.PAGES if name not in ("Home", "Store")]
POSTGRES = os.environ.get("ALIQUOT_TEST_CATALOG")
needs_postgres = pytest.mark.skipif(not POSTGRES, reason="ALIQUOT_TEST_CATALOG is not set")


def tasks_done(dask):
    from distributed import Client

    with Client(dask.address, set_as_default=False) as client:
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def tour(visit, table, secret):
    """Every page opens without an error, and none shows the secret."""
    for name in PAGES:
        app = visit(name, table)
        assert not app.error, (name, words(app))
        assert secret not in words(app) + "".join(code.value for code in app.code)


def is_stored(secret, home):
    return any(secret.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize("on", ["threads", "dask"])
def test_from_a_growing_bucket_to_predictions(
    visit, restart, request, monkeypatch, bucket, table, home, on
):
    monkeypatch.setattr(one_pass, "FEWEST_ROWS", 5000)
    if dask := on == "dask" and request.getfixturevalue("dask"):
        monkeypatch.setenv("ALIQUOT_SCHEDULER", dask.address)
        before = tasks_done(dask)
    rows, source = table.drop("note").head(20_000), f"{bucket}/days/*.csv"
    locate(f"{bucket}/days/1.csv").write_bytes(rows[:15_000].write_csv().encode())
    assert "15,000 rows" in words(click(fill(visit(), "A file", source), "Open"))
    locate(f"{bucket}/days/2.csv").write_bytes(rows[15_000:].write_csv().encode())
    assert "20,000 rows" in words(visit("Profile", source))

    app = choose(visit("Estimate", source), Statistic="sum", Of="user", Where="y = 1")
    app = choose(app, Stop=0.001, **{"For each": []})
    assert app.metric[0].value.replace("\\", "") == f"{rows.filter(y=1)['user'].sum():,}"

    app = click(visit("Clean", source), "Accept")
    assert "Wrote 20,000" in words(click(fill(app, "Write a", f"{bucket}/clean.parquet"), "Write"))
    app = choose(visit("Split", source), Folder=f"{bucket}/parts")
    assert "train 16,000" in words(click(app, "Write the parts"))
    assert "4,000 test rows" in words(click(choose(visit("Models", source), With="tree"), "Train"))

    restart()
    app = visit("Models", source, **(tab := {"models-tab": "Save and predict"}))
    fill(fill(app, "Columns that identify", ["id"]), "Write a", f"{bucket}/predictions.csv")
    assert "Wrote 20,000 predictions" in words(click(app, "Predict", **tab))
    assert aq.scan(f"{bucket}/predictions.csv").collect()["id"].equals(rows["id"])
    tour(visit, source, servers.SECRET)
    assert not is_stored(servers.SECRET, home)
    assert not dask or tasks_done(dask) > before

    [part] = locate(f"{bucket}/parts/test").iterdir()
    part.fs.rm_file(part.path)
    assert "are not as written" in words(visit("Models", source))


@needs_postgres
@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_a_store_keeps_its_catalogs_password_for_every_page_and_stores_it_nowhere(
    visit, restart, request, monkeypatch, tmp_path, write, home, place
):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    folder = str(tmp_path / "samples") if place == "disk" else request.getfixturevalue("bucket")
    if place == "bucket":
        monkeypatch.setenv("ALIQUOT_SCHEDULER", request.getfixturevalue("dask").address)
    app = fill(fill(visit("Store"), "A new or empty", folder), "Key columns", "id")
    click(fill(app, "A PostgreSQL URL", POSTGRES), "Create")
    rows = pl.DataFrame({"id": range(300), "x": range(300), "y": [0, 1, 1] * 100})
    assert "of 300 rows" in words(
        click(fill(app, "A file", str(write(rows.write_csv()))), "Upsert")
    )
    assert "300 rows × 3 columns. Every row" in words(click(app, "Profile this version"))

    password = sa.make_url(POSTGRES).password
    app = choose(visit("Split", f"{folder}@1"), Folder=str(tmp_path / "parts"))
    assert "train 240" in words(click(app, "Write the parts"))
    tour(visit, f"{folder}@1", password)
    assert not is_stored(password, home)

    restart()
    assert "give a password" in words(visit("Profile", f"{folder}@1"))
    app = visit("Store", store=stores.remember(folder))
    fill(fill(app, "The store's folder", folder), "Its PostgreSQL URL", POSTGRES)
    assert "300 rows" in words(click(app, "Open"))
    assert not visit("Profile", f"{folder}@1").warning


@needs_postgres
def test_a_table_in_postgresql_is_read_once_and_again_when_asked(visit, home, tmp_path):
    url, name = sa.make_url(POSTGRES), f"t_{secrets.token_hex(4)}"
    engine = sa.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sa.NullPool)

    def execute(statement):
        with engine.begin() as connection:
            connection.execute(sa.text(statement))

    execute(f"create table {name} as select n, n % 3 > 0 as y from generate_series(1, 300) n")
    try:
        app = click(fill(visit(), "A file", source := f"{POSTGRES}?table={name}"), "Open")
        assert "300 rows" in words(app)
        execute(f"insert into {name} values (301, true)")
        app = choose(visit("Split", source), Folder=str(tmp_path / "parts"))
        assert "train 240, test 60" in words(click(app, "Write the parts"))
        tour(visit, source, url.password)
        assert "301 rows" in words(click(run(visit("Profile", source)), "Read again"))
        assert not is_stored(url.password, home)
    finally:
        execute(f"drop table {name}")
