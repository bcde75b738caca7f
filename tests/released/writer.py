"""Writes one of each stored format, with whichever Aliquot is installed.

python tests/released/writer.py FOLDER [MODEL...]
"""

import json
import os
import sys
import warnings
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

import aliquot as aq

MODEL_FILES = Path(__file__).parent / "models"
RULES = [
    {"do": "trim", "column": "city"},
    {"do": "filter", "where": "n > 0"},
    {"do": "clip", "column": "x", "max": 6},
    {"do": "fill", "column": "x", "strategy": "median"},
]
_PARAMS = {
    "boosting": {"max_iter": 2},
    "forest": {"n_estimators": 2, "max_depth": 4},
    "linear": {},
    "tree": {},
}
MODELS = [
    *(f"{kind}-{target}" for kind in _PARAMS for target in ("y", "size", "amount")),
    *(f"{kind}-label" for kind in ("boosting", "forest", "linear")),
    "logistic-rules",
]
"""Each kind for two classes, three classes and numbers; on sparse rows; and with rules."""


def table():
    n = np.arange(400)
    return pl.DataFrame(
        {
            "n": n,
            "x": pl.Series(np.where(n == 7, 1e6, n % 13 - 6.0)).scatter([3, 4], None),
            "city": [("Oslo", " Lima", "Kyiv")[i % 3] for i in n],
            "day": [date(2024, 1, 1) + timedelta(int(i)) for i in n],
            "y": n % 13 > 6,
        }
    )


def dirty_table():
    """Written as CSV, its last column is numbers that are stored as text."""
    return table().with_columns(weight=pl.Series(["12kg", *map(str, range(1, 400))]))


def model_table(name):
    """The rows that a model learns from, and its target."""
    target, rows = name.split("-")[1], table()
    amount = (rows["n"] % 13 + 5 * (rows["n"] % 3 == 0).cast(int) + rows["n"] % 7 / 4).alias(
        "amount"
    )
    if target == "label":
        vectors = [
            {"size": 20, "indices": [i % 13, 13 + i % 7], "values": [i / 9, -2.0]}
            for i in range(400)
        ]
        schema = {"size": pl.UInt64, "indices": pl.List(pl.UInt64), "values": pl.List(pl.Float64)}
        features = pl.Series(vectors, dtype=pl.Struct(schema))
        return pl.DataFrame({"label": rows["n"] % 13 // 5, "features": features}), target
    targets = {"size": (amount // 7).cast(pl.String), "amount": amount}
    return rows.drop("y").with_columns(target=targets.get(target, amount > 8)), "target"


def train(name, folder):
    kind, (rows, target) = name.split("-")[0], model_table(name)
    dataset = aq.partition(rows, Path(folder, f"{name}.aq"), block_rows=100)
    params = {"n_estimators": 2} if name == "boosting-label" else _PARAMS.get(kind, {})
    cleaned = dataset.clean(aq.Rules(RULES)) if name.endswith("rules") else dataset
    return cleaned.train(target, model=kind, params=params)


def predict(model, name):
    return model.predict(model_table(name)[0][:20])


def write_models(names):
    """Each model, and what it predicted before it was saved."""
    for name in names:
        with TemporaryDirectory() as scratch:
            model = train(name, scratch)
            model.save(f"{name}.aqm")
            predicted = predict(model, name).to_dict(as_series=False)
        Path(f"{name}.json").write_text(json.dumps(predicted))


def check(path):
    """The model predicts what it did before it was saved."""
    expected = pl.DataFrame(json.loads(path.with_suffix(".json").read_text()))
    predicted = predict(aq.load_model(path), path.stem)
    assert_frame_equal(predicted, expected, rel_tol=1e-10, abs_tol=1e-12)


def write_tables():
    Path("source.csv").write_text(dirty_table().write_csv() + "a,short,line\n")
    dataset = aq.partition("source.csv", "dataset", block_rows=100)
    dataset.clean(aq.Rules(RULES)).rules.save("rules.toml")
    aq.clean("source.csv", "cleaned.parquet", aq.Rules(RULES[:1]))
    aq.split("source.csv", "split-parquet", stratify="y")
    aq.split("source.csv", "split-csv", stratify="y", format="csv")
    Path("source.csv").unlink()
    matrix = aq.to_sparse(table().drop("day"), target="y")
    matrix.save("matrix.npz")
    matrix.vocabulary.save("vocabulary.json")

    store = aq.SampleStore.create("store", key="n", partition_by="y")
    store.upsert(table().drop("x"))
    store.compact()
    store.snapshot("first")
    store.upsert(table()["n", "x"], batch_id="x")
    store.delete([0])


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    os.chdir(sys.argv[1])
    warnings.simplefilter("ignore", UserWarning)
    if not sys.argv[2:]:
        write_tables()
    write_models(sys.argv[2:] or MODELS)
