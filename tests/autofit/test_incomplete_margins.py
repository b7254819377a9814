"""Margins under missing cells, against the values before they were removed."""

import numpy as np
import pytest
from scipy import special, stats

import sklar
from sklar.autofit.incomplete_margins import fit_margins
from sklar.autofit.policy import SelectionPolicy
from sklar.schema.column import Column
from sklar.schema.specification import ColumnSchema

ROW_COUNT = 2000


def create_label_column(name, codes):
    return Column(name, codes.astype(float), schema=ColumnSchema(name, "nominal", ("a", "b", "c")))


def sample_pair(margin, rng):
    """Return x, y, and a mask that removes y more often where x is high."""
    u = sklar.Gaussian(0.8).sample(ROW_COUNT, rng=rng)
    x = special.ndtri(u[:, 0])
    return x, margin.ppf(u[:, 1]), rng.random(ROW_COUNT) < special.expit(2 * x - 0.5)


def assert_matches_cdf(margin, values, is_missing):
    points = np.quantile(values, [0.2, 0.5, 0.84], method="lower")
    is_below = values[:, None] <= points
    assert np.abs(is_below[~is_missing].mean(axis=0) - is_below.mean(axis=0)).max() > 0.1
    np.testing.assert_allclose(margin.cdf(points), is_below.mean(axis=0), atol=0.03)


@pytest.mark.parametrize(
    "margin",
    [stats.norm(50, 10), stats.lognorm(0.8), stats.poisson(2), stats.bernoulli(0.4)],
    ids=lambda margin: margin.dist.name,
)
def test_missingness_that_depends_on_a_number_does_not_bias_the_margin(margin):
    x, y, is_missing = sample_pair(margin, np.random.default_rng(0))
    choices = fit_margins(
        [Column("x", x), Column("y", np.where(is_missing, np.nan, y))], {}, SelectionPolicy()
    )
    assert_matches_cdf(choices[1].margin, y, is_missing)


def test_missingness_that_depends_on_a_label_does_not_bias_the_margin():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, ROW_COUNT, p=[0.5, 0.3, 0.2])
    y = rng.lognormal(np.array([0, 2, 1])[codes], 0.4)
    is_missing = rng.random(ROW_COUNT) < np.array([0.1, 0.8, 0.3])[codes]
    columns = [create_label_column("group", codes), Column("y", np.where(is_missing, np.nan, y))]
    assert_matches_cdf(fit_margins(columns, {}, SelectionPolicy())[1].margin, y, is_missing)


def test_missing_labels_do_not_bias_their_frequencies():
    x, y, is_missing = sample_pair(stats.binom(2, 0.4), np.random.default_rng(0))
    columns = [Column("x", x), create_label_column("y", np.where(is_missing, np.nan, y))]
    assert_matches_cdf(fit_margins(columns, {}, SelectionPolicy())[1].margin, y, is_missing)


def test_cells_missing_completely_at_random_leave_the_margin_unchanged():
    rng = np.random.default_rng(0)
    x, y, is_missing = sample_pair(stats.norm(), rng)
    y[rng.permutation(is_missing)] = np.nan
    choices = fit_margins([Column("x", x), Column("y", y)], {"y": "normal"}, SelectionPolicy())
    assert choices[1].margin == sklar.fit_margin(y, "normal").margin


def test_the_copula_is_fitted_to_the_corrected_ranks():
    x, y, is_missing = sample_pair(stats.lognorm(0.8), np.random.default_rng(1))
    fit = sklar.fit({"x": x, "y": np.where(is_missing, np.nan, y)}, copulas="gaussian")
    assert fit.params["rho"] == pytest.approx(0.8, abs=0.03)
    assert_matches_cdf(fit.model.margins[1], y, is_missing)


def test_imputations_do_not_copy_observed_values():
    rng = np.random.default_rng(0)
    codes = rng.choice(2, 400)
    y = np.where(rng.random(400) < 0.8 * codes, np.nan, rng.normal(3 * codes))
    choice = fit_margins([create_label_column("group", codes), Column("y", y)], {}, SelectionPolicy())[1]
    assert np.unique(choice.completed.values.round(9)).size == 400
