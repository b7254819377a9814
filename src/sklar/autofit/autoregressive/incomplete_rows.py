"""Estimation of a network from incomplete rows, and of the pattern of their missing cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklar.autofit.autoregressive.conditional import create_independent_conditional
from sklar.autofit.autoregressive.network import NetworkFit, fit_conditionals
from sklar.autofit.monte_carlo_em import run_monte_carlo_em
from sklar.autofit.policy import SelectionPolicy
from sklar.joint.autoregressive.imputation import impute_values
from sklar.joint.autoregressive.missingness import MissingnessModel
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.variables import Variable
from sklar.numerics.types import BoolArray, FloatArray, IntArray

_EM_PARTICLE_COUNT = 12
_MAX_EM_ITERATION_COUNT, _MISSING_FRACTION_PER_ITERATION = 4, 0.05


class CompletedFit(NamedTuple):
    """A network's fit, and the rows with their missing values drawn from it."""

    fit: NetworkFit
    values: FloatArray


def find_latent_cells(network: Network, is_missing: BoolArray) -> BoolArray:
    """Mark the missing cells that are drawn, and precede an observed one in sampling order. Only they need EM."""
    dependents = {rule.dependent for rule in network.constraints}
    is_drawn = np.array([name not in dependents for name in network.names])[:, None]
    return is_missing & is_drawn & np.logical_or.accumulate(~is_missing[::-1])[::-1]


def fit_network(
    template: Network, values: FloatArray, policy: SelectionPolicy, rng: np.random.Generator
) -> CompletedFit:
    """Fit `template` to `values`, of shape `(dim, rows)` with NaN for missing cells, by stochastic EM.

    All iterations but the last leave out the trees, which cost most.
    """
    is_missing = np.isnan(values)
    is_latent = find_latent_cells(template, is_missing)
    has_latent = is_latent.any(axis=0)
    latent_fraction = is_latent.mean(axis=1).max()
    iteration_count = min(_MAX_EM_ITERATION_COUNT, int(latent_fraction / _MISSING_FRACTION_PER_ITERATION))

    def impute(fit: NetworkFit) -> FloatArray:
        particle_count = 1 if fit.network is template else _EM_PARTICLE_COUNT
        completed = values.copy()
        # A missing cell after the last observed one is a direct draw.
        for rows, count in ((has_latent, particle_count), (~has_latent, 1)):
            completed[:, rows] = impute_values(
                fit.network, values[:, rows], "draw", count, rng, is_adaptive=False
            )
        return completed

    def refit(_: NetworkFit, completed: FloatArray, iteration: int) -> NetworkFit:
        is_target = ~is_missing | (is_latent & (iteration > 0))
        return fit_conditionals(
            template, completed, is_target, policy, rng, use_trees=iteration == iteration_count
        )

    fit = run_monte_carlo_em(NetworkFit(template, np.zeros(values.shape)), impute, refit, iteration_count + 1)
    return CompletedFit(fit, impute(fit))


def fit_missingness(
    network: Network,
    completed: FloatArray,
    masks: Sequence[BoolArray],
    rows: IntArray,
    policy: SelectionPolicy,
    rng: np.random.Generator,
) -> MissingnessModel:
    """Model whether each cell is missing, given the rest of its row.

    Args:
        network: The columns.
        completed: Their values in `rows`, with the missing ones imputed.
        masks: For each column, which cells are missing in the whole table.
        rows: The indices in the table of the rows of `completed`.
        policy: The significance that a dependence needs.
        rng: The source of subsamples.
    """
    by_pattern: dict[bytes, list[int]] = {}
    for index in sorted(range(network.dim), key=lambda index: -masks[index].sum()):
        if masks[index].any():
            by_pattern.setdefault(np.packbits(masks[index]).tobytes(), []).append(index)
    groups = list(by_pattern.values())
    patterns = [masks[group[0]] for group in groups]
    template = Network(
        [*network.names, *(("is missing", network.names[group[0]]) for group in groups)],
        [*network.variables, *(Variable.from_label_counts(np.bincount(pattern)) for pattern in patterns)],
        [None] * network.dim + [create_independent_conditional()] * len(groups),
    )
    values = np.vstack([completed, *(pattern[rows] for pattern in patterns)])
    # An imputed value says nothing about its own absence, and may only differ from the observed ones by artefact.
    excluded: list[Sequence[int]] = [*[()] * network.dim, *groups]
    fit = fit_conditionals(template, values, np.ones(values.shape, bool), policy, rng, excluded)
    return MissingnessModel(fit.network, [[network.names[index] for index in group] for group in groups])
