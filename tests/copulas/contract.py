"""The contract of every copula. Subclass `Contract` as `Test…`, with a parametrised `copula` fixture."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sklar

SAMPLE_SIZE = 4000


def create_test_points(copula, count=12, seed=0):
    return np.random.default_rng(seed).uniform(0.03, 0.97, (count, copula.dim))


def skip_without_density(copula):
    if not copula.has_density:
        pytest.skip("no density")


class Contract:
    #: The absolute error of the cdf above two dimensions, where it may come from quasi-Monte Carlo.
    cdf_error = 3e-5

    def get_cdf_tolerance(self, copula):
        return 1e-10 if copula.dim == 2 else self.cdf_error

    def test_margins_are_uniform(self, copula):
        for column in range(copula.dim):
            u = np.ones((5, copula.dim))
            u[:, column] = [0, 1e-9, 0.3, 0.9, 1]
            assert_allclose(copula.cdf(u), u[:, column], rtol=1e-12)
            assert_allclose(copula.sf(1 - u), 1 - (1 - u[:, column]), rtol=1e-12)

    def test_cdf_is_within_the_frechet_bounds(self, copula):
        u = create_test_points(copula)
        cdf = copula.cdf(u)
        assert np.all(cdf <= u.min(axis=1) + self.get_cdf_tolerance(copula))
        assert np.all(cdf >= np.maximum(u.sum(axis=1) - copula.dim + 1, 0) - self.get_cdf_tolerance(copula))

    def test_volume_matches_inclusion_exclusion(self, copula):
        lower, upper = np.sort([create_test_points(copula, 4, seed) for seed in (1, 2)], axis=0)
        corners = np.array(list(np.ndindex(*[2] * copula.dim)))
        cdfs = copula.cdf(np.where(corners[:, None], lower, upper))
        volume = copula.volume(lower, upper)
        assert np.all(volume >= 0)
        assert_allclose(
            volume, (-1) ** corners.sum(axis=1) @ cdfs, atol=len(corners) * self.get_cdf_tolerance(copula)
        )

    def test_density_is_the_limit_of_small_boxes(self, copula):
        skip_without_density(copula)
        u, half_width = copula.sample(6, rng=3), 1e-7
        u = u[np.all((u > 1e-3) & (u < 1 - 1e-3), axis=1)]
        assert_allclose(
            copula.volume(u - half_width, u + half_width) / (2 * half_width) ** copula.dim,
            copula.pdf(u),
            rtol=1e-4,
        )

    @pytest.mark.parametrize("given", [0, 1])
    def test_h_is_the_partial_derivative_of_the_cdf(self, copula, given):
        pair, step = copula.marginal([0, 1]), 1e-6 * np.eye(2)[given]
        u = create_test_points(pair)
        assert_allclose(pair.h(u, given), (pair.cdf(u + step) - pair.cdf(u - step)) / 2e-6, atol=1e-6)

    @pytest.mark.parametrize("given", [0, 1])
    def test_h_inverse_inverts_h(self, copula, given):
        skip_without_density(copula)
        pair = copula.marginal([0, 1])
        w = create_test_points(pair)
        u = w.copy()
        u[:, 1 - given] = pair.h_inverse(w, given)
        assert_allclose(pair.h(u, given), w[:, 1 - given], rtol=1e-8)

    def test_rosenblatt_round_trip(self, copula):
        skip_without_density(copula)
        w = create_test_points(copula)
        assert_allclose(copula.rosenblatt(copula.inverse_rosenblatt(w)), w, rtol=1e-7)

    def test_sample_matches_cdf_and_measures(self, copula):
        sample, u = copula.sample(SAMPLE_SIZE, rng=4), create_test_points(copula, 6)
        assert sample.shape == (SAMPLE_SIZE, copula.dim)
        assert min(stats.kstest(column, "uniform").pvalue for column in sample.T) > 1e-4
        assert_allclose(
            (sample[:, None] <= u).all(axis=2).mean(axis=0), copula.cdf(u), atol=2 / SAMPLE_SIZE**0.5
        )
        pair, (x, y) = copula.marginal([0, 1]), sample.T[:2]
        assert stats.kendalltau(x, y).statistic == pytest.approx(pair.kendall_tau(), abs=3 / SAMPLE_SIZE**0.5)
        assert stats.spearmanr(x, y).statistic == pytest.approx(pair.spearman_rho(), abs=4 / SAMPLE_SIZE**0.5)

    def test_boundary_gives_no_nan(self, copula):
        values = [0, 1e-300, 0.4, 1 - 1e-16, 1]
        u = np.random.default_rng(5).choice(values, (12, copula.dim))
        if copula.dim == 2:
            u = np.stack(np.meshgrid(values, values), axis=-1)
        for method in (copula.cdf, copula.sf, copula.rosenblatt, copula.inverse_rosenblatt):
            result = method(u)
            assert np.all((result >= 0) & (result <= 1)), method.__name__
        assert not copula.has_density or not np.isnan(copula.logpdf(u)).any()

    def test_output_shapes(self, copula):
        u = create_test_points(copula, 6)
        assert np.shape(copula.cdf(u[0])) == ()
        assert_allclose(copula.cdf(u.reshape(2, 3, -1)), copula.cdf(u).reshape(2, 3), rtol=1e-12)
        assert copula.cdf(u[:0]).shape == (0,)
        assert copula.sample(0).shape == (0, copula.dim)

    def test_save_and_pickle_round_trip(self, copula, tmp_path):
        sklar.save(copula, tmp_path / "model.json")
        for copy in (sklar.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(copula))):
            assert copy == copula
            assert_array_equal(copy.sample(3, rng=0), copula.sample(3, rng=0))
        assert copula.with_params(**copula.params) == copula
