"""Imputation of one column by regression on the others, with residuals drawn from similar rows.

The column's normal score is regressed on features of the other columns. A missing score is its predicted mean plus
the residual of a donor, an observed row with a similar mean. So errors need not be normal or of constant variance,
and the regression still extrapolates where no row is observed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from sklar.inference.imputation.features import FeatureEncoder, select_features
from sklar.margins import Margin
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.column import Column

_LINK_KNOT_LEVELS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
_TAIL_ANCHOR_LEVELS = (0.5, 0.85, 0.98)
_GIBBS_SWEEP_COUNT = 20
_MIN_GIBBS_TIE_PROBABILITY = 0.02
_MIN_SCALE, _MAX_LOG_SCALE_RATIO = 1e-6, 0.5
_JITTER_FRACTION = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MIN_TAIL_COUNT = 0.02  # no imputed value is so extreme that fewer rows than this are expected beyond it


class DonorImputer:
    """Imputes a column under any estimate of its margin, always with the same random numbers.

    Args:
        column: The incomplete column.
        margin: The margin of its observed values, under which the features are selected.
        encoder: The features of all columns.
        rows: The sample that supplies the regression and the donors.
        allowed: A mask of the features that may be selected.
        required: A mask of the features that predict missingness. Omitting one would bias the imputations, so the
            linear ones are selected first.
        rng: The source of randomness.
    """

    def __init__(
        self,
        column: Column,
        margin: Margin,
        encoder: FeatureEncoder,
        rows: IntArray,
        allowed: BoolArray,
        required: BoolArray,
        rng: np.random.Generator,
    ) -> None:
        self.column, self._encoder, self._rows = column, encoder, rows
        is_missing = np.isnan(column.values[rows])
        self._donor_rows = rng.permutation(rows[~is_missing])
        self._seed = int(rng.integers(2**63))
        # Labels have no order to regress, so their donors are matched on the propensity to be missing.
        self._regression_rows = rows if column.schema.is_nominal else self._donor_rows
        candidates = np.flatnonzero(allowed)
        features = encoder.encode_rows(self._regression_rows, candidates)
        is_forced = (required & ~encoder.is_nonlinear)[candidates]
        selected = select_features(features, self._sample_targets(margin, features[:0], rng), is_forced)
        self._features, self._design = candidates[selected], features[selected]

    def impute_sample(self, margin: Margin) -> Column:
        """Return the sampled rows of the column, completed."""
        return self._impute_rows(self._rows, margin)

    def impute_column(self, margin: Margin) -> Column:
        """Return all rows of the column, completed."""
        return self._impute_rows(np.arange(self.column.values.size), margin)

    def _sample_targets(self, margin: Margin, design: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the missingness indicator of a nominal column, or else the donors' normal scores.

        The score of a tied or censored value is latent, and is Gibbs sampled under the regression on `design`.
        """
        donors = self.column.select_rows(self._regression_rows)
        if self.column.schema.is_nominal:
            return np.isnan(donors.values).astype(float)
        lower, upper = margin.cdf_left(donors.values), margin.cdf(donors.values)
        if donors.censored.any():
            bounds = donors.censored_intervals
            lower[donors.censored], upper[donors.censored] = (
                margin.cdf(bounds.lower),
                margin.cdf(bounds.upper),
            )
        scores = special.ndtri(self._clip_probabilities(lower + rng.random(lower.size) * (upper - lower)))
        is_latent = upper - lower > _MIN_GIBBS_TIE_PROBABILITY
        bounds = special.ndtri(self._clip_probabilities(np.array([lower, upper])[:, is_latent]))
        for _ in range(_GIBBS_SWEEP_COUNT if is_latent.any() and len(design) else 0):
            residuals = scores - (_fit_slopes(design, scores) * design).sum(axis=0)
            means, scale = (scores - residuals + residuals.mean())[is_latent], residuals.std() + _MIN_SCALE
            start, stop = special.ndtr((bounds - means) / scale)
            draws = means + scale * special.ndtri(start + rng.random(means.size) * (stop - start))
            scores[is_latent] = np.clip(draws, *bounds)
        return scores

    def _clip_probabilities(self, probabilities: FloatArray) -> FloatArray:
        limit = _MIN_TAIL_COUNT / self.column.values.size
        return np.clip(probabilities, limit, 1 - limit)

    def _impute_rows(self, rows: IntArray, margin: Margin) -> Column:
        column, rng = self.column.select_rows(rows), np.random.default_rng(self._seed)
        targets = self._sample_targets(margin, self._design, rng)
        is_missing, is_nominal = np.isnan(column.values), self.column.schema.is_nominal
        slopes = _fit_slopes(self._design, targets)
        donor_means, means = (
            (slopes * self._encoder.encode_rows(indices, self._features)).sum(axis=0)
            for indices in (self._donor_rows, rows[is_missing])
        )
        # A residual is adjusted for the distance to its donor and a label is not, so labels need nearer donors.
        pool_size = self._donor_rows.size ** (1 / 3 if is_nominal else 2 / 3)
        donors = _match_donors(donor_means, means, pool_size, rng)
        values = column.values.copy()
        if is_nominal:
            values[is_missing] = self.column.values[self._donor_rows[donors]]
        else:
            scores = _transfer_residuals(targets, donor_means, means, donors, rng)
            observed = self.column.values[self._donor_rows]
            lowest = margin.cdf(-_bound_upper_tail(-observed, -targets, -scores))
            highest = margin.cdf(_bound_upper_tail(observed, targets, scores))
            probabilities = np.clip(special.ndtr(scores), lowest, highest)
            values[is_missing] = margin.ppf(self._clip_probabilities(probabilities))
        intervals = column.intervals and column.intervals.replace_with_points(is_missing, values)
        return replace(column, values=values, intervals=intervals)


def _fit_slopes(design: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the least-squares slopes of a regression with an intercept, of shape `(features, 1)`."""
    centered = design - design.mean(axis=1, keepdims=True)
    return np.linalg.solve(centered @ centered.T, centered @ targets)[:, None]


def _fit_spline(
    means: FloatArray, targets: FloatArray, has_slope: bool
) -> Callable[[FloatArray], FloatArray]:
    """Fit a linear spline of the predicted mean, so that extrapolation follows the slope of the nearest rows."""
    knots = np.quantile(means, _LINK_KNOT_LEVELS)[:, None]

    def evaluate_basis(x: FloatArray) -> FloatArray:
        return np.vstack([x, np.maximum(x - knots, 0)])

    basis = evaluate_basis(means)
    selected = select_features(basis, targets, (np.arange(len(basis)) == 0) & has_slope)
    slopes = _fit_slopes(basis[selected], targets)
    return lambda x: (slopes * evaluate_basis(x)[selected]).sum(axis=0)


def _transfer_residuals(
    targets: FloatArray,
    donor_means: FloatArray,
    means: FloatArray,
    donors: IntArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return a score for each of `means`: its expected value, plus its donor's residual on the recipient's scale."""
    link = _fit_spline(donor_means, targets, has_slope=True)
    intercept = (targets - link(donor_means)).mean()
    residuals = targets - link(donor_means) - intercept
    jitter_scale = _JITTER_FRACTION * residuals.std() + _MIN_SCALE
    log_scale = _fit_spline(donor_means, np.log(np.abs(residuals) + jitter_scale), has_slope=False)
    ratios = np.exp(np.minimum(log_scale(means) - log_scale(donor_means)[donors], _MAX_LOG_SCALE_RATIO))
    # Without jitter a donor's value could be copied, and the margin would store it as one that rows share.
    return intercept + link(means) + ratios * rng.normal(residuals[donors], jitter_scale)


def _bound_upper_tail(observed: FloatArray, observed_scores: FloatArray, scores: FloatArray) -> FloatArray:
    """Bound the value at each of `scores` by a log-normal continuation of the observed values.

    No data constrain the margin beyond them, so without a bound EM could make its tail heavier at each iteration.
    """
    median, inner, outer = np.quantile(observed, _TAIL_ANCHOR_LEVELS)
    _, inner_score, outer_score = np.quantile(observed_scores, _TAIL_ANCHOR_LEVELS)
    if not (median < inner < outer and inner_score < outer_score):
        return np.full(scores.size, np.inf)
    exponents = np.maximum(scores - outer_score, 0) / (outer_score - inner_score)
    return median + (outer - median) * ((outer - median) / (inner - median)) ** exponents


def _match_donors(
    donor_means: FloatArray, means: FloatArray, pool_size: float, rng: np.random.Generator
) -> IntArray:
    """Draw for each of `means` the index of a donor: one with the same mean, or one of the `pool_size` nearest."""
    order = np.argsort(donor_means, kind="stable")
    start, stop = (donor_means[order].searchsorted(means, side) for side in ("left", "right"))
    widths = np.where(stop - start >= np.sqrt(pool_size), stop - start, pool_size)
    first = np.clip((start + stop - widths) / 2, 0, order.size - widths)
    # A low-discrepancy sequence uses neighbouring donors evenly, which reduces the Monte Carlo error.
    fractions = np.empty(means.size)
    fractions[np.argsort(means, kind="stable")] = (rng.random() + _GOLDEN_RATIO * np.arange(means.size)) % 1
    return order[np.minimum((first + fractions * widths).astype(int), order.size - 1)]
