"""The predictive distribution of one target, in which missing features are integrated out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from sklar.joint.autoregressive.variables import Variable
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.special.normal import normal_score
from sklar.numerics.types import Array, FloatArray, IntArray
from sklar.numerics.weights import resample_systematically
from sklar.prediction.column_models import ColumnModels, ColumnTrainer
from sklar.prediction.histogram import ScoreGrid
from sklar.prediction.latent_normal import LatentNormal
from sklar.prediction.training_rows import TrainingRows, coarsen_splines
from sklar.schema.column import Column
from sklar.values import Value, frozen

_CELL_COUNT, _COMPLETION_COUNT, _EVALUATIONS_PER_BLOCK = 256, 16, 4096
_EM_ITERATION_COUNT = 2
_MIN_INDICATED_COUNT = 10


@frozen
class Regression(Value):
    """The conditional of the first column given the others, which are the features.

    Args:
        models: The conditional. Its predictors are the columns, followed by indicators of missing values.
        indicated: The columns that have an indicator, since their absence may itself predict the target.
    """

    models: ColumnModels
    indicated: Sequence[int]

    def __post_init__(self) -> None:
        self._set_fields(indicated=tuple(self.indicated))
        if not isinstance(self.models, ColumnModels):
            raise ValueError("models must be a ColumnModels.")

    @classmethod
    def from_columns(cls, columns: Sequence[Column], rng: np.random.Generator) -> Self:
        """Fit by stochastic EM, in which the missing features are drawn given the rest of the row and the target."""
        variables, values = TrainingRows.from_columns(columns, [0], rng)
        latent, is_missing = LatentNormal.from_values(variables, values, rng), np.isnan(values)
        indicated = np.flatnonzero(is_missing.sum(axis=1) >= _MIN_INDICATED_COUNT).tolist()
        variables += [Variable.from_label_counts(np.bincount(is_missing[index])) for index in indicated]
        completed = np.vstack([latent.draw_missing(values, rng), is_missing[indicated]])
        trainer = _select_trainer(ColumnTrainer(latent, variables, {0: ~is_missing[0]}), completed, rng)
        incomplete = np.flatnonzero(is_missing.any(axis=0))
        for _ in range(_EM_ITERATION_COUNT if incomplete.size else 0):
            pilot = cls(trainer.fit_models(completed, rng, use_trees=False)[0], indicated)
            for rows in _split_rows(incomplete, _COMPLETION_COUNT):
                completed[:, rows] = pilot._draw_given_target(values[:, rows], rng)
        return cls(trainer.fit_models(completed, rng, use_trees=True)[0], indicated)

    @cached_property
    def grid(self) -> ScoreGrid:
        """The cells of the predictive distributions."""
        edges = self.models.get_conditional(0).edges
        return ScoreGrid.from_bins(self.models.latent.variables[0], edges, _CELL_COUNT, self.models.row_count)

    def reduce_distributions(
        self, features: FloatArray, reduce: Callable[[Array, IntArray], Array]
    ) -> FloatArray:
        """Apply `reduce(masses, rows)` to blocks of the rows of `features`, of shape `(features, rows)`."""
        values = np.vstack([np.full(features.shape[1], self.grid.margin.ppf(0.5)), features])
        is_incomplete = np.isnan(features).any(axis=0)
        blocks = _split_rows(np.flatnonzero(~is_incomplete), 1)
        blocks += _split_rows(np.flatnonzero(is_incomplete), _COMPLETION_COUNT)

        def reduce_block(rows: IntArray) -> Array:
            noise = self._shared_noise if is_incomplete[rows[0]] else self._shared_noise[:, :1]
            completed = self._complete_features(values[:, rows], noise)
            masses = self.grid.compute_masses(
                self.models.predict_scores(0, completed.reshape(len(completed), -1))
            )
            return reduce(masses.reshape(len(rows), noise.shape[-1], -1).mean(axis=1), rows)

        return np.concatenate(map_in_threads(reduce_block, blocks))[np.concatenate(blocks).argsort()]

    @cached_property
    def _shared_noise(self) -> FloatArray:
        """Quasi-random scores that all rows share, so that a prediction does not depend on the other rows."""
        scores = normal_score(sample_sobol(_COMPLETION_COUNT // 2, self.models.latent.coordinate_count, 0))
        scores /= np.sqrt(np.mean(scores**2, axis=1, keepdims=True))
        return np.hstack([scores, -scores])

    def _complete_features(self, values: FloatArray, noise: FloatArray) -> FloatArray:
        """Draw the missing features given the observed ones, with shape `(predictors, rows, draws)`."""
        completed = values[..., None].repeat(noise.shape[-1], axis=-1)
        if np.isnan(values).any():
            without_target = np.vstack([np.full(values.shape[1], np.nan), values[1:]])
            completed[1:] = self.models.latent.complete(without_target, noise)[1:]
        indicators = np.isnan(values[list(self.indicated), :, None]).repeat(noise.shape[-1], axis=-1)
        return np.vstack([completed, indicators])

    def _draw_given_target(self, values: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Select one of several completions of each row, in proportion to the target's likelihood."""
        shape = (values.shape[1], self.models.latent.coordinate_count, _COMPLETION_COUNT)
        candidates = self._complete_features(values, rng.standard_normal(shape))
        flat, target = candidates.reshape(len(candidates), -1), self.models.latent.variables[0]
        ends = (target.to_scores(values[0], left).repeat(_COMPLETION_COUNT) for left in (True, False))
        likelihoods = self.models.predict_scores(0, flat).sample_interval(*ends)[1]
        log_weights = np.log(np.fmax(likelihoods, MIN_PROBABILITY)).reshape(-1, _COMPLETION_COUNT)
        return candidates[:, np.arange(shape[0]), resample_systematically(log_weights, 1, rng)[:, 0]]


def _select_trainer(
    screened: ColumnTrainer, completed: FloatArray, rng: np.random.Generator
) -> ColumnTrainer:
    """Choose between a wide table's strongest predictors and all of them, by held-out likelihood."""
    if (count := len(screened.variables) - 1) <= screened.policy.max_parent_count:
        return screened
    policy = replace(screened.policy, max_parent_count=count)
    variables = [screened.variables[0], *coarsen_splines(screened.variables[1:])]
    candidates = [screened, replace(screened, variables=variables, policy=policy)]
    return max(candidates, key=lambda trainer: trainer.fit_models(completed, rng, use_trees=False)[1])


def _split_rows(rows: IntArray, evaluations_per_row: int) -> list[IntArray]:
    size = _EVALUATIONS_PER_BLOCK // evaluations_per_row
    return [rows[start : start + size] for start in range(0, rows.size, size)]
