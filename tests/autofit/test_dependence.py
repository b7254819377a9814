"""The ranking of dependence models, against true models and exact likelihoods."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar
from sklar.autofit.dependence_selection import exact_likelihood
from sklar.autofit.dependence_selection.candidates import CandidateModels
from sklar.autofit.dependence_selection.ranking import select_dependence
from sklar.autofit.dependence_selection.ranks import compute_rank_intervals
from sklar.autofit.policy import SelectionPolicy
from sklar.inference.observations import Observations
from sklar.margins import PointMasses
from sklar.schema.column import Column

CORR = np.array([[1, 0.7, 0.4], [0.7, 1, -0.2], [0.4, -0.2, 1]])
ZERO_INFLATED_GAMMA = PointMasses([0], [0.6], stats.gamma(0.7))


def sample_table(copula, margins, missing_fraction=0.0, n=1200):
    x = sklar.Joint(copula, margins).sample(n, rng=1).astype(float)
    x[np.random.default_rng(0).random(x.shape) < missing_fraction] = np.nan
    return x


def select_copula(x, copulas=None, rows=None):
    columns = [Column(j, values) for j, values in enumerate(np.asarray(x, float).T)]
    with np.errstate(all="ignore"):
        return select_dependence(
            columns, CandidateModels.from_spec(copulas, len(columns)), SelectionPolicy(), rows
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("copula", "margin", "missing_fraction"),
    [
        (sklar.Gumbel(2).rotate(90), stats.norm(), 0),
        (sklar.Clayton(2), stats.poisson(1), 0),
        (sklar.Gumbel(2, dim=3), ZERO_INFLATED_GAMMA, 0),
        (sklar.Clayton(2, dim=3), stats.poisson(2), 0.1),
        (sklar.Student(corr=CORR, nu=3), stats.norm(), 0.2),
        (sklar.Independence(dim=3), stats.expon(), 0),
    ],
    ids=["rotated", "counts", "zero-inflated", "incomplete counts", "incomplete", "independent"],
)
def test_the_true_copula_is_selected(copula, margin, missing_fraction):
    fit = sklar.fit(sample_table(copula, [margin] * copula.dim, missing_fraction), margins="semiparametric")
    assert type(fit.model.copula) is type(copula)
    assert fit.ranking.best.model == fit.model.copula
    assert len({candidate.n for candidate in fit.ranking}) == 1
    for name, expected in copula.params.items():
        assert np.all(np.abs(fit.params[name] - expected) <= 3.5 * fit.stderr[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    "copula", [sklar.Frank(6, dim=3), sklar.Gaussian(corr=CORR)], ids=["Frank", "Gaussian"]
)
def test_the_simulated_likelihood_and_errors_are_close_to_the_exact_ones(copula):
    x = sample_table(copula, [stats.bernoulli(0.3), stats.binom(2, 0.5), stats.binom(3, 0.5)])
    fit = sklar.fit(x, copulas=copula, margins="empirical")
    lower, u = sklar.pseudo_intervals(x, range(3))
    exact = np.log(fit.model.copula.volume(lower, u) / np.prod(u - lower, axis=1)).sum()
    assert fit.loglik == pytest.approx(exact, rel=0.03)
    ((name, error),) = sklar.fit_copula(u, type(copula), lower=lower).stderr.items()
    np.testing.assert_allclose(fit.stderr[name], error, rtol=0.35)


def test_a_family_at_its_independence_bound_has_zero_loglik():
    x = sample_table(sklar.Gaussian(-0.45, dim=3), [stats.norm()] * 3, missing_fraction=0.2, n=300)
    assert sklar.fit(x, copulas="gumbel", margins="normal").loglik == pytest.approx(0, abs=1e-6)


def test_no_complete_row_is_needed():
    x = sample_table(sklar.Gaussian(corr=CORR), [stats.norm()] * 3, n=1500)
    x[np.arange(1500), np.arange(1500) % 3] = np.nan
    fit = sklar.fit(x, copulas="gaussian", margins="normal")
    assert fit.n == 1500
    np.testing.assert_allclose(fit.params["corr"], CORR, atol=0.08)


@pytest.mark.parametrize(
    ("copulas", "rho", "expected"), [(["independence", "gaussian"], 0.7, "Gaussian"), (None, 0.5, "Vine")]
)
def test_one_dependent_pair_among_independent_columns_is_kept(copulas, rho, expected):
    corr = np.eye(12)
    corr[0, 1] = corr[1, 0] = rho
    assert select_copula(sklar.Gaussian(corr=corr).sample(200, rng=1), copulas).fit.name == expected


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [20, 50])
def test_independent_columns_rarely_get_a_dependent_copula(row_count):
    tables = np.random.default_rng(0).normal(size=(20, row_count, 3))
    assert sum(select_copula(x).fit.name != "Independence" for x in tables) <= 2


def test_the_ranks_of_a_short_wide_table_are_not_taken_for_tail_dependence():
    x = np.random.default_rng(0).normal(size=(20, 30))
    assert select_copula(x, ["independence", sklar.Student.template(dim=30)]).fit.name == "Independence"


@pytest.mark.parametrize(
    "copula",
    [
        sklar.Gaussian(corr=CORR),
        sklar.Student(corr=CORR, nu=4),
        sklar.Clayton(1.5, dim=3),
        sklar.Vine([[(0, 1, sklar.Clayton(2)), (1, 2, sklar.Gumbel(2))]]),
    ],
    ids=lambda copula: type(copula).__name__,
)
def test_the_true_family_is_selected_for_most_seeds(copula):
    names = [select_copula(copula.sample(500, rng=seed)).fit.name for seed in range(6)]
    assert names.count(type(copula).__name__) >= 5


def test_the_held_out_score_matches_the_likelihood_of_new_rows():
    true_model, estimated, actual = sklar.Gaussian(0.4, dim=15), [], []
    for seed in range(30):
        selection = select_copula(true_model.sample(100, rng=seed), "gaussian")
        estimated.append(selection.gains.mean())
        actual.append(selection.fit.model.logpdf(true_model.sample(1000, rng=100 + seed)).mean())
    # The fitted log-likelihood is too high by more than 1 per row.
    assert np.mean(estimated) == pytest.approx(np.mean(actual), abs=0.2)


def test_gains_follow_the_given_rows_and_count_ties_by_probability():
    x = sample_table(sklar.Frank(6), [stats.poisson(1), stats.bernoulli(0.4)], 0.1, n=600)
    x[:, 0] = np.minimum(x[:, 0], 2)
    rows = np.random.default_rng(0).permutation(600)[:400]
    selection = select_copula(x, "frank", rows)
    is_complete = ~np.isnan(x[rows]).any(axis=1)
    lower, upper = (bounds[rows[is_complete]] for bounds in sklar.pseudo_intervals(x, [0, 1]))
    expected = np.log(selection.fit.model.volume(lower, upper) / np.prod(upper - lower, axis=1))
    np.testing.assert_array_equal(selection.rows, rows)
    np.testing.assert_allclose(selection.gains[is_complete], expected - 1 / is_complete.sum(), atol=1e-4)
    assert not selection.gains[~is_complete].any()


def test_rows_in_which_a_column_is_constant_give_independence():
    x = np.c_[np.arange(100), np.arange(100) == 99]
    assert select_copula(x, rows=np.arange(50)).fit.name == "Independence"


def test_the_ranking_prints_the_criterion_that_decided():
    ranking = select_copula(sklar.Student(corr=CORR, nu=4).sample(500, rng=0)).ranking
    (table,) = ranking.tables()
    assert list(table.columns[2:5]) == ["held-out log-likelihood", "difference", "std. error"]
    assert table.rows[0][0] == "Student"
    assert table.rows[1][3:5] == [ranking.scores[1] - ranking.scores[0], ranking.stderrs[1]]
    assert ranking.to_dict()["stderrs"] == list(ranking.stderrs)


@pytest.mark.parametrize(
    ("mean", "row_count", "expected"),
    [(0.1, 1000, True), (0.1, 100, False), (0.005, 10**6, False), (1, 0, False)],
)
def test_a_flexible_model_needs_a_significant_and_material_gain(mean, row_count, expected):
    assert SelectionPolicy().prefers_flexible(mean + np.resize([-1.0, 1.0], row_count)) is expected


def test_a_coarse_edge_of_a_vine_agrees_with_its_exact_likelihood(shared_data):
    table = pd.read_csv(shared_data / "loss.csv")
    (edge,) = (e for e in select_copula(table).fit.model.tiers[0] if {e.first, e.second} == {2, 3})
    columns = [Column(j, table.iloc[:, j].to_numpy(float)) for j in (edge.first, edge.second)]
    pair = compute_rank_intervals(columns, np.arange(len(table)), {}, SelectionPolicy()).standard
    expected = sklar.fit_copula(pair.upper.T, edge.copula, lower=pair.lower.T).model
    assert edge.copula.params == pytest.approx(expected.params, rel=0.015)


def test_more_columns_than_rows():
    fit = sklar.fit(sample_table(sklar.Clayton(2, dim=14), [stats.norm()] * 14, 0.05, n=12), margins="normal")
    assert "Gaussian" in fit.ranking.skipped
    assert np.isfinite(np.asarray(fit.model.sample(20, rng=0))).all()


@pytest.mark.parametrize("side", ["right", "left", "interval"])
def test_censoring_does_not_bias_the_margin_or_the_copula(side):
    true_model = stats.lognorm(0.8)
    table = pd.DataFrame(sample_table(sklar.Gumbel(2), [true_model] * 2), columns=["x", "y"])
    x = table.x
    recorded = {
        "right": {"x": x.clip(upper=1.3), "source": x > 1.3},
        "left": {"x": x.clip(lower=0.7), "source": x < 0.7},
        "interval": {"x": np.floor(2 * x) / 2, "source": np.where(x < 3, np.floor(2 * x) / 2 + 0.5, np.nan)},
    }[side]
    if side == "interval":
        recorded["x"] = recorded["x"].clip(upper=3)
    fit = sklar.fit(table.assign(**recorded), censored={"x": (side, "source")}, copulas="gumbel")
    assert list(fit.set_aside) == ["source"]
    assert fit.params["theta"] == pytest.approx(2, abs=0.15)
    np.testing.assert_allclose(fit.model.margins[0].cdf([0.5, 1, 2]), true_model.cdf([0.5, 1, 2]), atol=0.04)


def test_a_vine_is_selected_when_pair_families_differ():
    true_model = sklar.Vine([[(0, 1, sklar.Clayton(3)), (1, 2, sklar.Gumbel(2).rotate(90))]])
    fit = sklar.fit(
        sample_table(true_model, [stats.norm(), stats.norm(), stats.poisson(3)]), margins="semiparametric"
    )
    assert fit.name == "Vine"
    assert all(0 < error < np.inf for error in fit.stderr.values())
    np.testing.assert_allclose(fit.model.copula.kendall_tau(), true_model.kendall_tau(), atol=0.05)


def test_non_monotone_dependence_is_kept():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    sampled_x, sampled_y = (
        sklar.fit(np.c_[x, x**2 + noise / 3], margins="semiparametric").model.sample(2000, rng=0).T
    )
    assert stats.spearmanr(np.abs(sampled_x), sampled_y).statistic > 0.7


def test_gaussian_data_do_not_select_the_kernel_copula():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 300)[1:]
    assert sklar.fit(x, margins="normal").name == "Gaussian"


def test_a_long_table_is_ranked_on_a_subsample_and_refitted_to_all_rows():
    x = sample_table(sklar.Frank(4), [stats.norm()] * 2, n=60_000)
    fit = sklar.fit(x, copulas=["frank", "clayton"], margins="normal")
    assert (fit.ranking.best.n, len(fit.u), fit.n) == (50_000, 50_000, 60_000)
    assert fit.params == pytest.approx(sklar.fit_copula(sklar.pseudo_obs(x), sklar.Frank).params)


def test_the_censored_claims_give_the_reference_fit(shared_data):
    reference = json.loads((Path(__file__).parents[1] / "reference" / "fits.json").read_text())[
        "censored_loss"
    ]
    table = pd.read_csv(shared_data / "loss.csv")
    fit = sklar.fit(table, exclude="limit", censored={"loss": "censored"}, margins="lomax")
    assert fit.name == "Gumbel"
    assert fit.loglik == pytest.approx(reference["full"]["loglik"], abs=0.01)
    for name, value in reference["full"]["estimate"].items():
        parameter = name.replace("_shape", ".c").replace("_", ".")
        assert fit.params[parameter] == pytest.approx(value, rel=1e-4)
        assert fit.stderr[parameter] == pytest.approx(reference["full"]["se"][name], rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_exchangeable_gaussian_columns_get_no_tail_dependence(missing_fraction):
    fit = sklar.fit(sample_table(sklar.Gaussian(0.3, dim=12), [stats.norm()] * 12, missing_fraction, n=1000))
    assert fit.params == pytest.approx({"rho": 0.3}, abs=0.07)
    assert "Gaussian" in sklar.report.report_html(fit)


@pytest.mark.parametrize("true_model", [sklar.Clayton(1, dim=12), sklar.Gaussian(0.3, dim=15)], ids=repr)
@pytest.mark.parametrize("seed", [0, 1])
def test_sampling_error_in_a_short_wide_table_does_not_displace_the_true_model(true_model, seed):
    fit = select_copula(true_model.sample(70, rng=seed)).fit
    assert (type(fit.model), fit.degrees_of_freedom) == (type(true_model), 1)


def test_unequal_loadings_reject_an_exchangeable_correlation():
    loadings = np.linspace(0.3, 0.9, 12)
    true_model = sklar.Gaussian(corr=np.outer(loadings, loadings) + np.diag(1 - loadings**2))
    copulas = [sklar.Gaussian.template(dim=12), "gaussian"]
    assert (
        sklar.fit(true_model.sample(140, rng=0), margins="empirical", copulas=copulas).degrees_of_freedom
        == 66
    )


@pytest.mark.slow
def test_intervals_in_many_columns_do_not_bias_nu():
    true_model, margins = sklar.Student(0.4, 4, dim=60), [stats.bernoulli(0.4), stats.norm()] * 30
    fit = select_copula(sample_table(true_model, margins, 0.1, n=300), true_model).fit
    assert fit.params["nu"] == pytest.approx(
        sklar.fit_copula(true_model.sample(300, rng=1), true_model).params["nu"], abs=0.6
    )


def test_discrete_columns_keep_their_tail_dependence():
    true_model = sklar.Vine.d_vine([[sklar.Clayton.from_tau(0.7)] * 4])
    x = np.floor(4 * true_model.sample(1500, rng=1))
    simulated = sklar.fit(x).model.sample(20_000, rng=0)
    for level in (0, 3):
        assert (simulated == level).all(axis=1).mean() == pytest.approx(
            (x == level).all(axis=1).mean(), abs=0.015
        )


def test_loglik_of_discrete_blocks_that_share_no_row():
    x = sample_table(sklar.Gumbel(2, dim=4), [stats.binom(2, 0.5)] * 4, n=200)
    x[:100, :2] = x[100:, 2:] = np.nan
    # The blocks share no row, so the likelihood is the product of two exact bivariate ones.
    blocks = (sklar.pseudo_intervals(block, [0, 1]) for block in (x[100:, :2], x[:100, 2:]))
    expected = sum(sklar.fit_copula(upper, sklar.Gumbel, lower=lower).loglik for lower, upper in blocks)
    assert select_copula(x).fit.loglik == pytest.approx(expected, abs=2)


@pytest.mark.slow
def test_loglik_with_a_binary_column_that_is_constant_in_the_subsample():
    def compute_error(row_count):
        x = sample_table(sklar.Frank(3, dim=3), [stats.bernoulli(0.5)] * 3, n=row_count)
        x[:, 0] = np.arange(row_count) == 1
        # One parameter saturates the 2 x 2 table of the other columns, whose log-likelihood ratio is G / 2.
        table = stats.contingency.crosstab(x[:, 1], x[:, 2]).count
        expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic / 2
        return select_copula(x, "vine").fit.loglik - expected

    # The likelihood is integrated numerically, so one table's error can exceed the tolerance.
    assert np.mean([compute_error(row_count) for row_count in range(6500, 6504)]) == pytest.approx(0, abs=2)


@pytest.mark.slow
def test_ties_in_half_of_the_columns_do_not_hide_a_student_copula():
    loadings = np.random.default_rng(0).normal(size=(10, 2))
    copula = sklar.Student(corr=sklar.cov2corr(loadings @ loadings.T + np.eye(10)), nu=4)
    table = sklar.Joint(copula, [stats.norm(), stats.poisson(1)] * 5).sample(3000, rng=0)
    assert select_copula(table).fit.model.nu == pytest.approx(4, abs=0.6)


@pytest.mark.parametrize(
    ("copula", "margin"),
    [
        (sklar.Clayton(3, dim=4), stats.randint(0, 3)),
        (sklar.Clayton(3, dim=4), ZERO_INFLATED_GAMMA),
        (sklar.Gaussian(0.7, dim=4), stats.randint(0, 3)),
    ],
    ids=["ratings", "zero-inflated", "Gaussian ratings"],
)
def test_heavy_ties_do_not_hide_the_family(copula, margin):
    x = sample_table(copula, [margin] * 4, n=600)
    assert type(select_copula(x, [sklar.Gaussian.template(dim=4), "clayton", "frank"]).fit.model) is type(
        copula
    )


def test_the_bias_of_a_simulated_likelihood_is_removed_from_rows_without_an_exact_one(monkeypatch):
    monkeypatch.setattr(exact_likelihood, "_MAX_CORNER_COUNT", 0)
    copula = sklar.Clayton(2, dim=3)
    lower, upper = sklar.pseudo_intervals(sample_table(copula, [stats.poisson(9)] * 3, n=300), range(3))
    expected = np.log(copula.volume(lower, upper) / np.prod(upper - lower, axis=1))
    actual = exact_likelihood.correct_simulated_logliks(
        copula, Observations.from_table(upper, lower), expected - 0.4
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_intervals_in_a_wide_table_do_not_make_the_correlation_matrix_singular():
    loadings = np.random.default_rng(0).normal(size=(40, 2))
    true_model = sklar.Gaussian(corr=sklar.cov2corr(loadings @ loadings.T + np.eye(40)))
    x = sample_table(true_model, [stats.bernoulli(0.4), stats.norm()] * 20, 0.05, n=200)
    new_rows = true_model.sample(1000, rng=2)
    complete, incomplete = (
        select_copula(table, "gaussian").fit.model.logpdf(new_rows).mean()
        for table in (true_model.sample(200, rng=1), x)
    )
    assert incomplete > complete / 2


def test_exchangeable_families_are_skipped_only_if_the_correlations_differ():
    signs = np.resize([1, -1], 6)
    u = sklar.Gumbel(1.5, dim=6).sample(300, rng=0)
    equal, unequal = (select_copula(x).ranking for x in (u, u * signs))
    assert (equal.best.name, dict(equal.skipped)) == ("Gumbel", {})
    assert {fit.name for fit in unequal} == {"Independence", "Gaussian", "Student", "Vine"}
    assert "correlations" in str(unequal)


def test_refinement_stays_within_its_bound_and_can_be_declined():
    x = np.floor(4 * sklar.Vine.d_vine([[sklar.Clayton(3)] * 2]).sample(500, rng=1))
    columns, offers = [Column(j, values) for j, values in enumerate(x.T)], []
    arguments = columns, CandidateModels.from_spec(["gaussian", "vine"], 3), SelectionPolicy()
    with np.errstate(all="ignore"):
        unrefined = select_dependence(*arguments, should_refine=lambda *offer: offers.append(offer))
        refined = select_dependence(*arguments)
    ((gains, max_increase),) = offers
    np.testing.assert_array_equal(unrefined.gains, gains)
    assert 0 < (refined.gains - gains).mean() < max_increase
