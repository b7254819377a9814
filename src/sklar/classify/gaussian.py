"""Gaussian copulas regularised as in regularised discriminant analysis: by pooling classes, then shrinking."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from sklar.classify.margins import ClassMargins
from sklar.classify.training_set import TrainingSet
from sklar.copulas.families.gaussian import Gaussian
from sklar.inference.correlation_fit import make_positive_definite
from sklar.numerics.conditional_normal import condition_normal
from sklar.numerics.parallel.blocks import BlockIndex, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.special.normal import normal_score
from sklar.numerics.types import BoolArray, FloatArray

#: Eigenvalues and eigenvectors.
type Spectrum = tuple[FloatArray, FloatArray]

_MIN_SCORE_VARIANCE = 0.25  # scores with less variance are mostly ties, and their correlations mostly noise
_MIN_SHRINKAGE = 1e-6  # keeps duplicate columns from making the matrix singular


@dataclass(frozen=True)
class ShrunkGaussianSpec:
    """A class's correlations move a fraction `pooling` to those of all classes, then `shrinkage` to zero."""

    pooling: float
    shrinkage: float

    def __str__(self) -> str:
        return f"Gaussian copula, pooling {self.pooling:g}, shrinkage {self.shrinkage:g}"

    def fit_copulas(self, data: TrainingSet, margins: ClassMargins) -> list[Gaussian]:
        """Fit each class's copula."""
        matrices = pool_correlations(estimate_correlations(data, margins), data.class_sizes, self.pooling)
        shrinkage = max(self.shrinkage, _MIN_SHRINKAGE)
        return [Gaussian(corr=(1 - shrinkage) * corr + shrinkage * np.eye(len(corr))) for corr in matrices]


def to_normal_scores(folded: FloatArray) -> FloatArray:
    """Convert folded probabilities to normal scores, preserving NaN."""
    return np.where(np.isnan(folded), np.nan, normal_score(folded))


def estimate_correlations(data: TrainingSet, margins: ClassMargins) -> FloatArray:
    """Estimate each class's correlation matrix of normal scores, from pairwise complete rows."""
    return np.array(
        [_estimate_class_correlation(subset, margins, k) for k, subset in enumerate(data.class_subsets)]
    )


def iterate_pooled_spectra(
    matrices: FloatArray, sizes: FloatArray, poolings: Iterable[float]
) -> Iterator[list[Spectrum]]:
    """For each pooling, yield the spectra of the matrices from `pool_correlations`.

    All lie within the range of their mean, which has low rank if there are fewer rows than features.
    """
    mean_spectrum = values, vectors = np.linalg.eigh(np.average(matrices, axis=0, weights=sizes))
    null_space, basis = np.split(vectors, [np.count_nonzero(values < 1e-10)], axis=1)
    reduced = basis.T @ matrices @ basis if null_space.size else matrices

    def compute_spectrum(matrix: FloatArray) -> Spectrum:
        values, vectors = np.linalg.eigh(matrix)
        if not null_space.size:
            return values, vectors
        return np.pad(values, (null_space.shape[1], 0)), np.hstack([null_space, basis @ vectors])

    for pooling in poolings:
        if pooling == 1:
            yield [mean_spectrum] * len(sizes)
        else:
            yield list(map(compute_spectrum, pool_correlations(reduced, sizes, pooling)))


def pool_correlations(matrices: FloatArray, sizes: FloatArray, pooling: float) -> FloatArray:
    """Move each matrix towards the weighted mean of all. A smaller class moves further."""
    if pooling == 0:
        return matrices
    class_weights = (1 - pooling) * sizes / sizes.mean()
    class_weights = (class_weights / (class_weights + pooling))[:, None, None]
    return class_weights * matrices + (1 - class_weights) * np.average(matrices, axis=0, weights=sizes)


def compute_log_densities(spectrum: Spectrum, z: FloatArray, shrinkages: Sequence[float]) -> FloatArray:
    """Compute the copula's log-density for each shrinkage, at scores `(features, rows)`. NaN is integrated out.

    `spectrum` is that of the unshrunk correlation matrix, whose eigenvectors all shrinkages share.
    """
    values, vectors = spectrum
    fractions = np.array(shrinkages)[:, None]
    shrunk_values = np.maximum((1 - fractions) * values + fractions, _MIN_SHRINKAGE)
    missing = np.isnan(z)
    if missing.any():
        z = np.where(missing, 0, z)
        # A feature that is independent of the others contributes nothing, whether or not it is observed.
        missing &= (vectors**2 @ (values - 1) ** 2 > 1e-20)[:, None]
    total = (1 - 1 / shrunk_values) @ (vectors.T @ z) ** 2 - np.log(shrunk_values).sum(axis=1, keepdims=True)
    if missing.any():
        total += [
            _compute_missing_corrections((vectors / row) @ vectors.T, z, missing) for row in shrunk_values
        ]
    return total / 2


def compute_pair_terms(corr: FloatArray, z: FloatArray) -> FloatArray:
    """Decompose one row's log-density as a C-vine: an upper triangle of pair terms, given the earlier features."""
    terms, observed = np.zeros(corr.shape), np.flatnonzero(~np.isnan(z))
    corr, z = corr[np.ix_(observed, observed)], z[observed]
    for position, feature in enumerate(observed[:-1]):
        rho = corr[0, 1:]
        deviations = np.sqrt(1 - rho**2)
        residuals = (z[1:] - rho * z[0]) / deviations
        terms[feature, observed[position + 1 :]] = (z[1:] ** 2 - residuals**2) / 2 - np.log(deviations)
        corr, z = (corr[1:, 1:] - np.outer(rho, rho)) / np.outer(deviations, deviations), residuals
    return terms


def _estimate_class_correlation(data: TrainingSet, margins: ClassMargins, class_index: int) -> FloatArray:
    has_missing = np.isnan(data.x).any()

    @np.errstate(all="ignore")
    def compute_sums(block: BlockIndex) -> list[FloatArray]:
        z, weights = to_normal_scores(margins.to_folded(class_index, data.x[block])), data.weights[block]
        # Without missing values, one row of ones stands for every feature.
        observed = 1.0 * ~np.isnan(z) if has_missing else np.ones((1, weights.size))
        z = np.where(np.isnan(z), 0, z)
        return [
            (a * weights) @ b.T for a, b in ((z, z), (z, observed), (z * z, observed), (observed, observed))
        ]

    blocks = split_into_blocks((len(data),), min(margins.feature_count, 32))
    products, sums, squares, counts = (
        reduce(np.add, parts) for parts in zip(*map_in_threads(compute_sums, blocks), strict=True)
    )
    counts = np.where(counts > 0, counts, 1)
    means = sums / counts
    deviations = np.sqrt(np.maximum(squares / counts - means**2, _MIN_SCORE_VARIANCE))
    corr = (products / counts - means * means.T) / (deviations * deviations.T)
    np.fill_diagonal(corr, 1)
    # Pairwise estimates from different rows need not form a positive definite matrix.
    return make_positive_definite(corr) if has_missing else corr


def _compute_missing_corrections(precision: FloatArray, z: FloatArray, missing: BoolArray) -> FloatArray:
    """Compute twice the change in log-density from integrating missing scores out instead of fixing them at zero."""
    corrections, gradients = np.zeros(z.shape[1]), precision @ z
    for rows, features, mean, factor in condition_normal(precision, np.where(missing, np.nan, z).T):
        log_determinants = 2 * np.log(factor.diagonal(0, 1, 2)).sum(axis=1)
        corrections[rows] = log_determinants - (gradients[features, rows[:, None]] * mean[..., 0]).sum(axis=1)
    return corrections
