"""The options that all corrected tests share."""

from typing import Literal, TypedDict, get_args

from sklar.core.errors import OptionError
from sklar.core.validation import validate_choice, validate_integer, validate_positive, validate_probability
from sklar.fields.inference.inputs import ImageLike, MeshLike
from sklar.fields.models.base import Field
from sklar.fields.validation import MAX_REPLICATE_COUNT
from sklar.numerics.types import Seed
from sklar.values import frozen

type Correction = Literal["peak", "permutation", "extent", "mass", "tfce", "fdr", "fdr-by"]

CLUSTER_CORRECTIONS = ("extent", "mass")
#: The corrections under which no single level separates the significant points from the others.
SPATIAL_CORRECTIONS = (*CLUSTER_CORRECTIONS, "tfce")
PERMUTATION_CORRECTIONS = ("permutation", *SPATIAL_CORRECTIONS)
CORRECTION_NAMES = {
    "permutation": "permutation",
    "extent": "cluster extent",
    "mass": "cluster mass",
    "tfce": "TFCE",
    "fdr": "false discovery rate",
    "fdr-by": "false discovery rate (Benjamini-Yekutieli)",
}
#: SciPy's name of each procedure that controls the false discovery rate.
FDR_METHODS = {"fdr": "bh", "fdr-by": "by"}
DEFAULT_PERMUTATION_COUNT = 999
#: The default cluster-forming p-values. A curve has too few resels for clusters to form at the stricter one.
_CURVE_CLUSTER_ALPHA, _IMAGE_CLUSTER_ALPHA = 0.05, 0.001
#: The largest upper tail probability of `cluster_threshold`: 0.05, with an allowance for rounding.
_MAX_CLUSTER_TAIL_PROBABILITY = 0.051


class InferenceOptions(TypedDict, total=False):
    """The keyword-only arguments of every test, which `linear_model` describes."""

    mesh: MeshLike | None
    two_sided: bool
    correction: Correction
    cluster_threshold: float | None
    cluster_alpha: float | None
    permutations: int | None
    rng: Seed


@frozen
class InferenceSettings:
    """The validated options of a test."""

    mask: ImageLike | None
    alpha: float
    mesh: MeshLike | None = None
    two_sided: bool = False
    correction: Correction = "peak"
    cluster_threshold: float | None = None
    cluster_alpha: float | None = None
    permutations: int | None = None
    rng: Seed = None

    def __post_init__(self) -> None:
        validate_probability(self.alpha, "alpha")
        validate_choice(self.correction, "correction", get_args(Correction.__value__))
        if self.cluster_threshold is not None and self.cluster_alpha is not None:
            raise OptionError(
                "Set only one of {cluster_threshold} and {cluster_alpha}.",
                cluster_threshold=None,
                cluster_alpha=None,
            )
        if self.has_cluster_level and self.correction in ("tfce", *FDR_METHODS):
            raise OptionError("{correction} takes no cluster-forming threshold.", correction=self.correction)
        if self.cluster_alpha is not None:
            validate_probability(self.cluster_alpha, "cluster_alpha", 0.001)
        if self.permutation_count < self._min_permutation_count:
            raise OptionError(
                f"With {self.permutations} permutations no p-value can reach alpha={self.alpha:g}. "
                "Set at least {permutations}.",
                permutations=self._min_permutation_count,
            )

    @property
    def has_cluster_level(self) -> bool:
        """Whether the caller set the cluster-forming threshold."""
        return self.cluster_threshold is not None or self.cluster_alpha is not None

    @property
    def permutation_count(self) -> int:
        """The number of permutations. By default they run only where p-values need them."""
        count = self.permutations
        if count is None:
            is_needed = self.has_cluster_level or self.correction in PERMUTATION_CORRECTIONS
            count = max(DEFAULT_PERMUTATION_COUNT, round(10 / self.alpha) - 1) if is_needed else 0
        return validate_integer(count, "permutations", 0, MAX_REPLICATE_COUNT)

    @property
    def _min_permutation_count(self) -> int:
        return -int(-(1 - 1e-9) // self.alpha) - 1 if self.correction in PERMUTATION_CORRECTIONS else 0

    def resolve_cluster_level(self, field: Field, ndim: int) -> float | None:
        """Return the cluster-forming threshold, or `None` if the clusters are those of the significant points."""
        if self.cluster_threshold is not None:
            level = validate_positive(self.cluster_threshold, "cluster_threshold")
            if field.sf(level) > _MAX_CLUSTER_TAIL_PROBABILITY:
                raise ValueError(
                    f"cluster_threshold is a value of the statistic, not a p-value, and {level:g} is too low: "
                    f"use at least {field.isf(0.05):.3g}. For p = 0.001, use {field.isf(0.001):.3g}."
                )
            return level
        if self.cluster_alpha is None and self.correction not in CLUSTER_CORRECTIONS:
            return None
        pvalue = self.cluster_alpha or (_IMAGE_CLUSTER_ALPHA if ndim > 1 else _CURVE_CLUSTER_ALPHA)
        if pvalue / (1 + self.two_sided) > _MAX_CLUSTER_TAIL_PROBABILITY:
            raise ValueError(f"cluster_alpha must be at most 0.05 in each tail, not {pvalue:g}.")
        return float(field.isf(pvalue / (1 + self.two_sided)))
