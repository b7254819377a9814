"""The features as variables of the table model, whose encodings are constant beyond the training data."""

from collections.abc import Sequence
from functools import cached_property
from itertools import starmap
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from sklar.joint.autoregressive.variables import Variable
from sklar.margins import EmpiricalMargin
from sklar.numerics.order_statistics import tabulate_quantiles
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray
from sklar.values import Value, frozen

_QUANTILE_COUNT_RANGE = (2, 1000)
_SEGMENT_COUNT_RANGE = (4, 14)
_MAX_TOTAL_SEGMENT_COUNT = 400  # over all features, so that a wide table gets coarser splines
_LINEAR_RANGE = 3.0  # in standard deviations; beyond it the latent scale is logarithmic in the value


class EncodedRows(NamedTuple):
    """Complete rows in the encodings that the models read. Each array has a column per row.

    Attributes:
        codes: The bins on which trees split.
        positions: Each feature's fractional index into its spline knots, or its label code.
        standardized: Each ordered feature's value, limited to its knots and standardised; 0 for a nominal one.
        latent: Each ordered feature on the scale on which its clusters are normal, or a nominal one's label code.
    """

    codes: Array
    positions: FloatArray
    standardized: FloatArray
    latent: FloatArray

    def select_rows(self, rows: slice | IntArray) -> EncodedRows:
        """Return the encodings of some rows."""
        return EncodedRows(*(np.ascontiguousarray(part[:, rows]) for part in self))


@frozen
class FeatureEncoding(Value):
    """A `Variable` for each feature, with its margin over all classes."""

    variables: Sequence[Variable]

    def __post_init__(self) -> None:
        if not (self.variables and all(isinstance(variable, Variable) for variable in self.variables)):
            raise ValueError("variables must hold one or more Variable objects.")
        self._set_fields(variables=tuple(self.variables))

    @classmethod
    def from_rows(cls, x: FloatArray, label_counts: IntArray) -> Self:
        """Estimate the margins of `x`, of shape `(rows, features)`. `label_counts` is 0 for an ordered feature."""
        segment_count = int(np.clip(0.6 * np.cbrt(len(x)), *_SEGMENT_COUNT_RANGE))
        segment_count = min(segment_count, _MAX_TOTAL_SEGMENT_COUNT // x.shape[1])
        quantile_count = int(np.clip(len(x), *_QUANTILE_COUNT_RANGE))

        def create_variable(values: FloatArray, label_count: int) -> Variable:
            observed = values[~np.isnan(values)]
            if label_count:
                return Variable.from_label_counts(
                    np.bincount(observed.astype(int), minlength=label_count) + 0.5
                )
            quantiles = tabulate_quantiles(observed, quantile_count) if observed.size else np.zeros(1)
            return Variable.from_margin(EmpiricalMargin(quantiles), segment_count)

        return cls(list(map(create_variable, x.T, label_counts, strict=True)))

    @cached_property
    def is_nominal(self) -> BoolArray:
        """Whether each feature holds unordered labels."""
        return np.array([variable.is_nominal for variable in self.variables])

    @cached_property
    def label_counts(self) -> IntArray:
        """The number of label codes that the models distinguish in each feature; 0 for an ordered one."""
        return np.array([(variable.basis_size - 2) * variable.is_nominal for variable in self.variables])

    @cached_property
    def is_constant(self) -> BoolArray:
        """Whether each feature has a single value, and so no evidence."""
        return np.array([np.ptp(variable.margin.support()) == 0 for variable in self.variables])

    def encode(self, columns: FloatArray) -> EncodedRows:
        """Encode values of shape `(features, rows)`. A missing one is NaN in `latent`, and arbitrary elsewhere."""
        return EncodedRows(
            *map(np.concatenate, zip(*starmap(self._encode_feature, enumerate(columns)), strict=True))
        )

    def encode_completions(self, encoded: EncodedRows, latent: FloatArray) -> EncodedRows:
        """Repeat each of the `encoded` rows, with missing cells from `latent` of shape `(features, rows, draws)`."""
        draw_count = latent.shape[-1]
        repeated = [np.repeat(part[..., None], draw_count, axis=2) for part in encoded]
        code_offsets = np.cumsum([0, *(variable.code_row_count for variable in self.variables)])
        for index in np.flatnonzero(np.isnan(encoded.latent).any(axis=1)).tolist():
            rows = np.isnan(encoded.latent[index])
            drawn = self._encode_feature(index, self._decode_latent(index, latent[index, rows].ravel()))
            starts = [code_offsets[index], index, index, index]
            for target, part, start in zip(repeated, drawn, starts, strict=True):
                target[start : start + len(part), rows] = part.reshape(len(part), -1, draw_count)
        return EncodedRows(*(part.reshape(len(part), -1) for part in repeated))

    def fill_missing(self, columns: FloatArray, latent: FloatArray) -> FloatArray:
        """Replace each NaN in `columns` by the value that `latent` encodes."""
        columns, is_missing = columns.copy(), np.isnan(columns)
        for index in np.flatnonzero(is_missing.any(axis=1)).tolist():
            columns[index, is_missing[index]] = self._decode_latent(index, latent[index, is_missing[index]])
        return columns

    def _encode_feature(self, index: int, values: FloatArray) -> EncodedRows:
        variable, is_missing = self.variables[index], np.isnan(values)
        values = np.where(is_missing, 0, values)
        predictors, (lower, upper, center, scale) = variable.encode(values), self._standardization[:, index]
        standardized = (values.clip(lower, upper)[None] - center) / scale
        latent = predictors.positions if variable.is_nominal else _to_latent(predictors.scores, standardized)
        return EncodedRows(
            predictors.codes, predictors.positions, standardized, np.where(is_missing, np.nan, latent)
        )

    def _decode_latent(self, index: int, latent: FloatArray) -> FloatArray:
        if (variable := self.variables[index]).is_nominal:
            return latent
        return variable.margin.ppf(ndtr(np.interp(latent, *self._inverse_tables[index])))

    @cached_property
    def _inverse_tables(self) -> dict[int, tuple[FloatArray, FloatArray]]:
        """The latent value and the normal score at each knot of each ordered feature."""
        tables, (_, _, centers, scales) = {}, self._standardization
        for index in np.flatnonzero(~self.is_nominal).tolist():
            knots = self.variables[index].knots
            scores = self.variables[index].encode(knots).scores[0]
            tables[index] = _to_latent(scores, (knots - centers[index]) / scales[index]), scores
        return tables

    @cached_property
    def _standardization(self) -> FloatArray:
        """Each feature's outer knots, mean and standard deviation, of shape `(4, features, 1)`."""
        levels, rows = (np.arange(100) + 0.5) / 100, []
        for variable in self.variables:
            if variable.is_nominal or variable.knots.size == 1:
                rows.append([0.0, 0.0, 0.0, 1.0])
                continue
            lower, upper = variable.knots[[0, -1]]
            fractions = (np.append(variable.margin.ppf(levels), [lower, upper]) - lower) / (upper - lower)
            rows.append(
                [lower, upper, lower + (upper - lower) * fractions.mean(), (upper - lower) * fractions.std()]
            )
        return np.transpose(rows)[..., None]


def _to_latent(scores: FloatArray, standardized: FloatArray) -> FloatArray:
    """Average the normal score, which removes skew, and the value itself, which keeps the gaps between clusters."""
    return (scores + _LINEAR_RANGE * np.arcsinh(standardized / _LINEAR_RANGE)) / 2
