"""Our own exp and log, order-free sums and hashes."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stagewise.runtime import sums
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.hashing import HASH_RANGE, mix

terms = st.lists(st.floats(-1e290, 1e290) | st.floats(-10, 10), max_size=40)


def worst_ulps(function, exact, points):
    return max(abs(function(x) - exact(x)) / math.ulp(exact(x)) for x in points.tolist())


def test_exp_is_accurate():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.uniform(-708, 709, 3000), rng.normal(size=3000), rng.normal(0, 1e-9, 100)])
    assert worst_ulps(exp, math.exp, points) <= 4
    assert exp(0.0) == 1.0


def test_exp_saturates():
    assert 0 < exp(-math.inf) == exp(-1e9) < 1e-307
    assert 1e307 < exp(1e9) == exp(math.inf) < math.inf


def test_log_is_accurate():
    rng = np.random.default_rng(0)
    points = np.exp(np.concatenate([rng.uniform(-708, 709, 3000), rng.normal(size=3000), rng.normal(0, 1e-9, 100)]))
    assert worst_ulps(log, math.log, points) <= 4
    assert log(1.0) == 0.0


def tally_of(values, magnitudes=False):
    tally = np.zeros(sums.TALLY_LENGTH, np.int64)
    addition = sums.Addition(values=np.array(values, np.float64), tally=tally)
    sums.add_block.call(addition.address, magnitudes)
    return tally


@settings(max_examples=150)
@given(terms)
def test_sums_keep_64_bits_below_their_largest_term(values):
    exact, largest = math.fsum(values), max(map(abs, values), default=0.0)
    tolerance = 2 * math.ulp(exact) + len(values) * max(largest * 2.0**-64, 1e-297)
    assert abs(sums.order_free_sum(np.array(values)) - exact) <= tolerance


@settings(max_examples=150)
@given(terms, st.randoms())
def test_sums_do_not_depend_on_order_or_grouping(values, random):
    blocks = [[], [], [], []]
    for value in random.sample(values, len(values)):
        random.choice(blocks).append(value)
    assert sums.total(sum(map(tally_of, blocks)).tolist()) == sums.order_free_sum(np.array(values))


def test_a_long_sum_that_cancels():
    large = np.random.default_rng(0).normal(0, 1e9, 100_000)
    assert sums.order_free_sum(np.concatenate([large, [0.1], -large])) == pytest.approx(0.1, rel=1e-9)


def test_magnitudes():
    assert sums.total(tally_of([1.5, -2.25, -0.0], magnitudes=True).tolist()) == 3.75


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e305])
def test_a_term_out_of_range_makes_the_sum_nan(bad):
    assert math.isnan(sums.order_free_sum(np.array([1.0, bad])))


def test_hashes_agree_between_python_and_numpy():
    numbers = [-3, 0, 1, 2**31, 2**32 - 1]
    assert mix(HASH_RANGE - 1, np.array(numbers)).tolist() == [mix(HASH_RANGE - 1, number) for number in numbers]


def test_hashes_are_uniform_and_independent_between_keys():
    draws = np.array([mix(mix(0, key), np.arange(20_000)) for key in range(8)]) / HASH_RANGE
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    with_neighbours = np.vstack([draws[:, 1:], draws[:, :-1]])
    assert np.abs(np.corrcoef(with_neighbours) - np.eye(16)).max() < 0.03
