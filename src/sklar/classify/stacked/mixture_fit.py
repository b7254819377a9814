"""Estimation of each class's clusters by EM, with missing values drawn between its iterations."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, softmax

from sklar.classify.stacked.mixture import ClassMixture
from sklar.numerics.types import FloatArray, IntArray

_MAX_CLUSTERS_PER_CLASS, _MAX_CLUSTER_COUNT = 8, 48
_KMEANS_ITERATION_COUNT, _EM_ITERATION_COUNT = 5, 6
_IMPUTATION_ITERATION_RANGE, _MISSING_FRACTION_PER_ITERATION = (2, 12), 0.03
_MIN_VARIANCE = 0.002  # keeps a cluster from collapsing on to a tied value
_LABEL_PRIOR_SIZE = 1.0  # pseudo-observations with the label frequencies of all classes


class _Moments(NamedTuple):
    """Each cluster's size, and its sums of the latent values, of their products and of the label indicators."""

    sizes: FloatArray
    sums: FloatArray
    products: FloatArray
    label_sums: FloatArray


@dataclass(frozen=True)
class MixtureEstimator:
    """Complete latent rows of shape `(features, rows)`, and their membership of each class's clusters.

    Attributes:
        labels: Each row's class index.
        label_counts: The number of labels of each feature; 0 for an ordered one.
        cluster_counts: The number of clusters in each class.
        responsibilities: Shape `(clusters, rows)`.
    """

    latent: FloatArray
    labels: IntArray
    label_counts: IntArray
    cluster_counts: IntArray
    responsibilities: FloatArray

    @classmethod
    def from_classes(cls, latent: FloatArray, labels: IntArray, label_counts: IntArray) -> Self:
        """Make each class one cluster."""
        indicators = np.eye(labels.max() + 1)[:, labels]
        return cls(latent, labels, label_counts, np.ones(len(indicators), int), indicators)

    def split_clusters(self) -> MixtureEstimator:
        """Give each class as many clusters as its size supports, by k-means from its first rows and then by EM."""
        sizes, scores = np.bincount(self.labels), self._scores
        max_count = np.clip(_MAX_CLUSTER_COUNT // sizes.size, 1, _MAX_CLUSTERS_PER_CLASS)
        counts = np.minimum(np.sqrt(sizes / (4 * (len(scores) + 4))).astype(int) + 1, max_count)
        is_member = np.repeat(np.arange(sizes.size), counts)[:, None] == self.labels
        seeds = np.concatenate([np.flatnonzero(self.labels == k)[:count] for k, count in enumerate(counts)])
        points = sparse.hstack([sparse.csr_array(scores.T), self._indicators], format="csr")
        centers = points[seeds].toarray()
        for _ in range(_KMEANS_ITERATION_COUNT):
            distances = (centers**2).sum(axis=1, keepdims=True) - 2 * (points @ centers.T).T
            assignments = np.eye(len(centers))[:, np.where(is_member, distances, np.inf).argmin(axis=0)]
            centers = assignments @ points / np.maximum(assignments.sum(axis=1, keepdims=True), 1)
        estimator = MixtureEstimator(self.latent, self.labels, self.label_counts, counts, assignments)
        for _ in range(_EM_ITERATION_COUNT):
            logliks = estimator.fit().compute_cluster_logliks(self.latent)
            estimator = replace(
                estimator, responsibilities=softmax(np.where(is_member, logliks, -np.inf), axis=0)
            )
        return estimator

    def fit(self, pooling: float = 1.0) -> ClassMixture:
        """Estimate the parameters. The pooled covariance counts as `pooling` rows for each feature."""
        return self._create_mixture(self._moments, pooling)

    def fit_folds(self, folds: IntArray, pooling: float = 1.0) -> list[ClassMixture]:
        """Estimate the parameters without each fold in turn."""
        parts = [self._compute_moments(np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1)]
        return [
            self._create_mixture(_Moments(*map(np.subtract, self._moments, part, strict=True)), pooling)
            for part in parts
        ]

    def compute_penalized_loglik(self) -> float:
        """Compute the log-likelihood of the rows in their classes, less the parameter count, as in AIC."""
        mixture, dim = self.fit(), len(self._scores)
        is_member = mixture.cluster_classes[:, None] == self.labels
        logliks = logsumexp(
            np.where(is_member, mixture.compute_cluster_logliks(self.latent), -np.inf), axis=0
        )
        label_count = np.count_nonzero(self.responsibilities @ self._indicators > 0.5)
        return logliks.sum() - mixture.weights.size * (dim + 1) * (dim + 2) / 2 - label_count

    def _compute_moments(self, rows: slice | IntArray) -> _Moments:
        weights, scores = self.responsibilities[:, rows], self._scores[:, rows]
        products = np.empty((len(weights), len(scores), len(scores)))
        for cluster, cluster_weights in enumerate(weights):
            members = np.flatnonzero(cluster_weights)
            scaled = scores.take(members, axis=1) * np.sqrt(cluster_weights[members])
            products[cluster] = scaled @ scaled.T
        return _Moments(weights.sum(axis=1), weights @ scores.T, products, weights @ self._indicators[rows])

    def _create_mixture(self, moments: _Moments, pooling: float) -> ClassMixture:
        sizes, dim = moments.sizes + 1e-6, len(self._scores)
        means = moments.sums / sizes[:, None]
        scatters = moments.products - means[:, :, None] * moments.sums[:, None]
        prior_size, shrinkage = pooling * (dim + 2), dim / (dim + sizes.sum())
        covariances = (scatters + prior_size * scatters.sum(axis=0) / sizes.sum()) / (sizes + prior_size)[
            :, None, None
        ]
        variances = shrinkage * covariances.diagonal(0, 1, 2) + _MIN_VARIANCE
        covariances = (1 - shrinkage) * covariances + np.eye(dim) * variances[:, None]
        frequencies = self._normalize_labels(moments.label_sums.sum(axis=0, keepdims=True) + 0.1)
        probabilities = self._normalize_labels(moments.label_sums + _LABEL_PRIOR_SIZE * frequencies)
        classes = np.repeat(np.arange(self.cluster_counts.size), self.cluster_counts)
        weights = sizes / np.bincount(classes, sizes)[classes]
        return ClassMixture(
            self.cluster_counts, weights, means, covariances, self.label_counts, probabilities
        )

    def _normalize_labels(self, counts: FloatArray) -> FloatArray:
        sizes = self.label_counts[self.label_counts > 0]
        return counts / np.add.reduceat(counts, sizes.cumsum() - sizes, axis=1).repeat(sizes, axis=1)

    @cached_property
    def _moments(self) -> _Moments:
        return self._compute_moments(slice(None))

    @cached_property
    def _scores(self) -> FloatArray:
        return self.latent[self.label_counts == 0]

    @cached_property
    def _indicators(self) -> sparse.csr_array:
        """The one-hot encoding of the nominal features, of shape `(rows, labels)`."""
        sizes, row_count = self.label_counts[self.label_counts > 0], self.labels.size
        columns = (self.latent[self.label_counts > 0].T + sizes.cumsum() - sizes).astype(int).ravel()
        starts = np.arange(row_count + 1) * sizes.size
        return sparse.csr_array((np.ones(columns.size), columns, starts), (row_count, sizes.sum()))


def draw_given_class(
    mixture: ClassMixture, latent: FloatArray, labels: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Draw each missing value given its row and the row's class."""
    rows, completed = np.isnan(latent).any(axis=0), latent.copy()
    log_priors = np.where(np.arange(mixture.cluster_counts.size)[:, None] == labels[rows], 0, -np.inf)
    uniforms = rng.random((1 + len(latent), np.count_nonzero(rows), 1))
    completed[:, rows] = mixture.draw_missing(latent[:, rows], log_priors, uniforms)[..., 0]
    return completed


def fit_clusters(
    latent: FloatArray, labels: IntArray, label_counts: IntArray, rng: np.random.Generator
) -> MixtureEstimator:
    """Draw the missing values by stochastic EM, then split the classes into clusters if that improves the fit."""
    is_missing, completed = np.isnan(latent), latent.copy()
    for index in np.flatnonzero(is_missing.any(axis=1)):
        observed = latent[index, ~is_missing[index]]
        completed[index, is_missing[index]] = rng.choice(
            observed if observed.size else [0], is_missing[index].sum()
        )
    if is_missing.any():
        iteration_count = is_missing.mean(axis=1).max() / _MISSING_FRACTION_PER_ITERATION
        for _ in range(int(np.clip(iteration_count, *_IMPUTATION_ITERATION_RANGE))):
            mixture = MixtureEstimator.from_classes(completed, labels, label_counts).fit()
            completed = draw_given_class(mixture, latent, labels, rng)
    classes = MixtureEstimator.from_classes(completed, labels, label_counts)
    return max(classes, classes.split_clusters(), key=MixtureEstimator.compute_penalized_loglik)
