import csv
import json
import shutil
from dataclasses import replace
from errno import ENOSPC
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.engine.limits import Budget
from aliquot.io.frames import FrameTable
from aliquot.io.options import ReadOptions
from commands import aliquot
from samples import every_type, in_source_order, odd_names


def people(rows):
    rng = np.random.default_rng(0)
    columns = {"y": rng.choice(["a", "b", "c"], rows), "user": rng.integers(rows // 5, size=rows)}
    return pl.DataFrame(columns).with_columns(id=np.arange(rows), t=rng.random(rows))


def records(path, separator=","):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=separator))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, {"stratify": ["y", "t"], "bins": 3}, {"group": "user"}, {"time": "t"}, {"key": "user"}],
    ids=str,
)
def test_only_the_seed_and_the_table_matter(split, shuffled, monkeypatch, tmp_path, options):
    frame = people(110_000)
    frame.write_csv(tmp_path / "t.csv")
    expected = split(frame, seed=5, **options)[1]["test"]
    assert "time" in options or not split(frame, seed=6, **options)[1]["test"].equals(expected)
    monkeypatch.setattr(Budget, "batch_bytes", lambda *_: 700_001)
    monkeypatch.setattr(Budget, "workers", lambda *_: 1)
    for source in (tmp_path / "t.csv", shuffled(frame, block_rows=30_000), frame.lazy()):
        assert split(source, seed=5, memory="50MB", **options)[1]["test"].equals(expected)


@pytest.mark.parametrize("frame", [every_type(), odd_names()], ids=["types", "names"])
@pytest.mark.parametrize("role", ["stratify", "group", "key"])
def test_every_value_and_type_is_unchanged(split, frame, role):
    names = [name for name, dtype in frame.schema.items() if role == "key" or not dtype.is_nested()]
    frame = frame.with_row_index("id")
    result, parts = split(frame, **{role: names})
    joined = pl.concat(parts.values())
    assert_frame_equal(*(own.rename(ascii) for own in (joined[joined["id"].arg_sort()], frame)))
    assert json.loads(result.report.to_json())["sizes"] == result.sizes


def test_other_tools_read_the_parts_as_plain_text(split):
    result, _ = split(people(1000))
    part = duckdb.sql(f"select y from '{result.paths['test']}/*.parquet'")
    assert (part.types, len(part)) == (["VARCHAR"], 200)


def test_csv_to_csv_copies_the_text(split, write):
    rows = [["1,50", "007", "NA", "31/01/2024", f'a;"{n}"\nb'] for n in range(20)]
    lines = [";".join(row[:4]) + ';"' + row[4].replace('"', '""') + '"' for row in rows]
    source = write("\n".join(["Title", "price;zip;n;day;text", *lines, "too;short", ""]))
    result, folders = split(source, format="csv", stratify="price", bins=2)
    train, test = (records(folders[name] / f"{name}.csv", ";") for name in ("train", "test"))
    assert train[0] == test[0] == ["price", "zip", "n", "day", "text"]
    assert sorted(train[1:] + test[1:]) == sorted(rows)
    assert records(result.path / "_rejects.csv")[1][3] == "too;short"
    assert result.scan("test").collect()["price"].to_list() == [1.5] * 4


def test_csv_of_one_column_keeps_its_empty_cells(split):
    result, _ = split(pl.DataFrame({"x": [1] + [None] * 9}), format="csv")
    assert result.report.sizes == {"train": 8, "test": 2}


def test_csv_refuses_what_it_cannot_hold(split):
    with pytest.raises(aq.AliquotError, match="'binary' is Binary, which CSV cannot hold"):
        split(every_type(), format="csv")


def test_a_late_cell_loses_nothing_and_keeps_the_intended_type(split, write, monkeypatch):
    monkeypatch.setattr(Budget, "batch_bytes", lambda *_: 100_000)
    cells = [*(f"{n}.50" for n in range(80_000)), "12kg"]
    result, parts = split(write("\n".join(["weight", *cells])))
    assert sorted(pl.concat(parts.values())["weight"]) == sorted(cells)
    assert aq.profile(result.paths["test"])["weight"].type == "number"


def test_a_query_whose_order_changes_is_assigned_once(split):
    frame = people(2000)
    query = frame.lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    _, parts = split(query, group="user")
    assert pl.concat(parts.values()).sort("id").equals(frame)
    assert not set(parts["train"]["user"]) & set(parts["test"]["user"])


def test_a_source_that_grows_between_the_passes_is_refused(tmp_path):
    class Growing(FrameTable):
        has_grown = False

        def fragments(self, size):
            for fragment in super().fragments(size):
                yield from [replace(fragment, size=size)] * (1 + self.has_grown)

    source = Growing(people(100), ReadOptions())

    def grow(stage, done):
        source.has_grown |= done > 0.15

    with pytest.raises(aq.AliquotError, match="changed while"):
        aq.split(source, tmp_path / "out", progress=grow)


def test_output_is_whole_or_absent_and_replaces_nothing_unasked(tmp_path, monkeypatch):
    frame, target = people(100), tmp_path / "out"
    aq.split(frame, target, folds=3)
    with pytest.raises(aq.AliquotError, match="exists"):
        aq.split(frame, target)
    with pytest.raises(aq.AliquotError, match="holds the source"):
        aq.split(target / "fold-1", target, overwrite=True)
    with pytest.raises(aq.AliquotError, match="inside the source"):
        aq.split(target / "fold-1", target / "fold-1" / "again")

    def full(*_):
        raise OSError(ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        with pytest.raises(aq.AliquotError, match="No space left"):
            aq.split(frame, target, overwrite=True)
    assert list(tmp_path.iterdir()) == [target]
    assert aq.open_split(target).report.sizes == {"fold-1": 34, "fold-2": 33, "fold-3": 33}
    aq.split(frame, target, overwrite=True)
    assert sorted(path.name for path in target.glob("[!.]*")) == ["split.json", "test", "train"]


def test_the_manifest_repeats_the_split(write, tmp_path):
    source = write(people(500).write_csv())
    first = aq.split(source, tmp_path / "a", group="user", seed=9, types={"user": "text"})
    again = aq.open_split(tmp_path / "a").repeat(tmp_path / "b")
    assert again.scan("test").collect().equals(first.scan("test").collect())
    write(people(400).write_csv())
    with pytest.raises(aq.AliquotError, match="has changed"):
        first.repeat(tmp_path / "c")
    assert sum(first.repeat(tmp_path / "c", source).sizes.values()) == 400
    for content, message in {'{"format_version": 2}': "version 2", "{": "damaged"}.items():
        write(content, "a/split.json")
        with pytest.raises(aq.AliquotError, match=message):
            aq.open_split(tmp_path / "a")


def test_parts_by_blocks_are_datasets_with_statistics_of_their_own(split, shuffled):
    frame = people(20_000).with_columns(pay=np.random.default_rng(1).pareto(1, 20_000))
    whole = shuffled(frame, block_rows=2000)
    result, _ = split(whole, blocks=True, seed=3)
    shutil.rmtree(whole.path)
    parts = {name: in_source_order(dataset) for name, dataset in result.datasets.items()}
    assert pl.concat(parts.values()).sort("id").equals(frame)
    assert result.report.sizes == {"train": 16_000, "test": 4000}
    for name, dataset in result.datasets.items():
        rows, blocks = parts[name], dataset.blocks
        assert blocks.stats["pay"].max == rows["pay"].max()
        assert blocks.stats["pay"].moments.mean == pytest.approx(rows["pay"].mean())
        for column, distinct in blocks.distinct.items():
            assert distinct.low <= rows[column].n_unique() <= distinct.high
        assert not blocks.distinct["user"].exact
        beyond = rows.filter(~pl.col("pay").is_between(*blocks.rest_range("pay")))
        assert set() < set(beyond["id"]) <= set(blocks.tail_rows["id"]) <= set(rows["id"])
        *cells, _, block = blocks.tail_rows.row(-1)
        assert tuple(cells) in dataset.block(block).rows()
        estimate = dataset.estimate("sum", "pay", where="y = 'a'", fraction=0.5)
        assert estimate.low <= rows.filter(y="a")["pay"].sum() <= estimate.high


def test_a_cleaned_view_learns_from_the_training_part_alone(split, shuffled, tmp_path):
    frame = people(3000).with_columns(x=pl.when(pl.col("id") % 9 > 0).then("id"))
    rules = aq.Rules(
        [
            {"do": "check", "column": "t", "min": 0.1, "on_fail": "drop"},
            {"do": "fill", "column": "x", "strategy": "median"},
        ]
    )
    view = shuffled(frame).clean(rules)
    _, parts = split(view, time="id")
    assert pl.concat(parts.values()).sort("id")["id"].equals(frame.filter(pl.col("t") >= 0.1)["id"])
    learned = parts["train"].filter(pl.col("id") % 9 > 0)["x"].median()
    filled = parts["test"].filter(pl.col("id") % 9 == 0)["x"]
    assert filled.to_list() == pytest.approx([learned] * len(filled), abs=0.5)
    for options, message in [({"folds": 3}, "no training part"), ({"blocks": True}, "no blocks")]:
        with pytest.raises(aq.AliquotError, match=message):
            split(view, **options)
    rules.save(tmp_path / "r.toml")
    aliquot("split", view.path, tmp_path / "o", "--time=id", "--rules", tmp_path / "r.toml")
    assert pl.read_parquet(tmp_path / "o" / "test").equals(parts["test"])


def test_csv_parts_read_back_in_the_types_of_the_whole(write, tmp_path):
    rows = "".join(f"{k},{13 - k // 8}/01/2024,{1234 + 90_000 * (k // 8):05}\n" for k in range(10))
    source = write("k,day,zip\n" + rows)
    parts = aq.split(source, tmp_path / "out", time="k", format="csv")
    assert parts.scan("test").collect().equals(aq.scan(source).collect().tail(2))


def test_rows_left_out_of_a_csv_split_have_a_checksum_too(tmp_path):
    aq.split(pl.DataFrame({"t": range(100)}), tmp_path / "out", time="t", gap=5, format="csv")
    path = tmp_path / "out" / "left_out" / "left_out.csv"
    assert aq.scan(path).collect()["t"].to_list() == [75, 76, 77, 78, 79]
    path.write_text(path.read_text().replace("77", "11"))
    with pytest.raises(aq.AliquotError, match="is damaged"):
        aq.scan(path)
