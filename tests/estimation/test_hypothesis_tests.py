import itertools

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import sklar
from sklar.inference.hypothesis_tests import replication
from sklar.inference.hypothesis_tests.ranks import RankTable, compute_empirical_cdf

X = sklar.Clayton(2).sample(200, rng=0)
U = sklar.pseudo_obs(X)
VINE = sklar.Vine.d_vine([[sklar.Clayton(3), sklar.Gumbel(2)], [sklar.Frank(1)]])


def compute_distance(u, model):
    return (((u[:, None] >= u).all(axis=-1).mean(axis=1) - model.cdf(u)) ** 2).sum()


@given(st.integers(2, 3).flatmap(lambda dim: arrays(int, (2, dim, 12), elements=st.integers(0, 6))))
def test_counts_agree_with_brute_force(tables):
    points, queries = tables
    assert compute_empirical_cdf(points, queries) == pytest.approx(
        (queries.T[:, None] >= points.T).all(-1).mean(1)
    )


@given(arrays(float, (15, 2), elements=st.integers(0, 4)))
def test_replicates_get_the_ties_of_the_data(table):
    ranks, draws = RankTable.from_table(table), np.random.default_rng(0).random((2, 15))
    replicate = ranks.extract_tie_pattern().apply_tie_pattern(draws)
    assert np.array_equal(ranks.upper, stats.rankdata(table, "max", axis=0).T)
    assert np.array_equal(np.take_along_axis(replicate.upper, draws.argsort(), 1), np.sort(ranks.upper))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (sklar.Gumbel, {}),
        (sklar.Gumbel(2).rotate(180), {}),
        (sklar.Student, {}),
        (sklar.Student, {"fixed": {"nu": 3}}),
        (sklar.Frank, {"method": "tau"}),
        (sklar.Independence, {}),
    ],
)
def test_statistic_is_the_distance_to_the_fitted_model(family, options):
    fit = sklar.fit_copula(U, family, **options)
    assert sklar.gof(U, fit, replicates=10, rng=0).statistic == pytest.approx(
        compute_distance(U, fit.model), rel=1e-4
    )


def test_many_columns_are_taken_together_or_in_pairs():
    u = sklar.pseudo_obs(sklar.Gumbel(2, dim=3).sample(100, rng=0))
    fit = sklar.fit_copula(u, sklar.Gumbel)
    joint, pairwise = (sklar.gof(u, fit, replicates=10, pairs=pairs).statistic for pairs in (None, True))
    pairs = [list(pair) for pair in itertools.combinations(range(3), 2)]
    assert joint == pytest.approx(compute_distance(u, fit.model))
    assert pairwise == pytest.approx(
        sum(compute_distance(u[:, pair], fit.model.marginal(pair)) for pair in pairs)
    )


def test_simulated_distribution_function_is_close_to_the_exact_one():
    u = sklar.pseudo_obs(sklar.Clayton(1, dim=3).sample(100, rng=0))
    test = sklar.gof(u, sklar.Gaussian, replicates=10, rng=0)
    assert test.statistic == pytest.approx(compute_distance(u, test.model), rel=0.05)


@pytest.mark.parametrize("method", ["bootstrap", "multiplier"])
@pytest.mark.parametrize("levels", [None, 5])
def test_gof_accepts_the_true_family_and_rejects_a_wrong_one(method, levels):
    x = np.ceil(X * levels) if levels else X
    right, wrong = (
        sklar.gof(x, f, method=method, replicates=39, rng=0) for f in (sklar.Clayton, sklar.Gumbel)
    )
    assert right.pvalue > 0.05
    assert wrong.pvalue == 1 / 40
    assert "upper bound" in repr(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("levels", [None, 20])
def test_multipliers_and_the_bootstrap_have_one_null_distribution(levels):
    x = sklar.Frank(4).sample(500, rng=0)
    x = np.ceil(x * levels) if levels else x
    bootstrap, multiplier = (
        sklar.gof(x, sklar.Frank, method=m, replicates=150, rng=0) for m in ("bootstrap", "multiplier")
    )
    assert stats.ks_2samp(bootstrap.null, multiplier.null).pvalue > 0.01


def test_vine_is_refitted_with_its_structure():
    u = sklar.pseudo_obs(VINE.sample(300, rng=0))
    right, wrong = (
        sklar.fit_vine(u, families=f) for f in ([sklar.Clayton, sklar.Gumbel, sklar.Frank], [sklar.Frank])
    )
    assert sklar.gof(u, right, replicates=19, rng=0).pvalue > 0.05
    assert sklar.gof(u, wrong, replicates=19, rng=0).pvalue == 0.05


def test_fitted_table_is_matched_by_name_and_its_incomplete_rows_are_counted():
    table = pd.DataFrame({"a": stats.norm.ppf(X[:, 0]), "b": stats.expon.ppf(X[:, 1]), "label": "x"})
    table.loc[:4, "a"] = np.nan
    test = sklar.gof(table[["label", "b", "a"]], sklar.fit(table), replicates=10, rng=0)
    assert test.n == 195
    assert "missing cells (5)" in repr(test)


def test_large_problem_is_subsampled_with_a_note(monkeypatch):
    monkeypatch.setattr(replication, "_TARGET_COST", 1e5)
    test = sklar.gof(sklar.Frank(3).sample(3000, rng=0), sklar.Frank, rng=0)
    assert (test.n, test.replicates) == (1000, 99)
    assert "1,000 of the 3,000 rows" in repr(test)
    with pytest.raises(ValueError, match="replicates="):
        sklar.gof(sklar.Frank(3, dim=100).sample(1000, rng=0), sklar.Frank(3, dim=100))


@pytest.mark.parametrize(
    ("test", "true", "false"),
    [
        (sklar.independence_test, sklar.Independence(), sklar.Mixture([sklar.Frank(20), sklar.Frank(-20)])),
        (sklar.independence_test, sklar.Independence(dim=6), sklar.Gaussian(0.2, dim=6)),
        (sklar.exchangeability_test, sklar.Clayton(2), sklar.Khoudraji(sklar.Gumbel(8), 0.6, 0)),
        (sklar.exchangeability_test, sklar.Joe(2, dim=3), VINE),
        (sklar.radial_symmetry_test, sklar.Student(0.5, 3), sklar.Clayton(3)),
    ],
)
@pytest.mark.parametrize("levels", [None, 8])
def test_true_hypotheses_are_accepted_and_false_ones_rejected(test, true, false, levels):
    samples = [copula.sample(500, rng=1) for copula in (true, false)]
    accepted, rejected = (test(np.ceil(x * levels) if levels else x, replicates=49, rng=0) for x in samples)
    assert accepted.pvalue > 0.05 > rejected.pvalue


@pytest.mark.parametrize(
    "run",
    [
        lambda: sklar.gof(U, sklar.Student, replicates=10, rng=0).null,
        lambda: sklar.gof(U, sklar.Frank, replicates=200, method="multiplier", rng=0).null,
        lambda: sklar.exchangeability_test(np.ceil(5 * X), replicates=10, rng=0).null,
        lambda: sklar.independence_test(X, replicates=10, rng=0).null,
        lambda: sklar.bootstrap(X, sklar.Frank, replicates=10, rng=0).draws,
        lambda: sklar.select(U, [sklar.Frank], "cv").scores,
    ],
)
def test_seed_gives_one_result_on_a_serializing_backend(run, monkeypatch):
    class SerializingBackend(joblib._parallel_backends.ThreadingBackend):
        def submit(self, func, callback=None):
            return super().submit(round_trip_batch(func), callback)

    def round_trip_batch(batch):
        items = cloudpickle.loads(cloudpickle.dumps(batch.items))
        return lambda: [function(*args, **options) for function, args, options in items]

    monkeypatch.setenv("SKLAR_NUM_THREADS", "1")
    expected = run()
    monkeypatch.setenv("SKLAR_NUM_THREADS", "2")
    with joblib.parallel_config(backend=SerializingBackend()):
        assert np.array_equal(run(), expected)


def test_bootstrap_errors_agree_with_theory():
    fit = sklar.fit_copula(U, sklar.Clayton)
    result = sklar.bootstrap(U, fit, replicates=300, rng=0)
    low, high = result.intervals["theta"]
    assert result.estimates == pytest.approx(fit.params)
    assert (high - low) / 3.92 == pytest.approx(fit.stderr["theta"], rel=0.2)
    means = sklar.bootstrap(X, lambda x: x.mean(axis=0), rng=0)
    assert list(means.stderr.values()) == pytest.approx(X.std(axis=0) / 200**0.5, rel=0.08)


def test_bootstrap_refits_margins_too():
    x = stats.norm.ppf(X[:50])
    fit = sklar.fit_joint(x, sklar.Clayton, ["norm", stats.norm()], method="ifm")
    result = sklar.bootstrap(x, fit, replicates=10, rng=0)
    assert result.estimates == fit.params
    assert result.draws.std(axis=0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sklar.gof(U[:5], sklar.Frank), "10 rows"),
        (lambda: sklar.gof(U * [1, 0], sklar.Frank), "Column 1 of u is constant"),
        (lambda: sklar.gof(U > 0.5, sklar.Frank), "nothing to test"),
        (lambda: sklar.gof(U, sklar.Frank(2, dim=3)), "2 columns"),
        (lambda: sklar.gof(U, "frank"), "must be a Fit"),
        (lambda: sklar.gof(U, sklar.Checkerboard), "no parameters to re-estimate"),
        (lambda: sklar.gof(U, sklar.Frank, replicates=0), "replicates"),
        (lambda: sklar.gof(U, sklar.Frank, method="pb"), "bootstrap, multiplier"),
        (lambda: sklar.gof(VINE.sample(20, rng=0), VINE, method="multiplier"), "closed form"),
        (lambda: sklar.independence_test(X[:, 0]), "two or more columns"),
        (lambda: sklar.bootstrap(X, np.mean, level=95), "0.95"),
        (lambda: sklar.bootstrap(X, lambda x: np.nan, replicates=10), "NaN or infinite"),
        (
            lambda: sklar.bootstrap(X, lambda x: 1 if x is X else np.nan, replicates=10),
            "10 of 10 replicates failed",
        ),
        (lambda: sklar.bootstrap(X, lambda x: np.zeros(3000), replicates=10**6), "exceed the limit"),
    ],
)
def test_invalid_arguments_raise_specific_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_censored_values_have_no_ranks():
    table = {"x": np.minimum(X[:, 0], 0.9), "y": X[:, 1], "flag": X[:, 0] > 0.9}
    fit = sklar.fit_joint(table, sklar.Clayton, stats.uniform(), censored={"x": "flag"})
    with pytest.raises(ValueError, match="censored"):
        sklar.gof(pd.DataFrame(table), fit)


@pytest.mark.slow
def test_multiplier_replicates_are_as_large_as_the_statistic_on_a_short_table():
    samples = sklar.Gumbel(1.5).sample(300 * 80, rng=0).reshape(300, 80, 2)
    tests = [
        sklar.gof(x, sklar.Gumbel, method="multiplier", replicates=10, rng=k) for k, x in enumerate(samples)
    ]
    ratio = np.mean([test.statistic for test in tests]) / np.mean([test.null for test in tests])
    assert ratio == pytest.approx(1, abs=0.1)
