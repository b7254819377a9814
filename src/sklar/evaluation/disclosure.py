"""Disclosure scores: whether synthetic rows are closer to the training rows than new real rows would be."""

import numpy as np
import pandas as pd

from sklar.evaluation.distributions import compute_log_binomial
from sklar.evaluation.encoding import EncodedTables, subsample_rows
from sklar.evaluation.scores import Score
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import BoolArray, FloatArray, IntArray

# Only the queries are subsampled: a copy of a real row that was left out of the search would go unnoticed.
_QUERY_COUNT_RANGE = (500, 3_000)
_MAX_COMPARISON_COUNT = 2 * 10**8
_QUERY_BLOCK_SIZE = 64
_MISSING_RANK = -0.5
_LABEL_MISMATCH = 0.5  # the squared distance between two one-hot vectors that are scaled by 0.5
_TIE_FACTOR = 1 + 1e-9  # squared distances within this ratio differ by rounding only


def score_copies(tables: EncodedTables) -> Score:
    """Compute the fraction of synthetic rows that equal a real row in every column.

    The ideal is that fraction among the holdout rows, or else the fraction of real rows that equal another.
    """
    real = _hash_rows(tables.real)
    is_repeat = (
        real.duplicated(keep=False) if tables.holdout is None else _hash_rows(tables.holdout).isin(real)
    )
    return Score(float(_hash_rows(tables.synthetic).isin(real).mean()), float(is_repeat.mean()))


def score_proximity(tables: EncodedTables, rng: np.random.Generator) -> Score:
    """Compute the fraction of synthetic rows whose nearest real row is a training row, with ties as one half.

    Without a holdout, compute the probability that a synthetic row is closer to its nearest real row than a real
    row is to its nearest other one.
    """
    real_count = len(tables.real)
    references = tables.real if tables.holdout is None else np.concatenate([tables.real, tables.holdout])
    query_count = int(np.clip(_MAX_COMPARISON_COUNT // len(references), *_QUERY_COUNT_RANGE))
    queries = subsample_rows(tables.synthetic, query_count, rng)
    references, queries = _convert_to_ranks(references, queries, tables.is_nominal)
    is_nominal = np.sort(tables.is_nominal)
    distances, tie_counts = _find_nearest(queries, references[:real_count], is_nominal)
    if tables.holdout is None:
        indices = rng.choice(real_count, min(query_count, real_count), replace=False)
        baseline = np.sort(_find_nearest(references[indices], references, is_nominal, indices)[0])
        closer_counts = np.searchsorted(baseline, distances / _TIE_FACTOR, "left")
        closer_or_tied_counts = np.searchsorted(baseline, distances * _TIE_FACTOR, "right")
        return Score(float(1 - (closer_counts + closer_or_tied_counts).mean() / (2 * baseline.size)), 0.5)
    holdout_distances, holdout_tie_counts = _find_nearest(queries, references[real_count:], is_nominal)
    is_train_nearest = distances <= holdout_distances * _TIE_FACTOR
    is_holdout_nearest = holdout_distances <= distances * _TIE_FACTOR
    nearest_counts = tie_counts * is_train_nearest + holdout_tie_counts * is_holdout_nearest
    # If the generator favours no row, each query's nearest rows are a random subset of all the real rows.
    log_subset_counts = compute_log_binomial(len(references), nearest_counts)
    train_only, holdout_only = (
        np.exp(compute_log_binomial(size, nearest_counts) - log_subset_counts).mean()
        for size in (real_count, len(tables.holdout))
    )
    value = (1 + is_train_nearest.mean() - is_holdout_nearest.mean()) / 2
    return Score(float(value), float(0.5 + (train_only - holdout_only) / 2))


def _hash_rows(rows: FloatArray) -> pd.Series:
    """Compute a 64-bit hash of each row, after normalising the bits of NaN and of negative zero."""
    canonical = pd.DataFrame(np.where(np.isnan(rows), np.nan, rows + 0.0), copy=False)
    return pd.util.hash_pandas_object(canonical, index=False)


def _convert_to_ranks(references: FloatArray, queries: FloatArray, is_nominal: BoolArray) -> list[FloatArray]:
    """Replace numbers by their mid-rank percentiles in `references`, and move the nominal columns to the end."""
    results: list[FloatArray] = [np.empty(rows.shape) for rows in (references, queries)]
    for position, index in enumerate(np.argsort(is_nominal, kind="stable")):
        values = np.concatenate([references[:, index], queries[:, index]])
        is_observed = ~np.isnan(values)
        if not is_nominal[index]:
            distinct, codes = np.unique(values[is_observed], return_inverse=True)
            reference_count = is_observed[: len(references)].sum()
            counts = np.bincount(codes[:reference_count], minlength=distinct.size)
            values[is_observed] = ((counts.cumsum() - counts / 2) / max(reference_count, 1))[codes]
        values[~is_observed] = _MISSING_RANK
        results[0][:, position], results[1][:, position] = np.split(values, [len(references)])
    return results


def _find_nearest(
    queries: FloatArray, references: FloatArray, is_nominal: BoolArray, excluded: IntArray | None = None
) -> tuple[FloatArray, IntArray]:
    """Return each query's least squared distance to a reference other than `excluded`, and the count at it."""
    excluded_indices = np.full(len(queries), -1) if excluded is None else excluded
    distances, tie_counts = np.full(len(queries), np.inf), np.zeros(len(queries), np.int64)
    number_count = int((~is_nominal).sum())

    def search_block(start: int) -> None:
        block = slice(start, start + _QUERY_BLOCK_SIZE)
        columns = np.ascontiguousarray(queries[block].T)
        _scan_references(
            columns, references, number_count, excluded_indices[block], distances[block], tie_counts[block]
        )

    map_in_threads(search_block, range(0, len(queries), _QUERY_BLOCK_SIZE))
    return distances, tie_counts


@compile_kernel
def _scan_references(
    query_columns: FloatArray,
    references: FloatArray,
    number_count: int,
    excluded: IntArray,
    distances: FloatArray,
    tie_counts: IntArray,
) -> None:
    """Update `distances` and `tie_counts` in place. The inner loops run over queries, so that they vectorise."""
    column_count, query_count = query_columns.shape
    sums = np.empty(query_count)
    for row in range(len(references)):
        sums[:] = 0.0
        for column in range(number_count):
            value = references[row, column]
            for query in range(query_count):
                sums[query] += (query_columns[column, query] - value) ** 2
        for column in range(number_count, column_count):
            value = references[row, column]
            for query in range(query_count):
                sums[query] += _LABEL_MISMATCH * (query_columns[column, query] != value)
        for query in range(query_count):
            if sums[query] <= distances[query] * _TIE_FACTOR and row != excluded[query]:
                is_tie = distances[query] <= sums[query] * _TIE_FACTOR
                tie_counts[query] = tie_counts[query] + 1 if is_tie else 1
                distances[query] = min(distances[query], sums[query])
