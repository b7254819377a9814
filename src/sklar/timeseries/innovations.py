"""Drawing the innovations of many paths, one step at a time, with constant or dynamic correlation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, override

import numpy as np

from sklar.copulas.elliptical import Elliptical
from sklar.joint.distribution import Joint
from sklar.numerics.elementary import asinh
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.special.student import student_score_cdf
from sklar.numerics.types import FloatArray
from sklar.timeseries.correlation import (
    DynamicCorrelation,
    build_copula,
    compute_standardized_scores,
    get_degrees_of_freedom,
)

#: Maps a column's index to an innovation or a range of them, for all paths or for each.
type InnovationCondition = Mapping[int, Any]


class InnovationSampler:
    """Draws independent rows of `joint`, which has no names, as arrays of shape `(dim, path_count)`.

    With `quasi`, every step uses a permutation of one Sobol' sample, which is Latin supercube sampling.
    """

    def __init__(self, joint: Joint, path_count: int, rng: np.random.Generator, quasi: bool) -> None:
        self.joint, self.path_count, self.rng, self.quasi = joint, path_count, rng, quasi
        self._pool: FloatArray | None = None

    def sample_step(self, condition: InnovationCondition) -> FloatArray:
        """Draw the next innovation of each path."""
        if condition or not self.quasi:
            return self._sample_joint(self.joint, condition)
        if self._pool is None:
            self._pool = self._sample_joint(self.joint, {})
        return self._pool.take(self.rng.permutation(self.path_count), axis=1)

    def _sample_joint(self, joint: Joint, condition: InnovationCondition) -> FloatArray:
        bounds = [end for item in condition.values() for end in (item if isinstance(item, tuple) else [item])]
        if any(np.ndim(bound) for bound in bounds):
            return np.ascontiguousarray(joint.sample(1, self.rng, given=condition)[0].T)
        return np.ascontiguousarray(joint.sample(self.path_count, self.rng, self.quasi, condition or None).T)


class DynamicInnovationSampler(InnovationSampler):
    """Gives each path its own DCC state Q = `shared` + Fᵀ F.

    A normal vector with that covariance is a sum of one from each term, so no path needs a Cholesky factorisation.
    F is upper trapezoidal, and has a row for each step so far, up to `dim`.
    """

    def __init__(
        self, joint: Joint, dcc: DynamicCorrelation, path_count: int, rng: np.random.Generator, quasi: bool
    ) -> None:
        super().__init__(joint, path_count, rng, quasi)
        assert isinstance(joint.copula, Elliptical)
        self.dcc, self.copula, self.nu = dcc, joint.copula, get_degrees_of_freedom(joint.copula)
        self.shared, self.factor_rows = dcc.state, list[FloatArray]()
        self._scores: FloatArray | None = None

    @override
    def sample_step(self, condition: InnovationCondition) -> FloatArray:
        if self._scores is not None:
            self._update_state(self._scores)
        margins = self.joint.margins
        if condition or not self.factor_rows:
            mean_state = self.shared + sum(row @ row.T for row in self.factor_rows) / self.path_count
            innovations = self._sample_joint(
                replace(self.joint, copula=build_copula(mean_state, self.nu)), condition
            )
            u = np.array([margin.to_folded(z) for margin, z in zip(margins, innovations, strict=True)])
            self._scores = compute_standardized_scores(u, self.nu)
            return innovations
        self._scores, u = self._sample_scores()
        return np.array([margin.from_folded(column) for margin, column in zip(margins, u, strict=True)])

    def _sample_scores(self) -> tuple[FloatArray, FloatArray]:
        """Draw each path's standardised scores under its own correlation, with their folded probabilities."""
        normal = np.linalg.cholesky(self.shared) @ self.rng.standard_normal((self.joint.dim, self.path_count))
        variances = self.shared.diagonal()[:, None] + sum(row**2 for row in self.factor_rows)
        for row in self.factor_rows:
            normal += row * self.rng.standard_normal(self.path_count)
        normal /= np.sqrt(variances)
        if self.nu == np.inf:
            return normal, normal_cdf(normal)
        ratios = normal / np.sqrt(self.rng.chisquare(self.nu, self.path_count))
        return ratios * np.sqrt(self.nu - 2), student_score_cdf(asinh(ratios), self.nu)

    def _update_state(self, scores: FloatArray) -> None:
        """Apply the recursion, and merge the new row into F by Givens rotations."""
        self.shared, new_row = self.dcc.decay(self.shared, self.copula), np.sqrt(self.dcc.a) * scores
        for k, row in enumerate(self.factor_rows):
            row = np.sqrt(self.dcc.b) * row
            radius = np.hypot(row[k], new_row[k])
            cosine = np.divide(row[k], radius, out=np.ones(self.path_count), where=radius > 0)
            sine = np.divide(new_row[k], radius, out=np.zeros(self.path_count), where=radius > 0)
            self.factor_rows[k], new_row = cosine * row + sine * new_row, cosine * new_row - sine * row
        if len(self.factor_rows) < self.joint.dim:
            self.factor_rows.append(new_row)
