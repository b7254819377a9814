"""Rank-based Ljung-Box tests of dependence between successive rows."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from sklar.core.frames import get_column_names
from sklar.core.validation import validate_integer, validate_probability
from sklar.inference.inputs import to_ordinal_table
from sklar.inference.pseudo_observations import pseudo_obs
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.results import Result, Table
from sklar.values import frozen

_MIN_ROW_COUNT = 10


@frozen
class SerialDependence(Result):
    """Rank autocorrelations of each column, with Ljung-Box tests.

    Args:
        columns: The column names.
        level: Autocorrelations of the ranks, of shape `(lags, columns)`. They reveal trends, cycles, and sorted or
            grouped rows.
        spread: Autocorrelations of the distance from the median rank, of shape `(lags, columns)`. They reveal
            volatility clustering.
        pvalues: The p-values over all lags for `level` and for `spread`, of shape `(2, columns)`.
        counts: The number of observed values in each column.
    """

    columns: Sequence[Hashable]
    level: FloatArray
    spread: FloatArray
    pvalues: FloatArray
    counts: IntArray

    def dependent(self, alpha: float = 0.01) -> BoolArray:
        """Flag the significant tests, with a Bonferroni correction.

        Args:
            alpha: The family-wise error rate: the probability of any flag if the rows are independent.

        Returns:
            A mask with the shape of `pvalues`.

        Raises:
            ValueError: If `alpha` is not in (0, 1).
        """
        return self.pvalues < validate_probability(alpha, "alpha", 0.01) / self.pvalues.size

    def tables(self) -> list[Table]:
        """Tabulate the lag-1 autocorrelations and the p-values.

        Returns:
            One table, with a row per column.
        """
        level_p, spread_p = self.pvalues
        rows = zip(map(str, self.columns), self.level[0], level_p, self.spread[0], spread_p, strict=True)
        header = ["column", "level, lag 1", "p-value", "spread, lag 1", "p-value (spread)"]
        note = f"Rank autocorrelations, and Ljung-Box tests over lags 1 to {len(self.level)}."
        return [Table("Serial dependence", header, list(rows), [note])]


def serial_dependence(x: ArrayLike, lags: int | None = None) -> SerialDependence:
    """Test each column for serial dependence, which standard errors and goodness-of-fit tests assume absent.

    Args:
        x: A table of shape `(rows, columns)` in time order, or one column. NaN is a gap in the series.
        lags: The number of lags, at most half the rows. The default is 10, or a tenth of the rows if that is fewer.

    Returns:
        The autocorrelations and p-values.

    Raises:
        ValueError: If `x` is not a numeric table of at least 10 rows, or `lags` is out of range.
    """
    table = to_ordinal_table(x)
    if len(table) < _MIN_ROW_COUNT:
        raise ValueError(f"x needs at least {_MIN_ROW_COUNT} rows, not {len(table)}.")
    lags = min(10, len(table) // 10) if lags is None else lags
    lags = validate_integer(lags, "lags", 1, len(table) // 2)
    ranks = pseudo_obs(table)
    level, level_p = _run_ljung_box_test(ranks, lags)
    spread, spread_p = _run_ljung_box_test(np.abs(ranks - 0.5), lags)
    names = get_column_names(x) or list(range(table.shape[1]))
    return SerialDependence(
        names, level, spread, np.array([level_p, spread_p]), np.isfinite(table).sum(axis=0)
    )


def _run_ljung_box_test(series: FloatArray, lags: int) -> tuple[FloatArray, FloatArray]:
    """Return autocorrelations and p-values. Each lag uses its observed pairs, and is weighted by their count."""
    is_observed = np.isfinite(series)
    with np.errstate(all="ignore"):
        centered = np.where(is_observed, series - np.nansum(series, axis=0) / is_observed.sum(axis=0), 0)
        variance = (centered**2).sum(axis=0) / is_observed.sum(axis=0)
        products = np.array([np.einsum("ij,ij->j", centered[k:], centered[:-k]) for k in range(1, lags + 1)])
        pair_counts = np.array([(is_observed[k:] & is_observed[:-k]).sum(axis=0) for k in range(1, lags + 1)])
        # In a balanced binary column the distance from the median rank is constant up to rounding.
        correlations = np.where(variance > 1e-20, products / (pair_counts * variance), np.nan)
    statistic = np.nansum(pair_counts * correlations**2, axis=0)
    lag_counts = np.isfinite(correlations).sum(axis=0)
    return correlations, np.where(lag_counts > 0, chdtrc(np.maximum(lag_counts, 1), statistic), np.nan)
