"""The general method: enumerate a trial's outcomes, and differentiate the log-likelihood of each."""

import math
from collections.abc import Sequence

import numpy as np

from sklar.copulas.evaluation import index_batch
from sklar.copulas.families.basic import Independence
from sklar.design.information.cell_probabilities import CellIntegrator
from sklar.design.information.quadrature import NormalScoreRule, QuadratureNodes
from sklar.design.information.stencils import Stencil, StepAssessment
from sklar.joint.distribution import Joint
from sklar.margins import Margin
from sklar.numerics.folded import ONE, below, interpolate_folded, subtract_folded
from sklar.numerics.types import BoolArray, FloatArray, IntArray

#: The limit on the number of outcomes of one trial.
MAX_OUTCOME_COUNT = 4_000_000

_TAIL_PROBABILITY = 1e-12
_MEAN_RULE = NormalScoreRule(0.4, 8)
_RELATIVE_INCREMENTS = 10.0 ** np.arange(-12, 0, 2)
_PROBE_PROBABILITIES = np.array([[1e-9], [0.2], [-0.1], [-1e-9]])  # folded

#: For each outcome: a discrete margin's folded cdf below and at its atom, or a continuous one's cdf and log-density.
type MarginTerms = tuple[FloatArray, FloatArray]


class OutcomeGrid:
    """Every combination of quadrature node, atoms and setting that has a non-negligible probability.

    `values[j]` holds response j's quadrature nodes or cell edges, with a column for each setting. Per-outcome arrays
    are flat: outcome i has the value `values[j][value_indices[j][i]]` and the setting `setting_indices[i]`.
    """

    def __init__(self, joint: Joint, setting_count: int, rule: NormalScoreRule) -> None:
        self.joint, self.setting_count = joint, setting_count
        self.continuous, self.discrete = split_responses_by_kind(joint)
        nodes = QuadratureNodes([], [], np.ones((1, 1)))
        if self.continuous:
            nodes = rule.build_nodes(joint.copula.marginal(self.continuous))
        self.values = {j: _compute_cell_edges(joint.margins[j]) for j in self.discrete}
        self.shape = (len(nodes.weights), *(len(self.values[j]) - 1 for j in self.discrete), setting_count)
        node_indices, *atom_indices, self.setting_indices = np.indices(self.shape).reshape(
            len(self.shape), -1
        )
        self.value_indices: dict[int, IntArray] = dict(zip(self.discrete, atom_indices, strict=True))
        for j, column, indices in zip(self.continuous, nodes.columns, nodes.indices, strict=True):
            self.values[j] = joint.margins[j].from_folded(column)
            self.value_indices[j] = indices[node_indices]
        self._probes = {j: joint.margins[j].from_folded(_PROBE_PROBABILITIES) for j in self.continuous}
        self._probe_cdfs = {j: joint.margins[j].to_folded(x) for j, x in self._probes.items()}
        self._margin_terms = [self._compute_margin_terms(j, margin) for j, margin in enumerate(joint.margins)]
        self._integrator = CellIntegrator()
        log_density, log_probability = self._compute_log_terms(joint, self._margin_terms)
        self.log_likelihood = log_density + log_probability
        self.weights = self._gather(nodes.weights, node_indices) * np.exp(log_probability)
        self.flat_indices = np.arange(node_indices.size)
        self.minority_probabilities = self._compute_minority_probabilities()
        min_weights = (1e-26 if self.continuous else 1e-14) * self.minority_probabilities.min(
            axis=0, initial=1
        )
        self._filter_outcomes(
            np.isfinite(self.log_likelihood) & (self.weights > min_weights[self.setting_indices])
        )
        # Keyed by id. Each entry holds its stencil, so that the id is not reused.
        self._change_cache: dict[int, tuple[Stencil, list[FloatArray]]] = {}

    def assess_stencil(self, stencil: Stencil) -> StepAssessment:
        """Assess a stencil by the RMS of its first and second differences at each setting."""
        # Rare events get full weight if they are rare at all settings. Otherwise the rarest are mostly rounding error.
        weights = np.minimum(self.weights / (self.minority_probabilities.max(axis=1).min(initial=1) or 1), 1)
        weights[weights < 1e-9] = 0
        changes, norms = self._compute_changes(stencil), []
        self._change_cache[id(stencil)] = stencil, changes
        for order in (1, 2):
            differences = np.fmin(np.abs(stencil.compute_score(changes, order)) * stencil.step**order, 9)
            norms.append(
                np.sqrt(np.bincount(self.setting_indices, weights * differences**2, self.setting_count))
            )
        return StepAssessment.from_differences(stencil, *norms)

    def estimate_rounding_error(self) -> float:
        """Estimate a log-likelihood's rounding error, which grows with a response's ratio of location to scale."""
        ratios = [np.max(np.abs(x[1]) / (x[2] - x[1])) for x in self._probes.values()]
        return float(np.finfo(float).eps * max([1, *ratios]))

    def compute_moments(self, stencils: Sequence[Stencil | None]) -> FloatArray:
        """Compute E[S Sᵀ] at each setting, where S holds the scores followed by a 1."""
        scores, root_weights = np.zeros((len(stencils) + 1, math.prod(self.shape))), np.sqrt(self.weights)
        scores[-1, self.flat_indices] = root_weights
        for row, stencil in zip(scores, stencils, strict=False):
            if stencil is not None:
                score = stencil.compute_score(self._compute_changes(stencil))
                row[self.flat_indices] = np.where(np.isfinite(score), root_weights * score, 0)
        by_setting = np.ascontiguousarray(
            scores.reshape(len(scores), -1, self.setting_count).transpose(2, 0, 1)
        )
        return by_setting @ by_setting.mT

    def _compute_changes(self, stencil: Stencil) -> list[FloatArray]:
        if id(stencil) in self._change_cache:
            return self._change_cache[id(stencil)][1]
        return [self._compute_log_ratios(joint) for joint in stencil.joints]

    def _compute_log_ratios(self, joint: Joint) -> FloatArray:
        """Compute each outcome's log-likelihood under `joint`, minus that at the guess."""
        terms = [
            self._margin_terms[j]
            if self._is_margin_unchanged(j, margin)
            else self._compute_margin_terms(j, margin)
            for j, margin in enumerate(joint.margins)
        ]
        return sum(self._compute_log_terms(joint, terms)) - self.log_likelihood

    def _is_margin_unchanged(self, j: int, margin: Margin) -> bool:
        return j in self._probes and np.array_equal(margin.to_folded(self._probes[j]), self._probe_cdfs[j])

    def _compute_margin_terms(self, j: int, margin: Margin) -> MarginTerms:
        folded, indices = margin.to_folded(self.values[j]), self.value_indices[j]
        if j in self.discrete:
            return self._gather(folded, indices), self._gather(folded, indices + 1)
        return self._gather(folded, indices), self._gather(margin.logpdf(self.values[j]), indices)

    def _gather(self, table: FloatArray, indices: IntArray) -> FloatArray:
        """Look up each outcome in a table that has one column, or one for each setting."""
        return table[indices, self.setting_indices if table.shape[1] > 1 else 0]

    def _compute_log_terms(self, joint: Joint, terms: Sequence[MarginTerms]) -> tuple[FloatArray, FloatArray]:
        """Return the log-density of the continuous responses, and the log-probability of the others given them."""
        copula = joint.copula
        if copula.batch_shape:
            copula = index_batch(copula, self.setting_indices)
        given = [terms[j][0] for j in self.continuous]
        log_density, log_probability = np.zeros((2, self.setting_indices.size))
        log_density += sum(terms[j][1] for j in self.continuous)
        if len(given) > 1:
            log_density += copula.marginal(self.continuous).folded.logpdf(*given)
        if self.discrete:
            lower, upper = zip(*(terms[j] for j in self.discrete), strict=True)
            reordered = copula.marginal(self.continuous + self.discrete)
            log_probability = np.log(self._integrator.compute_probabilities(reordered, lower, upper, given))
        return log_density, log_probability

    def _compute_minority_probabilities(self) -> FloatArray:
        """For each discrete response and setting, return the smaller probability of its most balanced split."""
        edges = (self.joint.margins[j].to_folded(self.values[j]) for j in self.discrete)
        maxima = [np.abs(u).max(axis=0) + np.zeros(self.setting_count) for u in edges]
        return np.reshape(maxima, (-1, self.setting_count))

    def _filter_outcomes(self, mask: BoolArray) -> None:
        self.setting_indices, self.flat_indices = self.setting_indices[mask], self.flat_indices[mask]
        self.weights, self.log_likelihood = self.weights[mask], self.log_likelihood[mask]
        self.value_indices = {j: indices[mask] for j, indices in self.value_indices.items()}
        self._margin_terms = [(first[mask], second[mask]) for first, second in self._margin_terms]


def split_responses_by_kind(joint: Joint) -> tuple[list[int], list[int]]:
    """Return the indices of the continuous responses, and those of the discrete ones."""
    kinds = [margin.kind for margin in joint.margins]
    if "mixed" in kinds:
        raise ValueError(
            f"Response {kinds.index('mixed')} has both atoms and a density: a design needs each margin to be "
            f"continuous or discrete."
        )
    continuous = [j for j, kind in enumerate(kinds) if kind == "continuous"]
    return continuous, [j for j, kind in enumerate(kinds) if kind == "discrete"]


def count_atoms(joint: Joint) -> int:
    """Count the combinations of values that the discrete responses can take at one setting."""
    return math.prod(
        len(_compute_cell_edges(joint.margins[j])) - 1 for j in split_responses_by_kind(joint)[1]
    )


def compute_margin_mean(margin: Margin) -> FloatArray:
    """Compute a response's mean at each setting, or one mean if the margin has no batch."""
    if margin.kind == "discrete":
        edges = _compute_cell_edges(margin)
        cdf = margin.to_folded(edges)
        return np.sum(edges[1:] * subtract_folded(cdf[1:], cdf[:-1]), axis=0)
    nodes = _MEAN_RULE.build_nodes(Independence(1))
    return np.sum(nodes.weights * margin.from_folded(nodes.columns[0]), axis=0) / nodes.weights.sum()


def validate_outcome_count(count: float) -> None:
    """Raise a `ValueError` if `count` exceeds `MAX_OUTCOME_COUNT` or is NaN."""
    if not count <= MAX_OUTCOME_COUNT:
        raise ValueError(
            f"One trial has {count:,.0f} outcomes to sum, over the limit of {MAX_OUTCOME_COUNT:,}: use fewer "
            f"responses, or a continuous margin for large counts."
        )


def _compute_cell_edges(margin: Margin) -> FloatArray:
    """Return values with one atom in each interval between consecutive ones, with a column for each setting."""
    low, high = margin.support()
    if not np.all(high - low <= 16):
        low, high = margin.from_folded(_TAIL_PROBABILITY), margin.from_folded(-_TAIL_PROBABILITY)
    if not (margin.whole or margin.batch_shape):
        return _enumerate_atoms(margin, low, high)
    count = np.max(high - low) + 2  # one extra cell, for a count that is almost surely 0
    validate_outcome_count(count)
    if np.all(high == margin.support()[1]):
        count -= 1
    return np.atleast_1d(low) + np.arange(-1, count)[:, None]


def _enumerate_atoms(margin: Margin, low: float, high: float) -> FloatArray:
    """Return -inf followed by the atoms of a margin that need not lie on a lattice."""
    atoms = [low]
    while atoms[-1] < high:
        # The smallest increment of the cdf that changes the quantile gives the next atom.
        cdf = margin.to_folded(atoms[-1])
        quantiles = margin.from_folded(
            interpolate_folded(cdf, ONE, min(below(cdf), 0.5) * _RELATIVE_INCREMENTS)
        )
        atoms.append(float(quantiles[quantiles > atoms[-1]].min(initial=high)))
        validate_outcome_count(len(atoms) ** 2)
    return np.array([-np.inf, *atoms])[:, None]
