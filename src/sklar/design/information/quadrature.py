"""Quadrature over continuous responses.

Nodes follow the conditional quantiles of the copula, so a density that is a narrow ridge costs no more than
a flat one. Probabilities are spaced as normal scores, in which the integrand is smooth.
"""

from dataclasses import dataclass

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.constructions.khoudraji import Khoudraji
from sklar.copulas.constructions.mixture import ConvexCombination
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.families.tawn import Tawn
from sklar.copulas.rotated import Rotated
from sklar.numerics.elementary import fold_exp, log_below
from sklar.numerics.folded import below
from sklar.numerics.quadrature import get_gauss_legendre_rule
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray

#: The ratio of a finite-difference step under one rule to that under the previous rule.
STEP_REDUCTION = 1 / 3

_INITIAL_DIFFERENCE_STEP = 1e-5
_NODES_PER_PANEL = 8


@dataclass(frozen=True)
class QuadratureNodes:
    """Folded `columns`, and `weights` of shape `(nodes, settings)`. Node i has `columns[j][indices[j][i]]`."""

    columns: list[FloatArray]
    indices: list[IntArray]
    weights: FloatArray


@dataclass(frozen=True)
class NormalScoreRule:
    """The trapezoid rule in the conditional normal scores, with nodes `spacing` apart in a ball of `radius`."""

    spacing: float
    radius: float
    difference_step: float = _INITIAL_DIFFERENCE_STEP  # for derivatives in the normal scores

    def estimate_node_count(self, dim: int) -> int:
        """Estimate the number of nodes in `dim` dimensions, from the bounding cube."""
        return int((2 * self.radius / self.spacing + 1) ** dim)

    def build_nodes(self, copula: Copula) -> QuadratureNodes:
        """Build nodes for expectations under a copula, whose batch runs along the last axis."""
        columns: list[FloatArray] = []
        indices: list[IntArray] = []
        weights: FloatArray = np.ones((1, 1))
        for k in range(copula.dim):
            given = [column[index] for column, index in zip(columns, indices, strict=True)]
            parents, column, weights = self._add_dimension(copula.marginal(range(k + 1)), given, weights)
            columns.append(column)
            indices = [*(index[parents] for index in indices), np.arange(parents.size)]
        return QuadratureNodes(columns, indices, weights)

    def _add_dimension(
        self, marginal: Copula, given: list[FloatArray], weights: FloatArray
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Extend the nodes by the last column of `marginal`. Return their parents, that column and the weights."""
        # The shift keeps nodes off the medians, where a score may be discontinuous.
        z = np.arange(-self.radius // self.spacing + 0.37, self.radius / self.spacing) * self.spacing
        weights = weights * self.spacing * _normal_pdf(z)
        min_weight = (self.spacing * _normal_pdf(0)) ** marginal.dim * np.exp(-(self.radius**2) / 2)
        parents, children = np.nonzero(weights > min_weight)
        w = normal_cdf(z)[children, None]
        column = marginal.folded.h_inverse(*(u[parents] for u in given), w) if given else w
        return parents, column, weights[parents, children, None]


class CompositeGaussRule(NormalScoreRule):
    """Gauss-Legendre panels between conditional quantiles, for integrands too rough for the trapezoid rule.

    Each component of a mixture contributes its own quantiles, since one may be a ridge within another. The median
    is always a panel edge, because a margin such as Laplace's has a kink there.
    """

    def _add_dimension(
        self, marginal: Copula, given: list[FloatArray], weights: FloatArray
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        edges = self._compute_panel_edges(marginal, given)
        nodes, node_weights = get_gauss_legendre_rule(_NODES_PER_PANEL)
        starts, widths = edges[:, :-1, None], np.diff(edges, axis=1)[:, :, None]
        z = (starts + widths * below(nodes)[:, None]).reshape(len(edges), -1, edges.shape[-1])
        weights = weights[:, None] * (widths * node_weights[:, None]).reshape(z.shape) * _normal_pdf(z)
        column = normal_cdf(z)
        if given:
            given_logpdf = (
                marginal.marginal(range(len(given))).folded.logpdf(*given)[:, None] if len(given) > 1 else 0
            )
            weights = weights * np.exp(
                marginal.folded.logpdf(*(u[:, None] for u in given), column) - given_logpdf
            )
        weights = np.where(np.isfinite(weights), weights, 0)
        min_weight = np.exp(-0.6 * self.radius**2) * self.spacing**marginal.dim
        parents, children = np.nonzero(weights.max(axis=-1) > min_weight)
        return parents, column[parents, children], weights[parents, children]

    def _compute_panel_edges(self, marginal: Copula, given: list[FloatArray]) -> FloatArray:
        """Return normal scores of shape `(parent nodes, edges, settings)`."""
        scores = np.linspace(
            -self.radius, self.radius, 2 * round(self.radius / self.spacing / _NODES_PER_PANEL) + 1
        )
        if not given:
            return scores[None, :, None]
        conditions, w = [u[:, None] for u in given], normal_cdf(scores)[:, None]
        quantiles = [
            normal_score(v)
            for component in list_mixture_components(marginal)
            for v in _compute_ridge_quantiles(component, conditions, w)
        ]
        # A few fixed edges cover regions where the density is small but a score may be large.
        quantiles.append(np.linspace(-self.radius, self.radius, 9)[:, None])
        parent_count, _, setting_count = np.broadcast_shapes(
            *((*q.shape[:-2], 1, q.shape[-1]) for q in quantiles)
        )
        edges = [np.broadcast_to(q, (parent_count, q.shape[-2], setting_count)) for q in quantiles]
        return np.sort(np.clip(np.concatenate(edges, axis=1), -self.radius, self.radius), axis=1)


def list_mixture_components(copula: Copula) -> list[Copula]:
    """Flatten nested and rotated mixtures. Any other copula is its own only component."""
    if isinstance(copula, ConvexCombination):
        return [component for member in copula.members for component in list_mixture_components(member)]
    if isinstance(copula, Rotated):
        return [component.rotate(copula.degrees) for component in list_mixture_components(copula.base)]
    return [copula]


def _compute_ridge_quantiles(copula: Copula, given: list[FloatArray], w: FloatArray) -> list[FloatArray]:
    """Return the conditional quantiles, and for Khoudraji's device also those of its base copula's ridge."""
    quantiles = [copula.folded.h_inverse(*given, w)]
    if isinstance(copula, Tawn):
        copula = Khoudraji(Gumbel(copula.theta), 1 - copula.psi1, 1 - copula.psi2)
    if isinstance(copula, Khoudraji) and np.all(copula.b < 1):
        inner = fold_exp((1 - copula.a) * log_below(given[0]))
        quantiles.append(fold_exp(log_below(copula.base.folded.h_inverse(inner, w)) / (1 - copula.b)))
    return quantiles


def _normal_pdf(z: FloatOrArray) -> FloatArray:
    return np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def _build_rule_sequence(
    trapezoid_spacings: list[float], gauss_spacings: list[float]
) -> list[NormalScoreRule]:
    """Build successively finer rules. The radius grows too, so that heavy tails show as a lack of convergence."""
    return [
        (NormalScoreRule if level < len(trapezoid_spacings) else CompositeGaussRule)(
            spacing, min(7.25 + level / 4, 9), _INITIAL_DIFFERENCE_STEP * STEP_REDUCTION**level
        )
        for level, spacing in enumerate([*trapezoid_spacings, *gauss_spacings])
    ]


#: A coarse rule that suffices for selecting finite-difference steps.
PILOT_RULE = NormalScoreRule(1.3, 3.5)

#: Successively finer rules, by the number of continuous responses.
RULE_SEQUENCES = {
    1: _build_rule_sequence([0.35, 0.22], [0.12, 0.07, 0.04, 0.02, 0.01, 0.005]),
    2: _build_rule_sequence([0.42, 0.3, 0.21], [0.14, 0.1, 0.07, 0.045, 0.025]),
    3: _build_rule_sequence([0.6, 0.42, 0.3], [0.33, 0.25, 0.17]),
    4: _build_rule_sequence([0.8, 0.6, 0.45, 0.36], []),
    5: _build_rule_sequence([1.0, 0.8, 0.65], []),
}
