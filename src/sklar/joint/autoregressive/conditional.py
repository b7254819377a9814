"""The distribution of one variable's normal score given its parents.

It is a location-scale mixture of normals, tilted by a factor for each bin of the score. The tilts come from boosted
trees, and capture what the mixture cannot: several modes, thresholds, and the probabilities of unordered labels.
With no location, scale or trees, the score is standard normal and the variable follows its margin.
"""

from collections.abc import Sequence

import numpy as np

from sklar.joint.autoregressive.location_scale import LocationScale
from sklar.joint.autoregressive.score_distribution import MARGIN_WEIGHTS, NormalMixture, ScoreDistribution
from sklar.joint.autoregressive.transformation import IDENTITY, Transformation
from sklar.joint.autoregressive.trees import TreeEnsemble
from sklar.joint.autoregressive.variables import CODE_COUNT, MAX_LABEL_COUNT, Predictors, Variable
from sklar.numerics.folded import below
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import Array, FloatArray, IntArray
from sklar.values import Value, frozen

_MIN_SUPPRESSION_FACTOR, _MIN_MASS = 0.05, np.finfo(np.float32).tiny


@frozen
class Conditional(Value):
    """The parameters of one variable's distribution given its parents.

    Args:
        parents: The indices of the variables that it depends on.
        edges: The increasing normal scores that bound the bins.
        weights: The weights of the regular component, the wider one for outliers, and the margin itself.
        location_scale: The mean and the scale of the regular component, or `None` for 0 and 1.
        trees: The log-odds of the tilts, or `None`. They split on the parents' codes, and last on the mean's.
        transformation: The map from the score to the latent scale of the mixture.
        threshold: The probability, relative to the margin's, below which a bin is suppressed; 0 for none.
        factors: The final factor of each bin, which calibrates the marginal distribution, or `None`.
    """

    parents: Sequence[int]
    edges: FloatArray
    weights: FloatArray
    location_scale: LocationScale | None = None
    trees: TreeEnsemble | None = None
    transformation: Transformation = IDENTITY
    threshold: float = 0.0
    factors: FloatArray | None = None

    def __post_init__(self) -> None:
        edges, weights = np.asarray(self.edges, float), np.asarray(self.weights, float)
        if edges.ndim != 1 or not 2 <= edges.size <= MAX_LABEL_COUNT + 1 or not (np.diff(edges) > 0).all():
            raise ValueError(f"edges must be from 2 to {MAX_LABEL_COUNT + 1} increasing scores.")
        if weights.shape != (len(MARGIN_WEIGHTS),) or not (weights >= 0).all():
            raise ValueError(f"weights must be {len(MARGIN_WEIGHTS)} non-negative numbers.")
        if not isinstance(self.transformation, Transformation):
            raise ValueError("transformation must be a Transformation.")
        if self.trees and self.trees.leaves.shape[2] != edges.size - 1:
            raise ValueError("trees must have one log-odds for each bin.")
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"threshold must be from 0 to 1, not {self.threshold!r}.")
        if self.factors is not None:
            factors = np.asarray(self.factors, float)
            if factors.shape != (edges.size - 1,) or not ((factors > 0) & (factors < np.inf)).all():
                raise ValueError("factors must hold one positive number for each bin.")
            self._set_fields(factors=factors)
        self._set_fields(parents=tuple(self.parents), edges=edges, weights=weights)

    def check_parents(self, parents: Sequence[Variable]) -> None:
        """Raise `ValueError` unless the coefficients and the splits fit the encodings of `parents`."""
        if self.location_scale and len(self.location_scale.coefficients) != compute_term_offsets(parents)[-1]:
            raise ValueError("coefficients must have one row for each term of the parents.")
        feature_count = sum(parent.code_row_count for parent in parents) + bool(self.location_scale)
        if self.trees and self.trees.features.max(initial=0) >= feature_count:
            raise ValueError("features must index the codes of the parents.")

    def evaluate(self, parents: Sequence[Variable], predictors: Predictors) -> ScoreDistribution:
        """Return the distribution for each row of `predictors`, the encoded values of `parents`."""
        row_count = predictors.codes.shape[1]
        mixture, mean = NormalMixture.from_standard_normal(), None
        if self.location_scale:
            mean, scale = self.location_scale.predict(predictors, compute_term_offsets(parents))
            mixture = NormalMixture.from_regular_component(self.weights, mean, scale)
        edges = self.transformation.to_latent(self.edges)
        masses = mixture.compute_bin_masses(edges, row_count)
        if self.trees:
            self.trees.tilt_masses(masses, append_mean_codes(predictors.codes, mean))
        if self.threshold:
            masses = suppress_unlikely_bins(masses, self.edges, self.threshold)
        if self.factors is not None:
            masses *= self.factors.astype(np.float32)
        return ScoreDistribution(self.transformation, edges, mixture, masses)


def suppress_unlikely_bins(masses: Array, edges: FloatArray, threshold: float) -> Array:
    """Shrink the `masses` that are below `threshold` times the margin's, such as those of another cluster.

    Boosting stops when noise in the likely bins outweighs its gain, which leaves some mass in the empty ones.
    """
    cutoffs = np.float32(threshold * np.diff(below(normal_cdf(edges)))) * masses.sum(axis=1, keepdims=True)
    return masses * (1 - (1 - _MIN_SUPPRESSION_FACTOR) * cutoffs / (masses + cutoffs + _MIN_MASS))


def compute_term_offsets(parents: Sequence[Variable]) -> IntArray:
    """Return the index of each parent's first regression term, followed by the term count."""
    return np.cumsum([1, *(parent.basis_size for parent in parents)])


def append_mean_codes(codes: Array, mean: FloatArray | None) -> Array:
    """Add a row of codes for the predicted mean, if there is one: it summarises all the parents in one feature."""
    if mean is None:
        return codes
    return np.vstack(
        [codes, np.minimum(below(normal_cdf(mean)) * CODE_COUNT, CODE_COUNT - 1).astype(np.uint8)]
    )
