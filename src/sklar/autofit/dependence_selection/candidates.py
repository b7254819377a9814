"""The dependence models that `sklar.fit` ranks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from sklar.autofit.dependence_selection.held_out import HeldOutRanking, estimate_optimism
from sklar.autofit.dependence_selection.vines import select_vine
from sklar.autofit.policy import SelectionPolicy
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.bb import BB1
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.student import Student
from sklar.copulas.nonparametric.kernel_copula import KernelCopula
from sklar.copulas.vines.vine import Vine
from sklar.inference.families import DEFAULT_FAMILIES, Family
from sklar.inference.fit import Criterion, Ranking
from sklar.inference.selection import select
from sklar.numerics.types import FloatArray
from sklar.schema.arguments import to_list

type CopulaSpec = str | Family

_BIVARIATE_FAMILIES = (BB1, KernelCopula)
_TOO_FEW_ROWS = "needs more rows than columns"
_MIN_DIM_FOR_EXCHANGEABLE = 6
_EXCHANGEABLE_NAME = "Every other exchangeable copula"
# The largest ratio of a family's log-likelihood to that of the Gaussian copula with the same correlations.
_MAX_GAIN_OVER_GAUSSIAN = 2.0
_OPTIMISM_FACTOR = 1.5  # sampling error, which heavy tails inflate, is very unlikely to exceed this multiple


@dataclass(frozen=True)
class CandidateModels:
    """The copulas to rank.

    Attributes:
        families: The families that are always fitted.
        include_vine: Whether a vine is ranked with them.
        exchangeable: Families with one dependence for all pairs, which are skipped if the correlations differ widely.
    """

    families: tuple[Family, ...]
    include_vine: bool
    exchangeable: tuple[Family, ...] = ()

    @classmethod
    def from_spec(cls, spec: CopulaSpec | Iterable[CopulaSpec] | None, dim: int) -> Self:
        """Parse the `copulas=` argument: names, families, or `None` for the defaults."""
        defaults = (*DEFAULT_FAMILIES, *_BIVARIATE_FAMILIES * (dim == 2))
        if spec is None and dim < _MIN_DIM_FOR_EXCHANGEABLE:
            return cls(defaults, dim > 2)
        if spec is None:
            # Without the templates, parsimony gives exchangeable columns an Archimedean copula and its tail dependence.
            general = (Independence, Gaussian, Student)
            exchangeable = (*(f for f in defaults if f not in general), Student.template(dim=dim))
            return cls((*general, Gaussian.template(dim=dim)), True, exchangeable)
        by_name: dict[str, Family] = {family.__name__.lower(): family for family in defaults} | {"vine": Vine}
        items = [item.lower() if isinstance(item, str) else item for item in to_list(spec)]
        if unknown := [item for item in items if isinstance(item, str) and item not in by_name]:
            raise ValueError(f"copulas must be among {', '.join(by_name)}, not {unknown[0]!r}.")
        if not items:
            raise ValueError("copulas is empty: name at least one, such as 'gaussian'.")
        families = [by_name[item] if isinstance(item, str) else item for item in items]
        return cls(tuple(family for family in families if family is not Vine), Vine in families)

    def prune_vine(self, screening: HeldOutRanking, policy: SelectionPolicy) -> Self:
        """Drop the vine if it was far behind a heavy-tailed Student copula on fewer rows, even in sample."""
        best_model = screening[0].model
        is_heavy_tailed = isinstance(best_model, Student) and float(best_model.nu) < policy.max_heavy_tail_nu
        is_vine_competitive = any(
            isinstance(fit.model, Vine)
            and screening.scores[0] - score - estimate_optimism(fit, policy)
            <= policy.min_pruning_z_score * stderr
            for fit, score, stderr in zip(screening, screening.scores, screening.stderrs, strict=True)
        )
        return replace(self, include_vine=False) if is_heavy_tailed and not is_vine_competitive else self

    def fit_all(
        self, u: FloatArray, weights: FloatArray | None, lower: FloatArray | None, policy: SelectionPolicy
    ) -> Ranking:
        """Fit every candidate, with frequency weights. The fits are in no particular order."""
        # Repeated imputations of a row do not increase the rank of a correlation matrix.
        is_singular = (len(u) if weights is None else round(weights.sum())) <= u.shape[1]
        infeasible = [family for family in (Gaussian, Student) if is_singular and family in self.families]
        families = [family for family in self.families if family not in infeasible]
        if not (families or self.include_vine):
            raise ValueError(f"A correlation matrix {_TOO_FEW_ROWS}: try the copula 'vine'.")
        rank_families = partial(
            select, u, criterion="loglik", weights=weights, weight_type="frequency", lower=lower
        )
        rankings = [rank_families(families)] if families else []
        skipped = {family.__name__: f"it {_TOO_FEW_ROWS}." for family in infeasible}
        if self.exchangeable and _has_unequal_correlations(rankings[0], policy):
            skipped[_EXCHANGEABLE_NAME] = "the correlations of the pairs differ too much."
        elif self.exchangeable:
            rankings.append(rank_families(self.exchangeable))
        fits = [fit for ranking in rankings for fit in ranking]
        fits += [select_vine(u, weights, lower, policy)] if self.include_vine else []
        skipped |= {name: reason for ranking in rankings for name, reason in ranking.skipped.items()}
        return Ranking(tuple(fits), Criterion.LOGLIK, skipped=skipped)


def _has_unequal_correlations(ranking: Ranking, policy: SelectionPolicy) -> bool:
    """Test whether a correlation matrix explains so much more than one correlation that no tail could compensate."""
    fits = sorted((f for f in ranking if isinstance(f.model, Gaussian)), key=lambda f: f.degrees_of_freedom)
    common, general = fits[0], fits[-1]
    optimism = _OPTIMISM_FACTOR * estimate_optimism(general, policy)
    return general.loglik - optimism > _MAX_GAIN_OVER_GAUSSIAN * common.loglik
