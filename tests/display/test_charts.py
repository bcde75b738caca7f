"""However large a table is, a chart sends the browser only a few thousand marks."""

import numpy as np
import polars as pl
import pytest

import aliquot as aq
from aliquot.display import estimate, models, profile, quality, sparse, split, store

MOST = 4000


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Many rows, blocks and groups."""
    rng, rows = np.random.default_rng(0), 30_000
    frame = pl.DataFrame({"x": rng.lognormal(size=rows), "g": rng.integers(8000, size=rows)})
    return aq.partition(frame, tmp_path_factory.mktemp("long") / "t.aq", block_rows=200)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    frame = pl.from_numpy(np.random.default_rng(0).normal(size=(200, 130)))
    return aq.partition(frame, tmp_path_factory.mktemp("wide") / "t.aq")


def check(*drawings):
    for drawing in drawings:
        assert 0 < len(drawing.spec()["data"]["values"]) <= MOST, drawing.design


@pytest.mark.slow
def test_many_groups_and_blocks(long, tmp_path):
    answer = long.estimate("mean", "x", by="g", fraction=0.3)
    comparison = long.compare_sampling("x")
    parts = aq.split(long.scan().collect(), tmp_path / "s", folds=20, stratify="g")
    check(
        estimate.intervals(answer.by_group(), is_exact=False),
        estimate.convergence(answer.refine(fraction=0.5).by_group(history=True), is_exact=False),
        estimate.block_values(answer.block_values()),
        *map(profile.distribution, long.profile().columns.values()),
        profile.part_values(comparison, comparison.parts["method"][0]),
        profile.part_shares(comparison, comparison.parts["method"][0]),
        split.sizes(parts),
        split.apportioning(parts),
        split.balance(parts.report),
        split.spread(parts.report, "x"),
    )


def test_a_fault_has_one_colour_in_the_bars_and_in_the_curves(long):
    def colours(drawing):
        scale = drawing.spec()["layer"][0]["encoding"]["color"]["scale"]
        return set(zip(scale["domain"], scale["range"], strict=True))

    found = long.quality(fraction=0.1).refine(fraction=0.3)
    assert colours(quality.ratio_convergence(found, "x")) < colours(
        quality.ratios(found, zoom=True)
    )


def test_many_columns(wide, long):
    encoded = aq.sparsity(long, one_hot=["g"])
    check(
        profile.heatmap(wide.profile(), "pearson"),
        quality.ratios(wide.quality(), zoom=True),
        sparse.spy(aq.to_sparse(wide).spy()),
        sparse.spy(aq.to_sparse(long, one_hot=["g"]).spy()),
        sparse.by_column(encoded),
        sparse.by_row(encoded),
    )


def test_many_classes_residuals_and_partitions():
    number = pl.int_range(40_000, eager=True)
    first, second = (number // 200).cast(pl.String), (number % 200).cast(pl.String)
    grid = pl.DataFrame({"partition": first, "bucket": number % 200, "rows": number})
    check(
        models.confusion(pl.DataFrame({"actual": first, "predicted": second, "rows": number})),
        models.residuals(pl.DataFrame(dict.fromkeys(("actual", "predicted", "residual"), number))),
        models.importance(pl.DataFrame({"feature": first, "loss": number / 1})),
        store.files(grid),
        store.coverage(grid),
    )
