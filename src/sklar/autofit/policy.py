"""The thresholds by which `sklar.fit` chooses between models."""

from dataclasses import dataclass

import numpy as np

from sklar.numerics.types import FloatArray


@dataclass(frozen=True)
class SelectionPolicy:
    """A more complex model replaces a simpler one only if its held-out log-likelihood is clearly higher.

    Each test takes the per-row differences of held-out log-likelihood between two models, in nats.

    Attributes:
        min_z_score: The advantage, in standard errors, that a term of the autoregressive model needs.
        min_row_count: The minimum number of values from which a conditional of that model is estimated.
        max_parent_count: The most columns on which a conditional of that model depends.
        min_copula_z_score: The advantage that a parametric copula or a vine needs over a simpler copula.
        decisive_gain_per_parameter: The advantage per additional parameter that suffices, whatever its standard
            error. Unrelated families differ noisily, so without it one parameter less would excuse a wrong tail.
        min_flexible_z_score: The advantage that the autoregressive model or a nonparametric copula needs.
        min_flexible_gain: The mean advantage per row that those two need as well.
        choice_cost: The optimism of selecting one edge's family or one bandwidth, in nats.
        min_pruning_z_score: The deficit, in standard errors, from which a vine is not refined.
        max_heavy_tail_nu: The largest `nu` at which a Student copula's lead can prune a vine.
        max_refinement_fraction: The assumed bound on the relative increase of a score by EM, beyond a doubling of
            its advantage over the Gaussian copula.
        min_archimedean_fraction: The fraction of the best score from which an Archimedean copula is fitted to
            tied rows by exact likelihood.
        min_interval_probability: The probability from which a tie is an interval of ranks. Replacing a smaller one by
            its midrank changes a rank correlation by less than 0.25%.
        min_em_information_loss: The fraction of information lost to intervals from which copulas are refined by EM.
        min_reselection_information_loss: The fraction from which a vine's trees and families are selected again.
        em_candidate_count: The number of leading copulas that EM refines.
        max_em_iteration_count: The iteration limit of EM.
        em_tolerance: The increase of the completed rows' log-likelihood, per parameter, at which EM has converged.
        em_extrapolation_factor: The assumed bound on EM's remaining increase, as a multiple of its last one.
        missingness_significance: The family-wise level of the test that cells are missing completely at random.
        margin_tolerance: The change in a margin's cdf that is immaterial, and at which its EM has converged.
    """

    min_z_score: float = 1.5
    min_row_count: int = 20
    max_parent_count: int = 20
    min_copula_z_score: float = 1.0
    decisive_gain_per_parameter: float = 2.5
    min_flexible_z_score: float = 2.5
    min_flexible_gain: float = 0.01
    choice_cost: float = 1.0
    min_pruning_z_score: float = 4.0
    max_heavy_tail_nu: float = 20.0
    max_refinement_fraction: float = 0.12
    min_archimedean_fraction: float = 0.75
    min_interval_probability: float = 0.05
    min_em_information_loss: float = 0.03
    min_reselection_information_loss: float = 0.1
    em_candidate_count: int = 3
    max_em_iteration_count: int = 8
    em_tolerance: float = 0.25
    em_extrapolation_factor: float = 10.0
    missingness_significance: float = 0.01
    margin_tolerance: float = 0.003

    def is_significant(self, gains: FloatArray) -> bool:
        """Test whether a term of the autoregressive model improves it."""
        return _exceeds_stderr(gains, self.min_z_score)

    def prefers_copula(self, differences: FloatArray, extra_parameter_count: float) -> bool:
        """Test whether a parametric copula or a vine is clearly better than another copula."""
        is_decisive = bool(
            differences.sum() > self.decisive_gain_per_parameter * max(extra_parameter_count, 1)
        )
        return is_decisive or _exceeds_stderr(differences, self.min_copula_z_score)

    def prefers_flexible(self, differences: FloatArray) -> bool:
        """Test whether a flexible model's advantage over a copula is both significant and material."""
        is_material = bool(differences.sum() > self.min_flexible_gain * differences.size)
        return is_material and _exceeds_stderr(differences, self.min_flexible_z_score)

    def should_prune(self, deficits: FloatArray) -> bool:
        """Test whether a candidate scores too far below another to be refined."""
        return _exceeds_stderr(deficits, self.min_pruning_z_score)


def compute_sum_stderr(differences: FloatArray) -> float:
    """Compute the standard error of the sum of independent per-row differences."""
    return float(differences.std() * np.sqrt(differences.size)) if differences.size else 0.0


def _exceeds_stderr(differences: FloatArray, z_score: float) -> bool:
    return bool(differences.sum() > z_score * compute_sum_stderr(differences))
