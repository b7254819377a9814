"""Risk measures against closed forms: heavy tails, loss functions and Euler contributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar
from sklar import Joint
from sklar.joint.risk import compute_risk

CORRELATION = np.array([[1, 0.6, -0.2], [0.6, 1, 0.1], [-0.2, 0.1, 1]])
NORMAL = Joint(sklar.Gaussian(corr=CORRELATION), [stats.norm()] * 3, ["a", "b", "c"])
ROW_COUNT = 2**15


def compute_lomax_shortfall(index, level, scale=1.0):
    value = stats.lomax(index, scale=scale).ppf(level)
    return value + (scale + value) / (index - 1)


@pytest.mark.parametrize("index", [1.1, 1.135, 2.5])
@pytest.mark.parametrize("sign", [1, -1])
def test_shortfall_of_a_heavy_tail_is_accurate(index, sign):
    margin = stats.make_distribution(stats.lomax)(c=index) * (14453.0 * sign)
    risk = Joint(sklar.Gumbel(1.5), [stats.norm(), margin]).risk([0, sign], 0.995, n=ROW_COUNT)
    assert risk.expected_shortfall == pytest.approx(compute_lomax_shortfall(index, 0.995, 14453), rel=0.01)


def test_shortfall_of_independent_heavy_tails_matches_the_mean_identity():
    """E[(L - v)+] = E[L] - E[min(L, v)], where the last term is bounded and so easy to simulate."""
    model = Joint(sklar.Gaussian(0.4, dim=3), [stats.lomax(1.1)] * 3)
    risk = model.risk(level=0.99, n=ROW_COUNT)
    capped = np.minimum(model.sample(2**17, rng=1, quasi=True).sum(axis=1), risk.value_at_risk)
    assert risk.expected_shortfall == pytest.approx(
        risk.value_at_risk + (30 - capped.mean()) / 0.01, rel=0.02
    )
    parts = [part.expected_shortfall for part in risk.contributions.values()]
    assert parts == pytest.approx([risk.expected_shortfall / 3] * 3, rel=0.05)


def test_shortfall_under_a_condition_in_the_tail():
    margin = stats.lomax(1.2)
    model = Joint(sklar.Frank(3), [margin] * 2)
    risk = model.risk([1, 0], given={0: (margin.isf(1e-4), None)}, n=ROW_COUNT)
    assert risk.expected_shortfall == pytest.approx(compute_lomax_shortfall(1.2, 1 - 1e-6), rel=0.01)


def test_reinsurance_layer_matches_its_integral():
    margin, attachment, limit = stats.lomax(0.8), 100, 5000
    risk = Joint(sklar.Frank(3), [margin] * 2, ["claim", "other"]).risk(
        loss=lambda rows: (rows["claim"] - attachment).clip(0, limit), n=ROW_COUNT
    )
    value = margin.ppf(0.99)
    integral = ((1 + attachment + limit) ** 0.2 - (1 + value) ** 0.2) / 0.2
    assert risk.value_at_risk == pytest.approx(value - attachment, rel=0.01)
    assert risk.expected_shortfall == pytest.approx(value - attachment + integral / 0.01, rel=0.01)


def test_loss_function_that_makes_a_heavy_tail_from_a_light_one():
    model = Joint(sklar.Frank(2), [stats.expon()] * 2)
    risk = model.risk(loss=lambda rows: np.expm1(rows[:, 0] / 1.1), n=ROW_COUNT)
    assert risk.expected_shortfall == pytest.approx(compute_lomax_shortfall(1.1, 0.99), rel=0.02)


@pytest.mark.parametrize(
    ("copula", "margin", "options", "is_infinite"),
    [
        (sklar.Gaussian(0.5), stats.lomax(1.5), {"loss": lambda rows: rows[:, 0] ** 2}, True),
        (sklar.Gaussian(0.5), stats.t(4), {"loss": lambda rows: np.exp(rows[:, 0])}, True),
        (sklar.Gaussian(0.5), stats.cauchy(), {"weights": [1, -1]}, True),
        (sklar.Independence(), stats.cauchy(), {"given": {1: 2.0}}, True),
        (sklar.Comonotone(), stats.cauchy(), {"weights": [1, -1]}, False),
        (sklar.Gaussian(0.9), stats.cauchy(), {"given": {1: 2.0}}, False),
    ],
)
def test_shortfall_is_infinite_exactly_if_the_loss_has_no_mean(copula, margin, options, is_infinite):
    risk = Joint(copula, [margin] * 2).risk(n=2**14, **options)
    assert np.isinf(risk.expected_shortfall) == is_infinite == bool(risk.notes)
    assert np.isfinite(risk.value_at_risk)


def test_euler_contributions_match_the_normal_formula_and_add_up():
    weights, levels = np.array([1, 2, -1.5]), np.array([0.95, 0.99])
    risk = NORMAL.risk(weights, levels, n=ROW_COUNT)
    shares = weights * (CORRELATION @ weights) / np.sqrt(weights @ CORRELATION @ weights)
    z = stats.norm.ppf(levels)
    values, value_stderrs, shortfalls, shortfall_stderrs = np.swapaxes(
        list(risk.contributions.values()), 0, 1
    )
    assert list(risk.contributions) == ["a", "b", "c"]
    assert np.all(np.abs(values - np.outer(shares, z)) < 4 * value_stderrs)
    assert np.all(
        np.abs(shortfalls - np.outer(shares, stats.norm.pdf(z) / (1 - levels))) < 4 * shortfall_stderrs
    )
    assert max(value_stderrs.max(), shortfall_stderrs.max()) < 0.08
    np.testing.assert_allclose(values.sum(axis=0), risk.value_at_risk)
    np.testing.assert_allclose(shortfalls.sum(axis=0), risk.expected_shortfall)


def test_contributions_at_an_atom():
    risk = Joint(sklar.Independence(), [stats.bernoulli(0.1), stats.bernoulli(0.2)]).risk(level=0.9, n=2**14)
    assert risk.value_at_risk == 1
    assert risk.contributions[0].value_at_risk == pytest.approx(0.08 / 0.26, abs=0.03)
    assert risk.expected_shortfall == pytest.approx(1.2, abs=0.005)


def test_named_components_of_a_loss_function_get_contributions():
    by_function = NORMAL.risk(loss=lambda rows: {"a": rows["a"], "b": 2 * rows["b"]}, n=2**14)
    share = (2 * 0.6 + 4) / np.sqrt(5 + 4 * 0.6) * stats.norm.pdf(stats.norm.ppf(0.99)) / 0.01
    assert by_function.contributions["b"].expected_shortfall == pytest.approx(share, rel=0.03)
    assert "Euler contributions" in repr(by_function)


def test_risk_of_rows_is_their_empirical_quantile_and_tail_mean():
    rows = pd.DataFrame({"x": np.random.default_rng(0).permutation(1000) + 1.0, "y": 0.0})
    risk = compute_risk(rows, {"x": 1}, [0.9, 0.99])
    assert risk.value_at_risk.tolist() == [900, 990]
    assert risk.expected_shortfall == pytest.approx([950.5, 995.5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMAL.risk([1, 1, 1], loss=np.sum), "either weights or loss"),
        (lambda: NORMAL.risk(np.sum), "as loss="),
        (lambda: NORMAL.risk(loss=lambda rows: 1.0), "one number per row"),
        (lambda: NORMAL.risk(loss=lambda rows: rows["a"].where(rows["a"] > 0)), "returned NaN"),
        (lambda: compute_risk(np.zeros((50, 2))), "too few"),
        (lambda: compute_risk(np.full((500, 2), np.nan)), "finite"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("margin", [stats.expon(), stats.lomax(1.2)], ids=["light", "heavy"])
def test_totals_only_gives_the_measures_from_few_rows(margin):
    risk = sklar.Joint(sklar.Gaussian(0.5), [margin] * 2).risk([0, 1], n=2**13, totals_only=True)
    assert risk.value_at_risk == pytest.approx(margin.ppf(0.99), rel=0.02)
    assert risk.expected_shortfall == pytest.approx(
        margin.expect(lb=margin.ppf(0.99), conditional=True), rel=0.03
    )
    assert np.isnan(risk.value_at_risk_stderr)
    assert not risk.contributions
