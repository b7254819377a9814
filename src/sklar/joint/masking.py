"""Samples with the fitted table's pattern of missing cells."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.numerics.types import FloatArray, Seed


class MissingnessPattern(Protocol):
    """A model of which cells of a complete row are missing."""

    def mask_values(self, values: FloatArray, names: Sequence[Hashable], rng: np.random.Generator) -> None:
        """Set cells of `values`, of shape `(columns, rows)`, to NaN in place. `names` labels its first axis."""


def sample_with_missing_cells(
    query: ConditionalQuery, pattern: MissingnessPattern, n: int, rng: Seed, quasi: bool, given: object
) -> FloatArray:
    """Draw rows of shape `(n, *batch_shape, dim)`, and mask cells by `pattern` in the columns that are not given."""
    resolver, rng = query.resolver, np.random.default_rng(rng)
    rows = np.ascontiguousarray(query.sample(n, rng, quasi, given))
    given_columns = [] if given is None else list(resolver.parse_mapping(given, "given"))
    given_values = rows[..., given_columns]
    pattern.mask_values(rows.reshape(-1, resolver.dim).T, resolver.names or range(resolver.dim), rng)
    rows[..., given_columns] = given_values
    return rows
