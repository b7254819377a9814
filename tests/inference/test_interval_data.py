"""Exact, interval and missing observations, and tied ranks as intervals."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklar.core.intervals import FoldedIntervalData, IntervalData
from sklar.numerics.folded import below
from sklar.numerics.ranks import RankedColumn


def test_real_line_observations_are_classified():
    data = IntervalData(np.array([1, 0, 2, -np.inf]), np.array([1, 3, np.inf, np.inf]))
    assert data.is_exact.tolist() == [True, False, False, False]
    assert data.is_censored.tolist() == [False, True, True, False]
    assert data.is_missing.tolist() == [False, False, False, True]
    assert data[:2].midpoints.tolist() == [1, 1.5]


def test_folded_zero_and_one_are_distinguished():
    data = FoldedIntervalData.from_probabilities(np.array([0, 1, 0, 0.25]), np.array([0, 1, 1, 0.875]))
    assert data.is_exact.tolist() == [True, True, False, False]
    assert data.is_missing.tolist() == (-data).is_missing.tolist() == [False, False, True, False]
    assert data.is_censored.tolist() == [False, False, False, True]
    assert_allclose(data.log_widths, [0, 0, 0, np.log(0.625)])
    assert_allclose(below((-data).midpoints), [1, 0, 0.5, 0.4375])
    assert data[2:3].simplify().has_intervals
    assert not data[:2].simplify().has_intervals


@pytest.mark.parametrize("cls", [IntervalData, FoldedIntervalData])
def test_exact_declaration_is_preserved(cls):
    data, mask = cls.from_points(np.array([0.1, 0.2])), np.array([True, False])
    for result in (data[:1], -data, data.replace_with_points(mask, 0.5), pickle.loads(pickle.dumps(data))):
        assert type(result) is cls
        assert not result.has_intervals
    assert_array_equal(data.mark_missing(mask).is_missing, mask)


def test_tied_ranks_are_jumps_of_the_empirical_cdf():
    values = np.array([3, 1, np.nan, 3, 2])
    ranks = RankedColumn.from_values(values).compute_intervals()
    assert_allclose(ranks.to_pseudo_observations(), stats.rankdata(values, nan_policy="omit") / 5)
    lower, upper = ranks.to_probability_bounds(values == 3)
    assert_allclose(lower, [0.5, 0.2, np.nan, 0.5, 0.4])
    assert_allclose(upper, [1, 0.2, np.nan, 1, 0.4])
