"""Imputation by chained equations: each missing cell is updated in turn from its distribution given the row."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from sklar.autofit.constraint_detection.detection import ConstraintOption, detect_constraints
from sklar.autofit.constraint_detection.table import SearchTable
from sklar.joint.autoregressive.score_distribution import ScoreDistribution
from sklar.joint.autoregressive.variables import MAX_SCORE
from sklar.joint.imputation import ImputationMethod
from sklar.numerics.parallel.jobs import map_jobs_if_several
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray, IntArray
from sklar.prediction.column_models import ColumnModels, ColumnTrainer
from sklar.prediction.constrained_cells import ConstrainedCells
from sklar.prediction.estimation_error import ErrorPosterior, EstimationError
from sklar.prediction.histogram import ScoreGrid
from sklar.prediction.latent_normal import LatentNormal
from sklar.prediction.training_rows import TrainingRows
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint
from sklar.values import Value, frozen

#: Maps a column's index, some rows and their cells' distribution to the imputed values.
type _CellUpdate = Callable[[int, IntArray, ScoreDistribution], FloatArray]

_CELL_COUNT, _ROWS_PER_BLOCK = 128, 5000
_MAX_EM_ITERATION_COUNT, _MISSING_FRACTION_PER_ITERATION = 2, 0.05
_POINT_SWEEP_COUNT, _DRAW_SWEEP_COUNT, _EM_SWEEP_COUNT = 2, 3, 2


@frozen
class ChainedEquations(Value):
    """The conditional of every column given all others.

    Args:
        models: The conditionals, and the Gaussian copula from which the chains start.
        names: The name of each column, to which `constraints` refer.
        constraints: The rules that imputed cells obey.
        steps: The step of each column, or 0 for a continuous one.
        posterior: The error of the conditionals' parameters, which draws include; `None` for no error.
    """

    models: ColumnModels
    names: Sequence[Hashable] = ()
    constraints: Sequence[Constraint] = ()
    steps: Sequence[float] = ()
    posterior: ErrorPosterior | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.models, ColumnModels):
            raise ValueError("models must be a ColumnModels.")
        self._set_fields(
            names=tuple(self.names), constraints=tuple(self.constraints), steps=tuple(self.steps)
        )
        shape = len(self.models.latent.variables), self.models.latent.coordinate_count
        if self.posterior and not (
            isinstance(self.posterior, ErrorPosterior) and self.posterior.centers.shape == shape
        ):
            raise ValueError(f"posterior must be an ErrorPosterior whose centers have the shape {shape}.")
        if self.constraints and not (
            len(self.names) == len(self.steps) == shape[0]
            and all(isinstance(r, Constraint) and set(r.columns) <= set(self.names) for r in self.constraints)
        ):
            raise ValueError(
                "constraints must be rules on names, which like steps has an entry for each column."
            )

    @classmethod
    def from_columns(
        cls,
        columns: Sequence[Column],
        constraints: ConstraintOption,
        rng: np.random.Generator,
        skip_complete: bool = False,
    ) -> Self:
        """Fit by stochastic EM: the Gaussian copula completes the rows, and then conditionals without trees do.

        With `skip_complete`, the conditional of a column without missing cells is its margin.
        """
        is_incomplete = np.array([np.isnan(column.values).any() for column in columns])
        named = [replace(column, name=column.schema.name) for column in columns]
        with np.errstate(all="ignore"):
            rules = detect_constraints(named, constraints)
        names, steps = [column.name for column in named], SearchTable(named).steps
        known = ConstrainedCells.from_rules(names, rules, steps).fill_determined(
            np.array([c.values for c in columns])
        )
        columns = [replace(column, values=row) for column, row in zip(columns, known, strict=True)]
        variables, values = TrainingRows.from_columns(columns, range(len(columns)), rng)
        latent, is_observed = (
            LatentNormal.from_values(variables, values, rng).add_clusters(values, rng),
            ~np.isnan(values),
        )
        trainer = ColumnTrainer(latent, variables, dict(enumerate(is_observed & is_incomplete[:, None])))
        completed = latent.draw_missing(values, rng)
        missing_fraction = np.isnan(values).mean(axis=1).max()
        for _ in range(min(_MAX_EM_ITERATION_COUNT, int(missing_fraction / _MISSING_FRACTION_PER_ITERATION))):
            pilot = cls(trainer.fit_models(completed, rng, use_trees=False)[0])
            pilot._run_sweeps(values, completed, pilot._create_sampler(completed, None, rng), _EM_SWEEP_COUNT)
        trainer = trainer if skip_complete else replace(trainer, is_observed=dict(enumerate(is_observed)))
        models = trainer.fit_models(completed, rng, use_trees=True)[0]
        return cls(models, names, rules, steps, ErrorPosterior.from_rows(models, completed, is_observed))

    def impute(self, values: FloatArray, method: ImputationMethod, rng: np.random.Generator) -> FloatArray:
        """Return a copy of `values`, of shape `(columns, rows)`, with each NaN imputed. Only "draw" uses `rng`."""
        completed, rows = values.copy(), np.flatnonzero(np.isnan(values).any(axis=0))
        blocks = np.array_split(rows, -(-rows.size // _ROWS_PER_BLOCK)) if rows.size else []
        error = (
            self.posterior.draw_error(self.models.latent, rng)
            if self.posterior and method == "draw"
            else None
        )

        def impute_block(job: tuple[FloatArray, np.random.Generator]) -> FloatArray:
            return self._impute_rows(job[0], method, error, job[1])

        jobs = list(zip((values[:, block] for block in blocks), rng.spawn(len(blocks)), strict=True))
        for block, imputed in zip(blocks, map_jobs_if_several(impute_block, jobs), strict=True):
            completed[:, block] = imputed
        return completed

    def _impute_rows(
        self,
        values: FloatArray,
        method: ImputationMethod,
        error: EstimationError | None,
        rng: np.random.Generator,
    ) -> FloatArray:
        values, latent = self._constrained_cells.fill_determined(values), self.models.latent
        if method == "draw":
            completed = latent.draw_missing(values, rng)
            update, sweep_count = self._create_sampler(completed, error, rng), _DRAW_SWEEP_COUNT
        else:
            completed = latent.complete(values, np.zeros(1))[..., 0]
            update, sweep_count = self._create_estimator(method), _POINT_SWEEP_COUNT
        self._run_sweeps(values, completed, update, sweep_count)

        def predict_cells(index: int, rows: IntArray) -> tuple[ScoreDistribution, FloatArray]:
            distribution = self.models.predict_scores(index, completed[:, rows])
            return distribution, update(index, rows, distribution)

        self._constrained_cells.enforce_rules(values, completed, self._grids, predict_cells, method, rng)
        return completed

    def _create_sampler(
        self, start: FloatArray, error: EstimationError | None, rng: np.random.Generator
    ) -> _CellUpdate:
        """Return the update that draws cells, with the `error` at the completed rows `start`."""
        shifts = (
            error.compute_shifts(self.models.latent.standardize(start)) if error else np.zeros(start.shape)
        )

        def draw_cells(index: int, rows: IntArray, distribution: ScoreDistribution) -> FloatArray:
            uniforms = special.ndtr(rng.normal(shifts[index, rows], error.scales[index] if error else 1))
            scores = distribution.sample_interval(np.array([-MAX_SCORE]), np.array([MAX_SCORE]), uniforms)[0]
            return self._grids[index].margin.from_folded(normal_cdf(scores))

        return draw_cells

    def _create_estimator(self, method: ImputationMethod) -> _CellUpdate:
        def estimate_cells(index: int, rows: IntArray, distribution: ScoreDistribution) -> FloatArray:
            grid = self._grids[index]
            masses = grid.compute_masses(distribution)
            if grid.is_nominal:
                return grid.compute_modes(masses)
            if method == "mean":
                return grid.compute_means(masses)
            return grid.compute_quantiles(masses, np.array([0.5]))[:, 0]

        return estimate_cells

    def _run_sweeps(
        self, values: FloatArray, completed: FloatArray, update: _CellUpdate, sweep_count: int
    ) -> None:
        """Overwrite the cells of `completed` that `values` lacks."""
        is_missing = np.isnan(values)
        for _ in range(sweep_count):
            for index in np.flatnonzero(is_missing.any(axis=1)).tolist():
                rows = np.flatnonzero(is_missing[index])
                completed[index, rows] = update(
                    index, rows, self.models.predict_scores(index, completed[:, rows])
                )
            is_missing &= is_missing.sum(axis=0) > 1  # a row's only missing cell needs one update

    @cached_property
    def _constrained_cells(self) -> ConstrainedCells:
        return ConstrainedCells.from_rules(self.names, self.constraints, self.steps)

    @cached_property
    def _grids(self) -> list[ScoreGrid]:
        models = self.models
        return [
            ScoreGrid.from_bins(variable, models.get_conditional(index).edges, _CELL_COUNT, models.row_count)
            for index, variable in enumerate(models.latent.variables)
        ]
