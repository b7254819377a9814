"""The scikit-learn regressor."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_consistent_length, column_or_1d

from sklar.copulas.conditioning.condition import validate_element_count
from sklar.core.frames import Frame
from sklar.core.validation import validate_probability, validate_sample_size
from sklar.joint.summaries import validate_quantile_levels
from sklar.numerics.types import Array, FloatArray, IntArray, Seed
from sklar.prediction.base import TableEstimator
from sklar.prediction.regression import Regression
from sklar.schema.column import Column
from sklar.schema.specification import ColumnSchema


class CopulaRegressor(RegressorMixin, TableEstimator):
    """A regressor that estimates the whole distribution of the target given numbers, labels and dates.

    One fit gives the mean, any quantiles, intervals and draws. A missing cell or an unseen label is integrated out.

    Args:
        random_state: The seed of the inner cross-validation folds and subsamples.

    Attributes:
        schema_: The inferred type of each feature.
        modelled_indices_: The indices of the features in use: all but empty columns, identifiers and free text.
    """

    model_: Regression

    def __init__(self, *, random_state: int | np.random.RandomState | None = 0) -> None:
        self.random_state = random_state

    def fit(self, X: ArrayLike | Frame, y: ArrayLike) -> Self:
        """Estimate the conditional distribution of `y`.

        Args:
            X: Features of shape `(rows, features)`, as an array or a data frame. Cells may be missing.
            y: Finite numbers, shape `(rows,)`.

        Returns:
            This estimator.

        Raises:
            ValueError: If `y` is missing, infinite or not numeric, or a feature is infinite.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        features, target = self._infer_columns(X), _create_target_column(y)
        check_consistent_length(X, target.values)
        self.model_ = Regression.from_columns([target, *features], self._create_rng())
        return self

    def predict(self, X: ArrayLike | Frame) -> FloatArray:
        """Predict the conditional mean.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.

        Returns:
            Shape `(rows,)`.
        """
        return self._reduce(X, lambda masses, _: self.model_.grid.compute_means(masses))

    def predict_quantiles(self, X: ArrayLike | Frame, q: ArrayLike) -> FloatArray:
        """Predict conditional quantiles, which never cross.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.
            q: A probability, or a list of them.

        Returns:
            Shape `(rows,)` for one probability, and `(rows, len(q))` for a list.

        Raises:
            ValueError: If `q` is outside [0, 1].
        """
        levels = validate_quantile_levels(q)
        quantiles = self._reduce(
            X, lambda masses, _: self.model_.grid.compute_quantiles(masses, levels.ravel()), levels.size
        )
        return quantiles.reshape(len(quantiles), *levels.shape)

    def predict_interval(self, X: ArrayLike | Frame, level: float = 0.9) -> FloatArray:
        """Predict the central interval that contains the target with probability `level`.

        For a discrete target, each end is the value that brings its tail's probability nearest to `(1 - level) / 2`.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.
            level: The coverage, between 0 and 1.

        Returns:
            The lower and the upper end, both included, with shape `(rows, 2)`.

        Raises:
            ValueError: If `level` is not between 0 and 1.
        """
        level = validate_probability(level, "level", 0.9)
        return self._reduce(X, lambda masses, _: self.model_.grid.compute_intervals(masses, level))

    def sample(self, X: ArrayLike | Frame, n: int = 1, rng: Seed = None) -> FloatArray:
        """Draw targets from each row's conditional distribution.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.
            n: The number of draws for each row.
            rng: A seed or a NumPy generator.

        Returns:
            Shape `(rows, n)`.

        Raises:
            ValueError: If `n` is negative or too large.
        """
        features = self._encode_columns(X)[self.modelled_indices_]
        row_count = features.shape[1]
        levels = np.random.default_rng(rng).random((row_count, validate_sample_size(n, row_count)))
        return self.model_.reduce_distributions(
            features, lambda masses, rows: self.model_.grid.compute_quantiles(masses, levels[rows])
        )

    def _reduce(
        self, X: ArrayLike | Frame, reduce: Callable[[Array, IntArray], Array], level_count: int = 1
    ) -> FloatArray:
        features = self._encode_columns(X)[self.modelled_indices_]
        validate_element_count(features.shape[1] * level_count, "X and q")
        return self.model_.reduce_distributions(features, reduce)


def _create_target_column(y: ArrayLike) -> Column:
    values = ColumnSchema("y").encode(column_or_1d(y, warn=True))
    if (is_invalid := ~np.isfinite(values)).any():
        row = int(is_invalid.argmax())
        raise ValueError(f"y must be finite, without NaN or infinity, but is {values[row]} in row {row + 1}.")
    return Column("y", values)
