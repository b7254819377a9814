"""Scores from boosted trees: detection of synthetic rows, and the utility of synthetic rows for training."""

import math
from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from sklar.evaluation.encoding import EncodedTables, pool_rare_labels, subsample_rows
from sklar.evaluation.scores import Score, UtilityScore
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import BoolArray, FloatArray, IntArray

#: Below this row count per table, the detector's leaves of 20 rows leave it almost no split.
MIN_DETECTION_ROW_COUNT = 50

_FOLD_COUNT = 3
_MAX_CATEGORY_COUNT = 255  # scikit-learn's limit
_DETECTION_ROW_RANGE, _DETECTION_CELL_COUNT = (2_000, 20_000), 400_000
_UTILITY_ROW_RANGE, _UTILITY_CELL_COUNT = (1_000, 10_000), 100_000
_MAX_CLASS_COUNT = 10
_MIN_TARGET_ROW_COUNT = 3
_DEFAULT_TARGET_COUNT = 3
_UTILITY_SETTINGS = {"max_iter": 40, "learning_rate": 0.15, "max_leaf_nodes": 12, "l2_regularization": 1.0}
_DETERMINISTIC_SETTINGS = {"random_state": 0, "early_stopping": False}


def score_detection(tables: EncodedTables, rng: np.random.Generator) -> Score:
    """Compute the cross-validated AUC of a classifier between equal numbers of real and synthetic rows."""
    parts = (tables.real if tables.holdout is None else tables.holdout, tables.synthetic)
    row_limit = int(np.clip(_DETECTION_CELL_COUNT // len(tables.names), *_DETECTION_ROW_RANGE))
    row_count = min(row_limit, *map(len, parts))
    rows = np.concatenate([subsample_rows(part, row_count, rng) for part in parts])
    is_synthetic = np.repeat([0.0, 1.0], row_count)

    def score_fold(fold: tuple[IntArray, IntArray]) -> float:
        train, test = fold
        model = HistGradientBoostingClassifier(**_DETERMINISTIC_SETTINGS)
        predictions = _fit_and_predict(model, rows[train], is_synthetic[train], rows[test], tables.is_nominal)
        return roc_auc_score(is_synthetic[test], predictions[:, 1])

    folds = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=0).split(rows, is_synthetic)
    return Score(float(np.mean(list(map_jobs(score_fold, folds)))), 0.5)


def select_targets(tables: EncodedTables) -> list[int]:
    """Select evenly spaced columns, ending with the last, among those that vary and have few labels."""
    eligible = []
    for index, values in enumerate(tables.real.T):
        observed = values[~np.isnan(values)]
        is_variable = observed.size > values.size / 2 and observed.min() < observed.max()
        if is_variable and not (tables.is_nominal[index] and observed.max() >= _MAX_CLASS_COUNT):
            eligible.append(index)
    if len(tables.names) < 2 or not eligible:
        return []
    positions = np.linspace(len(eligible) - 1, 0, _DEFAULT_TARGET_COUNT).astype(int)
    return [eligible[position] for position in np.unique(positions)]


def score_utility(
    tables: EncodedTables, targets: Sequence[int], rng: np.random.Generator
) -> tuple[UtilityScore, ...]:
    """Predict each target in real test rows, after training on equal numbers of synthetic and of real rows.

    Without a holdout, a third of the real rows are the test rows.
    """
    row_limit = int(np.clip(_UTILITY_CELL_COUNT // len(tables.names), *_UTILITY_ROW_RANGE))
    if tables.holdout is None:
        real = subsample_rows(tables.real, 2 * row_limit, rng)
        test, real = np.split(real, [len(real) // _FOLD_COUNT])
    else:
        test, real = subsample_rows(tables.holdout, row_limit, rng), tables.real
    row_count = min(row_limit, len(real), len(tables.synthetic))
    training_sets = [subsample_rows(rows, row_count, rng) for rows in (tables.synthetic, real)]
    jobs = [(train, test, target, tables.is_nominal) for target in targets for train in training_sets]
    values = list(map_jobs(lambda job: _compute_r_squared(*job), jobs))
    return tuple(
        UtilityScore(tables.names[target], value, ideal)
        for target, value, ideal in zip(targets, values[::2], values[1::2], strict=True)
    )


def _compute_r_squared(train: FloatArray, test: FloatArray, target: int, is_nominal: BoolArray) -> float:
    """Return R² of column `target`, or of its one-hot encoding; NaN if it is constant in `test` or unobserved."""
    train, test = (rows[~np.isnan(rows[:, target])] for rows in (train, test))
    if min(len(train), len(test)) < _MIN_TARGET_ROW_COUNT:
        return math.nan
    train_features, test_features = (np.delete(rows, target, axis=1) for rows in (train, test))
    if is_nominal[target]:
        responses, labels = (pool_rare_labels(rows[:, target], _MAX_CLASS_COUNT) for rows in (train, test))
        expected, outputs = np.eye(_MAX_CLASS_COUNT)[labels.astype(int)], np.unique(responses).astype(int)
        model_type = HistGradientBoostingClassifier
    else:
        # scikit-learn's gradients are float32, so the target is centred and scaled first.
        center, scale = np.median(test[:, target]), np.ptp(test[:, target]) or 1.0
        responses, expected = (train[:, target] - center) / scale, (test[:, [target]] - center) / scale
        outputs, model_type = np.zeros(1, int), HistGradientBoostingRegressor
    predictions = np.zeros(expected.shape)
    if is_nominal[target] and outputs.size == 1:
        predictions[:, outputs] = 1.0
    else:
        model = model_type(**_DETERMINISTIC_SETTINGS, **_UTILITY_SETTINGS)
        is_category = np.delete(is_nominal, target)
        predictions[:, outputs] = _fit_and_predict(
            model, train_features, responses, test_features, is_category
        )
    variance = expected.var(axis=0).sum()
    return float(1 - ((expected - predictions) ** 2).mean(axis=0).sum() / variance) if variance else math.nan


def _fit_and_predict(
    model: HistGradientBoostingClassifier | HistGradientBoostingRegressor,
    train: FloatArray,
    responses: FloatArray,
    test: FloatArray,
    is_nominal: BoolArray,
) -> FloatArray:
    """Return a column of probabilities for each class, or one column of predicted values."""
    features = np.concatenate([train, test])
    features[:, np.isnan(train).all(axis=0)] = 0.0  # scikit-learn cannot bin a column without values
    for index in np.flatnonzero(is_nominal):
        features[:, index] = _recode_by_frequency(features[:, index], len(train))
    train, test = np.split(features, [len(train)])
    model.set_params(categorical_features=is_nominal)
    with threadpool_limits(1, "openmp"):
        model.fit(train, responses)
        return model.predict_proba(test) if hasattr(model, "classes_") else model.predict(test)[:, None]


def _recode_by_frequency(codes: FloatArray, train_count: int) -> FloatArray:
    """Keep the labels that are most frequent in the first `train_count` rows, and pool the others."""
    indices = np.nan_to_num(codes, nan=-1).astype(np.intp) + 1
    counts = np.bincount(indices[:train_count], minlength=indices.max() + 1)[1:]
    ranks = np.append(np.nan, np.argsort(np.argsort(-counts, kind="stable")))
    return pool_rare_labels(ranks[indices], _MAX_CATEGORY_COUNT)
