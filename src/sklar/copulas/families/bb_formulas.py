"""The scalar formulas from which the closed forms of the BB families are composed."""

from sklar.copulas.families.clayton import compute_log_cdf_excess
from sklar.copulas.generators import compute_halley_step
from sklar.numerics.elementary import (
    LOG_EPSILON,
    exp,
    expm1,
    expm1_nonpositive,
    log,
    log1mexp,
    log1p,
    log1p_scaled_exp,
    log_compensated,
    log_inverse_cloglog,
    logaddexp,
    loglog,
    softplus,
)
from sklar.numerics.elementwise import elementwise, inlined, select
from sklar.numerics.folded import above, below

_MIN_FLOAT = 5e-324


@inlined
def compute_log_norm(log_x: float, log_y: float, delta: float) -> tuple[float, float]:
    """Compute the logarithms of s = (x^delta + y^delta)^(1/delta) and of ∂s/∂x ∂s/∂y."""
    distance = abs(log_x - log_y)
    log_increment = log1p(exp(-delta * distance)) * (1 / delta)
    return max(log_x, log_y) + log_increment, (1 - delta) * (distance + 2 * log_increment)


@inlined
def invert_log_norm(log_x: float, g: float, delta: float) -> float:
    """Compute the log y at which the s of `compute_log_norm` is x exp(g)."""
    return log_x + g + log(-expm1(-delta * g)) * (1 / delta)


@inlined
def compute_clayton_log_sum(log_x: float, log_y: float, delta: float) -> tuple[float, float]:
    """Compute the logarithms of s and ∂s/∂x ∂s/∂y, where exp(delta s) = exp(delta x) + exp(delta y) - 1."""
    high, low = exp(max(log_x, log_y)), exp(min(log_x, log_y))
    excess = compute_log_cdf_excess(high, low, delta)
    log_s = select(high < 1e-100, logaddexp(log_x, log_y), log(high + excess))
    return log_s, -delta * (high - low + 2 * excess)


@inlined
def compute_shifted_log_sum(log_x: float, log_y: float, log_shift: float) -> float:
    """Compute log(x + y - shift)."""
    high = max(log_x, log_y)
    return high + log1p(max(exp(min(log_x, log_y) - high) - exp(log_shift - high), 0.0))


@inlined
def invert_log_power(log_a: float) -> float:
    """Compute log x from log a, where a = 1 - exp(-x)."""
    return select(log_a < LOG_EPSILON, log_a, log(-log1mexp(log_a)))


@inlined
def compute_joe_inverses(log_p: float, log_q: float, theta: float) -> tuple[float, float, float]:
    """Compute log x, log y and log(f'(x) f'(y)), where 1 - f(x) = p and 1 - f(y) = q for Joe's generator f."""
    x, y = -log1mexp(theta * log_p), -log1mexp(theta * log_q)
    return (
        invert_log_power(theta * log_p),
        invert_log_power(theta * log_q),
        (1 - theta) * (log_p + log_q) - (x + y) - 2 * log(theta),
    )


@inlined
def compute_joe_log_curvature(log_t: float, theta: float, log_factor: float) -> float:
    """Compute log(f''(t) + (factor - 1) |f'(t)|) for Joe's generator f."""
    log_complement = log_inverse_cloglog(log_t)
    log_odds = -exp(log_t) - log_complement
    return (
        log_complement * (1 / theta)
        + log_odds
        - log(theta)
        + logaddexp(log_factor, log((theta - 1) / theta) + log_odds)
    )


@inlined
def log_scaled_complement(u: float, delta: float) -> float:
    """Compute log(1 - delta u)."""
    return log_compensated(1 - delta + delta * above(u), -max(delta * below(u), _MIN_FLOAT))


@elementwise
def bb8_log_psi_inverse(u: float, theta: float, delta: float, shift: float) -> float:
    """Evaluate log ψ⁻¹(u) for BB8."""
    log_power = theta * log_scaled_complement(u, delta)
    log_decrement = log1mexp(-theta * log1p(delta * above(u) / (1 - delta)))
    return loglog(shift + log1mexp(log_power), shift + log_power + log_decrement)


# In BB1 and BB6, -log h is an increasing, convex function of the g of `invert_log_norm`, and is 0 at g = 0. From
# the bounds below, five of Halley's steps reach rounding error. A loop over them would prevent SIMD.


@inlined
def solve_bb1_conditional(log_x: float, target: float, power: float, slope: float) -> float:
    """Solve power log(1 + p (exp(g) - 1)) + slope g = target for g, where p = x / (1 + x)."""
    log_p, scaled = -softplus(-log_x), max(target * (1 / power), _MIN_FLOAT)
    g = min(softplus(scaled + log(-expm1(-scaled)) - log_p), target / (slope + power * exp(log_p)))
    problem = log_p, target, power, slope
    g = _refine_bb1_root(_refine_bb1_root(_refine_bb1_root(g, problem), problem), problem)
    return _refine_bb1_root(_refine_bb1_root(g, problem), problem)


@inlined
def solve_bb6_conditional(log_x: float, target: float, k: float, slope: float) -> float:
    """Solve s - x + k log((1 - exp(-s)) / (1 - exp(-x))) + slope g = target for g, where s = x exp(g)."""
    x = exp(log_x)
    g = min(softplus(log(target) - log_x), target / (x + k * _divide_by_expm1(x) + slope))
    problem = log_x, target, k, slope, _divide_by_expm1(x)
    g = _refine_bb6_root(_refine_bb6_root(_refine_bb6_root(g, problem), problem), problem)
    return _refine_bb6_root(_refine_bb6_root(g, problem), problem)


@inlined
def _refine_bb1_root(g: float, problem: tuple[float, float, float, float]) -> float:
    log_p, target, power, slope = problem
    log_growth = log1p_scaled_exp(-expm1_nonpositive(-g), g + log_p)
    weight = exp(g + log_p - log_growth)
    residual = power * log_growth + slope * g - target
    return g - compute_halley_step(residual, power * weight + slope, power * weight * (1 - weight))


@inlined
def _refine_bb6_root(g: float, problem: tuple[float, float, float, float, float]) -> float:
    log_x, target, k, slope, initial_weight = problem
    s, fraction = exp(log_x + g), -expm1_nonpositive(-g)
    increment, weight = s * fraction, _divide_by_expm1(s)
    log_growth = log1p_scaled_exp(fraction * initial_weight / _divide_by_expm1(-increment), g)
    residual = increment + k * log_growth + slope * g - target
    return g - compute_halley_step(residual, s + k * weight + slope, s + k * weight * (1 - s - weight))


@inlined
def _divide_by_expm1(x: float) -> float:
    """Compute x / (exp(x) - 1), which is 1 at 0."""
    return select(x == 0, 1.0, x / expm1(x))
