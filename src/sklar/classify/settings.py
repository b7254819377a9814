"""Validation of the classifier's keywords, and the candidate models that they allow."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from sklar.classify.densities import MAX_FEATURE_COUNT
from sklar.classify.gaussian import ShrunkGaussianSpec
from sklar.classify.margins import MarginSpec
from sklar.classify.selection import ClassifierSpec
from sklar.classify.training_set import TrainingSet
from sklar.classify.vines import VineSpec
from sklar.copulas.base import Copula
from sklar.copulas.families.amh import AMH
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.frank import Frank
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.families.joe import Joe
from sklar.copulas.families.student import Student
from sklar.copulas.nonparametric.checkerboard import MAX_FITTED_BIN_COUNT, Checkerboard
from sklar.copulas.nonparametric.kernel_copula import KernelCopula
from sklar.core.frames import has_labels
from sklar.core.validation import validate_choice, validate_integer
from sklar.numerics.types import Array, FloatArray

type FamilyLike = str | type[Copula] | Copula

FAMILIES_BY_NAME = {
    family.__name__.lower(): family
    for family in (Frank, Gaussian, Clayton, Joe, Gumbel, AMH, Checkerboard, Student, Independence)
} | {"grid": Checkerboard, "kernel": KernelCopula}
MAX_CLASS_COUNT = 10_000
#: The limit on classes × features² for which copulas are fitted.
MAX_CORRELATION_COUNT = 10**8

_DEFAULT_FAMILIES = (Independence, Gaussian, Clayton, Gumbel, Frank)
# The strongest regularisation comes first, because the first candidate is selected when no row can be held out.
_POOLING_GRID = (1.0, 0.85, 0.6, 0.3, 0.0)
_SHRINKAGE_GRID = (0.75, 0.5, 0.3, 0.15, 0.06, 0.02, 0.002)


class ClassifierSettings:
    """The validated keywords of a `CopulaClassifier`."""

    def __init__(self, params: Mapping[str, object]) -> None:
        copula, truncation, bins = params["copula"], params["truncation"], params["bins"]
        self.mode = copula if isinstance(copula, str) and copula in ("auto", "shrunk") else "named"
        self.families = _resolve_families(copula) if self.mode == "named" else _DEFAULT_FAMILIES
        self.margins = validate_choice(params["margins"], "margins", ["auto", "kernel", "normal"])
        self.graph = validate_choice(params["graph"], "graph", ["auto", "tree", "chain", "vine"])
        self.edge_weight = validate_choice(
            params["edge_weight"], "edge_weight", ["loglik", "information", "tau"]
        )
        self.rotations = _validate_rotations(params["rotations"])
        self.truncation = None if truncation is None else validate_integer(truncation, "truncation", 1)
        self.bins = None if bins is None else validate_integer(bins, "bins", 2, MAX_FITTED_BIN_COUNT // 2)
        self.shrinkages = _resolve_grid(params["shrinkage"], "shrinkage", _SHRINKAGE_GRID)
        self.poolings = _resolve_grid(params["pooling"], "pooling", _POOLING_GRID)
        self.temperature = _resolve_temperature(
            params["temperature"], calibrate_by_default=self.mode != "named"
        )
        is_automatic = self.mode == self.graph == "auto" and self.truncation is None
        self.has_graph = self.mode != "shrunk" and not is_automatic
        #: Whether no keyword asks for a single copula model.
        self.allows_stack = (
            is_automatic and self.margins == "auto" and params["shrinkage"] == params["pooling"] == "auto"
        )
        if self.mode == "shrunk" and self.graph != "auto":
            raise ValueError(f"copula='shrunk' joins all pairs of features: omit graph={self.graph!r}.")

    def list_candidates(self, data: TrainingSet) -> list[ClassifierSpec]:
        """List the models for cross-validation to compare."""
        margin_specs, dim = self._list_margin_specs(), data.x.shape[1]
        if data.class_count > MAX_CLASS_COUNT:
            raise ValueError(
                f"y has {data.class_count:,} classes, over the limit of {MAX_CLASS_COUNT:,}: merge some."
            )
        max_dim = min(MAX_FEATURE_COUNT, math.isqrt(MAX_CORRELATION_COUNT // data.class_count))
        is_automatic = self.mode == "auto" and not self.has_graph
        independent = [ClassifierSpec(margins, None) for margins in margin_specs]
        if dim == 1 or self.families == (Independence,) or (is_automatic and dim > max_dim):
            return independent
        if dim > max_dim:
            raise ValueError(
                f"X has {dim:,} features, and copulas for {data.class_count:,} classes take at most {max_dim:,}: "
                "select features first, or use copula='independence'."
            )
        if self.has_graph:
            vine = self._build_requested_vine()
            return [ClassifierSpec(margins, vine) for margins in margin_specs]
        gaussians = [
            ShrunkGaussianSpec(pooling, shrinkage)
            for pooling in self.poolings
            for shrinkage in self.shrinkages
        ]
        candidates = [ClassifierSpec(margins, gaussian) for margins in margin_specs for gaussian in gaussians]
        # Independence is the limit of the shrinkage grid.
        return independent + candidates if len(self.shrinkages) > 1 else candidates

    def _list_margin_specs(self) -> list[MarginSpec]:
        kernels = [MarginSpec(1.0), MarginSpec(2.0, has_pooled_scale=True)]
        normals = [MarginSpec(None), MarginSpec(None, has_pooled_scale=True)]
        allowed = {"auto": kernels + normals, "kernel": kernels, "normal": normals}[self.margins]
        return allowed[:1] if self.mode == "named" else allowed

    def _build_requested_vine(self) -> VineSpec:
        has_higher_trees = self.graph == "vine" or (self.graph == "auto" and self.truncation)
        # Without a pseudo-count, an empty cell would give its class zero probability.
        options: dict[Any, Any] = {Checkerboard: {"bins": self.bins, "smoothing": 0.5}}
        rotations = self.mode == "auto" if self.rotations is None else self.rotations
        if not rotations:
            options[Clayton] = {"bounds": {"theta": (-1.0, None)}}
        return VineSpec(
            self.families,
            structure="d" if self.graph == "chain" else "regular",
            truncation=self.truncation if has_higher_trees else 1,
            edge_weight="copula-information" if self.edge_weight == "information" else self.edge_weight,
            rotations=rotations,
            options={family: value for family, value in options.items() if family in self.families},
        )


def validate_priors(priors: Any, classes: Array) -> FloatArray:
    """Convert "uniform", a mapping by label or a sequence to prior probabilities in the order of `classes`."""
    if isinstance(priors, str) and priors == "uniform":
        return np.full(classes.size, 1 / classes.size)
    requirement = (
        f"priors must be None, 'uniform', or probabilities that sum to 1 for the classes {classes.tolist()}"
    )
    try:
        values = np.array(
            [priors[label] for label in classes.tolist()] if has_labels(priors) else priors, dtype=float
        )
    except KeyError, TypeError, ValueError:
        raise ValueError(f"{requirement}, not {priors!r}.") from None
    if values.shape != classes.shape or not (values.min() >= 0 and abs(values.sum() - 1) < 1e-6):
        raise ValueError(f"{requirement}, not {priors!r}.")
    return values


def _resolve_families(copula: object) -> tuple[Any, ...]:
    items = copula if isinstance(copula, list | tuple) else [copula]
    families = tuple(FAMILIES_BY_NAME.get(item.lower()) if isinstance(item, str) else item for item in items)
    if not families or not all(issubclass(f if isinstance(f, type) else type(f), Copula) for f in families):
        raise ValueError(
            f"copula must be 'auto', 'shrunk', a family or a list of families, not {copula!r}. "
            f"A family is a class such as sklar.Frank, or one of {', '.join(FAMILIES_BY_NAME)}."
        )
    return families


def _validate_rotations(value: Any) -> bool | None:
    """Return whether edges try rotations, or `None` for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    if np.ndim(value) or value not in (True, False):
        raise ValueError(f"rotations must be 'auto', True or False, not {value!r}.")
    return bool(value)


def _resolve_grid(value: object, name: str, default_grid: tuple[float, ...]) -> tuple[float, ...]:
    if isinstance(value, str) and value == "auto":
        return default_grid
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be 'auto' or a number from 0 to 1, not {value!r}.")
    return (float(value),)


def _resolve_temperature(value: object, calibrate_by_default: bool) -> float | None:
    """Return the temperature, or `None` if cross-validation is to calibrate it."""
    if isinstance(value, str) and value in ("auto", "cv"):
        return None if calibrate_by_default or value == "cv" else 1.0
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"temperature must be 'auto', 'cv' or a positive number, not {value!r}.")
    return float(value)
