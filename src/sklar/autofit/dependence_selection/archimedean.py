"""Archimedean candidates for tied rows, by the exact likelihoods of pairs. Gaussian imputations hide their tails."""

from collections.abc import Sequence
from functools import partial

from sklar.copulas.archimedean import Archimedean
from sklar.copulas.base import Copula
from sklar.copulas.rotated import Rotated
from sklar.core.intervals import IntervalData
from sklar.inference.fit import Fit
from sklar.inference.maximum_likelihood import maximize_likelihood
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import ParameterSpace

_MAX_COMPARISON_ROWS = 2000
# Pairs barely distinguish some families, and binary pairs none, so whole rows decide among those within this deficit.
_MAX_PAIRWISE_DEFICIT = 10.0


def is_archimedean(copula: Copula) -> bool:
    """Test for an Archimedean copula, or a rotation of one."""
    return isinstance(copula.base if isinstance(copula, Rotated) else copula, Archimedean)


def fit_by_pairwise_likelihood(fits: Sequence[Fit], intervals: IntervalData) -> dict[int, Copula]:
    """Refit the families, and return by index those whose pairwise likelihood is at or near the highest."""
    data = Observations.from_table(intervals.upper.T, intervals.lower.T)
    sample, spaces = (
        data.subsample(_MAX_COMPARISON_ROWS),
        [ParameterSpace(f.model, (), f.bounds) for f in fits],
    )
    maximize_pairwise = partial(maximize_likelihood, row_logliks=Observations.compute_pairwise_row_logliks)
    optima = [maximize_pairwise(sample, space) for space in spaces]
    min_loglik = max(optimum.value for optimum in optima) - _MAX_PAIRWISE_DEFICIT
    return {
        index: space.to_model((optimum if sample is data else maximize_pairwise(data, space)).point)
        for index, (space, optimum) in enumerate(zip(spaces, optima, strict=True))
        if optimum.value > min_loglik
    }
