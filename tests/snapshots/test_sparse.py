"""Sparsity reports, sparse matrices and their files."""

import pytest
from tests.snapshots.pinning import (
    attributes,
    check_views,
    is_refused,
    parsed,
    rows,
    signatures,
    summary,
)

import aliquot as aq

CONVERSIONS = {
    "default": ("wide", {}),
    "one_hot": ("wide", {"target": "label", "one_hot": True}),
    "options": (
        "wide",
        {
            "columns": ["x0", "share", "shop"],
            "one_hot": ["shop"],
            "max_categories": 2,
            "dtype": "float32",
            "missing_as": "zero",
        },
    ),
    "dirty": ("dirty", {"one_hot": ["city"], "target": "paid"}),
    "rounding": ("dirty", {"dtype": "float32", "rounding": True}),
    "odd": ("odd", {"one_hot": ["select"]}),
}


def contents(table):
    matrix = table.matrix
    return (
        attributes(table, "names labels")
        | attributes(matrix, "shape dtype nnz indptr indices data")
        | {"type": type(matrix).__name__}
    )


def report_of(report):
    return attributes(report, "zeros missing pays break_even narrowest") | {
        "frame": report.to_frame(),
        "by_row": report.by_row(),
        "memory": report.memory(),
        "json": parsed(report),
    }


@pytest.fixture
def table(tables):
    return aq.to_sparse(tables["wide"], target="label", one_hot=True, missing_as="zero")


def test_signatures(pin, table):
    pin.at_least(
        signatures(aq, "sparsity to_sparse read_sparse")
        | signatures(table, "save spy time_training")
    )


@pytest.mark.parametrize("case", CONVERSIONS)
def test_to_sparse(pin, tables, case):
    name, options = CONVERSIONS[case]
    table = aq.to_sparse(tables[name], **options)
    pin(contents(table) | {"frame": summary(table.to_frame())})


def test_a_fraction(pin, datasets):
    options = {"fraction": 0.1, "seed": 2, "one_hot": ["region"]}
    ds = datasets["typed"]
    pin(contents(aq.to_sparse(ds, **options)) | report_of(aq.sparsity(ds, **options)))


def test_sparsity(pin, tables):
    report = aq.sparsity(tables["wide"], target="label", one_hot=True, split={"a": 0.8, "b": 0.2})
    check_views(report)
    pin(report_of(report))


def test_sparsity_of_a_split(pin, tables):
    aq.split(tables["dirty"], "out")
    pin(report_of(aq.sparsity(tables["dirty"], one_hot=["zip"], max_categories=5, split="out")))


def test_vocabulary(pin, tables):
    frame = tables["wide"]
    train = aq.to_sparse(frame.head(4), target="label", one_hot=True)
    train.save("train.npz")
    pin(
        {
            "object": contents(aq.to_sparse(frame.tail(50), vocabulary=train.vocabulary)),
            "file": contents(aq.to_sparse(frame.tail(50), vocabulary="train.npz")),
        }
    )


@pytest.mark.parametrize(
    ("name", "target"), [("m.npz", "label"), ("m.mtx", None), ("m.svm", "label")]
)
def test_files(pin, tables, name, target):
    table = aq.to_sparse(tables["wide"], target=target, one_hot=True, missing_as="zero")
    table.save(name)
    assert is_refused(table.save, name)
    pin(contents(aq.read_sparse(name)) | {"as a table": rows(aq.scan(name))})


def test_spy(pin, table):
    spy = table.spy(rows=(0, 50), columns=(2, 30), by_density=True)
    check_views(table)
    check_views(spy)
    pin({"whole": table.spy().to_frame(), "part": spy.to_frame()})


def test_time_training(pin, table):
    trial = table.time_training(seconds=0.01)
    check_views(trial)
    pin({"columns": trial.to_frame().columns, "models": trial.to_frame()["model"]})


def test_refusals(tables):
    assert is_refused(aq.to_sparse, tables["wide"], missing_as="error")
    assert is_refused(aq.to_sparse, tables["dirty"], dtype="float32")
