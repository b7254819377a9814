"""The table model's boosted trees, with the class as the variable that they predict."""

from dataclasses import replace

import numpy as np

from sklar.autofit.autoregressive.boosting import BoostingSettings, fit_boosted_trees
from sklar.autofit.policy import SelectionPolicy
from sklar.classify.stacked.encoding import EncodedRows, FeatureEncoding
from sklar.joint.autoregressive.trees import TreeEnsemble
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import Value, frozen

_SETTINGS = BoostingSettings(
    depth=5,
    learning_rate=0.2,
    max_round_count=100,
    stopping_round_count=6,
    member_count=5,
    fold_count=5,
    min_leaf_size=5,
    subsample=0.6,
    ridge=1.0,
    extension=1.3,
)
_LONG_TABLE_ROW_COUNT = 12_000
_LONG_TABLE_SETTINGS = replace(_SETTINGS, depth=7, max_round_count=150, member_count=2, extension=1.1)


@frozen
class BoostedTrees(Value):
    """Trees whose leaves hold a log-likelihood for each class."""

    trees: TreeEnsemble

    def __post_init__(self) -> None:
        if not isinstance(self.trees, TreeEnsemble):
            raise ValueError("trees must be a TreeEnsemble.")

    def compute_logliks(self, rows: EncodedRows) -> FloatArray:
        """Compute each row's log-likelihood in each class, up to a constant; shape `(classes, rows)`."""
        odds = np.ones((rows.codes.shape[1], self.trees.leaves.shape[2]), np.float32)
        self.trees.tilt_masses(odds, rows.codes)
        return np.log(odds.T, dtype=float, order="C")


def fit_class_trees(
    encoding: FeatureEncoding, rows: EncodedRows, labels: IntArray, folds: IntArray, rng: np.random.Generator
) -> tuple[BoostedTrees | None, FloatArray]:
    """Return the trees, or `None` if they gain nothing, and the held-out log-likelihoods: NaN for the other rows."""
    frequencies = np.bincount(labels) / labels.size
    fit = fit_boosted_trees(
        rows.codes,
        np.repeat(encoding.is_nominal, [variable.code_row_count for variable in encoding.variables]),
        labels,
        np.tile(frequencies.astype(np.float32), (labels.size, 1)),
        False,
        SelectionPolicy(),
        rng,
        _LONG_TABLE_SETTINGS if labels.size > _LONG_TABLE_ROW_COUNT else _SETTINGS,
        folds,
    )
    logliks = np.where(np.isnan(fit.gains), np.nan, np.log(fit.masses / frequencies).T)
    return BoostedTrees(fit.trees) if fit.trees else None, logliks
