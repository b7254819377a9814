"""Vuong's and Clarke's tests."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar
from sklar import Clayton, Frank, Gaussian, Gumbel, Student, clarke_test, fit_copula, vuong_test

X = Clayton(2).sample(300, rng=0)
U = sklar.pseudo_obs(X)


@pytest.mark.parametrize(
    ("correction", "penalty"), [("none", 0), ("akaike", 1), ("schwarz", np.log(300) / 2)]
)
def test_estimates_follow_their_definitions(correction, penalty):
    first, second = fit_copula(U, Clayton), fit_copula(U, Student)
    log_ratios = first.model.logpdf(U) - second.model.logpdf(U) + penalty / 300
    vuong = vuong_test(np.exp(X), first, second, correction=correction)
    clarke = clarke_test(X, first, second, correction=correction, replicates=10, rng=0)
    assert vuong.estimate == pytest.approx(log_ratios.mean(), abs=1e-6)
    assert clarke.estimate == pytest.approx(np.median(log_ratios), abs=1e-5)
    assert vuong.pvalue == pytest.approx(2 * stats.norm.sf(vuong.statistic))
    assert vuong.pvalue < 0.05
    assert vuong_test(X, second, first, correction=correction).statistic == pytest.approx(-vuong.statistic)


def test_standard_errors_match_the_sampling_distribution():
    def fit_both(seed):
        u = sklar.pseudo_obs(Gaussian(0.7).sample(300, rng=seed))
        return u, fit_copula(u, Clayton), fit_copula(u, Clayton(1).rotate(180))

    trials = list(map(fit_both, range(100)))
    log_ratios = np.array([first.model.logpdf(u) - second.model.logpdf(u) for u, first, second in trials])
    vuong_stderr = np.mean([vuong_test(*trial).stderr for trial in trials[:20]])
    clarke_stderr = np.mean([clarke_test(*trial, replicates=20, rng=0).stderr for trial in trials[:8]])
    assert vuong_stderr == pytest.approx(log_ratios.mean(axis=1).std(), rel=0.2)
    assert clarke_stderr == pytest.approx(np.median(log_ratios, axis=1).std(), rel=0.25)


def test_equal_models_are_not_distinguished():
    vine = sklar.Vine([[(0, 1, Frank(3))]])
    assert vuong_test(U, Frank(3), vine).pvalue == clarke_test(U, Frank(3), vine, replicates=10).pvalue == 1


def test_frames_with_ties_and_missing_cells_are_matched_by_name():
    frame = pd.DataFrame(Clayton(2, dim=3).sample(300, rng=0), columns=list("abc"))
    fits = sklar.fit_vine(frame, [Clayton]), fit_copula(frame, Gumbel)
    frame["c"] = np.ceil(3 * frame["c"]).mask(frame.index == 0)
    result = vuong_test(frame[["c", "a", "b"]], *fits)
    assert result.statistic == vuong_test(frame, *fits).statistic > 3
    assert json.loads(json.dumps(result.to_dict()))["n"] == 299
    assert "Rows with missing cells (1)" in str(result)


def test_nonparametric_and_joint_fits_count_their_copula_parameters():
    checkerboard, clayton = fit_copula(U, sklar.Checkerboard, bins=4), fit_copula(U, Clayton)
    joint = sklar.fit_joint(stats.norm.ppf(X), Clayton, ["norm", "norm"])
    expected = (checkerboard.aic - clayton.aic) / 600
    assert vuong_test(X, joint, checkerboard, correction="akaike").estimate == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize(
    ("second", "arguments", "message"),
    [
        (Gumbel, {}, "second must be a Fit or a copula"),
        (Gumbel(2, dim=3), {}, "second must be one copula of 2 columns"),
        (Gumbel(2), {"correction": "aic"}, "correction must be one of none, akaike, schwarz, not 'aic'"),
        (Clayton(-0.5), {}, "have density zero"),
    ],
)
def test_invalid_arguments_are_named(second, arguments, message):
    with pytest.raises(ValueError, match=message):
        vuong_test(U, Frank(3), second, **arguments)
