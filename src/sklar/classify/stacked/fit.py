"""Estimation of the stack: each member on the same folds, then their weights on the held-out predictions."""

from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import log_softmax

from sklar.classify.stacked.additive import fit_additive_model
from sklar.classify.stacked.boosted_trees import fit_class_trees
from sklar.classify.stacked.encoding import EncodedRows, FeatureEncoding
from sklar.classify.stacked.mixture_fit import MixtureEstimator, draw_given_class, fit_clusters
from sklar.classify.stacked.model import Member, StackedModel, compute_evidence
from sklar.classify.training_set import FOLD_COUNT, TrainingSet
from sklar.numerics.order_statistics import tabulate_quantiles
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import FloatArray, IntArray

_MAX_CLASS_COUNT, _MAX_FEATURE_COUNT, _MIN_OBSERVATION_COUNT = 64, 256, 20
_MAX_TREE_ROW_COUNT = 200_000
_MAX_ROW_COUNT = 20_000  # for all but the trees
_MAX_TERM_COUNT = 1500  # of the additive model, whose cost is cubic in it
_QUANTILE_COUNT = 128
_COMMON_COVARIANCE_POOLING = 1e6
_WEIGHT_PENALTY = 2.0  # on the squared distance from equal weights, in nats
_MIN_WEIGHT = 0.02


class _FittedMember(NamedTuple):
    """A member, and the log-likelihoods `(classes, rows)` that it gave when those rows were held out."""

    description: str
    model: Member
    logliks: FloatArray


def is_stackable(data: TrainingSet) -> bool:
    """Test whether the table is within the stack's limits, and has two or more features that vary."""
    if not (1 < data.class_count <= _MAX_CLASS_COUNT and data.x.shape[1] <= _MAX_FEATURE_COUNT):
        return False
    varying_count = int(np.sum(np.fmax.reduce(data.x) > np.fmin.reduce(data.x)))
    return varying_count > 1 and float(data.weights.sum()) > _MIN_OBSERVATION_COUNT - 0.5


def fit_stacked_model(data: TrainingSet, rng: np.random.Generator) -> tuple[StackedModel, str]:
    """Return the model and its description."""
    x, labels, folds = data.expand_weights(_MAX_TREE_ROW_COUNT)
    head = slice(_MAX_ROW_COUNT)
    encoding = FeatureEncoding.from_rows(x[head], data.label_counts)
    columns = np.where(encoding.is_constant, 0, x).T.copy()
    rows = encoding.encode(columns)
    clusters = fit_clusters(rows.latent[:, head], labels[head], encoding.label_counts, rng)
    mixture = clusters.fit()
    if np.isnan(columns).any():
        rows = encoding.encode(
            encoding.fill_missing(columns, draw_given_class(mixture, rows.latent, labels, rng))
        )
    tasks = (
        partial(_fit_smooth_members, encoding, clusters, rows.select_rows(head), folds[head]),
        partial(_fit_tree_members, encoding, rows, labels, folds, rng),
    )
    members = list(chain(*map_in_threads(lambda task: task(), tasks)))
    proportions, min_evidence = data.class_proportions, -np.log(labels.size)
    evidence = np.array([compute_evidence(member.logliks, proportions, min_evidence) for member in members])
    is_held_out = ~np.isnan(evidence).any(axis=(0, 1))
    weights = _fit_weights(evidence[..., is_held_out], labels[head][is_held_out], proportions)
    kept = [index for index in np.argsort(-weights) if weights[index] >= _MIN_WEIGHT]
    quantiles = _tabulate_class_quantiles(encoding, x[head], labels[head])
    models = [members[index].model for index in kept]
    model = StackedModel(encoding, mixture, quantiles, proportions, models, weights[kept], min_evidence)
    return model, " + ".join(f"{weights[k]:.2f} × {members[k].description}" for k in kept) or "priors only"


def _fit_smooth_members(
    encoding: FeatureEncoding, clusters: MixtureEstimator, rows: EncodedRows, folds: IntArray
) -> list[_FittedMember]:
    classes = MixtureEstimator.from_classes(rows.latent, clusters.labels, encoding.label_counts)
    candidates = [
        ("pooled Gaussian copula", classes, _COMMON_COVARIANCE_POOLING),
        ("Gaussian copulas", classes, 1.0),
    ]
    if (cluster_count := clusters.cluster_counts.sum()) > clusters.cluster_counts.size:
        candidates.append((f"mixture copulas of {cluster_count} clusters", clusters, 1.0))
    members, fold_rows = [], [rows.select_rows(np.flatnonzero(folds == fold)) for fold in range(FOLD_COUNT)]
    for description, estimator, pooling in candidates:
        logliks = np.empty((clusters.cluster_counts.size, folds.size))
        for fold, mixture in enumerate(estimator.fit_folds(folds, pooling)):
            logliks[:, folds == fold] = mixture.compute_logliks(fold_rows[fold])
        members.append(_FittedMember(description, estimator.fit(pooling), logliks))
    if sum(variable.basis_size for variable in encoding.variables) <= _MAX_TERM_COUNT:
        members.append(
            _FittedMember("additive splines", *fit_additive_model(encoding, rows, clusters.labels, folds))
        )
    return members


def _fit_tree_members(
    encoding: FeatureEncoding, rows: EncodedRows, labels: IntArray, folds: IntArray, rng: np.random.Generator
) -> list[_FittedMember]:
    trees, logliks = fit_class_trees(encoding, rows, labels, folds, rng)
    return [_FittedMember("boosted trees", trees, logliks[:, :_MAX_ROW_COUNT])] if trees else []


def _fit_weights(evidence: FloatArray, labels: IntArray, proportions: FloatArray) -> FloatArray:
    """Minimise the held-out log-loss over non-negative factors on `evidence`, of shape `(members, classes, rows)`."""
    row_weights = proportions[labels] / np.bincount(labels)[labels] * labels.size
    indicators, log_priors = np.eye(proportions.size)[:, labels] * row_weights, np.log(proportions)[:, None]
    flat, equal_weights = evidence.reshape(len(evidence), -1), np.full(len(evidence), 1 / len(evidence))

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        log_probabilities = log_softmax((weights @ flat).reshape(indicators.shape) + log_priors, axis=0)
        deviations, residuals = weights - equal_weights, np.exp(log_probabilities) * row_weights - indicators
        loss = _WEIGHT_PENALTY * deviations @ deviations - np.vdot(indicators, log_probabilities)
        return loss, flat @ residuals.ravel() + 2 * _WEIGHT_PENALTY * deviations

    bounds = optimize.Bounds(0, np.inf)
    return optimize.minimize(
        compute_loss, equal_weights, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-6
    ).x


def _tabulate_class_quantiles(encoding: FeatureEncoding, x: FloatArray, labels: IntArray) -> FloatArray:
    """Tabulate each class's margins. A class that lacks a feature gets the margin of all classes."""
    tables = np.zeros((labels.max() + 1, x.shape[1], _QUANTILE_COUNT))
    for index in np.flatnonzero(~encoding.is_nominal).tolist():
        margin = encoding.variables[index].margin
        for class_index, table in enumerate(tables[:, index]):
            values = x[labels == class_index, index]
            if np.isnan(values).all():
                values = margin.ppf(np.linspace(0, 1, _QUANTILE_COUNT))
            table[:] = tabulate_quantiles(values, _QUANTILE_COUNT).clip(*margin.support())
    return tables
