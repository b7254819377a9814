"""The likelihood of observed trials, and its maximum over a parameter domain that the model does not declare."""

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from sklar.design.estimability import EstimableSubspace
from sklar.design.model import Model
from sklar.joint.conversion import deduplicate_rows
from sklar.numerics.types import FloatArray

_INFEASIBLE_LOSS = 1e6  # a finite penalty that makes the line search backtrack
_MAX_ROUND_COUNT = 30
_DIFFERENCE_STEP = 1e-6  # in conditional standard errors
_PROBE_DISTANCE = 30  # in conditional standard errors
_BISECTION_COUNT = 24


class TrialLikelihood:
    """The log-likelihood of responses `y` at the settings `x`. Parameters that the model rejects give -inf."""

    def __init__(self, model: Model, x: FloatArray, y: FloatArray) -> None:
        rows, indices = deduplicate_rows(np.column_stack([x, y]))
        self.model, self._counts = model, np.bincount(indices)
        self._x, self._y = rows[:, : -y.shape[1]].reshape(-1, *x.shape[1:]), rows[:, -y.shape[1] :]

    def __call__(self, values: FloatArray) -> float:
        """Evaluate at a parameter vector."""
        total = float(self._counts @ self._compute_rows(values))
        return total if np.isfinite(total) else -np.inf

    def estimate_information(self, values: FloatArray) -> FloatArray:
        """Estimate the information of all trials by the outer product of their scores."""
        rows, scores = self._compute_rows(values), np.zeros((len(values), len(self._counts)))
        for score, value, direction in zip(scores, values, np.eye(len(values)), strict=True):
            # The second step is for a value that is near 0 on the parameter's scale.
            for step in 1e-7 * np.array([abs(value), max(abs(value), 1)]):
                for signed_step in (step, -step):
                    if np.isfinite(
                        changes := self._compute_rows(values + signed_step * direction) - rows
                    ).all():
                        break
                if 1e-11 < np.abs(changes).max() < np.inf:
                    score[:] = changes / signed_step
                    break
        return scores * self._counts @ scores.T

    def find_bounds(self, values: FloatArray, scales: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Find by bisection how far each parameter alone can move. A distant bound is returned as infinite."""
        bounds = np.full((2, len(values)), np.inf) * [[-1], [1]]
        for side, index in np.ndindex(bounds.shape):
            offset = (2 * side - 1) * _PROBE_DISTANCE * scales[index] * (np.arange(len(values)) == index)
            if self(values + offset) == -np.inf:
                valid = values
                for _ in range(_BISECTION_COUNT):
                    offset = offset / 2
                    valid = valid + offset if self(valid + offset) > -np.inf else valid
                bounds[side, index] = valid[index]
        return bounds[0], bounds[1]

    def _compute_rows(self, values: FloatArray) -> FloatArray:
        try:
            return self.model.joint(self._x, values).logpdf(self._y)
        except ValueError, ArithmeticError:
            return np.full(len(self._counts), -np.inf)


def maximize_likelihood(
    likelihood: TrialLikelihood,
    start: FloatArray,
    tolerance: float,
    information: FloatArray | None = None,
    fixed_index: int | None = None,
) -> FloatArray:
    """Search from `start` until a round gains about `tolerance`, without changing the parameter `fixed_index`.

    Each round whitens the parameters by the information at its start. If `information` is given, it is accurate, so
    one round suffices unless the search reaches the boundary of the domain.
    """
    values, value, has_bounds = start, likelihood(start), False
    is_free, infinities = np.arange(len(start)) != fixed_index, np.full(len(start), np.inf)
    for _ in range(_MAX_ROUND_COUNT):
        current = likelihood.estimate_information(values) if information is None else information
        subspace = EstimableSubspace.from_information(current * np.outer(is_free, is_free))
        if not subspace.basis.size:
            break
        bounds = likelihood.find_bounds(values, subspace.scales) if has_bounds else (-infinities, infinities)
        values, gain, reached_boundary = _run_round(likelihood, values, value, subspace, bounds, tolerance)
        value += gain
        if reached_boundary and not has_bounds:
            has_bounds = True
        elif gain < 10 * tolerance or (information is not None and not reached_boundary):
            break
    return values


def _run_round(
    likelihood: TrialLikelihood,
    start: FloatArray,
    start_value: float,
    subspace: EstimableSubspace,
    bounds: tuple[FloatArray, FloatArray],
    tolerance: float,
) -> tuple[FloatArray, float, bool]:
    """Run SLSQP in whitened coordinates. Return the best point, its gain, and whether the model rejected a point."""
    basis, scales = subspace.basis, subspace.scales
    low, high = bounds
    evaluated: dict[bytes, float] = {start.tobytes(): start_value}

    def evaluate_cached(values: FloatArray) -> float:
        if (key := values.tobytes()) not in evaluated:
            evaluated[key] = likelihood(values)
        return evaluated[key]

    def compute_loss(z: FloatArray) -> float:
        return min(start_value - evaluate_cached(np.clip(start + basis @ z, low, high)), _INFEASIBLE_LOSS)

    def compute_gradient(z: FloatArray) -> FloatArray:
        values = np.clip(start + basis @ z, low, high)
        steps = np.maximum(_DIFFERENCE_STEP * scales, 1e-9 * np.abs(values))
        steps = np.where(values + steps > high, -steps, steps)
        slopes = (
            np.array([evaluate_cached(values) - likelihood(point) for point in values + np.diag(steps)])
            / steps
        )
        return np.where(np.isfinite(slopes), slopes, 0) @ basis

    bounded = np.isfinite(low) | np.isfinite(high)
    limits = ((limit - start)[bounded] / scales[bounded] for limit in (low, high))
    constraints = [LinearConstraint((basis / scales[:, None])[bounded], *limits)] if bounded.any() else []
    minimize(
        compute_loss,
        np.zeros(basis.shape[1]),
        jac=compute_gradient,
        method="SLSQP",
        constraints=constraints,
        options={"ftol": tolerance, "maxiter": 25},
    )
    best = max(evaluated, key=evaluated.__getitem__)
    return np.frombuffer(best), evaluated[best] - start_value, min(evaluated.values()) == -np.inf
