"""The stored estimator of a fit, and the export of results as numbers."""

import json
from dataclasses import replace

import pytest

import sklar
from sklar.inference.observations import Observations

U, OTHER_U = (sklar.pseudo_obs(sklar.Gumbel(2).sample(200, rng=seed)) for seed in (0, 1))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (sklar.Gumbel, {"bounds": {"theta": (1, 1.5)}}),
        (sklar.Student, {"fixed": {"nu": 3}}),
        (sklar.Frank, {"method": "rho"}),
        (sklar.Checkerboard, {"bins": 3}),
    ],
)
def test_stored_estimator_repeats_the_fit_on_other_rows(family, options):
    actual = sklar.fit_copula(U, family, **options).estimator.fit(Observations.from_table(OTHER_U))
    expected = sklar.fit_copula(OTHER_U, family, **options)
    assert (actual.method, actual.fixed, actual.boundary) == (
        expected.method,
        expected.fixed,
        expected.boundary,
    )
    assert actual.params == pytest.approx(expected.params, rel=1e-5)
    assert actual.aic == pytest.approx(expected.aic)


@pytest.mark.slow
def test_refitting_is_independent_of_the_printed_method():
    fit = sklar.fit_copula(U, sklar.Frank, method="tau")
    assert fit.method == "inversion of tau"
    model = sklar.gof(U, replace(fit, method="another description"), replicates=10, rng=0).model
    assert model.theta == pytest.approx(fit.params["theta"])


@pytest.mark.parametrize(
    ("compute", "names"),
    [
        (lambda: sklar.fit_copula(U, sklar.Gumbel), ["loglik", "aic", "bic", "n", "params", "method"]),
        (lambda: sklar.fit_vine(U), ["loglik", "degrees_of_freedom", "params", "converged"]),
        (lambda: sklar.fit_joint(U, sklar.Gumbel, "norm"), ["loglik", "params"]),
        (lambda: sklar.fit_bayes(U, sklar.Gumbel), ["log_evidence", "power"]),
        (lambda: sklar.independence_test(U, replicates=10, rng=0), ["statistic", "pvalue", "replicates"]),
    ],
)
def test_to_dict_exports_unrounded_numbers(compute, names):
    result = compute()
    exported = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert exported["tables"]
    assert [exported[name] for name in names] == [getattr(result, name) for name in names]


def test_ranking_exports_each_fit_and_non_finite_numbers_as_null():
    ranking = sklar.select(U, [sklar.Gumbel, sklar.Empirical], "bic", rotations=False)
    exported = json.loads(json.dumps(ranking.to_dict(), allow_nan=False))
    assert [fit["loglik"] for fit in exported["fits"]] == [ranking.best.loglik, None]
    assert (exported["criterion"], exported["scores"][0]) == ("bic", ranking.best.bic)
