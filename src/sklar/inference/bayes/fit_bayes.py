"""Bayesian estimation of a copula, with or without parametric margins."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.rotated import format_family_name
from sklar.core.validation import validate_integer, validate_positive
from sklar.inference.bayes.density import PosteriorDensity, PriorSpec
from sklar.inference.bayes.posterior import Posterior
from sklar.inference.bayes.quadrature import MAX_QUADRATURE_DIM, WeightedPosteriorSample, integrate_posterior
from sklar.inference.families import Family, create_parametric_template
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import ParameterSpace, select_parameter_names, validate_fixed
from sklar.inference.parameter_vectors import Params, flatten_params, unflatten_params
from sklar.inference.pseudo_observations import pseudo_intervals
from sklar.inference.refit import create_likelihood_estimator
from sklar.inference.regression.covariance import compute_rank_influence
from sklar.inference.regression.likelihood import CopulaLikelihood, Likelihood
from sklar.inference.ties import create_observations
from sklar.joint.distribution import Joint
from sklar.numerics.optimize import is_on_boundary
from sklar.numerics.types import FloatArray, Seed


def fit_bayes(
    data: ArrayLike,
    family: Family,
    margins: Any = None,
    *,
    prior: PriorSpec = None,
    fixed: Mapping[str, Any] | None = None,
    lower: ArrayLike | None = None,
    censored: Mapping[Any, Any] | None = None,
    power: float | None = None,
    draws: int = 1000,
    rng: Seed = None,
) -> Posterior:
    """Compute the posterior of a copula's parameters: by quadrature for one or two, and by MCMC for more.

    Args:
        data: Rows of shape `(rows, dim)` on the copula scale or, with `margins`, raw ones.
        family: A copula class, or any copula as a template.
        margins: The margins, as in `fit_joint`. Their parameters are included in the posterior.
        prior: SciPy distributions by parameter name, or `{"tau": distribution}`; each is truncated to the family's
            range. Or a function from a dict of the free parameters to their log-density. By default Kendall's tau is
            uniform over the family's range.
        fixed: Values of parameters that are not to be estimated, by name.
        lower: Lower bounds of interval observations, as in `fit_copula`. Not with `margins`.
        censored: The censored columns, as in `fit_joint`. Only with `margins`.
        power: The exponent of the likelihood, in (0, 1]. The default is 1 unless the data are ranks; then it matches
            the posterior's spread to the rank-corrected standard errors.
        draws: The effective sample size that MCMC must reach, from 100 to 10,000.
        rng: A seed or generator, for MCMC.

    Returns:
        The posterior, with its summaries and the log-evidence.

    Raises:
        ValueError: If an argument is invalid, the number of free parameters is not from 1 to 50, or the prior excludes
            every value that could have produced the data.
    """
    if power is not None and validate_positive(power, "power") > 1:
        raise ValueError(f"power must be above 0 and at most 1, not {power!r}.")
    draws = validate_integer(draws, "draws", 100, 10_000)
    if (censored if margins is None else lower) is not None:
        raise ValueError("censored= is for raw data with margins=, and lower= for rows on the copula scale.")
    with np.errstate(all="ignore"):
        likelihood, columns = _create_likelihood(
            data, family, margins, validate_fixed(fixed), lower, censored
        )
        if not likelihood.start.size:
            raise ValueError(
                "There is no free parameter to have a posterior; the likelihood is the evidence."
            )
        density = PosteriorDensity(likelihood, prior)
        power = _compute_rank_adjustment(likelihood) if power is None else power
        mode = density.find_mode(power)
        sample = _approximate_posterior(density, mode, power, draws, np.random.default_rng(rng))
        return _create_posterior(density, mode, sample, power, columns)


def _create_likelihood(
    data: ArrayLike,
    family: Family,
    margins: Any,
    fixed: Params,
    lower: ArrayLike | None,
    censored: Mapping[Any, Any] | None,
) -> tuple[Likelihood, Sequence[Hashable] | None]:
    """Return a likelihood that starts at a point estimate, and the column names."""
    if margins is None:
        rows = create_observations(data, lower)
        template = create_parametric_template(family, rows.dim).with_params(**fixed)
        model = create_likelihood_estimator(template, fixed).fit(rows).model
        return CopulaLikelihood(rows, ParameterSpace(model, fixed)), rows.names
    from sklar.inference.regression.fit_joint import estimate_by_ifm  # pandas is slow to import

    estimate = estimate_by_ifm(data, family, margins, censored, fixed)
    estimate.likelihood.start = estimate.point
    return estimate.likelihood, [column.name for column in estimate.likelihood.columns]


def _compute_rank_adjustment(likelihood: Likelihood) -> float:
    """Compute the magnitude adjustment of Ribatet, Cooley and Davison (2012) from the rank-corrected sandwich.

    The pseudo-likelihood treats ranks as exact probabilities, and so overstates the information in them.
    """
    if not isinstance(likelihood, CopulaLikelihood) or not _is_rank_transformed(likelihood.data):
        return 1.0
    is_interior = ~is_on_boundary(likelihood.start, likelihood.low + 1e-6, likelihood.high - 1e-6)
    influence, hessian = compute_rank_influence(likelihood, likelihood.start, is_interior)
    inflation = -np.trace(hessian @ influence @ influence.T) / max(is_interior.sum(), 1)
    return float(1 / inflation) if inflation > 1 else 1.0


def _is_rank_transformed(data: Observations) -> bool:
    u, discrete = data.to_probabilities().T, np.flatnonzero(data.is_censored_column).tolist()
    return np.allclose(u, pseudo_intervals(u, discrete)[1], rtol=0, atol=1 / data.row_count, equal_nan=True)


def _approximate_posterior(
    density: PosteriorDensity, mode: FloatArray, power: float, min_ess: int, rng: np.random.Generator
) -> WeightedPosteriorSample:
    if mode.size <= MAX_QUADRATURE_DIM and (sample := integrate_posterior(density, mode, power)).converged:
        untempered = sample if power == 1 else integrate_posterior(density, density.find_mode())
        return replace(sample, log_evidence=untempered.log_evidence, evidence_error=untempered.evidence_error)
    from sklar.inference.bayes.sampling import sample_posterior  # emcee is slow to import

    return sample_posterior(density, mode, power, min_ess, rng)


def _create_posterior(
    density: PosteriorDensity,
    mode: FloatArray,
    sample: WeightedPosteriorSample,
    power: float,
    columns: Sequence[Hashable] | None,
) -> Posterior:
    likelihood, optimum = density.likelihood, density.find_map_estimate(mode, power)
    map_params, model = likelihood.to_params(optimum.point), likelihood.to_model(optimum.point)
    name = format_family_name(model.copula if isinstance(model, Joint) else model)
    method = "quadrature" if sample.rhat is None else "sampling"
    return Posterior(
        f"{name}, posterior from {likelihood.row_count:,} rows by {method}",
        model,
        map_params,
        np.array([flatten_params(likelihood.to_params(point)) for point in sample.points]),
        sample.weights,
        np.nan
        if density.has_data_dependent_prior
        else sample.log_evidence,  # such a prior invalidates the evidence
        sample.evidence_error,
        density.prior_descriptions,
        power,
        sample.converged and optimum.converged,
        select_parameter_names(
            likelihood.coordinate_names, is_on_boundary(optimum.point, density.low, density.high)
        ),
        None if sample.rhat is None else unflatten_params(sample.rhat, map_params),
        None if sample.ess is None else unflatten_params(sample.ess, map_params),
        columns,
    )
