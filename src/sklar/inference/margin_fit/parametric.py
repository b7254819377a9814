"""Maximum likelihood for the built-in families, from exact, rounded and censored values."""

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.inference.margin_fit.likelihood import FamilyFit, GroupedData, MarginLikelihood
from sklar.inference.margin_fit.structure import MarginStructure
from sklar.margins import Margin, ParametricMargin, Truncated
from sklar.margins.families import FAMILIES
from sklar.numerics.folded import subtract_folded
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.frequency_table import FrequencyTable

_MIN_RELATIVE_RANGE = 1e-3


def list_candidate_families(structure: MarginStructure) -> list[str]:
    """List the families whose support suits the remainder of a column."""
    minimum, maximum = structure.remainder.values[[0, -1]]
    # Far from 0 a positive family is a normal one, with shapes so large that its density is lost to cancellation.
    is_non_negative = structure.lower > -np.inf and 0 <= minimum <= (1 - _MIN_RELATIVE_RANGE) * maximum
    return [
        name
        for name, family in FAMILIES.items()
        if (is_non_negative or family.support[0] < 0)
        and (structure.step == 1 or not family.is_discrete)
        and (structure.proportion_scale is not None or name != "beta")
    ]


def fit_families(
    column: Column,
    structure: MarginStructure,
    families: list[str],
    max_bin_count: int = 500,
    tolerance: float = 1e-4,
) -> list[FamilyFit]:
    """Fit each family to the remainder of a column, and sort the successful fits by BIC."""
    fits = [
        each.maximize(tolerance) for each in create_likelihoods(column, structure, families, max_bin_count)
    ]
    return sorted(
        (fit for fit in fits if np.isfinite(fit.loglik)),
        key=lambda fit: compute_penalty(fit.likelihood, structure) - fit.loglik,
    )


@np.errstate(all="ignore")
def create_likelihoods(
    column: Column, structure: MarginStructure, families: list[str], max_bin_count: int
) -> list[MarginLikelihood]:
    """Return the likelihood of the remainder under each family for which its moments give valid starting values."""
    if not families:
        return []
    data, starts = group_observations(column, structure, max_bin_count), _estimate_by_moments(structure)
    return [
        MarginLikelihood(name, ParametricMargin(name, starts[name]), data, structure.lower, structure.upper)
        for name in families
        if all(FAMILIES[name].domains[key].low < value < np.inf for key, value in starts[name].items())
    ]


def compute_penalty(likelihood: MarginLikelihood, structure: MarginStructure) -> float:
    """Compute what BIC subtracts from a family's log-likelihood, less a preference for the usual families."""
    # Many families approximate a narrow normal or small counts, which they should not displace by chance.
    is_count_model = likelihood.start.kind == "discrete" and structure.remainder.values[0] <= 1
    reduction = 3 if is_count_model else likelihood.family == "norm"
    return float(
        len(likelihood.start.parameter_domains) * np.log(likelihood.data.counts.sum()) / 2 - reduction
    )


def truncate_to_bounds(margin: Margin, structure: MarginStructure, min_mass: float = 0.0) -> Margin | None:
    """Truncate `margin` to the structure's bounds. Return `None` if at most `min_mass` lies within them."""
    support_lower, support_upper = margin.support()
    lower = structure.lower if structure.lower > support_lower else -np.inf
    upper = structure.upper if structure.upper < support_upper else np.inf
    if not subtract_folded(margin.to_folded(upper), margin.to_folded(lower)) > min_mass:
        return None
    return Truncated(margin, lower, upper) if np.isfinite([lower, upper]).any() else margin


def group_observations(column: Column, structure: MarginStructure, max_bin_count: int) -> GroupedData:
    """Group the remainder's exact, rounded and censored values into points and intervals."""
    censored, masses = column.censored_intervals, structure.point_masses.values
    # An interval that contains a point mass cannot be assigned to the remainder, so use the redistributed counts.
    contains_mass = masses.searchsorted(censored.lower, "right") < masses.searchsorted(
        censored.upper, "right"
    )
    if not censored.lower.size or contains_mass.any():
        return _bin_values(structure.remainder, structure, max_bin_count)
    bounds = np.clip([censored.lower, censored.upper], structure.lower, structure.upper)
    (lower, upper), counts = np.unique(bounds, axis=1, return_counts=True)
    if len(exact := column.frequencies[~np.isin(column.frequencies.values, masses)]):
        bins, bin_counts = _bin_values(exact, structure, max_bin_count)
        lower, upper, counts = np.r_[lower, bins.lower], np.r_[upper, bins.upper], np.r_[counts, bin_counts]
    return GroupedData(IntervalData(lower, upper), counts)


def _bin_values(frequencies: FrequencyTable, structure: MarginStructure, max_bin_count: int) -> GroupedData:
    """Group values into at most `max_bin_count` bins, so that the fitting time does not grow with the row count."""
    step, values = structure.step, frequencies.values
    first = frequencies.find_bin_starts(max_bin_count)
    last = np.r_[first[1:], len(frequencies)] - 1
    lower, upper, centers = values[first] - step / 2, values[last] + step / 2, values[(first + last) // 2]
    # A density is far cheaper than a difference of the cdf, and as accurate for a narrow bin.
    iqr = np.ptp(frequencies.quantile([0.25, 0.75]))
    local_scale = np.minimum(iqr, np.minimum(lower - structure.lower, structure.upper - upper))
    is_narrow = ~((step > 0) & (upper - lower > local_scale / 20))
    bins = IntervalData(lower, upper).replace_with_points(is_narrow, centers)
    return GroupedData(bins, np.add.reduceat(frequencies.counts, first))


def _estimate_by_moments(structure: MarginStructure) -> dict[str, dict[str, float]]:
    """Compute each family's starting values, from the moments of the values or of their logarithms."""
    remainder = structure.remainder
    bin_starts = remainder.find_bin_starts(1000)
    x, weights = remainder.values[bin_starts], np.add.reduceat(remainder.counts, bin_starts)

    def compute_mean_and_sd(values: FloatArray) -> tuple[float, float]:
        mean = np.float64(np.average(values, weights=weights))
        return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights))

    mean, sd = compute_mean_and_sd(x)
    log_mean, log_sd = compute_mean_and_sd(np.log(np.maximum(x, structure.step / 4)))
    q1, median, q3 = remainder.quantile([0.25, 0.5, 0.75])
    robust_sd, geometric_mean = min(sd, (q3 - q1) / 1.35 or sd), np.exp(log_mean)
    overdispersed_variance = max(sd**2, 1.1 * mean)
    proportion, proportion_sd = np.divide([mean, sd], structure.proportion_scale or 1.0)
    concentration = max(proportion * (1 - proportion) / proportion_sd**2 - 1, 0.1)
    return {
        "norm": {"loc": mean, "scale": sd},
        "logistic": {"loc": median, "scale": 0.55 * sd},
        "t": {"df": 5.0, "loc": median, "scale": 0.9 * robust_sd},
        "gumbel_r": {"loc": mean - 0.45 * sd, "scale": 0.78 * sd},
        "genextreme": {"c": 0.0, "loc": median - 0.3 * robust_sd, "scale": 0.78 * sd},
        "expon": {"scale": mean},
        "lognorm": {"s": log_sd, "scale": geometric_mean},
        "gamma": {"a": (mean / sd) ** 2, "scale": sd / mean * sd},
        "weibull_min": {"c": 1.28 / log_sd, "scale": geometric_mean * np.exp(0.45 * log_sd)},
        "lomax": {"c": 2.0, "scale": 2.7 * geometric_mean},
        "fisk": {"c": 1.8 / log_sd, "scale": geometric_mean},
        "beta": {
            "a": proportion * concentration,
            "b": (1 - proportion) * concentration,
            "scale": structure.proportion_scale or 1.0,
        },
        "poisson": {"mu": mean},
        "nbinom": {"n": mean**2 / (overdispersed_variance - mean), "p": mean / overdispersed_variance},
    }
