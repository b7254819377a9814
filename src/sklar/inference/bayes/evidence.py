"""The marginal likelihood of a copula family under its default prior."""

import numpy as np

from sklar.copulas.base import Copula
from sklar.inference.bayes.density import PosteriorDensity
from sklar.inference.bayes.quadrature import MAX_QUADRATURE_DIM, integrate_posterior
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import Bounds, ParameterSpace
from sklar.inference.regression.likelihood import CopulaLikelihood


def compute_log_evidence(
    data: Observations, estimate: Copula, bounds: Bounds, rng: np.random.Generator
) -> float:
    """Compute the log-evidence of the family whose maximum likelihood member is `estimate`."""
    with np.errstate(all="ignore"):
        density = PosteriorDensity(CopulaLikelihood(data, ParameterSpace(estimate, bounds=bounds)), None)
        if not density.low.size:
            return data.compute_loglik(estimate)
        mode = density.find_mode()
        if mode.size <= MAX_QUADRATURE_DIM and (sample := integrate_posterior(density, mode)).converged:
            return sample.log_evidence
        from sklar.inference.bayes.sampling import estimate_log_evidence  # emcee is slow to import

        return estimate_log_evidence(density, mode, rng)
