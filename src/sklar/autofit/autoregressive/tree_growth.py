"""The steps of multinomial gradient boosting: gradients, histogram splits and Newton leaves."""

import numpy as np
from scipy.linalg import lapack

from sklar.joint.autoregressive.variables import CODE_COUNT
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray

#: Splits are scored on this many random projections of the gradient (Iosipoi and Vakhrushev's SketchBoost).
SKETCH_SIZE = 3

# A histogram cell holds the projected gradients, their mean curvature, and the row count.
_CURVATURE, _COUNT, _CELL_SIZE = SKETCH_SIZE, SKETCH_SIZE + 1, SKETCH_SIZE + 2
_SPLIT_RIDGE, _LABEL_ORDER_RIDGE = 1.0, 5.0
# The gain that a split must exceed, and the excess for each further label, whose ordering overfits.
_MIN_GAIN, _GAIN_PER_LABEL = 4.0, 0.25

# The cells of a node and its two children, and a feature's codes with the keys that they are sorted by.
type _SplitBuffers = tuple[FloatArray, IntArray, FloatArray]


def project_gradients(probabilities: Array, targets: Array, rows: IntArray, projections: Array) -> Array:
    """Return a histogram cell for each of `rows`. `projections` has shape `(SKETCH_SIZE + 1, bins)`.

    Its last row is the mean square of the others.
    """
    means = projections @ probabilities.take(rows, axis=0).T
    gradients = projections[:SKETCH_SIZE].take(targets.take(rows), axis=1) - means[:SKETCH_SIZE]
    curvatures = means[SKETCH_SIZE] - np.square(means[:SKETCH_SIZE]).sum(axis=0) / SKETCH_SIZE
    cells = np.ones((len(rows), _CELL_SIZE), np.float32)
    for index, column in enumerate([*gradients, curvatures]):
        cells[:, index] = column
    return cells


def grow_tree(
    codes: Array, is_nominal: BoolArray, rows: IntArray, cells: Array, depth: int, min_leaf_size: int
) -> tuple[Array, Array]:
    """Grow one tree depth-first, and return its features and masks as `TreeEnsemble` stores them.

    `codes` has shape `(rows, features)`. Only the smaller child's histogram is accumulated; the other is a difference.
    """
    features, masks = np.zeros(2**depth - 1, np.uint16), np.zeros(2**depth - 1, np.uint64)
    histograms = np.empty((depth, codes.shape[1], CODE_COUNT, _CELL_SIZE), np.float32)
    stack, members = np.zeros((depth, 3), np.intp), np.tile(np.arange(len(rows)), (2, 1))
    stack[0, 2] = len(rows)
    buffers = (np.empty((3, _CELL_SIZE)), np.empty(CODE_COUNT, np.intp), np.empty(CODE_COUNT))
    _split_nodes(
        features, masks, codes, is_nominal, rows, cells, min_leaf_size, stack, histograms, members, buffers
    )
    return features, masks


@compile_kernel
def _split_nodes(
    features: Array,
    masks: Array,
    codes: Array,
    is_nominal: BoolArray,
    rows: IntArray,
    cells: Array,
    min_leaf_size: int,
    stack: IntArray,
    histograms: Array,
    members: IntArray,
    buffers: _SplitBuffers,
) -> None:
    """Each entry of `stack` is a node and its range in `members[0]`, and has the same index in `histograms`."""
    top, is_new = 0, True
    while top >= 0:
        node, start, stop = stack[top, 0], stack[top, 1], stack[top, 2]
        if is_new:
            _build_histogram(histograms[top], codes, rows, cells, members[0, start:stop])
            if top:
                _subtract_histogram(histograms[top - 1], histograms[top])
        if stop - start >= 2 * min_leaf_size:
            features[node], masks[node] = _find_best_split(
                histograms[top], is_nominal, min_leaf_size, buffers
            )
        feature, mask = features[node], masks[node]
        is_new = mask != 0 and 2 * node + 1 < len(features)
        if not is_new:
            top -= 1
            continue
        middle, moved_count = start, 0
        for position in range(start, stop):  # a stable partition
            member = members[0, position]
            side = 1 if (mask >> codes[rows[member], feature]) & np.uint64(1) else 0
            members[0, middle] = members[1, moved_count] = member
            middle, moved_count = middle + 1 - side, moved_count + side
        for position in range(moved_count):
            members[0, middle + position] = members[1, position]
        # The smaller child is on top, and the larger one inherits the histogram.
        first, second = (top, top + 1) if moved_count < middle - start else (top + 1, top)
        stack[first, 0], stack[first, 1], stack[first, 2] = 2 * node + 1, start, middle
        stack[second, 0], stack[second, 1], stack[second, 2] = 2 * node + 2, middle, stop
        top += 1


@compile_kernel
def _subtract_histogram(histogram: Array, part: Array) -> None:
    for index in range(histogram.size):
        histogram.flat[index] -= part.flat[index]


@compile_kernel
def _build_histogram(histogram: Array, codes: Array, rows: IntArray, cells: Array, members: IntArray) -> None:
    for index in range(histogram.size):
        histogram.flat[index] = 0
    for member in members:
        row = np.uint64(rows[member])
        first, second, third = cells[member, 0], cells[member, 1], cells[member, 2]
        curvature = cells[member, _CURVATURE]
        for feature in range(codes.shape[1]):
            code = codes[row, feature]
            histogram[feature, code, 0] += first
            histogram[feature, code, 1] += second
            histogram[feature, code, 2] += third
            histogram[feature, code, _CURVATURE] += curvature
            histogram[feature, code, _COUNT] += np.float32(1)


@compile_kernel
def _score_node(cell: FloatArray) -> float:
    first, second, third = cell[0], cell[1], cell[2]
    return (first * first + second * second + third * third) / (max(cell[_CURVATURE], 0.0) + _SPLIT_RIDGE)


@compile_kernel
def _find_best_split(
    histogram: Array, is_nominal: BoolArray, min_leaf_size: int, buffers: _SplitBuffers
) -> tuple[int, np.uint64]:
    """Return the feature and the mask with the largest Newton gain, or a mask of 0."""
    cells, order, keys = buffers
    total, left, right = cells[0], cells[1], cells[2]
    for k in range(_CELL_SIZE):
        total[k] = 0
        for code in range(CODE_COUNT):
            total[k] += histogram[0, code, k]
    best_score, best_feature, best_mask = _score_node(total) + _MIN_GAIN, 0, np.uint64(0)
    mean_gradient = total[0] / (total[_CURVATURE] + _SPLIT_RIDGE)
    for feature in range(len(histogram)):
        size = 0
        # An insertion sort of the codes present; labels by their mean gradient.
        for code in range(CODE_COUNT):
            if histogram[feature, code, _COUNT] > 0:
                curvature = histogram[feature, code, _CURVATURE]
                excess = (histogram[feature, code, 0] - mean_gradient * curvature) / (
                    curvature + _LABEL_ORDER_RIDGE
                )
                key, slot = excess if is_nominal[feature] else code, size
                while slot and keys[slot - 1] > key:
                    order[slot], keys[slot] = order[slot - 1], keys[slot - 1]
                    slot -= 1
                order[slot], keys[slot] = code, key
                size += 1
        for k in range(_CELL_SIZE):
            left[k] = 0
        mask, penalty = np.uint64(0), _GAIN_PER_LABEL * (size - 2) * is_nominal[feature]
        for slot in range(size - 1):
            mask |= np.uint64(1) << np.uint64(order[slot])
            for k in range(_CELL_SIZE):
                left[k] += histogram[feature, order[slot], k]
                right[k] = total[k] - left[k]
            if min(left[_COUNT], right[_COUNT]) >= min_leaf_size:
                score = _score_node(left) + _score_node(right) - penalty
                if score > best_score:
                    # An ordered feature splits midway across the codes that no row has.
                    below_midpoint = (
                        np.uint64(1) << np.uint64((order[slot] + order[slot + 1] + 1) // 2)
                    ) - np.uint64(1)
                    best_score, best_feature, best_mask = (
                        score,
                        feature,
                        mask if is_nominal[feature] else below_midpoint,
                    )
    return best_feature, best_mask


def compute_newton_leaves(
    probabilities: Array,
    targets: Array,
    rows: IntArray,
    leaves: Array,
    leaf_count: int,
    ridge: float,
    smoothing: FloatArray,
) -> FloatArray:
    """Take a Newton step in each leaf with a diagonal Hessian, penalising differences between adjacent bins.

    `smoothing` holds the penalty at each edge of the bins, with 0 at both ends.
    """
    counts, expected, squares = np.zeros((3, leaf_count, probabilities.shape[1]), np.float32)
    _sum_by_leaf(counts, expected, squares, probabilities, targets, rows, leaves)
    # With two bins both move, so the diagonal alone would double the step.
    curvatures = np.maximum(expected - squares, 0) * (2 if counts.shape[1] == 2 else 1)
    diagonal = curvatures + (ridge + smoothing[:-1] + smoothing[1:])
    # The zeros in `smoothing` separate the leaves' systems.
    off_diagonal = np.broadcast_to(-smoothing[1:], diagonal.shape).ravel()[:-1]
    return lapack.dptsv(diagonal.ravel(), off_diagonal, (counts - expected).ravel())[2].reshape(counts.shape)


@compile_kernel
def _sum_by_leaf(
    counts: Array,
    expected: Array,
    squares: Array,
    probabilities: Array,
    targets: Array,
    rows: IntArray,
    leaves: Array,
) -> None:
    for row in rows:
        leaf = leaves[row]
        counts[leaf, targets[row]] += np.float32(1)
        for index in range(probabilities.shape[1]):
            probability = probabilities[row, index]
            expected[leaf, index] += probability
            squares[leaf, index] += probability * probability


def apply_leaves(probabilities: Array, leaves: Array, factors: Array) -> Array:
    """Return each row's probabilities times its leaf's `factors`, normalised."""
    products = np.empty(probabilities.shape, np.float32)
    _multiply_into(products, probabilities, leaves, factors)
    return products


@compile_kernel
def _multiply_into(products: Array, probabilities: Array, leaves: Array, factors: Array) -> None:
    for row in range(len(products)):
        total = np.float32(0)
        for index in range(products.shape[1]):
            products[row, index] = probabilities[row, index] * factors[leaves[row], index]
            total += products[row, index]
        reciprocal = np.float32(1) / total
        for index in range(products.shape[1]):
            # The floor keeps subnormal numbers, which are slow, out of the array.
            products[row, index] = products[row, index] * reciprocal + np.float32(1e-12)
