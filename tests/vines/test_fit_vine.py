import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import pyvinecopulib as pv
from numpy.testing import assert_allclose
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree

import sklar
from sklar import Checkerboard, Clayton, Frank, Gaussian, Gumbel, Independence, Student, Vine, fit_vine
from sklar.inference.observations import Observations
from sklar.inference.vines import graphs
from tests.vines.cases import MIXED_VINE, create_gaussian_vine, create_random_vine, to_column_pairs

U = sklar.pseudo_obs(MIXED_VINE.sample(600, rng=0))
TRIVARIATE = Vine([[(0, 1, Gumbel(2.5)), (1, 2, Clayton(2).rotate(90))], [(0, 2, Frank(3))]])


def list_family_names(vine):
    return [row[4] for row in vine.table().rows]


def test_fit_vine_recovers_the_model_and_reports_its_likelihood():
    u = TRIVARIATE.sample(2500, rng=1)
    fit = fit_vine(u, criterion="bic")
    assert list_family_names(fit.model) == ["Gumbel", "Clayton 90°", "Frank"]
    assert all(
        abs(fit.params[name] - value) < 3 * fit.stderr[name] for name, value in TRIVARIATE.params.items()
    )
    assert fit.loglik == pytest.approx(fit.model.logpdf(u).sum())
    assert fit.bic == pytest.approx(3 * np.log(2500) - 2 * fit.loglik)


@pytest.mark.parametrize(
    "truth",
    [
        Student(-0.5, 1.5),
        Gaussian(0.9999),
        Frank(60),
        sklar.Joe(1.2).rotate(270),
        sklar.BB1(1, 2).rotate(90),
        sklar.Tawn(0.3, 0.9, 4),
    ],
    ids=repr,
)
def test_an_edge_is_fitted_as_well_as_by_select(truth):
    u, family = truth.sample(400, rng=2), type(getattr(truth, "base", truth))
    fit, best = fit_vine(u, [Gaussian, family]), sklar.select(u, [Gaussian, family]).best
    assert fit.loglik == pytest.approx(best.loglik, abs=5e-3)


def test_a_long_table_ends_at_the_maximum_for_all_its_rows():
    u = Student(0.4, 12).sample(50_000, rng=0)
    assert fit_vine(u).loglik == pytest.approx(sklar.fit_copula(u, Student).loglik, abs=0.02)


def test_selection_is_as_good_as_pyvinecopulibs():
    families = [
        getattr(pv.BicopFamily, name)
        for name in ["indep", "gaussian", "student", "clayton", "gumbel", "frank", "joe"]
    ]
    reference, fit = pv.Vinecop.from_data(U, controls=pv.FitControlsVinecop(family_set=families)), fit_vine(U)
    assert to_column_pairs(fit.model.trees[0]) == to_column_pairs(
        sklar.from_vinecopulib(reference.to_json()).trees[0]
    )
    assert fit.aic < reference.aic() + 0.1


@pytest.mark.parametrize("structure", ["regular", "c", "d"])
def test_any_gaussian_vine_has_the_gaussian_likelihood(structure):
    u = create_gaussian_vine(6, 3)[0].sample(2000, rng=0)
    fit = fit_vine(u, [Gaussian], structure=structure)
    assert fit.loglik == pytest.approx(sklar.fit_copula(u, Gaussian).loglik, abs=0.5)
    max_degree = np.bincount([column for edge in fit.model.trees[0] for column in edge[:2]]).max()
    assert max_degree == {"c": 5, "d": 2}.get(structure, max_degree)


@pytest.mark.parametrize("edge_weight", ["tau", "rho", "loglik", "information"])
def test_each_weight_finds_a_markov_tree(edge_weight):
    truth = create_random_vine(9, 1, 4, (Frank(6), Frank(-7)))
    fit = fit_vine(truth.sample(500, rng=0), [Frank], truncation=1, edge_weight=edge_weight)
    assert [to_column_pairs(tree) for tree in fit.model.trees] == [to_column_pairs(truth.trees[0])]


def test_mutual_information_detects_non_monotone_dependence():
    x, noise, other = np.random.default_rng(0).normal(size=(3, 800))
    u = sklar.pseudo_obs(np.transpose([x, other, x**2 + 0.3 * noise]))
    model = fit_vine(u, [Independence, Gaussian, sklar.KernelCopula], "bic", edge_weight="information").model
    assert isinstance(model.marginal([0, 2]), sklar.KernelCopula)


def test_options_templates_and_rotations():
    tables = fit_vine(U, [Checkerboard], truncation=1, options={Checkerboard: {"bins": 3}})
    assert {edge.copula.matrix.shape for edge in tables.model.edges} == {(3, 3)}
    assert tables.degrees_of_freedom == 4 * 4
    assert set(list_family_names(fit_vine(U, [Gumbel(2).rotate(180)]).model)) == {"Gumbel 180°"}
    assert set(list_family_names(fit_vine(U, [Clayton], rotations=False).model)) == {"Clayton"}
    bounded = fit_vine(U, [Student], options={Student: {"bounds": {"nu": (6, 7)}}})
    assert all(6 <= edge.copula.nu <= 7 for edge in bounded.model.edges)


def test_a_structure_is_kept():
    model = fit_vine(U, structure=MIXED_VINE, truncation=3).model
    assert [edge[:2] for tree in model.trees for edge in tree] == [
        (e.first, e.second) for e in MIXED_VINE.edges[:9]
    ]


def test_automatic_truncation_stops_after_the_dependence():
    truth = Vine.d_vine([[Gaussian(0.8)] * 14, [Frank(-3)] * 13])
    assert len(fit_vine(truth.sample(500, rng=0), criterion="bic", truncation="auto").model.trees) in (2, 3)
    noise = np.random.default_rng(0).random((300, 3))
    assert fit_vine(noise, criterion="bic").model == fit_vine(noise, [Independence]).model


def test_frequency_weights_count_as_repeats():
    weights = np.random.default_rng(0).integers(0, 4, len(U))
    weighted, repeated = (
        fit_vine(U, weights=weights, weight_type="frequency"),
        fit_vine(U.repeat(weights, axis=0)),
    )
    assert list_family_names(weighted.model) == list_family_names(repeated.model)
    assert weighted.bic == pytest.approx(repeated.bic, abs=0.05)
    tiny = fit_vine(U, [Gumbel], weights=weights * 1e-9)
    assert tiny.params == pytest.approx(fit_vine(U, [Gumbel], weights=weights).params)


def test_raw_discrete_columns_are_not_attenuated():
    u = TRIVARIATE.sample(3000, rng=3)
    table = pd.DataFrame(
        {"claims": stats.poisson(1).ppf(u[:, 0]), "size": np.exp(u[:, 1]), "open": u[:, 2] > 0.6}
    )
    fit = fit_vine(table, [Gumbel, Clayton, Frank], discrete=["claims", "open"], structure=TRIVARIATE)
    assert (
        list_family_names(fit.model)[:2] == list_family_names(TRIVARIATE)[:2]
    )  # a binary column cannot identify the last edge's family
    taus = [[edge.copula.kendall_tau() for edge in vine.edges] for vine in (fit.model, TRIVARIATE)]
    assert_allclose(*taus, atol=0.03)
    assert "claims" in repr(fit)


def test_a_discrete_pair_has_the_maximum_that_fit_copula_finds():
    counts = stats.poisson([2, 30]).ppf(Gumbel(2).rotate(180).sample(800, rng=0))
    counts[::9, 0] = np.nan
    lower, u = sklar.pseudo_intervals(counts, [0, 1])
    expected = sklar.fit_copula(u, Gumbel(2).rotate(180), lower=lower).loglik
    assert fit_vine(counts, [Gumbel], discrete=[0, 1]).loglik == pytest.approx(expected, abs=5e-3)


def test_each_edge_uses_the_rows_that_have_its_columns():
    u = TRIVARIATE.sample(3000, rng=4)
    u[np.random.default_rng(0).random(u.shape) < 0.25] = np.nan
    fit = fit_vine(u, criterion="bic")
    assert_allclose(list(fit.params.values()), list(TRIVARIATE.params.values()), rtol=0.15)
    assert fit.loglik == pytest.approx(fit.model.edge_terms(u).sum())
    u[:1500, 0] = u[1500:, 2] = np.nan
    assert len(fit_vine(u, [Gaussian]).model.trees) == 1


def test_discrete_columns_that_share_no_row_are_independent():
    counts = np.random.default_rng(0).poisson(2, (200, 2)).astype(float)
    counts[:100, 0] = counts[100:, 1] = np.nan
    assert fit_vine(counts, [Gumbel], discrete=[0, 1]).model.edges[0].independent


def test_copied_columns_and_few_rows_still_give_a_model():
    copies = np.column_stack([U[:, 0], U[:, 0], 1 - U[:, 0], U[:, 3]])
    draws = fit_vine(copies).model.sample(200, rng=0)
    assert_allclose(draws[:, 0], 1 - draws[:, 2], atol=1e-3)
    assert np.isfinite(fit_vine(U[:3]).loglik)


def test_the_result_is_independent_of_the_thread_count(monkeypatch):
    u, models = MIXED_VINE.sample(7000, rng=0), []
    for threads in "12":
        monkeypatch.setenv("SKLAR_NUM_THREADS", threads)
        models.append(fit_vine(u, truncation=2).model)
    assert models[0] == models[1]


def test_a_wide_fit_prints_briefly_and_pickles():
    fit = pickle.loads(pickle.dumps(fit_vine(create_gaussian_vine(14, 0)[0].sample(100, rng=0), [Gaussian])))
    assert "of 91 edges" in repr(fit)
    assert len(fit.edges.rows) == 91


def test_refitting_keeps_the_families_and_finds_the_same_maximum():
    fit = fit_vine(U, [Independence, Student, Gumbel, Clayton, Frank])
    perturbed = fit.estimator.fit(Observations.from_table(fit.model.sample(150, rng=0)))
    refitted = perturbed.estimator.fit(Observations.from_table(U)).model
    assert perturbed.model.logpdf(U).sum() < fit.loglik - 5
    assert list_family_names(refitted) == list_family_names(fit.model)
    assert refitted.logpdf(U).sum() == pytest.approx(fit.loglik, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_trees_and_paths_have_maximum_weight(seed):
    weights = np.random.default_rng(seed).random((13, 13))
    weights += weights.T

    def sum_weights(edges):
        return sum(weights[edge] for edge in edges)

    assert sum_weights(graphs.find_maximum_spanning_tree(weights)) == pytest.approx(
        -minimum_spanning_tree(-weights).sum()
    )
    best = max(sum_weights(itertools.pairwise(path)) for path in itertools.permutations(range(7)))
    assert sum_weights(graphs.find_maximum_spanning_path(weights[:7, :7])) == pytest.approx(best)
    assert sum_weights(graphs.find_maximum_spanning_path(weights)) > 0.99 * sum_weights(
        itertools.pairwise(graphs._run_held_karp(weights))
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"u": U * 5}, "pseudo_obs"),
        ({"u": U[:, :1]}, "two or more columns"),
        ({"u": U[:0]}, "at least 3 rows"),
        ({"families": []}, "families is empty"),
        ({"families": Gumbel}, "must be a list"),
        ({"families": ["gumbel"]}, "copula class"),
        ({"families": [sklar.Comonotone]}, "no density"),
        ({"criterion": "mdl"}, "criterion must be"),
        ({"structure": "star"}, "structure must be"),
        ({"structure": TRIVARIATE}, "vine of 3 columns"),
        ({"edge_weight": "beta"}, "edge_weight must be"),
        ({"truncation": 0}, "truncation must be"),
        ({"discrete": [7]}, "not a column"),
        ({"discrete": [0], "lower": U}, "not both"),
        ({"options": {Checkerboard: {}}}, "not in families"),
        ({"options": {Gumbel: {"bins": 3}}}, "only the option"),
    ],
)
def test_invalid_arguments_raise_specific_errors(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_vine(**{"u": U} | arguments)


def test_a_parameter_on_a_boundary_is_named_and_has_no_standard_error():
    u = Gaussian(corr=[[1, -0.6, 0], [-0.6, 1, 0.6], [0, 0.6, 1]]).sample(300, rng=0)
    fit = fit_vine(u, [Gumbel], rotations=False, structure=TRIVARIATE, truncation=1)
    assert fit.converged
    assert fit.boundary == ("0,1.theta",)
    assert fit.params["0,1.theta"] == 1
    assert np.isnan(fit.stderr["0,1.theta"])
    assert fit.stderr["1,2.theta"] > 0
    assert "0,1.theta is on the boundary" in str(fit)


def test_an_unbounded_likelihood_is_reported_as_not_converged():
    u = Clayton(-0.8).sample(200, rng=0)  # the density is infinite along the edge of its support
    for fit in (
        fit_vine(u, [Clayton(-0.5)]),
        fit_vine(u, [Clayton], options={Clayton: {"bounds": {"theta": (-1, 0)}}}, rotations=False),
    ):
        assert not fit.converged
        assert "did not converge" in str(fit)


def test_a_family_with_rotations_is_also_tried_at_its_own_negative_parameters():
    u = sklar.AMH(-0.95).sample(3000, rng=0)
    best = sklar.select(u, [sklar.AMH]).best
    assert best.params["theta"] < 0
    assert fit_vine(u, [sklar.AMH]).loglik == pytest.approx(best.loglik, abs=0.01)
