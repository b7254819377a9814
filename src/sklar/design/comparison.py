"""Relative efficiency of designs, and their efficiency under misspecified models."""

from collections.abc import Mapping
from typing import override

import numpy as np

from sklar.design.criteria import Criterion, to_criterion
from sklar.design.designs import Design
from sklar.design.estimability import EstimableSubspace
from sklar.design.model import Model
from sklar.design.optimal_design import OptimalDesign
from sklar.design.optimize import Models, optimal, resolve_common_space, to_named_models
from sklar.design.spaces import SpaceLike
from sklar.design.validation import validate_type
from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.values import frozen


def efficiency(model: Model, design: Design, against: Design, criterion: Criterion | None = None) -> float:
    """Compute the efficiency of one design relative to another.

    Args:
        model: The model under which both designs are evaluated.
        design: The design to evaluate.
        against: The reference design.
        criterion: By default the criterion that `against` is optimal for, or else `D()`.

    Returns:
        The ratio e such that N trials of `design` are as informative as e × N trials of `against`. It is 0 if
        `design` cannot estimate the criterion's parameters.

    Raises:
        ValueError: If `against` cannot estimate the criterion's parameters.
    """
    if criterion is None and isinstance(against, OptimalDesign):
        criterion = against.criterion
    function = to_criterion(criterion).target(validate_type(model, Model, "model"))
    reference = validate_type(against, Design, "against").information(model)
    EstimableSubspace.from_information(reference).require_estimable(
        function.contrasts, model.names, "the design `against`", "it needs more points"
    )
    information = validate_type(design, Design, "design").information(model)
    return float(np.exp(function.evaluate(information) - function.evaluate(reference)))


@frozen
class CrossEfficiency(Result):
    """The efficiency of several designs under several models, as `cross_efficiency` returns it.

    Args:
        designs: The designs by name: each model's optimal design, then any additional ones.
        models: The models by name.
        criterion: The optimality criterion.
        efficiency: Shape `(designs, models)`. Entry `[i, j]` compares design i with the optimum of model j.
    """

    designs: dict[str, Design]
    models: dict[str, Model]
    criterion: Criterion
    efficiency: FloatArray

    @property
    def loss(self) -> FloatArray:
        """100 (1 - efficiency), in percent."""
        return 100 * (1 - self.efficiency)

    @override
    def tables(self) -> list[Table]:
        rows = [
            [name, *losses] for name, losses in zip(self.designs, self.loss.round(2).tolist(), strict=True)
        ]
        title = f"Loss of efficiency (%) for {self.criterion}, under the model of each column"
        return [Table(title, ["design", *self.models], rows)]


def cross_efficiency(
    models: Models,
    space: SpaceLike | None = None,
    criterion: Criterion | None = None,
    *,
    designs: Mapping[str, Design] | None = None,
) -> CrossEfficiency:
    """Evaluate each model's optimal design under every model.

    Args:
        models: A list or a dict of models.
        space: The design space, as in `optimal`. By default, the space that all the models share.
        criterion: The optimality criterion; `D()` by default.
        designs: Additional designs to evaluate, by name.

    Returns:
        The efficiency of each design under each model.

    Raises:
        ValueError: If `designs` and `models` share a name, or `space` is omitted and the models' spaces differ.
    """
    named_models, criterion = to_named_models(models), to_criterion(criterion)
    additional = {
        str(name): validate_type(d, Design, f"designs[{name!r}]") for name, d in (designs or {}).items()
    }
    if duplicates := sorted(additional.keys() & named_models.keys()):
        raise ValueError(f"designs and models both have an entry {duplicates[0]!r}: rename one.")
    space = resolve_common_space(space, named_models)
    optima = {name: optimal(model, space, criterion) for name, model in named_models.items()}
    all_designs: dict[str, Design] = {**optima, **additional}
    columns = []
    for name, model in named_models.items():
        function = criterion.target(model)
        values = {key: function.evaluate(design.information(model)) for key, design in all_designs.items()}
        columns.append(np.exp(np.array(list(values.values())) - values[name]))
    return CrossEfficiency(all_designs, named_models, criterion, np.column_stack(columns))
