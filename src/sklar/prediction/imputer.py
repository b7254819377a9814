"""The scikit-learn imputer."""

import warnings
from functools import partial
from itertools import compress
from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sklar.autofit.constraint_detection.detection import ConstraintOption
from sklar.core.frames import Frame, is_frame
from sklar.core.validation import validate_choice, validate_sample_size
from sklar.joint.imputation import ImputationMethod
from sklar.joint.table_cells import fill_table
from sklar.numerics.parallel.jobs import map_jobs_if_several
from sklar.numerics.types import FloatArray, Seed
from sklar.prediction.base import TableEstimator
from sklar.prediction.chained_equations import ChainedEquations
from sklar.schema.constraints.base import Constraint
from sklar.schema.conversion import to_dataframe


class CopulaImputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """An imputer of numbers, labels and dates, from each cell's distribution given the rest of its row.

    Args:
        method: The conditional "mean" or "median", where unordered labels get their mode, or "draw" for a random
            completion of each row. A median is a possible value. Only draws preserve the spread and the dependence.
        constraints: The rules between columns that imputed cells obey, as in `sklar.fit`: `True` detects them,
            `False` uses none, and a list of rules such as `"low <= high"` adds to those detected.
        skip_complete: Whether to fit only the margin of a column that has no missing cell in `fit`. That is faster,
            and imputes the fitted table identically, but imputes such a column of a new table from its margin alone.
        random_state: The seed of the fit, and of the draws of `transform`.

    Attributes:
        schema_: The inferred type of each column.
        modelled_indices_: The indices of the imputed columns: all but empty ones, identifiers and free text.
    """

    model_: ChainedEquations

    def __init__(
        self,
        method: ImputationMethod = "mean",
        *,
        constraints: ConstraintOption = True,
        skip_complete: bool = False,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.constraints = constraints
        self.skip_complete = skip_complete
        self.random_state = random_state

    @property
    def constraints_(self) -> tuple[Constraint, ...]:
        """The detected and declared rules, which print as text."""
        check_is_fitted(self)
        return tuple(self.model_.constraints)

    def fit(self, X: ArrayLike | Frame, y: object = None) -> Self:
        """Estimate the distribution of each column given the others.

        Args:
            X: A table of shape `(rows, columns)`, as an array or a data frame. Cells may be missing.
            y: Ignored.

        Returns:
            This estimator.

        Raises:
            ValueError: If `method` is unknown, a cell is infinite, no column can be modelled, or the data break a
                declared rule.
        """
        validate_choice(self.method, "method", get_args(ImputationMethod.__value__))
        if not (columns := self._infer_columns(X)):
            raise ValueError("X has no column to model: each is empty, or holds identifiers or free text.")
        self.model_ = ChainedEquations.from_columns(
            columns, self.constraints, self._create_rng(), self.skip_complete
        )
        return self

    def transform(self, X: ArrayLike | Frame) -> FloatArray | Frame:
        """Impute the missing cells by `method`.

        Args:
            X: A table with the columns of `fit`. An unseen label stays, and is ignored as a predictor.

        Returns:
            A completed copy of `X`. A frame keeps its type and its index.

        Raises:
            ValueError: If `method` is unknown, or the columns differ from those of `fit`.
        """
        validate_choice(self.method, "method", get_args(ImputationMethod.__value__))
        values = self._encode_columns(X)
        imputed = self.model_.impute(values[self.modelled_indices_], self.method, self._create_rng())
        return self._fill_table(X, values, imputed, self.method)

    def sample(self, X: ArrayLike | Frame, n: int = 5, rng: Seed = None) -> list[FloatArray | Frame]:
        """Draw several random completions, for multiple imputation.

        Each has its own draw of the error in the fitted parameters, as Rubin's rules require.

        Args:
            X: A table, as in `transform`.
            n: The number of completions.
            rng: A seed or a NumPy generator.

        Returns:
            `n` completed copies of `X`.

        Raises:
            ValueError: If `n` is negative or too large.
        """
        values = self._encode_columns(X)
        generators = np.random.default_rng(rng).spawn(validate_sample_size(n, values.size))
        draw_completion = partial(self.model_.impute, values[self.modelled_indices_], "draw")
        draws = map_jobs_if_several(draw_completion, generators)
        return [self._fill_table(X, values, imputed, "draw") for imputed in draws]

    def _fill_table(
        self, X: ArrayLike | Frame, values: FloatArray, imputed: FloatArray, method: ImputationMethod
    ) -> FloatArray | Frame:
        completed = values.copy()
        completed[self.modelled_indices_] = imputed
        columns, is_missing = self.schema_.columns, np.isnan(values)
        if not is_frame(X) and all(column.is_number for column in columns):
            result = completed.T.copy()
        else:
            table = X if is_frame(X) else np.array(X, dtype=object)
            frame = to_dataframe(table)
            for index, column in enumerate(columns):
                if column.labels:  # an unseen label is NaN in `values`, but not missing
                    is_missing[index] = np.isnan(column.encode(frame.iloc[:, index]))
            is_imputed = is_missing & ~np.isnan(completed)
            result = fill_table(table, list(frame.columns), columns, completed, is_imputed, method == "mean")
        if skipped := list(compress(self.schema_.names, (is_missing & np.isnan(completed)).any(axis=1))):
            message = (
                f"The columns {skipped} stay incomplete: in fit they were empty, identifiers or free text."
            )
            warnings.warn(message, UserWarning, stacklevel=3)
        return result
