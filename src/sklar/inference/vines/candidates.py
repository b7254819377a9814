"""The candidate families for a vine's edges."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, cast

from sklar.copulas.families.basic import Independence
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.student import Student
from sklar.copulas.families.tawn import Tawn
from sklar.inference.estimators import LikelihoodEstimator, NonparametricEstimator
from sklar.inference.families import (
    Family,
    create_template,
    is_nonparametric,
    validate_families,
    validate_family_options,
)
from sklar.inference.fit import Estimator
from sklar.inference.maximum_likelihood import BatchedPairSearch
from sklar.inference.parameter_space import BoundItems, Bounds, validate_bounds

type FamilyOptions = Mapping[Family, Mapping[str, Any]]

_DEFAULT_EDGE_BOUNDS: dict[type, Bounds] = {
    Clayton: {"theta": (0.0, None)},  # a negative theta would give new rows density zero
    Student: {"nu": (1.0, 50.0)},  # above 50, the Gaussian copula fits as well
    Tawn: {"theta": (None, 60.0)},  # the likelihood is unbounded as the density's ridge narrows on to one row
}


class PairCandidates:
    """The candidates: independence, the `searches` that run in batches, and `estimators` that run pair by pair."""

    def __init__(self, families: Iterable[Family], rotations: bool, options: FamilyOptions) -> None:
        families = validate_families(families)
        if not isinstance(options, Mapping) or not all(
            isinstance(value, Mapping) for value in options.values()
        ):
            raise ValueError(
                f"options must map classes to dicts, as in {{Checkerboard: {{'bins': 8}}}}, not {options!r}."
            )
        if unknown := [family for family in options if family not in families]:
            raise ValueError(f"options names {unknown[0]!r}, which is not in families.")
        self.includes_independence = False
        self.searches: list[BatchedPairSearch] = []
        self.estimators: list[Estimator] = []
        for family in families:
            self._add_family(family, rotations, dict(options.get(family, {})))
        # Cheap families run first, and set the threshold below which the other searches stop early.
        self.searches.sort(key=lambda search: len(search.free_names))

    def _add_family(self, family: Family, rotations: bool, options: dict[str, Any]) -> None:
        if is_nonparametric(family):
            validate_family_options(family, options)
            self.estimators.append(NonparametricEstimator(family, options))
            return
        template, bounds = create_template(family, 2), options.pop("bounds", {})
        if options:
            raise ValueError(
                f"{type(template).__name__} takes only the option 'bounds', not {list(options)}."
            )
        if not template.has_density:
            raise ValueError(
                f"{template!r} has no density, so it has no likelihood: remove it from families."
            )
        if isinstance(template, Independence):
            self.includes_independence = True
        elif isinstance(family, type) and template.params:
            self.searches.append(get_pair_search(cast(Any, family), rotations, validate_bounds(bounds)))
        else:
            self.estimators.append(LikelihoodEstimator(template, bounds=bounds))


@lru_cache(maxsize=128)
def get_pair_search(family: Any, rotations: bool = True, bounds: BoundItems = ()) -> BatchedPairSearch:
    """Return the search for a copula class, which is cached for its table of starting points."""
    return BatchedPairSearch(
        create_template(family, 2), {**_DEFAULT_EDGE_BOUNDS.get(family, {}), **dict(bounds)}, rotations
    )
