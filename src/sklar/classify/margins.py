"""The margins of every feature in every class.

Each is mixed with the feature's *contaminant*, a heavy-tailed distribution common to all classes, so that no single
value can rule a class out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sklar.classify.training_set import TrainingSet
from sklar.margins import EmpiricalMargin, KernelDensity, Margin, ParametricMargin
from sklar.margins.batch import MarginBatch
from sklar.margins.contaminated import ContaminatedMargin, evaluate_contaminant, mixture_cdf, mixture_logpdf
from sklar.numerics.order_statistics import compute_trimmed_ranges, smooth_order_statistics
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen

#: One margin per feature, or a single margin whose array parameters run over the features.
type FeatureMargins = ParametricMargin | Sequence[Margin]

_MAX_MOMENT_ROW_COUNT = 50_000
_MAX_STANDARDIZED_VALUE = 1e9  # training values are clipped to this, so that their squares stay finite
_MIN_SCALE = 1e-300  # a feature of smaller scale counts as constant, since a bandwidth would underflow
_OUTLIER_THRESHOLD = 10  # in interquartile ranges from the class median
_PRIOR_SAMPLE_SIZE = 2  # pseudo-observations with the pooled variance
_MIN_LOG_DENSITY_RATIO = np.log(1e-4)  # a value is an outlier to a class below this ratio to the contaminant


@frozen
class ClassMargins(Value):
    """Contaminated margins by class and feature. The field names are part of the file format.

    Args:
        own: For each class, the uncontaminated margins.
        weights: The contaminants' weights, shape `(classes, features)`.
        centres: The contaminants' locations, shape `(features,)`.
        scales: The contaminants' scales, shape `(features,)`. A feature of scale 0 is constant or nominal.
        limits: Shape `(2, features)`, or `None`. A value beyond them is evaluated at the limit.
        label_probabilities: For the index of each nominal feature, shape `(classes, labels)`. These features are
            independent of the others.
    """

    own: Sequence[FeatureMargins]
    weights: FloatArray
    centres: FloatArray
    scales: FloatArray
    limits: FloatArray | None = None
    label_probabilities: Mapping[int, FloatArray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        weights, centres, scales = (np.asarray(a, float) for a in (self.weights, self.centres, self.scales))
        own = tuple(
            margins if isinstance(margins, ParametricMargin) else tuple(margins) for margins in self.own
        )
        shapes = {centres.shape, scales.shape, *map(_get_feature_shape, own)}
        if centres.ndim != 1 or len(shapes) > 1 or weights.shape != (len(own), centres.size):
            raise ValueError("own and weights need an entry for each class and feature.")
        if not (np.all((weights > 0) & (weights <= 1)) and np.isfinite(centres + scales).all()):
            raise ValueError("weights must lie in (0, 1], and centres and scales must be finite.")
        if self.limits is not None and np.shape(self.limits) != (2, centres.size):
            raise ValueError("limits must have a lower and an upper value for each feature.")
        if not all(
            j in range(centres.size) and np.shape(p)[:-1] == (len(own),)
            for j, p in self.label_probabilities.items()
        ):
            raise ValueError("label_probabilities must map feature indices to a row for each class.")
        self._set_fields(own=own, weights=weights, centres=centres, scales=np.abs(scales))

    @property
    def feature_count(self) -> int:
        """The number of features."""
        return self.scales.size

    def build_margins(self, class_index: int) -> list[Margin]:
        """Build one class's margins as separate `Margin` objects."""
        margins = self.own[class_index]
        if isinstance(margins, ParametricMargin):
            names, rows = (
                list(margins.parameters),
                np.transpose(np.broadcast_arrays(*margins.parameters.values())),
            )
            margins = [ParametricMargin(margins.family, dict(zip(names, row, strict=True))) for row in rows]
        contaminants = (array.tolist() for array in (self.weights[class_index], self.centres, self.scales))
        built: list[Margin] = [
            ContaminatedMargin(margin, weight, center, scale)
            if scale
            else EmpiricalMargin(np.array([center]))
            for margin, weight, center, scale in zip(margins, *contaminants, strict=True)
        ]
        for j, probabilities in self.label_probabilities.items():
            built[j] = EmpiricalMargin(np.arange(float(probabilities.shape[1])), probabilities[class_index])
        return built

    def to_folded(self, class_index: int, x: FloatArray) -> FloatArray:
        """Transform rows to one class's folded probabilities, shape `(features, rows)`. NaN stays NaN."""
        columns, weights = np.ascontiguousarray(x.T), self.weights[class_index, :, None]
        return mixture_cdf(
            self._batches[class_index](columns)[1], self._evaluate_contaminants(columns)[1], weights
        )

    def evaluate(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return log-densities and folded probabilities, each of shape `(classes, features, rows)`.

        A missing value gives 0 and NaN. So does an outlier to every class, since it cannot discriminate between them.
        """
        columns = np.ascontiguousarray((x if self.limits is None else x.clip(*self.limits)).T)
        weights = self.weights[..., None]
        logpdfs, cdfs = np.stack([batch(columns) for batch in self._batches], axis=1)
        contaminant_logpdfs, contaminant_cdfs = self._evaluate_contaminants(columns)
        is_usable = (
            logpdfs.max(axis=0) > contaminant_logpdfs + np.log(weights.min(axis=0)) + _MIN_LOG_DENSITY_RATIO
        )
        log_densities = np.where(is_usable, mixture_logpdf(logpdfs, contaminant_logpdfs, weights), 0.0)
        for j, probabilities in self.label_probabilities.items():
            is_observed = ~np.isnan(x[:, j])
            log_densities[:, j, is_observed] = np.log(probabilities[:, x[is_observed, j].astype(int)])
        return log_densities, np.where(is_usable, mixture_cdf(cdfs, contaminant_cdfs, weights), np.nan)

    @cached_property
    def _batches(self) -> list[MarginBatch]:
        return [MarginBatch(margins, self.scales > 0) for margins in self.own]

    def _evaluate_contaminants(self, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        return evaluate_contaminant(columns, self.centres[:, None], self.scales[:, None])


@dataclass(frozen=True)
class MarginSpec:
    """Kernel densities with `bandwidth_factor` times Silverman's bandwidth, or normal margins if that is `None`."""

    bandwidth_factor: float | None = 1.0
    has_pooled_scale: bool = False  # whether a feature has the same scale in every class

    def __str__(self) -> str:
        if self.bandwidth_factor is None:
            return "normal margins" + " of equal variance" * self.has_pooled_scale
        return "kernel margins" + " of a common, wider bandwidth" * self.has_pooled_scale


class ClassMarginEstimator:
    """Robust locations, scales and resolutions of the features, computed once and shared by every `MarginSpec`."""

    def __init__(self, data: TrainingSet) -> None:
        self.data, self._sample = data, data.subsample(_MAX_MOMENT_ROW_COUNT)
        self._resolutions = estimate_resolutions(data.x)
        q05, q25, self._centers, q75, q95 = _compute_quantiles(self._sample, [0.05, 0.25, 0.5, 0.75, 0.95])
        # In a short table the outer quantiles may themselves be outliers.
        max_scales = np.where(q75 > q25, _OUTLIER_THRESHOLD * (q75 - q25), np.inf)
        self._scales = np.maximum(np.minimum((q95 - q05) / 3.3, max_scales), self._resolutions)
        self._scales[(data.label_counts > 0) | (self._scales < _MIN_SCALE)] = 0
        self._nonzero_scales = np.where(self._scales > 0, self._scales, 1.0)
        self._counts = np.array([subset.weights @ ~np.isnan(subset.x) for subset in data.class_subsets])

    def fit(self, spec: MarginSpec) -> ClassMargins:
        """Fit each class's margins."""
        means, deviations, robust_deviations = self._class_moments
        if spec.bandwidth_factor is None:
            widths = self._shrink_deviations(deviations, spec.has_pooled_scale)
        else:
            shrunk = self._shrink_deviations(robust_deviations, spec.has_pooled_scale)
            widths = spec.bandwidth_factor * (0.9 * shrunk * np.maximum(self._counts, 1) ** -0.2)
        # Narrower kernels would put a spike at each value of a rounded column.
        widths = np.maximum(widths, np.maximum(self._resolutions / 2, 1e-6 * self._nonzero_scales))
        margins: list[FeatureMargins] = [
            [self._fit_kernel_density(k, j, width) for j, width in enumerate(widths[k])]
            if spec.bandwidth_factor
            else ParametricMargin("norm", {"loc": means[k], "scale": widths[k]})
            for k in range(self.data.class_count)
        ]
        nominal_indices = np.flatnonzero(self.data.label_counts).tolist()
        probabilities = {j: self._estimate_label_probabilities(j) for j in nominal_indices}
        return ClassMargins(
            margins, 1 / (self._counts + 1), self._centers, self._scales, self._limits, probabilities
        )

    def _fit_kernel_density(self, class_index: int, j: int, bandwidth: float) -> Margin:
        data, max_distance = self.data.class_subsets[class_index], _MAX_STANDARDIZED_VALUE * self._scales[j]
        rows = np.argsort(data.x[:, j])[: np.count_nonzero(~np.isnan(data.x[:, j]))]
        if not (
            max_distance and rows.size
        ):  # a placeholder: the feature is constant, nominal or all contaminant
            return ParametricMargin("norm", {"loc": self._centers[j], "scale": self._nonzero_scales[j]})
        values = data.x[rows, j].clip(self._centers[j] - max_distance, self._centers[j] + max_distance)
        values = smooth_order_statistics(values, data.observation_counts[rows], extrapolate=True)
        return KernelDensity.fit(
            values, None if (data.weights == 1).all() else data.weights[rows], bandwidth=bandwidth
        )

    def _estimate_label_probabilities(self, j: int) -> FloatArray:
        """Shrink each class's label frequencies towards those of all classes."""
        data, observed = self.data, ~np.isnan(self.data.x[:, j])
        counts = np.zeros((data.class_count, data.label_counts[j]))
        np.add.at(counts, (data.labels[observed], data.x[observed, j].astype(int)), data.weights[observed])
        pooled = counts.sum(axis=0) + 0.5
        counts += _PRIOR_SAMPLE_SIZE * pooled / pooled.sum()
        return counts / counts.sum(axis=1, keepdims=True)

    @cached_property
    def _limits(self) -> FloatArray:
        """The widest of the classes' ranges, each without its isolated extremes."""
        ranges = np.array(
            [compute_trimmed_ranges(s.x, s.observation_counts) for s in self.data.class_subsets]
        )
        return np.nan_to_num([np.fmin.reduce(ranges[:, 0]), np.fmax.reduce(ranges[:, 1])])

    @cached_property
    def _class_moments(self) -> FloatArray:
        """The results of `_compute_moments`, shape `(3, classes, features)`."""
        return np.stack([self._compute_moments(subset) for subset in self._sample.class_subsets], axis=1)

    def _compute_moments(self, data: TrainingSet) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return means and standard deviations without outliers, and those deviations capped at IQR / 1.349."""
        scales = self._nonzero_scales
        q25, median, q75 = _compute_quantiles(data, [0.25, 0.5, 0.75])
        z = ((data.x - self._centers) / scales).clip(-_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)
        z[np.abs(data.x - median) > _OUTLIER_THRESHOLD * np.maximum(q75 - q25, scales)] = np.nan
        totals = data.weights @ ~np.isnan(z)
        totals = np.where(totals > 0, totals, 1)
        means = data.weights @ np.nan_to_num(z) / totals
        deviations = scales * np.sqrt(data.weights @ np.nan_to_num(z - means) ** 2 / totals)
        robust_deviations = np.minimum(deviations, np.where(q75 > q25, (q75 - q25) / 1.349, scales))
        return self._centers + scales * means, deviations, robust_deviations

    def _shrink_deviations(self, deviations: FloatArray, is_pooled: bool) -> FloatArray:
        """Shrink each class's variances towards the pooled ones, on which a very small class must rely."""
        degrees_of_freedom = np.maximum(self._counts - 1, 0)
        squares = self._counts * (deviations / self._nonzero_scales) ** 2
        variances = (squares.sum(axis=0) + 0.01) / (degrees_of_freedom.sum(axis=0) + 0.01)
        if not is_pooled:
            variances = (squares + _PRIOR_SAMPLE_SIZE * variances) / (degrees_of_freedom + _PRIOR_SAMPLE_SIZE)
        return np.broadcast_to(self._nonzero_scales * np.sqrt(variances), deviations.shape)


def estimate_resolutions(x: FloatArray) -> FloatArray:
    """Return the median gap between each column's distinct values, or 0 if it has fewer than two."""
    medians = np.zeros(x.shape[1])
    for (block,) in split_into_blocks(medians.shape, len(x)):
        gaps = np.diff(np.sort(np.ascontiguousarray(x[:, block].T)), append=np.nan)
        gaps = np.sort(np.where(gaps > 0, gaps, np.nan))
        medians[block] = gaps[np.arange(len(gaps)), (np.count_nonzero(gaps > 0, axis=1) - 1) // 2]
    return np.where(medians > 0, medians, 0.0)


def _get_feature_shape(margins: FeatureMargins) -> tuple[int, ...]:
    if isinstance(margins, ParametricMargin):
        return margins.batch_shape
    if not all(isinstance(margin, Margin) and not margin.batch_shape for margin in margins):
        raise ValueError("own must hold margins.")
    return (len(margins),)


def _compute_quantiles(data: TrainingSet, levels: list[float]) -> FloatArray:
    """Compute weighted quantiles of the observed values, shape `(levels, features)`; 0 for an empty feature."""
    # The offset keeps a level that falls exactly on a step of the cdf from depending on rounding.
    probabilities = np.subtract(levels, 1e-9)
    if not (np.ptp(data.weights) or np.isnan(data.x).any()):
        return np.quantile(data.x, probabilities, axis=0, method="inverted_cdf")
    # With weights or NaN, NumPy loops over the features: 4 times slower than this for 64, and 10 times for 3,000.
    order = data.x.argsort(axis=0)
    values = np.take_along_axis(data.x, order, axis=0)
    cumulative = (data.weights[order] * ~np.isnan(values)).cumsum(axis=0)
    indices = [(cumulative < probability * cumulative[-1]).sum(axis=0) for probability in probabilities]
    return np.nan_to_num(np.take_along_axis(values, np.array(indices), axis=0))
