"""The scikit-learn interface of `CopulaClassifier`."""

import enum
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import sklar
from sklar import CopulaClassifier

X, Y = datasets.load_iris(return_X_y=True)
FRAME = pd.DataFrame(X, columns=list("abcd"))
CONFIGURATIONS = {
    "default": {},
    "tree": {"copula": "frank"},
    "chain": {"copula": ["clayton", "grid"], "graph": "chain", "margins": "normal"},
    "vine": {"copula": ["gaussian", "gumbel"], "graph": "vine", "rotations": True},
}
parametrize_configurations = pytest.mark.parametrize("keywords", CONFIGURATIONS.values(), ids=CONFIGURATIONS)
Colour = enum.Enum("Colour", "RED GREEN BLUE")


def add_missing_values(x, fraction=0.2):
    return np.where(np.random.default_rng(0).random(x.shape) < fraction, np.nan, x)


@pytest.mark.slow
def test_passes_scikit_learn_estimator_checks():
    check_estimator(CopulaClassifier(), on_skip=None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "accuracy"), [("iris", 0.95), ("wine", 0.98), ("breast_cancer", 0.945)])
def test_default_is_accurate_and_calibrated(name, accuracy):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    probabilities = cross_val_predict(CopulaClassifier(), x, y, cv=folds, method="predict_proba")
    is_correct = probabilities.argmax(axis=1) == y
    assert is_correct.mean() >= accuracy
    assert log_loss(y, probabilities) < 0.13
    assert probabilities.max(axis=1).mean() == pytest.approx(is_correct.mean(), abs=0.02)


def test_rounded_columns_do_not_become_spikes():
    x, y = datasets.load_digits(n_class=6, return_X_y=True)
    model = CopulaClassifier("shrunk", margins="normal", pooling=0.3, shrinkage=0.15, temperature=1)
    assert model.fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.96
    assert CopulaClassifier("independence").fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.88


def test_default_separates_classes_that_differ_only_in_their_tails():
    x = np.vstack(
        [sklar.Clayton(4, dim=3).sample(800, rng=0), 1 - sklar.Clayton(4, dim=3).sample(800, rng=1)]
    )
    y = np.repeat([0, 1], 800)
    model = CopulaClassifier().fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.72


@pytest.mark.slow
def test_pipelines_and_grid_searches():
    grid = {
        "copulaclassifier__copula": ["frank", ["joe", "amh"]],
        "copulaclassifier__graph": ["tree", "chain"],
    }
    search = GridSearchCV(make_pipeline(StandardScaler(), CopulaClassifier()), grid, cv=2).fit(FRAME, Y)
    assert search.cv_results_["mean_test_score"].min() > 0.9


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["x", "y", "z"]),
        np.array([-1.0, 7.0, 3.0]),
        np.array([True, False, False]),
        np.array([3, 1, 2], object),
        np.array([1, "one", 2.5], object),
        np.array(list(Colour)),
        np.array(["2024-01-01", "2023-01-01", "2022-01-01"], "datetime64[D]"),
        pd.Categorical(["b", "a", "c"], categories=list("abcd")),
        pd.array([5, 6, 7], "Int64"),
        pd.array(["x", "y", "z"], "string"),
    ],
    ids=repr,
)
def test_any_type_of_label(labels):
    model = CopulaClassifier("gaussian").fit(X, labels[Y])
    assert (model.predict(X) == np.asarray(labels[Y])).mean() > 0.95
    assert model.sample(2, labels[1], rng=0).shape == (2, 4)


def test_frames_of_any_numeric_type():
    expected = CopulaClassifier("frank").fit(add_missing_values(X), Y).predict_proba(X)
    incomplete = pd.DataFrame(add_missing_values(X), columns=FRAME.columns)
    for frame in (
        incomplete.astype("Float64"),
        incomplete.astype(object),
        pl.DataFrame(incomplete.to_dict("list")),
    ):
        assert CopulaClassifier("frank").fit(frame, Y).predict_proba(FRAME) == pytest.approx(expected)


@parametrize_configurations
def test_prediction_is_independent_of_the_batch(keywords):
    model, rows = CopulaClassifier(**keywords).fit(X, Y), add_missing_values(X[::5])
    batch_result = model.predict_log_proba(rows)
    assert model.predict_log_proba(rows[10:15]) == pytest.approx(batch_result[10:15], abs=1e-9)
    assert model.predict_log_proba(rows[[24]]) == pytest.approx(batch_result[[24]], abs=1e-9)


@parametrize_configurations
def test_weights_equal_repeated_rows_in_any_order_and_at_any_scale(keywords):
    counts = np.random.default_rng(0).integers(0, 4, len(Y))
    repeated = CopulaClassifier(**keywords).fit(X.repeat(counts, axis=0)[::-1], Y.repeat(counts)[::-1])
    weighted = CopulaClassifier(**keywords).fit(X, Y, counts / 1024)
    assert weighted.predict_proba(X) == pytest.approx(repeated.predict_proba(X), abs=1e-9)


def test_equal_rows_of_coarse_columns_are_separate_observations():
    x, y = (
        np.repeat([[0], [0], [1], [1]], [900, 100, 200, 800], axis=0),
        np.repeat([0, 1, 0, 1], [900, 100, 200, 800]),
    )
    assert CopulaClassifier().fit(x, y).predict_proba([[0], [1]])[:, 1] == pytest.approx([0.1, 0.8], abs=0.04)


@parametrize_configurations
def test_constant_duplicate_empty_and_outlying_features(keywords):
    x = np.column_stack([X, np.ones(150), X[:, 0], np.full(150, np.nan), np.where(Y == 0, 0, X[:, 1])])
    x[60, 1], x[Y == 1, 5] = 1e300, np.nan
    indices = np.r_[:102]
    model = CopulaClassifier(**keywords).fit(x[indices], Y[indices])
    assert (model.predict(x[:100:2]) == Y[:100:2]).mean() > 0.95
    assert (model.predict_proba(x[100:102])[:, 2] > 5 * model.class_prior_[2]).all()
    assert model.predict_proba(np.full((1, 8), np.nan))[0] == pytest.approx(model.class_prior_)
    extremes = np.repeat([[-1e6], [-1e307]], 8, axis=1)
    assert np.array_equal(*model.predict_proba(extremes))


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_probabilities_are_scale_invariant(unit):
    expected = CopulaClassifier().fit(X, Y).predict_proba(X)
    assert CopulaClassifier().fit(X * unit, Y).predict_proba(X * unit) == pytest.approx(expected, abs=1e-3)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.data(),
    st.tuples(st.integers(1, 16), st.integers(1, 4)),
    st.sampled_from([*CONFIGURATIONS.values(), {"copula": "joe", "edge_weight": "information"}]),
)
def test_any_small_table_gives_probabilities(data, shape, keywords):
    cells = st.floats(-1e200, 1e200) | st.sampled_from([0, 1, np.nan])
    x = data.draw(arrays(float, shape, elements=cells))
    y = data.draw(arrays(int, shape[0], elements=st.integers(0, 2)))
    probabilities = CopulaClassifier(**keywords).fit(x, y).predict_proba(np.vstack([x, -x]))
    assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("keywords", [{}, {"margins": "normal"}])
def test_a_feature_of_subnormal_scale_counts_as_constant(keywords):
    x = np.array([[0], [5e-324], [0], [0]])
    probabilities = CopulaClassifier(**keywords).fit(x, [0, 0, 0, 1]).predict_proba(x)
    assert probabilities == pytest.approx(np.tile(probabilities[0], (4, 1)))


def test_priors_scale_the_posterior_odds():
    uniform_posterior = CopulaClassifier().fit(X, Y).predict_proba(X)
    posterior = CopulaClassifier(priors={0: 0, 1: 0.9, 2: 0.1}).fit(X, Y).predict_proba(X[50:])
    expected = uniform_posterior[50:] * [0, 0.9, 0.1]
    assert posterior == pytest.approx(expected / expected.sum(axis=1, keepdims=True))


@parametrize_configurations
def test_save_and_pickle_round_trip(keywords, tmp_path):
    model = CopulaClassifier(**keywords).fit(FRAME.assign(e=1), np.array(["x", "y", "z"])[Y])
    sklar.save(model, tmp_path / "model.json")
    rows = pd.DataFrame(add_missing_values(X[::15]), columns=FRAME.columns).assign(e=2)
    for restored in (sklar.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(restored.predict_proba(rows), model.predict_proba(rows))
        assert restored.predict(rows).tolist() == model.predict(rows).tolist()
        assert json.dumps(restored.get_params()) == json.dumps(model.get_params())


@pytest.mark.parametrize(
    "keywords",
    [
        {"copula": "franck"},
        {"copula": []},
        {"margins": "t"},
        {"graph": "star"},
        {"graph": "tree", "copula": "shrunk"},
        {"truncation": 0},
        {"shrinkage": 2},
        {"temperature": 0},
        {"priors": [0.5, 0.5]},
        {"priors": {0: 1}},
    ],
    ids=str,
)
def test_invalid_keyword_is_named_in_the_error(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        CopulaClassifier(**keywords).fit(X, Y)


def test_invalid_data_is_named_in_the_error():
    with pytest.raises(ValueError, match="'b' of X contains infinity in row 1"):
        CopulaClassifier().fit(FRAME.assign(b=np.inf), Y)
    with pytest.raises(ValueError, match=r"'b' has '3\.x' in row 150"):
        CopulaClassifier().fit(FRAME.assign(b=[*map(str, X[:-1, 1]), "3.x"]), Y)
    with pytest.raises(ValueError, match="column 'b' must be numbers"):
        CopulaClassifier("frank").fit(FRAME, Y).predict(FRAME.assign(b="wide"))
    with pytest.raises(ValueError, match="y is missing"):
        CopulaClassifier().fit(X, [None, *Y[1:]])
    with pytest.raises(ValueError, match="at most 1,000"):
        CopulaClassifier("frank").fit(np.eye(4, 1001), [0, 0, 1, 1])
