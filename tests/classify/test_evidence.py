"""Labels as features, missing values, extrapolation, clusters and disclosure, in the default and the named models."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn import datasets

import sklar
from sklar import CopulaClassifier
from sklar.classify.stacked.mixture import ClassMixture

parametrize_models = pytest.mark.parametrize("copula", ["auto", "shrunk", "frank"])


def create_mixed_table(row_count, seed=0):
    """Return a frame of every column type, the classes, and each row's true probability of class 1."""
    rng = np.random.default_rng(seed)
    town, is_member = rng.choice(["Ely", "Rye", "Wye"], row_count), rng.random(row_count) < 0.4
    size, grade = rng.normal(size=row_count), rng.integers(3, size=row_count)
    frame = pd.DataFrame(
        {
            "town": town,
            "member": is_member,
            "size": size,
            "grade": pd.Categorical.from_codes(grade, ["low", "middle", "high"], ordered=True),
            "visits": rng.poisson(3, row_count),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(999, size=row_count), "D"),
        }
    )
    probabilities = expit(3 * (town == "Rye") - 2 * is_member + size + (grade - 1))
    return frame, (rng.random(row_count) < probabilities).astype(int), probabilities


@parametrize_models
def test_mixed_frame_is_predicted_explained_sampled_and_saved(copula, tmp_path):
    frame, y, _ = create_mixed_table(800)
    new, _, expected = create_mixed_table(200, seed=1)
    model = CopulaClassifier(copula).fit(frame, y)
    assert np.abs(model.predict_proba(new)[:, 1] - expected).mean() < 0.08
    explanation = model.explain(new.iloc[0])
    assert explanation.totals == pytest.approx(model.predict_joint_log_proba(new[:1])[0])
    assert f"town = {new.town[0]}" in explanation.terms().to_frame().term.tolist()
    sample = model.sample(2000, 1, rng=0)
    assert sample.dtypes.equals(frame.dtypes)
    assert sample.notna().all(axis=None)
    assert (sample.town == "Rye").mean() == pytest.approx((frame.town[y == 1] == "Rye").mean(), abs=0.04)
    sklar.save(model, tmp_path / "model.json")
    restored = sklar.load(tmp_path / "model.json")
    assert np.array_equal(restored.predict_proba(new), model.predict_proba(new))
    assert restored.sample(5, 1, rng=0).equals(model.sample(5, 1, rng=0))


@parametrize_models
def test_unseen_label_is_missing(copula):
    frame, y, _ = create_mixed_table(100)
    frame.loc[0, "town"] = "Hay"
    model, new = CopulaClassifier(copula).fit(frame, y, np.arange(100) > 0), frame[:9]
    expected = model.predict_proba(new.assign(town=None))
    for label in ("Hay", "Usk"):
        assert np.array_equal(model.predict_proba(new.assign(town=label)), expected)
    assert not np.allclose(model.predict_proba(new.assign(town="Rye")), expected)


def test_container_and_row_order_do_not_change_predictions():
    frame, y, _ = create_mixed_table(100)
    frame = frame[["town", "member", "size"]]
    expected = CopulaClassifier().fit(frame, y).predict_proba(frame)
    for table in (frame.astype({"town": "category"}), pl.from_pandas(frame), frame.to_numpy().tolist()):
        assert CopulaClassifier().fit(table[::-1], y[::-1]).predict_proba(table) == pytest.approx(expected)


@parametrize_models
def test_evidence_levels_off_beyond_the_training_data(copula):
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.35
    # The class of higher values has the smaller spread, so its normal density is the lower one far out.
    x = np.c_[np.where(y, rng.normal(3, 0.8, 300), rng.normal(0, 1.3, 300)), rng.normal(size=300)]
    rows = np.c_[x[:, 0].max() + np.array([0, 0.5, 3, 1e9]), np.zeros(4)]
    probabilities = CopulaClassifier(copula).fit(x, y).predict_proba(rows)[:, 1]
    assert probabilities.min() == probabilities.max() > 0.8


@parametrize_models
def test_largest_tumours_are_malignant_when_held_out(copula):
    x, y = datasets.load_breast_cancer(return_X_y=True)
    areas, order = x[:, [3, 13, 23]], x[:, 3].argsort()
    model = CopulaClassifier(copula).fit(areas[order[:-10]], y[order[:-10]])
    assert model.predict_proba(areas[order[-10:]])[:, 0].min() > 0.95


def test_default_integrates_missing_features_out():
    rng, covariance = np.random.default_rng(0), np.array([[1, 0.7, 0.3], [0.7, 1, 0.3], [0.3, 0.3, 1]])
    y, shift = rng.integers(2, size=3000), np.array([1.5, 0, 0.8])
    x = rng.multivariate_normal(np.zeros(3), covariance, 3000) + y[:, None] * shift
    model = CopulaClassifier().fit(np.where(rng.random(x.shape) < 0.25, np.nan, x), y)
    for kept in ([0, 1, 2], [0, 1], [1, 2], [0], [1]):
        rows = np.where(np.isin(range(3), kept), x[:300], np.nan)
        slopes = np.linalg.solve(covariance[np.ix_(kept, kept)], shift[kept])
        expected = expit((x[:300, kept] - shift[kept] / 2) @ slopes)
        assert np.abs(model.predict_proba(rows)[:, 1] - expected).mean() < 0.035


def test_mixture_conditionals_agree_with_scipy():
    covariances = np.array([[[1, 0.6], [0.6, 2]], [[0.5, -0.3], [-0.3, 1]]])
    means, labels = np.array([[0, 1.0], [1, -1]]), np.array([[0.9, 0.1], [0.2, 0.8]])
    mixture = ClassMixture(
        np.array([2]), np.array([0.3, 0.7]), means, covariances, np.array([0, 2, 0]), labels
    )
    row = np.array([[0.4], [np.nan], [np.nan]])
    masses = mixture.weights * stats.norm.pdf(0.4, means[:, 0], np.sqrt(covariances[:, 0, 0]))
    assert np.exp(mixture.compute_cluster_logliks(row)[:, 0]) == pytest.approx(masses * np.sqrt(2 * np.pi))
    draws = mixture.draw_missing(row, np.zeros((1, 1)), np.random.default_rng(0).random((4, 1, 100_000)))[
        :, 0
    ]
    slopes, posterior = covariances[:, 0, 1] / covariances[:, 0, 0], masses / masses.sum()
    centers = means[:, 1] + slopes * (0.4 - means[:, 0])
    squares = centers**2 + covariances[:, 1, 1] - slopes * covariances[:, 0, 1]
    moments = [draws[1].mean(), draws[2].mean(), np.mean(draws[2] ** 2)]
    assert moments == pytest.approx(np.array([labels[:, 1], centers, squares]) @ posterior, abs=0.03)


def test_class_of_two_clusters_is_separated_sampled_and_explained():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (800, 2))
    x, y = 2 * signs + rng.normal(0, 0.5, (800, 2)), signs.prod(axis=1)
    model = CopulaClassifier().fit(x[:400], y[:400])
    assert model.score(x[400:], y[400:]) > 0.99
    sample = model.sample(2000, 1, rng=0)
    assert np.mean(sample.prod(axis=1) > 0) > 0.95
    assert np.mean(np.abs(sample) < 0.5) < 0.02
    assert model.predict_proba([[2, np.nan]])[0] == pytest.approx([0.5, 0.5], abs=0.12)
    explanation = model.explain([2, 2])
    assert np.ptp(explanation.edges[:, 0, 1]) > 5 * np.ptp(explanation.features, axis=0).max()


def test_explanation_of_a_wide_row_sums_to_the_prediction():
    x, y = datasets.make_classification(80, 23, random_state=0)
    model, row = CopulaClassifier().fit(x, y), np.r_[np.nan, x[0, 1:]]
    explanation = model.explain(row)
    assert explanation.totals == pytest.approx(model.predict_joint_log_proba([row])[0])
    assert not explanation.features[:, 0].any()


@pytest.mark.parametrize("copula", ["auto", "frank"])
def test_saved_file_does_not_disclose_isolated_values(copula, tmp_path):
    x, y = np.random.default_rng(0).normal(500, 1, (200, 2)), np.arange(200) % 2
    x[0, 0], x[1, 0], x[3, 1] = isolated = 987.6, 654.3, 345.6
    sklar.save(CopulaClassifier(copula).fit(x, y), tmp_path / "model.json")
    numbers = np.array(re.findall(r"\d+\.\d+(?:e-?\d+)?", (tmp_path / "model.json").read_text()), float)
    assert np.abs(numbers - np.array(isolated)[:, None]).min() > 20
    assert not np.isin([x.min(axis=0), x.max(axis=0), x[y == 0].min(axis=0)], numbers).any()


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.integers(20, 60), st.integers(2, 12), st.sampled_from([0, 0.3, 0.9]))
def test_any_mixed_table_gives_probabilities_and_samples(seed, row_count, class_count, missing_fraction):
    rng, frame = np.random.default_rng(seed), create_mixed_table(row_count, seed)[0]
    frame = frame.assign(constant="same", heavy=rng.standard_cauchy(row_count) ** 9)
    frame, y = (
        frame.mask(rng.random(frame.shape) < missing_fraction),
        rng.integers(class_count, size=row_count),
    )
    model = CopulaClassifier().fit(frame, y, rng.exponential(size=row_count))
    assert model.predict_proba(frame).sum(axis=1) == pytest.approx(1)
    assert model.sample(3, y[0], rng=0).notna().all(axis=None)
