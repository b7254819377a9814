"""The copula contract suite, applied to every construction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sklar
from sklar.numerics.folded import fold
from tests.copulas.contract import Contract, create_test_points, skip_without_density

ASYMMETRIC = sklar.Khoudraji(sklar.Clayton(5), 0.4, 0.05)
ROWS = np.random.default_rng(0).random((40, 3)).cumsum(axis=1) / 3
TIED_TRIPLES = np.round(ROWS[:30], 1) * 0.8 + 0.1
COVARIANCES = np.array(
    [[[1, 0.6, 0.1], [0.6, 1, 0], [0.1, 0, 2]], [[2, -0.5, 0], [-0.5, 0.5, 0.2], [0, 0.2, 1]]]
)
GAUSSIAN_MIXTURE = sklar.GaussianMixtureCopula([0.3, 0.7], [[0, 0, 0], [2, 3, -1]], COVARIANCES)

SERIALIZABLE = {
    "mixture": lambda: sklar.Mixture(
        [sklar.Clayton(2), ASYMMETRIC, sklar.Gumbel(3).rotate(90)], [0.3, 0.5, 0.2]
    ),
    "mixture-3": lambda: sklar.Mixture([sklar.Clayton(2, dim=3), sklar.Gumbel(3, dim=3)]),
    "frechet": lambda: sklar.Mixture([sklar.Comonotone(), sklar.Independence(), sklar.Countermonotone()]),
    "equal-tau": lambda: sklar.EqualTauMixture([sklar.Gumbel, sklar.Clayton(1).rotate(180)], 0.4, [0.2, 0.8]),
    "khoudraji": lambda: ASYMMETRIC,
    "marshall-olkin": lambda: sklar.Khoudraji(sklar.Comonotone(), 0.3, 0.6),
    "checkerboard": lambda: sklar.Checkerboard.from_copula(ASYMMETRIC, (3, 5)),
    "checkerboard-3": lambda: sklar.Checkerboard.from_copula(sklar.Clayton(2, dim=3), (3, 2, 4)),
    "bernstein": lambda: sklar.Bernstein.from_copula(ASYMMETRIC, (6, 4)),
    "bernstein-3": lambda: sklar.fit_copula(TIED_TRIPLES, sklar.Bernstein, degree=4).model,
    "beta": lambda: sklar.EmpiricalBeta(ROWS[:, :2]),
    "beta-tied-3": lambda: sklar.EmpiricalBeta(TIED_TRIPLES, np.arange(30) % 4),
    "gaussian-mixture": lambda: GAUSSIAN_MIXTURE.marginal([1, 0]),
    "gaussian-mixture-3": lambda: GAUSSIAN_MIXTURE,
    "product": lambda: sklar.Clayton(2) @ sklar.Frank(-5),
    "frailty": lambda: sklar.FromFrailty(stats.lognorm(1.0)),
}
FROM_FUNCTIONS = {
    "phi": lambda: sklar.FromGenerator(lambda u, theta: (1 / u - 1) ** theta, theta=2),
    "psi-3": lambda: sklar.FromGenerator(psi=lambda t: (1 + t**0.7) ** -2.0, dim=3),
    "inversion": lambda: sklar.Inversion(
        lambda x, y: np.exp(-np.exp(-x) / 2) / (1 + np.exp(-x) + np.exp(-y))
    ),
}


class TestConstructions(Contract):
    @pytest.fixture(scope="class", params=SERIALIZABLE)
    @classmethod
    def copula(cls, request):
        return SERIALIZABLE[request.param]()

    def test_joint_cdf_matches_copula_cdf(self, copula):
        u, joint = create_test_points(copula, 3), sklar.Joint(copula, [stats.expon()] * copula.dim)
        assert_allclose(joint.cdf(-np.log1p(-u)), copula.cdf(u), rtol=1e-7)
        assert joint.sample(2, rng=0).shape == (2, copula.dim)

    def test_divergence_from_independence_equals_mean_log_density(self, copula):
        skip_without_density(copula)
        pair = copula.marginal([0, 1])
        terms = pair.logpdf(pair.sample(2000, rng=0))
        assert abs(sklar.kl_divergence(pair, sklar.Independence()) - terms.mean()) < 4 * stats.sem(terms)

    def test_rotation_and_transposition_transform_cdf(self, copula):
        pair = copula.marginal([0, 1])
        u, v = create_test_points(pair, 3).T
        assert_allclose(pair.marginal([1, 0]).cdf(np.c_[v, u]), pair.cdf(np.c_[u, v]), atol=1e-9)
        assert_allclose(pair.rotate(90).cdf(np.c_[u, v]), v - pair.cdf(np.c_[v, 1 - u]), atol=1e-9)
        assert_allclose(pair.rotate(180).cdf(np.c_[u, v]), pair.sf(1 - np.c_[u, v]), atol=1e-9)
        assert_allclose(pair.rotate(270).cdf(np.c_[u, v]), u - pair.cdf(np.c_[1 - v, u]), atol=1e-9)

    def test_conditional_volume_is_derivative_of_volume(self, copula):
        lower, upper = np.sort([create_test_points(copula, 3, seed) for seed in (1, 2)], axis=0)
        condition = lower[:, 0].copy()
        lower[:, 0], upper[:, 0] = condition - 1e-5, condition + 1e-5
        with np.errstate(all="ignore"):
            given = copula.folded.volume(fold(lower.T[1:]), fold(upper.T[1:]), [fold(condition)])
        assert_allclose(given, copula.volume(lower, upper) / 2e-5, atol=1e-4)


class TestFromFunctions(TestConstructions):
    @pytest.fixture(scope="class", params=FROM_FUNCTIONS)
    @classmethod
    def copula(cls, request):
        return FROM_FUNCTIONS[request.param]()

    def test_save_and_pickle_round_trip(self, copula, tmp_path):
        assert copula.with_params(**copula.params) == copula
        with pytest.raises(ValueError, match="a function"):
            sklar.save(copula, tmp_path / "model.json")
