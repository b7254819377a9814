"""A copula whose parameters depend on covariates, and the coordinates in which it is fitted."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.core.frames import is_frame
from sklar.inference.parameter_space import ParameterSpace, validate_parameter_count
from sklar.inference.parameter_vectors import Params
from sklar.inference.regression.links import (
    Link,
    LinkFormula,
    LinkSpec,
    assign_links,
    create_link_formula,
    find_initial_intercept,
)
from sklar.joint.distribution import Joint
from sklar.numerics.types import FloatArray
from sklar.values import Value, frozen

_MAX_COEFFICIENT_OFFSET = 200.0  # for a standardised covariate


@frozen
class CopulaRegression(Value):
    """A copula, or a `Joint`, some of whose parameters depend on covariates through link functions.

    Args:
        template: The model, with the values of the parameters that do not vary.
        covariates: The covariates' names.
        coefficients: For each varying parameter, its intercept and then a slope per covariate.
        links: For each varying parameter, its link as in `fit_regression`.

    Raises:
        ValueError: If a varying parameter lacks a valid link, or has the wrong number of coefficients.
    """

    template: Copula | Joint
    covariates: Sequence[Hashable]
    coefficients: Mapping[str, FloatArray]
    links: Mapping[str, Link]

    def __post_init__(self) -> None:
        rows = {name: np.array(row, dtype=float) for name, row in self.coefficients.items()}
        size = 1 + len(self.covariates)
        if set(rows) != set(self.links) or any(row.shape != (size,) for row in rows.values()):
            raise ValueError(f"Each parameter needs a link and {size} coefficients, the intercept first.")
        self._set_fields(covariates=tuple(self.covariates), coefficients=rows, links=dict(self.links))
        self.formulas()

    @property
    def copula(self) -> Copula:
        """The template's copula."""
        return self.template.copula if isinstance(self.template, Joint) else self.template

    @property
    def params(self) -> Params:
        """The coefficients, named as in `theta.intercept` and `theta.age`, and the parameters that do not vary."""
        coefficients = {
            f"{name}.{term}": value
            for name, row in self.coefficients.items()
            for term, value in zip(["intercept", *self.covariates], row.tolist(), strict=True)
        }
        return coefficients | {
            name: value for name, value in self.copula.params.items() if name not in self.links
        }

    def formulas(self) -> dict[str, LinkFormula]:
        """Resolve the links.

        Returns:
            For each varying parameter, its link's `text` and `inverse` function.
        """
        return {name: create_link_formula(self.copula, name, link) for name, link in self.links.items()}

    def at(self, covariates: Any) -> Any:
        """Evaluate the model at given covariates.

        Args:
            covariates: A mapping by name, a frame, or an array of shape `(..., covariates)`. With one covariate,
                also a number or a one-dimensional array.

        Returns:
            A copula or `Joint` like `template`, which is a batch of shape `...` for several rows.

        Raises:
            ValueError: If a covariate is absent, or a link takes a parameter outside its domain.
        """
        count = len(self.covariates)
        if (
            count == 1
            and not (isinstance(covariates, Mapping) or is_frame(covariates))
            and np.ndim(covariates) < 2
        ):
            covariates = np.asarray(covariates)[..., None]
        is_positional = self.covariates == tuple(range(count))
        x = ColumnResolver(count, None if is_positional else tuple(self.covariates)).parse_points(
            covariates, "covariates"
        )
        predictors = {name: row[0] + x @ row[1:] for name, row in self.coefficients.items()}
        copula = self.copula.with_params(
            **{name: formula.inverse(predictors[name]) for name, formula in self.formulas().items()}
        )
        if isinstance(self.template, Joint):
            return Joint(copula, self.template.margins, self.template.names)
        return copula


class RegressionSpace:
    """The coefficients of standardised covariates, followed by the coordinates of the constant free parameters."""

    def __init__(
        self,
        template: Copula,
        fixed: Collection[str],
        x: FloatArray,
        names: Sequence[Hashable],
        link: LinkSpec,
    ) -> None:
        self.links, self.covariates = assign_links(template, fixed, link), tuple(names)
        self._formulas = {
            name: create_link_formula(template, name, value) for name, value in self.links.items()
        }
        self._constants = ParameterSpace(template, [*fixed, *self.links])
        self.coordinate_names = [f"{name}.{term}" for name in self.links for term in ["intercept", *names]]
        self._coefficient_count = len(self.coordinate_names)
        self.coordinate_names += self._constants.coordinate_names
        validate_parameter_count(len(self.coordinate_names))
        self._means, self._deviations = _compute_standardization(x, names)
        self._design_matrix = np.vstack([np.ones(len(x)), ((x - self._means) / self._deviations).T])
        start = np.zeros((len(self.links), len(self._design_matrix)))
        start[:, 0] = [
            find_initial_intercept(template, name, formula) for name, formula in self._formulas.items()
        ]
        self.start = np.r_[start.ravel(), self._constants.start]
        self.low = np.r_[start.ravel() - _MAX_COEFFICIENT_OFFSET, self._constants.low]
        self.high = np.r_[start.ravel() + _MAX_COEFFICIENT_OFFSET, self._constants.high]

    def to_params(self, point: FloatArray) -> Params:
        """Return the coefficients in the covariates' own units, and the constant free parameters."""
        coefficients = dict(
            zip(self.coordinate_names, self._unstandardize(point).ravel().tolist(), strict=False)
        )
        return coefficients | self._constants.to_params(point[self._coefficient_count :])

    def to_model(self, point: FloatArray) -> Copula:
        """Return the batch of copulas with a member per row of the data."""
        predictors = point[: self._coefficient_count].reshape(len(self.links), -1) @ self._design_matrix
        varying = {
            name: formula.inverse(predictor)
            for (name, formula), predictor in zip(self._formulas.items(), predictors, strict=True)
        }
        constants = self._constants.to_params(point[self._coefficient_count :])
        return self._constants.template.with_params(**constants | varying)

    def to_regression(self, point: FloatArray) -> CopulaRegression:
        """Return the model for any covariates."""
        coefficients = dict(zip(self.links, self._unstandardize(point), strict=True))
        template = self._constants.to_model(point[self._coefficient_count :])
        return CopulaRegression(template, self.covariates, coefficients, self.links)

    def _unstandardize(self, point: FloatArray) -> FloatArray:
        rows = point[: self._coefficient_count].reshape(len(self.links), -1)
        slopes = rows[:, 1:] / self._deviations
        return np.column_stack([rows[:, 0] - slopes @ self._means, slopes])


def _compute_standardization(x: FloatArray, names: Sequence[Hashable]) -> tuple[FloatArray, FloatArray]:
    """Return the covariates' means and standard deviations, after checking that they are finite and of full rank."""
    if not len(names) or "intercept" in names:
        raise ValueError("covariates needs at least one column, and none called 'intercept'.")
    if (is_invalid := ~np.isfinite(x).all(axis=0)).any():
        raise ValueError(
            f"The covariate {names[int(is_invalid.argmax())]!r} has missing or infinite values: remove those rows."
        )
    unit = np.abs(x).max(axis=0) + 5e-324  # in this unit, squares neither overflow nor underflow
    x = x / unit
    r_factor = np.linalg.qr(np.column_stack([np.ones(len(x)), x - x.mean(axis=0)]), mode="r")
    residual_norms = np.zeros(len(names))
    residual_norms[: len(r_factor) - 1] = np.abs(np.diag(r_factor))[1:]
    is_collinear = (residual_norms <= 1e-7 * x.std(axis=0) * np.sqrt(len(x))) | (np.ptp(x, axis=0) == 0)
    if is_collinear.any():
        raise ValueError(
            f"The covariate {names[int(is_collinear.argmax())]!r} is constant or a combination of the earlier ones: "
            "remove it. An intercept is added automatically."
        )
    return unit * x.mean(axis=0), unit * x.std(axis=0)
