"""Selection of a model and its temperature by cross-validation with racing, within the training rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from sklar.classify import gaussian
from sklar.classify.calibration import calibrate_temperatures
from sklar.classify.densities import ClassDensities
from sklar.classify.gaussian import ShrunkGaussianSpec
from sklar.classify.margins import ClassMarginEstimator, MarginSpec
from sklar.classify.training_set import TrainingSet
from sklar.classify.vines import VineSpec
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import BoolArray, FloatArray

#: `None` stands for independent features.
type DependenceSpec = ShrunkGaussianSpec | VineSpec | None

_MAX_SELECTION_ROW_COUNT = 20_000  # a longer table is subsampled
_TARGET_VALIDATION_ROW_COUNT = 3000
_MAX_FOLD_LOGLIK_COUNT = 200_000  # classes × validation rows
_MAX_FOLD_CELL_COUNT = 2**25  # classes × validation rows × features
_MIN_PARALLEL_CELL_COUNT = 20_000  # a smaller table is evaluated faster than workers start
# A candidate is dropped when its loss exceeds the best by this plus two standard errors.
_PRUNING_MARGIN = 4.0


class ClassifierSpec(NamedTuple):
    """A candidate model of the class densities."""

    margins: MarginSpec
    dependence: DependenceSpec

    def fit(self, data: TrainingSet) -> ClassDensities:
        """Fit the margins, then the copulas."""
        margins = ClassMarginEstimator(data).fit(self.margins)
        copulas = self.dependence.fit_copulas(data, margins) if self.dependence else [None] * data.class_count
        return ClassDensities(margins, copulas)

    def __str__(self) -> str:
        return f"{self.margins}; {self.dependence or 'independent features'}"


def select_model(
    data: TrainingSet, candidates: Sequence[ClassifierSpec], temperature: float | None
) -> tuple[ClassifierSpec, float]:
    """Return the candidate of lowest held-out log-loss, with its calibrated temperature unless one is given.

    After each fold, clearly inferior candidates are dropped. If no row can be held out, the first is returned.
    """
    best = candidates[0], temperature or 1.0
    if data.class_count == 1 or (temperature and len(candidates) == 1):
        return best
    data = data.subsample(_MAX_SELECTION_ROW_COUNT)
    logliks = np.empty((len(candidates), data.class_count, 0), np.float32)
    labels, weights = np.empty(0, int), np.empty(0)
    for training, validation in data.iterate_folds():
        raise_if_cancelled()
        validation = _limit_validation_size(validation)
        logliks = np.concatenate([logliks, _evaluate_fold(candidates, training, validation)], axis=2)
        labels, weights = np.append(labels, validation.labels), np.append(weights, validation.weights)
        # Restore the class proportions of the whole table, which subsampling changes.
        balanced_weights = weights * data.class_proportions[labels] / np.bincount(labels, weights)[labels]
        balanced_weights *= weights.sum() / balanced_weights.sum()
        log_priors = np.log(data.class_proportions)
        temperatures, losses = calibrate_temperatures(
            logliks, log_priors, labels, balanced_weights, temperature
        )
        best_index, is_retained = _compare_losses(losses, balanced_weights)
        best = candidates[best_index], float(temperatures[best_index])
        if labels.size >= _TARGET_VALIDATION_ROW_COUNT:
            break
        candidates, logliks = list(compress(candidates, is_retained)), logliks[is_retained]
    return best


def _limit_validation_size(data: TrainingSet) -> TrainingSet:
    """Subsample so that every row can be evaluated in every class. With very many classes, some get no row."""
    max_row_count = max(
        min(_MAX_FOLD_LOGLIK_COUNT, _MAX_FOLD_CELL_COUNT // data.x.shape[1]) // data.class_count, 20
    )
    data = data.subsample(max_row_count)
    if len(data) <= 2 * max_row_count:
        return data
    return data[np.sort(np.random.default_rng(len(data)).choice(len(data), max_row_count, replace=False))]


def _compare_losses(losses: FloatArray, weights: FloatArray) -> tuple[int, BoolArray]:
    """Return the best candidate, and a mask of those that could still become the best."""
    totals = losses @ weights
    best_index = int(totals.argmin())
    excess = totals - totals[best_index]
    stderr = np.sqrt((losses - losses[best_index] - excess[:, None] / weights.sum()) ** 2 @ weights)
    return best_index, excess <= 2 * stderr + _PRUNING_MARGIN


def _evaluate_fold(
    candidates: Sequence[ClassifierSpec], training: TrainingSet, validation: TrainingSet
) -> FloatArray:
    """Return log-likelihoods of shape `(candidates, classes, rows)`, relative to each row's likeliest class."""
    groups = defaultdict(list)
    for candidate in candidates:
        groups[candidate.margins].append(candidate)
    map_groups = map_jobs if len(groups) > 1 and training.x.size > _MIN_PARALLEL_CELL_COUNT else map
    results = map_groups(
        partial(_evaluate_group, ClassMarginEstimator(training), validation.x), groups.values()
    )
    logliks = dict(zip(chain(*groups.values()), chain(*results), strict=True))
    return np.array([logliks[candidate] for candidate in candidates])


def _evaluate_group(
    estimator: ClassMarginEstimator, x: FloatArray, group: list[ClassifierSpec]
) -> FloatArray:
    """Compute the part of `_evaluate_fold` for candidates that have the same margins."""
    dependences = [candidate.dependence for candidate in group]
    with np.errstate(all="ignore"):
        by_dependence = dict(_iterate_logliks(estimator, group[0].margins, dependences, x))
        logliks = np.array([by_dependence[dependence] for dependence in dependences])
        return (logliks - logliks.max(axis=1, keepdims=True)).astype(np.float32)


def _iterate_logliks(
    estimator: ClassMarginEstimator, margin_spec: MarginSpec, dependences: list[DependenceSpec], x: FloatArray
) -> Iterator[tuple[DependenceSpec, FloatArray]]:
    """Yield each dependence model with its log-likelihoods, reusing the margins and the eigendecompositions."""
    data, margins = estimator.data, estimator.fit(margin_spec)
    log_densities, folded = margins.evaluate(x)
    margin_logliks, by_pooling = log_densities.sum(axis=1), defaultdict(list)
    for dependence in dependences:
        if isinstance(dependence, ShrunkGaussianSpec):
            by_pooling[dependence.pooling].append(dependence)
        elif dependence:
            densities = ClassDensities(margins, dependence.fit_copulas(data, margins))
            yield dependence, margin_logliks + densities.compute_copula_logliks(folded)
        else:
            yield None, margin_logliks
    if by_pooling:
        correlations, scores = (
            gaussian.estimate_correlations(data, margins),
            gaussian.to_normal_scores(folded),
        )
        all_spectra = gaussian.iterate_pooled_spectra(correlations, data.class_sizes, by_pooling)
        for specs, spectra in zip(by_pooling.values(), all_spectra, strict=True):
            shrinkages = [spec.shrinkage for spec in specs]
            by_class = [
                gaussian.compute_log_densities(*pair, shrinkages)
                for pair in zip(spectra, scores, strict=True)
            ]
            yield from zip(specs, margin_logliks + np.stack(by_class, axis=1), strict=True)
