"""The features on a sample of a table in S3 give on a cluster what they give on threads."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import aliquot as aq
from aliquot.io.storage import locate
from commands import aliquot

RULES = aq.Rules(
    [
        {"do": "trim", "column": "city"},
        {"do": "mark_missing", "column": "amount", "values": [-999]},
        {"do": "fill", "column": "amount", "strategy": "median"},
        {"do": "check", "column": "x", "outliers": "tukey", "on_fail": "drop"},
        {"do": "drop_duplicates", "columns": ["user", "city", "amount"]},
    ]
)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_each_feature(name, table, dask, bucket, tmp_path):
    rows = table.head(60_000)
    (rows.write_csv if name == "t.csv" else rows.write_parquet)(tmp_path / name)
    locate(source := f"{bucket}/{name}").write_bytes((tmp_path / name).read_bytes())
    RULES.save(rule_file := tmp_path / "rules.toml")

    def results(where, scheduler, source):
        sample = aq.partition(source, f"{where}/t.aq", keep=8000, scheduler=scheduler)
        cleaned = sample.clean(RULES)
        model = cleaned.train("y", features=["x", "city"], model="linear", member_rows=10_000)
        assert model.rows_used > 8000
        aliquot(
            "split", sample.path, f"{where}/cli", "--rules", rule_file, "--scheduler", scheduler
        )
        return [
            cleaned.profile().to_frame(),
            cleaned.profile(fraction=1).to_frame(),
            cleaned.quality(fraction=1).to_frame(),
            cleaned.gate(aq.Rules([], [{"max_outlier": 0.5}])).to_frame(),
            cleaned.suggestions(duplicates=True).to_frame(),
            cleaned.effect().to_frame(),
            cleaned.bootstrap("mean", "amount").to_frame(),
            cleaned.regression("y", "x", "amount").to_frame(),
            aq.scan(cleaned.write(f"{where}/clean.parquet").path).collect(),
            aq.split(cleaned, f"{where}/parts", group="user").scan("test").collect(),
            aq.open_split(f"{where}/cli").scan("test").collect(),
            aq.to_sparse(cleaned, columns="amount", fraction=0.5).to_frame(),
            model.predict(sample, keep="id").select("id", pl.last()),
        ]

    here = results(tmp_path, "threads", tmp_path / name)
    for ours, theirs in zip(results(bucket, dask.address, source), here, strict=True):
        assert_frame_equal(ours, theirs)
