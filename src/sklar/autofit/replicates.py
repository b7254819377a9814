"""Models of a table that are drawn from the uncertainty of its fit.

Each replicate reweights the rows, and refits the dependence under those weights. Margins are drawn from their
posteriors, which are more reliable than a bootstrap beyond the data. They are matched to the replicates by their
moments, so that the errors of dependent columns are dependent too.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermevander
from scipy.optimize import linear_sum_assignment
from scipy.special import ndtri

from sklar.autofit.autoregressive.conditional import create_independent_conditional
from sklar.autofit.autoregressive.incomplete_rows import fit_network
from sklar.autofit.copula_refit import CopulaRefit, refit_copula
from sklar.autofit.dependence_selection.held_out import HeldOutRanking
from sklar.autofit.dependence_selection.ranks import compute_rank_intervals
from sklar.autofit.incomplete_margins import ImputedMarginChoice
from sklar.autofit.policy import SelectionPolicy
from sklar.core.seeds import create_reproducible_rng
from sklar.inference.fit import Fit, Ranking
from sklar.inference.margin_fit.result import MarginChoice
from sklar.joint.distribution import Joint
from sklar.joint.table_model import TableModel
from sklar.margins import Margin
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.column import Column

#: The norms of the Hermite polynomials of degrees 1 to 3, through which margins are matched to row weights.
_HERMITE_NORMS = np.sqrt([1, 2, 6])
_MOMENT_LEVELS = (np.arange(256) + 0.5) / 256
_MAX_MATCHED_COUNT, _MAX_NETWORK_ROW_COUNT = 500, 75_000


@dataclass(frozen=True)
class TableResampler:
    """The parts of a `TableFit` from which models are drawn. See there for the attributes."""

    model: Joint | TableModel
    data: pd.DataFrame
    margins: Mapping[Hashable, MarginChoice]
    ranking: Ranking
    u: pd.DataFrame
    ranked_rows: IntArray

    def draw_models(self, count: int, rng: np.random.Generator) -> list[Joint | TableModel]:
        """Draw `count` models."""
        seeds = np.random.SeedSequence(rng.integers(2**63)).spawn(count)
        margins = self._draw_matched_margins(seeds, rng)

        def draw_model(index: int) -> Joint | TableModel:
            generator = np.random.default_rng(seeds[index])
            weights = self._draw_row_weights(generator)
            with np.errstate(all="ignore"):
                return self._refit(
                    {name: drawn[index] for name, drawn in margins.items()}, weights, generator
                )

        return list(map_jobs(draw_model, range(count), "Refitting", count))

    def _draw_row_weights(self, rng: np.random.Generator) -> FloatArray:
        """Draw weights of mean and variance 1. A network takes half of the rows: repeats leak into its holdout."""
        row_count = len(self.data)
        if isinstance(self.model, TableModel):
            return 2.0 * (rng.permutation(row_count) % 2 == 0)
        return row_count * rng.dirichlet(np.ones(row_count))

    def _encode_column(self, name: Hashable) -> FloatArray:
        assert self.model.schema is not None
        return self.model.schema[name].encode(self.data[name])

    def _draw_matched_margins(
        self, seeds: Sequence[np.random.SeedSequence], rng: np.random.Generator
    ) -> dict[Hashable, list[Margin]]:
        """Draw each column's margins, in the order that best matches the moments of the replicates' weighted rows."""
        features = np.hstack(
            [_compute_features(c.margin, self._encode_column(name)) for name, c in self.margins.items()]
        )
        features = np.nan_to_num(features - np.nanmean(features, axis=0))
        moments = np.array([self._draw_row_weights(np.random.default_rng(seed)) @ features for seed in seeds])

        def draw_column(job: tuple[MarginChoice, FloatArray, np.random.Generator]) -> list[Margin]:
            choice, targets, generator = job
            return _match_margins(choice.margin, choice.sample_models(len(seeds), generator), targets)

        column_count = len(self.margins)
        jobs = zip(
            self.margins.values(), np.hsplit(moments, column_count), rng.spawn(column_count), strict=True
        )
        return dict(zip(self.margins, map_jobs(draw_column, jobs, "Margins", column_count), strict=True))

    def _refit(
        self, margins: Mapping[Hashable, Margin], weights: FloatArray, rng: np.random.Generator
    ) -> Joint | TableModel:
        if isinstance(self.model, Joint):
            refit = self._refit_copula(weights, rng)
            # The posterior of a margin that was fitted to imputed cells takes them as observed.
            reweighted = [
                refit.reweight_margin(margin, j)
                if isinstance(self.margins[name], ImputedMarginChoice)
                else margin
                for j, (name, margin) in enumerate(margins.items())
            ]
            return replace(self.model, copula=refit.copula, margins=reweighted)
        network = self.model.network
        template = replace(
            network,
            variables=[
                replace(v, margin=margins.get(name, v.margin))
                for name, v in zip(network.names, network.variables, strict=True)
            ],
            conditionals=[
                conditional and create_independent_conditional() for conditional in network.conditionals
            ],
            copula=network.copula and self._refit_copula(weights, rng).copula,
        )
        rows = rng.permutation(np.flatnonzero(weights))[:_MAX_NETWORK_ROW_COUNT]
        values = network.stack_values({name: self._encode_column(name)[rows] for name in margins})
        return replace(self.model, network=fit_network(template, values, SelectionPolicy(), rng).fit.network)

    def _refit_copula(self, weights: FloatArray, rng: np.random.Generator) -> CopulaRefit:
        rows, u, is_missing = self._copula_rows
        return refit_copula(self._draw_candidate(rng), u, is_missing, weights[rows], rng)

    @cached_property
    def _copula_rows(self) -> tuple[IntArray, FloatArray, BoolArray]:
        """The indices of the rows that refit the copula, their values on its scale, and their missing cells.

        Rows with a single value were not ranked, but without them the ranks of the others would be biased.
        """
        is_missing, rng = self.data[list(self.u.columns)].isna().to_numpy(), create_reproducible_rng(None)
        is_single = np.count_nonzero(~is_missing, axis=1) < 2
        sampled_fraction = self.ranked_rows.size / np.count_nonzero(~is_single)
        added = np.setdiff1d(np.flatnonzero(is_single), self.ranked_rows)
        added = added[rng.random(added.size) < sampled_fraction]
        columns = [
            choice.completed
            if isinstance(choice := self.margins[name], ImputedMarginChoice)
            else Column(name, self._encode_column(name))
            for name in self.u.columns
        ]
        bounds = compute_rank_intervals(columns, added, {}, SelectionPolicy()).standard
        rows = np.r_[self.ranked_rows, added]
        return rows, np.vstack([self.u, rng.uniform(bounds.lower, bounds.upper).T]), is_missing[rows]

    def _draw_candidate(self, rng: np.random.Generator) -> Fit:
        """Draw a copula in proportion to its held-out likelihood, which is first perturbed by its standard error."""
        assert isinstance(self.ranking, HeldOutRanking)
        scores = rng.normal(self.ranking.scores, np.nan_to_num(self.ranking.stderrs))
        return self.ranking[int(np.nanargmax(scores + rng.gumbel(size=scores.size)))]


def _compute_features(margin: Margin, x: FloatArray) -> FloatArray:
    """Evaluate orthonormal polynomials of the normal scores of `x` under `margin`, with shape `(*x.shape, 3)`."""
    midpoints = np.clip((margin.cdf_left(x) + margin.cdf(x)) / 2, _MOMENT_LEVELS[0], _MOMENT_LEVELS[-1])
    return hermevander(ndtri(midpoints), _HERMITE_NORMS.size)[..., 1:] / _HERMITE_NORMS


def _match_margins(fitted: Margin, margins: list[Margin], targets: FloatArray) -> list[Margin]:
    """Permute `margins` to maximise the covariance of their mean features with the rows of `targets`."""
    quantiles = np.array([margin.ppf(_MOMENT_LEVELS) for margin in margins])
    moments = _compute_features(fitted, quantiles).mean(axis=1)
    matched = []
    for start in range(0, len(margins), _MAX_MATCHED_COUNT):
        block = slice(start, start + _MAX_MATCHED_COUNT)
        _, order = linear_sum_assignment(targets[block] @ moments[block].T, maximize=True)
        matched += [margins[start + index] for index in order]
    return matched
