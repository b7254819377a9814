"""The likelihood of a vine's edges where a conditioning column has few distinct values.

The recursion by differences takes such a column's whole interval as one condition, whereas a vine conditions on a
latent point within it. The point's variation makes the edge's two columns dependent by itself, so an edge that is
fitted to differences counts that dependence twice. Here the latent values are integrated out.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from sklar.copulas.conditioning.importance import compute_log_masses, condition_within, transform_interval
from sklar.copulas.vines.cell_probabilities import flag_coarse_columns, widen_exact_values
from sklar.copulas.vines.likelihood import sum_edge_log_ratios
from sklar.copulas.vines.recursion import VineColumn, compute_pair_log_ratios
from sklar.copulas.vines.sequential import VineConditional, plan_recursion
from sklar.copulas.vines.structure import Edge, order_untruncated_vine
from sklar.copulas.vines.vine import Vine
from sklar.core.intervals import FoldedIntervalData
from sklar.inference.fit import Estimator, Fit
from sklar.inference.observations import Observations, find_unique_rows
from sklar.inference.pair_batch import NEGLIGIBLE_WIDTH, PairBatch, to_observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.numerics.folded import below, fold
from sklar.numerics.parallel.blocks import BlockIndex, split_into_blocks
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.numerics.weights import normalize_log_weights, resample_systematically

# Equal rows share their particles, in groups of at least this size and at least this fraction of the sample.
_MIN_GROUP_SIZE, _MIN_GROUP_FRACTION = 4, 1 / 2048
_PROPOSAL_COUNT, _PARTICLE_COUNT = 32, 8  # per group of rows, before and after resampling
_BLOCK_WIDTH = 8  # floats per particle, for the size of a block
_EM_ITERATION_COUNT = 5
_STDERR_ROW_COUNT, _SCORE_STEP, _INFORMATION_RIDGE = 2000, 1e-4, 1e-4


class LatentCells:
    """The cells of a table's rows, and the likelihoods that integrate over its coarse columns."""

    def __init__(self, data: Observations) -> None:
        self.data = data
        #: The bit mask of the coarse columns.
        self.coarse_mask = 0
        if data.has_intervals:
            is_coarse = flag_coarse_columns(data.values, data.weights)
            self.coarse_mask = sum(1 << j for j in np.flatnonzero(is_coarse).tolist())

    def create_edge_batch(self, earlier_edges: Sequence[Edge], edge: Edge) -> PairBatch | None:
        """Sample an edge's inputs in its complete rows. The result is `None` unless a given column is coarse."""
        columns = [edge.first, edge.second, *edge.given]
        if not edge.mask & self.coarse_mask or not (is_complete := self._flag_complete_rows(columns)).any():
            return None
        rows, weights = self._group_rows(columns, is_complete)
        pair = _sample_edge_inputs(earlier_edges, edge, self._cells[:, rows])
        first, second = (column.collapse_narrow_intervals(NEGLIGIBLE_WIDTH)[None] for column in pair)
        scale = self.data.row_count / self.data.sample_size
        return PairBatch(first, second, scale * weights, _PARTICLE_COUNT)

    def estimate_loglik(self, vine: Vine) -> float:
        """Estimate the log-likelihood relative to independence. A row with a missing value sums its edges' terms."""
        is_complete, total = self._flag_complete_rows(range(vine.dim)), 0.0
        if is_complete.any():
            total += self.data.select(is_complete).compute_loglik(vine)
        if not is_complete.all():
            others = self.data.select(~is_complete)
            total += others.sum_logliks(sum_edge_log_ratios(vine.tiers, others.values))
        return total

    @cached_property
    def _cells(self) -> FoldedIntervalData:
        return widen_exact_values(VineColumn(self.data.values).collapse_narrow_intervals().data)

    @cached_property
    def _cell_hashes(self) -> IntArray:
        """A random 64-bit integer for each distinct cell of each column, so that a sum identifies a row."""
        hashes = np.empty(self.data.upper.shape, np.uint64)
        for j, bounds in enumerate(zip(self.data.values.lower, self.data.upper, strict=True)):
            indices, inverse = find_unique_rows(bounds)
            hashes[j] = np.random.PCG64(j).random_raw(indices.size)[inverse]
        return hashes

    def _flag_complete_rows(self, columns: Iterable[int]) -> BoolArray:
        return (self.data.widths[list(columns)] < 1).all(axis=0)

    def _group_rows(self, columns: list[int], mask: BoolArray) -> tuple[IntArray, FloatArray]:
        """Group the rows under `mask` that are equal in `columns`. A frequent row is split into several groups.

        Returns:
            A row of each group, and the groups' weights.
        """
        hashes = self._cell_hashes[columns].sum(axis=0)[mask]
        _, indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        totals = np.bincount(inverse, self.data.row_weights[mask])
        group_size = max(_MIN_GROUP_SIZE, _MIN_GROUP_FRACTION * self.data.sample_size)
        counts = np.ceil(totals / group_size).astype(int)
        rows = np.flatnonzero(mask)[indices]
        return rows.repeat(counts), (totals / counts).repeat(counts)


def compute_joint_stderr(data: Observations, vine: Vine, boundary: Collection[str]) -> dict[str, float]:
    """Compute standard errors from the outer product of the whole vine's scores, at one evaluation per parameter."""
    sample = data.subsample(_STDERR_ROW_COUNT)
    space, logliks = ParameterSpace(vine, boundary), sample.compute_row_logliks(vine)
    steps = np.where(space.start + _SCORE_STEP < space.high, _SCORE_STEP, -_SCORE_STEP)
    models = [space.to_model(point) for point in space.start + np.diag(steps)]
    scores = np.array([sample.compute_row_logliks(model) - logliks for model in models]) / _SCORE_STEP
    scores = np.nan_to_num(scores.reshape(-1, sample.row_count), posinf=0, neginf=0)
    # The ridge gives a parameter that the cells do not identify a large error, and keeps the others finite.
    information = scores * sample.row_weights @ scores.T + _INFORMATION_RIDGE * np.eye(len(scores))
    variances = np.linalg.inv(information).diagonal() * sample.sample_size / data.sample_size
    return {
        name: float(abs(model.params[name] - space.params[name]) / _SCORE_STEP * np.sqrt(variance))
        for name, model, variance in zip(space.coordinate_names, models, variances, strict=True)
    }


def _sample_edge_inputs(
    earlier_edges: Sequence[Edge], edge: Edge, cells: FoldedIntervalData
) -> tuple[VineColumn, VineColumn]:
    """Draw an edge's two inputs at latent values of its conditioning set, given each row of `cells`.

    The draws follow the posterior in which `edge` is independence. The mean of a pair copula's likelihood ratio
    over a row's draws is then the ratio by which that copula changes the likelihood of the edge's sub-vine.

    Returns:
        Two columns of `_PARTICLE_COUNT` consecutive values per row.
    """
    edges = [e for e in earlier_edges if not e.column_mask & ~edge.column_mask]
    priorities = dict(enumerate(cells.widths.mean(axis=1)))  # narrow cells first, which evens the weights
    order = [*order_untruncated_vine(edges, set(edge.given), priorities), edge.first, edge.second]
    steps = plan_recursion(edges, order)

    def sample_block(job: tuple[int, BlockIndex]) -> FloatArray:
        rng = np.random.default_rng([job[0], edge.first, edge.second])
        return _resample_levels(VineConditional(steps), cells[:, job[1][0], None][order], rng)

    blocks = split_into_blocks(cells.upper.shape[1:], _BLOCK_WIDTH * _PROPOSAL_COUNT)
    bounds = np.hstack(map_in_threads(np.errstate(all="ignore")(sample_block), enumerate(blocks)))
    first, second = (VineColumn(FoldedIntervalData(*pair)) for pair in (bounds[:2], bounds[2:]))
    return first, second


def _resample_levels(
    conditional: VineConditional, cells: FoldedIntervalData, rng: np.random.Generator
) -> FloatArray:
    """Draw all columns but the last two in their cells. Return the four resampled conditional bounds of those two."""
    *given, first, second = (cells[j].simplify() for j in range(len(cells.upper)))
    log_weights, bounds = np.zeros((len(first.upper), _PROPOSAL_COUNT)), list[FloatArray]()
    for cell, points in zip(given, _get_sorted_points(len(given)), strict=True):
        if cell.has_intervals:
            levels = transform_interval(conditional, cell.lower, cell.upper)
            log_weights += compute_log_masses(levels)
            # Each row has few particles, and so gets a random shift of its own.
            condition_within(conditional, levels, fold((points + rng.random(cell.upper.shape)) % 1))
        else:
            log_weights += conditional.condition_on_value(cell.upper)
    for cell in (first, second):
        levels = transform_interval(conditional, cell.lower, cell.upper)
        log_weights += compute_log_masses(levels) if cell.has_intervals else conditional.logpdf(cell.upper)
        conditional.skip_column()
        bounds += np.broadcast_arrays(levels.lower, levels.upper, log_weights)[:2]
    indices = resample_systematically(np.fmax(log_weights, -np.inf), _PARTICLE_COUNT, rng)
    return np.array([np.take_along_axis(bound, indices, 1).ravel() for bound in bounds])


@lru_cache(maxsize=64)
def _get_sorted_points(dim: int) -> FloatArray:
    """Sort Sobol' points by their first coordinate, in which systematic resampling is then stratified."""
    points = below(sample_sobol(_PROPOSAL_COUNT, dim, 0))
    return points[:, points[0].argsort()]


def fit_particles_by_em(estimator: Estimator, batch: PairBatch) -> Fit:
    """Fit one edge's particles with an estimator that takes only weighted rows."""
    pair = batch.first[0], batch.second[0]
    log_ratios: FloatArray = np.zeros((batch.row_count, batch.particle_count))
    for _ in range(_EM_ITERATION_COUNT):
        weights = batch.weights[:, None] * normalize_log_weights(log_ratios)
        fit = estimator.fit(to_observations(pair, weights.ravel()))
        log_ratios = compute_pair_log_ratios(fit.model, *pair).reshape(log_ratios.shape)
    return replace(fit, loglik=float(batch.compute_logliks(fit.model)[0]))
