"""The scikit-learn estimator."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from sklar.autofit.estimator_inputs import create_numeric_schema, encode_features
from sklar.classify.densities import ClassDensities
from sklar.classify.explanation import Explanation
from sklar.classify.graphs import build_edge_table, plot_class_graph
from sklar.classify.inputs import RowLike, validate_single_row, validate_training_data
from sklar.classify.report import ClassificationReport, cross_validate
from sklar.classify.selection import select_model
from sklar.classify.settings import ClassifierSettings, FamilyLike, validate_priors
from sklar.classify.stacked.decomposition import decompose_evidence
from sklar.classify.stacked.fit import fit_stacked_model, is_stackable
from sklar.classify.stacked.model import StackedModel
from sklar.classify.training_set import TrainingSet
from sklar.core.frames import has_labels
from sklar.core.validation import validate_sample_size
from sklar.joint.distribution import Joint
from sklar.joint.table_model import TableModel
from sklar.margins import Margin
from sklar.numerics.types import Array, FloatArray, Seed
from sklar.results import Table
from sklar.schema.specification import Schema
from sklar.values import Savable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_DISTRIBUTION_ROW_COUNT = 4000


class CopulaClassifier(ClassifierMixin, BaseEstimator, Savable):
    """A Bayes classifier with margins and a copula for each class: naive Bayes without assuming independence.

    Features may be numbers, labels, booleans or dates. A missing value or an unseen label is integrated out, and
    evidence levels off beyond the training data. By default each class has several clusters, and its evidence is
    averaged with that of an additive model and of boosted trees, with weights from cross-validation. The keywords
    from `copula` to `pooling` select a single copula model instead.

    Args:
        copula: "auto"; "shrunk", a Gaussian copula of all features; or the family of a graph's edges: "frank",
            "gaussian", "clayton", "joe", "gumbel", "amh", "grid", "student", "kernel", "independence" or a class
            such as `sklar.BB1`. Given a list, each edge takes the best by AIC.
        margins: "kernel", "normal" or "auto", which is "kernel" when `copula` names families.
        graph: "tree", "chain" or "vine". When `copula` names families, "auto" is a tree, or with `truncation`
            a vine.
        edge_weight: What a graph maximises: "loglik", "information" (the fitted copula's mutual
            information) or "tau".
        rotations: Whether edges also try rotated families. With "auto" they do unless `copula` names families.
        truncation: The maximum number of trees in a vine.
        bins: The number of cells along each side of a "grid" copula. By default it grows with the class size.
        shrinkage: The weight of the identity in the shrunk Gaussian copula's correlation matrix, from 0 to 1.
        pooling: The weight of the pooled correlations of all classes, from 0 to 1, applied before `shrinkage`.
        temperature: The divisor of the log-likelihoods: a number, or "cv" to calibrate it. "auto" is "cv",
            or 1 when `copula` names families.
        priors: The class probabilities, as a dict or in the order of `classes_`; or "uniform". By default,
            the class proportions of the training rows.
        random_state: The seed of the inner cross-validation folds.

    Attributes:
        classes_: The sorted labels.
        class_prior_: Their prior probabilities.
        temperature_: The temperature in use.
        description_: A description of the selected model.
        schema_: The type and the labels of each feature.
    """

    def __init__(
        self,
        copula: FamilyLike | Sequence[FamilyLike] = "auto",
        *,
        margins: str = "auto",
        graph: str = "auto",
        edge_weight: str = "loglik",
        rotations: bool | str = "auto",
        truncation: int | None = None,
        bins: int | None = None,
        shrinkage: float | str = "auto",
        pooling: float | str = "auto",
        temperature: float | str = "auto",
        priors: ArrayLike | Mapping[Any, float] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.copula = copula
        self.margins = margins
        self.graph = graph
        self.edge_weight = edge_weight
        self.rotations = rotations
        self.truncation = truncation
        self.bins = bins
        self.shrinkage = shrinkage
        self.pooling = pooling
        self.temperature = temperature
        self.priors = priors
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate each class's distribution.

        Args:
            X: Features of shape `(rows, features)`, as an array or a data frame. NaN or `None` is missing.
            y: Class labels, shape `(rows,)`.
            sample_weight: Non-negative, shape `(rows,)`. A weight of 2 is equivalent to repeating the row.

        Returns:
            This estimator.

        Raises:
            ValueError: If a constructor argument is invalid, a feature is infinite, a label is missing or
                fractional, or there are too many classes or features.
        """
        settings = ClassifierSettings(self.get_params(deep=False))
        schema, x, classes, labels, weights = validate_training_data(self, X, y, sample_weight)
        label_counts = np.array([len(column.labels) * column.is_nominal for column in schema.columns])
        random_state = check_random_state(self.random_state)
        data = TrainingSet.from_rows(x, labels, weights, label_counts, random_state)
        priors = data.class_proportions if self.priors is None else validate_priors(self.priors, classes)
        self.densities_: StackedModel | ClassDensities
        with np.errstate(all="ignore"):
            if settings.allows_stack and is_stackable(data):
                rng = np.random.default_rng(random_state.randint(2**31))
                self.densities_, self.description_ = fit_stacked_model(data, rng)
                self.temperature_ = settings.temperature or 1.0
            else:
                spec, self.temperature_ = select_model(
                    data, settings.list_candidates(data), settings.temperature
                )
                self.densities_, self.description_ = spec.fit(data), str(spec)
        self.schema_, self.classes_, self.class_prior_ = schema, classes, priors
        return self

    def predict_joint_log_proba(self, X: ArrayLike) -> FloatArray:
        """Compute each class's log prior plus its log-density divided by the temperature.

        In the default model, the density is relative to that of all classes together.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.

        Returns:
            Shape `(rows, classes)`, in the order of `classes_`.
        """
        check_is_fitted(self, "densities_")
        logliks = self.densities_.compute_logliks(encode_features(self, X, self.schema_))
        return logliks.T / self.temperature_ + self._log_priors

    def predict_log_proba(self, X: ArrayLike) -> FloatArray:
        """Compute the log posterior probabilities, which stay accurate where `predict_proba` underflows.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.

        Returns:
            Shape `(rows, classes)`, in the order of `classes_`.
        """
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Compute the posterior class probabilities.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.

        Returns:
            Shape `(rows, classes)`, in the order of `classes_`. Each row sums to 1.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Array:
        """Predict the most probable class.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.

        Returns:
            Labels from `classes_`, shape `(rows,)`.
        """
        class_indices = self.predict_joint_log_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def explain(self, row: RowLike) -> Explanation:
        """Decompose one row's prediction into additive terms.

        Args:
            row: The features: a vector, a dict or series by name, or a table of one row.

        Returns:
            For each class, the log prior, a term for each feature and a term for each edge.

        Raises:
            ValueError: If `row` lacks a feature or has several rows.
        """
        check_is_fitted(self, "densities_")
        x, model = validate_single_row(self, row, self.schema_), self.densities_
        terms = (
            decompose_evidence(model, x) if isinstance(model, StackedModel) else model.decompose_logliks(x)
        )
        feature_terms, pair_terms = (part / self.temperature_ for part in terms)
        texts = [
            "missing"
            if np.isnan(value)
            else f"{value:.6g}"
            if column.is_number
            else column.format_value(value)
            for column, value in zip(self.schema_.columns, x.tolist(), strict=True)
        ]
        return Explanation(
            self.classes_, self._display_names, x, self._log_priors, feature_terms, pair_terms, texts
        )

    def distribution(self, label: Hashable) -> TableModel | Joint | Margin:
        """Return the distribution of the features in one class.

        Args:
            label: One of `classes_`.

        Returns:
            For a single copula model of numbers, its `Joint`, whose margins include their heavy-tailed contaminants.
            If there is one feature, its margin on the encoded scale. Otherwise the model that `sklar.fit` estimates
            from a large sample of the class.

        Raises:
            ValueError: If `label` is not a class.
        """
        index, model = self._get_class_index(label), self.densities_
        if isinstance(model, ClassDensities) and (self._has_only_numbers or model.feature_count == 1):
            margins = model.margins.build_margins(index)
            return Joint(model.get_copula(index), margins, self._feature_names) if margins[1:] else margins[0]
        from sklar.autofit.pipeline import fit

        rows = self.sample(_DISTRIBUTION_ROW_COUNT, label, rng=0)
        return fit(rows, columns=self.schema_.names, constraints=False).model

    def sample(self, n: int, label: Hashable, rng: Seed = None) -> FloatArray | pd.DataFrame:
        """Draw random rows from one class.

        Args:
            n: The number of rows.
            label: One of `classes_`.
            rng: A seed or a NumPy generator.

        Returns:
            Shape `(n, features)`; a data frame if the features have names or are not all numbers.

        Raises:
            ValueError: If `label` is not a class.
        """
        index = self._get_class_index(label)
        n = validate_sample_size(n, self.n_features_in_)
        rows = self.densities_.sample_class(index, n, np.random.default_rng(rng)).astype(float)
        if self._feature_names is None and self._has_only_numbers:
            return rows
        for column, values in zip(self.schema_.columns, rows.T, strict=True):
            if column.labels:  # the kernel margin of an ordinal feature is continuous
                values[:] = values.round().clip(0, len(column.labels) - 1)
        return self.schema_.decode(dict(zip(self.schema_.names, rows.T, strict=True)))

    def edges(self, label: Hashable) -> Table:
        """Tabulate the dependence graph of one class.

        Args:
            label: One of `classes_`.

        Returns:
            The edges of its vine, or the correlations and partial correlations of its ordered features.

        Raises:
            ValueError: If `label` is not a class.
        """
        index = self._get_class_index(label)
        return build_edge_table(self.densities_.copulas[index], self._display_names)

    def plot_graph(self, label: Hashable, ax: Axes | None = None) -> Axes:
        """Plot one class's first tree, or its strongest partial correlations. Blue is positive, orange negative.

        Args:
            label: One of `classes_`.
            ax: The axes to draw on; a new figure by default.

        Returns:
            The axes.

        Raises:
            ValueError: If `label` is not a class.
        """
        index = self._get_class_index(label)
        return plot_class_graph(self.densities_.copulas[index], self._display_names, str(label), ax)

    def report(self, X: ArrayLike, y: ArrayLike, folds: int = 5, rng: Seed = None) -> ClassificationReport:
        """Cross-validate these settings on stratified, shuffled folds. This estimator is not modified.

        Args:
            X: Features of shape `(rows, features)`, as in `fit`.
            y: Class labels, shape `(rows,)`.
            folds: The number of folds, from 2 to the number of rows.
            rng: A seed or a NumPy generator for the folds. `None` gives the same folds on every call.

        Returns:
            The confusion matrix, precision, recall, F1 and log-loss.

        Raises:
            ValueError: If `y` has only one class, or no class with two rows.
        """
        return cross_validate(self, X, y, folds, rng)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _log_priors(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    @property
    def _feature_names(self) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)  # scikit-learn sets it only for named columns
        return None if names is None else list(names)

    @property
    def _has_only_numbers(self) -> bool:
        return all(column.is_number for column in self.schema_.columns)

    @property
    def _display_names(self) -> list[str]:
        return self._feature_names or [f"x{j}" for j in range(self.n_features_in_)]

    def _get_class_index(self, label: Any) -> int:
        check_is_fitted(self, "densities_")
        for index, class_label in enumerate(self.classes_):
            if np.array_equal(class_label, label):
                return index
        raise ValueError(f"label must be one of the classes {self.classes_.tolist()}, not {label!r}.")

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self, "densities_")
        settings = self.get_params(deep=False)
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        if has_labels(self.priors):
            settings["priors"] = dict(settings["priors"])
        return {
            "settings": settings,
            "classes": self.classes_,
            "names": self._feature_names,
            "priors": self.class_prior_,
            "temperature": self.temperature_,
            "description": self.description_,
            "densities": self.densities_,
            "schema": self.schema_,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model, densities, classes = cls(**state["settings"]), state["densities"], np.asarray(state["classes"])
        if not isinstance(densities, ClassDensities | StackedModel) or classes.shape != (
            densities.class_count,
        ):
            raise ValueError("A classifier needs densities for each of its classes.")
        if not 0 < state["temperature"] < np.inf:
            raise ValueError(f"A classifier's temperature must be positive, not {state['temperature']}.")
        model.densities_, model.n_features_in_ = densities, densities.feature_count
        model.classes_, model.class_prior_ = classes, validate_priors(list(state["priors"]), classes)
        model.temperature_, model.description_ = state["temperature"], state["description"]
        if state["names"] is not None:
            if len(state["names"]) != model.n_features_in_:
                raise ValueError("A classifier needs one name for each feature.")
            model.feature_names_in_ = np.array(state["names"], dtype=object)
        model.schema_ = state.get("schema") or create_numeric_schema(
            state["names"] or range(model.n_features_in_)
        )
        if not isinstance(model.schema_, Schema) or len(model.schema_.columns) != model.n_features_in_:
            raise ValueError("A classifier needs a schema with one column for each feature.")
        return model
