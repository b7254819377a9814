"""Cross-validated performance of a classifier."""

from collections.abc import Sequence
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from sklar.classify.inputs import validate_training_data
from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_integer
from sklar.numerics.parallel import jobs
from sklar.numerics.types import Array, FloatArray, IntArray, Seed
from sklar.results import Result, Table
from sklar.schema.conversion import to_dataframe
from sklar.values import frozen


@frozen
class ClassificationReport(Result):
    """Cross-validated scores, as `CopulaClassifier.report` returns them.

    Args:
        classes: The class labels.
        confusion: Shape `(classes, classes)`. Entry `[i, j]` counts the rows of class i predicted as class j.
        log_loss: The mean negative log-probability of the true class, in nats.
        folds: The number of folds.
        notes: Remarks printed below the scores.
    """

    classes: Array
    confusion: IntArray
    log_loss: float
    folds: int
    notes: Sequence[str] = ()

    @property
    def accuracy(self) -> float:
        """The fraction of rows that were classified correctly."""
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def precision(self) -> FloatArray:
        """For each class, the fraction of its predictions that were correct; 0 if it was never predicted."""
        return self.confusion.diagonal() / np.maximum(self.confusion.sum(axis=0), 1)

    @property
    def recall(self) -> FloatArray:
        """For each class, the fraction of its rows that were classified correctly."""
        return self.confusion.diagonal() / np.maximum(self.confusion.sum(axis=1), 1)

    @property
    def f1(self) -> FloatArray:
        """For each class, the harmonic mean of precision and recall."""
        return 2 * self.confusion.diagonal() / np.maximum((self.confusion + self.confusion.T).sum(axis=0), 1)

    @override
    def tables(self) -> list[Table]:
        names, sizes = list(map(str, self.classes)), self.confusion.sum(axis=1)
        scores = self.precision, self.recall, self.f1
        overall = [[self.accuracy, self.log_loss, *(score[sizes > 0].mean() for score in scores)]]
        return [
            Table(
                "Confusion matrix: a row for each true class, a column for each predicted one",
                ["true \\ predicted", *names],
                [[name, *counts] for name, counts in zip(names, self.confusion.tolist(), strict=True)],
            ),
            Table(
                "By class",
                ["class", "rows", "precision", "recall", "F1"],
                list(zip(names, sizes, *scores, strict=True)),
            ),
            Table(
                f"Overall, by {self.folds}-fold cross-validation of {sizes.sum():,} rows",
                ["accuracy", "log-loss", "mean precision", "mean recall", "mean F1"],
                overall,
                self.notes,
            ),
        ]


def cross_validate(
    classifier: BaseEstimator, X: ArrayLike, y: ArrayLike, folds: int, rng: Seed
) -> ClassificationReport:
    """Predict each row from the other folds. Each class's rows are shuffled and assigned to folds round-robin."""
    _, _, classes, labels, _ = validate_training_data(clone(classifier), X, y, None)
    table = to_dataframe(X)
    folds = validate_integer(folds, "folds", 2, labels.size)
    order = np.lexsort([create_reproducible_rng(rng).random(labels.size), labels])
    row_folds = np.argsort(order) % folds
    # The only row of a class stays in every training set, so that each fit has all the classes.
    is_tested = np.bincount(labels)[labels] > 1
    if classes.size < 2 or not is_tested.any():
        raise ValueError("y needs two or more classes, and a class with more than one row.")

    def predict_fold(fold: int) -> FloatArray:
        is_training = (row_folds != fold) | ~is_tested
        model = clone(classifier).fit(table[is_training], classes[labels[is_training]])
        return model.predict_log_proba(table[row_folds == fold])

    log_probabilities = np.empty((labels.size, classes.size))
    for fold, predictions in enumerate(jobs.map_jobs(predict_fold, range(folds), "Cross-validating", folds)):
        log_probabilities[row_folds == fold] = predictions
    confusion = np.zeros((classes.size, classes.size), int)
    np.add.at(confusion, (labels[is_tested], log_probabilities[is_tested].argmax(axis=1)), 1)
    singletons = ", ".join(map(str, classes[labels[~is_tested]]))
    notes = [f"Not tested, since each has one row: {singletons}."] if singletons else []
    log_loss = -log_probabilities[is_tested, labels[is_tested]].mean()
    return ClassificationReport(classes, confusion, log_loss, folds, notes)
