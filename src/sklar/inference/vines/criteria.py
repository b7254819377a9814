"""The criteria that select a vine's pair copulas, as penalties on the log-likelihood."""

import math
from dataclasses import dataclass

from sklar.copulas.vines.vine import Vine
from sklar.core.validation import validate_choice, validate_probability

DEFAULT_EDGE_PRIOR = 0.9


@dataclass(frozen=True)
class VineCriterion:
    """A penalty in nats per parameter and, for mBICV, the prior probability that a first-tree edge is dependent."""

    parameter_penalty: float
    edge_prior: float | None = None

    @classmethod
    def from_name(cls, criterion: str, sample_size: float, edge_prior: float) -> VineCriterion:
        """Validate the arguments of `fit_vine`."""
        edge_prior, bic_penalty = (
            validate_probability(edge_prior, "edge_prior", 0.9),
            math.log(sample_size) / 2,
        )
        criteria = {
            "aic": cls(1.0),
            "bic": cls(bic_penalty),
            "mbicv": cls(bic_penalty, edge_prior),
            "loglik": cls(0.0),
        }
        return criteria[validate_choice(criterion, "criterion", criteria)]

    def compute_edge_penalty(self, tree_number: int) -> float:
        """Compute the prior log-odds of independence for an edge of a tree, numbered from 1."""
        if self.edge_prior is None:
            return 0.0
        return math.log1p(-(self.edge_prior**tree_number)) - tree_number * math.log(self.edge_prior)


def compute_log_prior(vine: Vine, edge_prior: float) -> float:
    """Compute the log-probability of the vine's set of dependent edges, if each has `edge_prior ** tree`."""
    criterion = VineCriterion(0.0, edge_prior)
    all_independent = sum((vine.dim - tree) * math.log1p(-(edge_prior**tree)) for tree in range(1, vine.dim))
    return all_independent - sum(
        criterion.compute_edge_penalty(e.tree) for e in vine.edges if not e.independent
    )
