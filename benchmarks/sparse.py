"""Conversion to CSR beside pandas, and the spy plot."""

import json

import pandas as pd
from scipy import sparse

from aliquot import demo, to_sparse
from aliquot.display import sparse as charts
from aliquot.engine.formatting import format_bytes
from benchmarks.harness import faster, race, warm, within
from benchmarks.inputs import synthetic


def through_pandas(folder, source):
    return sparse.csr_matrix(pd.read_parquet(source).to_numpy(float)).nnz


def streamed(folder, source):
    table = to_sparse(source)
    return table.matrix.nnz, table.n_bytes


def conversion():
    """The synthetic customers (370 columns, 90.6% zeros) from Parquet to CSR: time, peak memory."""
    for rows in (demo.CUSTOMERS, 400_000):
        source = synthetic("customers", rows)
        theirs, ours = race((through_pandas, source), (streamed, source))
        stored, size = ours.result
        assert stored == theirs.result
        work = f"{rows:,} × 370 to CSR of {format_bytes(size)}"
        yield faster(work, ours, "pandas and `csr_matrix`", theirs, aim=2)


def spy():
    """From a CSR matrix to the chart's JSON, without the browser's drawing."""
    table = to_sparse(synthetic("customers", 400_000))
    for view, window in {
        "Whole matrix": {},
        "Columns by density": {"by_density": True},
        "Single cells": {"rows": (1000, 1050), "columns": (0, 100)},
    }.items():
        seconds = warm(lambda window=window: json.dumps(charts.spy(table.spy(**window)).spec()))
        yield within(f"spy plot of {table.matrix.nnz:,} values: {view.lower()}", seconds, 1)


def training():
    """Dense against CSR on 76,020 synthetic customers, with a budget of 20 s."""
    table = to_sparse(synthetic("customers", demo.CUSTOMERS), target="unsatisfied")
    for result in table.time_training(seconds=20).timings:
        work = f"{result.model} on {result.rows:,} rows of CSR, ROC AUC {result.csr_score:.3f}"
        dense = f"dense, {result.dense_score:.3f}"
        yield faster(work, result.csr_seconds, dense, result.dense_seconds)


BENCHMARKS = [conversion, spy, training]
