"""Factorial designs from a table, with between-subject and within-subject factors.

Each effect is a contrast between subjects, applied to contrasts between each subject's conditions. That gives every
within-subject effect its own error term. Sum-to-zero coding makes the sums of squares those of type III.
"""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import helmert

from sklar.core.errors import OptionError
from sklar.core.validation import to_real_array
from sklar.fields.inference.contrasts import LinearContrast
from sklar.fields.inference.factor_tables import validate_factor_levels, validate_factor_table
from sklar.io.arrays import ArrayFile
from sklar.numerics.types import Array, FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd

#: For each factor of a contrast, the weights of its levels.
type LevelWeights = Mapping[Hashable, Mapping[Hashable, float]]
type Term = tuple[Hashable, ...]


class FactorialDesign:
    """The layout of a study. `stack` holds the images, and the other arguments are those of `anova`.

    Attributes:
        levels: The sorted levels of each factor.
        within: The factors that vary within a subject.
        between: The other factors.
        terms: The factors of each effect, in order of degree, and then each covariate.
    """

    def __init__(
        self,
        factors: Any,
        stack: ArrayFile,
        subject: Hashable | None,
        covariates: Sequence[Hashable],
        interactions: bool,
        equal_variance: bool,
    ) -> None:
        import pandas as pd

        covariates = [covariates] if isinstance(covariates, str) else list(covariates)
        table = validate_factor_table(factors, stack, [*covariates, *[subject] * (subject is not None)])
        self._subjects, self._subject_labels = pd.factorize(
            np.arange(len(table)) if subject is None else table[subject]
        )
        self._first_rows = np.unique(self._subjects, return_index=True)[1]
        self._codes: dict[Hashable, IntArray] = {}
        self.levels: dict[Hashable, list[Hashable]] = {}
        for name in table.columns.drop([subject, *covariates], errors="ignore"):
            self._codes[name], levels = pd.factorize(table[name], sort=True)
            self.levels[name] = levels.tolist()
        self.between = [
            name for name, codes in self._codes.items() if self._is_constant_within_subjects(codes)
        ]
        validate_factor_levels(self.levels, len(self._first_rows), self.between)
        self.within = [name for name in self.levels if name not in self.between]
        self._conditions = self._index_cells(self.within)
        self._validate_conditions()
        self._groups = self._assign_variance_groups(interactions, equal_variance)
        degrees = range(1, len(self.levels) + 1 if interactions else 2)
        self.terms: list[Term] = [term for d in degrees for term in itertools.combinations(self.levels, d)]
        self._regressors = {
            term: self._encode_term(term) for term in [(), *self.terms] if set(term) <= set(self.between)
        }
        for name in covariates:
            self.terms.append((name,))
            self._regressors[name,] = self._encode_covariate(table[name], name)

    def average_trials(self, values: Array) -> Array:
        """Convert `(image, ...)` to each subject's mean in each condition, of shape `(subject, condition, ...)`."""
        shape = (self._first_rows.size, self._count_cells(self.within), *values.shape[1:])
        cells = self._subjects * shape[1] + self._conditions
        if not self.has_repeated_trials:
            return (values if (np.diff(cells) > 0).all() else values[np.argsort(cells)]).reshape(shape)
        with np.errstate(invalid="ignore", over="ignore"):
            means = [values[cells == cell].mean(axis=0, dtype=float) for cell in range(cells.max() + 1)]
        return np.reshape(means, shape)

    @property
    def has_repeated_trials(self) -> bool:
        """Whether a subject has several images in one condition."""
        return self._subjects.size > self._first_rows.size * self._count_cells(self.within)

    def build_contrasts(
        self, named: Mapping[str, LevelWeights]
    ) -> dict[str, tuple[LinearContrast, FloatArray]]:
        """Return for each effect and named contrast the result of `_build_effect` or `_build_comparison`."""
        effects = {":".join(map(str, term)): self._build_effect(term) for term in self.terms}
        if not isinstance(named, Mapping) or effects.keys() & named.keys():
            raise ValueError(
                f"contrasts must be a mapping whose names differ from {list(effects)}, not {named!r}."
            )
        return effects | {name: self._build_comparison(name, weights) for name, weights in named.items()}

    def _build_effect(self, term: Term) -> tuple[LinearContrast, FloatArray]:
        """Return an effect's contrast between subjects, and its weights of shape `(condition, column)`."""
        tested = tuple(name for name in term if name not in self.within)
        is_tested = np.hstack(
            [[key == tested] * columns.shape[1] for key, columns in self._regressors.items()]
        )
        weights = [
            helmert(size).T if name in term else np.full((size, 1), size**-0.5)
            for name in self.within
            for size in [len(self.levels[name])]
        ]
        return self._build_contrast(np.eye(is_tested.size)[is_tested]), _compute_kronecker_product(weights, 2)

    def _build_comparison(self, name: str, weights: LevelWeights) -> tuple[LinearContrast, FloatArray]:
        """Return the same for a named contrast: the product of the factors' weights, averaged over other factors."""
        vectors = {factor: np.full(len(levels), 1 / len(levels)) for factor, levels in self.levels.items()}
        vectors |= self._resolve_weights(name, weights)
        parts = []
        for term, columns in self._regressors.items():
            coded = [
                vectors[factor] @ helmert(vectors[factor].size).T if factor in term else vectors[factor].sum()
                for factor in self.between
            ]
            is_covariate = not set(term) <= set(self.between)
            parts.append(np.zeros(columns.shape[1]) if is_covariate else _compute_kronecker_product(coded, 1))
        row = np.concatenate(parts)
        if np.abs(row).max() < 1e-12 * math.prod(np.abs(vectors[factor]).max() for factor in self.between):
            raise ValueError(f"contrasts[{name!r}] is an interaction, which interactions=False leaves out.")
        within_weights = _compute_kronecker_product([vectors[factor] for factor in self.within], 1)
        return self._build_contrast(row), within_weights[:, None]

    def _resolve_weights(self, name: str, weights: LevelWeights) -> dict[Hashable, FloatArray]:
        if not (
            isinstance(weights, Mapping) and weights and all(isinstance(w, Mapping) for w in weights.values())
        ):
            raise ValueError(
                f"contrasts[{name!r}] must map factors to the weights of their levels, "
                f"as in {{'speed': {{'fast': 1, 'slow': -1}}}}, not {weights!r}."
            )
        vectors = {}
        for factor, level_weights in weights.items():
            if factor not in self.levels:
                raise ValueError(
                    f"contrasts[{name!r}] names {factor!r}, but the factors are {list(self.levels)}."
                )
            levels = self.levels[factor]
            if unknown := [level for level in level_weights if level not in levels]:
                raise ValueError(
                    f"contrasts[{name!r}] names {unknown}, but the levels of {factor!r} are {levels}."
                )
            vector = to_real_array(
                [level_weights.get(level, 0.0) for level in levels], f"contrasts[{name!r}]"
            )
            if not (np.isfinite(vector).all() and vector.any()):
                raise ValueError(
                    f"contrasts[{name!r}] must have finite weights, not all zero, for {factor!r}."
                )
            vectors[factor] = vector.astype(float)
        return vectors

    def _build_contrast(self, weights: FloatArray) -> LinearContrast:
        return LinearContrast(np.hstack(list(self._regressors.values())), weights, self._groups)

    def _is_constant_within_subjects(self, values: Array) -> bool:
        return bool((values == values[self._first_rows][self._subjects]).all())

    def _encode_term(self, term: Term) -> FloatArray:
        columns = np.ones((self._first_rows.size, 1))
        for name in term:
            coding = helmert(len(self.levels[name])).T[self._codes[name][self._first_rows]]
            columns = (columns[:, :, None] * coding[:, None]).reshape(len(columns), -1)
        return columns

    def _encode_covariate(self, column: pd.Series, name: Hashable) -> FloatArray:
        values = to_real_array(column.to_numpy(), f"The covariate {name!r}").astype(float)
        if not (self._is_constant_within_subjects(values) and 0 < np.ptp(values) < np.inf):
            raise ValueError(
                f"The covariate {name!r} must be finite, and vary between subjects but not within."
            )
        return np.asarray(values[self._first_rows, None] - values[self._first_rows].mean())

    def _count_cells(self, names: Sequence[Hashable]) -> int:
        return math.prod(len(self.levels[name]) for name in names)

    def _index_cells(self, names: Sequence[Hashable]) -> IntArray:
        """Return each image's index among the combinations of these factors' levels."""
        cells = np.zeros_like(self._subjects)
        for name in names:
            cells = cells * len(self.levels[name]) + self._codes[name]
        return cells

    def _describe_cell(self, names: Sequence[Hashable], cell: int) -> str:
        codes = np.unravel_index(cell, [len(self.levels[name]) for name in names])
        return ", ".join(
            f"{name}={self.levels[name][code]!r}" for name, code in zip(names, codes, strict=True)
        )

    def _validate_conditions(self) -> None:
        condition_count = self._count_cells(self.within)
        if (cell := _find_first_absent(self._subjects * condition_count + self._conditions)) < (
            self._first_rows.size * condition_count
        ):
            index, condition = divmod(cell, condition_count)
            raise ValueError(
                f"Subject {self._subject_labels.tolist()[index]!r} has no image for "
                f"{self._describe_cell(self.within, condition)}. Every subject needs every combination of the "
                f"within-subject factors {self.within}. Give each subject a label of its own, and remove any column "
                "that only numbers the trials."
            )

    def _assign_variance_groups(self, interactions: bool, equal_variance: bool) -> IntArray:
        """Give each combination of the between-subject factors its own variance."""
        cells = self._index_cells(self.between)[self._first_rows]
        if interactions and (cell := _find_first_absent(cells)) < self._count_cells(self.between):
            raise OptionError(
                f"No image has {self._describe_cell(self.between, cell)}, so the interactions cannot be estimated. "
                "Set {interactions}, or {subject} if a column identifies the subjects.",
                subject=None,
                interactions=False,
            )
        present, groups, counts = np.unique(cells, return_inverse=True, return_counts=True)
        if not equal_variance and self.between and counts.min() < 2:
            raise OptionError(
                f"Only one subject has {self._describe_cell(self.between, present[counts.argmin()])}, so its "
                "variance cannot be estimated. Set {equal_variance}, or {subject} if a column identifies the subjects.",
                subject=None,
                equal_variance=True,
            )
        return 0 * groups if equal_variance else groups


def _find_first_absent(indices: IntArray) -> int:
    """Find the smallest non-negative integer that is not in `indices`."""
    present = np.unique(indices)
    return int(np.count_nonzero(present == np.arange(present.size)))


def _compute_kronecker_product(arrays: Sequence[Array], ndim: int) -> FloatArray:
    product: Array = np.ones((1,) * ndim)
    for array in arrays:
        product = np.kron(product, array)
    return product
