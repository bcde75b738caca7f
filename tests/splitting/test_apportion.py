from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from aliquot.splitting.assignment import confine, part_sizes, round_quotas
from aliquot.splitting.groups import balance

seeds = st.integers(0, 2**32).map(np.random.default_rng)


@given(st.integers(100, 10**12), st.integers(1, 99))
def test_two_parts_have_the_rounded_sizes(rows, percent):
    share = Fraction(percent, 100)
    first, second = part_sizes(rows, {"a": share, "b": 1 - share})
    assert first + second == rows
    assert first == round(rows * share) or (rows % 2 and second == round(rows * (1 - share)))


@given(st.lists(st.integers(1, 10**10), min_size=1, max_size=30), st.integers(2, 7), seeds)
def test_quotas_are_rounded_and_keep_both_sums(sizes, parts, rng):
    totals = rng.multinomial(sum(sizes), rng.dirichlet(np.ones(parts)))
    quotas = round_quotas(np.array(sizes), totals, rng)
    assert (quotas.sum(axis=1).tolist(), quotas.sum(axis=0).tolist()) == (sizes, totals.tolist())
    for (row, part), rows in np.ndenumerate(quotas):
        assert abs(int(rows) - Fraction(sizes[row] * int(totals[part]), sum(sizes))) < 1


def test_each_quota_is_rounded_up_with_the_chance_of_its_remainder():
    sizes, totals, rng = np.array([5, 5, 2, 1]), np.array([8, 3, 2]), np.random.default_rng(0)
    floors, remainders = np.divmod(np.outer(sizes, totals), 13)
    ups = sum(round_quotas(sizes, totals, rng) - floors for _ in range(2000))
    assert min(map(_p_value, ups.ravel(), remainders.ravel() / 13)) > 0.001


def _p_value(hits, chance):
    return binomtest(hits, 2000, chance).pvalue


@given(seeds)
def test_a_table_is_confined_whenever_a_search_finds_a_way(rng):
    table, low = rng.integers(0, 4, (2, 3)), rng.integers(0, 2, (2, 3))
    high = low + rng.integers(1, 3, (2, 3))

    def fits(other):
        has_sums = all((other.sum(axis) == table.sum(axis)).all() for axis in (0, 1))
        return has_sums and (low <= other).all() and (other <= high).all()

    ways = product(*map(range, low.ravel(), high.ravel() + 1))
    found = confine(table, low, high)
    assert fits(found) if any(fits(np.reshape(way, (2, 3))) for way in ways) else found is None


@given(st.lists(st.integers(1, 500), min_size=3, max_size=8), st.integers(2, 3), seeds)
def test_few_groups_are_placed_as_well_as_they_can_be(sizes, parts, rng):
    totals = 1 + rng.multinomial(sum(sizes) - parts, rng.dirichlet(np.ones(parts)))

    def miss(owners):
        return ((np.bincount(owners, sizes, parts) - totals) ** 2).sum()

    ways = (way for way in product(range(parts), repeat=len(sizes)) if len(set(way)) == parts)
    assert miss(balance(np.array(sizes)[:, None], totals, rng)) == min(map(miss, ways))


@pytest.mark.parametrize("seed", range(4))
def test_giants_among_dust_are_fitted_in(seed):
    sizes = np.array([25_000, 24_000, 17_000, 17_000, 15_000, *[1] * 2000])
    owners = balance(sizes[:, None], np.array([50_000, 50_000]), np.random.default_rng(seed))
    assert np.bincount(owners, sizes).tolist() == [50_000, 50_000]


def test_large_groups_are_not_kept_from_the_small_part():
    sizes, rng = np.arange(1, 41) ** 2, np.random.default_rng(0)
    totals = np.array([0.8, 0.2]) * sizes.sum()
    in_test = np.mean([balance(sizes[:, None], totals.astype(int), rng) for _ in range(60)], axis=0)
    assert 0.15 < in_test[-10:].mean() < 0.25
