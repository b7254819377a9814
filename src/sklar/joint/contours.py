"""Environmental contours and curves of equal return period, as level sets on a grid of normal scores."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, get_args, override

import numpy as np
import pandas as pd
from contourpy import contour_generator
from scipy.special import ndtri

from sklar.core.validation import validate_choice
from sklar.joint.design_events import (
    from_normal_scores,
    select_numeric_columns,
    validate_event_probability,
)
from sklar.joint.distribution import Joint
from sklar.joint.table_model import TableModel
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.values import frozen

type ContourKind = Literal["iform", "highest-density", "and", "or", "kendall"]

_GRID_SIZE, _SIMULATED_GRID_SIZE = 600, 100
_GRID_PADDING, _OPEN_CURVE_PADDING = 3.0, 1.0  # in normal scores beyond that of the return period
_MIN_EVENT_PROBABILITY = 1e-12
_LOG_MIN_PROBABILITY = np.log(MIN_PROBABILITY)


@frozen
class Contour(Result):
    """The combinations of two columns that have one return period.

    Args:
        curves: The connected pieces, each a frame of consecutive points.
        kind: The definition of the contour.
        period: The return period in years.
        design_event: The most likely point on an "and", "or" or "kendall" curve; otherwise `None`.
    """

    curves: Sequence[pd.DataFrame]
    kind: ContourKind
    period: float
    design_event: pd.Series | None = None

    @property
    def points(self) -> pd.DataFrame:
        """The points of all pieces."""
        return pd.concat(self.curves, ignore_index=True)

    @override
    def tables(self) -> list[Table]:
        points = self.points
        rows = [(f"largest {name}", *points.loc[points[name].idxmax()]) for name in points]
        if self.design_event is not None:
            rows = [("most likely", *self.design_event)]
        title = f"{self.period:g}-year contour ({self.kind}), with {len(points):,} points"
        return [Table(title, ("point", *map(str, points)), rows)]


def compute_contour(
    model: Joint | TableModel,
    period: float,
    kind: ContourKind = "iform",
    events_per_year: float = 1.0,
    *,
    columns: Iterable[Hashable] | None = None,
) -> Contour:
    """Compute the environmental contour of two columns for a return period.

    Args:
        model: The distribution of one event, such as a sea state.
        period: The return period in years.
        kind: "iform" maps a circle of normal scores through the first column's distribution and the second's given
            the first. "highest-density" bounds the smallest region that one event in `period` falls outside. "and",
            "or" and "kendall" join the points with that `Joint.return_period`.
        events_per_year: The mean number of rows per year, such as 2,922 for three-hour sea states.
        columns: Two columns of numbers, by name or position; by default those of a model of two columns.

    Returns:
        The contour's points, and for the last three kinds its most likely design event.

    Raises:
        ValueError: If `period` is not from 2 to 1e12 events, the model has no density, or "highest-density" meets a
            margin that mixes atoms with a density.
    """
    validate_choice(kind, "kind", get_args(ContourKind.__value__))
    pair, probability = (
        select_numeric_columns(model, columns, 2),
        validate_event_probability(period, events_per_year),
    )
    if not _MIN_EVENT_PROBABILITY <= probability < 0.5:
        raise ValueError(f"period must span more than 2 and at most 1e12 events, not {1 / probability:.4g}.")
    if kind == "highest-density" and any(margin.kind == "mixed" for margin in pair.margins):
        raise ValueError(
            "kind='highest-density' needs margins without point masses: name continuous families."
        )
    radius, is_exact = -ndtri(probability), isinstance(pair, Joint) or pair.network.dim == 2
    scores = np.linspace(-1, 1, _GRID_SIZE if is_exact else _SIMULATED_GRID_SIZE) * (radius + _GRID_PADDING)
    with np.errstate(all="ignore"):
        field, level = _compute_field(*_evaluate_grid(pair, scores), kind, probability)
    is_closed = kind in ("iform", "highest-density")
    if is_closed:
        field[[0, -1]] = field[:, [0, -1]] = min(
            float(field.min()), level - 1
        )  # closes the curve along a bounded support
    else:
        is_near = np.abs(scores) < radius + _OPEN_CURVE_PADDING
        field, scores = field[np.ix_(is_near, is_near)], scores[is_near]
    lines, names = contour_generator(scores, scores, field.T).lines(level), list(pair.names or range(2))
    if not lines:
        raise ValueError(f"No points have the {kind!r} return period {period:g}.")
    curves = [pd.DataFrame(from_normal_scores(pair, np.asarray(line)), columns=names) for line in lines]
    design_event = None if is_closed else _find_mode(pair, pd.concat(curves))
    return Contour(tuple(curves), kind, float(period), design_event)


def _find_mode(pair: Joint | TableModel, points: pd.DataFrame) -> pd.Series:
    """Return the point of highest density. A mixed margin's atoms have a mass instead, and come last."""
    values = points.to_numpy()
    has_mass = np.sum(
        [m.is_atom(x) & (m.kind == "mixed") for m, x in zip(pair.margins, values.T, strict=True)], axis=0
    )
    return points.iloc[np.lexsort((-pair.logpdf(values), has_mass))[0]].rename(None)


def _evaluate_grid(pair: Joint | TableModel, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the log-density at each pair of `scores`, and the probability of the cell around it."""
    x, y = from_normal_scores(pair, np.column_stack([scores, scores])).T
    log_density = pair.logpdf(np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1))
    log_normal = -(scores**2) / 2 + np.log((scores[1] - scores[0]) / np.sqrt(2 * np.pi))
    first, second = (
        log_normal - margin.logpdf(values) for margin, values in zip(pair.margins, (x, y), strict=True)
    )
    return log_density, np.nan_to_num(np.exp(log_density + first[:, None] + second), posinf=0)


def _compute_field(
    log_density: FloatArray, masses: FloatArray, kind: ContourKind, probability: float
) -> tuple[FloatArray, float]:
    """Return a function on the grid that falls towards the extremes, and its level on the contour."""
    if kind == "iform":
        first, second = _to_conditional_scores(masses.sum(axis=1)), _to_conditional_scores(masses)
        return -np.hypot(first[:, None], second), float(ndtri(probability))
    if kind == "highest-density":
        field = np.clip(log_density, _LOG_MIN_PROBABILITY, -_LOG_MIN_PROBABILITY)
    else:
        exceedance = _sum_above(_sum_above(masses).T).T
        if kind != "and":
            exceedance = _sum_above(masses.sum(axis=1))[:, None] + _sum_above(masses.sum(axis=0)) - exceedance
        field = np.log(np.maximum(exceedance, MIN_PROBABILITY))
    if kind in ("and", "or"):
        return field, float(np.log(probability))
    order = np.argsort(field, axis=None)
    ordered_masses = masses.ravel()[order]
    return field, float(
        np.interp(probability, ordered_masses.cumsum() - ordered_masses / 2, field.ravel()[order])
    )


def _sum_above(masses: FloatArray) -> FloatArray:
    """Sum along the last axis, from the centre of each cell upwards."""
    return masses[..., ::-1].cumsum(axis=-1)[..., ::-1] - masses / 2


def _to_conditional_scores(masses: FloatArray) -> FloatArray:
    """Return the magnitude of each cell's normal score, under the distribution along the last axis."""
    tails = np.minimum(_sum_above(masses), _sum_above(masses[..., ::-1])[..., ::-1])
    return -ndtri(np.fmax(tails / masses.sum(axis=-1, keepdims=True), MIN_PROBABILITY))
