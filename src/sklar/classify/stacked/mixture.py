"""Clusters within each class: a Gaussian mixture on the latent scale, with label probabilities in each cluster."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri, softmax

from sklar.classify.stacked.encoding import EncodedRows
from sklar.numerics.conditional_normal import condition_normal
from sklar.numerics.folded import below
from sklar.numerics.gaussian_mixture import GaussianComponents, validate_mixture_shapes
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.values import Value, frozen


@frozen
class ClassMixture(Value):
    """A Gaussian mixture copula for each class. Within a cluster, labels are independent of the other features.

    The methods take latent values of shape `(features, rows)`: as in `EncodedRows`.

    Args:
        cluster_counts: The number of clusters in each class. The other arrays list the clusters class by class.
        weights: Each cluster's probability within its class.
        means: Shape `(clusters, ordered features)`.
        covariances: Shape `(clusters, ordered features, ordered features)`.
        label_counts: The number of labels of each feature; 0 for an ordered one.
        label_probabilities: Shape `(clusters, labels)`, for the labels of one nominal feature after another.
    """

    cluster_counts: IntArray
    weights: FloatArray
    means: FloatArray
    covariances: FloatArray
    label_counts: IntArray
    label_probabilities: FloatArray

    def __post_init__(self) -> None:
        self._set_fields(**{name: np.asarray(value) for name, value in self._state().items()})
        validate_mixture_shapes(
            self.weights, self.means, self.covariances, int(np.sum(self.label_counts == 0))
        )
        if self.label_probabilities.shape != (self.cluster_counts.sum(), self.label_counts.sum()):
            raise ValueError(
                "label_probabilities must have a row for each cluster and a column for each label."
            )

    @cached_property
    def cluster_classes(self) -> IntArray:
        """The class index of each cluster."""
        return np.repeat(np.arange(self.cluster_counts.size), self.cluster_counts)

    def compute_logliks(self, rows: EncodedRows) -> FloatArray:
        """Compute each complete row's log-likelihood in each class, up to a constant; shape `(classes, rows)`."""
        logliks = self.compute_cluster_logliks(rows.latent)
        logliks -= logliks.max(axis=0)
        is_member = self.cluster_classes == np.arange(self.cluster_counts.size)[:, None]
        return np.log(is_member @ np.exp(logliks) + np.finfo(float).tiny)

    def compute_cluster_logliks(self, latent: FloatArray) -> FloatArray:
        """Compute the log of weight times density, shape `(clusters, rows)`, with NaN integrated out."""
        is_missing, z = np.isnan(latent), latent[self._is_ordered]
        has_missing_scores, logliks = np.isnan(z).any(), np.zeros((self.weights.size, latent.shape[1]))
        for cluster, whitening in enumerate(self._whitenings):
            deviations = z - self.means[cluster, :, None]
            conditionals = (
                condition_normal(self._precisions[cluster], deviations.T) if has_missing_scores else ()
            )
            # A marginal density is the joint one at the conditional mean, over the conditional density there.
            for rows, features, mean, factor in conditionals:
                deviations[features, rows[:, None]] = mean[..., 0]
                logliks[cluster, rows] = np.log(factor.diagonal(0, 1, 2)).sum(axis=1)
            innovations = whitening @ deviations
            logliks[cluster] -= 0.5 * np.einsum("jn,jn->n", innovations, innovations)
        codes = np.where(is_missing[~self._is_ordered], -1, latent[~self._is_ordered]).astype(int)
        for feature_codes, probabilities in zip(codes, self._label_tables, strict=True):
            log_probabilities = np.hstack([np.log(probabilities), np.zeros((self.weights.size, 1))])
            logliks += log_probabilities.take(feature_codes, axis=1)
        return logliks + self._log_constants[:, None]

    def draw_missing(self, latent: FloatArray, log_priors: FloatArray, uniforms: FloatArray) -> FloatArray:
        """Complete each row several times from its conditional distribution, giving `(features, rows, draws)`.

        Args:
            latent: The rows, with NaN for missing values.
            log_priors: The log-probabilities of the classes, of shape `(classes, rows)` or `(classes, 1)`.
            uniforms: Broadcastable to `(1 + features, rows, draws)`: for the cluster, then for each feature.
        """
        shape = (1 + len(latent), latent.shape[1], uniforms.shape[-1])
        noise, uniforms = np.broadcast_to(ndtri(uniforms), shape)[1:], np.broadcast_to(uniforms, shape)
        posterior = softmax(self.compute_cluster_logliks(latent) + log_priors[self.cluster_classes], axis=0)
        clusters = np.sum(posterior.cumsum(axis=0)[:-1, :, None] < uniforms[0], axis=0)
        draws, ordered = (
            np.repeat(latent[..., None], uniforms.shape[-1], axis=2),
            np.flatnonzero(self._is_ordered),
        )
        for cluster in np.unique(clusters):
            members = np.flatnonzero((clusters == cluster).any(axis=1))
            deviations = latent[np.ix_(ordered, members)].T - self.means[cluster]
            for rows, features, mean, factor in condition_normal(self._precisions[cluster], deviations):
                cells = ordered[features], members[rows, None]
                drawn = self.means[cluster, features, None] + mean + factor @ noise[cells]
                draws[cells] = np.where(clusters[cells[1]] == cluster, drawn, draws[cells])
        for index, probabilities in zip(np.flatnonzero(~self._is_ordered), self._label_tables, strict=True):
            rows = np.isnan(latent[index])
            # Adding the cluster's index makes one increasing sequence of all the clusters' distribution functions.
            cumulative = (probabilities.cumsum(axis=1) + np.arange(self.weights.size)[:, None]).ravel()
            codes = cumulative.searchsorted(uniforms[1 + index, rows] + clusters[rows])
            draws[index, rows] = codes % probabilities.shape[1]
        return draws

    def sample_copula(self, class_index: int, row_count: int, rng: np.random.Generator) -> FloatArray:
        """Draw from one class, with each ordered feature as its quantile level within the class."""
        members, ordered = (
            np.flatnonzero(self.cluster_classes == class_index),
            np.flatnonzero(self._is_ordered),
        )
        parameters = (array[members] for array in (self.weights, self.means, self.covariances))
        components = GaussianComponents.from_covariances(*parameters)
        clusters = rng.choice(members.size, row_count, p=components.weights)
        draws = np.empty((self.label_counts.size, row_count))
        scores = components.transform_innovations(clusters, rng.standard_normal((ordered.size, row_count)))
        for position, index in enumerate(ordered):
            draws[index] = below(components.compute_marginal_cdf(scores[position], position))
        for index, probabilities in zip(np.flatnonzero(~self._is_ordered), self._label_tables, strict=True):
            for cluster, member in enumerate(members):
                rows = np.flatnonzero(clusters == cluster)
                draws[index, rows] = rng.choice(probabilities.shape[1], rows.size, p=probabilities[member])
        return draws

    def compute_correlation(self, class_index: int) -> FloatArray:
        """Compute one class's correlation matrix of latent values, in which nominal features are independent."""
        members = self.cluster_classes == class_index
        weights, deviations = (
            self.weights[members],
            self.means[members] - self.weights[members] @ self.means[members],
        )
        covariance = (
            np.tensordot(weights, self.covariances[members], 1) + (deviations.T * weights) @ deviations
        )
        corr, scales = np.eye(self.label_counts.size), np.sqrt(covariance.diagonal())
        corr[np.ix_(self._is_ordered, self._is_ordered)] = covariance / np.outer(scales, scales)
        return corr

    @cached_property
    def _is_ordered(self) -> BoolArray:
        return self.label_counts == 0

    @cached_property
    def _label_tables(self) -> list[FloatArray]:
        stops = self.label_counts[~self._is_ordered].cumsum()
        return np.split(self.label_probabilities, stops, axis=1)[:-1]

    @cached_property
    def _whitenings(self) -> FloatArray:
        return np.linalg.inv(np.linalg.cholesky(self.covariances))

    @cached_property
    def _precisions(self) -> FloatArray:
        return self._whitenings.swapaxes(1, 2) @ self._whitenings

    @cached_property
    def _log_constants(self) -> FloatArray:
        return np.log(self.weights) + np.log(self._whitenings.diagonal(0, 1, 2)).sum(axis=1)
