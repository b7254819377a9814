"""Imputation of a network's missing values from their distribution given the rest of the row."""

import numpy as np

from sklar.joint.autoregressive.evidence import to_point_evidence
from sklar.joint.autoregressive.importance import ImportanceSampler, Particles
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.queries import compute_weighted_modes, estimate_statistics, map_conditions
from sklar.joint.imputation import ImputationMethod
from sklar.numerics.types import BoolArray, FloatArray
from sklar.numerics.weights import compute_weighted_quantiles, resample_systematically


def impute_values(
    network: Network,
    values: FloatArray,
    method: ImputationMethod,
    particle_count: int,
    rng: np.random.Generator,
    is_adaptive: bool = True,
    is_requested: BoolArray | None = None,
) -> FloatArray:
    """Return a copy of `values`, of shape `(dim, rows)`, with each NaN imputed, or only those `is_requested`.

    A nominal variable gets its mode where the others get a median or a mean. A row that the model rules out, as by
    breaking a constraint, is imputed without its values in the constrained columns, and failing that without any.
    """
    completed, is_missing = values.copy(), np.isnan(values) if is_requested is None else is_requested
    is_constrained = np.array([bool(rules) for rules in network.constraints_by_variable])
    for is_ignored in (np.zeros(network.dim, bool), is_constrained, np.ones(network.dim, bool)):
        if (rows := np.flatnonzero((np.isnan(completed) & is_missing).any(axis=0))).size:
            known = np.where(is_ignored[:, None], np.nan, values[:, rows])
            imputed = _impute_rows(
                network, known, is_missing[:, rows], method, particle_count, rng, is_adaptive
            )
            completed[:, rows] = np.where(is_missing[:, rows], imputed, values[:, rows])
    return completed


def _impute_rows(
    network: Network,
    known: FloatArray,
    is_requested: BoolArray,
    method: ImputationMethod,
    particle_count: int,
    rng: np.random.Generator,
    is_adaptive: bool,
) -> FloatArray:
    outputs = np.flatnonzero(is_requested.any(axis=1)).tolist()

    def impute_cells(particles: Particles, generator: np.random.Generator) -> FloatArray:
        weights, draws = particles.weights, particles.values
        if method == "draw":
            imputed = np.take_along_axis(
                draws, resample_systematically(particles.log_weights, 1, generator)[None], 2
            )[..., 0]
        elif method == "mean":
            imputed = (draws * weights).sum(axis=-1)
        else:
            imputed = compute_weighted_quantiles(draws, weights, np.array([0.5]))[..., 0]
        for position, index in enumerate(outputs):
            if method != "draw" and network.variables[index].is_nominal:
                imputed[position] = compute_weighted_modes(draws[position], weights)
        return np.where(weights.any(axis=1), imputed, np.nan).T

    def impute_block(sampler: ImportanceSampler, generator: np.random.Generator) -> FloatArray:
        return impute_cells(sampler.sample(outputs, particle_count, generator, quasi), generator)

    result, evidence, quasi = np.full(known.shape, np.nan), to_point_evidence(known), method != "draw"
    if is_adaptive:
        result[outputs] = estimate_statistics(
            impute_cells, network, evidence, outputs, particle_count, rng, quasi
        ).T
    else:
        result[outputs] = map_conditions(impute_block, network, evidence, particle_count, rng).T
    return result
