import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import sklar
from sklar import Clayton, Frank, Gaussian, Gumbel, Independence, Tawn, Vine
from sklar.numerics.folded import fold
from tests.copulas.contract import Contract
from tests.vines.cases import MIXED_VINE, create_gaussian_vine, create_random_vine

hypothesis_settings = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)
FRANK = Frank(2)


class TestContract(Contract):
    @pytest.fixture(
        params=[
            Vine([[(1, 0, Clayton(2).rotate(90))]]),
            Vine([[(0, 1, Gumbel(2)), (2, 0, Clayton(1).rotate(90))], [(1, 2, Frank(3))]]),
        ],
        ids=["two columns", "three columns"],
    )
    def copula(self, request):
        return request.param


@hypothesis_settings
@given(st.integers(2, 8), seeds)
def test_partial_correlation_vine_matches_gaussian_copula(dim, seed):
    gaussian, vine = create_gaussian_vine(dim, seed)
    u, order = gaussian.sample(20, rng=seed), list(vine.order)
    assert_allclose(vine.logpdf(u), gaussian.logpdf(u), atol=1e-9)
    assert_allclose(vine.edge_terms(u).sum(axis=1), gaussian.logpdf(u), atol=1e-9)
    assert_allclose(vine.rosenblatt(u)[:, order], gaussian.marginal(order).rosenblatt(u[:, order]), rtol=1e-8)
    assert_allclose(vine.inverse_rosenblatt(vine.rosenblatt(u)), u, rtol=1e-8)


def test_cdf_and_tail_density_match_gaussian_copula():
    gaussian, vine = create_gaussian_vine(4, 1)
    u = np.array([[0.3, 0.8, 0.6, 0.5], [0.9, 0.9, 0.7, 0.95]])
    assert_allclose(vine.cdf(u), gaussian.cdf(u), rtol=2e-3)
    tail_points = [[1e-12, 1 - 1e-12, 1e-9, 0.5]]
    assert_allclose(vine.logpdf(tail_points), gaussian.logpdf(tail_points), rtol=1e-10)


def test_wide_cdf_matches_one_factor_integral():
    dim, loading = 30, 0.7
    # Given t other columns, exchangeable normal columns have this partial correlation.
    vine = Vine.d_vine([[Gaussian(1 / (loading**-2 + t))] * (dim - 1 - t) for t in range(dim - 1)])
    u = np.array([np.full(dim, 0.97), np.linspace(0.3, 0.99, dim), np.linspace(0.001, 0.1, dim)])
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    scores = (special.ndtri(u)[..., None] - loading * nodes) / np.sqrt(1 - loading**2)
    expected, actual = special.ndtr(scores).prod(axis=1) @ weights / weights.sum(), vine.cdf(u)
    assert_allclose(actual, expected, rtol=0.03)
    assert_allclose(actual, expected, atol=0.003)


@hypothesis_settings
@given(st.integers(3, 8), st.integers(1, 7), seeds)
def test_density_is_invariant_to_sampling_order(dim, tree_count, seed):
    vine, rng = create_random_vine(dim, min(tree_count, dim - 1), seed), np.random.default_rng(seed)
    u, order = vine.sample(10, rng=rng), vine._get_sampling_order(rng.permutation(dim)[:3].tolist())
    chain = vine._create_sequential_conditional(order)
    terms = [chain.condition_on_value(fold(u[:, column])) for column in order]
    assert_allclose(sum(terms), vine.edge_terms(u).sum(axis=1), atol=1e-9)
    for k in range(2, dim):
        assert_allclose(sum(terms[:k]), vine.marginal(order[:k]).logpdf(u[:, order[:k]]), atol=1e-9)


@hypothesis_settings
@given(st.integers(3, 8), st.integers(1, 7), seeds)
def test_sampling_order_can_start_with_any_edge(dim, tree_count, seed):
    vine = create_random_vine(dim, min(tree_count, dim - 1), seed)
    for edge in vine.edges:
        columns = [edge.first, edge.second, *edge.given]
        assert set(vine._get_sampling_order(columns)[: len(columns)]) == set(columns)


def test_rank_correlations_match_gaussian_copula():
    gaussian, vine = create_gaussian_vine(5, 2)
    assert_allclose(vine.kendall_tau(), gaussian.kendall_tau(), atol=2e-3)
    assert_allclose(vine.spearman_rho(), gaussian.spearman_rho(), atol=2e-3)


def test_sub_vine_marginal_is_exact_and_oriented():
    assert MIXED_VINE.marginal([3, 1]) == Clayton(1.5).rotate(90)
    assert MIXED_VINE.marginal([1, 3]) == Clayton(1.5).rotate(270)
    assert MIXED_VINE.marginal([1, 0, 3]) == Vine(
        [[(2, 1, Gumbel(2)), (2, 0, Clayton(1.5).rotate(90))], [(1, 0, Tawn(0.4, 0.9, 2).rotate(270))]]
    )


def test_c_vine_and_d_vine_have_expected_edges():
    copulas = [[FRANK, FRANK, FRANK], [FRANK, FRANK], [FRANK]]
    star, path = Vine.c_vine(copulas, [2, 0, 1, 3]), Vine.d_vine(copulas)
    assert [(e.first, e.second, e.given) for e in star.edges[2:]] == [
        (2, 3, ()),
        (0, 1, (2,)),
        (0, 3, (2,)),
        (1, 3, (0, 2)),
    ]
    assert [(e.first, e.second, e.given) for e in path.edges[2:]] == [
        (2, 3, ()),
        (0, 2, (1,)),
        (1, 3, (2,)),
        (0, 3, (1, 2)),
    ]
    assert path.order == (0, 1, 2, 3)


def test_truncation_equals_independent_later_trees():
    independent_trees = [[(a, b, Independence()) for a, b, _ in tree] for tree in MIXED_VINE.trees[2:]]
    u = MIXED_VINE.sample(50, rng=0)
    assert_allclose(
        MIXED_VINE.truncate(2).logpdf(u), Vine([*MIXED_VINE.trees[:2], *independent_trees]).logpdf(u)
    )


def test_long_markov_chain_evaluates_and_has_short_repr():
    chain = Vine.d_vine([[Gaussian(0.8)] * 1999])
    u = chain.sample(20, rng=0)
    assert_allclose(chain.logpdf(u), Gaussian(0.8).logpdf(np.stack([u[:, :-1], u[:, 1:]], -1)).sum(axis=1))
    assert repr(chain) == "<Vine of 2000 columns in 1 tree>"


def test_parameters_broadcast():
    batch, u = MIXED_VINE.with_params(**{"3,0.theta": np.array([1.5, 2.0])}), MIXED_VINE.sample(4, rng=0)
    assert_allclose(batch.logpdf(u[:, None])[:, 1], MIXED_VINE.logpdf(u))
    assert batch.sample(7, rng=0).shape == (7, 2, 5)
    assert batch.edge_terms(u[:, None]).shape == (4, 2, 10)


def test_underflow_between_trees_gives_no_nan():
    vine = Vine.d_vine([[Gaussian(0.9999)] * 3, [Gumbel(3)] * 2, [Clayton(2)]])
    u = list(itertools.product([1e-10, 0.5, 1 - 1e-10], repeat=4))
    assert np.isfinite(vine.logpdf(u)).all()


def test_singular_pair_copula_can_be_sampled():
    vine = Vine.d_vine([[sklar.Comonotone(), FRANK]])
    u = vine.sample(10, rng=0)
    assert_allclose(u[:, 0], u[:, 1])
    with pytest.raises(ValueError, match="no density"):
        vine.logpdf(u)


def test_table_and_data_frames_keep_labels():
    row = MIXED_VINE.table(list("abcde")).to_frame().iloc[5]
    assert row.tolist()[:6] == [2, "e", "b", "d", "Joe 180°", "theta 1.4"]
    assert row["tau"] == pytest.approx(sklar.Joe(1.4).kendall_tau())
    frame = pd.DataFrame(MIXED_VINE.sample(3, rng=0), columns=list("abcde"))
    assert list(MIXED_VINE.rosenblatt(frame).columns) == list("abcde")


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        ([], "list of trees"),
        ([(0, 1, FRANK)], "list of trees"),
        ([[(0, 0, FRANK)]], "two different columns"),
        ([[(1, 2, FRANK)]], "from 0 to 1"),
        ([[(0, 1, Frank)]], "copula of two columns"),
        ([[(0, 1, Frank(2, dim=3))]], "copula of two columns"),
        ([[(0, 1, FRANK), (1, 2, FRANK), (0, 2, FRANK)]], "cycle in tree 1"),
        ([[(0, 1, FRANK), (1, 2, FRANK), (2, 3, FRANK)], [(0, 2, FRANK)]], "needs 2 edges"),
        (
            [[(0, 1, FRANK), (1, 2, FRANK), (2, 3, FRANK)], [(0, 2, FRANK), (0, 3, FRANK)]],
            "proximity condition",
        ),
        ([[(0, 1, FRANK), (1, 2, FRANK), (2, 3, FRANK)], [(0, 2, FRANK), (2, 0, FRANK)]], "cycle in tree 2"),
        ([[(0, 1, FRANK)], []], "at most 1 trees"),
    ],
)
def test_invalid_trees_raise(trees, message):
    with pytest.raises(ValueError, match=message):
        Vine(trees)


def test_student_vine_tail_dependence_matches_student_copula():
    gaussian, vine = create_gaussian_vine(4, seed=3)
    trees = [[(a, b, sklar.Student(c.rho, 2 + t)) for a, b, c in tree] for t, tree in enumerate(vine.trees)]
    truth = sklar.Student(corr=gaussian.corr, nu=2).tail_dependence()
    assert_allclose(Vine(trees).tail_dependence(), truth, atol=5e-4)


def test_mixed_family_tail_dependence_matches_monte_carlo():
    rotated = sklar.Joe(1.4).rotate(180)
    vine = Vine.d_vine([[rotated, Clayton(0.8), rotated], [sklar.Student(0.5, 5), Frank(-3)], [Gumbel(1.6)]])
    in_lower_tail = (vine.sample(200_000, rng=0) < 0.01).astype(float)
    assert_allclose(
        vine.tail_dependence()[0], in_lower_tail.T @ in_lower_tail / in_lower_tail.sum(axis=0), atol=0.04
    )


@pytest.mark.parametrize("middle_copula", [Gaussian(0.99), Frank(5), Independence()])
def test_tail_independent_edge_blocks_tail_dependence(middle_copula):
    lower, upper = Vine.d_vine([[Clayton(3), middle_copula, Gumbel(2)]]).tail_dependence()
    assert not lower[:2, 2:].any()
    assert not upper[:2, 2:].any()


def test_batch_measures_match_unbatched_measures():
    def create_chain(theta):
        return Vine.d_vine([[Clayton(theta), Clayton(2)]])

    for measure in (Vine.kendall_tau, Vine.spearman_rho, lambda vine: vine.tail_dependence()[0]):
        assert_allclose(
            measure(create_chain([1.0, 3.0])), [measure(create_chain(1)), measure(create_chain(3))]
        )
