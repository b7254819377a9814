"""What the regressor and the imputer share: the choice of columns, and the fitted state that is saved."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sklar.autofit.estimator_inputs import encode_features, infer_features, is_identifier, restrict_labels
from sklar.autofit.preparation import MAX_COLUMN_COUNT
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column
from sklar.schema.specification import Schema
from sklar.values import Savable


class TableEstimator(BaseEstimator, Savable):
    """The base of the estimators that fit a `model_` to the usable columns of a mixed table."""

    random_state: int | np.random.RandomState | None
    model_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _infer_columns(self, X: Any) -> list[Column]:
        """Set `schema_` and `modelled_indices_`, and return the modelled columns, named by their indices."""
        schema, values = infer_features(self, X)
        if values.shape[1] > MAX_COLUMN_COUNT:
            raise ValueError(f"X has {values.shape[1]:,} columns, and the limit is {MAX_COLUMN_COUNT}.")
        columns = [Column(j, values[:, j].copy(), schema=item) for j, item in enumerate(schema.columns)]
        identifiers = {c.name for c in columns if is_identifier(c.schema, c.values)}
        self.schema_ = Schema(
            [restrict_labels(c.schema) if c.name in identifiers else c.schema for c in columns]
        )
        self.modelled_indices_ = [
            j for j, c in enumerate(columns) if c.observed_count and j not in identifiers
        ]
        return [columns[j] for j in self.modelled_indices_]

    def _encode_columns(self, X: Any) -> FloatArray:
        """Return all columns of `X` with shape `(columns, rows)`."""
        check_is_fitted(self)
        return encode_features(self, X, self.schema_).T

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        settings = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        return {
            "settings": settings,
            "schema": self.schema_,
            "modelled_indices": tuple(self.modelled_indices_),
            "model": self.model_,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        estimator, schema, indices = (
            cls(**state["settings"]),
            state["schema"],
            list(state["modelled_indices"]),
        )
        if not isinstance(schema, Schema) or not set(indices) <= set(range(len(schema.columns))):
            raise ValueError("modelled_indices must index the columns of schema.")
        estimator.schema_, estimator.modelled_indices_, estimator.model_ = schema, indices, state["model"]
        estimator.n_features_in_ = len(schema.columns)
        if all(isinstance(name, str) for name in schema.names):
            estimator.feature_names_in_ = np.array(schema.names, dtype=object)
        return estimator
