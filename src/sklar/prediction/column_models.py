"""The distribution of each target column given all other columns, from the conditionals of the table model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sklar.autofit.autoregressive.conditional import create_independent_conditional
from sklar.autofit.autoregressive.network import fit_conditionals
from sklar.autofit.policy import SelectionPolicy
from sklar.joint.autoregressive.conditional import Conditional
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.score_distribution import ScoreDistribution
from sklar.joint.autoregressive.variables import Predictors, Variable
from sklar.numerics.types import BoolArray, FloatArray
from sklar.prediction.latent_normal import LatentNormal
from sklar.values import Value, frozen

#: Unlike a model's structure, a prediction gains from every term that improves the held-out likelihood.
PREDICTION_POLICY = SelectionPolicy(min_z_score=0.3, min_row_count=8)


@frozen
class ColumnModels(Value):
    """A conditional for each target.

    Args:
        latent: The Gaussian copula of the columns.
        network: The predictors, which start with the columns of `latent`, followed by a copy of each target.
            Only the copies have conditionals.
        targets: The indices of the target columns.
        row_count: The number of training rows.
    """

    latent: LatentNormal
    network: Network
    targets: Sequence[int]
    row_count: int

    def __post_init__(self) -> None:
        self._set_fields(targets=tuple(self.targets))
        if not (isinstance(self.latent, LatentNormal) and isinstance(self.network, Network)):
            raise ValueError("latent must be a LatentNormal, and network a Network.")
        if not set(self.targets) <= set(range(len(self.latent.variables))):
            raise ValueError(f"targets must index the columns of latent, not {self.targets}.")

    def get_conditional(self, target: int) -> Conditional:
        """Return the conditional of the column with the index `target`."""
        conditional = self.network.conditionals[self.targets.index(target) - len(self.targets)]
        assert conditional is not None
        return conditional

    def predict_scores(self, target: int, completed: FloatArray) -> ScoreDistribution:
        """Return the distribution of a target's normal score given values of shape `(predictors, rows)`."""
        conditional = self.get_conditional(target)
        parents = [self.network.variables[index] for index in conditional.parents]
        encoded = [self.network.variables[index].encode(completed[index]) for index in conditional.parents]
        return conditional.evaluate(parents, Predictors.concatenate(encoded, completed.shape[1]))


@dataclass(frozen=True)
class ColumnTrainer:
    """Fits each target's conditional to the rows in which it is observed.

    Attributes:
        latent: The Gaussian copula of the first variables.
        variables: The predictors.
        is_observed: The observed rows of each target, by index.
        policy: The significance that a term needs, and the limit on the number of parents.
    """

    latent: LatentNormal
    variables: Sequence[Variable]
    is_observed: Mapping[int, BoolArray]
    policy: SelectionPolicy = PREDICTION_POLICY

    def fit_models(
        self, completed: FloatArray, rng: np.random.Generator, use_trees: bool
    ) -> tuple[ColumnModels, float]:
        """Return the models of `completed`, of shape `(variables, rows)`, and their held-out log-likelihood."""
        targets, count = list(self.is_observed), len(self.variables)
        template = Network(
            range(count + len(targets)),
            [*self.variables, *(self.variables[target] for target in targets)],
            [None] * count + [create_independent_conditional()] * len(targets),
        )
        excluded: list[list[int]] = [[]] * count + [
            [target, *range(count, template.dim)] for target in targets
        ]
        values = np.vstack([completed, completed[targets]])
        is_target = np.vstack([np.zeros(completed.shape, bool), *self.is_observed.values()])
        fit = fit_conditionals(template, values, is_target, self.policy, rng, excluded, use_trees)
        return ColumnModels(self.latent, fit.network, targets, completed.shape[1]), float(
            np.nansum(fit.gains)
        )
