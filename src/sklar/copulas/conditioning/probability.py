"""Conditional probabilities of boxes, as ratios of volumes."""

import numpy as np

from sklar.copulas.conditioning.condition import ImpossibleCondition
from sklar.copulas.conditioning.importance import find_constrained_columns, group_rows_by_constraints
from sklar.copulas.evaluation import index_batch, move_off_boundary
from sklar.copulas.protocols import Conditionable
from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray


def compute_conditional_volume(
    copula: Conditionable, box: FoldedIntervalData, condition: FoldedIntervalData
) -> FloatArray:
    """Compute P(box | condition) for shape `(dim, rows)`. `condition` contains `box` and fixes the same columns."""
    ratio = np.empty(box.lower.shape[1])
    for rows, fixed, _ in group_rows_by_constraints(condition.lower, condition.upper):
        members = index_batch(copula, rows)
        if len(fixed) > 1:
            values = move_off_boundary(condition.upper[fixed][:, rows])
            require_possible(members.marginal(fixed).folded.logpdf(*values) > -np.inf)
        denominator = _compute_volume_given_fixed(members, fixed, condition[:, rows])
        require_possible(denominator > 0)
        ratio[rows] = _compute_volume_given_fixed(members, fixed, box[:, rows]) / denominator
    return np.minimum(ratio, 1)


def require_possible(is_possible: BoolArray | bool) -> None:
    """Reject a condition whose constraints are possible separately, but not jointly."""
    if not np.all(is_possible):
        raise ImpossibleCondition(
            f"The constraints in given have joint probability below {MIN_PROBABILITY:g} under this model. "
            "Widen a range or remove a column."
        )


def _compute_volume_given_fixed(
    copula: Conditionable, fixed: list[int], box: FoldedIntervalData
) -> FloatOrArray:
    sides = [j for j in find_constrained_columns(box.lower, box.upper) if j not in fixed]
    if not sides:
        return 1.0
    values = move_off_boundary(box.upper[fixed])
    return copula.marginal(fixed + sides).folded.volume(box.lower[sides], box.upper[sides], values)
