"""A weighted sum of several models' evidence, in which missing features are integrated out."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from sklar.classify.stacked.additive import AdditiveModel
from sklar.classify.stacked.boosted_trees import BoostedTrees
from sklar.classify.stacked.encoding import EncodedRows, FeatureEncoding
from sklar.classify.stacked.mixture import ClassMixture
from sklar.copulas.families.gaussian import Gaussian
from sklar.joint.autoregressive.conditional import compute_term_offsets
from sklar.numerics.folded import below
from sklar.numerics.order_statistics import interpolate_quantiles
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import Value, frozen

type Member = ClassMixture | AdditiveModel | BoostedTrees

# The number of completions of a row, by the fraction of its features that are missing.
_DRAW_COUNTS, _MISSING_FRACTION_EDGES = (16, 32, 64), (0.2, 0.5)
_BLOCK_ROW_COUNT, _BLOCK_DRAW_COUNT = 8192, 32_768


@frozen
class StackedModel(Value):
    """Class probabilities from a stack of models, and the distribution of the features from a mixture.

    Args:
        encoding: The margins of the features over all classes.
        mixture: Each class's copula, from which missing features and samples are drawn.
        quantiles: Each class's margins, of shape `(classes, features, levels)`, at equally spaced levels.
        proportions: The class proportions for which the stack is calibrated.
        members: The models.
        weights: The factor on each member's evidence.
        min_evidence: The lower limit of a member's log-likelihood ratio between a class and all classes.
    """

    encoding: FeatureEncoding
    mixture: ClassMixture
    quantiles: FloatArray
    proportions: FloatArray
    members: Sequence[Member]
    weights: FloatArray
    min_evidence: float

    def __post_init__(self) -> None:
        arrays = {
            name: np.asarray(getattr(self, name), float) for name in ("quantiles", "proportions", "weights")
        }
        self._set_fields(members=tuple(self.members), min_evidence=float(self.min_evidence), **arrays)
        if not isinstance(self.encoding, FeatureEncoding) or self.weights.shape != (len(self.members),):
            raise ValueError(
                "encoding must be a FeatureEncoding, and weights must have an entry for each member."
            )
        if (
            self.quantiles.shape[:-1] != (self.class_count, self.feature_count)
            or not (self.proportions > 0).all()
        ):
            raise ValueError("quantiles and positive proportions must be given for each class.")
        if not (
            isinstance(self.mixture, ClassMixture)
            and all(map(self._is_compatible, [self.mixture, *self.members]))
        ):
            raise ValueError("mixture and members must be models of the same features and classes.")

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return self.proportions.size

    @property
    def feature_count(self) -> int:
        """The number of features."""
        return len(self.encoding.variables)

    @cached_property
    def copulas(self) -> list[Gaussian]:
        """For each class, the Gaussian copula with the correlations of its mixture."""
        return [Gaussian(corr=self.mixture.compute_correlation(k)) for k in range(self.class_count)]

    def compute_logliks(self, x: FloatArray, min_draw_count: int = 1) -> FloatArray:
        """Compute the log of each class's density over that of all classes, shape `(classes, rows)`."""
        is_constant = self.encoding.is_constant
        missing_counts, varying_count = (np.isnan(x) & ~is_constant).sum(axis=1), int(np.sum(~is_constant))
        levels = np.digitize(missing_counts / max(varying_count, 1), _MISSING_FRACTION_EDGES)
        draw_counts = np.maximum(np.take(_DRAW_COUNTS, levels), min_draw_count)
        draw_counts[missing_counts == 0], draw_counts[missing_counts == varying_count] = 1, 0
        probabilities = np.repeat(self.proportions[:, None], len(x), axis=1)

        def predict_block(rows: IntArray) -> None:
            columns, draw_count = np.where(is_constant, 0, x[rows]).T.copy(), draw_counts[rows[0]]
            encoded = self.encoding.encode(columns)
            completed = encoded if draw_count == 1 else self._draw_completions(encoded, draw_count)
            by_draw = self._compute_probabilities(completed)
            probabilities[:, rows] = by_draw.reshape(self.class_count, -1, draw_count).mean(axis=2)

        blocks = []
        for draw_count in np.unique(draw_counts[draw_counts > 0]):
            rows = np.flatnonzero(draw_counts == draw_count)
            size = min(_BLOCK_ROW_COUNT, _BLOCK_DRAW_COUNT // draw_count)
            blocks += [rows[start : start + size] for start in range(0, rows.size, size)]
        map_in_threads(predict_block, blocks)
        return np.log(probabilities / self.proportions[:, None])

    def sample_class(self, class_index: int, row_count: int, rng: np.random.Generator) -> FloatArray:
        """Draw encoded rows of one class, shape `(rows, features)`."""
        draws = self.mixture.sample_copula(class_index, row_count, rng)
        for index in np.flatnonzero(~self.encoding.is_nominal):
            table = self.quantiles[class_index, index]
            values = interpolate_quantiles(table, draws[index])
            draws[index] = values if (table % 1).any() else values.round()
        return draws.T

    def _compute_probabilities(self, rows: EncodedRows) -> FloatArray:
        logits = np.zeros((self.class_count, rows.latent.shape[1]))
        for member, weight in zip(self.members, self.weights, strict=True):
            logits += weight * compute_evidence(
                member.compute_logliks(rows), self.proportions, self.min_evidence
            )
        odds = np.exp(logits - logits.max(axis=0)) * self.proportions[:, None]
        return odds / odds.sum(axis=0)

    def _draw_completions(self, rows: EncodedRows, draw_count: int) -> EncodedRows:
        """Repeat each row, with draws of its missing features given the observed ones."""
        uniforms = _create_uniforms(int(draw_count), 1 + self.feature_count)
        latent = self.mixture.draw_missing(rows.latent, np.log(self.proportions)[:, None], uniforms)
        return self.encoding.encode_completions(rows, latent)

    def _is_compatible(self, member: Member) -> bool:
        """Check the indices that compiled loops use without bounds checks."""
        variables = self.encoding.variables
        match member:
            case ClassMixture():
                is_valid = np.array_equal(member.label_counts, self.encoding.label_counts)
                return is_valid and member.cluster_counts.shape == (self.class_count,)
            case AdditiveModel():
                is_valid = np.array_equal(member.offsets, compute_term_offsets(variables))
                return is_valid and member.coefficients.shape[1] == self.class_count
            case BoostedTrees(trees):
                is_valid = trees.features.max(initial=0) < sum(
                    variable.code_row_count for variable in variables
                )
                return is_valid and trees.leaves.shape[2] == self.class_count
        return False


@lru_cache(maxsize=8)
def _create_uniforms(draw_count: int, dim: int) -> FloatArray:
    """Create the quasi-random points that all rows share, so that a prediction does not depend on its batch."""
    return below(sample_sobol(draw_count, dim, 0))[:, None]


def compute_evidence(logliks: FloatArray, proportions: FloatArray, min_evidence: float) -> FloatArray:
    """Convert log-likelihoods `(classes, rows)` to log-ratios to that of all classes, with a soft lower limit."""
    likelihoods = np.exp(logliks - logliks.max(axis=0))
    return np.log(likelihoods / (proportions @ likelihoods) + np.exp(min_evidence))
