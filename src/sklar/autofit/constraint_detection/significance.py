"""The test that a rule holds beyond chance.

The evidence for a rule is minus the log-probability that a table without the rule would obey it in every row. Where
violations are rare events, that is their expected count. The null hypothesis is a Gaussian copula on the observed
margins, because a strong but smooth dependence obeys many rules in a short table.
"""

import math

import numpy as np
from scipy import special

from sklar.numerics.types import Array, FloatArray

#: The probability of any false rule of one kind, which a Bonferroni correction divides among the candidates.
FALSE_DETECTION_RATE = 0.005
#: The correlation of the null hypothesis where data that obey the rule would have an estimate of 1.
NULL_CORRELATION = 0.9
#: The standard deviation of one normal score about another at that correlation.
NULL_NOISE = math.sqrt(2 * (1 - NULL_CORRELATION))

_QUADRATURE_LEVELS = (np.arange(16) + 0.5) / 16


def compute_required_evidence(candidate_count: float) -> float:
    """Return the evidence that a rule needs if it was selected from `candidate_count` candidates."""
    return math.log(max(candidate_count, 1) / FALSE_DETECTION_RATE)


def estimate_crossing_count(counts: Array) -> float:
    """Estimate how many rows the null's noise moves across the boundaries between ordered groups of these sizes."""
    total = counts.sum()
    scores = special.ndtri(counts.cumsum()[:-1] / total)
    # The density at a boundary times the mean absolute noise.
    return float(total * np.exp(-(scores**2) / 2).sum() * NULL_NOISE / math.pi)


def estimate_overlap_rate(rates: FloatArray) -> float:
    """Estimate the pairs of events per row that coincide, under the null's most negative equal correlation."""
    correlation = -NULL_CORRELATION / (rates.size - 1)
    scores = special.ndtri(rates[:, None, None] * _QUADRATURE_LEVELS)
    limits = (special.ndtri(rates)[:, None] - correlation * scores) / math.sqrt(1 - correlation**2)
    overlaps = rates[:, None] * special.ndtr(limits).mean(axis=2)
    return float(overlaps.sum() - overlaps.trace()) / 2
