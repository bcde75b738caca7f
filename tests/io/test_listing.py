import pytest

from aliquot.api.inputs import as_table

NEW = ["in/b.csv", "in/b.parquet", "in/b.html", "in/_b.csv", "in/out/train/b.csv", "b.csv"]
NEW += ["in/x/b.csv", "in/.x/b.csv", "in/x/b.txt", "input/b.csv", "in/d.aq/run/b.csv"]


@pytest.mark.parametrize(
    "location", ["in", "in/a.csv", "in/*.csv", "in/**/*.csv", "in/*/*.csv", "i?", "in/x*", "in/**"]
)
def test_it_is_known_beforehand_whether_a_new_file_joins_a_source(
    location, write, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("in/a.csv", "in/x/a.csv", "in/d.aq/aliquot.json"):
        write("a\n1\n", name)
    for name in NEW:
        foreseen = as_table(location, {}).would_read(tmp_path / name)
        file = write("a\n1\n", name)
        assert foreseen == (file in [p.absolute() for p in as_table(location, {}).paths]), name
        file.unlink()
