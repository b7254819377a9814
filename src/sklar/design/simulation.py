"""Simulated experiments, and a Monte Carlo check of the asymptotic covariance."""

from typing import TYPE_CHECKING, override

import numpy as np
from scipy.special import chdtrc

from sklar.core.validation import validate_integer, validate_sample_size
from sklar.design.designs import Schedule, validate_schedule
from sklar.design.estimability import EstimableSubspace
from sklar.design.likelihood import TrialLikelihood, maximize_likelihood
from sklar.design.model import Model, get_response_names
from sklar.design.validation import validate_type
from sklar.joint.conversion import to_output_table
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.types import FloatArray, Seed
from sklar.results import Result, Table
from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd

MAX_REPLICATE_COUNT = 10**6

_LOGLIK_TOLERANCE = 1e-3


def simulate(model: Model, schedule: Schedule, rng: Seed = None) -> pd.DataFrame:
    """Simulate the experiment once, with the model's guess as the true parameters.

    Args:
        model: The model of the experiment.
        schedule: The settings and their run counts.
        rng: A seed or a NumPy generator.

    Returns:
        A row for each trial, with a column for each factor and each response.

    Raises:
        ValueError: If `schedule` is not a `Schedule`, or is too large to simulate.
    """
    import pandas as pd

    x = _expand_schedule(validate_type(model, Model, "model"), schedule)
    joint = model.joint(x)
    responses = to_output_table(_sample_responses(model, x, rng), joint.margins, get_response_names(joint))
    return pd.concat([pd.DataFrame(x, columns=list(schedule.factors)), responses], axis=1)


@frozen
class Rehearsal(Result):
    """Maximum likelihood estimates from simulated experiments, as `rehearse` returns them.

    Args:
        names: The p estimable parameters.
        truth: Their true values, shape `(p,)`.
        covariance: The predicted covariance M⁻¹ / N, shape `(p, p)`.
        estimates: Shape `(replicates, p)`.
        pvalue: Tests that the estimates have the predicted second moments about `truth`. A small value means that
            the schedule has too few runs for large-sample standard errors.
    """

    names: tuple[str, ...]
    truth: FloatArray
    covariance: FloatArray
    estimates: FloatArray
    pvalue: float

    @override
    def tables(self) -> list[Table]:
        predicted, observed = np.sqrt(self.covariance.diagonal()), self.estimates.std(axis=0, ddof=1)
        columns = [self.truth, self.estimates.mean(axis=0), predicted, observed, observed / predicted]
        rows = [[name, *row] for name, row in zip(self.names, np.transpose(columns).tolist(), strict=True)]
        headings = ["parameter", "truth", "mean estimate", "predicted stderr", "observed", "ratio"]
        note = f"Test that the estimates vary as predicted: p = {self.pvalue:.2g}."
        return [Table(f"{len(self.estimates)} simulated experiments", headings, rows, [note])]


def rehearse(model: Model, schedule: Schedule, replicates: int = 100, rng: Seed = None) -> Rehearsal:
    """Check the predicted precision by simulating the experiment and refitting the model many times.

    Args:
        model: The model of the experiment. Its guess gives the true parameters.
        schedule: The settings and their run counts.
        replicates: The number of simulated experiments: more than the number of parameters, and at most 1e6.
        rng: A seed or a NumPy generator.

    Returns:
        The estimates and their predicted covariance. For a singular schedule, only the estimable parameters.

    Raises:
        ValueError: If the schedule can estimate no parameter, or `replicates` is out of range.
    """
    x = _expand_schedule(validate_type(model, Model, "model"), schedule)
    information = schedule.runs * schedule.information(model)
    subspace = EstimableSubspace.from_information(information)
    identity = np.eye(len(model.names))
    if not (estimable := subspace.contains(identity)).any():
        subspace.require_estimable(identity, model.names, "this schedule", "add points to it")
    replicates = validate_integer(replicates, "replicates", int(estimable.sum()) + 1, MAX_REPLICATE_COUNT)

    def run_replicate(rng: Seed) -> FloatArray:
        likelihood = TrialLikelihood(model, x, _sample_responses(model, x, rng))
        return maximize_likelihood(likelihood, model.guess, _LOGLIK_TOLERANCE, information)

    estimates = np.array(run_replicates(run_replicate, replicates, rng, "Refitting"))[:, estimable]
    truth, factor = model.guess[estimable], subspace.basis[estimable]
    names, covariance = tuple(model.names[index] for index in np.flatnonzero(estimable)), factor @ factor.T
    standardized = np.linalg.solve(np.linalg.cholesky(covariance), (estimates - truth).T)
    return Rehearsal(names, truth, covariance, estimates, _compute_identity_covariance_pvalue(standardized))


def _expand_schedule(model: Model, schedule: Schedule) -> FloatArray:
    """Return the setting of each trial."""
    validate_sample_size(validate_schedule(schedule, "schedule").runs, 20 * model.joint(schedule.points).dim)
    return np.repeat(schedule.points, schedule.counts, axis=0)


def _sample_responses(model: Model, x: FloatArray, rng: Seed) -> FloatArray:
    joint = model.joint(x)
    return np.asarray(joint.sample(1 if joint.batch_shape else len(x), rng=rng), float).reshape(len(x), -1)


def _compute_identity_covariance_pvalue(z: FloatArray) -> float:
    """Test that the columns of `z` have identity second moments, by a Bartlett-corrected likelihood ratio."""
    dim, count = z.shape
    moments = z @ z.T / count
    statistic = count * (np.trace(moments) - np.linalg.slogdet(moments)[1] - dim)
    correction = 1 - (2 * dim + 1 - 2 / (dim + 1)) / (6 * count)
    return float(chdtrc(dim * (dim + 1) / 2, correction * statistic))
