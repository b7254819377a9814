"""The evaluation of tree ensembles, against a descent of each tree row by row."""

import numpy as np
import pytest

from sklar.joint.autoregressive.trees import LEAF_RESOLUTION, TreeEnsemble


@pytest.mark.parametrize(
    ("depth", "bin_count", "row_count"), [(0, 2, 1), (3, 17, 65), (6, 45, 4200), (8, 3, 100)]
)
def test_tilts_equal_the_sum_of_the_leaves_reached(depth, bin_count, row_count):
    rng, tree_count, split_count = np.random.default_rng(depth), 12, 2**depth - 1
    codes = rng.integers(64, size=(5, row_count), dtype=np.uint8)
    features = rng.integers(5, size=(tree_count, split_count))
    masks = rng.integers(2**64, size=features.shape, dtype=np.uint64)
    leaves = 20_000 + rng.integers(200, size=(tree_count, 2**depth, bin_count))  # their sum exceeds 16 bits
    log_odds = np.zeros((row_count, bin_count))
    for tree in range(tree_count):
        nodes = np.zeros(row_count, int)
        for _ in range(depth):
            sides = masks[tree, nodes] >> codes[features[tree, nodes], np.arange(row_count)] & 1
            nodes = 2 * nodes + 1 + sides.astype(int)
        log_odds += leaves[tree, nodes - split_count] * LEAF_RESOLUTION
    masses = np.ones(log_odds.shape, np.float32)
    TreeEnsemble(features, masks, leaves).tilt_masses(masses, codes)
    np.testing.assert_allclose(masses, np.exp(log_odds - log_odds.max(axis=1, keepdims=True)), rtol=1e-5)
