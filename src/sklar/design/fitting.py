"""Maximum likelihood estimates of a model's parameters from collected trials."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import override

import numpy as np

from sklar.core.frames import Frame, to_float_array, to_pandas
from sklar.design.designs import Schedule
from sklar.design.estimability import EstimableSubspace
from sklar.design.likelihood import TrialLikelihood, maximize_likelihood
from sklar.design.model import Model, get_response_names
from sklar.design.spaces import to_design_space, validate_settings
from sklar.design.validation import validate_type
from sklar.numerics.differences import compute_hessian, is_negative_definite
from sklar.numerics.types import Array, BoolArray, FloatArray
from sklar.results import Result, Table
from sklar.values import frozen

_HINT = "collect more trials, start from another guess, or keep the guesses of some parameters with fixed="
_TOLERANCE = 1e-8  # in log-likelihood
_RESTART_TOLERANCE = 1e-2
_RESTART_COUNT = 2
_HESSIAN_STEP = 2e-3  # in standard errors
_BOUNDARY_DISTANCE = 1e-3  # in conditional standard errors
_MIN_LOGLIK_DROP = 0.05  # over one standard error, where a quadratic log-likelihood drops by 0.5


@frozen
class ModelFit(Result):
    """A model fitted to collected trials, as `fit_model` returns it.

    Args:
        model: The model with the estimates as its guess.
        schedule: The settings of the trials and their run counts, as `augment` takes them.
        covariance: The inverse of the observed information, shape `(p, p)`. It is NaN for an estimate on the
            boundary of its domain, and 0 for a fixed parameter.
        loglik: The maximum log-likelihood.
    """

    model: Model
    schedule: Schedule
    covariance: FloatArray
    loglik: float

    @property
    def stderr(self) -> dict[str, float]:
        """The standard error of each estimate, by parameter name."""
        return dict(zip(self.model.names, np.sqrt(self.covariance.diagonal()).tolist(), strict=True))

    @override
    def tables(self) -> list[Table]:
        rows = list(zip(self.model.names, self.model.guess.tolist(), self.stderr.values(), strict=True))
        notes = [f"Log-likelihood {self.loglik:.2f}."]
        notes += [f"{name} is fixed at its guess." for name, _, error in rows if error == 0]
        notes += [f"{name} is on the boundary of its domain." for name, _, error in rows if np.isnan(error)]
        return [
            Table(f"Fit to {self.schedule.runs} trials", ["parameter", "estimate", "stderr"], rows, notes)
        ]


def fit_model(
    model: Model,
    trials: Frame,
    factors: str | Sequence[str] | None = None,
    responses: str | Sequence[str] | None = None,
    *,
    fixed: str | Sequence[str] = (),
) -> ModelFit:
    """Estimate a model's parameters by maximum likelihood, starting from its guess.

    Args:
        model: The model of the experiment.
        trials: A data frame or a dict of columns, with a row for each trial. A response may be missing.
        factors: The columns of the settings. By default, the factors of `model.space`, or else `x`.
        responses: The columns of the responses, in the model's order. By default those with the responses' names,
            or for a single response or unnamed ones, all the other columns.
        fixed: Parameters that keep their guesses, because the trials are too few to estimate them.

    Returns:
        The fitted model, its standard errors, and the schedule of the trials.

    Raises:
        ValueError: If a column is missing, a trial is impossible under the guess, or the trials do not determine a
            finite estimate of each parameter.
    """
    validate_type(model, Model, "model")
    x, y, factor_names = _read_trials(model, trials, factors, responses)
    if (is_impossible := ~np.isfinite(model.joint(x).logpdf(y))).any():
        row = int(is_impossible.argmax())
        raise ValueError(
            f"Row {row} of trials, with responses {y[row].tolist()} at the setting {x[row]}, is impossible under "
            f"the model's guess: check the data, or change the guess."
        )
    free_model = _fix_parameters(model, [fixed] if isinstance(fixed, str) else fixed)
    likelihood = TrialLikelihood(free_model, x, y)
    covariance, is_free = np.zeros((len(model.names),) * 2), np.isin(model.names, free_model.names)
    values, covariance[np.ix_(is_free, is_free)] = _estimate_parameters(likelihood)
    fitted = model.with_params(**free_model.unpack(values))
    return ModelFit(fitted, Schedule(x, factors=factor_names), covariance, likelihood(values))


def _read_trials(
    model: Model, trials: Frame, factors: str | Sequence[str] | None, responses: str | Sequence[str] | None
) -> tuple[FloatArray, FloatArray, tuple[str, ...]]:
    """Return the settings, the responses and the factors' names."""
    import pandas as pd

    frame = pd.DataFrame(trials) if isinstance(trials, Mapping) else to_pandas(trials)
    if frame is None:
        raise ValueError(f"trials must be a data frame or a dict of columns, not a {type(trials).__name__}.")

    def read_columns(names: str | Sequence[Hashable], argument: str) -> pd.DataFrame:
        names = [names] if isinstance(names, str) else list(names)
        if missing := [name for name in names if name not in frame.columns]:
            raise ValueError(
                f"trials has no column {missing[0]!r}: set {argument}= to some of {list(frame.columns)}."
            )
        return frame[names]

    if factors is None:
        factors = "x" if model.space is None else to_design_space(model.space).factors
    settings = read_columns(factors, "factors")
    x, factor_names = validate_settings(settings, "The settings in trials")
    names = get_response_names(joint := model.joint(x))
    other_names = [name for name in frame.columns if name not in settings.columns]
    is_unnamed = joint.dim == 1 or not joint.names
    is_positional = is_unnamed and len(other_names) == len(names) and not set(names) & set(other_names)
    y = read_columns(responses or (other_names if is_positional else names), "responses")
    if y.shape[1] != len(names):
        raise ValueError(f"responses must name the model's {len(names)} responses, not {list(y.columns)}.")
    return x, to_float_array(y, "trials"), factor_names


def _estimate_parameters(likelihood: TrialLikelihood) -> tuple[FloatArray, FloatArray]:
    """Return the estimates and their covariance."""
    guess = likelihood.model.guess
    values = maximize_likelihood(likelihood, guess, _TOLERANCE)
    with suppress(ValueError):
        return values, _compute_covariance(likelihood, values)
    # From a distant guess, a nonlinear parameter can diverge although a maximum exists. Fit the others first.
    changes, estimates = np.abs(values - guess) / np.where(guess == 0, 1, np.abs(guess)), [values]
    for index in np.argsort(-changes)[:_RESTART_COUNT].tolist():
        start = maximize_likelihood(likelihood, guess, _RESTART_TOLERANCE, fixed_index=index)
        estimates.append(maximize_likelihood(likelihood, start, _TOLERANCE))
    values = max(estimates, key=likelihood)
    return values, _compute_covariance(likelihood, values)


def _compute_covariance(likelihood: TrialLikelihood, values: FloatArray) -> FloatArray:
    """Invert the observed information of the interior parameters, or raise if the maximum is not isolated."""
    information, names = likelihood.estimate_information(values), np.array(likelihood.model.names)
    steps = np.diag(EstimableSubspace.from_information(information).scales)
    # Outliers inflate the outer product of the scores, so confirm with longer steps.
    is_flat = np.all(
        [_detect_flat_directions(likelihood, values, scale * steps) for scale in (1, 30)], axis=0
    )
    _require_finite_estimates(names[is_flat])
    neighbors = values + _BOUNDARY_DISTANCE * np.stack([steps, -steps], axis=1)
    is_interior = np.array([min(map(likelihood, pair)) > -np.inf for pair in neighbors])
    if _is_plateau(likelihood, values, ~is_interior * (likelihood.model.guess - values)):
        _require_finite_estimates(names[~is_interior])  # they stopped only because a probability rounds to 1
    covariance = np.full(information.shape, np.nan)
    if not is_interior.any():
        return covariance
    block, identity, names = np.ix_(is_interior, is_interior), np.eye(len(values)), names[is_interior]
    subspace = EstimableSubspace.from_information(information[block])
    subspace.require_estimable(identity[block], names.tolist(), "these trials", _HINT)
    basis, limits = identity[:, is_interior] @ subspace.basis, np.full(len(names), np.inf)
    with np.errstate(invalid="ignore"):
        hessian = compute_hessian(
            lambda z: likelihood(values + basis @ z), np.zeros(len(names)), -limits, limits, _HESSIAN_STEP
        )
    is_maximum = is_negative_definite(hessian)
    inverse = basis @ np.linalg.solve(-hessian, basis.T) if is_maximum else basis @ basis.T
    profile_steps = inverse[is_interior] / np.sqrt(inverse.diagonal()[is_interior, None])
    is_flat = _detect_flat_directions(likelihood, values, profile_steps)
    _require_finite_estimates(names[is_flat] if is_flat.any() or is_maximum else names)
    covariance[block] = inverse[block]
    return covariance


def _is_plateau(likelihood: TrialLikelihood, values: FloatArray, step: FloatArray) -> bool:
    """Test whether the log-likelihood falls far less over a tenth of `step` than a quadratic would."""
    maximum = likelihood(values)
    return maximum - likelihood(values + step / 10) < 1e-3 * min(maximum - likelihood(values + step), 1)


def _require_finite_estimates(divergent_names: Array) -> None:
    if divergent_names.size:
        raise ValueError(
            f"The trials do not bound the estimate of {', '.join(divergent_names)}, as when an outcome never "
            f"occurs: {_HINT}."
        )


def _detect_flat_directions(likelihood: TrialLikelihood, values: FloatArray, steps: FloatArray) -> BoolArray:
    """Mark the rows of `steps` along which the log-likelihood does not fall, on one side or the other."""
    threshold = likelihood(values) - _MIN_LOGLIK_DROP
    return np.array([max(likelihood(values + step), likelihood(values - step)) > threshold for step in steps])


def _fix_parameters(model: Model, names: Sequence[str]) -> Model:
    """Return a model without the parameters `names`, which keep their guesses."""
    if not set(names) < set(model.params):
        raise ValueError(
            f"fixed must name some, but not all, of {', '.join(model.params)}, not {list(names)}."
        )
    free_params = {name: guess for name, guess in model.params.items() if name not in names}
    return Model(lambda x, p: model.response(x, model.unpack(model.guess) | p), free_params)
