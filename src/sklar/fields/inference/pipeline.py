"""The steps of every test: fit the model, find the null distribution, compute thresholds and run permutations."""

import dataclasses

import numpy as np

from sklar.core.errors import OptionError
from sklar.fields.inference.clusters import ClusterSearch
from sklar.fields.inference.contrasts import LinearContrast
from sklar.fields.inference.degrees_of_freedom import estimate_dfs
from sklar.fields.inference.findings import Findings, build_findings
from sklar.fields.inference.inputs import SearchRegion, load_region
from sklar.fields.inference.lkc_estimation import estimate_lkc
from sklar.fields.inference.local_maxima import build_residual_maxima_bound
from sklar.fields.inference.options import PERMUTATION_CORRECTIONS, InferenceSettings
from sklar.fields.inference.permutations import FreedmanLaneSampler, compute_null_residuals, run_permutations
from sklar.fields.inference.pointwise import Hypothesis, compute_statistic, has_full_rank, sum_products
from sklar.fields.inference.thresholds import corrected_threshold
from sklar.fields.models.base import Field, LevelFunction, validate_dimension
from sklar.fields.validation import validate_magnitude
from sklar.io.arrays import ArrayFile
from sklar.numerics.types import Array, BoolArray, FloatArray
from sklar.values import frozen

#: The family-wise error rate at which the tail of an approximate null distribution is matched.
_MATCHED_ALPHA = 0.05


@frozen
class _LeastSquaresFit:
    """The effects and residuals at each point of `region`, and notes that count the excluded points."""

    effects: FloatArray
    residuals: FloatArray
    region: SearchRegion
    notes: list[str]


@frozen
class PointwiseTest:
    """A statistic at each point of `region`, with its null distribution and the fit that gave it.

    `residuals` has an array of shape `(row, point)` for each component of a vector, or a single one. Its
    cross-products estimate the spatial covariance of the effect. `sampler` is `None` without permutations.
    """

    statistic: FloatArray
    field: Field
    lkc: FloatArray
    region: SearchRegion
    residuals: list[FloatArray]
    sampler: FreedmanLaneSampler | None
    notes: list[str]


def run_scalar_test(stack: ArrayFile, hypothesis: Hypothesis, settings: InferenceSettings) -> Findings:
    """Test a stack of shape `(image, *shape)`."""
    return run_test(dataclasses.replace(stack, values=stack.values[:, None]), hypothesis, settings)


def run_test(stack: ArrayFile, hypothesis: Hypothesis, settings: InferenceSettings) -> Findings:
    """Test a stack of shape `(image, column, *shape)`."""
    region = load_region(stack, stack.values.shape[2:], settings.mask, settings.mesh)
    test = fit_pointwise_test(stack.values, hypothesis, region, settings.permutation_count > 0)
    # The costliest bound is omitted where the permutations give the threshold.
    uses_permutations = settings.correction in PERMUTATION_CORRECTIONS
    bounds = corrected_threshold(
        test.field,
        test.lkc,
        test.statistic.size,
        settings.alpha,
        two_sided=settings.two_sided,
        local_maxima=None if uses_permutations else _build_maxima_bound(test, hypothesis.contrast),
    )
    findings = build_findings(test.statistic, test.region, test.lkc, bounds, settings, test.notes)
    return _add_permutations(findings, test.sampler, settings) if test.sampler else findings


def _build_maxima_bound(test: PointwiseTest, contrast: LinearContrast) -> LevelFunction | None:
    column_count = len(test.residuals[0]) // contrast.groups.size
    basis, rank = np.kron(contrast.basis, np.eye(column_count)), contrast.rank * column_count
    return build_residual_maxima_bound(test.field, basis, rank, test.residuals, test.region)


def fit_pointwise_test(
    values: Array, hypothesis: Hypothesis, region: SearchRegion, is_permuted: bool
) -> PointwiseTest:
    """Compute the statistic of `values`, of shape `(image, column, *shape)`, and estimate its null distribution."""
    contrast, weights = hypothesis.contrast, hypothesis.column_weights
    validate_magnitude(values, region.mask, "images")
    column_count = values.shape[1] if weights is None else weights.shape[1]
    pooled_count = 1 if hypothesis.is_multivariate else column_count
    field = hypothesis.build_field(column_count, contrast.rank * pooled_count, contrast.df * pooled_count)
    validate_dimension(field, region.ndim, strict=True)
    fit = _fit_testable_points(values, hypothesis, region)
    scales = np.sqrt(contrast.error_weights)[:, None, None]
    residuals = np.multiply(fit.residuals, scales, out=None if is_permuted else fit.residuals)
    error = sum_products(residuals, hypothesis.is_multivariate)
    components = (
        _rotate_to_principal_components(residuals, error) if hypothesis.is_multivariate else [residuals]
    )
    stacked, region = [rows.reshape(-1, rows.shape[-1]) for rows in components], fit.region
    lkcs = [estimate_lkc(region.scatter(rows), region.mask, mesh=region.mesh) for rows in stacked]
    lkc, notes = np.mean(lkcs, axis=0), fit.notes
    causes = ["unequal variances"] * contrast.has_variance_groups
    causes += ["non-sphericity"] * (pooled_count > 1 and not hypothesis.is_spherical)
    if causes:
        notes.append(
            f"The degrees of freedom allow for {' and '.join(causes)}; unadjusted, the field is {field}."
        )
        field = _estimate_field(hypothesis, components, lkc)
    statistic = compute_statistic(field, fit.effects, error)
    sampler = None
    if is_permuted:
        sampler = FreedmanLaneSampler(
            hypothesis, field, compute_null_residuals(contrast, fit.effects, fit.residuals)
        )
    return PointwiseTest(statistic, field, lkc, region, stacked, sampler, notes)


def _fit_testable_points(values: Array, hypothesis: Hypothesis, region: SearchRegion) -> _LeastSquaresFit:
    contrast, weights = hypothesis.contrast, hypothesis.column_weights
    is_finite = region.mask & np.isfinite(values).all(axis=(0, 1))
    if not is_finite.any():
        counts = np.sum(~np.isfinite(values[..., region.mask]).all(axis=1), axis=1)
        raise ValueError(
            f"images has a non-finite value at every point of the mask. The subject at index {counts.argmax()} has "
            f"{counts.max():,} such points: remove it, or fill them."
        )
    data = _select_points(values.reshape(*values.shape[:2], -1), is_finite.ravel())
    coefficients, residuals = contrast.fit(data if weights is None else weights.T @ data)
    is_testable = _find_testable_points(data, residuals, hypothesis)
    reason = "constant or collinear components" if hypothesis.is_multivariate else "no variance"
    if not is_testable.any():
        raise ValueError(f"images has a non-finite value or {reason} at every point of the mask.")
    exclusions = {
        "a missing or infinite value": np.sum(region.mask & ~is_finite),
        reason: np.sum(~is_testable),
    }
    return _LeastSquaresFit(
        _select_points(coefficients[: contrast.rank], is_testable),
        _select_points(residuals, is_testable),
        dataclasses.replace(region, mask=is_finite).restrict(is_testable),
        [
            f"Excluded {count:,} point{'s' * int(count > 1)} with {cause}."
            for cause, count in exclusions.items()
            if count
        ],
    )


def _find_testable_points(data: Array, residuals: FloatArray, hypothesis: Hypothesis) -> BoolArray:
    """Exclude the points where the design fits `data` exactly, so that the residuals are only rounding errors."""
    error_weights, column_weights = hypothesis.contrast.error_weights, hypothesis.column_weights
    epsilon = float(np.finfo(np.float32).eps) if data.dtype == np.float32 else (50 + len(data)) * 2.0**-52
    magnitudes = np.einsum("nip,nip->ip", data, data, dtype=float, casting="same_kind") * error_weights.max()
    if column_weights is not None:
        magnitudes = column_weights.T**2 @ magnitudes
    variances = np.einsum("n,nip,nip->ip", error_weights, residuals, residuals)
    has_variance = variances > np.maximum(epsilon**2 * magnitudes, 1e-290)
    if not hypothesis.is_multivariate:
        return np.asarray(has_variance.any(axis=0))
    error = sum_products(residuals * np.sqrt(error_weights)[:, None, None], True)
    return np.asarray(has_variance.all(axis=0) & has_full_rank(error))


def _select_points(values: Array, is_selected: BoolArray) -> Array:
    return values if is_selected.all() else np.compress(is_selected, values, axis=-1)


def _rotate_to_principal_components(residuals: FloatArray, error: FloatArray) -> list[FloatArray]:
    """Split vectors into uncorrelated components of shape `(image, 1, point)`, which count equally in the test."""
    covariance = error.sum(axis=-1)
    scales = np.diag(covariance) ** -0.5
    axes = np.linalg.eigh(covariance * scales * scales[:, None]).eigenvectors.T * scales
    return [axis[None] @ residuals for axis in axes]


def _estimate_field(hypothesis: Hypothesis, components: list[FloatArray], lkc: FloatArray) -> Field:
    """Approximate the null distribution under unequal variances or non-sphericity."""
    contrast, variate_count = hypothesis.contrast, len(components)
    residuals = np.concatenate(components, axis=-1) if variate_count > 1 else components[0]
    probability = _MATCHED_ALPHA / np.clip(np.abs(lkc).sum(), 1, components[0].shape[-1])
    k, df = estimate_dfs(contrast, residuals, variate_count, probability)
    if round(df, 2) <= variate_count - 1:
        raise OptionError(
            f"Too few degrees of freedom: unequal covariances leave {df:.3g} for {variate_count} components. "
            "Use fewer components, or set {equal_variance}.",
            equal_variance=True,
        )
    return hypothesis.build_field(variate_count, round(k, 2), round(df, 2))


def _add_permutations(
    findings: Findings, sampler: FreedmanLaneSampler, settings: InferenceSettings
) -> Findings:
    level = np.inf if findings.cluster_threshold is None else findings.cluster_threshold
    search = ClusterSearch(
        findings.region, findings.field, level, settings.two_sided, settings.correction == "tfce"
    )
    distribution = run_permutations(sampler, search, settings.permutation_count, settings.alpha, settings.rng)
    notes, subject_count = findings.notes, len(sampler.null_residuals)
    min_pvalue = 0.5**subject_count * (1 if findings.field.symmetric and not settings.two_sided else 2)
    if sampler.flips_signs and min_pvalue > settings.alpha:
        notes += (
            f"Sign flips of {subject_count} subjects cannot give a p-value below about {min_pvalue:.2g}.",
        )
    return dataclasses.replace(findings, permutations=distribution, notes=notes)
