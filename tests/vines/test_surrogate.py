"""The polynomial surrogate that prunes an edge's families."""

import numpy as np
import pytest

from sklar import Clayton, Frank, Gaussian, Gumbel, Joe, Student, Tawn, fit_copula, fit_vine
from sklar.copulas.vines.recursion import VineColumn
from sklar.inference.pair_batch import PairBatch
from sklar.inference.vines import pair_selection
from sklar.inference.vines.candidates import get_pair_search
from sklar.inference.vines.surrogate import PairMoments, get_likelihood_surrogate
from sklar.numerics.folded import fold

FAMILIES = [Gaussian, Student, Clayton, Gumbel, Frank, Joe]


def sample_pairs(count, row_count, seed):
    """Sample rotated families with Kendall's tau from 0.01 to 0.95, denser near independence."""
    rng = np.random.default_rng(seed)
    for tau in np.geomspace(0.01, 0.95, count):
        family = FAMILIES[rng.integers(len(FAMILIES))]
        copula = family.from_tau(tau, **({"nu": rng.uniform(1, 10)} if family is Student else {}))
        yield copula.rotate(90 * rng.integers(4)).sample(row_count, rng)


@pytest.mark.parametrize("family", FAMILIES)
def test_error_bound_covers_the_exact_maximum(family):
    pairs = [tuple(map(VineColumn.from_points, fold(u.T))) for u in sample_pairs(24, 300, seed=0)]
    batch, search = PairBatch.from_pairs(pairs, np.linspace(0.5, 1.5, 300)), get_pair_search(family)
    with np.errstate(all="ignore"):
        rotations, indices = np.nonzero(search.find_plausible_rotations(batch))
        turns = search.quarter_turns[rotations]
        maxima = get_likelihood_surrogate(search).find_maxima(PairMoments.from_batch(batch), indices, turns)
        _, expected, _ = search.maximize_likelihoods(
            batch.rotate_pairs(indices, turns), np.full(indices.size, -np.inf), np.empty(0)
        )
    assert (np.abs(maxima.logliks - expected) <= maxima.errors).all()
    assert np.median(maxima.errors) < 0.5


@pytest.mark.parametrize("family", [Gaussian, Clayton, Frank])
@pytest.mark.parametrize("tau", [0.05, 0.2, 0.5])
def test_surrogate_maximum_is_the_maximum_likelihood_estimate(family, tau):
    u = family.from_tau(tau).sample(400, rng=2)
    expected = fit_copula(u, family)
    fit = fit_vine(u, [family], rotations=False)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-4)


def test_pruning_keeps_the_best_family_with_extreme_rows_too(monkeypatch):
    tables = list(sample_pairs(12, 60, seed=1))
    tables += [np.vstack([u, [extreme, extreme]]) for u in tables[::3] for extreme in (1e-9, 1e-80)]
    pruned = np.array([fit_vine(u).aic for u in tables])
    monkeypatch.setattr(pair_selection, "_MAX_SURROGATE_ROW_COUNT", 0)
    assert (pruned <= np.array([fit_vine(u).aic for u in tables]) + 0.05).all()


def test_families_with_zero_density_or_many_parameters_have_no_surrogate():
    with np.errstate(all="ignore"):
        assert get_likelihood_surrogate(get_pair_search(Tawn)) is None
        assert get_likelihood_surrogate(get_pair_search(Clayton, True, (("theta", (-0.9, None)),))) is None
