"""Model selection: fitting several families and ranking them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.rotated import format_family_name
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_choice, validate_integer
from sklar.inference.estimators import LikelihoodEstimator, NonparametricEstimator
from sklar.inference.families import (
    DEFAULT_FAMILIES,
    Family,
    create_template,
    is_nonparametric,
    validate_families,
)
from sklar.inference.fit import INFORMATION_CRITERIA, Criterion, Estimator, Fit, Ranking
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import Bounds
from sklar.inference.ties import create_observations
from sklar.inference.weights import WeightType
from sklar.numerics.folded import MIN_PROBABILITY, below
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import IntArray, Seed

type Scorer = Callable[[Estimator, Fit], float]

_MIN_PARALLEL_SIZE = 10_000


class _Candidate(NamedTuple):
    name: str
    estimator: Estimator


def select(
    u: ArrayLike,
    families: Iterable[Family] = DEFAULT_FAMILIES,
    criterion: Literal["aic", "bic", "loglik", "cv", "posterior"] = "aic",
    *,
    weights: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
    lower: ArrayLike | None = None,
    rotations: bool = True,
    folds: int = 5,
    rng: Seed = None,
) -> Ranking:
    """Fit each family to pseudo-observations, and rank the fits.

    Args:
        u: Pseudo-observations of shape `(rows, dim)`. NaN is missing.
        families: Copula classes, or copulas as templates. By default independence, Gaussian, Student, Clayton,
            Gumbel, Frank and Joe.
        criterion: "aic", "bic", "loglik", "cv" for the cross-validated log-likelihood, or "posterior" for each
            candidate's probability, from equal prior odds and the default priors of `fit_bayes`.
        weights: Non-negative row weights, of shape `(rows,)`.
        weight_type: "sampling" if only the ratios of `weights` matter, or "frequency" if they count repeats.
        lower: Lower bounds of interval observations, as in `fit_copula`.
        rotations: Whether a class is also fitted in the rotations that match the sign of the dependence. A template
            is never rotated.
        folds: The number of folds, for "cv".
        rng: A seed or generator, for "cv" and "posterior". `None` selects a fixed seed.

    Returns:
        The fits from best to worst. A fit that did not converge ranks after those that did.

    Raises:
        ValueError: If an argument is invalid, or no family can be fitted.
    """
    ranked_by = Criterion(validate_choice(criterion, "criterion", tuple(Criterion)))
    data, families = create_observations(u, lower, weights, weight_type), validate_families(families)
    angles = _find_plausible_rotations(data) if rotations else ()
    candidates = [
        candidate for family in families for candidate in _list_candidates(family, data.dim, angles)
    ]
    compute_score = _create_scorer(ranked_by, data, folds, rng)

    def fit_candidate(candidate: _Candidate) -> tuple[Fit, float] | ValueError:
        try:
            return (fit := candidate.estimator.fit(data)), compute_score(candidate.estimator, fit)
        except ValueError as error:
            return error

    # Cross-validation parallelises over its folds instead.
    is_parallel = data.upper.size > _MIN_PARALLEL_SIZE and ranked_by is not Criterion.CROSS_VALIDATION
    outcomes = map_in_threads(fit_candidate, candidates, is_parallel)
    skipped = {
        candidate.name: str(outcome)
        for candidate, outcome in zip(candidates, outcomes, strict=True)
        if isinstance(outcome, ValueError)
    }
    scored = [outcome for outcome in outcomes if not isinstance(outcome, ValueError)]
    if not scored:
        raise ValueError(" ".join(skipped.values()))
    sign = 1 if ranked_by in INFORMATION_CRITERIA else -1
    scored.sort(key=lambda pair: (not pair[0].converged, np.nan_to_num(sign * pair[1], nan=np.inf)))
    fits, scores = zip(*scored, strict=True)
    if ranked_by is Criterion.POSTERIOR:
        odds = np.exp(np.subtract(scores, max(scores)))
        scores = tuple((odds / odds.sum()).tolist())
    return Ranking(fits, ranked_by, scores, skipped)


def _create_scorer(criterion: Criterion, data: Observations, folds: int, rng: Seed) -> Scorer:
    if criterion is Criterion.POSTERIOR:
        return partial(_score_by_evidence, data, int(create_reproducible_rng(rng).integers(2**63)))
    if criterion is Criterion.CROSS_VALIDATION:
        folds = validate_integer(folds, "folds", 2, data.row_count)
        fold_labels = create_reproducible_rng(rng).permutation(data.row_count) % folds
        return partial(_score_by_cross_validation, data, fold_labels)
    return lambda _, fit: getattr(fit, criterion)


def _score_by_evidence(data: Observations, seed: int, estimator: Estimator, fit: Fit) -> float:
    from sklar.inference.bayes.evidence import compute_log_evidence  # its SciPy modules are slow to import

    if isinstance(estimator, NonparametricEstimator):
        raise ValueError("It has no parameters to put a prior on; criterion='cv' can rank it.")
    return compute_log_evidence(data, fit.model, fit.bounds, np.random.default_rng(seed))


def _score_by_cross_validation(
    data: Observations, fold_labels: IntArray, estimator: Estimator, fit: Fit
) -> float:
    def score_fold(fold: int) -> float:
        model = estimator.fit(data.select(fold_labels != fold)).model
        with np.errstate(all="ignore"):
            return data.select(fold_labels == fold).compute_loglik(model)

    if not fit.model.has_density:
        raise ValueError("It has no density, so it has no likelihood.")
    return sum(map_jobs(score_fold, range(fold_labels.max() + 1)))


def _list_candidates(family: Family, dim: int, angles: tuple[int, ...]) -> Iterator[_Candidate]:
    if is_nonparametric(family):
        yield _Candidate(family.__name__, NonparametricEstimator(family))
        return
    template = create_template(family, dim)
    yield _Candidate(format_family_name(template), LikelihoodEstimator(template))
    for degrees in template.rotations if isinstance(family, type) else ():
        if degrees in angles:
            rotated, bounds = template.rotate(degrees), _get_positive_dependence_bounds(template)
            yield _Candidate(format_family_name(rotated), LikelihoodEstimator(rotated, bounds=bounds))


def _get_positive_dependence_bounds(template: Copula) -> Bounds:
    """Restrict a one-parameter family to positive dependence, so that its rotation determines the sign."""
    return {
        name: (template.declaration(name).null, None) for name in template.params if len(template.params) == 1
    }


def _find_plausible_rotations(data: Observations) -> tuple[int, ...]:
    """Return the angles whose sign of dependence the data do not reject by five standard errors."""
    if data.dim > 2:
        return (180,)
    u, v = below(data.upper) - data.widths / 2 - 0.5
    products = u * v if data.weights is None else u * v * data.weights
    z_score = products.sum() / np.sqrt(products @ products + MIN_PROBABILITY)
    return (180,) if z_score > 5 else (90, 270) if z_score < -5 else (90, 180, 270)
