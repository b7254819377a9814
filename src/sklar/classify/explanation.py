"""The additive decomposition of one prediction."""

from collections.abc import Hashable, Sequence
from typing import override

import numpy as np
from scipy.special import softmax

from sklar.numerics.types import Array, FloatArray
from sklar.results import Result, Table
from sklar.values import frozen

_MAX_PRINTED_TERM_COUNT = 12


@frozen
class Explanation(Result):
    """The terms of one row's joint log-probability in each class, as `CopulaClassifier.explain` returns them.

    `priors[k] + features[k].sum() + edges[k].sum()` equals `predict_joint_log_proba` for class k. It prints the
    largest terms of the log-odds between the two most probable classes.

    Args:
        classes: The class labels.
        names: The feature names.
        values: The row's encoded feature values, with NaN where missing.
        priors: The log prior probabilities, shape `(classes,)`.
        features: The evidence of each feature alone, shape `(classes, features)`.
        edges: Shape `(classes, features, features)`. `edges[k, i, j]` is the term from the edge between features
            i < j. In a Gaussian copula every pair is an edge, given the features before i, and in the default model
            given the features of stronger evidence. With more than 1,000 features it is empty.
        texts: The row's values as they are printed.
    """

    classes: Array
    names: Sequence[str]
    values: FloatArray
    priors: FloatArray
    features: FloatArray
    edges: FloatArray
    texts: Sequence[str]

    @property
    def totals(self) -> FloatArray:
        """Each class's joint log-probability."""
        return self.priors + self.features.sum(axis=1) + self.edges.sum(axis=(1, 2))

    @property
    def probabilities(self) -> FloatArray:
        """Each class's posterior probability."""
        return softmax(self.totals)

    @property
    def label(self) -> Hashable:
        """The predicted class."""
        return self.classes[self.totals.argmax()]

    def terms(self) -> Table:
        """Tabulate all the terms.

        Returns:
            A row for each term that is non-zero in some class, and a column for each class.
        """
        rows = [[kind, name, *values.tolist()] for kind, name, values in self._list_terms()]
        return Table("Terms of the joint log-probability", ["kind", "term", *map(str, self.classes)], rows)

    @override
    def tables(self) -> list[Table]:
        order = np.argsort(-self.totals, kind="stable")
        columns = self.probabilities, self.priors, self.features.sum(axis=1), self.edges.sum(axis=(1, 2))
        rows = [[str(self.classes[k]), *(column[k] for column in columns)] for k in order]
        overview = Table(
            f"Predicted {self.label}", ["class", "probability", "prior", "features", "edges"], rows
        )
        return [overview, self._build_log_odds_table(*order[:2])] if order.size > 1 else [overview]

    def _build_log_odds_table(self, first: int, second: int) -> Table:
        terms = [(kind, name, values[first] - values[second]) for kind, name, values in self._list_terms()]
        terms.sort(key=lambda term: -abs(term[2]))
        rows, omitted = terms[:_MAX_PRINTED_TERM_COUNT], terms[_MAX_PRINTED_TERM_COUNT:]
        if omitted:
            rows.append(("", f"{len(omitted):,} smaller terms", sum(term[2] for term in omitted)))
        rows.append(("", "total", self.totals[first] - self.totals[second]))
        title = f"Log-odds of {self.classes[first]} against {self.classes[second]}"
        return Table(title, ["kind", "term", "log-odds"], rows)

    def _list_terms(self) -> list[tuple[str, str, FloatArray]]:
        names, texts = self.names, self.texts
        feature_indices = np.flatnonzero(self.features.any(axis=0)).tolist()
        pairs = np.argwhere(self.edges.any(axis=0))
        return [
            ("prior", "", self.priors),
            *(("feature", f"{names[j]} = {texts[j]}", self.features[:, j]) for j in feature_indices),
            *(("edge", f"{names[i]} – {names[j]}", self.edges[:, i, j]) for i, j in pairs),
        ]
