"""Dependence measures by numerical integration, and their inversion for a parameter."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.evaluation import evaluate_in_blocks, flatten_batch, index_batch
from sklar.core.parameter_scales import create_search_scale
from sklar.core.validation import to_float_array
from sklar.numerics.folded import MIN_PROBABILITY, below, subtract_folded
from sklar.numerics.quadrature import get_tanh_sinh_rule
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

if TYPE_CHECKING:
    from sklar.copulas.base import Copula


def compute_pairwise(copula: Copula, measure: Callable[[Copula], FloatOrArray]) -> FloatOrArray:
    """Apply `measure` to a bivariate copula, or return its matrix over all pairs of columns."""
    batch_shape, dim = copula.batch_shape, copula.dim
    if dim == 2:
        with np.errstate(all="ignore"):
            value = measure(copula)
        return np.broadcast_to(value, batch_shape).copy() if batch_shape else float(value)
    matrix = np.ones((*batch_shape, dim, dim))
    if copula.exchangeable and dim > 2:
        common_value = np.asarray(compute_pairwise(copula.marginal([0, 1]), measure))
        matrix[..., ~np.eye(dim, dtype=bool)] = common_value[..., None]
        return matrix
    for i, j in itertools.combinations(range(dim), 2):
        matrix[..., i, j] = matrix[..., j, i] = compute_pairwise(copula.marginal([i, j]), measure)
    return matrix


def integrate_per_member[Family: Copula](
    copula: Family, integrand: Callable[[Family, FloatArray], FloatArray], level: int = 6
) -> FloatArray:
    """Integrate over (0, 1) for each member of a batch. A fixed rule keeps the result smooth in the parameters."""
    nodes, weights = get_tanh_sinh_rule(level, 3.5)

    def apply_rule(members: Family, _: FloatArray) -> FloatArray:
        return np.tensordot(weights, integrand(members, nodes.reshape(-1, *[1] * len(copula.batch_shape))), 1)

    if not copula.batch_shape:
        return apply_rule(copula, nodes)
    return evaluate_in_blocks(copula, apply_rule, [np.empty(nodes.size)])


def integrate_kendall_tau(copula: Copula) -> FloatArray:
    """Compute 4 E[C(U, V)] - 1."""

    def integrand(member: Copula, u: FloatArray, v: FloatArray, w: FloatArray) -> FloatArray:
        return member.folded.cdf(u, v) - below(u) * below(w)

    return refine_near_independence(copula, lambda members: 4 * _compute_expectations(members, integrand))


def integrate_spearman_rho(copula: Copula) -> FloatArray:
    """Compute 12 Cov(U, V)."""

    def integrand(member: Copula, u: FloatArray, v: FloatArray, w: FloatArray) -> FloatArray:
        return (below(u) - 0.5) * subtract_folded(v, w)

    return refine_near_independence(copula, lambda members: 12 * _compute_expectations(members, integrand))


def estimate_tail_coefficient(copula: Copula, sign: float) -> FloatArray:
    """Extrapolate the slope of the diagonal section to the lower (`sign` 1) or upper (`sign` -1) corner."""
    q = sign * np.array([1e-100, 1e-200, MIN_PROBABILITY]).reshape(-1, *[1] * len(copula.batch_shape))
    a, b, c = below(sign * copula.folded.h(q, q)) + below(sign * copula._transposed.folded.h(q, q))
    return extrapolate_tail_limit(a, b, c, 1e-13)


def extrapolate_tail_limit(a: FloatArray, b: FloatArray, c: FloatArray, tolerance: float) -> FloatArray:
    """Estimate the limit in [0, 1] of three successive values, by Aitken's delta-squared process.

    Changes below `tolerance` are not extrapolated, and a limit below it is zero.
    """
    is_converging = (np.abs(c - b) > tolerance) & (np.abs(c - b) < np.abs(b - a))
    limit = np.where(is_converging, c - (c - b) ** 2 / (c - 2 * b + a), c)
    return np.where(limit < tolerance, 0.0, np.minimum(limit, 1))


def refine_near_independence[Family: Copula](
    copula: Family, measure: Callable[[Family], FloatArray]
) -> FloatArray:
    """Evaluate a measure that uses quadrature, and restore its relative accuracy near independence."""
    shape, members, (values,) = flatten_batch(copula, [np.array(measure(copula))])
    values = values.copy()
    for index in np.flatnonzero(np.abs(values) < 1e-5):
        values[index] = _extrapolate_from_null(index_batch(members, index), measure, values[index])
    return values.reshape(shape)


def construct_from_measure[Family: Copula](
    family: type[Family], measure: str, target: ArrayLike, others: dict[str, Any]
) -> Family:
    """Return the member of `family` whose method `measure` gives `target`. `others` fixes all parameters but one."""
    template = family.template(**others)
    free_names = [name for name in template.params if name not in others]
    if len(free_names) != 1:
        names = ", ".join(template.params) or "none"
        raise ValueError(
            f"{measure} determines one parameter: pass all but one of {family.__name__}'s ({names})."
        )
    return solve_for_measure(template, free_names[0], measure, target)


def solve_for_measure[Family: Copula](template: Family, name: str, measure: str, target: ArrayLike) -> Family:
    """Set the parameter `name` so that the method `measure` of the first two columns gives `target`."""
    shape, members, (targets,) = flatten_batch(template, [to_float_array(target, measure)])
    scale = create_search_scale(template.declaration(name))

    def evaluate_measure(z: FloatArray, rows: IntArray | slice) -> FloatArray:
        trial = index_batch(members, rows)
        trial = trial.with_params(**{name: create_search_scale(trial.declaration(name)).value(z)})
        return getattr(trial.marginal([0, 1]), measure)()

    distinct = slice(None if template.batch_shape else 1)
    at_low, at_high = (
        evaluate_measure(np.full(targets[distinct].shape, end), distinct) for end in (scale.low, scale.high)
    )
    minimum, maximum = np.minimum(at_low, at_high), np.maximum(at_low, at_high)
    direction = np.broadcast_to(np.where(at_high < at_low, -1, 1), targets.shape)
    is_unreachable = ~((minimum - 1e-12 <= targets) & (targets <= maximum + 1e-12))
    if is_unreachable.any():
        hint = " For negative dependence, rotate a positive one by 90." if minimum.min() > -1e-6 else ""
        raise ValueError(
            f"{type(template).__name__} reaches {measure} from {minimum.max():.6g} to {maximum.min():.6g}, "
            f"not {targets[is_unreachable][0]:g}.{hint}"
        )

    def compute_residual(z: FloatArray, rows: IntArray) -> FloatArray:
        return direction[rows] * (evaluate_measure(z, rows) - targets[rows])

    with np.errstate(all="ignore"):
        start = np.full(targets.shape, np.mean(scale.coordinate(template.params[name])))
        z = find_monotone_roots(compute_residual, start, scale.low, scale.high)
    z = np.where(direction * (targets - at_high) >= 0, scale.high, z)
    z = np.where(direction * (targets - at_low) <= 0, scale.low, z)
    return template.with_params(**{name: scale.value(z.reshape(shape))})


def _extrapolate_from_null[Family: Copula](
    copula: Family, measure: Callable[[Family], FloatArray], value: float
) -> float:
    """Extrapolate measure / distance along the ray from the null values through the parameters."""
    nulls: dict[str, Any] = {name: copula.declaration(name).null for name in copula.params}
    offsets = {name: copula.params[name] - null for name, null in nulls.items() if null is not None}
    offsets = {name: offset for name, offset in offsets.items() if abs(offset) < 1e-5}
    distance = max(map(abs, offsets.values()), default=None)
    if distance is None or abs(value) > 10 * distance + 1e-12:
        return value
    if distance == 0:
        return 0.0
    steps = 5e-4 * np.arange(1, 5)
    ray = copula.with_params(
        **{name: nulls[name] + steps * offset / distance for name, offset in offsets.items()}
    )
    return distance * np.polynomial.Polynomial.fit(steps, measure(ray) / steps, 3)(distance)


def _compute_expectations(copula: Copula, integrand: Callable[..., FloatArray]) -> FloatArray:
    """Average `integrand(member, u, v, w)` over independent uniform u and w, with v = h_inverse(u, w)."""
    shape, members, _ = flatten_batch(copula, [])
    means = [_compute_expectation(index_batch(members, i), integrand) for i in range(int(np.prod(shape)))]
    return np.reshape(means, shape)


def _compute_expectation(copula: Copula, integrand: Callable[..., FloatArray]) -> float:
    previous = np.inf
    for level in range(3, 7):
        nodes, weights = get_tanh_sinh_rule(level, 3.0)
        u, w = nodes[:, None], nodes[None, :]
        mean = float(weights @ integrand(copula, u, copula.folded.h_inverse(u, w), w) @ weights)
        if abs(mean - previous) < 1e-14 + 1e-9 * abs(mean):
            break
        previous = mean
    return mean
