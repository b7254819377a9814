"""The most likely event among those with a given multivariate return period (Salvadori et al. 2011)."""

from collections.abc import Hashable, Iterable
from functools import cache
from typing import TYPE_CHECKING, get_args

import numpy as np
from scipy.optimize import NonlinearConstraint, brentq, minimize

from sklar.core.validation import validate_choice
from sklar.joint.distribution import Joint
from sklar.joint.return_periods import ReturnPeriodKind, to_event_probability
from sklar.joint.table_model import TableModel
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray

if TYPE_CHECKING:
    import pandas as pd

_MAX_SCORE, _MAX_COLUMN_COUNT = 8.0, 10
_INITIAL_STEP = 0.3
#: The final step in normal scores, and the most evaluations per column, for exact and for simulated probabilities.
_EXACT_SEARCH, _SIMULATED_SEARCH = (1e-4, 100), (2e-2, 15)


def find_design_event(
    model: Joint | TableModel,
    period: float,
    kind: ReturnPeriodKind = "and",
    events_per_year: float = 1.0,
    *,
    columns: Iterable[Hashable] | None = None,
) -> pd.Series:
    """Find the point of highest density among those whose return period is `period`.

    Args:
        model: The distribution of one event.
        period: The return period in years.
        kind: "and", "or" or "kendall", as in `Joint.return_period`.
        events_per_year: The mean number of rows per year.
        columns: From two to ten columns of numbers, by name or position; by default all.

    Returns:
        The value of each column.

    Raises:
        ValueError: If `period` is not longer than the time between events, or another argument is invalid.
    """
    validate_choice(kind, "kind", get_args(ReturnPeriodKind.__value__))
    selected = select_numeric_columns(model, columns, _MAX_COLUMN_COUNT)
    return _maximize_density(selected, kind, validate_event_probability(period, events_per_year))


def select_numeric_columns(
    model: Joint | TableModel, columns: Iterable[Hashable] | None, max_count: int
) -> Joint | TableModel:
    """Return the marginal of `columns`, after checking that it is one density of 2 to `max_count` numbers."""
    if not isinstance(model, Joint | TableModel):
        raise ValueError(
            f"model must be a Joint or a TableModel, such as fit.model, not a {type(model).__name__}."
        )
    selected = model if columns is None else model.marginal(columns)
    if not 2 <= selected.dim <= max_count:
        count = "2" if max_count == 2 else f"2 to {max_count}"
        raise ValueError(f"columns must select {count} columns, not {selected.dim}.")
    if isinstance(selected, Joint):
        if selected.batch_shape:
            raise ValueError("model must be one distribution, without array parameters.")
    elif others := [name for name in selected.names if not selected.schema[name].is_number]:
        raise ValueError(f"columns must hold numbers, but {others[0]!r} does not.")
    return selected


def validate_event_probability(period: float, events_per_year: float) -> float:
    """Convert one return period to the probability that an event exceeds it."""
    if np.ndim(period):
        raise ValueError(f"period must be one number, not {period!r}.")
    return float(to_event_probability(period, events_per_year))


def from_normal_scores(model: Joint | TableModel, scores: FloatArray) -> FloatArray:
    """Map rows of normal scores, of shape `(..., dim)`, to the quantiles of the margins."""
    return np.stack([m.from_folded(normal_cdf(scores[..., j])) for j, m in enumerate(model.margins)], axis=-1)


def _maximize_density(model: Joint | TableModel, kind: ReturnPeriodKind, probability: float) -> pd.Series:
    """Search the normal scores, without derivatives, from the point with `probability` on their diagonal."""
    import pandas as pd

    @cache  # SciPy evaluates the constraint again at points that it has visited
    def compute_period(kind: ReturnPeriodKind, *scores: float) -> FloatArray:
        return model.return_period(from_normal_scores(model, np.array(scores)), kind)

    def compute_log_probability(scores: FloatArray, kind: ReturnPeriodKind) -> float:
        return float(np.log(np.maximum(1 / compute_period(kind, *scores), MIN_PROBABILITY)))

    def shift_to_surface(scores: FloatArray, kind: ReturnPeriodKind, log_probability: float) -> FloatArray:
        """Add the same number to all `scores`, so that their event has `log_probability`."""

        def compute_residual(shift: float) -> float:
            return compute_log_probability(scores + shift, kind) - log_probability

        if not compute_residual(_MAX_SCORE) < 0 < compute_residual(-_MAX_SCORE):
            raise ValueError(f"No event has the {kind!r} probability {probability:.4g}: change period.")
        return scores + brentq(compute_residual, -_MAX_SCORE, _MAX_SCORE, xtol=final_step / 10)

    final_step, evaluation_count = _EXACT_SEARCH if isinstance(model, Joint) else _SIMULATED_SEARCH
    start = shift_to_surface(np.zeros(model.dim), kind, np.log(probability))
    # Kendall's period is constant where the cdf is, and so where the cheaper "or" period is.
    surface: ReturnPeriodKind = "and" if kind == "and" else "or"
    target = compute_log_probability(start, surface)
    result = minimize(
        lambda scores: -max(float(model.logpdf(from_normal_scores(model, scores))), np.log(MIN_PROBABILITY)),
        start,
        method="COBYQA",
        bounds=[(-_MAX_SCORE, _MAX_SCORE)] * model.dim,
        constraints=NonlinearConstraint(
            lambda scores: compute_log_probability(scores, surface), target, target
        ),
        options={
            "initial_tr_radius": _INITIAL_STEP,
            "final_tr_radius": final_step,
            "feasibility_tol": 10 * final_step,
            "maxfev": evaluation_count * model.dim,
        },
    )
    scores = shift_to_surface(result.x, surface, target)
    return pd.Series(from_normal_scores(model, scores), list(model.names or range(model.dim)))
