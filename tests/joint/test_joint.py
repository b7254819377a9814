import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sklar
from benchmarks.areas._gaussian_truth import random_correlation
from sklar import Joint
from sklar.margins.stacked_tables import StackedTables

RAIN = sklar.margins.PointMasses([0], [0.6], stats.gamma(2))
MIXED_MODEL = Joint(
    sklar.Gumbel(2, dim=3), [stats.poisson(3), stats.norm(1, 2), RAIN], ["count", "level", "rain"]
)


def test_gaussian_copula_with_normal_margins_is_multivariate_normal():
    corr, scales = random_correlation(3, 0), np.array([1, 2, 0.5])
    model = Joint(sklar.Gaussian(corr=corr), [stats.norm(), stats.Normal(mu=0, sigma=2), stats.norm(0, 0.5)])
    expected = stats.multivariate_normal(cov=corr * np.outer(scales, scales))
    x = np.array([[0.3, -1, 0.2], [12, 20, -8]])
    assert model.logpdf(x) == pytest.approx(expected.logpdf(x), rel=1e-11)
    assert model.cdf(x[0]) == pytest.approx(expected.cdf(x[0]), abs=1e-4)


@pytest.mark.parametrize(
    "margin",
    [
        stats.t(0.7, 3, 1e-3),
        stats.laplace(),
        stats.gamma(0.05),
        stats.beta(0.3, 4, loc=1e6),
        stats.uniform(),
        stats.weibull_max(2),
        stats.lognorm(1e-3, scale=5e8),
        stats.rv_histogram(([1, 0, 5, 2], np.arange(5))).freeze(),
    ],
    ids=lambda margin: margin.dist.name,
)
def test_large_and_small_inputs_give_the_same_values(margin):
    model = Joint(sklar.Frank(4), [margin, stats.norm()])
    rows = model.sample(10_000, rng=0)
    rows[:6, 0] = [np.nan, np.inf, -np.inf, -1e30, *margin.support()]
    for method in (model.logpdf, model.cdf):
        assert method(rows) == pytest.approx(np.r_[method(rows[:5000]), method(rows[5000:])], rel=1e-11)


def test_bernoulli_masses_are_copula_volumes():
    model = Joint(sklar.Clayton(2), [stats.bernoulli(0.5)] * 2)
    assert model.pdf([0, 0]) == pytest.approx(0.37796447300922725, rel=1e-13)
    assert model.pdf([[0, 0], [0, 1], [1, 0], [1, 1]]).sum() == pytest.approx(1, rel=1e-13)


@pytest.mark.parametrize("x", [[1.2, 0.5], [0.5, -3], [np.inf, 0.5], [0, 2]])
def test_density_is_zero_outside_the_support(x):
    assert Joint(sklar.Clayton(2), [stats.beta(0.5, 0.5), stats.uniform()]).pdf(x) == 0


def test_discrete_column_has_no_mass_between_atoms():
    assert MIXED_MODEL.pdf([1.5, 0, 1]) == 0


def test_missing_count_is_marginalized():
    rows = np.array([[[k, 2.0, rain] for k in range(40)] for rain in (0, 1.5)])
    missing = MIXED_MODEL.pdf([[np.nan, 2, 0], [np.nan, 2, 1.5]])
    assert MIXED_MODEL.pdf(rows).sum(axis=1) == pytest.approx(missing, rel=1e-8)
    assert MIXED_MODEL.marginal(["rain", "level"]).pdf([[0, 2], [1.5, 2]]) == pytest.approx(
        missing, rel=1e-12
    )
    assert MIXED_MODEL.pdf([np.nan] * 3) == 1


def test_upper_tail_has_relative_accuracy():
    model, q = Joint(sklar.Gumbel(2), [stats.norm(), stats.norm(0, 3)]), stats.norm.sf(20)
    assert model.probability(lower=[20, 60]) == pytest.approx((2 - 2**0.5) * q, rel=1e-9, abs=0)
    assert model.sf([20, 60]) == pytest.approx((2 - 2**0.5) * q, rel=1e-9, abs=0)
    assert model.probability(lower=[20, None]) == pytest.approx(q, rel=1e-12, abs=0)


def test_lower_is_strict_and_upper_inclusive():
    assert MIXED_MODEL.probability({"count": 2}, {"count": 3}) == pytest.approx(stats.poisson(3).pmf(3))
    assert MIXED_MODEL.probability(upper={"rain": 0}) == pytest.approx(0.6)
    assert MIXED_MODEL.probability({"count": 2}, {"count": 2}) == 0
    assert MIXED_MODEL.probability() == 1


@given(st.floats(-3, 3), st.floats(0.01, 3), st.integers(0, 8))
def test_box_probabilities_are_additive(split, width, count):
    def compute_box_probability(low, high):
        return MIXED_MODEL.probability({"level": low, "count": count}, {"level": high})

    assert compute_box_probability(split - width, split) + compute_box_probability(
        split, None
    ) == pytest.approx(compute_box_probability(split - width, None), rel=1e-8)


def test_samples_follow_the_distribution_and_keep_integers():
    rows = MIXED_MODEL.sample(40_000, rng=0)
    assert list(rows.dtypes) == [np.int64, float, float]
    assert (rows <= [3, 1.5, 0]).all(axis=1).mean() == pytest.approx(MIXED_MODEL.cdf([3, 1.5, 0]), abs=0.01)
    assert Joint(sklar.Frank(2), [stats.poisson(1)] * 2).sample(3, rng=0).dtype == np.int64
    assert MIXED_MODEL.sample(0).shape == (0, 3)


@pytest.mark.parametrize("given", [None, {"count": 7, "level": (None, -1), "rain": (3, None)}])
def test_seeded_sample_is_independent_of_thread_count(given, monkeypatch):
    def sample_rows(thread_count):
        monkeypatch.setenv("SKLAR_NUM_THREADS", thread_count)
        return MIXED_MODEL.sample(25_000, rng=1, given=given)

    pd.testing.assert_frame_equal(sample_rows("1"), sample_rows("3"))


def test_quasi_random_sample_has_a_smaller_error():
    assert MIXED_MODEL.sample(4096, rng=0, quasi=True)["level"].mean() == pytest.approx(1, abs=3e-3)


def test_frames_are_matched_by_name():
    rows = MIXED_MODEL.sample(5, rng=0)
    expected, shuffled = (
        MIXED_MODEL.logpdf(rows.to_numpy()),
        rows[["rain", "count", "level"]].assign(note="x"),
    )
    assert np.array_equal(MIXED_MODEL.logpdf(shuffled), expected)
    assert np.array_equal(MIXED_MODEL.logpdf(pl.DataFrame(shuffled.to_dict("list"))), expected)
    assert MIXED_MODEL.logpdf(shuffled.iloc[2]) == pytest.approx(expected[2])
    assert MIXED_MODEL.probability(upper=rows[["level"]]) == pytest.approx(
        stats.norm(1, 2).cdf(rows["level"])
    )


def test_batches_of_copulas_and_margins_broadcast():
    thetas, means = np.array([1.5, 2, 3]), np.array([[0.0], [4.0]])
    batch = Joint(sklar.Gumbel(thetas), [stats.poisson(3), stats.norm(means)])
    single = Joint(sklar.Gumbel(2), [stats.poisson(3), stats.norm(4)])
    assert batch.batch_shape == (2, 3)
    for query in (
        lambda model: model.logpdf([2, 3.5]),
        lambda model: model.cdf([2, 3.5]),
        lambda model: model.sf([2, 3.5]),
        lambda model: model.probability({0: 2}, given={1: 3.5}),
        lambda model: model.mean({1: 3.5})[..., 0],
        lambda model: model.impute([np.nan, 3.5])[..., 0],
        lambda model: model.return_period([2, 3.5], "or"),
    ):
        assert query(batch)[1, 1] == pytest.approx(query(single))
    rows = batch.sample(4000, rng=0)
    assert rows.shape == (4000, 2, 3, 2)
    assert rows[..., 1].mean(axis=0) == pytest.approx(np.broadcast_to(means, (2, 3)), abs=0.07)


def test_save_and_pickle_round_trip(tmp_path):
    sklar.save(MIXED_MODEL, tmp_path / "model.json")
    assert sklar.load(tmp_path / "model.json") == MIXED_MODEL == pickle.loads(pickle.dumps(MIXED_MODEL))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Joint(sklar.Gumbel, [stats.norm()] * 2), "copula must be a copula"),
        (lambda: Joint(sklar.Gumbel(2), [stats.norm()]), "2 columns, but there are 1 margins"),
        (lambda: Joint(sklar.Gumbel(2), stats.norm()), "margins must be a list"),
        (lambda: Joint(sklar.Gumbel(2), [stats.norm()] * 2, ["a", "a"]), "must all differ"),
        (lambda: Joint(sklar.Gumbel([2, 3]), [stats.norm([0, 1, 2])] * 2), "do not broadcast"),
        (lambda: MIXED_MODEL.pdf([1, 2]), r"shape \(..., 3\)"),
        (lambda: MIXED_MODEL.pdf(pd.DataFrame({"count": [1]})), "needs one column named 'level'"),
        (lambda: MIXED_MODEL.probability({"snow": 1}), "lower names 'snow', but the columns are 'count'"),
        (lambda: MIXED_MODEL.probability({"rain": "wet"}), "'rain' in lower"),
        (lambda: MIXED_MODEL.probability({"rain": np.nan}), "NaN for 'rain'"),
        (lambda: MIXED_MODEL.probability({"rain": 2}, {"rain": 1}), "lower exceeds upper for 'rain'"),
        (lambda: MIXED_MODEL.marginal(["rain", 2]), "'rain' twice"),
        (lambda: MIXED_MODEL.sample(-1), "whole number"),
        (lambda: MIXED_MODEL.sample(10**12, given={"rain": 0}), "limit"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


CORR_FRAME = pd.DataFrame([[1, 0.8, 0.1], [0.8, 1, -0.3], [0.1, -0.3, 1]], list("abc"), list("abc"))
NORMAL_MARGINS = [stats.norm()] * 3


@pytest.mark.parametrize(
    "corr",
    [CORR_FRAME, pl.DataFrame(CORR_FRAME.to_dict("list")), CORR_FRAME.set_axis(range(3), axis=1)],
    ids=["pandas", "polars", "index"],
)
@pytest.mark.parametrize(
    "create_copula",
    [
        lambda corr: sklar.Gaussian(corr=corr),
        lambda corr: sklar.Student(corr=corr, nu=4).with_params(nu=5),
        lambda corr: sklar.Mixture([sklar.Gaussian(corr=corr), sklar.Clayton(2, dim=3)], [0.7, 0.3]),
    ],
    ids=["gaussian", "student", "mixture"],
)
def test_labelled_correlations_are_matched_to_names(create_copula, corr):
    names, x = list("cab"), [0.3, -1, 0.8]
    model = Joint(create_copula(corr), NORMAL_MARGINS, names)
    expected = Joint(create_copula(CORR_FRAME.loc[names, names].to_numpy()), NORMAL_MARGINS, names)
    assert model.logpdf(x) == pytest.approx(expected.logpdf(x), rel=1e-12)
    assert model.marginal(list("abc")).logpdf([-1, 0.8, 0.3]) == pytest.approx(expected.logpdf(x), rel=1e-12)


def test_correlation_labels_are_saved_and_pickled(tmp_path):
    copula = sklar.Student(corr=CORR_FRAME, nu=4)
    sklar.save(copula, tmp_path / "copula.json")
    for restored in (sklar.load(tmp_path / "copula.json"), pickle.loads(pickle.dumps(copula))):
        assert restored == copula
        assert restored.labels == ("a", "b", "c")


def test_unlabelled_correlations_apply_by_position():
    matrix = CORR_FRAME.to_numpy()
    replaced = sklar.Gaussian(corr=CORR_FRAME).with_params(corr=matrix)
    for copula in (
        replaced,
        *(sklar.Gaussian(corr=create(matrix)) for create in (pd.DataFrame, pl.DataFrame)),
    ):
        assert Joint(copula, NORMAL_MARGINS, list("cba")).copula == sklar.Gaussian(corr=matrix)


def test_invalid_correlation_labels_are_rejected():
    with pytest.raises(ValueError, match="corr has the labels"):
        Joint(sklar.Gaussian(corr=CORR_FRAME), NORMAL_MARGINS, list("abx"))
    with pytest.raises(ValueError, match="3 distinct labels"):
        sklar.Gaussian(corr=np.eye(3), labels=list("aab"))
    with pytest.raises(ValueError, match="labels must be None"):
        sklar.Gaussian(corr=CORR_FRAME, labels=list("cba"))
    with pytest.raises(ValueError, match="labels requires corr"):
        sklar.Gaussian(0.5, labels=list("ab"))


def test_margins_may_be_a_mapping_by_name():
    copula, margins = sklar.Gaussian(corr=CORR_FRAME), {"c": stats.norm(), "a": RAIN, "b": stats.expon()}
    assert Joint(copula, margins) == Joint(copula, list(margins.values()), list("cab"))
    assert Joint(copula, margins, list("abc")) == Joint(copula, [margins[key] for key in "abc"], list("abc"))
    with pytest.raises(ValueError, match="margins has the keys"):
        Joint(copula, margins, list("abx"))
    with pytest.raises(ValueError, match="there are 1 margins"):
        Joint(copula, {"a": RAIN})


TABULATED_MARGINS = [stats.t(3), stats.gamma(0.5), stats.beta(2, 3), stats.genextreme(0.3, 5, 2)]


def test_results_do_not_depend_on_earlier_calls():
    model = Joint(sklar.Gaussian(0.5, dim=4), TABULATED_MARGINS)
    x = model.sample(100, rng=0)
    expected = model.logpdf(x)
    for row_count in [1, 6000, *[100] * 120]:
        model.logpdf(model.sample(row_count))
    np.testing.assert_array_equal(model.sample(100, rng=0), x)
    np.testing.assert_array_equal(model.logpdf(x), expected)


@pytest.mark.parametrize("last_margin", [stats.norm(), stats.laplace()])
def test_lookup_tables_match_the_formulas_inside_and_outside_their_range(last_margin):
    model = Joint(sklar.Gaussian(0.5, dim=5), [*TABULATED_MARGINS, last_margin])
    x = model.sample(100, rng=0)
    folded = model.copula.folded.sample((100,), np.random.default_rng(0))
    expected = [margin.from_folded(column) for margin, column in zip(model.margins, folded, strict=True)]
    np.testing.assert_allclose(x.T, expected, rtol=1e-10)
    x[:3, 1], x[3, 0] = [-1, 1e-40, 90], 1e9
    expected_logpdf = np.concatenate([model.logpdf(rows) for rows in np.split(x, 10)])
    np.testing.assert_allclose(model.logpdf(x), expected_logpdf, rtol=1e-11)


def test_stacked_quantiles_fall_back_to_the_formulas_in_the_far_tails():
    margins = Joint(sklar.Independence(4), TABULATED_MARGINS).margins
    folded = np.tile([0.0, 1e-30, 1e-6, 0.2, -0.4, -1e-5, -1e-30, -0.0], (4, 1))
    with np.errstate(all="ignore"):
        actual = StackedTables(margins).from_folded(folded)
    np.testing.assert_allclose(actual, [margin.from_folded(folded[0]) for margin in margins], rtol=1e-10)
