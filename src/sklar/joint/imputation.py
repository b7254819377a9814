"""Imputation of missing values from their conditional distribution, given the rest of the row."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from sklar.copulas.conditioning.columns import ColumnSelection
from sklar.copulas.conditioning.condition import Condition
from sklar.copulas.conditioning.gaussian_proposal import WeightedRows
from sklar.copulas.conditioning.particles import ConditionalParticles
from sklar.copulas.conditioning.probability import require_possible
from sklar.copulas.conditioning.quantiles import interpolate_quantiles
from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_choice
from sklar.joint.summaries import integrate_quantile_functions
from sklar.numerics.folded import ONE, ZERO
from sklar.numerics.parallel.jobs import map_jobs_if_several
from sklar.numerics.types import BoolArray, FloatArray, Seed
from sklar.numerics.weights import allocate_particles, normalize_log_weights, resample_systematically

type ImputationMethod = Literal["median", "mean", "draw"]

_PARTICLE_BUDGET, _MIN_PARTICLE_COUNT, _MAX_PARTICLE_COUNT = 2**13, 2**6, 2**10
_ROWS_PER_JOB, _QUADRATURE_LEVEL = 1024, 4


def count_imputation_particles(row_count: int) -> int:
    """Return the number of particles for each of `row_count` incomplete rows."""
    return min(allocate_particles(_PARTICLE_BUDGET, row_count, _MIN_PARTICLE_COUNT), _MAX_PARTICLE_COUNT)


def impute_rows(
    query: ConditionalQuery,
    x: FloatArray,
    method: ImputationMethod,
    rng: Seed,
    columns: ColumnSelection = None,
) -> FloatArray:
    """Return a copy of the rows `x`, of shape `(..., dim)`, with each NaN in `columns` imputed."""
    validate_choice(method, "method", get_args(ImputationMethod.__value__))
    indices = query.resolver.select_indices(columns)
    rng = np.random.default_rng(rng) if method == "draw" else create_reproducible_rng(None)
    if query.batch_shape:
        return _BlockImputer(query, indices, method, _MAX_PARTICLE_COUNT).impute(x, rng)
    rows = x.reshape(-1, x.shape[-1]).copy()
    incomplete = np.flatnonzero(np.isnan(rows[:, indices]).any(axis=1))
    incomplete = incomplete[np.lexsort(np.isnan(rows[incomplete]).T)]  # groups rows by missingness pattern
    blocks = np.split(incomplete, range(_ROWS_PER_JOB, incomplete.size, _ROWS_PER_JOB))
    jobs = [(rows[block], job_rng) for block, job_rng in zip(blocks, rng.spawn(len(blocks)), strict=True)]
    imputer = _BlockImputer(query, indices, method, count_imputation_particles(incomplete.size))

    def run_job(job: tuple[FloatArray, np.random.Generator]) -> FloatArray:
        return imputer.impute(*job)

    # A single job runs directly, so that it can use all threads.
    results = map_jobs_if_several(run_job, jobs, "Imputing")
    rows[incomplete] = np.concatenate(list(results))
    return rows.reshape(x.shape)


@dataclass(frozen=True)
class _BlockImputer:
    query: ConditionalQuery
    indices: list[int]
    method: ImputationMethod
    particle_count: int

    def impute(self, x: FloatArray, rng: np.random.Generator) -> FloatArray:
        condition, is_missing = self.query.parse_incomplete_rows(x), np.isnan(x)
        imputed = {}
        if columns := [j for j in sorted(self.indices) if is_missing[..., j].any()]:
            _, copula, lower, upper = self.query.flatten_condition(condition)
            particles = ConditionalParticles(copula, lower, upper, columns)
            if self.query.batch_shape or particles.is_sequential:
                imputed = self._impute_sequentially(condition, columns, rng)
            else:
                imputed = self._impute_from_particles(particles, is_missing[:, columns].T, rng)
        completed = [
            np.where(is_missing[..., j], imputed.get(j, np.nan), x[..., j]) for j in range(x.shape[-1])
        ]
        return np.stack(np.broadcast_arrays(*completed), axis=-1)

    def _impute_sequentially(
        self, condition: Condition, columns: list[int], rng: np.random.Generator
    ) -> dict[int, FloatArray]:
        query, count = self.query, self.particle_count
        if self.method == "mean":
            return integrate_quantile_functions(query, condition, columns, count, _QUADRATURE_LEVEL)
        if self.method == "median":
            medians = query.compute_quantiles(np.array([0.5]), condition, columns, count)
            return {j: median[0] for j, median in medians.items()}
        u = query.sample_folded(1, rng, False, condition, columns)
        return {j: query.margins[j].from_folded(draws[0]) for j, draws in zip(columns, u, strict=True)}

    def _impute_from_particles(
        self, particles: ConditionalParticles, is_missing: BoolArray, rng: np.random.Generator
    ) -> dict[int, FloatArray]:
        """Impute the cells `is_missing`, of shape `(columns, rows)`."""
        margins = [self.query.margins[j] for j in particles.columns]

        def summarize(block: WeightedRows, generator: np.random.Generator) -> FloatArray:
            is_requested, statistics = is_missing[:, block.rows], np.zeros((*block.u.shape[:2], 1))
            weights = normalize_log_weights(block.log_weights)
            if self.method == "draw":
                return np.take_along_axis(
                    block.u, resample_systematically(block.log_weights, 1, generator)[None], 2
                )
            if self.method == "median":
                rows = np.nonzero(is_requested)[1]
                ends = np.full(rows.size, ZERO), np.full(rows.size, ONE)
                statistics[is_requested] = interpolate_quantiles(
                    block.u[is_requested], weights[rows], *ends, np.array([0.5])
                )
                return statistics
            for margin, u, rows, means in zip(margins, block.u, is_requested, statistics, strict=True):
                values = np.where(weights[rows] > 0, margin.from_folded(u[rows]), 0)
                means[rows, 0] = (values * weights[rows]).sum(axis=1)
            return statistics

        results = particles.reduce(summarize, 1, self.particle_count, rng, quasi=self.method != "draw")[
            ..., 0
        ]
        require_possible(~np.isnan(results))
        if self.method != "mean":
            results = np.array([margin.from_folded(u) for margin, u in zip(margins, results, strict=True)])
        return dict(zip(particles.columns, results, strict=True))
