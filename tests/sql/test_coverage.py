"""A short, seeded run of the coverage benchmark."""

import numpy as np
import pytest
from benchmarks import coverage, harness


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "WORK", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Pareto", "99.9% zeros", "sentinels", "rare groups"])
def test_intervals_cover(kind):
    found = coverage.cells(kind, runs=20, rows=50_000)
    assert found["hits"].sum() / found["runs"].sum() >= 0.945
    assert coverage.significantly_under(found).is_empty()


def test_intervals_cover_once_a_range_is_recorded():
    assert coverage.significantly_under(coverage.cells("dates", runs=8, rows=30_000)).is_empty()


def test_the_guard_costs_little_width(shuffled):
    dataset = shuffled(coverage.table("normal"))
    _, _, ratios = coverage.widths(coverage.Trial(dataset, ["mean"], where="u < 0.1"), runs=20)
    assert np.all((ratios >= 1) & (ratios <= 1.25))
