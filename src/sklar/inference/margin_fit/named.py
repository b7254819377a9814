"""Fitting a margin of a specified family."""

from typing import Any

import numpy as np

from sklar.core.errors import OptionError
from sklar.inference.margin_fit.censoring import infer_censored_structure
from sklar.inference.margin_fit.domain import MIN_SHARED_COUNT, Domain, infer_domain
from sklar.inference.margin_fit.parametric import fit_families, truncate_to_bounds
from sklar.inference.margin_fit.posterior import MarginPosterior
from sklar.inference.margin_fit.result import MarginChoice
from sklar.inference.margin_fit.semiparametric import fit_smooth_base
from sklar.inference.margin_fit.structure import MarginStructure, detect_point_masses, infer_structure
from sklar.margins import EmpiricalMargin, KernelDensity, Margin, as_margin
from sklar.margins.families import FAMILIES
from sklar.schema.column import Column

type MarginSpec = str | Margin | Any  # SciPy's families and distributions have no public common base

NONPARAMETRIC_FAMILIES = ("empirical", "kernel", "semiparametric")
_MIN_DISTINCT_FOR_SEMIPARAMETRIC = 4
# The minimum exceeds the threshold by more than this many mean spacings with probability exp(-5), or 0.7%.
_MAX_SPACINGS_TO_THRESHOLD = 5
_REASON = "specified family"
_FAMILY_ALIASES = {family.label.lower(): name for name, family in FAMILIES.items()} | {
    "gaussian": "norm",
    "student": "t",
    "log-normal": "lognorm",
    "loglogistic": "fisk",
    "kde": "kernel",
    "nonparametric": "semiparametric",
}


def fit_named_margin(column: Column, spec: MarginSpec) -> MarginChoice:
    """Fit a family, given by name or as a SciPy family. A distribution with parameters is only validated."""
    if not isinstance(spec, str) and not is_scipy_family(spec):
        return _validate_fixed_margin(column, as_margin(spec))
    scipy_family: Any = None if isinstance(spec, str) else spec
    name = _FAMILY_ALIASES.get(spec.lower(), spec.lower()) if isinstance(spec, str) else scipy_family.name
    structure = _infer_column_structure(column, with_point_masses=name == "semiparametric")
    remainder = structure.remainder
    base: Margin
    if name == "empirical" or (
        name == "semiparametric" and len(remainder) < _MIN_DISTINCT_FOR_SEMIPARAMETRIC
    ):
        frequencies = (
            structure.merge_frequencies()
            if column.censored.any() or column.schema.step
            else column.frequencies
        )
        margin: Margin = EmpiricalMargin(frequencies.values, frequencies.counts)
        return MarginChoice(
            column.name,
            margin,
            "empirical",
            _REASON,
            structure.domain.step,
            posterior=MarginPosterior(column),
        )
    if len(remainder) < 2:
        raise ValueError(f"Column {column.name!r} has too few distinct values for {name}: use 'empirical'.")
    if name == "semiparametric":
        base = fit_smooth_base(structure)
    elif name == "kernel":
        repeats = np.ceil(remainder.counts).astype(int)  # the bandwidth depends on the number of values
        values, weights = np.repeat([remainder.values, remainder.counts / repeats], repeats, axis=1)
        base = KernelDensity.fit(values, weights, lower=structure.lower, upper=structure.upper)
    elif name in FAMILIES:
        structure = _adapt_to_support(
            column, structure, name, *FAMILIES[name].support, FAMILIES[name].is_discrete
        )
        fits = fit_families(column, structure, [name], max_bin_count=20_000)
        if not fits:
            raise ValueError(
                f"The {name} family could not be fitted to column {column.name!r}: choose another."
            )
        base = fits[0].margin
    else:
        family = scipy_family or _get_scipy_family(name, column)
        has_negative_threshold = name == "genpareto" and remainder.values[0] < 0 and not column.censored.any()
        lower = 0 if family.a == 0 and not has_negative_threshold else -np.inf
        structure = _adapt_to_support(column, structure, name, lower, np.inf, False)
        base = _fit_scipy_family(family, column, structure)
    if name not in NONPARAMETRIC_FAMILIES:
        base = _truncate_to_declared_bounds(base, column, structure)
    margin, posterior = structure.build_margin(base), MarginPosterior(column, structure, name)
    return MarginChoice(column.name, margin, name, _REASON, structure.domain.step, posterior=posterior)


def is_scipy_family(spec: MarginSpec) -> bool:
    """Return whether `spec` is a SciPy family without parameters, without the slow import of `scipy.stats`."""
    return hasattr(spec, "freeze") and hasattr(spec, "numargs") and not hasattr(spec, "xk")


def _infer_column_structure(column: Column, with_point_masses: bool) -> MarginStructure:
    if column.censored.any():
        return infer_censored_structure(column, with_point_masses)
    domain = infer_domain(column)
    frequencies = domain.round_frequencies(column.frequencies)
    return infer_structure(frequencies, detect_point_masses(frequencies, domain) & with_point_masses, domain)


def _truncate_to_declared_bounds(base: Margin, column: Column, structure: MarginStructure) -> Margin:
    if column.schema.lower is None and column.schema.upper is None:
        return base
    if (truncated := truncate_to_bounds(base, structure)) is None:
        raise ValueError(f"{base!r} has no probability within the declared bounds of column {column.name!r}.")
    return truncated


def _adapt_to_support(
    column: Column, structure: MarginStructure, name: str, lower: float, upper: float, is_discrete: bool
) -> MarginStructure:
    """Replace the inferred bounds by the declared ones. Values on a bound of the family become point masses."""
    frequencies = structure.merge_frequencies()
    values = frequencies.values
    scale = structure.proportion_scale or (100.0 if 1 < values[-1] <= 100 else 1.0)
    upper *= scale
    if (is_invalid := (values < lower) | (values > upper) | (is_discrete & (values % 1 != 0))).any():
        raise OptionError(
            f"Column {column.name!r} has {values[is_invalid][0]:g}, which is outside the support of the {name} "
            "family: choose another family, or add the value to {missing} if it is a missing-value code.",
            missing=None,
        )
    is_point_mass = np.isin(values, [lower, upper]) & (not is_discrete)
    schema, remainder = column.schema, frequencies[~is_point_mass]
    domain = Domain(step=1.0 if is_discrete else structure.domain.step)
    domain = domain.restrict(
        -np.inf if schema.lower is None else schema.lower, np.inf if schema.upper is None else schema.upper
    )
    if not (is_discrete or structure.is_discrete) and domain.step and lower == 0:
        domain = domain.restrict(lower=domain.step)
    return MarginStructure(
        frequencies[is_point_mass], remainder, domain, is_discrete or structure.is_discrete, scale
    )


def _get_scipy_family(name: str, column: Column) -> Any:
    import scipy.stats

    if not is_scipy_family(family := getattr(scipy.stats, name, None)):
        raise ValueError(
            f"The margin of {column.name!r} must be one of {', '.join([*FAMILIES, *NONPARAMETRIC_FAMILIES])}, "
            f"or another family of scipy.stats, not {name!r}."
        )
    return family


def _fit_scipy_family(family: Any, column: Column, structure: MarginStructure) -> Margin:
    import scipy.stats

    if not isinstance(family, scipy.stats.rv_continuous):
        raise ValueError(
            f"The discrete family {family.name} cannot be fitted to {column.name!r}: "
            f"specify its parameters ({family.shapes})."
        )
    data = column.values[np.isin(column.values, structure.remainder.values) & ~column.censored]
    if column.censored.any():
        intervals = column.censored_intervals
        data = scipy.stats.CensoredData(data, interval=np.column_stack([intervals.lower, intervals.upper]))
    try:
        with np.errstate(all="ignore"):
            if family.name == "genpareto":
                threshold = _estimate_threshold(column, structure)
                scale = structure.remainder.quantile([0.5])[0] - threshold
                parameters = family.fit(data, 0.1, floc=threshold, scale=scale if scale > 0 else 1.0)
            else:
                parameters = family.fit(data, **({"floc": 0} if family.a >= 0 else {}))
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"Could not fit {family.name} to column {column.name!r}: {error}") from error
    return as_margin(family(*parameters))


def _estimate_threshold(column: Column, structure: MarginStructure) -> float:
    """Estimate the location of a generalised Pareto distribution as the roundest number just below the minimum.

    The maximum likelihood estimate is the minimum itself, which is biased upwards and is one row's value.
    """
    values, counts = structure.remainder.values, structure.remainder.counts
    minimum, declared, intervals = float(values[0]), column.schema.lower, column.censored_intervals
    lowest_end = intervals.lower[np.isfinite(intervals.upper)].min(initial=np.inf)
    if lowest_end < minimum:  # the true minimum is censored
        return max(float(lowest_end), float(declared or 0.0), 0.0)
    if len(values) < 2:
        return 0.0
    if counts[0] >= MIN_SHARED_COUNT:
        # A threshold at the minimum leaves it half a rounding interval, and so half the count of the next value.
        return minimum - (structure.step / 2 if counts[0] > 0.75 * counts[1] else 0.0)
    index = max(len(values) // 4, 1)
    mean_spacing = (values[index] - minimum) / counts[:index].sum()
    lowest = minimum - _MAX_SPACINGS_TO_THRESHOLD * mean_spacing
    if declared is not None and declared >= lowest:
        return float(declared)
    if lowest <= 0 < minimum:
        return 0.0
    # At most one multiple of the coarsest unit is in range, and at least one multiple of the finest.
    exponent = int(np.ceil(np.log10(minimum - lowest)))
    grid_steps = [factor * 10.0**exponent for factor in (1, 0.5, 0.1, 0.05)]
    candidates = (float(f"{(np.ceil(minimum / step - 1e-6) - 1) * step:.15g}") for step in grid_steps)
    return next((value for value in candidates if lowest <= value < minimum), float(lowest))


def _validate_fixed_margin(column: Column, margin: Margin) -> MarginChoice:
    if margin.batch_shape:
        raise ValueError(f"The margin of {column.name!r} must be one distribution, without array parameters.")
    values = column.frequencies.values
    if (is_invalid := margin.logpdf(values) == -np.inf).any():
        raise ValueError(
            f"Column {column.name!r} has {values[is_invalid][0]:g}, which is outside the support of {margin!r}."
        )
    return MarginChoice(column.name, margin, "given", "specified distribution")
