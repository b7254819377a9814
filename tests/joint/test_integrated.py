import numpy as np
import pytest

import sklar
from benchmarks.areas._gaussian_truth import gaussian_vine, random_correlation

CORR = random_correlation(5, 3)
VINE, REFERENCE = gaussian_vine(CORR), sklar.Gaussian(corr=CORR)
POINTS = np.array([[0.3, 0.6, 0.8], [0.999, 0.01, 0.9], [1e-9, 1e-8, 0.5]])


@pytest.mark.parametrize(("columns", "tolerance"), [([2, 0], 1e-7), ([4, 0], 2e-3), ([3, 0, 4], 2e-3)])
def test_vine_marginal_matches_the_gaussian_marginal(columns, tolerance):
    marginal, reference, u = VINE.marginal(columns), REFERENCE.marginal(columns), POINTS[:, : len(columns)]
    assert isinstance(marginal, sklar.Integrated)
    assert marginal.logpdf(u) == pytest.approx(reference.logpdf(u), abs=tolerance)
    assert marginal.cdf(u) == pytest.approx(reference.cdf(u), rel=2e-3, abs=0)
    assert marginal.sf(u) == pytest.approx(reference.sf(u), rel=2e-3, abs=0)
    assert marginal.rosenblatt(u[:2]) == pytest.approx(reference.rosenblatt(u[:2]), rel=3e-3)


def test_logpdf_is_independent_of_the_other_rows():
    marginal = VINE.marginal([3, 0, 4])
    assert marginal.logpdf(POINTS) == pytest.approx([marginal.logpdf(row) for row in POINTS], rel=1e-9)


def test_h_inverse_matches_the_gaussian_marginal():
    point = [[0.2, 0.7]]
    assert VINE.marginal([2, 0]).h_inverse(point) == pytest.approx(
        REFERENCE.marginal([2, 0]).h_inverse(point)
    )


def test_measures_match_the_gaussian_marginal():
    marginal, reference = VINE.marginal([4, 0]), REFERENCE.marginal([4, 0])
    assert marginal.kendall_tau() == pytest.approx(reference.kendall_tau(), abs=1e-3)
    assert marginal.spearman_rho() == pytest.approx(reference.spearman_rho(), abs=1e-3)


def test_given_uses_the_column_indices_of_the_marginal():
    marginal, reference = VINE.marginal([3, 0, 4]), REFERENCE.marginal([3, 0, 4])
    for given in (None, {2: 0.95}, {1: 0.1, 2: (0.8, None)}):
        actual, expected = (
            copula.sample(4000, rng=0, given=given).mean(axis=0) for copula in (marginal, reference)
        )
        assert actual == pytest.approx(expected, abs=0.025)


def test_save_round_trip(tmp_path):
    sklar.save(VINE.marginal([4, 0]), tmp_path / "marginal.json")
    assert sklar.load(tmp_path / "marginal.json") == VINE.marginal([4, 0])
