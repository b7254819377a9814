"""The multiplier bootstrap of the Cramér-von Mises statistic (Kojadinovic, Yan and Holmes 2011).

To first order the difference between the empirical and the fitted copula is a sum over rows, which random multipliers
replicate without refitting. The copula's derivatives are the fitted model's, since ties prevent estimating them.
"""

import math
from dataclasses import dataclass

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.vines.vine import Vine
from sklar.inference.hypothesis_tests.distance import has_closed_form_cdf
from sklar.inference.hypothesis_tests.ranks import ColumnGroup, RankTable, sum_dominated_weights
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.regression.covariance import compute_rank_influence
from sklar.inference.regression.likelihood import CopulaLikelihood
from sklar.numerics.differences import compute_partial_jacobian
from sklar.numerics.folded import above, below
from sklar.numerics.optimize import is_on_boundary
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.types import BoolArray, FloatArray, IntArray

_MAX_PARAMETER_COUNT = 70
_MULTIPLIERS_PER_TASK = 2**18


@dataclass(frozen=True)
class _LinearizedPair:
    """Two columns' ranks, and the copula's derivatives there in each argument and in each coordinate.

    Two terms of order 1 / n keep the replicates from being too small, which would reject a true model too often.
    `self_term` is a row's contribution at its own point, which is certain whatever its multiplier. `rank_offset`
    accounts for evaluating the model at rank / (n + 1), but the empirical copula at rank / n.
    """

    ranks: IntArray
    argument_derivatives: FloatArray
    parameter_derivatives: FloatArray
    self_term: FloatArray
    rank_offset: FloatArray

    def compute_statistics(self, multipliers: FloatArray, estimation_errors: FloatArray) -> FloatArray:
        process = sum_dominated_weights(self.ranks, multipliers, self.ranks)
        for ranks, derivative in zip(self.ranks, self.argument_derivatives, strict=True):
            process -= derivative[:, None] * np.cumsum(multipliers[np.argsort(ranks)], axis=0)[ranks - 1]
        process += self.self_term[:, None] * (1 - multipliers) + self.rank_offset[:, None]
        process = process / len(process) - self.parameter_derivatives.T @ estimation_errors
        return np.einsum("ik,ik->k", process, process)


def validate_multiplier_model(model: Copula, fixed: tuple[str, ...], is_discrete: BoolArray) -> None:
    """Reject a model that cannot be linearised."""
    is_violated = {
        "a closed form for the copula of each pair": isinstance(model, Vine)
        or not has_closed_form_cdf(model, 2),
        "a density": not model.has_density,
        "two columns, or few ties": model.dim > 2 and is_discrete.any(),
        f"at most {_MAX_PARAMETER_COUNT} parameters": ParameterSpace(model, fixed).low.size
        > _MAX_PARAMETER_COUNT,
    }
    for requirement, violated in is_violated.items():
        if violated:
            raise ValueError(f"The multiplier test needs {requirement}: use method='bootstrap'.")


def sample_multiplier_statistics(
    ranks: RankTable,
    is_discrete: BoolArray,
    space: ParameterSpace,
    groups: list[ColumnGroup],
    count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Draw `count` replicates of the statistic. `space.template` is the maximum likelihood estimate."""
    is_interior = ~is_on_boundary(space.start, space.low + 1e-6, space.high - 1e-6)
    likelihood = CopulaLikelihood(ranks.to_observations(is_discrete), space)
    influence, _ = compute_rank_influence(likelihood, space.start, is_interior)
    if not np.isfinite(influence).all():
        raise ValueError("The likelihood has no smooth maximum to linearise: use method='bootstrap'.")
    pairs = [_linearize_pair(ranks, is_discrete, space, is_interior, group) for group in groups]
    batch_size = int(np.clip(_MULTIPLIERS_PER_TASK // ranks.row_count, 1, 100))

    def run_batch(rng: np.random.Generator) -> FloatArray:
        multipliers = rng.standard_normal((ranks.row_count, batch_size))
        multipliers -= multipliers.mean(axis=0)
        estimation_errors = influence @ multipliers
        return np.sum([pair.compute_statistics(multipliers, estimation_errors) for pair in pairs], axis=0)

    return np.concatenate(run_replicates(run_batch, math.ceil(count / batch_size), rng, "Multipliers"))[
        :count
    ]


def _linearize_pair(
    ranks: RankTable,
    is_discrete: BoolArray,
    space: ParameterSpace,
    is_interior: BoolArray,
    group: ColumnGroup,
) -> _LinearizedPair:
    u, v = points = ranks.to_evaluation_points(is_discrete)[group]
    pair = space.template.marginal(group)
    derivatives = below(np.array([pair.folded.h(u, v), pair.marginal([1, 0]).folded.h(v, u)]))

    def compute_cdf(point: FloatArray) -> FloatArray:
        return space.to_model(point).marginal(group).folded.cdf(u, v)

    jacobian = compute_partial_jacobian(compute_cdf, space.start, is_interior, space.low, space.high).reshape(
        -1, ranks.row_count
    )
    self_term = 1 - pair.folded.cdf(u, v) - (derivatives * above(points)).sum(axis=0)
    rank_offset = (derivatives * below(points))[~is_discrete[group]].sum(axis=0)
    return _LinearizedPair(ranks.upper[group], derivatives, jacobian, self_term, rank_offset)
