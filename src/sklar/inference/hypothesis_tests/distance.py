"""The Cramér-von Mises distance between the empirical copula and a model."""

from dataclasses import dataclass

import numpy as np

from sklar.copulas.archimedean import Archimedean
from sklar.copulas.base import Copula
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.protocols import Capability
from sklar.copulas.vines.vine import Vine
from sklar.inference.hypothesis_tests.ranks import (
    ColumnGroup,
    RankTable,
    compute_empirical_cdf,
    compute_ordinal_ranks,
)
from sklar.numerics.folded import below
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.types import BoolArray, FloatArray, IntArray


def has_closed_form_cdf(model: Copula, column_count: int) -> bool:
    """Return whether the marginal copula of `column_count` columns has a distribution function in closed form."""
    if isinstance(model, Vine):
        return model.dim == 2 and has_closed_form_cdf(model.edges[0].copula, 2)
    if not model.params and model.exchangeable:
        return True
    if column_count > 2:
        return isinstance(model, Archimedean)
    return Capability.CDF in model.marginal([0, 1]).capabilities


@dataclass(frozen=True)
class CramerVonMisesDistance:
    """The squared difference between the empirical copula and a model, summed over rows and column groups.

    With `uniforms`, the model's distribution function is replaced by the empirical copula of a large sample. These
    common random numbers keep the distance a smooth function of the parameters.
    """

    groups: list[ColumnGroup]
    is_discrete: BoolArray
    uniforms: FloatArray | None = None

    @classmethod
    def from_model(
        cls, model: Copula, row_count: int, groups: list[ColumnGroup], is_discrete: BoolArray
    ) -> CramerVonMisesDistance:
        """Use the exact distribution function if it is fast, and a simulated one otherwise."""
        if has_closed_form_cdf(model, len(groups[0])) and not (
            isinstance(model, Elliptical) and len(groups) > 6
        ):
            return cls(groups, is_discrete)
        return cls(
            groups, is_discrete, sample_sobol(1 << max(11, (3 * row_count).bit_length()), model.dim, 0)
        )

    def __call__(self, ranks: RankTable, model: Copula) -> float:
        """Compute the distance."""
        if self.uniforms is None:
            points = ranks.to_evaluation_points(self.is_discrete)
            expected = (model.marginal(group).folded.cdf(*points[group]) for group in self.groups)
        else:
            sample = self._sample_ranks(model, self.uniforms, ranks.row_count)
            expected = (compute_empirical_cdf(sample[group], ranks.upper[group]) for group in self.groups)
        observed = (compute_empirical_cdf(ranks.upper[group], ranks.upper[group]) for group in self.groups)
        return float(sum(((a - b) ** 2).sum() for a, b in zip(observed, expected, strict=True)))

    def _sample_ranks(self, model: Copula, uniforms: FloatArray, row_count: int) -> IntArray:
        """Sample with exactly uniform margins, and round each value up to the rank of an evaluation point."""
        count = uniforms.shape[1]
        if Capability.INVERSE_ROSENBLATT not in model.capabilities and model.dim > 2:
            # Inversion would need root finding.
            columns = model.folded.sample((count,), np.random.default_rng(0))
        else:
            columns = model.folded.inverse_rosenblatt(*uniforms)
        u = (compute_ordinal_ranks(below(np.array(columns))) + 0.5) / count
        return np.ceil(u * (row_count + ~self.is_discrete[:, None])).astype(int)
