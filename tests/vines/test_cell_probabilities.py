"""`Joint.pdf` of a vine with atoms is the probability that `sample` and `probability` give the same cell."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklar import Clayton, Gaussian, Gumbel, Independence, Joint, Vine
from sklar.margins import PointMasses, Rounded
from tests.vines.cases import MIXED_VINE, create_gaussian_vine

RATING = stats.binom(2, 0.4)
RATINGS = Joint(MIXED_VINE, [RATING] * 5)
CELLS = np.array(list(itertools.product(range(3), repeat=5)))


@pytest.fixture(scope="module")
def masses():
    return RATINGS.pdf(CELLS)


def test_pdf_sums_to_one_and_to_each_margin(masses):
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    for column in CELLS.T:
        assert_allclose(np.bincount(column, masses), RATING.pmf(range(3)), atol=1e-3)


def test_pdf_matches_sampled_frequencies(masses):
    row_count = 200_000
    counts = np.bincount(RATINGS.sample(row_count, rng=0) @ 3 ** np.arange(5)[::-1], minlength=len(CELLS))
    is_frequent = row_count * masses > 10
    residuals = (counts - row_count * masses)[is_frequent] / np.sqrt(row_count * masses[is_frequent])
    assert stats.chi2.sf((residuals**2).sum(), is_frequent.sum()) > 0.001


def test_pdf_matches_probability(masses):
    indices = np.argsort(masses)[::-30]
    assert_allclose(masses[indices], RATINGS.probability(CELLS[indices] - 1, CELLS[indices]), rtol=0.02)


def test_row_is_independent_of_other_rows_and_of_shape(masses):
    indices = np.array([[7, 100, 7], [242, 100, 0]])
    assert_allclose(RATINGS.pdf(CELLS[indices]), masses[indices], rtol=1e-9)
    assert RATINGS.pdf(CELLS[7]) == pytest.approx(masses[7], rel=1e-9)
    assert RATINGS.pdf(CELLS[:0]).shape == (0,)
    assert_allclose(RATINGS.pdf([[0, 1, 1, 0.5, 1], [0, 1, 1, 3, 1]]), 0)


@pytest.mark.parametrize(
    "margins",
    [
        [RATING] * 4,
        [stats.norm(), RATING, stats.expon(), stats.bernoulli(0.1)],
        [PointMasses([0], [0.5], stats.expon()), Rounded(stats.norm(0, 1e12)), RATING, stats.poisson(50)],
    ],
    ids=["discrete", "mixed", "narrow"],
)
def test_gaussian_vine_matches_gaussian_copula_with_missing_cells(margins):
    gaussian, vine = create_gaussian_vine(4, 2)
    rows = Joint(vine, margins).sample(12, rng=0).astype(float)
    rows[np.eye(12, 4, dtype=bool)] = np.nan
    assert_allclose(Joint(vine, margins).logpdf(rows), Joint(gaussian, margins).logpdf(rows), atol=0.01)


def test_markov_chain_of_binary_columns_matches_orthant_formula():
    correlations = np.array([0.5, 0.9, 0.999])
    model = Joint(Vine.d_vine([[Gaussian(correlations), Gaussian(-0.8)]]), [stats.bernoulli(0.5)] * 3)
    angles = np.arcsin(correlations) + np.arcsin(-0.8) + np.arcsin(-0.8 * correlations)
    assert_allclose(model.pdf([1, 1, 1]), 1 / 8 + angles / (4 * np.pi), rtol=3e-3)


def test_rare_cell_keeps_relative_accuracy():
    margins = [stats.bernoulli(0.5)] * 3
    vine = Vine.d_vine([[Gaussian(0.99999), Gaussian(0.9)]])
    expected = 1 / 8 + (-np.arcsin(0.99999) - np.arcsin(0.9) + np.arcsin(0.9 * 0.99999)) / (4 * np.pi)
    assert Joint(vine, margins).pdf([1, 0, 1]) == pytest.approx(expected, rel=0.02)


def test_separate_pairs_are_exact():
    vine = Vine.d_vine([[Clayton(2), Independence(), Gumbel(3)]])
    cells = CELLS[::3, :4]
    first, second = (Joint(copula, [RATING] * 2) for copula in (Clayton(2), Gumbel(3)))
    expected = first.pdf(cells[:, :2]) * second.pdf(cells[:, 2:])
    assert_allclose(Joint(vine, [RATING] * 4).pdf(cells), expected, rtol=1e-10)
