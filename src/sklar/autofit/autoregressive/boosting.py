"""Gradient boosting of the log-odds of a variable's bins, with early stopping on held-out likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sklar.autofit.autoregressive.sketch import draw_projections, find_label_contrasts
from sklar.autofit.autoregressive.tree_growth import (
    apply_leaves,
    compute_newton_leaves,
    grow_tree,
    project_gradients,
)
from sklar.autofit.policy import SelectionPolicy
from sklar.joint.autoregressive.trees import LEAF_RESOLUTION, TreeEnsemble, build_row_sets, find_leaves
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

_SHALLOW_DEPTH = 2
# With more unordered bins than this, a purely random projection keeps too little of any one contrast.
_MAX_UNGUIDED_BIN_COUNT = 24


@dataclass(frozen=True)
class BoostingSettings:
    """The hyperparameters of boosting.

    Attributes:
        depth: The depth of each tree.
        shallow_round_count: The most rounds of depth 2 that come first. They learn weak main effects, which the
            noise in a deep tree's leaves would outweigh.
        learning_rate: The fraction of each Newton step that is taken.
        max_round_count: The most rounds at the full depth.
        stopping_round_count: Boosting stops after this many rounds without a better held-out likelihood.
        member_count: The number of boosters that are averaged, each with another fold held out.
        fold_count: The number of folds.
        min_leaf_size: The minimum row count of a leaf.
        subsample: The fraction of rows from which a tree's splits are chosen.
        max_split_rows: A limit on the number of those rows.
        ridge: The prior precision of a leaf's log-odds.
        smoothing: The prior precision of their differences between adjacent ordered bins.
        extension: The ratio of the rounds that are kept to the best member's. An average of several members
            overfits later than each does.
        max_step: A limit on a Newton step, in log-odds.
    """

    depth: int = 5
    shallow_round_count: int = 0
    learning_rate: float = 0.25
    max_round_count: int = 120
    stopping_round_count: int = 5
    member_count: int = 5
    fold_count: int = 5
    min_leaf_size: int = 8
    subsample: float = 0.7
    max_split_rows: int = 12_000
    ridge: float = 0.1
    smoothing: float = 9.0
    max_step: float = 3.0
    extension: float = 2.5

    @classmethod
    def from_row_count(cls, row_count: int) -> BoostingSettings:
        """Average several boosters on a short table, and take fewer, larger steps on a long one."""
        settings = cls(shallow_round_count=15)
        if row_count <= 4000:
            return settings
        settings = replace(settings, depth=6, learning_rate=0.35, member_count=2, fold_count=8, extension=2.0)
        if row_count <= 12_000:
            return settings
        return replace(settings, learning_rate=0.4, max_round_count=60, member_count=1, extension=1.0)


class BoostingFit(NamedTuple):
    """The trees, or `None`, and each row's held-out gain in log-likelihood: NaN for rows never held out.

    `masses` holds each row's held-out bin probabilities after the last round, or the initial ones if it has none.
    """

    trees: TreeEnsemble | None
    gains: FloatArray
    masses: Array


class _Member(NamedTuple):
    """One booster of the average: its split of the rows, its label contrasts, its bin probabilities and its trees."""

    training_rows: IntArray
    validation_rows: IntArray
    contrasts: FloatArray
    probabilities: Array
    trees: tuple[tuple[Array, Array, FloatArray], ...] = ()


@dataclass(frozen=True)
class _TreeLearner:
    """The training data in the layouts that one round of boosting reads."""

    codes_by_row: Array
    row_sets: Array
    is_nominal: BoolArray
    targets: IntArray
    frequencies: Array
    is_adjacent: BoolArray
    settings: BoostingSettings
    rng: np.random.Generator

    def create_member(self, is_held_out: BoolArray, masses: Array) -> _Member:
        """Return a booster without trees, whose bin probabilities are `masses`."""
        rows = np.flatnonzero(~is_held_out)
        contrasts: FloatArray = np.empty((0, masses.shape[1]))
        if masses.shape[1] > _MAX_UNGUIDED_BIN_COUNT and not self.is_adjacent.any():
            contrasts = find_label_contrasts(self.codes_by_row[rows].T, self.targets[rows], masses.shape[1])
        return _Member(rows, np.flatnonzero(is_held_out), contrasts, masses)

    def add_tree(self, member: _Member, depth: int) -> _Member:
        """Return `member` with one more tree, which has `depth` levels of splits and is padded to the full depth."""
        raise_if_cancelled()
        settings, targets, training_rows = self.settings, self.targets, member.training_rows
        fraction = min(settings.subsample, settings.max_split_rows / len(targets))
        rows = training_rows[self.rng.random(len(training_rows)) < fraction]
        projections = draw_projections(
            self.frequencies, bool(self.is_adjacent.any()), member.contrasts, self.rng
        )
        cells = project_gradients(member.probabilities, targets, rows, projections)
        features, masks = grow_tree(
            self.codes_by_row, self.is_nominal, rows, cells, depth, settings.min_leaf_size
        )
        leaves = find_leaves(self.row_sets, features[None], masks[None])[0]
        smoothing = np.r_[0.0, settings.smoothing * self.is_adjacent, 0.0]
        steps = compute_newton_leaves(
            member.probabilities, targets, training_rows, leaves, 2**depth, settings.ridge, smoothing
        )
        # A Newton step is about observed / expected - 1. Its logarithm empties an unused bin much sooner.
        limits = np.expm1([-settings.max_step, settings.max_step])
        steps = settings.learning_rate * np.log1p(np.clip(steps, *limits))
        probabilities = apply_leaves(member.probabilities, leaves, np.exp(steps, dtype=np.float32))
        padding = np.zeros(2**settings.depth - 2**depth, np.uint8)
        tree = (
            np.append(features, padding),
            np.append(masks, padding),
            steps.repeat(2 ** (settings.depth - depth), 0),
        )
        return member._replace(probabilities=probabilities, trees=(*member.trees, tree))

    def score_held_out(self, members: list[_Member]) -> FloatArray:
        """Return the log-probability of each member's validation rows."""
        parts = [m.probabilities[m.validation_rows, self.targets[m.validation_rows]] for m in members]
        return np.log(np.concatenate(parts), dtype=float)

    def boost_until_stopped(
        self, members: list[_Member], depth: int, max_round_count: int
    ) -> tuple[list[_Member], int]:
        """Add trees while the held-out likelihood improves. Return the best members, and the rounds that they took."""
        best, best_score, best_round_count = members, self.score_held_out(members).sum(), 0
        for round_count in range(1, max_round_count + 1):
            members = [self.add_tree(member, depth) for member in members]
            if (score := self.score_held_out(members).sum()) > best_score:
                best, best_score, best_round_count = members, score, round_count
            elif round_count - best_round_count >= self.settings.stopping_round_count:
                break
        return best, best_round_count


def fit_boosted_trees(
    codes: Array,
    is_nominal: BoolArray,
    targets: IntArray,
    masses: Array,
    is_adjacent: BoolArray | bool,
    policy: SelectionPolicy,
    rng: np.random.Generator,
    settings: BoostingSettings | None = None,
    groups: IntArray | None = None,
) -> BoostingFit:
    """Boost from the initial bin probabilities `masses`, of shape `(rows, bins)`, towards the bins `targets`.

    Args:
        codes: The features, of shape `(features, rows)`. The rows are in random order.
        is_nominal: For each feature, whether its codes are unordered.
        targets: Each row's bin.
        masses: The initial probabilities.
        is_adjacent: Whether consecutive bins are alike, for all pairs or for each.
        policy: The trees are dropped unless their held-out gain is significant under it.
        rng: The source of subsamples and projections.
        settings: The hyperparameters; by default those for the row count.
        groups: A row's fold is its group modulo the fold count. By default the group is the row's index.
    """
    row_count, settings = len(targets), settings or BoostingSettings.from_row_count(len(targets))
    folds = (np.arange(row_count) if groups is None else groups) % settings.fold_count
    layouts = np.ascontiguousarray(codes.T), build_row_sets(codes)
    learner = _TreeLearner(
        *layouts,
        is_nominal,
        targets,
        masses.mean(axis=0),
        np.broadcast_to(is_adjacent, masses.shape[1] - 1),
        settings,
        rng,
    )
    members = [learner.create_member(folds == k, masses) for k in range(settings.member_count)]
    initial, extension = learner.score_held_out(members), []
    shallow_depth = min(_SHALLOW_DEPTH, settings.depth)
    for depth, limit in (
        (shallow_depth, settings.shallow_round_count),
        (settings.depth, settings.max_round_count),
    ):
        members, round_count = learner.boost_until_stopped(members, depth, limit)
        if round_count:
            extension = [depth] * (min(round(round_count * settings.extension), limit) - round_count)
    held_out = np.concatenate([member.validation_rows for member in members])
    differences, gains = learner.score_held_out(members) - initial, np.full(row_count, np.nan)
    is_significant = policy.is_significant(differences)
    gains[held_out] = differences * is_significant
    if not is_significant:
        return BoostingFit(None, gains, masses)
    for depth in extension:
        members = [learner.add_tree(member, depth) for member in members]
    features, masks, steps = map(
        np.array, zip(*(tree for member in members for tree in member.trees), strict=True)
    )
    held_out_masses = masses.copy()
    held_out_masses[held_out] = np.vstack([m.probabilities[m.validation_rows] for m in members])
    return BoostingFit(
        _build_ensemble(features, masks, steps / settings.member_count), gains, held_out_masses
    )


def _build_ensemble(features: Array, masks: Array, steps: FloatArray) -> TreeEnsemble:
    """Drop the levels that no tree uses, add up the trees with equal splits, and quantise the leaves."""
    while masks.shape[1] > 1 and not masks[:, (split_count := masks.shape[1] // 2) :].any():
        features, masks, steps = features[:, :split_count], masks[:, :split_count], steps[:, ::2]
    _, first, groups = np.unique(np.hstack([features, masks]), axis=0, return_index=True, return_inverse=True)
    totals = np.zeros((len(first), *steps.shape[1:]))
    np.add.at(totals, groups, steps)
    units = (totals - totals.min(axis=2, keepdims=True)) / LEAF_RESOLUTION
    return TreeEnsemble(features[first], masks[first], np.minimum(units.round(), np.iinfo(np.uint16).max))
