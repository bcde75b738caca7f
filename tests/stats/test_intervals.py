"""The intervals' coverage, computed exactly from SciPy's hypergeometric distribution."""

import itertools

import numpy as np
import pytest
from scipy import stats

from aliquot.stats.intervals import count_bounds, quantile_ranks

DESIGNS = [(2000, 20), (2000, 400), (2000, 1500), (2000, 1990), (10**6, 10**4)]


@pytest.mark.parametrize(("total", "read"), DESIGNS)
def test_counts_cover_every_truth_and_little_more(total, read):
    hits = np.arange(read + 1)
    low, high = count_bounds(hits, read, total, 0.95)
    for truth in {*range(40), *np.geomspace(40, total, 40).astype(int), total - 3}:
        covered = (low <= truth) & (truth <= high)
        assert stats.hypergeom(total, truth, read).pmf(hits[covered]).sum() >= 0.95
    if read > 100 and read < total * 0.9:
        textbook = 2 * 1.96 * total * np.sqrt(0.25 / read * (1 - read / total))
        assert (high - low)[read // 2] < 1.08 * textbook


@pytest.mark.parametrize(("design", "q"), list(itertools.product(DESIGNS, [0.01, 0.05, 0.5, 0.99])))
def test_ranks_enclose_the_quantile(design, q):
    total, read = design
    first, last = quantile_ranks(q, read, 1 - read / total, 0.95)
    position = q * (total - 1)
    at_or_below = stats.hypergeom(total, int(np.floor(position)) + 1, read)
    below = stats.hypergeom(total, int(np.ceil(position)), read)
    assert at_or_below.cdf(first) + below.sf(last) <= 0.05
