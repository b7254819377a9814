"""A fast path for continuous responses whose copula is the same at every setting.

With z_j the normal score of response j, a parameter's score is

    Σ_j (∂ log f_j + ∂z_j · ∂ log c / ∂z_j) + ∂ log c.

Only ∂ log f_j and ∂z_j depend on the setting. They are functions of z_j alone, and over all settings and
parameters they have low rank. So one Gram matrix of their basis functions under the copula serves every setting.
"""

from collections.abc import Sequence

import numpy as np
from scipy.interpolate import make_interp_spline

from sklar.copulas.base import Copula
from sklar.design.information.quadrature import NormalScoreRule
from sklar.design.information.stencils import Stencil
from sklar.margins import Margin
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.special.normal import normal_cdf, normal_score
from sklar.numerics.types import FloatArray

_MAX_RANK = 24


class SharedCopulaIntegrator:
    """Caches the quantities that depend only on the copula and the quadrature rule."""

    def __init__(self, copula: Copula, rule: NormalScoreRule) -> None:
        nodes = rule.build_nodes(copula)
        self.copula, self.rule, self.root_weights = copula, rule, np.sqrt(nodes.weights[:, 0])
        self.u = [column[indices, 0] for column, indices in zip(nodes.columns, nodes.indices, strict=True)]
        self.z = [normal_score(column) for column in self.u]
        self.log_density = copula.folded.logpdf(*self.u)
        self.gradients = [self._differentiate_log_density(j) for j in range(copula.dim)]
        # Each side of the median has its own spline, in case the margin has a kink there.
        spacing = np.clip(rule.spacing / 2, 0.05, 0.2)
        self.positive_grid = np.arange(spacing / 2, rule.radius + spacing, spacing)
        self.grid = np.concatenate([-self.positive_grid, self.positive_grid])

    def compute_moments(
        self, margins: Sequence[Margin], stencils: Sequence[Stencil | None], setting_count: int
    ) -> FloatArray | None:
        """Compute the same as `OutcomeGrid.compute_moments`, or `None` if a step leaves a margin's support."""
        tables = [
            self._tabulate_derivatives(j, margin, stencils, setting_count) for j, margin in enumerate(margins)
        ]
        if not all(np.isfinite(table).all() for table in tables):
            return None
        copula_scores = {
            k: self._compute_copula_score(stencil)
            for k, stencil in enumerate(stencils)
            if stencil and stencil.joints[0].copula != self.copula
        }
        factors, bases = zip(*map(self._factorize_table, tables), strict=True)
        margin_loadings = np.pad(np.concatenate(factors, axis=-1), [(0, 0), (0, 1), (0, 0)])
        unit_loadings = np.eye(len(stencils) + 1)[:, [*copula_scores, -1]]
        unit_loadings = np.broadcast_to(unit_loadings, (setting_count, *unit_loadings.shape))
        loadings = np.concatenate([margin_loadings, unit_loadings], axis=-1)
        gram = self._compute_gram_matrix(bases, [*copula_scores.values(), np.ones(self.root_weights.size)])
        return loadings @ gram @ loadings.mT

    def _differentiate_log_density(self, j: int) -> FloatArray:
        """Compute ∂ log c / ∂z_j at the nodes, by fourth-order central differences."""

        def compute_difference(step: float) -> FloatArray:
            forward, backward = (
                self.copula.folded.logpdf(*self.u[:j], normal_cdf(self.z[j] + shift), *self.u[j + 1 :])
                for shift in (step, -step)
            )
            return forward - backward

        step = self.rule.difference_step
        return _zero_nonfinite((8 * compute_difference(step) - compute_difference(2 * step)) / (12 * step))

    def _compute_copula_score(self, stencil: Stencil) -> FloatArray:
        changes = [joint.copula.folded.logpdf(*self.u) - self.log_density for joint in stencil.joints]
        return _zero_nonfinite(stencil.compute_score(changes))

    def _tabulate_derivatives(
        self, j: int, margin: Margin, stencils: Sequence[Stencil | None], setting_count: int
    ) -> FloatArray:
        """Tabulate ∂ log f_j and ∂z_j, with shape `(settings, parameters, 2, grid)`."""
        y = margin.from_folded(normal_cdf(self.grid)[:, None])
        log_density, z = margin.logpdf(y), normal_score(margin.to_folded(y))
        table = np.zeros((setting_count, len(stencils), 2, self.grid.size))
        for k, stencil in enumerate(stencils):
            perturbed = [joint.margins[j] for joint in stencil.joints] if stencil else []
            if stencil and not np.array_equal(first := perturbed[0].logpdf(y), log_density):
                log_densities = [first, *(other.logpdf(y) for other in perturbed[1:])]
                table[:, k, 0] = stencil.compute_score([values - log_density for values in log_densities]).T
                table[:, k, 1] = stencil.differentiate(
                    [normal_score(other.to_folded(y)) - z for other in perturbed]
                ).T
        return table

    def _factorize_table(self, table: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return loadings `(settings, parameters, rank)` and a basis `(rank, 2, grid)` whose product is `table`."""
        grid_weights = np.exp(-(self.grid**2) / 4)
        weighted = (table * grid_weights).reshape(*table.shape[:2], -1)
        scales = np.sqrt(np.einsum("spg,spg->sp", weighted, weighted).max(axis=0))[:, None]
        active = np.flatnonzero(scales)
        residuals = (weighted[:, active] / scales[active]).reshape(-1, weighted.shape[-1])
        coefficients: list[FloatArray] = []
        basis: list[FloatArray] = []
        # Pivoted Gram-Schmidt stops at the numerical rank, which is much cheaper than a full SVD.
        while len(basis) < _MAX_RANK:
            squared_norms = np.einsum("ij,ij->i", residuals, residuals)
            if squared_norms.max(initial=0) <= 1e-16:
                break
            basis.append(residuals[squared_norms.argmax()] / np.sqrt(squared_norms.max()))
            coefficients.append(residuals @ basis[-1])
            residuals -= np.outer(coefficients[-1], basis[-1])
        loadings = np.zeros((*table.shape[:2], len(basis)))
        loadings[:, active] = np.transpose(coefficients).reshape(len(table), active.size, len(basis))
        return loadings * scales, np.reshape(basis, (len(basis), *table.shape[2:])) / grid_weights

    def _compute_gram_matrix(
        self, bases: Sequence[FloatArray], node_functions: Sequence[FloatArray]
    ) -> FloatArray:
        """Compute the second moments of the basis functions' scores and of `node_functions`."""
        splines = {
            j: [make_interp_spline(self.positive_grid, half.T, k=7) for half in np.split(basis, 2, axis=-1)]
            for j, basis in enumerate(bases)
            if basis.size
        }
        gram = np.zeros(())
        for (block,) in split_into_blocks(self.root_weights.shape, 2):
            scores = []
            for j, halves in splines.items():
                z = self.z[j][block]
                values = np.empty((z.size, *halves[0].c.shape[1:]))
                for spline, mask in zip(halves, (z < 0, z >= 0), strict=True):
                    values[mask] = spline(np.minimum(np.abs(z[mask]), self.positive_grid[-1]))
                scores.append(values[:, 0] + self.gradients[j][block, None] * values[:, 1])
            weighted = (
                np.column_stack([*scores, *(f[block] for f in node_functions)])
                * self.root_weights[block, None]
            )
            gram = gram + weighted.T @ weighted
        return gram


def _zero_nonfinite(scores: FloatArray) -> FloatArray:
    """Omit the nodes from which a step leaves the copula's support. Finer rules have shorter steps, and omit less."""
    return np.where(np.isfinite(scores), scores, 0)
