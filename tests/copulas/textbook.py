"""The families' distribution functions in their textbook forms, evaluated with 600 digits."""

import math

import mpmath

mp = mpmath.MPContext()
mp.dps = 600
exp, log, sqrt = mp.exp, mp.log, mp.sqrt


def create_extreme_value_cdf(stable_tail_dependence):
    return lambda u, v, *params: exp(-stable_tail_dependence(-log(u), -log(v), *params))


def create_archimedean_cdf(psi, inverse):
    return lambda u, v, *params: psi(inverse(u, *params) + inverse(v, *params), *params)


def plackett_cdf(u, v, t):
    b = 1 + (t - 1) * (u + v)
    return (b - sqrt(b**2 - 4 * u * v * t * (t - 1))) / (2 * (t - 1))


CDFS = {
    "Clayton": lambda u, v, t: max(u**-t + v**-t - 1, 0) ** (-1 / t),
    "Gumbel": create_extreme_value_cdf(lambda x, y, t: (x**t + y**t) ** (1 / t)),
    "Frank": lambda u, v, t: -log(1 + (exp(-t * u) - 1) * (exp(-t * v) - 1) / (exp(-t) - 1)) / t,
    "Joe": lambda u, v, t: 1 - ((1 - u) ** t + (1 - v) ** t - ((1 - u) * (1 - v)) ** t) ** (1 / t),
    "AMH": lambda u, v, t: u * v / (1 - t * (1 - u) * (1 - v)),
    "FGM": lambda u, v, t: u * v * (1 + t * (1 - u) * (1 - v)),
    "CubicSection": lambda u, v, a, b: u * v * (1 + (1 - u) * (1 - v) * (b + a * (1 - 2 * u) * (1 - 2 * v))),
    "Plackett": plackett_cdf,
    "Galambos": create_extreme_value_cdf(lambda x, y, t: x + y - (x**-t + y**-t) ** (-1 / t)),
    "HuslerReiss": create_extreme_value_cdf(
        lambda x, y, t: x * mp.ncdf(1 / t + t / 2 * log(x / y)) + y * mp.ncdf(1 / t + t / 2 * log(y / x))
    ),
    "Tawn": create_extreme_value_cdf(
        lambda x, y, p, q, t: (1 - p) * x + (1 - q) * y + ((p * x) ** t + (q * y) ** t) ** (1 / t)
    ),
    "BB1": create_archimedean_cdf(
        lambda s, t, d: (1 + s ** (1 / d)) ** (-1 / t), lambda u, t, d: (u**-t - 1) ** d
    ),
    "BB6": create_archimedean_cdf(
        lambda s, t, d: 1 - (-mp.expm1(-(s ** (1 / d)))) ** (1 / t),
        lambda u, t, d: (-mp.log1p(-((1 - u) ** t))) ** d,
    ),
    "BB7": create_archimedean_cdf(
        lambda s, t, d: 1 - (-mp.expm1(-mp.log1p(s) / d)) ** (1 / t),
        lambda u, t, d: mp.expm1(-d * mp.log1p(-((1 - u) ** t))),
    ),
    "BB8": create_archimedean_cdf(
        lambda s, t, d: (1 - (1 - (1 - (1 - d) ** t) * exp(-s)) ** (1 / t)) / d,
        lambda u, t, d: -log((1 - (1 - d * u) ** t) / (1 - (1 - d) ** t)),
    ),
}


def compute_reference_values(copula, u, v):
    """Compute the cdf, the survival function, and by finite differences h, 1 - h and the log-density."""
    params, (u, v) = [mp.mpf(value) for value in copula.params.values()], map(mp.mpf, (u, v))
    du, dv = (min(x, 1 - x) * mp.mpf(10) ** -40 for x in (u, v))
    a, b, c, d = (
        CDFS[type(copula).__name__](u + i * du, v + j * dv, *params) for i in (0, 1) for j in (0, 1)
    )
    h, density = (c - a) / du, (a - b - c + d) / (du * dv)
    logpdf = float(log(density)) if density > mp.mpf(10) ** -250 else math.nan
    return float(a), float(1 - u - v + a), float(h), float(1 - h), logpdf


def compute_rotated_cdf(copula, degrees, u, v):
    """Compute the cdf of `copula.rotate(degrees)`."""
    params, (u, v) = [mp.mpf(value) for value in copula.params.values()], map(mp.mpf, (u, v))
    margin, sign, point = {
        0: (0, 1, (u, v)),
        90: (v, -1, (v, 1 - u)),
        180: (u + v - 1, 1, (1 - u, 1 - v)),
        270: (u, -1, (1 - v, u)),
    }[degrees]
    return float(margin + sign * CDFS[type(copula).__name__](*point, *params))
