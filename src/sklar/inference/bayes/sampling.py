"""Sampling a posterior with emcee's ensemble sampler, and its evidence by importance sampling.

The walkers move in the logits of the box, so that no proposal falls outside it.
"""

from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np
from scipy.special import expit, log_expit, logit, logsumexp, ndtri
from scipy.stats import multivariate_t, rankdata

from sklar.inference.bayes.density import PosteriorDensity
from sklar.inference.bayes.quadrature import WeightedPosteriorSample
from sklar.numerics.differences import compute_hessian
from sklar.numerics.optimize import maximize
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray

type Proposal = Any  # a frozen `multivariate_t`, whose class SciPy does not export

_MAX_RHAT = 1.02
_WARMUP_STEP_COUNT = 60
_BATCH_STEP_COUNT = 100
_MAX_BATCH_COUNT = 40
_IMPORTANCE_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class _LogitDensity:
    """The posterior density of the logits of the coordinates."""

    density: PosteriorDensity
    power: float

    def to_points(self, y: FloatArray) -> FloatArray:
        return self.density.low + (self.density.high - self.density.low) * expit(y)

    def logpdf(self, y: FloatArray) -> FloatArray:
        log_jacobian = np.log(self.density.high - self.density.low) + log_expit(y) + log_expit(-y)
        return self.density.logpdf(self.to_points(y), self.power) + log_jacobian.sum(axis=1)

    def create_laplace_proposal(self, mode: FloatArray) -> Proposal:
        """Return the t distribution with this density's mode and curvature."""
        fraction = (mode - self.density.low) / (self.density.high - self.density.low)
        box = np.full(mode.size, -30.0), np.full(mode.size, 30.0)
        center = maximize(self._evaluate_point, logit(np.clip(fraction, 1e-4, 1 - 1e-4)), *box).point
        hessian = np.nan_to_num(compute_hessian(self._evaluate_point, center, *box), posinf=0, neginf=0)
        curvatures, axes = np.linalg.eigh(hessian)
        return _create_proposal(center, axes / np.maximum(np.abs(curvatures), 0.5) @ axes.T)

    def _evaluate_point(self, y: FloatArray) -> float:
        return float(self.logpdf(y[None])[0])


def sample_posterior(
    density: PosteriorDensity, mode: FloatArray, power: float, min_ess: int, rng: np.random.Generator
) -> WeightedPosteriorSample:
    """Run the chains until they have mixed and reach the effective sample size `min_ess`, or for 4,000 steps."""
    target, walker_count = _LogitDensity(density, power), max(16, 4 * mode.size)
    proposal = target.create_laplace_proposal(mode)
    trials = _sample_proposal(proposal, 4 * walker_count, rng)
    ensemble = trials[np.argsort(target.logpdf(trials) == -np.inf, kind="stable")[:walker_count]]
    for _ in range(2):
        warmup = _run_chains(target, proposal, ensemble, _WARMUP_STEP_COUNT, rng)
        draws, ensemble = warmup[_WARMUP_STEP_COUNT // 3 :].reshape(-1, mode.size), warmup[-1]
        proposal = _create_proposal(
            draws.mean(axis=0), (3 * np.atleast_2d(np.cov(draws.T)) + proposal.shape) / 4
        )
    chains = _run_chains(target, proposal, ensemble, _BATCH_STEP_COUNT, rng)
    while True:
        step_count = max(_BATCH_STEP_COUNT, len(chains) // 4)
        chains = np.concatenate([chains, _run_chains(target, proposal, chains[-1], step_count, rng)])
        rhat, ess = compute_split_rhat(chains), compute_effective_sample_size(chains)
        converged = bool(rhat.max() < _MAX_RHAT and ess.min() >= min_ess)
        if converged or len(chains) >= _BATCH_STEP_COUNT * _MAX_BATCH_COUNT:
            break
    points = target.to_points(chains.reshape(-1, mode.size))
    log_evidence, error = _estimate_log_integral(_LogitDensity(density, 1.0), proposal, rng)
    weights = np.full(len(points), 1 / len(points))
    return WeightedPosteriorSample(points, weights, log_evidence, error, converged, rhat, ess)


def estimate_log_evidence(density: PosteriorDensity, mode: FloatArray, rng: np.random.Generator) -> float:
    """Estimate the log-evidence, without MCMC if the posterior is close to its Laplace approximation."""
    target = _LogitDensity(density, 1.0)
    log_evidence, error = _estimate_log_integral(target, target.create_laplace_proposal(mode), rng)
    return log_evidence if error < 0.1 else sample_posterior(density, mode, 1.0, 200, rng).log_evidence


def compute_split_rhat(chains: FloatArray) -> FloatArray:
    """Compute the rank-normalised split R-hat (Vehtari et al. 2021) of chains of shape `(steps, walkers, k)`."""
    half = len(chains) // 2
    halves = np.concatenate([chains[:half], chains[-half:]], axis=1)
    ranks = rankdata(halves.reshape(-1, chains.shape[-1]), axis=0)
    scores = ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)
    within, between = scores.var(axis=0, ddof=1).mean(axis=0), scores.mean(axis=0).var(axis=0, ddof=1)
    return np.sqrt((half - 1) / half + between / within)


def compute_effective_sample_size(chains: FloatArray) -> FloatArray:
    """Compute each coordinate's effective sample size from its integrated autocorrelation time."""
    times = emcee.autocorr.integrated_time(chains, tol=0)
    return chains[..., 0].size / np.maximum(np.nan_to_num(times, nan=np.inf), 1)


def _create_proposal(center: FloatArray, shape: FloatArray) -> Proposal:
    return multivariate_t(center, shape, df=max(5, center.size))


def _sample_proposal(
    proposal: Proposal, count: int, rng: np.random.Generator | np.random.RandomState
) -> FloatArray:
    return proposal.rvs(count, random_state=rng).reshape(count, -1)


def _run_chains(
    target: _LogitDensity, proposal: Proposal, start: FloatArray, step_count: int, rng: np.random.Generator
) -> FloatArray:
    """Mix independence moves, which suit a near-normal posterior, with differential evolution, which suits any."""
    raise_if_cancelled()

    def propose_independently(y: FloatArray, random: np.random.RandomState) -> tuple[FloatArray, FloatArray]:
        proposed = _sample_proposal(proposal, len(y), random)
        return proposed, proposal.logpdf(y) - proposal.logpdf(proposed)

    moves = [(emcee.moves.MHMove(propose_independently), 0.6), (emcee.moves.DEMove(), 0.4)]
    sampler = emcee.EnsembleSampler(*start.shape, target.logpdf, moves=moves, vectorize=True)
    random_state = np.random.RandomState(rng.integers(2**32)).get_state()
    sampler.run_mcmc(emcee.State(start, random_state=random_state), step_count, skip_initial_state_check=True)
    return sampler.get_chain()


def _estimate_log_integral(
    target: _LogitDensity, proposal: Proposal, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the importance sampling estimate of the log of the density's integral, and its standard error."""
    y = _sample_proposal(proposal, _IMPORTANCE_SAMPLE_SIZE, rng)
    log_ratios = target.logpdf(y) - proposal.logpdf(y)
    log_mean = logsumexp(log_ratios) - np.log(len(y))
    return float(log_mean), float(np.exp(log_ratios - log_mean).std() / np.sqrt(len(y)))
