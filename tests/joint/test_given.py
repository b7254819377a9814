import numpy as np
import pytest
from scipy import stats
from scipy.special import log_ndtr, logsumexp

import sklar
from benchmarks.areas._gaussian_truth import conditional_normal, gaussian_vine, random_correlation
from sklar import ImpossibleCondition, Joint

CORR = random_correlation(4, 2)
VINE = sklar.Vine.d_vine(
    [
        [sklar.Gumbel(2), sklar.Clayton(2).rotate(90), sklar.Student(0.6, 3)],
        [sklar.Frank(3), sklar.Gaussian(-0.3)],
        [sklar.Clayton(1)],
    ]
)
COPULAS = {
    "gaussian": sklar.Gaussian(corr=CORR),
    "student": sklar.Student(corr=CORR, nu=3),
    "clayton": sklar.Clayton(2, dim=4),
    "survival gumbel": sklar.Gumbel(2, dim=4).rotate(180),
    "mixture": sklar.Mixture([sklar.Clayton(3, dim=4), sklar.Gaussian(corr=CORR)], [0.3, 0.7]),
    "checkerboard": sklar.Checkerboard.balanced(np.random.default_rng(0).random((2,) * 4) ** 3),
    "vine": VINE,
}
BIVARIATE_COPULAS = [
    sklar.Clayton(-0.4),
    sklar.Clayton(2).rotate(90),
    sklar.Khoudraji(sklar.Gumbel(3), 0.1, 0.6),
]


def create_normal_model(copula):
    return Joint(copula, [stats.norm()] * copula.dim)


def assert_standard_normal(z):
    """Check means and covariances to five standard errors, and the distribution of the squared norm."""
    n, dim = z.shape
    assert np.abs(z.mean(axis=0)).max() < 5 / n**0.5
    assert np.abs(z.T @ z / n - np.eye(dim)).max() < 5 * (2 / n) ** 0.5
    assert stats.kstest((z**2).sum(axis=1), stats.chi2(dim).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    "create_copula", [lambda corr: sklar.Gaussian(corr=corr), gaussian_vine], ids=["full", "vine"]
)
@pytest.mark.parametrize(
    ("dim", "noise", "values"),
    [
        (5, 0.7, {2: 1.0}),
        (5, 0.7, {0: 1.0, 4: -1.0}),
        (5, 0.7, {4: 9.0, 0: -12.0, 2: 3.0}),
        (5, 0.01, {0: 3.0, 4: 3.0}),
        (30, 0.7, {0: 5.0, 14: 0.0, 29: 5.0}),
    ],
)
def test_sample_given_values_matches_the_conditional_normal(create_copula, dim, noise, values):
    corr = random_correlation(dim, 1, noise=noise)
    free_columns, mean, cov = conditional_normal(corr, values)
    rows = create_normal_model(create_copula(corr)).sample(3000, rng=0, given=values)
    assert (rows[:, list(values)] == list(values.values())).all()
    assert len(np.unique(rows[:, free_columns[0]])) > 2990
    assert_standard_normal(np.linalg.solve(np.linalg.cholesky(cov), (rows[:, free_columns] - mean).T).T)


@pytest.mark.parametrize("values", [{0: 1.0, 4: -1.0}, {0: 7.0, 4: 6.0}])
def test_vine_has_relative_accuracy_given_nonadjacent_columns(values):
    corr = random_correlation(5, 1)
    _, mean, cov = conditional_normal(corr, values)
    model, level = create_normal_model(gaussian_vine(corr)), mean[1] + 5 * cov[1, 1] ** 0.5
    assert model.probability({2: level}, given=values) == pytest.approx(stats.norm.sf(5), rel=3e-3)
    assert model.probability({2: level}, {2: level}, given=values) == 0


@pytest.mark.parametrize(
    "create_copula", [lambda corr: sklar.Gaussian(corr=corr), gaussian_vine], ids=["full", "vine"]
)
def test_several_extreme_ranges_match_the_factor_integral(create_copula):
    """With one common factor, the exact value is an integral over that factor."""
    loadings, factor = np.array([0.8, 0.7, -0.6, 0.9, 0.5]), np.linspace(-15, 15, 6001)
    corr = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    log_above = log_ndtr((np.outer(loadings, factor) - 5) / np.sqrt(1 - loadings**2)[:, None])
    log_weights = stats.norm.logpdf(factor) + log_above[[0, 2, 4]].sum(axis=0)
    expected = np.exp(logsumexp(log_weights + log_above[3]) - logsumexp(log_weights))
    model, ranges = create_normal_model(create_copula(corr)), dict.fromkeys([0, 2, 4], (5, None))
    assert model.probability({3: 5}, given=ranges) == pytest.approx(expected, rel=3e-3)
    rows = model.sample(4000, rng=0, given=ranges)
    assert (rows[:, [0, 2, 4]] > 5).all()
    mean = 0.9 * np.average(factor, weights=np.exp(log_weights - log_weights.max()))
    assert rows[:, 3].mean() == pytest.approx(mean, abs=0.045)


def test_student_given_values_is_a_t_with_more_degrees_of_freedom():
    values = {3: -40.0, 1: 2.0}
    _, mean, cov = conditional_normal(CORR, values)
    x = np.array(list(values.values()))
    scale = (3 + x @ np.linalg.solve(CORR[np.ix_([3, 1], [3, 1])], x)) / 5
    expected = stats.t(5, mean[0], np.sqrt(scale * cov[0, 0]))
    model = Joint(COPULAS["student"], [stats.t(3)] * 4)
    assert stats.kstest(model.sample(4000, rng=0, given=values)[:, 0], expected.cdf).pvalue > 1e-3
    assert model.probability({0: 1e4}, given=values) == pytest.approx(expected.sf(1e4), rel=1e-9, abs=0)


@pytest.mark.parametrize("name", COPULAS)
@pytest.mark.parametrize(
    "given",
    [{3: 1}, {0: 2, 3: 0}, {0: (2, None), 1: (0, 2), 3: 0}],
    ids=["an atom", "two atoms", "ranges and an atom"],
)
def test_atoms_and_ranges_match_rejection_sampling(name, given):
    model = Joint(COPULAS[name], [stats.poisson(2), stats.poisson(2), stats.norm(), stats.bernoulli(0.4)])
    rows = model.sample(60_000, rng=0)
    for j, constraint in given.items():
        low, high = constraint if isinstance(constraint, tuple) else (constraint - 1, constraint)
        rows = rows[(rows[:, j] > low) & (rows[:, j] <= (np.inf if high is None else high))]
    sample = model.sample(3000, rng=1, given=given)
    assert all(
        stats.ks_2samp(a, b, method="asymp").pvalue > 1e-4 for a, b in zip(rows.T, sample.T, strict=True)
    )
    fraction = np.mean(rows[:, 2] > 0)
    assert model.probability({2: 0}, given=given) == pytest.approx(fraction, abs=2.2 / len(rows) ** 0.5)


@pytest.mark.parametrize("name", COPULAS)
def test_conditional_of_one_column_is_proportional_to_the_density(name):
    copula, given = COPULAS[name], {3: 0.9, 0: 0.2, 2: 0.6}
    grid = (np.arange(4000) + 0.5) / 4000
    density = copula.pdf(np.column_stack(np.broadcast_arrays(0.2, grid, 0.6, 0.9)))
    expected = density.cumsum() / density.sum()
    sample = copula.sample(3000, rng=0, given=given)[:, 1]
    assert stats.kstest(sample, lambda u: np.interp(u, grid + 0.5 / 4000, expected)).pvalue > 1e-3
    assert copula.probability(upper={1: 0.4}, given=given) == pytest.approx(expected[1599], abs=1e-5)


def test_bimodal_conditional_has_correct_mode_probabilities():
    """Given extreme ends, the middle column of a Student copula is extreme on one side or the other."""
    vine = sklar.Vine.d_vine([[sklar.Student(0.3, 2), sklar.Student(0.1, 2)]])
    z = np.linspace(-8, 8, 4000)
    weights = vine.pdf(np.column_stack(np.broadcast_arrays(1e-6, stats.norm.cdf(z), 1e-6))) * stats.norm.pdf(
        z
    )
    fraction, given = weights[z > 0].sum() / weights.sum(), {0: 1e-6, 2: 1e-6}
    assert 0.1 < fraction < 0.4
    assert vine.probability({1: 0.5}, given=given) == pytest.approx(fraction, rel=1e-4)
    assert np.mean(vine.sample(8000, rng=0, given=given)[:, 1] > 0.5) == pytest.approx(fraction, abs=0.02)


@pytest.mark.parametrize("copula", BIVARIATE_COPULAS, ids=repr)
@pytest.mark.parametrize("column", [0, 1])
def test_bivariate_conditional_matches_h(copula, column):
    u = copula.sample(2000, rng=0, given={column: 0.3})
    assert stats.kstest(copula.h(u, given=column), "uniform").pvalue > 1e-3
    p = copula.probability(upper={1 - column: u[0, 1 - column]}, given={column: 0.3})
    assert p == pytest.approx(copula.h(u[0], given=column))


def test_mixture_of_vines_has_consistent_sample_and_probability():
    copula, given = sklar.Mixture([VINE, sklar.Independence(4)]), {0: 0.9, 3: (0.7, None)}
    fraction = np.mean(copula.sample(4000, rng=0, given=given)[:, 1] > 0.8)
    assert copula.probability({1: 0.8}, given=given) == pytest.approx(fraction, abs=0.03)


def test_copulas_without_a_density_can_be_conditioned():
    u = sklar.Comonotone(3).sample(200, rng=0, given={0: (0.2, 0.6), 2: (0.59, None)})
    assert (np.ptp(u, axis=1) == 0).all()
    assert ((u > 0.59) & (u <= 0.6)).all()
    assert sklar.Countermonotone().sample(2, given={1: 0.25})[:, 0] == pytest.approx(0.75)


def test_given_point_mass_conditions_on_its_atom():
    margin = sklar.margins.PointMasses([0], [0.6], stats.gamma(2))
    copula = sklar.Clayton(2)
    model = Joint(copula, [margin, stats.uniform()])
    expected = [copula.cdf([0.6, 0.5]) / 0.6, copula.h([margin.cdf(1), 0.5])]
    given = {0: np.array([0.0, 1.0])}
    assert model.probability(upper={1: 0.5}, given=given) == pytest.approx(expected)
    assert (model.sample(8000, rng=0, given=given)[..., 1] <= 0.5).mean(axis=0) == pytest.approx(
        expected, abs=0.02
    )


def test_event_on_a_given_column_is_intersected_with_the_condition():
    model = Joint(sklar.Frank(3), [stats.poisson(2), stats.expon()], ["n", "x"])
    assert model.probability({"n": np.array([1, 2])}, given={"n": 2}).tolist() == [1, 0]
    assert model.probability(upper={"x": 1.5}, given={"x": 1.5}) == 1
    assert model.probability({"x": 300}, given={"x": (299, None)}) == pytest.approx(np.exp(-1))
    assert model.probability(upper={"x": 1}, given={"x": (2, 3)}) == 0


def test_bound_with_probability_near_one_is_not_dropped():
    model = create_normal_model(sklar.Gaussian(0.9))
    expected = stats.norm(0.9 * 12, 0.19**0.5).cdf(10)
    assert model.probability(upper={1: 10}, given={0: 12}) == pytest.approx(expected)


def test_vine_batch_broadcasts_against_condition_batch():
    rho, last = np.array([0.3, 0.8]), np.array([[-1.0], [0.0], [2.0]])
    model = create_normal_model(sklar.Vine.d_vine([[sklar.Gaussian(rho), sklar.Gaussian(rho)]]))
    rows = model.sample(2000, rng=0, given={0: 1, 2: last})
    mean, scale = rho * (1 + last) / (1 + rho**2), np.sqrt((1 - rho**2) / (1 + rho**2))
    assert_standard_normal(((rows[..., 1] - mean) / scale).reshape(2000, 6))
    assert model.probability({1: 0}, given={0: 1, 2: last}) == pytest.approx(stats.norm.cdf(mean / scale))


MODEL = Joint(sklar.Clayton(-0.5), [stats.poisson(2), stats.norm()], ["n", "x"])


@pytest.mark.parametrize("query", [lambda **g: MODEL.sample(3, **g), MODEL.probability, MODEL.mean])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"n": 1.5}, "'n' cannot be 1.5: the nearest possible values are 1 and 2"),
        ({"n": -1}, "'n' cannot be -1"),
        ({"n": (2.2, 2.8)}, "no probability"),
        ({"x": (3, 1)}, r"a range is \(low, high\)"),
        ({"x": np.inf}, "'x' cannot be inf"),
        ({"x": 500}, "check its units"),
        ({"n": 0, "x": -3}, "joint probability below 1e-300"),
        ({"n": 0, "x": (None, -3)}, "joint probability below 1e-300"),
    ],
)
def test_impossible_condition_raises_a_specific_error(query, given, message):
    with pytest.raises(ImpossibleCondition, match=message):
        query(given=given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([0.1, 0.2], "must map columns to values"),
        ({2: 0.5}, "columns are 0 to 1"),
        ({0: 1.5}, "column 0 cannot be 1.5"),
        ({0: np.nan}, "NaN for column 0"),
        ({0: [0.1, 0.2, 0.3]}, "NumPy array"),
        ({0: np.full(2, 0.5), 1: np.full(3, 0.5)}, "do not broadcast"),
        ({0: 0.5, 1: 0.5}, "no density"),
    ],
)
def test_invalid_given_raises_a_specific_error(given, message):
    with pytest.raises(ValueError, match=message):
        sklar.Comonotone().sample(3, given=given)
