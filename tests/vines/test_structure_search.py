"""The random search over structures, and the mBICV criterion."""

import joblib
import numpy as np
import pytest
import pyvinecopulib as pv

import sklar
from sklar import Clayton, Frank, Gaussian, Gumbel, Independence, Vine, fit_vine
from tests.vines.cases import MIXED_VINE, to_column_pairs

# Columns 0 and 2 have the greatest tau, so the greedy first tree joins them although the true one does not.
MISLEADING_VINE = Vine.d_vine([[Clayton(1.5), Gumbel(1.6)], [Clayton(6).rotate(180)]])
U = sklar.pseudo_obs(MIXED_VINE.sample(200, rng=0))


def test_search_finds_the_structure_that_the_greedy_trees_miss():
    training, test = np.split(MISLEADING_VINE.sample(3000, rng=0), [500])
    greedy, searched = (fit_vine(training, structure_count=count) for count in (1, 20))
    expected_pairs = to_column_pairs(MISLEADING_VINE.trees[0])
    assert (
        to_column_pairs(searched.model.trees[0]) == expected_pairs != to_column_pairs(greedy.model.trees[0])
    )
    assert searched.model.logpdf(test).mean() > greedy.model.logpdf(test).mean() + 0.1
    assert searched.loglik == pytest.approx(searched.model.logpdf(training).sum())


def test_search_keeps_the_other_arguments_and_ignores_the_worker_count():
    u = np.where(np.random.default_rng(0).random(U.shape) < 0.05, np.nan, U)
    arguments = {"families": [Frank], "structure": "d", "truncation": 2, "weights": 1 + np.arange(200) % 3}
    fits = []
    for worker_count in (1, 3):
        with joblib.parallel_config(n_jobs=worker_count):
            fits.append(fit_vine(u, structure_count=6, rng=1, **arguments))
    assert fits[0].model == fits[1].model
    assert fits[0].aic <= fit_vine(u, **arguments).aic
    assert len(fits[0].model.trees) == 2
    assert np.bincount(np.ravel([edge[:2] for edge in fits[0].model.trees[0]])).max() == 2


@pytest.mark.parametrize(
    ("u", "arguments", "message"),
    [
        (U, {"structure_count": 0}, "structure_count must be a whole number from 1 to 10,000, not 0"),
        (U, {"structure_count": 5, "structure": MIXED_VINE}, "must be 1 if structure is a Vine, not 5"),
        (U[:12], {"structure_count": 5}, "at least 20 rows, and u has 12"),
        (U, {"edge_prior": 1}, "edge_prior must be a probability"),
    ],
)
def test_invalid_arguments_are_named(u, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_vine(u, **arguments)


@pytest.mark.parametrize("truncation", [2, None])
def test_mbicv_matches_pyvinecopulib(truncation):
    fit = fit_vine(U, [Independence, Gaussian, Frank], "mbicv", truncation=truncation)
    peer_vine = pv.Vinecop.from_json(sklar.to_vinecopulib(fit.model))
    assert fit.mbicv == pytest.approx(peer_vine.mbicv(U, 0.9))
    assert fit.compute_mbicv(0.4) == pytest.approx(peer_vine.mbicv(U, 0.4))


@pytest.mark.parametrize("edge_prior", [0.01, 0.5, 0.99])
def test_mbicv_selects_the_edge_that_minimises_it(edge_prior):
    for rho in np.linspace(0, 0.4, 9):
        u = Gaussian(rho).sample(200, rng=0)
        selected, *alternatives = (
            fit_vine(u, families, "mbicv", edge_prior=edge_prior).compute_mbicv(edge_prior)
            for families in ([Independence, Gaussian], [Independence], [Gaussian])
        )
        assert selected == pytest.approx(min(alternatives))
