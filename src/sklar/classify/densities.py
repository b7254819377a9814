"""The class-conditional densities of the features."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sklar.classify import gaussian, vines
from sklar.classify.margins import ClassMargins
from sklar.copulas.base import Copula
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.vines.vine import Vine
from sklar.joint.distribution import Joint
from sklar.margins.contaminated import ContaminatedMargin
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen

#: The limit on the dimension of a class's copula.
MAX_FEATURE_COUNT = 1000

_BLOCK_CELL_COUNT = 2**19  # classes × features × rows
_MIN_BLOCK_ROW_COUNT = 256  # unless that makes a block more than 16 times as large


@frozen
class ClassDensities(Value):
    """The margins, and for each class a Gaussian copula, a vine, or `None` for independent features."""

    margins: ClassMargins
    copulas: Sequence[Gaussian | Vine | None]

    def __post_init__(self) -> None:
        if not isinstance(self.margins, ClassMargins) or len(self.copulas) != len(self.margins.own):
            raise ValueError("margins and copulas must each have one entry per class.")
        dim = self.margins.feature_count
        if not all(c is None or (isinstance(c, Gaussian | Vine) and c.dim == dim) for c in self.copulas):
            raise ValueError(f"Each copula must be a Gaussian copula or a vine, of {dim} columns.")
        self._set_fields(copulas=tuple(self.copulas))

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return len(self.copulas)

    @property
    def feature_count(self) -> int:
        """The number of features."""
        return self.margins.feature_count

    def sample_class(self, class_index: int, row_count: int, rng: np.random.Generator) -> FloatArray:
        """Draw encoded rows of one class, shape `(rows, features)`."""
        # The contaminants make predictions robust, but would only add outliers to a sample.
        margins = [
            margin.own if isinstance(margin, ContaminatedMargin) else margin
            for margin in self.margins.build_margins(class_index)
        ]
        if len(margins) == 1:
            return margins[0].sample(row_count, rng)[:, None]
        return Joint(self.get_copula(class_index), margins).sample(row_count, rng)

    def get_copula(self, class_index: int) -> Copula:
        """Return one class's copula."""
        return self.copulas[class_index] or Independence(dim=self.margins.feature_count)

    def compute_logliks(self, x: FloatArray) -> FloatArray:
        """Compute each row's log-density in each class, shape `(classes, rows)`."""

        @np.errstate(all="ignore")
        def evaluate_block(block: FloatArray) -> FloatArray:
            log_densities, folded = self.margins.evaluate(block)
            return log_densities.sum(axis=1) + self.compute_copula_logliks(folded)

        capacity = _BLOCK_CELL_COUNT / self.margins.weights.size
        size = math.ceil(np.clip(_MIN_BLOCK_ROW_COUNT, capacity, 16 * capacity))
        return np.hstack(
            map_in_threads(evaluate_block, [x[start : start + size] for start in range(0, len(x), size)])
        )

    def compute_copula_logliks(self, folded: FloatArray) -> FloatArray:
        """Compute the copulas' log-densities at the folded probabilities from `margins.evaluate`."""
        logliks = np.zeros((len(folded), folded.shape[2]))
        for k, copula in enumerate(self.copulas):
            if isinstance(copula, Vine):
                logliks[k] = vines.compute_log_density(copula, folded[k])
            elif copula:
                scores = gaussian.to_normal_scores(folded[k])
                logliks[k] = gaussian.compute_log_densities(self._spectra[k], scores, [0])[0]
        return logliks

    @np.errstate(all="ignore")
    def decompose_logliks(self, row: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Split one row's log-likelihoods into terms by `(class, feature)` and `(class, feature, later feature)`."""
        log_densities, folded = self.margins.evaluate(row[None])
        dim = row.size if row.size <= MAX_FEATURE_COUNT or any(self.copulas) else 0
        feature_terms, pair_terms = log_densities[..., 0], np.zeros((len(folded), dim, dim))
        for k, copula in enumerate(self.copulas):
            if isinstance(copula, Vine):
                endpoints = np.sort([(edge.first, edge.second) for edge in copula.edges])
                pair_terms[k, *endpoints.T] = vines.compute_edge_terms(copula, folded[k])[:, 0]
            elif copula:
                pair_terms[k] = gaussian.compute_pair_terms(
                    copula.corr, gaussian.to_normal_scores(folded[k, :, 0])
                )
        # Dependence that passes through a missing feature belongs to no single edge, so it is that feature's term.
        if (missing := np.isnan(folded[0, :, 0]) & (self.margins.scales > 0)).any():
            remainder = self.compute_copula_logliks(folded)[:, 0] - pair_terms.sum(axis=(1, 2))
            feature_terms[:, missing] = remainder.round(10)[:, None] / missing.sum()
        return feature_terms, pair_terms

    @cached_property
    def _spectra(self) -> dict[int, gaussian.Spectrum]:
        return {k: np.linalg.eigh(c.corr) for k, c in enumerate(self.copulas) if isinstance(c, Gaussian)}
