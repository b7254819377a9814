import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar
from sklar import KernelCopula
from tests.copulas.contract import Contract, create_test_points


def sample_parabola(row_count, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, row_count))
    return sklar.pseudo_obs(np.transpose([x, (x - 0.3) ** 2 + 0.5 * noise]))


@pytest.fixture(scope="module")
def fitted():
    return sklar.fit_copula(sample_parabola(1000), KernelCopula).model


class TestContract(Contract):
    @pytest.fixture(params=[2, 5, None])
    def copula(self, request, fitted):
        size = request.param
        return KernelCopula.balanced(np.random.default_rng(0).random((size, size)) ** 3) if size else fitted


def test_density_integrates_to_uniform_margins(fitted):
    for u in (0, 1e-5, 0.37, 1):
        line = np.column_stack([np.full(fitted.knots.size, u), fitted.knots])
        assert np.trapezoid(fitted.pdf(line), fitted.knots) == pytest.approx(1, abs=1e-12)
        assert np.trapezoid(fitted.pdf(line[:, ::-1]), fitted.knots) == pytest.approx(1, abs=1e-12)


def test_both_tails_have_relative_accuracy(fitted):
    survival = fitted.rotate(180)
    assert fitted.h([0.3, 1e-200]) == pytest.approx(1e-200 * fitted.pdf([0.3, 0]), rel=1e-9, abs=0)
    assert_allclose(fitted.sf([1 - 2.0**-40] * 2), survival.cdf([2.0**-40] * 2), rtol=1e-6)


def test_rotation_transforms_density(fitted):
    u, v = create_test_points(fitted).T
    assert_allclose(fitted.rotate(90).pdf(np.transpose([u, v])), fitted.pdf(np.transpose([v, 1 - u])))


def test_holdout_likelihood_exceeds_families_on_nonmonotone_data(fitted):
    holdout = sample_parabola(5000, 1)
    assert (
        fitted.logpdf(holdout).mean()
        > sklar.select(sample_parabola(1000)).best.model.logpdf(holdout).mean() + 0.25
    )


@pytest.mark.parametrize("truth", [sklar.Gaussian(0.97), sklar.Clayton(2), sklar.Independence()], ids=repr)
def test_fit_approximates_true_family_with_higher_bic(truth):
    u, holdout = truth.sample(2000, rng=0), truth.sample(20_000, rng=1)
    fit = sklar.fit_copula(u, KernelCopula)
    assert (truth.logpdf(holdout) - fit.model.logpdf(holdout)).mean() < 0.03
    assert fit.bic > sklar.fit_copula(u, type(truth)).bic


def test_fit_handles_ties_and_duplicate_columns():
    rng = np.random.default_rng(0)
    tied = sklar.fit_copula(sklar.pseudo_obs(rng.integers(3, size=(500, 2))), KernelCopula)
    assert abs(tied.loglik) < 10
    assert (
        sklar.fit_copula(np.repeat(rng.random((200, 1)), 2, axis=1), KernelCopula).model.kendall_tau() > 0.9
    )


def test_fit_applies_row_weights():
    u = np.vstack([sklar.Gaussian(rho).sample(800, rng=0) for rho in (0.7, -0.7)])
    model = sklar.fit_copula(u, KernelCopula, weights=np.repeat([3, 1e-6], 800)).model
    assert model.kendall_tau() == pytest.approx(sklar.Gaussian(0.7).kendall_tau(), abs=0.04)


def test_invalid_input_raises():
    for table, message in [
        (np.ones((2, 3)), "square"),
        (np.eye(3), "positive"),
        (np.ones((3, 3)) * 2, "uniform"),
    ]:
        with pytest.raises(ValueError, match=message):
            KernelCopula(table)
    with pytest.raises(ValueError, match="two columns"):
        sklar.fit_copula(np.random.default_rng(0).random((20, 3)), KernelCopula)
    with pytest.raises(ValueError, match="bandwidth"):
        sklar.fit_copula(sample_parabola(20), KernelCopula, bandwidth=2)
